"""Time each binding's work for a request, against the time that one takes at 800 Gb/s.

    python benchmarks/request_cost.py

It needs gcc, libibverbs-dev and python3-pyverbs, and no adapter. Exits with 1 if a binding is too slow.
"""

import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from railwright.node.probe.rdma.load import FAST

CHECKOUT = Path(__file__).parents[1]
LINE_GBPS = 800
STREAM = """
import ctypes, os, sys
from railwright.node.probe import verbs
from railwright.node.probe.rdma import endpoint, load
name, message_bytes = sys.argv[1], int(sys.argv[2])
if name != "pyverbs":
    verbs.abi.library = lambda _: ctypes.CDLL(os.environ["LD_PRELOAD"])
binding = verbs.with_pyverbs if name == "pyverbs" else verbs.with_ctypes
shape = load.FAST._replace(message_bytes=message_bytes)
end = endpoint.Endpoint(binding.open_device("stand_in0", 1), 1, shape)
end.connect(endpoint.RdmaPath("", 0, ":".join(["0000"] * 8), {}), end.info)
print(sorted(end.stream_gbps(1) for _ in range(5))[2], flush=True)
os._exit(0)
"""


def main() -> int:
    rates = []
    with tempfile.TemporaryDirectory() as folder:
        library, source = f"{folder}/verbs.so", CHECKOUT / "tests/support/stand_in_verbs.c"
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
        environment = {"LD_PRELOAD": library, "PYTHONPATH": str(CHECKOUT / "src")}
        for size, binding in product((FAST.message_bytes, 1 << 16), ("pyverbs", "libibverbs")):
            command = ["/usr/bin/python3", "-c", STREAM, binding, str(size)]
            rates.append(gbps := float(subprocess.check_output(command, env=environment)))
            times = f"{8e-3 * size / gbps:.2f} us, and the line {8e-3 * size / LINE_GBPS:.2f}"
            print(f"{binding} takes, for {size >> 10} KiB, {times}: it could fill {gbps:.0f} Gb/s")
    return int(min(rates) < LINE_GBPS)


if __name__ == "__main__":
    sys.exit(main())
