"""Read the reports of separate runs, and add them up."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import xarray as xr

from fastuq._base.files import uninterrupted
from fastuq._base.messages import advice
from fastuq._io.formats import file_format
from fastuq._io.lazy_array import naming
from fastuq._labels.description import Description, compare
from fastuq._labels.frame import Frame
from fastuq._labels.roles import GRID_ROLES, is_station_dim, role
from fastuq._labels.units import units_of
from fastuq._labels.windows import is_window
from fastuq._verify.averaging import LAYER_ROLES, in_order, is_place
from fastuq._verify.regions import REGION
from fastuq._verify.report import (
    CASE_TABLES,
    COUNT,
    FORMAT_KEY,
    LAST_STATED,
    MEMBERS,
    MODEL,
    START,
    SUM,
    VERIFIED,
    WEIGHT,
    Method,
    VariableReport,
    as_dataset,
    from_dataset,
)

_ALIKE_KINDS = {"i": "f", "u": "f", "U": "O"}


def merge_reports(reports: Iterable[xr.Dataset]) -> xr.Dataset:
    """The report of one run over all the cases of several reports, to rounding.

    The reports may differ in their init times, lead times, vertical levels or stations, so an
    archive can be verified month by month, and a rollout lead by lead. Confidence intervals are
    worked out afresh from the whole series. The observations are not compared.

    Raises:
        ValueError: Two reports share a case, or they differ in their quantity, grid, models,
            metrics, regions, groups, events, weights, units, references or climatology, or in how
            the models were made comparable. Arrays among those are compared by value, unless they
            vary in time. Histograms and the parts of a score need ensembles of equal size.
    """
    if isinstance(reports, xr.Dataset):
        raise TypeError("reports must be a list of the Datasets that verify gave, not one Dataset")
    return _merged({f"reports[{number}]": table for number, table in enumerate(reports)})


def _merged(tables: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """`merge_reports` of reports by the names that messages call them."""
    if not tables:
        raise ValueError("there is no report to merge")
    reports = {name: from_dataset(table, name) for name, table in tables.items()}
    (first_name, first), *others = reports.items()
    for name, report in others:
        if report.keys() != first.keys():
            ours, theirs = ([prefix.rstrip("_") for prefix in each] for each in (first, report))
            raise ValueError(f"{first_name} verifies the variables {ours}, and {name} {theirs}")
    return as_dataset(
        {prefix: _added({name: each[prefix] for name, each in reports.items()}) for prefix in first}
    )


def _added(reports: Mapping[str, VariableReport]) -> VariableReport:
    if len({report.method.sums_format for report in reports.values()}) > 1:
        reports = _in_one_format(reports)
    (first_name, (method, _)), *others = reports.items()
    for name, report in others:
        _check_same_method(method, report.method, (first_name, name))
    for name, report in reports.items():
        if set(method.models or ()) - set(report.sums.indexes.get(MODEL, ())):
            raise ValueError(f"{name} has lost some of its models {method.models}; merge it whole")
    sums = dict(zip(reports, _in_one_layout(list(reports.values())), strict=True))
    total = sums[first_name]
    for number, (name, _) in enumerate(others, 1):
        _check_same_labels(total, sums[name], (first_name, name))
        if _shared_case(total, sums[name]) is not None:
            _refuse_shared_case(dict(list(sums.items())[:number]), name, sums[name])
        total = _sum_of(total, sums[name], (first_name, name))
    order = {dim: in_order(total[dim].values) for dim in method.groups}
    order |= {MODEL: np.array(method.models)} if method.models else {}
    order |= {REGION: np.array(list(method.regions))} if method.regions else {}
    for dim in order.keys() & total.sizes.keys():  # Not `sel`, which takes booleans for a mask.
        positions = total.indexes[dim].get_indexer(order[dim])
        total = total.isel({dim: positions[positions >= 0]})
    pairings = [report.method.pairing for report in reports.values()]
    pairing = {
        label: text + " and others" * any(each.get(label, text) != text for each in pairings)
        for each in pairings[::-1]
        for label, text in each.items()
    }
    total = total.sortby(START) if START in total.coords else total
    return VariableReport(replace(method, pairing=pairing), total)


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
            "cases again, or merge the older and the newer reports separately"
        )
    merged_as = {}
    for name, (method, sums) in reports.items():
        if method.sums_format == 1:
            method = replace(
                method, fields=new.fields, levels=new.levels, sums_format=new.sums_format
            )
        merged_as[name] = VariableReport(method, sums)
    return merged_as


def _check_same_method(ours: Method, theirs: Method, names: tuple[str, str]) -> None:
    for (key, mine), other in zip(asdict(ours).items(), asdict(theirs).values(), strict=True):
        if key == "units":
            compare(Description(names[0], {key: mine}), Description(names[1], {key: other}))
        elif mine != other and key != "pairing":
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


def _in_one_layout(reports: Sequence[VariableReport]) -> list[xr.Dataset]:
    """The sums, with a dimension for each lone lead or level that differs between them, and with
    only as much detail of their cases and members as all of them have recorded."""
    tables = [_with_case_table(report) for report in reports]
    labels = {n: x for each in tables for n, x in each.coords.variables.items() if not x.ndim}
    for name, label in labels.items():
        stated = [each.coords.variables[name] for each in tables if name in each.coords]
        differ = len(stated) == len(tables) and not all(map(label.equals, stated))
        if differ and role(name, label) in LAYER_ROLES:
            tables = [each if each[name].ndim else _layered(each, name) for each in tables]
    times, stations = CASE_TABLES
    partial = [n for n in (stations, SUM + MEMBERS) if not all(n in each for each in tables)]
    shared = set.intersection(*(set(each.dims) for each in tables))
    for number, each in enumerate(tables):
        own = {dim for dim in each.dims if str(dim).startswith(VERIFIED)} - shared - {START}
        each = each.assign({times: each[times].max(own & set(each[times].dims))})
        tables[number] = each.drop_vars(partial, errors="ignore").drop_dims(own, errors="ignore")
    return tables


def _with_case_table(report: VariableReport) -> xr.Dataset:
    """A report that has not recorded its cases may have them at each of its init times."""
    sums, count = report.sums, report.total(COUNT)
    if CASE_TABLES[0] in sums:
        return sums
    frame, cells = Frame.of(sums), (*report.method.groups, REGION)
    verified = (count > 0).any([d for d in count.dims if d in cells or is_place(frame, d)])
    verified = verified.expand_dims({START: sums[START]}) if START in sums.coords else verified
    return sums.assign({CASE_TABLES[0]: verified.astype(np.int8)})


def _layered(sums: xr.Dataset, name: Hashable) -> xr.Dataset:
    """The sums with the lone lead or level `name` as their first dimension of cells."""
    labels, cells = dict(sums.coords.variables), sums[SUM + WEIGHT].dims
    for own, label in labels.items():
        if own == name or (is_window(label) and role(name, labels[name]) == "lead"):
            labels[own] = label.set_dims([name, *label.dims]) if not label.ndim else label
    layered = dict(sums.data_vars.variables)
    for own in layered.keys() - {CASE_TABLES[1]}:
        dims = layered[own].dims
        inner = [dim for dim in dims if dim in cells]
        layered[own] = layered[own].set_dims([*(d for d in dims if d not in cells), name, *inner])
    return xr.Dataset(layered, labels)


def _shared_case(ours: xr.Dataset, theirs: xr.Dataset) -> dict[Hashable, object] | None:
    """The labels of a case that both may have, or None."""
    labels: dict[Hashable, object] = {}
    for name in (name for name in CASE_TABLES if name in ours):
        both = ours[name] & theirs[name]
        if not both.any():
            return None
        first = np.unravel_index(both.values.argmax(), both.shape)
        labels |= {d: both.get_index(d)[at] for d, at in zip(both.dims, first, strict=True)}
    return labels


def _refuse_shared_case(earlier: Mapping[str, xr.Dataset], name: str, sums: xr.Dataset) -> None:
    for other, each in earlier.items():
        if (labels := _shared_case(each, sums)) is None:
            continue
        if START not in labels:
            raise ValueError(
                f"{other} and {name} were made from forecasts with no init times, so nothing "
                "shows that their cases differ; give the forecasts a coordinate init_time"
            )
        labels = {"init time": labels.pop(START), **labels}
        case = ", ".join(f"{str(dim).removeprefix(VERIFIED)} {x}" for dim, x in labels.items())
        raise ValueError(f"the {case} is in both {other} and {name}, and would count twice")


def _check_same_labels(ours: xr.Dataset, theirs: xr.Dataset, names: tuple[str, str]) -> None:
    """A label that one report lacks counts as having no cases there. That is right for leads,
    groups and stations, but not for a grid, nor for thresholds and bins, which share one weight."""
    refusal = f"cannot merge {names[0]} and {names[1]}"
    differing = set(ours.sizes) ^ set(theirs.sizes) or set(ours.data_vars) ^ set(theirs.data_vars)
    if differing:
        raise ValueError(f"{refusal}: only one of them has {sorted(map(str, differing))}")
    for dim in ours.sizes:
        mine, other = ours[dim], theirs[dim]
        kinds = {_ALIKE_KINDS.get(each.dtype.kind, each.dtype.kind) for each in (mine, other)}
        if len(kinds) > 1 or len({units_of(mine), units_of(other)} - {None}) > 1:
            raise ValueError(f"{refusal}: their {dim!r} labels are of different types or units")
        is_grid = role(dim, mine.variable) in GRID_ROLES and not is_station_dim(Frame.of(ours), dim)
        of_cases = dim in ours[SUM + WEIGHT].dims or str(dim).startswith(VERIFIED)
        if (is_grid or not of_cases) and set(mine.values) != set(other.values):
            raise ValueError(f"{refusal}: their {dim!r} labels differ")


def _sum_of(ours: xr.Dataset, theirs: xr.Dataset, names: tuple[str, str]) -> xr.Dataset:
    try:
        zeros = dict.fromkeys(ours.data_vars, 0)
        ours, theirs = xr.align(ours, theirs, join="outer", fill_value=zeros)
        labels = [each.coords.to_dataset() for each in (ours, theirs)]
        moved = [n for n, x in ours.coords.items() if x.attrs.get("comment") == LAST_STATED]
        latest = {n: theirs[n].fillna(ours[n]).variable for n in moved if n in theirs.coords}
        labels = [each.assign_coords(latest) for each in labels]
        coords = xr.merge(labels, join="exact", compat="no_conflicts").coords
    except ValueError as error:
        raise ValueError(
            f"cannot merge {names[0]} and {names[1]}, whose labels disagree: "
            f"{str(error).partition('. ')[0]}"
        ) from error
    with np.errstate(invalid="ignore"):
        sums = {
            name: (operator.or_ if name in CASE_TABLES else operator.add)(x, theirs.variables[name])
            for name, x in ours.data_vars.variables.items()
        }
    return xr.Dataset(sums, coords)


def is_report(path: str) -> bool:
    """Whether a path, of any format that fastuq reads, holds a report."""
    from fastuq._io.formats.netcdf import file_attributes

    is_netcdf = Path(path).is_file() and file_format(path).name.startswith("NetCDF")
    return is_netcdf and FORMAT_KEY in file_attributes(path)


def read_report(path: str) -> xr.Dataset:
    """A report, in memory."""
    if not is_report(path):
        raise ValueError(f"{path} is no .nc report of `fastuq verify`; only those hold the sums")
    with naming(path), uninterrupted():
        return xr.load_dataset(path, engine="netcdf4", decode_timedelta=True)


def merged_files(paths: Sequence[str]) -> xr.Dataset:
    """The report that these files add up to."""
    if twice := [path for path, count in Counter(paths).items() if count > 1]:
        raise ValueError(f"{twice[0]} is named twice, so each of its cases would count twice")
    return _merged({path: read_report(path) for path in paths})
