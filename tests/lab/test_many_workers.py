"""The workers connect and keep their schedule on SSH hosts. Only the verbs calls are a stand-in."""

import random
import subprocess
import time
from functools import partial
from pathlib import Path

import pytest

from support.commands import Finished
from support.ssh_hosts import SshHosts, server

pytestmark = pytest.mark.slow


def test_a_slow_host_is_named_though_starts_are_staggered_and_a_twentieth_die(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SshHosts(tmp_path, 200, partial(server, rails=2)) as hosts:
        slow, *dying = random.Random(1).sample(hosts.names, 11)
        (hosts.shared / "slow" / slow).touch()
        with subprocess.Popen(
            hosts.command("railwright", "validate", "--out", "run"), stdout=-1, stderr=-1, text=True
        ) as process:
            while process.poll() is None and not Path("run/fabric.json").exists():
                time.sleep(0.2)
            for name in dying[::2]:
                hosts.network.cut(name)
            for name in dying:
                hosts.power_off(name)
            out, err = process.communicate()
        done = Finished(process.returncode, out, err)
        starts = [hosts.module_runs(name)[0] for name in hosts.names if name not in dying]
        print(f"{done}\nThe workers started over {max(starts) - min(starts):.0f} s")
        assert hosts.left_after(10) == {}
    assert done.named("fail", "warn") == {("fabric.bandwidth", slow, port) for port in ("mlx5_0", "mlx5_1")}
    assert done.named("unknown") == {("host.reachable", name, name) for name in dying}
    assert [each["ports"] >= 190 for each in done.report["measured"]] == [True, True]


def test_all_pairs_takes_its_later_waves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SshHosts(tmp_path, 6) as hosts:
        done = hosts.railwright("validate", "--all-pairs", "-e", "railwright_probe_seconds=0.1")
    assert (done.code, done.report["measured"][0]["samples"]) == (3, 6 * 5), done
    # These hosts have no leaves, and no counters to read.
    assert {check for check, *_ in done.named("fail", "warn", "unknown")} == {
        "fabric.uplinks",
        "fabric.incast",
    }


def test_a_soak_that_is_left_running_keeps_other_runs_away_until_it_is_stopped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SshHosts(tmp_path, 2) as hosts:
        done = hosts.railwright("validate", "--soak", "1h", "--detach", "--out", "run")
        assert done.code == 3, done
        other = hosts.railwright("validate", "--level", "node")
        assert (other.report["hosts"]["busy"], "another Railwright run" in other.out) == (
            hosts.names,
            True,
        ), other
        done = hosts.railwright("soak", "stop", "run")
        assert (done.code, hosts.left_after(10)) == (0, {}), done
        done = hosts.railwright("validate", "--soak", "10s")
        assert (done.code, done.report["passes"]["soak.run"], hosts.left_after(10)) == (0, 2, {}), done
