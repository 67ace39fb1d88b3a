"""An initiator's boot files, and what a change does to them."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from rdmaconsole.change.execute import abridged
from rdmaconsole.collect.answers import require
from rdmaconsole.collect.boot import DISCOVERY_CONF, NVME_CONFIG, QUERIES
from rdmaconsole.errors import RdmaconsoleError
from rdmaconsole.fleet import Host
from rdmaconsole.model.address import split_endpoint
from rdmaconsole.model.initiator import Connection, ConnectOptions
from rdmaconsole.model.plan import Operation, Plan
from rdmaconsole.model.snapshot import Snapshot
from rdmaconsole.persist import boot, discovery_conf, tunables
from rdmaconsole.persist.discovery_conf import ADDRESS, FLAGS, PLACE, Line, place_of
from rdmaconsole.persist.files import Unreadable, boot_file, needs_tidying, with_files, write_json, write_text
from rdmaconsole.persist.nvme_config import KEYS, NvmeConfig

Chooser = Callable[[str, str, str | None], bool]
"""Picks saved paths by their NQN, their address as `place_of` spells it, and their source address."""
_NEWER_OPTIONS = ("nr-write-queues", "nr-poll-queues", "reconnect-delay", "tos")


async def read_initiator(host: Host) -> Snapshot:
    return require(await host.snapshot("connections", "devices", extra=QUERIES), "connections")


def identity_obstacles(snapshot: Snapshot) -> Iterator[boot.Obstacle]:
    """nvme-cli takes the first line of each file as it stands, where we look past a BOM, a comment or a CR."""
    for name in ("hostnqn", "hostid"):
        own, raw = getattr(snapshot.system, name), snapshot.tree("system")["etc/nvme"][name].raw
        first = raw.partition("\n")[0] if isinstance(raw, str) else own
        if own and own.isprintable() and "'" not in own and (first[:36].lower() if name == "hostid" else first) != own:
            yield boot.Obstacle(
                f"nvme-cli will misread /etc/nvme/{name} at boot: its first line holds more than the value",
                f"To mend it:\n{snapshot.host}# echo '{own}' > /etc/nvme/{name}",
            )


def require_own_identity(snapshot: Snapshot, options: ConnectOptions, plan: Plan) -> None:
    """nvme-cli 2 passes over a line's -q and -I, so the connection would come back as somebody else."""
    created = {str(op.do[1]): str(op.do[2]).strip() for op in plan.operations if op.do[0] in ("create_file", "set")}
    for name in ("hostnqn", "hostid"):
        given, file = getattr(options, name), f"/etc/nvme/{name}"
        own = getattr(snapshot.system, name) or created.get(file)
        if given != own:
            raise RdmaconsoleError(
                f"cannot persist a connection with the {name} {given}: at boot nvme-cli uses {file} for every line, "
                f"and that {f'holds {own}' if own else 'is missing'}. Put it there, or connect without it; "
                "nothing was changed"
            )


