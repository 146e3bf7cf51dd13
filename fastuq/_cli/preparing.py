"""The lazy steps between opening a file and pairing it: places, time windows and units."""

from __future__ import annotations

import xarray as xr

from fastuq._cli.common_grid import on_grid
from fastuq._cli.distribution_flags import named_distribution
from fastuq._cli.opening import source_name
from fastuq._cli.options import Options
from fastuq._cli.parser import UsageError
from fastuq._labels.preparing.accumulation import accumulated
from fastuq._labels.preparing.conversion import converted
from fastuq._labels.preparing.regridding import is_finer
from fastuq._labels.preparing.sites import at_sites
from fastuq._labels.roles import member_dims
from fastuq._labels.times import time_names
from fastuq._labels.windows import window_of
from fastuq._scores.forecasts import is_probability
from fastuq._scores.forecasts.stored import stored_forecasts
from fastuq._scores.levels import level_dims


def prepared(
    data: xr.Dataset, args: Options, sites: xr.Dataset | None, grid: xr.Dataset | None
) -> xr.Dataset:
    """A whole forecast at the sites or on the grid, and over the window, that the flags ask for."""
    encoding = data.encoding
    if sites is not None:
        data = at_sites(data, sites, args.at_sites or "nearest")
    if grid is not None and _forecast_values(data, args):
        data = on_grid(data, grid, args.regrid or "mean")
    elif grid is not None and is_finer(data, grid):
        raise ValueError(
            f"--regrid needs members or a point forecast, but {source_name(data)} holds a "
            "distribution, which does not give that of a box's mean; regrid where it is made, as "
            "with `fit --regrid`"
        )
    if window := _window(args):
        others = data.data_vars.keys() - _forecast_values(data, args)
        # Chances over another window cannot be added up, and `accumulated` says so.
        others -= {n for n in others if is_probability(data[n]) and window_of(data[n]) is not None}
        if args.window_from == "start" and len(others) == len(data.data_vars):
            raise ValueError(
                "--window-from start needs members or a point forecast; a distribution of totals "
                "does not give the distribution of their difference"
            )
        values = data.drop_vars(others)
        windowed = accumulated(values, window, since=args.window_from, join_runs=False)
        data = windowed.assign({name: data.variables[name] for name in sorted(others, key=str)})
    data.encoding = encoding
    return data


def prepared_observations(obs: xr.DataArray, args: Options, units: str | None) -> xr.DataArray:
    """Over --window and, under --convert-units, in `units`."""
    if (window := _window(args)) and not level_dims(obs):
        # A plain series has no start, and one from GRIB has a window of its own, which only
        # --obs-assume can state. There --window-from speaks of the forecast alone.
        is_series = time_names(obs)[1:] == (None, None)
        is_apart = args.window_from == "start" or "GRIB_stepType" in obs.attrs
        since = None if is_series and is_apart else args.window_from
        obs = accumulated(obs, window, since=since, join_runs=True)
    return converted(obs, units) if args.convert_units else obs


def _window(args: Options) -> str | None:
    if args.window_from and not args.window:
        raise UsageError("--window-from goes with --window")
    return args.window


def _forecast_values(data: xr.Dataset, args: Options) -> set[str]:
    """The variables that hold the forecast's own values. Parameters and quantiles do not add up."""
    named = named_distribution(args)
    spared = {"mu", "sigma", "lower", "upper", args.member_weights, args.weights}
    spared |= {str(name) for stored in stored_forecasts(data).values() for name in stored.variables}
    spared |= {n for each in (named.variables if named else ()) for n in each.split("=")}
    fields = {
        str(name): field
        for name, field in data.data_vars.items()
        if name not in spared and not level_dims(field) and not is_probability(field)
    }
    if args.class_dim:
        return set()
    if asked := args.vector_vars or args.var:
        return fields.keys() & {name for each in asked for name in each.split("=")}
    ensembles = {name for name, field in fields.items() if member_dims(field)}
    return ensembles or (set() if len(fields) < len(data.data_vars) else set(fields))
