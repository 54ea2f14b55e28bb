"""From the stored results of the fabric test to measurements."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from railwright.active.rdma.stored import HostWave, ring_results
from railwright.fabric.contention import Topology
from railwright.fabric.model import Measurement, Observation, Port
from railwright.fabric.ring import End, Pair
from railwright.node.probe.rdma.results import BandwidthResult
from railwright.node.results import Cause, Status, as_a
from railwright.store.records import HostResults

_SYMPTOMS = {
    Cause.TRANSFER: "dead",
    Cause.NO_PATH: "dead",
    Cause.NO_PARTITION: "dead",
    Cause.MTU: "mtu",
    Cause.WRONG_BYTES: "wrong_bytes",
}
# A stalled host causes one or two. Past that, one in a million packets of 4 KiB is allowed.
_FEW_RESENDS, _RESENDS_A_GIGABIT = 2, 0.03


class Sample(NamedTuple):
    """One direction, as its sender saw it."""

    source: End
    target: End
    calls: bool  # whether the sender's worker connected to the other
    seconds: float  # 0 where only single packets were tried
    outcome: BandwidthResult
    round: str = ""  # the same for the samples of one round of one wave

    @property
    def ends(self) -> Pair:
        return self.source, self.target

    @property
    def gbps(self) -> float:
        return self.outcome.get("gbps") or 0

    @property
    def resends(self) -> int:
        """The highest of the retransmission counts, since drivers count one loss under several names."""
        return int(max(self.outcome.get("resends", {}).values(), default=0))

    @property
    def symptom(self) -> str | None:
        """What is wrong whatever the threshold is."""
        if self.outcome["status"] != Status.PASS:
            return _SYMPTOMS.get(self.outcome["cause"])
        gigabits = self.gbps * self.seconds
        return "loss" if self.resends > _FEW_RESENDS + _RESENDS_A_GIGABIT * gigabits else None

    def measurement(self, ports: Mapping[End, Port]) -> Measurement:
        """Return the sample for the locator. Any symptom counts as 0, so it is retested as a dead link is."""
        return Measurement(
            ports[self.source], ports[self.target], 0 if self.symptom else self.outcome.get("gbps")
        )


def observed(
    samples: Iterable[Sample], ports: Mapping[End, Port], topology: Topology
) -> Iterator[tuple[Observation, Sample]]:
    """Yield each sample for the locator, which must know what else its round sent across the spine."""
    rounds: defaultdict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        rounds[sample.round].append(sample)
    for together in rounds.values():
        broken = [sample.symptom not in (None, "loss") for sample in together]
        measurements = [sample.measurement(ports) for sample in together]
        yield from zip(topology.observe(measurements, broken), together, strict=True)


def samples_of(host: str, wave: HostWave) -> Iterator[Sample]:
    """Yield the samples in a host's file of one wave."""
    results = {result["id"]: result for result in wave.get("measurements", ())}
    for end in wave.get("planned", ()):
        if end["id"] in results:
            source, turn = End(host, end["port"]), sys.intern(end["id"].rpartition(".")[0])
            yield Sample(source, end["peer"], end["calls"], end.get("seconds", 0), results[end["id"]], turn)


def ring_samples_of(host: str, results: HostResults) -> Iterator[Sample]:
    """Yield the writes of the ring, whose outcome is that of the bytes that came in."""
    writes = [as_a(BandwidthResult, result) for result in ring_results(results).get("meetings", ())]
    return samples_of(
        host, {"planned": results.get("schedule", {}).get("meetings", []), "measurements": writes}
    )


def end_of(port: Port) -> End:
    return End(port.host, port.device)
