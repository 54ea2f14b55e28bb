"""Time whole runs on SSH hosts in namespaces, in units of one `ansible -m ping` on the same hosts.

    python benchmarks/fleet.py [passive] [full] [provision] [--hosts 128 512]

It needs root and mmdebstrap. Exits with 1 if a goal is missed.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import subnets
from support.recordings import unpack
from support.ssh_hosts import FORKS, SshHosts

HGX = Path(__file__).parents[2] / "shared/data/sysfs/hgx-h100-roce.tar.gz"
PROVISIONED_HOSTS = 32


class Timed(NamedTuple):
    seconds: float
    peak_mib: float  # of the largest of its processes
    output: str


def timed(command: Sequence[Any], codes: Sequence[int] = (0,)) -> Timed:
    with tempfile.TemporaryFile("w+") as log:
        began = time.monotonic()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - began, os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if process.returncode not in codes:
        sys.exit(f"{output[-4000:]}\nThe command ended with {process.returncode}.")
    return Timed(seconds, usage.ru_maxrss / 1024, output)


def ping(hosts: SshHosts) -> Timed:
    return timed(hosts.command("ansible", "all", "-m", "ping"))


def plain_ssh_seconds(hosts: SshHosts) -> float:
    began = time.monotonic()
    with ThreadPoolExecutor(FORKS) as pool:
        list(pool.map(lambda name: hosts.ssh(name, "python3 -c pass"), hosts.variables))
    return time.monotonic() - began


def beside_pings(hosts: SshHosts, work: Callable[[], Timed]) -> tuple[Timed, float]:
    """The work, and the mean of a ping before it and one after. The connections are opened first."""
    timed(hosts.command("ansible", "all", "-m", "raw", "-a", "python3 -c pass"))
    before, done, after = ping(hosts), work(), ping(hosts)
    return done, (before.seconds + after.seconds) / 2


def goal(name: str, figure: float, most: float) -> bool:
    print(f"  {name}: {figure:.3g}, goal at most {most:g}{'' if figure <= most else '  MISSED'}", flush=True)
    return figure <= most


def own_identity(tree: Path, layer: Path, hosts: SshHosts) -> None:
    """Each host lays its own GUIDs and addresses over the one recorded tree."""
    names = ("node_guid", "sys_image_guid", "gids/*", "net/*/address")
    texts = {path: path.read_text() for name in names for path in tree.glob(f"sys/devices/**/{name}")}
    for number, host in enumerate(hosts.names):
        for path, text in texts.items():
            own = re.sub(r"(?<=ffff:)c612:(..)..", rf"0a\g<1>:{number + 1:04x}", text)
            own = re.sub(r"(?<=a088:c203:)0000", f"{number:04x}", own)
            own = re.sub(r"(?<=^a0:88:c2:)..:..", number.to_bytes(2).hex(":"), own)
            if own != text:
                target = hosts.disk(host) / path.relative_to(layer)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_text(own)


def passive(folder: Path, sizes: Sequence[int]) -> Iterator[bool]:
    tree, peaks = unpack(HGX, folder / "layer/srv/recorded"), []
    for size in sizes:
        with SshHosts(
            folder / str(size),
            size,
            shared_layer=folder / "layer",
            prepare=lambda hosts: own_identity(tree, folder / "layer", hosts),
        ) as hosts:
            hosts.common["railwright_sysroot"] = f"/{tree.relative_to(folder / 'layer')}"
            command = hosts.command("railwright", "validate", "--level", "passive")
            # The recording lacks some files, and so the verdict is `unknown`.
            done, unit = beside_pings(hosts, lambda command=command: timed(command, (3,)))  # type: ignore[misc]
            if f"{size} tested" not in done.output:
                sys.exit(done.output)
            print(f"validate --level passive, {size} hosts: {done.seconds:.1f} s. A ping: {unit:.1f} s")
            print(f"  plain `ssh python3`: {plain_ssh_seconds(hosts) / unit:.2f} pings")
        yield goal("pings", done.seconds / unit, 2)
        yield goal("MiB in the controller's largest process", done.peak_mib, 1024)
        peaks.append(done.peak_mib)
    yield goal("growth of that memory", peaks[-1] / peaks[0], sizes[-1] / sizes[0])


def full(folder: Path, sizes: Sequence[int]) -> Iterator[bool]:
    """On InfiniBand, where one host also surveys two subnets."""
    counts = []
    for size in 4, sizes[-1]:
        with SshHosts(folder / str(size), size, subnets.infiniband_server, prepare=subnets.cable) as hosts:
            done = timed(hosts.command("railwright", "validate", "-v"))
            runs = Counter(len(hosts.module_runs(name)) for name in hosts.names)
        counts.append((max(runs), len(re.findall(r"^TASK \[", done.output, re.MULTILINE))))
        print(f"validate, {size} hosts: {done.seconds:.1f} s. Hosts by their module runs: {dict(runs)}")
        yield goal("module runs on the busiest host", max(runs), 5)
        yield goal("tasks, skipped ones and includes too", counts[-1][1], 20)
        yield goal("MiB in the controller's largest process", done.peak_mib, 1024)
    yield goal("more runs and tasks on the larger fleet", sum(counts[1]) - sum(counts[0]), 0)


def provision(folder: Path, sizes: Sequence[int]) -> Iterator[bool]:
    size = min(PROVISIONED_HOSTS, sizes[0])
    with SshHosts(folder, size) as hosts:
        hosts.prepare_for_provisioning()
        command = hosts.command("railwright", "provision")
        timed(command)
        done, unit = beside_pings(hosts, lambda: timed(command))
    if "Changed: nothing" not in done.output:
        sys.exit(done.output)
    print(f"provision that changes nothing, {size} hosts: {done.seconds:.1f} s. A ping: {unit:.1f} s")
    yield goal("pings", done.seconds / unit, 25)


def main() -> int:
    works = {work.__name__: work for work in (passive, full, provision)}
    parser = argparse.ArgumentParser(description="Time whole runs on SSH hosts in namespaces.")
    parser.add_argument("works", nargs="*", default=works, metavar="|".join(works))
    parser.add_argument("--hosts", type=int, nargs="+", default=[128, 512], help="the sizes, smallest first")
    options, met = parser.parse_args(), list[bool]()
    if unknown := set(options.works).difference(works):
        parser.error(f"there is no work {unknown.pop()}")
    if os.geteuid() != 0 or ("passive" in options.works and not HGX.exists()):
        parser.error(f"it needs root, and for `passive` the recording {HGX}")
    for name in options.works:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            met += works[name](Path(scratch), options.hosts)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
