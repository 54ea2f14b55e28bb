"""The waves of a fabric test: what each host is to measure next, from what the run folder holds."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Literal

from railwright.active.options import RunOptions
from railwright.active.rdma.samples import Sample, end_of, observed, ring_samples_of, samples_of
from railwright.active.rdma.stored import FABRIC_PLAN, HOST_WAVE, FabricPlan, WavePlan, fabric_plan, host_wave
from railwright.active.rdma.working_ports import closed_hosts
from railwright.fabric.contention import Topology
from railwright.fabric.evidence import Evidence
from railwright.fabric.model import Port, Round
from railwright.fabric.pairing import FIRST_ROUNDS, by_rail, first_wave, tournament_rounds
from railwright.fabric.planning import RETEST_WAVES
from railwright.fabric.retesting import retests
from railwright.fabric.ring import End
from railwright.node.worker.messages import WorkerAddress
from railwright.store.records import HostResults, PairEnd
from railwright.store.run import RunFolder

# A wave must end within a step's time, even where each of its rounds waits for a dead link.
_MOST_ROUNDS, _LOAD_SECONDS_A_WAVE = 12, 240


def both_ends(
    shared: PairEnd, caller: End, called: End, control: WorkerAddress
) -> Iterator[tuple[End, PairEnd]]:
    """Yield each end of a pair with its entry. `control` is the address of the called host's worker."""
    for end, peer in ((caller, called), (called, caller)):
        yield end, {**shared, "peer": peer, "control": control, "calls": end == caller}


