"""The line of `decompose`'s summary that says how much of the epistemic part is the models' bias.

Taking the biases out needs every start before the first result, and so a second reading. The
summary instead decomposes a sample of series twice, which the command keeps as it reads.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import xarray as xr

from fastuq._base.messages import collect
from fastuq._cli import running
from fastuq._cli.forecast_inputs import OpenedForecast
from fastuq._cli.options import RuleOptions
from fastuq._cli.parser import Summary
from fastuq._cli.rule_jobs import MEAN, EveryRule, of_rule
from fastuq._io.writing.job_output import JobOutput
from fastuq._io.writing.sample import SeriesSample
from fastuq._labels.areas import named_weights
from fastuq._labels.frame import Frame
from fastuq._run.job import Block
from fastuq._run.planning import Needs
from fastuq._run.sums import Sums
from fastuq._scores.verbs.anomalies import location, member_mean, start_dim
from fastuq._scores.verbs.layout import VerbLayout

# The samples get at most this share of --memory. Decomposing one takes several times its size.
_MEMORY_SHARE = 1 / 16


def samples(
    jobs: Sequence[JobOutput], forecasts: Sequence[OpenedForecast], memory: int
) -> list[SeriesSample | None]:
    """For each job a sample, if `--anomalies` could take its forecast and there is room."""
    least = max(Needs.of(each.job).least for each in jobs)
    room = min(memory * _MEMORY_SHARE, memory - least) / len(jobs)

    def sample(output: JobOutput, forecast: OpenedForecast) -> SeriesSample | None:
        for blueprint in (model._blueprint for model in forecast.distributions):
            if blueprint.view_type.SECOND_ORDER or location(blueprint) is None:
                return None
        if (start := start_dim(forecast.frame)) not in output.job.sizes:
            return None
        return SeriesSample.within(output.job, start, int(room))

    return list(map(sample, jobs, forecasts))


def summarise(
    output: JobOutput, sample: SeriesSample, source: xr.Dataset, args: RuleOptions
) -> list[Summary]:
    """Print the mean epistemic part with and without the biases, and return the same as records."""
    if (block := sample.block()) is None:
        return []
    work, sizes = output.job.work, output.job.sizes
    assert isinstance(work, EveryRule)
    areas = named_weights(running.mean_weights(args), Frame.of(output.fields), sizes, source)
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
