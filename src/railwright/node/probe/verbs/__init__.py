"""libibverbs and librdmacm behind one thin protocol: through pyverbs where it works, and else ctypes."""

from __future__ import annotations

from functools import cache
from typing import Optional

from . import with_ctypes, with_pyverbs
from .binding import Binding


@cache
def best_binding() -> Optional[Binding]:
    """Load a binding, and open no device. Return None on a host without libibverbs."""
    bindings: tuple[Binding, ...] = with_pyverbs, with_ctypes
    return next((binding for binding in bindings if binding.load()), None)
