"""What a plugin is shown: one adapter, or one connect, and what it answers with."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from rdmaconsole.model.facts import Tree
from rdmaconsole.model.finding import CERTAINTIES, SEVERITIES, Certainty, Evidence, Severity
from rdmaconsole.model.initiator import ConnectOptions
from rdmaconsole.model.net import Netdev
from rdmaconsole.model.rdma import Dcb, Device, Gid, Port
from rdmaconsole.model.snapshot import Snapshot
from rdmaconsole.model.target import TargetPort


@dataclass(frozen=True, kw_only=True, eq=False)
class Adapter:
    """An RDMA device on its host. A fact that was not asked for, not recorded or not readable is None or empty."""

    snapshot: Snapshot
    device: Device

    @property
    def host(self) -> str:
        return self.snapshot.host

    def gids(self, port: Port) -> list[Gid]:
        return [gid for gid in self.snapshot.gids if (gid.device, gid.port) == (port.device, port.port)]

    def _path(self, text: str) -> str:
        return text.replace("{device}", self.device.device).replace("{pci}", self.device.pci or "{pci}")

    def _file(self, path: str) -> Tree:
        return Tree(self.snapshot.adapter_facts.files)[self._path(path).strip("/")]

    def text(self, path: str) -> str | None:
        """A file that `Reads.files` covers, without the white space around it."""
        return self._file(path).text

    def number(self, path: str) -> int | None:
        """A file that holds a decimal or 0x number."""
        return self._file(path).number

    def folder(self, path: str) -> Mapping[str, str]:
        """The files that were read directly in a folder, by name."""
        return self._file(path).files()

    def devlink(self, parameter: str) -> bool | int | str | None:
        """The value in force; for a parameter that needs a reload, the value that the next reload will take."""
        return self.snapshot.adapter_facts.devlink.get(self.device.device, {}).get(parameter)

    def dcb(self, netdev: str) -> Dcb | None:
        return self.snapshot.adapter_facts.dcb.get(netdev)

    def statistic(self, netdev: str, name: str) -> int | None:
        return self.snapshot.adapter_facts.statistics.get(netdev, {}).get(name)

    def evidence(self, fact: str, source: str) -> Evidence:
        """A fact about this host, and the file or command that shows it."""
        return Evidence(host=self.host, fact=fact, source=self._path(source))

    def command(self, *words: object, to: str | None = None) -> str:
        """A line of a fix, quoted for this host's shell. `to` redirects its output to a file."""
        return command(self.host, *words, to=to and self._path(to))


def command(host: str, *words: object, to: str | None = None) -> str:
    """A line of a fix. Every word is quoted, since most come from a host. `to` redirects the output."""
    line = shlex.join(map(str, words)) + (f" > {shlex.quote(to)}" if to else "")
    return f"{host}# {line}".replace("\n", " ")


@dataclass(frozen=True, kw_only=True, eq=False)
class End(Adapter):
    """An adapter as one end of a connection."""

    port: Port
    netdev: Netdev | None
    """The interface that holds the address: the port's own, or a VLAN, bond or IPoIB child on it."""
    gid: Gid | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Connect:
    """A connect that is diagnosed, about to be made or planned."""

    options: ConnectOptions
    initiator: End | None
    target: End | None
    """An end is None where its host is not seen, or its address is on no RDMA port."""
    target_port: TargetPort | None
    """None unless nvmet serves the address."""
    io_queues: int
    queue_size: int
    """These two are what the kernel would use, within the target's limits where they are known."""
    reached: bool | None
    """Whether the peer answered a probe or a live connection; None where nothing was tried."""

    def peer_of(self, end: End) -> End | None:
        return self.target if end is self.initiator else self.initiator


@dataclass(frozen=True, kw_only=True)
class Concern:
    """A quirk that applies here. It becomes a finding whose cause is the quirk's id."""

    summary: str
    evidence: tuple[Evidence, ...]
    fix: str = ""
    """Defaults to the quirk's."""
    severity: Severity = "warning"
    certainty: Certainty = "possible"

    def __post_init__(self) -> None:
        for value, allowed in ((self.severity, SEVERITIES), (self.certainty, CERTAINTIES)):
            if value not in allowed:
                raise ValueError(f"{value!r} is none of {', '.join(allowed)}")
        if not (isinstance(self.summary, str) and isinstance(self.fix, str)):
            raise TypeError("a Concern's `summary` and `fix` are text")
        if not isinstance(self.evidence, tuple) or not all(isinstance(one, Evidence) for one in self.evidence):
            raise TypeError("a Concern's `evidence` is a tuple of what `end.evidence` returns")
