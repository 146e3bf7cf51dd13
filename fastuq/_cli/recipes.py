"""How to make a forecast from the arrays of one region. Recipes travel to a cluster's workers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from fastuq._forecasts import Samples

COMPONENT = "component"
"""The dimension along which several variables become one vector."""

Arrays = Mapping[str, xr.DataArray]


@dataclass(frozen=True)
class Recipe:
    """One model's forecast type, and the keys of its arrays."""

    kind: type | None
    """None for a point forecast."""
    keys: tuple[str, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    weights_key: str | None = None

    @property
    def own(self) -> tuple[str, ...]:
        """The dimension of members, terms or classes, if there is one."""
        return (self.options["dim"],) if "dim" in self.options else ()

    def build(self, arrays: Arrays) -> Any:
        if self.kind is None:
            return arrays[self.keys[0]]
        given = [arrays[key] for key in self.keys]
        if self.kind is Samples:
            given = [joined(given)]
        weights = {"weights": arrays[self.weights_key]} if self.weights_key else {}
        return self.kind(*given, **self.options, **weights)


def joined(components: Sequence[xr.DataArray]) -> xr.DataArray:
    """One array as it is, or several as the components of a vector."""
    first, *others = components
    if not others:
        return first
    stacked = xr.Variable.concat([each.variable for each in components], COMPONENT)
    attrs = {key: first.attrs[key] for key in ("units", "grid_mapping") if key in first.attrs}
    name = f"({', '.join(str(each.name) for each in components)})"
    return xr.DataArray(stacked.data, first.coords, stacked.dims, name, attrs)
