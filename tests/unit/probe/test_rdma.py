"""What surrounds the verbs calls. The calls themselves run in tests/lab."""

import ipaddress
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from railwright.node.model import RdmaPort, Snapshot
from railwright.node.probe import verbs
from railwright.node.probe.rdma import pkeys, smoke
from railwright.node.probe.rdma.gids import best_match, usable_gids
from railwright.node.worker.channel import Channel
from support.verbs import Binding


def gid(address):
    return ipaddress.IPv6Address(address if ":" in address else f"::ffff:{address}").packed.hex(":", 2)


def port(*table, name="mlx5_0", state="ACTIVE", link_layer="Ethernet", gbps=400.0):
    gids = [{"index": index, "gid": gid(address), "type": kind} for index, address, kind in table]
    place = {"name": name, "device": name, "number": 1, "rate_gbps": gbps}
    return RdmaPort.from_json({**place, "state": state, "link_layer": link_layer, "gids": gids})


def node(*ports, management=()):
    addresses = {each.name: f"0000:{bus:02}:00.0" for bus, each in enumerate(ports)}
    devices = [{"name": each.name, "pci": addresses[each.name], "ports": [each.to_json()]} for each in ports]
    pci = [{"address": addresses[name], "is_management": True} for name in management]
    return Snapshot.from_json({"format": 1, "host": "node1", "rdma": devices, "pci": pci})


V1, V2 = "IB/RoCE v1", "RoCE v2"
MLX5 = [(0, "fe80::1", V1), (1, "fe80::1", V2), (2, "10.0.0.1", V1), (3, "10.0.0.1", V2)]


def chosen_index(own, other):
    mine = usable_gids(own)
    return mine[best_match(list(mine), list(usable_gids(other)))[0]]


def test_the_gid_is_chosen_by_address_and_type_wherever_it_sits():
    moved = port((1, "fe80::2", V2), (6, "10.0.0.2", V1), (7, "10.0.0.2", V2))
    assert (chosen_index(port(*MLX5), moved), chosen_index(moved, port(*MLX5))) == (3, 7)


def test_a_gid_is_written_as_pyverbs_reads_it():
    assert usable_gids(port((1, "10.0.0.1", V2))) == {"0000:0000:0000:0000:0000:ffff:0a00:0001": 1}


def test_of_several_addresses_the_one_in_the_peers_subnet_is_chosen():
    two_vlans = port((1, "192.168.0.2", V2), (2, "10.0.0.2", V2))
    assert chosen_index(two_vlans, port(*MLX5)) == 2


def test_ipv6_is_chosen_where_only_one_end_has_ipv4():
    assert chosen_index(port(*MLX5, (5, "fd00::1", V2)), port((0, "fe80::2", V2), (1, "fd00::2", V2))) == 5


def test_infiniband_uses_the_ports_own_gid():
    own = port((0, "fe80::1", V1), (1, "fe80::9", V1), link_layer="InfiniBand")
    assert chosen_index(own, own) == 0


class Flipping(Binding):
    """Flips a bit of what arrives at the port `flaky`."""

    def carried(self, sender, receiver, request, data):
        return bytes([data[0] ^ (receiver.device.name == "flaky")]) + data[1:]


@pytest.fixture
def wire(monkeypatch):
    return Flipping("mlx5_0", "flaky", "a", "b", "c", other_kinds=["iwarp"]).install(monkeypatch)


def test_loopback_counts_wrong_bytes_and_leaves_down_ports_alone(wire):
    ports = [port(*MLX5), port(*MLX5, name="flaky"), port(name="down", state="DOWN")]
    tested = smoke.write_to_itself(node(*ports), 20, ["mlx5_0", "flaky"])["ports"]
    found = [(each["port"], each["status"], each["wrong"]) for each in tested]
    assert found == [("mlx5_0", "pass", 0), ("flaky", "fail", 1)]


def test_wrong_bytes_between_hosts_show_at_the_end_that_got_them(wire):
    ports = port(*MLX5), port(*MLX5, name="flaky")
    results = meet_both(*ports)
    assert [(each["status"], each["wrong"]) for each in results] == [("pass", 0), ("fail", 1)]


@pytest.mark.parametrize(
    ("rails", "statuses", "worst"),
    [
        (["mlx5_0"], ["pass", "warn", "unknown"], "unknown"),
        (["mlx5_0", "iwarp"], ["pass", "warn", "unknown"], "unknown"),
        (["mlx5_0", "onboard"], ["pass", "fail", "unknown"], "fail"),
    ],
)
def test_only_a_rail_fails_and_an_untested_port_is_unknown(wire, rails, statuses, worst):
    ports = [port(*MLX5, name=name) for name in ("mlx5_0", "onboard", "iwarp", "nvswitches")]
    result = smoke.write_to_itself(node(*ports, management=["nvswitches"]), 20, rails)
    assert ([each["status"] for each in result["ports"]], result["status"]) == (statuses, worst)


