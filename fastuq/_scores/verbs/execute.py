"""Give a `PointFunction` and its laid-out inputs to the runner."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.messages import collect
from fastuq._base.parameters import Context
from fastuq._engine.threads import resolve_threads
from fastuq._run.inputs import Operand, copied_bytes, is_dask, realized, settled
from fastuq._run.job import Block, Job, ResultType
from fastuq._run.map_points import map_points
from fastuq._run.planning import is_one_block
from fastuq._scores.verbs.components import flattened
from fastuq._scores.verbs.request import Inputs, PointFunction


def execute(function: PointFunction, inputs: Inputs, shape: tuple[int, ...]) -> Sequence[Array]:
    """The function's fields, each of `shape`. They are dask arrays if any input is.

    Small calls are made often, so one that would be a single block skips the runner.
    """
    if not function.scratch_bytes and set(map(type, inputs.arrays())) == {np.ndarray}:
        return function(flattened(inputs, keep_order=function.keep_order), function.threads)
    given = inputs.arrays()
    copied = sum(copied_bytes(array) + function.scratch_bytes * array.size for array in given)
    if is_one_block(copied) and not any(map(is_dask, given)):
        block = flattened(inputs.map(realized), keep_order=function.keep_order)
        return function(block, function.threads)
    keys, arrays = keyed(inputs, len(shape))
    values = sum(math.prod(array.shape[len(shape) :]) for array in arrays.values())
    scratch = function.scratch_bytes * values
    job: Job[Sequence[Array]] = Job(
        OnBlock(function, keys), arrays, dict(enumerate(shape)), scratch_bytes=scratch
    )
    results = None
    if job.has_dask:
        results = [ResultType(field.dtype) for field in rehearse(function, keys, arrays)]
    return map_points(job, results, function.threads)


def keyed(inputs: Inputs, point_axes: int) -> tuple[Inputs, dict[str, Operand]]:
    """The inputs with a key in place of each array, and the arrays by those keys."""
    ndim, numbers = point_axes + inputs.core_axes, map(str, itertools.count())
    arrays = (a if a.ndim == ndim else a[(*[None] * (ndim - a.ndim), ...)] for a in inputs.arrays())
    return inputs.map(lambda _: next(numbers)), {str(n): array for n, array in enumerate(arrays)}


@dataclass(frozen=True)
class OnBlock:
    """A `PointFunction` as the work of a job whose inputs have these `keys`."""

    function: PointFunction
    keys: Inputs

    def __call__(self, context: Context, block: Block) -> Sequence[Array]:
        inputs = flattened(self.keys.map(block.__getitem__), keep_order=self.function.keep_order)
        return self.function(inputs, context.threads)


def rehearse(
    function: PointFunction, keys: Inputs, arrays: Mapping[str, Operand]
) -> Sequence[Array]:
    """Run the function on no points, to raise its errors now and to learn its results' types.

    Weights and bandwidths that are in memory are passed as they are, so that they get checked.
    """
    options: list[object] = [keys.weights, keys.gamma, *(part.weights for part in keys.parts)]

    def stand_in(key: str) -> Array:
        array = arrays[key]
        if key in options and not is_dask(array) and type(array := settled(array)) is np.ndarray:
            return array[None]
        points = (1,) * (array.ndim - keys.core_axes)
        return np.empty((0, *points, *array.shape[-keys.core_axes :]), array.dtype)

    with collect():
        threads = resolve_threads(1 if function.threads is None else function.threads)
        return function(flattened(keys.map(stand_in)), threads)
