"""Completes a finding's commands, so that they can be pasted into a shell on the controller."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from railwright.active.rdma.perftest import PerftestPair, perftest_lines
from railwright.diagnosis.levels import is_of_a_load_test, is_of_a_soak, level_of
from railwright.diagnosis.records import HostRecord
from railwright.hostranges import fold
from railwright.node.checks.finding import Finding
from railwright.store.run import LEVELS, Access

# Ansible and ssh would read other characters as a pattern or an option.
_PLAIN_HOST = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_SERVER_SECONDS = 120


def with_whole_commands(finding: Finding, records: Mapping[str, HostRecord]) -> Finding:
    """Return the finding with each command wrapped to run on its host, and with a retest command."""
    hosts = [host for host in finding.hosts if host in records]
    if finding.status == "skip" or not hosts or not all(map(_PLAIN_HOST.fullmatch, hosts)):
        return finding._replace(commands=())
    record = records[hosts[0]]
    access, commands = record.access, list(_bandwidth_pair(finding.evidence.get("pair"), record.access))
    for line in finding.commands:
        if not line.startswith("railwright "):
            commands += [_on_host(finding.host, line, access)] if finding.host else []
        elif access.inventory:
            commands.append(_railwright(shlex.split(line)[1:], access, "--limit", hosts))
    if access.inventory and not finding.check.startswith("provision.") and _takes_a_retest(finding):
        commands.append(_retest(finding, record, hosts))
    is_unchanged = not commands and not finding.commands
    return finding if is_unchanged else finding._replace(commands=tuple(dict.fromkeys(commands)))


def _takes_a_retest(finding: Finding) -> bool:
    return finding.status == "fail" or finding.evidence.get("cause") == "alone"


def _access_flags(access: Access) -> list[str]:
    return [*(word for source in access.inventory for word in ("-i", source)), *access.login]


def _on_host(host: str, line: str, access: Access, as_root: bool = True, detached: bool = False) -> str:
    """Wrap a command in `ansible`, which knows the login and jump host, or in `ssh` without an inventory."""
    if not access.inventory:
        ssh = ["ssh", "-f"] if detached else ["ssh"]
        return shlex.join([*ssh, host, f"sudo {line}" if as_root else line])
    flags = ["-b"] if as_root and "-b" not in access.login else []
    flags += ["-B", str(_SERVER_SECONDS), "-P", "0"] if detached else []
    return shlex.join(["ansible", host, *_access_flags(access), *flags, "-m", "shell", "-a", line])


def _railwright(words: Sequence[str], access: Access, flag: str, hosts: Sequence[str]) -> str:
    command, *options = words
    return shlex.join(["railwright", command, *_access_flags(access), *options, flag, fold(hosts)])


def _retest(finding: Finding, record: HostRecord, hosts: Sequence[str]) -> str:
    level = max(record.level or "passive", level_of(finding), key=LEVELS.index)
    options = [*(["--level", level] if level != "fabric" else []), *record.access.judging]
    options += ["--soak", "1h"] if is_of_a_soak(finding) else []
    options += ["--load-tests"] if is_of_a_load_test(finding) else []
    options += ["--gpu-tier", tier] if (tier := finding.evidence.get("tier")) in ("slow", "nightly") else []
    return _railwright(["validate", *options], record.access, "--retest", hosts)


def _bandwidth_pair(pair: PerftestPair | None, access: Access) -> Iterator[str]:
    """Yield perftest's server, which goes to the background, and then its client."""
    lines = perftest_lines(pair) if pair else []
    if all(_PLAIN_HOST.fullmatch(host) for host, _ in lines):
        for number, (host, line) in enumerate(lines):
            yield _on_host(host, line, access, as_root=False, detached=not number)
