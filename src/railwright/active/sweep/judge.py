"""Findings from the path sweep, and the failures of other tests that a bad spine link explains."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import product

from railwright.active.rdma.samples import end_of
from railwright.active.rdma.suspects import name_of
from railwright.active.run_faults import crashes_in
from railwright.active.sweep.stored import SWEEP, ends_of, samples_in, traces_in
from railwright.fabric import Flow, LinkSuspect, Port, locate_links
from railwright.fabric.ring import End, Pair
from railwright.hostranges import fold
from railwright.node.checks.core import FAILS_OR_WARNS, Check, Problem
from railwright.node.checks.finding import HANDS, Finding, Part
from railwright.node.probe.sweep.traceroute import FIRST_SOURCE_PORT
from railwright.store.run import RunFolder

SPINE_LINK = Check(
    "fabric.spine_link",
    "Switches hash each connection onto one path, so one bad link between them hangs or slows a few "
    "connections of every large job. It fails where the same flows lose packets again or whole connections "
    "keep being lost, and warns where other loss does not follow the flow label or does not recur.",
    "Take the link out of routing, and jobs go round it. Then see the error and drop counters at both of its "
    "ends, and clean or replace its cable or optics.",
    (HANDS,),
    FAILS_OR_WARNS,
)
CHECKS = (SPINE_LINK,)

_Reach = tuple[str, object]
_MOST_LISTED = 16
_LOOK_AT_UPLINKS = "See the error and drop counters of the leaves' uplinks, and of the spines' ports."
_FIND_THE_LINK = (
    "Ask the leaf which uplink it hashes a listed flow onto, by its addresses and UDP ports (the destination "
    "is 4791), or see which uplink's error and drop counters grow. Take that link out of routing."
)


class SweepAnalyzer:
    def __init__(self, run: RunFolder, ports: Mapping[End, Port]) -> None:
        stored, self._retested = SWEEP.read(run), run.description.get("retest")
        self._ways = [way for way in (stored["ways"] if stored else ()) if ports.keys() >= set(ends_of(way))]
        self._ports, self._of_host = ports, defaultdict[str, list[Port | None]](list)
        for port in ports.values():
            self._of_host[port.host].append(port)
        suspects = locate_links(
            (sample for way in self._ways for sample in samples_in(way, ports)),
            (trace for way in self._ways for trace in traces_in(way, ports)),
        )
        doubtful = {ends_of(way) for way in self._ways if way.get("is_doubtful")}
        # The bandwidth test has named the ports that are at fault.
        self._suspects = [
            suspect
            for suspect in suspects
            if _is_beyond_the_ports(suspect)
            or any(tuple(map(end_of, flow.pair)) not in doubtful for flow in suspect.flows)
        ]
        self._explained: defaultdict[int, set[Pair]] = defaultdict(set)  # by the suspect's place in the list
        self._crossing: dict[_Reach, int] = {}
        for place, suspect in enumerate(self._suspects):
            for key in _reach_of(suspect) if _is_fault(suspect) else ():
                self._crossing.setdefault(key, place)

    def explains(self, pair: Pair) -> bool:
        """Return whether a pair that failed another test may have crossed a bad link, and note that.

        An end without a port stands for all rails of its host.
        """
        ways = product(*(self._of_host[end.host] if not end.port else [self._ports.get(end)] for end in pair))
        places = [
            self._crossing[key]
            for one, other in ways
            if one and other and (one.leaf is None or one.leaf != other.leaf)
            for key in (("leaf", one.leaf), ("leaf", other.leaf), ("rail", one.rail))
            if key in self._crossing
        ]
        if places:
            self._explained[min(places)].add(pair)
        return bool(places)

    def findings(self, hosts_named: Collection[str]) -> Iterator[Finding]:
        """Call this last. `hosts_named` were lost or out of reach, which other findings say."""
        for place, suspect in enumerate(self._suspects):
            yield self._finding(suspect, self._explained[place])
        yield from crashes_in(None, [way for way in self._ways if "untested" in way or "untraced" in way][:1])
        # A retest reports nothing of its partners, so their loss must show here.
        reported = set(hosts_named).intersection(self._retested or hosts_named)
        untested = [
            way
            for way in self._ways
            if "untested" in way
            and not way.get("is_doubtful")
            and all(end.host not in reported for end in ends_of(way))
        ]
        if untested:
            hosts = sorted({end.host for way in untested for end in ends_of(way)})
            summary = f"The paths between some leaves were not swept: {untested[0]['untested']['detail']}"
            problem = Problem(summary, {"hosts": hosts}, "unknown", "Run again.")
            yield SPINE_LINK.finding(None, Part("hosts", fold(hosts)), problem)
        elif not self._suspects:
            swept = (self._ports[way["source"]] for way in self._ways if "untested" not in way)
            for name in sorted({port.leaf or str(port.rail) for port in swept}):
                yield SPINE_LINK.finding(None, Part("leaf", name), None)

    def _finding(self, suspect: LinkSuspect, explained: Collection[Pair]) -> Finding:
        flows = suspect.flows
        knows_ports = bool(flows[0].label) and suspect.fault not in ("some_connections", "any_label")
        evidence = {
            "fault": suspect.fault,
            "certain": suspect.certain,
            "on_infiniband": not flows[0].label,
            "hosts": sorted({port.host for flow in flows for port in flow.pair}),
            "leaves": list(suspect.leaves),
            "far_ends": list(suspect.far_ends),
            "cables": list(suspect.cables),
            "flows": [_as_evidence(flow, knows_ports) for flow in flows[:_MOST_LISTED]],
            "failed_pairs": sorted(" - ".join(map(name_of, pair)) for pair in explained),
        }
        example = f"{flows[0].source.name} to {flows[0].target.name}"
        example += f" from UDP port {FIRST_SOURCE_PORT + flows[0].label}" if knows_ports else ""
        count = f"{len(flows)} flows, such as {example}" if flows[1:] else f"the flow from {example}"
        summary, fix = _told(suspect, count, self._why_untraced(suspect))
        status = "fail" if _is_fault(suspect) else "warn"
        part = Part("link" if suspect.far_ends or suspect.cables else "leaf", suspect.name)
        needs = None if _is_fault(suspect) else ()
        return SPINE_LINK.finding(None, part, Problem(summary, evidence, status, fix, needs))

    def _why_untraced(self, suspect: LinkSuspect) -> str:
        sources = {end_of(flow.source) for flow in suspect.flows}
        errors = (
            way["untraced"]["detail"] for way in self._ways if "untraced" in way and way["source"] in sources
        )
        if any(not port.leaf for flow in suspect.flows for port in flow.pair):
            return next(errors, "their traces share no link, and railwright_leaves does not name the leaves")
        return next(errors, "their traces show no switch beyond the leaf")


def _as_evidence(flow: Flow, knows_port: bool) -> dict[str, object]:
    ports = (
        {"flow_label": flow.label, "udp_source_port": FIRST_SOURCE_PORT + flow.label} if knows_port else {}
    )
    return {"source": flow.source.name, "target": flow.target.name, **ports}


def _is_beyond_the_ports(suspect: LinkSuspect) -> bool:
    """Return whether no port explains a loss. A bad port fails all labels, and a bond's bad member some."""
    shared = set.intersection(*(set(flow.pair) for flow in suspect.flows))
    return suspect.certain or (suspect.fault in ("dead", "lossy") and not shared)


