"""Forecasts of quantiles at given levels."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context, Parameter
from fastuq._engine.kernel_call import Part
from fastuq._labels.arguments import LABELLED, ArrayInput, Held
from fastuq._labels.frame import describe_sizes
from fastuq._labels.quantity_table import quantity_of
from fastuq._scores.compute.call import Distribution, VerbCall
from fastuq._scores.compute.limits import Limit
from fastuq._scores.compute.view import Pair, member_shares, sum_members, wide
from fastuq._scores.forecasts.forecast import Forecast
from fastuq._scores.forecasts.samples import SamplesView
from fastuq._scores.levels import as_decimals, level_dims, stated_levels

if TYPE_CHECKING:
    from fastuq._engine.quantile_curve import QuantileCurves

# Of an unknown quantity, which may be rain: no tail takes positive quantiles below 0.
_USUAL_BOUNDS = (0.0, math.inf)


def cell_widths(levels: Array) -> Array:
    """For each level, the length of the part of [0, 1] that is nearer to it than to any other."""
    order = np.argsort(levels)
    edges = np.concatenate([[0], (levels[order][1:] + levels[order][:-1]) / 2, [1]])
    return np.diff(edges)[np.argsort(order)]


class QuantilesView(SamplesView):
    """Quantiles and probabilities come from a curve through the values. Moments and the verbs take
    the values as samples, weighted by their levels' cells, but the CRPS is the quantile score."""

    CLOSED_FORMS = (("score", "crps"),)

    def __init__(
        self,
        context: Context,
        values: Array,
        levels: tuple[float, ...],
        lower: float = _USUAL_BOUNDS[0],
        upper: float = _USUAL_BOUNDS[1],
    ) -> None:
        self.levels, self.bounds = np.array(levels), (lower, upper)
        super().__init__(context, values, cell_widths(self.levels), fair=0.0)

    @classmethod
    def rows(cls, call: VerbCall, forecast: Distribution) -> Part | None:
        if cls.has_closed_form(call) and not call.joint:
            return None
        widths = cell_widths(np.array(dict(forecast.blueprint.settings)["levels"]))
        return Part(forecast.arrays[0], weight=widths[None, :, None])

    @cached_property
    def _curve(self) -> QuantileCurves:
        from fastuq._engine.quantile_curve import QuantileCurves

        if np.isinf(self.values).any():
            self.statistics("count")  # This counts them as invalid.
        return QuantileCurves(self.values, self.levels, self.bounds, self.context.threads)

    def _check_curve(self, wanted: str) -> None:
        if self.levels.size == 1:
            raise ValueError(
                f"the one quantile at level {self.levels[0]:g} gives no {wanted}; that takes at "
                "least two levels"
            )

    def chances(self, limits: Sequence[Limit], dtype: DTypeLike = np.float64) -> Array:
        self._check_curve("probabilities")
        kind = self.values.dtype
        columns = [(wide(limit.threshold), wide(limit.edge(kind))) for limit in limits]
        return self._curve.chances(columns, [limit.upward for limit in limits], dtype)

    def cdf(self, y: Array) -> Array:
        return self.chances([Limit("<=", y)])[0, ...]

    def below(self, y: Array) -> Array:
        return self.chances([Limit("<", y)])[0, ...]

    def above(self, y: Array) -> Array:
        # Only the verbs pass a trusted context. They integrate this beside other types, and must
        # get the weighted samples that `rows` gives to the engine.
        return super().above(y) if self.context.trusted else 1 - self.cdf(y)

    def pit(self, y: Array, fair: float | None = None) -> Pair:
        """A lone quantile tells only on which side of its level y lies."""
        known = ~np.isnan(self.values)
        if self.levels.size > 1:
            low, high = self.chances([Limit("<", y), Limit("<=", y)])
            if known.all():
                return low, high
        value, level = (np.where(known, each, 0).sum(-1) for each in (self.values, self.levels))
        level = np.where(np.isnan(y) | np.isinf(value) | (known.sum(-1) != 1), np.nan, level)
        sides = np.where(y < value, 0 * level, level), np.where(y > value, 1 + 0 * level, level)
        if self.levels.size == 1:
            return sides
        return np.where(np.isnan(level), low, sides[0]), np.where(np.isnan(level), high, sides[1])

    def quantiles(self, levels: Sequence[Array | float]) -> Sequence[Array]:
        if self.levels.size == 1 and any(np.any(abs(at - self.levels[0]) > 0) for at in levels):
            self._check_curve("others")
        return list(self._curve.quantiles([wide(level) for level in levels]))

    def band(self, alpha: float) -> Pair:
        """It ends at the outermost quantiles, which conformal scores then widen as they need."""
        stated = np.where(np.isnan(self.values), np.nan, self.levels)
        first, last = (extreme.reduce(stated, axis=-1) for extreme in (np.fmin, np.fmax))
        low, high = self.quantiles([np.clip(at, first, last) for at in (alpha / 2, 1 - alpha / 2)])
        return low, high

    def closed_form(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        assert obs is not None
        values, y = wide(self.values), wide(obs)[..., None]
        if call.clips:
            lower, upper = (wide(bound)[..., None] for bound in call.bounds)
            values, y = np.clip(values, lower, upper), np.clip(y, lower, upper)
        known = ~np.isnan(values)
        losses = np.where(known, (y - values) * (self.levels - (y < values)), 0)
        shares = member_shares(self.weights, np.ones(1, np.bool_) if known.all() else known)
        return [2 * sum_members(shares * losses)]


class Quantiles(Forecast[Held]):
    """Quantiles at several levels, as quantile regression and many weather services give them.

    `quantile`, `probability`, the PIT and `couple` use one curve: straight lines through the sorted
    quantiles, whose outermost segments go on to the levels 0 and 1.

    Each level k also has a weight w_k: the width of its cell, which reaches halfway to the
    neighbouring levels, or to 0 or 1. The CRPS is 2 Σ w_k × pinball loss, which the true quantiles
    minimise. Moments and the other measures are those of the values with these weights.

    Args:
        values: The quantiles. NaN is missing, and the other levels share its weight.
        dim: The dimension of the levels. For labelled arrays the default is that of the coordinate
            named quantile or percentile. For other arrays it is an axis number, by default -1.
        levels: The probabilities, from 0 to 1. By default they come from that coordinate.
        lower, upper: Where the curve's tails stop, at points whose quantiles lie between them. By
            default these are the bounds of the quantity that the attributes name. If they name
            none, `lower` is 0; pass -inf for a quantity that can change its sign.
    """

    KIND = "Quantiles"
    PARAMETERS = (Parameter("values", "quantity"),)
    _VIEW = QuantilesView
    SETTINGS = ("levels", "lower", "upper")
    _OPTIONS = ("dim",)
    values: Held

    def __init__(
        self,
        values: Held,
        dim: Hashable | None = None,
        *,
        levels: ArrayInput | None = None,
        lower: float | None = None,
        upper: float | None = None,
    ) -> None:
        self._hold(values)
        if not self._labelled and not self._shape:
            raise ValueError("values is a single number; put the quantiles along an axis")
        if dim is None:
            dim = _level_dim(self.values) if isinstance(self.values, LABELLED) else -1
        self.dim = self._resolve(dim)
        if levels is None:
            levels = stated_levels(self.values, self.dim)
        count = self._sizes[self.dim] if self._labelled else self._shape[self.dim]
        self.levels = _checked_levels(levels, count)
        self.lower, self.upper = lower, upper
        if self._variables is None:
            usual = _tail_bounds(self._quantity().attrs if self._labelled else {})
            self.lower = usual[0] if lower is None else _checked_bound(lower, "lower")
            self.upper = usual[1] if upper is None else _checked_bound(upper, "upper")
        self._split(self.dim)


def _tail_bounds(attrs: Mapping[Hashable, object]) -> tuple[float, float]:
    kind = quantity_of(attrs)
    lower, upper = (-math.inf, math.inf) if kind.is_unbounded else _USUAL_BOUNDS
    return lower if kind.lower is None else kind.lower, upper if kind.upper is None else kind.upper


def _checked_bound(value: float, name: str) -> float:
    if not isinstance(value, numbers.Real) or math.isnan(value):
        raise TypeError(f"{name} must be one number for all points, not {value!r}")
    return float(value)


def _level_dim(data: xr.DataArray | xr.Dataset) -> Hashable:
    dims = level_dims(data)
    if len(dims) != 1:
        raise ValueError(
            f"the quantiles' dimension is not plain from {describe_sizes(data.sizes)}: name it "
            "with dim=, or call it quantile or percentile"
        )
    return dims.pop()


def _checked_levels(given: ArrayInput, count: int) -> tuple[float, ...]:
    levels = as_decimals(given)
    if levels.shape != (count,) or not count:
        raise ValueError(f"levels has shape {levels.shape}, and there are {count} quantiles")
    if not ((levels >= 0) & (levels <= 1)).all() or np.unique(levels).size < count:
        raise ValueError(
            f"levels must be distinct probabilities from 0 to 1, not {levels.tolist()}; divide "
            "percentiles by 100"
        )
    return tuple(levels.tolist())
