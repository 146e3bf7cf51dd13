"""Open calibrators that version 0.1 pickled, which was the only way to keep a user's own model.

Those pickles name two classes by modules that do not exist, and hold attributes by other names.
"""

from __future__ import annotations

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from fastuq._fitting.domain import FitDomain
from fastuq._fitting.features import FeatureSet
from fastuq._fitting.file_format import FileFormat

_RENAMED: dict[str, dict[str, type]] = {
    "_layout": {"Layout": SimpleNamespace},
    "_features": {"Recipe": FeatureSet},
}


def register_old_modules() -> None:
    for name, classes in _RENAMED.items():
        module = ModuleType(f"fastuq.conformal.{name}")
        vars(module).update(classes)
        sys.modules[module.__name__] = module


def fitted_attributes(pickled: dict[str, Any], file_format: FileFormat) -> dict[str, Any]:
    """What a calibrator of version 0.1 had fitted, by the attributes' present names."""
    names = {"_recipe": "_feature_set"}
    kept = ("_state", "_variables", "_recipe", "_discrete", "_ledger")
    found = {names.get(name, name): pickled[name] for name in kept if name in pickled}
    if (layout := pickled["_fitted_layout"]) is not None:
        fields = {name: value for name, value in vars(layout).items() if name != "_numbers"}
        found["_fitted_domain"] = FitDomain(file_format, **fields)
    return found
