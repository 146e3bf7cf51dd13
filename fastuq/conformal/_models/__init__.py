"""EPICSCORE's models of the score given the features.

Features are (calibrations, rows, features) and scores (calibrations, rows), with any strides. Each
calibration is fitted alone, on its rows whose values are all finite. With too few of those it
predicts NaN.
"""

from __future__ import annotations

import importlib.util

from fastuq.conformal._models.bart import Bart
from fastuq.conformal._models.base import Fitted
from fastuq.conformal._models.gp import GaussianProcess
from fastuq.conformal._models.linear import Linear
from fastuq.conformal._models.mdn import MixtureNetwork

__all__ = ["MODELS", "Fitted", "check_model"]

MODELS: dict[str, type[Fitted]] = {
    "linear": Linear,
    "gp": GaussianProcess,
    "bart": Bart,
    "mdn": MixtureNetwork,
}


def check_model(name: str, calibrations: int) -> None:
    """Raise unless the model suits that many separate fits, and has its library."""
    model = MODELS[name]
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
