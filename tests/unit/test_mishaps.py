"""A run that is cut short, a second run, and hosts that run no module."""

import itertools
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from railwright.controller.ansible import module_failures
from railwright.controller.ansible.action import Action
from railwright.controller.host_locks import HostLocks
from railwright.controller.provision import verification
from railwright.diagnosis import diagnose
from railwright.errors import InputError
from railwright.node.probe.runtime import run_lock
from railwright.node.probe.runtime.busy import acquire_host
from railwright.node.probe.runtime.child import run_one
from railwright.report.formats import SUFFIXES
from railwright.store import documents
from railwright.store.run import RunFolder
from support.sites import Site


def test_a_healthy_run_that_is_killed_at_any_write_is_unknown_and_blames_nothing(tmp_path, monkeypatch):
    write, verdicts = documents.write_text, []

    def write_and_diagnose(path, text):
        write(path, text)
        report = diagnose([tmp_path / "run"])
        assert [each for each in report.findings if each.status in ("fail", "warn")] == [], path
        verdicts.append((path.relative_to(tmp_path / "run").as_posix(), report.verdict))

    monkeypatch.setattr(documents, "write_text", write_and_diagnose)
    Site(hosts=("gpu1", "gpu2", "gpu3")).validate(tmp_path)
    assert len(verdicts) > 25
    assert ({verdict for _, verdict in verdicts[:-1]}, verdicts[-1]) == ({"unknown"}, ("run.json", "pass"))


@pytest.mark.parametrize("name", ["report.json", "report.csv", "baseline.json", "snapshots", "waves"])
def test_a_folder_is_refused_if_a_run_would_overwrite_something_in_it(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"holds {name}"):
        RunFolder.create(tmp_path, "validate", ["gpu1"])
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_a_folder_with_other_files_is_taken(tmp_path):
    (tmp_path / "report.pdf").touch()
    assert RunFolder.create(tmp_path, "validate", ["gpu1"]).hosts == ["gpu1"]


@pytest.fixture
def claims(tmp_path):
    numbers = itertools.count()

    def of_a_new_playbook():
        (folder := tmp_path / f"ansible-local-{next(numbers)}").mkdir()
        return HostLocks(folder)

    return of_a_new_playbook


def test_a_claim_names_the_shared_hosts_until_its_run_ends(tmp_path, claims):
    first, second = claims(), claims()
    assert first.take(tmp_path, {"a1": "x", "a2": "y", "a3": "z"}, only_reads=False) == []
    (overlap,) = second.take(tmp_path / "second", {"b1": "y", "b2": "z", "a1": "far"}, only_reads=False)
    assert overlap == (f"Another run is working on b[1-2]. Its folder is {tmp_path}.", False)
    assert claims().take(tmp_path / "third", {"c": "far"}, only_reads=False) == [], "it was refused"
    assert claims().take(tmp_path / "reader", {"a1": "x"}, only_reads=True)[0].is_harmless
    (tmp_path / "report.json").touch()
    assert claims().take(tmp_path / "later", {"a1": "x"}, only_reads=False) == []


def test_hosts_of_one_name_are_told_apart_by_the_way_to_them():
    def place(host, **variables):
        plugin = SimpleNamespace(resolved=lambda stated, name: stated.get(name))
        return Action.host_identity(plugin, host, variables)

    assert place("gpu1", ansible_user="ops") == place("alias", ansible_host="gpu1")
    ways = [{}, {"ansible_port": 2222}, *({"ansible_ssh_common_args": f"-J {it}"} for it in ("east", "west"))]
    assert len({place("gpu1", **way) for way in ways}) == len(ways)


@pytest.mark.parametrize("suffix", SUFFIXES.values())
def test_a_folder_with_a_report_of_any_format_is_refused(tmp_path, suffix):
    (tmp_path / f"report.{suffix}").touch()
    with pytest.raises(InputError, match="which a run would write"):
        RunFolder.create(tmp_path, "validate", ["gpu1"])


