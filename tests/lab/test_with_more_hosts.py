"""The fabric test among three and four guests. Each stops the usual lab, so the file's name sorts late."""

import threading

import pytest

from railwright.lab import faults, layout
from support.commands import railwright

pytestmark = pytest.mark.slow

ALARMS = ("fail", "warn", "unknown")
WITHOUT_UCX = "rdma_core,rdma_network"


@pytest.fixture
def three(labs):
    return labs.provisioned(3, roles=WITHOUT_UCX)


def validate(lab, *flags):
    return railwright("validate", "-i", lab.inventory, *flags)


def when_probing(lab, host, act):
    """In the background, once the host's worker has begun a wave with a peer."""

    def wait_and_act():
        lab.wait_for(host, "until test $(ss -Htn sport = 18517 | grep -c ESTAB) -gt 2; do sleep 1; done")
        act()

    threading.Thread(target=wait_and_act, daemon=True).start()


@pytest.mark.parametrize(
    ("fault", "check", "said"),
    [
        ("link-down", "port.state", "DOWN"),
        ("cable-cut", "rdma.link", "nothing passes"),
        ("switch-mtu", "fabric.mtu", "packets of 1024 bytes pass"),
        ("slow-link", "fabric.bandwidth", "when receiving"),
        ("packet-loss", "fabric.loss", "Packets are lost"),
    ],
)
def test_a_fault_is_named_with_its_host_port_and_kind(three, fault, check, said):
    assert railwright("lab", "break", fault, "node3", "--dir", three.folder).code == 0
    found = validate(three)
    assert (found.code, found.named(*ALARMS)) == (1, {(check, "node3", "rxe1")}), found
    assert said in found.findings("fail")[0]["summary"]


def test_ten_healthy_runs_raise_nothing(three):
    for flags in (["--forks", "1"], ["--all-pairs"], *[[]] * 8):
        found = validate(three, *flags)
        assert (found.code, found.findings(*ALARMS)) == (0, []), found
        assert found.report["passes"]["fabric.bandwidth"] == 6


def test_a_firewalled_control_port_is_no_cable(three):
    faults.drop(three, f"ip daddr {three.guest('node2').node.address} tcp dport 18517")
    found = validate(three)
    assert (found.code, found.named(*ALARMS)) == (3, {("fabric.control", "node2", "node2")}), found
    assert "1024-65535" in found.out
    assert found.report["passes"]["fabric.bandwidth"] == 6


def test_a_host_that_dies_midway_is_no_cable(three):
    when_probing(three, "node3", lambda: three.guest("node3").monitor("stop"))
    found = validate(three)
    assert (found.code, found.named(*ALARMS)) == (3, {("host.reachable", "node3", "node3")}), found
    assert found.report["passes"]["fabric.bandwidth"] >= 4


def test_packet_loss_is_named_on_its_host_alone_five_times_after_a_slow_link_elsewhere(three):
    for _ in range(5):
        faults.plant(three, "slow-link", "node1", "rail1")
        faults.heal(three)
        faults.plant(three, "packet-loss", "node3", "rail1")
        found = validate(three)
        assert (found.code, found.named(*ALARMS)) == (1, {("fabric.loss", "node3", "rxe1")}), found
        faults.heal(three)


def test_a_slow_uplink_is_not_blamed_on_a_host(labs):
    lab = labs.provisioned(4, leaves=2, roles=WITHOUT_UCX)
    assert railwright("lab", "break", "slow-uplink", "node3", "--dir", lab.folder).code == 0
    found = validate(lab)
    assert found.named(*ALARMS) == {("fabric.bandwidth", None, "leaf0 - leaf1")}, found


@pytest.fixture
def routed(labs):
    return labs.provisioned(4, leaves=2, spines=4, roles=WITHOUT_UCX)


@pytest.mark.parametrize(("fault", "kind"), [("spine-blackhole", "dead"), ("spine-loss", "lossy")])
def test_a_bad_spine_link_is_named_and_no_host_is_blamed(routed, fault, kind):
    assert railwright("lab", "break", fault, "node3", "--dir", routed.folder).code == 0
    found = validate(routed)
    (finding,) = found.findings(*ALARMS)
    assert (found.code, finding["check"], finding["host"]) == (1, "fabric.spine_link", None), found
    assert (finding["evidence"]["fault"], finding["evidence"]["leaves"]) == (kind, ["leaf1"]), found
    of_the_last_spine = [[layout.spine_link(leaf, "spine3")[1]] for leaf in ("leaf0", "leaf1")]
    assert finding["evidence"]["far_ends"] in of_the_last_spine


def test_five_healthy_runs_over_the_spines_raise_nothing(routed):
    for flags in (["--all-pairs"], *[[]] * 4):
        found = validate(routed, *flags)
        assert (found.code, found.findings(*ALARMS)) == (0, []), found
        assert found.report["passes"]["fabric.spine_link"] == 2
