"""Split conformal prediction."""

from __future__ import annotations

from typing import Any, Self

from fastuq.conformal import _variables
from fastuq.conformal._calibrator import Calibrator, Dims


class ScoreCalibrator(Calibrator):
    """A calibrator that thresholds the score itself."""

    def fit(
        self,
        forecast: Any,
        obs: Any,
        *,
        dim: Dims,
        pool: Dims = (),
        groups: Any = None,
        features: Any = None,
        threads: int | None = None,
    ) -> Self:
        """Calibrate on past forecasts and their observations, and return the calibrator.

        `forecast` is a plain array (a point forecast) or a forecast type. `dim` holds the cases.
        Every other dimension gets its own calibration, except those in `pool`. `groups` are
        Mondrian labels that broadcast with the forecast; each gets its own threshold. `features`
        are for `EpicScore` only. Lazy inputs are computed, a chunk at a time.

        A case with a missing forecast, observation or group is left out at that point only. A
        point with no case left gives NaN, and one with too few a `RuntimeWarning`.
        """
        if _variables.forecasts(forecast):
            shared = {"dim": dim, "pool": pool, "groups": groups, "features": features}
            return self._fit_each(forecast, obs, threads=threads, **shared)
        return self._fit(self._grid(forecast), obs, dim, pool, groups, features, threads)

    def predict(
        self, forecast: Any, *, groups: Any = None, features: Any = None, threads: int | None = None
    ) -> Any:
        """The regions for new forecasts, in their units: `lower` and `upper`, or `included`.

        Takes any subset of the calibrated labels, and a single case. A labelled forecast gives a
        `Dataset`, lazy if the forecast is; NumPy gives `Intervals` or `LabelSets`. A missing
        forecast gives NaN. Another grid, other units or another forecast type is a `ValueError`.
        """
        if self._variables and _variables.forecasts(forecast):
            return self._predict_each(forecast, groups=groups, features=features, threads=threads)
        return self._predict(self._grid(forecast), groups, features, threads)


class Split(ScoreCalibrator):
    """Split conformal regions: {y: score(forecast, y) ≤ t}.

    t is the k-th smallest of the n calibration scores, with k = ⌈(n + 1)(1 − alpha)⌉, and infinite
    if k > n. The signed score calibrates each tail at alpha/2.

    If the calibration cases and a new case are exchangeable, the region holds the observation with
    probability at least 1 − alpha. That is an average over cases and calibration sets. It holds for
    each separate calibration and group, but not for each kind of weather. With `pool` it is also an
    average over the pooled points, and their dependence can cost up to 1/(cases + 1).

    `score` is one of `SCORES`, or an object with `score(forecast, obs)` and
    `region(forecast, cutoff)`. `bounds=(0, None)` clips intervals to physical limits.
    """

    _METHOD = "split"

    def __init__(self, score: Any = "absolute", *, alpha: float = 0.1, bounds: Any = None) -> None:
        super().__init__(score, alpha, bounds)
