"""The labels of a source beside those of the target that they were paired with."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.frame import Frame
from fastuq._labels.gather import Gather


@dataclass
class Pairs:
    """What the matcher hands to the checks in `agreement.py` and `window_agreement.py`."""

    source: Frame
    target: Frame
    name: str
    target_name: str
    """What messages call the source and the target."""
    select: Callable[[xr.Variable], Gather]
    """Puts a variable on the source's dimensions into the target's order."""
    matched: set[Hashable]
    """The source's coordinates that did the pairing, and so agree."""
    by_position: set[Hashable]
    """The dimensions that had no labels to be paired by."""
    notes: list[str]
    """The warnings due. Checks append to it."""

    @property
    def both(self) -> str:
        """Both sides, as the subject of a message."""
        return f"{self.name} and {self.target_name}"

    def labels(self, ours: list[xr.Variable], theirs: list[xr.Variable]) -> list[Array]:
        """The source's coordinates `ours`, then the target's, with one flat entry for each pair.

        Places and times for which the source has nothing are left out.
        """
        selections = [self.select(coord.to_base_variable()) for coord in ours]
        taken = [Gather(each.view, each.gathers).take() for each in selections]
        columns = [*taken, *(coord.to_base_variable() for coord in theirs)]
        sizes = {dim: size for column in columns for dim, size in column.sizes.items()}
        present = np.ones(tuple(sizes.values()), bool)
        for gap in selections[0].gaps:
            # A time that is lacking at some starts is still paired at the others.
            lacking = gap.all([dim for dim in gap.dims if dim not in sizes])
            present &= ~lacking.set_dims(sizes).values
        return [column.set_dims(sizes).values[present] for column in columns]
