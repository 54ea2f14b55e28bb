"""A bug in Railwright is `crashed` wherever it strikes, and a device's error still fails."""

import json
import re
import secrets
from collections.abc import Sequence
from functools import partial

import pytest

from railwright.controller.ansible import module_failures
from railwright.node.checks import core
from railwright.node.model import Snapshot
from railwright.node.probe.gpu import cuda_jobs, cuda_tests, runner
from railwright.node.probe.gpu.suite import Suite
from railwright.node.probe.rdma import bandwidth, connection, probes, rdma_cm, smoke
from railwright.node.probe.rdma.endpoint import TransferError
from railwright.node.probe.runtime import child, crash, spawned
from railwright.node.results import Outcome
from railwright.node.worker import execution
from railwright.node.worker.channel import Channel
from railwright.node.worker.probe import Host, NoArguments, probe
from railwright.testing import Tree
from support.fleets import ODD, named
from support.gpus import gpu
from support.results import outcome
from support.sites import Site
from support.verbs import Binding
from support.workers import A, B, LocalWorkers

pytestmark = pytest.mark.thorough


class PyverbsRDMAError(Exception):
    """As in pyverbs, it derives from Exception alone."""


BUGS = [TypeError("bug"), KeyError("bug"), AttributeError("bug"), ValueError("bug"), ZeroDivisionError("bug")]
FAULTS = [OSError("gone"), PyverbsRDMAError("gone"), TransferError("gone")]


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def is_crash(result):
    is_own_fault = (result["status"], result["cause"]) == ("unknown", core.CRASHED)
    return is_own_fault and bool(re.search("Error|MalformedRecord", result["traceback"]))


def one_port():
    tree = Tree("gpu1")
    tree.nic()
    return tree.snapshot()


@pytest.mark.parametrize("error", [*BUGS, *FAULTS], ids=repr)
def test_loopback_tells_a_bug_from_a_fault(monkeypatch, error):
    Binding("mlx5_0").install(monkeypatch).open_device = raising(error)
    monkeypatch.setattr(bandwidth, "_loopback_gbps", raising(error))
    result = probes.loop_back(one_port(), [], {}, 30)
    for each in result, result["ports"][0], result["speeds"][0]:
        assert is_crash(each) if error in BUGS else each["status"] == "fail"


def test_a_traceback_is_bounded_and_holds_no_secret():
    secret = secrets.token_hex(32)
    said = (
        f"{secret}job1 ansible_password=hunter2 {{'token': 'a b'}} https://me:hunter2@proxy\n" + "x\n" * 9999
    )
    for error in KeyError(said), ValueError(said):
        text = json.dumps(crash.crash_of(error))
        assert not any(each in text for each in (secret, "hunter2", "a b"))
    printed = (
        "Traceback (most recent call last):\n" + "  File x, line 1, in a_function\n" * 9999 + "KeyError: 7"
    )
    kept = crash.crash_in_text(printed)["traceback"]
    assert (len(kept) <= crash.MOST_TRACEBACK_CHARACTERS, kept.endswith("KeyError: 7")) == (True, True)


def test_a_spawned_child_reports_its_bug():
    assert is_crash(crash.crash_of(spawned.run_all({"": partial(len, 5)}, 60)[""]))


GPUS = Snapshot.from_json({"host": "gpu1", "gpus": [gpu(card).to_json() for card in range(3)]})


@pytest.mark.parametrize(
    ("module", "name"), [(cuda_tests, "arithmetic"), (cuda_jobs, "make_visible"), (cuda_jobs, "list_cards")]
)
def test_a_bug_in_a_gpu_test_fails_no_gpu(library, monkeypatch, module, name):
    monkeypatch.setattr(module, name, raising(AttributeError("bug")))
    monkeypatch.setattr(Suite, "_built_in", lambda *_: [])
    result = Suite().run(GPUS, library)
    assert is_crash(result)
    assert '"fail"' not in json.dumps(result)


def test_a_retry_that_crashes_keeps_the_failure_and_the_crash(tmp_path):
    def job(_):
        if (tmp_path / "tried").exists():
            raise KeyError("bug")
        (tmp_path / "tried").touch()
        raise OSError("gone")

    (run,) = runner.Runner(1).run([runner.GpuTest("smoke", job, 30)], [runner.Target("a", "b")])
    assert (run["status"], is_crash(run["retry"])) == ("fail", True)


