"""The statistics of each point's ensemble members, from one read of them in C."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context, MemberWatch
from fastuq._engine import binding
from fastuq._engine.binding import CData, ffi, lib
from fastuq._engine.threads import run_ranges

Statistic = Literal[
    "count", "overlap", "mean", "error", "variance", "spread", "crps", "below", "equal",
    "passing", "chances", "quantiles",
]  # fmt: skip

MOST_COUNTED = 2**16 - 1
_NAMES = get_args(Statistic)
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
    least: float = math.inf
    greatest: float = -math.inf
    """The range of the members as they were given. It is found only for a `watch`."""


def member_statistics(
    members: Array,
    wanted: Collection[Statistic],
    obs: Array | None = None,
    *,
    weights: Array | None = None,
    fair: float = 1.0,
    thresholds: Sequence[Array | float] = (),
    downward: Sequence[bool] = (),
    chance_type: DTypeLike = np.float64,
    levels: Sequence[float] = (),
    roots: bool = False,
    precise: bool = False,
    watch: MemberWatch | None = None,
    threads: int | None = None,
) -> MemberStatistics:
    """Compute the `wanted` statistics of the M members on the last axis, at each point.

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
        watch: Is given what it still lacks, which spares it a pass over the members.
    """
    members = binding.readable(members)
    limits = [_threshold(threshold, members.dtype) for threshold in thresholds]
    _check(wanted, members.shape[-1], obs is not None, weights is not None, levels)
    job, described = ffi.new(_SUMMARY), ffi.new(_ARRAYS, len(limits))
    ensembles, fields = [(job.value, members)], list(zip(described, limits, strict=True))
    if weights is not None:
        ensembles.append((job.weight, binding.readable(weights)))
    if obs is not None:
        fields.append((job.obs, binding.readable(obs)))
    grid = binding.describe_members(job, ensembles, fields)
    wide = precise or weights is not None or members.dtype != np.float32 or job.members >= 2**24
    job.bits = 64 if wide or any(array.dtype != np.float32 for _, array in fields) else 32
    job.thresholds, job.threshold_count, job.level_count = described, len(limits), len(levels)
    job.levels = _kept_alive = ffi.new(_DOUBLES, tuple(levels))
    job.downward = sides = ffi.new(_FLAGS, len(limits))
    sides[0 : len(downward)] = downward
    job.fair, job.roots, job.chance_bits = fair, roots, 32 if chance_type == np.float32 else 64
    job.finds_range = watch is not None and watch.check_range is not None
    counts = watch is not None and watch.count is None and weights is None
    found = _run(job, {*wanted, "count"} if counts else wanted, grid.size, threads)
    found.update([(name, grid.arrange(array)) for name, array in found.items()])
    if watch and watch.check_range:
        watch.check_range(found.least, found.greatest)
        watch.check_range = None
    if watch and counts:
        count = found["count"]
        watch.count = count if found.missing else np.broadcast_to(float(job.members), count.shape)
    return found


def count_members(context: Context, members: Array) -> Array:
    """The number of members that are not NaN, at each point. Where none is, it is broadcast."""
    watch = context.watch or MemberWatch()
    if watch.count is None:
        member_statistics(members, [], watch=watch, threads=context.threads)
    assert watch.count is not None
    return watch.count


def _threshold(threshold: Array | float, dtype: np.dtype[np.generic]) -> Array:
    if type(threshold) in (int, float) and dtype.kind == "f":
        with np.errstate(over="ignore"):
            threshold = np.asarray(threshold, dtype)
    return binding.readable(np.asarray(threshold))


def _check(
    wanted: Collection[str], members: int, has_obs: bool, has_weights: bool, levels: Sequence[float]
) -> None:
    for name in wanted:
        if name not in _NAMES:
            raise ValueError(f"{name!r} is not one of {', '.join(_NAMES)}")
        if name in ("error", "crps", "below", "equal") and not has_obs:
            raise ValueError(f"{name!r} needs an observation")
        if name in ("passing", "quantiles") and has_weights:
            raise ValueError(f"{name!r} is defined only for members of equal weight")
        if name == "passing" and members > MOST_COUNTED:
            raise ValueError(f"{name!r} counts at most {MOST_COUNTED} members")
    if not all(0 <= level <= 1 for level in levels):
        raise ValueError(f"quantile levels must lie from 0 to 1, not {levels}")


def _run(
    job: CData, wanted: Collection[Statistic], points: int, threads: int | None
) -> MemberStatistics:
    """The results, with the points as one axis."""
    found, isa, flags, point_ns = MemberStatistics(), binding.isa_index(), 0, 5 + job.members / 2
    rows = {"passing": job.threshold_count, "chances": job.threshold_count}
    rows["quantiles"] = job.level_count
    types = {"chances": f"f{job.chance_bits // 8}", "passing": "u2"}
    for name in wanted:
        found[name] = np.empty((rows[name], points) if name in rows else points, types.get(name))
        if not job.members:
            found[name].fill(0 if name in ("count", "passing") else np.nan)
        setattr(job, name, ffi.from_buffer(_POINTERS.get(name, _DOUBLES), found[name]))
        point_ns += rows.get(name, 1)
    for status in run_ranges(
        lambda start, stop: lib.fq_summarise(isa, job, start, stop),
        points if job.members else 0,
        item_ns=point_ns,
        threads=threads,
        multiple=16,
    ):
        flags |= status.flags
        found.missing += status.missing
        found.infinite += status.infinite
        found.negative += status.negative
        found.lowest = min(found.lowest, status.lowest)
        found.least = min(found.least, status.least)
        found.greatest = max(found.greatest, status.greatest)
    binding.check_status(flags)
    if flags & lib.FQ_UNDEFINED and job.bits == 32:  # A sum overflowed float32 somewhere.
        job.bits = 64
        for name, wide in _run(job, wanted, points, threads).items():
            np.copyto(found[name], wide, where=~np.isfinite(found[name]))
    return found
