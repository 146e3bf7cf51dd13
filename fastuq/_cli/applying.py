"""What `intervals` and `predict` share: stream new forecasts through a saved `PointModel`."""

from __future__ import annotations

import argparse
import functools
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from fastuq._archive.jobs import RegionJob
from fastuq._cli import predictors, running, stored_flags
from fastuq._fitting import datasets
from fastuq._fitting.model import PointModel
from fastuq._reading.lazy_array import file_lock

Load = Callable[[Path], PointModel]
Predict = Callable[..., xr.Dataset]
"""Called as `predict(model, forecast=..., groups=..., threads=...)`, with `features` if the model
has any, for one variable and region. It must pickle, and keep dask arrays lazy."""


def apply_saved(
    args: argparse.Namespace,
    path: Path,
    load: Load,
    predict: Predict,
    *,
    title: str,
    scratch_bytes: Callable[[Any], int],
) -> dict[str, Any]:
    """Write `predict` of the model at `path` to -o, and give the command's summary.

    The forecast is read with the flags that the file remembers. If the file holds several
    variables, the fields are named `t2m_lower` and so on. `scratch_bytes(model)` is what
    `predict` needs for each point, besides its inputs and results.
    """
    output = running.checked_output(args)
    status = path.stat()
    saved = _SavedModel(load, path.absolute(), status.st_mtime_ns, status.st_ino)
    whole_model = _loaded(saved)
    fitted = stored_flags.flags_in(stored_flags.attributes(path))
    stored_flags.recall(args, fitted)
    if whole_model.variables and not args.var:
        args.var = [str(name) for name in whole_model.variables]
    opened, jobs = predictors.open_forecasts(args, fitted), []
    if len(opened) > 1 and not whole_model.variables:
        raise ValueError(f"{path} is for one variable; give --var once")
    for forecast, arguments in opened:
        variable = forecast.name if whole_model.variables else None
        model = whole_model if variable is None else whole_model._variable(variable)
        # Points without labels are known by their position, which a region would lose.
        sizes, shared = forecast.frame.sizes, {*forecast.frame.coords, *model.dims, *model.pool}
        whole = frozenset(forecast.own | {str(dim) for dim in sizes if dim not in shared})
        scratch = scratch_bytes(model) * math.prod(sizes.get(dim, 1) for dim in whole)
        compute = functools.partial(_compute, saved, variable, predict, arguments)
        jobs.append(
            RegionJob(
                forecast.where,
                forecast.inputs,
                compute,
                whole,
                needs_labels=True,
                scratch_bytes=scratch,
            )
        )
    return running.run_jobs(jobs, opened[0][0].source, title, output, args)


@dataclass(frozen=True)
class _SavedModel:
    """One version of a file. This, and not the model, travels to a cluster's workers."""

    load: Load
    path: Path
    modified: int
    inode: int


@functools.lru_cache(maxsize=1)
def _loaded(saved: _SavedModel) -> PointModel:
    """Each process reads the file once. All of them must read the same one."""
    with file_lock():
        model = saved.load(saved.path)
    if saved.path.stat().st_mtime_ns != saved.modified:
        raise OSError(f"{saved.path} changed while it was in use; run the command again")
    return model


def _compute(
    saved: _SavedModel,
    variable: Hashable | None,
    predict: Predict,
    arguments: predictors.Arguments,
    arrays: Mapping[str, xr.DataArray],
    threads: int,
) -> xr.Dataset:
    model = _loaded(saved) if variable is None else _loaded(saved)._variable(variable)
    fields = predict(model, **arguments(arrays), threads=threads)
    return fields if variable is None else datasets.prefixed(fields, variable)
