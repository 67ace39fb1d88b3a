"""The ssh_config files for one host.

asyncssh parses all of them for each login, so a fleet with a block for each host would take quadratic time. Such a
configuration is read once, and each login gets a copy without the blocks that name only other hosts.
"""

import glob
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

MANY_NAMES = 50
_INCLUDE_DEPTH = 16
_BLOCK_START = re.compile(r"^(?=[ \t]*(?:host|match)[ \t=])", re.IGNORECASE | re.MULTILINE)
_PLAIN_NAMES = re.compile(r"[ \t]*host[ \t=]+([\w.: \t-]+)(?:\n|$)", re.IGNORECASE)
_HOST_LINE = re.compile(r"^[ \t]*host[ \t=]+([^#\n]*)", re.IGNORECASE)
_PLAIN_INCLUDE = re.compile(r"^[ \t]*include[ \t=]+([\w.*~/ \t-]+)$", re.IGNORECASE | re.MULTILINE)
_CANONICAL = re.compile(r"^\s*canonicalizehostname", re.IGNORECASE | re.MULTILINE)


def _read(path: Path, depth: int = 0) -> str:
    """A file, with those spliced in that it includes for all hosts."""

    def splice(include: re.Match[str]) -> str:
        patterns = (str(Path.home() / ".ssh" / os.path.expanduser(word)) for word in include[1].split())
        found = (Path(name) for pattern in patterns for name in sorted(glob.glob(pattern)))
        return "".join(_read(file, depth + 1) for file in found if file.is_file())

    head, *blocks = _BLOCK_START.split(path.read_text())
    if depth < _INCLUDE_DEPTH:
        head = _PLAIN_INCLUDE.sub(splice, head)
    return "".join((head, *blocks, "\nHost *\n"))


class SshConfig:
    def __init__(self, given: Path | None) -> None:
        self.given = given
        defaults = (Path.home() / ".ssh" / "config", Path("/etc/ssh/ssh_config"))
        self._paths = [given] if given else [path for path in defaults if os.access(path, os.R_OK)]
        self._blocks: list[str] = []
        self._by_name: dict[str | None, list[int]] = defaultdict(list)
        self._folder: TemporaryDirectory[str] | None = None
        self._copies: dict[str, Path] = {}
        self._worth_copies = False
        with suppress(OSError, ValueError):  # The login says what is wrong with them.
            self._index("".join(map(_read, self._paths)))

    def _index(self, text: str) -> None:
        self._blocks = _BLOCK_START.split(text)
        for index, block in enumerate(self._blocks):
            names = _PLAIN_NAMES.match(block)
            for name in set(names[1].lower().split()) if names else (None,):
                self._by_name[name].append(index)
        # A name that is made canonical is looked up again as another.
        self._worth_copies = len(self._by_name) > MANY_NAMES and not _CANONICAL.search(text)

    @property
    def names(self) -> list[str]:
        """The hosts that it names without a pattern."""
        words = (word for block in self._blocks for line in _HOST_LINE.findall(block) for word in line.split())
        return [word for word in dict.fromkeys(words) if not set(word) & set("*?!")]

    def paths(self, host: str) -> list[Path]:
        if not self._worth_copies:
            return self._paths
        self._folder = self._folder or TemporaryDirectory(prefix="rdmaconsole-")
        if host not in self._copies:
            copy = Path(self._folder.name, f"ssh_config.{len(self._copies)}")
            wanted = sorted((*self._by_name[None], *self._by_name[host.lower()]))
            copy.write_text("".join(self._blocks[index] for index in wanted))
            self._copies[host] = copy
        return [self._copies[host]]

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()
            self._folder, self._copies = None, {}
