"""Cut a grid into regions that fit in memory and follow the chunks on disk."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from fastuq._core.boxes import boxes

Shape = dict[str, int]
Region = dict[str, slice]
_Name = TypeVar("_Name", bound=Hashable)


class ChunkLayout(NamedTuple):
    """One input's size, and the chunk lengths along its dimensions (1 where it is contiguous)."""

    nbytes: int
    chunks: Mapping[str, int]


def aligned_shape(sizes: Shape, inputs: Sequence[ChunkLayout]) -> Shape:
    """The smallest region that holds a whole chunk of every input."""
    return {
        dim: max(1, min(size, max(stored.chunks.get(dim, 1) for stored in inputs)))
        for dim, size in sizes.items()
    }


def choose_shape(sizes: Shape, inputs: Sequence[ChunkLayout], wanted: int, most: int) -> Shape:
    """A region of about `wanted` points if the chunks allow, and never of more than `most`.

    `sizes` runs from the slowest dimension on disk to the fastest.
    """
    shape = aligned_shape(sizes, inputs)
    while count_points(shape) > max(most, 1):
        halves = [{**shape, dim: -(-step // 2)} for dim, step in shape.items() if step > 1]
        shape = min(halves, key=lambda half: bytes_read(sizes, inputs, half))
    for dim in reversed(sizes):
        multiple = max(1, min(wanted, most) // count_points(shape))
        units = -(-sizes[dim] // shape[dim])
        parts = -(-units // multiple)
        shape[dim] = min(sizes[dim], shape[dim] * -(-units // parts))
    return shape


def bytes_read(sizes: Shape, inputs: Sequence[ChunkLayout], shape: Shape) -> int:
    """What a whole pass decodes, since a chunk is decoded once for each region that it meets."""
    return sum(
        stored.nbytes
        * math.prod(-(-stored.chunks.get(dim, sizes[dim]) // shape[dim]) for dim in sizes)
        for stored in inputs
    )


def placeholder(
    sizes: Mapping[Hashable, int], dtype: DTypeLike, attrs: Mapping[_Name, object]
) -> xr.Variable:
    """A variable of any size that takes no memory, to stand for values that are not there yet."""
    values = np.broadcast_to(np.ones((), dtype), tuple(sizes.values()))
    return xr.Variable(tuple(sizes), values, dict(attrs))


def count_points(shape: Mapping[str, int]) -> int:
    return math.prod(shape.values())


def region_shape(region: Region) -> Shape:
    return {dim: part.stop - part.start for dim, part in region.items()}


def tile(sizes: Shape, shape: Shape) -> Iterator[Region]:
    """The regions that cover `sizes`, the last dimension varying fastest."""
    cut = boxes(list(sizes.values()), [shape[dim] for dim in sizes])
    return (dict(zip(sizes, box, strict=True)) for box in cut)
