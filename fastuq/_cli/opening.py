"""Open the files that a command line names, and decide which of their variables it means."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping, Sequence

import xarray as xr

from fastuq._cli.options import Options
from fastuq._cli.parser import UsageError
from fastuq._cli.preparing import prepared, windowed_observations
from fastuq._io.reading.dataset import open_fields
from fastuq._io.reading.paths import resolve_paths
from fastuq._io.reading.subset import select
from fastuq._io.tables.table_options import parse_table_options
from fastuq._labels.aliases import resolve_name
from fastuq._labels.frame import Labelled, describe_sizes
from fastuq._labels.roles import member_dims, names_with_role
from fastuq._scores.forecasts.stored import stored_forecasts

Models = dict[str, xr.Dataset]
"""One dataset, or one for each model, by the name that messages use."""

_OBSERVED_NAMES = ("obs", "observation", "observations", "observed")


def forecast_paths(args: Options) -> dict[str | None, list[str]]:
    """The files of each --model, or else all the files under the key None."""
    if bool(args.files) == bool(args.model):
        raise UsageError(
            "give the forecast either as FILE... or with --model NAME=GLOB "
            "(files come before any flag that takes several values)"
        )
    if args.files:
        return {None: resolve_paths(args.files)}
    patterns: dict[str, list[str]] = {}
    for entry in args.model or ():
        name, equals, pattern = entry.partition("=")
        if not (name and equals and pattern):
            raise UsageError(f"--model {entry}: write NAME=GLOB, as in ecmwf='ecmwf/*.grib'")
        patterns.setdefault(name, []).append(pattern)
    return {name: resolve_paths(each) for name, each in patterns.items()}


def open_together(args: Options, sites: xr.Dataset | None = None) -> Models:
    """All the files as one dataset, with a `model` dimension if there are several models.

    `sites` has the stations for --at-sites, in a command that reads no observations.
    """
    groups = forecast_paths(args)
    paths = groups.get(None) or {str(name): files for name, files in groups.items()}
    data = prepared(_open_forecast(paths, args, args.member_dim), args, _sites(args, sites))
    chosen = select(data, args.select or ())
    if args.lagged and any(
        chosen[lead].size < data[lead].size for lead in names_with_role(data, "lead")
    ):
        raise UsageError(
            "--select cannot cut the lead times under --lagged, where earlier starts need the "
            "longer ones; select from the output instead"
        )
    return {source_name(data): chosen}


def open_each(args: Options) -> Models:
    """Each --model on its own, by its name. Without --model, the files as one dataset."""
    groups = forecast_paths(args)
    if None in groups:
        return open_together(args)
    return _finished(
        {str(name): _open_one_model(paths, args) for name, paths in groups.items()}, args
    )


def open_models(args: Options, dim: str) -> Models:
    """One dataset if `dim` is in the files. Otherwise each file, or each --model, is one model."""
    groups = forecast_paths(args)
    files = groups.get(None)
    if args.lagged or (files is None and dim != "model") or (files and len(files) == 1):
        return open_together(args)
    models: Models = {}
    for name, paths in ({file: [file] for file in files} if files else groups).items():
        data = _open_one_model(paths, args)
        if files and not models and (dim in data.dims or (dim in data.coords and dim != "model")):
            return open_together(args)
        models[str(name)] = data
    if args.member_dim and not any(args.member_dim in data.dims for data in models.values()):
        name, data = next(iter(models.items()))
        raise ValueError(
            f"{name} has no dimension {args.member_dim!r}; "
            f"--member-dim must be one of {', '.join(map(str, data.dims))}"
        )
    return _finished(models, args)


def _finished(models: Models, args: Options) -> Models:
    sites = _sites(args, None)
    return {
        name: select(prepared(data, args, sites), args.select or ())
        for name, data in models.items()
    }


def _sites(args: Options, fitted: xr.Dataset | None) -> xr.Dataset | None:
    if not args.at_sites:
        return None
    if fitted is None and not args.obs:
        raise UsageError("--at-sites takes its stations from --obs")
    return open_observations(args) if fitted is None else fitted


def _open_one_model(paths: list[str], args: Options) -> xr.Dataset:
    """--member-dim applies to the models that have it: each may name its members differently."""
    if args.member_dim:
        with contextlib.suppress(ValueError):
            return _open_forecast(paths, args, args.member_dim)
    return _open_forecast(paths, args, None)


def _open_forecast(
    paths: list[str] | dict[str, list[str]], args: Options, member_dim: str | None
) -> xr.Dataset:
    """Only the variables of --var, unless it names a distribution that is stored in several."""
    opener = functools.partial(open_files, paths, args.table, member_dim=member_dim)
    only = _only(args)
    try:
        return opener(var=only)
    except ValueError:
        if only:
            with contextlib.suppress(ValueError):
                if set(only) & set(stored_forecasts(data := opener())):
                    return data
        raise


def open_files(
    paths: Sequence[str] | Mapping[str, Sequence[str]],
    table: Sequence[str] | None,
    *,
    var: Sequence[str] | None = None,
    member_dim: str | None = None,
) -> xr.Dataset:
    """Open files without dask. `table` holds the values of --table or --obs-table."""
    options = parse_table_options(table)
    return open_fields(paths, var=var, member_dim=member_dim, table=options)


def _only(args: Options) -> list[str] | None:
    """The variables to open, where --var names all that the command can need."""
    if args.names_other_variables:
        return None
    names = args.vector_vars or args.var
    return None if not names or any("=" in name for name in names) else list(names)


def source_name(data: xr.Dataset) -> str:
    """The file that messages name for a dataset."""
    first, *others = data.encoding.get("sources") or ["the input"]
    return f"{first} and {len(others)} more" if others else str(first)


def variable(data: xr.Dataset, name: str, flag: str, where: str) -> xr.DataArray:
    """The variable `name`, or the first that exists of `name=other=...`."""
    for option in name.split("="):
        if option in data.data_vars or option in data.coords:
            return data[option]
    raise ValueError(
        f"{where} has no variable {name!r}; {flag} must be one of {listed(data.data_vars)}"
    )


def dimensions(names: Iterable[str], data: Labelled, flag: str, where: str) -> list[str]:
    """What `data` calls the dimensions that `flag` names, each once."""
    dims = [str(resolve_name(data, name)) for name in names]
    for dim in dims:
        if dim not in data.sizes:
            raise ValueError(
                f"{flag} {dim}: {where} has the dimensions {describe_sizes(data.sizes)}"
            )
    return list(dict.fromkeys(dims))


def open_observations(args: Options) -> xr.Dataset:
    """The files of --obs. A table that holds the forecast too is read as --table says."""
    table = args.obs_table or (args.table if _holds_forecast(args) else None)
    data = open_files(args.obs or (), table)
    try:
        chosen = select(data, args.obs_select or ())
    except ValueError as error:
        raise ValueError(str(error).replace("--select", "--obs-select", 1)) from error
    single = [dim for dim, size in chosen.sizes.items() if size == 1 < data.sizes[dim]]
    return chosen.isel(dict.fromkeys(single, 0)) if single else chosen


def _holds_forecast(args: Options) -> bool:
    """Whether a file of --obs is also one of the forecast's."""
    if not (args.files or args.model):
        return False
    forecasts = {os.path.realpath(p) for paths in forecast_paths(args).values() for p in paths}
    return not forecasts.isdisjoint(map(os.path.realpath, resolve_paths(args.obs or ())))


