"""The retest queue: the suspects to retest, and the pairs to measure again."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from railwright.fabric.evidence import RECEIVING, SENDING, Component, Evidence
from railwright.fabric.model import Port, PortPair

# With one sample in twenty bad, this many in a row hit one healthy port in ten million. Congestion must be
# ruled out for most of them.
_CONCLUSIVE, _CONCLUSIVE_ALONE = 6, 4
_MOST_UNTRIED = 8
_CLEAN_SAMPLES, _WAVERING_SHARE = 3, 0.2


class Repeat(NamedTuple):
    pair: PortPair
    samples: int
    failed_alone: int
    suspicion: int  # the failures of the port that has more
    needed: int  # more samples, before which no other pair should take its place
    wanted: int  # more samples, if there is room
    has_passed: bool


class RetestQueue:
    def __init__(self, evidence: Evidence, rounds: int) -> None:
        self._evidence, self._rounds = evidence, rounds
        # A leaf is never settled, since its first samples shared its uplinks with many others.
        self._settled = {
            (part, way)
            for (part, way), failures in evidence.own.items()
            if isinstance(part, Port)
            and len(failures) >= _CONCLUSIVE
            and sum(sample.rules_out_congestion for sample in failures) >= _CONCLUSIVE_ALONE
        }
        self.suspects: set[Component] = set()
        self.failed_alone: Counter[Component] = Counter()
        # The suspects with a failure that congestion can cause. The others need no quiet uplinks.
        self.slow: set[Component] = set()
        for sample, segments in evidence.blamed():
            if self._settled.isdisjoint(segments):
                parts = [part for part, _ in segments]
                self.suspects.update(parts)
                is_telling = len(parts) == 1 or not sample.is_near
                if is_telling and sample.can_convict and not sample.shares_hosts:
                    self.failed_alone.update(parts)
                self.slow.update(() if sample.is_broken else parts)
        self.repeats: dict[PortPair, Repeat] = {}
        for repeat in self._repeats():
            both = repeat, self.repeats.get(repeat.pair, repeat)
            self.repeats[repeat.pair] = min(
                both, key=lambda option: (option.has_passed, -option.needed, -option.wanted, option[1:4])
            )

    def _repeats(self) -> Iterator[Repeat]:
        """Yield the pairs to repeat. A failure between proven ports counts as noise unless it recurs."""
        evidence = self._evidence
        # A far pair that fails again says no more about its ports.
        far = {sample.pair for sample in evidence.unexplained if not sample.is_near}
        near = (sample.pair for sample in evidence.unexplained if sample.is_near)
        failures_of = Counter(port for way in (*far, *near) for port in way)
        failed = Counter(sample.pair for sample in evidence.unexplained)
        alone = Counter(sample.pair for sample in evidence.unexplained if sample.rules_out_congestion)
        if not failed:
            return
        wavering = self._wavering()
        for way, samples in evidence.samples.items():
            source, target = way
            if source not in failures_of and target not in failures_of:
                continue
            most = max(failures_of[source], failures_of[target])
            has_passed = way in evidence.passed
            is_checked = way in evidence.near and not wavering.isdisjoint(way)
            if is_checked and (has_passed or way[::-1] in evidence.passed):
                # A port that passes and fails meets all its near partners again. A few passes clear a pair.
                has_passed, has_failed = True, way in failed or way[::-1] in failed
                needed = wanted = self._rounds if has_failed else _CLEAN_SAMPLES - samples
            elif way in failed and not has_passed:
                is_repeated = samples > 1 or way[::-1] not in evidence.passed
                needed = evidence.lasting_samples(way) - alone[way] if is_repeated else 1
                wanted = self._rounds if max(most, samples) > 1 or way in evidence.near else 1
            elif most > 2 and has_passed:
                # A port that has failed several times may have gone bad, and then with this partner too.
                needed = wanted = self._rounds if 2 * failed.get(way, 0) >= samples else int(samples == 1)
            else:
                continue
            pair = way if source.name < target.name else (target, source)
            if wanted > 0:
                yield Repeat(pair, samples, alone[way], most, needed, wanted, has_passed)

    def _wavering(self) -> set[Port]:
        """Return the proven ports that often fail with near partners, unless those partners fail more."""
        evidence = self._evidence
        near = [sample.pair for sample in evidence.unexplained if sample.is_near]
        failures, samples = Counter(port for way in near for port in way), Counter[Port]()
        for way in evidence.near:
            for port in filter(failures.__contains__, way):
                samples[port] += evidence.samples[way]
        worse = {
            port for way in near for port in way if failures[port] == max(map(failures.__getitem__, way))
        }
        return {port for port in worse if failures[port] >= _WAVERING_SHARE * samples[port]}

    def is_open(self, port: Port) -> bool:
        """Return whether a port needs a retest. One that many partners could not try is on a lost host."""
        evidence = self._evidence
        ways = [(port, SENDING), (port, RECEIVING)]
        if not any(way in evidence.best_gbps for way in ways):
            return evidence.untried[port] <= _MOST_UNTRIED
        is_decided = all(way in evidence.proven or way in self._settled for way in ways)
        return port in self.suspects or not is_decided
