"""Cut an array's index space into boxes, each a tuple of one slice for every axis."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

Box = tuple[slice, ...]
_Part = TypeVar("_Part", covariant=True)


class Sliceable(Protocol[_Part]):
    """An array, or something that gives one when it is sliced."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, box: Box, /) -> _Part: ...


def box_shape(shape: Sequence[int], most: int) -> tuple[int, ...]:
    """The lengths of a box of at most `most` entries, or of one. Leading axes are cut first."""
    lengths = []
    for length in reversed(shape):
        lengths.append(max(1, min(length, most)))
        most //= lengths[-1]
    return tuple(reversed(lengths))


def boxes(shape: Sequence[int], lengths: Sequence[int]) -> Iterator[Box]:
    """Boxes of these `lengths`, or shorter at the ends, that cover `shape` in C order."""
    cuts = (
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, lengths, strict=True)
    )
    return itertools.product(*cuts)


def part_of(array: Sliceable[_Part], box: Box) -> _Part:
    """An array's part in a box, which covers its first axes. Those of length 1 broadcast."""
    return array[broadcast_box(array.shape, box)]


def broadcast_box(shape: Sequence[int], box: Box) -> Box:
    """`box` for an array of `shape`, which it takes whole along each axis of length 1."""
    return tuple([slice(None) if n == 1 else at for n, at in zip(shape, box, strict=False)])
