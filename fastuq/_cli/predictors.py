"""Open forecasts for a `PointModel`, with their groups and features, to fit or to predict."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar, cast

import xarray as xr

from fastuq._cli import opening
from fastuq._cli.forecast_inputs import OpenedForecast, find_forecasts
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import Options
from fastuq._fitting.points import Points
from fastuq._io.formats import file_format
from fastuq._labels.arguments import as_data
from fastuq._run.date_parts import DATE_PARTS, named_labels
from fastuq._run.job import Operand, Resources

_Options = TypeVar("_Options", bound=Options)

FEATURE = "feature."
"""What the keys of features begin with."""


@dataclass(frozen=True)
class Predictors:
    """A forecast, and what else a model is told of each case, unread and on their own labels."""

    forecast: OpenedForecast
    arrays: Mapping[str, xr.DataArray]
    """Under "groups", "posterior", and `FEATURE` with each feature's name."""
    of_forecast: Collection[str]
    """The keys of those that come from the forecast's own files."""

    def points(self, resources: Resources) -> Points:
        points = Points.of(self.forecast.first, self.forecast.where)
        points.resources = resources
        return points

    def inputs(self, points: Points) -> dict[str, Operand]:
        """The arrays on the forecast's points."""
        return {
            key: points.extra(
                array if key == "groups" else as_data(array, str(array.name)),
                f"feature {key.removeprefix(FEATURE)!r}" if key.startswith(FEATURE) else key,
                is_predictor=True,
                on_own_labels=key in self.of_forecast,
                own=points.last if key == "posterior" else None,
            )
            for key, array in self.arrays.items()
        }


def keywords(arrays: Mapping[str, object]) -> dict[str, object]:
    """The arguments `groups` and `features`, from arrays with the keys of `Predictors.arrays`."""
    features = {k.removeprefix(FEATURE): a for k, a in arrays.items() if k.startswith(FEATURE)}
    return {"groups": arrays.get("groups")} | ({"features": features} if features else {})


def open_forecasts(
    args: _Options, files: InputFiles, fitted: Mapping[str, object], *, of_points: bool = False
) -> tuple[list[Predictors], _Options]:
    """Each --var, or else the only variable, and the flags with what was found filled in.

    `fitted` holds a saved model's flags, if there is one. Its variable and its member dimension
    serve where the files have them. `of_points` says that it was fitted on point forecasts.
    """
    models = files.together()
    args = args.replace(member_dim=args.member_dim or cast("str | None", fitted.get("member_dim")))
    forecasts = find_forecasts(args, models, points_too=True, levels_as_points=of_points)
    if not args.var:
        same = [each for each in forecasts if each.name == fitted.get("forecast_var")]
        forecasts = same or [each for each in forecasts if each.name != args.posterior] or forecasts
        if len(forecasts) > 1:
            names = opening.listed(each.name for each in forecasts)
            is_table = file_format(forecasts[0].source.encoding["sources"][0]).name == "CSV"
            table = ", or name the members' columns with --table members=A,B,..." * is_table
            raise ValueError(f"{forecasts[0].where} holds {names}; choose with --var{table}")
    extra = files.on_grid(opening.open_files(args.features)) if args.features else None
    if extra is not None and not (args.feature or args.groups or args.posterior):
        args = args.replace(feature=[str(name) for name in extra.data_vars])
    distinct = {each.name: each for each in forecasts}.values()
    return [_predictors(args, each, extra) for each in distinct], args


def _predictors(args: Options, forecast: OpenedForecast, extra: xr.Dataset | None) -> Predictors:
    args.check_goes_with(posterior="class_dim")
    named = {"groups": (args.groups, "--groups"), "posterior": (args.posterior, "--posterior")}
    named |= {FEATURE + name: (name, "--feature") for name in args.feature or ()}
    found = {key: _find(name, flag, forecast, extra) for key, (name, flag) in named.items() if name}
    own = [key for key, (_, data) in found.items() if data is forecast.source]
    return Predictors(forecast, {key: array for key, (array, _) in found.items()}, own)


def _find(
    name: str, flag: str, forecast: OpenedForecast, extra: xr.Dataset | None
) -> tuple[xr.DataArray, xr.Dataset]:
    """A variable, a coordinate or a part of a date, and the --features or forecast that has it."""
    places = [forecast.source] if extra is None else [extra, forecast.source]
    for data in places:
        if name in data.variables:
            return data[name], data
    if "." in name or name in DATE_PARTS:
        labels = named_labels(forecast.frame, name, flag)[1]
        coords = {n: c for n, c in forecast.frame.coords.items() if set(c.dims) <= set(labels.dims)}
        return xr.DataArray(labels, coords, name=name), forecast.source
    known = opening.listed(dict.fromkeys(key for data in places for key in data.variables))
    raise ValueError(
        f"{flag} {name}: found only {known} in {' and '.join(map(opening.source_name, places))}; "
        "--features FILE adds other files"
    )
