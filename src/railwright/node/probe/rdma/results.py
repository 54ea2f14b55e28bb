"""What the RDMA and UCX probes return."""

from __future__ import annotations

from typing import NamedTuple, Optional, TypedDict

from ...results import Outcome
from ..nccl.results import BootstrapResult


class Qos(NamedTuple):
    """The traffic class and the service level of a connection, each with where it comes from."""

    traffic_class: int = 0
    traffic_class_from: str = "the default"
    service_level: int = 0
    service_level_from: str = "the default"


class PathEvidence(TypedDict, total=False):
    gid: str
    gid_index: int
    pkey: str  # on InfiniBand, as is the next
    pkey_index: int


class WriteResult(Outcome, PathEvidence, total=False):
    """A transfer whose bytes were compared."""

    port: str
    compared: int
    wrong: int


class BandwidthResult(WriteResult, total=False):
    """One direction, as its sender saw it, or a port's speed to itself."""

    tool: str
    qos: Qos
    queue_pairs: int
    message_bytes: int
    gbps: Optional[float]
    round_trip_us: Optional[float]
    resends: dict[str, int]
    began: float  # in seconds since the epoch
    counters: dict[str, list[int]]  # the port's error counters that are not zero, before and after
    largest_bytes: int  # with Cause.MTU: the largest packet that passed, and the size that should have
    packet_bytes: int
    tcp_port: int  # with Cause.CLOSED_PORT, in runs that measured with perftest


class LoopbackResult(Outcome, total=False):
    ports: list[WriteResult]
    speeds: list[BandwidthResult]


class RdmaCmEvidence(TypedDict, total=False):
    device: Optional[str]  # that rdma_cm chose
    address: str
    netdev: str
    peer_address: str
    next_hop: str
    neighbour_mac: Optional[str]
    peer_mac: Optional[str]
    packets: Optional[int]


class RdmaCmResult(Outcome, RdmaCmEvidence, total=False):
    pass


class UcxResult(Outcome, total=False):
    lanes: list[str]
    packets: dict[str, Optional[int]]  # by port
    tcp_port: int  # with Cause.CLOSED_PORT


class PortPairResult(WriteResult, total=False):
    """The outcome is that of the RDMA write that came in."""

    path: RdmaCmResult
    ucx: UcxResult


class HostPairResult(Outcome, total=False):
    all_rails: UcxResult
    job: UcxResult
    nccl: BootstrapResult
