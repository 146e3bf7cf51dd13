"""Find the files, variables and dimensions that a command line names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import xarray as xr

from fastuq._cli.options import Options, UsageError
from fastuq._io.paths import resolve_paths
from fastuq._io.reading.dataset import open_fields
from fastuq._io.tables.table_options import parse_table_options
from fastuq._labels.arguments import resolve_name
from fastuq._labels.frame import Labelled, describe_sizes
from fastuq._run.truth import shared_variables

Models = dict[str, xr.Dataset]
"""One dataset, or one for each model, by the name that messages use."""


def forecast_paths(args: Options) -> dict[str | None, list[str]]:
    """The files of each --model, or else all the files under the key None."""
    if bool(args.files) == bool(args.model):
        raise UsageError(
            "give the forecast either as FILE... or with --model NAME=GLOB "
            "(files come before any flag that takes several values)"
        )
    if args.files:
        return {None: resolve_paths(args.files)}
    return {name: resolve_paths(each) for name, each in model_patterns(args).items()}


def model_patterns(args: Options) -> dict[str, list[str]]:
    patterns: dict[str, list[str]] = {}
    for entry in args.model or ():
        name, equals, pattern = entry.partition("=")
        if not (name and equals and pattern):
            raise UsageError(f"--model {entry}: write NAME=GLOB, as in ecmwf='ecmwf/*.grib'")
        patterns.setdefault(name, []).append(pattern)
    return patterns


def open_files(
    paths: Sequence[str],
    table: Sequence[str] | None = None,
    assume: Sequence[str] | None = None,
    *,
    var: Sequence[str] | None = None,
    member_dim: str | None = None,
) -> xr.Dataset:
    """Open files without dask. `table` and `assume` hold the words of the flags of those names."""
    options, stated = parse_table_options(table), dict(w.split("=", 1) for w in assume or ())
    return open_fields(paths, var=var, member_dim=member_dim, table=options, assume=stated)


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


def shared_names(held: Mapping[str, Collection[str]]) -> list[str]:
    """The variables that every model has, or else each one's only one, written as `t2m=tas`."""
    if common := shared_variables(list(held.values())):
        return common
    if all(len(names) == 1 for names in held.values()):
        return ["=".join(dict.fromkeys(name for names in held.values() for name in names))]
    described = "; ".join(f"{model} has {listed(names)}" for model, names in held.items())
    raise ValueError(f"the models share no variable ({described}); pair them with --var NAME=OTHER")


def chances_by_quantity(data: xr.Dataset) -> dict[str, str]:
    """For a quantity such as `tp` that `data` lacks, its one variable of probabilities."""
    of = {str(name): field.attrs.get("probability_of") for name, field in data.data_vars.items()}
    counts = Counter(of.values())
    return {q: name for name, q in of.items() if q and counts[q] == 1 and q not in data}


def dimensions(names: Iterable[str], data: Labelled, flag: str, where: str) -> list[str]:
    """What `data` calls the dimensions that `flag` names, each once."""
    dims = [str(resolve_name(data, name)) for name in names]
    for dim in dims:
        if dim not in data.sizes:
            raise ValueError(
                f"{flag} {dim}: {where} has the dimensions {describe_sizes(data.sizes)}"
            )
    return list(dict.fromkeys(dims))


def input_paths(args: Options) -> list[str]:
    """Every file that the command reads."""
    paths = [path for files in forecast_paths(args).values() for path in files]
    for patterns in filter(None, (args.obs, args.features, args.further_inputs)):
        paths += resolve_paths(patterns)
    return paths


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(str, names))


def label_text(value: object) -> str:
    """A coordinate's label as people write it."""
    if isinstance(value, np.timedelta64):
        return f"{value / np.timedelta64(1, 'h'):g} h"
    if isinstance(value, np.datetime64) or hasattr(value, "calendar"):
        return str(value)[:16].replace("T", " ").removesuffix(" 00:00")
    return f"{value:.7g}" if isinstance(value, np.floating) else str(value)
