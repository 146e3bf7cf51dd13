"""What every calibrator shares: scores into thresholds, and thresholds into intervals or sets."""

from __future__ import annotations

import functools
import importlib
import itertools
import json
from collections.abc import Hashable, Iterable, Sequence
from typing import ClassVar, Literal, Self, SupportsIndex, TypedDict, Unpack, overload

import numpy as np
import xarray as xr

from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._fitting import groups as _groups
from fastuq._fitting import storage
from fastuq._fitting.domain import FileFormat, state_at
from fastuq._fitting.model import (
    NO_CASES,
    Dims,
    Features,
    Forecasts,
    Labels,
    Observations,
    PointModel,
    is_auto,
)
from fastuq._fitting.points import Points, Viewer
from fastuq._fitting.support import Bounds, BoundsOption, checked_bounds
from fastuq._labels.arguments import PlainInput
from fastuq._run.fit_points import State
from fastuq._run.job import Block, ResultType, by_blocks
from fastuq._scores.compute.view import View
from fastuq._scores.forecasts import Categorical, Forecast
from fastuq._scores.forecasts.bounded import BoundedView
from fastuq.conformal import _custom, _prediction_sets, _ranks
from fastuq.conformal._prediction_sets import LEVEL, Intervals, LabelSets, Limits, Regions
from fastuq.conformal._scaled import COLUMNS, RangeView, ScaledScore
from fastuq.conformal._scores import (
    BUILT_IN,
    SCALED,
    USERS,
    Margin,
    Score,
    ScoreName,
    ScoreObject,
    resolve_score,
)

_Labelled = Forecast[xr.DataArray | xr.Dataset] | xr.DataArray | xr.Dataset


class _PredictKeywords(TypedDict, total=False):
    groups: Labels | None
    features: Features | None
    posterior: Categorical | None
    threads: int | None


