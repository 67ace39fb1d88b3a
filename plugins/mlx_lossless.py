"""Lossless Ethernet on ConnectX: from a connection's ToS, through trust mode and priority, to PFC."""

import re
from dataclasses import dataclass

from rdmaconsole.plugin import Adapter, Concern, Connect, End, Match, Port, Quirk

_DEFAULT_TOS = "/sys/kernel/config/rdma_cm/{device}/ports/%s/default_roce_tos"
_VLAN = "/proc/net/vlan/%s"
FILES = (_DEFAULT_TOS % "*", _VLAN % "*")
_ROCE = Match(transports=("roce",))
# rt_tos2priority(), by bits 3 and 4 of the ToS.
_SOCKET_PRIORITIES = (0, 2, 6, 4)

STATISTICS = {
    "rx_prio?_pause": "PFC frames received for this priority: the switch told this host to wait.",
    "tx_prio?_pause": "PFC frames sent for this priority: this host could not keep up.",
    "rx_prio?_pause_duration": "Microseconds for which the switch held this priority back.",
    "tx_prio?_pause_duration": "Microseconds for which this host held this priority back.",
    "rx_prio?_discards": "Packets of this priority dropped for lack of receive buffers.",
    "rx_prio?_buf_discard": "Packets of this priority dropped for lack of this host's share of the buffers.",
    "rx_prio?_cong_discard": "Packets of this priority dropped because this host was congested.",
    "rx_prio?_marked": "Packets of this priority that the adapter marked with ECN because this host was congested.",
    "?x_prio?_packets": "Packets of this priority: shows which one the traffic really takes.",
    "rx_pause_prio_?": "PFC frames received for this priority: the switch told this host to wait.",
    "tx_pause_prio_?": "PFC frames sent for this priority: this host could not keep up.",
    "rx_global_pause": "Pause frames received that stop every priority.",
    "tx_global_pause": "Pause frames sent that stop every priority.",
    "rx_discards_phy": "Packets that the port dropped for lack of buffers.",
    "rx_crc_errors_phy": "Frames that arrived damaged: suspect the cable or the transceiver.",
}
_DISCARDS = ("rx_prio%d_discards", "rx_prio%d_buf_discard", "rx_prio%d_cong_discard")
_PAUSES = ("rx_prio%d_pause", "tx_prio%d_pause", "rx_pause_prio_%d", "tx_pause_prio_%d")


@dataclass(frozen=True)
class _Lane:
    """The priority that a connection takes on one physical interface."""

    end: End
    wire: str
    dscp: dict[int, int]
    """The listed entries. Empty where the interface trusts PCP."""
    pfc: tuple[int, ...]
    priority: int
    why: str
    known: bool = False
    """Only by a listed DSCP. An unlisted one may have the firmware's default, and mqprio overrides a VLAN's map."""

    @property
    def lossless(self) -> bool:
        return self.priority in self.pfc

    def counts(self, names: tuple[str, ...]) -> dict[str, int]:
        found = {name % self.priority: self.end.statistic(self.wire, name % self.priority) for name in names}
        return {name: value for name, value in found.items() if value is not None}

    def __str__(self) -> str:
        return f"{self.why} takes priority {self.priority} on {self.wire}; {_pfc_words(self.pfc)}"


def _pfc_words(pfc: tuple[int, ...]) -> str:
    return f"PFC is on for priority {', '.join(map(str, pfc))}" if pfc else "PFC is off"


def _dscp_map(adapter: Adapter, wire: str) -> dict[int, int]:
    """mlx5 trusts DSCP exactly while its application table has a DSCP entry. mlx4 never does."""
    dcb = adapter.dcb(wire)
    if not (dcb and dcb.dscp and (adapter.device.driver or "").startswith("mlx5")):
        return {}
    return dict(dcb.dscp)


def _tos(connect: Connect) -> int | None:
    """The target takes the initiator's from the request. configfs shows the default only once its folder is made."""
    here = connect.initiator
    if connect.options.tos is not None and connect.options.tos >= 0:
        return connect.options.tos
    return here.number(_DEFAULT_TOS % here.port.port) if here else None


