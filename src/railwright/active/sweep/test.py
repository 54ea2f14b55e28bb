"""The path sweep's waves: the sweep, the retest of the flows that failed, and their traces."""

import itertools
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from railwright.active.protocol import ActiveTest, Answer, Planning, Wave
from railwright.active.rdma.samples import end_of
from railwright.active.rdma.stored import fabric_plan
from railwright.active.rdma.working_ports import bandwidth_samples, closed_hosts, working_ports
from railwright.active.sweep.judge import CHECKS
from railwright.active.sweep.stored import SWEEP, Burst, SweptWay, TracedFlow, samples_in
from railwright.fabric import Flow, FlowSample, Port, flows_to_trace
from railwright.fabric.flows import retests, sweep_pairs, worth_retesting
from railwright.fabric.ring import End, Pair
from railwright.node.probe.sweep.probes import BURST_PACKETS, BurstResult, Labels, TraceResult, bursts, traces
from railwright.node.results import AnyResult, Cause, brief, has_passed, unknown
from railwright.node.worker.messages import Order
from railwright.node.worker.probe import Probe

_Labels = Mapping[Pair, Sequence[int]]  # by source and target
_MOST_ROUTES = 64
_NO_ANSWER = unknown(Cause.UNTESTED, "the host gave no answer")


def plan(planning: Planning) -> Iterator[Wave]:
    if not planning.options.sweep_flows:
        return
    reachable = planning.reachable_hosts()
    hosts = {host for host in reachable if "interrupted" not in planning.run.results(host)}
    ports = {end_of(port): port for port in fabric_plan(planning.run)["ports"] if port.host in hosts}
    doubtful = set(ports.values()).difference(working_ports(planning))
    if not (labels := dict(_first_labels(planning, ports, doubtful))):
        return
    ways = {
        pair: SweptWay(
            source=pair[0],
            target=pair[1],
            is_doubtful=any(ports[end] in doubtful for end in pair),
            flows=len(own),
            untested=_NO_ANSWER,
        )
        for pair, own in labels.items()
    }

    def keep_bursts(way: SweptWay, sent: Sequence[int], result: BurstResult) -> None:
        way.pop("untested", None)
        if not has_passed(result):
            way["untested"] = brief(result)
        elif "bursts" in way:
            way["bursts"] += map(Burst._make, zip(sent, result["arrived"], strict=True))
        elif min(result["arrived"]) < BURST_PACKETS:
            way["bursts"] = list(map(Burst._make, zip(sent, result["arrived"], strict=True)))
            kept = worth_retesting(list(samples_in(way, ports)))
            way["bursts"] = [Burst(sample.flow.label, sample.arrived or 0) for sample in kept]

    def keep_traces(way: SweptWay, sent: Sequence[int], result: TraceResult) -> None:
        if has_passed(result):
            way["traces"] = list(map(TracedFlow._make, zip(sent, result["traces"], strict=True)))
        else:
            way["untraced"] = brief(result)

    def next_labels(choose: Callable[[Iterable[FlowSample]], list[Flow]]) -> _Labels:
        SWEEP.write(planning.run, {"ways": list(ways.values())})
        chosen: defaultdict[Pair, list[int]] = defaultdict(list)
        for flow in choose(sample for way in ways.values() for sample in samples_in(way, ports)):
            chosen[end_of(flow.source), end_of(flow.target)].append(flow.label)
        return chosen

    yield _wave(planning, bursts, labels, ways, keep_bursts)
    yield _wave(planning, bursts, next_labels(retests), ways, keep_bursts)
    yield _wave(planning, traces, next_labels(flows_to_trace), ways, keep_traces)
    SWEEP.write(planning.run, {"ways": list(ways.values())})


def _first_labels(
    planning: Planning, ports: Mapping[End, Port], doubtful: set[Port]
) -> Iterator[tuple[Pair, Sequence[int]]]:
    """Yield the labels of each direction. InfiniBand routes by destination, so it has none to sweep.

    There the bandwidth test has covered the routes, and the pairs that failed it are tried again.
    """
    on_infiniband, failed = set[End](), dict[Pair, None]()
    for sample in bandwidth_samples(planning.run):
        if "pkey" in sample.outcome:
            on_infiniband.add(sample.source)
            if sample.symptom in ("dead", "loss") and all(end in ports for end in sample.ends):
                source, target = (ports[end] for end in sample.ends)
                if doubtful.isdisjoint((source, target)) and (not source.leaf or source.leaf != target.leaf):
                    failed[min(sample.ends), max(sample.ends)] = None
    rails = {ports[end].rail for end in on_infiniband if end in ports}
    on_roce = (port for port in ports.values() if port.rail not in rails)
    pairs: dict[Pair, Sequence[int]] = {pair: [0] for pair in itertools.islice(failed, _MOST_ROUTES)}
    for (one, other), labels in sweep_pairs(on_roce, planning.options.sweep_flows, doubtful).items():
        pairs[end_of(one), end_of(other)] = labels
    for (first, second), own in pairs.items():
        yield from (((first, second), own), ((second, first), own))


def _wave(
    planning: Planning,
    probe: Probe[Labels, AnyResult],
    labels: _Labels,
    ways: Mapping[Pair, SweptWay],
    keep: Callable[[SweptWay, Sequence[int], AnyResult], None],
) -> Wave:
    """Return a wave in which both ends of each pair meet once, though only one may have labels to send."""
    orders: defaultdict[str, list[Order]] = defaultdict(list)
    way_of: dict[tuple[str, str], Pair] = {}
    addresses, closed = (planning.reachable_hosts(), closed_hosts(planning.run)) if labels else ({}, set())
    for pair in sorted({(min(pair), max(pair)) for pair in labels}):
        caller, called = sorted(pair, key=lambda end: end.host not in closed)
        link = secrets.token_hex(8)
        for way, address in ((caller, called), addresses.get(called.host)), ((called, caller), None):
            asked = Labels(port=way[0].port, labels=list(labels.get(way, ())))
            orders[way[0].host].append(probe.order(link, asked, [{"link": link, "connect_to": address}]))
            way_of[way[0].host, link] = way

    def store(host: str, answer: Answer) -> None:
        if answer.failure:
            planning.run.add_results(host, interrupted=answer.failure)
        for order in orders[host]:
            if sent := labels.get(way := way_of[host, order["id"]]):
                keep(ways[way], sent, answer.result(probe, order["id"]))

    return Wave(orders.items(), store)


# The fabric test's judge reads the results, since a bad link explains failures of its own.
SWEEP_TEST = ActiveTest("sweep", "the paths between leaves", "fabric", [bursts, traces], CHECKS, plan)
