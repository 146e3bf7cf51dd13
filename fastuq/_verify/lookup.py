"""The user's masks, group labels, weights and thresholds, with what identifies each in a report."""

from __future__ import annotations

import hashlib

import numpy as np
import xarray as xr

from fastuq._labels.times import time_names
from fastuq._run.bind import Bound
from fastuq._run.inputs import Input


class Lookup:
    """Puts arrays on the verified points, and keeps a fingerprint of each."""

    def __init__(self, bound: Bound) -> None:
        self._bound, self.frame = bound, bound.frame
        self.fingerprints: dict[str, str] = {}
        """By title, a text that is equal for equal arrays. Merging compares them."""

    def field(self, value: object, title: str) -> xr.DataArray:
        """`value` as a DataArray on its own labels. It is read only if it is fixed in time."""
        field = self._bound.as_field(value, title)
        self.fingerprints[title] = _fingerprint(field)
        return field

    def values(self, value: object, title: str) -> xr.Variable:
        """`value` in memory, on the dimensions of the points along which it varies."""
        placed = self._bound.extra(self.field(value, title).compute(), title)
        assert isinstance(placed, Input)
        found = placed.selection.take()
        return xr.Variable(found.dims, found.values)


def _fingerprint(field: xr.DataArray) -> str:
    """A digest of the values and their labels, unless each month's run may have its own."""
    names = time_names(field)
    if any(field[name].ndim for name in (names.start, names.valid) if name is not None):
        return "values that vary in time"
    field = field.transpose(*sorted(field.dims, key=str))
    digest = hashlib.sha256()
    for values in (field.values, *(field[dim].values for dim in field.dims)):
        if values.dtype.kind in "fiub":
            # A NaN has many bit patterns. fmin turns each into infinity.
            digest.update(np.fmin(values, np.inf, dtype=np.float32, order="C").data)
        else:
            digest.update("\0".join(map(str, values.flat)).encode())
    return f"values {digest.hexdigest()[:16]}"
