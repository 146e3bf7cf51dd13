"""The runner for work that needs all the cases of a point together, as fitting a model does.

A *fit* is one set of parameters, and its *rows* are its cases times its pooled points.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.boxes import Box
from fastuq._base.parameters import Context
from fastuq._run.inputs import Operand, realized
from fastuq._run.job import CACHED_POINTS, Block, Job, Resources, ResultType, Shape, parts, shape_of
from fastuq._run.map_points import map_points
from fastuq._run.passes import Pass, in_one_block, is_in_memory, open_pass
from fastuq._run.planning import count_points, even_shape, tile
from fastuq._run.reduce_points import Listing, reduce_in_memory, reduce_regions
from fastuq._run.spill import retiled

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

    `work` takes any box of points of `inputs`, with all their members. It gives one array on
    that box for each of `names`.
    """

    work: Callable[[Context, Block], Sequence[Array]]
    inputs: Mapping[str, Operand]
    names: Sequence[str]


def as_rows(
    array: Array, shape: tuple[int, ...], separate: Sequence[int], rows: Sequence[int]
) -> Array:
    """An array as (fits, rows): the axes `separate` become the first, and `rows` the second."""
    sizes = [math.prod(shape[axis] for axis in axes) for axes in (separate, rows)]
    return np.broadcast_to(array, shape).transpose(*separate, *rows).reshape(sizes)


def fit_points(
    step: FitStep,
    arrays: Mapping[str, Operand],
    shape: tuple[int, ...],
    resources: Resources,
    columns: Columns | None = None,
) -> State:
    """The state of all fits, in C order over `step.separate`, from `arrays` and the `columns`.

    An archive's chunks often hold one case of all points. Then the columns of every chunk are first
    gathered in memory or, if they are too large, in a temporary file. Each input is read once. With
    `resources.memory`, half of it is for reading and half for the columns.
    """
    sizes: Shape = dict(enumerate(shape))
    columns = columns or Columns(_no_columns, {}, ())
    inputs, rows = {**columns.inputs, **arrays}, _Rows(list(arrays), columns._replace(inputs={}))
    job = Job(_Fits(step, rows), inputs, sizes, scratch_bytes=COLUMN_SCRATCH_BYTES)
    in_memory = is_in_memory(job, resources)
    if in_memory and math.prod(shape) <= _BLOCK_ROWS:
        return in_one_block(job, resources.threads)
    whole, block_points = (
        frozenset([*step.rows, *step.together]),
        None if step.serial else _BLOCK_ROWS,
    )
    fits = Job(Listing(job.work, len(shape)), inputs, sizes, whole, block_points)
    if in_memory:
        return _in_order(reduce_in_memory(fits, resources.threads), step, shape)
    half = resources.memory and resources.memory // 2
    with open_pass(job, resources._replace(memory=half)) as regions:
        if step.separate and not step.serial and all(regions.shape[a] == shape[a] for a in whole):
            return _in_order(reduce_regions(fits, regions), step, shape)
        return _from_gathered(step, job, rows, regions, resources)


def _no_columns(context: Context, block: Block) -> list[Array]:
    return []


@dataclass(frozen=True)
class _Rows:
    """Gives what the fits need of a block: the arrays `kept` as they are, and the columns."""

    kept: Sequence[str]
    columns: Columns

    def __call__(self, context: Context, block: Block) -> Block:
        made = zip(self.columns.names, self.columns.work(context, block), strict=True)
        return {key: block[key] for key in self.kept} | dict(made)


@dataclass(frozen=True)
class _Fits:
    """Does the step on a block that holds all the rows of its fits."""

    step: FitStep
    rows: _Rows

    def __call__(self, context: Context, block: Block) -> State:
        work, separate, rows, _, together = self.step
        shape, found = shape_of(block, len(separate) + len(rows)), self.rows(context, block)
        axes = sorted(separate, key=lambda axis: axis in together)
        state = work({k: as_rows(a, shape, axes, rows) for k, a in found.items()}, context.threads)
        if not together:
            return state
        lengths = [shape[axis] for axis in axes]
        order = np.arange(math.prod(lengths)).reshape(lengths).transpose(np.argsort(axes)).ravel()
        return {name: values[order] for name, values in state.items()}


def _in_order(found: Sequence[tuple[Box, State]], step: FitStep, shape: tuple[int, ...]) -> State:
    """One state from those of boxes of fits."""
    state = {name: np.concatenate([part[name] for _, part in found]) for name in found[0][1]}
    if len(found) == 1:
        return state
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
    step: FitStep, job: Job[object], rows: _Rows, regions: Pass, resources: Resources
) -> State:
    """Gather the columns region by region, and then fit them a tile of points at a time."""
    plain = {key: a for key in rows.kept if type(a := job.inputs[key]) is np.ndarray}
    rows = replace(rows, kept=[key for key in rows.kept if key not in plain])
    job = replace(job, work=rows, inputs={k: a for k, a in job.inputs.items() if k not in plain})
    count = len(rows.kept) + len(rows.columns.names)
    most_values = max(1, _column_memory(resources) // (8 * count))
    fit_rows = math.prod(job.shape[axis] for axis in (*step.rows, *step.together))
    separate: Shape = {a: job.shape[a] for a in step.separate if a not in step.together}
    shape = separate if step.serial else even_shape(separate, most_values // fit_rows)
    tiles = [job.box(region) for region in tile(separate, shape)]
    at_once = most_values // 2 // count_points(regions.shape)
    pieces = ((job.box(region), made) for region, made in regions.run(_columns_of, job, at_once))
    found, in_memory = [], Resources(resources.threads)
    with contextlib.closing(retiled(pieces, tiles, _folder(resources))) as blocks:
        for box in tiles:
            lengths = tuple(at.stop - at.start for at in box)
            found.append(
                (box, fit_points(step, next(blocks) | parts(plain, box), lengths, in_memory))
            )
    return _in_order(found, step, job.shape)


def _columns_of(job: Job[Block], threads: int) -> Block:
    """What `_Rows` gives for a region, with the columns in float64 and on all its points."""
    rows = job.work
    assert isinstance(rows, _Rows)
    inputs = {key: array for key, array in job.inputs.items() if key not in rows.kept}
    own = Job(rows.columns.work, inputs, job.sizes, block_points=CACHED_POINTS)
    made = map_points(own, [ResultType()] * len(rows.columns.names), threads)
    kept = {key: realized(job.inputs[key]) for key in rows.kept}
    return kept | dict(zip(rows.columns.names, made, strict=True))


def _column_memory(resources: Resources) -> int:
    if resources.memory is not None:
        return resources.memory // 2 * 8 // COLUMN_BYTES
    from fastuq._run.dask_adapter import fit_memory

    return fit_memory()


def _folder(resources: Resources) -> str | None:
    """That of dask's setting `temporary-directory`, or else of `resources`."""
    import dask.config

    folder = dask.config.get("temporary-directory", None) or resources.folder
    return None if folder is None else str(folder)
