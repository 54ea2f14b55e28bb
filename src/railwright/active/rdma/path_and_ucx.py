"""Findings from what follows the RDMA write between two hosts: the rdma_cm connection, and UCX."""

from collections.abc import Callable, Collection, Iterator, Mapping

from railwright.active.outcomes import NO_USER_FIX, problem_of
from railwright.active.rdma.stored import ring_results
from railwright.active.rdma.suspects import link_part, suspicion
from railwright.fabric.ring import End, Pair, blame
from railwright.node.checks.core import OWN_FAULT_FIX, Check, Problem
from railwright.node.checks.finding import Finding, Part, host_part, port_part
from railwright.node.model import Snapshot
from railwright.node.probe.rdma.results import HostPairResult, PortPairResult
from railwright.node.results import Cause, Outcome, Status, brief, has_passed, passed, skipped
from railwright.store.records import HostResults

PATH = Check(
    "rdma.path",
    "A connection bound to a rail's address must use that rail's port on both hosts, as their counters and "
    "the neighbour's MAC address show. Otherwise jobs hang, or share one port.",
    "Give each rail its own routing table, source rule and ARP settings, as the rdma_network role does. "
    "`rping -I SOURCE` repeats the test.",
    commands=("ip rule show", "ip route get {peer_address} from {address}"),
)
UCX_RAIL = Check(
    "ucx.rail",
    "UCX falls back to TCP without a word, and MPI and storage then run at a fraction of the rail's speed.",
    "Run `railwright provision`, then see `ucx_info -d` and `ulimit -l`.",
    commands=("ucx_info -d",),
)
UCX_ALL_RAILS = Check(
    "ucx.all_rails",
    "Rails that each work alone can fail together, when UCX pairs ports that cannot reach each other.",
    "Let each rail reach the peer's other rails, or give each its own subnet and run the ucx role.",
)
UCX_JOB = Check(
    "ucx.job",
    "A job gets the settings of a login and of ucx.conf, which can keep UCX off rails that work.",
    "See what sets UCX_TLS, UCX_NET_DEVICES or UCX_IB_GID_INDEX, with `ucx_info -c` in a login shell. "
    "The ucx role writes a ucx.conf that fits the declared rails.",
)
CHECKS = (PATH, UCX_RAIL, UCX_ALL_RAILS, UCX_JOB)

_FIXES = {
    Cause.CLOSED_PORT: "UCX listens on the ports after railwright_control_port. railwright_test_ucx: false "
    "leaves it out.",
    Cause.FOREIGN_MAC: "Find the device with that MAC address, and take the rail's address off it.",
    Cause.NO_ADDRESS: "Give the rails IP addresses that have a route to each other.",
    Cause.NO_PEER: "Install UCX on the other hosts too, or set railwright_test_ucx to false.",
    Cause.NO_USER: NO_USER_FIX,
    Cause.CRASHED: OWN_FAULT_FIX,
    Cause.NO_RDMA_CM: "Load rdma_ucm, and let every user open /dev/infiniband/rdma_cm.",
    Cause.UNLIKE_UCX: "Install one version of UCX on both hosts.",
    Cause.UNSEEN_RAIL: "Install UCX 1.10 or later.",
}
_NO_TRANSPORT = (
    "Install UCX's verbs transport (libuct_ib) and the adapter's libibverbs provider. See `ucx_info -d`."
)
_PASSED = passed()


