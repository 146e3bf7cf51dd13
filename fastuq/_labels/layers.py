"""The top and bottom of the layers that a field's levels stand for, as in soil or the sea.

A DataArray cannot hold bounds, and the fields of a Dataset share their level labels, though one
may mean 0 to 10 cm by a label and another 0 to 2 m. So each field lists its layers in an attribute,
by label: "0 to 0.1 m at 0.05, 0.1 to 0.4 m at 0.25". That holds whichever levels are selected.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.frame import Frame
from fastuq._labels.locating import LEVEL_SCALES
from fastuq._labels.roles import VERTICAL_ROLES, role
from fastuq._labels.units import symbol, units_of

LAYERS = "layer_bounds"
"""The attribute that lists a field's layers."""
_NUMBER = r"(-?\d[\d.e+-]*)"
_ENTRY = re.compile(rf"{_NUMBER} to {_NUMBER} ?(.*?) at {_NUMBER}")


def layers_text(layers: Iterable[Iterable[float]], units: str) -> str:
    """The attribute for layers that are each given as a level's label and its two bounds."""
    suffix = "" if units in ("", "1") else f" {units}"
    return ", ".join(
        f"{min(bounds):g} to {max(bounds):g}{suffix} at {level:g}"
        for level, *bounds in layers
        if np.isfinite([level, *bounds]).all() and min(bounds) < max(bounds)
    )


def cf_layers(
    methods: Mapping[str, str], frame: Frame, bounds: Mapping[Hashable, xr.Variable]
) -> str:
    """The attribute for a field with these cell `methods` and `bounds`, both by coordinate.

    Pressures and heights are often given bounds although the values are at the levels themselves.
    So those count only with a method, and depths unless the method is "point".
    """
    for name, cells in bounds.items():
        level = frame.coords.get(name)
        if level is None or (kind := role(name, level)) not in VERTICAL_ROLES or level.ndim > 1:
            continue
        method = methods.get(str(name)) or methods.get(level.attrs.get("standard_name", ""))
        numeric = {level.dtype.kind, cells.dtype.kind} <= set("iuf")
        units = units_of(level) or ""
        down = level.attrs.get("positive") == "down" and symbol(units) in LEVEL_SCALES[1]
        is_layer = method != "point" and (method or kind == "depth" or down)
        if is_layer and numeric and cells.size == 2 * level.size:
            edges = cells.transpose(*level.dims, ...).values.reshape(-1, 2)
            return layers_text(np.column_stack([level.values.ravel(), edges]).tolist(), units)
    return ""


LayeredField = tuple[Mapping[Hashable, object], Frame | None]
"""A field's attributes, with `LAYERS` among them, and its labels if it may have lost levels."""


def different_layers(first: LayeredField, second: LayeredField) -> tuple[str, str] | None:
    """The first layers that two fields mean by one level, or by their only one, if those differ."""
    (ours, units, one), (theirs, their_units, other) = _held(*first), _held(*second)
    agree = np.isclose(one[:, None], other, rtol=1e-4)
    labelled = first[1] is not None and second[1] is not None
    meet = agree[..., 0] | (labelled and len(ours) == len(theirs) == 1)
    for i, j in np.argwhere(meet & ~agree[..., 1:].all(axis=-1)):
        if units[i] == their_units[j]:
            return ours[i][0], theirs[j][0]
    return None


def _held(
    attrs: Mapping[Hashable, object], frame: Frame | None
) -> tuple[list[re.Match[str]], list[str], Array]:
    """The entries for the levels that a field still has, their base units, and numbers in those.

    The numbers are a row for each entry: its level and its two bounds.
    """
    entries = [*filter(None, map(_ENTRY.fullmatch, str(attrs[LAYERS]).split(", ")))]
    if frame is not None:
        # A level that a Dataset's other fields do not share is an attribute.
        stated = {n: xr.Variable((), v) for n, v in attrs.items() if isinstance(v, Real)}
        levels = [
            level
            for name, coord in (stated | frame.coords).items()
            if role(name, coord) in VERTICAL_ROLES or name == attrs.get("GRIB_typeOfLevel")
            if coord.dtype.kind in "iuf" and coord.ndim < 2
            for level in coord.values.flat
        ]
        entries = [each for each in entries if np.isclose(float(each[4]), levels).any()]
    units, rows = [], []
    for entry in entries:
        unit = symbol(entry[3])
        scales = next((each for each in LEVEL_SCALES if unit in each), {unit: 1.0})
        level, *edges = (float(number) * scales[unit] for number in entry.group(4, 1, 2))
        units.append(next(iter(scales)))
        rows.append([level, *sorted(map(abs, edges))])  # Some count depths upwards.
    return entries, units, np.reshape(rows, (-1, 3))
