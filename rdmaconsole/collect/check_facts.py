"""The facts that a check needs beyond those of a diagnosis."""

from rdmaconsole.collect import boot, storage
from rdmaconsole.model.facts import Query, tree_query
from rdmaconsole.model.snapshot import Snapshot
from rdmaconsole.model.target import Target

HOLDERS = tree_query("nvme_holders", "/sys/class/block", "nvme*/holders/*", "dm-*/dm/uuid")
QUERIES = (HOLDERS, *boot.QUERIES)


def backing_queries(snapshot: Snapshot, wish: Target | None = None) -> list[Query]:
    namespaces = (*snapshot.target.namespaces.values(), *(wish or Target()).namespaces.values())
    paths = [own.device for own in namespaces if own.enabled and own.device]
    return storage.queries(paths) if paths else []


def replayable(snapshot: Snapshot) -> list[Query]:
    """What a recording must hold, beyond a diagnosis's facts, for a check to run on it later."""
    return [*QUERIES, *backing_queries(snapshot)]
