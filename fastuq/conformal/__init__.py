"""Conformal intervals and label sets, calibrated at every point of a grid, or on a plain table."""

from fastuq.conformal import _models, _scores
from fastuq.conformal._adaptive import Adaptive
from fastuq.conformal._epic import EpicScore
from fastuq.conformal._loading import from_state, load, load_pickle
from fastuq.conformal._metrics import Metrics, evaluate
from fastuq.conformal._prediction_sets import Intervals, LabelSets, Unions
from fastuq.conformal._split import Split

SCORES = tuple(_scores.BUILT_IN)
"""The names of the built-in scores."""
MODELS = tuple(_models.MODELS)
"""The names of `EpicScore`'s built-in score models."""

__all__ = [
    "MODELS",
    "SCORES",
    "Adaptive",
    "EpicScore",
    "Intervals",
    "LabelSets",
    "Metrics",
    "Split",
    "Unions",
    "evaluate",
    "from_state",
    "load",
    "load_pickle",
]
