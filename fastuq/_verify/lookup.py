"""Put a small array of the user's, such as a mask or a set of labels, on the verified points."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from fastuq._labels.align import plan
from fastuq._labels.frame import Frame, Labelled, describe_sizes
from fastuq._labels.matcher import LOOKUP, Planner, Policy
from fastuq._labels.roles import TIME_ROLES, role


def as_labelled(value: object, frame: Frame, name: str) -> xr.DataArray:
    """`value` as a DataArray. A plain array takes the last dimensions of a frame without labels."""
    if isinstance(value, xr.DataArray):
        # A fixed field, such as a land mask, often comes with the one time at which it was written.
        stamps = [
            name for name, c in value.coords.items() if c.size == 1 and role(name, c) in TIME_ROLES
        ]
        return value.squeeze([dim for dim in value.dims if dim in stamps]).drop_vars(stamps)
    values = np.asarray(value)
    dims = list(frame.sizes)[len(frame.sizes) - values.ndim :]
    whole = values.shape == tuple(frame.sizes.values())
    if values.ndim and frame.coords and not whole:
        raise ValueError(
            f"{name} has shape {values.shape} and no labels, so it cannot be matched to "
            f"{describe_sizes(frame.sizes)}; pass a DataArray"
        )
    if len(dims) != values.ndim:
        raise ValueError(f"{name} has more axes than the points {describe_sizes(frame.sizes)}")
    array = xr.DataArray(values, dims=dims)
    return array.squeeze([dim for dim in dims if array.sizes[dim] == 1])


def plan_within(
    data: Labelled,
    frame: Frame,
    policy: Policy,
    names: tuple[str, str],
    own: Mapping[Hashable, Hashable] | None = None,
) -> Planner:
    """Match `data` to `frame`, to which it may add no dimension."""
    matched = plan(data, Frame.of(frame), policy, names, own=own)
    if matched.added:
        raise ValueError(
            f"{names[0]} has the dimension(s) {matched.added}, which {names[1]} lacks among "
            f"{describe_sizes(frame.sizes)}"
        )
    return matched


def on_frame(value: object, frame: Frame, name: str) -> xr.Variable:
    """`value` in memory, matched by label to the dimensions of `frame` along which it varies."""
    array = as_labelled(value, frame, name)
    found = plan_within(array, frame, LOOKUP, (name, "the forecast")).apply(array.variable).take()
    return xr.Variable(found.dims, found.values)
