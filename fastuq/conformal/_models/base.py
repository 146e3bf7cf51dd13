"""What score models share: their state, prediction in tiles, and the frame of the costly ones."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Self

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.linear_model import CONSTANT_BELOW
from fastuq._engine.mixture import mixture_cutoff, mixture_transform
from fastuq._engine.threads import run_ranges
from fastuq._run.fit_points import State

Mixture = tuple[Array, Array, Array | None]
"""Means, standard deviations and weights (None: equal), with the terms on the last axis."""
LEAST_NETWORK_SIGMA = 1e-3
"""What the mixture network adds to each standardised sigma, in training and in prediction."""
_FEWEST_ROWS = 12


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

    def __init__(self, state: Mapping[str, Array]) -> None:
        self._state = {name: np.require(array, None, ["C", "W"]) for name, array in state.items()}
        self.require("center", "spread")

    @classmethod
    @abstractmethod
    def fit(cls, X: Array, s: Array, seed: int, threads: int | None) -> Self: ...

    @abstractmethod
    def predictive(self, calibrations: slice, X: Array) -> Mixture:
        """The distribution of the score at each row of `X`, which holds those calibrations."""

    def state(self) -> State:
        """Plain numeric arrays, each with the calibrations on its first axis."""
        return dict(self._state)

    def transform(self, X: Array, s: Array, threads: int | None = None) -> Array:
        """Φ⁻¹(F(s | x)), as (calibrations, rows)."""
        return self._apply(mixture_transform, X, s, threads)

    def cutoff(self, X: Array, t: Array | float, threads: int | None = None) -> Array:
        """The inverse of `transform`, rounded up: no score above it has a transform within `t`."""
        return self._apply(mixture_cutoff, X, t, threads)

    def require(self, *names: str) -> None:
        """Raise unless the state has these arrays."""
        if absent := [name for name in names if name not in self._state]:
            raise ValueError(f"the stored score model lacks {', '.join(absent)}; calibrate again")

    def _apply(
        self,
        function: Callable[..., Array],
        X: Array,
        values: Array | float,
        threads: int | None,
    ) -> Array:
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


def complete_rows(X: Array, s: Array, most: int, seed: int) -> Array:
    """One calibration's finite rows, or a random `most` of them, with the score as last column."""
    finite = np.isfinite(s)
    for column in X.T:
        finite &= np.isfinite(column)
    rows = np.flatnonzero(finite)
    if len(rows) > most:
        rows = np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))
    return np.column_stack([X[rows], s[rows]]).astype(np.float64, order="C")


class Pooled(Fitted):
    """A costly model. A subclass learns and evaluates one calibration, in standardised units.

    Its arrays are padded with zeros to a common shape, which must not change their meaning. Where
    the score or every feature is constant there is nothing to learn: the predictive distribution
    is then N(center, spread²), with 1 for a spread of 0.
    """

    most_calibrations = 64
    tile_calibrations = 1
    most_rows: ClassVar[int]
    """Larger calibrations are fitted on a random sample of this size."""
    arrays: ClassVar[tuple[str, ...]]

    def __init__(self, state: Mapping[str, Array]) -> None:
        super().__init__(state)
        if any(map(_learnable, self._state["spread"])):
            self.require(*self.arrays)

    @staticmethod
    @abstractmethod
    def learn(x: Array, s: Array, rng: np.random.Generator) -> State: ...

    @staticmethod
    @abstractmethod
    def evaluate(state: State, x: Array) -> Mixture:
        """The predictive distribution at finite `x` (row, feature), as (row, term) arrays."""

    @classmethod
    def fit(cls, X: Array, s: Array, seed: int, threads: int | None) -> Self:
        center, spread = np.full((2, len(X), X.shape[2] + 1), np.nan)
        learnt = {}
        for c in range(len(X)):
            table = complete_rows(X[c], s[c], cls.most_rows, seed)
            if len(table) < _FEWEST_ROWS:
                continue
            shifted = table - table[0]  # This makes the mean of a constant exact.
            center[c], spread[c] = table[0] + shifted.mean(axis=0), shifted.std(axis=0)
            spread[c, spread[c] <= CONSTANT_BELOW * np.abs(center[c])] = 0.0
            if _learnable(spread[c]):
                table = _standardise(table, center[c], spread[c])
                learnt[c] = cls.learn(table[:, :-1], table[:, -1], np.random.default_rng(seed))
        return cls({"center": center, "spread": spread} | _stack(learnt, len(X)))

    def predictive(self, calibrations: slice, X: Array) -> Mixture:
        state = {name: array[calibrations.start] for name, array in self._state.items()}
        X = X[0]
        center, spread = state["center"], state["spread"]
        finite = np.isfinite(X).all(axis=1, keepdims=True)
        mixture: Mixture = np.zeros(1), np.ones(1), None
        if _learnable(spread):
            x = _standardise(np.where(finite, X, center[:-1]), center[:-1], spread[:-1])
            mixture = self.evaluate(state, x)
        mu, sigma, weights = mixture
        unit = spread[-1] or 1.0
        return np.where(finite, center[-1] + unit * mu, np.nan), unit * sigma, weights


def _learnable(spread: Array) -> bool:
    return bool(spread[-1] > 0 and (spread[:-1] > 0).any())


def _standardise(table: Array, center: Array, spread: Array) -> Array:
    return np.ascontiguousarray((table - center) / np.where(spread > 0, spread, np.inf))


def _stack(learnt: dict[int, State], count: int) -> State:
    stacked = {}
    for name, example in next(iter(learnt.values()), {}).items():
        shape = map(max, zip(*(state[name].shape for state in learnt.values()), strict=True))
        stacked[name] = np.zeros((count, *shape), example.dtype)
        for c, state in learnt.items():
            stacked[name][c, ...][tuple(slice(size) for size in state[name].shape)] = state[name]
    return stacked
