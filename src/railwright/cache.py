"""Where the controller keeps what it can make again."""

import os
from pathlib import Path


def home() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("RAILWRIGHT_CACHE") or Path(caches, "railwright").expanduser()).absolute()
