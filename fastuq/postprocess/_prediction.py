"""The regression's predictors and its two sums, on plain arrays.

A regression is trusted in and near the range of its past predictors. Beyond that, the correction
stays what it is at the edge, so the location follows the members, and the scale grows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array, check_weights
from fastuq._base.messages import advice
from fastuq._base.parameters import Context
from fastuq._engine.member_statistics import member_statistics
from fastuq._fitting import groups
from fastuq._fitting.domain import NOT_FITTED, FitDomain, state_at
from fastuq._fitting.points import Viewer
from fastuq._run.fit_points import State
from fastuq._run.job import Block
from fastuq.postprocess._design import Design, PredictedFamily

# On each side, the trusted range adds the width of the past one. The slopes of a short history do
# not carry that far, so an automatic fit with fewer cases than this adds less, in proportion.
_CASES_FOR_FULL_MARGIN = 1000
_DOUBT = 0.25
"""The standard deviation that is added, as a share of the mean's distance from that range."""


def squared_size(mean: Array, spread: Array) -> Array:
    """About the members' own mean, from the mean and the spread of their roots."""
    return np.square(mean) + np.square(spread)


def log_size(size: Array, shift: Array) -> Array:
    """The predictor "log_mean". It is 0 where all the past members were."""
    return np.log(size + shift, where=shift > 0, out=np.zeros(np.broadcast(size, shift).shape))


def _last_two_first(table: Array) -> Array:
    """A copy with the last two axes first. NumPy is several times quicker on adjacent values."""
    return table.transpose(-2, -1, *range(table.ndim - 2)).copy()


