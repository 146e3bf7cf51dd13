"""Put a small array of the user's, such as a mask or a set of labels, on the verified points."""

from __future__ import annotations

import numpy as np
import xarray as xr

from fastuq._labels.align import plan
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.matcher import LOOKUP


def as_labelled(value: object, frame: Frame, name: str) -> xr.DataArray:
    """`value` as a DataArray. A plain array takes the last dimensions of a frame without labels."""
    if isinstance(value, xr.DataArray):
        return value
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


def on_frame(value: object, frame: Frame, name: str) -> xr.Variable:
    """`value` in memory, matched by label to the dimensions of `frame` along which it varies."""
    array = as_labelled(value, frame, name)
    matched = plan(array, Frame.of(frame), LOOKUP, (name, "the forecast"))
    if matched.added:
        raise ValueError(
            f"{name} has the dimension(s) {matched.added}, which the forecast lacks among "
            f"{describe_sizes(frame.sizes)}"
        )
    found = matched.apply(array.variable).take()
    return xr.Variable(found.dims, found.values)
