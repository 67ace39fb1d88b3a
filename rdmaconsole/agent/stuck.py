"""Not repeating a read that the kernel never returns from, since each try leaves a process that cannot be killed.

A process that reads holds a shared lock on one byte of a folder, chosen by what it reads. That hinders nobody and
ends with the process, and it lets any later agent, of any session, find the one that is stuck.
"""

import fcntl
import os
import struct
import time
import zlib

from .operation import Refusal

FOLDER = "/proc/fs"
DYING_SECONDS = 1.0
_FLOCK = struct.Struct("hhqqi4x")
_SIGKILL = 1 << 8


def _killed(pid: int) -> bool:
    """Only our own user's processes count, since anybody can take the lock."""
    try:
        with open("/proc/{}/status".format(pid), "rb") as file:
            status = {words[0]: words[1] for words in map(bytes.split, file) if len(words) > 1}
    except OSError:
        return False
    return int(status[b"Uid:"]) == os.getuid() and bool(int(status.get(b"ShdPnd:", b"0"), 16) & _SIGKILL)


def _reader(folder: int, byte: int) -> int:
    """The process that has been at this read for longest, or 0."""
    lock = _FLOCK.unpack(fcntl.fcntl(folder, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, byte, 1, 0)))
    return 0 if lock[0] == fcntl.F_UNLCK else int(lock[4])


def _mark(folder: int, byte: int) -> None:
    limit = time.monotonic() + DYING_SECONDS
    while _killed(_reader(folder, byte)):
        if time.monotonic() > limit:
            raise Refusal("an earlier read of it is stuck in the kernel (pid {})".format(_reader(folder, byte)))
        time.sleep(0.05)
    fcntl.lockf(folder, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, byte)


class Reading:
    """Marks this process as being at one read. The mark is a help, so the read goes on where it cannot be made."""

    def __init__(self, *read: object) -> None:
        self.byte = zlib.crc32(ascii(read).encode())
        self.folder = -1

    def __enter__(self) -> None:
        try:
            self.folder = os.open(FOLDER, os.O_RDONLY)
            _mark(self.folder, self.byte)
        except OSError:
            pass

    def __exit__(self, *_exception: object) -> None:
        if self.folder >= 0:
            os.close(self.folder)
