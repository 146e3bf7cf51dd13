"""The range of an array and a few counts, from one pass in C."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine._native import lib
from fastuq._engine.binding import isa_index, pointer


class Scan(NamedTuple):
    """NaN counts only as `missing`. Without any number, `lowest` is ∞ and `highest` is −∞."""

    lowest: float
    highest: float
    missing: int
    zeros: int
    not_positive: int


def scan(values: Array) -> Scan:
    """For real numbers of any type and layout. All but contiguous floats are copied first."""
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    flat = np.require(np.ravel(values, "K"), dtype, ["C", "A"])
    found = lib.fq_scan_values(isa_index(), 8 * flat.itemsize, pointer(flat), flat.size)
    return Scan(found.lowest, found.highest, found.missing, found.zeros, found.not_positive)
