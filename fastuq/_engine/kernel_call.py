"""Run one verb under one kernel family over all points, on the thread pool."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine import binding
from fastuq._engine.binding import CData, Form, PointOrder, Sizes, ffi, lib
from fastuq._engine.threads import run_ranges

if TYPE_CHECKING:
    from fastuq._engine.jit import Callback

# Of one pair of rows at one point, in ns: (samples, normals).
_PAIR_NS = {"crps": (0.0, 1.0), "energy": (0.8, 3.0), "gaussian": (0.3, 1.5), "kernel": (2.0, 0.0)}
_JOB, _PARTS = ffi.typeof("fq_job *"), ffi.typeof("fq_part[]")
_PART_BYTES = ffi.sizeof("fq_part")
_PRESENT = ffi.new("char[1]")  # In a plan, it stands for the data of an array.
_ARRAYS = ("value", "sigma", "weight", "model_weight")
_PartForms = tuple[tuple[Form | None, ...], float, bool]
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
        return _core_sizes(tuple(map(_form, self[:3])))


def _core_sizes(forms: Sequence[Form | None]) -> Sizes:
    shapes = {form[0][-3:] for form in forms if form}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


class KernelCall(NamedTuple):
    """The fields of an fq_job that are not arrays."""

    verb: str
    family: str
    bits: int
    dtype: np.dtype[np.floating]
    exponent: float
    bounds: tuple[float, float]
    folds: int
    """How many of the last point axes are axes of the components."""
    propagate: bool
    bma: bool
    unbiased: bool
    callback: tuple[str, Callback] | None
    """A function that the family needs, with the name of its field."""
    want_occupied: bool


class Outcome(NamedTuple):
    fields: list[Array]
    occupied: Array | None = None
    """For fields that are to be summed over their last axes, where the forecast has a value."""
    missing: bool = False
    invalid: bool = False
    undefined: bool = False
    """Whether valid inputs gave a result that is not finite."""
    too_few: int = 0
    """(Model, point) pairs with one sample under the fair estimator."""


class _Plan(NamedTuple):
    """A job without its addresses. Describing one takes longer than running a small one."""

    job: CData
    parts: CData
    pointed_to: list[CData]
    """What `job` points to besides, which must stay alive."""
    grid: PointOrder
    granularity: int
    point_ns: float


def run(
    task: KernelCall, parts: Sequence[Part], gamma: Array | None, threads: int | None
) -> Outcome:
    """Compute the task's fields. `gamma` has point axes only."""
    if len(parts) > 1:
        parts = sorted(parts, key=lambda part: part.sigma is not None)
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


def _form(array: Array | None) -> Form | None:
    return None if array is None else (array.shape, array.strides, array.dtype)


@functools.lru_cache(maxsize=128)
def _plan(task: KernelCall, isa: int, gamma: Form | None, *parts: _PartForms) -> _Plan:
    """Check and describe a job."""
    forms = [part[0] for part in parts]
    present = [form for part in forms for form in part if form]
    shapes = [form[0][:-3] for form in present] + ([gamma[0]] if gamma else [])
    grid = PointOrder(shapes, max(present, key=lambda form: math.prod(form[0])), 3, task.folds)
    sizes = [_core_sizes(part[:3]) for part in forms]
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
        grid.describe(job.gamma, gamma, ())
    grid.fill(job.grid, job.folds)
    job.verb, job.bits = getattr(lib, f"FQ_{task.verb.upper()}"), task.bits
    job.family = family = ffi.new("char[]", task.family.encode())
    job.components, job.part_count, job.parts = components * grid.fold_count, len(parts), described
    job.propagate, job.bma, job.unbiased = task.propagate, task.bma, task.unbiased
    job.exponent, (job.lower, job.upper) = task.exponent, task.bounds
    job.out_type = binding.type_code(task.dtype)
    rows = [(m * n, own[1] is None) for (m, n, _), own in zip(sizes, forms, strict=True)]
    kept = [family]
    if task.family == "energy" and not all(sampled for _, sampled in rows):
        from fastuq._engine.hypergeometric import energy_series

        series = energy_series(task.exponent, task.bits)
        job.fits = fits = ffi.new("fq_fit[]", [(len(terms), terms) for terms in series])
        kept.append(fits)
    if task.callback:
        name, function = task.callback
        setattr(job, name, ffi.cast(f"fq_{name}", function.address))
    cost = point_ns(task.family, rows, job.components, quadrature=bool(job.cross_entropy))
    return _Plan(job, described, kept, grid, lib.fq_granularity(isa, job), cost)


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
