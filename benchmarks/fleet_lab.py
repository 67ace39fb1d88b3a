"""On real kernels: the cost of a large target and of a full GID table, and a cold inventory beside ClusterShell.

Run from the repository's root, with the lab up: python -m benchmarks.fleet_lab
"""

import asyncio
import statistics
import time

from benchmarks.fleet import ROUNDS, clush, ours
from rdmaconsole import Snapshot
from tests.lab.harness import HOSTS, Lab

# Each has a namespace, which is enabled, and is on the port.
SUBSYSTEMS = """python3 - <<'END'
import os
os.chdir("/sys/kernel/config/nvmet")
for number in range(len(os.listdir("subsystems")), {count}):
    name = "nqn.2026-01.io.example:s%d" % number
    os.makedirs("subsystems/%s/namespaces/1" % name)
    for file, value in (("device_path", "/var/disk.img"), ("enable", "1")):
        with open("subsystems/%s/namespaces/1/%s" % (name, file), "w") as attribute:
            attribute.write(value)
    os.symlink(os.path.abspath("subsystems/" + name), "ports/1/subsystems/" + name)
END"""
# The interface has two GIDs already.
GIDS = "seq 3 {count} | sed 's#.*#addr replace 2001:db8:9::&/128 dev eth1 nodad#' | ip -batch -; sleep 2"


async def read(lab: Lab, host: str, part: str) -> tuple[float, Snapshot]:
    """The first read of a part in a session, so that nothing parsed is reused. The login does not count."""
    times = []
    for _ in range(ROUNDS):
        async with lab.fleet([host]) as fleet:
            await fleet.hosts[host].snapshot()
            start = time.perf_counter()
            snapshot = await fleet.hosts[host].snapshot(part)
            times.append(time.perf_counter() - start)
    return statistics.median(times), snapshot


def compare(lab: Lab, host: str, part: str, script: str, few: int, many: int) -> None:
    took = []
    for count in (few, many):
        lab.sh(host, script.format(count=count), timeout=900)
        seconds, snapshot = asyncio.run(read(lab, host, part))
        found = snapshot.target.subsystems or [gid for gid in snapshot.gids if gid.device == "rxe0"]
        assert len(found) == count, len(found)
        took.append(seconds)
    print(
        f"{part}: {few} take {took[0]:.2f} s, {many} take {took[1]:.2f} s: {took[1] / took[0]:.1f} times (target: 10)"
    )


def main() -> None:
    with Lab().turn() as lab:
        lab.reset(export=True)
        names = ",".join(HOSTS)
        rounds = [
            (ours("cold", lab.ssh_config, names)["seconds"], clush(lab.ssh_config, names, len(HOSTS)))
            for _ in range(ROUNDS)
        ]
        cold, peer = map(statistics.median, zip(*rounds, strict=True))
        print(f"three guests, cold: {cold:.1f} s, clush {peer:.1f} s: we take {cold / peer:.2f} of its time")
        try:
            compare(lab, "host1", "gids", GIDS, 26, 256)
            compare(lab, "target", "target", SUBSYSTEMS, 100, 1000)
        finally:
            lab.sh("target", "clear_target", timeout=900)
            lab.reset()


if __name__ == "__main__":
    main()
