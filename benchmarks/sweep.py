"""Sweep simulated RoCE fabrics that hash flows, with one bad link between a leaf and a spine, or none.

    python benchmarks/sweep.py [RUNS]

Exits with 1 if the link is named, for certain and alone, in under 99% of the runs of any row, or if a
healthy fabric has a suspect.
"""

import sys
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.spines import Clos

# Leaves, hosts on a leaf, and rails on a leaf.
SHAPES = ((2, 16, 1), (4, 32, 1), (4, 4, 8))
UPLINKS = (16, 32, 64)
LOSSES = (1, 0.03, 0.02)


def main() -> int:
    runs, has_held = int(sys.argv[1]) if sys.argv[1:] else 200, True
    losses = " | ".join(f"Named, with {loss:.0%} lost" for loss in LOSSES)
    print(f"| Leaves | Rails a leaf | Uplinks | False alarms | {losses} |")
    for (leaves, hosts, rails), uplinks in product(SHAPES, UPLINKS):

        def fabrics(shape: tuple[int, ...] = (leaves, uplinks, hosts, rails)) -> list[Clos]:
            return [
                Clos(*shape, seed, answers_from=("ingress", "loopback")[seed % 2]) for seed in range(runs)
            ]

        alarms = sum(bool(fabric.run()) for fabric in fabrics())
        named = [
            sum(fabric.names_the_link(fabric.plant(loss).run()) for fabric in fabrics()) for loss in LOSSES
        ]
        print(f"| {' | '.join(map(str, (leaves, rails, uplinks, alarms, *named)))} |", flush=True)
        has_held &= not alarms and min(named) >= 0.99 * runs
    return int(not has_held)


if __name__ == "__main__":
    sys.exit(main())
