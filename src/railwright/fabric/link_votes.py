"""Names the link between switches that failing flows share. Each flow votes for the links of its trace."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from railwright.fabric.flows import Flow, FlowSample, by_pair, keeps_failing
from railwright.fabric.model import Port, PortPair

_BEYOND_CHANCE = 1e-4
# One link of two carries half of a leaf's flows, so even then those that passed once fail far less often.
_LABELS_MATTER = 0.6
# An uplink that loses 2% of its packets would have lost six of these.
_ENOUGH_PROBES = 300
_MOST_APART = 3
_SILENT = "a switch that did not answer"
_FEWEST_EMPTY_BURSTS = 8


class Trace(NamedTuple):
    """A flow's path. On RoCE it is traced with the flow's own addresses and ports."""

    flow: Flow
    hops: Sequence[str | None] = ()  # each router's address, from leaf to leaf; None where none answered
    spine_probes: int = 0  # further probes of the second hop, which cross the first leaf's uplink both ways
    spine_answers: int = 0
    cables: Sequence[str] = ()  # in place of those: the cables between switches, from the routing tables


class LinkSuspect(NamedTuple):
    # "dead" or "lossy". Where loss does not follow the label, "some_connections" if it takes whole ones, and
    # else "any_label". "once" where it did not recur.
    fault: str
    leaves: tuple[str, ...]  # at one end of the link; several where the evidence cannot tell them apart
    far_ends: tuple[str, ...]  # the addresses of the switch at the other end, where it answered
    cables: tuple[str, ...]  # where the link is known by both ends; several as for the leaves
    flows: tuple[Flow, ...]

    @property
    def name(self) -> str:
        sides = " or ".join([*self.leaves, *self.cables]), ", ".join(self.far_ends)
        return " - ".join(filter(None, sides)) or "between the leaves"

    @property
    def certain(self) -> bool:
        """Whether one link is named."""
        ends = len(self.leaves), len(self.far_ends), len(self.cables)
        return self.fault in ("dead", "lossy") and ends in ((1, 1, 0), (0, 0, 1)) and _SILENT not in self.name


class _Place(NamedTuple):
    """The uplinks of a leaf, or one cable."""

    name: str
    is_leaf: bool = True


# The places that could have lost a flow's packets. A leaf comes with the address of the spine on the path.
_Ballot = dict[_Place, str | None]
_Histories = Mapping[Flow, Sequence[FlowSample]]


def locate_links(samples: Iterable[FlowSample], traces: Iterable[Trace] = ()) -> list[LinkSuspect]:
    """Return the suspects. Give each flow's samples in the order in which they were taken."""
    pairs = by_pair(sample for sample in samples if sample.arrived is not None)
    histories = {flow: own for flows in pairs.values() for flow, own in flows.items()}
    failing = [flow for flow, own in histories.items() if keeps_failing(own)]
    suspects = _merged(list(_bad_links(failing, pairs, _Paths(traces))))
    # A pair's retests can hit a named link so often that its loss seems not to follow the label.
    swallowed = _apart_from(suspects, (flow for flows in pairs.values() for flow in _swallowed(flows)))
    suspects += _black_holes(swallowed, histories)
    rest = _apart_from(suspects, failing)
    for leaves, flows in _elected({flow: _leaves_of(flow) for flow in rest}):
        suspects.append(LinkSuspect("any_label", tuple(leaf.name for leaf in leaves), (), (), flows))
    # Congestion can cost a packet, but a burst of which nothing arrived is never discarded.
    empty = (flow for flow, own in histories.items() if any(sample.arrived == 0 for sample in own))
    once = _apart_from(suspects, empty)
    if once:
        shared = set.intersection(*({leaf.name for leaf in _leaves_of(flow)} for flow in once))
        suspects.append(LinkSuspect("once", tuple(sorted(shared)), (), (), once))
    return _by_spine(suspects)


def _by_spine(suspects: Sequence[LinkSuspect]) -> list[LinkSuspect]:
    """Name a spine in place of its links where many of them are bad."""
    groups: defaultdict[object, list[LinkSuspect]] = defaultdict(list)
    for place, suspect in enumerate(suspects):
        groups[suspect.far_ends if len(suspect.far_ends) == 1 else place].append(suspect)
    return [
        suspect
        for group in groups.values()
        for suspect in ([_as_one(group, group[0].far_ends)] if len(group) > _MOST_APART else group)
    ]


def _as_one(suspects: Sequence[LinkSuspect], far_ends: tuple[str, ...] = ()) -> LinkSuspect:
    flows = _in_order(flow for suspect in suspects for flow in suspect.flows)
    return LinkSuspect(min(suspect.fault for suspect in suspects), (), far_ends, (), flows)


def _apart_from(suspects: Sequence[LinkSuspect], flows: Iterable[Flow]) -> tuple[Flow, ...]:
    """Return the flows that no suspect accounts for. Any can have crossed a suspect's unnamed leaf."""
    pairs = _pairs_of(flow for suspect in suspects for flow in suspect.flows)
    named: set[str | None] = {leaf for suspect in suspects for leaf in suspect.leaves}
    named.update(None for pair in pairs for port in pair if port.leaf is None)
    return _in_order(
        flow for flow in flows if flow.pair not in pairs and named.isdisjoint(port.leaf for port in flow.pair)
    )


