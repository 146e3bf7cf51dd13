"""What every calibrator shares: reading its inputs, fitting by blocks, and making regions."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from fastuq._core import report
from fastuq._core.arrays import Array
from fastuq._engine.threads import resolve_threads
from fastuq._fitting import groups as _groups
from fastuq._fitting import storage
from fastuq._fitting.blocks import Block, State, StepOutput, over_points, state_at
from fastuq._fitting.file_format import FileFormat
from fastuq._fitting.model import PointModel
from fastuq._fitting.points import Points, Viewer
from fastuq._forecasts.views import FLOOR, Context, View
from fastuq.conformal import _custom, _prediction_sets, _ranks
from fastuq.conformal._scores import USERS, resolve_score


class Calibrator(PointModel):
    """The base of `Split`, `EpicScore` and `Adaptive`."""

    FORMAT = FileFormat(
        key="fastuq_calibration_format",
        version=1,
        title="Conformal calibration",
        prefix="conformal_",
        axes={"threshold": ("group", "tail"), "count": ("group",), "largest": ("tail",)},
        noun="calibration",
        verb="calibrate",
        participle="calibrated",
    )
    _OPTIONS: ClassVar[tuple[str, ...]] = ("score", "alpha", "bounds")
    _TOO_FEW: ClassVar[str] = "their regions are infinite"

    def __init__(self, score: Any, alpha: float, bounds: Any) -> None:
        super().__init__()
        self._score = resolve_score(score)
        self.score = score
        self.alpha = _ranks.checked_alpha(alpha)
        self.bounds = _prediction_sets.checked_bounds(bounds)
        self._level = _ranks.tail_level(self.alpha, self._score.tails)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("score", "alpha") and vars(self).get(name, value) != value:
            raise AttributeError(f"{name} is fixed; make a new {type(self).__name__} and fit it")
        super().__setattr__(name, value)

    @property
    def thresholds(self) -> Any:
        """The calibrated quantile of each calibration, then of each `group` if there are groups.

        The signed score adds a last dimension, `tail`: the margins below and above the centre.
        """
        tails = ("lower", "upper") if self._score.tails == 2 else None
        axes = {"group": self._domain.groups, "tail": tails}
        return self._domain.field(self._state["threshold"], axes)

    @property
    def counts(self) -> Any:
        """The number of scores behind each threshold, after missing values."""
        return self._domain.field(self._state["count"], {"group": self._domain.groups})

    def _stored(self) -> storage.StoredModel:
        stored = super()._stored()
        return stored._replace(options=stored.options | {"score": self._score.name})

    def _restore(self, stored: storage.StoredModel) -> None:
        super()._restore(stored)
        groups = max(1, len(stored.domain.groups or ()))
        if self._state["threshold"].shape[1:] != (groups, self._score.tails):
            raise ValueError("its thresholds do not go with its score and groups")

    def _points(self, forecast: Any) -> Points:
        points = Points.of(forecast)
        if points.kind not in self._score.takes:
            kinds = [kind.replace("array", "a plain array") for kind in self._score.takes]
            raise TypeError(
                f"score {self._score.name!r} needs a forecast of type {' or '.join(kinds)}, "
                f"not {points.kind.replace('array', 'a plain array')}"
            )
        if self._score.name.startswith("uacqr") and points.terms < 2:
            raise ValueError(
                f"score {self._score.name!r} needs an ensemble of bands: Band(lower, upper, dim)"
            )
        if points.kind == "Categorical" and self.bounds is not None:
            raise ValueError("bounds clip intervals, and do not apply to label sets; drop them")
        return points

    # Fitting.

    def _begin(self, points: Points, features: Any) -> Block:
        """Check a new fit, and give the arrays that `_fit_block` needs besides the scores."""
        return self._features(points, features)

    def _features(self, points: Points, features: Any) -> Block:
        if features is not None:
            raise ValueError(
                f"{type(self).__name__} does not use features; pass them to EpicScore, or bin "
                "them into groups"
            )
        return {}

    def _observed(self, points: Points, obs: Any) -> Block:
        if self._score is USERS:
            return {"scores": _custom.scores(self.score, points, obs)}
        return super()._observed(points, obs)

    @property
    def _floored(self) -> bool:
        """Student's t has a positive scale of its own, so its density takes no floor."""
        exact = (self._score.name, self._domain.kind) == ("density", "NormalInverseGamma")
        return self._score.floored and not exact

    def _column_names(self) -> list[str]:
        return self._score_names() + ["floor_votes"] * self._floored

    def _score_names(self) -> list[str]:
        return [f"side{tail}" for tail in range(self._score.tails)]

    def _columns(self, viewer: Viewer, context: Context, block: Block) -> list[Array]:
        view = viewer(context, block)
        columns = self._scores(view, context, block)
        return [*columns, self._score.floor_votes(view)] if self._floored else columns

    def _scores(self, view: View, context: Context, block: Block) -> list[Array]:
        """The arrays that `_score_names` names."""
        return self._score.sides(view, context.wide("obs", block["obs"]), self.alpha)

    def _fit_block(self, block: Block, threads: int | None) -> State:
        state = self._calibrate(block, threads)
        return state | {"floored": block["floor_votes"].sum(axis=1) > 0} if self._floored else state

    def _calibrate(self, block: Block, threads: int | None) -> State:
        sides = [block[f"side{tail}"] for tail in range(self._score.tails)]
        return self._quantiles(sides, block.get("group"), threads)

    def _quantiles(self, sides: list[Array], groups: Array | None, threads: int | None) -> State:
        n_groups = len(self._domain.groups or [None])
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

    def _predict(self, points: Points, groups: Any, features: Any, threads: int | None) -> Any:
        resolve_threads(threads)
        frozen = copy.copy(self)
        arrays = self._lookups(points, groups) | self._features(points, features)
        if self._score is USERS:
            work = functools.partial(frozen._cutoff_block, points.viewer)
            (cutoff,) = over_points(work, arrays, points.shape, [StepOutput()], threads)
            results = _custom.region(self.score, points, cutoff, self.bounds)
        else:
            work = functools.partial(frozen._region_block, points.viewer, points.dtype)
            outputs = _prediction_sets.outputs(points, self._score)
            results = over_points(work, arrays, points.shape, outputs, threads)
        regions = _prediction_sets.package(results, points, self._attributes())
        return self._issue(regions, points, arrays.get("group"))

    def _issue(self, regions: Any, points: Points, groups: Array | None) -> Any:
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
            return [state_at(table[:, 0, tail], index) for tail in range(self._score.tails)]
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
        period = self._domain.period
        return attributes | ({"calibration_period": period} if period else {})
