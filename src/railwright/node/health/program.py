"""`railwright-health`: checks the node within a deadline, prints the result, and may drain or resume."""

from __future__ import annotations

import contextlib
import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from .. import metrics
from ..checks.core import Check, Problem, crashed
from ..checks.finding import Finding, host_part
from ..util.text import printable, shown
from ..util.tools import ToolError
from . import files
from .judging import judge, result_of
from .settings import Settings

if TYPE_CHECKING:
    from .judging import Observed, Report

USAGE = """usage: railwright-health [--dry-run] [--json] | --ask-slurm
Check this node. Exits with 0 if it passes, 1 if it fails and 3 if something is unknown.
  --dry-run    keep no counters, write no metrics, and leave Slurm alone
  --json       print the findings as JSON
  --ask-slurm  check nothing, and show whether Slurm answers what a drain would ask"""
_EXIT_CODES = {"pass": 0, "fail": 1, "unknown": 3}
_SIGKILL = 9
# Slurm kills its health check after 60 s.
_HEALTH_CHECK_SECONDS = 57
# The outcomes of draining a node that fails.
_DRAINED, _CAPPED, _DRAIN_FAILED = "drained", "capped", "failed"
# Slurm only logs an exit 1 of its health check. After one of a prolog or an epilog it drains the node
# itself, past the cap, and after a prolog's it does not start the job.
_EXITS_WITH_1 = {
    "health_check": (_CAPPED, _DRAIN_FAILED),
    "prolog_slurmd": (_DRAINED, _DRAIN_FAILED),
    "epilog_slurmd": (_DRAIN_FAILED,),
}
_HEALTH_CHECK = Check("health.check", "", "Look for a stuck driver in `dmesg`, and for a hung mount.")


def slurm_context() -> str:
    """Return the Slurm hook that started the program, or "". A job's shell has SLURMD_NODENAME too."""
    is_health_check = "SLURMD_NODENAME" in os.environ and "SLURM_JOB_ID" not in os.environ
    return os.environ.get("SLURM_SCRIPT_CONTEXT", "health_check" if is_health_check else "")


def run(settings: str) -> int:
    """Run the installed program, whose settings are JSON."""
    return main(Settings.from_json(json.loads(settings)), sys.argv[1:])


def main(settings: Settings, arguments: Sequence[str]) -> int:
    if list(arguments) == ["--ask-slurm"]:
        return _ask_slurm(settings)
    if set(arguments) - {"--dry-run", "--json"}:
        print(USAGE, file=sys.stderr)
        return 0 if "--help" in arguments else 2
    context, is_real, began = slurm_context(), "--dry-run" not in arguments, time.time()
    end = time.monotonic() + (_HEALTH_CHECK_SECONDS if context == "health_check" else float("inf"))
    other = _start(settings.beside) if settings.beside and context == "health_check" and is_real else None
    # Around every job, only a failure is worth a call to Slurm's controller.
    result = _in_time(settings, is_real, may_resume=is_real and not context.endswith("_slurmd"))
    remarks, observed, drain = result.pop("remarks", []), result.pop("observed", None), ""
    if settings.metrics_file and is_real:
        text = metrics.of_result(result["verdict"], result["counts"], result["findings"], began, "local")
        try:
            files.replace(settings.metrics_file, text.encode())
        except OSError as error:
            remarks.append(f"The metrics were not written: {error}")
    if other:
        # The other check's drain comes first, so that the two never overwrite each other's reason.
        with contextlib.suppress(subprocess.TimeoutExpired):
            other.wait(max(began + settings.seconds - time.time(), 0))
    if observed and is_real and result["verdict"] != "unknown":
        drain = _drain_or_resume(settings, result, observed, remarks, end)
    _print(result, remarks, "--json" in arguments)
    if context:
        return (other.wait() if other else 0) or int(drain in _EXITS_WITH_1.get(context, ()))
    return _EXIT_CODES[result["verdict"]]


def _start(program: str) -> subprocess.Popen[bytes] | None:
    try:
        return subprocess.Popen([program])
    except OSError as error:
        print(f"Cannot run {program}: {error.strerror}", file=sys.stderr)
        return None


