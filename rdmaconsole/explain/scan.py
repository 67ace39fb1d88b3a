"""Skipping, with little work for each line, the parts of a log that no rule can match."""

import re
from collections.abc import Iterator, Sequence
from itertools import compress, count, pairwise
from typing import Protocol

CHUNK_BYTES = 1 << 18
MAX_WRAPS = 4
"""How many further lines one message may be wrapped over."""

_TAIL_BYTES = 4096
# As a terminal gets them, as `cat -v` shows them, and as syslog escapes them.
_COLOUR = re.compile(rb"(?:\x1b|\^\[|#033)\[[0-9;]{0,30}[mK]")
_STAMPED = rb"[> ]{0,20}(?:\[|<\d|\w{3} [ \d]\d \d\d:|\d{4}-\d\d-\d\d)"
_IS_STAMPED = re.compile(_STAMPED).match
# Digits become zeros and are not dropped: without them, the keywords `ice 0` and `i40e` are in half of all lines.
_SHAPES = bytes(range(256)).lower().translate(bytes.maketrans(b"123456789", b"0" * 9))
_UP_TO_LAST_STAMP = re.compile(rb".*\n(?=%b)" % _STAMPED, re.DOTALL).match


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def _cut(data: bytes) -> int:
    """Where to end a chunk so that no message is split, even in a log that is one long line."""
    tail = max(0, len(data) - _TAIL_BYTES)
    if stamped := _UP_TO_LAST_STAMP(data, tail):
        return stamped.end()
    return data.rfind(b"\n", tail) + 1 or max(data.rfind(b" [", tail), 0) or len(data)


def _chunks(stream: Readable) -> Iterator[bytes]:
    data = stream.read(CHUNK_BYTES)
    while more := stream.read(CHUNK_BYTES):
        cut = _cut(data)
        yield data[:cut]
        data = data[cut:] + more
    yield data


def _plain(chunk: bytes) -> bytes:
    chunk = chunk.replace(b"\0", b"")
    if b"\xa0" in chunk:  # Web pages show spaces as no-break ones.
        chunk = chunk.replace(b"\xc2\xa0", b" ")
    if b"\r" in chunk:
        chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\x1b" in chunk or (b"^" in chunk and b"^[" in chunk) or (b"#" in chunk and b"#033" in chunk):
        chunk = _COLOUR.sub(b"", chunk)
    return chunk


def _shape(text: bytes) -> bytes:
    return text.translate(_SHAPES)


def _lines_with(needles: Sequence[bytes], chunk: bytes) -> list[int]:
    """But for their digits most of a log's lines are alike, so each shape is searched only once."""
    shapes = _shape(chunk).split(b"\n")
    distinct = b"\n".join([b"", *set(shapes), b""])
    wanted = set()
    for needle in needles:
        end = 0
        while (at := distinct.find(needle, end)) >= 0:
            end = distinct.index(b"\n", at)
            wanted.add(distinct[distinct.rindex(b"\n", 0, at) + 1 : end])
    return list(compress(count(), map(wanted.__contains__, shapes))) if wanted else []


def _runs(numbers: list[int], lines: list[bytes]) -> Iterator[tuple[int, int]]:
    """Those lines, with the ones that they may be wrapped from or on to."""
    start = end = 0
    for number, following in pairwise([*numbers, -1]):
        if number > end:
            first = number if _IS_STAMPED(lines[number]) else number - 1
            if first > end:
                yield start, end
                start = first
        end = max(end, number + 1)
        while end != following and end < min(len(lines), number + 1 + MAX_WRAPS) and not _IS_STAMPED(lines[end]):
            end += 1
    yield start, end


def passages(stream: Readable, keywords: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Runs of lines that are worth reading, each with the number of its first line."""
    needles = [_shape(keyword.encode()) for keyword in keywords]
    first_line = 1
    for chunk in map(_plain, _chunks(stream)):
        if numbers := _lines_with(needles, chunk):
            lines = chunk.split(b"\n")
            for start, end in _runs(numbers, lines):
                if end > start:
                    yield first_line + start, b"\n".join(lines[start:end]).decode("utf-8-sig", "replace")
        first_line += chunk.count(b"\n")
