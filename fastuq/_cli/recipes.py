"""How to make a forecast from the arrays of one region. Recipes travel to a cluster's workers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import xarray as xr

from fastuq._archive.jobs import Arrays
from fastuq._forecasts.base import Blueprint, Forecast

COMPONENT = "component"
"""The dimension along which several variables become one vector."""


@dataclass(frozen=True)
class Recipe:
    """One model's forecast type, and the keys of its arrays among a job's inputs."""

    blueprint: Blueprint | None
    """None for a point forecast."""
    keys: tuple[str, ...]
    """One for each parameter, or the components of the only parameter."""
    dim: str | None = None
    """The dimension of members, terms, levels or classes."""
    weights: str | tuple[float, ...] | None = None
    """The weights along `dim`: the key of an array, or the numbers themselves."""

    @property
    def kind(self) -> type[Forecast] | None:
        return None if self.blueprint is None else self.blueprint.type

    @property
    def own(self) -> tuple[str, ...]:
        """`dim`, if there is one."""
        return () if self.dim is None else (self.dim,)

    def build(self, arrays: Arrays) -> Forecast | xr.DataArray:
        """The forecast. An array whose `mean_key` is among `arrays` has that mean taken out."""
        given = [_less(arrays[key], arrays.get(mean_key(key))) for key in self.keys]
        if self.blueprint is None:
            return given[0]
        if len(self.blueprint.parameters) == 1:
            given = [joined(given)]
        weights = arrays[self.weights] if isinstance(self.weights, str) else self.weights
        return self.blueprint.build(given, self.dim, weights)

    def quantity(self, arrays: Arrays) -> xr.DataArray:
        """An array with the name, units and window of what is forecast."""
        given = [arrays[key] for key in self.keys]
        if self.blueprint is None:
            return given[0]
        return self.blueprint.build(given[: len(self.blueprint.parameters)], self.dim)._quantity()


def mean_key(key: str) -> str:
    """The key of the mean over members and starts, for the array with this `key`."""
    return f"mean of {key}"


def _less(array: xr.DataArray, mean: xr.DataArray | None) -> xr.DataArray:
    if mean is None:
        return array
    anomaly = array.variable - mean.variable
    return xr.DataArray(anomaly.data, array.coords, anomaly.dims, array.name, array.attrs)


def joined(components: Sequence[xr.DataArray]) -> xr.DataArray:
    """One array as it is, or several as the components of a vector."""
    first, *others = components
    if not others:
        return first
    stacked = xr.Variable.concat([each.variable for each in components], COMPONENT)
    attrs = {key: first.attrs[key] for key in ("units", "grid_mapping") if key in first.attrs}
    name = f"({', '.join(str(each.name) for each in components)})"
    return xr.DataArray(stacked.data, first.coords, stacked.dims, name, attrs)
