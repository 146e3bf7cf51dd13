"""The dates of cases: which are repeated, their period, and which of them a fit has seen."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._labels.frame import Frame
from fastuq._labels.times import MONTH_KEY, date_key, date_keys, holds_dates, time_names

FIT_PERIOD = "fit_period"
"""An attribute of a prediction: the first and the last date of its fit's cases, as FIRST/LAST."""
FITTED_CASES = "fitted_cases"
"""Another: the runs of its own dates that were among those cases, as FIRST/LAST FIRST/LAST ..."""

_STAMP = re.compile(r"(-?\d+)-(\d\d)-(\d\d)(?:T(\d\d):(\d\d)(?::(\d\d))?)?")
_SECOND = 10**6


def case_dates(frame: Frame) -> xr.Variable | None:
    """The `date_keys`, in whole seconds, of the starts or else of the valid times."""
    names = time_names(frame)
    for name in (names.start, names.valid):
        if name is not None and holds_dates(coord := frame.coords[name]):
            return xr.Variable(coord.dims, date_keys(coord) // _SECOND * _SECOND)
    return None


def as_runs(dates: Array, chosen: Array) -> str:
    """The text of `FITTED_CASES`, for some of a prediction's distinct dates in rising order."""
    edges = np.flatnonzero(np.diff(np.concatenate([[False], chosen, [False]])))
    return " ".join(f"{_stamp(dates[a])}/{_stamp(dates[b - 1])}" for a, b in edges.reshape(-1, 2))


def in_runs(dates: Array, runs: str) -> Array:
    """Which dates lie in one of the runs."""
    ends = np.array([date_key(*map(int, s.groups("0"))) for s in _STAMP.finditer(runs)], int)
    return np.searchsorted(ends[::2], dates, "right") > np.searchsorted(ends[1::2], dates, "left")


def fitted_cases(field: xr.DataArray | None) -> xr.Variable | None:
    """Where along its dates a prediction's fit has seen the case, or None if nowhere."""
    if field is None or not (runs := field.attrs.get(FITTED_CASES)):
        return None
    if (dates := case_dates(Frame.of(field))) is None:
        return None
    seen = in_runs(dates.values, str(runs))
    return xr.Variable(dates.dims, seen) if seen.any() else None


def refuse_fitted_cases(field: xr.DataArray | None, name: str) -> None:
    """Raise a ValueError if the field's fit has seen any of the field's cases."""
    if field is not None and (seen := fitted_cases(field)) is not None:
        period = str(field.attrs.get(FIT_PERIOD, "")).replace("T00:00:00", "").replace("/", " to ")
        cure = advice(
            "select other dates, or predict these with Emos.cross_predict",
            "take other dates with --select, or predict these with `fit --hindcast OUT`",
        )
        raise ValueError(
            f"{name} comes from a fit{period and f' on {period}'}, which has seen "
            f"{int(seen.sum()):,} of these dates, and would look better on them than it is; " + cure
        )


def _stamp(key: int) -> str:
    months, seconds = divmod(int(key) // _SECOND, MONTH_KEY // _SECOND)
    (year, month), (day, seconds) = divmod(months, 12), divmod(seconds, 86400)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{year:04}-{month + 1:02}-{day + 1:02}T{clock}"


def refuse_repeats(frame: Frame, cases: Sequence[Hashable]) -> None:
    """Two cases are the same if they have a date, and agree in every label of their dimension."""
    for dim in cases:
        along = [coord for coord in frame.coords.values() if coord.dims == (dim,)]
        if not (dates := [coord for coord in along if holds_dates(coord)]):
            continue
        if dim in frame.indexes and frame.coords[dim].to_index().is_unique:
            continue
        if (again := frame.repeats(dim) & dates[0].notnull().values).any():
            cure = advice(f"keep one of each with .drop_duplicates({dim!r})", "give each once")
            raise ValueError(
                f"{again.sum()} case(s) along {dim!r} are repeated, such as "
                f"{_stamp(date_keys(dates[0])[again][0])}, and would count twice; {cure}, or add a "
                "coordinate that tells them apart"
            )


def period_of(frame: Frame, cases: Sequence[Hashable]) -> str | None:
    """The first and the last date of the cases, as FIRST/LAST."""
    times = time_names(frame)
    for name in (*cases, times.start, times.valid):
        coord = frame.coords.get(name)
        if coord is None or set(cases).isdisjoint(coord.dims):
            continue
        if holds_dates(coord) and (keys := date_keys(coord)[coord.notnull().values]).size:
            return f"{_stamp(keys.min())}/{_stamp(keys.max())}"
    return None


def in_period(dates: Array, period: str | None) -> Array:
    """Which of some dates, on any calendar, lie in a period from `period_of`."""
    keys = date_keys(xr.Variable("case", np.ravel(dates))) // _SECOND * _SECOND
    return in_runs(keys, period or "").reshape(np.shape(dates))
