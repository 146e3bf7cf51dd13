"""The user's forecasts, one variable at a time, each as labelled arrays and a blueprint."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice, warn
from fastuq._labels.arguments import as_data, joint_labels, pandas_labels
from fastuq._labels.attributes import fields_of
from fastuq._labels.roles import member_dims
from fastuq._labels.units import units_of
from fastuq._run.bind import MEMBER, ForecastArrays
from fastuq._scores.events import Events
from fastuq._scores.forecasts import Band, Blueprint, Forecast, Samples, variable_of
from fastuq._scores.forecasts.probabilities import Probabilities, is_probability
from fastuq._scores.forecasts.stored import from_dataset
from fastuq._scores.verbs.request import checked
from fastuq._verify.report import MODEL

Verified = Forecast | xr.DataArray | xr.Dataset
"""A forecast type; a point forecast; or a Dataset of intervals, parameters or point forecasts."""

_Name = TypeVar("_Name", bound=Hashable)
_PIECE = "piece"
AS_ISSUED = Blueprint(Samples, (("fair", False),))
"""Members that are themselves the distribution. A point forecast is one such member."""


class VariableInputs(NamedTuple):
    """The models of one variable and its observations. A lone forecast has the name None."""

    entries: dict[str | None, ForecastArrays]
    obs: object
    variable: Hashable = None
    """Its name among `variables`, by which options may be given."""
    variables: tuple[Hashable, ...] = ()
    source: str = ""
    """Where the observations are from."""


def inputs_by_variable(
    forecasts: Verified | Mapping[str, Verified], obs: object
) -> dict[str, VariableInputs]:
    """What is to be verified, by the prefix of its results: "t2m_", or "" for arrays."""
    named: Mapping[str | None, Verified] = {None: forecasts}  # type: ignore[dict-item]
    if isinstance(forecasts, Mapping) and not isinstance(forecasts, xr.Dataset):
        named = {str(name): forecast for name, forecast in forecasts.items()}
    if isinstance(forecasts, list):
        raise TypeError(
            "forecasts is a list; name the models in a dict, as {'old': ..., 'new': ...}"
        )
    if not named:
        raise ValueError("forecasts is empty; pass at least one")
    if obs is None:
        raise TypeError("obs must be an array of numbers, not None")
    models = {name: _by_variable(each, title_of(name), obs) for name, each in named.items()}
    _check_pandas_order(named, obs)
    if any(None in each for each in models.values()):
        entries = {name: _only(each, name) for name, each in models.items()}
        names = [entry.quantity.name for entry in entries.values()]
        if isinstance(obs, xr.Dataset) and len(observed := set(names) & set(obs.data_vars)) > 1:
            raise ValueError(
                f"the models forecast {' and '.join(sorted(map(str, observed)))}, which are "
                "different variables of the observations; if they are one quantity, select it"
            )
        return {"": VariableInputs(by_model(entries), obs, names[0], (names[0],))}
    if not (variables := shared_variables(list(models.values()))):
        held = "; ".join(f"{name} has {', '.join(map(str, each))}" for name, each in models.items())
        raise ValueError(f"the models share no variable ({held}); rename them")
    if len(variables) > 1 and not isinstance(obs, xr.Dataset):
        raise ValueError(f"the forecast has the variables {variables}, so obs must be a Dataset")
    return {
        f"{variable}_": VariableInputs(
            by_model({name: each[variable] for name, each in models.items()}),
            variable_of(obs, variable, "obs"),
            variable,
            tuple(variables),
        )
        for variable in variables
    }


def shared_variables(models: Sequence[Collection[_Name]]) -> list[_Name]:
    """The variables that every model has, with a warning if others are thus left out."""
    names = dict.fromkeys(name for each in models for name in each)
    shared = [name for name in names if all(name in each for each in models)]
    if shared and (others := [str(name) for name in names if name not in shared]):
        warn(f"the variable(s) {', '.join(others)} are left out, since one model lacks them")
    return shared


def title_of(model: str | None) -> str:
    """What messages call a model."""
    return "the forecast" if model is None else f"the model {model!r}"


def entry_of(forecast: Forecast | xr.DataArray, title: str) -> ForecastArrays:
    """A labelled forecast of one variable, or a DataArray as a point forecast."""
    if isinstance(forecast, xr.DataArray) and is_probability(forecast):
        forecast = Probabilities(forecast)
    if isinstance(forecast, Probabilities):
        # The array is to state its events itself, for `for_events`.
        values = forecast.values.assign_coords({forecast.dim: forecast._texts})
        values.attrs = {key: value for key, value in values.attrs.items() if key != "event"}
        return forecast._for_binding(title)._replace(arrays={"values": values})
    if isinstance(forecast, xr.DataArray):
        if found := member_dims(forecast):
            raise TypeError(
                f"{title} has members along {found[0]!r}; wrap it, as in Samples(members)"
            )
        _check_is_forecast(forecast, title)
        return ForecastArrays(
            title, AS_ISSUED, {"values": as_data(forecast, title)}, MEMBER, forecast
        )
    if isinstance(forecast, Band) and forecast.dim is None:
        return intervals_entry(xr.Dataset({"lower": forecast.lower, "upper": forecast.upper}))
    entry = checked(forecast, title)._for_binding(title)
    _check_is_forecast(entry.quantity, title)
    return entry


def for_events(
    given: VariableInputs, events: Events | None
) -> tuple[VariableInputs, Events | None]:
    """The forecasts of probabilities cut down to `events`, which by default are the first one's."""
    entries = dict(given.entries)
    quantities = [*(entry.quantity for entry in entries.values()), given.obs]
    units = next(filter(None, (units_of(x) for x in quantities if hasattr(x, "attrs"))), None)
    for name, entry in given.entries.items():
        if entry.blueprint and entry.blueprint.type is Probabilities:
            stated = cast(
                Probabilities[xr.DataArray], entry.blueprint.build([entry.arrays["values"]])
            )
            events = events or replace(stated.events, listed=len(stated.events) > 1)
            entries[name] = stated.at(events, units)._for_binding(entry.title)
    return given._replace(entries=entries), events


