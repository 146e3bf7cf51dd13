"""The regression's predictors and its two sums, on plain arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from fastuq._core import report
from fastuq._core.arrays import Array
from fastuq._core.checks import check_weights
from fastuq._core.parameters import Context
from fastuq._engine.member_statistics import member_statistics
from fastuq._fitting import groups
from fastuq._fitting.blocks import NOT_FITTED, Block, State, state_at
from fastuq._fitting.points import Viewer
from fastuq.postprocess._distribution import PredictedFamily, negative_roots

WITH_VALUES = ("array", "Samples")
"""The kinds of forecast that hold values of the quantity, of which square roots can be taken."""


def moments(
    kind: str, on_roots: bool, viewer: Viewer, context: Context, block: Block
) -> list[Array]:
    """The mean and the standard deviation of a block of forecasts.

    Where one member is left, the deviation is NaN: 0 would claim that the members agree.
    """
    if kind not in WITH_VALUES:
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
    if found.negative:
        raise negative_roots("the forecast", found.lowest)
    context.tally.invalid["values"] += found.infinite
    if found.missing or weights is not None or (kind == "Samples" and members.shape[-1] == 1):
        found["spread"][compute(["count"])["count"] < 2] = np.nan
    return [found["mean"], found["spread"]]


def location_and_scale(
    state: State,
    versions: slice,
    block: Block,
    moments: Sequence[Array],
    features: Sequence[Array],
    family: PredictedFamily,
) -> list[Array]:
    """The parameters at a block's points, with a last axis for the chosen versions of the fits.

    `block` holds what `PointModel._lookups` gives and, with offsets, each point's "site".
    """
    group = block.get("group", np.zeros_like(block["index"]))
    if (group == groups.UNSEEN).any():
        report.warn(
            "some forecasts are in a group that the fit has not seen, so they are NaN; fit again "
            "with cases of each group"
        )
    known = (block["index"] != NOT_FITTED) & (group >= 0)
    cell = np.where(known, block["index"] * state["floor"].shape[1] + group, NOT_FITTED)
    # From here on, one axis runs over the pairs of a fit and a group.
    flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in state.items()}

    def linear(which: int, predictors: Sequence[Array | None]) -> Array:
        coefficients = flat["coefficients"][:, versions, which]
        total = state_at(coefficients[..., 0], cell)
        for term, values in enumerate(predictors, start=1):
            if values is not None:
                total = total + state_at(coefficients[..., term], cell) * values[..., None]
        return total

    mean, *spread = moments
    log_spread = np.log(np.maximum(spread[0], state_at(flat["floor"], cell))) if spread else None
    location, scale = linear(0, [mean, *features]), np.exp(linear(1, [log_spread, *features]))
    if "offsets" in state:
        site, offsets = block["site"], flat["offsets"][:, versions]
        own = offsets[cell, :, site % offsets.shape[-1]]
        location = location + np.where((site != NOT_FITTED)[..., None], own, 0)
    sizes = state_at(flat["range"], cell), mean, spread[0] if spread else np.zeros(())
    scale = np.minimum(scale, family.largest_scale(location, *(x[..., None] for x in sizes)))
    missing = np.isnan(location) | np.isnan(scale)
    return [np.where(missing, np.nan, location), np.where(missing, np.nan, scale)]
