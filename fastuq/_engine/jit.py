"""The one way that this package compiles with Numba."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Protocol, TypeAlias, TypeVar, cast

import numba

_F = TypeVar("_F", bound=Callable[..., object])


Doubles: TypeAlias = "ctypes._Pointer[ctypes.c_double]"
"""What a compiled function gets for a C array."""


class Callback(Protocol):
    """A compiled function that C can call. Keep it alive while its address is in use."""

    @property
    def address(self) -> int | None: ...
    def __hash__(self) -> int: ...


def jit(function: _F) -> _F:
    """Compile on first call, release the GIL, and cache on disk where a cache can be written."""
    return _compiled(function)


def jit_sum(function: _F) -> _F:
    """`jit` for a loop whose terms may be added in any order, which lets it use vectors."""
    return _compiled(function, fastmath={"reassoc"})


def jit_inline(function: _F) -> _F:
    """`jit` for a short function of arrays in a hot loop. A call would count their references."""
    return _compiled(function, inline="always")


def _compiled(function: _F, **options: object) -> _F:
    njit = functools.partial(numba.njit, nogil=True, error_model="numpy", **options)
    try:
        return cast(_F, njit(cache=True)(function))
    except RuntimeError:  # Numba found no folder that it may write to.
        return cast(_F, njit()(function))