class SavedPaths:
    """Read from a snapshot, changed in memory, and then turned into steps."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._file = snapshot, boot_file(snapshot, DISCOVERY_CONF)
        self._conf = discovery_conf.parse(self._file.data or b"")
        self._ours = {(line.place, line.source): line for line in reversed(self._conf.ours)}
        for line in self._conf.ours:  # As when two copies of the file were joined.
            first = self._ours[line.place, line.source]
            self._ours[line.place, line.source] = replace(
                first, serves=tuple(dict.fromkeys(first.serves + line.serves))
            )
        self._foreign = [line for line in self._conf.lines if not line.serves and not line.misread]
        self._config: NvmeConfig | None = None
        self._saved: set[str] = set()
        self._touched = False
        self._notes: list[str] = []

    @property
    def config(self) -> NvmeConfig:
        """Read only when needed, so that trouble with it stops no change that has nothing to do with keys."""
        self._config = self._config or NvmeConfig(boot_file(self._snapshot, NVME_CONFIG))
        return self._config

    def _has_keys(self) -> bool:
        return self._config is not None or b"rdmaconsole" in (boot_file(self._snapshot, NVME_CONFIG).data or b"")

    @property
    def served(self) -> set[tuple[str, str]]:
        return {path for line in self._ours.values() for path in line.serves}

    def line_to(self, nqn: str, place: str, source: str | None) -> Line | None:
        return next((one for one in (*self._foreign, *self._ours.values()) if one.leads_to(nqn, place, source)), None)

    def save(self, options: ConnectOptions, live: Connection | None = None, via: ConnectOptions | None = None) -> None:
        """`live` is the connection, if it is there already; `via` is where it was discovered, if not at its address."""
        self._saved.add(options.nqn)
        served = (options.nqn, place_of(options.traddr, options.trsvcid))
        fields = {name: getattr(via or options, name.replace("-", "_")) for name in FLAGS}
        asked = Line(options={name: str(value) for name, value in fields.items() if value is not None})
        line = self.line_to(*served, options.host_traddr)
        if line and not line.serves:
            differing = [f"--{n}" for n, v in asked.options.items() if n not in PLACE and line.options.get(n) != v]
            self._notes.append(
                f"line {line.number} of {DISCOVERY_CONF}, which is not ours, leads to {line.place} already and stays "
                "as it is" + (f"; set {', '.join(differing)} there yourself" if differing else "")
            )
        else:
            line = self._save_line(line or self._ours.get((asked.place, asked.source)), asked, served, live)
        keys = {field: getattr(options, field) or (live and getattr(live, field)) for field in KEYS}
        self._save_keys(replace(options, **keys), line, served[1])
        self._note_what_is_lost(options)

    def _save_line(self, old: Line | None, asked: Line, served: tuple[str, str], live: Connection | None) -> Line:
        sharing = [nqn for nqn, place in (old.serves if old else ()) if (nqn, place) != served]
        kept = {n: v for n, v in (old.options if old else {}).items() if live or sharing or n in PLACE}
        options = kept | {name: value for name, value in asked.options.items() if name not in kept or name not in PLACE}
        for name in tunables.ON_A_LINE if live and not sharing else ():
            flag, value = name.replace("_", "-"), getattr(live, name)
            if flag not in asked.options and value not in (None, tunables.from_line(options, name)):
                options[flag] = str(value)
        line = replace(
            old or asked, options=options, serves=tuple(dict.fromkeys((*(old.serves if old else ()), served)))
        )
        line = replace(line, misread="")
        self._touched |= line != old
        self._ours[line.place, line.source] = line
        tuned = {name: value for name, value in options.items() if name not in PLACE}
        if old and sharing and (old.options != options or not tuned.keys() <= asked.options.keys()):
            self._notes.append(
                f"one line leads to {line.place}, so all that is there shares its options: "
                f"{' '.join(f'--{name}={value}' for name, value in tuned.items())}"
            )
        if newer := [f"--{name}" for name in _NEWER_OPTIONS if name in asked.options]:
            self._notes.append(f"{', '.join(newer)} in {DISCOVERY_CONF} takes nvme-cli 1.12 or later")
        return line

    def _save_keys(self, options: ConnectOptions, line: Line, place: str) -> None:
        path = (options.nqn, place, options.host_traddr)
        if not options.secret:
            if self._has_keys():
                self.config.forget(lambda entry: entry.is_for(*path))
            return
        self.config.save(options, line)
        for field in KEYS:
            if (key := getattr(options, field)) and not self.config.holds(field, key, options.hostnqn, *path):
                raise RdmaconsoleError(
                    f"{NVME_CONFIG} has another {KEYS[field]} for {options.nqn} at {place}, in an entry that is not "
                    "ours. Change or remove that one; nothing was changed"
                )
        self._notes.append(f"keys are saved in {NVME_CONFIG}, mode 0600, which nvme-cli reads from version 2 on")

    def _passed_over(self) -> Iterator[str]:
        """The options that a line will not give, since its address has keys in nvme-cli's JSON file."""
        for line in self._ours.values() if self._config else ():
            for nqn, place in line.serves:
                given = self.config.options_at(nqn, place, line)
                lost = {flag: value for flag, value in line.options.items() if flag not in (*ADDRESS, *given)}
                if lost:
                    tunable = {name: lost.get(name.replace("_", "-")) for name in tunables.ON_A_LINE}
                    rules = [
                        tunables.rule_command(self._snapshot.host, nqn, name, value)
                        for name, value in tunable.items()
                        if value and nqn in self._saved
                    ]
                    yield (
                        f"{place} has keys, so at boot nvme-cli connects it from {NVME_CONFIG}, and {nqn} may come "
                        f"back without {', '.join(f'--{flag}' for flag in lost)}"
                        + "\n".join([". A udev rule sets a timeout:", *rules] if rules else [])
                    )

    def _note_what_is_lost(self, options: ConnectOptions) -> None:
        if options.fast_io_fail_tmo is not None and options.fast_io_fail_tmo >= 0:
            self.needs_rule(options.nqn, "fast_io_fail_tmo", options.fast_io_fail_tmo)
        for name in ("duplicate_connect", "disable_sqflow"):
            if getattr(options, name):
                self._notes.append(f"--{name.replace('_', '-')} is not saved: nvme-cli 1.x would skip its line")

    def needs_rule(self, nqn: str, name: str, value: object) -> None:
        """For a setting that no line can hold."""
        live = (one for one in self._snapshot.connections if one.nqn == nqn)
        if not any(str(value) in tunables.from_rules(self._snapshot, one, name) for one in live):
            self._notes.append(tunables.rule_note(self._snapshot.host, nqn, name, value))

    def returning(self, is_chosen: Chooser, connections: Sequence[Connection]) -> dict[tuple[str, str], Line]:
        """By NQN and address, the chosen paths and these connections that a line brings back."""
        paths = [(*served, line.source) for line in self._ours.values() for served in line.serves]
        paths = [path for path in paths if is_chosen(*path)]
        paths += [(one.nqn, place_of(one.traddr, one.trsvcid), one.host_traddr) for one in connections]
        return {path[:2]: line for path in paths if (line := self.line_to(*path))}

    def forget(self, is_chosen: Chooser, connections: Sequence[Connection], *, offers_told: bool = False) -> None:
        """A line goes with the last of its paths. With `offers_told`, the caller says what those left bring back."""
        before, lines = self.returning(is_chosen, connections), self._ours
        left = {key: [one for one in line.serves if not is_chosen(*one, line.source)] for key, line in lines.items()}
        self._ours = {key: replace(line, serves=tuple(left[key])) for key, line in lines.items() if left[key]}
        self._touched |= self._ours != lines
        if self._has_keys():
            self.config.forget(lambda entry: is_chosen(entry.nqn, entry.place, entry.source))
        for (nqn, place), old in before.items():
            line = self.line_to(nqn, old.place, old.source)
            if line and line.serves and not offers_told:
                self._notes.append(
                    f"the line to {line.place} stays for {abridged([one for one, _ in line.serves])}, so at boot it "
                    f"brings back {nqn} too, until the target stops offering that to this host"
                )
            elif line and not line.serves:
                self._notes.append(
                    f"line {line.number} of {DISCOVERY_CONF} is not ours and stays, so {nqn} at {place} comes back at "
                    "the next boot"
                )

    def _summary(self) -> str:
        old, new = {line.text: line for line in self._conf.ours}, {line.text: line for line in self._ours.values()}
        changed = [line for text, line in new.items() if line != old.get(text)]
        kept = [f"`{line.text}` for {', '.join(dict.fromkeys(nqn for nqn, _ in line.serves))}" for line in changed]
        gone = [f"`{text}`" for text, line in old.items() if (line.place, line.source) not in self._ours]
        parts = (f"{verb} {abridged(some)}" for verb, some in (("save", kept), ("forget", gone)) if some)
        return f"{', and '.join(parts)} in {DISCOVERY_CONF}"

    def _operations(self) -> Iterator[Operation]:
        host, config = self._snapshot.host, self._config
        if config and (config.changed or (needs_tidying(config.file) and any(e.is_ours for e in config.entries()))):
            nqns = list(dict.fromkeys(entry.nqn for entry in config.entries() if entry.is_ours))
            what = f"save the keys for {abridged(nqns)}" if nqns else "forget the keys"
            yield write_json(
                host, config.file, config.document, f"{what} in {NVME_CONFIG}", is_empty=not config.document
            )
        if self._touched:
            yield from write_text(
                host, self._file, discovery_conf.render(self._conf.rest, self._ours.values()), self._summary()
            )

    def added_to(self, plan: Plan) -> Plan:
        operations, notes = list(self._operations()), self._notes
        if self._saved:
            addresses = [split_endpoint(place)[0] for _, place in self.served]
            addresses += [line.options["traddr"] for line in self._foreign]
            modules, lacking = boot.prepare(self._snapshot, boot.INITIATOR, addresses)
            operations += modules
            notes = [*notes, *self._passed_over(), *map(str, identity_obstacles(self._snapshot)), *lacking]
        elif not self._ours and not self._foreign:
            operations += boot.retire(self._snapshot, boot.INITIATOR)
        return with_files(plan, operations, notes)


def return_notes(snapshot: Snapshot, is_chosen: Chooser, connections: Sequence[Connection]) -> list[str]:
    """For a disconnect that is not saved."""
    try:
        returning = SavedPaths(snapshot).returning(is_chosen, connections)
    except Unreadable as error:
        return [f"whether a reboot brings it back was not checked: {error}"]
    return [
        f"{nqn} at {place} comes back at the next boot, by line {line.number} of {DISCOVERY_CONF}"
        + (", unless you add --persist" if line.serves else "")
        for (nqn, place), line in returning.items()
    ]
