"""The dates of the cases over which a mean is taken or a model is fitted."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from fastuq._core.advice import advice
from fastuq._core.arrays import Array
from fastuq._labels.frame import Frame
from fastuq._labels.times import date_keys, holds_dates


def refuse_repeats(frame: Frame, cases: Sequence[Hashable]) -> None:
    """Two cases are the same if they have a date, and agree in every label of their dimension."""
    for dim in cases:
        along = [coord for coord in frame.coords.values() if coord.dims == (dim,)]
        if not (dates := [coord.values for coord in along if holds_dates(coord)]):
            continue
        if dim in frame.indexes and frame.coords[dim].to_index().is_unique:
            continue
        if (again := frame.repeats(dim) & ~pd.isna(dates[0])).any():
            cure = advice(f"keep one of each with .drop_duplicates({dim!r})", "give each once")
            raise ValueError(
                f"{again.sum()} case(s) along {dim!r} are repeated, such as "
                f"{_date_text(dates[0][again][0])}, and would count twice; {cure}, or add a coordinate "
                "that tells them apart"
            )


def period_of(frame: Frame, cases: Sequence[Hashable]) -> str | None:
    """The first and the last date of the cases, as FIRST/LAST."""
    for coord in (frame.coords[dim] for dim in cases if dim in frame.coords):
        if holds_dates(coord):
            dates = coord.values[np.argsort(date_keys(coord))[[0, -1]]]
            return "/".join(map(_date_text, dates))
    return None


def in_period(date: Array, period: str | None) -> bool:
    first, _, last = (period or "").partition("/")
    return first <= _date_text(date) <= last


def _date_text(date: object) -> str:
    return str(date)[:19].replace(" ", "T")
