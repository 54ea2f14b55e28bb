"""Compare each binding's bandwidth with ib_write_bw's, from node1 to node2 of a provisioned lab.

    python benchmarks/bandwidth.py [LAB_FOLDER]

All three take turns, with the same queue pairs, message size and depth. Exits with 1 if a binding differs
by over 5% on the shaped link, or is over 10% slower on the unshaped one.
"""

import argparse
import re
import statistics
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from railwright import bundle
from railwright.lab import layout
from railwright.lab.cluster import Lab
from railwright.node.probe.rdma.load import SLOW

ROUNDS, PORT, PROGRAM = 7, 18515, "/run/probe.zip"
WRITE_BW = (
    f"ib_write_bw -F -d rxe0 -x 1 -u 17 -s {SLOW.message_bytes} -q {SLOW.queue_pairs} -t {SLOW.in_flight} "
    "-Q 1 -D 5 -f 1"
)
# One measurement as a worker makes it. The end that is given an address connects, and prints its sample.
PROBE = f"""
import socket, sys
binding, *address = sys.argv[1:]
if binding != "pyverbs":
    sys.modules["pyverbs"] = None
from railwright_node.collect import collect
from railwright_node.probe.rdma.bandwidth import measure
from railwright_node.worker.channel import Channel
node = collect(asks_gpus=False)
connect = socket.create_connection
channel = Channel(connect((*address, {PORT})) if address else socket.create_server(("", {PORT})).accept()[0])
channel.is_caller = bool(address)
result = measure(channel, node, node.ports()[0], {{}}, 1)
assert result["tool"] == binding, result
print(result["gbps"])
"""


def client_output(lab: Lab, command: str) -> str:
    with ThreadPoolExecutor() as pool:
        pool.submit(lab.run, "node2", f"timeout 120 {command}")
        lab.wait_for("node2", f"ss -Htln sport = {PORT} | grep -q .")
        return lab.run("node1", f"{command} {lab.guest('node2').node.address}")


def probe_mbps(binding: str, lab: Lab) -> float:
    return 1e3 * float(client_output(lab, f"python3 {PROGRAM} {binding}"))


def perftest_mbps(lab: Lab) -> float:
    """The average is read in MiB/s, since Gb/s has only two decimals."""
    (row,) = re.findall(rf"(?m)^ *{SLOW.message_bytes}\s.*", client_output(lab, WRITE_BW))
    return float(row.split()[3]) * 8e-6 * 2**20


TOOLS: dict[str, Callable[[Lab], float]] = {
    "ib_write_bw": perftest_mbps,
    **{binding: partial(probe_mbps, binding) for binding in ("pyverbs", "libibverbs")},
}


def ratios(lab: Lab, mbps: int | None) -> list[float]:
    """Print each tool's figures, and return each binding's median over ib_write_bw's."""
    lab.namespace.shape({lab.guest(host).node.tap("rail0"): mbps for host in ("node1", "node2")})
    figures = list(zip(*([measure(lab) for measure in TOOLS.values()] for _ in range(ROUNDS)), strict=True))
    medians = list(map(statistics.median, figures))
    print(f"Shaped to {mbps} Mb/s" if mbps else "Unshaped")
    for name, samples, median in zip(TOOLS, figures, medians, strict=True):
        spread = f"{min(samples):.1f} to {max(samples):.1f}"
        print(f"  {name}: {median:.1f} Mb/s ({spread}), {median / medians[0]:.0%}", flush=True)
    return [median / medians[0] for median in medians[1:]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("railwright-lab"))
    lab = Lab.running(parser.parse_args().folder)
    program = bundle.program(["probe.rdma.bandwidth", "collect"], PROBE)
    for host in "node1", "node2":
        subprocess.run([*lab.ssh_command(host), f"cat >{PROGRAM}"], input=program, check=True)
    try:
        unshaped = ratios(lab, None)
    finally:
        shaped = ratios(lab, layout.LINK_MBPS)
    return int(min(unshaped) < 0.9 or any(abs(ratio - 1) > 0.05 for ratio in shaped))


if __name__ == "__main__":
    sys.exit(main())
