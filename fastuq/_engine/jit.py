"""The one way that this package compiles with Numba."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_F = TypeVar("_F", bound=Callable[..., Any])


def jit(function: _F) -> _F:
    """Compile on first call, release the GIL, and cache on disk where a cache can be written."""
    return _compiled(function)


def jit_sum(function: _F) -> _F:
    """`jit` for a loop whose terms may be added in any order, which lets it use vectors."""
    return _compiled(function, fastmath={"reassoc"})


def _compiled(function: _F, **options: object) -> _F:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(_F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Numba found no folder that it may write to.
        return cast(_F, numba.njit(**options)(function))
