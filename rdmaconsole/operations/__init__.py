"""Each command from start to end, for the command line and the Python API alike. Nothing here prints or prompts."""
