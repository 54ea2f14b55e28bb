"""The path sweep's planning and voting, on simulated fabrics."""

from collections import Counter

import pytest

from railwright.fabric import Flow, FlowSample, Port, Trace, locate_links, plan_flows
from support.spines import Clos

SEEDS = range(4)


def told(suspects):
    return [(suspect.fault, suspect.name, suspect.certain) for suspect in suspects]


@pytest.mark.parametrize("shape", [(2, 4, 2, 2), (3, 16, 1), (5, 64, 8), (4, 32, 4, 8)])
def test_enough_flows_leave_and_enter_each_leaf_and_a_healthy_fabric_takes_one_wave(shape):
    fabric = Clos(*shape)
    flows = plan_flows(fabric.ports, [])
    assert len(flows) == len(set(flows))
    assert all(
        flow.source.rail == flow.target.rail and flow.source.leaf != flow.target.leaf for flow in flows
    )
    for end in 0, 1:
        counts = Counter(flow[end].leaf for flow in flows)
        assert (len(counts), min(counts.values()) >= 512) == (fabric.leaves, True)
    assert (fabric.run(), fabric.waves) == ([], 1)


def test_one_leaf_needs_no_sweep():
    assert plan_flows(Clos(1).ports, []) == plan_flows([Port("gpu1", "mlx5_0", 0)], []) == []


@pytest.mark.parametrize("answers_from", ["ingress", "loopback"])
@pytest.mark.parametrize(("loss", "fault"), [(1, "dead"), (0.03, "lossy")])
@pytest.mark.parametrize("shape", [(2, 4, 2, 2), (2, 2, 1), (4, 64, 8), (3, 16, 4, 8)])
def test_a_bad_link_is_named(shape, loss, fault, answers_from):
    for seed in SEEDS[:2]:
        fabric = Clos(*shape, seed=seed, answers_from=answers_from).plant(loss)
        suspects = fabric.run()
        assert fabric.names_the_link(suspects), told(suspects)
        assert suspects[0].fault == fault


@pytest.mark.parametrize("leaves", [2, 4])
@pytest.mark.parametrize(("loss", "way"), [(1, "down"), (0.05, "down"), (0.05, "up")])
def test_a_link_that_is_bad_one_way_is_named(leaves, loss, way):
    fabric = Clos(leaves).plant(loss, [way])
    assert fabric.names_the_link(fabric.run())


@pytest.mark.parametrize("changes", [{"answers_from": ""}, {}], ids=["no traceroute", "dead on the way up"])
def test_where_no_spine_answers_the_leaf_is_named_with_its_failing_flows(changes):
    fabric = Clos(**changes).plant(1, ["up"])
    (suspect,) = fabric.run()
    assert told([suspect]) == [("dead", f"leaf{fabric.bad[0]}", False)]
    assert not any(map(fabric.arrived, suspect.flows))


def test_with_two_leaves_and_rate_limited_answers_a_lossy_link_is_put_on_neither_leaf_alone():
    (suspect,) = Clos(2, unanswered=0.9).plant(0.03).run()
    assert (suspect.leaves, len(suspect.far_ends), suspect.certain) == (("leaf0", "leaf1"), 1, False)


def test_two_bad_links_are_both_named():
    fabric = Clos(
        6, losses={(leaf, 3, way): 1 for leaf in (1, 4) for way in ("up", "down")}, answers_from="loopback"
    )
    assert sorted(told(fabric.run())) == [("dead", f"leaf{leaf} - 10.255.3.1", True) for leaf in (1, 4)]


@pytest.mark.parametrize("loss", [1, 0.03])
def test_unnamed_leaves_are_told_by_their_gateways(loss):
    for seed in SEEDS:
        fabric = Clos(4, 8, 16, seed=seed, knows_leaves=False).plant(loss)
        assert fabric.names_the_link(fabric.run())


def test_a_gateway_for_each_port_gives_one_suspect():
    fabric = Clos(4, 8, 16, knows_leaves=False, has_own_gateways=True).plant(1)
    assert told(fabric.run()) == [("dead", "between the leaves", False)]


@pytest.mark.parametrize("loss", [1, 0.1, 0.03])
def test_under_spraying_no_link_is_named(loss):
    for seed in SEEDS:
        fabric = Clos(4, 16, seed=seed, sprays=True).plant(loss)
        assert told(fabric.run()) == [("any_label", f"leaf{fabric.bad[0]}", False)]


@pytest.mark.parametrize("loss", [1, 0.03, 0.003])
def test_a_bad_port_is_no_link(loss):
    for seed in SEEDS:
        assert {suspect.fault for suspect in Clos(seed=seed, losses={"gpu9/mlx5_0": loss}).run()} == {
            "any_label"
        }


def test_a_burst_of_which_nothing_arrived_is_kept_and_a_lost_packet_is_not():
    flow = plan_flows(Clos(2).ports, [])[0]
    clean = [FlowSample(flow, 32, 32)] * 8
    assert told(locate_links([FlowSample(flow, 32, 0), *clean])) == [("once", "leaf0 or leaf1", False)]
    assert locate_links([FlowSample(flow, 32, 20), *clean]) == []


