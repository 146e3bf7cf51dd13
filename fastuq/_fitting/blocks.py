"""Run functions of plain arrays over points, on NumPy and dask alike, or over fits.

All the arrays of a call have the same point axes, with length 1 where they broadcast. A *fit* is
one set of parameters, and its *rows* are its cases times its pooled points.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from fastuq._arguments import is_lazy
from fastuq._core import report
from fastuq._core.arrays import Array
from fastuq._core.boxes import Box, box_shape, boxes, part_of
from fastuq._core.parameters import Context
from fastuq._engine.threads import run_ranges

if TYPE_CHECKING:
    import dask.array

_T = TypeVar("_T")

State = dict[str, Array]
"""What was fitted: arrays whose first axis runs over the fits."""
Block = dict[str, Array]
"""Named arrays that cover the same points or rows."""

NOT_FITTED = -1
"""In place of the number of a fit, at a station that had no cases."""

# Enough rows to hide Python's overhead, and few enough to stay in the cache.
_SLAB_ROWS = 200_000
_BOX_POINTS = 50_000
_CACHED_VALUES = 1 << 17


class StepOutput(NamedTuple):
    """A result's dtype, and the length of its own last axis if it has one."""

    dtype: DTypeLike = np.float64
    last: int | None = None


def over_points(
    work: Callable[[Context, Block], Sequence[Array]],
    arrays: Mapping[str, Array],
    shape: tuple[int, ...],
    outputs: Sequence[StepOutput],
    threads: int | None,
    *,
    whole: bool = False,
) -> list[Array]:
    """The `outputs` of `work`, which treats each point alone, at all the points of `shape`.

    An array with one axis more than `shape` is never cut along that last axis. Dask arrays give
    dask arrays, with a task for each chunk. NumPy arrays are cut into boxes that stay in the cache
    and run side by side, unless `whole` is set.
    """
    lazy = any(map(is_lazy, arrays.values()))
    task = functools.partial(
        _run, work, list(arrays), len(shape), outputs, whole, 1 if lazy else threads
    )
    if lazy:
        import dask.array as da

        given = [uncut(da.asarray(array), len(shape)) for array in arrays.values()]
        ins = [f"(in{i})" if array.ndim > len(shape) else "()" for i, array in enumerate(given)]
        outs = ["()" if out.last is None else f"(out{i})" for i, out in enumerate(outputs)]
        metas = tuple(np.empty(0, out.dtype) for out in outputs)
        results = da.apply_gufunc(
            task,
            f"{','.join(ins)}->{','.join(outs)}",
            *given,
            meta=metas if len(metas) > 1 else metas[0],
            output_sizes={f"out{i}": out.last for i, out in enumerate(outputs)},
            allow_rechunk=True,
        )
    else:
        results = task(*arrays.values())
    results = results if len(outputs) > 1 else [results]
    wanted = [shape + result.shape[len(shape) :] for result in results]
    return [_widened(result, size) for result, size in zip(results, wanted, strict=True)]


def _run(
    work: Callable[[Context, Block], Sequence[Array]],
    names: list[str],
    ndim: int,
    outputs: Sequence[StepOutput],
    whole: bool,
    threads: int | None,
    *arrays: Array,
) -> Array | tuple[Array, ...]:
    shape = (1, *np.broadcast_shapes(*(np.shape(array)[:ndim] for array in arrays)))
    # With a leading axis, not even a single point decays to a scalar.
    given = {name: np.asarray(array)[None] for name, array in zip(names, arrays, strict=True)}
    results = [np.empty((*shape, out.last) if out.last else shape, out.dtype) for out in outputs]
    in_one = whole or math.prod(shape) <= _BOX_POINTS
    cuts = (
        [(slice(None),) * len(shape)] if in_one else [*boxes(shape, box_shape(shape, _BOX_POINTS))]
    )

    def run(context: Context, box: Box) -> None:
        for result, values in zip(results, work(context, parts(given, box)), strict=True):
            result[box] = values

    _side_by_side(run, cuts, math.prod(shape), threads)
    return tuple(each[0, ...] for each in results) if len(results) > 1 else results[0][0, ...]


def _side_by_side(
    run: Callable[[Context, Box], _T], cuts: Sequence[Box], values: int, threads: int | None
) -> list[_T]:
    """`run` on each of the boxes that share these many values, and report the invalid ones."""

    def counted(box: Box) -> tuple[_T, report.Tally]:
        context = Context(threads if len(cuts) == 1 else 1, report.Tally())
        with np.errstate(all="ignore"):
            return run(context, box), context.tally

    cost = 50.0 * values / len(cuts)
    runs = run_ranges(
        lambda a, b: [*map(counted, cuts[a:b])], len(cuts), item_ns=cost, threads=threads
    )
    done, tally = list(itertools.chain(*runs)), report.Tally()
    for _, each in done:
        tally.add(each)  # An array that broadcasts over the boxes is counted in each of them.
    report.deliver(tally, "omit")
    return [result for result, _ in done]


