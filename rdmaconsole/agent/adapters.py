"""More facts about those RDMA devices that a plugin knows. On a host with none, one small tree is read."""

import os
from typing import Any, Callable, Dict, List, Optional

from .files import matches, read_tree
from .operation import READ, Context, Refusal, operation

Wish = Dict[str, Any]


def _fits(value: str, patterns: List[str]) -> bool:
    return not patterns or any(matches(value, pattern) for pattern in patterns)


def _at(tree: Any, *names: str) -> Any:
    for name in names:
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree


def _is_meant(root: str, wish: Wish, parent: Dict[str, str]) -> bool:
    """A first sieve; the console matches exactly. sysfs names no driver for a software device, so its module counts."""
    driver = _fits(parent.get("DRIVER", ""), wish["drivers"]) or any(
        os.path.isdir(os.path.join(root, "sys/module", module)) for module in wish["modules"]
    )
    return driver and _fits(parent.get("PCI_ID", "").lower(), wish["pci_ids"])


def _netdevs(folder: str) -> List[str]:
    """A device's own interfaces and their fellows in a bond, without the representors of virtual functions."""
    names = []
    own = read_tree(folder, ["device/net/*/phys_port_name", "device/net/*/master/bonding/slaves", "parent"])
    for name, netdev in (_at(own, "device", "net") or {}).items():
        if "pf" not in str(_at(netdev, "phys_port_name")):
            names += [name, *str(_at(netdev, "master", "bonding", "slaves") or "").split()]
    return names + str(_at(own, "parent") or "").split()


def _if_supported(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (OSError, Refusal):
        return None


def _ask_driver(facts: Dict[str, Any], wish: Wish, folder: str, pci: Optional[str]) -> None:
    from . import nic

    parameters = _if_supported(nic.devlink_parameters, pci, wish["devlink"]) if pci and wish["devlink"] else None
    if parameters:
        facts["devlink"].setdefault(os.path.basename(folder), {}).update(parameters)
    for netdev in sorted(set(_netdevs(folder))):
        dcb = _if_supported(nic.dcb, netdev) if wish["dcb"] and netdev not in facts["dcb"] else None
        if dcb:
            facts["dcb"][netdev] = dcb
        statistics = _if_supported(nic.statistics, netdev) if wish["statistics"] else None
        for name, value in (statistics or {}).items():
            if _fits(name, wish["statistics"]):
                facts["statistics"].setdefault(netdev, {})[name] = value


@operation(READ)
def read(context: Context, root: str, wishes: List[Wish]) -> Dict[str, Any]:
    facts: Dict[str, Any] = {"devlink": {}, "dcb": {}, "statistics": {}}
    devices = os.path.join(root, "sys/class/infiniband")
    paths = set()
    limits: List[str] = []
    for name, device in (read_tree(devices, ["*/device/uevent"]) or {}).items():
        parent = dict(line.partition("=")[::2] for line in str(_at(device, "device", "uevent")).splitlines())
        pci = parent.get("PCI_SLOT_NAME")
        for wish in (wish for wish in wishes if _is_meant(root, wish, parent)):
            paths |= {path[1:].replace("{device}", name).replace("{pci}", pci or "{pci}") for path in wish["files"]}
            limits = limits or wish["limits"]
            if wish["devlink"] or wish["dcb"] or wish["statistics"]:
                _ask_driver(facts, wish, os.path.join(devices, name), pci)
    if limits:
        from . import verbs

        found = _if_supported(verbs.query, context, limits, []) or {}
        facts["limits"] = {name: answer["device"] for name, answer in found.items() if "device" in answer}
    return dict(facts, files=read_tree(root, sorted(paths)))
