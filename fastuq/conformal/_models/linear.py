"""The default score model: one small Bayesian regression for each calibration."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine import linear_model
from fastuq._engine.threads import run_ranges
from fastuq.conformal._models.base import Fitted, Mixture, complete_rows

# A handful of coefficients gains nothing from more rows than this.
_MOST_ROWS = 500_000


class Linear(Fitted):
    """The state adds `mean`, `scale` and `root`, which `linear_model.fit` describes."""

    row_ns = 30.0
    tile_rows = tile_calibrations = 65_536

    def __init__(self, state: Mapping[str, Array]) -> None:
        super().__init__(state)
        shapes = linear_model.shapes(*self._state["center"].shape)
        self.require(*shapes)
        if any(self._state[name].shape != shape for name, shape in shapes.items()):
            raise ValueError("the stored score model's arrays do not match; calibrate again")
        self._arrays = [self._state[name].astype(np.float64, copy=False) for name in shapes]

    @classmethod
    def fit(cls, X: Array, s: Array, seed: int, threads: int | None) -> Self:
        count, rows, width = X.shape
        state = {
            name: np.full(shape, np.nan)
            for name, shape in linear_model.shapes(count, width + 1).items()
        }
        height = max(1, cls.tile_rows // max(1, rows))

        def work(start: int, stop: int) -> None:
            for first in range(start, stop, height):
                part = slice(first, min(first + height, stop))
                features, scores = _lines(X[part], s[part], seed)
                linear_model.fit(
                    features, scores, {name: array[part] for name, array in state.items()}
                )

        fit_ns = 1000 + rows * (width + 1) * (width + 6)
        run_ranges(work, count, item_ns=fit_ns, threads=threads, multiple=min(height, 64))
        return cls(state)

    def predictive(self, calibrations: slice, X: Array) -> Mixture:
        features = _packed(X.transpose(0, 2, 1))
        mu, sigma = np.empty((2, *X.shape[:2]))
        center, spread, mean, scale, root = (array[calibrations] for array in self._arrays)
        linear_model.predict(features, center, spread, mean, scale, root, mu, sigma)
        return mu[..., None], sigma[..., None], None


def _lines(X: Array, s: Array, seed: int) -> tuple[Array, Array]:
    """(calibration, feature, row) and (calibration, row). Long ones arrive one at a time."""
    if X.shape[1] > _MOST_ROWS:
        table = complete_rows(X[0], s[0], _MOST_ROWS, seed)[None]
        X, s = table[..., :-1], table[..., -1]
    return _packed(X.transpose(0, 2, 1)), _packed(s)


def _packed(array: Array) -> Array:
    return np.require(array, np.float64, ["C", "A", "W"])
