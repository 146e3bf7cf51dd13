"""Open the forecasts and the observations of one command, prepared as its flags ask."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Mapping, Sequence

import xarray as xr

from fastuq._cli import flags
from fastuq._cli.distribution_flags import named_distribution
from fastuq._cli.opening import (
    Models,
    chances_by_quantity,
    forecast_paths,
    listed,
    open_files,
    shared_names,
    source_name,
    variable,
)
from fastuq._cli.options import Options, Summary, UsageError
from fastuq._io.paths import resolve_paths
from fastuq._io.reading.dataset import as_models
from fastuq._io.reading.join import at_own_times
from fastuq._io.reading.subset import select
from fastuq._labels.frame import Frame
from fastuq._labels.locating import locate
from fastuq._labels.preparing.accumulation import accumulated, accumulated_observations
from fastuq._labels.preparing.conversion import converted
from fastuq._labels.preparing.regridding import coarsest_grid, is_finer, regridded
from fastuq._labels.preparing.sites import at_sites, grid_of
from fastuq._labels.roles import is_station_dim, member_dims, names_with_role
from fastuq._labels.sphere import position_names
from fastuq._labels.units import units_of
from fastuq._labels.windows import stated_windows, window_of
from fastuq._run.truth import truth_of
from fastuq._scores.forecasts import is_probability
from fastuq._scores.forecasts.stored import stored_forecasts
from fastuq._scores.levels import level_dims

OBSERVED_NAME = "observed_variable"
"""The attribute by which intervals name the observations that they were calibrated on."""
_SAMPLED = "sampling the finer observations at the forecast's points (--regrid takes means)"


class InputFiles:
    """Nothing is read but labels, and the observations are opened once.

    A command that applies a saved model gives the `places` at which it was fitted.
    """

    def __init__(self, args: Options, places: xr.Dataset | None = None) -> None:
        if args.regrid and args.at_sites:
            raise UsageError("--regrid is for two grids, and --at-sites for stations; give one")
        args.check_goes_with(window_from="window")
        self._args, self._places = args, places
        self._first: xr.Dataset | None = None
        """The first forecast, before --select."""
        self.grid = xr.Dataset.from_dict(args.grid) if args.regrid and args.grid else None
        """That of --regrid, once the forecasts are open."""
        self._pairs: list[Summary] = []

    # The forecasts.

    def together(self) -> Models:
        """All the files as one dataset, with a `model` dimension if there are several models."""
        if None in self._paths:
            data = self._open(self._paths[None], self._args.member_dim)
            return self._selected(self._prepared({source_name(data): data}))
        models = self._named_models()
        names = self._args.var or shared_names({m: list(map(str, d)) for m, d in models.items()})
        aliases = {name: text.partition("=")[0] for text in names for name in text.split("=")}
        data = as_models(models, aliases, self._args.member_dim)
        return self._selected({source_name(data): data})

    def each(self) -> Models:
        """Each --model on its own, by its name. Without --model, the files as one dataset."""
        return self.together() if None in self._paths else self._selected(self._named_models())

    def models(self, dim: str) -> Models:
        """One dataset if `dim` is in the files, and otherwise one for each file or --model."""
        files = self._paths.get(None)
        if self._args.lagged or (len(files) == 1 if files else dim != "model"):
            return self.together()
        if not files:
            return self.each()
        first = self._open_model(files[:1])
        if dim in first.dims or (dim in first.coords and dim != "model"):
            return self.together()
        others = {file: self._open_model([file]) for file in files[1:]}
        return self._selected(self._apart({files[0]: first, **others}))

    def _named_models(self) -> Models:
        return self._apart({str(n): self._open_model(paths) for n, paths in self._paths.items()})

    def _apart(self, models: Models) -> Models:
        """Models that were opened one by one, checked and prepared."""
        if (dim := self._args.member_dim) and not any(dim in d.dims for d in models.values()):
            name, data = next(iter(models.items()))
            raise ValueError(
                f"{name} has no dimension {dim!r}; --member-dim must be one of {listed(data.dims)}"
            )
        return self._prepared(models)

    @functools.cached_property
    def _paths(self) -> dict[str | None, list[str]]:
        return forecast_paths(self._args)

    def _open_model(self, paths: list[str]) -> xr.Dataset:
        """--member-dim applies only to the models that have such a dimension."""
        if self._args.member_dim:
            with contextlib.suppress(ValueError):
                return self._open(paths, self._args.member_dim)
        return self._open(paths, None)

    def _open(self, paths: list[str], member_dim: str | None) -> xr.Dataset:
        """Only the variables of --var, where they are all that the command can need."""
        args = self._args
        opener = functools.partial(
            open_files, paths, args.table, args.assume, member_dim=member_dim
        )
        names = args.vector_vars or args.var
        if not names or args.names_other_variables or any("=" in name for name in names):
            return opener()
        try:
            return opener(var=names)
        except ValueError:  # The name may be that of a distribution, of chances or of intervals.
            from fastuq._verify.models import intervals_in

            with contextlib.suppress(ValueError):
                data = opener()
                held = {*stored_forecasts(data), *chances_by_quantity(data), *intervals_in(data)}
                if None in held or held & set(names):  # Plain `lower` and `upper` name no variable.
                    return data
            raise

    def _prepared(self, models: Models) -> Models:
        """The models at the stations or on the common grid, and over --window."""
        args, finished = self._args, {}
        places = self._other_side if args.at_sites or args.regrid else None
        if args.at_sites and places is None:
            raise UsageError("--at-sites takes its stations from --obs")
        if args.regrid and self.grid is None:
            forecasts = models.values() if self._places is None else ()
            self.grid = coarsest_grid(data for data in (*forecasts, places) if data is not None)
        for name, data in models.items():
            if args.at_sites and places is not None:
                data = at_sites(data, places, args.at_sites)
            if self.grid is not None and _forecast_values(data, args):
                data = self._regridded(data, self.grid)
            elif self.grid is not None and is_finer(data, self.grid):
                raise ValueError(
                    f"--regrid needs members or a point forecast, but {source_name(data)} holds a "
                    "distribution, which does not give that of a box's mean; regrid where it is "
                    "made, as with `fit --regrid`"
                )
            finished[name] = _over_window(data, args.window, args) if args.window else data
        return finished

    def _selected(self, models: Models) -> Models:
        """--select comes last, since a total over a window may need the lead time before it."""
        args, finished = self._args, {}
        for name, data in models.items():
            self._first = data if self._first is None else self._first
            finished[name] = chosen = select(data, args.select or ())
            leads = names_with_role(data, "lead") if args.lagged else ()
            if any(chosen[lead].size < data[lead].size for lead in leads):
                raise UsageError(
                    "--select cannot cut the lead times under --lagged, where earlier runs need "
                    "the longer ones; select from the output instead"
                )
        return finished

    def on_grid(self, data: xr.Dataset) -> xr.Dataset:
        """Further fields that have a grid, such as a climatology, where the forecasts were put."""
        if self._args.at_sites and _has_grid(data) and (sites := self._other_side) is not None:
            return at_sites(data, sites, self._args.at_sites)
        has_positions = None not in position_names(Frame.of(data))
        return self._regridded(data, self.grid) if self.grid is not None and has_positions else data

    def labels(self, path: str) -> xr.Dataset:
        """A file of masks or classes. They have no means, so each point takes the nearest."""
        data, places = open_files([path]), self._other_side if self._args.at_sites else self.grid
        return at_sites(data, places) if places is not None and _has_grid(data) else data

    def _regridded(self, data: xr.Dataset, grid: xr.Dataset) -> xr.Dataset:
        """Data whose points are those of the grid, or a part of them, stay as they are."""
        latitudes, longitudes = zip(
            *(grid_of(d, "the input").values() for d in (data, grid)), strict=True
        )
        lies_on_it = (
            not is_finer(data, grid)
            and (locate(*latitudes, periodic=False) >= 0).all()
            and (locate(*longitudes, periodic=True) >= 0).all()
        )
        return data if lies_on_it else regridded(data, grid, self._args.regrid or "mean")

    @property
    def _other_side(self) -> xr.Dataset | None:
        """What has the places for --at-sites and --regrid: a saved model, or the observations."""
        return self.observations if self._places is None and self._args.obs else self._places

    def threshold(self, word: float | str) -> float | str | xr.Dataset:
        """A number or an event's text as it is, and otherwise the fields of that file."""
        if not isinstance(word, str) or flags.events_in(word):
            return word
        return self.on_grid(open_files([word]))

    # The observations.

    @functools.cached_property
    def observations(self) -> xr.Dataset:
        """The files of --obs. If they hold the forecast too, --table and --assume apply."""
        args = self._args
        table = args.obs_table or (args.table if self.obs_hold_forecast else None)
        assume = args.obs_assume or (args.assume if self.obs_hold_forecast else None)
        data = open_files(args.obs or (), table, assume)
        try:
            chosen = select(data, args.obs_select or ())
        except ValueError as error:
            raise ValueError(str(error).replace("--select", "--obs-select", 1)) from error
        single = [dim for dim, size in chosen.sizes.items() if size == 1 < data.sizes[dim]]
        return chosen.isel(dict.fromkeys(single, 0)) if single else chosen

    @functools.cached_property
    def obs_hold_forecast(self) -> bool:
        """Whether a file of --obs is also one of the forecast's, under any name."""
        if not (self._args.files or self._args.model):
            return False
        forecasts = {os.path.realpath(path) for paths in self._paths.values() for path in paths}
        return not forecasts.isdisjoint(map(os.path.realpath, resolve_paths(self._args.obs or ())))

    def with_observations(self, path: str) -> InputFiles:
        """The same with other observations, which are put on the same sites or grid."""
        other = InputFiles(self._args.replace(obs=[path]), self._other_side)
        other.grid = self.grid
        return other

    def observed(
        self, forecasts: Mapping[str, xr.DataArray], preferred: Sequence[str] = ()
    ) -> list[xr.DataArray]:
        """The observations of each forecast variable, over --window and in --convert-units.

        The keys are the variables' names, as `t2m` or `t2m=tas`. The values give their attributes
        and labels. `preferred` are observed variables, such as a fit's, that serve if present.
        """
        args, data, names = self._args, self.on_grid(self.observations), list(forecasts)
        chosen: Sequence[str] | None = args.obs_var
        if chosen is None and preferred and set(preferred) <= set(data.data_vars):
            chosen = preferred
        if chosen is None:
            is_forecast = self.obs_hold_forecast and not args.obs_select
            find = functools.partial(truth_of, is_alone=len(names) == 1, holds_forecast=is_forecast)
            chosen = [
                str(find(_possible_names(name, forecast), data.data_vars, source_name(data)))
                for name, forecast in forecasts.items()
            ]
        if len(chosen) != len(names):
            raise UsageError(
                f"--obs-var names {len(chosen)} variable(s) for the forecast's {listed(names)}; "
                "give one for each, or choose with --var"
            )
        found, places = [], self.how_places_meet()
        for (name, forecast), observed in zip(forecasts.items(), chosen, strict=True):
            obs = at_own_times(variable(data, observed, "--obs-var", source_name(data)))
            if args.window and not level_dims(obs):
                units = units_of(forecast) if args.convert_units else None
                obs = accumulated_observations(obs, args.window, args.window_from, units)
            if args.convert_units:
                obs = converted(obs, units_of(forecast))
            self._pairs.append(self._pair(name, forecast, obs) | {"places": places})
            found.append(obs)
        return found

    def _pair(self, name: str, forecast: xr.DataArray, obs: xr.DataArray) -> Summary:
        windows = stated_windows(obs) or stated_windows(forecast)
        return {
            "forecast": name.replace("=", " or "),
            "observed": str(obs.name),
            "observations": source_name(self.observations),
            "units": units_of(forecast) or units_of(obs),
            "window": listed(dict.fromkeys(window.extent for window in windows)) or None,
        }

    def how_places_meet(self) -> str | None:
        """What brought the forecast and the observations to the same points, if anything did."""
        if self._args.at_sites:
            return f"at the stations ({self._args.at_sites})"
        if self.grid is not None:
            return f"regridded ({self._args.regrid}) to the coarsest grid"
        with contextlib.suppress(ValueError):  # Either may have no latitude-longitude grid.
            if self._first is not None and is_finer(self.observations, self._first):
                return _SAMPLED
        return None

    def print_pairs(self) -> Summary:
        """Say what `observed` has paired with what, and give the same for the summary."""
        for pair in self._pairs:
            units = f"in {pair['units']}" if pair["units"] else "in no stated units"
            details = listed(filter(None, (units, pair["window"], pair["places"])))
            print(
                f"paired {pair['forecast']} with {pair['observed']} of {pair['observations']}, "
                + details
            )
        return {"paired": self._pairs}


