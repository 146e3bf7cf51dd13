"""quantile and probability."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypedDict, Unpack, cast, overload

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._base.parameters import Context
from fastuq._labels.arguments import ArrayInput, PlainInput, WeightsInput, is_labelled, is_lazy
from fastuq._labels.attributes import dataset_attributes, field_attributes
from fastuq._labels.quantity_table import refuse_directions
from fastuq._labels.units import units_of
from fastuq._run.truth import variable_of
from fastuq._scores.compute.call import Inputs
from fastuq._scores.compute.limits import Comparison
from fastuq._scores.compute.view import View, wide
from fastuq._scores.events import (
    THRESHOLD,
    Condition,
    Event,
    Events,
    EventsInput,
    PlacedEvents,
    between,
    for_variable,
    is_list,
    row_shape,
)
from fastuq._scores.forecasts import Forecast
from fastuq._scores.forecasts.event_probabilities import probability_attributes
from fastuq._scores.levels import as_decimals, check_levels, level_dims
from fastuq._scores.verbs.measure import PointFields, on_views
from fastuq._scores.verbs.public import VerbResult
from fastuq._scores.verbs.request import LEVELS, PAST, Request, models_request, sizes_of

_TITLES = {
    "event": "probability",
    "above": "probability of higher values",
    "below": "probability of lower values",
}
_COMPARISONS: dict[str, Comparison] = {"event": ">", "above": ">", "below": "<"}
_SCRATCH_BYTES = 24


class _Mixing(TypedDict, total=False):
    """The keyword arguments that the two verbs share, for their overloads."""

    dim: Hashable | None
    weights: WeightsInput
    threads: int | None


class _Asked(_Mixing, total=False):
    event: EventsInput | None
    above: EventsInput | None
    below: EventsInput | None
    climatology: xr.DataArray | xr.Dataset | None


@overload
def quantile(
    forecast: Forecast[xr.Dataset], levels: ArrayInput, **options: Unpack[_Mixing]
) -> xr.Dataset: ...
@overload
def quantile(
    forecast: Forecast[xr.DataArray], levels: ArrayInput, **options: Unpack[_Mixing]
) -> xr.DataArray: ...
@overload
def quantile(
    forecast: Forecast[PlainInput], levels: PlainInput, **options: Unpack[_Mixing]
) -> Array: ...
@overload
def quantile(
    forecast: Forecast[object] | Sequence[Forecast], levels: ArrayInput, **options: Unpack[_Mixing]
) -> Any: ...
def quantile(
    forecast: Forecast | Sequence[Forecast],
    levels: ArrayInput,
    *,
    dim: Hashable | None = None,
    weights: WeightsInput = None,
    threads: int | None = None,
) -> VerbResult:
    """The forecast's quantiles at every point, in its units.

    `Samples` are interpolated linearly, as by `numpy.quantile`. `Quantiles` are interpolated
    between their levels, and their outermost segments go on beyond them.

    Args:
        forecast: Any forecast type that has a distribution, or a list of models, which stands for
            their mixture. Ensembles are then pooled, with each model's weight shared among its
            members. A model that is missing at a point is left out there.
        levels: Probabilities from 0 to 1. A list adds a first dimension `quantile`. A DataArray, or
            an array of two or more axes, gives each point its own level.
        dim, weights: The dimension of the models to mix, and their weights, as for `decompose`.
        threads: As for `score`.

    Returns:
        NumPy for NumPy and xarray for xarray, lazy if an input is. It is NaN where the forecast is
        missing, and with a warning where it is invalid.
    """
    answer = functools.partial(_quantiles, levels, threads)
    return _for_each_variable(answer, models_request(forecast, dim, weights, ()), "quantile")


@overload
def probability(forecast: Forecast[xr.Dataset], **options: Unpack[_Asked]) -> xr.Dataset: ...
@overload
def probability(forecast: Forecast[xr.DataArray], **options: Unpack[_Asked]) -> xr.DataArray: ...
@overload
def probability(forecast: Forecast[PlainInput], **options: Unpack[_Asked]) -> Array: ...
@overload
def probability(
    forecast: Forecast[object] | Sequence[Forecast], **options: Unpack[_Asked]
) -> Any: ...
def probability(
    forecast: Forecast | Sequence[Forecast],
    *,
    event: EventsInput | None = None,
    above: EventsInput | None = None,
    below: EventsInput | None = None,
    climatology: xr.DataArray | xr.Dataset | None = None,
    dim: Hashable | None = None,
    weights: WeightsInput = None,
    threads: int | None = None,
) -> VerbResult:
    """The probability of an event at every point, such as that of frost or of 10 mm of rain.

    For `Samples` it is the share of the members. For `Quantiles` it is read from the curve that
    `quantile` follows. A member, quantile or point mass is on a threshold if it is within 3e-7 of
    the threshold's size (1e-12 in float64), so that rounding does not decide an event. The size of
    a temperature is counted from absolute zero, and that of packed values includes their offset.

    Args:
        forecast: As for `quantile`.
        event: One of these, or a list of them, which adds a first dimension `threshold`.

            - A number in the forecast's units, for the values strictly above it. One that is not
              plausible for the quantity, such as a metre of rain or 0 K, needs its units.
            - Text with an optional comparison and units: "1mm", "<0 degC", ">=1mm and <10mm".
            - A level of the climate, such as ">p90". "terciles" is "<p33.3" and ">p66.7", and
              "quartiles", "quintiles" and "deciles" are alike.
            - A field, which is matched by label, and by the valid time if it varies by date,
              `dayofyear`, `month` or `hour`. Without labels, an array of one axis is a list,
              unless it has the very shape of the forecast's points.

            A mapping or a Dataset gives each variable its own events. If no key of a mapping is a
            variable, its keys are the events' labels.
        above, below: The same, with > or < as the comparison. Both together give the probability
            between them, and then at most one may be a list.
        climatology: For levels of the climate. Either its quantiles, along a dimension `quantile`
            or `percentile`, or past observations. Of those, up to 60 from other years are used,
            within 15 days of the valid date and at its time of day.
        dim, weights, threads: As for `quantile`.

    Returns:
        As for `quantile`. A labelled result states its events, so that `Probabilities` can take it.
        Where the variables of a Dataset have different lists, the dimensions are `tp_threshold` and
        so on.
    """
    named = (("event", event), ("above", above), ("below", below))
    given = {name: value for name, value in named if value is not None}
    if not given:
        raise TypeError("give a threshold, as in probability(forecast, event='>=1mm') or below=0")
    if "event" in given and len(given) > 1:
        raise TypeError("give either event, or above and below")
    answer = functools.partial(_probabilities, given, climatology, threads)
    return _for_each_variable(answer, models_request(forecast, dim, weights, ()), THRESHOLD)


def _for_each_variable(
    answer: Callable[[Request], VerbResult], request: Request, dim: str
) -> VerbResult:
    """`dim` is the dimension that a list adds. Variables share it if they agree on its labels."""
    if (requests := request.by_variable()) is None:
        return answer(request.narrowed())
    fields = {name: cast(xr.DataArray, answer(one)) for name, one in requests.items()}
    labels = {name: field[dim].variable for name, field in fields.items() if dim in field.dims}
    meanings = {
        (*own.values, *map(own.attrs.get, ("comparison", "events"))) for own in labels.values()
    }
    if len(meanings) > 1:
        fields |= {name: fields[name].rename({dim: f"{name}_{dim}"}) for name in labels}
    elif len({units_of(own) for own in labels.values()}) > 1:
        for name, own in labels.items():  # The same numbers are in each variable's own units.
            fields[name].attrs["threshold_units"] = own.attrs.pop("units", "")
    return xr.Dataset(fields, attrs=dataset_attributes())


def _quantiles(levels: object, threads: int | None, request: Request) -> VerbResult:
    levels = variable_of(levels, request.variable, LEVELS, request.variables)
    levels = levels.to_numpy() if isinstance(levels, pd.Series) else levels
    listed = is_list(levels)
    entries = list(cast("Sequence[ArrayLike]", levels if listed else [levels]))
    if not entries:
        raise ValueError("levels is empty")
    numbers = None
    if not any(np.ndim(entry) or is_labelled(entry) or is_lazy(entry) for entry in entries):
        numbers = as_decimals(np.array(entries))
        if np.isnan(numbers).any():
            raise ValueError("levels must be numbers, not NaN")
        check_levels(numbers)
    else:
        titles = (f"{LEVELS}[{at}]" if listed else LEVELS for at in range(len(entries)))
        request = request._replace(extras=dict(zip(titles, entries, strict=True)))
    refuse_directions(request.quantity())
    work = functools.partial(_block_quantiles, numbers)
    found = on_views(work, request, threads, _SCRATCH_BYTES)
    attrs = field_attributes(found.source, "quantile", on_scale=True)
    labels = None
    if numbers is not None and listed:
        labels = xr.Variable("quantile", numbers, {"long_name": "quantile level", "units": "1"})
    elif numbers is not None:
        attrs["quantile"] = float(numbers[0])
    name = getattr(found.source, "name", None)
    return _result(found, "quantile" if listed else None, labels, attrs, name)


def _block_quantiles(
    numbers: Array | None, view: View, inputs: Inputs, context: Context
) -> Sequence[Array]:
    if numbers is not None:
        found = list(view.quantiles(numbers.tolist()))
    else:
        found = []
        for levels in (wide(extra[..., 0, 0, 0]) for extra in inputs.extras):
            check_levels(levels)
            found.append(np.where(np.isnan(levels), np.nan, view.quantile(levels)))
    return [np.asarray(field, inputs.dtype) for field in found]


def _probabilities(
    given: dict[str, EventsInput], climatology: object, threads: int | None, request: Request
) -> VerbResult:
    own = {
        name: for_variable(value, request.variable, request.variables)
        for name, value in given.items()
    }
    events, *upper = [_parsed(request, name, value) for name, value in own.items()]
    if upper:
        if events.listed and upper[0].listed:
            raise ValueError("above and below are both lists; give one as a single threshold")
        ranges = tuple(between(low, high) for low in events.items for high in upper[0].items)
        events = Events(ranges, events.listed or upper[0].listed)
    climate = _climate(climatology, request) if events.levels else None
    is_past = climate is not None and not level_dims(climate)
    placed, fields = events.placed(request.quantity(), None if is_past else climate)
    extras = {**fields, PAST: climate} if is_past else fields
    work = functools.partial(_block_chances, placed, tuple(extras))
    scratch = _scratch_bytes(request, len(events), bool(extras))
    found = on_views(work, request._replace(extras=extras), threads, scratch)
    if not found.bound.labelled:
        return _result(found, THRESHOLD if events.listed else None)
    title = "probability of a range" if upper else _TITLES[next(iter(given))]
    attrs, units = probability_attributes(found.source, title), units_of(found.source)
    # Single thresholds go into the attributes. As coordinates they would keep results apart.
    for name, value in own.items():
        if name != "event" and isinstance(value, int | float | np.number):
            attrs[name] = float(value)
    if not events.listed:
        attrs["event"] = events.texts(units)[0]
        if "event" in given:
            attrs["long_name"] = f"{attrs['long_name']} {attrs['event']}"
        return _result(found, None, None, attrs, "probability")
    return _result(found, THRESHOLD, events.labels(units), attrs, "probability")


def _climate(given: object, request: Request) -> xr.DataArray:
    """The quantiles or the past observations of one variable."""
    if isinstance(given, xr.Dataset) and (name := f"{request.variable}_quantile") in given:
        return given[name]  # The variable's own name is that of its mean.
    climate = for_variable(given, request.variable, request.variables)
    if isinstance(climate, xr.DataArray):
        return climate
    raise ValueError(
        "a level of the climate needs its quantiles or past observations; give them as "
        + advice("a DataArray or a Dataset, with climatology=", "--climatology FILE")
    )


def _scratch_bytes(request: Request, events: int, has_fields: bool) -> int:
    """For each input value. It is 0 if compiled code can take the whole arrays at once."""
    first = request.forecasts[0]
    compiled = all(each._blueprint.view_type.COMPILED_CHANCES for each in request.forecasts)
    if compiled and not (has_fields or request.listed or request.dim is not None):
        return 0
    members = sizes_of(first).get(first.dim, 1)
    return _SCRATCH_BYTES * events // max(members, 1) + (1 if compiled else _SCRATCH_BYTES)


def _parsed(request: Request, argument: str, value: object) -> Events:
    """The events of one argument. A field given as `above` or `below` keeps all its dimensions."""
    forecast, comparison = request.forecasts[0], _COMPARISONS[argument]
    model = None if request.dim is None else forecast._resolve(request.dim)
    points = tuple(n for dim, n in sizes_of(forecast).items() if dim not in (forecast.dim, model))
    is_one_each = row_shape(value) == points
    if is_one_each and forecast._labelled:
        raise ValueError(
            f"{argument} has {points[0]} entries and no labels, and could be a list or one "
            "threshold for each point; pass a list or a DataArray"
        )
    if is_one_each or (argument != "event" and isinstance(value, xr.DataArray)):
        return Events((Event((Condition(comparison, value),)),), listed=False)  # type: ignore[arg-type]
    return Events.parse(value, comparison)


def _block_chances(
    placed: PlacedEvents, titles: Sequence[str], view: View, inputs: Inputs, context: Context
) -> Array:
    extras = dict(zip(titles, inputs.extras, strict=True))
    past = extras.pop(PAST)[..., 0, :, 0] if PAST in extras else None
    events = placed.in_block({title: extra[..., 0, 0, 0] for title, extra in extras.items()}, past)
    return events.chances(view, inputs.dtype)


def _result(
    found: PointFields,
    dim: str | None,
    labels: xr.Variable | None = None,
    attrs: dict[str, object] | None = None,
    name: Hashable = None,
) -> VerbResult:
    """The fields along a first dimension `dim`, or the only one if that is None."""
    fields, bound = found.fields, found.bound
    values = fields[0] if dim is None else _stacked(fields)
    if not bound.labelled:
        return values[()]
    if dim in bound.dims:
        raise ValueError(f"the forecast has a dimension {dim!r} already; rename it")
    coords = bound.frame.coordinates()
    coords = coords if labels is None else coords.assign({dim: labels})
    dims = bound.dims if dim is None else (dim, *bound.dims)
    return xr.DataArray(values, coords, dims, attrs=attrs).rename(name)


def _stacked(fields: Sequence[Array]) -> Array:
    if not is_lazy(fields[0]):
        return np.asarray(fields)  # The rows of one array are not copied.
    import dask.array as da

    return da.stack(fields)
