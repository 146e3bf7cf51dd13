"""quantile and probability."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.arguments import ArrayInput, Data, PlainInput, as_data, is_labelled, is_lazy
from fastuq._labels.attributes import dataset_attributes, field_attributes
from fastuq._scores.compute.view import View
from fastuq._scores.forecasts import Forecast, variable_of
from fastuq._scores.verbs.pointwise import PointFields, at_each_point
from fastuq._scores.verbs.public import VerbResult
from fastuq._scores.verbs.request import Request, checked

_TITLES = {
    "levels": "quantile",
    "above": "probability of higher values",
    "below": "probability of lower values",
}


@overload
def quantile(
    forecast: Forecast[xr.Dataset], levels: ArrayInput, *, threads: int | None = ...
) -> xr.Dataset: ...
@overload
def quantile(
    forecast: Forecast[xr.DataArray], levels: ArrayInput, *, threads: int | None = ...
) -> xr.DataArray: ...
@overload
def quantile(
    forecast: Forecast[PlainInput], levels: PlainInput, *, threads: int | None = ...
) -> Array: ...
@overload
def quantile(
    forecast: Forecast[object], levels: ArrayInput, *, threads: int | None = ...
) -> Any: ...
def quantile(forecast: Forecast, levels: ArrayInput, *, threads: int | None = None) -> VerbResult:
    """The forecast's quantiles at every point, in its units.

    `Samples` are interpolated linearly, as by `numpy.quantile`. `Quantiles` are interpolated
    between their levels, and their outermost segments go on beyond them.

    Args:
        forecast: Any forecast type that has a distribution.
        levels: Probabilities from 0 to 1. A list adds a first dimension `quantile`. A DataArray, or
            an array of two or more axes, gives each point its own level.
        threads: As for `score`.

    Returns:
        NumPy for NumPy and xarray for xarray, lazy if an input is. It is NaN where the forecast is
        missing, and with a warning where it is invalid.
    """
    return _answer(forecast, "levels", levels, threads)


@overload
def probability(
    forecast: Forecast[xr.Dataset],
    *,
    above: ArrayInput | None = ...,
    below: ArrayInput | None = ...,
    threads: int | None = ...,
) -> xr.Dataset: ...
@overload
def probability(
    forecast: Forecast[xr.DataArray],
    *,
    above: ArrayInput | None = ...,
    below: ArrayInput | None = ...,
    threads: int | None = ...,
) -> xr.DataArray: ...
@overload
def probability(
    forecast: Forecast[PlainInput],
    *,
    above: PlainInput | None = ...,
    below: PlainInput | None = ...,
    threads: int | None = ...,
) -> Array: ...
@overload
def probability(
    forecast: Forecast[object],
    *,
    above: ArrayInput | None = ...,
    below: ArrayInput | None = ...,
    threads: int | None = ...,
) -> Any: ...
def probability(
    forecast: Forecast,
    *,
    above: ArrayInput | None = None,
    below: ArrayInput | None = None,
    threads: int | None = None,
) -> VerbResult:
    """The probability, at every point, of a value above a threshold, below one, or between two.

    Both are strict, so `above=0` is the chance of any rain. For `Samples` it is the share of the
    members. For `Quantiles` it is read from the curve that `quantile` follows.

    Args:
        forecast: Any forecast type that has a distribution.
        above, below: A number, or a field that is matched as observations are. A list adds a first
            dimension `threshold`. Without labels, a NumPy array of one axis is a list, unless it
            has the very shape of the forecast's points. With both, at most one may be a list.
        threads: As for `score`.

    Returns:
        As for `quantile`.
    """
    if above is None and below is None:
        raise TypeError("give a threshold, as in probability(forecast, above=10) or below=0")
    given = {name: v for name, v in (("above", above), ("below", below)) if v is not None}
    found = [_answer(forecast, name, value, threads) for name, value in given.items()]
    return found[0] if len(found) == 1 else _between(forecast, given, *found)


def _between(forecast: Forecast, given: dict[str, ArrayInput], above: Data, below: Data) -> Data:
    """P(a < X < b) = P(X > a) + P(X < b) − 1, unless the range is empty."""
    if all(_entries(forecast, name, value) is not None for name, value in given.items()):
        raise ValueError("above and below are both lists; give one of them as a single threshold")
    between = np.maximum(above + below - 1, 0)
    if isinstance(between, xr.DataArray):
        pairs = [(between, above)]
    else:
        pairs = [(between[name], above[name]) for name in getattr(between, "data_vars", ())]
    for field, own in pairs:
        title = own.attrs["long_name"].replace(_TITLES["above"], "probability of a range", 1)
        field.attrs = {**own.attrs, "long_name": title, **_stated(given)}
    return between


def _answer(forecast: Forecast, argument: str, value: ArrayInput, threads: int | None) -> Data:
    """`argument` is "levels", "above" or "below", and says what is asked."""
    if (variables := checked(forecast, "forecast")._variables) is not None:
        answers = {
            name: _answer(one, argument, variable_of(value, name, argument), threads)
            for name, one in variables.items()
        }
        return xr.Dataset(answers, attrs=dataset_attributes())
    entries = _entries(forecast, argument, value)
    wanted = [value] if entries is None else entries
    numbers = None
    if all(np.ndim(e) == 0 and not is_labelled(e) and not is_lazy(e) for e in wanted):
        numbers = _numbers(wanted, argument)
        requests = [Request((forecast,), obs_name=argument)]
    else:
        requests = [Request((forecast,), obs=entry, obs_name=argument) for entry in wanted]
    work = functools.partial(_on_view, argument, numbers)
    found = [at_each_point(work, request, threads) for request in requests]
    dtype = np.float32 if found[0].single else np.float64
    fields = [field.astype(dtype, copy=False) for each in found for field in each.fields]
    if len({(each.bound.shape, each.bound.labelled) for each in found}) > 1:
        raise ValueError(f"the entries of {argument} give results of different shapes")
    values = fields[0] if entries is None else _stacked(fields)
    if not found[0].bound.labelled:
        return values[()]
    return _labelled(values, found[0], argument, numbers, entries is not None)


def _stacked(fields: Sequence[Array]) -> Array:
    if not any(map(is_lazy, fields)):
        return np.stack(fields)
    import dask.array as da

    return da.stack(fields)


def _entries(forecast: Forecast, argument: str, value: ArrayInput) -> list[ArrayInput] | None:
    """The entries of an argument that is a list, and None for a single number or field."""
    if argument == "levels" and isinstance(value, pd.Series):
        value = value.to_numpy()
    if isinstance(value, pd.Index | range) or (isinstance(value, np.ndarray) and value.ndim == 1):
        sizes = forecast._sizes if forecast._labelled else dict(enumerate(forecast._shape))
        points = [length for dim, length in sizes.items() if dim != forecast.dim]
        if argument != "levels" and isinstance(value, np.ndarray) and points == [len(value)]:
            if not forecast._labelled:
                return None
            raise ValueError(
                f"{argument} has {len(value)} entries and no labels, and could be a list or one "
                "threshold for each point; pass a list or a DataArray"
            )
    elif not isinstance(value, list | tuple):
        return None
    if not len(value):
        raise ValueError(f"{argument} is empty")
    return list(value)


def _numbers(entries: Sequence[ArrayInput], argument: str) -> tuple[float, ...]:
    numbers = tuple(float(as_data(entry, argument)) for entry in entries)
    if np.isnan(numbers).any():
        raise ValueError(f"{argument} must be numbers, not NaN")
    if argument == "levels":
        _check_levels(np.array(numbers))
    return numbers


def _check_levels(levels: Array) -> None:
    if (outside := (levels < 0) | (levels > 1)).any():
        raise ValueError(
            f"levels must be probabilities from 0 to 1, not {levels[outside][0]:g}; divide "
            "percentiles by 100"
        )


def _on_view(
    argument: str, numbers: tuple[float, ...] | None, view: View, field: Array
) -> Sequence[Array]:
    """One result for each of the `numbers`, or else one for the field."""
    if argument != "levels":
        function = view.above if argument == "above" else view.below
        return [function(np.asarray(threshold)) for threshold in numbers or [field]]
    if numbers is not None:
        return view.quantiles(numbers)
    _check_levels(field)
    return [np.where(np.isnan(field), np.nan, view.quantile(field))]


def _stated(given: dict[str, ArrayInput]) -> dict[str, float]:
    """Single numbers go into the attributes. As coordinates they would keep results apart."""
    return {name: float(v) for name, v in given.items() if isinstance(v, int | float | np.number)}


def _labelled(
    values: Array,
    found: PointFields,
    argument: str,
    numbers: tuple[float, ...] | None,
    listed: bool,
) -> xr.DataArray:
    source, quantiles = found.source, argument == "levels"
    dims, coords = found.bound.dims, found.bound.frame.coordinates()
    attrs = field_attributes(source, _TITLES[argument], unit_power=int(quantiles), on_scale=True)
    if listed:
        dim = "quantile" if quantiles else "threshold"
        if dim in dims:
            raise ValueError(f"the forecast has a dimension {dim!r} already; rename it")
        dims = (dim, *dims)
        if numbers is not None:
            label = {"long_name": "quantile level", "units": "1"}
            if not quantiles:
                label = field_attributes(source, "threshold", on_scale=True)
                label = {k: label[k] for k in ("long_name", "units") if k in label}
            coords = coords.assign({dim: xr.Variable(dim, list(numbers), label)})
    elif numbers is not None:
        attrs["quantile" if quantiles else argument] = numbers[0]
    name = getattr(source, "name", None) if quantiles else "probability"
    return xr.DataArray(values, coords, dims, attrs=attrs).rename(name)
