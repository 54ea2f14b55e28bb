"""What one incast shows of PFC, of ECN and of the throughput. A trial's first port is the receiver."""

from collections.abc import Iterable
from typing import NamedTuple

from railwright.active.congestion.trials import Trial
from railwright.node.checks.core import FAILS_OR_WARNS, WARNS, Check, Problem, against
from railwright.node.checks.finding import ALARMS
from railwright.node.probe.congestion.counters import ClassSettings, Counts
from railwright.node.results import Cause

_COLLAPSE = 0.5
# A stalled sender causes one or two. Past that, the limits are one in a million packets of 4 KiB, and 100.
_FEW_RESENDS, _LOSS_A_GIGABIT, _HEAVY_LOSS_A_GIGABIT = 2, 0.03, 3

INCAST = Check(
    "fabric.incast",
    "Collectives send many to one. It fails where a write fails or the senders get under half of the "
    "receiver's speed, where InfiniBand loses packets, and where RoCE loses one packet in 10,000 with "
    "neither PFC nor ECN at work. That loss only warns if the adapters count no ECN marks, as does a write "
    "that fails once. It runs with --load-tests.",
    "See the drop counters of {part}, and its buffers, PFC and ECN for the jobs' traffic class.",
    severity=FAILS_OR_WARNS,
)
PFC = Check(
    "fabric.pfc",
    "Hosts that keep the jobs' class lossless rely on the switch to pause them. It fails where an incast "
    "loses over one packet in a million in that class. It runs with --load-tests.",
    "On {part}, turn PFC on for the hosts' priority on every port, trust their DSCP, and see the headroom "
    "of that priority's buffer.",
)
ECN = Check(
    "fabric.ecn",
    "Without ECN marks only pauses or loss slow the senders, and both hit other flows too. It warns where "
    "an incast brings pauses or loss but no mark, and the hosts have ECN on. It runs with --load-tests.",
    "On {part}, turn ECN marking on for the jobs' queue, with a threshold below that of PFC.",
    severity=WARNS,
)
_NO_COUNTERS_FIX = "Install ethtool and a recent driver on the hosts, or read the switch's own counters."


