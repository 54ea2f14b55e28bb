"""Plans the next wave from the ports and the measurements so far."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from railwright.fabric.contention import Topology
from railwright.fabric.evidence import Evidence
from railwright.fabric.model import Measurement, Observation, Port, PortPair, Round
from railwright.fabric.pairing import first_wave
from railwright.fabric.retesting import ROUNDS, retests

RETEST_WAVES = 2

# Measurements that may have been taken at the same time.
_Batch = tuple[Measurement, ...]


class History(NamedTuple):
    topology: Topology
    batches: tuple[_Batch, ...]
    next_wave: list[Round]

    def observations(self) -> list[Observation]:
        return [sample for batch in self.batches for sample in _observe(self.topology, batch)]


def plan(ports: Iterable[Port], measurements: Iterable[Measurement]) -> list[Round]:
    """Return the next wave's rounds, or [] when done. Measure each pair in both directions.

    Give the same ports each time, and the measurements in the order in which they were taken. Those of
    `all_pairs` may take the place of the first wave's.
    """
    known = frozenset(ports)
    history = replay(known, [sample for sample in measurements if known.issuperset(sample.pair)])
    return [list(pairs) for pairs in history.next_wave]


def replay(ports: frozenset[Port], measurements: Sequence[Measurement]) -> History:
    """Sort the measurements into the waves that asked for them, since the caller keeps no plan."""
    topology, wave = _topology(ports), _wave_after(ports, ())
    rounds, unread = _split(wave, measurements)
    opening = [sample for pairs in rounds for sample in pairs]
    if count := _all_pairs_taken(topology, opening, measurements):
        opening, unread = list(measurements[:count]), list(measurements[count:])
    elif not _is_measured(wave, rounds):
        return History(topology, (tuple(measurements),), wave)
    batches, wave, is_in_order = [tuple(opening)], [], True
    for _ in range(RETEST_WAVES):
        retest = _wave_after(ports, tuple(batches))
        rounds, later = _split(retest, unread)
        if not _is_measured(retest, rounds):
            wave = retest
            break
        is_in_order &= later == unread[len(unread) - len(later) :]
        batches, unread = [*batches, *map(tuple, rounds)], later
    if is_in_order and not (wave and unread):
        return History(topology, (*batches, tuple(unread)), wave)
    return History(topology, _without_order(topology, measurements), wave)


def _without_order(topology: Topology, measurements: Sequence[Measurement]) -> tuple[_Batch, ...]:
    """Return the batches of samples that are not in the order of the waves.

    Those beyond the first wave are retests, if no more of them cross a leaf than the retests would send.
    """
    slowest_first = sorted(measurements, key=lambda sample: sample.gbps or 0)
    rounds, later = _split(first_wave(topology.rails), slowest_first)
    crossings = Counter(own for sample in later for own in set(topology.uplinks_between(*sample.pair)))
    if max(crossings.values(), default=0) > 2 * ROUNDS * RETEST_WAVES:
        return (tuple(measurements),)
    return tuple(sample for pairs in rounds for sample in pairs), *((sample,) for sample in later)


def _split(
    wave: Sequence[Round], measurements: Iterable[Measurement]
) -> tuple[list[list[Measurement]], list[Measurement]]:
    """Return the measurements of each round of a wave, and the others."""
    due: defaultdict[PortPair, list[int]] = defaultdict(list)
    for number in reversed(range(len(wave))):
        for one, other in wave[number]:
            due[one, other].append(number)
            due[other, one].append(number)
    rounds: list[list[Measurement]] = [[] for _ in wave]
    others: list[Measurement] = []
    for sample in measurements:
        numbers = due.get(sample.pair)
        (rounds[numbers.pop()] if numbers else others).append(sample)
    return rounds, others


def _is_measured(wave: Sequence[Round], rounds: Sequence[Sequence[Measurement]]) -> bool:
    """Return whether at least half of a wave's samples are there."""
    return sum(map(len, rounds)) >= sum(map(len, wave)) > 0


def _all_pairs_taken(
    topology: Topology, first: Sequence[Measurement], measurements: Sequence[Measurement]
) -> int:
    """Return the number of samples of all pairs if the measurements begin with those, and else 0."""
    hosts = (Counter(port.host for port in rail) for rail in topology.rails)
    count = sum(own.total() ** 2 - sum(ports**2 for ports in own.values()) for own in hosts)
    if len(measurements) < count or set(measurements[: len(first)]) == set(first):
        return 0
    return count if len({sample.pair for sample in measurements[:count]}) == count else 0


_topology = lru_cache(maxsize=1)(Topology)
# Each call replays the first wave and the rounds of the retests.
_observe = lru_cache(maxsize=2 + RETEST_WAVES * ROUNDS)(Topology.observe)


@lru_cache(maxsize=1 + RETEST_WAVES)
def _wave_after(ports: frozenset[Port], batches: tuple[_Batch, ...]) -> list[Round]:
    topology = _topology(ports)
    if not batches:
        return first_wave(topology.rails)
    return retests(topology, Evidence(History(topology, batches, []).observations()))
