"""A matrix product whose order of summation is fixed, whatever the CPU and the other rows."""

from __future__ import annotations

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit


def matmul(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix` in float64. Unlike with BLAS, a row's last bits ignore the other rows."""
    if rows.shape[-1] != matrix.shape[0]:
        raise ValueError(f"cannot multiply shapes {rows.shape} and {matrix.shape}")
    flat = np.require(rows.reshape(-1, len(matrix)), np.float64, ["C", "W"])
    out = np.zeros((len(flat), matrix.shape[1]))
    _add_products(flat, np.require(matrix, np.float64, ["C", "W"]), out)
    return out.reshape(*rows.shape[:-1], matrix.shape[1])


@jit
def _add_products(rows: Array, matrix: Array, out: Array) -> None:
    for i in range(rows.shape[0]):
        for k in range(matrix.shape[0]):
            factor = rows[i, k]
            for j in range(matrix.shape[1]):
                out[i, j] += factor * matrix[k, j]