class Incast(NamedTuple):
    """The figures of one whole trial. A count or a setting is None where a host does not show it."""

    senders: int
    gbps: float
    possible_gbps: float
    gigabits: float
    errors: list[str]
    counts: Counts  # the senders' together, but the receiver's marks and discards
    priority: int | None
    has_pfc: bool | None
    has_ecn: bool | None
    is_infiniband: bool
    is_software: bool

    @classmethod
    def of(cls, trial: Trial) -> "Incast":
        receiver, *senders = (result.get("counts", Counts()) for result in trial.results)
        settings = [result.get("settings", ClassSettings()) for result in trial.results]
        gbps = sum(result.get("gbps", 0) for result in trial.results)
        return cls(
            senders=len(senders),
            gbps=float(f"{gbps:.3g}"),
            possible_gbps=min(trial.ports[0].gbps, sum(port.gbps for port in trial.ports[1:])),
            gigabits=gbps * trial.seconds,
            errors=[result["detail"] for result in trial.results if result["cause"] == Cause.TRANSFER],
            counts=receiver._replace(
                resends=_total(counts.resends for counts in senders),
                pauses=_total(counts.pauses for counts in senders),
                cnps=_total(counts.cnps for counts in senders),
            ),
            priority=settings[0].priority,
            has_pfc=_on_all([own.has_pfc for own in settings]),
            has_ecn=_on_all([own.has_ecn for own in settings]),
            is_infiniband=bool(trial.results[0].get("is_infiniband")),
            is_software=any(result.get("is_software") for result in trial.results),
        )

    def loses(self, a_gigabit: float = _LOSS_A_GIGABIT) -> bool:
        return (self.counts.resends or 0) > _FEW_RESENDS * self.senders + a_gigabit * self.gigabits

    @property
    def marks(self) -> int | None:
        """The ECN marks. CNPs only stand in for them, since some adapters answer loss with a CNP too."""
        return self.counts.cnps if self.counts.marks is None else self.counts.marks

    @property
    def drops_at_the_receiver(self) -> bool:
        return self.loses() and (self.counts.discards or 0) >= (self.counts.resends or 0) / 2

    @property
    def is_suspect(self) -> bool:
        return any(problem and problem.status in ALARMS for problem in self.problems(True).values())

    def problems(self, others_mark: bool) -> dict[Check, Problem | None]:
        """Return each check's problem. `others_mark` says that ECN is at work elsewhere in the fabric."""
        if self.is_infiniband:
            return {INCAST: self._throughput()}
        if self.is_software:
            absent = Problem("Soft-RoCE has no pause or ECN counters", status="skip")
            return {INCAST: self._throughput(), PFC: absent, ECN: absent}
        return {INCAST: self._throughput(), PFC: self._pfc(), ECN: self._ecn(others_mark)}

    @property
    def _resent(self) -> str:
        return f"{self.senders} senders to one port had to resend {self.counts.resends} times"

    @property
    def _is_uncontrolled(self) -> bool:
        return self.loses(_HEAVY_LOSS_A_GIGABIT) and not (self.has_pfc or self.marks)

    def _throughput(self) -> Problem | None:
        if self.errors:
            return Problem(f"With {self.senders} senders to one port, {self.errors[0]}")
        if self.gbps < (least := _COLLAPSE * self.possible_gbps):
            summary = (
                f"Throughput collapses: {self.senders} senders to one port get {self.gbps:g} Gb/s together, "
                f"where it takes {self.possible_gbps:.3g} from one"
            )
            return Problem(summary, against(self.gbps, float(f"{least:.3g}"), "rule"))
        if self.is_infiniband and self.loses():
            fix = "See PortXmitDiscards on {part}, and the subnet manager's head-of-queue lifetime."
            return Problem(f"InfiniBand's credits should allow no loss, but {self._resent}", fix=fix)
        if self._is_uncontrolled:
            if self.marks is None:
                return Problem(f"The class has no PFC, and {self._resent}", status="warn")
            return Problem(f"Neither PFC nor ECN controls congestion: {self._resent}")
        if self.counts.resends is None:
            summary = "The throughput holds, but the adapters count no resends, so loss would not show"
            return Problem(summary, status="unknown", fix=_NO_COUNTERS_FIX)
        return None

    def _pfc(self) -> Problem | None:
        if not self.has_pfc:
            how = (
                "do not show whether the jobs' class has" if self.has_pfc is None else "do not give the class"
            )
            return Problem(f"The hosts {how} PFC", status="skip")
        lossless = f"in priority {self.priority}, which the hosts keep lossless"
        if self.drops_at_the_receiver:
            summary = f"The receiver dropped {self.counts.discards} packets {lossless}"
            fix = (
                "See that the switch port of {part} obeys pauses, and the adapter's buffer and cable length."
            )
            return Problem(summary, fix=fix)
        if self.loses():
            pauses = {None: "", 0: ". The switch sent no pause"}.get(self.counts.pauses, ", despite pauses")
            return Problem(f"PFC does not work: {self._resent} {lossless}{pauses}")
        if self.counts.resends is None or self.counts.pauses is None:
            summary = "The adapters show no counters of pauses or resends, so PFC is not proven"
            return Problem(summary, status="unknown", fix=_NO_COUNTERS_FIX)
        if not self.counts.pauses:
            return Problem(
                "Nothing was lost and no sender was paused, so PFC never had to act", status="skip"
            )
        return None

    def _ecn(self, others_mark: bool) -> Problem | None:
        if self.marks:
            return None
        if self.has_ecn is False:
            return Problem("The hosts do not give the jobs' class ECN", status="skip")
        if self.marks is None:
            status = "unknown" if self.has_ecn else "skip"
            return Problem("The adapters count no ECN marks or CNPs", status=status, fix=_NO_COUNTERS_FIX)
        if not (self.has_ecn or others_mark):
            return Problem("No packet was marked, and the hosts do not show whether ECN is on", status="skip")
        if not (self.counts.pauses or self.loses()):
            return Problem("No mark, pause or loss was seen, so ECN never had to act", status="skip")
        effect = f"were paused {self.counts.pauses} times" if self.counts.pauses else "lost packets"
        summary = f"ECN does not work: {self.senders} senders to one port {effect}, and no packet was marked"
        return Problem(summary, status="warn")


def _total(counts: Iterable[int | None]) -> int | None:
    shown = [count for count in counts if count is not None]
    return sum(shown) if shown else None


def _on_all(settings: list[bool | None]) -> bool | None:
    return False if False in settings else None if None in settings else True
