"""What `intervals` and `predict` share: stream new forecasts through a saved `PointModel`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar, cast

import xarray as xr

from fastuq._cli import predictors, running, stored_flags
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import FieldOptions
from fastuq._cli.parser import Summary
from fastuq._cli.predictors import Predictors
from fastuq._fitting import datasets
from fastuq._fitting.model import PointModel
from fastuq._fitting.points import Points
from fastuq._io.writing.job_output import JobOutput, RegionFields
from fastuq._labels.arguments import Data
from fastuq._labels.gather import Gather
from fastuq._run.inputs import Input
from fastuq._run.job import Job
from fastuq._run.planning import refuse_empty
from fastuq._run.relabelling import Relabelled, without_no_points
from fastuq._scores.forecasts import Categorical
from fastuq._scores.forecasts.forecast import Blueprint

_Model = TypeVar("_Model", bound=PointModel)

Predict = Callable[..., xr.Dataset]
"""Called as `predict(model, forecast=..., groups=..., threads=...)`, with `features` if the model
has any, for one variable and region. It must pickle, and take arrays without points."""

# The keys, among a job's inputs, of the results of `PointModel._locate`.
_LOCATED = {False: "fit numbers", True: "pool places"}


def apply_saved(
    args: FieldOptions,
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
        args = stored_flags.recall(args, fitted)
        if variables and not args.var:
            args = replace(args, var=[str(name) for name in variables])
        first = next(iter(variables.values()), _loaded(saved))
        files = InputFiles(args, xr.Dataset(coords=first._domain.frame.coordinates()))
        of_points = first._domain.kind == "array"
        opened, args = predictors.open_forecasts(args, files, fitted, of_points=of_points)
        if len(opened) > 1 and not variables:
            raise ValueError(f"{path} is for one variable; give --var once")
        jobs = []
        for each in opened:
            name, points = each.forecast.name, each.points(args.resources)
            own = functools.partial(predict, name=name) if names_fields else predict
            variable = name if variables else None
            prefix = None if names_fields else variable
            compute = _Compute(saved, variable, own, points.blueprint, points.last, prefix)
            jobs.append(_job(each, points, compute, scratch_bytes(cast("_Model", compute.model))))
        return running.run_jobs(jobs, opened[0].forecast.source, title, output, args)


def _job(given: Predictors, points: Points, compute: _Compute, scratch_bytes: int) -> JobOutput:
    model, own = compute.model, points.forecasts[0].inputs
    refuse_empty(points.title, points.sizes)
    model._domain.check_points(points)
    inputs: dict[str, Data] = {**own, **given.inputs(points)}
    for pooled, numbers in model._locate(points).items():
        numbers.encoding["preferred_chunks"] = dict.fromkeys(numbers.dims, 1)
        inputs[_LOCATED[pooled]] = Input(Gather(numbers.variable), points.dims, numbers)
    compute = replace(compute, attrs=model._result_attributes(points))
    described = Relabelled.of(compute.fields, inputs, points.whole, own, points.last)
    form = described.on_no_points(inputs)
    fields = form.assign({n: without_no_points(f) for n, f in form.data_vars.variables.items()})
    # Unfinished stores record their regions, which never cut a dimension without labels.
    shared = {*points.frame.coords, *model.dims, *model.pool}
    whole = frozenset(dim for dim in points.sizes if dim not in shared)
    work = Relabelled(compute, described.frame, described.layouts)
    job = Job(work, inputs, points.sizes, whole, scratch_bytes=scratch_bytes, name=points.title)
    return JobOutput.of(job, fields)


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
    blueprint: Blueprint | None
    """The forecast's type, or None for a point forecast."""
    member_dim: Hashable
    prefix: str | None
    attrs: dict[str, str] = field(default_factory=dict)
    """For every field. One region's labels would not give them."""

    @property
    def model(self) -> PointModel:
        whole = _loaded(self.saved)
        return whole if self.variable is None else whole._variable(self.variable)

    def __call__(self, arrays: Mapping[str, xr.DataArray], threads: int | None) -> RegionFields:
        found = self.fields(arrays, threads).data_vars.variables
        return {str(name): field for name, field in found.items()}

    def fields(self, arrays: Mapping[str, xr.DataArray], threads: int | None) -> xr.Dataset:
        given = predictors.keywords(arrays) | {"forecast": arrays.get("values")}
        if self.blueprint is not None:
            own = [arrays[parameter.name] for parameter in self.blueprint.parameters]
            given["forecast"] = self.blueprint.build(own, self.member_dim, arrays.get("weights"))
        if "posterior" in arrays:
            given["posterior"] = Categorical(arrays["posterior"], self.member_dim)
        located = {pooled: arrays[key] for pooled, key in _LOCATED.items() if key in arrays}
        fields = self.predict(self.model._at(located), **given, threads=threads)
        for variable in fields.data_vars.variables.values():
            variable.attrs = variable.attrs | self.attrs
        return fields if self.prefix is None else datasets.prefixed(fields, self.prefix)
