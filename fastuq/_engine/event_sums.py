"""Sum the chances and outcomes of events into the table behind a reliability diagram."""

from __future__ import annotations

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit


@jit
def add_events(
    chances: Array, happened: Array, weights: Array, cell: Array, tally: Array, chance_sums: Array
) -> None:
    """Add (event, point) chances to tables of the shape (cell, event, 2 × bins).

    A chance goes to the nearest of the bins, which lie evenly from 0 to 1, and there to the second
    entry if the event happened. `tally` is complex, so that one addition counts the case (real
    part) and sums its weight. `chance_sums`, unless it is empty, sums the weighted chances.
    """
    events, points = chances.shape
    last = np.float64(tally.shape[2] // 2 - 1)
    slots = np.empty((events, points), np.uint32)
    for event in range(events):
        for point in range(points):
            place = np.rint(chances[event, point] * last)
            place = min(place, last) if place > 0 else 0.0
            slots[event, point] = np.int32(2 * place) + np.int32(happened[event, point])
    for point in range(points):
        weight, at = weights[point], np.uintp(cell[point])
        if not weight > 0:
            continue
        # Neighbouring points often share a bin. With the events inside, their sums overlap in time.
        for event in range(events):
            tally[at, event, slots[event, point]] += complex(1, weight)
        if chance_sums.size:
            for event in range(events):
                chance_sums[at, event, slots[event, point]] += weight * chances[event, point]
