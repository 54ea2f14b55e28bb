"""Many senders to one receiver, on switches with and without PFC and ECN."""

import pytest

from railwright.active.congestion.incast_plan import next_round
from railwright.active.congestion.trials import Trial
from railwright.node.probe.congestion.counters import ClassSettings, Counts
from railwright.node.results import passed
from support.congestion import LoadedSite, Shape
from support.fleets import named, only
from support.results import outcome
from support.sites import Site

ALL = ("fail", "warn", "unknown", "skip")
SOUND = Counts(resends=0, pauses=40, marks=900, cnps=300, discards=0)
LOSSLESS, LOSSY, INBOX = ClassSettings(3, True, True), ClassSettings(3, False, True), ClassSettings(3, True)


def site_with(settings=LOSSLESS, counts=SOUND, on_leaf1=None, hosts_a_leaf=3, **more):
    """Two leaves. `on_leaf1` changes the counts, and `more` the results, where the receiver is on leaf1."""

    def unusual(test, group, place):
        if test != "incast":
            return {}
        if site.leaf(group[0][0]) != "leaf1":
            return {"settings": settings, "counts": counts}
        return {"settings": settings, "counts": counts._replace(**on_leaf1 or {}), **more}

    site = LoadedSite(2 * hosts_a_leaf, hosts_a_leaf, unusual=unusual)
    return site


def statuses(report):
    return {check.removeprefix("fabric."): (status, part) for check, status, _, part in named(report, ALL)}


def test_a_sound_switch_passes_every_check(tmp_path):
    report = site_with().validate(tmp_path)
    assert report["findings"] == []
    assert [report["passes"][f"fabric.{check}"] for check in ("incast", "pfc", "ecn")] == [2, 2, 2]
    assert [(leaf["senders"], leaf["gbps"], leaf["pauses"]) for leaf in report["incast"]] == [
        (2, 385, 80)
    ] * 2


def test_fabric_pfc_fault(tmp_path):
    report = site_with(on_leaf1={"resends": 500, "pauses": 0}).validate(tmp_path)
    assert statuses(report) == {"pfc": ("fail", "leaf1")}
    assert only(report)["evidence"]["certain"]
    assert only(report)["summary"].endswith("which the hosts keep lossless. The switch sent no pause")


def test_fabric_pfc_look_alike(tmp_path):
    """A fabric that is lossy by design."""
    report = site_with(LOSSY, SOUND._replace(resends=5000, pauses=0)).validate(tmp_path)
    assert (statuses(report), report["verdict"]) == ({"pfc": ("skip", "leaf0 - leaf1")}, "pass")


def test_fabric_ecn_fault(tmp_path):
    report = site_with(on_leaf1={"marks": 0, "cnps": 0}).validate(tmp_path)
    assert statuses(report) == {"ecn": ("warn", "leaf1")}


def test_fabric_ecn_look_alike(tmp_path):
    """A fabric with PFC alone."""
    report = site_with(LOSSLESS._replace(has_ecn=False), SOUND._replace(marks=0, cnps=0)).validate(tmp_path)
    assert statuses(report) == {"ecn": ("skip", "leaf0 - leaf1")}


def test_fabric_incast_fault(tmp_path):
    report = site_with(gbps=40).validate(tmp_path)
    assert statuses(report) == {"incast": ("fail", "leaf1")}
    assert only(report)["summary"].startswith("Throughput collapses")


def test_fabric_incast_look_alike(tmp_path):
    """Soft-RoCE, which has no pause or ECN counters, with a stall or two."""
    site = site_with(ClassSettings(), Counts(resends=2), is_software=True)
    report = site.validate(tmp_path)
    assert (report["verdict"], named(report), report["passes"]["fabric.incast"]) == ("pass", [], 2)
    assert "Soft-RoCE has no pause or ECN counters" in {finding["summary"] for finding in report["findings"]}


