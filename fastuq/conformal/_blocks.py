"""Run plain-array functions over points, or over calibrations, on NumPy and dask alike.

All the arrays of a call have the same point axes, with length 1 where they broadcast.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastuq._core import report
from fastuq._core.arrays import Array
from fastuq._engine.threads import run_ranges
from fastuq._inputs import is_lazy
from fastuq.conformal._views import Context

State = dict[str, Array]
"""Arrays whose first axis runs over calibrations."""

# Enough rows to hide Python's overhead, and few enough to stay in the cache.
_BLOCK_ROWS = 40_000


class Output(NamedTuple):
    """A result's dtype, and the length of its own last axis if it has one."""

    dtype: Any = np.float64
    last: int | None = None


def over_points(
    work: Callable[[Context, dict[str, Array]], Sequence[Array]],
    arrays: Mapping[str, Any],
    shape: tuple[int, ...],
    outputs: Sequence[Output],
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
    outputs: Sequence[Output],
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


def in_blocks(
    work: Callable[[dict[str, Array], int | None], State],
    arrays: Mapping[str, Array],
    threads: int | None,
    *,
    serial: bool = False,
) -> State:
    """`work(block, threads)` on runs of calibrations, from (calibrations, rows) arrays."""
    total, rows = next(iter(arrays.values())).shape

    def run(start: int, stop: int) -> State:
        block = {name: array[start:stop] for name, array in arrays.items()}
        with np.errstate(all="ignore"):
            return work(block, threads if stop - start == total else 1)

    size = max(1, _BLOCK_ROWS // max(rows, 1))
    if serial or total <= size:
        return run(0, total)

    def run_each(start: int, stop: int) -> list[State]:
        return [run(first, min(first + size, stop)) for first in range(start, stop, size)]

    done = run_ranges(run_each, total, item_ns=50.0 * rows + 1, threads=threads, multiple=size)
    return _joined([state for states in done for state in states])


def _joined(states: Sequence[State]) -> State:
    return {name: np.concatenate([state[name] for state in states]) for name in states[0]}


def over_calibrations(
    work: Callable[[dict[str, Array], int | None], State],
    arrays: Mapping[str, Any],
    shape: tuple[int, ...],
    own: Sequence[int],
    rows: Sequence[int],
    threads: int | None,
    *,
    serial: bool = False,
) -> State:
    """`work` on every calibration's rows. Lazy arrays are computed, a chunk at a time.

    `serial` keeps all calibrations in one call, for work that is not known to be thread-safe.
    """
    task = functools.partial(_fit_chunk, work, list(arrays), own, rows, serial)
    if not any(map(is_lazy, arrays.values())):
        return task(threads, *(np.broadcast_to(array, shape) for array in arrays.values()))
    import dask
    import dask.array as da

    if serial or not own:
        whole = dask.compute(*arrays.values())
        return task(threads, *(np.broadcast_to(array, shape) for array in whole))
    lazy = next(array for array in arrays.values() if is_lazy(array))
    chunks = _calibration_chunks(da.broadcast_to(lazy, shape), rows, len(arrays))
    pieces = [_cut(da.asarray(array), chunks).to_delayed().ravel() for array in arrays.values()]
    states = dask.compute(*(dask.delayed(task)(1, *piece) for piece in zip(*pieces, strict=True)))
    sizes = [1 if axis in rows else size for axis, size in enumerate(shape)]
    numbers = np.arange(math.prod(sizes)).reshape([shape[axis] for axis in own])
    slices = da.core.slices_from_chunks([chunks[axis] for axis in own])
    order = np.argsort(np.concatenate([numbers[where].ravel() for where in slices]))
    return {name: values[order] for name, values in _joined(states).items()}


def _calibration_chunks(array: Any, rows: Sequence[int], n_arrays: int) -> tuple:
    """Chunks with whole rows: the array's own where they are small enough."""
    import dask

    limit = dask.utils.parse_bytes(dask.config.get("array.chunk-size")) // n_arrays
    whole = dict.fromkeys(rows, -1)
    kept = array.rechunk(whole)
    if 8 * math.prod(kept.chunksize) <= limit:
        return kept.chunks
    free = dict.fromkeys(range(array.ndim), "auto")
    return array.rechunk(free | whole, block_size_limit=limit).chunks


def _cut(array: Any, chunks: tuple) -> Any:
    import dask.array as da

    own = tuple(size if array.shape[axis] > 1 else (1,) for axis, size in enumerate(chunks))
    return da.broadcast_to(array.rechunk(own), tuple(map(sum, chunks)), chunks=chunks)


def _fit_chunk(
    work: Callable[[dict[str, Array], int | None], State],
    names: list[str],
    own: Sequence[int],
    rows: Sequence[int],
    serial: bool,
    threads: int | None,
    *arrays: Array,
) -> State:
    flat = [as_rows(array, array.shape, own, rows) for array in arrays]
    return in_blocks(work, dict(zip(names, flat, strict=True)), threads, serial=serial)
