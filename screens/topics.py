"""Every topic: its columns, where its records come from, and what its page says when it is empty."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from rdmaconsole import views
from rdmaconsole.change.multipath import MultipathDisk, by_disk
from rdmaconsole.cm.family import Relative, relatives, tree
from rdmaconsole.model.finding import Finding
from rdmaconsole.model.initiator import Connection, DiscoveryEntry
from rdmaconsole.model.rdma import Counter, Device, Gid, Port
from rdmaconsole.model.target import Export
from rdmaconsole.plugin_registry import PluginInfo

from .board import Board
from .host_state import HostState, connection_level, counter_key, port_level
from .journal import Deed
from .listing import Listing
from .matrix import PATH_LISTING, Checked, MatrixRow
from .paths import Path, braced, paths_of
from .stream_topics import ATTEMPTS, EVENTS
from .text import SEVERITIES, Level, clock, sparkline
from .topic import Topic
from .traffic import Rate, Traffic

TABS = ("home", "hosts", "ports", "targets", "connections", "attempts", "events", "map", "log")
MORE_TABS = {"m": "matrix", "b": "traffic"}
"""By key. A narrow terminal has no room to show them."""
_NO_RDMA = "No host here has an RDMA device."
_GET_RDMA = "Load the adapter's driver, or press + to add a host."
Source = Callable[[Board, list[HostState]], Sequence[Any]]


def _each(pick: Callable[[HostState], Sequence[Any]]) -> Source:
    return lambda _board, states: [record for state in states for record in pick(state)]


def _system(name: str) -> Callable[[HostState], object]:
    return lambda state: state.snapshot and getattr(state.snapshot.system, name)


HOSTS = Topic(
    name="hosts",
    title="Hosts",
    kind=HostState,
    listing=Listing(
        columns=views.columns(
            *("host", "health", "role"),
            subsystems=lambda state: len(state.exports) or None,
            connections=lambda state: len(state.part("connections")) or None,
            devices=_system("rdma_devices"),
            kernel=_system("kernel"),
            root=_system("root"),
            host_nqn=_system("hostnqn"),
            why="error",
        ),
        key=attrgetter("host"),
        level=attrgetter("level"),
        minor=("host nqn", "root", "kernel", "subsystems", "connections", "devices"),
    ),
    source=lambda _board, states: sorted(states, key=attrgetter("level")),
    empty="No hosts.",
    remedy="Press + to add some.",
    label=lambda state: f"{state.host}: {state.health}",
)
DEVICES = Topic(
    name="devices",
    title="Devices",
    kind=Device,
    listing=Listing(
        columns=views.DEVICES, key=attrgetter("host", "device"), minor=("max mr", "max qp", "ports", "pci")
    ),
    source=_each(attrgetter("devices")),
    empty=_NO_RDMA,
    remedy=_GET_RDMA,
    label=lambda device: f"{device.device} ({device.driver}, {device.transport})",
    parts=("devices", "verbs"),
)
PORTS = Topic(
    name="ports",
    title="Ports",
    kind=Port,
    listing=Listing(
        columns=views.PORTS | views.columns(addresses=lambda port: sorted(port.addresses, key=lambda a: ":" in a)),
        key=attrgetter("host", "device", "port"),
        level=port_level,
        minor=("rate", "vlans", "bond", "rdma mtu", "transport"),
    ),
    source=_each(attrgetter("ports")),
    empty=_NO_RDMA,
    remedy=_GET_RDMA,
    label=lambda port: f"{port.device} port {port.port} ({port.netdev or 'no netdev'}): {port.state}",
    parts=("devices", "verbs"),
)
GIDS = Topic(
    name="gids",
    title="GIDs",
    kind=Gid,
    listing=Listing(
        columns=views.GIDS, key=attrgetter("host", "device", "port", "index"), minor=("notes", "port", "gid")
    ),
    source=_each(lambda state: state.part("gids")),
    empty="No valid GID. A RoCE port gets one for each address of its interface.",
    label=lambda gid: f"{gid.device} port {gid.port} index {gid.index}: {gid.ip or gid.gid} ({gid.type})",
    parts=("gids",),
)
CM_IDS = Topic(
    name="cm-ids",
    title="cm_ids",
    kind=Relative,
    listing=Listing(
        columns=views.CM_IDS, key=attrgetter("host", "device", "id"), minor=("port", "pid", "id", "device")
    ),
    source=_each(lambda state: tree(relatives(state.part("cm_ids")))),
    empty="No cm_ids: nothing listens and nothing is connected.",
    remedy="n creates a target, and c connects.",
    label=lambda cm_id: f"{cm_id.device} {cm_id.state} {cm_id.src} → {cm_id.dst}",
    parts=("cm_ids",),
)


def counters_topic(board: Board) -> Topic:
    """Its rates are in the board, not in the records."""

    def rates(counter: Counter) -> Sequence[float]:
        state = board.hosts.get(counter.host)
        return state.rates.get(counter_key(counter), ()) if state else ()

    moving = views.columns(
        a_second=lambda counter: round(rates(counter)[-1], 1) if rates(counter) else None,
        trend=lambda counter: sparkline(rates(counter)),
    )
    columns = {name: get for name, get in views.COUNTERS.items() if name != "meaning"} | moving | views.COUNTERS
    return Topic(
        name="counters",
        title="Counters",
        kind=Counter,
        listing=Listing(columns=columns, key=lambda c: (c.host, counter_key(c)), minor=("meaning", "port")),
        source=_each(lambda state: state.part("counters")),
        empty="These devices have no counters.",
        label=lambda counter: f"{counter.device} {counter.name}",
        parts=("counters",),
        arrange=lambda counters: sorted(counters, key=lambda counter: not any(rates(counter))),
    )


TRAFFIC = Topic(
    name="traffic",
    title="Traffic",
    kind=Traffic,
    listing=Listing(
        columns=views.columns(
            "host",
            port=lambda traffic: f"{traffic.of.device}/{traffic.of.port}",
            received=lambda traffic: Rate.of(traffic.received),
            sent=lambda traffic: Rate.of(traffic.sent),
            errors=lambda traffic: Rate.of(traffic.errors, in_bytes=False),
            rising="rising",
            counted_by="counted_by",
        ),
        key=attrgetter("host", "of.device", "of.port"),
        level=attrgetter("level"),
        minor=("counted by", "rising"),
    ),
    source=_each(lambda state: list(state.traffic.values())),
    empty=_NO_RDMA,
    remedy=_GET_RDMA,
    label=lambda traffic: PORTS.label(traffic.of),
    parts=("counters",),
    arrange=lambda rows: sorted(rows, key=attrgetter("level")),
)
TARGETS = Topic(
    name="targets",
    title="Targets",
    kind=Export,
    listing=Listing(columns=views.EXPORTS, key=attrgetter("host", "nqn"), minor=("allowed", "namespaces")),
    source=_each(attrgetter("exports")),
    empty="No host here exports a subsystem.",
    remedy="Press n to create a target.",
    label=lambda export: f"{export.nqn} on {export.host}",
    parts=("target",),
)
CONNECTIONS = Topic(
    name="connections",
    title="Connections",
    kind=Connection,
    listing=Listing(
        columns=views.CONNECTIONS,
        key=attrgetter("host", "controller", "nqn", "endpoint"),
        level=lambda connection: connection_level(connection.state),
        minor=("transport", "disks"),
    ),
    source=_each(lambda state: state.part("connections")),
    empty="No host here is connected.",
    remedy="Press c to connect, or o to see what a target offers.",
    label=lambda c: f"{c.controller} on {c.host} to {c.endpoint}: {c.state}",
    parts=("connections",),
)


def _disk_level(disk: MultipathDisk) -> Level:
    usable = [path.usable for path in disk.paths]
    return Level.OK if all(usable) else Level.WARNING if any(usable) else Level.ERROR


MULTIPATH = Topic(
    name="multipath",
    title="Disks and their paths",
    kind=MultipathDisk,
    listing=Listing(
        columns=views.columns(
            *("host", "device", "nqn", "iopolicy", "stable_path"),
            size=lambda disk: disk.size and views.size(disk.size),
            paths=lambda disk: [" ".join(filter(None, (p.controller, p.state, p.ana_state))) for p in disk.paths],
        ),
        key=attrgetter("host", "nqn", "device"),
        level=_disk_level,
        minor=("stable path", "size", "iopolicy", "nqn"),
    ),
    source=_each(lambda state: by_disk(state.part("connections"))),
    empty=CONNECTIONS.empty,
    remedy=CONNECTIONS.remedy,
    label=lambda disk: f"{disk.device or disk.nqn} on {disk.host}",
    parts=("connections",),
)


def _head(get: Callable[[Path], object]) -> Callable[[Path], object]:
    return lambda path: get(path) if path.first else " "


MAP = Topic(
    name="map",
    title="Map",
    kind=Path,
    listing=Listing(
        columns={
            "initiator": lambda path: (
                f"{path.connection.host} {path.connection.controller}" if path.connection else " "
            ),
            "path": attrgetter("wire"),
            "address": lambda path: path.connection.endpoint if path.connection else " ",
            "": attrgetter("joint"),
            "target": _head(lambda path: path.export.host if path.export else "?"),
            "subsystem": _head(lambda path: path.destination[0]),
            "disks": lambda path: views.CONNECTIONS["disks"](path.connection) if path.connection else None,
        },
        key=lambda path: (path.destination, path.host, path.connection and path.connection.controller),
        level=attrgetter("level"),
        minor=("disks",),
        tinted=True,
    ),
    source=lambda _board, states: paths_of(states),
    empty="Nothing to draw yet.",
    remedy="n creates a target, and c connects to one.",
    label=lambda path: path.destination[0],
    parts=("connections", "target"),
    arrange=braced,
)
PATHS = Topic(
    name="paths",
    title="Checked paths",
    kind=Checked,
    listing=PATH_LISTING,
    source=lambda board, _states: list(map(Checked, board.checker.report.matrix if board.checker.report else ())),
    empty="No path was checked. m checks the fabric.",
    label=lambda path: f"{path.host} to {path.cell.address}",
    arrange=lambda paths: sorted(paths, key=attrgetter("level")),
)
MATRIX = replace(
    PATHS,
    name="matrix",
    kind=MatrixRow,
    empty="No path to check: nothing here is connected, or allowed on a target. M takes a fabric file.",
    parts=("connections", "target"),
)
FINDINGS = Topic(
    name="findings",
    title="Findings",
    kind=Finding,
    listing=Listing(
        columns=views.columns("host", "certainty", "cause", "summary"),
        key=attrgetter("host", "cause", "summary"),
        level=lambda finding: SEVERITIES[finding.severity],
        minor=("cause", "certainty"),
    ),
    source=lambda board, _states: board.open_findings(),
    empty="No findings. d diagnoses a connect, m checks the fabric, and e explains the hosts' kernel logs.",
    label=attrgetter("summary"),
)
LOG = Topic(
    name="log",
    title="What was done",
    kind=Deed,
    listing=Listing(
        columns=views.columns(time=lambda deed: clock(deed.time), what="what", outcome="outcome", command="command"),
        key=id,
        level=attrgetter("level"),
        minor=("what",),
    ),
    source=lambda board, _states: list(reversed(board.deeds)),
    empty="Nothing was done yet. Each action is listed here, with the command that repeats it.",
    label=attrgetter("what"),
)
PLUGINS = Topic(
    name="plugins",
    title="Plugins",
    kind=PluginInfo,
    listing=Listing(columns=views.PLUGINS, key=attrgetter("name"), minor=("quirks",)),
    source=lambda board, states: board.fleet.plugins.describe([s.snapshot for s in states if s.snapshot]),
    empty="No plugins are loaded.",
    label=attrgetter("name"),
)


def discovery_topic(entries: Sequence[DiscoveryEntry]) -> Topic:
    return Topic(
        name="offers",
        title="Offered by the target; c connects to one",
        kind=DiscoveryEntry,
        listing=Listing(columns=views.DISCOVERY, key=lambda entry: entry, minor=("transport",)),
        source=lambda _board, _states: entries,
        empty="The target offers this host nothing.",
        label=attrgetter("nqn"),
    )


def all_topics(board: Board) -> dict[str, Topic]:
    inventory = (HOSTS, DEVICES, PORTS, GIDS, CM_IDS, counters_topic(board), TRAFFIC, TARGETS, CONNECTIONS, MULTIPATH)
    return {topic.name: topic for topic in (*inventory, ATTEMPTS, EVENTS, MAP, MATRIX, PATHS, FINDINGS, LOG, PLUGINS)}
