"""Open the calibrators that versions 0.1 and 0.2 pickled.

Those pickles hold the objects themselves, under the names that their modules and attributes had.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import fastuq
from fastuq._base.files import StrPath
from fastuq._fitting.domain import FileFormat, FitDomain
from fastuq._fitting.features import FeatureSet
from fastuq._labels.frame import WindowLabel
from fastuq.conformal._calibrator import Calibrator
from fastuq.conformal._prediction_sets import Intervals, LabelSets, Unions


def load_pickle(path: StrPath) -> Any:
    """What a pickle holds, also if version 0.1 or 0.2 wrote it. Newer ones need only `pickle.load`.

    Pickle the result again to have it in the form that every later release opens. As with any
    pickle, loading runs code from the file, so open only those that you trust.
    """
    with Path(path).expanduser().open("rb") as file:
        return _Unpickler(file).load()


class _Unpickler(pickle._Unpickler):
    """Python's own unpickler, since only its steps can be replaced."""

    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("fastuq._") and name in fastuq.__all__:  # A forecast type or a rule.
            return getattr(fastuq, name)
        return _MOVED.get(f"{module}.{name}") or super().find_class(module, name)

    def _set_attributes(self) -> None:
        target, state = self.stack[-2:]  # type: ignore[attr-defined]
        if isinstance(target, Calibrator) and "_fitted_layout" in state:
            self.stack[-1] = _renamed_attributes(type(target), state)  # type: ignore[attr-defined]
        super().load_build()  # type: ignore[misc]

    dispatch[pickle.BUILD[0]] = _set_attributes  # type: ignore[assignment]


# What the two versions called each class that is now elsewhere.
_MOVED: dict[str, object] = {
    "fastuq.conformal._layout.Layout": SimpleNamespace,
    "fastuq.conformal._features.Recipe": FeatureSet,
    "fastuq.conformal._regions.Intervals": Intervals,
    "fastuq.conformal._regions.LabelSets": LabelSets,
    "fastuq.conformal._regions.Unions": Unions,
    "fastuq._fitting.file_format.FileFormat": FileFormat,
    "fastuq._labels.frame._WindowLabel": WindowLabel,
}


def _renamed_attributes(kind: type[Calibrator], pickled: dict[str, Any]) -> dict[str, object]:
    """The attributes of a calibrator of version 0.1, by their present names."""
    new: Callable[..., Calibrator] = kind
    found = vars(new(**{name: pickled[name] for name in kind._OPTIONS if name in pickled}))
    kept = ("_state", "_variables", "_discrete", "_ledger")
    found |= {name: pickled[name] for name in kept if name in pickled}
    if "_recipe" in pickled:
        found["_feature_set"] = pickled["_recipe"]
    if (layout := pickled["_fitted_layout"]) is not None:
        fields = {name: value for name, value in vars(layout).items() if name != "_numbers"}
        found["_fitted_domain"] = FitDomain(kind._FORMAT, **fields)
    return found
