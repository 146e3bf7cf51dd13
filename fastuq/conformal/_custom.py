"""Users' own score objects and model objects."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Protocol

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.mixture import mixture_cutoff, mixture_transform
from fastuq._fitting.points import Points
from fastuq._scores.forecasts import Normal, NormalMixture
from fastuq.conformal._prediction_sets import ends_in, fields_in
from fastuq.conformal._scores import ScoreObject, collapsed


def scores(score: ScoreObject, points: Points, y: Array) -> Array:
    """What the object gives for the forecast and the observations, which lie on its points."""
    given = score.score(points.forecast, points.labelled_like(np.broadcast_to(y, points.shape)))
    return np.where(np.isnan(y), np.nan, points.own(given, "the result of score()"))


def region(score: ScoreObject, points: Points, cutoff: Array) -> list[Array]:
    """The object's region, as the built-in scores give theirs."""
    given = score.region(points.forecast, points.labelled_like(cutoff))
    if points.has_classes:
        included = fields_in(given).get("included", given)
        placed = points.own_with_last(included, "the result of region()")
        return [placed.astype(bool), ~np.isnan(cutoff)]
    if (ends := ends_in(given)) is None:
        raise TypeError(f"region() must return (lower, upper), not {type(given).__name__}")
    pieces = np.ndim(ends[0]) > len(points.shape)
    place = points.own_with_last if pieces else points.own
    lower, upper = (place(end, "the result of region()") for end in ends)
    unknown = np.isnan(cutoff)[..., None] if pieces else np.isnan(cutoff)
    with np.errstate(invalid="ignore"):
        return [
            *collapsed(*(np.where(unknown, np.nan, end).astype(float) for end in (lower, upper)))
        ]


class ModelObject(Protocol):
    """The user's own model of the score. X is (rows, features), and s holds their scores."""

    def fit(self, X: Array, s: Array, /) -> object: ...
    def predict(self, X: Array, /) -> Normal | NormalMixture: ...


def is_model(model: object) -> bool:
    methods = (getattr(model, name, None) for name in ("fit", "predict"))
    return not isinstance(model, type) and all(map(callable, methods))


class Models:
    """A fitted copy of the user's model for each calibration; None where it had no rows."""

    def __init__(self, objects: Array) -> None:
        self.objects = objects

    @classmethod
    def fit(cls, model: ModelObject, X: Array, s: Array) -> Models:
        objects = np.full(len(s), None, object)
        for i in range(len(s)):
            if (rows := np.isfinite(X[i]).all(-1) & np.isfinite(s[i])).any():
                objects[i] = copy.deepcopy(model)
                objects[i].fit(X[i][rows], s[i][rows])
        return cls(objects)

    def state(self) -> dict[str, Array]:
        return {"objects": self.objects}

    def transform(self, X: Array, s: Array, threads: int | None) -> Array:
        return self._apply(mixture_transform, X, s)

    def cutoff(self, X: Array, t: Array, threads: int | None) -> Array:
        return self._apply(mixture_cutoff, X, t)

    def _apply(self, function: Callable[..., Array], X: Array, values: Array) -> Array:
        out = np.full(X.shape[:2], np.nan)
        for i, model in enumerate(self.objects):
            if model is not None and (rows := np.isfinite(X[i]).all(-1)).any():
                terms = _mixture(model.predict(X[i][rows]), int(rows.sum()))
                out[i, rows] = function(*terms, values[i][rows])
        return out


def _mixture(prediction: object, rows: int) -> tuple[Array, Array, Array | None]:
    """mu, sigma and weights as (rows, terms)."""
    if not isinstance(prediction, Normal | NormalMixture):
        raise TypeError(
            "the model's predict(X) must return a Normal or a NormalMixture, not "
            f"{type(prediction).__name__}"
        )
    points = Points.of(prediction)
    if points.shape not in ((), (1,), (rows,)):
        raise ValueError(
            f"the model's predict(X) must give one distribution for each of {rows} rows, not "
            f"the shape {points.shape}"
        )
    mu, sigma = (np.asarray(points.arrays[name]) for name in ("mu", "sigma"))
    if not (np.isfinite(mu).all() and np.isfinite(sigma).all() and (sigma >= 0).all()):
        raise ValueError("the model's predict(X) must give a finite mu, and a finite sigma >= 0")
    if points.last is None:
        return mu[..., None], sigma[..., None], None
    return mu, sigma, points.arrays.get("weights")
