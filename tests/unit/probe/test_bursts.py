"""The sweep's bursts, with a stand-in for the binding, and the reading of an InfiniBand route."""

import socket
from concurrent.futures import ThreadPoolExecutor

from railwright.node.probe.survey.subnet import cables_in_route
from railwright.node.probe.sweep import probes
from railwright.node.worker.channel import Channel
from railwright.node.worker.probe import Host
from railwright.testing import Tree
from support.verbs import Binding

ROUTE = """From ca {0x0000000000100000} portnum 1 lid 2-2 "gpu1 mlx5_0"
[1] -> switch port {0x0000000000200000}[1] lid 3-3 "leaf0"
[17] -> switch port {0x0000000000200004}[1] lid 9-9 "spine "0""
[2] -> switch port {0x0000000000200001}[18] lid 4-4 "leaf1"
[3] -> ca port {0x0000000000100007}[1] lid 5-5 "gpu9 mlx5_0"
To ca {0x0000000000100006} portnum 1 lid 5-5 "gpu9 mlx5_0"
"""


class Hashing(Binding):
    """Label 3 is black-holed, and label 5 loses its eleventh packet."""

    def carried(self, sender, receiver, request, data):
        return data[: {3: 0, 5: 10 * 256}.get(sender.connection.flow_label)]


def test_the_receiver_counts_the_packets_of_each_labels_burst(monkeypatch):
    network, tree = Hashing("mlx5_0").install(monkeypatch), Tree("gpu1")
    tree.nic(ip="10.0.0.1/24")
    host, channels = (
        Host(tree.snapshot(), {"traffic": {"traffic_class": 106}}),
        [*map(Channel, socket.socketpair())],
    )
    monkeypatch.setattr(probes, "live_port", lambda *_: host.snapshot.ports()[0])
    channels[0].is_caller = True

    def arrived(channel, labels):
        return probes.bursts.run(host, {"port": "mlx5_0", "labels": labels}, [channel])["arrived"]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(arrived, channels, ([3, 4, 5, 3], [6]))) == [[0, 64, 10, 0], [64]]
        assert list(pool.map(arrived, channels, ([], [5]))) == [[], [10]]
    assert {(each.retries, each.mtu, each.traffic_class) for each in network.connections} == {(0, 1, 106)}


def test_a_route_gives_the_cables_between_switches():
    assert cables_in_route(ROUTE) == [
        'leaf0 (0x0000000000200000) port 17 - spine "0" (0x0000000000200004) port 1',
        'leaf1 (0x0000000000200001) port 18 - spine "0" (0x0000000000200004) port 2',
    ]
