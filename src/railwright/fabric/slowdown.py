"""Finds that many near pairs which passed at first were slow in the soak.

A port is judged against the others, so a fault that sets in on many at once makes none of them stand out.
"""

from collections.abc import Sequence

from railwright.fabric.chance import chance_of_pairs, is_beyond_chance, share
from railwright.fabric.model import Observation
from railwright.fabric.thresholds import Thresholds

# How far the share of near samples that pass must fall.
_LEAST_FALL = 0.25


def slowed_in_soak(
    first: Sequence[Observation], soak: Sequence[Observation], marks: Thresholds
) -> list[Observation]:
    """Return the soak's slow near samples, if the same pairs passed far more often at first.

    Both load all ports at once, so congestion slows them alike.
    """

    def passes(sample: Observation) -> bool:
        return (sample.gbps or 0) >= marks.of(*sample.pair).gbps

    in_both = {sample.pair for sample in first if sample.is_near} & {sample.pair for sample in soak}
    before, after = ([sample for sample in each if sample.pair in in_both] for each in (first, soak))
    passed, usual = sum(map(passes, before)), share(sum(map(passes, after)), len(after))
    has_fallen = share(passed, len(before)) - usual >= _LEAST_FALL
    if has_fallen and is_beyond_chance(chance_of_pairs(passed, len(before), usual), 1):
        return [sample for sample in after if not passes(sample)]
    return []
