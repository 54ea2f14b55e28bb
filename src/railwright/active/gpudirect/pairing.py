"""The rounds of the test: near partners first, and then retests against partners that have passed."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count, groupby, pairwise

from railwright.active.gpudirect.stored import GpuPath, Sample
from railwright.node.util.ordering import natural_order

Pair = tuple[GpuPath, GpuPath]
Round = list[Pair]

_PARTNERS_A_RETEST = 2
# How far along its rail a path looks for a partner, which keeps a round linear in the number of paths.
_REACH = 32


def _by_rail(paths: Iterable[GpuPath]) -> Iterable[list[GpuPath]]:
    """Return the paths of each rail, with those of one kind and leaf together, in the order of the hosts."""
    rails = defaultdict[str, list[GpuPath]](list)
    for path in sorted(
        paths, key=lambda path: (path.kind, path.turn, path.leaf or "", natural_order(path.host))
    ):
        rails[path.rail].append(path)
    return rails.values()


def _adapter(path: GpuPath) -> tuple[str, str]:
    return path.host, path.adapter


def first_wave(paths: Iterable[GpuPath]) -> list[Round]:
    """Return rounds in which each path meets its neighbours. An adapter is in one pair of a round."""
    rounds, busy = defaultdict[int, Round](list), defaultdict[object, set[int]](set)
    for rail in _by_rail(paths):
        for _, alike in groupby(rail, key=lambda path: (path.kind, path.turn)):
            for pair in _neighbours(list(alike)):
                one, other = (busy[_adapter(path)] for path in pair)
                number = next(number for number in count() if number not in one and number not in other)
                one.add(number)
                other.add(number)
                rounds[number].append(pair)
    return [rounds[number] for number in sorted(rounds)]


def _neighbours(paths: Sequence[GpuPath]) -> Iterator[Pair]:
    """Yield the links of a chain, which leaves a leaf only to reach a path that is alone on its own."""
    sizes = Counter(path.leaf for path in paths)
    # In a chain of three, a slow path in the middle would spoil every sample.
    for one, other in pairwise([*paths, paths[0]] if len(paths) == 3 else paths):
        if one.leaf == other.leaf or 1 in (sizes[one.leaf], sizes[other.leaf]):
            yield one, other


def retests(
    paths: Iterable[GpuPath],
    doubted: Collection[GpuPath],
    proven: Collection[GpuPath],
    samples: Iterable[Sample],
) -> list[Round]:
    """Return rounds that give each doubted path two more partners, as far as partners are free."""
    met = Counter((sample.source, sample.target) for sample in samples)
    candidates = {
        path: partners for rail in _by_rail(paths) for path, partners in _candidates(rail, doubted, proven)
    }
    # A doubted partner counts only where there is no proven one to wait for.
    may_wait = {path for path, partners in candidates.items() if any(other in proven for other in partners)}
    tests, rounds = Counter[GpuPath](), list[Round]()

    def cost(path: GpuPath, partner: GpuPath) -> tuple[int, ...]:
        # Where no partner is known to be good, a new one tells more than the same one again.
        is_unsure, times = partner not in proven, met[path, partner]
        return partner.kind != path.kind, is_unsure, is_unsure * times, partner.leaf != path.leaf, times

    sharers = max(Counter(map(_adapter, candidates)).values(), default=0)
    for _ in range((_PARTNERS_A_RETEST + 1) * sharers):
        busy, pairs = set[object](), Round()
        for path in sorted(candidates, key=tests.__getitem__):
            if tests[path] >= _PARTNERS_A_RETEST or _adapter(path) in busy:
                continue
            if free := [partner for partner in candidates[path] if _adapter(partner) not in busy]:
                partner = min(free, key=lambda partner: cost(path, partner))
                pairs.append((path, partner))
                busy.update(map(_adapter, pairs[-1]))
                tests.update(end for end in pairs[-1] if partner in proven or end not in may_wait)
                met.update([(path, partner), (partner, path)])
        rounds += [pairs] if pairs else []
    return rounds


def _candidates(
    rail: Sequence[GpuPath], doubted: Collection[GpuPath], proven: Collection[GpuPath]
) -> Iterator[tuple[GpuPath, list[GpuPath]]]:
    """Yield each doubted path with its neighbours and the nearest proven paths, the nearest first."""
    good = [place for place, path in enumerate(rail) if path in proven]
    for place, path in enumerate(rail):
        if path in doubted:
            middle = bisect(good, place)
            near = {*range(max(0, place - _REACH), min(len(rail), place + _REACH))}
            near.update(good[max(0, middle - _REACH) : middle + _REACH])
            partners = (rail[other] for other in sorted(near, key=lambda other: (abs(other - place), other)))
            yield path, [partner for partner in partners if partner.host != path.host]
