"""Run plain-array functions over points, on NumPy and dask alike, or over calibrations.

All the arrays of a call have the same point axes, with length 1 where they broadcast.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastuq._arguments import is_lazy
from fastuq._core import report
from fastuq._core.arrays import Array
from fastuq._engine.threads import run_ranges
from fastuq._forecasts.views import Context
from fastuq._verbs.deferred import part_of

State = dict[str, Array]
"""Arrays whose first axis runs over calibrations."""

# Enough rows to hide Python's overhead, and few enough to stay in the cache.
_SLAB_ROWS = 200_000


class StepOutput(NamedTuple):
    """A result's dtype, and the length of its own last axis if it has one."""

    dtype: Any = np.float64
    last: int | None = None


def over_points(
    work: Callable[[Context, dict[str, Array]], Sequence[Array]],
    arrays: Mapping[str, Any],
    shape: tuple[int, ...],
    outputs: Sequence[StepOutput],
    threads: int | None,
) -> list[Any]:
    """`work` on whole arrays or, lazily and with one thread a task, on their chunks.

    An array with one axis more than `shape` is never cut along that last axis.
    """
    lazy = any(map(is_lazy, arrays.values()))
    task = functools.partial(_run, work, list(arrays), len(shape), outputs, 1 if lazy else threads)
    if lazy:
        import dask.array as da

        given = [_uncut(da.asarray(array), len(shape)) for array in arrays.values()]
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
    work: Callable[[Context, dict[str, Array]], Sequence[Array]],
    names: list[str],
    ndim: int,
    outputs: Sequence[StepOutput],
    threads: int | None,
    *arrays: Array,
) -> Any:
    context = Context(threads, report.Tally())
    shape = np.broadcast_shapes(*(np.shape(array)[:ndim] for array in arrays))
    # With a leading axis, not even a single point decays to a scalar.
    block = {name: np.asarray(array)[None] for name, array in zip(names, arrays, strict=True)}
    with np.errstate(all="ignore"):
        results = tuple(
            _widened(
                result[0, ...].astype(out.dtype, copy=False),
                shape if out.last is None else (*shape, out.last),
            )
            for result, out in zip(work(context, block), outputs, strict=True)
        )
    report.deliver(context.tally, "omit")
    return results if len(results) > 1 else results[0]


def _widened(array: Any, shape: tuple[int, ...]) -> Any:
    return array if array.shape == shape else np.broadcast_to(array, shape).copy()


def _uncut(array: Any, ndim: int) -> Any:
    """Join the chunks of the axis after the points, and cut the points to make up for it."""
    if array.ndim == ndim or array.numblocks[-1] == 1:
        return array
    return array.rechunk(dict.fromkeys(range(ndim), "auto") | {ndim: -1})


def as_rows(array: Any, shape: tuple[int, ...], own: Sequence[int], rows: Sequence[int]) -> Array:
    """(calibrations, rows), from the axes that have their `own` calibration and the `rows` axes."""
    sizes = [math.prod(shape[axis] for axis in axes) for axes in (own, rows)]
    return np.broadcast_to(array, shape).transpose(*own, *rows).reshape(sizes)


class FitStep(NamedTuple):
    """Work that treats each calibration alone."""

    work: Callable[[dict[str, Array], int | None], State]
    """Takes (calibrations, rows) arrays and a thread count."""
    own: Sequence[int]
    """The axes along which each point has its own calibration."""
    rows: Sequence[int]
    serial: bool = False
    """Keep all calibrations in one call, for work that is not known to be thread-safe."""


class Derived(NamedTuple):
    """Further arrays of a job, called `names`, which `work` makes point by point from `inputs`."""

    work: Callable[[Context, dict[str, Array]], Sequence[Array]]
    inputs: Mapping[str, Any]
    names: Sequence[str]


def in_slabs(
    job: FitStep,
    arrays: Mapping[str, Array],
    shape: tuple[int, ...],
    threads: int | None,
    derived: Derived | None = None,
) -> State:
    """Do a job on NumPy arrays, a few calibrations at a time, so that temporaries stay small."""
    rows = math.prod(shape[axis] for axis in job.rows)
    slabs = _slabs(shape, job.own, math.inf if job.serial else max(1, _SLAB_ROWS // rows))

    def run(slab: tuple[slice, ...]) -> tuple[State, report.Tally]:
        context = Context(threads if len(slabs) == 1 else 1, report.Tally())
        size = tuple(len(range(n)[part]) for n, part in zip(shape, slab, strict=True))
        block = parts(arrays, slab)
        with np.errstate(all="ignore"):
            if derived is not None:
                made = derived.work(context, parts(derived.inputs, slab))
                block |= dict(zip(derived.names, made, strict=True))
            flat = {name: as_rows(part, size, job.own, job.rows) for name, part in block.items()}
            return job.work(flat, context.threads), context.tally

    cost = 50.0 * math.prod(shape) / len(slabs)
    runs = run_ranges(
        lambda a, b: [*map(run, slabs[a:b])], len(slabs), item_ns=cost, threads=threads
    )
    done, tally = list(itertools.chain(*runs)), report.Tally()
    for _, counted in done:
        tally.add(counted)
    # An array that broadcasts over the slabs is counted in each of them.
    report.deliver(tally, "omit")
    return joined([state for state, _ in done])


def _slabs(shape: tuple[int, ...], own: Sequence[int], most: float) -> list[tuple[slice, ...]]:
    """Boxes of at most `most` calibrations, which follow each other in the calibrations' order."""
    cuts = [[slice(None)] for _ in shape]
    for axis in reversed(own):
        if shape[axis] > most:
            step = math.ceil(shape[axis] / math.ceil(shape[axis] / max(1, int(most))))
            cuts[axis] = [slice(start, start + step) for start in range(0, shape[axis], step)]
        most /= shape[axis]
    return list(itertools.product(*cuts))


def parts(arrays: Mapping[str, Array], slab: tuple[slice, ...]) -> dict[str, Array]:
    """Each array's part of a box of points."""
    return {name: part_of(array, slab, array.ndim - len(slab)) for name, array in arrays.items()}


def joined(states: Sequence[State]) -> State:
    return {name: np.concatenate([state[name] for state in states]) for name in states[0]}
