"""Open a saved calibration as the calibrator that wrote it."""

from __future__ import annotations

from typing import Any

import xarray as xr

from fastuq._files import StrPath
from fastuq._fitting import storage
from fastuq.conformal._adaptive import Adaptive
from fastuq.conformal._epic import EpicScore
from fastuq.conformal._scores import USERS, resolve_score
from fastuq.conformal._split import Split

_KINDS = {kind._METHOD: kind for kind in (Split, EpicScore, Adaptive)}


def load(path: StrPath, *, score: Any = None) -> Any:
    """The `Split`, `EpicScore` or `Adaptive` that `save` wrote. It gives identical regions.

    A file holds numbers and text only, and loading it runs no code from it. So a calibration made
    with a score object of your own needs that object again, as `score`.

    Raises ValueError for a truncated, damaged or foreign file, or one from a newer format.
    """
    if score is not None and resolve_score(score) is not USERS:
        raise TypeError("score is only for a score object of your own; the file names the others")
    parts = {name: _built(data, path, score) for name, data in storage.open_checked(path).items()}
    if None in parts:
        return parts[None]
    first = next(iter(parts.values()))
    whole = type(first)(**{name: getattr(first, name) for name in first._OPTIONS})
    whole._variables = parts
    return whole


def _built(dataset: xr.Dataset, path: StrPath, score: Any) -> Any:
    try:
        stored = storage.from_dataset(dataset)
        own_score = stored.options["score"] == USERS.name
        if own_score == (score is not None):
            options = stored.options | ({"score": score} if own_score else {})
            calibrator = _KINDS[stored.method](**options)
            calibrator._restore(stored)
            return calibrator
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is an incomplete or altered calibration ({type(error).__name__}: {error}); "
            "restore it from a copy, or calibrate again"
        ) from error
    if own_score:
        raise ValueError(f"{path} was made with a score object; pass it as load(path, score=...)")
    raise ValueError(f"{path} was made with the score {stored.options['score']!r}; drop score=")
