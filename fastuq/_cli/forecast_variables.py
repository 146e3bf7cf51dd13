"""Which of a dataset's variables make up a forecast, and of what type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._cli import opening
from fastuq._cli.distribution_flags import NamedDistribution
from fastuq._cli.flags import numbers
from fastuq._cli.options import Options
from fastuq._labels.frame import WINDOW_LINK, describe_sizes
from fastuq._labels.lagged import lagged
from fastuq._labels.roles import member_dim, member_dims
from fastuq._labels.units import check_units
from fastuq._labels.unread import derived, with_values
from fastuq._run.truth import is_named_observed
from fastuq._scores.forecasts import Categorical, Probabilities, Quantiles, Samples, is_probability
from fastuq._scores.forecasts.forecast import Blueprint, Forecast
from fastuq._scores.forecasts.stored import StoredForecast, stored_forecasts
from fastuq._scores.levels import level_dims

COMPONENT = "component"
"""The dimension along which several variables become one vector."""


class ModelVariables(NamedTuple):
    """One model's forecast of one quantity, unread and on its own labels."""

    blueprint: Blueprint | None
    """None for a point forecast."""
    arrays: Sequence[xr.DataArray]
    """One for each parameter, or the components of the only parameter."""
    dim: str | None = None
    weights: xr.DataArray | tuple[float, ...] | None = None

    def build(self, lags: int | None) -> Forecast | xr.DataArray:
        """The forecast, whose arrays are still unread. `lags` is the value of --lagged."""
        arrays, weights = list(self.arrays), self.weights
        if lags:
            arrays = [lagged(array, lags) for array in arrays]
            weights = lagged(weights, lags) if isinstance(weights, xr.DataArray) else weights
        if self.blueprint is None:
            return arrays[0]
        if len(self.blueprint.parameters) == 1:
            arrays = [as_vector(arrays)]
        return self.blueprint.build(arrays, self.dim, weights)


def as_vector(components: Sequence[xr.DataArray]) -> xr.DataArray:
    """One array as it is, or several as the components of an unread vector."""
    first, *others = components
    if not others:
        return first
    dtype = np.result_type(*(each.dtype for each in components))
    stacked = derived(np.asarray, [each.variable for each in components], dtype, COMPONENT)
    kept = ("units", "grid_mapping", WINDOW_LINK)
    stacked.attrs = {key: first.attrs[key] for key in kept if key in first.attrs}
    name = f"({', '.join(str(each.name) for each in components)})"
    return with_values(first.rename(name), stacked, first.coords)