def test_a_flow_that_could_not_be_tried_ends_the_plan_and_is_no_suspect():
    ports = Clos(2).ports
    samples = [FlowSample(flow, 32, None) for flow in plan_flows(ports, [])]
    assert plan_flows(ports, samples) == locate_links(samples) == []


def test_a_link_above_the_spines_is_named_by_both_its_ends():
    samples, traces = [], []
    for number in range(3):
        ends = (
            Port(f"a{number}", "mlx5_0", 0, f"near{number}"),
            Port(f"b{number}", "mlx5_0", 0, f"far{number}"),
        )
        for label, core in enumerate(("core1", "core2"), 1):
            samples += [FlowSample(flow := Flow(*ends, label), 32, 32 // label)] * 9
            traces.append(
                Trace(flow, [f"near{number}", "spine1", core, f"spine{number + 2}", f"far{number}"])
            )
    assert told(locate_links(samples, traces)) == [("lossy", "spine1 - core2", True)]


@pytest.mark.parametrize(("sources", "name", "certain"), [("ab", "down", True), ("a", "down or up-a", False)])
def test_infiniband_routes_vote_for_their_cables(sources, name, certain):
    flows = [Flow(Port(host, "mlx5_0", 0, host), Port("z", "mlx5_0", 0, "z"), 0) for host in sources]
    traces = [Trace(flow, cables=[f"up-{flow.source.host}", "down"]) for flow in flows]
    assert told(locate_links([FlowSample(flow, 32, 0) for flow in flows * 9], traces)) == [
        ("dead", name, certain)
    ]


@pytest.mark.parametrize(
    "fabric",
    [
        lambda seed: Clos(4, 16, 4, 8, seed, background_loss=2e-3),
        lambda seed: Clos(8, 16, 16, 1, seed, background_loss=1e-3, knows_leaves=False, answers_from=""),
    ],
    ids=["top of rack", "unnamed leaves"],
)
def test_loss_that_all_paths_share_is_no_bad_link(fabric):
    for seed in SEEDS:
        assert {suspect.fault for suspect in fabric(seed).run()} - {"once"} == {"any_label"}


def test_a_dead_link_is_named_amid_loss_that_all_paths_share():
    fabric = Clos(16, 16, 4, background_loss=1e-3).plant(1)
    assert fabric.names_the_link([suspect for suspect in fabric.run() if suspect.fault in ("dead", "lossy")])


@pytest.mark.parametrize("uplinks", [4, 16, 64])
def test_where_adapters_ignore_the_label_a_dead_link_is_put_on_its_leaf(uplinks):
    for seed in SEEDS:
        fabric = Clos(4, uplinks, seed=seed, ignores_labels=True).plant(1)
        (suspect,) = fabric.run()
        assert (suspect.fault, f"leaf{fabric.bad[0]}" in suspect.leaves) == ("some_connections", True)
        # Among 64 uplinks, the few flows that are lost may all have one partner leaf.
        assert len(suspect.leaves) <= 1 + (uplinks == 64)


@pytest.mark.parametrize(("loss", "fault"), [(1, "dead"), (0.03, "lossy")])
def test_under_an_overlay_that_hides_the_spines_only_the_bad_leaf_is_named(loss, fault):
    class Overlay(Clos):
        def trace(self, flow):
            return Trace(flow, super().trace(flow).hops[::2])

    fabric = Overlay(answers_from="loopback").plant(loss)
    assert told(fabric.run()) == [(fault, f"leaf{fabric.bad[0]}", False)]


def test_a_link_above_the_spines_with_a_silent_end_is_not_certain():
    ends = Port("a", "mlx5_0", 0, "near"), Port("b", "mlx5_0", 0, "far")
    dead, sound = Flow(*ends, 1), Flow(*ends, 2)
    samples = [FlowSample(dead, 32, 0), FlowSample(sound, 32, 32)] * 17
    traces = [
        Trace(dead, ["near", "spine1", None, None, None]),
        Trace(sound, ["near", "spine1", "core", "spine2", "far"]),
    ]
    assert told(locate_links(samples, traces)) == [("dead", "spine1 - a switch that did not answer", False)]


def test_flows_from_most_leaves_cross_the_core_of_three_tiers():
    flows = plan_flows(Clos(64, hosts_a_leaf=2).ports, [], flows_a_leaf=4)
    pods = [(flow.source.leaf, *(int(port.leaf[4:]) // 16 for port in flow.pair)) for flow in flows]
    assert len({leaf for leaf, near, far in pods if near != far}) >= 40
    assert len({leaf for leaf, near, far in pods if near == far}) == 64


def test_a_leafs_link_is_named_as_its_own_pod_sees_it():
    class TwoPods(Clos):
        def trace(self, flow):
            near, spine, far = (trace := super().trace(flow)).hops
            if self.leaf_of(flow.source) // 2 == self.leaf_of(flow.target) // 2:
                return trace
            core = spine and f"core{flow.label % 4}"
            return Trace(flow, [near, spine, core, core and f"{spine} from {core}", far])

    fabric = TwoPods().plant(1)
    assert fabric.names_the_link(fabric.run())
