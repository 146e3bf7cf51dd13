"""Open forecasts for a `PointModel`, with their groups and features, to fit or to predict."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from dataclasses import dataclass

import xarray as xr

from fastuq._archive.jobs import Arrays
from fastuq._cli import opening
from fastuq._cli.forecast_inputs import ForecastInputs, find_forecasts
from fastuq._cli.parser import UsageError
from fastuq._cli.recipes import Recipe
from fastuq._forecasts import Categorical
from fastuq._labels.frame import Frame
from fastuq._labels.sphere import position_names
from fastuq._reading.formats import file_format


@dataclass(frozen=True)
class Arguments:
    """Makes the arguments of `fit` and `predict` from the arrays of one region."""

    recipe: Recipe
    features: tuple[str, ...]

    def __call__(self, arrays: Arrays) -> dict[str, object]:
        given: dict[str, object] = {
            "forecast": self.recipe.build(arrays),
            "groups": arrays.get("groups"),
        }
        if self.features:
            given["features"] = {name: arrays[f"feature.{name}"] for name in self.features}
        if "posterior" in arrays:
            given["posterior"] = Categorical(arrays["posterior"], *self.recipe.own)
        return given


def open_forecasts(
    args: argparse.Namespace, fitted: Mapping[str, object], sites: xr.Dataset | None = None
) -> list[tuple[ForecastInputs, Arguments]]:
    """Each --var, or else the only variable.

    `fitted` holds a saved model's flags, if there is one. Its variable and its member dimension
    serve where the files have them. `sites` holds its labels, for --at-sites.
    """
    models = opening.open_together(args, sites)
    args.member_dim = args.member_dim or fitted.get("member_dim")
    forecasts = find_forecasts(args, models, points_too=True)
    if not args.var:
        same = [each for each in forecasts if each.name == fitted.get("forecast_var")]
        forecasts = same or [each for each in forecasts if each.name != args.posterior] or forecasts
        if len(forecasts) > 1:
            names = opening.listed(each.name for each in forecasts)
            is_table = file_format(forecasts[0].source.encoding["sources"][0]).name == "CSV"
            table = ", or name the members' columns with --table members=A,B,..." * is_table
            raise ValueError(f"{forecasts[0].where} holds {names}; choose with --var{table}")
    extra = _open_features(args, forecasts[0].source) if args.features else None
    if extra is not None and not (args.feature or args.groups or args.posterior):
        args.feature = [str(name) for name in extra.data_vars]
    distinct = {each.name: each for each in forecasts}.values()
    return [(each, _add_predictors(args, each, extra)) for each in distinct]


def _open_features(args: argparse.Namespace, forecast: xr.Dataset) -> xr.Dataset:
    """The files of --features. Under --at-sites, a grid is taken where the forecast was."""
    data = opening.open_files(args.features, None)
    positions = [data[name] for name in position_names(Frame.of(data)) if name is not None]
    if getattr(args, "at_sites", None) and len({d for each in positions for d in each.dims}) > 1:
        from fastuq import at_sites

        sited = at_sites(data, forecast, args.at_sites)
        sited.encoding = data.encoding
        return sited
    return data


def _add_predictors(
    args: argparse.Namespace, forecast: ForecastInputs, extra: xr.Dataset | None
) -> Arguments:
    if args.groups:
        forecast.add_lookup("groups", _find(args.groups, "--groups", forecast, extra))
    for name in args.feature or ():
        forecast.add_lookup(f"feature.{name}", _find(name, "--feature", forecast, extra))
    if args.posterior:
        if not args.class_dim:
            raise UsageError("--posterior goes with --class-dim")
        posterior = _find(args.posterior, "--posterior", forecast, extra)
        forecast.add_lookup("posterior", posterior, forecast.own)
    return Arguments(forecast.recipes[0], tuple(args.feature or ()))


def _find(name: str, flag: str, forecast: ForecastInputs, extra: xr.Dataset | None) -> xr.DataArray:
    """A variable or coordinate of the --features files or of the forecast, or a part of a date."""
    places = [forecast.source] if extra is None else [extra, forecast.source]
    for data in places:
        try:
            return data[name]
        except (KeyError, AttributeError):
            continue
    known = opening.listed(dict.fromkeys(key for data in places for key in data.variables))
    raise ValueError(
        f"{flag} {name}: found only {known} in {' and '.join(map(opening.source_name, places))}; "
        "--features FILE adds other files"
    )
