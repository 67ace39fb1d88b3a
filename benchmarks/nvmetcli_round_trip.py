"""Check against the real nvmetcli that it restores our export and what we persist, and that we read what it saves.

Run from the repository's root, with the lab up: python -m benchmarks.nvmetcli_round_trip NVMETCLI_CHECKOUT
"""

import asyncio
import subprocess
import sys
from pathlib import Path

from tests.lab.harness import HOSTS, IWARP, NQN, ROCE, Lab
from tests.lab.test_apply import CONFIGFS, EVERYTHING
from tests.lab.test_persist import IDS, RECONNECT, SET_UP, TIDY, causes

PEER = "cd /tmp; python3 -Bc 'import json, peer; print(json.dumps(peer.Root().{}))'"


def restored(lab: Lab, file: str = "") -> str:
    """What nvmetcli skipped, and the configfs that it made from nothing."""
    return lab.sh("target", f"clear_target; {PEER.format(f'restore_from_file({file})')}; {CONFIGFS}")


async def drift(lab: Lab) -> list[str]:
    async with lab.fleet(["target"]) as fleet:
        return await causes(fleet.hosts["target"])


def every_attribute(lab: Lab) -> dict[str, bool]:
    lab.sh("target", EVERYTHING)
    before, theirs = lab.sh("target", CONFIGFS), lab.sh("target", PEER.format("dump()"))
    ours = lab.run("target", "export", "-H", "target", "--show-secrets").stdout
    lab.sh("target", f"cat >/tmp/ours.json <<'END'\n{ours}END")
    checks = {"nvmetcli restores our export to the same configfs": restored(lab, '"ours.json"') == f"[]\n{before}"}
    lab.sh("target", "clear_target")
    lab.json("apply", "-", "-H", "target", "--yes", "--persist", input=theirs)
    checks["we apply its file to the same configfs"] = lab.sh("target", CONFIGFS) == before
    checks["it restores what that persisted to the same configfs"] = restored(lab) == f"[]\n{before}"
    lab.sh("target", PEER.format("save_to_file()"))
    return checks | {"we find no drift from the file that it saves": not asyncio.run(drift(lab))}


def after_a_wipe(lab: Lab) -> dict[str, bool]:
    lab.sh("target", "clear_target; rm -r /etc/nvmet")
    export = ("-n", NQN, "-a", ROCE, "-a", IWARP, "--device", "/var/persist-a.img", "--allow-any")
    lab.json("target", "create", "-H", "target", *export, "--persist")
    lab.json("connect-all", "-H", "host1", "-a", ROCE, "--persist")
    before, ids = lab.sh("target", CONFIGFS), lab.sh("host1", f"{IDS}; disconnect_all")
    return {
        "it restores a persisted `target create` to the same configfs": restored(lab) == f"[]\n{before}",
        "nvme connect-all then finds the same disk": bool(ids) and lab.sh("host1", RECONNECT.format(1) + IDS) == ids,
    }


def main(checkout: Path) -> bool:
    with Lab().turn() as lab:
        lab.reset()
        lab.on_all(dict.fromkeys(HOSTS[:2], SET_UP))
        module = (checkout / "nvmet/nvme.py").read_bytes()
        subprocess.run([*lab.ssh("target"), "cat >/tmp/peer.py"], input=module, check=True)
        try:
            checks = every_attribute(lab) | after_a_wipe(lab)
        finally:
            lab.reset()
            lab.on_all(dict.fromkeys(HOSTS[:2], f"{TIDY}rm -f /tmp/ours.json /tmp/peer.py"))
    for claim, holds in checks.items():
        print(f"{claim}: {holds}")
    return all(checks.values())


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
