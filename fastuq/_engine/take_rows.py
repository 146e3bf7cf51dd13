"""Copy some rows of every fit into a matrix, with no temporary."""

from __future__ import annotations

import numpy as np

from fastuq._engine.binding import Array
from fastuq._engine.jit import jit

# Fits that are copied together: neighbours often share a cache line.
_TILE = 32


@jit
def take_rows(column: Array, rows: Array, table: Array, i: int) -> None:
    """table[:, i] = column[:, rows]."""
    for first in range(0, len(column), _TILE):
        tile = column[first : first + _TILE]
        for r in range(len(rows)):
            row = np.uint64(rows[r])
            for c in range(len(tile)):
                table[np.uint64(first + c), np.uint64(i), r] = tile[c, row]
