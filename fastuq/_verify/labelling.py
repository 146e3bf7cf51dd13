"""Turn the arrays of sums into the labelled Dataset that a report keeps."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from fastuq._labels.frame import Frame
from fastuq._labels.roles import role
from fastuq._verify.averaging import ReportCells, start_name
from fastuq._verify.metrics import THRESHOLD
from fastuq._verify.regions import REGION
from fastuq._verify.report import MODEL, START, START_SUM, SUM, Method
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
    if (start := start_name(frame)) is not None:
        if not frame.coords[start].ndim and method.reference and method.confidence:
            for name in work.series_statistics:  # A lone start is a series of one.
                table[START_SUM + name] = table[SUM + name].expand_dims(START)
        used = sorted(totals.starts)
        dates = xr.Variable(START, frame.coords[start].values.ravel()[used])
        dates.attrs["long_name"] = "starts that have cases"
        table = table.isel({START: used}, missing_dims="ignore")
        table = table.assign_coords({START: dates}).sortby(START)
    added: dict[Hashable, object] = {each.dim: each.labels for each in cells.groupings}
    added |= {MODEL: method.models} if method.models else {}
    added |= {REGION: list(method.regions)} if method.regions else {}
    added |= {THRESHOLD: thresholds} if thresholds is not None else {}
    single = [dim for dim in (MODEL, REGION) if dim not in added]
    single += [THRESHOLD] if thresholds is not None and not thresholds.ndim else []
    table = table.isel({dim: 0 for dim in single if dim not in cells.kept}, missing_dims="ignore")
    return table.assign_coords(_kept_labels(frame, cells).assign(added))


def _kept_labels(frame: Frame, cells: ReportCells) -> xr.Coordinates:
    """The labels that reports of other starts share."""
    kept = Frame.of(frame, [dim for dim in frame.sizes if dim not in cells.kept])
    start = start_name(frame)
    if start is not None and not frame.coords[start].ndim:
        for name, coord in frame.coords.items():
            if role(name, coord) in ("start", "time"):
                kept.discard(name)
    kept.discard(MODEL)
    return kept.coordinates()


def _stacked(sums: Mapping[int | None, xr.Variable], models: int) -> xr.Variable:
    """The models' sums side by side, with 0 for the statistics and the bins that one lacks."""
    first = next(iter(sums.values()))
    if None in sums or models == 1:
        return first
    stacked = np.zeros((models, *np.max([each.shape[1:] for each in sums.values()], axis=0)))
    for model, each in sums.items():
        stacked[(model, *map(slice, each.shape[1:]))] = each.values[0]
    return xr.Variable(first.dims, stacked)
