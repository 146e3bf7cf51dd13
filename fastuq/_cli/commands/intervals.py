"""`fastuq intervals`: apply a stored calibration to a new forecast."""

import functools
from collections.abc import Callable

import xarray as xr

from fastuq import conformal
from fastuq._cli import applying, running, stored_flags
from fastuq._cli.command_options import IntervalsOptions
from fastuq._cli.input_files import OBSERVED_NAME
from fastuq._cli.options import Summary
from fastuq.conformal import Adaptive, EpicScore, Split
from fastuq.conformal._prediction_sets import prefixed

# For each level: features, cutoffs and the point's share of the fitted model, in float64.
_SCRATCH_BYTES = 1500


def run(args: IntervalsOptions) -> Summary:
    with running.claimed_output(args) as output:
        saved = applying.SavedModel(args, output, args.calibration, conformal.load)
        jobs = []
        for each in saved.opened:
            variable = each.forecast.name if saved.variables else None
            job = saved.job(each, functools.partial(_predict, variable), _scratch_bytes)
            for observed in stored_flags.observed_names(saved.flags, [variable]):
                for field in job.fields.data_vars.variables.values():
                    field.attrs[OBSERVED_NAME] = observed
            jobs.append(job)
        source = saved.opened[0].forecast.source
        return running.run_jobs(jobs, source, "Conformal prediction regions", output, args)


def _scratch_bytes(calibrator: Split | EpicScore | Adaptive) -> int:
    return _SCRATCH_BYTES * len(calibrator._alphas)


def _predict(
    prefix: str | None, calibrator: Split | EpicScore | Adaptive, **arguments: object
) -> xr.Dataset:
    predict: Callable[..., xr.Dataset] = calibrator.predict
    return predict(**arguments) if prefix is None else prefixed(predict(**arguments), prefix)
