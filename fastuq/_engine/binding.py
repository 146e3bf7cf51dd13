"""The compiled module: its instruction sets, and NumPy arrays described to it."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine._native import ffi, lib

Sizes = tuple[int, ...]
Form = tuple[Sizes, Sizes, np.dtype[np.generic]]
"""An array without its data: its shape, strides and dtype."""
CData: TypeAlias = Any  # A cffi object, whose fields the C headers declare.

_TYPES = {
    np.dtype(f"{kind}{bits // 8}"): getattr(lib, f"FQ_{kind.upper()}{bits}")
    for kind, sizes in {"f": (16, 32, 64), "i": (8, 16, 32, 64), "u": (8, 16, 32, 64)}.items()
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


def type_code(dtype: np.dtype[np.generic]) -> int:
    code: int | None = _TYPES.get(dtype)
    if code is None:
        raise TypeError(
            f"the engine takes native integers and floats of up to 64 bits, not {dtype}"
        )
    return code


def readable(array: Array) -> Array:
    """The array itself if the engine reads its type in place, and else a converted copy."""
    if array.dtype in _TYPES:
        return array
    if array.dtype.kind == "b":
        return array.view(np.uint8)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"the engine takes real numbers, not {array.dtype}")
    native = array.dtype.newbyteorder("=")
    return array.astype(native if native in _TYPES else np.float64)


def pointer(array: Array, ctype: str = "char") -> CData:
    """The address of an array's first element. The caller keeps the array alive."""
    if array.flags.c_contiguous:
        return ffi.from_buffer(_BUFFERS[ctype], array)
    return ffi.cast(f"{ctype} *", array.ctypes.data)


def _broadcast_strides(form: Form, ndim: int) -> Sizes:
    own = (step if size > 1 else 0 for size, step in zip(form[0], form[1], strict=True))
    return (*[0] * (ndim - len(form[0])), *own)


class PointOrder:
    """The points of a call, walked in the order in which its largest array lies in memory.

    Arrays have `inner` axes after those of the points. The last `folds` axes of the points are not
    walked: they are further axes of each point's components.
    """

    def __init__(self, shapes: Iterable[Sizes], leader: Form, inner: int, folds: int = 0) -> None:
        self._whole = np.broadcast_shapes(*shapes)
        self.shape: Sizes = self._whole[: len(self._whole) - folds]
        self.size = math.prod(self.shape)
        self.fold_count = math.prod(self._whole[len(self.shape) :])
        axes = [axis for axis, size in enumerate(self._whole) if size != 1]
        if len(axes) > lib.FQ_MAX_DIMS:
            raise ValueError(f"arrays may have at most {lib.FQ_MAX_DIMS} dimensions of points")
        strides = _broadcast_strides(leader, len(self._whole) + inner)
        self._folds = [axis for axis in axes if axis >= len(self.shape)]
        self._axes = sorted(
            axes[: len(axes) - len(self._folds)], key=lambda axis: -abs(strides[axis]) or -math.inf
        )
        self._walked = [self.shape[axis] for axis in self._axes]

    def fill(self, points: CData, folds: CData = None) -> None:
        """Describe the points, and the folds, in an fq_grid each."""
        points.ndim, points.shape = len(self._axes), self._walked
        if folds is not None:
            folds.ndim, folds.shape = len(self._folds), [self._whole[axis] for axis in self._folds]

    def describe(self, target: CData, form: Form, inner: Sizes) -> None:
        """Fill an fq_array, but for its data, with a form that broadcasts to (*points, *inner)."""
        shape, wanted = form[0], self._whole + inner
        pairs = zip(reversed(shape), reversed(wanted), strict=False)
        fits = len(inner) <= len(shape) <= len(wanted)
        if not fits or any(n not in (1, full) for n, full in pairs):
            raise ValueError(f"an array of shape {shape} does not broadcast to {wanted}")
        steps = _broadcast_strides(form, len(wanted))
        target.inner = steps[len(self._whole) :]
        target.stride = [steps[axis] for axis in self._axes]
        target.fold_stride = [steps[axis] for axis in self._folds]
        target.type = type_code(form[2])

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


def describe_members(
    job: CData, ensembles: Sequence[tuple[CData, Array]], fields: Sequence[tuple[CData, Array]] = ()
) -> PointOrder:
    """Fill a job's grid and number of members, and each fq_array with the array beside it.

    `ensembles` have members on their last axis, and broadcast to the first. `fields` have only
    points, and broadcast with those of the first. The caller keeps the arrays alive.
    """
    pairs = [*ensembles, *fields]
    grid, described = _described(len(ensembles), *[(a.shape, a.strides, a.dtype) for _, a in pairs])
    grid.fill(job.grid)
    job.members = ensembles[0][1].shape[-1]
    for (target, array), template in zip(pairs, described, strict=True):
        ffi.addressof(target)[0] = template
        target.data = pointer(array)
    return grid


@functools.lru_cache(maxsize=64)
def _described(ensembles: int, *forms: Form) -> tuple[PointOrder, CData]:
    """Blocks of one shape share this, as describing one takes longer than computing a small one."""
    shape = forms[0][0]
    grid = PointOrder([shape[:-1], *(form[0] for form in forms[ensembles:])], forms[0], 1)
    described = ffi.new("fq_array[]", len(forms))
    for number, (target, form) in enumerate(zip(described, forms, strict=True)):
        grid.describe(target, form, shape[-1:] if number < ensembles else ())
        target.inner = [0, target.inner[0], 0]
    return grid, described


def check_status(flags: int) -> None:
    if flags & lib.FQ_NO_MEMORY:
        raise MemoryError("there is no memory left for one point's members")
    if flags & lib.FQ_UNSUPPORTED:
        raise ValueError("the compiled engine has no kernel family for this rule")
