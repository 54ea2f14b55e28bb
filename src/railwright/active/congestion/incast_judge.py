"""Findings on each switch's congestion control."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from railwright.active.congestion.incast_plan import INCAST_TEST, groups_by_switch, whole_trials
from railwright.active.congestion.incast_verdicts import INCAST, PFC, Incast
from railwright.active.congestion.trials import Trial, dropout_findings, leaves_part, never_whole
from railwright.active.figures import Figures, IncastFigures
from railwright.active.protocol import Judge
from railwright.node.checks.core import Check, Problem
from railwright.node.checks.finding import ALARMS, WORST_FIRST, Finding, Part
from railwright.node.probe.congestion.counters import Counts
from railwright.store.run import RunFolder

_TOO_FEW = Problem("An incast needs three hosts on one rail", status="skip")


class IncastJudge(Judge):
    def __init__(self, run: RunFolder) -> None:
        super().__init__(run)
        self._figures: list[IncastFigures] = []

    def findings(self) -> Iterator[Finding]:
        if not (stored := INCAST_TEST.read(self._run)):
            return
        ports, trials = stored
        yield from dropout_findings(INCAST, trials)
        if not (switches := groups_by_switch(ports)):
            yield INCAST.finding(None, Part("fleet", "incast"), _TOO_FEW)
        done = whole_trials(trials)
        marking = {trial.ports[0].fabric for own in done.values() for trial in own if Incast.of(trial).marks}
        # Many switches can have the same reason for not being judged.
        unjudged: defaultdict[tuple[Check, str, str, str | None], list[str]] = defaultdict(list)
        for switch, group in switches.items():
            for check, problem, trial in _verdicts(done[switch], group[0].fabric in marking):
                if problem and trial and problem.status in ALARMS:
                    yield _alarm(check, problem, trial)
                elif problem:
                    unjudged[check, problem.summary, problem.status, problem.fix].append(switch)
                else:
                    yield check.finding(None, leaves_part([switch]), None)
            self._figures += [_figures(switch, trial) for trial in done[switch][-1:]]
        for (check, summary, status, fix), names in unjudged.items():
            yield check.finding(None, leaves_part(names), Problem(summary, {"leaves": names}, status, fix))

    def figures(self) -> Figures:
        return {"incast": self._figures}


def _verdicts(
    trials: Sequence[Trial], others_mark: bool
) -> Iterator[tuple[Check, Problem | None, Trial | None]]:
    """Yield each check's best result on one switch, since a fault of its configuration repeats."""
    if not trials:
        yield INCAST, never_whole(), None
        return
    found = [(Incast.of(trial).problems(others_mark), trial) for trial in trials]
    for check in found[0][0]:
        problem, trial = max(((problems.get(check), trial) for problems, trial in found), key=_rank)
        if check is INCAST and not problem and (errors := Incast.of(trials[0]).errors):
            # Congestion slows a write and does not end it, so a better trial does not excuse this one.
            problem, trial = Problem(f"In one of two incasts, {errors[0]}", status="warn"), trials[0]
        yield check, problem, trial


def _rank(result: tuple[Problem | None, Trial]) -> int:
    return WORST_FIRST.index(result[0].status if result[0] else "pass")


def _alarm(check: Check, problem: Problem, trial: Trial) -> Finding:
    incast, (receiver, *senders) = Incast.of(trial), trial.ports
    evidence = {**problem.evidence, **_shown(incast.counts), "receiver": receiver.name}
    evidence["hosts"] = trial.hosts
    evidence["senders"] = {
        port.name: {"gbps": result.get("gbps"), **_shown(result.get("counts", Counts()))}
        for port, result in zip(senders, trial.results[1:], strict=True)
    }
    if check is PFC and incast.drops_at_the_receiver:
        return check.finding(receiver.host, Part("nic", receiver.device), problem._replace(evidence=evidence))
    leaves = list(dict.fromkeys(port.leaf for port in trial.ports if port.leaf is not None))
    is_certain = all(port.leaf is not None and port.leaf == receiver.leaf for port in senders)
    part, summary = leaves_part(leaves), problem.summary
    if receiver.leaf is None:
        part = Part("leaf", f"the switch of {receiver.name}")
    if not is_certain:
        summary += ". The flows may have crossed several switches, and any of them can be at fault"
    evidence |= {"leaves": leaves, "certain": is_certain}
    return check.finding(None, part, problem._replace(summary=summary, evidence=evidence))


def _shown(counts: Counts) -> dict[str, int]:
    return {name: count for name, count in counts._asdict().items() if count is not None}


def _figures(switch: str, trial: Trial) -> IncastFigures:
    incast = Incast.of(trial)
    return IncastFigures(
        leaf=switch,
        receiver=trial.ports[0].name,
        senders=incast.senders,
        gbps=incast.gbps,
        resends=incast.counts.resends,
        pauses=incast.counts.pauses,
        marks=incast.marks,
    )
