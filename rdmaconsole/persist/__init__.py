"""What a host brings back after a reboot."""
