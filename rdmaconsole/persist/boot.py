"""What a boot needs besides the saved configuration: a service that reads it, modules, and RDMA devices."""

import shlex
from collections.abc import Iterable, Iterator

from rdmaconsole.collect import boot as facts
from rdmaconsole.model.address import parse_ip
from rdmaconsole.model.base import Record
from rdmaconsole.model.plan import Operation
from rdmaconsole.model.rdma import SOFTWARE_MODULES, Port
from rdmaconsole.model.snapshot import Snapshot
from rdmaconsole.persist.files import boot_file, write_text

_HEADER = b"# Written by rdmaconsole --persist.\n"


class Role(Record, frozen=True, kw_only=True):
    file: str
    unit: str
    package: str
    command: str
    """What the unit runs."""
    modules_file: str
    modules: tuple[str, ...]


TARGET = Role(
    file=facts.TARGET_CONFIG,
    unit=facts.TARGET_UNIT,
    package="nvmetcli",
    command="nvmetcli restore",
    modules_file=facts.TARGET_MODULES,
    modules=("nvmet", "nvmet-rdma"),
)
INITIATOR = Role(
    file=facts.DISCOVERY_CONF,
    unit=facts.INITIATOR_UNIT,
    package="nvme-cli",
    command="nvme connect-all",
    modules_file=facts.INITIATOR_MODULES,
    modules=("nvme-rdma",),
)


class Obstacle(Record, frozen=True):
    fact: str
    fix: str
    """Text, then the commands, each on a line of its own."""

    def __str__(self) -> str:
        return f"{self.fact}. {self.fix}"


def runs_systemd(snapshot: Snapshot) -> bool:
    return bool(snapshot.tree(facts.SETUP)["run/systemd/system"])


def service_obstacle(snapshot: Snapshot, role: Role) -> Obstacle | None:
    """The commands never start the unit: nvmet.service would tear the running target down."""
    setup, unit = snapshot.tree(facts.SETUP), role.unit
    enable, unread = f"{snapshot.host}# systemctl enable {unit}", f"nothing reads {role.file} at boot"
    if not setup:
        return Obstacle(f"whether a boot service reads {role.file} was not checked", f"It takes:\n{enable}")
    if not runs_systemd(snapshot):
        fact = f"this host does not run systemd, so {unit} will not read {role.file} at boot"
        return Obstacle(fact, f"Have its init run `{role.command}` once the network is up; or, with systemd:\n{enable}")
    found = next(filter(None, (setup[folder][unit] for folder in facts.UNIT_FOLDERS)), None)
    if found is None:
        return Obstacle(f"{unread}: {unit} is not installed", f"Install {role.package}, which has it, and:\n{enable}")
    if found.raw == "":  # A link to /dev/null.
        return Obstacle(
            f"{unread}: {unit} is masked", f"To mend it:\n{snapshot.host}# systemctl unmask {unit}\n{enable}"
        )
    wanting = (folder for root in facts.UNIT_FOLDERS for _, folder in setup[root].items())
    if not any(folder[unit].link for folder in wanting):
        return Obstacle(f"{unread}: {unit} is disabled", f"To mend it:\n{enable}")
    return None


def software_ports(snapshot: Snapshot, addresses: Iterable[str]) -> dict[str, list[Port]]:
    """By driver, those that may carry these addresses: the ones on an address's subnet, or else any."""
    drivers, found = {device.device: device.driver or "" for device in snapshot.devices}, set[str]()
    for ip in map(parse_ip, set(addresses)):
        near = {
            port.device
            for port in snapshot.ports
            if ip and any(own.covers(ip) for netdev in port.netdevs for own in netdev.addresses)
        }
        found |= near or drivers.keys()
    ports = {
        name: [p for p in snapshot.ports if p.device in found and drivers[p.device] == name]
        for name in SOFTWARE_MODULES
    }
    return {name: own for name, own in ports.items() if own}


def _device_obstacles(snapshot: Snapshot, role: Role, software: dict[str, list[Port]]) -> Iterator[Obstacle]:
    folder = f"/etc/systemd/system/{role.unit}.d"
    for driver, ports in software.items():
        for port in ports:
            add = shlex.join(["rdma", "link", "add", port.device, "type", driver, "netdev", port.netdev or "NETDEV"])
            lines, file = (
                shlex.join(["[Service]", f"ExecStartPre=-+{add}"]),
                shlex.quote(f"{folder}/{port.device}.conf"),
            )
            yield Obstacle(
                f"{port.device} is a software RDMA device, which its module does not bring back at boot",
                f"Unless something runs `{add}` already:\n"
                f"{snapshot.host}# mkdir -p {folder} && printf '%s\\n' {lines} > {file}",
            )


def prepare(snapshot: Snapshot, role: Role, addresses: Iterable[str]) -> tuple[list[Operation], list[str]]:
    """The step that has the modules loaded for RDMA at these addresses, and a note on all else that a boot lacks."""
    file, software = boot_file(snapshot, role.modules_file), software_ports(snapshot, addresses)
    old = file.data or _HEADER
    listed = {line.strip().replace(b"_", b"-") for line in old.split(b"\n")}
    needed = (*role.modules, *(SOFTWARE_MODULES[driver] for driver in software))
    missing = [name for name in needed if name.replace("_", "-").encode() not in listed]
    new = old + (b"" if old.endswith(b"\n") else b"\n") + "".join(f"{name}\n" for name in missing).encode()
    summary = f"have {', '.join(missing)} loaded at boot, by {file.path}"
    obstacles = (service_obstacle(snapshot, role), *_device_obstacles(snapshot, role, software))
    operations = write_text(snapshot.host, file, new, summary, backup=False) if missing else []
    return operations, [str(obstacle) for obstacle in obstacles if obstacle]


def retire(snapshot: Snapshot, role: Role) -> list[Operation]:
    """For when nothing is saved any more. A line that somebody added stays."""
    file = boot_file(snapshot, role.modules_file)
    ours = {_HEADER.strip(), *(name.encode() for name in (*role.modules, *SOFTWARE_MODULES.values()))}
    left = b"".join(line for line in (file.data or b"").splitlines(keepends=True) if line.strip() not in ours)
    summary = f"stop loading modules at boot by {file.path}"
    return write_text(snapshot.host, file, left if left.strip() else b"", summary, backup=False)