def observed_variables(args: Options, names: Sequence[str]) -> list[xr.DataArray]:
    """The observations of each forecast variable, over --window."""
    if args.obs_var and len(args.obs_var) != len(names):
        raise UsageError(
            f"--obs-var names {len(args.obs_var)} variable(s) for the forecast's {listed(names)}; "
            "give one for each, or choose with --var"
        )
    data = open_observations(args)
    where = source_name(data)
    chosen = args.obs_var or _observed_names(data, names, shared=_holds_forecast(args))
    return [windowed_observations(variable(data, n, "--obs-var", where), args) for n in chosen]


def _observed_names(data: xr.Dataset, names: Sequence[str], *, shared: bool) -> Sequence[str]:
    """The forecast's own names, or variables that are named as observations, or the only one.

    A variable with the forecast's name is itself a forecast if it has members, or if its file is
    `shared` with the forecast. It then yields to one that is named as observations.
    """
    held = {str(name).lower(): str(name) for name in data.data_vars}

    def observed(name: str) -> str | None:
        options = name.split("=")
        same = next((option for option in options if option in data.data_vars), None)
        if same and not shared and all(data.sizes[d] == 1 for d in member_dims(data[same])):
            return same
        spellings = [f"{o}_{word}".lower() for o in options for word in _OBSERVED_NAMES]
        spellings += [f"{word}_{o}".lower() for o in options for word in _OBSERVED_NAMES]
        found = [held[spelling] for spelling in spellings if spelling in held]
        if not found and len(names) == 1:
            found = [held[word] for word in _OBSERVED_NAMES if word in held]
        if len(found) == 1:
            return found[0]
        if len(data.data_vars) == len(names) == 1:
            return next(iter(held.values()))
        return None if shared and len(data.data_vars) > len(names) else same

    chosen = [found for found in map(observed, names) if found is not None]
    if len(chosen) == len(names):
        return chosen
    where = source_name(data)
    raise ValueError(
        f"{where} holds {listed(data.data_vars)}, and the forecast {listed(names)}; "
        "pair them with --var and --obs-var"
    )


def input_paths(args: Options) -> list[str]:
    """Every file that the command reads."""
    paths = [path for files in forecast_paths(args).values() for path in files]
    for patterns in filter(None, (args.obs, args.features)):
        paths += resolve_paths(patterns)
    return paths if args.saved_model is None else [*paths, str(args.saved_model)]


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(str, names))
