"""The dimensions and coordinates of a labelled array, without its values."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr

Name = TypeVar("Name", bound=Hashable)

# Attributes that describe how a file stored a coordinate, or name a variable that results lack.
_STORAGE = frozenset(
    {"_FillValue", "missing_value", "_ChunkSizes", "bounds", "climatology", "coordinates"}
)
WINDOW_TITLE = "time window of the values"
"""The `long_name` by which a window coordinate is known. See `windows.py`."""
WINDOW_LINK = "window"
"""The attribute in which a field names its window coordinate."""
WINDOW_NOTE = "time_window"
"""The attribute in which a score or another statistic lists its windows, having no coordinate."""


@dataclass
class Frame:
    """Sizes, coordinates and their indexes, each by name."""

    sizes: dict[Hashable, int] = field(default_factory=dict)
    coords: dict[Hashable, xr.Variable] = field(default_factory=dict)
    indexes: dict[Hashable, xr.Index] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Labelled, without: Collection[Hashable] = ()) -> Frame:
        """The frame of `data`, less the dimensions `without` and every coordinate along them.

        A DataArray's frame also leaves out the time windows of the other fields of its Dataset.
        """
        if not isinstance(data, Frame):
            labels = dict(data.coords.variables)
            if isinstance(data, xr.DataArray):
                own = window_link(data)
                if own not in labels and (stacked := _stacked_window(labels)):
                    own, labels[stacked[0]] = stacked
                labels = {n: c for n, c in labels.items() if n == own or not is_window(c)}
            data = cls(dict(data.sizes), labels, dict(data.xindexes))
        dropped = set(without)
        coords = {name: c for name, c in data.coords.items() if dropped.isdisjoint(c.dims)}
        return cls(
            {dim: size for dim, size in data.sizes.items() if dim not in dropped},
            coords,
            {name: index for name, index in data.indexes.items() if name in coords},
        )

    def extend(self, other: Frame, dims: Collection[Hashable]) -> None:
        """Take on the dimensions `dims` of `other`, with the coordinates along only those."""
        self.sizes.update({dim: other.sizes[dim] for dim in dims})
        for name, coord in other.coords.items():
            if coord.dims and set(coord.dims) <= set(dims) and name not in self.coords:
                self.coords[name] = coord
                if name in other.indexes:
                    self.indexes[name] = other.indexes[name]

    def cut(self, region: Mapping[Hashable, slice]) -> Frame:
        """The labels of a part, without indexes."""
        sizes = {dim: len(range(n)[region.get(dim, slice(None))]) for dim, n in self.sizes.items()}
        coords = {n: c.isel(region, missing_dims="ignore") for n, c in self.coords.items()}
        return Frame(sizes, coords)

    def discard(self, name: Hashable) -> None:
        """Forget one coordinate."""
        self.coords.pop(name, None)
        self.indexes.pop(name, None)

    def repeats(self, dim: Hashable) -> np.ndarray:
        """Which entries along `dim` agree with an earlier one in every label along it alone."""
        along = [coord.values for coord in self.coords.values() if coord.dims == (dim,)]
        return np.asarray(pd.DataFrame(dict(enumerate(along))).duplicated())

    def coordinates(self) -> xr.Coordinates:
        """Coordinates for a result. They share their values, and inherit no encoding."""
        fresh = {}
        for name, coord in self.coords.items():
            fresh[name] = self._window(coord) if is_window(coord) else coord.copy(deep=False)
            fresh[name].encoding = {}
            fresh[name].attrs = {k: v for k, v in coord.attrs.items() if k not in _STORAGE}
        return xr.Coordinates(fresh, self.indexes)

    def _window(self, window: xr.Variable) -> xr.Variable:
        """A series' constant window as a scalar, which `.coarsen` also accepts from a file.

        One along leads stays there, since results for other leads may be merged with this one.
        """
        dated = all(d in self.coords and self.coords[d].dtype.kind in "MO" for d in window.dims)
        if dated and window.size > 1 and pd.unique(window.values.ravel()).size == 1:
            return xr.Variable((), str(window.values.flat[0]), window.attrs)
        return coarsenable(window)


Labelled = xr.DataArray | xr.Dataset | Frame


def as_array(values: xr.Variable, coords: xr.Coordinates, name: Hashable = None) -> xr.DataArray:
    """A result on the `coordinates` of its own frame. xarray's usual route would check and copy
    them, which takes longer than a small call's arithmetic."""
    variables, indexes = dict(coords.variables), dict(coords.xindexes)
    return xr.DataArray(values, variables, name=name, indexes=indexes, fastpath=True)