def _in_time(settings: Settings, keeps_counters: bool, may_resume: bool) -> Report:
    """Run the checks in a child with a deadline, since a read from a hung driver can outlast any signal."""
    end, (reader, writer) = time.monotonic() + settings.seconds, os.pipe()
    if not (child := os.fork()):
        try:
            os.setpgid(0, 0)
            for stream in 1, 2:  # or Slurm would wait for a stuck child to close them
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            try:
                result = judge(settings, keeps_counters, may_resume)
            except Exception as error:
                result = _unknown(settings, crashed(error))
            with open(writer, "w") as pipe:
                pipe.write(json.dumps(result))
        finally:
            os._exit(0)
    os.close(writer)
    answer = b""
    while select.select([reader], [], [], max(end - time.monotonic(), 0))[0]:
        if not (chunk := os.read(reader, 1 << 16)):
            break
        answer += chunk
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, _SIGKILL)
    try:
        report: Report = json.loads(answer)
    except ValueError:
        summary = f"The check gave no answer in {settings.seconds:g} s"
        return _unknown(settings, Problem(summary, status="unknown"))
    os.waitpid(child, 0)
    return report


def _unknown(settings: Settings, problem: Problem) -> Report:
    return result_of([_HEALTH_CHECK.finding(settings.host, host_part(settings.host), problem)], 0)


def _drain_or_resume(
    settings: Settings, result: Report, observed: Observed, remarks: list[str], end: float
) -> str:
    """Drain or resume the node. Return the outcome of a drain, or "" where no drain was needed."""
    # Imported here, since most runs leave Slurm alone.
    from .slurm import SlurmNode, reason_of

    failures = [Finding.from_json(finding) for finding in result["findings"] if finding["status"] == "fail"]
    node, drain = None, _CAPPED
    try:
        node = SlurmNode(settings, end)
        if failures or node.may_resume:
            from .draining import Drainer

            drainer = Drainer(node, settings, observed)
            remarks.extend(drainer.drain(reason_of(failures)) if failures else [drainer.resume()])
    except Exception as error:  # or a crash would exit with 0 and leave a failing node in service
        drain = _DRAIN_FAILED
        remarks.append(f"A call to Slurm failed: {error}" if isinstance(error, ToolError) else repr(error))
    if not failures:
        return ""
    if node and node.status.is_out_of_service:
        return _DRAINED if node.status.is_drained_by_us else ""
    _log(f"This node fails {failures[0].check} and is still in service. {remarks[-1]}")
    return drain


def _log(message: str) -> None:
    """Write to the system's log, since slurmd drops what a prolog prints."""
    import syslog

    syslog.openlog("railwright-health")
    syslog.syslog(syslog.LOG_ERR, printable(message))


def _ask_slurm(settings: Settings) -> int:
    from .slurm import SlurmNode

    try:
        node = SlurmNode(settings)
        remaining = max(node.remaining_drains(), 0)
        print(printable(f"Slurm knows this node as {node.name}. {remaining} more may be drained."))
    except ToolError as error:
        print(printable(f"A call to Slurm failed: {error}"), file=sys.stderr)
        return _EXIT_CODES["unknown"]
    return 0


def _print(result: Report, remarks: Sequence[str], as_json: bool) -> None:
    counts = ", ".join(f"{count} {status}" for status, count in result["counts"].items() if count)
    lines = [f"{result['verdict'].upper():9}{counts}"]
    for finding in map(Finding.from_json, result["findings"]):
        if finding.status != "skip":
            lines.append(f"{finding.status.upper():9}{_described(finding)}")
            lines += (f"{'':9}{line}" for line in _details(finding))
    print(json.dumps({"format": 1, **result}) if as_json else "\n".join(map(printable, lines)))
    for remark in filter(None, remarks):
        print(printable(remark), file=sys.stderr)


def _described(finding: Finding) -> str:
    evidence = finding.evidence
    values = (f"{key} {shown(evidence[key])}" for key in ("observed", "expected") if key in evidence)
    return f"{finding.check}  {finding.part.label}: {'; '.join([finding.summary, *values])}"


def _details(finding: Finding) -> Iterator[str]:
    for symptom in map(Finding.from_json, finding.evidence.get("symptoms", ())):
        yield f"Symptom: {_described(symptom)}"
    yield f"Fix: {finding.fix}"
    # A node has neither the `railwright` command nor the inventory.
    yield from (f"$ {command}" for command in finding.commands if not command.startswith("railwright"))
