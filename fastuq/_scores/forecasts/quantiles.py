"""Forecasts of quantiles at given levels."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context, Parameter
from fastuq._engine.kernel_call import Part
from fastuq._labels.arguments import ArrayInput, Data, Held, is_labelled
from fastuq._labels.frame import describe_sizes
from fastuq._labels.quantity_table import quantity_of
from fastuq._scores.compute.view import Pair, Setting, VerbCall, member_shares, sum_members, wide
from fastuq._scores.forecasts.forecast import Forecast
from fastuq._scores.forecasts.samples import SamplesView, level_dims, level_unit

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
    def rows(
        cls,
        call: VerbCall,
        arrays: Sequence[Array],
        weights: Array | None,
        settings: Mapping[str, Setting],
    ) -> Part | None:
        if (call.verb, call.family) in cls.CLOSED_FORMS and not call.joint:
            return None
        return Part(arrays[0], weight=cell_widths(np.array(settings["levels"]))[None, :, None])

    @cached_property
    def _curve(self) -> QuantileCurves:
        from fastuq._engine.quantile_curve import QuantileCurves

        if np.isinf(self.values).any():
            self.statistics("count")  # This counts them as invalid.
        return QuantileCurves(self.values, self.levels, self.bounds, self.context.threads)

    def _as_held(self, y: Array) -> Array:
        """One number takes the values' type, as in NumPy: float32's 0.1 is not above 0.1."""
        with np.errstate(over="ignore"):
            return wide(y if y.ndim or self.values.dtype != np.float32 else y.astype(np.float32))

    def _level(self, y: Array, *, strict: bool) -> Array:
        if self.levels.size == 1:
            raise ValueError(
                f"the one quantile at level {self.levels[0]:g} gives no probabilities; that takes "
                "at least two levels"
            )
        return self._curve.levels(self._as_held(y), ranges=False)[0 if strict else 1]

    def cdf(self, y: Array) -> Array:
        return self._level(y, strict=False)

    def below(self, y: Array) -> Array:
        return self._level(y, strict=True)

    def above(self, y: Array) -> Array:
        # Only the verbs pass a trusted context. They integrate this beside other types, and must
        # get the weighted samples that `rows` gives to the engine.
        return super().above(y) if self.context.trusted else 1 - self.cdf(y)

    def pit(self, y: Array, fair: float | None = None) -> Pair:
        low, high = self._curve.levels(self._as_held(y), ranges=True)
        return low, high

    def quantile(self, level: Array | float) -> Array:
        if self.levels.size == 1 and (np.abs(level - self.levels[0]) > 0).any():
            raise ValueError(
                f"the one quantile at level {self.levels[0]:g} gives no others; that takes at "
                "least two levels"
            )
        return self._curve.quantile(wide(level))

    def band(self, alpha: float) -> Pair:
        """It ends at the outermost quantiles, which conformal scores then widen as they need."""
        stated = np.where(np.isnan(self.values), np.nan, self.levels)
        first, last = (extreme.reduce(stated, axis=-1) for extreme in (np.fmin, np.fmax))
        low, high = (np.clip(level, first, last) for level in (alpha / 2, 1 - alpha / 2))
        return self._curve.quantile(wide(low)), self._curve.quantile(wide(high))

    def _pinball(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        assert obs is not None
        values, y = wide(self.values), wide(obs)[..., None]
        if call.clips:
            values, y = np.clip(values, *call.rule.bounds), np.clip(y, *call.rule.bounds)
        known = ~np.isnan(values)
        losses = np.where(known, (y - values) * (self.levels - (y < values)), 0)
        shares = member_shares(self.weights, np.ones(1, np.bool_) if known.all() else known)
        return [2 * sum_members(shares * losses)]

    CLOSED_FORMS: ClassVar = {("score", "crps"): _pinball}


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
    values: Data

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
            dim = _level_dim(self.values) if self._labelled else -1
        self.dim = self._resolve(dim)
        if levels is None:
            levels = _stated_levels(self.values, self.dim)
        count = self._sizes[self.dim] if self._labelled else self._shape[self.dim]
        self.levels = _checked_levels(levels, count)
        self.lower, self.upper = lower, upper
        if self._variables is None:
            usual = _tail_bounds(self.values.attrs if self._labelled else {})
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


def _stated_levels(data: Data, dim: Hashable) -> Array:
    coords = data.coords.items() if is_labelled(data) else ()
    found = [coord for name, coord in coords if coord.dims == (dim,) and level_unit(name)]
    if not found:
        raise ValueError(
            "the quantiles' levels are not stated: pass levels=, or give labelled values a "
            "coordinate named quantile (from 0 to 1) or percentile (from 0 to 100)"
        )
    coord = found[0]
    in_percent = coord.attrs.get("units") in ("%", "percent") or level_unit(coord.name) == 100
    levels = _decimal(coord.values)
    if in_percent and coord.size > 1 and levels.max() <= 1 and "units" not in coord.attrs:
        raise ValueError(
            f"{coord.name} is at most 1, so it could hold percentages or fractions; pass levels="
        )
    return levels / (100 if in_percent else 1)


def _decimal(levels: ArrayInput) -> Array:
    """In float64, with the float32 nearest to 0.1 taken as 0.1."""
    levels = np.asarray(levels)
    try:
        return (levels.astype(str) if levels.dtype == np.float32 else levels).astype(np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"levels must be numbers from 0 to 1, not {levels!r}") from None


def _checked_levels(given: ArrayInput, count: int) -> tuple[float, ...]:
    levels = _decimal(given)
    if levels.shape != (count,) or not count:
        raise ValueError(f"levels has shape {levels.shape}, and there are {count} quantiles")
    if not ((levels >= 0) & (levels <= 1)).all() or np.unique(levels).size < count:
        raise ValueError(
            f"levels must be distinct probabilities from 0 to 1, not {levels.tolist()}; divide "
            "percentiles by 100"
        )
    return tuple(levels.tolist())
