"""The test of GPU memory between hosts, and its waves."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from railwright.active.gpudirect import pairing
from railwright.active.gpudirect.evidence import Evidence
from railwright.active.gpudirect.judge import GPU_MEMORY, GpuMemoryJudge
from railwright.active.gpudirect.paths import NAME, qualified_paths
from railwright.active.gpudirect.stored import GPU_PATHS, GpuPath, samples_in
from railwright.active.protocol import ActiveTest, Answer, Planning, Wave
from railwright.active.rdma.working_ports import closed_hosts
from railwright.node.probe.gpu.gpudirect_bandwidth import OnGpu, gpu_measurement
from railwright.node.worker.messages import Order, Peer

_RETEST_WAVES = 2


def plan(planning: Planning) -> Iterator[Wave]:
    run, qualified = planning.run, list(qualified_paths(planning))
    if not qualified:
        return
    GPU_PATHS.write(run, {"paths": qualified})
    paths = {path.name: path for path in qualified if path.host_gbps}
    closed, dropped = closed_hosts(run), set[str]()
    if rounds := pairing.first_wave(paths.values()):
        yield _wave(planning, rounds, closed, dropped)
    for number in range(_RETEST_WAVES):
        hosts = sorted({path.host for path in paths.values()})
        samples = [sample for host in hosts for sample in samples_in(host, run.results(host), paths)]
        evidence = Evidence(paths.values(), samples)
        present = {path for path in paths.values() if path.host not in dropped}
        named = {path for group in evidence.groups if group.suspect.certain for path in group.paths}
        doubted = present - evidence.proven - (named | evidence.slow_alike if number else set())
        in_order = (path for path in paths.values() if path in present)
        if not (rounds := pairing.retests(in_order, doubted, evidence.proven, samples)):
            return
        yield _wave(planning, rounds, closed, dropped)


def _wave(
    planning: Planning, rounds: Sequence[pairing.Round], closed: Collection[str], dropped: set[str]
) -> Wave:
    """Return a wave, which adds the hosts that turn out to be busy or lost to `dropped`."""
    run, seconds = planning.run, planning.options.probe_seconds
    controls, orders = planning.reachable_hosts(), defaultdict[str, list[Order]](list)
    peers: dict[tuple[str, str], GpuPath] = {}
    for number, pairs in enumerate(rounds, 1):
        for pair in pairs:
            caller, called = sorted(pair, key=lambda path: path.host not in closed)
            link = secrets.token_hex(8)
            for own, peer, address in (caller, called, controls[called.host]), (called, caller, None):
                gpu = OnGpu(
                    port=own.port, seconds=seconds, pci=own.pci, uuid=own.uuid, carried_by=own.carried_by
                )
                orders[own.host].append(
                    gpu_measurement.order(link, gpu, [Peer(link=link, connect_to=address)], number)
                )
                peers[own.host, link] = peer

    def store(host: str, answer: Answer) -> None:
        dropped.update([host] if answer.failure else [])
        stored, new = run.results(host).get("pairs", {}), []
        for order in orders[host]:
            peer = peers[host, order["id"]]
            ends = {"pci": order["arguments"]["pci"], "peer": peer.host, "peer_pci": peer.pci}
            new.append({**answer.result(gpu_measurement, order["id"]), **ends})
        name = gpu_measurement.name
        run.add_results(host, pairs={**stored, name: [*stored.get(name, ()), *new]})

    return Wave(orders.items(), store)


GPUDIRECT = ActiveTest(
    NAME,
    "the rails from GPU memory",
    "fabric",
    [gpu_measurement],
    [GPU_MEMORY],
    plan,
    GpuMemoryJudge,
    options=lambda setup: setup.variables["railwright_test_gpu_memory"],
)