def _check_is_forecast(quantity: xr.DataArray, title: str) -> None:
    """Fields of scores and of uncertainty have the forecast's units, but name their rule."""
    if "rule" in quantity.attrs:
        metric = advice("the metric 'uncertainty'", "--metric uncertainty")
        raise ValueError(
            f"{title} is a field of scores or of uncertainty ({quantity.name}), and no forecast; "
            f"verify the models themselves, with {metric} for the means of their uncertainty"
        )


def intervals_entry(data: xr.Dataset, prefix: str = "") -> ForecastArrays:
    """Intervals as `predict` gives them, with the alpha that they state."""
    arrays = {end: data[prefix + end] for end in ("lower", "upper")}
    stated = {**data.attrs, **arrays["lower"].attrs, **data.coords}.get("alpha")
    if stated is not None:  # As a label, it keeps other levels from being compared or merged.
        arrays = {end: array.assign_coords(alpha=stated) for end, array in arrays.items()}
        arrays["alpha"] = xr.DataArray(stated)
    quantity = arrays["lower"].copy(deep=False).rename(prefix.rstrip("_") or None)
    quantity.attrs.pop("long_name", None)
    return ForecastArrays("the intervals", None, arrays, _PIECE, quantity)


def interval_prefixes(data: xr.Dataset) -> list[str]:
    """ "" if the Dataset has `lower` and `upper`, "t2m_" if it has `t2m_lower` and `t2m_upper`."""
    ends = (
        str(name).removesuffix("lower") for name in data.data_vars if str(name).endswith("lower")
    )
    return [prefix for prefix in ends if f"{prefix}upper" in data.data_vars]


def by_model(entries: dict[str | None, ForecastArrays]) -> dict[str | None, ForecastArrays]:
    """The entries, or the models along a lone forecast's dimension `model`."""
    for name, entry in entries.items():
        frame = entry.frame()
        if MODEL not in frame.sizes or entry.own == MODEL:
            continue
        labels = frame.coords[MODEL].values if MODEL in frame.coords else range(frame.sizes[MODEL])
        if name is not None:
            raise ValueError(
                f"{title_of(name)} itself holds the models {', '.join(map(str, labels))}, along a "
                f"dimension {MODEL!r} or as files of the same cases; give each its own name"
            )
        if len(set(map(str, labels))) < len(labels):
            raise ValueError(f"two models have the same name, among {list(map(str, labels))}")
        return {str(label): _one_model(entry, at) for at, label in enumerate(labels)}
    return entries


