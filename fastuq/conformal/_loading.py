"""Open a calibrator from a file or a pickle, and whatever versions 0.1 and 0.2 pickled."""

from __future__ import annotations

import pickle
from collections.abc import Hashable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import fastuq
from fastuq._base.files import StrPath
from fastuq._base.messages import advice
from fastuq._fitting import storage
from fastuq._fitting.domain import FileFormat, FitDomain
from fastuq._fitting.features import FeatureSet
from fastuq._labels.frame import Frame
from fastuq.conformal._adaptive import Adaptive, Ledger
from fastuq.conformal._calibrator import Calibrator
from fastuq.conformal._epic import EpicScore
from fastuq.conformal._scores import BUILT_IN, USERS, ScoreObject, resolve_score
from fastuq.conformal._split import Split
from fastuq.postprocess import Emos
from fastuq.postprocess._design import Design, PredictedFamily

_Public = Split | EpicScore | Adaptive


def load(path: StrPath, *, score: ScoreObject | None = None) -> Split | EpicScore | Adaptive:
    """The `Split`, `EpicScore` or `Adaptive` that `save` wrote. It gives identical intervals.

    A file holds numbers and text only, and loading it runs no code from it. So a calibration made
    with a score object of your own needs that object again, as `score`.

    Raises ValueError for a truncated, damaged or foreign file, or one from a newer format.
    """
    if score is not None and resolve_score(score) != USERS:
        raise TypeError("score is only for a score object of your own; the file names the others")
    stored = storage.read(path, Calibrator._FORMAT)
    made_with = next((each.options.get("score") for each in stored.values()), None)
    if made_with == USERS.name and score is None:
        cure = advice("pass it as load(path, score=...)", "only Python can apply it")
        raise ValueError(f"{path} was made with a score object; {cure}")
    if made_with != USERS.name and score is not None:
        raise ValueError(f"{path} was made with the score {made_with!r}; drop score=")
    with storage.reading(path, Calibrator._FORMAT):
        return _restored(stored, score)


def from_state(state: Mapping[str, Any]) -> _Public:
    """The calibrator of a pickle. `pickle.load` calls this, and every later release keeps it."""
    if state["format"] > Calibrator._FORMAT.version:
        raise ValueError(
            f"the pickle has calibration format {state['format']}, newer than the "
            f"{Calibrator._FORMAT.version} that this fastuq reads; upgrade fastuq"
        )
    stored = {n: storage.from_plain(m, Calibrator._FORMAT) for n, m in state["models"].items()}
    if not stored:
        return cast("_Public", Calibrator._KINDS[state["method"]](**state["options"]))
    return _restored(stored, state["options"]["score"])


from_state.__module__ = "fastuq.conformal"  # Pickles name it there.


def _restored(stored: Mapping[Hashable, storage.StoredModel], score: object) -> _Public:
    """`score` takes the place of a score object, which is not stored."""

    def unfitted(model: storage.StoredModel) -> Calibrator:
        options = dict(model.options)
        options |= {"score": score} if options["score"] == USERS.name else {}
        options |= dict.fromkeys(model.extras.attrs.get("automatic", "").split(), "auto")
        return Calibrator._KINDS[model.method](**options)

    return cast("_Public", Calibrator._restored(stored, unfitted))


def load_pickle(path: StrPath) -> Any:
    """Open a pickle of calibrators or fits from 0.1 or 0.2. Newer ones need only `pickle.load`.

    Pickle a calibrator again, or `save` an `Emos`, to have it in a form that every later release
    opens. As with any pickle, loading runs code from the file, so open only those that you trust.
    """
    with Path(path).expanduser().open("rb") as file:
        return _Unpickler(file).load()


class _Unpickler(pickle._Unpickler):
    """Old pickles hold the objects themselves, under the names that their modules and attributes
    had. This is Python's own unpickler, since only its steps can be replaced."""

    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012

    def find_class(self, module: str, name: str) -> Any:
        """The package's own classes are found by their name alone, whichever module held them."""
        if module.startswith("fastuq."):
            for package in (fastuq, fastuq.conformal, fastuq.postprocess):
                if name in package.__all__:
                    return getattr(package, name)
            if name in _PRIVATE_NAMES:
                return _PRIVATE_NAMES[name]
        return super().find_class(module, name)

    def _set_attributes(self) -> None:
        target, state = self.stack[-2:]  # type: ignore[attr-defined]
        if isinstance(target, Calibrator) and state.keys() & {"_fitted_layout", "_checks"}:
            self.stack[-1] = _present_attributes(target, dict(state))  # type: ignore[attr-defined]
        elif isinstance(target, Emos) and "_finds_bounds" not in state:
            self.stack[-1] = _present_fit_attributes(state)  # type: ignore[attr-defined]
        elif isinstance(target, FitDomain):
            storage.drop_doubtful_window(state["frame"])
        super().load_build()  # type: ignore[misc]

    dispatch[pickle.BUILD[0]] = _set_attributes  # type: ignore[assignment]


class _Dropped:
    """Stands for an object that calibrators no longer keep."""

    def __init__(self, *fields: object) -> None: ...


_KEPT = (Frame, FitDomain, FileFormat, FeatureSet, Ledger, PredictedFamily)
# Every private name that the two versions pickled, with what stands for it now.
_PRIVATE_NAMES: dict[str, object] = {
    **{each.__name__: each for each in (*_KEPT, *map(type, BUILT_IN.values()))},
    "USERS": USERS,
    "Limits": _Dropped,
    "FitChecks": _Dropped,
    "Layout": SimpleNamespace,
    "Recipe": FeatureSet,
}


def _present_attributes(target: Calibrator, old: dict[str, Any]) -> dict[str, object]:
    """Those of an old calibrator. What follows from its options is made anew."""
    options = {name: old.pop(name) for name in target._OPTIONS if name in old}
    if "_recipe" in old:
        old["_feature_set"] = old.pop("_recipe")
    if (layout := old.pop("_fitted_layout", None)) is not None:
        fields = {name: value for name, value in vars(layout).items() if name != "_numbers"}
        old["_fitted_domain"] = FitDomain(target._FORMAT, **fields)
    kept = {name: value for name, value in old.items() if name not in ("_score", "_checks")}
    return vars(Calibrator._KINDS[target._METHOD](**options)) | kept


def _present_fit_attributes(old: dict[str, Any]) -> dict[str, object]:
    """Those of an old `Emos`, which is restored as if from a file of format 1."""
    fit = Emos(**{name: old[name] for name in Emos._OPTIONS})
    if (domain := old["_fitted_domain"]) is not None:
        extras = Design(old["_features"], None, None, old["_block_length"]).to_dataset()
        fit._restore(storage.StoredModel(fit._METHOD, fit._options, domain, old["_state"], extras))
    return vars(fit) | {"_variables": old["_variables"]}
