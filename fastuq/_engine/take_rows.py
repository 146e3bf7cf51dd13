"""Copy some rows of every fit into a matrix, with no temporary."""

from __future__ import annotations

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit


@jit
def take_rows(column: Array, rows: Array, table: Array, i: int) -> None:
    """table[:, i] = column[:, rows]."""
    for fit in range(len(column)):
        source, target = column[fit], table[fit, i]
        for r in range(len(rows)):
            target[r] = source[np.uint64(rows[r])]  # Unsigned, to spare the test for a negative.
