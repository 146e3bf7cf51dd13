"""Each variable's models: as labelled arrays, on the cases that they share, on equal terms."""

from __future__ import annotations

import functools
import hashlib
import math
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._labels.arguments import PandasLabels, as_data, joint_labels, pandas_labels
from fastuq._labels.attributes import fields_of
from fastuq._labels.case_dates import fitted_cases, refuse_fitted_cases
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.matcher import OBSERVED, SHARED_CASES, Matcher
from fastuq._labels.quantity_table import refuse_directions
from fastuq._labels.roles import GEOGRAPHIC_ROLES, TIME_ROLES, is_station_dim, member_dims, role
from fastuq._labels.times import time_names
from fastuq._labels.units import units_of
from fastuq._run.bind import MEMBER, BoundForecast, ForecastArrays, bind
from fastuq._run.date_parts import DATE_PARTS
from fastuq._run.job import Input, Operand
from fastuq._run.planning import refuse_empty
from fastuq._run.truth import shared_variables, truth_in, variable_of
from fastuq._scores.events import Events
from fastuq._scores.forecasts import Band, Blueprint, Forecast, Samples
from fastuq._scores.forecasts.event_probabilities import Probabilities, is_probability
from fastuq._scores.forecasts.stored import from_dataset
from fastuq._scores.verbs.request import checked
from fastuq._verify.cases import AS_ISSUED, VerifiedModel, has_level
from fastuq._verify.report import MODEL

Verified = Forecast | xr.DataArray | xr.Dataset
"""A forecast type; a point forecast; or a Dataset of intervals, parameters or point forecasts."""

OBS = "obs"


class VariableInputs(NamedTuple):
    """The models of one variable and its observations. A lone forecast has the name None."""

    models: dict[str | None, ForecastArrays]
    obs: object
    variable: Hashable
    """Its name among `variables`, by which options may be given."""
    variables: tuple[Hashable, ...]
    source: str = ""
    """Where the observations are from, and how their places met the forecast's."""
    pandas: PandasLabels = ()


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
    labels: PandasLabels = ()
    for name, forecast in named.items():
        if isinstance(forecast, Forecast):
            labels = joint_labels(forecast._pandas, labels, title_of(name))
    labels = pandas_labels(obs, labels, "obs")
    if any(None in each for each in models.values()):
        for name, each in models.items():
            if len(each) > 1:
                raise ValueError(
                    f"{title_of(name)} has the variables {list(each)}, but another is one array; "
                    "select that variable"
                )
        entries = {name: next(iter(each.values())) for name, each in models.items()}
        names = [quantity_of(entry).name for entry in entries.values()]
        if isinstance(obs, xr.Dataset) and len(observed := set(names) & set(obs.data_vars)) > 1:
            raise ValueError(
                f"the models forecast {' and '.join(sorted(map(str, observed)))}, which are "
                "different variables of the observations; if they are one quantity, select it"
            )
        return {"": VariableInputs(by_model(entries), obs, names[0], (names[0],), pandas=labels)}
    if not (variables := shared_variables(list(models.values()))):
        held = "; ".join(f"{name} has {', '.join(map(str, each))}" for name, each in models.items())
        raise ValueError(f"the models share no variable ({held}); rename them")
    if len(variables) > 1 and not isinstance(obs, xr.Dataset):
        raise ValueError(f"the forecast has the variables {variables}, so obs must be a Dataset")
    every = tuple(dict.fromkeys(name for each in models.values() for name in each))
    return {
        f"{variable}_": VariableInputs(
            by_model({name: each[variable] for name, each in models.items()}),
            truth_in(obs, variable, every),
            variable,
            every,
        )
        for variable in variables
    }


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
        arrays, entries = cast(Mapping[str, xr.DataArray], entry.arrays).items(), {}
        for at, label in enumerate(labels):
            own = {key: x.isel({MODEL: at}, drop=True, missing_dims="ignore") for key, x in arrays}
            entries[str(label)] = entry._replace(arrays=own)
    return entries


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
    entry = entry_of(
        forecast if forecast._labelled else _with_dims(forecast, truth_in(obs, None)), title
    )
    return {None: entry._replace(fair_is_stated=forecast._fair_is_stated)}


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


