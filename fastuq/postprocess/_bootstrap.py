"""Blocks of consecutive cases: the weights of refits, and the folds of cross-validation."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Literal

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._engine.emos import FitStatus
from fastuq._fitting import groups
from fastuq._fitting.points import Points
from fastuq._labels.times import date_keys, holds_dates, time_names
from fastuq._run.fit_points import State

_LEAST_BLOCKS = 3
_HIGHEST_POWER = 16.0
_HALVINGS = 14
# A fit's refits are stretched if its weights vary less than the first, and void under the second.
_FULL_VARIANCE, _LEAST_VARIANCE = 0.9, 0.01


def case_order(points: Points, cases: Sequence[Hashable]) -> Array:
    """Each case's place in time, from 0 up. Cases of one date share a place.

    The cases are in C order over their dimensions. Without dates, that order is the answer.
    """
    frame, sizes = points.frame, {dim: points.sizes[dim] for dim in cases}
    times = time_names(frame)
    for name in (times.start, times.valid, *cases):
        coord = frame.coords.get(name)
        if coord is not None and set(coord.dims) <= set(cases) and holds_dates(coord):
            dates, places = np.unique(date_keys(coord.set_dims(sizes)), return_inverse=True)
            if len(dates) >= _LEAST_BLOCKS:
                return places.ravel()
    return np.arange(math.prod(sizes.values()))


def folds_of(points: Points, cases: Sequence[Hashable], folds: object) -> tuple[list, xr.DataArray]:
    """The names of the folds, and each case's place among them or `groups.MISSING`.

    `folds` is a number of blocks of consecutive cases, a label for each case, or their name.
    """
    if isinstance(folds, int):
        order = case_order(points, cases)
        if folds > (places := int(order.max()) + 1):
            raise ValueError(f"{places} cases cannot be cut into {folds} folds; ask for fewer")
        numbers = (order * folds // places).reshape([points.sizes[dim] for dim in cases])
        return list(range(1, folds + 1)), xr.DataArray(numbers, dims=cases)
    names, numbers = groups.found(groups.placed(folds, "folds", points, cases), "folds", points)
    if len(names) < 2:
        raise ValueError(
            f"all the cases are in the fold {names[0]!r}, which leaves nothing to fit on; give "
            "labels that differ, or a number of folds"
        )
    return names, xr.DataArray(np.asarray(numbers), dims=points.dims).squeeze()


def block_length(block: int | Literal["auto"], places: int) -> int:
    """The number of places in a block.

    "auto" is the root of their number, which balances the correlation that is lost between blocks
    against the noise of having few. It does not look at the values, since a point's result would
    then depend on the other points.
    """
    if block == "auto":
        return max(1, min(round(math.sqrt(places)), places // _LEAST_BLOCKS))
    if places // block < _LEAST_BLOCKS:
        raise ValueError(
            f"blocks of {block} cut {places} cases into fewer than {_LEAST_BLOCKS}, which leaves "
            f"nothing to resample; lower {advice('block=', '--block')}, or leave it out"
        )
    return block


def refit_weights(order: Array, length: int, refits: int, seed: int) -> Array:
    """(refits, cases) weights. More refits keep the earlier ones."""
    places = int(order.max()) + 1
    blocks = max(places // length, _LEAST_BLOCKS)
    rng, weights = np.random.default_rng(seed), np.empty((refits, len(order)))
    for row in weights:
        # Each refit cuts the circle of cases at other places, so no boundary is special.
        block_of = (order + rng.integers(places)) % places * blocks // places
        row[:] = _with_unit_variance(rng.exponential(size=blocks))[block_of]
    return weights


def stretch_refits(state: State, weight_variance: Array) -> None:
    """Give back, in place, the spread that refits lack where a fit's cases cover few blocks.

    That happens at a station with a short record, and in a small group. The refits' variance about
    the fit is proportional to `weight_variance`, the (fits, versions) variance of the weights over
    the fit's own cases, which should be 1. If all those cases share a weight, the refits are NaN.
    """
    status, variance = state["status"], weight_variance[:, 1:].mean(axis=1)
    short = ~np.isin(status[:, 0], (FitStatus.EXACT, FitStatus.TOO_FEW)) & (
        variance < _FULL_VARIANCE
    )
    void = short & (variance < _LEAST_VARIANCE)
    status[void, 1:] = FitStatus.TOO_FEW
    factor = np.where(void, np.nan, variance)[short] ** -0.5
    for name in state.keys() & {"coefficients", "offsets"}:
        fit, refits = state[name][short, :1], state[name][short, 1:]
        state[name][short, 1:] = fit + ((refits - fit).T * factor).T


def _with_unit_variance(draws: Array) -> Array:
    """The power of positive draws that has a variance of 1 once its mean is 1.

    The variance of a weighted mean of independent blocks is then unbiased for that of their mean.
    With B plain exponential weights it is (B − 1)/(B + 1) of that, and varies with the seed.
    """
    draws, low, high = draws / draws.max(), 0.0, _HIGHEST_POWER
    for _ in range(_HALVINGS):
        power = (low + high) / 2
        weights = draws**power / np.mean(draws**power)
        low, high = (power, high) if weights.var() < 1 else (low, power)
    return weights
