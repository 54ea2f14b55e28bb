"""Which leaves load each other in a round. A leaf is in one group, with partners for all its ports."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from railwright.active.congestion.trials import Group, LoadedPort, LoadTest, Trial
from railwright.active.congestion.uplink_sums import Leaf, Sums
from railwright.node.probe.congestion.probes import uplink_load

# A leaf that carries this share of its load needs no further partner.
_FULL_SHARE = 0.9
_TRIALS = 3
# A leaf that falls short gets one more. In this many, the partners are chosen for its sake.
_OWN_TRIALS = 2
_BRANCHES = 4


def loadable_ports(leaves: Iterable[Leaf]) -> dict[str, int]:
    """Return how many ports of each leaf have a partner on their rail at another leaf."""
    rails = {leaf.name: Counter(port.rail for port in leaf.ports) for leaf in leaves}
    totals = Counter(rail for own in rails.values() for rail in own.elements())
    return {
        name: sum(min(count, totals[rail] - count) for rail, count in own.items())
        for name, own in rails.items()
    }


def next_round(ports: Sequence[LoadedPort], trials: Sequence[Trial]) -> list[Group]:
    sums = Sums(ports, trials)
    loadable = loadable_ports(sums.leaves.values())
    missing = {
        name: _missing_trials(sums, sums.leaves[name], count) for name, count in loadable.items() if count
    }
    wanted, free, groups = set(filter(missing.get, missing)), sorted(missing), []
    for name in sorted(wanted, key=lambda name: (-missing[name], -loadable[name], name)):
        if name not in free:
            continue
        leaf, place = sums.leaves[name], free.index(name)
        met = Counter(partner for sample in leaf.samples for partner in sample.partners)
        # Among equals the next by name comes first, which is likely to share the leaf's spines.
        others = free[place + 1 :] + free[:place]
        others.sort(key=lambda other: (other in sums.shortfalls, met[other], other not in wanted))
        group = _paired(leaf, (sums.leaves[other] for other in others))
        if len(group) == 2 * loadable[name]:
            groups.append(group)
            taken = {port.leaf for port in group}
            free = [other for other in free if other not in taken]
    return groups


def _missing_trials(sums: Sums, leaf: Leaf, loadable: int) -> int:
    full = [sample for sample in leaf.samples if sample.ports >= loadable]
    if leaf.name not in sums.shortfalls:
        return 0 if full and leaf.share >= _FULL_SHARE else max(0, _TRIALS - len(full))
    own = sum(sample.trial.ports[0].leaf == leaf.name for sample in full)
    return max(0, _TRIALS + 1 - len(full), _OWN_TRIALS - own)


def _paired(leaf: Leaf, others: Iterable[Leaf]) -> Group:
    """Return each port of a leaf that finds a partner on its rail, followed by that partner."""
    unpaired: dict[str, list[LoadedPort]] = {}
    for port in reversed(leaf.ports):
        unpaired.setdefault(port.rail, []).append(port)
    group: Group = []
    for other in others:
        for partner in other.ports:
            if unpaired.get(partner.rail):
                group += unpaired[partner.rail].pop(), partner
        if len(group) == 2 * len(leaf.ports):
            break
    return group


def _tree(group: Group) -> Iterator[tuple[int, int]]:
    """Yield the pairs first, since a port sends to its first peer. No link may stay within a host."""
    firsts = range(0, len(group), 2)
    yield from ((first, first + 1) for first in firsts)
    for number, first in enumerate(firsts[1:]):
        parent = firsts[number // _BRANCHES]
        yield parent + (group[parent].host == group[first].host), first


UPLINK_TEST = LoadTest("uplinks", uplink_load, next_round, _tree)
