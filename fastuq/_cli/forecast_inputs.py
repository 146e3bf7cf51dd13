"""The forecasts that the flags describe: their types, and their arrays on common labels."""

from __future__ import annotations

import argparse
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import xarray as xr

from fastuq._archive.inputs import RegionReader
from fastuq._archive.lags import lagged_input
from fastuq._cli import opening
from fastuq._cli.flags import numbers
from fastuq._cli.parser import UsageError
from fastuq._cli.recipes import COMPONENT, Recipe
from fastuq._forecasts import Band, Categorical, Normal, NormalInverseGamma, NormalMixture, Samples
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.matcher import LOOKUP, MODEL, OBSERVED, TRUTH
from fastuq._labels.roles import member_dim, member_dims
from fastuq._labels.times import time_names
from fastuq._labels.units import check_units
from fastuq._verbs.by_label import discard_differences


@dataclass
class ForecastInputs:
    """One forecast variable in every model, and whatever else is read with it."""

    name: str
    where: str
    source: xr.Dataset
    """The first model's dataset, whose labels the result takes."""
    observed: list[str]
    """The names by which to look for its observations, one for each component."""
    inputs: dict[str, RegionReader] = field(default_factory=dict)
    recipes: list[Recipe] = field(default_factory=list)
    frame: Frame = field(default_factory=Frame)
    """The labels of its points."""

    @property
    def own(self) -> set[str]:
        return {dim for recipe in self.recipes for dim in recipe.own}

    @property
    def leader(self) -> xr.DataArray:
        return next(iter(self.inputs.values())).placeholder()

    def require_dims(self, dims: Collection[str], flag: str) -> None:
        require_dims(dims, self.frame.sizes, flag, self.where)

    def add_observations(self, components: list[xr.DataArray]) -> tuple[str, ...]:
        keys = tuple(f"obs.{number}" for number in range(len(components)))
        for key, obs in zip(keys, components, strict=True):
            names = (f"the observed {obs.name!r}", self.where)
            check_units(self.leader, obs, names[::-1])
            self.inputs[key] = RegionReader.matched(obs, Frame.of(self.frame), OBSERVED, names)
        return keys

    def add_lookup(self, key: str, array: xr.DataArray, own: Collection[Hashable] = ()) -> str:
        """Read `array` with the forecast: start by start if it has starts, else by valid time."""
        policy = LOOKUP if time_names(self.frame).start in array.coords else TRUTH
        names = (repr(array.name), self.where)
        self.inputs[key] = RegionReader.matched(array, Frame.of(self.frame), policy, names, own)
        return key


def require_dims(dims: Collection[str], sizes: Any, flag: str, where: str) -> None:
    for dim in dims:
        if dim not in sizes:
            raise ValueError(f"{flag} {dim}: {where} has the dimensions {describe_sizes(sizes)}")


def find_subjects(
    args: argparse.Namespace, models: opening.Models, *, points_too: bool = False
) -> list[ForecastInputs]:
    """One subject for each variable. With `points_too`, a variable needs no members."""
    _check_flags(args)
    if args.vector_vars:
        return [_subject("_".join(args.vector_vars), args.vector_vars, models, args, points_too)]
    if not args.var and not _parameters(args):
        _recognise_normal(args, models)
    parametric = _parameters(args)
    ensembles = {
        where: data for where, data in models.items() if not (parametric and parametric[0] in data)
    }
    if parametric and (not ensembles or (len(ensembles) == len(models) and not args.var)):
        name = args.var[0] if args.var else parametric[0]
        return [_subject(name, [name], models, args, points_too)]
    names = args.var or opening.default_variables(ensembles, points_too or bool(args.class_dim))
    if parametric and len(names) > 1:
        raise ValueError(f"{parametric[0]!r} goes with one of {opening.listed(names)}; give --var")
    return [_subject(name.split("=")[0], [name], models, args, points_too) for name in names]


def _check_flags(args: argparse.Namespace) -> None:
    if bool(args.mu) != bool(args.sigma):
        raise UsageError("--mu and --sigma go together")
    for flag, needed in (("mixture_dim", "mu"), ("band_dim", "band")):
        if getattr(args, flag) and not getattr(args, needed):
            raise UsageError(f"--{flag.replace('_', '-')} goes with --{needed}")
    kinds = ("mu", "evidential", "band", "class_dim", "vector_vars")
    given = [f"--{flag.replace('_', '-')}" for flag in kinds if getattr(args, flag)]
    if args.var and args.vector_vars:
        given.append("--var")
    if len(given) > 1:
        raise UsageError(f"{' and '.join(given)} each say what the forecast is; give one")


def _recognise_normal(args: argparse.Namespace, models: opening.Models) -> None:
    """Variables called mu and sigma speak for themselves."""
    if any({"mu", "sigma"} <= set(data.data_vars) for data in models.values()):
        args.mu, args.sigma = "mu", "sigma"


