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
# The sums of a Gram matrix of this many lines just about fit in the registers, a vector each.
_GRAM_LINES, _GRAM_LANES = 6, 8
_MATRIX = types.Array(types.float64, 2, "C")


class _Vectors:
    """Emits vector code. LLVM may not vectorise a plain sum without fast-math, so the running sums
    of `lanes` interleaved parts are spelled out."""

    def __init__(self, context: Any, builder: Any, lanes: int) -> None:
        self.context, self.builder = context, builder
        self.type = ir.VectorType(ir.DoubleType(), lanes)
        self.zeros = ir.Constant(self.type, [0.0] * lanes)

    def number(self, value: Any) -> Any:
        return self.context.get_constant(types.intp, value) if type(value) is int else value

    def matrix(self, value: Any) -> Any:
        return self.context.make_array(_MATRIX)(self.context, self.builder, value)

    def item(self, matrix: Any, row: Any, column: Any) -> Any:
        place = [self.number(row), self.number(column)]
        return cgutils.get_item_pointer(self.context, self.builder, _MATRIX, matrix, place)

    def vector(self, matrix: Any, row: Any, column: Any) -> Any:
        return self.builder.bitcast(self.item(matrix, row, column), self.type.as_pointer())

    def load(self, matrix: Any, row: Any, column: Any) -> Any:
        return self.builder.load(self.vector(matrix, row, column), align=8)

    def columns(self, length: Any) -> Any:
        step = self.number(self.type.count)
        return cgutils.for_range_slice(self.builder, self.number(0), length, step)

    def new_sum(self) -> Any:
        return cgutils.alloca_once_value(self.builder, self.zeros)

    def add_product(self, total: Any, x: Any, y: Any) -> None:
        builder = self.builder
        builder.store(builder.fadd(builder.load(total), builder.fmul(x, y)), total)

    def shuffled(self, vector: Any, lanes: list[int]) -> Any:
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
        return self.builder.shuffle_vector(vector, vector, mask)

    def reduced(self, total: Any) -> Any:
        lanes = self.builder.load(total)
        while half := lanes.type.count // 2:
            low, high = (self.shuffled(lanes, [*range(k, k + half)]) for k in (0, half))
            lanes = self.builder.fadd(low, high)
        return self.builder.extract_element(lanes, ir.IntType(32)(0))


@_intrinsic
def dot_rows(_typing: Any, a: Any, i: Any, b: Any, j: Any, length: Any) -> Any:
    """In compiled code, the sum of `a[i, :length] * b[j, :length]`.

    Here and below, matrices are C-contiguous float64, and `length` is a multiple of LANES.
    """

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        emit, (a, i, b, j, length) = _Vectors(context, builder, LANES), arguments
        a, b, total = emit.matrix(a), emit.matrix(b), emit.new_sum()
        with emit.columns(length) as (at, _):
            emit.add_product(total, emit.load(a, i, at), emit.load(b, j, at))
        return emit.reduced(total)

    return types.float64(_MATRIX, types.intp, _MATRIX, types.intp, types.intp), generate


@_intrinsic
def combine_rows(_typing: Any, a: Any, length: Any, weights: Any, c: Any, out: Any) -> Any:
    """In compiled code, `out[0] = weights[c] @ a[: weights.shape[1]]` on `length` columns."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        emit, (length, c) = _Vectors(context, builder, LANES), arguments[1::2]
        a, weights, out = map(emit.matrix, arguments[::2])
        with emit.columns(length) as (at, _):
            total = emit.new_sum()
            with cgutils.for_range(builder, builder.extract_value(weights.shape, 1)) as term:
                weight = builder.load(emit.item(weights, c, term.index))
                first = builder.insert_element(emit.zeros, weight, ir.IntType(32)(0))
                emit.add_product(
                    total, emit.shuffled(first, [0] * LANES), emit.load(a, term.index, at)
                )
            builder.store(builder.load(total), emit.vector(out, 0, at), align=8)
        return context.get_dummy_value()

    return types.void(_MATRIX, types.intp, _MATRIX, types.intp, _MATRIX), generate


@_intrinsic
def _gram_corner(_typing: Any, a: Any, weights: Any, out: Any, lines: Any, length: Any) -> Any:
    """`weighted_gram` for the first `lines` of `a`, at most _GRAM_LINES, in one pass."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        emit, (lines, length) = _Vectors(context, builder, _GRAM_LANES), arguments[3:]
        a, weights, out = map(emit.matrix, arguments[:3])
        for size in range(1, _GRAM_LINES + 1):
            with builder.if_then(builder.icmp_signed("==", lines, emit.number(size))):
                sums = {(i, j): emit.new_sum() for j in range(size) for i in range(j, size)}
                with emit.columns(length) as (at, _):
                    weight = emit.load(weights, 0, at)
                    x = [emit.load(a, i, at) for i in range(size)]
                    for (i, j), total in sums.items():
                        emit.add_product(total, builder.fmul(weight, x[j]), x[i])
                for (i, j), total in sums.items():
                    builder.store(emit.reduced(total), emit.item(out, i, j))
        return context.get_dummy_value()

    return types.void(_MATRIX, _MATRIX, _MATRIX, types.intp, types.intp), generate


@jit
def weighted_gram(a: np.ndarray, length: int, weights: np.ndarray, out: np.ndarray) -> None:
    """The lower triangle of `(a * weights[0]) @ a.T`. `weights[1]` is scratch."""
    _gram_corner(a, weights, out, min(len(a), _GRAM_LINES), length)
    for i in range(_GRAM_LINES, len(a)):
        for r in range(length):
            weights[1, r] = weights[0, r] * a[i, r]
        for j in range(i + 1):
            out[i, j] = dot_rows(weights, 1, a, j, length)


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
