"""A report as a file, as text and as JSON."""

from __future__ import annotations

import math
from collections.abc import Hashable

import pandas as pd
import xarray as xr

from fastuq._archive.cf import conform
from fastuq._archive.destination import Destination
from fastuq._files import writing
from fastuq._labels.time_units import duration_text
from fastuq._reading.tables.writing import write_table
from fastuq._verify.report import results_of

_MOST_LINES = 200


def write(table: xr.Dataset, destination: Destination, command: str) -> None:
    """NetCDF holds the whole report. A CSV table holds the results, a row for each mean."""
    with destination.replacing() as partial, writing(destination.path):
        if destination.path.suffix == ".nc":
            described = conform(table, table, "Verification report", command)
            described.to_netcdf(partial, engine="netcdf4")
        else:
            write_table(_bins_as_columns(table), partial)


def as_records(table: xr.Dataset) -> list[dict[object, object]]:
    """The rows of the CSV table, for JSON."""
    return list(_rows(_bins_as_columns(table)).to_dict("records"))


def as_text(table: xr.Dataset) -> str:
    """The results but for histograms. Those with other dimensions form tables of their own."""
    results = results_of(table)
    bins = _bin_dims(results)
    by_dims: dict[frozenset[Hashable], list[Hashable]] = {}
    for name, field in results.drop_dims(bins).data_vars.items():
        by_dims.setdefault(frozenset(field.dims), []).append(name)
    notes = ["histograms and bins are in the file that -o writes, and in --json"] if bins else []
    return "\n\n".join([*(_one_table(results[names]) for names in by_dims.values()), *notes])


def _one_table(results: xr.Dataset) -> str:
    """Results on the same dimensions, with each skill beside its interval."""
    if (lines := math.prod(results.sizes.values())) > _MOST_LINES:
        sizes = " × ".join(f"{size} {dim}" for dim, size in results.sizes.items())
        return f"{lines:,} rows ({sizes}) are too many to print; -o or --json gives them"
    rows = _rows(results)
    for name, field in results.data_vars.items():
        reference = field.attrs.get("reference")
        form = "{:+.3f}" if reference else "{:,}" if field.dtype.kind == "i" else "{:#.4g}"
        rows[name] = [form.format(value) if value == value else "-" for value in rows[name]]
        if reference and "model" in rows:
            rows.loc[rows["model"] == reference, name] = "-"
    for name in results.data_vars:
        if f"{name}_lower" in rows:
            lower, upper = rows.pop(f"{name}_lower"), rows.pop(f"{name}_upper")
            rows[name] += (" [" + lower + ", " + upper + "]").where(lower != "-", "")
    return str(rows.to_string(index=False))


def _bin_dims(results: xr.Dataset) -> list[str]:
    return [str(dim) for dim in results.dims if str(dim).endswith("_bin")]


def _bins_as_columns(table: xr.Dataset) -> xr.Dataset:
    """The results with a variable for each bin, as `rank_1`, so that rows are not repeated."""
    results = results_of(table)
    bins = _bin_dims(results)
    columns = {
        f"{name}_{number + 1}": field.isel({dim: number}, drop=True)
        for name, field in results.data_vars.items()
        for dim in set(bins) & set(field.dims)
        for number in range(field.sizes[dim])
    }
    return results.drop_dims(bins).assign(columns)


def _rows(results: xr.Dataset) -> pd.DataFrame:
    """A row for each mean: its labels, with leads as text such as 24h, and then the results."""
    results = results.reset_coords(drop=True)
    dims = list(dict.fromkeys(dim for field in results.data_vars.values() for dim in field.dims))
    if not dims:
        return pd.DataFrame({name: [field.item()] for name, field in results.data_vars.items()})
    rows = results.to_dataframe(sorted(dims, key=lambda dim: dim == "model")).reset_index()
    for dim in (dim for dim in dims if rows[dim].dtype.kind == "m"):
        rows[dim] = list(map(duration_text, rows[dim].dt.total_seconds()))
    return rows