class Matched:
    """The inputs of one variable by key, on the points of `frame`. Nothing is read."""

    def __init__(self, given: VariableInputs) -> None:
        entries = [entry._replace(title=title_of(name)) for name, entry in given.models.items()]
        for entry in entries:
            refuse_empty(entry.title, quantity_of(entry).sizes)
            _check_alpha(entries[0], entry)
        self.given, self.bound = given, bind(entries, others=SHARED_CASES)
        self.frame, self.quantity = self.bound.frame, quantity_of(entries[self.bound.leader])
        self.bound.broadcasts = not self.frame.coords
        self.bound.pandas = given.pandas if self.bound.broadcasts else ()
        self.inputs: dict[str, Operand] = {}
        self.unshared = 0
        """Cases of another model that have no label among the points."""
        self.models = [self._add_model(*each) for each in enumerate(self.bound.forecasts)]
        self.inputs[OBS] = self.bound.observed(given.obs)
        assert self.bound.obs_array is not None
        self.obs = self.bound.obs_array
        self.units = units_of(self.quantity) or units_of(self.obs)
        self.fingerprints: dict[str, str] = {}
        """For the user's arrays by title, a text that is equal for equal ones."""
        refuse_directions(self.quantity, self.obs)

    def _add_model(self, number: int, model: BoundForecast) -> VerifiedModel:
        entry, blueprint = model.given, model.given.blueprint
        if model.matcher is not None:
            self._count_unshared(model.matcher, entry.title)
        keys = {name: f"{number}.{name}" for name in model.inputs}
        self.inputs |= {keys[name]: array for name, array in model.inputs.items()}
        is_ensemble = blueprint and blueprint.type is Samples and "weights" not in keys
        members = model.whole.sizes.get(entry.own, 1) if is_ensemble else 0
        blueprint = AS_ISSUED if members == 1 else blueprint
        own = entry.own is not None
        found = VerifiedModel(entry.title, blueprint, keys, own, members, entry.fair_is_stated)
        # Members are fair by default unless they are labelled as quantiles.
        has_draws = found.is_ensemble and (bool(found.fair) or entry.fair_is_stated)
        return found._replace(has_draws=has_draws)

    def _count_unshared(self, matcher: Matcher, title: str) -> None:
        gaps, theirs = matcher.apply(xr.Variable((), 0.0)).gaps, matcher.source.sizes
        absent = functools.reduce(operator.or_, gaps, xr.Variable((), False))
        if absent.all():
            raise ValueError(
                f"{title} and {self.bound.title} have no case in common: on "
                f"{describe_sizes(theirs)} and {describe_sizes(self.frame.sizes)}, "
                "they share no init time, no lead time, no vertical level or no station"
            )
        if len(theirs) == len(self.frame.sizes):
            shared = round(math.prod(self.frame.sizes.values()) * (1 - float(absent.mean())))
            self.unshared = max(self.unshared, math.prod(theirs.values()) - shared)

    def refuse_fitted_cases(self, verified: Array) -> None:
        """Raise if a model is a prediction whose fit has seen a date of the `verified` points."""
        for model in self.bound.forecasts:
            entry, matcher = model.given, model.matcher
            field = cast(xr.DataArray, max(entry.arrays.values(), key=np.ndim))
            if (seen := fitted_cases(field)) is None:
                continue
            numbers = seen.copy(data=np.arange(float(seen.size)).reshape(seen.shape))
            placed = self.bound.laid_out(matcher.apply(numbers).take() if matcher else numbers)
            used = seen.copy(data=np.isin(numbers, np.where(verified, placed, np.nan)))
            if used.any():
                dates = {dim: used.any(set(used.dims) - {dim}) for dim in used.dims}
                refuse_fitted_cases(field.isel(dates), entry.title)

    def field(self, value: object, title: str) -> xr.DataArray:
        """One of the user's arrays on its own labels. Its fingerprint is kept, for merging."""
        value = variable_of(value, self.given.variable, title, self.given.variables)
        field = self.bound.as_field(value, title)
        self.fingerprints[title] = _fingerprint(field)
        return field

    def values(self, value: object, title: str) -> xr.Variable:
        """The same in memory, on the dimensions of the points along which it varies."""
        field = self.field(value, title)
        placed = self.bound.extra(field.copy(deep=False, data=field.values), title)
        assert isinstance(placed, Input)
        found = placed.selection.take()
        return xr.Variable(found.dims, found.values)

    def with_observed_labels(self) -> Frame:
        """The points, with what only the observations say of the stations, as their height."""
        theirs, frame = Frame.of(self.obs), Frame.of(self.frame)
        stations = {dim for dim in theirs.sizes if is_station_dim(theirs, dim)}
        known = {
            *TIME_ROLES,
            "window",
            *GEOGRAPHIC_ROLES & set(map(role, frame.coords, frame.coords.values())),
        }
        labels = {
            name: label
            for name, label in theirs.coords.items()
            if stations & set(label.dims) and name not in (*frame.coords, *theirs.sizes)
            if role(name, label) not in known
        }
        if labels:
            matcher = Matcher(self.obs, Frame.of(frame), OBSERVED, (OBS, self.bound.title))
            matcher.run()
        for name, label in labels.items():
            placed = matcher.apply(label.to_base_variable())
            dims = set(matcher.apply(label, masked=False).sizes)
            placed.gaps = [gap for gap in placed.gaps if set(gap.dims) <= dims]
            frame.coords[name] = placed.take()
        return frame


