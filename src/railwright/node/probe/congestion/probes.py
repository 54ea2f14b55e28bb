"""The probes of the load tests. Each order is one port's part in a group."""

from __future__ import annotations

import random
import time
from collections.abc import Sequence
from typing import Optional, TypedDict

from ...model import RdmaPort
from ...results import Cause, Outcome, as_a, failed, passed
from ...worker.channel import Channel
from ...worker.probe import Host, probe
from ..rdma import connection
from ..rdma.bandwidth import shared_load
from ..rdma.endpoint import PERSISTENT, Endpoint, Retries, TransferError, open_endpoint
from ..rdma.load import SLOW, Load, pin_near
from ..rdma.probes import live_port
from ..rdma.qos import qos_of
from .counters import ClassSettings, Counts, Meter, class_settings
from .group import BARRIER_SECONDS, Group

FLOWS_A_PORT = 32
_LABELS = range(1, 1 << 14)  # each gives another UDP source port
# An incast's receiver locks two buffers for each sender.
_MOST_MESSAGE_BYTES = 1 << 17
# Two seconds a try, since all senders' bytes wait in one queue of a slow link.
_PATIENT = Retries(7, 19)
# Some adapters update their counters once a second.
_COUNTER_LAG_SECONDS = 1.2


class InGroup(TypedDict):
    port: str
    seconds: float
    parent: Optional[int]  # the peer that leads to the group's root


class LoadResult(Outcome, total=False):
    gbps: float  # sent, or 0 with Cause.TRANSFER
    is_infiniband: bool
    counts: Counts  # in an incast, as are the next
    settings: ClassSettings
    is_software: bool


def _deadline(host: Host, arguments: InGroup) -> float:
    return 2 * (BARRIER_SECONDS + arguments["seconds"])


@probe(_deadline)
def uplink_load(host: Host, arguments: InGroup, peers: Sequence[Channel]) -> LoadResult:
    """Send to the first peer on many flow labels. The group's callers send first, and then their peers."""
    port, group = _begin(host, arguments, peers)
    # Each direction has its own queue pairs, since a failure ends one.
    turns = [(_connected(host, port, peers[0], FLOWS_A_PORT), sends) for sends in (True, False)]
    for endpoint, is_callers_turn in turns:
        group.barrier()
        if is_callers_turn == peers[0].is_caller:
            result = _sent(group, endpoint, arguments["seconds"])
        else:
            group.stand_by()
    group.barrier()
    return {**result, "is_infiniband": port.link_layer == "InfiniBand"}


@probe(_deadline)
def incast(host: Host, arguments: InGroup, peers: Sequence[Channel]) -> LoadResult:
    """Send to the group's root, or as the root receive from all peers. Read the counters around that."""
    port, group = _begin(host, arguments, peers)
    endpoints = [_connected(host, port, peer) for peer in peers]
    node, result = host.snapshot, as_a(LoadResult, passed())
    settings = class_settings(node, port, qos_of(node, port, host.settings["traffic"]))
    meter = Meter(node, port, settings.priority)
    group.barrier()
    if arguments["parent"] is None:
        group.stand_by()
    else:
        result = _sent(group, endpoints[0], arguments["seconds"])
    group.barrier()
    time.sleep(_COUNTER_LAG_SECONDS)
    return {
        **result,
        "counts": meter.growth(),
        "settings": settings,
        "is_infiniband": port.link_layer == "InfiniBand",
        "is_software": any(device.name == port.device and device.get("is_software") for device in node.rdma),
    }


def _begin(host: Host, arguments: InGroup, peers: Sequence[Channel]) -> tuple[RdmaPort, Group]:
    port, group = live_port(host, arguments["port"]), Group(peers, arguments["parent"])
    pin_near(host.snapshot, port)
    group.barrier()
    return port, group


def _connected(host: Host, port: RdmaPort, channel: Channel, flows: int = 0) -> Endpoint:
    """Connect to a peer in the jobs' class. `flows` replaces the usual number of queue pairs."""
    node, settings = host.snapshot, host.settings["traffic"]
    usual = shared_load(channel, node, port, settings)
    load = _spread(usual, flows or usual.queue_pairs)
    route, endpoint = connection.agree(channel, node, port, settings), open_endpoint(port, load)
    labels = random.SystemRandom().sample(_LABELS, load.queue_pairs)
    retries = _PATIENT if usual.batch_bytes == SLOW.batch_bytes else PERSISTENT
    connection.join(channel, endpoint, route, load.buffer_bytes, labels, retries)
    return endpoint


def _spread(load: Load, queue_pairs: int) -> Load:
    """Return a load on that many queue pairs, with no more bytes in flight."""
    each = load.queue_pairs * load.in_flight * load.batch_bytes // queue_pairs
    batch_bytes = min(load.batch_bytes, each)
    message_bytes = min(load.message_bytes, batch_bytes, _MOST_MESSAGE_BYTES)
    return Load(message_bytes, queue_pairs, batch_bytes, each // batch_bytes)


def _sent(group: Group, endpoint: Endpoint, seconds: float) -> LoadResult:
    try:
        return {**as_a(LoadResult, passed()), "gbps": group.stream_gbps(endpoint, seconds)}
    except TransferError as error:
        return {**as_a(LoadResult, failed(Cause.TRANSFER, f"a write failed: {error}")), "gbps": 0}
