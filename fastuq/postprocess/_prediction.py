"""The regression's predictors and its two sums, on plain arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array, check_weights
from fastuq._base.parameters import Context
from fastuq._engine.member_statistics import member_statistics
from fastuq._fitting import groups
from fastuq._fitting.domain import NOT_FITTED, state_at
from fastuq._fitting.points import Viewer
from fastuq._run.fit_points import State
from fastuq._run.job import Block
from fastuq.postprocess._distribution import PredictedFamily, negative_roots
from fastuq.postprocess._extrapolation import WIDEST_MARGIN, Excess, earned_margin, trusted


def moments(
    kind: str, on_roots: bool, slack: float | None, viewer: Viewer, context: Context, block: Block
) -> list[Array]:
    """The mean and the standard deviation of a block of forecasts.

    Where one member is left, the deviation is NaN: 0 would claim that the members agree. On roots,
    a member that is negative by no more than `slack` (None for any amount) counts as 0.
    """
    if kind not in ("array", "Samples"):
        return list(viewer(context, block).moments)
    members, weights = block["values"], block.get("weights")
    if weights is not None:
        check_weights(weights)
    if kind == "array":
        members = members[..., None]
    compute = functools.partial(
        member_statistics, members, weights=weights, threads=context.threads
    )
    found = compute(["mean", "spread"], roots=on_roots)
    if found.negative and slack is not None and found.lowest < -slack:
        raise negative_roots("the forecast", found.lowest)
    context.tally.invalid["values"] += found.infinite
    if found.missing or weights is not None or (kind == "Samples" and members.shape[-1] == 1):
        found["spread"][compute(["count"])["count"] < 2] = np.nan
    return [found["mean"], found["spread"]]


def squared_size(mean: Array, spread: Array) -> Array:
    """About the members' own mean, from the mean and the spread of their roots."""
    return np.square(mean) + np.square(spread)


def log_size(size: Array, shift: Array) -> Array:
    """The predictor "log_mean". It is 0 where all the past members were."""
    return np.log(size + shift, where=shift > 0, out=np.zeros(np.broadcast(size, shift).shape))


class _Fits:
    """The state's entries at a block's points."""

    def __init__(self, state: State, block: Block) -> None:
        group = block.get("group", np.zeros_like(block["index"]))
        if (group == groups.UNSEEN).any():
            messages.warn(
                "some forecasts are in a group that the fit has not seen, so they are NaN; fit "
                "again with cases of each group"
            )
        known = (block["index"] != NOT_FITTED) & (group >= 0)
        # One axis runs over the pairs of a fit and a group.
        self.cell = np.where(known, block["index"] * state["floor"].shape[1] + group, NOT_FITTED)
        self.flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in state.items()}

    def __getitem__(self, name: str) -> Array:
        return state_at(self.flat[name], self.cell)

    def location(self, versions: slice, predictors: Sequence[Array]) -> Array:
        """The first sum, from the mean, the spread and the features."""
        return self._sum(versions, 0, predictors[0], predictors)

    def log_scale(self, versions: slice, predictors: Sequence[Array], has_spread: bool) -> Array:
        """The second sum."""
        log_spread = np.log(np.maximum(predictors[1], self["floor"])) if has_spread else None
        return self._sum(versions, 1, log_spread, predictors)

    def _sum(
        self, versions: slice, which: int, first: Array | None, predictors: Sequence[Array]
    ) -> Array:
        terms = [first, *predictors[2:]]
        if "log_shift" in self.flat:
            terms.append(log_size(squared_size(*predictors[:2]), self["log_shift"]))
        coefficients = self.flat["coefficients"][:, versions, which]
        total = state_at(coefficients[..., 0], self.cell)
        for term, values in enumerate(terms, start=1):
            if values is not None:
                total = total + state_at(coefficients[..., term], self.cell) * values[..., None]
        return total


def location_and_scale(
    state: State,
    versions: slice,
    block: Block,
    moments: Sequence[Array],
    features: Sequence[Array],
    family: PredictedFamily,
    is_automatic: bool,
) -> list[Array]:
    """The parameters at a block's points, with a last axis for the chosen versions of the fits.

    `block` holds what `PointModel._lookups` gives and, with offsets, each point's "site".
    """
    fits, has_spread = _Fits(state, block), len(moments) > 1
    mean, spread = moments[0], moments[1] if has_spread else np.zeros(())
    given = held = [mean, spread, *features]
    if "seen" in state:  # Fits of format 1 did not keep it.
        seen = np.moveaxis(fits["seen"], (-2, -1), (0, 1))
        held = trusted(given, seen, earned_margin(fits["count"]) if is_automatic else WIDEST_MARGIN)
    location = fits.location(versions, held)
    scale = np.exp(fits.log_scale(versions, held, has_spread))
    if is_automatic and versions.start:
        # Refits still drift apart outside the range: that is the epistemic part of going there.
        drift = fits.location(slice(None), trusted(given, seen, WIDEST_MARGIN))
        drift = drift - np.concatenate([fits.location(slice(1), held), location], axis=-1)
        location = location + drift[..., versions] - drift[..., :1]
    if "offsets" in state:
        site, offsets = block["site"], fits.flat["offsets"][:, versions]
        own = offsets[fits.cell, :, site % offsets.shape[-1]]
        location = location + np.where((site != NOT_FITTED)[..., None], own, 0)
    scale = scale if scale.shape == location.shape else scale + np.zeros(location.shape)
    shape, past = location.shape[:-1], fits["range"]

    def at(where: tuple[Array, ...], *fields: Array) -> list[Array]:
        """The fields at a few of the points, as (points, 1)."""
        return [np.broadcast_to(field, shape)[where][:, None] for field in fields]

    constant = np.nonzero(np.broadcast_to(is_automatic & (past == 0), shape))
    location[constant], hedged_scale = family.hedged(
        location[constant], *at(constant, *held[:2], fits["count"])
    )
    outside = np.nonzero(np.broadcast_to((np.abs(mean - held[0]) > 0) | (spread > held[1]), shape))
    width = seen[0, 1] - seen[0, 0] if held is not given else past
    means, held_means, spreads, held_spreads, widths = at(
        outside, mean, held[0], spread, held[1], width
    )
    excess = Excess(means - held_means, spreads - held_spreads, widths)
    location[outside] = excess.location(location[outside], *family.fitted_bounds)
    sizes = (x[..., None] for x in (past, mean, spread))
    np.minimum(scale, family.largest_scale(location, *sizes), out=scale)
    scale[constant] = hedged_scale
    scale[outside] = np.hypot(scale[outside], excess.deviation() / family.deviation)
    missing = np.isnan(location) | np.isnan(scale)
    location[missing] = scale[missing] = np.nan
    return [location, scale]
