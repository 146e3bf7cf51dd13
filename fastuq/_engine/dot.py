"""Products whose order of summation is fixed, whatever the CPU and the rest of the array."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastuq._engine.jit import jit

LANES = 16
_intrinsic: Any = intrinsic  # Its annotations do not drop the typing context from calls.


@_intrinsic
def dot_rows(_typing: Any, a: Any, i: Any, b: Any, j: Any, length: Any) -> Any:
    """In compiled code, the sum of `a[i, :length] * b[j, :length]`.

    Both are C-contiguous float64 matrices, and `length` is a multiple of LANES. LLVM may not
    vectorise a plain sum without fast-math, so the LANES running sums are spelled out.
    """
    matrix = types.Array(types.float64, 2, "C")
    vector = ir.VectorType(ir.DoubleType(), LANES)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        zero = context.get_constant(types.intp, 0)
        starts = []
        for array, row in (arguments[0:2], arguments[2:4]):
            view = context.make_array(matrix)(context, builder, array)
            starts.append(cgutils.get_item_pointer(context, builder, matrix, view, [row, zero]))
        total = cgutils.alloca_once_value(builder, ir.Constant(vector, [0.0] * LANES))
        step = context.get_constant(types.intp, LANES)
        with cgutils.for_range_slice(builder, zero, arguments[4], step) as (offset, _):
            at = [builder.bitcast(builder.gep(s, [offset]), vector.as_pointer()) for s in starts]
            product = builder.fmul(builder.load(at[0], align=8), builder.load(at[1], align=8))
            builder.store(builder.fadd(builder.load(total), product), total)
        lanes = builder.load(total)
        sums = [builder.extract_element(lanes, ir.IntType(32)(k)) for k in range(LANES)]
        while half := len(sums) // 2:
            sums = [builder.fadd(x, y) for x, y in zip(sums[:half], sums[half:], strict=True)]
        return sums[0]

    return types.float64(matrix, types.intp, matrix, types.intp, types.intp), generate


def matmul(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix` in float64. Unlike with BLAS, a row's last bits ignore the other rows."""
    if rows.shape[-1] != matrix.shape[0]:
        raise ValueError(f"cannot multiply shapes {rows.shape} and {matrix.shape}")
    flat = np.require(rows.reshape(-1, len(matrix)), np.float64, ["C", "W"])
    out = np.zeros((len(flat), matrix.shape[1]))
    _add_products(flat, np.require(matrix, np.float64, ["C", "W"]), out)
    return out.reshape(*rows.shape[:-1], matrix.shape[1])


@jit
def _add_products(rows: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    for i in range(rows.shape[0]):
        for k in range(matrix.shape[0]):
            factor = rows[i, k]
            for j in range(matrix.shape[1]):
                out[i, j] += factor * matrix[k, j]
