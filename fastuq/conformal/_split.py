"""Split conformal prediction."""

from __future__ import annotations

from typing import Any

from fastuq.conformal._calibrator import ScoreCalibrator


class Split(ScoreCalibrator):
    """Split conformal regions: {y: score(forecast, y) ≤ t}.

    t is the k-th smallest of the n calibration scores, with k = ⌈(n + 1)(1 − alpha)⌉, and infinite
    if k > n. The signed score calibrates each tail at alpha/2.

    If the calibration cases and a new case are exchangeable, the region holds the observation with
    probability at least 1 − alpha. That is an average over cases, calibration sets and any pooled
    points; it holds for each separate calibration and group, but not for each kind of weather.

    `score` is one of `SCORES`, or an object with `score(forecast, obs)` and
    `region(forecast, cutoff)`. `bounds=(0, None)` clips intervals to physical limits.
    """

    _METHOD = "split"

    def __init__(self, score: Any = "absolute", *, alpha: float = 0.1, bounds: Any = None) -> None:
        super().__init__(score, alpha, bounds)
