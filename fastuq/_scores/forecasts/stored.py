"""Forecasts as Datasets of their parameters, which say in their attributes how to read them.

The forecast of `tp` has a variable for each parameter, such as `tp_mu`, with these attributes.
They are a stored format: add to them, and change none.

    forecast_of         tp
    forecast_parameter  mu, or weights for the weights of members
    forecast_type       JSON, the outermost type first: [{"kind": "Censored", "lower": 0.0},
                        {"kind": "Logistic"}]. An infinite bound is left out.
    forecast_dim        the dimension of members or terms, if there is one
"""

from __future__ import annotations

import json
import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import xarray as xr

from fastuq._base.messages import advice
from fastuq._labels.attributes import dataset_attributes, fields_of
from fastuq._labels.frame import WINDOW_LINK, window_link
from fastuq._run.truth import variable_of
from fastuq._scores.forecasts.forecast import Blueprint, Forecast, forecast_type
from fastuq._scores.forecasts.location_scale import Normal

_MARKS = ("forecast_of", "forecast_parameter", "forecast_type", "forecast_dim")


class StoredForecast(NamedTuple):
    """Where a Dataset keeps the forecast of one quantity."""

    name: str
    """The quantity's name."""
    blueprint: Blueprint
    variables: tuple[Hashable, ...]
    """The Dataset's variable for each of the blueprint's parameters."""
    dim: Hashable | None
    weights: Hashable | None
    """Its variable of member weights, if it has one."""

    def build(self, fields: Mapping[Hashable, xr.DataArray]) -> Forecast:
        """The forecast, from the Dataset or from any selection of its variables."""
        arrays = [fields[variable].copy(deep=False) for variable in self.variables]
        for array in arrays:
            array.name = self.name
            array.attrs = {key: value for key, value in array.attrs.items() if key not in _MARKS}
        weights = None if self.weights is None else fields[self.weights]
        return self.blueprint.build(arrays, self.dim, weights)


def to_dataset(forecast: Forecast, name: Hashable | None = None) -> xr.Dataset:
    """The parameters of a labelled forecast of `name`, by default its own. Lazy ones stay lazy."""
    if not forecast._labelled:
        raise TypeError("only a forecast of DataArrays or Datasets can become a Dataset")
    if getattr(forecast, "center", None) is not None:
        raise TypeError("a Band with a center cannot become a Dataset")
    if name is None and forecast._variables is None:
        name = forecast._quantity().name or "forecast"
    fields = {}
    for quantity, one in (forecast._variables or {name: forecast}).items():
        marks = {"forecast_of": str(quantity), "forecast_type": _as_text(one._blueprint)}
        if one.dim is not None:
            marks["forecast_dim"] = one.dim
        for parameter, data in one._named_arrays().items():
            if window_link(data) in data.coords:
                data = data.assign_attrs({WINDOW_LINK: window_link(data)})
            data = data.assign_attrs(marks, forecast_parameter=parameter)
            fields[f"{quantity}_{parameter}"] = data
    return xr.Dataset(fields, attrs=dataset_attributes())


def stored_forecasts(dataset: xr.Dataset) -> dict[str, StoredForecast]:
    """The forecasts that `to_dataset` wrote into a Dataset, by quantity. It reads no values."""
    found: dict[str, dict[str, Hashable]] = {}
    for variable, field in dataset.data_vars.items():
        if all(mark in field.attrs for mark in _MARKS[:3]):
            parameters = found.setdefault(field.attrs["forecast_of"], {})
            if parameters.setdefault(field.attrs["forecast_parameter"], variable) != variable:
                raise ValueError(
                    f"two variables, one of them {variable!r}, claim to be the parameter "
                    f"{field.attrs['forecast_parameter']} of {field.attrs['forecast_of']!r}"
                )
    return {name: _described(name, variables, dataset) for name, variables in found.items()}


def from_dataset(dataset: xr.Dataset) -> dict[str, Forecast]:
    """The inverse of `to_dataset`: a forecast for each quantity."""
    fields = fields_of(dataset)
    return {name: stored.build(fields) for name, stored in stored_forecasts(dataset).items()}


def _described(name: str, variables: dict[str, Hashable], dataset: xr.Dataset) -> StoredForecast:
    attrs = dataset[next(iter(variables.values()))].attrs
    if len({dataset[variable].attrs["forecast_type"] for variable in variables.values()}) > 1:
        raise ValueError(f"the parameters of {name!r} state different forecast types")
    blueprint = _from_text(attrs["forecast_type"], name)
    if lacking := [p.name for p in blueprint.parameters if p.name not in variables]:
        raise ValueError(
            f"{name!r} is a {blueprint.kind} forecast, but its parameter {lacking[0]} is not in "
            f"the data; it was written as {name}_{lacking[0]}"
            + advice("", f". In a whole file, --var {name} takes all the parameters")
        )
    own = tuple(variables[parameter.name] for parameter in blueprint.parameters)
    return StoredForecast(name, blueprint, own, attrs.get("forecast_dim"), variables.get("weights"))


def _as_text(blueprint: Blueprint | None) -> str:
    layers = []
    while blueprint is not None:
        settings = {k: v for k, v in blueprint.settings if v not in (math.inf, -math.inf)}
        layers.append({"kind": blueprint.type.KIND, **settings})
        blueprint = blueprint.inner
    return json.dumps(layers, default=float)


def _from_text(text: str, name: str) -> Blueprint:
    try:
        blueprint = None
        for layer in reversed(json.loads(text)):
            kind = forecast_type(layer.pop("kind"))
            if unknown := layer.keys() - kind.SETTINGS:
                raise ValueError(f"{kind.KIND} has no setting {unknown.pop()!r}")
            settings = [(k, tuple(v) if isinstance(v, list) else v) for k, v in layer.items()]
            blueprint = Blueprint(kind, tuple(settings), blueprint)
        if blueprint is None:
            raise ValueError("it names no type")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"the forecast_type of {name!r}, {text!r}, is unreadable: {error}"
        ) from None
    return blueprint


class ByVariable(Forecast[xr.Dataset]):
    """One distribution for each variable, such as a normal temperature beside a censored rain.

    The verbs take it as they take any forecast of Datasets. `forecast["tp"]` is one variable's.
    """

    _VIEW = Normal._VIEW  # Only to say that this is a distribution. Each variable has its own.

    def __init__(self, variables: Mapping[Hashable, Forecast]) -> None:
        self._variables, self._labelled, self._single = dict(variables), True, None
        self._sizes = {dim: n for one in variables.values() for dim, n in one._sizes.items()}

    def __getitem__(self, name: Hashable) -> Forecast:
        return variable_of(self, name, "the forecast")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._variables})"

    @property
    def _blueprint(self) -> Blueprint:
        raise TypeError("the variables have different distributions; take one with forecast[name]")


def joined(variables: Mapping[Hashable, Forecast]) -> Forecast:
    """One forecast of Datasets, from labelled distributions. It has their type, if only one."""
    blueprint, *others = {one._blueprint for one in variables.values()}
    if others:
        return ByVariable(variables)
    arrays = zip(*(one._arrays() for one in variables.values()), strict=True)
    return blueprint.build([xr.Dataset(dict(zip(variables, each, strict=True))) for each in arrays])
