"""Weighted means over the rows and columns of gridded fields, in one pass through the values."""

from __future__ import annotations

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit


@jit
def grid_means(
    fields: Array, rows: tuple[Array, Array], columns: tuple[Array, Array], least: float, out: Array
) -> None:
    """Fill `out` with means of the (field, row, column) values that are not NaN.

    `rows` and `columns` are positions and weights, each of the shape (terms, length in `out`). A
    mean is NaN where its values weigh less than `least`. Sums are in float64.
    """
    totals, known = np.empty(fields.shape[2]), np.empty(fields.shape[2])
    for field, row in np.ndindex(out.shape[0], out.shape[1]):
        totals[:], known[:] = 0.0, 0.0
        for term in range(len(rows[0])):
            values, weight = fields[field, rows[0][term, row]], rows[1][term, row]
            if weight > 0:
                for k in range(len(values)):
                    totals[k] += 0.0 if np.isnan(values[k]) else weight * values[k]
                    known[k] += 0.0 if np.isnan(values[k]) else weight
        for column in range(out.shape[2]):
            total = share = 0.0
            for term in range(len(columns[0])):
                at, weight = np.uint64(columns[0][term, column]), columns[1][term, column]
                if weight > 0:
                    total += weight * totals[at]
                    share += weight * known[at]
            out[field, row, column] = total / share if share >= least else np.nan
