"""Notes of the probers that were started and not collected, so that a dead run's can be ended.

They lie beside Ansible's temporary folders, and so outlast a playbook however it ends.
"""

import json
import os
from pathlib import Path
from typing import Any

from railwright.controller.validation import CallModule
from railwright.errors import InputError

_DETACHING = ("rdma_smoke", "nccl_test")


def _folder() -> Path:
    from ansible import constants

    return Path(constants.DEFAULT_LOCAL_TMP).parent


def _read(note: Path) -> dict[str, str]:
    try:
        return dict(json.loads(note.read_bytes()))
    except (OSError, ValueError):
        return {}  # it is gone, or its writer was killed before it started anything


def are_left(run: str) -> bool:
    return any(_read(note).get("run") == run for note in _folder().glob(f"railwright-prober-{os.getuid()}-*"))


class Noting:
    """Calls one host's modules. `place` tells the host from every other that this controller reaches."""

    def __init__(self, call: CallModule, place: str) -> None:
        self._call, self._note = call, _folder() / f"railwright-prober-{os.getuid()}-{place}"

    def call(self, module: str, /, **arguments: Any) -> dict[str, Any]:
        step = arguments.get("step")
        if module in _DETACHING and step == "start":
            self._write({key: arguments[key] for key in ("run", "address", "secret")})
        result = self._call(module, **arguments)
        has_none = step == "collect" or (step == "start" and result["status"] != "pass")
        if module in _DETACHING and has_none and result.get("cause") != "unreachable":
            self._note.unlink(missing_ok=True)
        return result

    def _write(self, noted: dict[str, str]) -> None:
        try:
            self._note.unlink(missing_ok=True)
            with open(self._note, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                json.dump(noted, file)
        except OSError as error:
            raise InputError(f"Cannot write {self._note}: {error.strerror}.") from None

    def dismiss(self, of_run: str | None = None) -> bool:
        """Whether the host had a prober."""
        noted = _read(self._note)
        if of_run not in (None, noted.get("run")):
            return False
        if noted:
            self.call(
                "rdma_smoke", step="collect", timeout=0, address=noted["address"], secret=noted["secret"]
            )
        return bool(noted)