def _in_waves(
    kind: Literal["all_pairs", "soak"], span: range, seconds: float, turns: int
) -> Iterator[WavePlan]:
    """Yield the waves of a span of rounds, each of which may take so many `turns`."""
    step = max(1, min(_MOST_ROUNDS, int(_LOAD_SECONDS_A_WAVE / (2 * seconds))) // turns)
    for start in span[::step]:
        yield {"kind": kind, "rounds": [start, min(span.stop, start + step)], "seconds": seconds}


def _most_turns(bottlenecks: Sequence[Sequence[End]]) -> int:
    return max(map(len, bottlenecks), default=1)


def _fixed_waves(ports: Sequence[Port], options: RunOptions, turns: int) -> Iterator[WavePlan]:
    """Yield the waves that depend on no measurement."""
    seconds, step = options.probe_seconds, max(1, min(FIRST_ROUNDS, _MOST_ROUNDS // turns))
    for start in range(0, FIRST_ROUNDS, step):
        span = [start, min(FIRST_ROUNDS, start + step)]
        yield {"kind": "all_pairs" if options.all_pairs else "first", "rounds": span, "seconds": seconds}
    if options.all_pairs:
        count = max(map(len, by_rail(ports)), default=0)
        yield from _in_waves("all_pairs", range(FIRST_ROUNDS, count - 1 + count % 2), seconds, turns)


class WavePlanner:
    """Writes each host's part in a wave to the run folder."""

    def __init__(self, run: RunFolder, plan: FabricPlan | None = None) -> None:
        self._run, self._plan = run, plan or fabric_plan(run)
        self._ports, self._topology = self._plan["ports"], Topology(self._plan["ports"])
        self._bottlenecks: defaultdict[End, list[int]] = defaultdict(list)
        for number, ends in enumerate(self._plan.get("bottlenecks", ())):
            for end in ends:
                self._bottlenecks[end].append(number)
        self._retests_left, self._due = RETEST_WAVES, deque[list[Round]]()

    @classmethod
    def begin(
        cls,
        run: RunFolder,
        ports: list[Port],
        across: Round,
        options: RunOptions,
        bottlenecks: Sequence[list[End]] = (),
    ) -> "WavePlanner":
        """Plan the first wave. `across` are pairs of different rails, which only try single packets."""
        waves = list(_fixed_waves(ports, options, _most_turns(bottlenecks)))
        planner = cls(run, {"ports": ports, "waves": waves, "planned": 0, "bottlenecks": list(bottlenecks)})
        planner.plan_next(across)
        return planner

    def plan_next(self, across: Round | None = None) -> int:
        """Plan the next wave, and return its number, or 0 when there is none."""
        waves, done = self._plan["waves"], self._plan["planned"]
        results = {host: self._run.results(host) for host in {port.host for port in self._ports}}
        present = {host for host, own in results.items() if "interrupted" not in own}
        if done < len(waves):
            rounds = self._fixed_rounds(waves[done])
        elif rounds := self._next_retests(results, present):
            waves.append({"kind": "retest", "seconds": waves[0]["seconds"]})
        else:
            return 0
        timed = []
        for turns in map(self._in_turns, rounds):
            # A soak lasts as long as was asked for.
            seconds = waves[done]["seconds"] / (len(turns) if waves[done]["kind"] == "soak" else 1)
            timed += [(pairs, seconds) for pairs in turns]
        timed += [(across, 0)] if across else []
        self._write(done + 1, timed, {host: results[host]["control"] for host in present})
        self._plan["planned"] = done + 1
        FABRIC_PLAN.write(self._run, self._plan)
        return done + 1

    def plan_soak(self, options: RunOptions) -> list[int]:
        """Plan all waves of the soak at once, after the others, and return their numbers."""
        # Longer rounds in a long soak keep the run folder small.
        seconds = min(60.0, max(options.probe_seconds, 5.0, options.soak_seconds / 400))
        span = range(math.ceil(options.soak_seconds / (2 * seconds)))
        waves = list(_in_waves("soak", span, seconds, _most_turns(self._plan.get("bottlenecks", ()))))
        self._plan["waves"] += waves
        return [self.plan_next() for _ in waves]

    def _fixed_rounds(self, wave: WavePlan) -> list[Round]:
        span, rails = range(*wave["rounds"]), self._topology.rails
        if wave["kind"] == "all_pairs":
            return tournament_rounds(rails, span)
        if wave["kind"] == "first":
            return first_wave(rails)[span.start : span.stop]
        cycle = cache(lambda seed: first_wave(rails, seed))
        length = len(cycle(0))
        return [
            rounds[turn % len(rounds)] for turn in span if length and (rounds := cycle(1 + turn // length))
        ]

    def _in_turns(self, pairs: Round) -> list[Round]:
        """Split a round so that ports behind one bottleneck take turns, and each can show its full rate."""
        turns: defaultdict[int, Round] = defaultdict(list)
        taken = set[tuple[int, int]]()
        for pair in pairs:
            shared = [number for port in pair for number in self._bottlenecks.get(end_of(port), ())]
            turn = next(turn for turn in itertools.count() if taken.isdisjoint((turn, own) for own in shared))
            taken.update((turn, own) for own in shared)
            turns[turn].append(pair)
        return [turns[turn] for turn in sorted(turns)]

    def _samples(self, host: str, waves: Sequence[int]) -> Iterator[Sample]:
        for number in waves:
            yield from samples_of(host, host_wave(self._run, number, host))

    def _next_retests(self, results: Mapping[str, HostResults], present: set[str]) -> list[Round]:
        """Return the rounds of the next wave of retests.

        A host begins a round as soon as its peer is free. So where pairs must have the uplinks to themselves,
        each round is a wave of its own.
        """
        if not self._due and self._retests_left:
            self._retests_left -= 1
            rounds = self._retests(results, present)
            is_crossing = any(self._topology.uplinks_between(*pair) for pairs in rounds for pair in pairs)
            is_one_wave = not is_crossing and not self._bottlenecks
            self._due.extend([rounds] if is_one_wave else ([pairs] for pairs in rounds))
        return self._due.popleft() if self._due else []

    def _retests(self, results: Mapping[str, HostResults], present: set[str]) -> list[Round]:
        ports, waves = {end_of(port): port for port in self._ports}, range(1, self._plan["planned"] + 1)
        samples = (
            *(sample for host in results for sample in self._samples(host, waves) if sample.seconds),
            *(
                sample
                for host in results
                for sample in ring_samples_of(host, results[host])
                if sample.symptom
            ),
        )
        evidence = Evidence(observation for observation, _ in observed(samples, ports, self._topology))
        return retests(self._topology, evidence, results.keys() - present)

    def _write(
        self, number: int, rounds: Sequence[tuple[Round, float]], controls: Mapping[str, WorkerAddress]
    ) -> None:
        closed = closed_hosts(self._run, controls) if number > 1 else set()
        planned: defaultdict[str, list[PairEnd]] = defaultdict(list)
        for turn, (pairs, seconds) in enumerate(rounds, 1):
            for index, pair in enumerate(pairs):
                # By turns, so that every host is connected to, and a closed control port shows.
                in_turn = pair if (turn + index) % 2 else pair[::-1]
                caller, called = sorted(in_turn, key=lambda port: port.host not in closed)
                if caller.host in controls and called.host in controls and called.host not in closed:
                    shared: PairEnd = {"id": f"w{number}.{turn}.{index}", "round": turn, "seconds": seconds}
                    for end, entry in both_ends(
                        shared, end_of(caller), end_of(called), controls[called.host]
                    ):
                        planned[end.host].append({**entry, "port": end.port})
        for host, entries in planned.items():
            HOST_WAVE.write(self._run, {"planned": entries}, host, number)
