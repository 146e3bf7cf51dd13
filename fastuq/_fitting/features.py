"""The predictors of a fit: moments of the forecast, the season, and the user's features."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, NamedTuple, cast

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._fitting.domain import FitDomain, name_of
from fastuq._fitting.points import Points
from fastuq._fitting.support import Screen, Support
from fastuq._labels.quantity_table import quantity_of
from fastuq._labels.times import MONTH_KEY, date_keys, decoded, holds_dates, time_names, valid_time
from fastuq._labels.units import check_units, units_of

# Cases span a year if they cover this share of one, so that 365 daily starts with a few gaps do.
YEAR = 0.96
_DAYS_BEFORE = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30])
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
            years = _years(points)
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
        """The `given` columns on the axes of the points, and the time in `years` if it is used."""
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
        years = _years(points)
        if years is None:
            raise ValueError(
                f"the {domain.noun} uses the day of year, but the forecast has no date; "
                "seasonal terms need dates, so keep its time coordinate (a scalar one will do)"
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


def at_rows(column: Array, rows: Array) -> Array:
    """`column[:, rows]`, without copying a column that all fits share."""
    if column.strides[0] == 0:
        return np.broadcast_to(column[0, rows], (len(column), len(rows)))
    return column.T[rows].T


def stacked(columns: Sequence[Array], rows: Array | None) -> Array:
    """(fits, rows) arrays as one of (fits, rows, columns), with each fit's rows adjacent."""
    count, length = columns[0].shape
    table = np.empty((count, len(columns), length if rows is None else len(rows)))
    for i, column in enumerate(columns):
        table[:, i] = column if rows is None else at_rows(column, rows)
    return table.transpose(0, 2, 1)


def _years(points: Points) -> Array | None:
    """The valid time, or else the init time, in years of 365 days; None if there are no dates."""
    start = time_names(points.frame).start
    try:
        time = valid_time(points.frame)
    except ValueError:  # A lead without units. The init time still tells the season.
        time = None
    time = points.frame.coords.get(start) if time is None else time
    if time is None or not holds_dates(time := decoded(time)):
        return None
    keys = date_keys(time)
    months, within = np.divmod(keys, MONTH_KEY)
    years = months // 12 + (_DAYS_BEFORE[months % 12] + 31 * within / MONTH_KEY) / 365
    return points.laid_out(xr.Variable(time.dims, np.where(keys < 0, np.nan, years)))


def _span(years: Array) -> Array:
    return np.fmax.reduce(years, axis=1) - np.fmin.reduce(years, axis=1)


def _user_columns(features: object, points: Points, domain: FitDomain) -> dict[str, object]:
    """Each of the user's features, by name or else by number."""
    if features is None:
        return {}
    if isinstance(features, xr.DataArray):
        if "feature" not in features.dims or "feature" in points.dims:
            return {"0": features}
        labels = features["feature"].values
        return {str(label): features.isel(feature=i, drop=True) for i, label in enumerate(labels)}
    if isinstance(features, pd.Series) and not _is_one_case(points, domain):
        return {"0": features}
    if hasattr(features, "_asdict"):
        features = features._asdict()
    if isinstance(features, Mapping) or hasattr(features, "columns"):
        named = cast("Mapping[Hashable, object]", features)
        return {str(name): named[name] for name in named}
    table = np.asanyarray(features)
    if table.ndim == 0 or (table.ndim == 1 and not _is_one_case(points, domain)):
        return {"0": table}
    return {str(i): table[..., i] for i in range(table.shape[-1])}


def _is_one_case(points: Points, domain: FitDomain) -> bool:
    return set(domain.cases).isdisjoint(points.dims) and len(points.dims) <= len(domain.frame.sizes)