def _stack(end: End) -> list[str]:
    """The interface that holds the address, and all beneath it."""
    stack = [end.netdev] if end.netdev else []
    for upper in stack:
        below = (nd for nd in end.snapshot.netdevs if nd.name == upper.parent or nd.master == upper.name)
        stack += [netdev for netdev in below if netdev not in stack]
    return [netdev.name for netdev in stack]


def _vlan(end: End) -> str | None:
    return next((name for name in _stack(end) if (nd := end.snapshot.netdev(name)) and nd.kind == "vlan"), None)


def _service_level(initiator: End | None, tos: int) -> int | None:
    """As iboe_tos_to_sl() does on an interface without mqprio. The target takes it from the request."""
    vlan = _vlan(initiator) if initiator else None
    if not (initiator and vlan):
        return 0 if initiator else None
    egress = re.search(r"EGRESS priority mappings:(.*)", initiator.text(_VLAN % vlan) or "")
    if egress is None:
        return None
    priorities = dict(re.findall(r"\b(\d+):(\d)\b", egress[1]))
    return int(priorities.get(str(_SOCKET_PRIORITIES[tos >> 3 & 3]), 0))


def _lanes(end: End | None, connect: Connect) -> list[_Lane]:
    if not (end and end.port.transport == "roce"):
        return []
    tos, lanes = _tos(connect) or 0, []
    for wire in _stack(end):
        if dcb := end.dcb(wire):
            dscp = _dscp_map(end, wire)
            if dscp and end.gid and end.gid.type == "RoCE v2":
                own = tos >> 2
                why = f"trust DSCP: DSCP {own}" + ("" if own in dscp else " is not listed and, if it was deleted,")
                lanes.append(_Lane(end, wire, dscp, dcb.pfc, dscp.get(own, 0), why, known=own in dscp))
            elif not dscp and not _vlan(end):
                lanes.append(_Lane(end, wire, dscp, dcb.pfc, 0, "trust PCP: without mqprio, untagged traffic"))
            elif not dscp and (level := _service_level(connect.initiator, tos)) is not None:
                lanes.append(_Lane(end, wire, dscp, dcb.pfc, level, "trust PCP: without mqprio, the VLAN's traffic"))
    return lanes


def _concern(connect: Connect, summary: str, lanes: list[_Lane], fix: str = "") -> Concern:
    tos, evidence = _tos(connect), []
    if connect.initiator:
        said = "no ToS is given, and the port's default is not visible: 0 is assumed" if tos is None else f"ToS {tos}"
        evidence.append(connect.initiator.evidence(said, "--tos, or default_roce_tos in configfs"))
    for lane in lanes:
        evidence.append(lane.end.evidence(str(lane), f"dcb pfc show dev {lane.wire}; dcb app show dev {lane.wire}"))
        if counts := lane.counts(_PAUSES + _DISCARDS):
            words = ", ".join(f"{name} {value}" for name, value in counts.items())
            evidence.append(lane.end.evidence(words, f"ethtool -S {lane.wire}"))
    known = tos is not None and all(lane.known for lane in lanes)
    return Concern(summary=summary, evidence=tuple(evidence), fix=fix, certainty="likely" if known else "possible")


def _missed(end: End | None, connect: Connect) -> _Lane | None:
    return next((lane for lane in _lanes(end, connect) if lane.pfc and not lane.lossless), None)


def _misses_pfc(end: End, connect: Connect) -> Concern | None:
    if connect.options.is_discovery or not _missed(end, connect):
        return None
    guarded = [lane for one in (connect.initiator, connect.target) for lane in _lanes(one, connect) if lane.pfc]
    lanes = [lane for lane in guarded if not lane.lossless]
    good = [dscp for dscp in range(64) if all(lane.dscp.get(dscp) in lane.pfc for lane in guarded)]
    # 26 is the customary DSCP for RoCE, and so the one that the switches most likely know.
    dscp = 26 if 26 in good else next(iter(good), None)
    places = " and ".join(f"{lane.end.host} (priority {lane.priority} on {lane.wire})" for lane in lanes)
    fix = "" if dscp is None else f"Connect with --tos {dscp << 2} (DSCP {dscp}), if the switches keep it lossless too."
    return _concern(connect, f"the connection misses the lossless priority on {places}", lanes, fix)


