"""What `intervals` and `predict` share: stream new forecasts through a saved `PointModel`."""

from __future__ import annotations

import argparse
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar, cast

import xarray as xr

from fastuq._archive.inputs import RegionReader
from fastuq._archive.jobs import Arrays, RegionJob
from fastuq._cli import predictors, running, stored_flags
from fastuq._cli.forecast_inputs import ForecastInputs
from fastuq._cli.parser import Summary
from fastuq._fitting import datasets
from fastuq._fitting.model import PointModel

_Model = TypeVar("_Model", bound=PointModel)

Predict = Callable[..., xr.Dataset]
"""Called as `predict(model, forecast=..., groups=..., threads=...)`, with `features` if the model
has any, for one variable and region. It must pickle, and take arrays without points."""

# The keys, among a job's inputs, of the results of `PointModel._locate`.
_LOCATED = {False: "fit numbers", True: "pool places"}


def apply_saved(
    args: argparse.Namespace,
    path: Path,
    load: Callable[[Path], _Model],
    predict: Predict,
    *,
    title: str,
    scratch_bytes: Callable[[_Model], int],
    names_fields: bool = False,
) -> Summary:
    """Write `predict` of the model at `path` to -o, and give the command's summary.

    The forecast is read with the flags that the file remembers. If the file holds several
    variables, the fields are named `t2m_lower` and so on. With `names_fields`, `predict` gets the
    variable's `name` and names them itself. `scratch_bytes(model)` is what `predict` needs for each
    point, besides its inputs and results.
    """
    with running.claimed_output(args) as output:
        status = path.stat()
        saved = _SavedModel(load, path.absolute(), status.st_mtime_ns, status.st_ino)
        variables = _loaded(saved).variables
        fitted = stored_flags.flags_in(stored_flags.attributes(path))
        output.destination.release(path)  # A nightly update may now replace it.
        stored_flags.recall(args, fitted)
        if variables and not args.var:
            args.var = [str(name) for name in variables]
        first = next(iter(variables.values()), _loaded(saved))
        sites = xr.Dataset(coords=first._domain.frame.coordinates())
        opened = predictors.open_forecasts(args, fitted, sites)
        if len(opened) > 1 and not variables:
            raise ValueError(f"{path} is for one variable; give --var once")
        jobs = []
        for forecast, arguments in opened:
            own = functools.partial(predict, name=forecast.name) if names_fields else predict
            variable = forecast.name if variables else None
            compute = _Compute(saved, variable, own, arguments, None if names_fields else variable)
            jobs.append(_job(forecast, compute, scratch_bytes(cast("_Model", compute.model))))
        return running.run_jobs(jobs, opened[0][0].source, title, output, args)


def _job(forecast: ForecastInputs, compute: _Compute, scratch_bytes: int) -> RegionJob:
    model, inputs, sizes = compute.model, dict(forecast.inputs), forecast.frame.sizes
    labels = forecast.recipes[0].build({key: each.placeholder() for key, each in inputs.items()})
    compute = replace(compute, attrs=model._result_attributes(labels))
    for pooled, numbers in model._locate(labels).items():
        numbers.encoding["preferred_chunks"] = dict.fromkeys(numbers.dims, 1)
        inputs[_LOCATED[pooled]] = RegionReader.of(numbers)
    # Unfinished stores record their regions, which never cut a dimension without labels.
    shared = {*forecast.frame.coords, *model.dims, *model.pool}
    whole = frozenset(forecast.own | {str(dim) for dim in sizes if dim not in shared})
    scratch = scratch_bytes * math.prod(sizes.get(dim, 1) for dim in whole)
    return RegionJob(
        forecast.where, inputs, compute, whole, needs_labels=True, scratch_bytes=scratch
    )


@dataclass(frozen=True)
class _SavedModel:
    """One version of a file. This, and not the model, travels to a cluster's workers."""

    load: Callable[[Path], PointModel]
    path: Path
    modified: int
    inode: int


@functools.lru_cache(maxsize=1)
def _loaded(saved: _SavedModel) -> PointModel:
    """Each process reads the file once. All of them must read the same one."""
    model = saved.load(saved.path)
    if saved.path.stat().st_mtime_ns != saved.modified:
        raise OSError(f"{saved.path} changed while it was in use; run the command again")
    return model


@dataclass(frozen=True)
class _Compute:
    """One variable's fields in a region."""

    saved: _SavedModel
    variable: str | None
    """None if the file holds one variable."""
    predict: Predict
    arguments: predictors.Arguments
    prefix: str | None
    attrs: dict[str, str] = field(default_factory=dict)
    """For every field. One region's labels would not give them."""

    @property
    def model(self) -> PointModel:
        whole = _loaded(self.saved)
        return whole if self.variable is None else whole._variable(self.variable)

    def __call__(self, arrays: Arrays, threads: int) -> xr.Dataset:
        located = {pooled: arrays[key] for pooled, key in _LOCATED.items() if key in arrays}
        fields = self.predict(self.model._at(located), **self.arguments(arrays), threads=threads)
        for variable in fields.data_vars.variables.values():
            variable.attrs = variable.attrs | self.attrs
        return fields if self.prefix is None else datasets.prefixed(fields, self.prefix)