@pytest.mark.parametrize(
    ("settings", "change", "more", "expected"),
    [
        pytest.param(LOSSLESS, {"pauses": 0}, {}, {"pfc": "skip"}, id="ECN keeps the queue short"),
        pytest.param(LOSSLESS, {"resends": 5}, {}, {}, id="a few resends"),
        pytest.param(LOSSLESS, {"marks": None}, {}, {}, id="CNPs stand in for marks"),
        pytest.param(LOSSLESS, {"pauses": None}, {}, {"pfc": "unknown"}, id="no ethtool"),
        pytest.param(
            LOSSLESS, {"pauses": None, "resends": 500}, {}, {"pfc": "fail"}, id="loss needs no ethtool"
        ),
        pytest.param(
            LOSSLESS, {"resends": None}, {}, {"pfc": "unknown", "incast": "unknown"}, id="no resends"
        ),
        pytest.param(LOSSLESS, {"marks": None, "cnps": None}, {}, {"ecn": "unknown"}, id="no ECN counters"),
        pytest.param(INBOX, {"marks": 0}, {}, {"ecn": "warn"}, id="another leaf shows that ECN is on"),
        pytest.param(
            LOSSY,
            {"marks": 0, "pauses": 0, "resends": 5000},
            {},
            {"incast": "fail", "ecn": "warn"},
            id="neither",
        ),
        pytest.param(LOSSLESS, {"marks": 0}, {"is_infiniband": True}, {}, id="InfiniBand"),
        pytest.param(
            LOSSLESS, {"resends": 500}, {"is_infiniband": True}, {"incast": "fail"}, id="lossy InfiniBand"
        ),
        pytest.param(
            LOSSLESS, {}, outcome("fail", "transfer", "a write failed"), {"incast": "fail"}, id="writes fail"
        ),
    ],
)
def test_what_the_counters_show(tmp_path, settings, change, more, expected):
    found = statuses(site_with(settings, SOUND, change, **more).validate(tmp_path))
    assert {check: status for check, (status, part) in found.items() if part == "leaf1"} == expected


def test_with_no_mark_anywhere_hosts_that_do_not_show_ecn_raise_no_alarm(tmp_path):
    report = site_with(INBOX, SOUND._replace(marks=0)).validate(tmp_path)
    assert statuses(report) == {"ecn": ("skip", "leaf0 - leaf1")}


def test_a_receiver_that_drops_is_named_and_not_its_switch(tmp_path):
    report = site_with(on_leaf1={"resends": 500, "discards": 9000}).validate(tmp_path)
    assert named(report, ALL) == [("fabric.pfc", "fail", "gpu4", "mlx5_0")]


@pytest.mark.parametrize(
    ("once", "expected"),
    [
        ({"counts": SOUND._replace(resends=500)}, {}),
        (outcome("fail", "transfer", "a write failed"), {"incast": ("warn", "leaf0")}),
    ],
)
def test_loss_must_repeat_but_a_failed_write_need_not(tmp_path, once, expected):
    def unusual(test, group, place):
        return once if test == "incast" and place and len(site.run.stored(test)["rounds"]) == 1 else {}

    site = LoadedSite(3, unusual=unusual)
    assert statuses(site.validate(tmp_path)) == {**expected, "uplinks": ("skip", "uplinks")}


def test_with_senders_on_other_leaves_the_switch_is_not_certain(tmp_path):
    finding = only(site_with(on_leaf1={"resends": 500}, hosts_a_leaf=2).validate(tmp_path))
    assert (finding["part"]["name"], finding["evidence"]["certain"]) == ("leaf1 - leaf0", False)


def test_two_hosts_make_no_incast(tmp_path):
    assert statuses(LoadedSite(2, 1).validate(tmp_path)) == {"incast": ("skip", "incast")}


@pytest.mark.parametrize(("hosts", "most_rounds"), [((32,) * 32, 1), ((1,) * 101, 7), ((32, 2, 1, 16, 2), 4)])
def test_each_leaf_receives_in_a_few_rounds(hosts, most_rounds):
    ports, trials, rounds = Shape(hosts, (), planes=2).ports(), [], 0
    while groups := next_round(ports, trials):
        rounds += 1
        assert len({port for group in groups for port in group}) == sum(map(len, groups))
        trials += [Trial(group, [{**passed(), "gbps": 200}] * len(group), 2) for group in groups]
    assert sorted(trial.ports[0].leaf for trial in trials) == sorted({port.leaf for port in ports})
    assert rounds <= most_rounds


def test_a_busy_host_with_several_rails_on_a_leaf_spoils_one_round(tmp_path):
    site = Site(
        hosts=[f"gpu{n}" for n in range(1, 5)], variables=lambda _: {"railwright_leaves": {"all": "tor"}}
    )
    site.refusals = {("gpu2", "incast"): outcome("unknown", "busy", "a job runs")}
    report = site.validate(tmp_path, load_tests=True)
    assert [(each["check"], each["host"]) for each in report["findings"] if each["status"] == "unknown"] == [
        ("fabric.incast", "gpu2")
    ]
    assert sum(order["probe"] == "incast" for order in site.orders["gpu2"]) == 1
