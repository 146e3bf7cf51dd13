"""The runner for work that needs all the cases of a point together, as fitting a model does.

A *fit* is one set of parameters, and its *rows* are its cases times its pooled points.
"""

from __future__ import annotations

import contextlib
import functools
import math
import pickle
import tempfile
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from fastuq._base.arrays import Array, Box
from fastuq._base.files import writing
from fastuq._base.parameters import Context
from fastuq._run.job import (
    CACHED_POINTS,
    Block,
    Job,
    Operand,
    Resources,
    ResultType,
    Shape,
    moved,
    parts,
    realized,
    shape_of,
)
from fastuq._run.map_points import map_points
from fastuq._run.passes import (
    Pass,
    by_box,
    by_box_in_regions,
    in_one_block,
    is_in_memory,
    open_pass,
)
from fastuq._run.planning import count_points, even_shape, tile

State = dict[str, Array]
"""What was fitted: arrays whose first axis runs over the fits."""

# Enough rows to hide Python's overhead, and few enough to stay in the cache.
_BLOCK_ROWS = 200_000
# What reducing a forecast to its columns needs for each point and case, besides the inputs.
COLUMN_SCRATCH_BYTES = 100
# A column is float64, and is held as computed, as joined along the cases, and in a model's matrix.
COLUMN_BYTES = 3 * 8


class FitStep(NamedTuple):
    """Work that treats each fit alone, and the axes that make up the fits and their rows."""

    work: Callable[[Block, int | None], State]
    """Takes (fits, rows) arrays and a thread count."""
    separate: Sequence[int]
    """The axes along which each point has its own fit."""
    rows: Sequence[int]
    serial: bool = False
    """Keep all fits in one call, for work that is not known to be thread-safe."""
    together: Sequence[int] = ()
    """Those of `separate` along which `work` needs all the fits. They vary fastest among them."""


class Columns(NamedTuple):
    """How to reduce a forecast and its observations to the few numbers that a fit needs of them.

    `work` takes any box of points of the inputs, with all their members. It gives one array on
    that box for each of `names`. The inputs that are `kept` are columns as they are.
    """

    work: Callable[[Context, Block], Sequence[Array]]
    names: Sequence[str]
    kept: Sequence[str]


def as_rows(
    array: Array, shape: tuple[int, ...], separate: Sequence[int], rows: Sequence[int]
) -> Array:
    """An array as (fits, rows): the axes `separate` become the first, and `rows` the second."""
    sizes = [math.prod(shape[axis] for axis in axes) for axes in (separate, rows)]
    array = array if array.shape == shape else np.broadcast_to(array, shape)
    return array.transpose(*separate, *rows).reshape(sizes)


def fit_points(
    step: FitStep,
    inputs: Mapping[str, Operand],
    shape: tuple[int, ...],
    resources: Resources,
    columns: Columns | None = None,
) -> State:
    """The state of all fits, in C order over `step.separate`, from the `columns` of the inputs.

    Without `columns`, the inputs are the columns themselves, and are in memory.
    An archive's chunks often hold one case of all points. Then the columns of every chunk are first
    gathered in memory or, if they are too large, in a temporary file. Each input is read once. With
    `resources.memory`, half of it is for reading and half for the columns.
    """
    sizes: Shape = dict(enumerate(shape))
    work = functools.partial(_fit_box, step, columns)
    whole = frozenset([*step.rows, *step.together])
    fits = Job(work, inputs, sizes, whole, None if step.serial else _BLOCK_ROWS)
    if is_in_memory(fits, resources):
        if math.prod(shape) <= _BLOCK_ROWS:  # Planning would be much of a small fit's time.
            return in_one_block(fits, resources.threads)
        return _in_order(by_box(fits, resources.threads), step, shape)
    reading = Job(work, inputs, sizes, scratch_bytes=COLUMN_SCRATCH_BYTES)
    half = resources.memory and resources.memory // 2
    with open_pass(reading, resources._replace(memory=half)) as regions:
        if step.separate and not step.serial and all(regions.shape[a] == shape[a] for a in whole):
            return _in_order(by_box_in_regions(fits, regions), step, shape)
        assert columns is not None
        return _from_gathered(step, reading, columns, regions, resources)


def _fit_box(step: FitStep, columns: Columns | None, context: Context, block: Block) -> State:
    """Do the step on a block that holds all the rows of its fits."""
    shape = shape_of(block, len(step.separate) + len(step.rows))
    if columns is not None:
        made = zip(columns.names, columns.work(context, block), strict=True)
        block = {key: block[key] for key in columns.kept} | dict(made)
    axes = sorted(step.separate, key=lambda axis: axis in step.together)
    rows = {key: as_rows(array, shape, axes, step.rows) for key, array in block.items()}
    state = step.work(rows, context.threads)
    if not step.together:
        return state
    lengths = [shape[axis] for axis in axes]
    order = np.arange(math.prod(lengths)).reshape(lengths).transpose(np.argsort(axes)).ravel()
    return {name: values[order] for name, values in state.items()}