def _has_grid(data: xr.Dataset) -> bool:
    frame = Frame.of(data)
    positions = [frame.coords[name] for name in position_names(frame) if name is not None]
    dims = {dim for position in positions for dim in position.dims}
    return len(dims) > 1 and not any(is_station_dim(frame, dim) for dim in dims)


def _possible_names(name: str, forecast: xr.DataArray) -> list[str]:
    """What the observations of the forecast `t2m`, `t2m=tas` or `t2m_quantile` may be called."""
    stated = forecast.attrs.get(OBSERVED_NAME)
    plain = [re.sub("_quantiles?$", "", name)] if level_dims(forecast) else []
    return list(dict.fromkeys([*name.split("="), *plain, *([stated] if stated else [])]))


def _over_window(data: xr.Dataset, window: str, args: Options) -> xr.Dataset:
    """The forecast's own values as totals over --window, and the other variables as they are."""
    others = data.data_vars.keys() - _forecast_values(data, args)
    # Chances over another window cannot be added up, and `accumulated` says so.
    others -= {n for n in others if is_probability(data[n]) and window_of(data[n]) is not None}
    if args.window_from == "start" and len(others) == len(data.data_vars):
        raise ValueError(
            "--window-from start needs members or a point forecast; a distribution of totals "
            "does not give the distribution of their difference"
        )
    totals = accumulated(data.drop_vars(others), window, since=args.window_from, join_runs=False)
    return totals.assign({name: data.variables[name] for name in sorted(others, key=str)})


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