def test_rails_are_inferred_where_none_are_named(wire):
    fast, slow = port(*MLX5, name="flaky"), port(*MLX5, name="onboard", gbps=25.0)
    assert [each["status"] for each in smoke.write_to_itself(node(fast, slow), 20)["ports"]] == [
        "fail",
        "warn",
    ]


@pytest.fixture
def member(wire, tmp_path, monkeypatch):
    """Makes an InfiniBand port with a table of partition keys."""
    monkeypatch.setattr(pkeys, "DEVICES", tmp_path)

    def make(name, keys):
        table = tmp_path / name / "ports/1/pkeys"
        table.mkdir(parents=True)
        for slot, key in enumerate([*keys, 0x8000, 0]):
            (table / str(slot)).write_text(f"{key:#06x}\n")
        return port((0, "fe80::1", V1), name=name, link_layer="InfiniBand")

    return make


def meet_both(first, second, stated=(None, None)):
    def meet(channel, end, pkey):
        return smoke.write_to_peer(channel, node(end), end, {"pkey": pkey})

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(meet, map(Channel, socket.socketpair()), (first, second), stated))


@pytest.mark.parametrize(
    ("first", "second", "stated", "slots"),
    [
        ([0xFFFF], [0xFFFF], (None, None), [0, 0]),
        ([0x7FFF, 0x8002, 0x8001], [0x7FFF, 0x8001, 0x8002], (None, None), [2, 1]),
        ([0x7FFF, 0x8002, 0x8001], [0x7FFF, 0x8001, 0x8002], (0x8002, None), [1, 2]),
        ([0x8001, 0x8002], [0x8002, 0x8001], (0x0002, 0x8001), [0, 1]),
        ([0x7FFF, 0x0001], [0x7FFF, 0x0001, 0x8001], (None, None), [1, 2]),
        ([0x8001, 0x0002], [0x8002, 0x0001], (None, None), [0, 1]),
        ([0x7FFF, 0x8002], [0x8001, 0x8002], (0x8001, 0x8001), [1, 1]),
    ],
)
def test_both_ends_choose_one_partition(member, wire, first, second, stated, slots):
    results = meet_both(member("a", first), member("b", second), stated)
    assert [(each["status"], each["pkey_index"]) for each in results] == [("pass", slot) for slot in slots]
    assert sorted(connection.pkey_index for connection in wire.connections) == sorted(slots)


def test_ports_that_cannot_talk_in_any_partition_say_so(member):
    first, second = meet_both(member("a", [0x7FFF, 0x8001]), member("b", [0x7FFF, 0x8002]))
    assert first == second
    assert (first["status"], first["cause"]) == ("fail", "no_partition")
    assert "0x7fff, 0x8001 against 0x7fff, 0x8002" in first["detail"]


def test_loopback_needs_a_full_member(member):
    ports = member("a", [0x7FFF, 0x8001, 0x8002]), member("b", [0x7FFF, 0x0002]), member("c", [])
    full, limited, outside = smoke.write_to_itself(node(*ports), 20, ["a", "b", "c"], 0x8002)["ports"]
    assert (full["status"], full["pkey"], full["pkey_index"]) == ("pass", "0x8002", 2)
    assert (limited["status"], limited["cause"]) == ("skip", "limited_member")
    assert (outside["status"], outside["cause"]) == ("fail", "no_partition")


def test_roce_keeps_slot_0_whatever_is_stated(wire):
    results = meet_both(port(*MLX5), port(*MLX5), (0x8001, 0x8001))
    assert [each["status"] for each in results] == ["pass", "pass"]
    assert [connection.pkey_index for connection in wire.connections] == [0, 0]


def test_a_key_is_read_as_yaml_may_give_it():
    assert {pkeys.parse_key(text) for text in ("0x8001", " 0X8001", "32769")} == {0x8001}
    for text in ("0", "0x18001", "default"):
        with pytest.raises(ValueError, match=text):
            pkeys.parse_key(text)


def test_without_libibverbs_the_result_is_unknown(monkeypatch):
    monkeypatch.setattr(verbs, "best_binding", lambda *_: None)
    result = smoke.write_to_itself(node(port(*MLX5)), 5)
    assert (result["status"], result["cause"]) == ("unknown", "no_libibverbs")


def test_gpu_memory_goes_through_ctypes_though_pyverbs_loads(monkeypatch):
    monkeypatch.setattr(verbs.with_pyverbs, "load", lambda: True)
    assert [verbs.best_binding.__wrapped__(dma_buf).NAME for dma_buf in (False, True)] == [
        "pyverbs",
        "libibverbs",
    ]


def test_a_pyverbs_that_cannot_load_gives_way_to_ctypes(tmp_path, monkeypatch):
    (tmp_path / "pyverbs.py").write_text("raise ImportError('version IBVERBS_1.14 not found')")
    monkeypatch.syspath_prepend(tmp_path)
    assert verbs.best_binding.__wrapped__().NAME == "libibverbs"
