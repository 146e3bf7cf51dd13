"""The forecasts that the flags describe, as forecast types of unread arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import xarray as xr

from fastuq._cli import opening
from fastuq._cli.distribution_flags import NamedDistribution, named_distribution
from fastuq._cli.forecast_variables import ModelData, as_vector, shared_names
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import Options, UsageError
from fastuq._labels.description import Description, compare
from fastuq._labels.frame import Frame
from fastuq._labels.quantity_table import refuse_directions
from fastuq._scores.forecasts import Forecast, Probabilities


@dataclass(frozen=True)
class OpenedForecast:
    """One variable's forecast by each model that has a dataset of its own. Nothing is read yet."""

    name: str
    source: xr.Dataset
    """The first model's dataset, whose labels the result takes."""
    observed: list[str]
    """The names by which to look for its observations, one for each component."""
    models: dict[str, Forecast | xr.DataArray]
    """By the name that messages use. An array is a point forecast."""
    components: Sequence[xr.DataArray]
    """The first model's variables."""

    @property
    def where(self) -> str:
        return next(iter(self.models))

    @property
    def first(self) -> Forecast | xr.DataArray:
        return self.models[self.where]

    @property
    def distributions(self) -> list[Forecast]:
        return [model for model in self.models.values() if isinstance(model, Forecast)]

    @property
    def quantity(self) -> xr.DataArray:
        """An array with the name, units and window of what is forecast."""
        return self.first._quantity() if isinstance(self.first, Forecast) else self.first

    @cached_property
    def frame(self) -> Frame:
        """The labels of the first model's points."""
        if isinstance(self.first, Forecast):
            return Frame.of(self.first._frame(), [self.first.dim])
        return Frame.of(self.first)

    def observations(self, components: Sequence[xr.DataArray]) -> xr.DataArray:
        """The observed variables as one array."""
        if len(components) > 1:  # A vector keeps few of its components' attributes.
            refuse_directions(*components)
            for own, obs in zip(self.components, components, strict=True):
                compare(Description.of(own, self.where), Description.of(obs, observed_title(obs)))
        return as_vector(components)


def observations_of(
    forecasts: Sequence[OpenedForecast], files: InputFiles, preferred: Sequence[str] = ()
) -> list[xr.DataArray]:
    """The truth for each forecast. `preferred` is as for `InputFiles.observed`."""
    quantities = {name: each.quantity for each in forecasts for name in each.observed}
    found = iter(files.observed(quantities, preferred))
    return [each.observations([next(found) for _ in each.observed]) for each in forecasts]


def observed_title(obs: xr.DataArray) -> str:
    return f"the observed {obs.name!r}"


def find_forecasts(
    args: Options,
    opened: opening.Models,
    *,
    points_too: bool = False,
    levels_as_points: bool = False,
) -> list[OpenedForecast]:
    """One forecast for each variable. With `points_too`, a variable needs no members."""
    order = list(opening.model_patterns(args) or opened)
    models = [ModelData(where, data, order, levels_as_points) for where, data in opened.items()]
    named = named_distribution(args)
    if args.vector_vars:
        name = "_".join(args.vector_vars)
        return [_forecast(name, args.vector_vars, models, None, args, points_too)]
    # Variables called mu and sigma speak for themselves.
    if not (named or args.var) and any({"mu", "sigma"} <= set(m.data.data_vars) for m in models):
        named = named_distribution(args.replace(mu="mu", sigma="sigma"))
    others = [model for model in models if not (named and named.variables[0] in model.data)]
    if named and (not others or (len(others) == len(models) and not args.var)):
        name = args.var[0] if args.var else named.variables[0]
        return [_forecast(name, [name], models, named, args, points_too)]
    names = args.var or shared_names(others, points_too or bool(args.class_dim))
    if named and len(names) > 1:
        raise ValueError(
            f"{named.variables[0]!r} goes with one of {opening.listed(names)}; give --var"
        )
    return [
        _forecast(name.split("=")[0], [name], models, named, args, points_too)
        for name in dict.fromkeys(names)
    ]


def _forecast(
    name: str,
    names: list[str],
    models: Sequence[ModelData],
    named: NamedDistribution | None,
    args: Options,
    points_too: bool,
) -> OpenedForecast:
    """A model that has the variables of `named` has that distribution, and the others `names`."""
    built, components = {}, []
    having = [model for model in models if named and named.variables[0] in model.data]
    weighted = False
    for model in models:
        if named and model in (having or models):
            found = model.distribution(named, args)
        else:
            found = model.variables(names, args, points_too)
        if args.member_weights and found.blueprint and "weights" in found.blueprint.type._OPTIONS:
            found = model.weighted(found, args.member_weights)
            weighted = True
        built[model.where] = found.build(args.lagged)
        components.append(found.arrays)
    if args.member_weights and not weighted:
        raise UsageError("--member-weights needs members, or a mixture's terms")
    if isinstance(first := next(iter(built.values())), Probabilities):
        names = ["=".join(dict.fromkeys([*names[0].split("="), str(first._quantity().name)]))]
    return OpenedForecast(name, models[0].data, names, built, components[0])
