"""The first pass: each snapshot is read once, judged by itself and reduced to a summary."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from railwright.cabling.hosts import HostPort, ports_of
from railwright.diagnosis import provisioning, steps, windows
from railwright.diagnosis.between_hosts import BetweenHosts
from railwright.diagnosis.cabling import Cabling, RunSurveys, surveys_of, was_lost_between_counts
from railwright.diagnosis.gpu_tests import GpuTests
from railwright.diagnosis.job import Job
from railwright.diagnosis.registry import site_checks
from railwright.diagnosis.result import Bandwidth, Tally
from railwright.diagnosis.soak import Soak
from railwright.diagnosis.twins import Twin, Twins
from railwright.errors import InputError
from railwright.fleet import baseline
from railwright.fleet.baseline import Known
from railwright.fleet.stated import expected_of
from railwright.fleet.summary import Summariser, Summary
from railwright.fleet.waivers import Waivers, parse_waivers
from railwright.node.checks import Expected, Node
from railwright.node.checks.counters import Sample
from railwright.node.checks.finding import Finding, Part
from railwright.node.model import Snapshot
from railwright.store import sources
from railwright.store.run import RunFolder

# What an inventory says of a host, or None for one that it does not hold.
Inventory = Callable[[str], Expected | None]
# What a report wants to keep of a host, whose snapshot is not kept.
Describe = Callable[[Node], Any]


@dataclass
class HostRecord(Tally):
    """What one PATH says of one host."""

    host: str
    source: Path
    time: str  # empty for a recorded tree
    expected: Expected = field(default_factory=Expected)
    summary: Summary | None = None
    inferred_rails: tuple[str, ...] = ()
    baseline: Known | None = None
    earlier: tuple[str, Sample] | None = None  # the time and counters of the newest record that it replaced
    ports: list[HostPort] = field(default_factory=list)
    level: str | None = None
    rails: tuple[Part, ...] = ()
    bandwidths: dict[str, Bandwidth] = field(default_factory=dict)
    gpu_gbytes_per_s: dict[str, float] = field(default_factory=dict)
    description: Any = None


class Reading:
    """Of two records of one host the newer counts, whatever the order of the paths."""

    def __init__(
        self, paths: Iterable[Path], inventory: Inventory | None = None, describe: Describe | None = None
    ) -> None:
        self._describe, self._twins = describe, Twins()
        self._rails: dict[tuple[Part, ...], tuple[Part, ...]] = {}  # one copy of what hosts have alike
        self.records: dict[str, HostRecord] = {}
        self.provisioned: dict[str, HostRecord] = {}
        self.waivers = Waivers()
        self._inventory, self._summariser, self._site = inventory, Summariser(), site_checks()
        self._links: list[tuple[Path, list[Finding]]] = []
        self._figures: list[tuple[Path, dict[str, list[Any]]]] = []
        self._surveys: list[RunSurveys] = []
        self.cables_read: dict[str, Any] = {}
        for path in {os.path.realpath(path): path for path in paths}.values():
            if (kind := sources.kind_of(path)) == "run":
                self._read_run(RunFolder(path))
                continue
            for snapshot in sources.snapshots([path]):
                record = HostRecord(snapshot.host, path, snapshot.get("taken") or "")
                self._judge(record, snapshot, is_tree=kind == "tree")
                self._keep(self.records, record)

    def _read_run(self, run: RunFolder) -> None:
        try:
            self._read_hosts(run)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise InputError(
                f"{run.path} is damaged: its results cannot be understood ({error!r})."
            ) from None

    def _read_hosts(self, run: RunFolder) -> None:
        started, between, gpus = run.description["started"], BetweenHosts(run), GpuTests()
        if stored := run.stored("waivers"):
            self.waivers.add(
                parse_waivers(stored["waivers"], str(run.path)), date.fromisoformat(started[:10])
            )
        stored = run.stored("baseline")
        known = baseline.from_json(stored, f"The baseline in {run.path}") if stored else {}
        lost = set[str]()
        surveyed = [each._replace(lost=lost) for each in surveys_of(run)]
        surveys = RunSurveys(started, run.path, surveyed, {}, set())
        self._surveys.append(surveys)
        own, job, soak = dict[str, HostRecord](), Job(run), Soak(run)
        for host in run.hosts:
            record, results = HostRecord(host, run.path, started, baseline=known.get(host)), run.results(host)
            if run.description["kind"] == "provision":
                record.add(provisioning.findings(host, results))
                self._keep(self.provisioned, record)
                continue
            own[host], record.level = record, run.description["level"]
            record.add([steps.reach_finding(host, results.get("snapshot"))])
            surveys.attempts.update({host: results["survey"]} if "survey" in results else {})
            surveys.hosts.update([host] if results.get("to_survey") else [])
            lost.update([host] if was_lost_between_counts(results) else [])
            self.cables_read |= results.get("cables", {}).get("read", {})
            if snapshot := run.snapshot(host):
                settings = results.get("settings", {})
                record.expected = expected_of(host, settings.get("rails"), settings.get("expect"))
                self._judge(record, snapshot)
                if run.description["level"] != "passive":
                    record.add(gpus.add(snapshot, results.get("cuda")))
                    record.add(steps.loopback_findings(snapshot, results.get("loopback")))
                record.add(between.add(snapshot, results, record.expected))
                record.add(job.add(snapshot, results, record.expected))
                record.add(soak.add(snapshot, record.expected))
            self._keep(self.records, record)
        self._links.append(
            (run.path, [*between.findings(soak.stopped), *gpus.findings(), *job.findings(), *soak.findings()])
        )
        figures = {"measured": between.figures, "gpu_tests": [each for each in [gpus.figures()] if each]}
        self._figures.append(
            (
                run.path,
                figures
                | {"nccl": between.bootstraps.figures(), "job": job.figures(), "soak": soak.figures()},
            )
        )
        for end, bandwidth in between.bandwidths():
            own[end.host].bandwidths[end.port] = bandwidth
        for host, part, speed in gpus.speeds():
            own[host].gpu_gbytes_per_s[part.pci or part.name] = speed

    def _judge(self, record: HostRecord, snapshot: Snapshot, is_tree: bool = False) -> None:
        if self._inventory and (expected := self._inventory(record.host)):
            record.expected = expected
        node = Twin(snapshot, record.expected) if is_tree else self._twins.node(snapshot, record.expected)
        rails = tuple(port.part.without_serial() for port in node.rails)
        record.rails = self._rails.setdefault(rails, rails)
        record.description = self._describe(node) if self._describe else None
        if windows.is_windows(snapshot):
            record.add(windows.findings(node))
            return
        node.judge(record)
        record.summary = self._summariser.summarise(node)
        record.ports = list(ports_of(node))
        record.add(self._site.run(node))
        if node.selection.inferred:
            record.inferred_rails = tuple(port.name for port in node.rails)

    def _keep(self, records: dict[str, HostRecord], record: HostRecord) -> None:
        other = records.setdefault(record.host, record)
        if other is record:
            return
        is_tie = other.time == record.time and "run" not in map(
            sources.kind_of, (other.source, record.source)
        )
        if is_tie and other.summary != record.summary:
            first, second = sorted((other.source, record.source))
            raise InputError(
                f"{first} and {second} both hold a host {record.host}, and neither is the newer."
            )
        older, newer = sorted((other, record), key=lambda each: (each.time, each.source))
        samples = [newer.earlier, older.earlier]
        samples += [(older.time, older.summary.sample)] if older.summary and older.time < newer.time else []
        newer.earlier = max(filter(None, samples), key=lambda each: each[0], default=None)
        records[record.host] = newer

    def figures(self, kind: str) -> list[dict[str, Any]]:
        """Those under one key of the report, from the runs that still speak for a host."""
        current = {record.source for record in self.records.values()}
        runs = sorted(self._figures, key=lambda each: each[0])
        return [each for source, figures in runs if source in current for each in figures[kind]]

    def measured(self) -> list[dict[str, Any]]:
        return self.figures("measured")

    def gpu_figures(self) -> list[dict[str, Any]]:
        return self.figures("gpu_tests")

    @cached_property
    def _current_surveys(self) -> list[RunSurveys]:
        current = {record.source for record in self.records.values()}
        return sorted(
            (it for it in self._surveys if it.source in current), key=lambda it: it[:2], reverse=True
        )

    @cached_property
    def cabling(self) -> Cabling:
        surveyed = [each for run in self._current_surveys for each in run.surveyed]
        return Cabling(surveyed, [port for record in self.records.values() for port in record.ports])

    def cabling_findings(self) -> Iterable[Finding]:
        """A survey sees the whole subnet. What concerns none of these hosts is left out."""
        for run in self._current_surveys:
            yield from self.cabling.unseen(run.attempts, run.hosts)
        for finding in self.cabling.findings():
            if finding.host or "hosts" not in finding.evidence:
                yield from [finding] if finding.host in self.records or not finding.host else []
            elif hosts := [host for host in finding.evidence["hosts"] if host in self.records]:
                yield finding._replace(evidence={**finding.evidence, "hosts": hosts})

    def shared_findings(self) -> Iterable[Finding]:
        """Those of the tests between hosts, from the runs that still speak for their hosts."""
        yield from self._site.failures
        current = {record.source for record in self.records.values()}
        for source, findings in self._links:
            for finding in findings if source in current else ():
                hosts = [finding.host] if finding.host else finding.evidence.get("hosts", [])
                # A link stays in doubt until both of its ends have been tested again.
                if not hosts or any(self.records[host].source == source for host in hosts):
                    yield finding
