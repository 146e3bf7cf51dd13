"""Refuse to compare a fitted model on the cases that its fit has seen."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._labels.fit_period import fitted_cases, refuse_fitted_cases
from fastuq._labels.matcher import Planner


class FittedModel(NamedTuple):
    """A prediction whose fit has seen some of its dates. They need not be among those verified."""

    title: str
    field: xr.DataArray
    """One of its arrays, on its own labels."""
    dims: tuple[Hashable, ...]
    """The dimensions of that array's dates."""
    positions: xr.Variable
    """At the verified points, the flat position among those dates, or NaN."""

    @classmethod
    def of(cls, title: str, field: xr.DataArray, matched: Planner | None) -> FittedModel | None:
        """None if no date was seen. `matched` puts the field on the points, unless it has them."""
        if (seen := fitted_cases(field)) is None:
            return None
        positions = seen.copy(data=np.arange(float(seen.size)).reshape(seen.shape))
        if matched is not None:
            positions = matched.apply(positions).take()
        return cls(title, field, seen.dims, positions)

    def refuse(self, start_dim: Hashable | None, starts: Collection[int]) -> None:
        """Raise a ValueError if the fit has seen a case of the starts at these positions."""
        used = self.positions.isel({start_dim: list(starts)}, missing_dims="ignore").values
        used = np.unique(used[~np.isnan(used)]).astype(np.intp)
        field = self.field
        if self.dims:
            index = np.unravel_index(used, [field.sizes[dim] for dim in self.dims])
            field = field.isel({d: np.unique(at) for d, at in zip(self.dims, index, strict=True)})
        refuse_fitted_cases(field, self.title)
