"""Ports of several hosts that send at the same time. Barriers prove the overlap, so no clock is compared."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Optional

from ...worker.channel import Channel
from ..rdma.endpoint import Endpoint

# A member may wait over a minute for its other peers to connect.
BARRIER_SECONDS = 120
_SLICE_SECONDS = 0.2


class Group:
    """One member's place in a tree of channels. The root has no parent."""

    def __init__(self, peers: Sequence[Channel], parent: Optional[int]) -> None:
        self._parent = None if parent is None else peers[parent]
        self._children = [peer for peer in peers if peer is not self._parent]

    def barrier(self) -> None:
        """Return once every member has called. Raises ChannelError in all members if one is lost."""
        for child in self._children:
            child.receive(BARRIER_SECONDS)
        if self._parent:
            self._parent.swap(None, BARRIER_SECONDS)
        for child in self._children:
            child.send(None)

    def stream_gbps(self, endpoint: Endpoint, seconds: float) -> float:
        """Return the rate over a time in which every other sender is sending too.

        A sender streams from before the first barrier until after the second, and measures between them. A
        TransferError is raised only after both, so that the other members finish.
        """
        with ThreadPoolExecutor(1) as pool:
            all_started = pool.submit(self.barrier)
            try:
                while not all_started.done():
                    endpoint.stream_gbps(_SLICE_SECONDS)
                all_started.result()
                gbps = endpoint.stream_gbps(seconds)
            finally:
                all_started.result()
                all_measured = pool.submit(self.barrier)
            while not all_measured.done():
                endpoint.stream_gbps(_SLICE_SECONDS)
            all_measured.result()
        return float(f"{gbps:.4g}")

    def stand_by(self) -> None:
        """Take part in the barriers of the other members' `stream_gbps`."""
        self.barrier()
        self.barrier()