def joint_frame(arrays: Sequence[xr.DataArray]) -> Frame:
    """The dimensions and coordinates of arrays that agree in their labels."""
    leader, *others = sorted(arrays, key=lambda array: -array.ndim)
    frame = Frame.of(leader)
    for array in others:
        if added := [dim for dim in array.dims if dim not in frame.sizes]:
            frame.extend(Frame.of(array), added)
    return frame


def broadcast(*labels: xr.Variable) -> list[xr.Variable]:
    """Views of the variables on all their dimensions, in the order in which those first occur."""
    sizes = {dim: size for each in labels for dim, size in each.sizes.items()}
    return [each.to_base_variable().set_dims(sizes) for each in labels]


def is_window(coord: xr.Variable | xr.DataArray) -> bool:
    """Whether a coordinate holds time windows. One that xarray has averaged to NaN does not."""
    return coord.attrs.get("long_name") == WINDOW_TITLE and coord.dtype.kind != "f"


def _stacked_window(labels: Mapping[Hashable, xr.Variable]) -> tuple[str, xr.Variable] | None:
    """One window for the fields that `Dataset.to_dataarray` has stacked, named as the first's."""
    if (fields := labels.get("variable")) is None:
        return None
    names = [f"{field}_window" for field in fields.values.flat]
    stated = {name: labels[name] for name in names if name in labels and is_window(labels[name])}
    sizes = {dim: size for window in stated.values() for dim, size in window.sizes.items()}
    if not stated or sizes.keys() & set(fields.dims):
        return None
    parts = [stated.get(name, xr.Variable((), "")).set_dims(sizes).values for name in names]
    values = np.array(parts, str).reshape(fields.shape + tuple(sizes.values()))
    first = next(iter(stated))
    return first, xr.Variable((*fields.dims, *sizes), values, stated[first].attrs)


class _WindowLabel(str):
    """Text that averages to NaN.

    xarray's `.coarsen` averages every coordinate along its dimension, and fails on plain text.
    Pickled fields name this class, so it keeps its name and module.
    """

    __slots__ = ()

    def __float__(self) -> float:
        return np.nan


def coarsenable(window: xr.Variable) -> xr.Variable:
    """The same window coordinate, in the form that `.coarsen` turns into NaN."""
    if not window.ndim:
        return window.copy(deep=False)
    numbers, distinct = pd.factorize(window.values.ravel())
    labels = np.array([*map(_WindowLabel, distinct), _WindowLabel()], object)
    values = labels[numbers].reshape(window.shape)
    return xr.Variable(window.dims, values, window.attrs, fastpath=True)


def window_link(field: xr.DataArray) -> str:
    """What a field's own window coordinate is called, if it has one.

    Arithmetic may drop the attribute and renaming changes the name, so either will do.
    """
    default = "window" if field.name is None else f"{field.name}_window"
    return str(field.attrs.get(WINDOW_LINK, default))


def describe_sizes(sizes: Mapping[Name, int]) -> str:
    """Dimensions as they appear in messages: `(time: 3, lat: 2)`."""
    return "(" + ", ".join(f"{dim}: {size}" for dim, size in sizes.items()) + ")"