def _bad_links(
    failing: Iterable[Flow], pairs: Mapping[PortPair, _Histories], paths: "_Paths"
) -> Iterator[LinkSuspect]:
    """Yield the links that win a vote among the flows whose loss follows their label."""
    follows_labels = {pair for pair, flows in pairs.items() if _follows_labels(flows)}
    histories = {flow: pairs[flow.pair][flow] for flow in failing if flow.pair in follows_labels}
    ballots = {flow: paths.ballot(flow, own) for flow, own in histories.items()}
    for places, flows in _elected(ballots):
        # The flows that voted for another link are no evidence of this one.
        rivals = ballots.keys() - flows
        evidence = [
            {flow: own for flow, own in pairs[pair].items() if flow not in rivals}
            for pair in _pairs_of(flows)
        ]
        if not flows[0].label or _is_beyond_chance(evidence, len(pairs)):
            dead = [flow for flow in flows if _is_dead(histories[flow])]
            is_dead = 2 * len(dead) > len(flows)
            telling = (dead if is_dead else flows) if places else ()
            far_ends = paths.far_ends({flow: ballots[flow][places[0]] for flow in telling})
            leaves = tuple(place.name for place in places if place.is_leaf)
            cables = tuple(place.name for place in places if not place.is_leaf)
            yield LinkSuspect("dead" if is_dead else "lossy", leaves, far_ends, cables, flows)


def _swallowed(flows: _Histories) -> list[Flow]:
    """Return a pair's flows with an empty burst, where both waves had one and few bursts arrived in part."""
    arrived = [sample.arrived for own in flows.values() for sample in own if sample.has_failed]
    recurs = any(sample.arrived == 0 for own in flows.values() for sample in own[1:])
    if recurs and any(own[0].arrived == 0 for own in flows.values()) and 2 * arrived.count(0) > len(arrived):
        return [flow for flow, own in flows.items() if any(sample.arrived == 0 for sample in own)]
    return []


def _black_holes(swallowed: Iterable[Flow], histories: _Histories) -> Iterator[LinkSuspect]:
    """Yield the leaves that lose whole connections, though the label does not choose a connection's path.

    Broadcom's adapters pick the UDP source port themselves, and some switches balance each burst anew.
    """
    for leaves, flows in _elected({flow: _leaves_of(flow) for flow in swallowed}):
        empty = sum(sample.arrived == 0 for flow in flows for sample in histories[flow])
        shared_ports = set.intersection(*(set(flow.pair) for flow in flows))
        if empty >= _FEWEST_EMPTY_BURSTS and not shared_ports:
            yield LinkSuspect("some_connections", tuple(leaf.name for leaf in leaves), (), (), flows)


def _merged(suspects: Sequence[LinkSuspect]) -> list[LinkSuspect]:
    """Merge the suspects on unnamed leaves where they are many: each port may have a gateway of its own."""
    unnamed = [suspect for suspect in suspects if suspect.leaves and not any(map(_leaves_of, suspect.flows))]
    if len(unnamed) <= _MOST_APART:
        return list(suspects)
    return [*(suspect for suspect in suspects if suspect not in unnamed), _as_one(unnamed)]


def _pairs_of(flows: Iterable[Flow]) -> set[PortPair]:
    return {flow.pair for flow in flows}


def _is_dead(samples: Sequence[FlowSample]) -> bool:
    return not any(sample.arrived for sample in samples)


def _retests(flows: _Histories, had_failed: bool) -> tuple[int, int]:
    """Return the failures and the samples in the retests of the flows that failed the sweep, or passed it."""
    samples = [
        sample for first, *later in flows.values() if first.has_failed == had_failed for sample in later
    ]
    return sum(sample.has_failed for sample in samples), len(samples)


def _follows_labels(flows: _Histories) -> bool:
    """Return whether only some of a pair's labels lose packets. A bad port, or spraying, hits them all."""
    (failures, samples), (control_failures, controls) = _retests(flows, True), _retests(flows, False)
    has_one_route = not any(flow.label for flow in flows)
    return has_one_route or control_failures * samples < _LABELS_MATTER * failures * controls


def _is_beyond_chance(chosen: Sequence[_Histories], pairs: int) -> bool:
    """Return whether the retests of some of the `pairs` split too unevenly for labels to have played no part.

    Each pair is compared with itself, and Fisher's method joins the chances. The pairs were chosen for their
    splits, so each way to choose as many is another chance.
    """
    surprise = -sum(math.log(_fisher(*_retests(flows, True), *_retests(flows, False))) for flows in chosen)
    if surprise <= (count := len(chosen)):
        return False
    # The chi-squared tail has `count` terms, of which the last is the largest.
    log_bound = math.log(count) + (count - 1) * math.log(surprise) - math.lgamma(count) - surprise
    return log_bound + math.log(math.comb(pairs, count)) < math.log(_BEYOND_CHANCE)


