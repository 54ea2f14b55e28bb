"""Whatever a parser is given, it gives a result or its own error. The seeds are fixed."""

import json
import random

import pytest

from railwright import hostranges
from railwright.node.collect import collect
from railwright.node.model import Snapshot
from railwright.node.provision.network import rail_conflicts
from railwright.node.util.packing import pack, unpack
from support import fleets, parsers
from support.mutations import mutated
from support.parsers import PARSERS
from support.topologies import FORMATS, railwright, run_folder


def fuzz(name, samples, count, folder):
    draw = random.Random(name)
    for _ in range(count):
        data = mutated(draw.choice(samples), draw)
        try:
            PARSERS[name](data, folder)
        except Exception as error:
            error.add_note(f"The input was {data!r:.3000}")
            raise


@pytest.mark.parametrize("name", PARSERS)
def test_a_spoilt_sample(name, tmp_path):
    whole = PARSERS[name](PARSERS[name].sample, tmp_path)
    assert whole
    assert isinstance(whole, Exception) == (name == "greeting")
    fuzz(name, [PARSERS[name].sample], 60, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", PARSERS)
def test_many_spoilt_samples(name, tmp_path):
    fuzz(name, [PARSERS[name].sample], 3000, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PARSERS if PARSERS[name].recordings])
def test_spoilt_recordings(name, recordings, tmp_path):
    fuzz(name, [it.read_bytes() for it in sorted(recordings.glob(PARSERS[name].recordings))], 500, tmp_path)


@pytest.mark.slow
def test_a_machine_with_many_spoilt_files(tmp_path):
    root, draw = fleets.roce("gpu1", gpus=2).write(tmp_path), random.Random(0)
    files = {path: path.read_bytes() for path in sorted(root.rglob("*")) if path.is_file()}
    for _ in range(100):
        chosen = draw.sample([path for path in files if not path.is_symlink()], 25)
        for path in chosen:
            path.write_bytes(mutated(files[path], draw))
        assert Snapshot.from_json(unpack(pack(collect(str(root)).to_whole_json())))
        assert railwright("diagnose", root).code in (0, 1, 3)
        assert railwright("topology", root, "--format", draw.choice(FORMATS)).code in (0, 2)
        for path in chosen:
            path.write_bytes(files[path])


def edited(name, old, new):
    assert old.encode() in PARSERS[name].sample
    return name, PARSERS[name].sample.decode().replace(old, new)


def told(name, data, folder):
    result = PARSERS[name](data if isinstance(data, bytes) else data.encode(), folder)
    return str(result) if isinstance(result, Exception) else repr(result)


DIGITS = "9" * 5000
# Each of these ended in a traceback, never ended, or gave a number that JSON cannot hold.
FOUND = [
    ("host_range", "gpu[1-2-3-4-5]", "not a host range"),
    ("host_range", "gpu[ 1-9999999999]", "more than 100000"),
    ("host_range", "gpu[1 -9999999999]", "more than 100000"),
    ("host_range", "gpu[1-9_999_999_999]", "not a host range"),
    ("host_range", "gpu[-9999999999--1]", "not a host range"),
    ("host_range", "n" * 100_000 + "[1-99999]", "not a host range"),
    ("waiver_file", r'"\UFFFFFFFF"', "is not YAML"),
    (*edited("waiver_file", "check: pcie", "check:\xa0pcie"), "Line 2 has a no-break space"),
    (*edited("baseline_file", "60.5", "NaN"), "uptime_s must be"),
    (*edited("baseline_file", "60.5", "-Infinity"), "uptime_s must be"),
    (*edited("baseline_file", ":16", ":Infinity"), "width must be a number"),
    (*edited("baseline_file", '"b"', "NaN"), "boot_id='nan'"),
    ("nccl_settings", f"NCCL_IB_GID_INDEX={DIGITS}", "'mlx5_0': 3"),
    ("lldpctl", '{"lldp": {"interface": {"p0": {"chassis": {}}}}}', "cannot be understood"),
    (*edited("sminfo", "lid 1", f"lid {DIGITS}"), "[]"),
    (*edited("perfquery", "12", DIGITS), "{}"),
    (*edited("mlxlink", "..6", f"..{DIGITS}"), "'rx_dbm': [-1.5, 2.0]"),
    ("mlxlink", '{"result": ' * 5000, "{}"),
    ("dcgmi_diag", '{"tests": ' * 5000, "ran no test"),
    (*edited("ucx_offer", "RAILS=2", f"RAILS={DIGITS}"), "stripes=1"),
    (*edited("platform", 'Linux 9.4"', "Linux 9.4"), "distribution='rocky', version='9.4'"),
    ("signing_key", b"\x99\x00\x04\x04key\xc2\xc0", "cut short"),
    (*edited("health_history", "60.5", "[]"), "[]"),
    (*edited("health_history", ", 1]", ", [1]]"), "[]"),
    (*edited("health_history", '{"a": "1"}', '"x"'), "[]"),
    ("health_history", '{"samples": ' + "[" * 5000, "[]"),
    ("message", "7", "at another step"),
]


