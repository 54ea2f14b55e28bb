"""Variable names, numbers, --limit and malformed inventories, as the commands take them."""

import json
import sys

import pytest

from railwright.controller.ansible.limits import require_matches
from railwright.controller.ansible.redaction import Redactor
from railwright.controller.inventory import StatedInventory
from railwright.errors import InputError
from support import commands, fleets
from support.topologies import railwright

pytestmark = pytest.mark.thorough

SECRET = "hunter2"
LOCAL = "here ansible_connection=local\n"
YAML = "all:\n  hosts:\n    here:\n      ansible_connection: local\n"
GROUPS = {
    "all": ["gpu1", "gpu2", "fe80::1"],
    "gpus": ["gpu1", "gpu2"],
    "drained": [],
    "ungrouped": ["fe80::1"],
}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return fleets.roce("gpu1").write(tmp_path_factory.mktemp("tree"))


def passive(tree, *flags):
    variables = f"railwright_sysroot={tree} ansible_python_interpreter={sys.executable}"
    return commands.railwright("validate", "-i", "hosts", "--level", "passive", "-e", variables, *flags)


def warnings_for(variables):
    inventory = StatedInventory()
    for host in "gpu1", "gpu2":
        inventory.add(host, variables, variables.get)
    return list(inventory.warnings.values())


@pytest.mark.parametrize(
    "name",
    [
        *("nvidia_mig_enabled", "openssh_port", "openssh_ports", "node_exporter_port", "playwright_version"),
        *("_railwright_run", "railwright_topology", "railwright_batch", "railway_rails"),
    ],
)
def test_another_roles_variable_and_our_own_are_quiet(name):
    assert warnings_for({name: 1}) == []


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("rdma_network_rail", "rdma_network_rails"),
        ("rdma_netwrok_rails", "rdma_network_rails"),
        ("rdma_core_softroce", "rdma_core_soft_roce"),
        ("railwrite_rails", "railwright_rails"),
        ("Railwright-Expect", "railwright_expect"),
    ],
)
def test_a_near_miss_warns_once(name, meant):
    [warning] = warnings_for({name: 1})
    assert name in warning
    assert warning.endswith(f"Did you mean {meant}?")


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"railwright_zzz": 1}, "railwright_zzz, which Railwright does not read"),
        ({"railwright_port": 1}, "Did you mean railwright_"),
        ({"railwright_expect": 0}, "must be a mapping"),
        ({"railwright_baseline": False}, "must be a file's path"),
    ],
)
def test_an_unknown_name_or_a_zero_is_refused(variables, said):
    with pytest.raises(InputError, match=said):
        warnings_for(variables)


def test_validate_warns_on_standard_error_and_prints_only_the_document(tree, tmp_path):
    (tmp_path / "hosts").write_text(f"{LOCAL}[all:vars]\nrdma_network_rail=1\nopenssh_port=22\n")
    done = passive(tree, "--format", "json", "--out", "run", "--limit", "h*,here")
    assert done.code == 0, done
    assert json.loads(done.out) == json.loads((tmp_path / "run/report.json").read_text())
    assert (done.err.count("sets rdma_network_rail,"), done.err.count("openssh")) == (1, 0), done
    assert done.err.endswith("Run folder: run\n")
    assert railwright("diagnose", "run", "-i", "hosts").err.count("sets rdma_network_rail,") == 1


@pytest.mark.parametrize(
    "setting",
    [
        "railwright_step_seconds=0",
        *(
            pytest.param(f"railwright_{setting}", marks=pytest.mark.slow)
            for setting in (
                *("control_port=0", "control_port=65536", "probe_seconds=0", "job_mib=-1"),
                *("job_seconds='\"0\"'", "gpu_retries=False", "gpu_tier=0", "job_mib=None"),
                "oversubscription=1:0",
            )
        ),
    ],
)
def test_a_number_out_of_range_is_refused_before_the_run_opens(tree, tmp_path, setting):
    (tmp_path / "hosts").write_text(f"{LOCAL}there ansible_connection=local {setting}\n")
    done = passive(tree, "--out", "runs/first")
    assert (done.code, setting.partition("=")[0] in done.err) == (2, True), done
    assert [path.name for path in tmp_path.iterdir()] == ["hosts"]


