"""Locates the faulty ports and leaves from the measurements."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache

from railwright.fabric.contention import Topology
from railwright.fabric.evidence import CERTAIN_SAMPLES, Component, Evidence, Leaf, Segment, leaves_between
from railwright.fabric.intermittent import intermittent_ports
from railwright.fabric.model import Measurement, Observation, Port, Suspect
from railwright.fabric.planning import replay
from railwright.fabric.uplinks import gatherings

# This many ports of one leaf do not all fail by chance.
_WHOLE_LEAF = 5


def locate(ports: Iterable[Port], measurements: Iterable[Measurement]) -> list[Suspect]:
    """Return the suspects, the certain ones first. A port that could not be tested is not a suspect.

    A sample between leaves counts as taken alone only if it is one of the retests that `plan` asked for.
    """
    known = frozenset(ports)
    history = replay(known, [sample for sample in measurements if known.issuperset(sample.pair)])
    evidence = Evidence(history.observations())
    found = suspects_in(evidence, history.topology)
    plain = cache(lambda failures: tuple(Measurement(*sample[:3]) for sample in failures))
    found = [suspect._replace(failures=plain(suspect.failures)) for suspect in found]
    named = {suspect.name for suspect in found}
    slow = [port for shortfall in evidence.marks.shortfalls for port in shortfall.ports]
    return [*found, *_together((port for port in slow if port.name not in named), "slow", ())]


def suspects_in(evidence: Evidence, topology: Topology) -> list[Suspect]:
    doubtful = evidence.maybe_congested_hosts()

    def convicts(sample: Observation, segments: Iterable[Segment]) -> bool:
        hosts = (part.host for part, _ in segments if isinstance(part, Port))
        return sample.rules_out_congestion or (sample.is_near and doubtful.isdisjoint(hosts))

    own = {
        segment: firm
        for segment, failures in evidence.own.items()
        if (firm := [sample for sample in failures if convicts(sample, [segment])])
    }
    counts: Counter[object] = Counter()
    for segment, failures in own.items():
        counts[_witness_key(segment, evidence)] += len(failures)
    faulty = {
        segment: failures
        for segment, failures in own.items()
        if counts[_witness_key(segment, evidence)] >= CERTAIN_SAMPLES
        # The ports of one leaf take turns on its uplinks, and so may get only two retests each.
        or (
            isinstance(segment[0], Port)
            and len(failures) > 1
            and len(evidence.own[segment]) > CERTAIN_SAMPLES
        )
    }
    single = [(sample, [segment]) for segment, samples in own.items() for sample in samples]
    ambiguous = [*(entry for entry in evidence.shared if convicts(*entry)), *single]
    # Once a part is known to be at fault, it accounts for its other direction too.
    culprits = {part for part, _ in faulty}
    ambiguous = [(sample, path) for sample, path in ambiguous if culprits.isdisjoint(end for end, _ in path)]
    unexplained = [sample for sample in evidence.unexplained if culprits.isdisjoint(sample.pair)]
    flaky = _behind_a_flaky_leaf(faulty, evidence)
    found = [
        *_certain({segment: failures for segment, failures in faulty.items() if segment not in flaky}),
        *(suspect for segment in flaky for suspect in _with_its_leaf(segment[0], faulty[segment])),
        *_uncertain(ambiguous, evidence),
        *_from_unexplained(unexplained, evidence, topology),
    ]
    named: dict[str, Suspect] = {}
    for suspect in sorted(found, key=lambda suspect: (not suspect.certain, suspect.name, suspect.fault)):
        named.setdefault(suspect.name, suspect)
    return list(named.values())


def _witness_key(segment: Segment, evidence: Evidence) -> object:
    """Return what a failure counts against: the part, or all rails of a leaf that has passed on none."""
    part = segment[0]
    return part if isinstance(part, Port) or evidence.has_passed_on_a_rail(segment) else part.name


def _behind_a_flaky_leaf(faulty: dict[Segment, list[Observation]], evidence: Evidence) -> list[Segment]:
    """Return the ports that failed only across leaves, and whose other direction comes and goes there too."""
    across = Counter(
        port
        for sample in evidence.unexplained
        if sample.rules_out_congestion and leaves_between(*sample.pair)
        for port in sample.pair
    )
    return [
        (part, direction)
        for (part, direction), failures in faulty.items()
        if isinstance(part, Port) and across[part] > 1 and not any(sample.is_near for sample in failures)
    ]


def _with_its_leaf(port: Component, failures: Iterable[Observation]) -> Iterator[Suspect]:
    leaves = [Leaf(port.leaf, port.rail)] if isinstance(port, Port) and port.leaf is not None else []
    return _together([port, *leaves], "intermittent", failures)


def _kind(part: Component) -> str:
    return "port" if isinstance(part, Port) else "leaf"


def _fault(failures: Sequence[Observation]) -> str:
    return "dead" if 2 * sum(not sample.gbps for sample in failures) > len(failures) else "slow"


def _in_order(failures: Iterable[Observation]) -> tuple[Observation, ...]:
    return tuple(sorted(failures, key=lambda sample: (sample.source.name, sample.target.name, sample.gbps)))


def _certain(faulty: dict[Segment, list[Observation]]) -> Iterator[Suspect]:
    """Yield the certain suspects. A leaf that carries several rails is one suspect."""
    by_name: defaultdict[tuple[str, str], list[Segment]] = defaultdict(list)
    for part, direction in faulty:
        by_name[_kind(part), part.name].append((part, direction))
    for (kind, name), segments in by_name.items():
        failures = _in_order(sample for segment in segments for sample in faulty[segment])
        ways = {direction for _, direction in segments}
        direction = "both" if len(ways) > 1 else min(ways)
        yield Suspect(kind, name, True, _fault(failures), direction, (name,), failures)


def _groups(
    links: Iterable[tuple[Observation, Collection[Component]]],
) -> Iterator[tuple[set[Component], list[Observation]]]:
    """Yield the sets of components that failures connect, each with its failures."""
    ties: defaultdict[Component, list[tuple[Observation, Collection[Component]]]] = defaultdict(list)
    for link in links:
        for part in link[1]:
            ties[part].append(link)
    while ties:
        parts, failures, frontier = set(), {}, [next(iter(ties))]
        while frontier:
            parts.add(part := frontier.pop())
            for link in ties.pop(part, ()):
                failures[id(link)] = link[0]
                frontier += [other for other in link[1] if other in ties]
        yield parts, list(failures.values())


def _together(parts: Iterable[Component], fault: str, failures: Iterable[Observation]) -> Iterator[Suspect]:
    kinds, ordered = {part.name: _kind(part) for part in parts}, _in_order(failures)
    group = tuple(sorted(kinds))
    return (Suspect(kinds[name], name, False, fault, "both", group, ordered) for name in group)


def _uncertain(
    ambiguous: Sequence[tuple[Observation, list[Segment]]], evidence: Evidence
) -> Iterator[Suspect]:
    counts = Counter(_witness_key(segment, evidence) for _, segments in ambiguous for segment in segments)

    def recurs(segment: Segment) -> bool:
        # Congestion can leave a healthy leaf unproven until its last retest, which noise may then spoil.
        least = CERTAIN_SAMPLES if isinstance(segment[0], Leaf) else 2
        return counts[_witness_key(segment, evidence)] >= least

    links = ((sample, [part for part, _ in filter(recurs, segments)]) for sample, segments in ambiguous)
    for parts, failures in _groups(links):
        leaves = [part for part in parts if isinstance(part, Leaf)]
        if len(leaves) == 1 and len(parts) > _WHOLE_LEAF and parts == {*leaves, *evidence.members[leaves[0]]}:
            name = leaves[0].name
            yield Suspect("leaf", name, True, _fault(failures), "both", (name,), _in_order(failures))
        else:
            yield from _together(parts, _fault(failures), failures)


def _from_unexplained(
    failures: Sequence[Observation], evidence: Evidence, topology: Topology
) -> Iterator[Suspect]:
    """Yield suspects for failures between proven components: an intermittent port or a bad path."""
    named = set[Port]()
    for ports, is_certain, own in intermittent_ports(failures, evidence, topology):
        named.update(ports)
        for suspect in _together(ports, "intermittent", own):
            yield suspect._replace(certain=is_certain)
    failures = [sample for sample in failures if named.isdisjoint(sample.pair)]
    gathered = set[int]()
    for leaves, members, own in gatherings(failures, evidence, topology):
        gathered.update(map(id, own))
        if len(leaves) == len(members) == 1 == len(evidence.members[Leaf(leaves[0], members[0].rail)]):
            yield from _with_its_leaf(members[0], own)
        else:
            yield from _together([Leaf(name, members[0].rail) for name in leaves] or members, "path", own)
    yield from _lasting([sample for sample in failures if id(sample) not in gathered], evidence)


def _lasting(failures: Sequence[Observation], evidence: Evidence) -> Iterator[Suspect]:
    """Yield suspects for the pairs that fail alone every time, though each port passes with others."""
    alone = (sample for sample in failures if sample.rules_out_congestion or sample.is_slow_alone)
    firm = [sample for sample in alone if sample.pair not in evidence.passed]
    failed = Counter(sample.pair for sample in firm)
    ways = {way for way, count in failed.items() if count >= evidence.lasting_samples(way)}
    crossings = Counter(leaf.name for way in ways for leaf, _ in leaves_between(*way))

    def held_by(sample: Observation) -> list[Component]:
        """Return the leaf that most failing pairs cross, as with one bad uplink, or else both ports."""
        leaves = [leaf for leaf, _ in leaves_between(*sample.pair)]
        most = max((crossings[leaf.name] for leaf in leaves), default=0)
        return [leaf for leaf in leaves if crossings[leaf.name] == most] or [sample.source, sample.target]

    for parts, own in _groups((sample, held_by(sample)) for sample in firm if sample.pair in ways):
        yield from _together(parts, "path", own)