def _one_model(entry: ForecastArrays, position: int) -> ForecastArrays:
    def part(array: xr.DataArray) -> xr.DataArray:
        return array.isel({MODEL: position}, drop=True, missing_dims="ignore")

    return entry._replace(arrays={name: part(array) for name, array in entry.arrays.items()})


def _by_variable(
    forecast: object, title: str, obs: object
) -> dict[Hashable | None, ForecastArrays]:
    """One model's entries by variable, or under None if it was not given as a Dataset."""
    if isinstance(forecast, xr.Dataset):
        if prefixes := interval_prefixes(forecast):
            return {
                prefix.rstrip("_") or None: intervals_entry(forecast, prefix) for prefix in prefixes
            }
        stored, fields = from_dataset(forecast), fields_of(forecast)
        if stored or not any(map(is_probability, fields.values())):
            return {name: entry_of(part, title) for name, part in (stored or fields).items()}
        forecast = Probabilities(forecast)
    if isinstance(forecast, xr.DataArray):
        return {None: entry_of(forecast, title)}
    if not isinstance(forecast, Band | Probabilities):
        forecast = checked(forecast, title)
    assert isinstance(forecast, Forecast)
    if forecast._variables is not None:
        return {name: entry_of(part, title) for name, part in forecast._variables.items()}
    entry = entry_of(forecast if forecast._labelled else _with_dims(forecast, obs), title)
    return {None: entry._replace(fair_is_stated=forecast._fair_is_stated)}


def _only(variables: Mapping[Hashable | None, ForecastArrays], model: str | None) -> ForecastArrays:
    if len(variables) > 1:
        raise ValueError(
            f"{title_of(model)} has the variables {list(variables)}, but another is one array; "
            "select that variable"
        )
    return next(iter(variables.values()))


def _with_dims(forecast: Forecast, obs: object) -> Forecast:
    """A forecast of plain arrays on the observations' dimensions, or on dim_0, dim_1 and so on."""
    points = [length for axis, length in enumerate(forecast._shape) if axis != forecast.dim]
    dims: list[Hashable] = [f"dim_{axis}" for axis in range(len(points))]
    coords = None
    if isinstance(obs, xr.DataArray) and obs.shape == tuple(points):
        dims, coords = list(obs.dims), obs.coords
    if forecast.dim is not None:
        dims.insert(forecast.dim, MEMBER)
    sizes = dict(zip(dims, forecast._shape, strict=True))
    first, *others = (_on_last_dims(array, sizes, "forecast") for array in forecast._arrays())
    first = xr.DataArray(first.variable.set_dims(sizes), coords)
    weights = (
        None if forecast.weights is None else _on_last_dims(forecast.weights, sizes, "weights")
    )
    own = None if forecast.dim is None else MEMBER
    return forecast._blueprint.build([first, *others], own, weights)


def _on_last_dims(values: Array, sizes: Mapping[Hashable, int], name: str) -> xr.DataArray:
    """A plain array that broadcasts with `sizes` as NumPy's do, without its axes of length 1."""
    shape = tuple(sizes.values())
    pairs = zip(values.shape[::-1], shape[::-1], strict=False)
    if values.ndim > len(shape) or any(own not in (1, full) for own, full in pairs):
        raise ValueError(f"{name} has shape {values.shape}, which does not broadcast to {shape}")
    array = xr.DataArray(values, dims=list(sizes)[len(sizes) - values.ndim :])
    return array.squeeze([dim for dim in array.dims if array.sizes[dim] != sizes[dim]])


def _check_pandas_order(forecasts: Mapping[str | None, Verified], obs: object) -> None:
    labels = pandas_labels(obs, (), "obs")
    for name, forecast in forecasts.items():
        if isinstance(forecast, Forecast):
            labels = joint_labels(forecast._pandas, labels, title_of(name))
