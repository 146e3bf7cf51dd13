"""The statistics of each point's ensemble members, from one read of them in C."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import DTypeLike

from fastuq._engine import binding
from fastuq._engine.binding import Array, CData, Form, PointOrder, ffi, lib
from fastuq._engine.threads import run_ranges

Statistic = Literal[
    "count", "overlap", "mean", "error", "variance", "spread", "crps", "below", "equal",
    "passing", "chances", "quantiles",
]  # fmt: skip

MOST_COUNTED = 2**16 - 1
_NEED_OBS = frozenset({"error", "crps", "below", "equal"})
_SUMMARY, _ARRAYS, _DOUBLES = map(ffi.typeof, ("fq_summary *", "fq_array[]", "double[]"))
_FLAGS = ffi.typeof("uint8_t[]")
_POINTERS = {"chances": _FLAGS, "passing": ffi.typeof("uint16_t[]")}


class MemberStatistics(dict[Statistic, Array]):
    """The arrays that were asked for, by name, and what was found among the members."""

    missing: int = 0
    """How many members are NaN."""
    infinite: int = 0
    """How many members are infinite."""
    negative: int = 0
    """Under `roots`, how many members are negative."""
    lowest: float = 0.0
    """The least of those, or 0."""


def member_statistics(
    members: Array,
    wanted: Collection[Statistic],
    obs: Array | None = None,
    *,
    axis: int = -1,
    weights: Array | None = None,
    fair: float = 1.0,
    thresholds: Sequence[Array | float] = (),
    downward: Sequence[bool] = (),
    chance_type: DTypeLike = np.float64,
    levels: Sequence[float] = (),
    roots: bool = False,
    precise: bool = False,
    threads: int | None = None,
) -> MemberStatistics:
    """Compute the `wanted` statistics of the M members along `axis`, at each point.

    The points are the other axes of `members`, broadcast with `obs` and the thresholds. Every
    result is float64, with the points' shape unless another is given here:

    count      n, the members that are not NaN and have a positive weight
    overlap    the sum of their squared shares of the weight: 1 / n without weights
    mean
    error      the mean less the observation, taken before the mean is rounded
    variance   with the divisor n − 1, or 1 − overlap under weights; 0 for one member
    spread     the root of fair × that variance + (1 − fair) × the one with the divisor n
    crps       as `score` gives it, so NaN for one member unless `fair` is 0
    below      how many members are below the observation; under weights, n × their share
    equal      the same for those that equal it
    passing    (len(thresholds), *points), as uint16: how many members are above each threshold,
               or are not where `downward` says so. It takes no weights, and `MOST_COUNTED` members
    chances    the same as a share of the members' weight, as `chance_type`
    quantiles  (len(levels), *points): as `numpy.nanquantile`

    All but `count` and `passing` are NaN at a point with no member or an infinite one. Those that
    use the observation are NaN where it is not finite, and `chances` where its threshold is NaN.
    Only crps and quantiles sort, and quantiles take no weights.
    A point's results depend on no other point, on no layout and on no thread count.

    Args:
        members: Real numbers of any type and layout.
        weights: Finite and not negative, which the caller checks. They broadcast to `members`.
        thresholds: Numbers or fields. As in NumPy, a Python number takes the members' float type.
        roots: Use the members' square roots, with 0 for a negative member. The observation and
            the thresholds are used as they are.
        precise: Compute in float64 though all the inputs are float32. Without it, the errors of
            their mean and spread are about 1e-7 of the spread.
    """
    members = binding.readable(members)
    given = {"value": members, "obs": obs, "weight": weights}
    arrays = {name: binding.readable(array) for name, array in given.items() if array is not None}
    limits = [_threshold(threshold, members.dtype) for threshold in thresholds]
    names, levels = tuple(dict.fromkeys(wanted)), tuple(levels)
    forms = tuple((name, Form.of(array)) for name, array in arrays.items())
    plan = _plan(names, forms, tuple(map(Form.of, limits)), axis, levels)

    job, described = ffi.new(_SUMMARY, plan.job[0]), ffi.new(_ARRAYS, list(plan.thresholds))
    for name, array in arrays.items():
        getattr(job, name).data = binding.pointer(array)
    for target, limit in zip(described, limits, strict=True):
        target.data = binding.pointer(limit)
    job.thresholds, job.fair, job.roots = described, fair, roots
    job.downward = sides = ffi.new(_FLAGS, len(limits))
    sides[0 : len(downward)] = downward
    job.chance_bits = 32 if chance_type == np.float32 else 64
    if precise:
        job.bits = 64
    found = MemberStatistics()
    flat = _run(job, plan, threads, found)
    found.update((name, plan.grid.arrange(array)) for name, array in flat.items())
    return found


def _threshold(threshold: Array | float, dtype: np.dtype[np.generic]) -> Array:
    if type(threshold) in (int, float) and dtype.kind == "f":
        with np.errstate(over="ignore"):
            threshold = np.asarray(threshold, dtype)
    return binding.readable(np.asarray(threshold))


class _Plan(NamedTuple):
    """An fq_summary without its arrays' addresses, which calls on blocks of one shape share."""

    job: CData
    thresholds: CData
    levels: CData
    grid: PointOrder
    shapes: Sequence[tuple[Statistic, tuple[int, ...]]]
    """Each result's name and shape, with the points as one axis."""
    point_ns: float


