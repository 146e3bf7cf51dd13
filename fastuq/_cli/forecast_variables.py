"""Which of a dataset's variables make up a forecast, and of what type."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import xarray as xr

from fastuq._archive.inputs import RegionReader
from fastuq._cli import opening
from fastuq._cli.distribution_flags import NamedDistribution, has_levels
from fastuq._cli.flags import numbers
from fastuq._cli.recipes import COMPONENT
from fastuq._forecasts import Categorical, Quantiles, Samples
from fastuq._forecasts.base import Blueprint
from fastuq._forecasts.samples import are_quantiles
from fastuq._forecasts.stored import StoredForecast, stored_forecasts
from fastuq._labels.frame import describe_sizes
from fastuq._labels.roles import member_dim, member_dims
from fastuq._labels.units import check_units

# Without --distribution, these take each level of a file of quantiles for a point forecast.
_LEVEL_BY_LEVEL = ("calibrate", "intervals")


class ModelVariables(NamedTuple):
    """One model's forecast of one quantity, unread and on its own labels."""

    blueprint: Blueprint | None
    """None for a point forecast."""
    arrays: Sequence[xr.DataArray]
    """One for each parameter, or the components of the only parameter."""
    dim: str | None = None
    weights: xr.DataArray | tuple[float, ...] | None = None


class ModelData:
    """One model's dataset. `where` names it in messages."""

    def __init__(self, where: str, data: xr.Dataset) -> None:
        self.where, self.data = where, data
        self.stored = stored_forecasts(data)

    def default_names(self, points_too: bool) -> list[str]:
        """Without --var: stored distributions, else ensembles, else quantiles, else perhaps all."""
        fields = self.data.data_vars
        names = (
            list(self.stored)
            or [str(name) for name, field in fields.items() if member_dims(field)]
            or [str(name) for name, field in fields.items() if has_levels(field)]
        )
        if not (names or points_too):
            raise self._no_members(self.data, list(map(str, fields)))
        return names or list(map(str, fields))

    def distribution(self, named: NamedDistribution, args: argparse.Namespace) -> ModelVariables:
        """The forecast that the flags spell out."""
        arrays = [self._variable(name, named.flag) for name in named.variables]
        dim = named.dim
        if dim is not None:
            together = xr.Dataset({n: array.variable for n, array in enumerate(arrays)})
            (dim,) = opening.dimensions([dim], together, named.dim_flag, self.where)
        if (
            named.blueprint.type is Samples
        ):  # Its setting and its dimension have flags of their own.
            return self._ensemble(arrays, dim or args.member_dim, args)
        return _settled(ModelVariables(named.blueprint, arrays, dim))

    def variables(
        self, names: Sequence[str], args: argparse.Namespace, points_too: bool
    ) -> ModelVariables:
        """The forecast of one name, or of the components of a vector, by what the file states."""
        stored = [self.stored[name] for name in names[0].split("=") if name in self.stored]
        if stored and not args.vector_vars:
            return self._stored(stored[0])
        flag = "--vector-vars" if args.vector_vars else "--var"
        first, *others = arrays = [self._variable(name, flag) for name in names]
        for other in others:
            check_units(first, other, (str(first.name), str(other.name)))
            if set(other.dims) != set(first.dims) or COMPONENT in first.dims:
                raise ValueError(
                    f"{self.where}: --vector-vars needs variables with the same dimensions, none "
                    f"of them {COMPONENT!r}; {first.name} has {first.dims} and {other.name} "
                    f"{other.dims}"
                )
        if args.class_dim:
            (dim,) = opening.dimensions([args.class_dim], first, "--class-dim", self.where)
            return ModelVariables(Blueprint(Categorical), arrays, dim)
        if not (args.member_dim in first.dims or member_dims(first)):
            if has_levels(first) and args.command not in _LEVEL_BY_LEVEL:
                return _settled(ModelVariables(Blueprint(Quantiles), arrays))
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
        self, arrays: Sequence[xr.DataArray], dim: str | None, args: argparse.Namespace
    ) -> ModelVariables:
        if dim not in arrays[0].dims:
            if not member_dims(arrays[0]):
                raise self._no_members(arrays[0], [str(array.name) for array in arrays])
            dim = str(member_dim(arrays[0], f"choose with --member-dim for {self.where}"))
        # Regions have no labels, so what those say about the members is settled here.
        fair = False if args.fair is None and are_quantiles(arrays[0], dim) else args.fair
        settings = () if fair is None else (("fair", fair),)
        return ModelVariables(Blueprint(Samples, settings), arrays, dim)

    def _stored(self, stored: StoredForecast) -> ModelVariables:
        arrays = [self.data[variable].rename(stored.name) for variable in stored.variables]
        weights = None if stored.weights is None else self.data[stored.weights]
        dim = None if stored.dim is None else str(stored.dim)
        return _settled(ModelVariables(stored.blueprint, arrays, dim, weights))

    def _variable(self, name: str, flag: str) -> xr.DataArray:
        return opening.variable(self.data, name, flag, self.where)

    def _no_members(self, data: xr.Dataset | xr.DataArray, names: Sequence[str]) -> ValueError:
        return ValueError(
            f"{self.where}: found no member dimension for {opening.listed(names)} among "
            f"{describe_sizes(data.sizes)}; name it with --member-dim, or a table's columns with "
            "--table members=A,B,C, or give a distribution with --mu and --sigma or --distribution"
        )


def _settled(found: ModelVariables) -> ModelVariables:
    """With what the type reads from the labels, such as its dimension. Regions have no labels."""
    assert found.blueprint is not None
    leading = found.arrays[: len(found.blueprint.parameters)]
    arrays = [RegionReader.of(array).placeholder() for array in leading]
    forecast = found.blueprint.build(arrays, found.dim)
    dim = None if forecast.dim is None else str(forecast.dim)
    return found._replace(blueprint=forecast._blueprint, dim=dim)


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
