"""Explaining a file, or the hosts' own logs."""

import lzma
import zlib
from importlib import import_module
from io import BufferedReader
from os import PathLike

from rdmaconsole.collect.answers import require
from rdmaconsole.errors import InputError
from rdmaconsole.explain import explain_stream, explain_text
from rdmaconsole.fleet import Fleet, Host
from rdmaconsole.model.finding import Finding
from rdmaconsole.model.report import Report
from rdmaconsole.plugin_registry import Registry

NOTHING_KNOWN = (
    "no line of this log is one that rdmaconsole knows, which does not prove that all is well; "
    "to check a connect, run `rdmaconsole diagnose`"
)
# What logrotate leaves.
_UNPACKERS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ": "lzma", b"BZh9": "bz2"}
_NOT_TEXT = {
    b"PK\x03\x04": "is a zip archive; pipe the log in it through `unzip -p`",
    b"\x28\xb5\x2f\xfd": "is compressed; pipe it through zstdcat",
    b"LPKSHHRH": "is a binary journal; pipe it through `journalctl --file`",
}


def _report(host: str | None, findings: list[Finding]) -> Report[Finding]:
    return Report.of(host, findings, () if findings else [NOTHING_KNOWN])


def explain_file(file: BufferedReader, name: str, registry: Registry) -> Report[Finding]:
    try:
        start = file.peek()
        if not start:
            return Report.of(None, [], [f"{name} is empty; give a log, or name hosts with -H"])
        for magic, advice in _NOT_TEXT.items():
            if start.startswith(magic):
                raise InputError(f"{name} {advice}")
        packed = next((module for magic, module in _UNPACKERS.items() if start.startswith(magic)), None)
        return _report(None, explain_stream(import_module(packed).open(file) if packed else file, registry))
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def explain_log(path: str | PathLike[str], *, plugins: bool = True) -> Report[Finding]:
    """Findings from a saved kernel log."""
    try:
        with open(path, "rb") as file:
            return explain_file(file, str(path), Registry.load() if plugins else Registry())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


async def explain_hosts(fleet: Fleet) -> Report[Finding]:
    async def explain_one(host: Host) -> Report[Finding]:
        snapshot = require(await host.snapshot("kernel_log"), "kernel_log")
        return _report(host.name, explain_text("\n".join(map(str, snapshot.kernel_log)), fleet.plugins, host.name))

    return await fleet.each(explain_one)
