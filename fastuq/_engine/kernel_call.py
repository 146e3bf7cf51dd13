"""Run one verb under one kernel family over all points, on the thread pool."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastuq._engine import binding
from fastuq._engine.binding import Array, CData, Form, PointOrder, Sizes, ffi, lib
from fastuq._engine.threads import run_ranges

_VERBS = {
    "score": lib.FQ_SCORE,
    "entropy": lib.FQ_ENTROPY,
    "divergence": lib.FQ_DIVERGENCE,
    "decompose": lib.FQ_DECOMPOSE,
}
# Of one pair of rows at one point, in ns: (samples, normals).
_PAIR_NS = {"crps": (0.0, 1.0), "energy": (0.8, 3.0), "gaussian": (0.3, 1.5), "kernel": (2.0, 0.0)}
_JOB, _PARTS, _TEXT = map(ffi.typeof, ("fq_job *", "fq_part[]", "char[]"))
_PART_BYTES = ffi.sizeof("fq_part")
_PRESENT = ffi.new("char[1]")  # In a plan, it stands for the data of an array.
_ARRAYS = ("value", "sigma", "weight", "model_weight")
_FormFields = tuple[Sizes, Sizes, np.dtype[np.generic]]
_PartForms = tuple[tuple[_FormFields | None, ...], float, bool]
"""The forms of a Part's four arrays, its `fair` and its `is_truth`."""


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
        return _core_sizes(self.value, self.sigma, self.weight)


def _core_sizes(value: Array | Form, *others: Array | Form | None) -> Sizes:
    sizes: Sizes = value.shape[-3:]
    for other in others:
        if other is not None and other.shape[-3:] != sizes:
            sizes = np.broadcast_shapes(sizes, other.shape[-3:])
    return sizes


class KernelCall(NamedTuple):
    """The fields of an fq_job that are not arrays."""

    verb: str
    family: str
    bits: int
    dtype: np.dtype[np.generic]
    exponent: float = 0.0
    bounds: tuple[float, float] = (-math.inf, math.inf)
    folds: int = 0
    """How many of the last point axes are axes of the components."""
    propagate: bool = False
    bma: bool = False
    unbiased: bool = False
    fits: CData = None
    kernel_values: int | None = None
    """This and the next two are addresses of compiled functions."""
    kernel_sum: int | None = None
    cross_entropy: int | None = None
    want_occupied: bool = False


class Outcome(NamedTuple):
    fields: list[Array]
    occupied: Array | None
    missing: bool
    invalid: bool
    undefined: bool
    too_few: int


class _Plan(NamedTuple):
    """A job without its addresses. Describing one takes longer than running a small one."""

    job: CData
    parts: CData
    family: CData
    """The text that `job` points to."""
    grid: PointOrder
    granularity: int
    point_ns: float


