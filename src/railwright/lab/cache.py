"""Folders cached by a hash of their inputs. An entry is either whole or absent."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from railwright.cache import home


def entry(kind: str, inputs: object) -> Path:
    """Where the result of these inputs is, or will be."""
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
    return home() / f"{kind}-{digest[:16]}"


def fill(path: Path, build: Callable[[Path], None]) -> Path:
    """Have `build` fill a scratch folder that then becomes the entry, unless the entry is there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            # Builds take turns, so a scratch folder found here is that of a killed one.
            scratch = path.parent / ".building"
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir(mode=0o700)
            try:
                build(scratch)
                scratch.rename(path)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    finally:
        os.close(lock)
    return path
