"""Parts of dates, such as the season: as labels of cases, and as the axes of a climatology."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._labels.arguments import resolve_name
from fastuq._labels.frame import Frame
from fastuq._labels.gather import Gather
from fastuq._labels.times import holds_dates, seconds_later, valid_dates, valid_time
from fastuq._labels.units import DAY
from fastuq._labels.windows import of_each_window, window_of
from fastuq._labels.wording import examples

DATE_PARTS = ("year", "season", "quarter", "month", "day", "dayofyear", "dayofweek", "hour")


def named_labels(frame: Frame, text: str, title: str) -> tuple[str, xr.Variable]:
    """The name and the values of a coordinate, or of a part of its dates as in "time.season"."""
    name, _, part = (text, "", "") if text in frame.coords else text.partition(".")
    own = resolve_name(frame, name)
    coord = valid_time(frame) if name == "valid_time" else frame.coords.get(own)
    if coord is None:
        raise ValueError(
            f"cannot take {title} from {text!r}: the forecast has no coordinate {name!r}, only "
            f"{', '.join(map(str, frame.coords)) or 'none'}"
            + f"; write time.{name} or valid_time.{name}"
            * (name in DATE_PARTS)
        )
    if not part:
        return str(own), coord.to_base_variable()
    if part not in DATE_PARTS or not holds_dates(coord):
        raise ValueError(
            f"cannot take {title} from {text!r}: after the name of a coordinate of dates must come "
            f"one of {', '.join(DATE_PARTS)}"
        )
    return part, _date_part(coord, part)


def calendar_dims(field: xr.DataArray, frame: Frame) -> list[Hashable]:
    """The dimensions of `field` that are parts of a date, and no labels of the points."""
    taken = {*frame.sizes, *frame.coords}
    return [part for part in DATE_PARTS if part in field.dims and part not in taken]


def at_valid_times(selection: Gather, field: xr.DataArray, frame: Frame, title: str) -> Gather:
    """`selection`, with each of the `calendar_dims` of `field` looked up by the valid time."""
    parts, valid = calendar_dims(field, frame), valid_dates(frame)
    if valid is None:
        raise ValueError(
            f"{title} varies by {parts[0]}, but the forecast has no dates to look it up by; give "
            f"the forecast its valid times, or select one {parts[0]}"
        )
    if (window := window_of(frame)) is not None:  # CESM dates January's mean on 1 February.
        back = of_each_window(window, lambda each: -DAY if each.months and not each.end else 0, 0)
        valid = seconds_later(valid, back)
    gathers, undated = dict(selection.gathers), valid.isnull().to_base_variable()
    for part in parts:
        offered, wanted = field.indexes.get(part), _date_part(valid, str(part)).values
        if offered is None or not offered.is_unique:
            raise ValueError(f"{title} varies by {part}, so it needs a distinct label for each")
        positions = offered.get_indexer(pd.Index(wanted.ravel().tolist())).reshape(valid.shape)
        if (lacking := (positions < 0) & ~undated.values).any():
            raise ValueError(
                f"{title} lacks the {part} {examples(pd.unique(wanted[lacking]))}, and so has no "
                f"value for the valid time {examples(valid.values[lacking][:1])}; add what it "
                "lacks, or select the forecast's other times"
            )
        gathers[part] = xr.Variable(valid.dims, np.maximum(positions, 0))
    return Gather(selection.view, gathers, selection.gaps + [undated] * bool(undated.any()))


def _date_part(dates: xr.Variable, part: str) -> xr.Variable:
    """None where the date is missing."""
    flat = xr.DataArray(dates.values.ravel())
    known = flat.notnull().values
    parts = getattr(flat[known].dt, part).values
    values = np.empty_like(parts) if known.all() else np.full(flat.size, None, object)
    values[known] = parts
    return xr.Variable(dates.dims, values.reshape(dates.shape))
