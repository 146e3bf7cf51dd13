"""Give blocks their labels back, for work that calls a public method on each region."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import xarray as xr

from fastuq._base.messages import collect
from fastuq._base.parameters import Context
from fastuq._labels.frame import Frame
from fastuq._labels.gather import Region
from fastuq._labels.unread import placeholder
from fastuq._run.bind import MEMBER
from fastuq._run.job import Block, Input

_T = TypeVar("_T")
_NO_POINTS = "(no points)"


class _Layout(NamedTuple):
    """What makes a DataArray of an input's block."""

    dims: tuple[Hashable | None, ...]
    """The name of each axis, or None where the input lacks it."""
    name: Hashable
    attrs: Mapping[Hashable, object]
    has_coords: bool


@dataclass(frozen=True)
class Relabelled(Generic[_T]):
    """The work that calls `function` with a block's inputs as DataArrays, and a thread count."""

    function: Callable[[Mapping[str, xr.DataArray], int | None], _T]
    frame: Frame
    layouts: Mapping[str, _Layout]

    @classmethod
    def of(
        cls,
        function: Callable[[Mapping[str, xr.DataArray], int | None], _T],
        inputs: Mapping[str, Input],
        frame: Frame,
        with_coords: Collection[str],
        member: Hashable = None,
    ) -> Relabelled[_T]:
        """`frame` has the labels of the points, and of the members along `member`.

        Only the inputs in `with_coords` get coordinates. The others are matched already.
        """
        layouts = {}
        for key, array in inputs.items():
            present = array.selection.sizes
            dims = (None if d not in present else member if d == MEMBER else d for d in array.order)
            layouts[key] = _Layout(tuple(dims), array.name, array.attrs, key in with_coords)
        return cls(function, frame.cut({}), layouts)

    def cut(self, region: Region) -> Relabelled[_T]:
        return replace(self, frame=self.frame.cut(region))

    def __call__(self, context: Context, block: Block) -> _T:
        return self.function(self._labelled(block), context.threads)

    def on_no_points(self, inputs: Mapping[str, Input]) -> _T:
        """The result for inputs with all their labels and one more dimension, of length 0.

        That checks the whole request and shows the form of the results, without reading a value.
        """
        block = {key: np.broadcast_to(np.ones((), a.dtype), a.shape) for key, a in inputs.items()}
        empty = {key: a.expand_dims({_NO_POINTS: 0}) for key, a in self._labelled(block).items()}
        with collect():
            return self.function(empty, 1)

    def _labelled(self, block: Block) -> dict[str, xr.DataArray]:
        arrays = {}
        for key, (axes, name, attrs, has_coords) in self.layouts.items():
            values = block[key][tuple(0 if dim is None else slice(None) for dim in axes)]
            dims = [dim for dim in axes if dim is not None]
            coords = {
                n: c
                for n, c in self.frame.coords.items()
                if has_coords and set(c.dims) <= set(dims)
            }
            array = xr.DataArray(values, coords, dims, name, dict(attrs))
            arrays[key] = array.transpose(*(dim for dim in self.frame.sizes if dim in dims), ...)
        return arrays


def without_no_points(field: xr.Variable) -> xr.Variable:
    """A placeholder for a field from `on_no_points`, on the dimensions that it has otherwise."""
    sizes = {dim: size for dim, size in field.sizes.items() if dim != _NO_POINTS}
    return placeholder(sizes, field.dtype, field.attrs)