def run(
    task: KernelCall, parts: Sequence[Part], gamma: Array | None, threads: int | None
) -> Outcome:
    """Compute the task's fields. `gamma` has point axes only."""
    if len(parts) > 1:
        parts = sorted(parts, key=_has_sigma)
    isa = binding.isa_index()
    forms = [(tuple(map(_form, part[:4])), part.fair, part.is_truth) for part in parts]
    plan = _plan(task, isa, _form(gamma), *forms)
    grid = plan.grid
    job, described = ffi.new(_JOB, plan.job[0]), ffi.new(_PARTS, len(parts))
    ffi.memmove(described, plan.parts, len(parts) * _PART_BYTES)
    job.parts = described
    for position, (value, sigma, weight, model_weight, _, _) in enumerate(parts):
        target = described[position]
        target.value.data = binding.pointer(value)
        if sigma is not None:
            target.sigma.data = binding.pointer(sigma)
        if weight is not None:
            target.weight.data = binding.pointer(weight)
        if model_weight is not None:
            target.model_weight.data = binding.pointer(model_weight)
    if gamma is not None:
        job.gamma.data = binding.pointer(gamma)
    fields = [np.empty(grid.size, task.dtype) for _ in range(3 if task.verb == "decompose" else 1)]
    job.out = [binding.pointer(field) for field in fields]
    occupied = np.empty(grid.size, np.bool_) if task.want_occupied else None
    if occupied is not None:
        job.occupied = binding.pointer(occupied, "uint8_t")
    statuses = run_ranges(
        lambda start, stop: lib.fq_measure(isa, job, start, stop),
        grid.size,
        item_ns=plan.point_ns,
        threads=threads,
        multiple=plan.granularity,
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


def _form(array: Array | None) -> _FormFields | None:
    """The fields of a Form, which is slower to make."""
    return None if array is None else (array.shape, array.strides, array.dtype)


@functools.lru_cache(maxsize=128)
def _plan(task: KernelCall, isa: int, gamma: _FormFields | None, *parts: _PartForms) -> _Plan:
    """Check and describe a job."""
    forms = [[Form(*form) if form else None for form in part[0]] for part in parts]
    present = [form for part in forms for form in part if form]
    shapes = [form.shape[:-3] for form in present] + ([gamma[0]] if gamma else [])
    grid = PointOrder(shapes, max(present, key=lambda form: math.prod(form.shape)), 3, task.folds)
    sizes = [_core_sizes(*filter(None, part[:3])) for part in forms]
    model_counts, _, component_counts = zip(*sizes, strict=True)
    components = max(component_counts)
    if 0 in sum(sizes, (grid.fold_count,)):
        raise ValueError("a forecast's model, member and vector dimensions must not be empty")
    if task.verb != "decompose" and sum(model_counts) != (1 if task.verb == "entropy" else 2):
        raise ValueError(f"{task.verb} takes forecasts of one model each")
    if len({part[3] is None for part in forms}) > 1:
        raise ValueError("weights must cover every model")

    job, described = ffi.new(_JOB), ffi.new(_PARTS, len(parts))
    for target, part, own, (models, members, _) in zip(described, parts, forms, sizes, strict=True):
        target.models, target.members, target.fair, target.is_truth = models, members, *part[1:]
        inner = [(models, members, components)] * 2 + [(models, members, 1), (models, 1, 1)]
        for name, form, axes in zip(_ARRAYS, own, inner, strict=True):
            if form:
                grid.describe(getattr(target, name), form, axes)
                getattr(target, name).data = _PRESENT
    if gamma:
        grid.describe(job.gamma, Form(*gamma), ())
    grid.fill(job.grid, job.folds)
    family = ffi.new(_TEXT, task.family.encode())
    job.verb, job.family, job.bits = _VERBS[task.verb], family, task.bits
    job.components, job.part_count, job.parts = components * grid.fold_count, len(parts), described
    job.propagate, job.bma, job.unbiased = task.propagate, task.bma, task.unbiased
    job.exponent, (job.lower, job.upper) = task.exponent, task.bounds
    job.out_type = binding.type_code(task.dtype)
    job.fits = ffi.NULL if task.fits is None else task.fits
    job.kernel_values = ffi.cast("fq_kernel_values", task.kernel_values or 0)
    job.kernel_sum = ffi.cast("fq_kernel_sum", task.kernel_sum or 0)
    job.cross_entropy = ffi.cast("fq_cross_entropy", task.cross_entropy or 0)
    rows = [(m * n, own[1] is None) for (m, n, _), own in zip(sizes, forms, strict=True)]
    cost = point_ns(task.family, rows, job.components, quadrature=bool(task.cross_entropy))
    return _Plan(job, described, family, grid, lib.fq_granularity(isa, job), cost)


def point_ns(
    family: str, parts: Sequence[tuple[int, bool]], components: int, *, quadrature: bool
) -> float:
    """A rough time for one point, to split work by. Each part is its number of rows, and whether
    they are samples."""
    rows = sum(count for count, _ in parts)
    samples = sum(count for count, sampled in parts if sampled)
    if family == "variogram":
        return rows * components**2 / 2
    if quadrature:
        return 2000.0 * rows**2
    of_samples, of_normals = _PAIR_NS.get(family, (0.0, 0.0))
    if components > 1:
        linear = family == "squared_error" and components < 64
        each = 0.0 if linear else of_samples if family == "kernel" else 0.05 + (rows > samples)
        return components * rows * (1 + each * rows / 2) + (not linear) * rows**2 / 4
    pairs = (samples**2 * of_samples + (rows**2 - samples**2) * of_normals) / 2
    if family == "crps":
        return 2 + rows / 5 + pairs + samples * math.log2(samples + 1) ** 2 / 150
    return 5 + rows / 2 + pairs
