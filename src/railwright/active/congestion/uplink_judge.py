"""Findings on what each leaf's uplinks carry together."""

from collections.abc import Iterator, Sequence

from railwright.active.congestion.trials import (
    LoadedPort,
    Trial,
    dropout_findings,
    leaves_part,
    never_whole,
)
from railwright.active.congestion.uplink_plan import UPLINK_TEST, loadable_ports
from railwright.active.congestion.uplink_sums import ALIKE, IN, OF_DESIGN, OF_PEERS, OUT, Leaf, Sums
from railwright.active.figures import Figures, UplinkFigures
from railwright.active.protocol import Judge
from railwright.hostranges import fold
from railwright.node.checks.core import FAILS_OR_WARNS, Check, Problem, against
from railwright.node.checks.finding import Finding, Part
from railwright.node.results import Cause
from railwright.text import plural

UPLINKS = Check(
    "fabric.uplinks",
    "A leaf that has lost uplinks passes every test of one pair, and slows each job that spans it. With all "
    f"its ports sending across the spine, a leaf must carry {OF_PEERS:.0%} of what like leaves do, and "
    f"{OF_DESIGN:.0%} of what railwright_oversubscription allows. It only warns on InfiniBand, whose routes "
    "can give the same sum, and where writes failed in only one trial. It runs with --load-tests.",
    "See that all uplinks of {part} are up, at full speed and in its routes, and that the switches hash on "
    "the UDP source port. Other tenants' traffic lowers the sum too.",
    severity=FAILS_OR_WARNS,
)

_FABRIC = Part("fleet", "uplinks")
_WAYS = {OUT: "out of the leaf", IN: "into the leaf"}
_SOURCES = {"inventory": "the declared oversubscription allows", "like_hosts": "like leaves carry"}
_ROUTES_FIX = (
    "See with `iblinkinfo` that all uplinks of {part} are up at full speed. If they are, the subnet "
    "manager's routes share links: see its routing engine, and adaptive routing."
)


class UplinkJudge(Judge):
    _measured: Sequence[Leaf] = ()

    def findings(self) -> Iterator[Finding]:
        if stored := UPLINK_TEST.read(self._run):
            sums = Sums(*stored)
            self._measured = sums.measured
            yield from uplink_findings(sums, *stored)

    def figures(self) -> Figures:
        return {
            "uplinks": [
                UplinkFigures(
                    leaf=leaf.name,
                    ports=leaf.fullest.ports,
                    offered_gbps=_rounded(leaf.offered_gbps),
                    out_gbps=_rounded(leaf.best_gbps[OUT]),
                    in_gbps=_rounded(leaf.best_gbps[IN]),
                )
                for leaf in self._measured
            ]
        }


def uplink_findings(sums: Sums, ports: Sequence[LoadedPort], trials: Sequence[Trial]) -> Iterator[Finding]:
    yield from dropout_findings(UPLINKS, trials)
    loadable = loadable_ports(sums.leaves.values())
    if unplaced := [port for port in ports if port.leaf is None]:
        summary = f"The leaf of {plural(len(unplaced), 'port')} is not known, so its uplinks were not loaded"
        evidence = {"observed": fold({port.host for port in unplaced})}
        fix = "Name each port's switch in railwright_leaves, or run lldpd on the hosts."
        yield UPLINKS.finding(None, _FABRIC, Problem(summary, evidence, "unknown", fix))
    elif not any(loadable.values()):
        yield UPLINKS.finding(None, _FABRIC, Problem("No rail of the run spans two leaves", status="skip"))
    if any(loadable.values()) and (alone := sorted(name for name in loadable if not loadable[name])):
        problem = Problem("No other leaf of the run is on the same rail", {"leaves": alone}, "skip")
        yield UPLINKS.finding(None, leaves_part(alone), problem)
    named = set[str]()
    for finding in _shortfall_findings(sums):
        named.update(finding.evidence["leaves"])
        yield finding
    for finding in _failed_writes(trials, frozenset(named)):
        named.update(finding.evidence["leaves"])
        yield finding
    for name, leaf in sums.leaves.items():
        if loadable[name] and name not in named:
            yield UPLINKS.finding(None, leaves_part([name]), _doubt(sums, leaf, loadable[name]))


