"""A host's block devices, and the files that may back a namespace."""

from typing import Literal

from rdmaconsole.model.base import Record

SECTOR = 512
"""The unit of a size in sysfs, whatever the block size is."""


class BlockDevice(Record, frozen=True, kw_only=True):
    path: str
    """The kernel's name for it, such as /dev/sdb, which the next boot may give to another disk."""
    number: str
    """major:minor"""
    size: int
    read_only: bool = False
    stable_path: str | None = None
    aliases: tuple[str, ...] = ()
    whole: str | None = None
    """The number of the disk that this is a partition of."""
    uses: tuple[str, ...] = ()
    """Each completes "it is ...", and those of its partitions count."""


class Backing(Record, frozen=True, kw_only=True):
    """What a path leads to."""

    kind: Literal["block", "file", "other"]
    identity: str
    """Equal for two names of one thing. A block device's is its number."""
    size: int = 0
    uses: tuple[str, ...] = ()


class Storage(Record, frozen=True, kw_only=True):
    devices: dict[str, BlockDevice] = {}
    """By number."""
    paths: dict[str, Backing] = {}
    """Those of the paths asked about that exist."""
    errors: dict[str, int] = {}
    """The errno of each of the others."""

    def device_at(self, path: str) -> BlockDevice | None:
        if backing := self.paths.get(path):
            return self.devices.get(backing.identity)
        return next((device for device in self.devices.values() if path in (device.path, *device.aliases)), None)

    def identity(self, path: str) -> str:
        if backing := self.paths.get(path):
            return backing.identity
        device = self.device_at(path)
        return device.number if device else path

    def stable(self, path: str) -> str:
        """A name for the same disk that a reboot does not move, or the path itself."""
        device = self.device_at(path)
        return device.stable_path if device and device.stable_path and self.is_unstable(path) else path

    def is_unstable(self, path: str) -> bool:
        device = self.device_at(path)
        return device is not None and path == device.path