def _ends_differ(end: End, connect: Connect) -> Concern | None:
    ends = (connect.initiator, connect.target)
    if connect.options.is_discovery or any(_missed(one, connect) for one in ends):
        return None
    for here in _lanes(connect.initiator, connect):
        for there in _lanes(connect.target, connect):
            if here.lossless != there.lossless or (here.lossless and here.priority != there.priority):
                words = (
                    f"priority {lane.priority} {'with' if lane.lossless else 'without'} PFC on {lane.end.host}"
                    for lane in (here, there)
                )
                return _concern(connect, f"the connection takes {', and '.join(words)}", [here, there])
    return None


def _discards(end: End, connect: Connect) -> Concern | None:
    for lane in _lanes(end, connect):
        if dropped := {name: value for name, value in lane.counts(_DISCARDS).items() if value}:
            return Concern(
                summary=f"{lane.wire} on {end.host} has dropped packets of priority {lane.priority} at some time",
                evidence=tuple(end.evidence(f"{n} is {v}", f"ethtool -S {lane.wire}") for n, v in dropped.items()),
                severity="info",
                certainty="confirmed" if lane.known else "possible",
            )
    return None


def _settings(adapter: Adapter, port: Port) -> str | None:
    dcb = adapter.dcb(port.netdev or "")
    if dcb is None:
        return None
    return f"trusts {'DSCP' if _dscp_map(adapter, port.netdev or '') else 'PCP'}; {_pfc_words(dcb.pfc)}"


QUIRKS = (
    Quirk(
        id="mlx-lossless-missed",
        symptom="PFC is set up, and RoCE still loses packets and stalls under load.",
        cause="The connection's ToS leads to a priority that has no PFC.",
        fix="Under trust PCP, use a VLAN whose egress-qos-map leads to the lossless priority. "
        "Under trust DSCP, map a DSCP to it (dcb app) and connect with --tos set to four times that DSCP.",
        source="Linux drivers/infiniband/core/cma.c (cma_resolve_iboe_route, iboe_tos_to_sl), hw/mlx5/qp.c "
        "(mlx5_set_path), drivers/net/ethernet/mellanox/mlx5/core/en_dcbnl.c (mlx5e_dcbnl_ieee_delapp)",
        match=_ROCE,
        port_note=_settings,
        check_connect=_misses_pfc,
    ),
    Quirk(
        id="mlx-lossless-differs",
        symptom="RoCE loses packets under load in one direction.",
        cause="The connection has PFC at one end only, or takes a different priority at each.",
        fix="Give both ends, and the switches between, the same trust mode, DSCP map and PFC priorities.",
        source="Linux drivers/infiniband/core/cm.c (cm_format_paths_from_req), "
        "drivers/net/ethernet/mellanox/mlx5/core/en_dcbnl.c (mlx5e_dcbnl_ieee_getpfc)",
        match=_ROCE,
        check_connect=_ends_differ,
    ),
    Quirk(
        id="mlx5-priority-discards",
        symptom="The discard counters of the connection's priority are not zero.",
        cause="The port ran out of receive buffers for that priority; RoCE must resend what was dropped.",
        fix="If they still rise under load, check PFC and the buffer sizes.\n  rdmaconsole counters -H {host}",
        source="Linux drivers/net/ethernet/mellanox/mlx5/core/en_stats.c (pport_per_prio_traffic_stats_desc, "
        "pport_per_tc_prio_stats_desc, pport_per_tc_congest_prio_stats_desc)",
        match=_ROCE,
        check_connect=_discards,
    ),
)
