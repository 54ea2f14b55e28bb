"""When to drain the node, and when the causes of its drain are shown to be gone."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..checks.compare import repair
from ..checks.compare.host_change import HostChange
from ..checks.compare.host_state import HostState
from ..checks.finding import Finding, Part
from ..collect.gpu.events import holds_driver_load
from . import drain_record
from .drain_record import Episode
from .judging import apply_waivers
from .settings import Settings
from .slurm import SlurmNode, parse_reason

if TYPE_CHECKING:
    from .judging import Observed


class Drainer:
    """Drains or resumes the node after one run of the check."""

    def __init__(self, node: SlurmNode, settings: Settings, observed: Observed) -> None:
        self._node, self._settings = node, settings
        self._state = HostState.from_json(observed["state"])
        self._findings = list(map(Finding.from_json, observed["findings"]))
        self._passed = observed["passed"]
        self._counted = [(check, Part(*part)) for check, part in observed["counted"]]

    def drain(self, reason: str) -> Iterator[str]:
        """Record the failures and drain the node. Yields what was done."""
        failures = (finding for finding in self._findings if finding.status == "fail")
        latest = Episode([part for failure in failures for part in repair.part_by_part(failure)], self._state)
        try:
            drain_record.write(self._settings.drain_file, drain_record.with_episode(self._episodes(), latest))
        except Exception as error:  # no fault of the record may keep a failing node in service
            yield f"The cause of the drain was not recorded: {error}"
        yield self._node.drain(reason)

    def resume(self) -> str:
        """Resume the node if every cause of its drain is shown to be gone. Returns what was done."""
        name = self._node.name
        if blockers := list(dict.fromkeys(self._resume_blockers(self._episodes()))):
            override = f"To override, run: scontrol update NodeName={name} State=RESUME"
            return f"{name} stays drained. {'. '.join(blockers)}. {override}"
        self._node.resume()
        with contextlib.suppress(OSError):  # the next drain replaces it
            os.unlink(self._settings.drain_file)
        return f"Resumed {name}"

    def _episodes(self) -> list[Episode]:
        """Return the episodes of the present drain, ignoring a record that is left from an earlier drain."""
        if not self._node.status.is_drained_by_us:
            return []
        episodes = drain_record.read(self._settings.drain_file)
        reason = parse_reason(self._node.status.reason)
        if drain_record.accounts_for(episodes, reason):
            return episodes
        return [*episodes, drain_record.from_reason(reason, self._settings.host, self._state)]

    def _resume_blockers(self, episodes: Sequence[Episode]) -> Iterator[str]:
        failures = [failure for episode in episodes for failure in episode.failures]
        is_logged = any(failure.check in repair.LOGGED for failure in failures)
        recheck = repair.Recheck(
            self._findings,
            self._passed,
            ["baseline"] if self._settings.baseline else [],
            is_logged and holds_driver_load(self._settings.sysroot),
        )
        accepted: list[Part] = []
        for episode in episodes:
            if episode.lost:
                yield f"Its repair cannot be shown from the reason alone ({episode.lost})"
            # With no earlier state, nothing shows a reboot or a reset.
            change = HostChange(episode.state or self._state._replace(unusable=()), self._state)
            for failure in episode.failures:
                if self._is_accepted(failure, change):
                    accepted.append(failure.part)
                elif why := repair.doubt(failure, change, recheck) or self._counter_blocker(failure, change):
                    yield f"{failure.check} on {failure.part.label} is not shown to be gone: {why}"
        first = next((episode.state for episode in episodes if episode.state), self._state)
        for loss in self._losses(HostChange(first, self._state)):
            is_accepted = any(map(loss.part.overlaps, accepted)) or apply_waivers(loss, self._settings).waiver
            if not is_accepted:
                yield f"{loss.part.label} {loss.summary} since the drain"

    def _is_accepted(self, failure: Finding, change: HostChange) -> bool:
        """Return whether the operator has waived a failure, or has lowered its check to a warning."""
        is_lowered = self._settings.severity.get(failure.check) == "warn"
        if is_lowered or apply_waivers(failure, self._settings).waiver:
            return True
        later = repair.recurrences(failure, change, self._findings)
        return bool(later) and all(other.waiver and other.waiver["status"] == "fail" for other in later)

    def _counter_blocker(self, failure: Finding, change: HostChange) -> str:
        part = change.renamed(failure.part) or failure.part
        # A PCIe link's errors are named after whichever end has more.
        counted = (own for check, own in self._counted if check == failure.check)
        is_quiet = any(own.overlaps(part) or failure.check == "pcie.errors" for own in counted)
        if is_quiet or not repair.is_counted(failure):
            return ""
        return f"its counters have not been quiet for {self._settings.window_seconds / 60:g} minutes yet"

    def _losses(self, change: HostChange) -> Iterator[Finding]:
        host = self._settings.host
        for gone in change.vanished:
            yield Finding(gone.check, "fail", host, gone.part, "has vanished", {"observed": "absent"}, "")
        for slowed in change.slowed():
            summary = f"has fallen in {slowed.what} from {slowed.before:g} to {slowed.after:g} {slowed.unit}"
            yield Finding(slowed.check, "fail", host, slowed.part, summary, {"observed": slowed.after}, "")
        for old, new in change.pairs:
            was_usable = old.pci not in change.before.unusable
            if new and not new.port and was_usable and new.pci in change.after.unusable:
                yield Finding("pcie.driver", "fail", host, new.part, "has lost its driver", {}, "")
