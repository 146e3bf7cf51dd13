"""What `calibrate` and `fit` share: fit a `PointModel` on an archive, within --memory."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from pathlib import Path
from typing import cast

import xarray as xr

from fastuq._base import messages
from fastuq._base.files import format_size
from fastuq._cli import opening, predictors, stored_flags
from fastuq._cli.command_options import FittingOptions
from fastuq._cli.forecast_inputs import observations_of, observed_title
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import Summary
from fastuq._fitting.domain import FileFormat
from fastuq._fitting.model import PointModel
from fastuq._io.writing import cf
from fastuq._io.writing.destination import Destination, claim
from fastuq._labels.frame import Frame
from fastuq._labels.times import time_names
from fastuq._run.fit_points import COLUMN_BYTES, COLUMN_SCRATCH_BYTES
from fastuq._run.job import Input, Job
from fastuq._run.planning import Needs, refuse_empty
from fastuq._scores.forecasts import Categorical


class History:
    """One variable's past forecasts and observations, bound and yet to be read."""

    def __init__(
        self, given: predictors.Predictors, obs: xr.DataArray, args: FittingOptions, folder: Path
    ) -> None:
        self.forecast, self.posterior = given.forecast, given.arrays.get("posterior")
        self.points = given.points(args.resources._replace(folder=folder))
        self.obs = cast(Input, self.points.unread_observations(obs, observed_title(obs)))
        frame, where = self.forecast.frame, self.forecast.where
        self.dims = opening.dimensions(args.dim or [_case_dim(frame, where)], frame, "--dim", where)
        self.pool = opening.dimensions(args.pool or (), frame, "--pool", where)
        self.extras = given.inputs(self.points)
        shared = {*self.dims, *self.pool}
        self.separate = {str(dim): n for dim, n in frame.sizes.items() if dim not in shared}
        """The sizes of the dimensions along which each point has its own fit."""
        rows = math.prod(frame.sizes[dim] for dim in shared)
        self.cases = round(rows * self.obs.share_present())
        """How many of one fit's cases and pooled points are observed, as far as the labels tell."""


@contextlib.contextmanager
def open_archive(args: FittingOptions, path: Path, file_format: FileFormat) -> Iterator[Archive]:
    """Claim `path` while the block lasts, and open each variable that the flags name."""
    if path.suffix != ".nc":
        raise ValueError(f"{path}: a {file_format.noun} is NetCDF, so its name must end in .nc")
    with claim(path, opening.input_paths(args), overwrite=args.overwrite) as destination:
        yield Archive(args, file_format, destination)


class Archive:
    """What a command is to fit on, and where the result goes."""

    def __init__(
        self, args: FittingOptions, file_format: FileFormat, destination: Destination
    ) -> None:
        self.files, self._format, self._destination = InputFiles(args), file_format, destination
        opened, args = predictors.open_forecasts(args, self.files, {})
        truths = observations_of([each.forecast for each in opened], self.files)
        folder, grid = destination.path.resolve().parent, self.files.grid
        self.args = args if grid is None else args.replace(grid=grid.to_dict(encoding=True))
        """With what was found in the files filled in."""
        self.histories = [History(*pair, args, folder) for pair in zip(opened, truths, strict=True)]
        self.cases = min(history.cases for history in self.histories)
        self.fits = sum(math.prod(history.separate.values()) for history in self.histories)
        self.chosen: dict[str, dict[str, object]] = {}
        """What each variable's fit decided for itself, once it is made."""

    @property
    def extent(self) -> str:
        """How much is fitted, for the line that a command prints."""
        words = f"{self.fits:,} {self._format.noun}(s) of up to {self.cases:,} cases each"
        if along := dict.fromkeys(dim for history in self.histories for dim in history.separate):
            words += f", along {opening.listed(along)}"
        names = opening.listed(history.forecast.name for history in self.histories)
        return f"{words}, for {names}" if len(self.histories) > 1 else words

    def all_chosen(self, key: str) -> str:
        """The different things that the variables' fits chose for `key`, as a list in words."""
        return opening.listed(dict.fromkeys(c[key] for c in self.chosen.values() if key in c))

    def fit_and_save(self, new_model: Callable[[], PointModel], **options: list[str]) -> Summary:
        """Fit a `new_model()` on each history, write them to -o, and give the command's summary.

        `options` go to the model's `fit`, which needs any `joint` dimensions whole.
        """
        args, histories = self.args, self.histories
        model = new_model()
        _check_memory(histories, model, options.get("joint", ()), args.memory)
        fitted: dict[Hashable, PointModel] = {h.forecast.name: new_model() for h in histories}
        with messages.collect() as tally:
            for history in histories:
                given = predictors.keywords(history.extras)
                if history.posterior is not None:
                    given["posterior"] = Categorical(history.posterior, history.points.last)
                given |= {"dim": history.dims, "pool": history.pool, "threads": args.threads}
                fitted[history.forecast.name].fit(history.points, history.obs, **given, **options)
        for message in tally.messages():
            messages.warn(message)
        self.chosen = {str(name): words for name, m in fitted.items() if (words := m._chosen())}
        model = model._hold_variables(fitted) if len(fitted) > 1 else fitted.popitem()[1]
        observed = {h.forecast.name: str(h.obs.name) for h in histories}
        attrs = cf.provenance(self._format.title, args.command_line)
        shared = self.files.obs_hold_forecast
        attrs |= stored_flags.as_attribute(args, observed, obs_hold_forecast=shared)
        stored_flags.save(model, self._destination, attrs)
        return {
            "output": str(self._destination.path),
            f"{self._format.noun}s": self.fits,
            "cases": self.cases,
            "chosen": self.chosen,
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


def _case_dim(frame: Frame, where: str) -> str:
    names = time_names(frame)
    for name in (names.start, names.valid):
        if name is not None and frame.coords[name].ndim == 1:
            return str(frame.coords[name].dims[0])
    if "time" in frame.sizes or len(frame.sizes) == 1:
        return "time" if "time" in frame.sizes else str(next(iter(frame.sizes)))
    raise ValueError(
        f"{where} has no dimension of dates; name the cases with --dim, "
        f"among {opening.listed(frame.sizes)}"
    )
