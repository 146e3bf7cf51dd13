"""The predictors of a fit: moments of the forecast, the season, and the user's features."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._fitting.domain import FitDomain, name_of
from fastuq._fitting.points import Points
from fastuq._fitting.support import Screen, Support
from fastuq._labels.quantity_table import quantity_of
from fastuq._labels.units import check_units, units_of

# Cases span a year if they cover this share of one, so that 365 daily starts with a few gaps do.
YEAR = 0.96
_SEASON = ("sine", "cosine")


class FeatureSet(NamedTuple):
    """Which columns make up a fit's matrix X, in order: `moments`, the season, then the user's.

    The fields are stored in files by these names.
    """

    moments: Sequence[str] = ()
    """The keys of columns that the model derives from the forecast."""
    seasonal: bool = False
    users: Sequence[str] = ()
    units: Mapping[str, str] | None = None
    """Those that the user's columns stated."""
    lone: str | None = None
    """The name of a feature that came as one array, and so is known by its number."""

    @classmethod
    def of(
        cls,
        points: Points,
        domain: FitDomain,
        features: object,
        moments: Sequence[str],
        seasonal: bool | Literal["auto"],
    ) -> FeatureSet:
        """For a new fit. With "auto", the season is used if the cases span a year."""
        given = _user_columns(features, points, domain)
        users = list(given)
        units = {name: stated for name in given if (stated := units_of(given[name]))}
        lone = name_of(given["0"]) if users == ["0"] else None
        if seasonal == "auto":
            years = points.years()
            seasonal = years is not None and bool(_span(years.reshape(1, -1))[0] >= YEAR)
        return cls(moments, seasonal, users, units, lone)

    @property
    def names(self) -> tuple[str, ...]:
        season = ("day_of_year_sine", "day_of_year_cosine") if self.seasonal else ()
        return (*self.moments, *season, *self.users)

    @property
    def given(self) -> list[str]:
        """The keys, in a block, of the columns that do not come from the forecast's values."""
        return [*(_SEASON if self.seasonal else ()), *(f"x_{name}" for name in self.users)]

    def columns(self, points: Points, domain: FitDomain, features: object) -> dict[str, Array]:
        """The `given` columns on the points's axes, and the time in `years` if it is used."""
        if isinstance(features, pd.Series) and set(map(str, features.index)) == set(self.users):
            features = features.to_dict()  # One row of a DataFrame.
        users = _user_columns(features, points, domain)
        if set(users) != set(self.users):
            raise ValueError(
                f"features must be those of the {domain.noun}, {list(self.users)}, not "
                f"{list(users)}"
            )
        if self.lone and (name := name_of(users["0"])) not in (None, self.lone):
            raise ValueError(
                f"the {domain.noun} is for the feature {self.lone!r}, and this one is {name!r}; "
                "pass that feature, or rename this one if it is the same quantity"
            )
        columns = {}
        for name, values in users.items():
            fitted = xr.Variable((), 0, {"units": (self.units or {}).get(name)})
            check_units(fitted, values, (f"the {domain.noun}'s feature {name!r}", "this one"))
            screen = Screen(Support(), quantity_of(getattr(values, "attrs", {})).markers, 1)
            placed = points.numbers(values, f"feature {name!r}", domain.cases)
            columns[f"x_{name}"] = screen.obs(placed)
        if not self.seasonal:
            return columns
        years = points.years()
        if years is None:
            raise ValueError(
                f"the {domain.noun} uses the day of year, but the forecast has no date; keep "
                "its time coordinate (a scalar one will do)"
            )
        angle = 2 * np.pi * (years % 1)
        return columns | {"sine": np.sin(angle), "cosine": np.cos(angle), "years": years}

    def spans_year(self, block: Mapping[str, Array], missing: Array) -> Array:
        """Whether each fit's rows span a year, but for the `missing` ones, given as (fits, rows).

        A new station's may not, though the cases do.
        """
        if not self.seasonal:
            return np.zeros(len(missing), bool)
        years = block["years"]
        if missing.any():
            years = np.where(missing, np.nan, years)
        elif years.strides[0] == 0:
            years = years[:1]
        return np.broadcast_to(_span(years) >= YEAR, len(missing))

    def matrix(
        self, block: Mapping[str, Array], seasonal: Array, rows: Array | None = None
    ) -> Array:
        """X as (fits, rows, features), on all the rows or on those numbered `rows`.

        The season is 0 for the fits at which `seasonal` is false.
        """
        keys = [*self.moments, *self.given]
        X = stacked([block[key] for key in keys], rows)
        for key in set(keys) & set(_SEASON):
            X[~seasonal, :, keys.index(key)] = 0
        return X


def stacked(columns: Sequence[Array], rows: Array | None) -> Array:
    """(fits, rows) arrays as one of (fits, rows, columns), with each fit's rows adjacent."""
    count, length = columns[0].shape
    table = np.empty((count, len(columns), length if rows is None else len(rows)))
    for i, column in enumerate(columns):
        if rows is None:
            table[:, i] = column
        elif column.strides[0] == 0:
            table[:, i] = column[0, rows]
        else:
            from fastuq._engine.take_rows import take_rows  # Numba is slow to import.

            take_rows(column.astype(np.float64, copy=False), rows, table, i)
    return table.transpose(0, 2, 1)


def _span(years: Array) -> Array:
    return np.fmax.reduce(years, axis=1) - np.fmin.reduce(years, axis=1)


def _user_columns(features: Any, points: Points, domain: FitDomain) -> dict[str, object]:
    """Each of the user's features, by name or else by number."""
    if features is None:
        return {}
    if isinstance(features, xr.DataArray):
        features = _separated(features, points)
    elif isinstance(features, pd.Series) and not _is_one_case(points, domain):
        features = {"0": features}
    elif hasattr(features, "_asdict"):
        features = features._asdict()
    elif not isinstance(features, Mapping) and not hasattr(features, "columns"):
        features = _table_columns(np.asanyarray(features), points, domain)
    return {str(name): features[name] for name in features}


def _separated(features: xr.DataArray, points: Points) -> Mapping[Hashable, xr.DataArray]:
    """One feature, or several along a dimension named `feature`."""
    if "feature" not in features.dims or "feature" in points.dims:
        return {"0": features}
    labels = features["feature"].values
    return {label: features.isel(feature=i, drop=True) for i, label in enumerate(labels)}


def _table_columns(table: Array, points: Points, domain: FitDomain) -> Mapping[int, Array]:
    if table.ndim == 0 or (table.ndim == 1 and not _is_one_case(points, domain)):
        table = table[..., None]
    return {i: table[..., i] for i in range(table.shape[-1])}


def _is_one_case(points: Points, domain: FitDomain) -> bool:
    return set(domain.cases).isdisjoint(points.dims) and len(points.dims) <= len(domain.frame.sizes)
