"""The facts that a check needs beyond those of a diagnosis."""

from rdmaconsole.collect import boot, storage
from rdmaconsole.model.facts import Query, tree_query
from rdmaconsole.model.snapshot import Snapshot

HOLDERS = tree_query("nvme_holders", "/sys/class/block", "nvme*/holders/*", "dm-*/dm/uuid")
QUERIES = (HOLDERS, *boot.QUERIES)


def backing_queries(snapshot: Snapshot) -> list[Query]:
    paths = [own.device for own in snapshot.target.namespaces.values() if own.enabled and own.device]
    return storage.queries(paths) if paths else []


def replayable(snapshot: Snapshot) -> list[Query]:
    """What a recording must hold, beyond a diagnosis's facts, for a check to run on it later."""
    return [*QUERIES, *backing_queries(snapshot)]
