"""The line of `decompose`'s summary that says how much of the epistemic part is the models' bias.

Taking the biases out needs every start before the first result, and so a second reading. The
summary instead decomposes a sample of series twice, which the command keeps as it reads.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import xarray as xr

from fastuq._aggregate.areas import named_weights
from fastuq._aggregate.sums import Sums
from fastuq._archive.jobs import RegionJob
from fastuq._archive.plan import least_memory
from fastuq._archive.sample import SeriesSample
from fastuq._cli import measures, running
from fastuq._cli.forecast_inputs import ForecastInputs
from fastuq._cli.parser import Summary
from fastuq._core.report import collect
from fastuq._labels.frame import Frame
from fastuq._verbs.anomalies import location, start_dim

# The samples get at most this share of --memory. Decomposing one takes several times its size.
_MEMORY_SHARE = 1 / 16


def samples(
    jobs: Sequence[RegionJob], forecasts: Sequence[ForecastInputs], memory: int
) -> list[SeriesSample | None]:
    """For each job a sample, if `--anomalies` could take its forecast and there is room."""
    room = min(memory * _MEMORY_SHARE, memory - max(map(least_memory, jobs))) / len(jobs)

    def sample(job: RegionJob, forecast: ForecastInputs) -> SeriesSample | None:
        for blueprint in (recipe.blueprint for recipe in forecast.recipes):
            if blueprint is None or blueprint.view_type.SECOND_ORDER or location(blueprint) is None:
                return None
        if (start := start_dim(forecast.frame)) not in job.sizes:
            return None
        return SeriesSample.within(job, forecast.inputs, str(start), int(room))

    return list(map(sample, jobs, forecasts))


def summarise(
    job: RegionJob, sample: SeriesSample, source: xr.Dataset, args: argparse.Namespace
) -> list[Summary]:
    """Print the mean epistemic part with and without the biases, and return the same as records."""
    if (arrays := sample.arrays()) is None:
        return []
    with collect():  # The run itself has counted the missing values.
        raw, centred = (
            measures.with_anomalies(job, starts)(arrays, args.threads or 1)
            for starts in (None, sample.dim)
        )
    areas = named_weights(running.mean_weights(args), Frame.of(job.fields), job.sizes, source)
    weights = sample.picks().taken(areas.values)
    share, records = sample.count / sample.total, list[Summary]()
    basis = f" (estimated from {100 * share:.2g} % of the points)" if share < 1 else ""
    for name, field in job.fields.data_vars.variables.items():
        if not str(name).endswith("epistemic") or len(field.dims) > len(job.sizes):
            continue
        biased, unbiased = (_mean(each.variables[name], weights) for each in (raw, centred))
        units = "" if field.attrs.get("units", "1") == "1" else f" {field.attrs['units']}"
        print(
            f"  mean {name}: {_rounded(biased, share)}{units} with the models' biases, "
            f"{_rounded(unbiased, share)}{units} without{basis}"
        )
        means = {"with_bias": biased, "without_bias": unbiased}
        records.append({"variable": name, **means, "share_sampled": share})
    return records


def _rounded(mean: float, share: float) -> str:
    """Three digits, or two of an estimate."""
    return f"{float(f'{mean:.{2 if share < 1 else 3}g}'):g}"


def _mean(field: xr.Variable, weights: xr.Variable) -> float:
    spread = weights.set_dims(dict(field.sizes)).values
    return float(Sums.of(field.values, spread, range(field.ndim)).mean())
