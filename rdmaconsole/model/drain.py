"""What a target remembers of a port that was taken out of service. The fields are the note's file format."""

from msgspec.structs import replace

from rdmaconsole.model.base import Record
from rdmaconsole.model.initiator import ConnectOptions
from rdmaconsole.model.target import TargetPort

NOTE_FOLDER = "/var/lib/rdmaconsole"
NOTE_PATH = f"{NOTE_FOLDER}/drained.json"
NOTE_VERSION = 1
NOTE_LIMIT = 4_000_000
"""Bytes. A plan can expect no larger a file."""


class DrainedPath(Record, frozen=True, kw_only=True, omit_defaults=True):
    """One initiator's connection through the port."""

    host: str
    """As the console that drained named it. Another console may know it by another name."""
    hostname: str
    own_nqn: str | None = None
    """The host's /etc/nvme/hostnqn, which the connection need not use."""
    options: ConnectOptions
    """Never with a key."""
    needs_secret: bool = False
    needs_ctrl_secret: bool = False


class Drain(Record, frozen=True, kw_only=True, omit_defaults=True):
    port: TargetPort
    """As resume will leave it: with its subsystems and ANA states."""
    time: float
    """When it was drained, by the target's clock."""
    boot_id: str | None = None
    paths: tuple[DrainedPath, ...] = ()
    resumed: bool = False
    """The port is back, and only `paths` are still to be reconnected."""

    def is_of(self, port: TargetPort) -> bool:
        """A port is known by its address: a reboot may give it another id."""
        return port.is_at(self.port.trtype, self.port.traddr, self.port.trsvcid)

    def restored(self, port: TargetPort) -> TargetPort:
        """The live port with the links and ANA states that the drain took from it."""
        subsystems = tuple(dict.fromkeys((*port.subsystems, *self.port.subsystems)))
        return replace(port, subsystems=subsystems, ana_groups=port.ana_groups | self.port.ana_groups)

    @property
    def flags(self) -> str:
        """What names the port to `target resume`."""
        return f"-a {self.port.traddr}" + ("" if self.port.trsvcid == "4420" else f" -s {self.port.trsvcid}")
