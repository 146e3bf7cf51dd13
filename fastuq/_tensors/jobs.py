"""Describe tensors to the kernels, and run those over all their points."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastuq._base.arrays import exact_in_float32
from fastuq._engine import binding
from fastuq._engine.binding import CData, Sizes, ffi, lib
from fastuq._engine.hypergeometric import energy_series
from fastuq._engine.threads import run_ranges
from fastuq._tensors import cuda

TYPES = {
    torch.float16: lib.FQ_F16,
    torch.bfloat16: lib.FQ_BF16,
    torch.float32: lib.FQ_F32,
    torch.float64: lib.FQ_F64,
}
_JOB, _ADDRESS = ffi.typeof("fq_tensor_job *"), ffi.typeof("char *")
_VECTORS = ("value", "obs", "value_gradient", "obs_gradient")
_PAIRS_LAST = (0, -1, 0)
_MOST_MEMBERS = 2**15  # The kernels number the pairs in 32 bits.


class Task(NamedTuple):
    """A call without its tensors. csrc/tensors/interface.h lists the steps, kinds and rules."""

    step: str
    kind: str
    rule: str
    dtype: str
    """The result's: "float32" or "float64"."""
    nan_policy: str
    estimator: str
    # The fields above are names, and those below are numbers.
    unbiased: float
    threads: float
    """0 takes as many as PyTorch uses."""
    fair: float
    exponent: float
    gamma: float
    """1 if the rule has none, or has a tensor of them."""
    lower: float
    upper: float
    """The rule clips values to these."""
    least: float
    most: float
    """The bounds of a censored or truncated forecast."""


NAME_FIELDS = Task._fields.index("unbiased")


Axes = tuple[int, int, int]
"""Which of a tensor's axes hold the models, the members and the components, counted from the end,
so that the last is -1. An axis that it lacks is 0, or lies before its first. All its other axes are
points, and broadcast. Saying this takes far less time than making a view with those axes last."""
NO_AXES, ALL_LAST = (0, 0, 0), (-3, -2, -1)
Operand = tuple[Tensor, Axes]
Operands = dict[str, Operand]
"""They are named for their slots in csrc/tensors/interface.h."""


def reordered(entries: Sequence[int], axes: Axes, absent: int) -> Sizes:
    """A tensor's sizes or strides, for the axes (*points, model, member, component)."""
    ndim = len(entries)
    points = [entries[axis] for axis in range(-ndim, 0) if axis not in axes]
    return *points, *[entries[axis] if -ndim <= axis < 0 else absent for axis in axes]


def laid_out(tensor: Tensor, axes: Axes) -> Tensor:
    """The view with those axes."""
    order = [axis for axis in reordered(range(tensor.ndim), axes, -1) if axis >= 0]
    return tensor.permute(order).view(reordered(tensor.shape, axes, 1))


class _Layout(NamedTuple):
    """An operand without its data, with the axes (*points, model, member, component)."""

    slot: str
    shape: Sizes
    strides: Sizes
    dtype: torch.dtype


class _Plan(NamedTuple):
    """A job without its addresses."""

    job: CData
    slots: list[int]
    form: cuda.KernelForm


def run(task: Task, operands: Operands, shape: Sizes) -> None:
    """Fill the outputs among the operands, in the order in which the first lies in memory.

    `shape` ends with the forecast's numbers of models, members and components.
    """
    (_run_long_vectors if task.kind == "long_vectors" else _run_step)(task, operands, shape)


def _run_step(task: Task, operands: Operands, shape: Sizes) -> None:
    given = [(name, t.shape, t.stride(), t.dtype, axes) for name, (t, axes) in operands.items()]
    plan = _plan(task, shape[-3:], *given)
    job = ffi.new(_JOB, plan.job[0])
    targets = job.tensors
    for slot, (tensor, _) in zip(plan.slots, operands.values(), strict=True):
        targets[slot].data = ffi.cast(_ADDRESS, tensor.data_ptr())
    if job.points:
        _launch(job, plan.form, tensor.get_device(), int(task.threads))


def _launch(job: CData, form: cuda.KernelForm, card: int, threads: int) -> None:
    """`card` is -1 for the CPU."""
    if card >= 0:
        cuda.launch(job, form, card)
        return
    isa, rows = binding.isa_index(), form.models * form.members
    statuses = run_ranges(
        lambda start, stop: lib.fq_run_tensors(isa, job, start, stop),
        job.points,
        item_ns=10 + rows**2 * max(job.tensors[lib.FQ_SLOT_VALUE].size[2], 1) / 10,
        threads=threads or torch.get_num_threads(),
        multiple=16,
    )
    binding.check_status(max(statuses))


def _arithmetic(task: Task, dtypes: Mapping[str, torch.dtype]) -> torch.dtype:
    """float32 where that meets the stated accuracy, given the dtypes of the tensors by slot."""
    single = (
        all(dtypes.get(slot) != torch.float64 for slot in ("value", "scale", "obs", "pairs"))
        and not task.kind.startswith(("censored", "truncated"))
        and (task.kind, task.rule) != ("normals", "energy")
        and all(math.isinf(bound) or exact_in_float32(bound) for bound in (task.lower, task.upper))
    )
    return torch.float32 if single else torch.float64


def _code(group: str, name: str) -> int:
    code: int = getattr(lib, f"FQ_{group}_{name.upper()}")
    return code


