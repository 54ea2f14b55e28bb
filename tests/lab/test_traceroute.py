"""Traces through routers in namespaces, whose kernel hashes flows onto four spines."""

import json
import sys

import pytest

from railwright.lab import layout, routers
from railwright.lab.network import Namespace
from railwright.lab.processes import run

LEAVES, SPINES, LABELS = ("leaf0", "leaf1"), layout.spine_names(4), list(range(1, 33))
TRACE = """
import json, sys
from railwright.node.probe.sweep.traceroute import Ends, trace
print(json.dumps(trace(Ends(*sys.argv[1:3], "rail", 106, True), json.loads(sys.argv[3]))))
"""
IPV6 = """cd /proc/sys/net/ipv6
echo 1 | tee conf/all/forwarding fib_multipath_hash_policy
echo 0 | tee icmp/ratelimit conf/default/accept_dad"""
NOTE_PORTS = """table inet seen {
    set ports { type inet_service; flags dynamic; }
    chain through { type filter hook forward priority 0; udp dport 4791 add @ports { udp sport }; }
}"""
COUNT = "table inet seen { chain input { type filter hook input priority 0; udp dport 4791 counter; }; }"


@pytest.fixture
def network():
    """The lab's routers, with a namespace as the host of each leaf, in IPv4 and IPv6."""
    lab = Namespace.create()
    named = {name: Namespace.create(lab) for name in (*LEAVES, *SPINES, "host0", "host1")}
    try:
        lab.ip([f"link add name {leaf} up type bridge" for leaf in LEAVES])
        for namespace in named.values():
            namespace.run("sh", "-ec", IPV6)
        routers.cable(lab, {name: named[name] for name in (*LEAVES, *SPINES)}, LEAVES)
        for near, leaf in enumerate(LEAVES):
            host, gateway = named[f"host{near}"], layout.gateway(leaf, "rail0")
            lab.ip([f"link add host{near} up master {leaf} type veth peer rail netns {host.holder.pid}"])
            addresses = f"{gateway[:-3]}1/24 dev rail", f"fd00:{near}::1/64 dev rail"
            routes = [f"route add default via {hop}" for hop in (gateway, f"fd00:{near}::fe")]
            host.ip(["link set rail up", *(f"address add {address}" for address in addresses), *routes])
            named[leaf].ip([f"address add fd00:{near}::fe/64 dev {leaf}-down"])
            for number, spine in enumerate(SPINES):
                link = f"fd01:{near}:{number}:"
                named[leaf].ip(
                    [f"address add {link}:2/64 dev {spine}", f"route append fd00::/16 via {link}:1"]
                )
                named[spine].ip(
                    [f"address add {link}:1/64 dev {leaf}", f"route add fd00:{near}::/64 via {link}:2"]
                )
        yield named
    finally:
        for namespace in *named.values(), lab:
            namespace.destroy()


@pytest.mark.parametrize(
    ("ends", "gateway", "spine"),
    [
        (("::ffff:10.77.0.1", "::ffff:10.77.10.1"), "10.77.0.254", "10.78.{}.1"),
        pytest.param(("fd00::1", "fd00:1::1"), "fd00::fe", "fd01:0:{}::1", marks=pytest.mark.slow),
    ],
    ids=["IPv4", "IPv6"],
)
def test_a_trace_takes_its_flows_path_and_never_reaches_the_roce_port(network, ends, gateway, spine):
    network["host1"].run("nft", COUNT)
    network[SPINES[-1]].run("nft", NOTE_PORTS)
    traces = json.loads(
        run([*network["host0"].enter, sys.executable, "-c", TRACE, *ends, json.dumps(LABELS)])
    )
    assert {(trace["hops"][0], len(trace["hops"])) for trace in traces} == {(gateway, 3)}
    by_last_spine = {
        49152 + label
        for label, trace in zip(LABELS, traces, strict=True)
        if trace["hops"][1] == spine.format(3)
    }
    noted = json.loads(network[SPINES[-1]].run("nft", "--json", "list set inet seen ports"))["nftables"][1][
        "set"
    ]
    assert set() < by_last_spine == set(noted["elem"]) < {49152 + label for label in LABELS}
    assert [trace["spine_answers"] for trace in traces if "spine_probes" in trace] == [300] * 4
    assert "packets 0 " in network["host1"].run("nft", "list ruleset")