@pytest.mark.parametrize(
    "limit", ["gpu1,gpu2", "gpus:!gpu1", "all,!drained", "gpu*,&gpus", "~gpu[12]", "gpus[0]", "fe80::1"]
)
def test_a_limit_that_matches_is_taken(limit):
    assert require_matches(limit, GROUPS, may_name_localhost=False) is None


@pytest.mark.parametrize("pattern", ["gpu3", "!gpu3", "cpu*", "~^cpu", "drained", "localhost", "GPU1"])
def test_each_pattern_of_a_limit_must_match(tmp_path, pattern):
    (tmp_path / "list").write_text(f"# repaired\r\ngpu1\r\n\r\n{pattern}\r\n")
    for limit in f"gpu1,{pattern}", "@list":
        with pytest.raises(InputError) as refusal:
            require_matches(limit, GROUPS, may_name_localhost=False)
        assert str(refusal.value) == f"--limit {pattern} matches no host of the inventory."


def test_an_empty_limit_file_does_not_mean_every_host(tmp_path):
    (tmp_path / "list").write_text("\n")
    with pytest.raises(InputError, match="is empty"):
        require_matches("@list", GROUPS, may_name_localhost=True)


def test_the_members_of_a_range_that_do_not_exist_are_named(tree, tmp_path):
    (tmp_path / "hosts").write_text("gpu[1:2] ansible_connection=local\n")
    done = passive(tree, "--limit", "gpu[1-4]")
    assert (done.code, done.err) == (2, "railwright: --limit gpu[3-4] matches no host of the inventory.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["hosts"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("hosts", f'{LOCAL}there ansible_password="{SECRET}\n', 2, "No closing quotation"),
        slow("hosts", f"{LOCAL}there ansible_password=a {SECRET}\n", 2, "Expected key=value"),
        slow("hosts", f"{LOCAL}[all:vars]\nansible_password {SECRET}\n", 3, "Expected key=value"),
        slow("hosts", f"{LOCAL}[all:vars]\nrailwright_fabric=a ansible_password={SECRET}\n", 3, "a line"),
        slow("hosts", f"{LOCAL}there ansible_port=22ansible_password={SECRET}\n", 2, "another variable"),
        slow("hosts", f"{LOCAL}ansible_password={SECRET}\n", 2, "where a host's name should"),
        slow("hosts", f"{YAML}      ansible_password: !{SECRET}\n", 5, "constructor for the tag"),
        slow("hosts", f'{YAML}      ansible_password: "{SECRET}\n      a: 1\n', 5, "quoted scalar"),
        slow("hosts", f"{YAML}      ansible_password: {SECRET}\n     a: 1\n", 6, "expected key"),
        slow("hosts", f"{YAML}    ansible_password: {SECRET}\n", 5, "must be a mapping"),
        slow("hosts", f"{YAML}    there ansible_password={SECRET}:\n", 5, "in the name of a host"),
        ("group_vars/all.yml", f"a: 1\nansible_password: !{SECRET} b\n", 2, "constructor for the tag"),
        slow("host_vars/here.yml", f"# login\nansible_password={SECRET}\n", 2, "must be a YAML mapping"),
    ],
)
def test_a_malformed_line_is_placed_and_not_quoted(tree, tmp_path, name, text, line, cause):
    (tmp_path / "hosts").write_text(LOCAL)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    for done in passive(tree, "-vvv"), railwright("diagnose", tree, "-i", "hosts"):
        message = done.err.splitlines()[-1]
        assert (done.code, name in message, f"line {line}" in message, cause in message) == (
            2,
            *[True] * 3,
        ), done
        assert SECRET not in done.out + done.err
    assert not (tmp_path / "railwright-runs").exists()


def test_source_lines_are_dropped_across_events_and_other_output_is_kept():
    redactor, kept = Redactor(), "ok: [gpu1] iommu.passthrough=1\n3 hosts\nMissing sudo password"
    said = ["Origin: /hosts.yml:2:1", "", f"1 pw: {SECRET}\r\n2 b", "  ^ column 1", "", kept]
    assert list(filter(None, map(redactor.redact, said))) == [said[0], kept]
