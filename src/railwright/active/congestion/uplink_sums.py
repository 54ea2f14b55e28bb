"""What each leaf's uplinks carried, and what they should have.

A trial's ports come in pairs of different leaves. A sum is bounded by the leaves at both ends and by hash
collisions, so a leaf is judged by its best sum with any partners.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from railwright.active.congestion.trials import LoadedPort, Trial

OUT, IN = 0, 1
# With half its uplinks a leaf carries 50 to 55% of either figure. Where pauses hold up whole ports, hash
# collisions alone can bring a healthy leaf down to 75% of its uplinks' capacity, and to 60% in a rare trial.
OF_PEERS, OF_DESIGN = 0.75, 0.6
# Loads, sizes and speeds count as alike within this ratio.
ALIKE = 0.8


@dataclass
class Sample:
    """One leaf in one trial."""

    trial: Trial
    ports: int = 0
    gbps: list[float] = field(default_factory=lambda: [0.0, 0.0])  # out and in
    # What the pairs with each other leaf would carry with nothing in their way.
    partners: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def offered_gbps(self) -> float:
        return sum(self.partners.values())


class Threshold(NamedTuple):
    gbps: float
    usual_gbps: float
    source: str


@dataclass
class Leaf:
    name: str
    ports: list[LoadedPort] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)

    @cached_property
    def fullest(self) -> Sample:
        return max(self.samples, key=lambda sample: sample.offered_gbps)

    @cached_property
    def offered_gbps(self) -> float:
        return self.fullest.offered_gbps

    @cached_property
    def best_gbps(self) -> list[float]:
        return [max(sample.gbps[way] for sample in self.samples) for way in (OUT, IN)]

    @property
    def share(self) -> float:
        """The part of the offered load that the leaf carried in its slower direction."""
        return min(self.best_gbps) / self.offered_gbps

    @cached_property
    def host_gbps(self) -> float:
        """The speed of the leaf's ports in the run. The leaf may have more."""
        return sum(port.gbps for port in self.ports)

    @cached_property
    def oversubscription(self) -> float | None:
        return max(filter(None, (port.oversubscription for port in self.ports)), default=None)

    @property
    def is_infiniband(self) -> bool:
        return bool(self.fullest.trial.results[0].get("is_infiniband"))

    @cached_property
    def design(self) -> tuple[str, float | None, bool]:
        return self.ports[0].fabric, self.oversubscription, self.is_infiniband

    def is_like(self, other: "Leaf") -> bool:
        figures = [(len(leaf.ports), leaf.host_gbps, leaf.offered_gbps) for leaf in (self, other)]
        return all(min(pair) >= ALIKE * max(pair) for pair in zip(*figures, strict=True))


class Shortfall(NamedTuple):
    ways: list[int]
    threshold: Threshold  # of the first of the ways
    rivals: list[str]  # the partners that may be the cause instead


class Sums:
    def __init__(self, ports: Iterable[LoadedPort], trials: Iterable[Trial]) -> None:
        self.leaves: dict[str, Leaf] = {}
        for port in ports:
            if port.leaf is not None:
                self.leaves.setdefault(port.leaf, Leaf(port.leaf)).ports.append(port)
        for trial in trials:
            for name, sample in _samples(trial).items() if trial.is_whole else ():
                if name in self.leaves:
                    self.leaves[name].samples.append(sample)
        self.measured = [leaf for leaf in self.leaves.values() if leaf.samples]
        self._missed = {leaf.name: self._missed_thresholds(leaf) for leaf in self.measured}
        self.shortfalls = {
            leaf.name: self._shortfall(leaf) for leaf in self.measured if self._missed[leaf.name]
        }

    def is_comparable(self, leaf: Leaf) -> bool:
        """Return whether anything shows that a leaf's sum is as designed."""
        if leaf.oversubscription or leaf.share >= OF_DESIGN:
            return True
        return any(
            leaf.is_like(other) or (other.host_gbps > leaf.host_gbps and leaf.share >= OF_PEERS * other.share)
            for other in self._independent_of(leaf)
        )

    def _independent_of(self, leaf: Leaf) -> Iterator[Leaf]:
        """Yield the leaves of the same design that were loaded without this one."""
        for other in self.measured:
            is_comparable = other is not leaf and other.design == leaf.design
            if is_comparable and any(leaf.name not in sample.partners for sample in other.samples):
                yield other

    def _threshold(self, leaf: Leaf, peers: Sequence[Leaf], way: int) -> Threshold:
        thresholds = [Threshold(0, 0, "")]
        if leaf.oversubscription:
            designed = min(leaf.offered_gbps, leaf.host_gbps / leaf.oversubscription)
            thresholds.append(Threshold(OF_DESIGN * designed, designed, "inventory"))
        if peers:
            sums = sorted(
                peer.best_gbps[way] * min(1, leaf.offered_gbps / peer.offered_gbps) for peer in peers
            )
            # The upper quartile, so that many weak leaves do not set the standard.
            usual = sums[3 * len(sums) // 4]
            thresholds.append(Threshold(OF_PEERS * usual, usual, "like_hosts"))
        return max(thresholds)

    def _missed_thresholds(self, leaf: Leaf) -> dict[int, Threshold]:
        peers = list(filter(leaf.is_like, self._independent_of(leaf)))
        thresholds = {way: self._threshold(leaf, peers, way) for way in (OUT, IN)}
        missed = {way: least for way, least in thresholds.items() if leaf.best_gbps[way] < least.gbps}
        # InfiniBand routes by destination, so the flows into a leaf can collide alike with every partner.
        return {} if leaf.is_infiniband and missed != thresholds else missed

    def _shortfall(self, leaf: Leaf) -> Shortfall:
        missed = self._missed[leaf.name]
        is_certain = any(
            self._proven_gbps(sample, 1 - way) >= max(threshold.gbps, leaf.best_gbps[way] / ALIKE)
            for way, threshold in missed.items()
            for sample in leaf.samples
        )
        return Shortfall(
            list(missed), missed[min(missed)], [] if is_certain else sorted(leaf.fullest.partners)
        )

    def _proven_gbps(self, sample: Sample, way: int) -> float:
        """Return what a sample's sound partners have shown that they could carry for it.

        A partner that several leaves loaded had only a part of its uplinks for each.
        """
        together = _samples(sample.trial)
        return sum(
            offered * min(1, self.leaves[name].best_gbps[way] / together[name].offered_gbps)
            for name, offered in sample.partners.items()
            if name in self._missed and way not in self._missed[name]
        )


def _samples(trial: Trial) -> dict[str, Sample]:
    samples: defaultdict[str, Sample] = defaultdict(lambda: Sample(trial))
    for place, port in enumerate(trial.ports):
        peer, sample = trial.ports[place ^ 1], samples[str(port.leaf)]
        sample.ports += 1
        sample.partners[str(peer.leaf)] += min(port.gbps, peer.gbps)
        sample.gbps[OUT] += trial.results[place].get("gbps", 0)
        sample.gbps[IN] += trial.results[place ^ 1].get("gbps", 0)
    return samples