class PathAnalyzer:
    """Gathers each host's side of each test, and then judges them together."""

    def __init__(self) -> None:
        self._parts: dict[End, Part] = {}
        self._rails: dict[Pair, str | None] = {}
        self._sides: dict[Check, dict[Pair, dict[End, Outcome]]] = {check: {} for check in CHECKS}
        self._unwritten: set[Pair] = set()

    def add(self, node: Snapshot, results: HostResults) -> Iterator[Finding]:
        """Take in one host, and yield the findings that need no other."""
        schedule, ring = results.get("schedule", {}), ring_results(results)
        port_pairs = {result["id"]: result for result in ring.get("meetings", ())}
        host_pairs = {result["id"]: result for result in ring.get("pairings", ())}
        has_ucx = any(has_passed(result.get("ucx")) for result in port_pairs.values())
        skips: dict[Check, Outcome] = {}
        for planned in (*schedule.get("meetings", []), *schedule.get("pairings", [])):
            end = End(node.host, planned.get("port", ""))
            pair = (end, planned["peer"]) if planned["calls"] else (planned["peer"], end)
            self._parts[end] = port_part(node, end.port) if end.port else host_part(node.host)
            self._rails[pair] = planned.get("rail")
            if end.port and not has_passed(port_pairs.get(planned["id"])):
                self._unwritten.add(pair)
            for check, side in _sides(port_pairs.get(planned["id"]), host_pairs.get(planned["id"]), has_ucx):
                if side and side["status"] != Status.SKIP:
                    self._sides[check].setdefault(pair, {})[end] = _PASSED if has_passed(side) else side
                elif side and side["cause"] != Cause.NO_PEER:
                    skips[check] = side
        if schedule.get("pairings") == [] and has_ucx:
            skips[UCX_JOB] = skipped(Cause.ALONE, "no other host has the same rails")
        for check, skip in skips.items():
            yield check.finding(node.host, host_part(node.host), problem_of(skip))

    def findings(
        self, suspected: Collection[End], convicted: Collection[End], crosses_bad_link: Callable[[Pair], bool]
    ) -> Iterator[Finding]:
        """A `suspected` port has a finding of the fabric test, so no other is blamed for failures beside it.

        Where that port is `convicted`, the failure is put down to it, and is later folded into that finding.
        """
        guilty = {*convicted, *(End(end.host, "") for end in convicted)}
        spoilt = {*suspected, *(End(end.host, "") for end in suspected)}
        for check, every_pair in self._sides.items():
            pairs = {
                pair: sides
                for pair, sides in every_pair.items()
                if not (_got_no_answer(sides) and crosses_bad_link(pair))
            }
            own = {
                pair: sides
                for pair, sides in pairs.items()
                if spoilt.isdisjoint(pair)
                or any(map(_is_conclusive, sides.values()))
                or dict(_culprits(pair, sides))
            }
            yield from self._judge(check, own)
            yield from self._beside(check, {pair: pairs[pair] for pair in pairs if pair not in own}, guilty)

    def _beside(
        self, check: Check, pairs: Mapping[Pair, Mapping[End, Outcome]], guilty: Collection[End]
    ) -> Iterator[Finding]:
        failed: dict[End, list[Pair]] = {}
        for pair, sides in pairs.items():
            if any(side["status"] == Status.FAIL for side in sides.values()):
                for end in (end for end in pair if end in guilty):
                    failed.setdefault(end, []).append(pair)
        for end, own in failed.items():
            failure = next(side for side in pairs[own[0]].values() if side["status"] == Status.FAIL)
            yield suspicion(check, [end], own, self._parts, _problem(check, failure))

    def _judge(self, check: Check, pairs: Mapping[Pair, Mapping[End, Outcome]]) -> Iterator[Finding]:
        culprits: dict[End, Outcome] = {}
        has_worked: dict[Pair, bool] = {}
        for pair, sides in pairs.items():
            named = dict(_culprits(pair, sides))
            statuses = [side["status"] for side in sides.values()]
            if named:
                culprits = named | culprits
            elif pair in self._unwritten and not any(
                side["cause"] == Cause.FOREIGN_MAC for side in sides.values()
            ):
                continue  # rdma.link has said it
            elif Status.FAIL in statuses or statuses == [Status.PASS] * 2:
                has_worked[pair] = Status.FAIL not in statuses
            elif Status.UNKNOWN in statuses:
                untested = next(side for side in sides.values() if side["status"] == Status.UNKNOWN)
                problem = _problem(check, untested, hosts=[end.host for end in pair])
                problem = problem._replace(
                    summary=f"Not tested: {untested['detail']}", fix=problem.fix or "Run again."
                )
                yield check.finding(None, link_part(pair), problem)
        # A host with no transport at all has one fault, however many rails it has.
        whole = {end.host: side for end, side in culprits.items() if side["cause"] == Cause.NO_TRANSPORT}
        yield from (
            check.finding(host, host_part(host), _problem(check, side)) for host, side in whole.items()
        )
        for end, side in culprits.items():
            if end.host not in whole:
                yield check.finding(
                    end.host, self._parts.get(end, host_part(end.host)), _problem(check, side)
                )
        yield from (check.finding(None, link_part(pair), None) for pair in has_worked if has_worked[pair])
        for suspects, failed in blame(has_worked):
            failures = [
                side for pair in failed for side in pairs[pair].values() if side["status"] == Status.FAIL
            ]
            # The end that saw a foreign MAC address knows more than the one that only waited.
            worst = min(failures, key=lambda side: (side["cause"] != Cause.FOREIGN_MAC, side["detail"]))
            problem = _problem(check, worst, rail=self._rails[failed[0]])
            yield suspicion(check, suspects, failed, self._parts, problem)


class _SeenByPeer(Outcome):
    seen_from: str


def _sides(
    port_pair: PortPairResult | None, host_pair: HostPairResult | None, has_ucx: bool
) -> list[tuple[Check, Outcome | None]]:
    """Return each check with its part of one end's result."""
    if port_pair:
        return [(PATH, port_pair.get("path")), (UCX_RAIL, port_pair.get("ucx"))]
    if host_pair and has_ucx and host_pair["status"] in (Status.UNKNOWN, Status.FAIL):
        return [(UCX_JOB, {**brief(host_pair), "status": Status.UNKNOWN})]
    return [(UCX_ALL_RAILS, host_pair.get("all_rails")), (UCX_JOB, host_pair.get("job"))] if host_pair else []


def _got_no_answer(sides: Mapping[End, Outcome]) -> bool:
    """Return whether a pair failed only in ways that packets lost between the switches can cause."""
    causes = {side["cause"] for side in sides.values()} - {Cause.NONE}
    return bool(causes) and causes <= {Cause.NO_CONNECTION, Cause.UCX_ERROR}


def _is_conclusive(side: Outcome) -> bool:
    return side["status"] == Status.PASS or side["cause"] in (Cause.FOREIGN_MAC, Cause.FELL_BACK)


def _culprits(pair: Pair, sides: Mapping[End, Outcome]) -> Iterator[tuple[End, Outcome]]:
    for end, side in sides.items():
        if side.get("at_fault") == "self":
            yield end, side
        elif side.get("at_fault") == "peer":
            yield pair[pair[0] == end], _SeenByPeer(**side, seen_from=end.host)


def _problem(check: Check, side: Outcome, **more_evidence: object) -> Problem:
    problem = problem_of(side, None, **more_evidence)
    assert problem is not None
    fix = (
        _NO_TRANSPORT
        if (check, side["cause"]) == (UCX_RAIL, Cause.NO_TRANSPORT)
        else _FIXES.get(side["cause"])
    )
    if side["cause"] == Cause.NO_CONNECTION and "Failed to create CM" in side["detail"]:
        fix = _FIXES[Cause.NO_RDMA_CM]
    return problem._replace(fix=fix)