def _shortfall_findings(sums: Sums) -> Iterator[Finding]:
    """Name each leaf that is certainly weak alone, and together those that cannot be told apart."""
    certain = {name for name, shortfall in sums.shortfalls.items() if not shortfall.rivals}
    named = set[str]()
    for name, (ways, threshold, rivals) in sums.shortfalls.items():
        if name in named or certain.intersection(rivals):
            continue
        leaf, leaves = sums.leaves[name], sorted([name, *rivals])
        named.update(leaves)
        gbps = _rounded(leaf.best_gbps[ways[0]])
        summary = (
            f"With {plural(leaf.fullest.ports, 'port')} sending at once, the uplinks carry {gbps:g} Gb/s "
            f"{_WAYS[ways[0]]}, where {_SOURCES[threshold.source]} {_rounded(threshold.usual_gbps):g}"
        )
        if ways[1:]:
            summary += f". Into the leaf they carry {_rounded(leaf.best_gbps[IN]):g}"
        if failures := _failures(leaf.fullest.trial):
            summary += f". On {plural(len(failures), 'port')} {failures[0][1]}"
        if rivals:
            summary += ". The evidence cannot tell which leaf is at fault"
        evidence = against(
            gbps, _rounded(threshold.gbps), threshold.source, certain=not rivals, leaves=leaves
        )
        evidence["direction"] = "both" if ways[1:] else "sending" if ways == [OUT] else "receiving"
        evidence["hosts"] = leaf.fullest.trial.hosts
        problem = Problem(summary, evidence)
        if leaf.is_infiniband:
            problem = problem._replace(status="warn", fix=_ROUTES_FIX)
        yield UPLINKS.finding(None, leaves_part(leaves), problem)


def _failures(trial: Trial) -> list[tuple[int, str]]:
    results = enumerate(trial.results)
    return [(place, result["detail"]) for place, result in results if result["cause"] == Cause.TRANSFER]


def _failed_writes(trials: Sequence[Trial], named: frozenset[str]) -> Iterator[Finding]:
    """Congestion slows a write and does not end it, so a better trial does not excuse one that failed."""
    by_leaves: dict[tuple[str, ...], Problem] = {}
    for trial in (trial for trial in trials if trial.is_whole):
        earlier = set(by_leaves)
        for place, detail in _failures(trial):
            source, target = trial.ports[place], trial.ports[place ^ 1]
            if named.isdisjoint(leaves := tuple(sorted([str(source.leaf), str(target.leaf)]))):
                summary = f"Under load, from {source.name} to {target.name}, {detail}"
                evidence = {"leaves": list(leaves), "hosts": trial.hosts, "certain": False}
                fix = "See the error and drop counters of the uplinks of {part}, and of the two ports."
                by_leaves[leaves] = Problem(summary, evidence, "fail" if leaves in earlier else "warn", fix)
    return (UPLINKS.finding(None, leaves_part(leaves), problem) for leaves, problem in by_leaves.items())


def _doubt(sums: Sums, leaf: Leaf, loadable: int) -> Problem | None:
    """Return why a leaf that no finding names is not proven, or None for a pass."""
    if not any(sample.ports >= loadable for sample in leaf.samples):
        return never_whole()
    if shortfall := sums.shortfalls.get(leaf.name):
        summary = f"Not proven: its ports could only all be loaded with {' and '.join(shortfall.rivals)}"
        return Problem(summary, status="unknown", fix="Repair the weak leaf, and run again.")
    if loadable < ALIKE * len(leaf.ports):
        summary = f"The other leaves of the run can load only {loadable} of its {len(leaf.ports)} ports"
        return Problem(summary, status="skip")
    if sums.is_comparable(leaf):
        return None
    summary = (
        f"The uplinks carry {leaf.share:.0%} of what {plural(leaf.fullest.ports, 'port')} can send, and no "
        "like leaf shows whether that is by design"
    )
    fix = "Set railwright_oversubscription to the ratio that the fabric was designed for."
    return Problem(summary, {"observed": _rounded(min(leaf.best_gbps))}, "unknown", fix)


def _rounded(gbps: float) -> float:
    return float(f"{gbps:.3g}")
