"""Split conformal prediction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Self, Unpack, cast, overload

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._fitting import datasets
from fastuq._fitting.model import (
    Dims,
    Features,
    Forecasts,
    LabelledForecasts,
    Labels,
    Observations,
    PredictOptions,
)
from fastuq._fitting.points import Points, Viewer
from fastuq._labels.arguments import PlainInput
from fastuq._run.fit_points import Columns, FitStep, State
from fastuq._run.job import Block
from fastuq._scores.forecasts import Categorical
from fastuq.conformal import _ranks
from fastuq.conformal._bounds import BoundsOption
from fastuq.conformal._calibrator import Calibrator
from fastuq.conformal._prediction_sets import Intervals, LabelSets, Regions
from fastuq.conformal._scores import ScoreName, ScoreObject


class ScoreCalibrator(Calibrator):
    """A calibrator that thresholds the score itself."""

    def fit(
        self,
        forecast: Forecasts,
        obs: Observations,
        *,
        dim: Dims,
        pool: Dims = (),
        groups: Labels | None = None,
        features: Features | None = None,
        joint: Dims = (),
        threads: int | None = None,
    ) -> Self:
        """Calibrate on past forecasts and their observations, and return the calibrator.

        `forecast` is a plain array (a point forecast) or a forecast type. `dim` holds the cases.
        Every other dimension gets its own calibration, except those in `pool`. `groups` are
        Mondrian labels that broadcast with the forecast, or their name, such as "time.season"; each
        gets its own threshold. `features` are for `EpicScore` only. Lazy inputs are computed, a
        chunk at a time.

        `joint` names dimensions, such as the lead, along which one region is to hold all the
        observations at once. A random third of the cases then scales each point's score, and the
        rest calibrate the largest scaled score.

        A case with a missing forecast, observation or group is left out at that point only. A
        point with no case left gives NaN, and one with too few a `RuntimeWarning`. An observation
        well beyond `bounds` that you gave is a `ValueError`.
        """
        given = {"groups": groups, "features": features, "joint": joint, "threads": threads}
        return self._fit(forecast, obs, dim=dim, pool=pool, **given)

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, forecast: LabelledForecasts, **options: Unpack[PredictOptions]
    ) -> xr.Dataset: ...
    @overload
    def predict(  # type: ignore[overload-overlap]
        self, forecast: Categorical[PlainInput], **options: Unpack[PredictOptions]
    ) -> LabelSets: ...
    @overload
    def predict(self, forecast: Forecasts, **options: Unpack[PredictOptions]) -> Intervals: ...
    def predict(
        self,
        forecast: Forecasts,
        *,
        groups: Labels | None = None,
        features: Features | None = None,
        threads: int | None = None,
    ) -> Regions:
        """The regions for new forecasts, in their units: `lower` and `upper`, or `included`.

        Takes any subset of the calibrated labels, and a single case. A labelled forecast gives a
        `Dataset`, lazy if the forecast is; NumPy gives `Intervals` or `LabelSets`. A missing
        forecast gives NaN. Other points, another quantity or another forecast type is a
        `ValueError`. So is another hour of the day, number of members or variable name, unless the
        forecast's attribute `may_differ` lists "hour", "members" or "name".
        """
        given = {"groups": groups, "features": features, "threads": threads}
        if results := self._for_each_variable("predict", forecast, **given):
            return datasets.join(results)
        return self._predict(self._points(forecast), groups, features, threads)


class Split(ScoreCalibrator):
    """Split conformal regions: {y: score(forecast, y) ≤ t}.

    t is the k-th smallest of the n calibration scores, with k = ⌈(n + 1)(1 − alpha)⌉, and infinite
    if k > n. The signed score calibrates each tail at alpha/2.

    If the calibration cases and a new case are exchangeable, the region holds the observation with
    probability at least 1 − alpha. That is an average over cases and calibration sets. It holds for
    each separate calibration and group, but not for each kind of weather. With `pool` it is also an
    average over the pooled points, and their dependence can cost up to 1/(cases + 1).

    `score="auto"` gives intervals that follow the forecast's spread: a third of the cases shows the
    centre and scale of the errors, and the rest calibrate each tail. Under about 60 cases, all of
    them calibrate one margin around the forecast's own range. A point forecast takes "absolute",
    and a `Categorical` "aps". `score` may also be one of `SCORES`, or an object with
    `score(forecast, obs)` and `region(forecast, cutoff)`.

    Intervals are clipped to `bounds`: a pair such as (0, None), None for no bounds, or "auto" for
    those that the variable's attributes or its cases show. The `repr` tells what was chosen. A list
    for `alpha` gives nested regions along a first dimension `alpha`.
    """

    _METHOD = "split"

    def __init__(
        self,
        score: ScoreName | ScoreObject = "auto",
        *,
        alpha: float | Sequence[float] = 0.1,
        bounds: BoundsOption = "auto",
    ) -> None:
        super().__init__(score, alpha, bounds)

    def _takes_plain_errors(self, arrays: Mapping[str, Array]) -> bool:
        """Whether the score is |y − forecast| of float32 values, which float64 holds unrounded."""
        is_plain = (self._score.name, self._domain.kind) == ("absolute", "array")
        return is_plain and arrays["values"].dtype == arrays["obs"].dtype == np.float32

    def _columns(self, viewer: Viewer, context: Context, block: Block) -> list[Array]:
        if not self._takes_plain_errors(block):
            return super()._columns(viewer, context, block)
        errors = context.wide("obs", block["obs"]) - viewer(context, block).moments[0]
        return [np.abs(errors, out=errors)]

    def _run_fit(self, step: FitStep, arrays: Block, columns: Columns, points: Points) -> State:
        """In the simplest case, one kernel finds the thresholds without storing any error."""
        inputs, state = cast("Block", columns.inputs), None
        is_simple = len(step.rows) == 1 and not (arrays or self._joint or self._listed_alphas)
        in_memory = all(isinstance(array, np.ndarray) for array in inputs.values())
        if is_simple and in_memory and self._takes_plain_errors(inputs):
            forecast, obs = (
                np.broadcast_to(inputs[name], points.shape).transpose(*step.separate, *step.rows)
                for name in ("values", "obs")
            )
            level, threads = self._edge_levels[0], points.resources.threads
            state = _ranks.error_quantiles(forecast, obs, level, threads)
        return state or super()._run_fit(step, arrays, columns, points)
