"""What maintenance needs to know of an initiator's paths, beyond its connections."""

import re
from collections.abc import Iterator

from rdmaconsole.collect.connections import ROOT
from rdmaconsole.model.facts import Query, Tree, tree_query
from rdmaconsole.model.initiator import Connection, Disk
from rdmaconsole.model.snapshot import Snapshot
from rdmaconsole.model.storage import SECTOR

_FILES = ("nsid", "dev", "inflight", "holders/*", "queue/logical_block_size")
QUERIES = (
    tree_query("nvme_paths", ROOT, *(f"*/nvme*/{name}" for name in _FILES)),
    tree_query("nvme_disks", "/sys/block", "nvme*/size", "dm-*/dm/uuid", "dm-*/dm/name"),
)
MAP_STATUS = Query("dm_multipath", "maintenance.multipath_status")


def _folders(snapshot: Snapshot, connection: Connection) -> Iterator[tuple[str, Tree]]:
    return snapshot.tree("nvme_paths")[connection.controller].items()


def _folder(snapshot: Snapshot, connection: Connection, disk: Disk) -> Tree:
    return next((tree for _, tree in _folders(snapshot, connection) if tree["nsid"].number == disk.nsid), Tree(None))


def has_own_disks(snapshot: Snapshot, connection: Connection) -> bool:
    """Without native multipath a path is a block device, which goes with its controller."""
    return any(re.fullmatch(r"nvme\d+n\d+", name) for name, _ in _folders(snapshot, connection))


def is_busy(snapshot: Snapshot, connection: Connection, disk: Disk) -> bool:
    return any(count != "0" for count in (_folder(snapshot, connection, disk)["inflight"].text or "").split())


def block_size(snapshot: Snapshot, connection: Connection, disk: Disk) -> int:
    return _folder(snapshot, connection, disk)["queue/logical_block_size"].number or SECTOR


def device_size(snapshot: Snapshot, disk: Disk) -> int | None:
    """That of the block device. With native multipath each path has a size of its own besides."""
    sectors = snapshot.tree("nvme_disks")[disk.device.removeprefix("/dev/")]["size"].number
    return disk.size if sectors is None else sectors * SECTOR


def multipath_map(snapshot: Snapshot, connection: Connection, disk: Disk) -> str | None:
    """The name of the dm-multipath map that holds this path."""
    maps = (snapshot.tree("nvme_disks")[name]["dm"] for name in _folder(snapshot, connection, disk)["holders"].names())
    return next((dm["name"].text for dm in maps if (dm["uuid"].text or "").startswith("mpath-")), None)


def is_active_in_map(snapshot: Snapshot, connection: Connection, disk: Disk) -> bool | None:
    """None where dmsetup did not tell."""
    status, number = snapshot.tree(MAP_STATUS.name).text or "", _folder(snapshot, connection, disk)["dev"].text
    state = dict(re.findall(r" (\d+:\d+) ([AF])(?= \d)", status)).get(number)
    return None if state is None else state == "A"
