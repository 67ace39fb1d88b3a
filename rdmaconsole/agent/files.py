"""Reading many small files at once. Paths are bytes, so the host's locale does not matter."""

import errno
import os
from typing import Any, Dict, List, Optional

from .operation import READ, Context, operation

FILE_LIMIT = 4 << 20
GONE = (errno.ENOENT, errno.ENOTDIR)


def text(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def matches(name: str, pattern: str) -> bool:
    """As `fnmatchcase`, which is slow to import and so is left to the patterns that need it."""
    head, star, tail = pattern.partition("*")
    if "*" in tail or "?" in pattern or "[" in pattern:
        from fnmatch import fnmatchcase

        return fnmatchcase(name, pattern)
    return name.startswith(head) and name[len(head) :].endswith(tail) if star else name == pattern


def read(path: bytes, folder: Optional[int] = None) -> str:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd=folder)
    try:
        data = b""
        # A short read ends a sysfs or configfs file; /proc fills a page at a time with whole lines.
        while len(data) < FILE_LIMIT:
            chunk = os.read(descriptor, 1 << 16)
            data += chunk
            if not chunk or (len(chunk) < 1024 and not path.startswith(b"/proc")):
                break
        return text(data)
    finally:
        os.close(descriptor)


def write(path: bytes, value: bytes, flags: int = 0) -> None:
    descriptor = os.open(path, os.O_WRONLY | flags)
    try:
        os.write(descriptor, value)
    finally:
        os.close(descriptor)


def _leaf(path: bytes, folder: Optional[int] = None) -> Any:
    try:
        return read(path, folder)
    except IsADirectoryError:
        return {}
    except OSError as error:
        return None if error.errno in GONE else error.errno


def _link(path: bytes) -> Any:
    try:
        return [text(os.readlink(path))]
    except OSError:
        return None


def _everything(path: bytes) -> Dict[str, Any]:
    found = {}
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for entry in os.scandir(path):
            if entry.is_symlink():
                node = _link(entry.path)
            elif entry.is_dir():
                node = _walk(entry.path, [["**"]])
            else:
                node = _leaf(entry.name, folder)
            if node is not None:
                found[text(entry.name)] = node
    finally:
        os.close(folder)
    return found


def _walk(path: bytes, patterns: List[List[str]]) -> Any:
    wanted: Dict[bytes, List[List[str]]] = {}
    try:
        if ["**"] in patterns:
            return _everything(path)
        listing = os.listdir(path) if any("*" in pattern[0] for pattern in patterns) else []
    except OSError as error:
        return None if error.errno in GONE else error.errno
    for first, *rest in patterns:
        if first.endswith("@") and not rest:
            first, rest = first[:-1], ["@"]
        names = [n for n in listing if matches(text(n), first)] if "*" in first else [first.encode()]
        for name in names:
            wanted.setdefault(name, []).append(rest)
    found = {}
    for name, rests in wanted.items():
        child = os.path.join(path, name)
        if ["@"] in rests:
            node = _link(child)
        else:
            node = _walk(child, [rest for rest in rests if rest]) if any(rests) else _leaf(child)
        if node is not None:
            found[text(name)] = node
    return found if found or os.path.isdir(path) else None


def read_tree(root: str, patterns: List[str]) -> Any:
    return _walk(root.encode(), [pattern.split("/") for pattern in patterns])


@operation(READ)
def tree(context: Context, root: str, patterns: List[str]) -> Any:
    return read_tree(root, patterns)


@operation(READ)
def table(context: Context, root: str, folders: str, key: str, empty: List[str], others: List[str]) -> Any:
    """A tree of sparse tables: in each folder, the rows of `key` that are in use, and those of `others`."""

    def fill(path: str, node: Any, depth: int) -> Any:
        if not isinstance(node, dict):
            return node
        if depth:
            return {name: fill(path + "/" + name, child, depth - 1) for name, child in node.items()}
        cells = read_tree(path + "/" + key, ["**"]) or {}
        rows = {row: cell for row, cell in cells.items() if isinstance(cell, str) and cell.strip() not in empty}
        return dict(read_tree(path, [other + "/" + row for other in others for row in rows]), **{key: rows})

    return fill(root, read_tree(root, [folders]), folders.count("/") + 1)
