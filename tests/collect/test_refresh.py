from tests.collect.hardware import Machine, fleet_of


async def test_a_refresh_reuses_only_what_has_not_changed(tmp_path):
    machine = Machine(tmp_path, "a", 1).roce().export()
    host = fleet_of(machine).hosts["a"]
    first, second = [await host.snapshot("gids", "target") for _ in range(2)]
    assert second.target is first.target and second.netdevs is first.netdevs

    machine.netdev("eth0", machine.ip, mtu=9000)
    third = await host.snapshot("devices", "target")
    assert third.target is first.target and third.ports[0].netdev_mtu == 9000

    machine.port({"link_layer": "InfiniBand"})
    await host.snapshot("devices")
    assert {gid.type for gid in (await host.snapshot("gids")).gids} == {"IB"}
