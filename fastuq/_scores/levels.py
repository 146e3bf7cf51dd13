"""The quantile levels that a coordinate states, or that a user gives."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.arguments import ArrayInput


def level_unit(name: Hashable) -> int | None:
    """For a dimension or coordinate named for quantile levels, the level that stands for 1."""
    words = str(name).lower()
    return 100 if "percentile" in words else 1 if "quantile" in words else None


def level_dims(data: xr.DataArray | xr.Dataset) -> set[Hashable]:
    """The dimensions that hold quantile levels, by their own names or their coordinates'."""
    named = {
        c.dims[0] for name, c in data.coords.variables.items() if c.ndim == 1 and level_unit(name)
    }
    return named | set(filter(level_unit, data.sizes))


def stated_levels(data: object, dim: Hashable) -> Array:
    """The levels along `dim`, from 0 to 1."""
    coords = getattr(data, "coords", {}).items()
    found = [coord for name, coord in coords if coord.dims == (dim,) and level_unit(name)]
    if not found:
        raise ValueError(
            "the quantiles' levels are not stated: pass levels=, or give labelled values a "
            "coordinate named quantile (from 0 to 1) or percentile (from 0 to 100)"
        )
    coord = found[0]
    in_percent = coord.attrs.get("units") in ("%", "percent") or level_unit(coord.name) == 100
    levels = as_decimals(coord.values)
    if in_percent and coord.size > 1 and levels.max() <= 1 and "units" not in coord.attrs:
        raise ValueError(
            f"{coord.name} is at most 1, so it could hold percentages or fractions; pass levels="
        )
    return levels / (100 if in_percent else 1)


def as_decimals(levels: ArrayInput) -> Array:
    """In float64, with the float32 nearest to 0.1 taken as 0.1."""
    levels = np.asarray(levels)
    try:
        return (levels.astype(str) if levels.dtype == np.float32 else levels).astype(np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"levels must be numbers from 0 to 1, not {levels!r}") from None


def check_levels(levels: Array) -> None:
    """NaN passes: at a point it is a missing level."""
    if (outside := (levels < 0) | (levels > 1)).any():
        raise ValueError(
            f"levels must be probabilities from 0 to 1, not {levels[outside][0]:g}; divide "
            "percentiles by 100"
        )
