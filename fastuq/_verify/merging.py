"""Read the reports of separate runs, and add them up."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import xarray as xr

from fastuq._base.files import uninterrupted
from fastuq._base.messages import advice
from fastuq._io.formats import file_format
from fastuq._io.reading.lazy_array import naming
from fastuq._labels.description import Description, compare
from fastuq._labels.frame import Frame
from fastuq._labels.roles import GRID_ROLES, is_station_dim, role
from fastuq._labels.units import units_of
from fastuq._verify.groupings import in_order
from fastuq._verify.metrics import MEMBERS
from fastuq._verify.regions import REGION
from fastuq._verify.report import (
    FORMAT_KEY,
    MODEL,
    START,
    SUM,
    Method,
    VariableReport,
    as_dataset,
    from_dataset,
    warn_of_few_starts,
)


def merge_reports(reports: Iterable[xr.Dataset]) -> xr.Dataset:
    """The report of one run over all the starts of several reports, such as monthly ones.

    Leads, groups and stations that only some reports have are kept. Confidence intervals are
    worked out afresh from the whole series of starts.

    Raises:
        ValueError: A start is in two reports, or they differ in their models, metrics, regions,
            thresholds, weights, units or reference, or in how the models were made comparable.
    """
    if isinstance(reports, xr.Dataset):
        raise TypeError("reports must be a list of the Datasets that verify gave, not one Dataset")
    return merged({f"reports[{number}]": table for number, table in enumerate(reports)})


def merged(tables: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """`merge_reports` of reports by the names that messages call them."""
    if not tables:
        raise ValueError("there is no report to merge")
    reports = {name: from_dataset(table, name) for name, table in tables.items()}
    (first_name, first), *others = reports.items()
    for name, report in others:
        if report.keys() != first.keys():
            ours, theirs = ([prefix.rstrip("_") for prefix in each] for each in (first, report))
            raise ValueError(f"{first_name} verifies the variables {ours}, and {name} {theirs}")
    variables = {
        prefix: _added({name: report[prefix] for name, report in reports.items()})
        for prefix in first
    }
    for total in variables.values():
        warn_of_few_starts(total)
    return as_dataset(variables)


def _added(reports: Mapping[str, VariableReport]) -> VariableReport:
    if len({report.method.sums_format for report in reports.values()}) > 1:
        reports = _in_one_format(reports)
    (first_name, (method, total)), *others = reports.items()
    for name, report in others:
        _check_same_method(method, report.method, (first_name, name))
    for name, report in reports.items():
        if set(method.models or ()) - set(report.sums.indexes.get(MODEL, ())):
            raise ValueError(f"{name} has lost some of its models {method.models}; merge it whole")
    _check_distinct_starts({name: report.sums for name, report in reports.items()})
    for name, report in others:
        total = _sum_of(total, report.sums, (first_name, name))
    order = {dim: in_order(total[dim].values) for dim in method.groups}
    order |= {MODEL: np.array(method.models)} if method.models else {}
    order |= {REGION: np.array(list(method.regions))} if method.regions else {}
    for dim in order.keys() & total.sizes.keys():  # Not `sel`, which takes booleans for a mask.
        positions = total.indexes[dim].get_indexer(order[dim])
        total = total.isel({dim: positions[positions >= 0]})
    return VariableReport(method, total.sortby(START))


def _in_one_format(reports: Mapping[str, VariableReport]) -> dict[str, VariableReport]:
    """Reports of formats 1 and 2 as format 2, unless their sums mean different things."""
    old = next(name for name, each in reports.items() if each.method.sums_format == 1)
    new = next(each.method for each in reports.values() if each.method.sums_format > 1)
    is_compared = len(new.fair) > 1 or new.has_climatology
    changes = {
        "its Brier score is not the fair one": "brier" in new.metrics and any(new.fair),
        "its climatology is corrected in another way": new.has_climatology,
        "it does not score quantiles in the same way": new.levels
        and (is_compared or {"brier", "pit"} & set(new.metrics)),
    }
    if change := next((text for text, applies in changes.items() if applies), None):
        raise ValueError(
            f"cannot merge {old} with a newer report: it has format 1, so {change}; verify its "
            "starts again, or merge the older and the newer reports separately"
        )
    merged_as = {}
    for name, (method, sums) in reports.items():
        if method.sums_format == 1:
            method = replace(method, levels=new.levels, sums_format=new.sums_format)
        merged_as[name] = VariableReport(method, sums)
    return merged_as


def _check_same_method(ours: Method, theirs: Method, names: tuple[str, str]) -> None:
    for (key, mine), other in zip(asdict(ours).items(), asdict(theirs).values(), strict=True):
        if key == "units":
            compare(Description(names[0], {key: mine}), Description(names[1], {key: other}))
        elif mine != other:
            what = f"their {key.replace('_', ' ')}"
            if key == "fields":
                what = next(title for title in mine | other if mine.get(title) != other.get(title))
                mine, other = mine.get(what), other.get(what)
            raise ValueError(
                f"cannot merge reports that differ in {what}: "
                f"{names[0]} has {mine}, and {names[1]} has {other}"
                + f"; give both runs the same {advice('fair=', '--fair')}"
                * (key == "fair")
            )


def _check_distinct_starts(sums: Mapping[str, xr.Dataset]) -> None:
    seen: dict[object, str] = {}
    for name, each in sums.items():
        if START not in each.coords:
            raise ValueError(
                f"{name} was made from a forecast with no start times, so nothing shows that its "
                "cases differ from the other reports'"
            )
        for start in each.indexes[START]:
            if seen.setdefault(start, name) != name:
                raise ValueError(
                    f"the start {start} is in both {seen[start]} and {name}, and would count twice"
                )


def _sum_of(ours: xr.Dataset, theirs: xr.Dataset, names: tuple[str, str]) -> xr.Dataset:
    if not all(SUM + MEMBERS in each for each in (ours, theirs)):  # Format 1 did not count them.
        ours, theirs = (each.drop_vars(SUM + MEMBERS, errors="ignore") for each in (ours, theirs))
    differing = {
        d for d in {*ours.sizes, *theirs.sizes} if (d in ours.sizes) != (d in theirs.sizes)
    }
    if differing or set(ours.data_vars) != set(theirs.data_vars):
        what = sorted(map(str, differing or set(ours.data_vars) ^ set(theirs.data_vars)))
        raise ValueError(f"cannot merge {names[0]} and {names[1]}: only one of them has {what}")
    for dim in ours.sizes:
        if problem := _mismatch(ours, theirs, dim):
            raise ValueError(f"cannot merge {names[0]} and {names[1]}: their {dim!r} {problem}")
    try:
        zeros = dict.fromkeys(ours.data_vars, 0.0)
        ours, theirs = xr.align(ours, theirs, join="outer", fill_value=zeros)
        labels = [each.coords.to_dataset() for each in (ours, theirs)]
        coords = xr.merge(labels, join="exact", compat="no_conflicts").coords
    except ValueError as error:
        raise ValueError(
            f"cannot merge {names[0]} and {names[1]}, whose labels disagree: "
            f"{str(error).partition('. ')[0]}"
        ) from error
    with np.errstate(invalid="ignore"):
        sums = {name: ours.variables[name] + theirs.variables[name] for name in ours.data_vars}
    return xr.Dataset(sums, coords)


def _mismatch(ours: xr.Dataset, theirs: xr.Dataset, dim: Hashable) -> str:
    """Why the sums along `dim` do not add up, if they do not.

    A label that one report lacks counts as having no cases there. That is right for leads, groups
    and stations, but not for a grid, nor for thresholds and bins, which share one sum of weights.
    """
    mine, other = ours[dim], theirs[dim]
    kinds = ({"i": "f", "u": "f", "U": "O"}.get(x.dtype.kind, x.dtype.kind) for x in (mine, other))
    if len(set(kinds)) > 1 or len({units_of(mine), units_of(other)} - {None}) > 1:
        return "labels are of different types or units"
    is_grid = role(dim, mine.variable) in GRID_ROLES and not is_station_dim(Frame.of(ours), dim)
    must_agree = is_grid or dim not in (*ours[SUM + "weight"].dims, START)
    return "labels differ" if must_agree and set(mine.values) != set(other.values) else ""


def is_report(path: str) -> bool:
    """Whether a path, of any format that fastuq reads, holds a report."""
    import netCDF4

    if not (Path(path).is_file() and file_format(path).name.startswith("NetCDF")):
        return False
    with naming(path), uninterrupted(), netCDF4.Dataset(path) as file:
        return FORMAT_KEY in file.ncattrs()


def read_report(path: str) -> xr.Dataset:
    """A report, in memory."""
    if not is_report(path):
        raise ValueError(f"{path} is no .nc report of `fastuq verify`; only those hold the sums")
    with naming(path), uninterrupted():
        return xr.load_dataset(path, engine="netcdf4", decode_timedelta=True)


def merged_files(paths: Sequence[str]) -> xr.Dataset:
    """The report that these files add up to."""
    tables = {}
    for path in paths:
        if path in tables:
            raise ValueError(f"{path} is named twice, so each of its starts would count twice")
        tables[path] = read_report(path)
    return merged(tables)
