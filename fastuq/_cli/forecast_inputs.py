"""The forecasts that the flags describe, as unread inputs on common labels."""

from __future__ import annotations

import argparse
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace

import xarray as xr

from fastuq._archive.inputs import RegionReader
from fastuq._archive.lags import lagged_input
from fastuq._cli import opening
from fastuq._cli.distribution_flags import NamedDistribution, named_distribution
from fastuq._cli.forecast_variables import ModelData, ModelVariables, shared_names
from fastuq._cli.parser import UsageError
from fastuq._cli.recipes import Recipe
from fastuq._labels.description import Description, compare
from fastuq._labels.dropping import discard_differences, without_members
from fastuq._labels.frame import Frame
from fastuq._labels.matcher import LOOKUP, MODEL, OBSERVED, PREDICTOR
from fastuq._labels.quantity_table import refuse_directions
from fastuq._labels.times import time_names
from fastuq._labels.units import units_of


@dataclass
class ForecastInputs:
    """One forecast variable in every model, and whatever else is read with it."""

    name: str
    where: str
    """The first model's files, as messages name them."""
    source: xr.Dataset
    """The first model's dataset, whose labels the result takes."""
    observed: list[str]
    """The names by which to look for its observations, one for each component."""
    inputs: dict[str, RegionReader] = field(default_factory=dict)
    recipes: list[Recipe] = field(default_factory=list)
    """One for each model that has a dataset of its own."""
    frame: Frame = field(default_factory=Frame)
    """The labels of its points."""
    quantity: xr.DataArray = field(default_factory=xr.DataArray)
    """A placeholder with the name, units and window of what is forecast."""
    arrays: dict[str, xr.DataArray] = field(default_factory=dict)
    """The models' arrays by their keys, unread and each on its own labels."""
    convert_units: bool = False

    @property
    def own(self) -> set[str]:
        """The dimensions of the models' members, terms or classes."""
        return {dim for recipe in self.recipes for dim in recipe.own}

    def require_dims(self, names: Collection[str], flag: str) -> list[str]:
        """The forecast's own names for the dimensions that `flag` names."""
        return opening.dimensions(names, self.frame, flag, self.where)

    def prepared_observations(self, components: Sequence[xr.DataArray]) -> list[xr.DataArray]:
        """The observations of each component, converted if that was asked for, and checked."""
        if self.convert_units:
            from fastuq._preparing.conversion import converted

            components = [converted(obs, units_of(self.quantity)) for obs in components]
        others = [self.arrays[key] for key in self.recipes[0].keys[1 : len(components)]]
        for quantity, obs in zip([self.quantity, *others], components, strict=True):
            compare(
                Description.of(quantity, self.where),
                Description.of(obs, f"the observed {obs.name!r}"),
            )
        return list(components)

    def add_observations(self, components: Sequence[xr.DataArray]) -> tuple[str, ...]:
        """Read the observations with the forecast, and return their keys."""
        keys = tuple(f"obs.{number}" for number in range(len(components)))
        for key, obs in zip(keys, self.prepared_observations(components), strict=True):
            names = (f"the observed {obs.name!r}", self.where)
            read = RegionReader.matched(obs, Frame.of(self.frame), OBSERVED, names)
            self.inputs[key] = _compared(read)
        return keys

    def add_lookup(self, key: str, array: xr.DataArray, own: Collection[Hashable] = ()) -> str:
        """Read `array` with the forecast: start by start if it has starts, else by valid time."""
        policy = LOOKUP if time_names(self.frame).start in array.coords else PREDICTOR
        names = (repr(array.name), self.where)
        self.inputs[key] = RegionReader.matched(array, Frame.of(self.frame), policy, names, own)
        return key

    def add_model(self, found: ModelVariables, where: str, lags: int | None) -> None:
        """Read one more model. The first gives the labels, and the others must fit them."""
        number = len(self.recipes)
        arrays = {f"{number}.{index}": array for index, array in enumerate(found.arrays)}
        keys, weights = tuple(arrays), f"{number}.weights"
        if isinstance(found.weights, xr.DataArray):
            arrays[weights] = found.weights
            recipe = Recipe(found.blueprint, keys, found.dim, weights)
        else:
            recipe = Recipe(found.blueprint, keys, found.dim, found.weights)
        if number:
            self._add_later_model(arrays, recipe, where)
        else:
            self._add_first_model(arrays, recipe, lags)
        self.recipes.append(recipe)
        self.arrays |= arrays

    def _add_first_model(
        self, arrays: dict[str, xr.DataArray], recipe: Recipe, lags: int | None
    ) -> None:
        forms = {}
        for key, array in arrays.items():
            self.inputs[key] = lagged_input(array, lags) if lags else RegionReader.of(array)
            forms[key] = self.inputs[key].placeholder()
        self.frame, *others = (without_members(form, recipe.own) for form in forms.values())
        for frame in others:
            self.frame.extend(frame, [dim for dim in frame.sizes if dim not in self.frame.sizes])
        self.quantity = recipe.quantity(forms)

    def _add_later_model(self, arrays: dict[str, xr.DataArray], recipe: Recipe, where: str) -> None:
        forms = {key: RegionReader.of(array).placeholder() for key, array in arrays.items()}
        compare(
            Description.of(self.quantity, self.where), Description.of(recipe.quantity(forms), where)
        )
        for key, array in arrays.items():
            names = (where, self.where)
            read = RegionReader.matched(array, self.frame, MODEL, names, recipe.own)
            self.inputs[key] = _compared(read)
        before = set(self.frame.coords)
        discard_differences(self.frame, without_members(forms[recipe.keys[0]], recipe.own))
        gone, new = before - set(self.frame.coords), set(self.frame.coords) - before
        for key in self.recipes[0].keys:
            read = self.inputs[key]
            coords = {name: coord for name, coord in read.coords.items() if name not in gone}
            coords |= {name: self.frame.coords[name] for name in new}
            self.inputs[key] = replace(read, coords=coords)


def _compared(read: RegionReader) -> RegionReader:
    """An input that was compared with the forecast by name, so the library need not warn again."""
    refuse_directions(xr.Variable((), 0, read.attrs))
    compared = Description("", read.attrs).compared_attributes()
    return replace(read, attrs={k: v for k, v in read.attrs.items() if k not in compared})


def find_forecasts(
    args: argparse.Namespace, opened: opening.Models, *, points_too: bool = False
) -> list[ForecastInputs]:
    """One forecast for each variable. With `points_too`, a variable needs no members."""
    models = [ModelData(where, data) for where, data in opened.items()]
    named = named_distribution(args)
    if args.vector_vars:
        name = "_".join(args.vector_vars)
        return [_forecast(name, args.vector_vars, models, None, args, points_too)]
    # Variables called mu and sigma speak for themselves.
    if not (named or args.var) and any({"mu", "sigma"} <= set(m.data.data_vars) for m in models):
        args.mu, args.sigma = "mu", "sigma"
        named = named_distribution(args)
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
    args: argparse.Namespace,
    points_too: bool,
) -> ForecastInputs:
    """A model that has the variables of `named` has that distribution, and the others `names`."""
    forecast = ForecastInputs(name, models[0].where, models[0].data, names)
    forecast.convert_units = getattr(args, "convert_units", False)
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
        forecast.add_model(found, model.where, args.lagged)
    if args.member_weights and not weighted:
        raise UsageError("--member-weights needs members, or a mixture's terms")
    return forecast