@pytest.mark.parametrize(("name", "data", "said"), FOUND, ids=[each[0] for each in FOUND])
def test_what_fuzzing_found(name, data, said, tmp_path):
    result = told(name, data, tmp_path)
    assert said in result if len(said) > 2 else said == result


# The start, what then fills 500 kB, and the end. The time for each grew with the square of that.
REPEATED = [
    ("cable_plan", "from,from_port,to,to_port\n" + f"a,{'0' * 100_000}x,b,1\n" * 2, "", ""),
    ("cpulist", "0", ",0-65535", ""),
    ("nvidia_smi", "", "<nvidia_smi_log>", ""),
    ("kernel_log", "", " Xid (PCI:0000:19:00 GPU-", ""),
    ("kernel_log", "Xid (PCI:0000:19:00): 79, ", "pid=", ""),
    ("fabric_manager_log", "", "NVSwitch fatal error 1 on ", ""),
    ("sminfo", "", "sm lid 1 sm guid 0x1, ", ""),
    ("nccl_log", "Using network I", " ", "B"),
    ("ucx_offer", "", "cfg", ""),
    ("ucx_offer", "cfg", " tag(", ""),
    ("scontrol", "", " \n", "x"),
    ("network_files", "", " \n", "x"),
    ("network_files", "", "a1", ""),
    ("network_files", "name: ", "[", ""),
    ("armoured_key", "", "-----BEGIN PGP PUBLIC KEY BLOCK-----", ""),
]


@pytest.mark.parametrize(("name", "start", "piece", "end"), REPEATED, ids=[each[0] for each in REPEATED])
def test_a_repeated_piece(name, start, piece, end, tmp_path):
    PARSERS[name]((start + piece * (500_000 // (len(piece) or 1)) + end).encode(), tmp_path)


def test_irregular_names_fold():
    draw = random.Random(0)
    names = {f"ip-10-{draw.randrange(4)}-{draw.randrange(256)}-{draw.randrange(256)}" for _ in range(3000)}
    assert sorted(hostranges.unfold(hostranges.fold(names), "--host")) == sorted(names)
    assert hostranges.fold(f"r{rack}n{node:02}" for rack in range(12) for node in (1, 2)) == "r[0-11]n[01-02]"


def test_a_pattern_with_a_backward_range_matches_nothing():
    assert not rail_conflicts._in_networkd("[Match]\nName=p[9-0]\n", ["p0"], set())


def test_cabling_takes_a_host_with_no_settings(tmp_path):
    run = run_folder(tmp_path / "run", [fleets.healthy_snapshot(fleets.roce, "gpu1")])
    (run / "results/gpu1.json").write_text(json.dumps({"format": 1, "settings": None}))
    (tmp_path / "fabric.txt").write_text(parsers.WIRING.full())
    assert railwright("cabling", tmp_path / "fabric.txt", "--hosts", run, "--format", "plan").code == 0
