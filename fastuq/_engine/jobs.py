"""Run one verb under one kernel family over all points, on the thread pool."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastuq._engine import binding
from fastuq._engine.binding import Array, Grid, ffi, lib
from fastuq._engine.threads import run_ranges

_VERBS = {
    "score": lib.FQ_SCORE,
    "entropy": lib.FQ_ENTROPY,
    "divergence": lib.FQ_DIVERGENCE,
    "decompose": lib.FQ_DECOMPOSE,
}


_JOB, _PARTS, _TEXT = map(ffi.typeof, ("fq_job *", "fq_part[]", "char[]"))
_size = operator.attrgetter("size")


class Part(NamedTuple):
    """Models of one type and size. Each array has the axes (*points, model, member, component)."""

    value: Array
    sigma: Array | None = None
    weight: Array | None = None
    model_weight: Array | None = None
    fair: float = 0.0
    is_truth: bool = False

    @property
    def sizes(self) -> tuple[int, ...]:
        """The numbers of models, members and components."""
        sizes = self.value.shape[-3:]
        for other in (self.sigma, self.weight):
            if other is not None and other.shape[-3:] != sizes:
                sizes = tuple(
                    b if a == 1 else a for a, b in zip(sizes, other.shape[-3:], strict=True)
                )
        return sizes


class Task(NamedTuple):
    """The fields of an fq_job that are not arrays of models."""

    verb: str
    family: str
    bits: int
    dtype: Any
    exponent: float = 0.0
    bounds: tuple[float, float] = (-math.inf, math.inf)
    gamma: Array | None = None
    propagate: bool = False
    bma: bool = False
    unbiased: bool = False
    fits: Any = None
    kernel_sum: int = 0
    """This and `cross_entropy` are addresses of compiled functions, or 0."""
    cross_entropy: int = 0
    want_occupied: bool = False


class Outcome(NamedTuple):
    fields: list[Array]
    occupied: Array | None
    missing: bool
    invalid: bool
    undefined: bool
    too_few: int


def run(task: Task, parts: Sequence[Part], point_ns: float, threads: int | None) -> Outcome:
    """Compute the task's fields. `point_ns` is a rough cost of one point."""
    if len(parts) > 1:
        parts = sorted(parts, key=_has_sigma)
    arrays = [array for part in parts for array in part[:4] if array is not None]
    shapes = [array.shape[:-3] for array in arrays]
    if task.gamma is not None:
        shapes.append(task.gamma.shape)
    grid = Grid(shapes, max(arrays, key=_size), 3)
    fields = [np.empty(grid.size, task.dtype) for _ in range(3 if task.verb == "decompose" else 1)]
    occupied = np.empty(grid.size, np.bool_) if task.want_occupied else None

    job, _keep_alive = _describe(task, parts, grid)
    job.out_type = binding.type_code(fields[0].dtype)
    job.out = [binding.pointer(field) for field in fields]
    if occupied is not None:
        job.occupied = binding.pointer(occupied, "uint8_t")
    isa = binding.isa_index()
    lanes = lib.fq_granularity(isa, job)
    statuses = run_ranges(
        lambda start, stop: lib.fq_measure(isa, job, start, stop),
        grid.size,
        item_ns=point_ns,
        threads=threads,
        multiple=lanes,
        cancel=lambda: lib.fq_cancel(job),
    )
    flags = too_few = 0
    for status in statuses:
        flags |= status.flags
        too_few += status.too_few
    binding.check_status(flags)
    return Outcome(
        [grid.arrange(field) for field in fields],
        None if occupied is None else grid.arrange(occupied),
        bool(flags & lib.FQ_MISSING),
        bool(flags & lib.FQ_INVALID),
        bool(flags & lib.FQ_UNDEFINED),
        too_few,
    )


def _has_sigma(part: Part) -> bool:
    return part.sigma is not None


def _describe(task: Task, parts: Sequence[Part], grid: Grid) -> tuple[Any, Any]:
    """An fq_job without its outputs, and the memory that it points to."""
    sizes = [part.sizes for part in parts]
    model_counts, _, component_counts = zip(*sizes, strict=True)
    components = max(component_counts)
    if 0 in sum(sizes, ()):
        raise ValueError("a forecast's model, member and vector dimensions must not be empty")
    if task.verb != "decompose" and sum(model_counts) != (1 if task.verb == "entropy" else 2):
        raise ValueError(f"{task.verb} takes forecasts of one model each")
    if len({part.model_weight is None for part in parts}) > 1:
        raise ValueError("weights must cover every model")
    job, described = ffi.new(_JOB), ffi.new(_PARTS, len(parts))
    family = ffi.new(_TEXT, task.family.encode())
    for target, part, (models, members, _) in zip(described, parts, sizes, strict=True):
        target.models, target.members = models, members
        target.fair, target.is_truth = part.fair, part.is_truth
        grid.describe(target.value, part.value, (models, members, components))
        if part.sigma is not None:
            grid.describe(target.sigma, part.sigma, (models, members, components))
        if part.weight is not None:
            grid.describe(target.weight, part.weight, (models, members, 1))
        if part.model_weight is not None:
            grid.describe(target.model_weight, part.model_weight, (models, 1, 1))
    grid.fill(job.grid)
    job.verb, job.family, job.bits = _VERBS[task.verb], family, task.bits
    job.components, job.part_count, job.parts = components, len(parts), described
    job.propagate, job.bma, job.unbiased = task.propagate, task.bma, task.unbiased
    job.exponent, (job.lower, job.upper) = task.exponent, task.bounds
    if task.gamma is not None:
        grid.describe(job.gamma, task.gamma, ())
    if task.fits is not None:
        job.fits = task.fits
    if task.kernel_sum:
        job.kernel_sum = ffi.cast("fq_kernel_sum", task.kernel_sum)
    if task.cross_entropy:
        job.cross_entropy = ffi.cast("fq_cross_entropy", task.cross_entropy)
    return job, (described, family)
