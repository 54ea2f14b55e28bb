"""Findings from each RDMA port's write to itself, and from each rail's speed to itself."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from railwright.active.outcomes import cut_short, problem_of, with_a_result
from railwright.active.protocol import Judge, TestedHost
from railwright.active.rdma.perftest import PerftestEnds
from railwright.fabric.line_rates import line_gbps
from railwright.fabric.ring import End
from railwright.fabric.thresholds import Mark, miss_alike
from railwright.hostranges import fold
from railwright.node.checks.core import FAILS_OR_WARNS, Check, Problem, against
from railwright.node.checks.finding import DRAIN, Finding, Part, host_part, port_part
from railwright.store.run import RunFolder

LOOPBACK = Check(
    "rdma.loopback",
    "A port that cannot write to itself has a fault in the host, and not in the fabric. One that is no "
    "rail warns.",
    "Run `railwright provision`, then see `ibv_devinfo`, `ulimit -l` and `dmesg`.",
    severity=FAILS_OR_WARNS,
    commands=("ibv_devinfo -v -d {device} -i {port}",),
)
LOOPBACK_SPEED = Check(
    "fabric.loopback",
    "An adapter that is slow against itself has a slow path to its host's memory, and its cable is not at "
    "fault. It must reach 80% of the median of comparable ports, and 60% of what its link and PCIe path can "
    "carry.",
    "Drain the node. See to the PCIe link, ACS, the IOMMU and the BIOS's power profile, then power-cycle it. "
    "Replace {part} if it stays slow.",
    (DRAIN,),
)
CHECKS = (LOOPBACK, LOOPBACK_SPEED)

_SHARE_OF_MEDIAN, _SHARE_OF_LINE = 0.8, 0.6
FEWEST_FOR_A_MEDIAN = 3
# Only PCIe limits a loopback, and a card's link has about twice the rate of one of its two ports.
_TIMES_THE_LINE = 2.25
_COMMON_CAUSE_FIX = (
    "Look for what the hosts have in common, and leave the adapters alone: ACS, the IOMMU, relaxed ordering "
    "and the BIOS's power profile. The test's own shape can be the limit too: try other "
    "railwright_queue_pairs and railwright_message_kib."
)


class PortClass(NamedTuple):
    """Ports are compared only within one class."""

    line_gbps: float
    tool: str
    fabric: str


class _Speed(NamedTuple):
    host: str
    part: Part
    gbps: float
    configured_gbps: float | None


def line_rates(host: TestedHost) -> dict[str, float | None]:
    """Return the line rate of each port whose speed to itself was measured. Soft-RoCE has none."""
    result = host.results.get("loopback")
    names = {speed["port"] for speed in result.get("speeds", ())} if result else set()
    return (
        line_gbps(host.snapshot, [port for port in host.snapshot.ports() if port.name in names])
        if names
        else {}
    )


class LoopbackJudge(Judge):
    def __init__(self, run: RunFolder) -> None:
        self._speeds: defaultdict[PortClass, list[_Speed]] = defaultdict(list)
        self._ends = PerftestEnds()

    def add(self, host: TestedHost) -> Iterator[Finding]:
        node, result = host.snapshot, host.results.get("loopback")
        if not result or not result.get("ports"):
            yield LOOPBACK.finding(
                host.name, host_part(host.name), problem_of(result, node) if result else cut_short()
            )
        if not result:
            return
        for port in result.get("ports", ()):
            yield LOOPBACK.finding(host.name, port_part(node, port["port"]), problem_of(port, node))
        host.evidence.in_loopback = frozenset(port["port"] for port in with_a_result(result.get("ports", ())))
        self._ends.add(host.name, host.results)
        lines, configured = line_rates(host), host.expected.stated.get("bandwidth_gbps")
        for speed in result.get("speeds", ()):
            part = port_part(node, speed["port"])
            if problem := problem_of(speed):
                fix = "Run `railwright provision`, then see `ulimit -l` and `dmesg`."
                yield LOOPBACK_SPEED.finding(host.name, part, problem._replace(fix=fix, needs=()))
            elif line := lines.get(speed["port"]):  # Soft-RoCE's shows only how busy the processors are
                comparable = self._speeds[PortClass(line, speed["tool"], host.expected.fabric)]
                comparable.append(_Speed(host.name, part, speed.get("gbps") or 0, configured))

    def findings(self) -> Iterator[Finding]:
        slow_alike: defaultdict[str, list[tuple[_Speed, float]]] = defaultdict(list)  # by fabric
        for (line, _, fabric), speeds in self._speeds.items():
            usual, least = _usual_gbps(speeds, line), _SHARE_OF_LINE * line
            below = {speed for speed in speeds if speed.gbps < min(least, speed.configured_gbps or least)}
            has_one_cause = (
                len({speed.host for speed in below}) > 1
                and 2 * len(below) >= len(speeds)
                and miss_alike([speed.gbps for speed in speeds], least, _SHARE_OF_MEDIAN)
            )
            mark = max(
                Mark(_SHARE_OF_MEDIAN * usual, "like_hosts"), Mark(0 if has_one_cause else least, "hardware")
            )
            for speed in speeds:
                problem = self._too_slow(speed, mark)
                if problem or speed not in below:
                    yield LOOPBACK_SPEED.finding(speed.host, speed.part, problem)
                else:
                    slow_alike[fabric].append((speed, least))
        yield from map(_common_cause, slow_alike.values())

    def _too_slow(self, speed: _Speed, mark: Mark) -> Problem | None:
        if speed.configured_gbps and speed.configured_gbps < mark.gbps:
            mark = Mark(speed.configured_gbps, "inventory")
        if speed.gbps >= mark.gbps:
            return None
        itself = End(speed.host, speed.part.name)
        summary = f"It writes to itself at {speed.gbps:.3g} Gb/s, under the threshold of {mark.gbps:.3g}"
        pair = self._ends.pair(itself, itself)
        return Problem(summary, against(speed.gbps, round(mark.gbps, 3), mark.source, pair=pair))


def _usual_gbps(speeds: Sequence[_Speed], line: float) -> float:
    """Return the median, up to the line rate, unless it is so far beyond that the rate must be wrong."""
    if len(speeds) < FEWEST_FOR_A_MEDIAN:
        return 0
    median = statistics.median_low(speed.gbps for speed in speeds)
    return median if median > _TIMES_THE_LINE * line else min(median, line)


def _common_cause(slow: Sequence[tuple[_Speed, float]]) -> Finding:
    """Return the one finding for ports that all miss the hardware's threshold, each given with its own."""
    typical, least = sorted(slow, key=lambda entry: entry[0].gbps)[len(slow) // 2]
    hosts = sorted({speed.host for speed, _ in slow})
    summary = (
        f"{len(slow)} ports write to themselves slowly alike, at about {typical.gbps:.3g} Gb/s under the "
        f"threshold of {least:.3g}, so they have a common cause"
    )
    evidence = against(
        typical.gbps, round(least, 3), "hardware", fault="common_cause", ports=len(slow), hosts=hosts
    )
    problem = Problem(summary, evidence, fix=_COMMON_CAUSE_FIX, needs=())
    return LOOPBACK_SPEED.finding(None, Part("hosts", fold(hosts)), problem)
