"""libibverbs and librdmacm behind one thin protocol: through pyverbs where it works, and else ctypes."""

from __future__ import annotations

from functools import cache
from typing import Optional

from . import with_ctypes, with_pyverbs
from .binding import Binding


@cache
def best_binding(for_dma_buf: bool = False) -> Optional[Binding]:
    """Load a binding, and open no device. Return None on a host without libibverbs.

    pyverbs cannot register a GPU's dma-buf, and only mlx5 could lend its protection domain to ctypes.
    """
    bindings: tuple[Binding, ...] = (with_ctypes,) if for_dma_buf else (with_pyverbs, with_ctypes)
    return next((binding for binding in bindings if binding.load()), None)
