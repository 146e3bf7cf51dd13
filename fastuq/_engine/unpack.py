"""Turn the numbers that a file stores into values: unshuffle, swap, mask and scale them in C."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fastuq._engine._native import ffi, lib
from fastuq._engine.binding import Array, isa_index, pointer, type_code


@dataclass(frozen=True)
class Packing:
    """How a variable's stored numbers become its values.

    A number is converted to `dtype`. It is then NaN if it is among `fills` or outside `lower` and
    `upper`, and otherwise number × `scale` + `offset`. An integer `dtype` is the stored type.
    """

    stored: np.dtype[np.generic]
    """With its byte order in the file."""
    dtype: np.dtype[np.generic]
    fills: tuple[float, ...] = ()
    lower: float = -math.inf
    upper: float = math.inf
    scale: float = 1.0
    offset: float = 0.0

    @property
    def changes_nothing(self) -> bool:
        """Whether the stored bytes are the values already."""
        return self == Packing(self.dtype, self.dtype)

    def unpack(self, stored: Array, out: Array, *, shuffled: bool = False) -> None:
        """Fill `out` from the contiguous bytes of as many numbers, which may be `out` itself.

        `shuffled` says that all the numbers' first bytes come first, as HDF5's filter leaves them.
        """
        if stored.nbytes != out.size * self.stored.itemsize or not stored.flags.c_contiguous:
            raise ValueError(f"{stored.nbytes:,} bytes are not {out.size:,} {self.stored} numbers")
        if out.dtype != self.dtype or not out.flags.writeable:
            raise TypeError(f"the values need a writable array of {self.dtype}")
        if stored is out and self.changes_nothing:
            return
        target = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
        fills = ffi.new("double[]", self.fills)
        packing = {
            "type": type_code(self.stored.newbyteorder("=")),
            "width": self.stored.itemsize,
            "shuffled": shuffled,
            "swapped": not self.stored.isnative,
            "bits": 8 * self.dtype.itemsize if self.dtype.kind == "f" else 0,
            "fill_count": len(self.fills),
            "fills": fills,
            "lower": self.lower,
            "upper": self.upper,
            "scale": self.scale,
            "offset": self.offset,
        }
        job = ffi.new("fq_packing *", packing)
        lib.fq_unpack(isa_index(), job, pointer(stored), pointer(target), out.size)
        if target is not out:
            out[...] = target

    def __post_init__(self) -> None:
        is_real = self.dtype in (np.float32, np.float64)
        if not is_real and self.dtype != self.stored.newbyteorder("="):
            raise TypeError(f"{self.stored} cannot be unpacked to {self.dtype}")
