"""Split conformal prediction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._fitting.points import Points, Viewer
from fastuq._fitting.support import BoundsOption
from fastuq._run.fit_points import Columns, FitStep, State
from fastuq._run.job import Block
from fastuq.conformal import _ranks
from fastuq.conformal._calibrator import Calibrator
from fastuq.conformal._scores import ScoreName, ScoreObject


class Split(Calibrator):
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

    def _run_fit(self, step: FitStep, inputs: Block, columns: Columns, points: Points) -> State:
        """In the simplest case, one kernel finds the thresholds without storing any error."""
        state = None
        is_simple = len(step.rows) == 1 and not (columns.kept or self._joint or self._listed_alphas)
        in_memory = all(isinstance(array, np.ndarray) for array in inputs.values())
        if is_simple and in_memory and self._takes_plain_errors(inputs):
            forecast, obs = (
                np.broadcast_to(inputs[name], points.shape).transpose(*step.separate, *step.rows)
                for name in ("values", "obs")
            )
            level, threads = self._ranking.levels[0], points.resources.threads
            state = _ranks.error_quantiles(forecast, obs, level, threads)
        return state or super()._run_fit(step, inputs, columns, points)
