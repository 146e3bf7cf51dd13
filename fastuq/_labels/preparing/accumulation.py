"""Totals over one time window, from totals since the start, buckets or shorter sums."""

from __future__ import annotations

from typing import Literal

import numpy as np
import xarray as xr

from fastuq._base.messages import advice
from fastuq._labels.description import Description
from fastuq._labels.frame import Frame
from fastuq._labels.preparing.assumed_windows import stated_window, usual_method
from fastuq._labels.preparing.window_terms import (
    FOLDS,
    fixed_leads,
    frame_with_lead,
    title,
    window_combination,
)
from fastuq._labels.time_units import Duration, duration_seconds, duration_text
from fastuq._labels.times import time_names, time_step
from fastuq._labels.unread import with_values
from fastuq._labels.windows import (
    Fields,
    end_offsets,
    overrule_advice,
    parsed,
    time_method,
    window_coordinate,
    window_of,
    with_cf_windows,
    with_window,
    without_time_bounds,
)
from fastuq._labels.wording import assume_advice

_SINCE = ("start", "previous")


def accumulated(
    data: Fields, window: Duration, *, since: Literal["start", "previous"] | None = None
) -> Fields:
    """Totals over one time window, from totals since the start, buckets or shorter sums.

    The window of each value is read from its GRIB step range or its CF time bounds, so open the
    file with `open_forecast`, or pass a whole Dataset. Means, maxima and minima are put over the
    window too. Lazy data stays lazy.

    Args:
        data: A DataArray or Dataset, of forecasts or of observations.
        window: The length, as a timedelta or as text such as "6h" or "1d".
        since: What values that state no window hold: totals since the "start" of the forecast, or
            since the "previous" lead time or valid time. `assumed` can state other windows.
            Without either, a series whose time step is `window` is taken to cover it, unless it
            was made from GRIB, and other such values are refused. Values at an instant, such as
            temperatures, are returned as they are. Rates are averaged.

    Returns:
        The data with the same labels. Each new window ends where the old one did. One that cannot
        be made, as when it would reach back before the start, is NaN. Different runs are joined
        only if they have no members and do not overlap, as in ERA5. A negative difference of
        positive totals is 0 if it is under a thousandth of the total or up to 0.1 mm of water,
        which packing explains. For precipitation a larger one is NaN, and a warning counts those.

    Raises:
        ValueError: `window` is no positive duration, or not one value can be made. A field does
            not say what time it covers, or holds probabilities, quantiles or spreads.
    """
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise TypeError(f"data must be a DataArray or Dataset, not {type(data).__name__}")
    if since not in (None, *_SINCE):
        raise ValueError(f"since must be 'start' or 'previous', not {since!r}")
    if not (seconds := duration_seconds(window)) > 0:
        raise ValueError(f"the window must be longer than 0, not {window!r}")
    if isinstance(data, xr.DataArray):
        return without_time_bounds(_field(data, seconds, since))
    result = without_time_bounds(with_cf_windows(data))
    fields = {name: field for name, field in result.data_vars.items() if field.dtype.kind in "iuf"}
    # A file that states some fields' windows would state the others', if they had any.
    windowed = {name: field for name, field in fields.items() if window_of(field) is not None}
    for name, field in (windowed if windowed and since is None else fields).items():
        if (made := _field(field, seconds, since)) is not field:
            stated = window_of(made)
            assert stated is not None
            result = with_window(result.assign({name: made.variable}), stated, name)
    return result


def _unstated_window(
    field: xr.DataArray, frame: Frame, seconds: float, since: str | None
) -> xr.Variable | None:
    """The window of a field that states none, or None if it is no total, mean or extreme.

    Without `since`, only values that lie one window apart, or after their start, can be taken to
    cover it. GRIB's totals never are, since ERA5's cover an hour or a day whatever their time step.
    """
    names, length = time_names(frame), duration_text(seconds)
    if usual_method(field, frame) is None or names == (None, None, None):
        return None
    leads = np.zeros(()) if names.lead is None else fixed_leads(frame)
    step = time_step(frame)
    if since is not None:
        alone = since == "previous" and step is None and np.isin(leads, (0, seconds)).all()
        return stated_window(field, length if alone else f"since {since}")
    if time_method(field.attrs, frame) == "point":
        return None
    if (leads == seconds).all() or (names.start == "start_time" and (leads == step).all()):
        return stated_window(field, "since start")  # Radar sums begin at their `start_time`.
    if (leads > 0).any():
        start, previous = (advice(f'since="{v}"', f"--window-from {v}") for v in _SINCE)
        cure = (
            f"give {start} for totals since the start, {previous} for totals since the lead time "
            f"before, or a length, as with {assume_advice(window='1h')}"
        )
    elif "GRIB_stepType" in field.attrs:
        cure = (
            f"state it, as with {assume_advice(window='1h')} for ERA5; ERA5-Land's window is "
            "'since 00:00'"
        )
    elif step is not None and step != seconds:
        cure = f"if each runs from the one before, give {assume_advice(window=duration_text(step))}"
    else:
        return stated_window(field, length)
    raise ValueError(f"{title(field)} does not state what time its values cover; {cure}")


def _field(field: xr.DataArray, seconds: float, since: str | None) -> xr.DataArray:
    frame = frame_with_lead(field)
    stated = window_of(frame)
    if stated is None or not any(parsed(stated)[0]):
        stated = _unstated_window(field, frame, seconds, since)
    if stated is None or not field.size:
        return field
    windows, numbers = parsed(stated)
    methods = {each.method for each in windows if each}
    if len(methods) != 1 or not methods <= FOLDS.keys():
        raise ValueError(
            f"{title(field)} holds a {' and a '.join(sorted(methods))} over time, and only one "
            f"of {', '.join(FOLDS)} can be put over another window"
        )
    (method,) = methods
    seconds_of = np.array([w.seconds if w and not w.months else np.nan for w in windows])
    lengths, ends = xr.Variable(stated.dims, seconds_of[numbers]), end_offsets(stated)
    values = field.variable
    if not (lengths == seconds).all():
        product = Description.of(field, "").product
        if product != "value" and (product != "ensemble mean" or FOLDS[method] is not np.add):
            raise ValueError(
                f"{title(field)} holds the product {product!r}, which cannot be put over another "
                "window; put the members over that window first"
            )
        combination = window_combination(field, frame, lengths, ends, method, seconds)
        if combination.absent.all():
            held = ", ".join(list(dict.fromkeys(each.extent for each in windows if each))[:3])
            raise ValueError(
                f"no {method} over {duration_text(seconds)} can be made from {title(field)} "
                f"({held}); choose a window that these add up to{overrule_advice(windows)}"
            )
        values = combination.apply(values)
        values.attrs = dict(field.attrs)
        if "grid_mapping" in field.encoding:
            values.encoding["grid_mapping"] = field.encoding["grid_mapping"]
    result = with_values(field, values, field.coords)
    return with_window(result, window_coordinate(method, ends.dims, seconds, 0, ends.values))
