"""A report as a file, as text and as JSON."""

from __future__ import annotations

import math
import shutil
from collections import defaultdict
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.files import writing
from fastuq._io.tables.table_writer import write_table
from fastuq._io.writing.cf import conform
from fastuq._io.writing.destination import Destination
from fastuq._io.writing.whole_file import write_netcdf
from fastuq._labels.units import duration_text
from fastuq._scores.events import THRESHOLD
from fastuq._verify.metrics import BINS, COST_RATIO
from fastuq._verify.report import (
    COMPARISON_KEY,
    COUNT,
    MEMBERS,
    MODEL,
    REFERENCE,
    results_by_variable,
    results_of,
)

_MOST_LINES = 200

Fields = Mapping[Hashable, xr.Variable]


def write(table: xr.Dataset, destination: Destination, command: str) -> None:
    """NetCDF holds the whole report. A CSV table holds the results, a row for each mean."""
    if destination.path.suffix == ".csv":
        with destination.replacing() as partial, writing(destination.path):
            write_table(_bins_as_columns(table), partial)
        return
    described = conform(table, table, "Verification report", command)
    if destination.path.suffix == ".html":
        from fastuq.plot import page

        with destination.replacing() as partial, writing(destination.path):
            partial.write_text(page(described), encoding="utf-8")
        return
    write_netcdf(described, destination)


def as_records(table: xr.Dataset) -> list[dict[Hashable, object]]:
    """The rows of the CSV table, for JSON."""
    results = _bins_as_columns(table)
    return list(pd.DataFrame(_columns(results, results.data_vars.variables)).to_dict("records"))


def as_text(table: xr.Dataset) -> str:
    """The period, how the models were compared, and a table for each set of dimensions."""
    variables, tables = results_by_variable(table), defaultdict(list)
    notes: list[str] = []
    for variable, results in variables.items():
        if bins := _bin_dims(results):
            notes.append("histograms and curves are in the file that -o writes, and in --json")
        for dims, fields in _by_table(results.drop_dims(bins)).items():
            if (lines := math.prod(results.sizes[dim] for dim in dims)) > _MOST_LINES:
                sizes = " × ".join(f"{n} {dim}" for dim, n in results.sizes.items() if dim in dims)
                notes.append(f"{lines:,} rows ({sizes}) are too many to print; -o writes them")
                continue
            rows = _as_texts(results, fields)
            if len(variables) > 1:
                rows.insert(0, "variable", variable)
            tables[len(dims) + (len(variables) > 1), tuple(rows)].append(rows)
    texts = [_wrapped(pd.concat(rows), labels) for (labels, _), rows in tables.items()]
    lone = [name for name in table.coords if str(name).endswith(THRESHOLD) and not table[name].ndim]
    events = [f"{name} {_readable(table[name].variable).item()}" for name in lone]
    heading = "\n".join(filter(None, (table.attrs["period"], *events, table.attrs[COMPARISON_KEY])))
    return "\n\n".join([heading, *texts, *dict.fromkeys(notes)])


def _by_table(results: xr.Dataset) -> dict[frozenset[Hashable], dict[Hashable, xr.Variable]]:
    """The results by the dimensions of their table. The counts join the first table."""
    tables: dict[frozenset[Hashable], dict[Hashable, xr.Variable]] = defaultdict(dict)
    for name, field in results.data_vars.variables.items():
        dims = frozenset(field.dims)
        tables[next(iter(tables), dims) if name in (MEMBERS, COUNT) else dims][name] = field
    return tables


def _as_texts(results: xr.Dataset, fields: Fields) -> pd.DataFrame:
    """Results on the same dimensions, with each skill beside its interval."""
    columns = _columns(results, fields)
    for name, field in fields.items():
        reference = field.attrs.get(REFERENCE)
        form = "{:+z.3f}" if reference else "{:,}" if field.dtype.kind == "i" else "{:#.4g}"
        form = "{:.4g}" if name == MEMBERS else form
        texts = [form.format(value) if value == value else "-" for value in columns[name]]
        is_own = columns.get(MODEL) == columns.get(REFERENCE, reference) if reference else False
        columns[name] = np.where(is_own, "-", texts)
    for name in fields:
        if f"{name}_lower" in columns:
            lower, upper = columns.pop(f"{name}_lower"), columns.pop(f"{name}_upper")
            columns[name] = columns[name] + np.where(
                lower == "-", "", " [" + lower + ", " + upper + "]"
            )
    return pd.DataFrame(columns)


def _wrapped(rows: pd.DataFrame, labels: int) -> str:
    """As several tables if it is wider than the terminal. Each has the first `labels` columns."""
    width, parts = shutil.get_terminal_size((100, 24)).columns, [list(rows)[: labels + 1]]
    for name in list(rows)[labels + 1 :]:
        if rows[[*parts[-1], name]].to_string(index=False).index("\n") > width:
            parts.append(list(rows)[:labels])
        parts[-1].append(name)
    return "\n\n".join(rows[columns].to_string(index=False) for columns in parts)


def _bin_dims(results: xr.Dataset) -> list[Hashable]:
    return [dim for dim in results.dims if str(dim).endswith(BINS)]


def _bins_as_columns(table: xr.Dataset) -> xr.Dataset:
    """The results with a variable for each bin, so that rows are not repeated.

    Bins go by their number, as `rank_1`, and cost ratios by their value, as `economic_value_0.1`.
    """
    results = results_of(table)
    if own := [dim for dim in results.dims if str(dim).endswith(f"_{THRESHOLD}")]:
        # The variables' events share one column. Otherwise every combination would be a row.
        results = results.assign_coords(
            {d: _readable(results[d].variable).astype(str) for d in own}
        )
        fields = results.data_vars.values()
        joined = [
            each.rename(dict.fromkeys(set(own) & set(each.dims), THRESHOLD)) for each in fields
        ]
        results = xr.merge(joined, "no_conflicts", "outer")
    bins = _bin_dims(results)
    columns = {
        f"{name}_{results[dim].item(at) if dim == COST_RATIO else at + 1}": field.isel({dim: at})
        for name, field in results.data_vars.variables.items()
        for dim in set(bins) & set(field.dims)
        for at in range(field.sizes[dim])
    }
    return results.drop_dims(bins).assign(columns)


def _columns(results: xr.Dataset, fields: Fields) -> dict[Hashable, np.ndarray]:
    """A row for each mean: its labels, and then the fields."""
    sizes = {dim: size for field in fields.values() for dim, size in field.sizes.items()}
    sizes = dict(sorted(sizes.items(), key=lambda pair: pair[0] == MODEL))
    labels = {dim: xr.Variable(dim, _readable(results[dim].variable)) for dim in sizes}
    return {
        name: each.set_dims(sizes).values.ravel() for name, each in {**labels, **fields}.items()
    }


def _readable(labels: xr.Variable) -> np.ndarray:
    """Lead times as text, and thresholds with their comparison unless they are to be exceeded."""
    values, comparison = labels.values, labels.attrs.get("comparison", ">")
    if values.dtype.kind == "m":
        return np.array(list(map(duration_text, values / np.timedelta64(1, "s"))))
    if values.dtype.kind == "f" and comparison != ">" and "events" not in labels.attrs:
        return np.array([f"{comparison}{value:.12g}" for value in values.flat])
    return values