def test_the_claim_of_a_killed_playbook_is_void(tmp_path, claims):
    script = f"""
import os, pathlib
from railwright.controller.host_locks import HostLocks
(folder := pathlib.Path({str(tmp_path)!r}, "ansible-local-killed")).mkdir()
held = HostLocks(folder)
held.take(folder, {{"a": "x"}}, False)
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert claims().take(tmp_path, {"a": "x"}, only_reads=False) == []


def test_a_node_is_busy_to_another_run_but_a_tests_own_process_does_not_keep_it_so(monkeypatch):
    # Under another name, or tests that run beside this one would find their node busy.
    monkeypatch.setattr(run_lock, "_PREFIX", "railwright-test/")
    options = {"force": False, "daemons": [], "slurm_job": ""}

    def as_the_second():
        return acquire_host({**options, "run": "second"})

    try:
        acquire_host({**options, "run": "2026-01-02T03:04:05Z-ab", "force": True})
        assert run_lock.other_runs(Path("/proc"), "2026-01-02T03:04:05Z-ab") == set()
        assert "another Railwright run (2026-01-02T03:04:05Z-ab)" in run_one(as_the_second, 20)["detail"]
        assert run_one(lambda: len(run_lock._held), 20) == 0
    finally:
        run_lock.release()
    assert run_lock.other_runs(Path("/proc"), "second") == set()


ANSWER = json.dumps({"changed": False, "invocation": {}})


@pytest.mark.parametrize(
    ("result", "cause", "said"),
    [
        ({"msg": "Missing sudo password"}, "no_sudo", "Missing sudo password"),
        ({"module_stderr": "/bin/sh: 1: sudo: not found"}, "no_sudo", "sudo: not found"),
        ({"module_stderr": "ops is not in the sudoers file."}, "no_sudo", "sudoers"),
        (
            {"module_stderr": "sh: /usr/bin/python3: No such file or directory"},
            "no_python",
            "/usr/bin/python3",
        ),
        ({"module_stdout": "/bin/sh: 1: /opt/python3.9: not found"}, "no_python", "/opt/python3.9"),
        ({"msg": "The module interpreter '/x' was not found."}, "no_python", "'/x'"),
        (
            {"module_stderr": "Traceback (most recent call last):\nOSError: No space left on device"},
            "no_disk",
            "space",
        ),
        ({"module_stdout": f'Welcome\n{{"quota": 1}}\n{ANSWER}'}, "noisy_shell", "quota"),
        ({"module_stdout": f"Welcome\n{ANSWER}"}, "module_failed", "Welcome"),
        (
            {"module_stderr": "Traceback (most recent call last):\n" + "  File x\n" * 500 + "KeyError: 7"},
            "crashed",
            "KeyError: 7",
        ),
    ],
)
def test_the_cause_of_a_failed_module_is_named(result, cause, said):
    found = module_failures.of_result(result)
    assert (found["status"], found["cause"], said in found["detail"]) == ("unknown", cause, True), found


def test_a_run_that_never_came_to_its_soak_or_its_job_test_is_no_pass(tmp_path):
    site = Site(hosts=("gpu1", "gpu2"))
    assert site.validate(tmp_path)["verdict"] == "pass"
    site.run.amend(soak_seconds=60)
    assert {(it.check, it.status) for it in diagnose([site.run.path]).findings} >= {("soak.run", "unknown")}

    site.run.amend(soak_seconds=0, level="job")
    assert {(it.check, it.status) for it in diagnose([site.run.path]).findings} >= {("job.run", "unknown")}


def test_the_timeout_of_a_task_ends_its_testinfra_run(tmp_path):
    class Timeout(BaseException):
        pass

    def execute(script):
        asked.append(script)
        raise Timeout

    asked, tests = [], tmp_path / "test_hung.py"
    tests.write_text("def test_one(host): host.run('a')\ndef test_two(host): host.run('b')\n")

    def verify():
        with pytest.raises(Timeout):
            verification.verify(tests, "gpu1", {}, execute)
        return len(asked)

    assert run_one(verify, 60) == 1


def test_a_crash_in_a_module_keeps_its_message():
    def crash(message):
        return module_failures.of_result({"exception": SimpleNamespace(event=SimpleNamespace(msg=message))})

    assert crash("KeyError: 7")["detail"] == "KeyError: 7"
    assert crash("cannot import name 'Annotated' from 'typing'")["cause"] == "no_python"
    assert module_failures.of_connection("Failed to create temporary directory.")["cause"] == "no_disk"
    assert module_failures.of_connection("Connection refused")["cause"] == "unreachable"
