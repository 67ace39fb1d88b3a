"""Dynamic debug, whose flags are global: watchers share it, and the last to leave puts the flags back.

A ledger in /run lists the call sites that were off until one of us switched them on. Each watcher holds a
shared flock on it, so whoever can lock it alone knows that the others have left or were killed.
"""

import fcntl
import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import List, Set

from . import files
from .locks import locked, try_lock
from .operation import Refusal

CONTROLS = ("/proc/dynamic_debug/control", "/sys/kernel/debug/dynamic_debug/control")
LEDGER = "/run/rdmaconsole-debug"
# Only root can open it, so no other user can hold us up. It is never read or written.
LOCK_PATH = "/proc/sys/kernel/usermodehelper/bset"
SITE = re.compile(r"(\S+):(\d+) \[(\w+)\](\S+) =(\S+) ")


def _control() -> str:
    for path in CONTROLS:
        if os.path.exists(path):
            return path
    raise Refusal("this kernel has no dynamic debug")


def _switch(site: str, flag: str) -> None:
    files.write(_control().encode(), "{} {}".format(site, flag).encode())


def restore_if_unused() -> None:
    if not os.path.exists(LEDGER):
        return
    with locked(LOCK_PATH), suppress(FileNotFoundError), open(LEDGER) as ledger:
        if try_lock(ledger.fileno()):
            for site in ledger.read().splitlines():
                with suppress(OSError):  # Its module has gone.
                    _switch(site, "-p")
            os.unlink(LEDGER)


class Debugging:
    def __init__(self, sites: List[List[str]]) -> None:
        """Each site is a module, and patterns of a file and a function."""
        self.sites = sites
        self.loaded: Set[str] = set()
        with locked(LOCK_PATH):
            self.ledger = os.open(LEDGER, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            fcntl.flock(self.ledger, fcntl.LOCK_SH)

    def _wanted(self, module: str, file: str, function: str) -> bool:
        return any(m == module and fnmatchcase(file, f) and fnmatchcase(function, fn) for m, f, fn in self.sites)

    def apply(self) -> None:
        """Switch the sites on, and again whenever one of their modules has been loaded."""
        before, self.loaded = self.loaded, {site[0] for site in self.sites if os.path.isdir("/sys/module/" + site[0])}
        if self.loaded <= before:
            return
        with locked(LOCK_PATH), open(_control(), encoding="utf-8", errors="replace") as control:
            for match in filter(None, map(SITE.match, control.readlines())):
                file, line, module, function, flags = match.groups()
                if "p" not in flags and self._wanted(module, file, function):
                    site = "module {} func {} line {}".format(module, function, line)
                    os.write(self.ledger, site.encode() + b"\n")
                    _switch(site, "+p")

    def leave(self) -> None:
        os.close(self.ledger)
        restore_if_unused()
