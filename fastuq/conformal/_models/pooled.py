"""What the costly score models share: a few separate fits, each on standardised rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np

from fastuq._engine.linear_model import CONSTANT_BELOW
from fastuq.conformal._models.base import Fitted, Mixture, State, complete_rows, with_a_feature

_FEWEST_ROWS = 12


class Pooled(Fitted):
    """A subclass learns and evaluates one calibration, in standardised units.

    Its arrays are padded with zeros to a common shape, which must not change their meaning. Where
    the score or every feature is constant there is nothing to learn: the predictive distribution
    is then N(center, spread²), with 1 for a spread of 0.
    """

    most_calibrations = 64
    tile_calibrations = 1
    most_rows: ClassVar[int]
    """Larger calibrations are fitted on a random sample of this size."""
    arrays: ClassVar[tuple[str, ...]]

    def __init__(self, state: Mapping[str, np.ndarray]) -> None:
        super().__init__(state)
        if any(map(_learnable, self._state["spread"])):
            self.require(*self.arrays)

    @staticmethod
    @abstractmethod
    def learn(x: np.ndarray, s: np.ndarray, rng: np.random.Generator) -> State: ...

    @staticmethod
    @abstractmethod
    def evaluate(state: State, x: np.ndarray) -> Mixture:
        """The predictive distribution at finite `x` (row, feature), as (row, term) arrays."""

    @classmethod
    def fit(cls, X: np.ndarray, s: np.ndarray, seed: int, threads: int | None) -> Self:
        X = with_a_feature(X)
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

    def predictive(self, calibrations: slice, X: np.ndarray) -> Mixture:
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


def _learnable(spread: np.ndarray) -> bool:
    return bool(spread[-1] > 0 and (spread[:-1] > 0).any())


def _standardise(table: np.ndarray, center: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray((table - center) / np.where(spread > 0, spread, np.inf))


def _stack(learnt: dict[int, State], count: int) -> State:
    stacked = {}
    for name, example in next(iter(learnt.values()), {}).items():
        shape = map(max, zip(*(state[name].shape for state in learnt.values()), strict=True))
        stacked[name] = np.zeros((count, *shape), example.dtype)
        for c, state in learnt.items():
            stacked[name][c, ...][tuple(slice(size) for size in state[name].shape)] = state[name]
    return stacked
