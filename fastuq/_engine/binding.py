"""The compiled module: its instruction sets, and NumPy arrays described to it."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastuq._engine._native import ffi, lib

Array = NDArray[Any]
Sizes = tuple[int, ...]

_TYPES = {
    np.dtype(f"{kind}{bits // 8}"): getattr(lib, f"FQ_{kind.upper()}{bits}")
    for kind, sizes in {"f": (32, 64), "i": (8, 16, 32, 64), "u": (8, 16, 32, 64)}.items()
    for bits in sizes
}


_BUFFERS = {name: ffi.typeof(f"{name}[]") for name in ("char", "uint8_t", "int64_t")}


def _compiled_isas() -> list[str]:
    names: list[str] = []
    while name := lib.fq_isa_name(len(names)):
        names.append(ffi.string(name).decode())
    return names


_ISAS = _compiled_isas()
_active: int | None = None


def supported_isas() -> list[str]:
    """The instruction sets that this machine can run, narrowest first."""
    return [name for index, name in enumerate(_ISAS) if lib.fq_isa_supported(index)]


def use_isa(name: str) -> None:
    global _active
    if name not in supported_isas():
        raise ValueError(
            f"FASTUQ_ISA must be one of {', '.join(supported_isas())} on this machine, not {name!r}"
        )
    _active = _ISAS.index(name)


def isa_index() -> int:
    """The instruction set in use: FASTUQ_ISA, else the widest that the machine has."""
    if _active is None:
        use_isa(os.environ.get("FASTUQ_ISA", "").strip().lower() or supported_isas()[-1])
    assert _active is not None
    return _active


def active_isa() -> str:
    return _ISAS[isa_index()]


def type_code(dtype: np.dtype[Any]) -> int:
    code: int | None = _TYPES.get(dtype)
    if code is None:
        raise TypeError(f"the engine takes native integers, float32 and float64, not {dtype}")
    return code


def pointer(array: Array, ctype: str = "char") -> Any:
    """The address of an array's first element. The caller keeps the array alive."""
    if array.flags.c_contiguous:
        return ffi.from_buffer(_BUFFERS[ctype], array)
    return ffi.cast(f"{ctype} *", array.ctypes.data)


def _broadcast_strides(shape: Sizes, strides: Sizes, ndim: int) -> Sizes:
    own = (step if size > 1 else 0 for size, step in zip(shape, strides, strict=True))
    return (*[0] * (ndim - len(shape)), *own)


@functools.lru_cache(maxsize=256)
def _layout(
    shape: Sizes, strides: Sizes, points: Sizes, inner: Sizes, axes: Sizes
) -> tuple[Sizes, Sizes]:
    """An array's strides along the inner axes and the walked ones, if it covers them."""
    wanted = points + inner
    pairs = zip(reversed(shape), reversed(wanted), strict=False)
    if not len(inner) <= len(shape) <= len(wanted) or any(n not in (1, full) for n, full in pairs):
        raise ValueError(f"an array of shape {shape} does not broadcast to {wanted}")
    steps = _broadcast_strides(shape, strides, len(wanted))
    return steps[len(points) :], tuple(steps[axis] for axis in axes)


class Grid:
    """The points of a call, walked in the order in which its largest array lies in memory."""

    def __init__(self, shapes: Iterable[tuple[int, ...]], leader: Array, inner: int) -> None:
        distinct = set(shapes) - {()}
        self.shape: tuple[int, ...] = (
            distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)
        )
        self.size = math.prod(self.shape)
        axes = [axis for axis, size in enumerate(self.shape) if size != 1]
        if len(axes) > 1:
            if len(axes) > lib.FQ_MAX_DIMS:
                raise ValueError(f"arrays may have at most {lib.FQ_MAX_DIMS} dimensions of points")
            strides = _broadcast_strides(leader.shape, leader.strides, len(self.shape) + inner)
            axes.sort(key=lambda axis: -abs(strides[axis]) or -math.inf)
        self._axes = tuple(axes)
        self._walked = [self.shape[axis] for axis in axes]

    def fill(self, target: Any) -> None:
        """Describe the grid in an fq_grid."""
        target.ndim = len(self._axes)
        target.shape = self._walked

    def describe(self, target: Any, array: Array, inner: tuple[int, ...]) -> None:
        """Describe in an fq_array an array that broadcasts to (*points, *inner)."""
        target.inner, target.stride = _layout(
            array.shape, array.strides, self.shape, inner, self._axes
        )
        target.data = pointer(array)
        target.type = type_code(array.dtype)

    def arrange(self, flat: Array) -> Array:
        """View results, whose last axis is in walking order, in the grid's shape."""
        if len(self.shape) == 1:
            return flat
        lead = flat.shape[:-1]
        if len(self._axes) > 1:
            back = sorted(range(len(self._axes)), key=self._axes.__getitem__)
            order = [*range(len(lead)), *(len(lead) + axis for axis in back)]
            flat = flat.reshape(*lead, *self._walked).transpose(order)
        return flat.reshape(lead + self.shape)


def check_status(flags: int) -> None:
    if flags & lib.FQ_NO_MEMORY:
        raise MemoryError("there is no memory left for one point's members")
    if flags & lib.FQ_UNSUPPORTED:
        raise ValueError("the compiled engine has no kernel family for this rule")
