"""UCX between two hosts: on one rail, on all at once, and with the settings that a job gets."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Optional

from ...model import RdmaPort, Snapshot
from ...results import Cause, Outcome, as_a, failed, passed, skipped, unknown
from ...topology.shape import Topology
from ...topology.ucx import ucx_settings
from ...worker.channel import Channel
from ...worker.settings import TrafficSettings
from ..rdma import traffic
from ..rdma.qos import qos_of
from ..rdma.results import UcxResult, WriteResult
from ..runtime.account import Account, NoUser, job_account
from ..runtime.login_environment import job_environment
from . import tools as ucx_tools
from .tools import Offer
from .transfer import SHARE_OF_PACKETS, STEP_SECONDS, Transfer, transfer

# More lanes than this do not fit an endpoint of every release.
_MOST_STRIPES = 4


class Seen(NamedTuple):
    transfer: Transfer
    packets: dict[str, Optional[int]]  # by port, as UCX names it; None where it has no counters

    @property
    def idle(self) -> list[str]:
        """The ports that UCX did not choose, or whose counters say that they carried nothing."""
        chosen = ucx_tools.rdma_ports(" ".join(self.transfer.lanes)) if self.transfer.lanes else self.packets
        return [
            port
            for port, count in self.packets.items()
            if port not in chosen or (count is not None and count < SHARE_OF_PACKETS)
        ]

    @property
    def fell_back(self) -> bool:
        lanes = " ".join(self.transfer.lanes)
        return "tcp/" in lanes and not ucx_tools.rdma_ports(lanes)


def ucx_name(port: RdmaPort) -> str:
    return f"{port.device}:{port.number}"


def _partition(written: Sequence[WriteResult]) -> dict[str, str]:
    """Return the setting for the partition. UCX takes one key, without its membership bit."""
    keys = {int(write["pkey"], 16) & 0x7FFF for write in written if "pkey" in write}
    return {"UCX_IB_PKEY": hex(keys.pop())} if len(keys) == 1 else {}


class Ucx:
    """The UCX tests. The peer calls the same method at the same time."""

    def __init__(self, node: Snapshot, user: str, settings: TrafficSettings) -> None:
        self._node, self._settings, self._job = node, settings, dict[str, str]()
        self._account: Optional[Account] = None
        self._why_not: Optional[Outcome] = None  # the outcome of a host that cannot run UCX
        try:
            self._account = job_account(user)
            self._job = job_environment(node, self._account)
        except NoUser as error:
            self._why_not = error.outcome
        if not self._why_not and not ucx_tools.is_installed(self._job):
            self._why_not = skipped(Cause.ABSENT, "UCX is not tested: ucx_perftest is not on a login's PATH")

    def on_rail(self, channel: Channel, port: RdmaPort, written: WriteResult) -> UcxResult:
        """Run UCX on one port, with the GID and the partition of the RDMA write that has passed on it."""
        if not all(channel.both(not self._why_not, STEP_SECONDS)):
            return as_a(UcxResult, self._why_not or unknown(Cause.NO_PEER, "the peer cannot run UCX"))
        forced = self._forced([port], [port]) | _partition([written])
        forced["UCX_IB_GID_INDEX"] = str(written["gid_index"])
        offset = [other.name for other in self._node.ports()].index(port.name)
        seen = self._measure(channel, [port], [forced], offset)
        if not any(channel.both(bool(seen.transfer.error or seen.idle), STEP_SECONDS)):
            return judge(seen)
        unlimited = {**forced, "UCX_TLS": "rc,tcp", "UCX_NET_DEVICES": "all"}
        own, theirs = self._offers(channel, unlimited)
        if any(channel.both(not own.ports, STEP_SECONDS)):
            # See what UCX does without it, where it is free to choose.
            seen = self._measure(channel, [port], [unlimited], offset)
        return judge(seen, own, theirs)

    def on_all_rails(
        self, channel: Channel, ports: Sequence[RdmaPort], written: Sequence[WriteResult]
    ) -> UcxResult:
        """Both ends list their ports in the order of the rails."""
        count = math.ceil(len(ports) / _MOST_STRIPES)
        environments = [
            self._forced(ports[first::count], ports) | _partition(written) for first in range(count)
        ]
        return self._judged(channel, ports, environments, self._forced(ports, ports), is_job=False)

    def as_a_job(self, channel: Channel, ports: Sequence[RdmaPort]) -> UcxResult:
        return self._judged(channel, ports, [self._job], self._job, is_job=True)

    def _judged(
        self,
        channel: Channel,
        ports: Sequence[RdmaPort],
        environments: Sequence[Mapping[str, str]],
        whole: Mapping[str, str],
        is_job: bool,
    ) -> UcxResult:
        seen = self._measure(channel, ports, environments)
        if not any(channel.both(bool(seen.transfer.error or seen.idle), STEP_SECONDS)):
            return judge(seen)
        own, theirs = self._offers(channel, whole)
        return judge(seen, own, theirs, min(own.stripes, theirs.stripes) if is_job else None)

    def _forced(self, ports: Sequence[RdmaPort], among: Sequence[RdmaPort]) -> dict[str, str]:
        """Return an environment that overrides each setting of ucx.conf that could keep UCX off the ports."""
        qos = qos_of(self._node, ports[0], self._settings)
        classes = {"UCX_IB_TRAFFIC_CLASS": qos.traffic_class, "UCX_IB_SL": qos.service_level}
        return {
            **{name: value for name, value in self._job.items() if not name.startswith("UCX_")},
            "UCX_IB_ROCE_LOCAL_SUBNET": "n",
            **ucx_settings(Topology(self._node, [port.name for port in among])),
            "UCX_NET_DEVICES": ",".join(map(ucx_name, ports)),
            "UCX_MAX_RNDV_RAILS": str(len(ports)),
            "UCX_MULTI_LANE_MAX_RATIO": "100",
            "UCX_RNDV_THRESH": "auto",
            "UCX_IB_GID_INDEX": "auto",
            "UCX_TLS": "rc",
            **{name: str(value) for name, value in classes.items() if value},
        }

    def _offers(self, channel: Channel, environment: Mapping[str, str]) -> tuple[Offer, Offer]:
        own = ucx_tools.offer(environment, self._account)
        ports, stripes, version = channel.swap([sorted(own.ports), own.stripes, own.version], STEP_SECONDS)
        return own, Offer(set(ports), stripes, version)

    def _measure(
        self,
        channel: Channel,
        ports: Sequence[RdmaPort],
        environments: Sequence[Mapping[str, str]],
        offset: int = 0,
    ) -> Seen:
        meters = [traffic.Meter(port) for port in ports]
        # Or else the caller's traffic could begin before this end counts.
        channel.swap(None, STEP_SECONDS)
        done = transfer(channel, environments, offset, self._account)
        counts = traffic.packets(meters, awaited=0 if done.error else SHARE_OF_PACKETS)
        return Seen(done, dict(zip(map(ucx_name, ports), counts)))


def judge(
    seen: Seen, own: Optional[Offer] = None, theirs: Optional[Offer] = None, stripes: Optional[int] = None
) -> UcxResult:
    """Judge a transfer. The offers are given only where it went wrong. A job must use `stripes` rails."""
    lanes, error, closed_port = seen.transfer

    def with_evidence(result: Outcome) -> UcxResult:
        return {**as_a(UcxResult, result), "lanes": lanes, "packets": seen.packets}

    what = f"UCX fell back to TCP ({' '.join(lanes)})" if seen.fell_back else None
    lacking = [port for port in seen.packets if own and port not in own.ports]
    if own and lacking:
        what = what or (
            f"UCX failed ({error})" if error else f"the rail {', '.join(lacking)} carried nothing"
        )
        where = f"on {', '.join(lacking)}" if own.ports else "at all"
        cause = Cause.LEFT_OUT if own.ports else Cause.NO_TRANSPORT
        return with_evidence(
            {**failed(cause, f"{what}: UCX has no RDMA transport {where}"), "at_fault": "self"}
        )
    if closed_port:
        detail = f"UCX's test cannot use TCP port {closed_port}: {error}"
        return {**as_a(UcxResult, unknown(Cause.CLOSED_PORT, detail)), "tcp_port": closed_port}
    if error and own and theirs and own.version != theirs.version:
        versions = " and ".join(sorted((own.version, theirs.version)))
        return as_a(
            UcxResult, unknown(Cause.UNLIKE_UCX, f"the ucx_perftest of UCX {versions} did not work together")
        )
    if what or error:
        return with_evidence(
            failed(Cause.FELL_BACK if what else Cause.UCX_ERROR, what or f"UCX failed: {error}")
        )
    if not lanes and None in seen.packets.values():
        return as_a(
            UcxResult, unknown(Cause.UNSEEN_RAIL, "neither UCX's log nor counters show which port it used")
        )
    wanted = min(len(seen.packets), stripes, _MOST_STRIPES) if stripes else len(seen.packets)
    if len(seen.packets) - len(seen.idle) < wanted:
        return with_evidence(failed(Cause.IDLE_RAIL, f"the rail {', '.join(seen.idle)} carried nothing"))
    return with_evidence(passed())
