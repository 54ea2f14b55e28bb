"""The load that a port is put under, and where its process runs."""

from __future__ import annotations

import os
from typing import NamedTuple

from ...model import RdmaPort, Snapshot
from ...topology.shape import Topology
from ...util.cpulist import parse_cpulist
from ...worker.settings import TrafficSettings

# Room for one_way's three operations.
_LEAST_BUFFER_BYTES = 1 << 16


class Load(NamedTuple):
    message_bytes: int
    queue_pairs: int
    batch_bytes: int  # smaller messages are posted as one list of this size
    in_flight: int  # batches, on each queue pair

    @property
    def buffer_bytes(self) -> int:
        return max(self.message_bytes, _LEAST_BUFFER_BYTES)

    @property
    def batch(self) -> int:
        return max(1, self.batch_bytes // self.message_bytes)


# At 800 Gb/s a batch leaves Python 10 us, and those in flight cover a pause of over half a millisecond.
FAST = Load(1 << 20, 8, 1 << 20, 8)
# Few bytes in flight, so that a slow link drains them before an acknowledgement is overdue.
SLOW = Load(1 << 15, 4, 1 << 15, 2)
ONE_WRITE = Load(_LEAST_BUFFER_BYTES, 1, _LEAST_BUFFER_BYTES, 1)


def load_for(node: Snapshot, port: RdmaPort, settings: TrafficSettings) -> Load:
    topology = Topology(node)
    usual = SLOW if topology.nics[topology.nic_of(port)].get("is_software") else FAST
    return usual._replace(
        message_bytes=settings.get("message_kib", 0) << 10 or usual.message_bytes,
        queue_pairs=settings.get("queue_pairs") or usual.queue_pairs,
    )


def pin_near(node: Snapshot, port: RdmaPort) -> None:
    topology = Topology(node)
    pin_to(topology.cpus(topology.nic_of(port)) or "")


def pin_to(cpus: str) -> None:
    """Pin this process to those of the CPUs that its cpuset allows. Later buffers are then near too."""
    if cpus and (near := set(parse_cpulist(cpus)) & os.sched_getaffinity(0)):
        os.sched_setaffinity(0, near)
