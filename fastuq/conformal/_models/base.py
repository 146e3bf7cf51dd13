"""What all fitted score models share: their state, and prediction in tiles of bounded size."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Self

import numpy as np

from fastuq._engine.mixture import mixture_cutoff, mixture_transform
from fastuq._engine.threads import run_ranges

State = dict[str, np.ndarray]
Mixture = tuple[np.ndarray, np.ndarray, np.ndarray | None]
"""Means, standard deviations and weights (None: equal), with the terms on the last axis."""
LEAST_NETWORK_SIGMA = 1e-3
"""What the mixture network adds to each standardised sigma, in training and in prediction."""


class Fitted(ABC):
    """A normal or normal-mixture predictive distribution F(s | x) for each calibration.

    Every state has `center` and `spread`, of shape (calibrations, features + 1): the mean and the
    standard deviation of each feature and, last, of the score. A spread of 0 marks a constant, and
    NaN a calibration with too few rows. Names and meanings in a state are a stored format.
    """

    library: ClassVar[str | None] = None
    """The optional package that fitting needs."""
    most_calibrations: ClassVar[float] = math.inf
    row_ns: ClassVar[float]
    """A rough cost of predicting one row."""
    tile_rows: ClassVar[int]
    tile_calibrations: ClassVar[int]
    """The most rows in all, and the most calibrations, that `predictive` is given at once."""

    def __init__(self, state: Mapping[str, np.ndarray]) -> None:
        self._state = {name: np.require(array, None, ["C", "W"]) for name, array in state.items()}
        self.require("center", "spread")

    @classmethod
    @abstractmethod
    def fit(cls, X: np.ndarray, s: np.ndarray, seed: int, threads: int | None) -> Self: ...

    @abstractmethod
    def predictive(self, calibrations: slice, X: np.ndarray) -> Mixture:
        """The distribution of the score at each row of `X`, which holds those calibrations."""

    def state(self) -> State:
        """Plain numeric arrays, each with the calibrations on its first axis."""
        return dict(self._state)

    def transform(self, X: np.ndarray, s: np.ndarray, threads: int | None = None) -> np.ndarray:
        """Φ⁻¹(F(s | x)), as (calibrations, rows)."""
        return self._apply(mixture_transform, X, s, threads)

    def cutoff(
        self, X: np.ndarray, t: np.ndarray | float, threads: int | None = None
    ) -> np.ndarray:
        """The inverse of `transform`, rounded up: no score above it has a transform within `t`."""
        return self._apply(mixture_cutoff, X, t, threads)

    def require(self, *names: str) -> None:
        """Raise unless the state has these arrays."""
        if absent := [name for name in names if name not in self._state]:
            raise ValueError(f"the stored score model lacks {', '.join(absent)}; calibrate again")

    def _apply(
        self,
        function: Callable[..., np.ndarray],
        X: np.ndarray,
        values: np.ndarray | float,
        threads: int | None,
    ) -> np.ndarray:
        X = with_a_feature(X)
        count, columns = self._state["center"].shape
        if (X.shape[0], X.shape[2]) != (count, columns - 1):
            raise ValueError(
                f"the score model has {count} calibration(s) of {columns - 1} feature(s), but was "
                f"given {X.shape[0]} of {X.shape[2]}; pass the same features as to fit"
            )
        length = X.shape[1]
        out = np.empty((count, length))
        given = np.broadcast_to(values, out.shape)
        rows = max(1, min(length, self.tile_rows))
        height = min(self.tile_rows // rows, self.tile_calibrations)
        tiles = [
            (slice(c, c + height), slice(r, r + rows))
            for c in range(0, count, height)
            for r in range(0, length, rows)
        ]

        def work(start: int, stop: int) -> None:
            for tile in tiles[start:stop]:
                out[tile] = function(*self.predictive(tile[0], X[tile]), given[tile])

        tile_ns = self.row_ns * out.size / max(1, len(tiles))
        run_ranges(work, len(tiles), item_ns=tile_ns, threads=threads)
        return out


def with_a_feature(X: np.ndarray) -> np.ndarray:
    """Stand one constant in for no features at all, so that no stored array is empty."""
    return X if X.shape[2] else np.broadcast_to(0.0, (*X.shape[:2], 1))


def complete_rows(X: np.ndarray, s: np.ndarray, most: int, seed: int) -> np.ndarray:
    """One calibration's finite rows, or a random `most` of them, with the score as last column."""
    finite = np.isfinite(s)
    for column in X.T:
        finite &= np.isfinite(column)
    rows = np.flatnonzero(finite)
    if len(rows) > most:
        rows = np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))
    return np.column_stack([X[rows], s[rows]]).astype(np.float64, order="C")