def is_stated(labels: Array) -> Array:
    """Which labels are neither missing nor empty text."""
    return pd.notna(labels) & (labels != "" if labels.dtype.kind in "OU" else True)


def _fingerprint(field: xr.DataArray) -> str:
    """A digest of the values and their labels, unless each month's run may have its own.

    A climatology may be larger than memory, so its values count on its first day only.
    """
    names = time_names(field)
    if any(field[name].ndim for name in (names.start, names.valid) if name is not None):
        return "values that vary in time"
    dims = sorted(field.dims, key=str)
    sample = field.variable.isel(dict.fromkeys(DATE_PARTS, slice(1)), missing_dims="ignore")
    labels = (field.coords.variables[dim].values for dim in dims if dim in field.coords)
    digest = hashlib.sha256()
    for values in (sample.transpose(*dims).values, *labels):
        if values.dtype == np.uint8:
            digest.update(values.tobytes())
        elif values.dtype.kind in "fiub":
            # A NaN has many bit patterns. fmin turns each into infinity.
            digest.update(np.fmin(values, np.inf, dtype=np.float32, order="C").tobytes())
        else:
            digest.update("\0".join(map(str, values.flat)).encode())
    return f"values {digest.hexdigest()[:16]}"


def _check_alpha(first: ForecastArrays, entry: ForecastArrays) -> None:
    """Dimensions of levels are matched by label, like leads. A single level must be shared."""
    ours, theirs = (each.arrays.get("alpha") for each in (first, entry))
    if ours is None or theirs is None or (ours.ndim and theirs.ndim):
        return
    if not np.allclose(ours, theirs, rtol=1e-6):
        raise ValueError(
            f"{first.title} has intervals for alpha {np.asarray(ours)} and {entry.title} for "
            f"{np.asarray(theirs)}, whose scores do not compare; verify one level at a time"
        )


def on_equal_terms(
    models: Sequence[VerifiedModel], *, with_climatology: bool
) -> list[VerifiedModel]:
    """The models as they are to be scored.

    The fair estimator scores an ensemble as if it had endless members, which flatters it beside a
    forecast that is scored as issued. So an ensemble whose `fair` was not stated is only as fair
    as the least fair of the models.

    The quantile score at a few levels is not the CRPS. So if some forecasts are `Quantiles`, every
    forecast is reduced to its quantiles at the levels that those share.

    Climatology's absolute error is that of its median, so beside it every model's is.
    """
    models = [model._replace(by_median=with_climatology) for model in models]
    least = Blueprint(Samples, (("fair", min(model.fair for model in models)),))
    models = [
        model._replace(blueprint=least) if model.fair and not model.fair_is_stated else model
        for model in models
    ]
    stated = {model.title: model.own_levels for model in models if model.own_levels}
    if not stated or not (len(models) > 1 or with_climatology):
        return models
    levels = _shared_levels(stated, inner_only=with_climatology or len(stated) < len(models))
    issued = next(model.blueprint for model in models if model.blueprint and model.own_levels)
    bounds = tuple(setting for setting in issued.settings if setting[0] != "levels")
    return [model._replace(levels=levels, tail_bounds=bounds) for model in models]


def _shared_levels(stated: Mapping[str, Sequence[float]], *, inner_only: bool) -> tuple[float, ...]:
    """`inner_only` leaves out 0 and 1, where the quantiles of a distribution may be infinite."""
    first, *others = stated.values()
    shared = [
        level
        for level in sorted(first)
        if all(has_level(each, level) for each in others) and (0 < level < 1 or not inner_only)
    ]
    if not shared:
        held = "; ".join(f"{title} has {list(levels)}" for title, levels in stated.items())
        raise ValueError(
            f"the models share no quantile level between 0 and 1 ({held}), so their scores do not "
            "compare; take them at the same levels with fastuq.quantile, or verify each alone"
        )
    return tuple(shared)