@functools.lru_cache(maxsize=256)
def _plan(task: Task, sizes: Sizes, *given: tuple[str, Sizes, Sizes, torch.dtype, Axes]) -> _Plan:
    layouts = [
        _Layout(slot, reordered(shape, axes, 1), reordered(strides, axes, 0), dtype)
        for slot, shape, strides, dtype, axes in given
    ]
    shape, strides = _walk(layouts)
    slots, types = [_code("SLOT", it.slot) for it in layouts], [lib.FQ_ABSENT] * lib.FQ_SLOTS
    job = ffi.new(_JOB)
    for slot, layout, along in zip(slots, layouts, strides, strict=True):
        target, types[slot] = job.tensors[slot], TYPES[layout.dtype]
        target.stride, target.inner = along, _byte_strides(layout, 3)
        target.size = layout.shape[-3:]
    form = cuda.KernelForm(
        bits=8 * _arithmetic(task, {it.slot: it.dtype for it in layouts}).itemsize,
        step=_code("STEP", task.step),
        kind=_code("KIND", task.kind),
        rule=_code("RULE", task.rule),
        propagate=int(task.nan_policy != "omit"),
        clips=int((task.lower, task.upper) != (-math.inf, math.inf)),
        ndim=len(shape),
        models=sizes[0],
        members=sizes[1],
        components=0 if task.kind == "long_vectors" else sizes[2],
        type=tuple(types),
    )
    job.form, job.points, job.shape = form._asdict(), math.prod(shape), shape
    job.bma, job.unbiased = task.estimator == "bma", int(task.unbiased)
    job.fair, job.exponent, job.per_gamma = task.fair, task.exponent, 1 / task.gamma
    job.lower, job.upper, job.support = task.lower, task.upper, (task.least, task.most)
    if (task.kind, task.rule) == ("normals", "energy"):
        means, widths, far, unit = energy_series(task.exponent, 64)
        job.series = [means, widths, far, unit, np.polynomial.chebyshev.chebder(far).tolist()]
    return _Plan(job, slots, form)


def _byte_strides(layout: _Layout, ndim: int) -> list[int]:
    """Along the last `ndim` axes, with 0 where the tensor broadcasts."""
    pairs = zip(layout.shape, layout.strides, strict=True)
    return [*[0] * ndim, *(step * layout.dtype.itemsize * (n > 1) for n, step in pairs)][-ndim:]


def _walk(layouts: Sequence[_Layout]) -> tuple[list[int], list[Sizes]]:
    """The points' shape and each tensor's strides, with axes joined where all tensors allow it."""
    whole = np.broadcast_shapes(*(layout.shape[:-3] for layout in layouts))
    by_axis = zip(*(_byte_strides(layout, len(whole) + 3) for layout in layouts), strict=True)
    axes = sorted(zip(whole, by_axis, strict=False), key=lambda axis: -axis[1][0] or -math.inf)
    shape, steps = [1], [(0,) * len(layouts)]
    for size, step in (axis for axis in axes if axis[0] != 1):
        if shape == [1] or steps[-1] == tuple(size * each for each in step):
            shape[-1], steps[-1] = shape[-1] * size, step
        else:
            shape, steps = [*shape, size], [*steps, step]
    if len(shape) > lib.FQ_TENSOR_DIMS:
        raise ValueError(
            f"the tensors' points lie along {len(shape)} separate axes, and the kernels take "
            f"{lib.FQ_TENSOR_DIMS}; join some of them with .flatten()"
        )
    return shape, list(zip(*steps, strict=True))


def _run_long_vectors(task: Task, operands: Operands, shape: Sizes) -> None:
    """It takes several steps, which csrc/tensors/vectors.h explains."""
    if shape[-2] > _MOST_MEMBERS:
        raise ValueError(f"long vectors may have {_MOST_MEMBERS} members; score a subset of them")
    vectors = {name: laid_out(*operands[name]) for name in _VECTORS if name in operands}
    others = {name: operand for name, operand in operands.items() if name not in vectors}
    dtype = _arithmetic(task, {name: tensor.dtype for name, tensor in vectors.items()})
    distances = _distances(task, vectors, shape, dtype)
    others = {"pairs": (distances, _PAIRS_LAST), **others}
    if task.step == "score":
        _run_step(task, others, shape)
        return
    pulls = torch.empty_like(distances)
    _run_step(task, others | {"result": (pulls, _PAIRS_LAST)}, shape)
    # The components become a last axis of points.
    apart: Operands = {name: (tensor, (-3, -2, 0)) for name, tensor in vectors.items()}
    apart["pairs"] = pulls.unsqueeze(-2), _PAIRS_LAST
    _run_step(task._replace(step="components"), apart, shape)


def _distances(task: Task, vectors: dict[str, Tensor], shape: Sizes, dtype: torch.dtype) -> Tensor:
    """The squared distances, with the axes (*points, pair)."""
    *points, _, members, components = shape
    # Shares of this length have sums that take less memory than the members do.
    length = max(2 * members, 32)
    whole, sums = components // length * length, []
    for start, stop in (0, whole), (whole, components):
        if stop == start:
            continue
        size = min(length, stop - start)
        shares: Operands = {
            name: (vectors[name][..., start:stop].unflatten(-1, (size, -1)), (-4, -3, -2))
            for name in ("value", "obs")
        }
        sizes = (members + 1) * (members + 2) // 2 + 1, *points, (stop - start) // size
        pairs = vectors["value"].new_empty(sizes, dtype=dtype)
        shares["result"] = pairs, (0, -pairs.ndim, 0)
        _run_step(task._replace(step="distances"), shares, shape)
        sums.append(pairs.sum(-1))
    return sum(sums[1:], sums[0]).movedim(0, -1)
