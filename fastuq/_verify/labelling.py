"""Turn the arrays of sums into the labelled Dataset that a report keeps."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.frame import Frame
from fastuq._labels.roles import is_station_dim, role
from fastuq._verify.averaging import ReportCells, start_name
from fastuq._verify.matching import is_stated
from fastuq._verify.metrics import THRESHOLD
from fastuq._verify.regions import REGION
from fastuq._verify.report import (
    CASE_TABLES,
    LAST_STATED,
    MODEL,
    START,
    START_SUM,
    SUM,
    VERIFIED,
    Method,
)
from fastuq._verify.summing import Totals, Verification


def labelled_sums(
    totals: Totals, work: Verification, method: Method, frame: Frame, thresholds: xr.Variable | None
) -> xr.Dataset:
    """The sums under their stored names. `frame` is that of all the points.

    There is no dimension for a lone forecast's model, for absent regions, or for a lone threshold.
    """
    cells = work.averaging
    cell_dims = (*cells.kept, *(each.dim for each in cells.groupings), REGION)
    by_name: dict[str, dict[int | None, xr.Variable]] = {}
    for key, sums in totals.sums.items():
        dims = (*key.own_dims, *[START] * key.by_start, *cell_dims)
        dims, sums = (dims, sums) if key.model is None else ((MODEL, *dims), sums[None])
        name = (START_SUM if key.by_start else SUM) + key.statistic
        by_name.setdefault(name, {})[key.model] = xr.Variable(dims, sums)
    table = xr.Dataset({name: _stacked(parts, len(work.models)) for name, parts in by_name.items()})
    start = start_name(frame)
    for name, dims, verified in zip(CASE_TABLES, work.case_dims, totals.verified, strict=False):
        table = table.assign({name: _case_table(verified, dims, work, frame)})
    if start is not None:
        if not frame.coords[start].ndim:  # A lone start is a series of one.
            series = work.series_statistics if method.references and method.confidence else []
            table = table.assign({START_SUM + n: table[SUM + n].expand_dims(START) for n in series})
            table[CASE_TABLES[0]] = table[CASE_TABLES[0]].expand_dims(START)
        dates = xr.Variable(START, frame.coords[start].values.ravel())
        dates.attrs["long_name"] = "starts that have cases"
        used = table[CASE_TABLES[0]].any(set(table[CASE_TABLES[0]].dims) - {START}).values
        order = np.argsort(dates.values, kind="stable")
        table = table.assign_coords({START: dates}).isel({START: order[used[order]]})
    added: dict[Hashable, object] = {each.dim: each.labels for each in cells.groupings}
    added |= {MODEL: method.models} if method.models else {}
    added |= {REGION: list(method.regions)} if method.regions else {}
    added |= {THRESHOLD: thresholds} if thresholds is not None else {}
    single = [dim for dim in (MODEL, REGION) if dim not in added]
    single += [THRESHOLD] if thresholds is not None and not thresholds.ndim else []
    table = table.isel({dim: 0 for dim in single if dim not in cells.kept}, missing_dims="ignore")
    return table.assign_coords(_kept_labels(frame, cells).assign(added))


def _case_table(
    verified: Array, dims: tuple[Hashable, ...], work: Verification, frame: Frame
) -> xr.DataArray:
    """1 at the labels along `dims` that have cases. Averaged dimensions get names of their own."""
    table = xr.Variable(tuple(frame.sizes), verified)
    table = table.squeeze([dim for dim in frame.sizes if dim not in dims])
    if work.start_dim in dims and start_name(frame) is None:
        table = table.any(work.start_dim)
    averaged = [dim for dim in table.dims if dim not in (*work.averaging.kept, work.start_dim)]
    names = {dim: f"{VERIFIED}{dim}" for dim in averaged}
    labels = {names[dim]: frame.coords[dim].values for dim in averaged}
    names[work.start_dim] = START
    return xr.DataArray(table.values.astype(np.int8), labels, [names.get(d, d) for d in table.dims])


def _kept_labels(frame: Frame, cells: ReportCells) -> xr.Coordinates:
    """The labels that do not change with the init time, and each station's last stated ones."""
    averaged = [dim for dim in frame.sizes if dim not in cells.kept]
    kept, start = Frame.of(frame, averaged), start_name(frame)
    stations = {dim for dim in cells.kept if is_station_dim(frame, dim)}
    for name, label in frame.coords.items():
        if role(name, label) in ("start", "time"):
            if start is not None and not frame.coords[start].ndim:
                kept.discard(name)
        elif name not in kept.coords and stations & set(label.dims):
            kept.coords[name] = _last_stated(label, [dim for dim in label.dims if dim in averaged])
    kept.discard(MODEL)
    return kept.coordinates()


def _last_stated(label: xr.Variable, along: list[Hashable]) -> xr.Variable:
    label = label.to_base_variable().stack({"(along)": along})
    values = label.values[..., ::-1]
    last = np.take_along_axis(values, is_stated(values).argmax(axis=-1)[..., None], -1)[..., 0]
    return xr.Variable(label.dims[:-1], last, {**label.attrs, "comment": LAST_STATED})


def _stacked(sums: Mapping[int | None, xr.Variable], models: int) -> xr.Variable:
    """The models' sums side by side, with 0 for the statistics and the bins that one lacks."""
    first = next(iter(sums.values()))
    if None in sums or models == 1:
        return first
    stacked = np.zeros((models, *np.max([each.shape[1:] for each in sums.values()], axis=0)))
    for model, each in sums.items():
        stacked[(model, *map(slice, each.shape[1:]))] = each.values[0]
    return xr.Variable(first.dims, stacked)
