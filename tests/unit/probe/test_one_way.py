"""One direction's steps, with a stand-in for the binding. The verbs calls themselves run in tests/lab."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from railwright.node.probe.rdma import bandwidth, connection, endpoint, load
from railwright.node.probe.rdma.gids import usable_gids, with_current_gids
from railwright.node.probe.runtime.child import run_one
from railwright.node.probe.verbs import binding
from railwright.node.worker.channel import Channel
from railwright.testing import Tree
from support.verbs import Binding

OPERATIONS = {
    binding.IBV_WR_RDMA_WRITE: "write",
    binding.IBV_WR_SEND: "send",
    binding.IBV_WR_RDMA_READ: "read",
}


class Wire(Binding):
    def __init__(self, largest=4096, spoils=None):
        super().__init__("mlx5_0")
        self.largest, self.spoils = largest, spoils

    def carried(self, sender, receiver, request, data):
        if min(len(data), 4096) > self.largest:
            return b""
        operation = "write under load" if len(data) > 1 << 14 else OPERATIONS[request.opcode]
        return data[:-1] + bytes([data[-1] ^ (operation == self.spoils)])


def one_port():
    tree = Tree("gpu1")
    tree.nic(ip="10.0.0.1/24")
    return tree.snapshot()


@pytest.fixture
def sent(monkeypatch):
    def measure(wire, seconds=0.01, **settings):
        wire.install(monkeypatch)
        node, channels = one_port(), [*map(Channel, socket.socketpair())]
        channels[0].is_caller = True
        with ThreadPoolExecutor() as pool:
            ends = [
                pool.submit(bandwidth._both_ways, end, node, node.ports()[0], settings, seconds)
                for end in channels
            ]
        return ends[0].result()

    return measure


def test_a_sound_direction_gives_its_figures(sent):
    result = sent(Wire())
    assert (result["status"], result["compared"]) == ("pass", (48 + 1024) << 10)
    assert min(result["gbps"], result["round_trip_us"]) > 0


@pytest.mark.parametrize(
    ("settings", "queue_pairs", "size"),
    [({}, 8, 1 << 20), ({"queue_pairs": 3, "message_kib": 128}, 3, 128 << 10), ({"message_kib": 4}, 8, 4096)],
)
def test_every_queue_pair_carries_messages_of_the_configured_size(sent, settings, queue_pairs, size):
    result = sent(wire := Wire(), **settings)
    loaded = [pair for pair in wire.pairs.values() if pair.posted.count(size) >= 8 * (1 << 20) // size]
    assert (result["status"], result["queue_pairs"], len(loaded)) == ("pass", queue_pairs, 2 * queue_pairs)


def test_the_rate_is_all_bytes_over_all_the_time(monkeypatch):
    class Timed(Wire):
        now = 0

        def carried(self, sender, receiver, request, data):
            self.now += 8e-9 * len(data) / 400
            return data

    wire, port = Timed().install(monkeypatch), one_port().ports()[0]
    monkeypatch.setattr(endpoint.time, "monotonic", lambda: wire.now)
    ends = [endpoint.open_endpoint(port, load.FAST._replace(message_bytes=1 << 18)) for _ in range(2)]
    connection.connect_to_itself(connection.to_itself(port, None), *ends)
    assert ends[0].stream_gbps(0.003) == pytest.approx(400)


def test_every_queue_pair_takes_the_class_and_the_level(sent):
    result = sent(wire := Wire(), traffic_class=106, service_level=3)
    assert {(each.traffic_class, each.service_level) for each in wire.connections} == {(106, 3)}
    assert result["qos"] == (106, "the inventory", 3, "the inventory")


@pytest.mark.parametrize("operation", ["write", "send", "read", "write under load"])
def test_each_operations_bytes_are_compared(sent, operation):
    result = sent(Wire(spoils=operation))
    assert (result["cause"], result["wrong"]) == ("wrong_bytes", 1)
    assert result["detail"].endswith(f"in a {operation}")


@pytest.mark.parametrize("seconds", [0, 0.01])
def test_a_small_mtu_is_told_from_a_dead_link(sent, seconds):
    narrow, dead = sent(Wire(largest=1400), seconds), sent(Wire(largest=0), seconds)
    assert (narrow["cause"], narrow["largest_bytes"], dead["cause"]) == ("mtu", 1024, "transfer")


def test_the_gid_is_looked_up_when_it_is_used(tmp_path):
    tree = Tree("gpu1")
    nic = tree.nic(ip="10.0.0.1/24")
    (before,) = tree.snapshot().ports()
    nic.port.gids = {7: ("10.0.0.1", "RoCE v2", nic.netdev.name)}
    root = tree.write(tmp_path)
    assert 7 not in usable_gids(before).values()
    assert list(usable_gids(with_current_gids(before, str(root))).values()) == [7]


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs processors 0 and 1")
def test_a_process_is_pinned_near_its_nic():
    tree = Tree("gpu1", sockets=2, cpus_per_numa=1)
    tree.nic(numa=1)
    node = tree.snapshot()
    assert run_one(lambda: load.pin_near(node, node.ports()[0]) or list(os.sched_getaffinity(0)), 10) == [1]
