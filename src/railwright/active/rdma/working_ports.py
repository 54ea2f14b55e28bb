"""What the tests that follow the bandwidth test need from it: the ports that work, and their speeds."""

from collections.abc import Iterator
from functools import lru_cache

from railwright.active.protocol import Planning
from railwright.active.rdma.samples import Sample, end_of, samples_of
from railwright.active.rdma.stored import fabric_plan, host_wave
from railwright.fabric import Port, locate
from railwright.fabric.ring import End
from railwright.store.run import RunFolder


def bandwidth_samples(run: RunFolder) -> Iterator[Sample]:
    """Yield every sample that was taken under load."""
    plan = fabric_plan(run)
    for host in sorted({port.host for port in plan["ports"]}):
        for number in range(1, plan["planned"] + 1):
            yield from (sample for sample in samples_of(host, host_wave(run, number, host)) if sample.seconds)


def working_ports(planning: Planning) -> dict[Port, float]:
    """Return each port that can take part in a later test, with its best speed in its slower direction."""
    run, reachable = planning.run, planning.reachable_hosts()
    working = _working(run, fabric_plan(run)["planned"])
    return {port: gbps for port, gbps in working.items() if port.host in reachable}


@lru_cache(maxsize=1)
def _working(run: RunFolder, waves: int) -> dict[Port, float]:
    """Return the ports that have sent and received without a symptom, and are not named as faulty."""
    ports = {end_of(port): port for port in fabric_plan(run)["ports"]}
    measurements, sent, received = [], dict[End, float](), dict[End, float]()
    for sample in bandwidth_samples(run):
        measurements.append(measurement := sample.measurement(ports))
        for best, end in (sent, sample.source), (received, sample.target):
            best[end] = max(best.get(end, 0), measurement.gbps or 0)
    faulty = {suspect.name for suspect in locate(ports.values(), measurements) if suspect.certain}
    speeds = {port: min(sent.get(end, 0), received.get(end, 0)) for end, port in ports.items()}
    return {port: gbps for port, gbps in speeds.items() if gbps and port.name not in faulty}
