"""What the samples say of each GPU's path: its threshold, and whether it is proven or a suspect."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from railwright.active.gpudirect.stored import GpuPath, Sample
from railwright.fabric import Measurement, Port, Suspect, locate
from railwright.node.results import Cause, Status

# As for host memory. Published pass marks are 90 to 96% of a port's rate.
_SHARE_OF_MEDIAN, _SHARE_OF_EXPECTED = 0.87, 0.8
# Healthy PCIe links carry 70 to 87% of their rate.
_SHARE_OF_LINK = 0.7
_NEARLY_ALL = 0.9
_FEWEST_HOSTS_TO_COMPARE = 3
# A control under this share of the ports' speed met other traffic.
_CLEAR_SHARE = 0.9
FAULTS = (Cause.TRANSFER, Cause.WRONG_BYTES)


class Threshold(NamedTuple):
    gbps: float
    source: str  # "hardware" or "like_hosts"


class Group(NamedTuple):
    """One suspect, or several that the evidence cannot tell apart."""

    suspect: Suspect
    paths: list[GpuPath]
    failures: list[Sample]


def hardware_floor(path: GpuPath) -> float:
    """Return the least that a path must carry, or 0 where it may be slow by design, as through a CPU."""
    return _SHARE_OF_EXPECTED * min(path.host_gbps, _SHARE_OF_LINK * (path.link_gbps or 0))


def gbps_of(sample: Sample) -> float:
    return (sample.result.get("gbps") or 0) if sample.result["status"] == Status.PASS else 0


def is_disturbed(sample: Sample) -> bool:
    """Return whether other traffic, as on a shared spine, can explain the sample's speed.

    Each flow that met the sample met one of its two controls too, so flows alone cannot halve it further.
    """
    control = sample.result.get("control_gbps", 0)
    usual = min(sample.source.loaded_gbps, sample.target.loaded_gbps)
    return control < _CLEAR_SHARE * usual and gbps_of(sample) > control / 2


def _speeds(samples: Iterable[Sample]) -> dict[GpuPath, float]:
    """Return each path's best sample in its slower direction."""
    sent, received = dict[GpuPath, float](), dict[GpuPath, float]()
    for sample in samples:
        for best, path in (sent, sample.source), (received, sample.target):
            best[path] = max(best.get(path, 0), gbps_of(sample))
    return {path: gbps for path in sent if (gbps := min(sent[path], received.get(path, 0)))}


class Evidence:
    def __init__(self, paths: Iterable[GpuPath], samples: Iterable[Sample]) -> None:
        tried = [sample for sample in samples if gbps_of(sample) or sample.result["cause"] in FAULTS]
        self.speeds = _speeds(tried)
        self.thresholds: dict[GpuPath, Threshold] = {}
        self.slow_alike: set[GpuPath] = set()  # under the floor, as is nearly every path of its kind
        self.unrated: set[GpuPath] = set()  # with a speed that nothing shows to be good or bad
        kinds = defaultdict[str, list[GpuPath]](list)
        for path in paths:
            if path.host_gbps:
                kinds[path.kind].append(path)
        clear = (sample for sample in tried if not is_disturbed(sample))
        rated = _speeds(sample for sample in clear if sample.source.kind == sample.target.kind)
        for alike in kinds.values():
            self._set_thresholds(alike, [path for path in alike if path in rated])
        counted = [sample for sample in tried if not is_disturbed(sample) or self._passes_anyway(sample)]
        reached = self._reached(counted)
        # A path that passed below its own threshold had only partners that are slower by design.
        self.unrated.update(path for path in reached if self.speeds[path] < self.thresholds[path].gbps)
        self.groups = self._groups(counted, reached)
        self.suspects = {path for group in self.groups for path in group.paths}
        self.proven = reached - self.suspects - self.slow_alike

    def _set_thresholds(self, alike: Sequence[GpuPath], rated: Sequence[GpuPath]) -> None:
        """Set the thresholds of one kind. `rated` have undisturbed samples with their like, both ways."""
        slow = [path for path in rated if self.speeds[path] < hardware_floor(path)]
        is_common = len({path.host for path in slow}) > 1 and len(slow) >= _NEARLY_ALL * len(rated)
        self.slow_alike.update(slow if is_common else ())
        usual = statistics.median_high([self.speeds[path] for path in rated] or [0])
        usual_port = statistics.median_high(path.host_gbps for path in alike)
        can_compare = len({path.host for path in rated}) >= _FEWEST_HOSTS_TO_COMPARE
        for path in alike:
            # A port that is slow from host memory is the fabric test's to name.
            of_like = _SHARE_OF_MEDIAN * usual * min(1, path.host_gbps / usual_port)
            floor = 0 if path in self.slow_alike else hardware_floor(path)
            # Above 0, so that a pair without traffic fails.
            like_hosts = Threshold(of_like or math.ulp(0), "like_hosts")
            self.thresholds[path] = max(like_hosts, Threshold(floor, "hardware"))
            keeps_up = self.speeds.get(path, 0) >= _SHARE_OF_EXPECTED * path.host_gbps
            if not (can_compare or path.link_gbps or keeps_up):
                self.unrated.add(path)

    def threshold_of(self, sample: Sample) -> Threshold:
        """Return a pair's threshold, which is that of its slower path."""
        return min(self.thresholds[sample.source], self.thresholds[sample.target])

    def _passes_anyway(self, sample: Sample) -> bool:
        is_rated = self.unrated.isdisjoint((sample.source, sample.target))
        return is_rated and gbps_of(sample) >= self.threshold_of(sample).gbps

    def _reached(self, samples: Sequence[Sample]) -> set[GpuPath]:
        """Return the paths that have sent and received at the threshold of their most demanding pair."""
        needed = defaultdict[GpuPath, float](float)
        for sample in samples:
            for path in sample.source, sample.target:
                needed[path] = max(needed[path], self.threshold_of(sample).gbps)
        return {path for path, gbps in _speeds(samples).items() if gbps >= needed[path]}

    def _groups(self, samples: Sequence[Sample], reached: set[GpuPath]) -> list[Group]:
        # Samples that a spine may have slowed are gone, so the locator is told of one leaf.
        ports = {
            path: Port(path.host, path.pci, path.rail, "leaf", pass_gbps=threshold.gbps)
            for path, threshold in self.thresholds.items()
        }
        measurements = [
            Measurement(ports[sample.source], ports[sample.target], gbps_of(sample)) for sample in samples
        ]
        taken = defaultdict[object, list[Sample]](list)
        for measurement, sample in zip(measurements, samples, strict=True):
            taken[measurement].append(sample)
        by_name, groups = {path.name: path for path in ports}, []
        suspects = locate(ports.values(), measurements)
        for suspect in {suspect.group: suspect for suspect in suspects if suspect.kind == "port"}.values():
            paths = [by_name[name] for name in suspect.group]
            # Two failures may be the two directions of one bad moment.
            if suspect.certain or (len(suspect.failures) > 2 and not reached.issuperset(paths)):
                failures = [
                    sample for failure in dict.fromkeys(suspect.failures) for sample in taken[failure]
                ]
                groups.append(Group(suspect, paths, failures))
        return groups
