"""How the controller reached this node."""

from __future__ import annotations

from pathlib import Path

from ..processes import PROC, Process


def login_address(proc: Path = PROC) -> str | None:
    """Return this node's address in the SSH connection, or None if Ansible did not use SSH."""
    process = Process(proc, "self")
    # sudo drops the variable, so look at each ancestor.
    while status := process.read("stat"):
        if len(words := process.environment().get("SSH_CONNECTION", "").split()) == 4:
            return words[2]
        process = Process(proc, status.rpartition(")")[2].split()[1])
    return None
