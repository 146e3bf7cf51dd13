"""What every calibrator shares: reading its inputs, fitting by blocks, and making regions."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from fastuq._arguments import is_lazy
from fastuq._core import report
from fastuq._core.arrays import Array
from fastuq._engine.threads import resolve_threads
from fastuq._fitting import datasets, storage
from fastuq._fitting import groups as _groups
from fastuq._fitting.blocks import Derived, FitStep, State, StepOutput, in_slabs, over_points
from fastuq._fitting.domain import FitDomain
from fastuq._fitting.points import Points
from fastuq._forecasts import variable_of
from fastuq._forecasts.views import FLOOR, Context, View
from fastuq.conformal import _custom, _prediction_sets, _ranks
from fastuq.conformal._scores import USERS, resolve_score

Dims = Hashable | Sequence[Hashable]
Block = dict[str, Array]


class Calibrator:
    """The base of `Split`, `EpicScore` and `Adaptive`."""

    _METHOD: ClassVar[str]
    """The name in files and attributes."""
    _OPTIONS: ClassVar[tuple[str, ...]] = ("score", "alpha", "bounds")
    """The constructor's arguments, which are also attributes."""
    _TOO_FEW: ClassVar[str] = "their regions are infinite"

    def __init__(self, score: Any, alpha: float, bounds: Any) -> None:
        self._score = resolve_score(score)
        self.score = score
        self.alpha = _ranks.checked_alpha(alpha)
        self.bounds = _prediction_sets.checked_bounds(bounds)
        self._level = _ranks.tail_level(self.alpha, self._score.tails)
        self._fitted_layout: FitDomain | None = None
        # Replaced, never changed in place: lazy intervals keep the state that they were made with.
        self._state: State = {}
        self._variables: dict[Any, Any] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("score", "alpha") and vars(self).get(name, value) != value:
            raise AttributeError(f"{name} is fixed; make a new {type(self).__name__} and fit it")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._OPTIONS)
        return f"{type(self).__name__}({options})"

    @property
    def variables(self) -> dict[Any, Self]:
        """After a fit on a Dataset, each variable's own calibrator."""
        return dict(self._variables)

    @property
    def dims(self) -> tuple[Hashable, ...]:
        """The dimensions that held the calibration cases."""
        return self._layout.cases

    @property
    def pool(self) -> tuple[Hashable, ...]:
        """The dimensions whose points share a calibration."""
        return self._layout.pool

    @property
    def thresholds(self) -> Any:
        """The calibrated quantile of each calibration, then of each `group` if there are groups.

        The signed score adds a last dimension, `tail`: the margins below and above the centre.
        """
        layout, threshold = self._layout, self._state["threshold"]
        return layout.field(threshold if self._score.tails == 2 else threshold[..., 0])

    @property
    def counts(self) -> Any:
        """The number of scores behind each threshold, after missing values."""
        return self._layout.field(self._state["count"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibration to a NetCDF file, which `load` reads.

        An existing file is replaced in one step, or left as it was if writing fails.
        """
        parts = self._variables or {None: self}
        storage.write({name: part._stored() for name, part in parts.items()}, path)

    def _stored(self) -> storage.Stored:
        options = {name: getattr(self, name) for name in self._OPTIONS}
        if self._score is USERS:
            options["score"] = USERS.name
        return storage.Stored(self._METHOD, options, self._layout, self._state, self._extras())

    @property
    def _layout(self) -> FitDomain:
        return self._require_fit()

    def _require_fit(self) -> FitDomain:
        if self._variables:
            raise ValueError(
                f"there is a calibration for each of the variables {list(self._variables)}; pass "
                "a Dataset, or take one calibration with .variables[name]"
            )
        if self._fitted_layout is None:
            raise ValueError(f"this {type(self).__name__} is not calibrated yet; call fit first")
        return self._fitted_layout

    def _extras(self) -> xr.Dataset:
        """What a file must hold besides the options, the layout and the state."""
        return xr.Dataset()

    def _restore(self, stored: storage.Stored) -> None:
        self._fitted_layout, self._state = stored.layout, stored.state
        groups = max(1, len(stored.layout.groups or ()))
        if self._state["threshold"].shape[1:] != (groups, self._score.tails):
            raise ValueError("its thresholds do not go with its score and groups")

    def _grid(self, forecast: Any) -> Points:
        grid = Points.of(forecast)
        if grid.kind not in self._score.takes:
            kinds = [kind.replace("array", "a plain array") for kind in self._score.takes]
            raise TypeError(
                f"score {self._score.name!r} needs a forecast of type {' or '.join(kinds)}, "
                f"not {grid.kind.replace('array', 'a plain array')}"
            )
        if self._score.name.startswith("uacqr") and grid.terms < 2:
            raise ValueError(
                f"score {self._score.name!r} needs an ensemble of bands: Band(lower, upper, dim)"
            )
        if grid.kind == "Categorical" and self.bounds is not None:
            raise ValueError("bounds clip intervals, and do not apply to label sets; drop them")
        return grid

    # Datasets.

    def _fit_each(self, forecast: Any, obs: Any, **arguments: Any) -> Self:
        fitted = {}
        for name, part in datasets.forecasts(forecast).items():
            own: Any = copy.copy(self)
            fitted[name] = own.fit(part, variable_of(obs, name, "obs"), **_for(name, arguments))
        self._variables, self._fitted_layout, self._state = fitted, None, {}
        return self

    def _predict_each(self, forecast: Any, **arguments: Any) -> xr.Dataset:
        parts = datasets.forecasts(forecast)
        return datasets.join(
            {n: self._variable(n).predict(part, **_for(n, arguments)) for n, part in parts.items()}
        )

    def _variable(self, name: Any) -> Any:
        if name not in self._variables:
            raise ValueError(f"{name!r} was not calibrated; select from {list(self._variables)}")
        return self._variables[name]

    # Fitting. A subclass works on a copy of itself, so that a failed fit changes nothing.

    def _fit(
        self,
        grid: Points,
        obs: Any,
        dim: Dims,
        pool: Dims,
        groups: Any,
        features: Any,
        threads: int | None,
    ) -> Self:
        resolve_threads(threads)
        draft = copy.copy(self)
        draft._variables = {}
        names, numbers = _groups.found(groups, grid, grid.named(dim, "dim"))
        layout = draft._fitted_layout = FitDomain.of(grid, dim, pool, names)
        columns = draft._begin(grid, features)
        if numbers is not None:
            columns["group"] = numbers
        own, rows = grid.axes(layout.own), grid.axes(layout.cases + layout.pool)
        job, scores = FitStep(draft._fit_rows, own, rows, draft._serial), draft._scores(grid, obs)
        draft._state = draft._calibrate(job, columns, scores, grid.shape, threads)
        draft._finish()
        vars(self).update(vars(draft))
        return self

    def _calibrate(
        self,
        job: FitStep,
        columns: Block,
        scores: Derived,
        shape: tuple[int, ...],
        threads: int | None,
    ) -> State:
        if not any(map(is_lazy, [*columns.values(), *scores.inputs.values()])):
            return in_slabs(job, columns, shape, threads, scores)
        from fastuq._fitting.dask_blocks import in_chunks

        return in_chunks(job, columns, shape, threads, scores)

    @property
    def _serial(self) -> bool:
        return False

    def _begin(self, grid: Points, features: Any) -> Block:
        """Check a new fit, and give the arrays that `_fit_block` needs besides the scores."""
        return self._features(grid, features)

    def _features(self, grid: Points, features: Any) -> Block:
        if features is not None:
            raise ValueError(
                f"{type(self).__name__} does not use features; pass them to EpicScore, or bin "
                "them into groups"
            )
        return {}

    def _scores(self, grid: Points, obs: Any) -> Derived:
        if self._score is USERS:
            arrays = {"scores": _custom.scores(self.score, grid, obs)}
        else:
            arrays = {"obs": grid.observed(obs)}
        work = functools.partial(self._score_block, grid.viewer)
        names = self._column_names() + ["floor_votes"] * self._floored
        return Derived(work, grid.arrays | arrays, names)

    @property
    def _floored(self) -> bool:
        """Student's t has a positive scale of its own, so its density takes no floor."""
        exact = (self._score.name, self._layout.kind) == ("density", "NormalInverseGamma")
        return self._score.floored and not exact

    def _column_names(self) -> list[str]:
        return [f"side{tail}" for tail in range(self._score.tails)]

    def _score_block(self, viewer: Any, context: Context, block: Block) -> list[Array]:
        view = viewer(context, block)
        columns = self._columns(view, context, block)
        return [*columns, self._score.floor_votes(view)] if self._floored else columns

    def _columns(self, view: View, context: Context, block: Block) -> list[Array]:
        """The arrays that `_column_names` names."""
        return self._score.sides(view, context.wide("obs", block["obs"]), self.alpha)

    def _fit_rows(self, block: Block, threads: int | None) -> State:
        state = self._fit_block(block, threads)
        return state | {"floored": block["floor_votes"].sum(axis=1) > 0} if self._floored else state

    def _fit_block(self, block: Block, threads: int | None) -> State:
        sides = [block[f"side{tail}"] for tail in range(self._score.tails)]
        return self._quantiles(sides, block.get("group"), threads)

    def _quantiles(self, sides: list[Array], groups: Array | None, threads: int | None) -> State:
        n_groups = len(self._layout.groups or [None])
        return _ranks.conformal_quantiles(sides, groups, n_groups, self._level, threads)

    def _finish(self) -> None:
        """Warn of thresholds that rest on too few scores, or on spreads that the floor hides."""
        count, needed = self._state["count"], _ranks.cases_needed(self._level)
        known = ~np.isnan(self._state["threshold"][..., 0])
        if not known.any():
            raise ValueError(
                "no case has both a forecast and an observation (and its group and features), so "
                "there is nothing to calibrate on; check that their times overlap"
            )
        if (short := known & (count < needed)).any():
            report.warn(
                f"{short.sum()} of {short.size} threshold(s) rest on too few scores (as few as "
                f"{count[short].min()}), so {self._TOO_FEW}: alpha={self.alpha} needs n >= "
                f"{needed} here. Add cases, pool points or merge groups"
            )
        if (floored := self._state.pop("floored", np.zeros(1, bool))).any():
            report.warn(
                f"in {floored.sum()} of {floored.size} calibration(s) most spreads are under "
                f"{FLOOR:g}, the floor of the score {self._score.name!r}. Coverage holds, but the "
                "regions will hardly follow the spread: rescale the forecast and the observations, "
                "as from kg m-2 s-1 to mm a day"
            )

    # Predicting.

    def _predict(self, grid: Points, groups: Any, features: Any, threads: int | None) -> Any:
        resolve_threads(threads)
        layout, frozen = self._layout, copy.copy(self)
        layout.check(grid)
        arrays = grid.arrays | {"index": layout.locate(grid)} | self._features(grid, features)
        if (numbers := _groups.matched(groups, layout, grid)) is not None:
            arrays["group"] = numbers
        if self._score is USERS:
            work = functools.partial(frozen._cutoff_block, grid.viewer)
            (cutoff,) = over_points(work, arrays, grid.shape, [StepOutput()], threads)
            results = _custom.region(self.score, grid, cutoff, self.bounds)
        else:
            work = functools.partial(frozen._region_block, grid.viewer, grid.dtype)
            outputs = _prediction_sets.outputs(grid, self._score)
            results = over_points(work, arrays, grid.shape, outputs, threads)
        regions = _prediction_sets.package(results, grid, self._attributes())
        return self._issue(regions, grid, numbers)

    def _issue(self, regions: Any, grid: Points, groups: Array | None) -> Any:
        return regions

    def _cutoff_block(self, viewer: Any, context: Context, block: Block) -> Sequence[Array]:
        return self._cutoffs(viewer(context, block), context, block)

    def _region_block(
        self, viewer: Any, dtype: Any, context: Context, block: Block
    ) -> Sequence[Array]:
        view = viewer(context, block)
        region = self._score.region(view, self._cutoffs(view, context, block), self.alpha)
        return _prediction_sets.clipped(_prediction_sets.narrowed(region, dtype), self.bounds)

    def _cutoffs(self, view: View, context: Context, block: Block) -> list[Array]:
        """Each tail's cutoff of the score."""
        index, table = block["index"], self._state["threshold"]
        if "group" not in block:
            return [table[index, 0, tail] for tail in range(self._score.tails)]
        group = block["group"]
        if (group == _groups.UNSEEN).any():
            report.warn(
                "some forecasts are in a group that the calibration has not seen, so their "
                f"regions are infinite: fit again, with n >= {_ranks.cases_needed(self._level)} "
                "cases of each group"
            )
        found = [table[index, np.maximum(group, 0), tail] for tail in range(self._score.tails)]
        instead = np.where(group == _groups.UNSEEN, np.inf, np.nan)
        return [np.where((group >= 0) | np.isnan(t), t, instead) for t in found]

    def _attributes(self) -> dict[str, Any]:
        """How the regions were made."""
        attributes = {
            "conformal_method": self._METHOD,
            "conformal_score": self._score.name,
            "alpha": self.alpha,
            "nominal_coverage": float(1 - _ranks.tail_level(self.alpha, 1)),
        }
        period = self._layout.period
        return attributes | ({"calibration_period": period} if period else {})


def _for(variable: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """One variable's arguments. All variables share the features, which are a Dataset anyway."""
    return {
        name: value if name == "features" else variable_of(value, variable, name)
        for name, value in arguments.items()
    }