class Calibrator(PointModel):
    """The base of `Split`, `EpicScore` and `Adaptive`.

    The `_columns` are scores, of which `_fit_block` takes the thresholds. `Ranking` describes that
    state and its edges. `_cutoffs` gives the cutoff of each edge for a new forecast.

    `score` and `bounds` stay as the user gave them. `_score` and `_bounds` are what the fit uses.
    """

    _FORMAT = FileFormat(
        key="fastuq_calibration_format",
        version=3,
        title="Conformal calibration",
        prefix="conformal_",
        axes={
            "threshold": ("group", "tail"),
            "count": ("group",),
            "largest": ("tail",),
            "learnt": ("group", "level"),
            "modelled": ("group", "tail"),
        },
        noun="calibration",
        verb="calibrate",
        participle="calibrated",
    )
    _OPTIONS: ClassVar[tuple[str, ...]] = ("score", "alpha", "bounds")
    _KINDS: ClassVar[dict[str, type[Calibrator]]] = {}
    """The calibrators by their `_METHOD`."""
    _TOO_FEW: ClassVar[str] = "their intervals are infinite"
    _by_range = False
    """Whether the forecast is seen through a `RangeView`."""
    _float32_obs = False

    def __init__(
        self,
        score: ScoreName | ScoreObject,
        alpha: float | Sequence[float],
        bounds: BoundsOption,
    ) -> None:
        super().__init__()
        self.score, self._score = score, resolve_score(score)
        self.alpha = _ranks.checked_alphas(alpha)
        self._alphas = self.alpha if isinstance(self.alpha, tuple) else (self.alpha,)
        self._listed_alphas = self.alpha if isinstance(self.alpha, tuple) else None
        """The levels, if results have a dimension for them."""
        self._finds_bounds = is_auto(bounds)
        given = None if self._finds_bounds else checked_bounds("bounds", bounds, "'auto', None or ")
        self.bounds: Bounds | Literal["auto"] | None = "auto" if self._finds_bounds else given
        self._given_bounds = ("bounds", given) if given and given != (None, None) else None
        self._score_alphas = self._alphas if self._score.uses_alpha else self._alphas[:1]
        """The levels that have scores of their own. Most scores are the same for all."""
        self._most_columns = max(len(self._score_alphas) * self._score.tails, len(COLUMNS)) + 1

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        """A pickle holds what a file would and names only `from_state`, so that code may move."""
        if self._is_working_copy or type(self) is not Calibrator._KINDS.get(self._METHOD):
            return super().__reduce_ex__(protocol)
        parts: dict[Hashable, Calibrator] = {None: self} if self._fitted_domain else {}
        parts.update(self._variables)
        models = {name: storage.as_plain(p._stored(), self._FORMAT) for name, p in parts.items()}
        state = {"format": self._FORMAT.version, "method": self._METHOD, "options": self._options}
        return importlib.import_module("fastuq.conformal").from_state, (state | {"models": models},)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "_METHOD" in vars(cls):
            Calibrator._KINDS.setdefault(cls._METHOD, cls)

    def fit(
        self,
        forecast: Forecasts,
        obs: Observations,
        *,
        dim: Dims,
        pool: Dims = (),
        groups: Labels | None = None,
        features: Features | None = None,
        posterior: Categorical | None = None,
        joint: Dims = (),
        threads: int | None = None,
    ) -> Self:
        """Calibrate on past forecasts and their observations, and return the calibrator.

        `forecast` is a plain array (a point forecast) or a forecast type. `dim` holds the cases.
        Every other dimension gets its own calibration, except those in `pool`. `groups` are
        labels that broadcast with the forecast, or their name, such as "time.season"; each gets its
        own threshold. Labels that differ only between separate calibrations make one group,
        "(any)". `features` and `posterior` are for `EpicScore` only. Lazy inputs are computed, a
        chunk at a time.

        `joint` names dimensions, such as the lead, along which one interval is to hold all the
        observations at once. A random third of the cases then scales each point's score, and the
        rest calibrate the largest scaled score. If over a tenth of the scores are missing, the
        interval is also made wide enough for the complete cases, where there are enough of those.

        A case with a missing forecast, observation or group is left out at that point only. A
        point with no case left gives NaN, and one with too few a `RuntimeWarning`. Observations
        well beyond `bounds` that you gave are left out, and over 2 % of them is a `ValueError`.
        """
        given = {"groups": groups, "features": features, "posterior": posterior, "joint": joint}
        return self._fit(forecast, obs, dim=dim, pool=pool, threads=threads, **given)

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, forecast: _Labelled, **options: Unpack[_PredictKeywords]
    ) -> xr.Dataset: ...
    @overload
    def predict(  # type: ignore[overload-overlap]
        self, forecast: Categorical[PlainInput], **options: Unpack[_PredictKeywords]
    ) -> LabelSets: ...
    @overload
    def predict(self, forecast: Forecasts, **options: Unpack[_PredictKeywords]) -> Intervals: ...
    def predict(
        self,
        forecast: Forecasts,
        *,
        groups: Labels | None = None,
        features: Features | None = None,
        posterior: Categorical | None = None,
        threads: int | None = None,
    ) -> Regions:
        """Intervals for new forecasts, as `lower` and `upper`, or sets of labels, as `included`.

        Pass the same kinds of argument as to `fit`, for any subset of the calibrated labels or for
        a single case. A labelled forecast gives a `Dataset`, lazy if the forecast is; NumPy gives
        `Intervals` or `LabelSets`.

        A missing forecast gives NaN. Other points, another quantity or another forecast type is a
        `ValueError`. So is another hour of the day, a number of members that differs by over a
        fifth, or another variable name (`2t`, `t2m` and `T_2M` are one name), unless the forecast's
        attribute `may_differ` lists "hour", "members" or "name". Members that are NaN do not count:
        a point at which the others fail that rule gives NaN, with a warning.
        """
        given = {"groups": groups, "features": features, "posterior": posterior}
        if each := self._for_each_variable(type(self).predict, forecast, threads=threads, **given):
            return _prediction_sets.joined(each)
        points, frozen = self._points(forecast).on_threads(threads), self._working_copy()
        arrays = self._lookups(points, groups)
        arrays |= self._predictors(points, features, posterior)
        arrays = points.arrays | arrays  # A posterior has joined those.
        if not isinstance(self.score, str):
            results = frozen._users_regions(self.score, points, arrays)
        else:
            work = functools.partial(frozen._region_block, points.viewer, points.dtype)
            outputs = _prediction_sets.outputs(points, self._score) * len(self._alphas)
            results = self._predict_blocks(work, points, arrays, outputs)
        regions = _prediction_sets.package(results, points, self._attributes(), self._listed_alphas)
        return self._issue(regions, points, arrays.get("group"))

    @property
    def thresholds(self) -> Array | xr.DataArray:
        """The calibrated quantile of each calibration, then of each `group` and each `alpha`.

        The scores "signed" and "scaled" add a last dimension, `tail`: below and above the centre.
        """
        tails = ("lower", "upper") if self._score.tails == 2 else None
        axes = {"group": self._domain.groups, LEVEL: self._listed_alphas, "tail": tails}
        return self._domain.field(self._state["threshold"], axes)

    @property
    def joint(self) -> tuple[Hashable, ...]:
        """The dimensions along which all points are covered at once."""
        return self._joint if self._domain else ()

    @property
    def _ranking(self) -> _ranks.Ranking:
        return _ranks.Ranking(self._domain, self._alphas, self._score.tails, self._joint)

    @property
    def _bounds(self) -> Bounds | None:
        return self._given_bounds[1] if self._given_bounds else self._domain.bounds

    @property
    def _scaled(self) -> ScaledScore:
        return ScaledScore(self._ranking, self._bounds)

    def _limits(self, float32: bool) -> Limits | None:
        return self._bounds and Limits.of(self._bounds, float32 or self._float32_obs)

    def _describe(self) -> str:
        joint = f", jointly along {', '.join(map(str, self._joint))}" if self._joint else ""
        score = f", with the score {self._score.name}" if is_auto(self.score) else ""
        return super()._describe() + joint + score + self._note_on_few_cases

    def _chosen(self) -> dict[str, object]:
        chosen: dict[str, object] = {}
        words = []
        if is_auto(self.score):
            chosen["score"] = self._score.name
            words.append(f"the score {self._score.name}{self._note_on_few_cases}")
        if self._finds_bounds:
            chosen["bounds"] = self._bounds
            words.append(self._domain.support.describe() if self._bounds else "no bounds")
        return chosen | {"description": ", ".join(words)} if words else chosen

    @property
    def _note_on_few_cases(self) -> str:
        """How many thresholds took the route for few cases, if any did."""
        if "learnt" not in self._state:
            return ""
        few = self._few_cases().any(axis=2) & (self._state["count"] > 0)
        return f" (few cases at {few.sum():,} of {few.size:,} thresholds)" if few.any() else ""

    def _few_cases(self) -> Array:
        """Where the usual route had too few cases, as (calibrations, groups, levels or edges)."""
        return self._state["learnt"] == 0

    def _stored(self) -> storage.StoredModel:
        stored = super()._stored()
        attrs: dict[str, object] = {"joint": json.dumps(self._joint)} if self._joint else {}
        # The options hold what was chosen, and this attribute says which of them were left open.
        if automatic := [name for name in ("score", "bounds") if is_auto(getattr(self, name))]:
            attrs["automatic"] = " ".join(automatic)
        attrs |= {"by_range": 1} if self._by_range else {}
        bounds = self._bounds if self._finds_bounds else self.bounds
        return stored._replace(
            options=stored.options | {"score": self._score.name, "bounds": bounds},
            extras=xr.Dataset(attrs=attrs | {"float32_obs": int(self._float32_obs)}),
        )

    def _restore(self, stored: storage.StoredModel) -> None:
        super()._restore(stored)
        self._joint = tuple(json.loads(stored.extras.attrs.get("joint", "[]")))
        self._float32_obs = bool(stored.extras.attrs.get("float32_obs", 0))
        self._by_range = bool(stored.extras.attrs.get("by_range", 0))
        if is_auto(self.score):
            self._adopt(BUILT_IN.get(stored.options["score"], SCALED))
        shape = stored.domain.group_count, len(self._ranking.levels)
        if self._state["threshold"].shape[1:] != shape:
            raise ValueError("its thresholds do not go with its score, levels and groups")
        if self._score == SCALED or "learnt" in self._state:
            self._scaled.check(self._state)

    def _points(self, forecast: object) -> Points:
        points = Points.of(forecast)
        if not is_auto(self.score) and self._score != USERS:
            self._score.check(points)
        if points.has_classes and self._given_bounds:
            raise ValueError("bounds clip intervals, and do not apply to label sets; drop them")
        if self._listed_alphas and LEVEL in {*points.dims, *points.whole.coords}:
            raise ValueError(f"the levels lie along {LEVEL!r}, which the forecast has; rename it")
        return points

    def _view(self, viewer: Viewer, context: Context, block: Block) -> View:
        view = viewer(context, block)
        return RangeView(view) if self._by_range else view

    # Fitting.

    def _begin(self, points: Points, features: object, **more: object) -> Block:
        self._joint = points.named(more["joint"], "joint")
        if shared := [dim for dim in self._joint if dim not in self._domain.separate]:
            raise ValueError(f"{shared[0]!r} is in joint, and in dim or pool; leave it out of one")
        if is_auto(self.score):
            self._adopt(BUILT_IN["aps"] if points.has_classes else self._automatic_score(points))
            self._by_range = issubclass(points.view_type, BoundedView)
        return self._predictors(points, features, more["posterior"])

    def _automatic_score(self, points: Points) -> Score:
        """For a forecast of numbers."""
        return SCALED if points.blueprint else BUILT_IN["absolute"]

    def _adopt(self, score: Score) -> None:
        """Take the score that "auto" stands for."""
        self._score = score

    def _predictors(self, points: Points, features: object, posterior: object) -> Block:
        """The columns that come from `features`, to fit or to predict."""
        if features is not None or posterior is not None:
            raise ValueError(
                f"{type(self).__name__} does not use features or a posterior; pass them to "
                "EpicScore, or bin them into groups"
            )
        return {}

    def _observed(self, points: Points, y: Array) -> Block:
        self._float32_obs = y.dtype == np.float32
        if isinstance(self.score, str):
            return {"obs": y}
        return {"obs": y, "scores": _custom.scores(self.score, points, y)}

    def _column_names(self) -> list[str]:
        if self._score == SCALED:
            return list(COLUMNS)
        return [f"side{i}" for i in range(len(self._score_alphas) * self._score.tails)]

    def _columns(self, viewer: Viewer, context: Context, block: Block) -> list[Array]:
        if "scores" in block:
            return [block["scores"]]
        view, y = self._view(viewer, context, block), context.wide("obs", block["obs"])
        if self._score == SCALED:
            return [y - view.moments[0], *view.moments]
        return [side for alpha in self._score_alphas for side in self._score.sides(view, y, alpha)]

    def _fit_block(self, block: Block, threads: int | None) -> State:
        if self._score == SCALED:
            return self._calibrate_scaled(block, threads)
        sides = [block[name] for name in self._column_names()]
        sides *= len(self._ranking.levels) // len(sides)
        return self._calibrate_sides(sides, block.get("group"), threads)

    def _calibrate_scaled(self, block: Block, threads: int | None) -> State:
        state, sides = self._scaled.sides(block, threads)
        state |= self._calibrate_sides(sides, block.get("group"), threads)
        self._scaled.share_thresholds(state, sides, block.get("group"), threads)
        return state

    def _calibrate_sides(
        self, sides: list[Array], groups: Array | None, threads: int | None
    ) -> State:
        """The state, from each edge's scores."""
        return self._ranking.calibrate(sides, groups, self._score.least, threads)

    @property
    def _cases_needed(self) -> int:
        """The least number of scores that gives finite thresholds at every level."""
        shared = [_ranks.tail_level(alpha, 1) for alpha in self._alphas]
        return _ranks.cases_needed(min(shared if "learnt" in self._state else self._ranking.levels))

    def _finish(self) -> None:
        if self._joint:
            _ranks.warn_of_gaps(self._state)
        if np.isfinite(self._state["threshold"]).all():
            return
        count, needed = self._state["count"], self._cases_needed
        infinite = np.isposinf(self._state["threshold"]).any(axis=2)
        if np.isnan(self._state["threshold"]).all():
            raise ValueError(NO_CASES)
        if (short := infinite & (count < needed)).any():
            messages.warn(
                f"{short.sum()} of {short.size} threshold(s) rest on too few scores (as few as "
                f"{count[short].min()}), so {self._TOO_FEW}: alpha={min(self._alphas)} needs n >= "
                f"{needed} here. Add cases, pool points or merge groups"
            )
        if (endless := infinite & (count >= needed)).any():
            messages.warn(
                f"{endless.sum()} of {endless.size} threshold(s) are infinite, because too many "
                "observations have an infinite score, as those do that the forecast rules out; "
                "check the forecast's bounds"
            )

    # Predicting.

    def _users_regions(self, score: ScoreObject, points: Points, arrays: Block) -> Sequence[Array]:
        """As from `_region_block`. A score object takes the whole forecast, not blocks of it."""
        work = functools.partial(self._cutoff_block, points.viewer)
        outputs = [ResultType()] * len(self._alphas)
        cutoffs = self._predict_blocks(work, points, arrays, outputs)
        found = [end for cutoff in cutoffs for end in _custom.region(score, points, cutoff)]
        if points.has_classes:
            return found
        limits = self._limits(points.dtype == np.float32)
        finish = functools.partial(_prediction_sets.finished, limits, points.dtype)
        return [
            by_blocks(functools.partial(finish, number % 2 == 1), end, points.dtype)
            for number, end in enumerate(found)
        ]

    def _issue(self, regions: Regions, points: Points, groups: Array | None) -> Regions:
        """The intervals as the user gets them."""
        return regions

    def _cutoff_block(self, viewer: Viewer, context: Context, block: Block) -> list[Array]:
        return self._nested_cutoffs(viewer(context, block), context, block)

    def _region_block(
        self, viewer: Viewer, dtype: type, context: Context, block: Block
    ) -> list[Array]:
        """The two arrays of each level's interval."""
        view, tails = self._view(viewer, context, block), self._score.tails
        cutoffs = self._nested_cutoffs(view, context, block)
        regions = [
            self._score.region(view, cutoffs[tails * i : tails * (i + 1)], alpha)
            for i, alpha in enumerate(self._alphas)
        ]
        if regions[0][0].dtype == bool:
            return [part for region in regions for part in region]
        if isinstance(self._score, Margin):  # Bands may cross, and collapsed intervals lie apart.
            for inner, outer in self._nested_levels():
                (low, high), (lower, upper) = regions[inner], regions[outer]
                regions[outer] = np.minimum(low, lower), np.maximum(high, upper)
        limits = self._limits(dtype == np.float32)
        finish = functools.partial(_prediction_sets.finished, limits, dtype)
        return [end for low, high in regions for end in (finish(False, low), finish(True, high))]

    def _nested_levels(self) -> Iterable[tuple[int, int]]:
        """The number of each level with that of the next wider one, from the narrowest on."""
        return itertools.pairwise(map(self._alphas.index, sorted(self._alphas, reverse=True)))

    def _nested_cutoffs(self, view: View, context: Context, block: Block) -> list[Array]:
        """`_cutoffs`, raised where a narrower level's cutoff of the same score exceeds them."""
        cutoffs, tails = self._cutoffs(view, context, block), self._score.tails
        for inner, outer in () if self._score.uses_alpha else self._nested_levels():
            for tail in range(tails):
                own = tails * outer + tail
                cutoffs[own] = np.maximum(cutoffs[own], cutoffs[tails * inner + tail])
        return cutoffs

    def _cutoffs(self, view: View, context: Context, block: Block) -> list[Array]:
        """Each edge's cutoff of the score."""
        thresholds = self._thresholds_at(block)
        if self._score == SCALED:
            return self._scaled.cutoffs(self._state, block, view.moments, thresholds)
        return thresholds

    def _thresholds_at(self, block: Block) -> list[Array]:
        """Each edge's threshold at the block's points."""
        index, table = block["index"], self._state["threshold"]
        if "group" not in block:
            return [state_at(table[:, 0, edge], index) for edge in range(table.shape[2])]
        group = block["group"]
        if (group == _groups.UNSEEN).any():
            messages.warn(
                "some forecasts are in a group that the calibration has not seen, so their "
                f"intervals are infinite: fit again, with n >= {self._cases_needed} cases of each "
                "group"
            )
        found = state_at(table, index, np.maximum(group, 0))
        instead = np.where(group == _groups.UNSEEN, np.inf, np.nan)
        return [np.where((group >= 0) | np.isnan(t), t, instead) for t in np.moveaxis(found, -1, 0)]

    def _attributes(self) -> dict[str, str | float]:
        """How the intervals were made. Several levels are a coordinate instead."""
        attrs: dict[str, str | float] = {
            "conformal_method": self._METHOD,
            "conformal_score": self._score.name,
        }
        if not isinstance(self.alpha, tuple):
            attrs["alpha"] = self.alpha
            attrs["nominal_coverage"] = float(1 - _ranks.tail_level(self.alpha, 1))
        if self._joint:
            attrs["conformal_joint"] = " ".join(map(str, self._joint))
        period = self._domain.period
        return attrs | ({"calibration_period": period} if period else {})
