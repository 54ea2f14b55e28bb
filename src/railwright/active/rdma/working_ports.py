"""What the tests that follow the bandwidth test need from it: the ports that work, and their speeds."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from railwright.active.protocol import Planning
from railwright.active.rdma.samples import Sample, end_of, observed, samples_of
from railwright.active.rdma.stored import fabric_plan, host_wave
from railwright.fabric import Port
from railwright.fabric.contention import Topology
from railwright.fabric.evidence import RECEIVING, SENDING, Evidence
from railwright.fabric.locating import suspects_in
from railwright.node.results import Cause
from railwright.store.run import RunFolder


def bandwidth_samples(run: RunFolder) -> Iterator[Sample]:
    """Yield every sample that was taken under load."""
    plan = fabric_plan(run)
    for host in sorted({port.host for port in plan["ports"]}):
        for number in range(1, plan["planned"] + 1):
            yield from (sample for sample in samples_of(host, host_wave(run, number, host)) if sample.seconds)


def closed_hosts(run: RunFolder, callers: Iterable[str] | None = None) -> set[str]:
    """Return the hosts that accepted no connection in the first wave. They can still connect out."""
    hosts = run.hosts if callers is None else callers
    samples = (sample for host in hosts for sample in samples_of(host, host_wave(run, 1, host)))
    calls = {(call.target.host, call.outcome["cause"]) for call in samples if call.calls}
    return {host for host, _ in calls} - {host for host, cause in calls if cause != Cause.NOT_MET}


def working_ports(planning: Planning) -> dict[Port, float]:
    """Return each port that can take part in a later test, with its best speed in its slower direction."""
    run, reachable = planning.run, planning.reachable_hosts()
    working = _working(run, fabric_plan(run)["planned"])
    return {port: gbps for port, gbps in working.items() if port.host in reachable}


@lru_cache(maxsize=1)
def _working(run: RunFolder, waves: int) -> dict[Port, float]:
    """Return the ports that have sent and received without a symptom, and are not named as faulty."""
    ports = {end_of(port): port for port in fabric_plan(run)["ports"]}
    topology = Topology(ports.values())
    evidence = Evidence(observation for observation, _ in observed(bandwidth_samples(run), ports, topology))
    faulty = {suspect.name for suspect in suspects_in(evidence, topology) if suspect.certain}
    speeds = {
        port: min(evidence.best_gbps.get((port, way), 0) for way in (SENDING, RECEIVING))
        for port in ports.values()
    }
    return {port: gbps for port, gbps in speeds.items() if gbps and port.name not in faulty}