class ModelData:
    """One model's dataset. `where` names it in messages."""

    def __init__(
        self, where: str, data: xr.Dataset, models: Sequence[str], levels_as_points: bool
    ) -> None:
        """`models` names all the command's models, in order. With `levels_as_points`, each level
        of a file of quantiles is a point forecast."""
        self.where, self.data, self._levels_as_points = where, data, levels_as_points
        self.stored, self._models = stored_forecasts(data), models
        self._chances = opening.chances_by_quantity(data)

    def default_names(self, points_too: bool) -> list[str]:
        """Without --var: distributions, else ensembles, quantiles, chances, or perhaps all."""
        fields, quantities = self.data.data_vars, {n: q for q, n in self._chances.items()}
        names = (
            list(self.stored)
            or [str(name) for name, field in fields.items() if member_dims(field)]
            or [str(name) for name, field in fields.items() if level_dims(field)]
            or [quantities.get(str(n), str(n)) for n, f in fields.items() if is_probability(f)]
        )
        if not (names or points_too):
            raise self._no_members(self.data, list(map(str, fields)))
        forecasts = [str(name) for name in fields if not is_named_observed(name)]
        return names or forecasts or list(map(str, fields))

    def _own_name(self, text: str) -> str:
        """Of `P=HRES`, the name that this model has or, if it has both, the one at its position."""
        names, models = text.split("="), self._models
        known = {*self.stored, *self._chances, *self.data.variables}
        held = [name for name in dict.fromkeys(names) if name in known]
        if len(held) < 2 or len(models) < 2:
            return next(iter(held), text)
        if self.where not in models or len(names) != len(models):
            raise ValueError(
                f"--var {text}: {self.where} has {' and '.join(held)}; give one name for each "
                "model, in their order, to `verify`, `decompose` or `predict`"
            )
        return names[models.index(self.where)]

    def distribution(self, named: NamedDistribution, args: Options) -> ModelVariables:
        """The forecast that the flags spell out."""
        arrays = [self._variable(name, named.flag) for name in named.variables]
        dim = named.dim
        if dim is not None:
            together = xr.Dataset({n: array.variable for n, array in enumerate(arrays)})
            (dim,) = opening.dimensions([dim], together, named.dim_flag, self.where)
        if named.blueprint.type is Samples:  # Its setting and dimension have flags of their own.
            return self._ensemble(arrays, dim or args.member_dim, args)
        return ModelVariables(named.blueprint, arrays, dim)

    def variables(self, names: Sequence[str], args: Options, points_too: bool) -> ModelVariables:
        """The forecast of one name, or of the components of a vector, by what the file states."""
        names = [self._own_name(name) for name in names]
        if names[0] in self.stored and not args.vector_vars:
            return self._stored(self.stored[names[0]])
        flag = "--vector-vars" if args.vector_vars else "--var"
        first, *others = arrays = [self._variable(self._chances.get(n, n), flag) for n in names]
        for other in others:
            check_units(first, other, (str(first.name), str(other.name)))
            if set(other.dims) != set(first.dims) or COMPONENT in first.dims:
                raise ValueError(
                    f"{self.where}: --vector-vars needs variables with the same dimensions, none "
                    f"of them {COMPONENT!r}; {first.name} has {first.dims} and {other.name} "
                    f"{other.dims}"
                )
        if is_probability(first):
            return ModelVariables(Blueprint(Probabilities), arrays)
        if args.class_dim:
            (dim,) = opening.dimensions([args.class_dim], first, "--class-dim", self.where)
            return ModelVariables(Blueprint(Categorical), arrays, dim)
        if not (args.member_dim in first.dims or member_dims(first)):
            if level_dims(first) and not self._levels_as_points:
                return ModelVariables(Blueprint(Quantiles), arrays)
            if points_too:
                return ModelVariables(None, arrays)
        return self._ensemble(arrays, args.member_dim, args)

    def weighted(self, found: ModelVariables, text: str) -> ModelVariables:
        """`found` with the weights that --member-weights names or lists."""
        listed = numbers([text])
        if listed is None:
            return found._replace(weights=self._variable(text, "--member-weights"))
        members = max(array.sizes.get(found.dim, 1) for array in found.arrays)
        if len(listed) != members:
            raise ValueError(
                f"--member-weights lists {len(listed)} numbers, but {self.where} has {members} "
                f"along {found.dim!r}"
            )
        return found._replace(weights=tuple(listed))

    def _ensemble(
        self, arrays: Sequence[xr.DataArray], dim: str | None, args: Options
    ) -> ModelVariables:
        if dim not in arrays[0].dims:
            if not member_dims(arrays[0]):
                raise self._no_members(arrays[0], [str(array.name) for array in arrays])
            dim = str(member_dim(arrays[0], f"choose with --member-dim for {self.where}"))
        settings = () if args.fair is None else (("fair", args.fair),)
        return ModelVariables(Blueprint(Samples, settings), arrays, dim)

    def _stored(self, stored: StoredForecast) -> ModelVariables:
        arrays = [self.data[variable].rename(stored.name) for variable in stored.variables]
        weights = None if stored.weights is None else self.data[stored.weights]
        dim = None if stored.dim is None else str(stored.dim)
        return ModelVariables(stored.blueprint, arrays, dim, weights)

    def _variable(self, name: str, flag: str) -> xr.DataArray:
        return opening.variable(self.data, name, flag, self.where)

    def _no_members(self, data: xr.Dataset | xr.DataArray, names: Sequence[str]) -> ValueError:
        return ValueError(
            f"{self.where}: found no member dimension for {opening.listed(names)} among "
            f"{describe_sizes(data.sizes)}; name it with --member-dim, or a table's columns with "
            "--table members=A,B,C, or give a distribution with --mu and --sigma or --distribution"
        )


def shared_names(models: Sequence[ModelData], points_too: bool) -> list[str]:
    """Without --var: the forecasts that every model has, or each model's only one."""
    held: Mapping[str, list[str]] = {m.where: m.default_names(points_too) for m in models}
    first, *others = held.values()
    if common := [name for name in first if all(name in names for names in others)]:
        return common
    if all(len(names) == 1 for names in held.values()):
        return ["=".join(dict.fromkeys(names[0] for names in held.values()))]
    described = "; ".join(f"{where} has {opening.listed(names)}" for where, names in held.items())
    raise ValueError(f"the models share no variable ({described}); pair them with --var NAME=OTHER")
