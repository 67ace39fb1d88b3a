"""/etc/nvme/discovery.conf: reading it as nvme-cli does, and writing our lines among the others. No I/O.

nvme-cli knows a comment only by a `#` that begins the line, so our marks stand on lines of their own.
"""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from rdmaconsole.model.address import endpoint, parse_ip
from rdmaconsole.model.base import Record
from rdmaconsole.model.initiator import DEFAULT_TRSVCID

# What every nvme-cli from 1.12 on takes here and passes to the I/O connections. It skips a line with any other.
FLAGS = {
    "transport": "t",
    "traddr": "a",
    "trsvcid": "s",
    "host-traddr": "w",
    "nr-io-queues": "i",
    "nr-write-queues": "W",
    "nr-poll-queues": "P",
    "queue-size": "Q",
    "keep-alive-tmo": "k",
    "reconnect-delay": "c",
    "ctrl-loss-tmo": "l",
    "tos": "T",
}
ADDRESS = ("transport", "traddr", "trsvcid")
PLACE = (*ADDRESS, "host-traddr")
_NAMES = {f"-{letter}": name for name, letter in FLAGS.items()} | {
    d + name: name for name in FLAGS for d in ("-", "--")
}
_LONGEST = 254  # nvme-cli 1.x takes the rest of a longer line for a line of its own.
_MARK = "# rdmaconsole: "
_FOR, _AT, _WROTE, _BREAK = "for ", "at ", "wrote the next line, to ", "added the line break above"


def place_of(traddr: str | None, trsvcid: str | None) -> str:
    """One spelling for an address."""
    return endpoint(str(parse_ip(traddr) or traddr), trsvcid or DEFAULT_TRSVCID)


class Line(Record, frozen=True, kw_only=True):
    options: dict[str, str]
    """By long name."""
    others: tuple[str, ...] = ()
    """The words that we do not know."""
    serves: tuple[tuple[str, str], ...] = ()
    """The NQN and the address of each path that we wrote it for. Another's line has none."""
    number: int = 0
    misread: str = ""
    """Why nvme-cli does not find the address in it that a person would."""

    @property
    def place(self) -> str:
        return place_of(self.options.get("traddr"), self.options.get("trsvcid"))

    @property
    def source(self) -> str | None:
        given = self.options.get("host-traddr", "none")
        return None if given == "none" else str(parse_ip(given) or given)

    @property
    def text(self) -> str:
        given = [(name, self.options[name]) for name in FLAGS if name in self.options]
        long = " ".join([*(f"--{name}={value}" for name, value in given), *self.others])
        short = " ".join([*(f"-{FLAGS[name]} {value}" for name, value in given), *self.others])
        return long if len(long) <= _LONGEST else short

    def leads_to(self, nqn: str, place: str, source: str | None) -> bool:
        same_source = self.source == (source and str(parse_ip(source) or source))
        return same_source and (place == self.place or (nqn, place) in self.serves)


class DiscoveryConf(Record, frozen=True, kw_only=True):
    rest: bytes
    """All that is not ours, byte for byte."""
    lines: tuple[Line, ...]
    """Those for RDMA, ours or not."""
    aimless: tuple[int, ...] = ()
    """The numbers of the lines for RDMA that name no address."""

    @property
    def ours(self) -> list[Line]:
        return [line for line in self.lines if line.serves]


def _parse_words(words: Iterable[str]) -> Line:
    options, others, rest = {}, [], iter(words)
    for word in rest:
        if word in _NAMES:
            options[_NAMES[word]] = next(rest, "")
        elif re.fullmatch(r"-trdma\s*|-[asw][0-9a-fA-F]*[0-9:][^-]*", word):
            options[_NAMES[word[:2]]] = word[2:]
        elif word:
            others.append(word)
    return Line(options=options, others=tuple(others))


def _oddity(text: str) -> str:
    signs = {"\ufeff": "a byte order mark", "\r": "a CR at its end", "\t": "a tab", '"': "quotes", "'": "quotes"}
    return next((name for sign, name in signs.items() if sign in text), "an upper-case transport or an odd space")


def _parse_line(text: str, number: int) -> Line | None:
    clean = text.removeprefix("\ufeff").strip()
    meant = _parse_words(re.split(r"""[\s="']+""", clean))
    if "transport" in meant.options:
        meant.options["transport"] = meant.options["transport"].lower()
    read = _parse_words(re.split("[ =\n]", text))
    misread = any(read.options.get(name) != meant.options.get(name) for name in PLACE)
    is_comment = text.startswith("#") or (clean.startswith("#") and misread)
    if is_comment or meant.options.get("transport") != "rdma":
        return None
    return replace(meant, number=number, misread=_oddity(text) if misread else "")


def parse(data: bytes) -> DiscoveryConf:
    """A line is ours only under a mark that names its address, so a stray mark claims nobody's line."""
    rest: list[bytes] = []
    lines = []
    serves: list[tuple[str, str | None]] = []
    at = claimed = broke_at = None
    for number, raw in enumerate(re.findall(rb"[^\n]*\n|[^\n]+", data), 1):
        text = raw.decode(errors="surrogateescape")
        clean = text.removeprefix("\ufeff").strip()
        if clean.startswith(_MARK) and (mark := clean.removeprefix(_MARK)).startswith((_FOR, _AT, _WROTE, _BREAK)):
            if claimed:
                serves, at, claimed = [], None, None
            if mark.startswith(_FOR):
                serves.append((mark.removeprefix(_FOR), at))
            elif mark.startswith(_AT):
                at = mark.removeprefix(_AT)
            elif mark.startswith(_WROTE):
                claimed = mark.removeprefix(_WROTE)
            else:
                broke_at = len(rest)
            continue
        line = _parse_line(text, number)
        if line and serves and line.place == claimed:
            line = replace(line, serves=tuple((nqn, place or line.place) for nqn, place in serves))
        else:
            rest.append(raw)
        lines += [line] if line else []
        if clean:
            serves, at, claimed = [], None, None
    kept = b"".join(rest)
    return DiscoveryConf(
        rest=kept.removesuffix(b"\n") if broke_at == len(rest) else kept,
        lines=tuple(line for line in lines if line.options.get("traddr")),
        aimless=tuple(line.number for line in lines if not line.options.get("traddr")),
    )


def _marked(line: Line) -> Iterator[str]:
    at = line.place
    for nqn, place in sorted(line.serves, key=lambda served: (served[1] != line.place, served[1], served[0])):
        if place != at:
            yield _MARK + _AT + (at := place)
        yield _MARK + _FOR + nqn
    yield _MARK + _WROTE + line.place
    yield line.text


def render(rest: bytes, ours: Iterable[Line]) -> bytes:
    """nvme-cli 1.x lets a line's options leak into the lines below it, so ours come last, the plainest first."""
    ordered = sorted(ours, key=lambda line: (line.source is not None, len(line.options), line.text))
    texts = [text for line in ordered for text in _marked(line)]
    if texts and rest and not rest.endswith(b"\n"):
        texts[:0] = ["", _MARK + _BREAK]
    return rest + "".join(f"{text}\n" for text in texts).encode(errors="surrogateescape")
