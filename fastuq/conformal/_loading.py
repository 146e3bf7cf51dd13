"""Open a saved calibration as the calibrator that wrote it."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from fastuq._base.files import StrPath
from fastuq._base.messages import advice
from fastuq._fitting import storage
from fastuq.conformal._adaptive import Adaptive
from fastuq.conformal._calibrator import Calibrator
from fastuq.conformal._epic import EpicScore
from fastuq.conformal._scores import SCALED, USERS, ScoreObject, resolve_score
from fastuq.conformal._split import Split


def load(path: StrPath, *, score: ScoreObject | None = None) -> Split | EpicScore | Adaptive:
    """The `Split`, `EpicScore` or `Adaptive` that `save` wrote. It gives identical regions.

    A file holds numbers and text only, and loading it runs no code from it. So a calibration made
    with a score object of your own needs that object again, as `score`.

    Raises ValueError for a truncated, damaged or foreign file, or one from a newer format.
    """
    if score is not None and resolve_score(score) is not USERS:
        raise TypeError("score is only for a score object of your own; the file names the others")
    loaded = Calibrator._load(path, functools.partial(_unfitted, path, score))
    assert isinstance(loaded, Split | EpicScore | Adaptive)
    return loaded


def from_state(state: Mapping[str, Any]) -> Split | EpicScore | Adaptive:
    """The calibrator of a pickle. `pickle.load` calls this, and every later release keeps it."""
    if state["format"] > Calibrator._FORMAT.version:
        raise ValueError(
            f"the pickle has calibration format {state['format']}, newer than the "
            f"{Calibrator._FORMAT.version} that this fastuq reads; upgrade fastuq"
        )
    stored = {n: storage.from_plain(m, Calibrator._FORMAT) for n, m in state["models"].items()}
    score = None if isinstance(state["options"]["score"], str) else state["options"]["score"]
    if stored:
        found = Calibrator._restored(stored, functools.partial(_unfitted, "the pickle", score))
    else:
        found = Calibrator._KINDS[state["method"]](**state["options"])
    assert isinstance(found, Split | EpicScore | Adaptive)
    return found


from_state.__module__ = "fastuq.conformal"  # Pickles name it there.


def _unfitted(path: StrPath, score: ScoreObject | None, stored: storage.StoredModel) -> Calibrator:
    own_score = stored.options["score"] == USERS.name
    if own_score and score is None:
        raise storage.WrongArgumentError(
            f"{path} was made with a score object; "
            + advice("pass it as load(path, score=...)", "only Python can apply it")
        )
    if score is not None and not own_score:
        raise storage.WrongArgumentError(
            f"{path} was made with the score {stored.options['score']!r}; drop score="
        )
    if own_score:
        stored.options["score"] = score
    elif stored.options["score"] == SCALED.name:
        stored.options["score"] = "auto"
    return Calibrator._KINDS[stored.method](**stored.options)
