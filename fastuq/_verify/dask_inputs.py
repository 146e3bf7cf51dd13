"""Sum dask arrays: a task for each chunk, a few tasks at a time, on dask's current scheduler."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence

import dask
import xarray as xr

from fastuq._core.arrays import Array
from fastuq._core.boxes import box_shape, boxes
from fastuq._labels.gather import Gather
from fastuq._verify.summing import Totals, Verification

# Where no chunk says how to cut the points, a task takes about this much.
_TASK_BYTES = 128 << 20
# The sums of this many tasks, or of this size, are held at once.
_MOST_TASKS = 512
_HELD_BYTES = 256 << 20


def sum_lazily(
    work: Verification, inputs: Mapping[str, Gather], table_bytes: int, threads: int | None
) -> Totals:
    """What `work(inputs)` gives, for inputs of which some are dask arrays."""
    sizes = work.averaging.sizes
    shape = _task_shape(sizes, inputs)
    parts = [dict(zip(sizes, box, strict=True)) for box in boxes(tuple(sizes.values()), shape)]
    share = math.prod(
        n / sizes[dim] for dim, n in zip(sizes, shape, strict=True) if dim in work.averaging.kept
    )
    at_once = max(8, min(_MOST_TASKS, int(_HELD_BYTES / (table_bytes * share))))
    totals, waiting = Totals(), iter(parts)
    while some := list(itertools.islice(waiting, at_once)):
        tasks = []
        for box in some:
            taken = {key: gather.take(box) for key, gather in inputs.items()}
            task = _Task(
                work.cut(box), {key: each.dims for key, each in taken.items()}, threads or 1
            )
            tasks.append(dask.delayed(task.run)([each.data for each in taken.values()]))
        for box, part in zip(some, dask.compute(*tasks), strict=True):
            work.add(totals, part, box)
    return totals


class _Task:
    """The sums over one box. It is a plain object, which dask does not look into."""

    def __init__(
        self, work: Verification, dims: Mapping[str, tuple[Hashable, ...]], threads: int
    ) -> None:
        self._work, self._dims, self._threads = work, dims, threads

    def run(self, arrays: Sequence[Array]) -> Totals:
        named = zip(self._dims.items(), arrays, strict=True)
        inputs = {key: Gather(xr.Variable(dims, array)) for (key, dims), array in named}
        return self._work(inputs, self._threads)


def _task_shape(sizes: Mapping[Hashable, int], inputs: Mapping[str, Gather]) -> list[int]:
    """The chunk of the largest lazy input, cut further where the other inputs make it too large."""
    volume = {
        key: math.prod(each.sizes.values()) * each.view.dtype.itemsize
        for key, each in inputs.items()
    }
    lazy = [key for key, each in inputs.items() if each.view.chunks is not None]
    largest = inputs[max(lazy, key=volume.__getitem__)].view
    chunk = [max(largest.chunksizes.get(dim, (size,))) for dim, size in sizes.items()]
    point_bytes = sum(volume.values()) / math.prod(sizes.values())
    own_bytes = math.prod(max(lengths) for lengths in largest.chunks or ()) * largest.dtype.itemsize
    most = max(_TASK_BYTES, len(inputs) * own_bytes) / point_bytes
    return list(box_shape(chunk, int(most)))
