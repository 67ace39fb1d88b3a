"""A connection's settings that can change while it is live, and what each will be after a boot. No I/O."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from rdmaconsole.collect.boot import RULE_FOLDERS, SETUP
from rdmaconsole.model.initiator import Connection
from rdmaconsole.model.snapshot import Snapshot

RULES_FILE = "/etc/udev/rules.d/72-nvme-local.rules"
ON_A_LINE = {"reconnect_delay": 10, "ctrl_loss_tmo": 600}
"""With the kernel's defaults."""


def from_line(options: Mapping[str, str], name: str) -> int:
    """The timeout as sysfs will show it: ctrl_loss_tmo is kept as a count of reconnects."""
    given = {key: options.get(key.replace("_", "-"), "") for key in ON_A_LINE}
    delay, loss = (int(text) if re.fullmatch("-?[0-9]{1,10}", text) else ON_A_LINE[key] for key, text in given.items())
    delay = delay if delay > 0 else ON_A_LINE["reconnect_delay"]
    return delay if name == "reconnect_delay" else -1 if loss < 0 else math.ceil(loss / delay) * delay


def from_rules(snapshot: Snapshot, connection: Connection, name: str) -> Iterator[str]:
    """The values that udev rules may give it. A condition that we cannot test is taken to hold."""
    setup = snapshot.tree(SETUP)
    known = {
        "subsysnqn": connection.nqn,
        "transport": connection.transport,
        "model": setup["sys/class/nvme"][connection.controller]["model"].text,
    }
    texts = (text for folder in RULE_FOLDERS for text in setup[folder].files().values())
    for rule in (line for text in texts for line in text.replace("\\\n", "").splitlines()):
        terms = [] if rule.lstrip().startswith("#") else re.findall(r'ATTR\{(\w+)\}\s*(==?)\s*"([^"]*)"', rule)
        tests = ((known.get(key), value) for key, sign, value in terms if sign == "==")
        if all(own is None or any(fnmatchcase(own, one) for one in value.split("|")) for own, value in tests):
            yield from (value for key, sign, value in terms if (key, sign) == (name, "="))


def rule_command(host: str, nqn: str, name: str, value: object) -> str:
    subsystem, pattern = "nvme-subsystem" if name == "iopolicy" else "nvme", re.sub(r'["\\*\[|]', "?", nqn)
    rule = f'ACTION!="remove", SUBSYSTEM=="{subsystem}", ATTR{{subsysnqn}}=="{pattern}", ATTR{{{name}}}="{value}"'
    return f"{host}# echo {shlex.quote(rule)} >> {RULES_FILE}"


def rule_note(host: str, nqn: str, name: str, value: object) -> str:
    return (
        f"{name} of {nqn} is not saved, since not every nvme-cli sets it at boot. A udev rule makes it last:\n"
        + rule_command(host, nqn, name, value)
    )
