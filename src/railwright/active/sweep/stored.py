"""The path sweep's file in a run folder."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypedDict

from railwright.fabric import Flow, FlowSample, Port, Trace
from railwright.fabric.ring import End, Pair
from railwright.node.probe.sweep.probes import BURST_PACKETS
from railwright.node.probe.sweep.traceroute import FlowTrace
from railwright.node.results import Outcome
from railwright.store.run import StoredFile


class Burst(NamedTuple):
    label: int
    arrived: int


class TracedFlow(NamedTuple):
    label: int
    trace: FlowTrace


class _Ends(TypedDict):
    source: End
    target: End


class SweptWay(_Ends, total=False):
    """One direction of a pair. Only the bursts worth retesting are kept, as a large fleet has millions."""

    is_doubtful: bool  # an end failed the bandwidth test, and may itself be at fault
    flows: int
    untested: Outcome  # why the sweep or its retest has no result
    bursts: list[Burst]  # in the order in which they were sent
    traces: list[TracedFlow]
    untraced: Outcome


class Sweep(TypedDict):
    ways: list[SweptWay]


_MOST_PROBES = 1000
SWEEP = StoredFile("sweep", Sweep)


def samples_in(way: SweptWay, ports: Mapping[End, Port]) -> Iterator[FlowSample]:
    for label, arrived in way.get("bursts", ()):
        yield FlowSample(Flow(ports[way["source"]], ports[way["target"]], label), BURST_PACKETS, arrived)


def traces_in(way: SweptWay, ports: Mapping[End, Port]) -> Iterator[Trace]:
    for label, found in way.get("traces", ()):
        flow = Flow(ports[way["source"]], ports[way["target"]], label)
        probes, answers = found.get("spine_probes", 0), found.get("spine_answers", 0)
        if not 0 <= answers <= probes <= _MOST_PROBES:  # no trace gives these
            probes = answers = 0
        yield Trace(flow, found.get("hops", ()), probes, answers, found.get("cables", ()))


def ends_of(way: SweptWay) -> Pair:
    return way["source"], way["target"]
