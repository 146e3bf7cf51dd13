"""What `calibrate` and `fit` share: fit a `PointModel` on an archive, within --memory."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fastuq._base import messages
from fastuq._base.files import format_size
from fastuq._cli import opening, predictors, stored_flags
from fastuq._cli.command_options import FittingOptions
from fastuq._cli.forecast_inputs import OpenedForecast, observations_of, observed_title
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import Summary
from fastuq._fitting.domain import FileFormat
from fastuq._fitting.model import PointModel
from fastuq._fitting.points import Points
from fastuq._io.writing import cf
from fastuq._io.writing.destination import Destination, claim
from fastuq._labels.times import time_names
from fastuq._run.fit_points import COLUMN_BYTES, COLUMN_SCRATCH_BYTES
from fastuq._run.inputs import Input, Operand
from fastuq._run.job import Job
from fastuq._run.planning import Needs, refuse_empty
from fastuq._scores.forecasts import Categorical


class History(NamedTuple):
    """One variable's past forecasts and observations, bound and yet to be read."""

    predictors: predictors.Predictors
    points: Points
    obs: Input
    extras: Mapping[str, Operand]
    dims: list[str]
    pool: list[str]

    @property
    def forecast(self) -> OpenedForecast:
        return self.predictors.forecast

    @property
    def rows(self) -> int:
        """The cases times the pooled points."""
        return math.prod(self.forecast.frame.sizes[dim] for dim in {*self.dims, *self.pool})

    @property
    def cases(self) -> int:
        """How many rows of one fit have an observation, as far as the labels tell."""
        return round(self.rows * self.obs.share_present())

    @property
    def separate(self) -> dict[str, int]:
        """The sizes of the dimensions along which each point has its own fit."""
        sizes = self.forecast.frame.sizes
        return {str(dim): sizes[dim] for dim in sizes if dim not in (*self.dims, *self.pool)}


@contextlib.contextmanager
def open_archive(args: FittingOptions, path: Path, file_format: FileFormat) -> Iterator[Archive]:
    """Claim `path` while the block lasts, and open each variable that the flags name."""
    if path.suffix != ".nc":
        raise ValueError(f"{path}: a {file_format.noun} is NetCDF, so its name must end in .nc")
    with claim(path, opening.input_paths(args), overwrite=args.overwrite) as destination:
        files = InputFiles(args)
        opened, args = predictors.open_forecasts(args, files, {})
        resources = args.resources._replace(folder=path.resolve().parent)
        truths, histories = observations_of([each.forecast for each in opened], files), []
        for each, obs in zip(opened, truths, strict=True):
            forecast, points = each.forecast, each.points(resources)
            observed = points.unread_observations(obs, observed_title(obs))
            assert isinstance(observed, Input)
            frame, where = forecast.frame, forecast.where
            dims = opening.dimensions(args.dim or [_case_dim(forecast)], frame, "--dim", where)
            pool = opening.dimensions(args.pool or (), frame, "--pool", where)
            histories.append(History(each, points, observed, each.inputs(points), dims, pool))
        if files.grid is not None:
            args = args.replace(grid=files.grid.to_dict(encoding=True))
        yield Archive(args, files, file_format, destination, histories)


class Archive(NamedTuple):
    """What a command is to fit on, and where the result goes."""

    args: FittingOptions
    files: InputFiles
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
        model = new_model()
        _check_memory(histories, model, together, args.memory)
        fitted: dict[Hashable, PointModel] = {h.forecast.name: new_model() for h in histories}
        with messages.collect() as tally:
            for history in histories:
                given = predictors.keywords(history.extras)
                if (posterior := history.predictors.arrays.get("posterior")) is not None:
                    given["posterior"] = Categorical(posterior, history.points.last)
                fitted[history.forecast.name].fit(
                    history.points,
                    history.obs,
                    dim=history.dims,
                    pool=history.pool,
                    threads=args.threads,
                    **given,
                    **options,
                )
        for message in tally.messages():
            messages.warn(message)
        chosen = {str(name): each._chosen() for name, each in fitted.items()}
        model = model._hold_variables(fitted) if len(fitted) > 1 else fitted.popitem()[1]
        observed = {h.forecast.name: str(h.obs.name) for h in histories}
        attrs = cf.provenance(self.file_format.title, args.command_line)
        shared = self.files.obs_hold_forecast
        attrs |= stored_flags.as_attribute(args, observed, obs_hold_forecast=shared)
        stored_flags.save(model, self.destination, attrs)
        return {
            "output": str(self.destination.path),
            f"{self.file_format.noun}s": self.fits,
            "cases": self.cases,
            "chosen": {name: words for name, words in chosen.items() if words},
            "points": sum(math.prod(h.forecast.frame.sizes.values()) for h in histories),
            "missing": int((tally.missing + tally.left_out).total()),
            "invalid": tally.invalid.total(),
        }


def _check_memory(
    histories: Sequence[History], model: PointModel, together: Collection[str], memory: int
) -> None:
    """Refuse unless each fit has half the memory for its columns, and half for reading."""
    found = []
    for history in histories:
        points, where = history.points, history.forecast.where
        refuse_empty(where, points.sizes)
        inputs = {**points.forecasts[0].inputs, "obs": history.obs, **history.extras}
        reading = Needs.of(
            Job(lambda *_: None, inputs, points.sizes, scratch_bytes=COLUMN_SCRATCH_BYTES)
        )
        dims = points.sizes if model._serial else {*history.dims, *history.pool, *together}
        rows = math.prod(points.sizes[dim] for dim in dims)
        columns = rows * (model._most_columns + len(history.extras)) * COLUMN_BYTES
        found.append((2 * max(columns, reading.least), where, rows, reading.chunk_bytes))
    needed, where, rows, chunk_bytes = max(found)
    if needed > memory:
        raise ValueError(
            f"{where} does not fit in --memory {format_size(memory)}: one fit has {rows:,} cases, "
            f"and one chunk of the input {format_size(chunk_bytes)}; give --memory "
            f"{format_size(1.01 * needed)} or more, or take less with --select"
        )


def _case_dim(forecast: OpenedForecast) -> str:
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