def _in_order(found: Sequence[tuple[Box, State]], step: FitStep, shape: tuple[int, ...]) -> State:
    """One state from those of boxes of fits."""
    if len(found) == 1:
        return found[0][1]
    state = {name: np.concatenate([part[name] for _, part in found]) for name in found[0][1]}
    lengths = [shape[axis] for axis in step.separate]
    numbers = np.arange(math.prod(lengths)).reshape(lengths)
    held = np.concatenate(
        [numbers[tuple(box[a] for a in step.separate)].ravel() for box, _ in found]
    )
    if (np.diff(held) > 0).all():
        return state
    order = np.argsort(held)
    return {name: values[order] for name, values in state.items()}


def _from_gathered(
    step: FitStep, job: Job[object], columns: Columns, regions: Pass, resources: Resources
) -> State:
    """Gather the columns region by region, and then fit them a tile of points at a time."""
    plain = {key: a for key in columns.kept if type(a := job.inputs[key]) is np.ndarray}
    unread = [key for key in columns.kept if key not in plain]
    job = replace(job, inputs={k: a for k, a in job.inputs.items() if k not in plain})
    most_values = max(1, _column_memory(resources) // (8 * (len(unread) + len(columns.names))))
    fit_rows = math.prod(job.shape[axis] for axis in (*step.rows, *step.together))
    separate: Shape = {a: job.shape[a] for a in step.separate if a not in step.together}
    shape = separate if step.serial else even_shape(separate, most_values // fit_rows)
    tiles = [job.box(region) for region in tile(separate, shape)]
    at_once = most_values // 2 // count_points(regions.shape)
    made = regions.run(functools.partial(_columns_of, columns._replace(kept=unread)), job, at_once)
    pieces, found = ((job.box(region), arrays) for region, arrays in made), []
    with contextlib.closing(_retiled(pieces, tiles, resources.folder)) as blocks:
        for box in tiles:  # No name may hold a tile while the next one is read.
            lengths, threads = tuple(at.stop - at.start for at in box), Resources(resources.threads)
            state = fit_points(step, next(blocks) | parts(plain, box), lengths, threads)
            found.append((box, state))
    return _in_order(found, step, job.shape)


def _columns_of(columns: Columns, job: Job[object], threads: int) -> Block:
    """A region's columns. Those that are made are in float64, and on all its points."""
    inputs = {key: array for key, array in job.inputs.items() if key not in columns.kept}
    own = Job(columns.work, inputs, job.sizes, block_points=CACHED_POINTS)
    made = map_points(own, [ResultType()] * len(columns.names), threads)
    kept = {key: realized(job.inputs[key]) for key in columns.kept}
    return kept | dict(zip(columns.names, made, strict=True))


def _column_memory(resources: Resources) -> int:
    if resources.memory is not None:
        return resources.memory // 2 * 8 // COLUMN_BYTES
    from fastuq._run.dask_adapter import fit_memory

    return fit_memory()


def _retiled(
    pieces: Iterable[tuple[Box, Block]], tiles: Sequence[Box], folder: Path | None
) -> Generator[Block]:
    """The arrays on each of the tiles in turn, from boxes of them that cover the same points.

    A single tile is gathered in memory, and several go through a file in dask's
    `temporary-directory` or else in `folder`. It has no name, so even a kill leaves nothing.
    """
    if len(tiles) == 1:
        yield _joined(pieces, tiles[0])
        return
    import dask.config

    place = dask.config.get("temporary-directory", None) or folder or tempfile.gettempdir()
    title, offsets = f"{place}/(a temporary file)", [list[int]() for _ in tiles]
    with writing(title):
        file = tempfile.TemporaryFile(dir=place)  # noqa: SIM115

    def read(offset: int) -> tuple[Box, Block]:
        file.seek(offset)
        return cast("tuple[Box, Block]", pickle.load(file))

    with file:
        for box, arrays in pieces:
            for target, own in zip(tiles, offsets, strict=True):
                pairs = zip(box, target, strict=True)
                shared = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
                if all(part.start < part.stop for part in shared):
                    own.append(file.tell())
                    with writing(title):
                        pickle.dump((shared, parts(arrays, _within(shared, box))), file, protocol=5)
                        file.flush()
        for target, own in zip(tiles, offsets, strict=True):
            yield _joined(map(read, own), target)


def _joined(pieces: Iterable[tuple[Box, Block]], target: Box) -> Block:
    """The arrays in a box, from its pieces. Those have length 1 where they broadcast."""
    block: Block = {}
    for box, arrays in pieces:
        for name, values in arrays.items():
            if name not in block:
                block[name] = np.empty([at.stop - at.start for at in target], values.dtype)
            block[name][_within(box, target)] = values
    return block


def _within(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    return moved(box, [-at.start for at in outer])