def meet(at_a, at_b):
    """Return the results of two workers that run one pair."""

    @probe(30, blames_device=True)
    def pair(host: Host, arguments: NoArguments, peers: Sequence[Channel]) -> Outcome:
        return (at_a if host.worker == A else at_b)(peers[0])

    with LocalWorkers(pair) as workers:
        workers.start(A, B)
        for host, target in (B, None), (A, B):
            workers.assign(host, pair.order("m", {}, [workers.peer("m", target)]))
        return [workers.results(host)["m"] for host in (A, B)]


@pytest.mark.parametrize("error", [KeyError("bug"), PyverbsRDMAError("no route")], ids=repr)
def test_the_peer_of_an_end_that_crashes_on_connecting_is_not_blamed(monkeypatch, error):
    class Endpoint:
        info = "info"

        def __init__(self, *_):
            self.fill = self.connect = lambda *_: None

    def end(connect, channel):
        endpoint = Endpoint()
        endpoint.connect = connect or endpoint.connect
        smoke.open_endpoint = lambda *_: endpoint  # in the probe's own process
        return smoke.write_to_peer(channel, one_port(), one_port().ports()[0], {})

    route = connection.RdmaPath("", 0, "", {})
    monkeypatch.setattr(connection, "agree", lambda *_: route)
    own, peer = meet(partial(end, raising(error)), partial(end, None))
    if isinstance(error, KeyError):
        assert (is_crash(own), peer["status"], peer["cause"]) == (True, "unknown", "peer_lost")
    else:
        assert (own["status"], peer["status"]) == ("fail", "fail")


def test_the_peer_of_an_end_that_crashes_in_rdma_cm_is_not_blamed():
    def end(work, channel):
        return outcome("fail", "no_connection", **rdma_cm._side_by_side(channel, work))

    own, peer = meet(partial(end, raising(TypeError("bug"))), partial(end, raising(OSError("refused"))))
    assert (is_crash(own), peer["status"], peer["cause"]) == (True, "unknown", "peer_lost")


@pytest.mark.parametrize("error", [*BUGS[:1], *FAULTS[:1]], ids=repr)
def test_a_probe_that_blames_no_device_is_unknown_and_the_next_still_runs(error):
    @probe(30)
    def local(host: Host, arguments: NoArguments, peers: Sequence[Channel]) -> Outcome:
        return outcome("pass") if host.completed else raising(error)()

    with LocalWorkers(local) as workers:
        workers.start(A, first=[local.order("1", {}), local.order("2", {}, in_round=2)])
        first, second = workers.results(A, "first").values()
    assert (first["status"], first["cause"] == "crashed", second["status"]) == (
        "unknown",
        error in BUGS,
        "pass",
    )


def test_a_crash_in_the_worker_itself_is_handed_over(monkeypatch):
    monkeypatch.setattr(execution.Execution, "_round", raising(KeyError("bug")))
    with LocalWorkers(probes.loopback) as workers:
        workers.start(A, first=[probes.loopback.order("own", {})])
        assert is_crash(workers.completion(A, "first")["refusal"])


def test_a_segmentation_fault_is_still_the_drivers():
    assert crash.crash_of(child.ChildFailure("crashed with SIGSEGV")) is None


@pytest.mark.parametrize("answer", [{}, 1, {**outcome("pass"), "ports": [7]}, outcome("fine")])
def test_a_malformed_answer_is_a_crashed_step_and_the_other_hosts_go_on(tmp_path, answer):
    site = Site()
    site.probe_loopback = lambda host, order: (
        answer if host == ODD else Site.probe_loopback(site, host, order)
    )
    report = site.validate(tmp_path)
    assert is_crash(site.run.results(ODD)["loopback"])
    assert (report["verdict"], "meetings" in site.run.results("gpu1")["collect"]) == ("unknown", True)


def test_an_exception_on_the_controller_is_a_crashed_step(tmp_path):
    site = Site()
    site.call_start = lambda host, request: {}["bug"] if host == ODD else Site.call_start(site, host, request)
    assert named(site.validate(tmp_path), ("fail",)) == []
    assert is_crash(site.run.results(ODD)["snapshot"])


def test_a_broken_python_on_the_host_is_no_crash_of_ours():
    printed = (
        'Traceback (most recent call last):\n  File "<stdin>", line 9\nImportError: No module named zlib'
    )
    assert module_failures.of_result({"module_stderr": printed})["cause"] == "module_failed"
