"""The parts of the module `host_tests`."""

import pytest

from railwright.node.probe import within_host
from railwright.node.probe.outcome import outcome

OPTIONS = {"force": False, "run": "", "slurm_job": "", "daemons": [], "survey": None}


@pytest.fixture
def take(monkeypatch):
    monkeypatch.setattr(within_host, "collect", lambda **_: None)
    monkeypatch.setattr(within_host.Suite, "run", lambda *_: outcome("pass"))
    monkeypatch.setattr(within_host.measuring, "loopback", lambda _, *asked: outcome("pass", asked=asked))

    def take_parts(busy=(None, None), **parts):
        answers = iter(busy)
        monkeypatch.setattr(within_host, "take_node", lambda *_, **__: next(answers))
        return within_host.take_parts({**OPTIONS, "cuda": {}, "loopback": {}, **parts})

    return take_parts


def test_a_part_that_crashes_leaves_the_next_to_run(take):
    parts = take(cuda={"retries": 9}, loopback={"rails": ["mlx5_1"], "pkey": "0x8001"})
    assert (parts["cuda"]["status"], "retries must be" in parts["cuda"]["detail"]) == ("unknown", True)
    assert parts["loopback"]["asked"] == (["mlx5_1"], within_host.pkeys.parse_key("0x8001"))


def test_a_job_that_starts_during_the_gpu_tests_keeps_the_ports_untested(take):
    parts = take(busy=(None, outcome("unknown", "busy")))
    assert {name: part["status"] for name, part in parts.items()} == {"cuda": "pass", "loopback": "unknown"}


def test_a_busy_node_still_surveys(take, monkeypatch):
    monkeypatch.setattr(within_host, "survey", lambda ports, *_: list(ports))
    parts = take(busy=[outcome("unknown", "busy")] * 2, survey={"survey": {"mlx5_0": "0x1"}})
    assert parts["survey"] == {"survey": ["mlx5_0"]}