def _widened(array: Array, shape: tuple[int, ...]) -> Array:
    return array if array.shape == shape else np.broadcast_to(array, shape).copy()


def uncut(array: dask.array.Array, ndim: int) -> dask.array.Array:
    """Join the chunks of the axis after the points, and cut the points to make up for it."""
    if array.ndim == ndim or array.numblocks[-1] == 1:
        return array
    return array.rechunk(dict.fromkeys(range(ndim), "auto") | {ndim: -1})


def of_each_box(
    function: Callable[[Array], _T], array: Array, threads: int | None
) -> list[tuple[Box, _T]]:
    """`function` of each chunk of a dask array, or of boxes of a NumPy array that fit the cache."""
    if is_lazy(array):
        import dask
        import dask.array as da

        lazy = da.asarray(array)
        results = dask.compute(*map(dask.delayed(function), lazy.to_delayed().ravel()))
        return list(zip(da.core.slices_from_chunks(lazy.chunks), results, strict=True))
    if array.size <= _CACHED_VALUES:
        return [((slice(None),) * array.ndim, function(array))]
    order, lengths = np.argsort(np.abs(array.strides))[::-1], np.empty(array.ndim, int)
    lengths[order] = box_shape([array.shape[axis] for axis in order], _CACHED_VALUES)
    cuts = list(boxes(array.shape, lengths.tolist()))
    runs = run_ranges(
        lambda start, stop: [(box, function(array[box])) for box in cuts[start:stop]],
        len(cuts),
        item_ns=0.2 * _CACHED_VALUES,
        threads=threads,
    )
    return list(itertools.chain(*runs))


def as_rows(
    array: Array, shape: tuple[int, ...], separate: Sequence[int], rows: Sequence[int]
) -> Array:
    """An array as (fits, rows): the axes `separate` become the first, and `rows` the second."""
    sizes = [math.prod(shape[axis] for axis in axes) for axes in (separate, rows)]
    return np.broadcast_to(array, shape).transpose(*separate, *rows).reshape(sizes)


def state_at(values: Array, index: Array, *more: Array) -> Array:
    """`values[index, *more]` of an entry of a state, with NaN (or 0) where it is `NOT_FITTED`."""
    found = values[index, *more]
    if (absent := index == NOT_FITTED).any():
        found[np.broadcast_to(absent, np.broadcast(index, *more).shape)] = (
            np.nan if found.dtype.kind == "f" else 0
        )
    return found


class FitStep(NamedTuple):
    """Work that treats each fit alone, and the axes that make up the fits and their rows."""

    work: Callable[[Block, int | None], State]
    """Takes (fits, rows) arrays and a thread count."""
    separate: Sequence[int]
    """The axes along which each point has its own fit."""
    rows: Sequence[int]
    serial: bool = False
    """Keep all fits in one call, for work that is not known to be thread-safe."""


class Columns(NamedTuple):
    """How to reduce a forecast and its observations to the few numbers that a fit needs of them.

    `work` takes any box of points of `inputs`, with all their members. It gives one array on
    that box for each of `names`.
    """

    work: Callable[[Context, Block], Sequence[Array]]
    inputs: Mapping[str, Array]
    names: Sequence[str]


def in_slabs(
    step: FitStep,
    arrays: Mapping[str, Array],
    shape: tuple[int, ...],
    threads: int | None,
    columns: Columns | None = None,
) -> State:
    """Do a step on NumPy `arrays` and `columns`, a few fits at a time to keep temporaries small."""
    rows = math.prod(shape[axis] for axis in step.rows)
    cuts = slabs(shape, step.separate, math.inf if step.serial else max(1, _SLAB_ROWS // rows))

    def run(context: Context, slab: Box) -> State:
        size, block = tuple(part.stop - part.start for part in slab), parts(arrays, slab)
        if columns is not None:
            made = columns.work(context, parts(columns.inputs, slab))
            block |= dict(zip(columns.names, made, strict=True))
        flat = {name: as_rows(x, size, step.separate, step.rows) for name, x in block.items()}
        return step.work(flat, context.threads)

    return joined(_side_by_side(run, cuts, math.prod(shape), threads))


def slabs(shape: tuple[int, ...], axes: Sequence[int], most: float) -> list[Box]:
    """Cut `axes` into boxes of at most `most` points of those axes, which follow in C order."""
    cuts = [[slice(0, size)] for size in shape]
    for axis in reversed(axes):
        if (size := shape[axis]) > most:
            step = math.ceil(size / math.ceil(size / max(1, int(most))))
            cuts[axis] = [slice(at, min(at + step, size)) for at in range(0, size, step)]
        most /= shape[axis]
    return list(itertools.product(*cuts))


def parts(arrays: Mapping[str, Array], slab: Box) -> dict[str, Array]:
    """Each array's part of a box of points."""
    return {name: part_of(array, slab, array.ndim - len(slab)) for name, array in arrays.items()}


def joined(states: Sequence[State]) -> State:
    """One state, from those of consecutive fits."""
    return {name: np.concatenate([state[name] for state in states]) for name in states[0]}
