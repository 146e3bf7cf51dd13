"""The default score model: one small Bayesian regression for each calibration."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

import numpy as np

from fastuq._engine import linear_model
from fastuq._engine.threads import run_ranges
from fastuq.conformal._models.base import Fitted, Mixture, complete_rows, with_a_feature

# A handful of coefficients gains nothing from more rows than this.
_MOST_ROWS = 500_000


class Linear(Fitted):
    """The state adds `mean`, `scale` and `root`, which `linear_model.fit` describes."""

    row_ns = 30.0
    tile_rows = tile_calibrations = 16_384

    def __init__(self, state: Mapping[str, np.ndarray]) -> None:
        super().__init__(state)
        shapes = _shapes(*self._state["center"].shape)
        self.require(*shapes)
        if any(self._state[name].shape != shape for name, shape in shapes.items()):
            raise ValueError("the stored score model's arrays do not match; calibrate again")
        self._arrays = [self._state[name].astype(np.float64, copy=False) for name in shapes]

    @classmethod
    def fit(cls, X: np.ndarray, s: np.ndarray, seed: int, threads: int | None) -> Self:
        X = with_a_feature(X)
        count, rows, width = X.shape
        state = {name: np.full(shape, np.nan) for name, shape in _shapes(count, width + 1).items()}
        height = max(1, cls.tile_rows // max(1, rows))

        def work(start: int, stop: int) -> None:
            for first in range(start, stop, height):
                part = slice(first, min(first + height, stop))
                table = _table(X[part], s[part], seed)
                linear_model.fit(table, *(array[part] for array in state.values()))

        fit_ns = 1000 + rows * (width + 1) * (width + 6)
        run_ranges(work, count, item_ns=fit_ns, threads=threads)
        return cls(state)

    def predictive(self, calibrations: slice, X: np.ndarray) -> Mixture:
        features = np.array(X.transpose(0, 2, 1), np.float64, order="C")
        mu, sigma = np.empty((2, *X.shape[:2]))
        center, spread, mean, scale, root = (array[calibrations] for array in self._arrays)
        linear_model.predict(features, center, spread, mean, scale, root, mu, sigma)
        return mu[..., None], sigma[..., None], None


def _shapes(count: int, terms: int) -> dict[str, tuple[int, int]]:
    """The state's arrays, in the order that the kernels take them."""
    shapes = dict.fromkeys(["center", "spread", "mean", "scale"], (count, terms))
    return shapes | {"root": (count, terms * (terms + 1) // 2)}


def _table(X: np.ndarray, s: np.ndarray, seed: int) -> np.ndarray:
    """(calibration, features and then score, row). Long calibrations arrive one at a time."""
    count, rows, width = X.shape
    if rows > _MOST_ROWS:
        return np.ascontiguousarray(complete_rows(X[0], s[0], _MOST_ROWS, seed).T[None])
    table = np.empty((count, width + 1, rows))
    table[:, :width] = X.transpose(0, 2, 1)
    table[:, width] = s
    return table
