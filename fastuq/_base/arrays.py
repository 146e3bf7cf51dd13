"""Plain arrays, and the boxes that cut them: tuples of one slice for every axis.

Every forecast array has the axes (*points, model, member, component), with length 1 where the
forecast has no such axis. They are views of the user's arrays, in any native real dtype and with
any strides. Point axes broadcast between all the arrays of a call by NumPy's rules.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

Box = tuple[slice, ...]
_Part = TypeVar("_Part", covariant=True)


def stored_entries(array: Array) -> Array:
    """The array with its broadcast axes cut to length 1."""
    return array[tuple(slice(None) if step else slice(1) for step in array.strides)]


def exact_in_float32(value: float) -> bool:
    """Whether a finite number survives rounding to float32."""
    return abs(value) < 1e38 and float(np.float32(value)) == value


def check_weights(weights: Array, inner: int | None = None) -> None:
    """Raise for weights that mean nothing.

    If they vary along their last `inner` axes alone, some must be positive. Weights for each point
    may vanish at some points, and so in a whole chunk.
    """
    weights = stored_entries(weights)
    if weights.size == 0:
        return
    least, largest = float(weights.min()), float(weights.max())
    if not 0 <= least <= largest < np.inf:
        found = least if not least >= 0 else largest
        raise ValueError(f"weights must be finite and not negative, but one is {found}")
    if largest == 0 and inner and all(size == 1 for size in weights.shape[:-inner]):
        raise ValueError("weights must not all be zero")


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
