"""The user's forecasts, one variable at a time, each as the labelled arrays that `bind` takes."""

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
from fastuq._run.truth import truth_in
from fastuq._scores.events import Events
from fastuq._scores.forecasts import Band, Forecast
from fastuq._scores.forecasts.probabilities import Probabilities, is_probability
from fastuq._scores.forecasts.stored import from_dataset
from fastuq._scores.verbs.request import checked
from fastuq._verify.cases import AS_ISSUED
from fastuq._verify.report import MODEL

Verified = Forecast | xr.DataArray | xr.Dataset
"""A forecast type; a point forecast; or a Dataset of intervals, parameters or point forecasts."""

_Name = TypeVar("_Name", bound=Hashable)


class VariableInputs(NamedTuple):
    """The models of one variable and its observations. A lone forecast has the name None."""

    models: dict[str | None, ForecastArrays]
    obs: object
    variable: Hashable
    """Its name among `variables`, by which options may be given."""
    variables: tuple[Hashable, ...]
    source: str = ""
    """Where the observations are from, and how their places met the forecast's."""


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
    labels = pandas_labels(obs, (), "obs")
    for name, forecast in named.items():
        if isinstance(forecast, Forecast):
            labels = joint_labels(forecast._pandas, labels, title_of(name))
    if any(None in each for each in models.values()):
        entries = {name: _only(each, name) for name, each in models.items()}
        names = [quantity_of(entry).name for entry in entries.values()]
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
            truth_in(obs, variable, variables),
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


def quantity_of(entry: ForecastArrays) -> xr.DataArray:
    """An array with the name and the units of what is forecast. Every entry here has labels."""
    return cast(xr.DataArray, entry.quantity)


def entry_of(forecast: Forecast | xr.DataArray, title: str) -> ForecastArrays:
    """A labelled forecast of one variable, or a DataArray as a point forecast."""
    if isinstance(forecast, xr.DataArray) and is_probability(forecast):
        forecast = Probabilities(forecast)
    if isinstance(forecast, Probabilities):
        # The array is to state its events itself, for `for_events`.
        values = forecast.values.assign_coords({forecast.dim: forecast._texts})
        values.attrs = {key: value for key, value in values.attrs.items() if key != "event"}
        return forecast._for_binding(title)._replace(arrays={"values": values})
    if isinstance(forecast, Band) and forecast.dim is None:
        return intervals_in(xr.Dataset({"lower": forecast.lower, "upper": forecast.upper}))[None]
    if not isinstance(forecast, xr.DataArray):
        entry = checked(forecast, title)._for_binding(title)
    elif found := member_dims(forecast):
        raise TypeError(f"{title} has members along {found[0]!r}; wrap it, as in Samples(members)")
    else:
        arrays = {"values": as_data(forecast, title)}
        entry = ForecastArrays(title, AS_ISSUED, arrays, MEMBER, forecast)
    if "rule" in quantity_of(entry).attrs:
        metric = advice("the metric 'uncertainty'", "--metric uncertainty")
        raise ValueError(
            f"{title} is a field of scores or of uncertainty ({quantity_of(entry).name}), and no "
            f"forecast; verify the models themselves, with {metric} for the means of their "
            "uncertainty"
        )
    return entry


def for_events(
    given: VariableInputs, events: Events | None
) -> tuple[VariableInputs, Events | None]:
    """The forecasts of probabilities cut down to `events`, which by default are the first one's."""
    entries = dict(given.models)
    quantities = [*(quantity_of(entry) for entry in entries.values()), given.obs]
    units = next(filter(None, (units_of(x) for x in quantities if hasattr(x, "attrs"))), None)
    for name, entry in given.models.items():
        if entry.blueprint and entry.blueprint.type is Probabilities:
            stated = cast(
                Probabilities[xr.DataArray], entry.blueprint.build([entry.arrays["values"]])
            )
            events = events or replace(stated.events, listed=len(stated.events) > 1)
            entries[name] = stated.at(events, units)._for_binding(entry.title)
    return given._replace(models=entries), events


def intervals_in(data: xr.Dataset) -> dict[str | None, ForecastArrays]:
    """Intervals as `predict` gives them: `t2m_lower` and `t2m_upper` by the variable's name, and
    plain `lower` and `upper` under None."""
    found: dict[str | None, ForecastArrays] = {}
    for name in map(str, data.data_vars):
        prefix = name.removesuffix("lower")
        if prefix == name or f"{prefix}upper" not in data.data_vars:
            continue
        arrays = {end: data[prefix + end] for end in ("lower", "upper")}
        alpha = {**data.attrs, **arrays["lower"].attrs, **data.coords}.get("alpha")
        if alpha is not None:  # As a label, it keeps other levels from being compared or merged.
            arrays = {end: array.assign_coords(alpha=alpha) for end, array in arrays.items()}
            arrays["alpha"] = xr.DataArray(alpha)
        variable = prefix.rstrip("_") or None
        quantity = arrays["lower"].copy(deep=False).rename(variable)
        quantity.attrs.pop("long_name", None)
        found[variable] = ForecastArrays("the intervals", None, arrays, "piece", quantity)
    return found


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


def _one_model(entry: ForecastArrays, at: int) -> ForecastArrays:
    arrays = cast(Mapping[str, xr.DataArray], entry.arrays)
    own = {key: x.isel({MODEL: at}, drop=True, missing_dims="ignore") for key, x in arrays.items()}
    return entry._replace(arrays=own)


def _by_variable(
    forecast: object, title: str, obs: object
) -> dict[Hashable | None, ForecastArrays]:
    """One model's entries by variable, or under None if it was not given as a Dataset."""
    if isinstance(forecast, xr.Dataset):
        if intervals := intervals_in(forecast):
            return dict(intervals.items())
        stored, fields = from_dataset(forecast), fields_of(forecast)
        if stored or not any(map(is_probability, fields.values())):
            return {name: entry_of(part, title) for name, part in (stored or fields).items()}
        forecast = Probabilities(forecast)
    if isinstance(forecast, xr.DataArray):
        return {None: entry_of(forecast, title)}
    forecast = forecast if isinstance(forecast, Band | Probabilities) else checked(forecast, title)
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

    def labelled(values: Array) -> xr.DataArray:
        """On the last dimensions, as NumPy broadcasts, less those along which it is repeated."""
        array = xr.DataArray(values, dims=dims[len(dims) - values.ndim :])
        return array.squeeze([dim for dim in array.dims if array.sizes[dim] != sizes[dim]])

    first, *others = map(labelled, forecast._arrays())
    first = xr.DataArray(first.variable.set_dims(sizes), coords)
    weights = None if forecast.weights is None else labelled(forecast.weights)
    own = None if forecast.dim is None else MEMBER
    return forecast._blueprint.build([first, *others], own, weights)
