"""All that one run measured between hosts, judged together so that one cause gives one finding."""

from collections import defaultdict
from collections.abc import Iterator

from railwright.active.control_plane import judge as control_plane
from railwright.active.control_plane.firewall_rules import FirewallRules
from railwright.active.figures import Figures
from railwright.active.nccl import bootstrap
from railwright.active.protocol import Judge, TestedHost, TestedParts
from railwright.active.rdma import bandwidth, links, path_and_ucx, ports
from railwright.active.rdma.filtering import suspecting_a_filter
from railwright.active.rdma.samples import Sample, end_of, ring_samples_of, samples_of
from railwright.active.rdma.stored import FabricPlan, fabric_plan, host_wave
from railwright.active.run_faults import crashes_in, missing_files
from railwright.active.sweep.judge import SweepAnalyzer
from railwright.node.checks.finding import Finding
from railwright.node.results import Cause, Status
from railwright.store.run import RunFolder, file_name

CHECKS = (
    *links.CHECKS,
    *control_plane.CHECKS,
    *bandwidth.CHECKS,
    ports.LATENCY,
    *path_and_ucx.CHECKS,
    *bootstrap.CHECKS,
)


class FabricJudge(Judge):
    def __init__(self, run: RunFolder) -> None:
        self._run, self._plan = run, fabric_plan(run)
        self._files, self._evidence = _WaveFiles(run, self._plan), dict[str, TestedParts]()
        self._links, self._paths = links.LinkAnalyzer(), path_and_ucx.PathAnalyzer()
        self._control, self._ports = control_plane.ControlPlaneAnalyzer(), ports.PortAnalyzer()
        self._bandwidth = bandwidth.BandwidthAnalyzer({end_of(port): port for port in self._plan["ports"]})
        self._bootstraps, self._firewalls = bootstrap.BootstrapAnalyzer(), FirewallRules()

    def add(self, host: TestedHost) -> Iterator[Finding]:
        node, results = host.snapshot, host.results
        self._evidence[host.name] = host.evidence
        self._firewalls.add(node, results)
        waves = self._files.samples_by_wave(host)
        samples, ring = (
            [sample for wave in waves for sample in wave],
            list(ring_samples_of(host.name, results)),
        )
        crashes = [sample.outcome for sample in samples if sample.outcome["cause"] == Cause.CRASHED]
        yield from crashes_in(host.name, crashes[:1])
        yield from self._links.add(node, results)
        yield from self._paths.add(node, results)
        self._bootstraps.add(node, results, host.expected.fabric)
        yield from self._control.add(node, results, [*ring, *(waves[0] if waves else ())])
        yield from self._bandwidth.add(host, [*samples, *(write for write in ring if write.symptom)])
        retests: list[Sample] = []
        for wave, plan in zip(waves, self._plan["waves"], strict=False):
            retests += wave if plan["kind"] == "retest" else []
            self._bandwidth.rounds[plan["kind"]].update(sample.round for sample in wave)
            if plan["kind"] in ("all_pairs", "soak"):
                self._control.add_required(wave, is_soak=plan["kind"] == "soak")
        # A slow sample under load convicts nobody, so a pair that could never be retested is no pass.
        retested = {sample.ends for sample in retests if sample.outcome["status"] != Status.UNKNOWN}
        self._control.add_required(sample for sample in retests if sample.ends not in retested)
        yield from self._ports.add(host, samples)

    def findings(self) -> Iterator[Finding]:
        yield from self._files.findings()
        yield from map(self._firewalls.with_rule, self._fabric_findings())
        for end, speed in self._bandwidth.bandwidths():
            self._evidence[end.host].bandwidths[end.port] = speed
        for end in self._bandwidth.proven:
            self._evidence[end.host].between_hosts |= {end.port}

    def _fabric_findings(self) -> Iterator[Finding]:
        """Each analyzer's findings tell the later ones which hosts and ports are accounted for."""
        measured, control = self._bandwidth, self._control
        sweep = SweepAnalyzer(self._run, {end_of(port): port for port in self._plan["ports"]})
        yield from control.findings({host for host, own in self._evidence.items() if own.is_soak_stopped})
        yield from self._ports.findings()

        def is_explained(sample: Sample) -> bool:
            return sample.symptom in (None, "dead", "loss") and sweep.explains(sample.ends)

        findings = list(measured.findings(self._links.misrouted, control.hosts_named, is_explained))
        yield from suspecting_a_filter(findings, measured.roce_ports)
        suspected = measured.suspected | measured.ends_of(control.hosts_named)
        yield from self._links.findings(measured.judged, suspected, sweep.explains)
        yield from self._paths.findings(suspected, measured.convicted, sweep.explains)
        yield from self._bootstraps.findings({end.host for end in measured.suspected})
        yield from sweep.findings(control.hosts_named)

    def figures(self) -> Figures:
        return {"measured": self._bandwidth.figures(), "nccl": self._bootstraps.figures()}


class _WaveFiles:
    """Reads the waves' files, and finds those that are missing. Each names peers, which must have one too."""

    def __init__(self, run: RunFolder, plan: FabricPlan) -> None:
        self._run, self._numbers = run, range(1, plan["planned"] + 1)
        self._needs_every_folder = bool(plan["ports"])
        self._named: defaultdict[int, set[str]] = defaultdict(set)
        self._absent: defaultdict[str, list[int]] = defaultdict(list)

    def samples_by_wave(self, host: TestedHost) -> list[list[Sample]]:
        # A wave whose hosts had all been lost has no folder.
        self._needs_every_folder &= "interrupted" not in host.results
        waves = {number: host_wave(self._run, number, host.name) for number in self._numbers}
        for number, wave in waves.items():
            self._named[number].update(end["peer"].host for end in wave.get("planned", ()))
            if not wave:
                self._absent[host.name].append(number)
        return [list(samples_of(host.name, wave)) for wave in waves.values()]

    def findings(self) -> Iterator[Finding]:
        for host, numbers in self._absent.items():
            if names := [
                f"waves/{number}/{file_name(host)}" for number in numbers if host in self._named[number]
            ]:
                yield missing_files(host, names)
        folders = [f"waves/{number}" for number in self._numbers if self._needs_every_folder]
        if names := [folder for folder in folders if not any((self._run.path / folder).glob("*"))]:
            yield missing_files(None, names)
