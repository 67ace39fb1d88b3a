"""JSON lines, by the C half of `json`. Importing its other half, with `re` and `enum`, doubles the agent's start."""

from _json import encode_basestring_ascii, make_encoder, make_scanner
from typing import Any, Dict


class _Settings:
    strict = True
    object_hook = object_pairs_hook = None
    parse_int = int
    parse_float = parse_constant = float


def _refuse(value: object) -> None:
    raise TypeError(type(value).__name__ + " cannot be sent")


_scan = make_scanner(_Settings)  # type: ignore[arg-type]
_chunks = make_encoder(None, _refuse, encode_basestring_ascii, None, ":", ",", False, False, False)


def encode(message: Dict[str, Any]) -> bytes:
    return "".join(_chunks(message, 0)).encode() + b"\n"


def decode(line: bytes) -> Any:
    return _scan(line.decode(), 0)[0]
