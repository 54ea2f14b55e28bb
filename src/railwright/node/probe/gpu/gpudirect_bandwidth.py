"""RDMA writes from the memory of one host's GPU into that of another host's, in both directions."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from ...model import RdmaPort, Snapshot
from ...results import Cause, as_a, failed, passed, unknown
from ...shapes import checked
from ...worker.channel import Channel
from ...worker.probe import Host, probe
from ...worker.settings import TrafficSettings
from ..rdma import connection
from ..rdma.bandwidth import shared_load
from ..rdma.connection import STEP_SECONDS, NoPath, compare, payload
from ..rdma.endpoint import Endpoint, TransferError, as_buffer, open_endpoint
from ..rdma.load import Load, pin_near
from ..rdma.probes import MEASURING_SECONDS, UnderLoad, live_port
from ..rdma.results import BandwidthResult, WriteResult
from ..verbs.binding import Region
from . import cuda_jobs, gpudirect
from .cuda_driver import LIBRARY, Card
from .results import GpuResult
from .runner import Target

# With all of a host's GPUs at once, and no persistence daemon.
_CUDA_START_SECONDS = 60
# Of a sample's time, for each of the two streams from host memory.
_CONTROL_SHARE = 0.25


class OnGpu(UnderLoad):
    pci: str
    uuid: str
    carried_by: str  # as in the GPU's own GPUDirect test


class GpuBandwidthResult(BandwidthResult, total=False):
    """One direction, as its sender saw it."""

    # The slower of two streams between the hosts' memories, just before and after on the same queue pairs.
    control_gbps: float


class _Offer(TypedDict):
    buffer: list[int]
    seed: str  # of the bytes in the buffer


class _End(NamedTuple):
    channel: Channel
    endpoint: Endpoint
    card: Card
    region: Region  # in the GPU's memory
    load: Load
    seconds: float


@probe(
    lambda _, arguments: _CUDA_START_SECONDS + MEASURING_SECONDS + 3 * arguments["seconds"],
    blames_device=True,
)
def gpu_measurement(host: Host, arguments: OnGpu, peers: Sequence[Channel]) -> GpuBandwidthResult:
    port = live_port(host, arguments["port"])
    pin_near(host.snapshot, port)
    return measure(LIBRARY, peers[0], host.snapshot, port, host.settings["traffic"], arguments)


def measure(
    library: str, channel: Channel, node: Snapshot, port: RdmaPort, settings: TrafficSettings, gpu: OnGpu
) -> GpuBandwidthResult:
    """Measure both directions with a peer, and return the result of the one in which this end sent."""

    def both_ways(card: Card) -> GpuResult:
        channel.swap(None, _CUDA_START_SECONDS)
        load = shared_load(channel, node, port, settings)
        route = connection.agree(channel, node, port, settings)
        for is_sender in (channel.is_caller, not channel.is_caller):
            # Each direction has its own queue pairs, since a failure ends one.
            endpoint = open_endpoint(port, load, for_dma_buf=True)
            address = gpudirect.allocate_pages(card, load.message_bytes)
            region = gpudirect.register(card, endpoint, gpu["carried_by"], address, load.message_bytes)
            connection.join(channel, endpoint, route, load.buffer_bytes)
            end = _End(channel, endpoint, card, region, load, gpu["seconds"])
            if is_sender:
                sent = _send(end)
            else:
                _receive(end)
        # A peer that has died since would otherwise look like a dead path.
        channel.swap(None, STEP_SECONDS)
        sent.update({"qos": route.qos, "queue_pairs": load.queue_pairs, "message_bytes": load.message_bytes})
        return as_a(GpuResult, sent)

    try:
        result = cuda_jobs.on_cards(library, None, (Target(gpu["pci"], gpu["uuid"]),), both_ways)
    except NoPath as error:
        return as_a(GpuBandwidthResult, error.outcome)
    return as_a(GpuBandwidthResult, result)


def _swap_offers(end: _End) -> _Offer:
    """Fill the GPU's buffer with new bytes, and return the peer's offer."""
    own: _Offer = {"buffer": as_buffer(end.region), "seed": secrets.token_hex(16)}
    end.card.write(end.region.address, payload(own["seed"], end.load.message_bytes))
    end.card.call("cuCtxSynchronize")
    return checked(_Offer, end.channel.swap(own, STEP_SECONDS))


def _send(end: _End) -> GpuBandwidthResult:
    result = _streams(end, _swap_offers(end)["buffer"])
    compared = checked(WriteResult, end.channel.swap(None, STEP_SECONDS))
    return {**result, **as_a(GpuBandwidthResult, compared)} if "gbps" in result else result


def _streams(end: _End, target: list[int]) -> GpuBandwidthResult:
    """Stream from GPU memory between two controls, since a flow that slows the stream overlaps a control."""
    endpoint, control_seconds = end.endpoint, _CONTROL_SHARE * end.seconds
    try:
        before = endpoint.stream_gbps(control_seconds)
        try:
            gbps = endpoint.stream_gbps(end.seconds, end.region, target)
        except TransferError as error:
            return as_a(GpuBandwidthResult, failed(Cause.TRANSFER, str(error)))
        control = min(before, endpoint.stream_gbps(control_seconds))
    except TransferError as error:
        detail = f"a write between the hosts' own memories failed: {error}"
        return as_a(GpuBandwidthResult, unknown(Cause.NO_PATH, detail))
    result = as_a(GpuBandwidthResult, passed())
    return {**result, "gbps": float(f"{gbps:.4g}"), "control_gbps": float(f"{control:.4g}")}


def _receive(end: _End) -> None:
    size = end.load.message_bytes
    sent = payload(_swap_offers(end)["seed"], size)
    end.channel.receive(2 * (STEP_SECONDS + end.seconds))
    end.channel.send(compare(sent, end.card.read(end.region.address, size)))
