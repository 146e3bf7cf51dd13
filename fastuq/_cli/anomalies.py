"""`decompose --anomalies`: a first pass finds each model's own mean over members and starts."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr

from fastuq._archive.blocks import JobOutput
from fastuq._archive.executors import Resources, open_executor
from fastuq._archive.inputs import RegionReader
from fastuq._archive.jobs import Arrays, RegionJob
from fastuq._archive.means import Averaging
from fastuq._archive.plan import make_plan
from fastuq._archive.progress import progress
from fastuq._archive.regions import count_points, placeholder
from fastuq._archive.sinks import netcdf_file
from fastuq._cli.forecast_inputs import ForecastInputs
from fastuq._cli.recipes import Recipe, mean_key
from fastuq._files import scratch_file
from fastuq._reading.formats.netcdf import open_netcdf
from fastuq._verbs.anomalies import location, member_sums, start_dim

# The first pass holds a mask, and weights and products in float64, for each member.
_SUMMING_BYTES = 32


@contextlib.contextmanager
def centred(
    job: RegionJob, forecast: ForecastInputs, output: Path, resources: Resources
) -> Iterator[RegionJob]:
    """`job` with the models' means among its inputs, which `Recipe.build` then subtracts.

    The means may exceed the memory, so they lie in a hidden file beside `output` meanwhile.
    """
    keys = [key for recipe in forecast.recipes for key in _locations(recipe, forecast)]
    members = sum(
        math.prod(size for dim, size in job.inputs[key].sizes.items() if dim in job.whole)
        for key in keys
    )
    with scratch_file(output) as path:
        _write_means(forecast, path, output, resources)
        (contents,) = open_netcdf(str(path), None)
        means = xr.Dataset(contents.variables)
        inputs = {mean_key(key): RegionReader.of(means[mean_key(key)]) for key in keys}
        scratch = job.scratch_bytes + 8 * members
        yield replace(job, inputs={**job.inputs, **inputs}, scratch_bytes=scratch)


def _locations(recipe: Recipe, forecast: ForecastInputs) -> tuple[str, ...]:
    """The keys of the arrays that move when a model's whole distribution does."""
    assert recipe.blueprint is not None
    if (position := location(recipe.blueprint)) is None:
        raise ValueError(
            f"--anomalies cannot shift {forecast.name}, a {recipe.blueprint.kind} forecast"
        )
    return recipe.keys if len(recipe.blueprint.parameters) == 1 else (recipe.keys[position],)


def _start_dim(forecast: ForecastInputs) -> str:
    if (dim := start_dim(forecast.frame)) is not None:
        return str(dim)
    raise ValueError(
        f"--anomalies takes each model's mean over its starts, but {forecast.where} has no "
        "dimension of several starts"
    )


@dataclass(frozen=True)
class _MemberSums:
    """A job's `compute`: the weighted sum of each model's members, and their total weight."""

    models: tuple[tuple[Recipe, tuple[str, ...]], ...]
    """Each model's recipe and the keys of its locations."""
    start: str

    def __call__(self, arrays: Arrays, threads: int) -> xr.Dataset:
        starts = {self.start: max(array.sizes.get(self.start, 0) for array in arrays.values())}
        fields = {}
        for recipe, keys in self.models:
            if isinstance(recipe.weights, str):
                weights = arrays[recipe.weights].variable
            else:
                given = recipe.weights
                weights = xr.Variable(recipe.own, list(given)) if given else xr.Variable((), 1.0)
            for key in keys:
                sizes = starts | dict(arrays[key].sizes) | dict(weights.sizes)
                values, spread = (each.set_dims(sizes) for each in (arrays[key].variable, weights))
                axes = values.get_axis_num(recipe.own)
                sums = member_sums(values.values, spread.values if weights.ndim else None, axes)
                dims = [dim for dim in sizes if dim != recipe.dim]
                for name, found in zip(("total", "weight"), sums, strict=True):
                    attrs = {"long_name": name}
                    fields[f"{key} {name}"] = xr.Variable(dims, found.squeeze(axes), attrs)
        return xr.Dataset(fields)


def _write_means(forecast: ForecastInputs, path: Path, output: Path, resources: Resources) -> None:
    models = tuple((recipe, _locations(recipe, forecast)) for recipe in forecast.recipes)
    keys = [key for _, own in models for key in own]
    weights = [recipe.weights for recipe in forecast.recipes if isinstance(recipe.weights, str)]
    inputs = {key: forecast.inputs[key] for key in (*keys, *weights)}
    members = max(inputs[key].sizes.get(recipe.dim, 1) for recipe, own in models for key in own)
    start = _start_dim(forecast)
    job = RegionJob(
        forecast.where,
        inputs,
        _MemberSums(models, start),
        frozenset(forecast.own),
        scratch_bytes=_SUMMING_BYTES * members,
    )
    sums = JobOutput(job, Averaging.of(job.fields, (start,), weights=None))
    template = xr.Dataset()
    for key in keys:
        dtype = np.result_type(inputs[key].dtype, np.float32)
        template[mean_key(key)] = placeholder(sums.template[f"{key} total"].sizes, dtype, {})
    with open_executor(resources) as executor:
        plan = make_plan(job, resources.memory, executor.slots)
        shapes = {mean_key(key): plan.shape for key in keys}
        blocks = list(sums.blocks(0, plan.shape))
        with (
            netcdf_file(path, output, template, shapes) as sink,
            progress(count_points(job.sizes), resources.progress) as advance,
            contextlib.closing(sums.compute(blocks, executor, plan, advance)) as results,
        ):
            for block, found, counts in results:
                means = {mean_key(k): found[f"{k} total"] / found[f"{k} weight"] for k in keys}
                sink.write(block.name, block.target, means, counts)