def _is_fault(suspect: LinkSuspect) -> bool:
    return suspect.fault in ("dead", "lossy", "some_connections")


def _reach_of(suspect: LinkSuspect) -> set[_Reach]:
    """Return the leaves whose traffic may cross a bad link or, where those are not known, the rails."""
    ends = [port for flow in suspect.flows for port in flow.pair]
    leaves: set[_Reach] = {("leaf", port.leaf) for port in ends if port.leaf in suspect.leaves}
    return leaves or {("rail", port.rail) for port in ends}


def _told(suspect: LinkSuspect, flows: str, why_untraced: str) -> tuple[str, str | None]:
    """Return a suspect's summary, and its fix where that is not the check's own."""
    if suspect.fault == "once":
        return f"Nothing arrived in one burst of {flows}. The loss was not seen again", _LOOK_AT_UPLINKS
    if suspect.fault == "some_connections":
        return (
            f"Some connections between leaves carry nothing, in {flows}. The link cannot be told, since the "
            "flow label does not choose the path with these adapters or switches",
            _LOOK_AT_UPLINKS,
        )
    if suspect.fault == "any_label":
        return (
            f"Packets are lost between leaves whatever the flow label, in {flows}. The link cannot be told: "
            "the adapters ignore the label, the switches spray packets or route adaptively, or the loss "
            "is on a port or on all uplinks",
            _LOOK_AT_UPLINKS,
        )
    what = "drops every packet of" if suspect.fault == "dead" else "loses packets of"
    summary = f"A link between the switches {what} {flows}"
    if suspect.certain:
        far_end = (
            f". It joins {suspect.leaves[0]} and the switch that answers as {suspect.far_ends[0]}"
            if suspect.leaves
            else ""
        )
        return summary + far_end, None
    if suspect.far_ends and not (suspect.leaves or suspect.cables):
        fix = "Take that switch out of routing, and see its log, its routes and its drop counters."
        return f"The spine that answers as {suspect.name} {what} {flows}, on its links to many leaves", fix
    if suspect.far_ends or suspect.cables:
        caveat = "" if suspect.flows[0].label else ", or, under adaptive routing, another"
        return f"{summary}. It is one or more of those named{caveat}", _LOOK_AT_UPLINKS
    fix = _FIND_THE_LINK if suspect.flows[0].label else _LOOK_AT_UPLINKS
    return f"{summary}. Which one cannot be told: {why_untraced}", fix