@functools.lru_cache(maxsize=64)
def _plan(
    names: tuple[Statistic, ...],
    named_forms: tuple[tuple[str, Form], ...],
    thresholds: tuple[Form, ...],
    axis: int,
    levels: tuple[float, ...],
) -> _Plan:
    forms = dict(named_forms)
    ndim = len(forms["value"].shape)
    for name in forms.keys() - {"obs"}:
        forms[name] = _members_last(forms[name], axis, ndim)
    _check(names, forms, levels)
    *points, members = forms["value"].shape
    fields = [*thresholds, *([forms["obs"]] if "obs" in forms else [])]
    grid = PointOrder([tuple(points), *(form.shape for form in fields)], forms["value"], 1)

    job, described = ffi.new(_SUMMARY), ffi.new(_ARRAYS, len(thresholds))
    grid.fill(job.grid)
    for name, form in forms.items():
        target = getattr(job, name)
        grid.describe(target, form, () if name == "obs" else (members,))
        target.inner = [0, target.inner[0], 0]
    for target, form in zip(described, thresholds, strict=True):
        grid.describe(target, form, ())
    single = all(form.dtype == np.float32 for form in (forms["value"], *fields))
    job.bits = 32 if single and "weight" not in forms and members < 2**24 else 64
    job.members, job.threshold_count, job.level_count = members, len(thresholds), len(levels)
    job.levels = stored_levels = ffi.new(_DOUBLES, levels)

    rows = {"passing": len(thresholds), "chances": len(thresholds), "quantiles": len(levels)}
    shapes = [(name, (rows[name], grid.size) if name in rows else (grid.size,)) for name in names]
    point_ns = 5 + members / 2 + sum(rows.get(name, 1) for name in names)
    return _Plan(job, described, stored_levels, grid, shapes, point_ns)


def _check(names: Sequence[str], forms: dict[str, Form], levels: Sequence[float]) -> None:
    for name in names:
        if name not in get_args(Statistic):
            raise ValueError(f"{name!r} is not one of {', '.join(get_args(Statistic))}")
        if name in _NEED_OBS and "obs" not in forms:
            raise ValueError(f"{name!r} needs an observation")
        if name in ("passing", "quantiles") and "weight" in forms:
            raise ValueError(f"{name!r} is defined only for members of equal weight")
        if name == "passing" and forms["value"].shape[-1] > MOST_COUNTED:
            raise ValueError(f"{name!r} counts at most {MOST_COUNTED} members")
    if not all(0 <= level <= 1 for level in levels):
        raise ValueError(f"quantile levels must lie from 0 to 1, not {levels}")


def _members_last(form: Form, axis: int, ndim: int) -> Form:
    """Broadcast to `ndim` axes, and move `axis` to the end."""
    if not -ndim <= axis < ndim or len(form.shape) > ndim:
        raise ValueError(f"an array of shape {form.shape} has no members on axis {axis} of {ndim}")
    added = ndim - len(form.shape)
    shape, strides = [1] * added + list(form.shape), [0] * added + list(form.strides)
    shape.append(shape.pop(axis))
    strides.append(strides.pop(axis))
    return Form(tuple(shape), tuple(strides), form.dtype)


def _run(
    job: CData, plan: _Plan, threads: int | None, found: MemberStatistics
) -> dict[Statistic, Array]:
    """The results, with the points as one axis. What the members hold is added to `found`."""
    types = {"chances": f"f{job.chance_bits // 8}", "passing": "u2"}
    results = {name: np.empty(shape, types.get(name, "f8")) for name, shape in plan.shapes}
    if not job.members:
        counts = ("count", "passing")
        return {n: np.full_like(a, 0 if n in counts else np.nan) for n, a in results.items()}
    for name, array in results.items():
        setattr(job, name, ffi.from_buffer(_POINTERS.get(name, _DOUBLES), array))
    isa, flags = binding.isa_index(), 0
    for status in run_ranges(
        lambda start, stop: lib.fq_summarise(isa, job, start, stop),
        plan.grid.size,
        item_ns=plan.point_ns,
        threads=threads,
        multiple=16,
    ):
        flags |= status.flags
        found.missing += status.missing
        found.infinite += status.infinite
        found.negative += status.negative
        found.lowest = min(found.lowest, status.lowest)
    binding.check_status(flags)
    if flags & lib.FQ_UNDEFINED and job.bits == 32:  # A sum overflowed float32 somewhere.
        job.bits = 64
        for name, wide in _run(job, plan, threads, MemberStatistics()).items():
            np.copyto(results[name], wide, where=~np.isfinite(results[name]))
    return results
