"""`decompose --anomalies`: a first pass finds each model's own mean over members and starts."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from fastuq._base.files import scratch_file
from fastuq._base.parameters import Context
from fastuq._cli.forecast_inputs import OpenedForecast
from fastuq._io.formats import ReadOptions
from fastuq._io.formats.netcdf import open_netcdf
from fastuq._io.writing.job_output import JobOutput, RegionFields
from fastuq._io.writing.means import Averaging
from fastuq._io.writing.whole_file import netcdf_file
from fastuq._labels.unread import derived, placeholder, with_values
from fastuq._run.bind import MEMBER, bind
from fastuq._run.job import Block, Job, Resources
from fastuq._run.passes import FilePass, open_pass
from fastuq._scores.forecasts.forecast import Forecast
from fastuq._scores.verbs.anomalies import centred, location, member_sums, start_dim
from fastuq._scores.verbs.request import Request

# The first pass holds a mask, and weights and products in float64, for each member.
_SUMMING_BYTES = 32
_SUMS = ("total", "weight")


def centred_unread(
    request: Request,
    forecast: OpenedForecast,
    output: Path,
    resources: Resources,
    files: contextlib.ExitStack,
) -> tuple[Request, list[xr.Variable]]:
    """The request with unread anomalies for forecasts, and the mean that each of them is less.

    The means may exceed the memory, so they lie in hidden files beside `output` until `files` ends.
    """
    for model in request.forecasts:
        if location(model._blueprint) is None:
            kind = model._blueprint.kind
            raise ValueError(f"--anomalies cannot shift {forecast.name}, a {kind} forecast")
    if start_dim(forecast.frame) is None:
        raise ValueError(
            f"--anomalies takes each model's mean over its starts, but {forecast.where} has no "
            "dimension of several starts"
        )
    means = []

    def less_mean(model: Forecast, position: int, starts: Hashable | None) -> xr.DataArray:
        path, held = files.enter_context(scratch_file(output)), model._arrays()[position]
        dtype = np.result_type(held.dtype, np.float32)
        _write_mean(_sums(model, position, starts, forecast.where), dtype, path, output, resources)
        mean = open_netcdf(str(path), ReadOptions())[0].variables["mean"]
        means.append(mean)
        return with_values(held, derived(np.subtract, [held.variable, mean], dtype), held.coords)

    return centred(request, True, less_mean), means


def _sums(model: Forecast, position: int, starts: Hashable | None, where: str) -> JobOutput:
    """The means over `starts` of a model's weighted sum of members, and of their total weight."""
    given = model._for_binding(where)
    arrays = {"values": list(given.arrays.values())[position]}
    arrays |= {} if model.weights is None else {"weights": model.weights}
    bound = bind([given._replace(arrays=arrays, own=given.own or MEMBER)])
    inputs = bound.forecasts[0].inputs
    scratch = _SUMMING_BYTES * inputs["values"].shape[-1]
    work = functools.partial(_member_sums, bound.dims)
    job = Job(work, inputs, bound.sizes, scratch_bytes=scratch, name=where)
    sums = {name: placeholder(bound.sizes, np.float64, {"long_name": name}) for name in _SUMS}
    fields = xr.Dataset(sums, bound.frame.coordinates())
    averaging = Averaging.of(fields, () if starts is None else (str(starts),), weights=None)
    return replace(JobOutput.of(job, fields), averaging=averaging)


def _member_sums(dims: tuple[Hashable, ...], context: Context, block: Block) -> RegionFields:
    sums = member_sums(block["values"], block.get("weights"), (-1,))
    return {name: xr.Variable(dims, each[..., 0]) for name, each in zip(_SUMS, sums, strict=True)}


def _write_mean(
    sums: JobOutput, dtype: np.dtype, path: Path, output: Path, resources: Resources
) -> None:
    template = xr.Dataset({"mean": placeholder(sums.template["total"].sizes, dtype, {})})
    with open_pass(sums.job, resources) as reader:
        assert isinstance(reader, FilePass)
        with (
            netcdf_file(path, output, template, {"mean": reader.shape}) as write,
            contextlib.closing(sums.compute(list(sums.blocks(0, reader.shape)), reader)) as results,
        ):
            for block, found, _ in results:
                write(block.target, {"mean": found["total"] / found["weight"]})
