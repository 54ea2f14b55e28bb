"""Plans the path sweep: flows with many labels between leaves, which switches hash onto all their paths."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from railwright.fabric.model import Port, PortPair
from railwright.fabric.pairing import by_rail

# All of them miss one given uplink of 64 once in 3,000 sweeps.
FLOWS_A_LEAF = 512
# Where leaves are not known, each is taken to have at least this many ports.
_USUAL_LEAF = 16
_PAIRS_A_LEAF = 4  # on each rail, so that one port's fault cannot pass for the leaf's
_RETESTED, _REPEATS, _TRACED_CONTROLS = 8, 8, 4
_MOST_RETESTED_PAIRS = 1024


class Flow(NamedTuple):
    source: Port
    target: Port
    label: int  # on RoCE from 1 to 16,383, which sets the UDP source port; 0 on InfiniBand

    @property
    def pair(self) -> PortPair:
        return self.source, self.target


class FlowSample(NamedTuple):
    """A short burst of a flow, sent once with no retransmission."""

    flow: Flow
    sent: int  # packets
    arrived: int | None  # None if it could not be tried

    @property
    def has_failed(self) -> bool:
        return self.arrived is not None and self.arrived < self.sent


def plan_flows(
    ports: Iterable[Port], samples: Sequence[FlowSample], flows_a_leaf: int = FLOWS_A_LEAF
) -> list[Flow]:
    """Return the flows of the next wave, or [] when done. Take one sample for each entry."""
    if samples:
        return retests(samples)
    pairs = sweep_pairs(ports, flows_a_leaf).items()
    return [Flow(*way, label) for pair, labels in pairs for way in (pair, pair[::-1]) for label in labels]


def sweep_pairs(
    ports: Iterable[Port], flows_a_leaf: int, doubtful: Collection[Port] = ()
) -> dict[PortPair, range]:
    """Return the pairs to sweep, each with its labels. A `doubtful` port is used only for want of others."""
    planned: dict[PortPair, range] = {}
    between_leaves: list[PortPair] = []
    for number, rail in enumerate(by_rail(ports)):
        leaves: defaultdict[str | None, list[Port]] = defaultdict(list)
        for port in rail:
            leaves[port.leaf].append(port)
        unplaced = [port for port in leaves.pop(None, ()) if port not in doubtful]
        for pair in (far_apart := _far_apart(unplaced)):
            planned[pair] = _labels(flows_a_leaf, min(len(far_apart), _USUAL_LEAF))
        usable = [[port for port in leaf if port not in doubtful] or leaf for leaf in leaves.values()]
        between_leaves += dict.fromkeys(_around_the_ring(usable, number))
    pairs_of = Counter(port.leaf for pair in between_leaves for port in pair)
    for pair in between_leaves:
        planned[pair] = _labels(flows_a_leaf, min(pairs_of[port.leaf] for port in pair))
    return {pair: labels for pair, labels in planned.items() if labels and pair[0].host != pair[1].host}


def _labels(flows: int, pairs: int) -> range:
    return range(1, 1 + math.ceil(flows / pairs))


def _far_apart(ports: Sequence[Port]) -> list[PortPair]:
    """Pair the first half of the hosts with the second, since hosts with adjacent names share a leaf."""
    first, second = ports[: len(ports) // 2], list(ports[len(ports) // 2 :])
    random.Random(len(ports)).shuffle(second)
    return [(first[place % len(first)], port) for place, port in enumerate(second if first else ())]


def _around_the_ring(leaves: Sequence[Sequence[Port]], rail_number: int) -> Iterator[PortPair]:
    """Pair each leaf with two others, so that the one with a bad link is the one that failures share.

    One is the next by name. The other is any, since in three tiers only flows between pods cross the core.
    """
    couples = [leaves[first : first + 2] for first in range(0, len(leaves), 2)]
    random.Random(rail_number).shuffle(couples)
    leaves = [leaf for couple in couples for leaf in couple]
    neighbours = list(zip(leaves, [*leaves[1:], *leaves[:1]], strict=True))[: len(leaves) - (len(leaves) < 3)]
    count = _PAIRS_A_LEAF // min(2, len(neighbours) or 1)
    for leaf, other in neighbours:
        for turn in range(first := rail_number * _PAIRS_A_LEAF, first + count):
            yield leaf[turn % len(leaf)], other[(turn + count) % len(other)]


def by_pair(samples: Iterable[FlowSample]) -> dict[PortPair, dict[Flow, list[FlowSample]]]:
    """Return each flow's samples in their order, for the directions in which any sample failed."""
    grouped: defaultdict[PortPair, dict[Flow, list[FlowSample]]] = defaultdict(dict)
    failing = set()
    for sample in samples:
        grouped[sample.flow.pair].setdefault(sample.flow, []).append(sample)
        if sample.has_failed:
            failing.add(sample.flow.pair)
    return {pair: flows for pair, flows in grouped.items() if pair in failing}


def worth_retesting(samples: Sequence[FlowSample]) -> list[FlowSample]:
    """Return one pair's worst few samples of the sweep, and as many that passed. With no failure, none."""
    failed = sorted(
        (sample for sample in samples if sample.has_failed), key=lambda sample: bool(sample.arrived)
    )
    controls = [sample for sample in samples if sample.arrived == sample.sent]
    return [*failed[:_RETESTED], *controls[:_RETESTED]] if failed else []


def retests(samples: Iterable[FlowSample]) -> list[Flow]:
    """Repeat the failed flows with their labels, beside flows of the same pair that passed."""
    pairs = by_pair(samples).values()
    if any(own[1:] for flows in pairs for own in flows.values()):
        return []
    chosen = [worth_retesting([own[0] for own in flows.values()]) for flows in pairs]
    chosen.sort(key=lambda own: (bool(own[0].arrived), -sum(sample.has_failed for sample in own)))
    return [sample.flow for own in chosen[:_MOST_RETESTED_PAIRS] for sample in own * _REPEATS]


def keeps_failing(samples: Sequence[FlowSample]) -> bool:
    """Return whether a flow failed in the sweep and again in its retest."""
    return samples[0].has_failed and any(sample.has_failed for sample in samples[1:])


def flows_to_trace(samples: Iterable[FlowSample]) -> list[Flow]:
    """Return the flows that keep failing, and for comparison a few of the same pairs that never failed."""
    wanted = []
    for flows in by_pair(samples).values():
        if failing := [flow for flow, own in flows.items() if keeps_failing(own)]:
            sound = [
                flow for flow, own in flows.items() if own[1:] and not any(one.has_failed for one in own)
            ]
            wanted += [*failing, *sound[:_TRACED_CONTROLS]]
            if (first := failing[0]).target.leaf is None:  # the first hop of the way back names that leaf
                wanted.append(Flow(first.target, first.source, first.label))
    return list(dict.fromkeys(wanted))
