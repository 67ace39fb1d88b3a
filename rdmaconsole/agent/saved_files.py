"""Files that outlive a session: read byte for byte, and replaced whole. On the wire a character is one byte."""

import errno
import os
import stat
from typing import Any, Callable, Dict, List, Optional

from .operation import READ, Context, Refusal, describe, operation

SIZE_LIMIT = 16 << 20
BACKUP_SUFFIX = ".rdmaconsole-old"
_STAGED_SUFFIX = b".rdmaconsole-new"
_WIRE = "latin-1"
_NEEDLESS_ESCAPES = {"/": "/", "u002f": "/", "u002b": "+", "u003d": "=", "u003a": ":"}
_KEPT_ATTRIBUTES = ("security.selinux", "system.posix_acl_access")


class _Version:
    """A file's content, and who may read it."""

    def __init__(self, path: bytes) -> None:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            self.status = os.fstat(file.fileno())
            if not stat.S_ISREG(self.status.st_mode):
                raise Refusal("it is not a regular file")
            self.data = file.read(SIZE_LIMIT + 1)
        if len(self.data) > SIZE_LIMIT:
            raise Refusal("it is larger than {} MiB".format(SIZE_LIMIT >> 20))
        self.mode = stat.S_IMODE(self.status.st_mode)
        try:
            names = os.listxattr(path)
        except OSError:
            names = []  # The file system has none.
        self.attributes = {name: os.getxattr(path, name) for name in names if name in _KEPT_ATTRIBUTES}


def _load(path: bytes) -> Optional[_Version]:
    try:
        return _Version(path)
    except FileNotFoundError:
        return None


def _text(path: str, version: Optional[_Version]) -> Optional[str]:
    """JSON may spell a key so that a recording would not know it for one, so it is given in its plain spelling."""
    if version is None:
        return None
    text = version.data.decode(_WIRE)
    if path.endswith(".json") and "\0" in text:
        raise Refusal("it is not UTF-8 text")
    if path.endswith(".json") and "\\" in text:
        import re

        return re.sub(r"\\(u00..|.)", lambda found: _NEEDLESS_ESCAPES.get(found.group(1).lower(), found.group()), text)
    return text


@operation(READ)
def read(context: Context, paths: List[str]) -> Dict[str, Any]:
    """By path: null where there is no file, else its content or why it cannot be read."""
    found: Dict[str, Any] = {}
    for path in paths:
        try:
            version = _load(path.encode())
            link = os.path.islink(path.encode())
            found[path] = version and {"content": _text(path, version), "mode": version.mode, "link": link}
        except (OSError, Refusal) as error:
            found[path] = describe(error)
    return found


def holds(path: str, content: Optional[str]) -> bool:
    try:
        return _text(path, _load(path.encode())) == content
    except (OSError, Refusal):
        return False


def _remove(path: bytes) -> None:
    if os.path.lexists(path):
        os.unlink(path)


def _sync_folder_of(path: bytes) -> None:
    descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Not every file system can.
            raise
    finally:
        os.close(descriptor)


def _stage(path: bytes, data: bytes, mode: int, like: Optional[_Version]) -> None:
    staged = path + _STAGED_SUFFIX
    _remove(staged)  # Left by a power cut. Changes take turns, so it is nobody's.
    with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        if like:
            os.fchown(file.fileno(), like.status.st_uid, like.status.st_gid)
            for name, value in like.attributes.items():
                try:
                    os.setxattr(file.fileno(), name, value)
                except OSError as error:
                    if error.errno != errno.EOPNOTSUPP:  # As where the mount gives every file its label.
                        raise
        os.fchmod(file.fileno(), mode)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _put_back(path: bytes, version: Optional[_Version]) -> None:
    if version is None:
        _remove(path)
        return
    try:
        _stage(path, version.data, version.mode, version)
        os.rename(path + _STAGED_SUFFIX, path)
    finally:
        _remove(path + _STAGED_SUFFIX)


def _make_folders(folder: bytes, undos: List[Callable[[], None]]) -> None:
    if not os.path.isdir(folder):
        _make_folders(os.path.dirname(folder), undos)
        os.mkdir(folder, 0o755)
        undos.append(lambda: os.rmdir(folder))
        _sync_folder_of(folder)


def replace(path: str, content: Optional[str], mode: int, before: Optional[str], backup: bool) -> Callable[[], None]:
    """Put `content` where `before` is; None is no file. A link is written through. Gives its undo."""
    real = os.path.realpath(path.encode())
    kept = real + BACKUP_SUFFIX.encode()
    old = _load(real)
    if _text(path, old) != before:
        raise Refusal("it changed after it was read")
    undos: List[Callable[[], None]] = []

    def undo() -> None:
        while undos:
            undos.pop()()

    def bring_old_back() -> None:
        if old and backup:  # This way needs no room on the disk.
            os.rename(kept, real)
            os.chmod(real, old.mode)
        else:
            _put_back(real, old)
        _sync_folder_of(real)

    try:
        try:
            if content is not None:
                _make_folders(os.path.dirname(real), undos)
                _stage(real, content.encode(_WIRE), mode, old)
            if old and backup:
                older = _load(kept)
                _stage(kept, old.data, old.mode & mode, old)
                os.rename(kept + _STAGED_SUFFIX, kept)
                undos.append(lambda: _put_back(kept, older))
            if content is not None:
                os.rename(real + _STAGED_SUFFIX, real)
            elif old:
                os.unlink(real)
        finally:
            _remove(real + _STAGED_SUFFIX)
            _remove(kept + _STAGED_SUFFIX)
        if old or content is not None:
            undos.append(bring_old_back)
            _sync_folder_of(real)
    except Exception:
        undo()
        raise
    return undo
