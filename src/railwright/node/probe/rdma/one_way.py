"""The test of one direction between two ports. One end sends and the other receives."""

from __future__ import annotations

from ...results import Cause, Status, as_a, failed, passed
from ...shapes import checked
from ...worker.channel import Channel
from .connection import STEP_SECONDS, compare, payload
from .endpoint import Endpoint, TransferError
from .load import Load
from .results import BandwidthResult, WriteResult

# Each operation has its own place in the buffers, of four packets of the largest MTU.
_SPANS = {name: range(place << 14, (place + 1) << 14) for place, name in enumerate(("write", "send", "read"))}
_SMALL_BYTES = 64
_LATENCY_SECONDS = 0.05


def _first_packets(endpoint: Endpoint) -> BandwidthResult:
    """Send single packets of growing size, which tell a switch's small MTU from a dead link."""
    largest = 0
    for size in (_SMALL_BYTES, *(256 << step for step in range(5))):
        if size > endpoint.packet_bytes:
            break
        try:
            endpoint.write(range(size))
        except TransferError as error:
            if not largest:
                return as_a(
                    BandwidthResult, failed(Cause.TRANSFER, f"a write of {size} bytes failed: {error}")
                )
            detail = f"packets of {largest} bytes pass, and those of {size} bytes do not"
            return {
                **as_a(BandwidthResult, failed(Cause.MTU, detail)),
                "largest_bytes": largest,
                "packet_bytes": endpoint.packet_bytes,
            }
        largest = size
    return as_a(BandwidthResult, passed())


def send(channel: Channel, endpoint: Endpoint, seconds: float) -> BandwidthResult:
    """Return the result of the whole direction. With no `seconds` only single packets are tried."""
    channel.receive(STEP_SECONDS)
    result = _first_packets(endpoint)
    steps = (_compared, _streamed) if seconds else ()
    for step in steps:
        if result["status"] != Status.PASS:
            break
        try:
            result = {**result, **step(channel, endpoint, seconds)}
        except TransferError as error:
            detail = f"a transfer failed after single packets had passed: {error}"
            result = {**result, **failed(Cause.TRANSFER, detail)}
    channel.send(None)
    return result


def _compared(channel: Channel, endpoint: Endpoint, seconds: float) -> BandwidthResult:
    round_trip_us = round(endpoint.round_trip_us(_LATENCY_SECONDS), 2)
    endpoint.write(_SPANS["write"])
    endpoint.send(_SPANS["send"])
    return {
        **as_a(BandwidthResult, checked(WriteResult, channel.swap("compare", STEP_SECONDS))),
        "round_trip_us": round_trip_us,
    }


def _streamed(channel: Channel, endpoint: Endpoint, seconds: float) -> BandwidthResult:
    gbps = endpoint.stream_gbps(seconds)
    return {
        **as_a(BandwidthResult, checked(WriteResult, channel.swap("streamed", STEP_SECONDS))),
        "gbps": float(f"{gbps:.4g}"),
    }


def receive(channel: Channel, endpoint: Endpoint, peer_seed: str, load: Load, seconds: float) -> None:
    """Compare what arrives. This end does the RDMA read, so that all bytes flow the same way."""
    sent, compared = payload(peer_seed, load.buffer_bytes), 0
    endpoint.expect(_SPANS["send"])
    channel.send("expecting")
    while step := channel.receive(2 * STEP_SECONDS + seconds):
        spans = {"write under load": range(load.message_bytes)} if step == "streamed" else _SPANS
        try:
            if step == "compare":
                endpoint.receive()
                endpoint.read(_SPANS["read"])
        except TransferError as error:
            channel.send(failed(Cause.TRANSFER, f"the read failed: {error}"))
            continue
        arrived, result = endpoint.arrived(), as_a(WriteResult, passed())
        for name, span in spans.items():
            compared += len(span)
            found = compare(sent[span.start : span.stop], arrived[span.start : span.stop])
            if found["wrong"]:
                result = {**found, "detail": f"{found['detail']} in a {name}"}
        channel.send({**result, "compared": compared})
