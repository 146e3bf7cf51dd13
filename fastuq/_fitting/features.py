"""The features x that EPICSCORE's models see."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._core.arrays import Array
from fastuq._engine.jit import jit
from fastuq._fitting.domain import FitDomain, name_of, warn_if_renamed
from fastuq._fitting.points import Points
from fastuq._labels.units import check_units, units_of

# Cases span a year if they cover this share of one, so that 365 daily starts with a few gaps do.
_YEAR = 0.96
# Calibrations that are copied together: neighbours often share a cache line.
_TILE = 32
_SEASON = ("sine", "cosine")


class FeatureSet(NamedTuple):
    """Which columns make up X, in order: moments, the season, then the user's."""

    moments: Sequence[str] = ()
    seasonal: bool = False
    users: Sequence[str] = ()
    units: Mapping[str, str] | None = None
    """Those that the user's columns stated."""
    lone: str | None = None
    """The name of a feature that came as one array, and so is known by its number."""

    @classmethod
    def of(cls, grid: Points, layout: FitDomain, features: Any, defaults: bool) -> FeatureSet:
        given = _user_columns(features, grid, layout)
        users = list(given)
        units = {name: stated for name in given if (stated := units_of(given[name]))}
        lone = name_of(given["0"]) if users == ["0"] else None
        if not defaults:
            if not users:
                raise ValueError("default_features=False leaves no features; pass features=")
            return cls((), False, users, units, lone)
        years = grid.years()
        seasonal = years is not None and bool(_span(years.reshape(1, -1))[0] >= _YEAR)
        moments = ["mean"] if grid.kind == "array" else ["mean", "spread"]
        return cls(moments, seasonal, users, units, lone)

    @property
    def names(self) -> tuple[str, ...]:
        season = ("day_of_year_sine", "day_of_year_cosine") if self.seasonal else ()
        return (*self.moments, *season, *self.users)

    @property
    def given(self) -> list[str]:
        """The keys, in a block, of the columns that do not come from the forecast's values."""
        return [*(_SEASON if self.seasonal else ()), *(f"x_{name}" for name in self.users)]

    def columns(self, grid: Points, layout: FitDomain, features: Any) -> dict[str, Any]:
        """The `given` columns on the grid's axes, and the time in `years` if it is used."""
        if isinstance(features, pd.Series) and set(map(str, features.index)) == set(self.users):
            features = features.to_dict()  # One row of a DataFrame.
        users = _user_columns(features, grid, layout)
        if set(users) != set(self.users):
            raise ValueError(
                f"features must be those of the calibration, {list(self.users)}, not {list(users)}"
            )
        warn_if_renamed(self.lone, users.get("0"), "feature")
        columns = {}
        for name, values in users.items():
            fitted = xr.Variable((), 0, {"units": (self.units or {}).get(name)})
            check_units(fitted, values, (f"the calibration's feature {name!r}", "this one"))
            columns[f"x_{name}"] = grid.numbers(values, f"feature {name!r}", layout.cases)
        if not self.seasonal:
            return columns
        years = grid.years()
        if years is None:
            raise ValueError(
                "the calibration uses the day of year, but the forecast has no date; keep its "
                "time coordinate (a scalar one will do)"
            )
        angle = 2 * np.pi * (years % 1)
        return columns | {"sine": np.sin(angle), "cosine": np.cos(angle), "years": years}

    def spans_year(self, block: Mapping[str, Array], missing: Array | None) -> Array:
        """Whether each calibration's own scores span a year. A new station's may not."""
        if not self.seasonal:
            return np.zeros(len(block["s"]), bool)
        years = block["years"]
        if missing is not None:
            years = np.where(missing, np.nan, years)
        elif years.strides[0] == 0:
            years = years[:1]
        return np.broadcast_to(_span(years) >= _YEAR, len(block["s"]))

    def matrix(self, block: Mapping[str, Array], seasonal: Array) -> Array:
        """X as (calibrations, rows, features). The season is 0 where `seasonal` is false."""
        return _stacked(block, [*self.moments, *self.given], seasonal, None)

    def table(
        self, block: Mapping[str, Array], seasonal: Array, rows: Array
    ) -> tuple[Array, Array]:
        """X and the scores, on some of the rows."""
        X = _stacked(block, [*self.moments, *self.given], seasonal, rows)
        return X, _stacked(block, ["s"], seasonal, rows)[..., 0]


def _stacked(
    block: Mapping[str, Array], keys: list[str], seasonal: Array, rows: Array | None
) -> Array:
    count, length = block[keys[0]].shape
    table = np.empty((count, len(keys), length if rows is None else len(rows)))
    for i, key in enumerate(keys):
        column = block[key]
        if rows is None:
            table[:, i] = column
        elif column.strides[0] == 0:
            table[:, i] = column[0, rows]
        else:
            _take(column.astype(np.float64, copy=False), rows, table, i)
        if key in _SEASON:
            table[~seasonal, i] = 0
    return table.transpose(0, 2, 1)


@jit
def _take(column: Array, rows: Array, table: Array, i: int) -> None:
    """table[:, i] = column[:, rows], with no temporary."""
    for first in range(0, len(column), _TILE):
        tile = column[first : first + _TILE]
        for r in range(len(rows)):
            row = np.uint64(rows[r])
            for c in range(len(tile)):
                table[np.uint64(first + c), np.uint64(i), r] = tile[c, row]


def _span(years: Array) -> Array:
    return np.fmax.reduce(years, axis=1) - np.fmin.reduce(years, axis=1)


def _user_columns(features: Any, grid: Points, layout: FitDomain) -> dict[str, Any]:
    """Each of the user's features, by name or else by number."""
    if features is None:
        return {}
    if isinstance(features, xr.DataArray):
        features = _separated(features, grid)
    elif isinstance(features, pd.Series) and not _is_one_case(grid, layout):
        features = {"0": features}
    elif hasattr(features, "_asdict"):
        features = features._asdict()
    elif not isinstance(features, Mapping) and not hasattr(features, "columns"):
        features = _table_columns(np.asanyarray(features), grid, layout)
    return {str(name): features[name] for name in features}


def _separated(features: xr.DataArray, grid: Points) -> Mapping[Any, xr.DataArray]:
    """One feature, or several along a dimension named `feature`."""
    if "feature" not in features.dims or "feature" in grid.dims:
        return {"0": features}
    labels = features["feature"].values
    return {label: features.isel(feature=i, drop=True) for i, label in enumerate(labels)}


def _table_columns(table: Array, grid: Points, layout: FitDomain) -> Mapping[int, Array]:
    if table.ndim == 0 or (table.ndim == 1 and not _is_one_case(grid, layout)):
        table = table[..., None]
    return {i: table[..., i] for i in range(table.shape[-1])}


def _is_one_case(grid: Points, layout: FitDomain) -> bool:
    return set(layout.cases).isdisjoint(grid.dims) and len(grid.dims) <= len(layout.frame.sizes)
