"""The models' biases in `decompose`: take them out for --anomalies, and say how much they are.

Taking them out needs each model's mean over members and init times, and so a first pass. The
summary needs none: it decomposes a sample of series twice, which the command keeps as it reads.
"""

import contextlib
import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from fastuq._base.files import scratch_file
from fastuq._base.messages import collect
from fastuq._base.parameters import Context
from fastuq._cli.forecast_inputs import OpenedForecast
from fastuq._cli.options import RuleOptions, Summary
from fastuq._cli.rule_jobs import MEAN, EveryRule, of_rule
from fastuq._io.formats import ReadOptions
from fastuq._io.formats.netcdf import open_netcdf
from fastuq._io.writing.job_output import JobOutput, RegionFields
from fastuq._io.writing.means import Averaging
from fastuq._io.writing.sample import SeriesSample
from fastuq._io.writing.whole_file import netcdf_file
from fastuq._labels.areas import named_weights
from fastuq._labels.frame import Frame
from fastuq._labels.unread import derived, placeholder, with_values
from fastuq._run.bind import MEMBER, bind
from fastuq._run.job import Block, Job
from fastuq._run.passes import FilePass, open_pass
from fastuq._run.planning import Needs
from fastuq._run.sums import Sums
from fastuq._scores.forecasts.forecast import Forecast
from fastuq._scores.verbs.anomalies import centred, location, member_mean, member_sums, start_dim
from fastuq._scores.verbs.layout import VerbLayout
from fastuq._scores.verbs.request import Request

# The samples get at most this share of --memory. Decomposing one takes several times its size.
_MEMORY_SHARE = 1 / 16
# The first pass holds a mask, and weights and products in float64, for each member.
_SUMMING_BYTES = 32
_SUMS = ("total", "weight")


def centred_unread(
    request: Request, forecast: OpenedForecast, args: RuleOptions, files: contextlib.ExitStack
) -> tuple[Request, list[xr.Variable]]:
    """The request with unread anomalies for forecasts, and the mean that each of them is less.

    The means may exceed the memory, so they lie in hidden files beside -o until `files` ends.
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
        path, held = files.enter_context(scratch_file(args.output)), model._arrays()[position]
        dtype = np.result_type(held.dtype, np.float32)
        _write_mean(_sums(model, position, starts, forecast.where), dtype, path, args)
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


def _write_mean(sums: JobOutput, dtype: np.dtype, path: Path, args: RuleOptions) -> None:
    template = xr.Dataset({"mean": placeholder(sums.template["total"].sizes, dtype, {})})
    with open_pass(sums.job, args.resources) as reader:
        assert isinstance(reader, FilePass)
        with (
            netcdf_file(path, args.output, template, {"mean": reader.shape}) as write,
            contextlib.closing(sums.compute(list(sums.blocks(0, reader.shape)), reader)) as results,
        ):
            for block, found, _ in results:
                write(block.target, {"mean": found["total"] / found["weight"]})


def with_samples(
    jobs: Sequence[JobOutput], forecasts: Sequence[OpenedForecast], memory: int
) -> list[JobOutput]:
    """Each job with a sample to fill, if --anomalies could take its forecast and there is room."""
    least = max(Needs.of(each.job).least for each in jobs)
    room = min(memory * _MEMORY_SHARE, memory - least) / len(jobs)

    def sample(output: JobOutput, forecast: OpenedForecast) -> SeriesSample | None:
        for blueprint in (model._blueprint for model in forecast.distributions):
            if blueprint.view_type.SECOND_ORDER or location(blueprint) is None:
                return None
        if (start := start_dim(forecast.frame)) not in output.job.sizes:
            return None
        return SeriesSample.within(output.job, start, int(room))

    return [replace(job, sample=sample(job, f)) for job, f in zip(jobs, forecasts, strict=True)]


def summarise(output: JobOutput, source: xr.Dataset, args: RuleOptions) -> list[Summary]:
    """Print the mean epistemic part with and without the biases, and return the same as records."""
    if (sample := output.sample) is None or (block := sample.block()) is None:
        return []
    work, sizes = output.job.work, output.job.sizes
    assert isinstance(work, EveryRule)
    areas = named_weights(args.weighting, Frame.of(output.fields), sizes, source)
    weights = sample.picks().taken(areas.values.set_dims(tuple(sizes)).values)
    share, records = sample.count / sample.total, list[Summary]()
    basis = f" (estimated from {100 * share:.2g} % of the points)" if share < 1 else ""
    blocks = _with_and_without_means(work.layout, block)
    for call, (*_, name) in work.calls:
        if call.rule.uses_bandwidth and work.sweep:
            continue
        with collect():  # The run itself has counted the missing values.
            fields = [of_rule(call, work.layout.inputs(b), args.threads or 1)[-1] for b in blocks]
        biased, unbiased = (float(Sums.of(field, weights, (0, 1)).mean()) for field in fields)
        units = output.fields[name].attrs.get("units", "1")
        units = "" if units == "1" else f" {units}"
        print(
            f"  mean {name}: {_rounded(biased, share)}{units} with the models' biases, "
            f"{_rounded(unbiased, share)}{units} without{basis}"
        )
        means = {"with_bias": biased, "without_bias": unbiased}
        records.append({"variable": name, **means, "share_sampled": share})
    return records


def _with_and_without_means(layout: VerbLayout, sample: Block) -> tuple[Block, Block]:
    """The sample as issued, and as anomalies. Its axes are (series, start, model, member, ...)."""
    issued, centred = dict(sample), dict(sample)
    for number, (blueprint, keys, weights) in enumerate(layout.forecasts):
        key = keys[location(blueprint) or 0]
        if (mean := sample.get(f"{MEAN}{number}")) is not None:
            issued[key] = sample[key] + mean
            continue
        mean = member_mean(sample[key], sample.get(weights), (1, 3))
        centred[key] = sample[key] - mean.astype(np.result_type(sample[key], np.float32))
    return issued, centred


def _rounded(mean: float, share: float) -> str:
    """Three digits, or two of an estimate."""
    return f"{float(f'{mean:.{2 if share < 1 else 3}g}'):g}"
