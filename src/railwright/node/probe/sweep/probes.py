"""The probes of the path sweep."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from ...model import RdmaPort
from ...results import Cause, Outcome, as_a, passed, unknown
from ...util.tools import ToolError
from ...worker.channel import Channel
from ...worker.probe import Host, probe
from ..rdma import connection
from ..rdma.connection import STEP_SECONDS, payload
from ..rdma.endpoint import Endpoint, RdmaPath, Retries, open_endpoint
from ..rdma.load import Load
from ..rdma.probes import live_port
from ..survey.subnet import Subnet
from . import traceroute
from .traceroute import FlowTrace

# A burst is one write, which the smallest MTU cuts into packets. The receiver drops all after a lost one.
BURST_PACKETS = 64
_PACKET_BYTES, _SMALLEST_MTU = 256, 1
_BURST_BYTES = BURST_PACKETS * _PACKET_BYTES
_NO_RETRY = Retries(0, 19)
# Bursts take turns, so that no queue overflows. Where nothing comes back, the pace quickens.
_PACE_SECONDS, _QUICK_PACE_SECONDS, _MOST_UNANSWERED = 0.05, 0.002, 16
_SETTLE_SECONDS = 10
_SECONDS, _SECONDS_A_BURST = 120, 0.1


class Labels(TypedDict):
    port: str
    labels: list[int]  # of the flows that this end sends. A label may repeat


class BurstResult(Outcome, total=False):
    arrived: list[int]  # how many packets of each of this end's bursts the peer got


class TraceResult(Outcome, total=False):
    traces: list[FlowTrace]


@probe(lambda _, asked: _SECONDS + 2 * _SECONDS_A_BURST * len(asked["labels"]))
def bursts(host: Host, asked: Labels, peers: Sequence[Channel]) -> BurstResult:
    """Send one burst for each label. The receiver counts, so a lost acknowledgement blames no path."""
    channel, port = peers[0], live_port(host, asked["port"])
    route = connection.agree(channel, host.snapshot, port, host.settings["traffic"])
    own, theirs = channel.both(asked["labels"], STEP_SECONDS)
    arrived: list[int] = []
    for is_sender in channel.is_caller, not channel.is_caller:
        if labels := own if is_sender else theirs:
            counts = _one_way(channel, port, route, labels, is_sender)
            arrived = counts if is_sender else arrived
    return {**as_a(BurstResult, passed()), "arrived": arrived}


def _one_way(
    channel: Channel, port: RdmaPort, route: RdmaPath, labels: Sequence[int], is_sender: bool
) -> list[int]:
    # The first burst is not counted: a switch may drop it while it looks for the receiver's MAC address.
    labels = [labels[0], *labels]
    load = Load(len(labels) * _BURST_BYTES, len(labels), 0, 1)
    endpoint = open_endpoint(port, load)
    endpoint.info["mtu"] = _SMALLEST_MTU
    peer_seed = connection.join(channel, endpoint, route, load.buffer_bytes, labels, _NO_RETRY)
    if is_sender:
        _send(endpoint, len(labels))
        return [int(count) for count in channel.swap("count", STEP_SECONDS)][1:]
    channel.receive(_SECONDS + _SECONDS_A_BURST * len(labels))
    sent, inbox = payload(peer_seed, load.buffer_bytes), endpoint.arrived()
    packets = [slice(start, start + _PACKET_BYTES) for start in range(0, load.message_bytes, _PACKET_BYTES)]
    intact = [sent[packet] == inbox[packet] for packet in packets]
    channel.send(
        [sum(intact[first : first + BURST_PACKETS]) for first in range(0, len(intact), BURST_PACKETS)]
    )
    return []


def _send(endpoint: Endpoint, count: int) -> None:
    pending = unanswered = 0
    for index in range(count):
        endpoint.begin_write(index, range(index * _BURST_BYTES, (index + 1) * _BURST_BYTES))
        pace = _PACE_SECONDS if unanswered < _MOST_UNANSWERED else _QUICK_PACE_SECONDS
        completions = endpoint.completions(pace if index else 1)
        pending += 1 - len(completions)
        unanswered = 0 if any(not status for _, status in completions) else unanswered + 1
    while pending and (completions := endpoint.completions(_SETTLE_SECONDS)):
        pending -= len(completions)


@probe(2 * _SECONDS)
def traces(host: Host, asked: Labels, peers: Sequence[Channel]) -> TraceResult:
    """Trace each label's flow to the peer: with probes on RoCE, and from the routing tables on InfiniBand."""
    channel, port = peers[0], live_port(host, asked["port"])
    route = connection.agree(channel, host.snapshot, port, host.settings["traffic"])
    peer_lid = int(channel.swap(port.get("lid", 0), STEP_SECONDS))
    if not asked["labels"]:
        return {**as_a(TraceResult, passed()), "traces": []}
    if port.link_layer == "InfiniBand":
        try:
            cables = Subnet(port.device, port.number).route(port.lid, peer_lid)
        except ToolError as error:
            return as_a(TraceResult, unknown(Cause.MODULE_FAILED, str(error)[:300]))
        return {**as_a(TraceResult, passed()), "traces": [{"cables": cables} for _ in asked["labels"]]}
    netdev = next(gid.get("netdev") for gid in port.gids if gid.index == route.gid_index)
    is_software = any(
        device.get("is_software") for device in host.snapshot.rdma if device.name == port.device
    )
    ends = traceroute.Ends(route.gid, route.peer_gid, netdev, route.qos.traffic_class, not is_software)
    return {
        **as_a(TraceResult, passed()),
        "traces": traceroute.trace(ends, asked["labels"]),
    }
