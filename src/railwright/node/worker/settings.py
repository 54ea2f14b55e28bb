"""What a worker is told when it starts. It comes with the launcher, and never over the network."""

from __future__ import annotations

from typing import Any, TypedDict

from ..host_info import Source
from ..probe.runtime.busy import BusyRules
from ..results import Outcome
from .messages import Assignment, WorkerAddress


class TrafficSettings(TypedDict, total=False):
    """What the inventory says of RDMA traffic. The node works out whatever is left out."""

    pkey: int
    traffic_class: int
    service_level: int
    queue_pairs: int
    message_kib: int


class WorkerSettings(Source, BusyRules):
    """The inventory's settings for the probes."""

    rails: list[str]
    traffic: TrafficSettings
    options: dict[str, Any]  # each test's own, by its name


class Start(TypedDict):
    """The argument of `worker.start`."""

    settings: WorkerSettings
    probes: list[str]  # references to all that the worker may run
    assignments: list[Assignment]  # the host's own tests
    worker: str  # an id, so that no worker takes another host's message
    secret: str
    owner: str  # the same in each run of one account on one host
    listen_on: WorkerAddress  # with no address, that of the SSH connection is taken
    lease_seconds: float


class WorkerState(Outcome, total=False):
    is_listening: bool  # on TCP