class Predictor(NamedTuple):
    """One variable's model as tasks carry it."""

    family: PredictedFamily
    design: Design
    state: State
    """Its first axis runs over the pairs of a fit and a group, which are called cells."""
    groups: int
    """The number of cells of one fit."""
    kind: str
    slack: float | None
    """On roots, a member that is negative by no more than this counts as 0. None for any amount."""

    @classmethod
    def of(
        cls, family: PredictedFamily, design: Design, domain: FitDomain, state: State
    ) -> Predictor:
        cells = {name: values.reshape(-1, *values.shape[2:]) for name, values in state.items()}
        # Beyond bounds that the fit found, the screening has left only what counts as 0.
        slack = None if domain.bounds else domain.support.forecast_slack
        groups = domain.group_count * (len(design.folds) or 1)
        return cls(family, design, cells, groups, domain.kind, slack)

    def moments(self, viewer: Viewer, context: Context, block: Block) -> list[Array]:
        """The mean of a block of forecasts and, if the fit uses it, their standard deviation.

        Where one member is left, the deviation is NaN: 0 would claim that the members agree.
        """
        if self.kind not in ("array", "Samples"):
            return list(viewer(context, block).moments[: len(self.design.features.moments)])
        members, weights = block["values"], block.get("weights")
        if weights is not None:
            check_weights(weights)
        if self.kind == "array":
            members = members[..., None]
        found = member_statistics(
            members,
            ["mean", "spread", "count"],
            weights=weights,
            roots=self.family.on_roots,
            watch=context.watch,
            threads=context.threads,
        )
        if found.negative and self.slack is not None and found.lowest < -self.slack:
            raise ValueError(
                f"the forecast holds negative values, such as {found.lowest:g}, which have no "
                "square root; clip them to 0, mask a fill value, or drop "
                + advice("transform=", "--transform")
            )
        context.tally.invalid["values"] += found.infinite
        if found.missing or weights is not None:
            found["spread"][found["count"] < 2] = np.nan
        return [found["mean"], found["spread"]][: len(self.design.features.moments)]

    def parameters(
        self, viewer: Viewer, refitted: bool, context: Context, block: Block
    ) -> list[Array]:
        """The location and the scale at a block's points. The refits' have a last axis.

        `block` holds what `PointModel._lookups` gives, the features, and any "site" and "fold".
        """
        moments = self.moments(viewer, context, block)
        features = [context.finite("features", block[key]) for key in self.design.features.given]
        given = [moments[0], moments[1] if moments[1:] else np.zeros(()), *features]
        cell, site = self._cells(block), block.get("site", np.zeros((), int))
        versions = slice(1, None) if refitted else slice(1)
        location, scale = self._regressed(cell, site, versions, given)
        past = state_at(self.state["range"], cell)
        # Few points need more than the regression, and only those are worked out again.
        special = np.full(location.shape[:-1], (past == 0) & bool(self.design.choice))
        for values, (low, high) in zip(given, self._trusted(cell), strict=False):
            special |= (values < low) | (values > high)
        self.family.limit_scale(scale, location, past, *given[:2])
        if special.any():
            cell, site, *given = (
                np.broadcast_to(x, special.shape)[special] for x in (cell, site, *given)
            )
            location[special], scale[special] = self._extrapolated(cell, site, versions, given)
        if (missing := np.isnan(location) | np.isnan(scale)).any():
            location[missing] = scale[missing] = np.nan
        return [location, scale] if refitted else [location[..., 0], scale[..., 0]]

    def _cells(self, block: Block) -> Array:
        # A block often lies within one group and fold. Each fit is then looked up only once.
        given = (block.get(key, np.zeros(1, int)) for key in ("group", "fold"))
        group, fold = (x.flat[0] if x.size and x.min() == x.max() else x for x in given)
        index = block["index"]
        if np.any(group == groups.UNSEEN):
            messages.warn(
                "some forecasts are in a group that the fit has not seen, so they are NaN; fit "
                "again with cases of each group"
            )
        cell = index * self.groups + group * (len(self.design.folds) or 1) + fold
        return np.where((index != NOT_FITTED) & (group >= 0) & (fold >= 0), cell, NOT_FITTED)

    def _regressed(
        self, cell: Array, site: Array, versions: slice, predictors: Sequence[Array]
    ) -> tuple[Array, Array]:
        """The location and the scale, by version, from the mean, the spread and the features."""
        state, (mean, spread, *further) = self.state, predictors
        if "log_shift" in state:
            further.append(log_size(squared_size(mean, spread), state_at(state["log_shift"], cell)))
        log_spread = np.zeros(())
        if "spread" in self.design.features.moments:
            log_spread = np.log(np.maximum(spread, state_at(state["floor"], cell)))
        coefficients, sums = _last_two_first(state_at(state["coefficients"], cell, versions)), []
        for (total, *slopes), first in zip(coefficients, (mean, log_spread), strict=True):
            for slope, values in zip(slopes, [first, *further], strict=True):
                total = slope * values[..., None] + total
            sums.append(total)
        location, scale = sums[0], np.exp(sums[1])
        if "offsets" in state:
            own = state["offsets"][cell, versions, site % state["offsets"].shape[-1]]
            location = location + np.where((site != NOT_FITTED)[..., None], own, 0)
        return location, scale if scale.shape == location.shape else scale + 0 * location

    def _trusted(self, cell: Array, *, fully: bool = False) -> list[tuple[Array, Array]]:
        """The ends of each predictor's trusted range. Fits of format 1 did not keep any."""
        if "seen" not in self.state:
            return []
        seen, margin = state_at(self.state["seen"], cell), np.ones(())
        if self.design.choice and not fully:
            margin = np.minimum(state_at(self.state["count"], cell) / _CASES_FOR_FULL_MARGIN, 1)
        return [
            (least - (more := margin * (greatest - least)), greatest + more)
            for least, greatest in _last_two_first(seen)
        ]

    def _extrapolated(
        self, cell: Array, site: Array, versions: slice, given: Sequence[Array]
    ) -> tuple[Array, Array]:
        """`_regressed` along one axis of points beyond the trusted range, or of a constant past."""
        family, state = self.family, self.state

        def hold(ranges: Sequence[tuple[Array, Array]]) -> list[Array]:
            return [np.clip(values, *ends) for values, ends in zip(given, ranges, strict=True)]

        held = hold(self._trusted(cell))
        location, scale = self._regressed(cell, site, versions, held)
        if self.design.choice and versions.start:
            # Refits still drift apart outside the range: that is the epistemic part of going there.
            far, _ = self._regressed(cell, site, slice(None), hold(self._trusted(cell, fully=True)))
            drift = far - self._regressed(cell, site, slice(None), held)[0]
            location += drift[:, versions] - drift[:, :1]
        past, cases = state["range"][cell], state["count"][cell, None]
        constant = ((past == 0) & bool(self.design.choice))[:, None]
        hedged = family.hedged(location, held[0][:, None], held[1][:, None], cases)
        location = np.where(constant, hedged[0], location)
        excess, excess_spread = ((given[k] - held[k])[:, None] for k in (0, 1))
        # The part of a location that lies beyond a bound says only that the bound is likely. That
        # belief, which a dry history makes very strong, fades as the members leave the bound.
        beyond = location - np.clip(location, *family.fitted_bounds)
        width = np.diff(state["seen"][cell, 0])
        faded = 1 - (width / (width + np.abs(excess))) ** 2
        location += excess - np.where(beyond * excess < 0, faded * beyond, 0)
        family.limit_scale(scale, location, past, *given[:2])
        unknown = np.hypot(_DOUBT * excess, np.maximum(excess_spread, 0)) / family.deviation
        return location, np.hypot(np.where(constant, hedged[1], scale), unknown)
