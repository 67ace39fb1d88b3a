"""The public Python API. Names load on first use, so that importing the package costs nothing."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rdmaconsole import api
    from rdmaconsole.errors import InputError, RdmaconsoleError, Unreachable
    from rdmaconsole.fleet import Fleet
    from rdmaconsole.model.report import Report
    from rdmaconsole.model.snapshot import Snapshot

__all__ = ["Fleet", "InputError", "RdmaconsoleError", "Report", "Snapshot", "Unreachable", "api"]

_HOMES = {
    "Fleet": "fleet",
    "InputError": "errors",
    "RdmaconsoleError": "errors",
    "Report": "model.report",
    "Snapshot": "model.snapshot",
    "Unreachable": "errors",
}


def __getattr__(name: str) -> object:
    if name == "api":
        return import_module(f"{__name__}.api")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
