"""What `calibrate` and `fit` share: fit a `PointModel` on an archive, within --memory."""

from __future__ import annotations

import argparse
import contextlib
import math
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import NamedTuple

from fastuq._archive import cf
from fastuq._archive.dask_inputs import FitSize, as_dask, check_memory
from fastuq._archive.destination import Destination, claim
from fastuq._archive.jobs import RegionJob, no_fields
from fastuq._cli import opening, predictors, running, stored_flags
from fastuq._cli.forecast_inputs import ForecastInputs
from fastuq._cli.parser import Summary
from fastuq._core import report
from fastuq._fitting.file_format import FileFormat
from fastuq._fitting.model import PointModel
from fastuq._labels.times import time_names

# What reducing a forecast to its columns needs for each point and case, besides the inputs.
_SCRATCH_BYTES = 100


class History(NamedTuple):
    """One variable's past forecasts and observations, yet to be read."""

    forecast: ForecastInputs
    arguments: predictors.Arguments
    obs_key: str
    """The observations' key in `forecast.inputs`."""
    dims: list[str]
    pool: list[str]

    @property
    def rows(self) -> int:
        """The cases times the pooled points."""
        return math.prod(self.forecast.frame.sizes[dim] for dim in {*self.dims, *self.pool})

    @property
    def cases(self) -> int:
        """How many rows of one fit have an observation, as far as the labels tell."""
        return round(self.rows * self.forecast.inputs[self.obs_key].share_present())

    @property
    def separate(self) -> dict[str, int]:
        """The sizes of the dimensions along which each point has its own fit."""
        sizes = self.forecast.frame.sizes
        return {str(dim): sizes[dim] for dim in sizes if dim not in (*self.dims, *self.pool)}


@contextlib.contextmanager
def open_archive(args: argparse.Namespace, file_format: FileFormat) -> Iterator[Archive]:
    """Claim -o while the block lasts, and open each variable that the flags name."""
    if args.output.suffix != ".nc":
        raise ValueError(
            f"{args.output}: a {file_format.noun} is NetCDF, so its name must end in .nc"
        )
    with claim(args.output, opening.input_paths(args), overwrite=args.overwrite) as destination:
        opened = predictors.open_forecasts(args, {})
        names = [name for forecast, _ in opened for name in forecast.observed]
        histories = []
        for (forecast, arguments), obs in zip(
            opened, opening.observed_variables(args, names), strict=True
        ):
            (key,) = forecast.add_observations([obs])
            frame, where = forecast.frame, forecast.where
            dims = opening.dimensions(args.dim or [_case_dim(forecast)], frame, "--dim", where)
            pool = opening.dimensions(args.pool or (), frame, "--pool", where)
            histories.append(History(forecast, arguments, key, dims, pool))
        yield Archive(args, file_format, destination, histories)


class Archive(NamedTuple):
    """What a command is to fit on, and where the result goes."""

    args: argparse.Namespace
    file_format: FileFormat
    destination: Destination
    histories: list[History]

    @property
    def cases(self) -> int:
        """The least of the histories' `cases`."""
        return min(history.cases for history in self.histories)

    @property
    def fits(self) -> int:
        return sum(math.prod(history.separate.values()) for history in self.histories)

    @property
    def extent(self) -> str:
        """How much is fitted, for the line that a command prints."""
        words = f"{self.fits:,} {self.file_format.noun}(s) of up to {self.cases:,} cases each"
        if along := dict.fromkeys(dim for history in self.histories for dim in history.separate):
            words += f", along {opening.listed(along)}"
        names = opening.listed(history.forecast.name for history in self.histories)
        return f"{words}, for {names}" if len(self.histories) > 1 else words

    def fit_and_save(
        self,
        new_model: Callable[[], PointModel],
        *,
        together: Collection[str] = (),
        **options: object,
    ) -> Summary:
        """Fit a `new_model()` on each history, write them to -o, and give the command's summary.

        `options` go to the model's `fit`. `together` names dimensions, besides the cases and the
        pool, along which one call of the model's `_fit_block` needs all the points.
        """
        args, histories = self.args, self.histories
        resources, model = running.resources(args), new_model()
        jobs = [_job(history) for history in histories]
        sizes = [_size(history, model, together) for history in histories]
        check_memory(list(zip(jobs, sizes, strict=True)), resources.memory)
        fitted: dict[Hashable, PointModel] = {h.forecast.name: new_model() for h in histories}
        with report.collect() as tally:
            for history, job, size in zip(histories, jobs, sizes, strict=True):
                with as_dask(job, resources, size, args.output.resolve().parent) as arrays:
                    fitted[history.forecast.name].fit(
                        **history.arguments(arrays),
                        **options,
                        obs=arrays[history.obs_key],
                        dim=history.dims,
                        pool=history.pool,
                        threads=args.threads,
                    )
        for message in tally.messages():
            report.warn(message)
        chosen = {str(name): each._chosen() for name, each in fitted.items()}
        model = model._hold_variables(fitted) if len(fitted) > 1 else fitted.popitem()[1]
        observed = {h.forecast.name: str(h.forecast.inputs[h.obs_key].name) for h in histories}
        attrs = cf.provenance(self.file_format.title, args.command_line)
        stored_flags.save(
            model, self.destination, attrs | stored_flags.as_attribute(args, observed)
        )
        counted = args.scheduler is None  # Workers keep their counts, and warn in their own logs.
        return {
            "output": str(args.output),
            f"{self.file_format.noun}s": self.fits,
            "cases": self.cases,
            "chosen": {name: words for name, words in chosen.items() if words},
            "points": sum(math.prod(h.forecast.frame.sizes.values()) for h in histories),
            "missing": int((tally.missing + tally.left_out).total()) if counted else None,
            "invalid": tally.invalid.total() if counted else None,
        }


def _job(history: History) -> RegionJob:
    forecast = history.forecast
    whole = frozenset(forecast.own)
    return RegionJob(
        forecast.where, forecast.inputs, no_fields, whole, scratch_bytes=_SCRATCH_BYTES
    )


def _size(history: History, model: PointModel, together: Collection[str]) -> FitSize:
    sizes = history.forecast.frame.sizes
    dims = sizes if model._serial else {*history.dims, *history.pool, *together}
    others = len(history.forecast.inputs) - len(history.forecast.recipes[0].keys) - 1
    return FitSize(math.prod(sizes[dim] for dim in dims), model._most_columns + others)


def _case_dim(forecast: ForecastInputs) -> str:
    names, frame = time_names(forecast.frame), forecast.frame
    for name in (names.start, names.valid):
        if name is not None and frame.coords[name].ndim == 1:
            return str(frame.coords[name].dims[0])
    if "time" in frame.sizes or len(frame.sizes) == 1:
        return "time" if "time" in frame.sizes else str(next(iter(frame.sizes)))
    raise ValueError(
        f"{forecast.where} has no dimension of dates; name the cases with --dim, "
        f"among {opening.listed(frame.sizes)}"
    )
