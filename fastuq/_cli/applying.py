"""The jobs of `predict` and `intervals`, which call a public method on each batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar, cast

import xarray as xr

from fastuq._cli import predictors, stored_flags
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import Options
from fastuq._cli.predictors import Predictors
from fastuq._cli.relabelling import Relabelled, without_no_points
from fastuq._fitting.domain import FIT_NUMBERS, FOLDS, POOL_PLACES
from fastuq._fitting.model import PointModel
from fastuq._io.writing.destination import Destination
from fastuq._io.writing.job_output import JobOutput, RegionFields
from fastuq._labels.gather import Gather
from fastuq._run.bind import Bound
from fastuq._run.job import Input, Job
from fastuq._run.planning import refuse_empty
from fastuq._scores.forecasts import Categorical, Forecast
from fastuq._scores.forecasts.forecast import Blueprint

_Model = TypeVar("_Model", bound=PointModel)
Arrays = Mapping[str, xr.DataArray]


class SavedModel(Generic[_Model]):
    """A fit or a calibration, and the new forecasts, opened with the flags that it remembers."""

    def __init__(
        self, args: Options, output: Destination, path: Path, load: Callable[[Path], _Model]
    ) -> None:
        status, self._resources = path.stat(), args.resources
        self._file = _ModelFile(load, path.absolute(), status.st_mtime_ns, status.st_ino)
        model = _loaded(self._file)
        self.variables = model.variables
        self.flags = stored_flags.flags_in(stored_flags.attributes(path), model)
        output.release(path)  # A nightly update may now replace it.
        args = stored_flags.recall(args, self.flags)
        if self.variables and not args.var:
            args = args.replace(var=[str(name) for name in self.variables])
        domain = next(iter(self.variables.values()), model)._domain
        self.files = InputFiles(args, xr.Dataset(coords=domain.frame.coordinates()))
        self.opened, _ = predictors.open_forecasts(
            args, self.files, self.flags, of_points=domain.kind == "array"
        )
        if len(self.opened) > 1 and not self.variables:
            raise ValueError(f"{path} is for one variable; give --var once")

    def job(
        self,
        given: Predictors,
        predict: Callable[..., xr.Dataset],
        scratch_bytes: Callable[[_Model], int],
    ) -> JobOutput:
        """`predict(model, forecast=, groups=, threads=)` gives the fields of one batch, and gets
        `features=` too if there are any. It must pickle, and take arrays without points.
        `scratch_bytes(model)` is what it needs for each point, besides its inputs and results.
        """
        points = given.points(self._resources)
        variable = given.forecast.name if self.variables else None
        model, own = self._file.model(variable), points.forecasts[0].inputs
        model._domain.check_points(points)
        inputs = cast("dict[str, Input]", {**own, **given.inputs(points)})
        for key, numbers in model._locate(points).items():
            numbers.encoding["preferred_chunks"] = dict.fromkeys(numbers.dims, 1)
            inputs[key] = Input(Gather(numbers.variable), points.dims, numbers)
        attrs = model._result_attributes(points)
        compute = _Predicting(self._file, variable, predict, points.blueprint, points.last, attrs)
        work = Relabelled.of(compute, inputs, points.whole, own, points.last)
        cut = {*points.frame.coords, *model.dims, *model.pool}
        return job_output(work, inputs, points, cut, scratch_bytes(cast("_Model", model)))


def job_output(
    work: Relabelled[xr.Dataset],
    inputs: Mapping[str, Input],
    points: Bound,
    cut: Collection[Hashable],
    scratch_bytes: int,
) -> JobOutput:
    """Batches cut only the dimensions `cut`, since points without labels go by their position."""
    refuse_empty(points.title, points.sizes)
    form = work.on_no_points(inputs)
    fields = form.assign({n: without_no_points(f) for n, f in form.data_vars.variables.items()})
    whole = frozenset(dim for dim in points.sizes if dim not in cut)
    bare = Relabelled(functools.partial(_variables, work.function), work.frame, work.layouts)
    job = Job(bare, inputs, points.sizes, whole, scratch_bytes=scratch_bytes, name=points.title)
    return JobOutput.of(job, fields)


def _variables(
    function: Callable[[Arrays, int | None], xr.Dataset], arrays: Arrays, threads: int | None
) -> RegionFields:
    return {str(name): each for name, each in function(arrays, threads).data_vars.variables.items()}


def rebuilt(
    blueprint: Blueprint, arrays: Arrays, member_dim: Hashable, prefix: str = ""
) -> Forecast:
    """The forecast of a batch, from those of its arrays whose keys begin with `prefix`."""
    own = [arrays[prefix + parameter.name] for parameter in blueprint.parameters]
    dim = member_dim if any(member_dim in array.dims for array in own) else None
    return blueprint.build(own, dim, arrays.get(f"{prefix}weights"))


class _ModelFile(NamedTuple):
    """One version of a file. This, and not the model, travels to a cluster's workers."""

    load: Callable[[Path], PointModel]
    path: Path
    modified: int
    inode: int

    def model(self, variable: str | None) -> PointModel:
        """`variable` is None if the file holds only one."""
        return _loaded(self) if variable is None else _loaded(self)._variable(variable)


@functools.lru_cache(maxsize=1)
def _loaded(file: _ModelFile) -> PointModel:
    """Each process reads the file once. All of them must read the same one."""
    model = file.load(file.path)
    if file.path.stat().st_mtime_ns != file.modified:
        raise OSError(f"{file.path} changed while it was in use; run the command again")
    return model


@dataclass(frozen=True)
class _Predicting:
    """Makes one variable's fields in a batch, by a saved model."""

    file: _ModelFile
    variable: str | None
    predict: Callable[..., xr.Dataset]
    blueprint: Blueprint | None
    """The forecast's type, or None for a point forecast."""
    member_dim: Hashable
    attrs: dict[str, str]
    """For every field. One batch's labels would not give them."""

    def __call__(self, arrays: Arrays, threads: int | None) -> xr.Dataset:
        given = predictors.keywords(arrays) | {"forecast": arrays.get("values")}
        if self.blueprint is not None:
            given["forecast"] = rebuilt(self.blueprint, arrays, self.member_dim)
        if "posterior" in arrays:
            given["posterior"] = Categorical(arrays["posterior"], self.member_dim)
        located = {key: arrays[key] for key in (FIT_NUMBERS, POOL_PLACES, FOLDS) if key in arrays}
        model = self.file.model(self.variable)._at(located)
        fields = self.predict(model, **given, threads=threads)
        for variable in fields.data_vars.variables.values():
            variable.attrs = variable.attrs | self.attrs
        return fields
