"""Open calibrators that version 0.1 pickled, which was the only way to keep a user's own model.

Those pickles hold attributes by other names. They and pickled results also name the modules
_layout, _features and _regions, which exist for them alone.
"""

from __future__ import annotations

from fastuq._fitting.domain import FitDomain
from fastuq._fitting.file_format import FileFormat


def fitted_attributes(pickled: dict[str, object], file_format: FileFormat) -> dict[str, object]:
    """What a calibrator of version 0.1 had fitted, by the attributes' present names."""
    names = {"_recipe": "_feature_set"}
    kept = ("_state", "_variables", "_recipe", "_discrete", "_ledger")
    found = {names.get(name, name): pickled[name] for name in kept if name in pickled}
    if (layout := pickled["_fitted_layout"]) is not None:
        fields = {name: value for name, value in vars(layout).items() if name != "_numbers"}
        found["_fitted_domain"] = FitDomain(file_format, **fields)
    return found
