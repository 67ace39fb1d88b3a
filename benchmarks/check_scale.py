"""How `check` grows with its matrix: python -m benchmarks.check_scale

It runs on recordings, so it times the console's own work and no host's. Each size is set against a tenth of it.
"""

import asyncio
import tempfile
import time
from pathlib import Path

from rdmaconsole.check import check
from rdmaconsole.fleet import Fleet
from tests.check.world import World


def many_subsystems(world, count, connected):
    for number in range(1, count):
        world.add_subsystem(number, connected)


def many_hosts(world, count, connected):
    for number in range(1, count):
        clone, nqn = world.clone("host1", f"node{number}"), f"nqn.2026-01.io.example:node{number}"
        identity = {"hostnqn": nqn, "hostid": f"00000000-0000-4000-a000-{number:012}"}
        clone["system"]["etc"]["nvme"] = identity
        clone["nvme"] = {name: own | identity for name, own in clone["nvme"].items() if connected}
        world.subsystem["allowed_hosts"][nqn] = [nqn]


async def seconds(grow, count, connected):
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder))
        grow(world, count, connected)
        async with Fleet(replay=world.save()) as fleet:
            start = time.process_time()
            report = await check(fleet)
            took = time.process_time() - start
    assert len(report.matrix) == 2 * count and not report.errors
    return took


async def main():
    await seconds(many_hosts, 2, False)  # The imports.
    for grow in (many_subsystems, many_hosts):
        for connected in (True, False):
            small, large = [await seconds(grow, count, connected) for count in (100, 1000)]
            state = "connected" if connected else "idle"
            print(f"{grow.__name__}, {state}: 200 cells {small:.2f} s, 2,000 cells {large:.2f} s, ×{large / small:.1f}")


if __name__ == "__main__":
    asyncio.run(main())
