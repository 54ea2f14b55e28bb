"""The fabric test's files in a run folder."""

from typing import Literal, NotRequired, TypedDict

from railwright.fabric.model import Port
from railwright.fabric.ring import End
from railwright.node.probe.rdma.results import BandwidthResult
from railwright.node.results import Cause, as_a, skipped
from railwright.store.documents import MAX_HOST_MIB
from railwright.store.records import HostResults, PairEnd, RingResults
from railwright.store.run import RunFolder, StoredFile


class WavePlan(TypedDict, total=False):
    kind: Literal["first", "all_pairs", "retest", "soak"]
    rounds: list[int]  # the start and the end of a span of the rounds of its kind
    seconds: float  # under load, in each direction


class FabricPlan(TypedDict):
    ports: list[Port]
    waves: list[WavePlan]
    planned: int  # how many of the waves have their hosts' files
    bottlenecks: NotRequired[list[list[End]]]  # each a host's ports that cannot all be loaded at once


class HostWave(TypedDict, total=False):
    planned: list[PairEnd]
    measurements: list[BandwidthResult]


FABRIC_PLAN = StoredFile("fabric", FabricPlan)
HOST_WAVE = StoredFile("waves", HostWave, MAX_HOST_MIB)


def fabric_plan(run: RunFolder) -> FabricPlan:
    return FABRIC_PLAN.read(run) or {"ports": [], "waves": [], "planned": 0}


def host_wave(run: RunFolder, number: int, host: str) -> HostWave:
    return HOST_WAVE.read(run, host, number) or {}


def store_measurements(run: RunFolder, number: int, host: str, results: list[BandwidthResult]) -> None:
    HOST_WAVE.write(run, {**host_wave(run, number, host), "measurements": results}, host, number)


def ring_results(results: HostResults) -> RingResults:
    return results.get("collect") or as_a(RingResults, skipped(Cause.ABSENT, "The host was in no ring"))