def _fisher(failures: int, samples: int, other_failures: int, others: int) -> float:
    """Return Fisher's exact chance of at least so many failures in the first of two groups."""
    total = failures + other_failures
    ways = (
        math.comb(samples, own) * math.comb(others, total - own)
        for own in range(failures, min(samples, total) + 1)
    )
    return sum(ways) / math.comb(samples + others, total)


def _leaves_of(flow: Flow) -> _Ballot:
    return {_Place(port.leaf): None for port in flow.pair if port.leaf}


class _Paths:
    def __init__(self, traces: Iterable[Trace]) -> None:
        self._traces = {trace.flow: trace for trace in traces}
        self._answering: defaultdict[PortPair, set[int]] = defaultdict(set)  # the hops that ever answered
        self._gateways: dict[Port, str] = {}
        # By source port and spine address, as are the answers.
        self._probes, self._answers = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        for flow, hops, probes, answers, _ in self._traces.values():
            if hops and hops[0]:
                self._gateways[flow.source] = hops[0]
            self._answering[flow.pair].update(place for place, hop in enumerate(hops) if hop)
            if probes and hops[1:] and hops[1]:
                self._probes[flow.source.name, hops[1]] += probes
                self._answers[flow.source.name, hops[1]] += answers

    def _leaf_of(self, port: Port) -> str:
        return port.leaf or self._gateways.get(port) or f"the leaf of {port.name}"

    def ballot(self, flow: Flow, samples: Sequence[FlowSample]) -> _Ballot:
        trace = self._traces.get(flow, Trace(flow))
        if trace.cables:
            return {_Place(cable, False): None for cable in trace.cables}
        if len(hops := trace.hops) < 3:  # no spine shows, as under an overlay
            return _leaves_of(flow)
        links = [
            (_Place(self._leaf_of(flow.source)), hops[1]),
            *(
                (_Place(f"{near or _SILENT} - {far or _SILENT}", False), None)
                for near, far in pairwise(hops[1:-1])
            ),
            (_Place(self._leaf_of(flow.target)), hops[-2]),
        ]
        if _is_dead(samples):
            # The packets are lost after the last hop that answered. A hop that never answers tells nothing.
            last = max((place for place, hop in enumerate(hops) if hop), default=0)
            silent = min((place for place in self._answering[flow.pair] if place > last), default=len(links))
            # A trace that gets through did not take the flow's path.
            return dict(links[last:silent]) or _leaves_of(flow)
        return dict(
            links[:1] if self._uplink_loses(flow, hops[1]) else links[self._uplink_is_clean(flow, hops[1]) :]
        )

    def far_ends(self, spines: Mapping[Flow, str | None]) -> tuple[str, ...]:
        """Return the spines' addresses as one leaf saw them, since a spine may show each leaf another."""
        seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
        lengths = {flow: len(self._traces[flow].hops) for flow, spine in spines.items() if spine}
        shortest = min(lengths.values(), default=0)  # from another pod, each core switch sees another address
        for flow, spine in spines.items():
            if spine and lengths[flow] == shortest:
                seen[self._leaf_of(flow.source)][spine] += 1
        fullest = max(seen.values(), key=lambda counts: (len(counts), counts.total()), default=Counter[str]())
        return tuple(sorted(fullest))

    def _uplink_loses(self, flow: Flow, spine: str | None) -> bool:
        """Compare with the port's other spines, since a switch that limits its answers loses some too."""
        own = flow.source.name, spine or ""
        others = [key for key in self._probes if key[0] == own[0] and key != own]
        probes, answers = (sum(counts[key] for key in others) for counts in (self._probes, self._answers))
        lost = self._probes[own] - self._answers[own]
        return _fisher(lost, self._probes[own], probes - answers, probes) < _BEYOND_CHANCE

    def _uplink_is_clean(self, flow: Flow, spine: str | None) -> bool:
        own = flow.source.name, spine or ""
        return self._answers[own] == self._probes[own] >= _ENOUGH_PROBES


def _elected(ballots: Mapping[Flow, _Ballot]) -> Iterator[tuple[list[_Place], tuple[Flow, ...]]]:
    """Yield the place with the most votes, any that has the very same voters, and those. Then go on."""
    voters: defaultdict[_Place, set[Flow]] = defaultdict(set)
    for flow, ballot in ballots.items():
        for place in ballot:
            voters[place].add(flow)
    while most := max(voters.values(), key=len, default=None):
        yield sorted(place for place, own in voters.items() if own == most), _in_order(most)
        voters = defaultdict(set, {place: own - most for place, own in voters.items() if own - most})
    if blank := [flow for flow, ballot in ballots.items() if not ballot]:
        yield [], _in_order(blank)


def _in_order(flows: Iterable[Flow]) -> tuple[Flow, ...]:
    return tuple(sorted(flows, key=lambda flow: (flow.source.name, flow.target.name, flow.label)))