def _parameters(args: argparse.Namespace) -> list[str]:
    return [args.mu, args.sigma] if args.mu else args.evidential or args.band or []


def _subject(
    name: str, names: list[str], models: opening.Models, args: argparse.Namespace, points_too: bool
) -> ForecastInputs:
    where, source = next(iter(models.items()))
    subject = ForecastInputs(name, where, source, names)
    parametric = _parameters(args)
    anywhere = any(parametric[0] in data for data in models.values()) if parametric else False
    for number, (where, data) in enumerate(models.items()):
        if parametric and (parametric[0] in data or not anywhere):
            kind, arrays, options = _distribution(data, where, args)
        else:
            kind, arrays, options = _values(data, where, names, args, points_too)
        keys = tuple(f"{number}.{array.name}" for array in arrays)
        given = dict(zip(keys, arrays, strict=True))
        recipe = Recipe(kind, keys, options)
        if args.member_weights and kind in (Samples, NormalMixture):
            if (listed := numbers([args.member_weights])) is not None:
                recipe = replace(recipe, options=options | {"weights": listed})
            else:
                key = f"{number}.member weights"
                recipe = replace(recipe, weights_key=key)
                given[key] = opening.variable(data, args.member_weights, "--member-weights", where)
        if number:
            _add_model(subject, given, recipe, where)
        else:
            _add_first_model(subject, given, recipe, args.lagged)
        subject.recipes.append(recipe)
    if args.member_weights and not any(r.kind in (Samples, NormalMixture) for r in subject.recipes):
        raise UsageError("--member-weights needs members, or a mixture's terms")
    return subject


_Model = tuple[type | None, list[xr.DataArray], dict[str, Any]]


def _distribution(data: xr.Dataset, where: str, args: argparse.Namespace) -> _Model:
    kind: type
    if args.evidential:
        kind, flag, dim = NormalInverseGamma, "--evidential", None
    elif args.band:
        kind, flag, dim = Band, "--band", args.band_dim
    else:
        kind = NormalMixture if args.mixture_dim else Normal
        flag, dim = "--mu and --sigma", args.mixture_dim
    arrays = [opening.variable(data, name, flag, where) for name in _parameters(args)]
    if dim:
        sizes = {each: size for array in arrays for each, size in array.sizes.items()}
        require_dims([dim], sizes, "--band-dim" if args.band else "--mixture-dim", where)
    return kind, arrays, {"dim": dim} if dim else {}


def _values(
    data: xr.Dataset, where: str, names: list[str], args: argparse.Namespace, points_too: bool
) -> _Model:
    flag = "--vector-vars" if args.vector_vars else "--var"
    first, *others = arrays = [opening.variable(data, name, flag, where) for name in names]
    for other in others:
        check_units(first, other, (str(first.name), str(other.name)))
        if set(other.dims) != set(first.dims) or COMPONENT in first.dims:
            raise ValueError(
                f"{where}: --vector-vars needs variables with the same dimensions, none of them "
                f"{COMPONENT!r}; {first.name} has {first.dims} and {other.name} {other.dims}"
            )
    if args.class_dim:
        require_dims([args.class_dim], first.sizes, "--class-dim", where)
        return Categorical, arrays, {"dim": args.class_dim}
    if args.member_dim in first.dims:
        return Samples, arrays, {"dim": args.member_dim, "fair": args.fair}
    if member_dims(first):
        dim = member_dim(first, f"choose with --member-dim for {where}")
        return Samples, arrays, {"dim": dim, "fair": args.fair}
    if points_too:
        return None, arrays, {}
    raise opening.no_members(where, first, names)


def _add_first_model(
    subject: ForecastInputs, arrays: dict[str, xr.DataArray], recipe: Recipe, lags: int | None
) -> None:
    for key, array in arrays.items():
        read = subject.inputs[key] = lagged_input(array, lags) if lags else RegionReader.of(array)
        frame = Frame.of(read.placeholder(), recipe.own)
        if len(subject.inputs) == 1:
            subject.frame = frame
        else:
            subject.frame.extend(frame, [d for d in frame.sizes if d not in subject.frame.sizes])


def _add_model(
    subject: ForecastInputs, arrays: dict[str, xr.DataArray], recipe: Recipe, where: str
) -> None:
    leader = next(iter(arrays.values()))
    check_units(subject.leader, leader, (subject.where, where))
    for key, array in arrays.items():
        names = (where, subject.where)
        subject.inputs[key] = RegionReader.matched(array, subject.frame, MODEL, names, recipe.own)
    before = set(subject.frame.coords)
    discard_differences(subject.frame, Frame.of(leader, recipe.own))
    gone, new = before - set(subject.frame.coords), set(subject.frame.coords) - before
    for key in subject.recipes[0].keys:
        read = subject.inputs[key]
        coords = {name: coord for name, coord in read.coords.items() if name not in gone}
        coords |= {name: subject.frame.coords[name] for name in new}
        subject.inputs[key] = replace(read, coords=coords)
