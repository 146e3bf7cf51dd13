"""EPICSCORE's models of the score given the features.

Features are (calibrations, rows, features) and scores (calibrations, rows), with any strides. Each
calibration is fitted alone, on its rows whose values are all finite. With too few of those it
predicts NaN.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping

import numpy as np

from fastuq._engine.mixture import mixture_cutoff, mixture_transform
from fastuq.conformal._models.bart import Bart
from fastuq.conformal._models.base import Fitted
from fastuq.conformal._models.gp import GaussianProcess
from fastuq.conformal._models.linear import Linear
from fastuq.conformal._models.mdn import MixtureNetwork

__all__ = [
    "MODELS",
    "Fitted",
    "check_model",
    "fit_model",
    "mixture_cutoff",
    "mixture_transform",
    "restore_model",
]

MODELS: dict[str, type[Fitted]] = {
    "linear": Linear,
    "gp": GaussianProcess,
    "bart": Bart,
    "mdn": MixtureNetwork,
}


def check_model(name: str, calibrations: int = 1) -> None:
    """Raise unless the model exists, suits that many separate fits, and has its library."""
    model = _find(name)
    if calibrations > model.most_calibrations:
        raise ValueError(
            f"model={name!r} takes seconds a fit and is limited to {model.most_calibrations} "
            f"separate calibrations, not {calibrations}; pool the points, as in "
            "pool=('lat', 'lon'), or use model='linear'"
        )
    if model.library and importlib.util.find_spec(model.library) is None:
        raise ImportError(
            f"model={name!r} needs {model.library}: run "
            f'pip install ".[{name}]" in a clone of fastuq, or pip install {model.library}'
        )


def fit_model(
    name: str, X: np.ndarray, s: np.ndarray, *, seed: int = 0, threads: int | None = None
) -> Fitted:
    """Fit one model of `s` given `X` for each calibration."""
    if X.ndim != 3 or X.shape[:2] != s.shape:
        raise ValueError(f"features of shape {X.shape} do not go with scores of shape {s.shape}")
    check_model(name, len(s))
    return MODELS[name].fit(X, s, seed, threads)


def restore_model(name: str, state: Mapping[str, np.ndarray]) -> Fitted:
    """The inverse of `Fitted.state`, also for a selection along its first axis. Needs no extra."""
    return _find(name)(state)


def _find(name: str) -> type[Fitted]:
    if name not in MODELS:
        raise ValueError(
            f"model must be one of {', '.join(map(repr, MODELS))}, or an object with fit(X, s) "
            f"and predict(X), not {name!r}"
        )
    return MODELS[name]
