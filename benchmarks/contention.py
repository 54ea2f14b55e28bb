"""Count the false alarms on healthy simulated fabrics whose flows compete for the uplinks.

    python benchmarks/contention.py [RUNS [MOST_HOSTS]]

The runs go through every shape in turn: a leaf for each rail, for two rails or for all (top of rack), known
or not; 1:1, 2:1 or 4:1; 1, 4 or 8 queue pairs; lossless or lossy. `library` drives railwright.fabric, with
one bad sample in a hundred. `validate` drives a whole validation. Exits with 1 if any run names a part.
"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.clos_sites import ClosSite
from support.fabrics import Clos, healthy_shape

ROWS = (
    *(("library", hosts, mode) for hosts in (16, 64) for mode in ("default", "soak", "all pairs")),
    *(("validate", 16, mode) for mode in ("default", "soak", "all pairs")),
    *(("library", hosts, mode) for hosts in (256, 1024) for mode in ("default", "soak")),
)


def named(driver: str, hosts: int, mode: str, seed: int) -> list[str]:
    if driver == "library":
        fabric = Clos.of(hosts, **healthy_shape(seed, hosts, 8))
        return [suspect.name for suspect in fabric.run(mode == "all pairs", 15 * (mode == "soak"))]
    with tempfile.TemporaryDirectory() as folder:
        site = ClosSite(hosts, **healthy_shape(seed, hosts, 4))
        report = site.validate(
            Path(folder), all_pairs=mode == "all pairs", soak_seconds=600 * (mode == "soak")
        )
    return [f"{finding['check']} {finding['part']['name']}" for finding in report["findings"]]


def main(runs: int = 216, most_hosts: int = 1024) -> int:
    print("| Driver | Hosts | Mode | Runs | Runs that name a part | CPU s a run |")
    has_held = True
    for driver, hosts, mode in (row for row in ROWS if row[1] <= most_hosts):
        began = time.process_time()
        wrong = {seed: names for seed in range(runs) if (names := named(driver, hosts, mode, seed))}
        seconds = (time.process_time() - began) / runs
        print(f"| {driver} | {hosts} | {mode} | {runs} | {len(wrong)} | {seconds:.2f} |", flush=True)
        for seed, names in wrong.items():
            print(f"Seed {seed}: {', '.join(names[:4])}", file=sys.stderr)
        has_held &= not wrong
    return int(not has_held)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
