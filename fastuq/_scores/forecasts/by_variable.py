"""The forecast of a Dataset whose variables have distributions of different types."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import xarray as xr

from fastuq._scores.forecasts.forecast import Blueprint, Forecast, variable_of
from fastuq._scores.forecasts.location_scale import Normal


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
