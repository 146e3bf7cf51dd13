"""Normal and logistic forecasts that are kept between bounds, and the squares of those."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._engine import distributions
from fastuq._labels.arguments import Held
from fastuq._labels.units import raised, units_of
from fastuq._scores.compute.call import VerbCall
from fastuq._scores.compute.limits import Limit
from fastuq._scores.compute.view import Pair, View, wide
from fastuq._scores.forecasts.forecast import Blueprint, Forecast
from fastuq._scores.forecasts.location_scale import LocationScaleView, with_point_masses

_HALVINGS = 64
_FARTHEST = 1e40
_ROUNDING = 4 * np.finfo(np.float64).eps

# With mu more scales than this beyond its bound, a normal's closed-form moments lose digits.
_CLOSED_FORM_SCALES = 3


class Wrapper(Forecast[Held]):
    """A forecast that changes the distribution of `forecast`, and holds no arrays of its own."""

    forecast: Forecast[Held]

    def _wrap(self, forecast: Forecast) -> None:
        """Take on the labels and shape of `forecast`. The settings must be in place."""
        self.forecast, self._inner = forecast, forecast._blueprint
        for name in ("_labelled", "_single", "_shape", "_sizes", "_pandas", "_tensors"):
            if hasattr(forecast, name):
                setattr(self, name, getattr(forecast, name))
        if forecast._variables is not None:
            blueprint = self._blueprint
            self._variables = {
                name: blueprint.build(one._arrays()) for name, one in forecast._variables.items()
            }

    def __repr__(self) -> str:
        settings = [f", {name}={getattr(self, name)!r}" for name in self.SETTINGS]
        return f"{type(self).__name__}({self.forecast!r}{''.join(settings)})"

    def _held(self) -> list[Held]:
        return self.forecast._held()

    def _arrays(self) -> list[Held]:
        return self.forecast._arrays()

    def _quantity(self) -> xr.DataArray:
        return self.forecast._quantity()


class BetweenBounds(Wrapper[Held]):
    """A `Normal` or `Logistic` forecast that is kept between two numbers."""

    SETTINGS = ("lower", "upper")

    def __init__(
        self,
        forecast: Forecast[Held],
        lower: float | None = -math.inf,
        upper: float | None = math.inf,
    ) -> None:
        if not (isinstance(forecast, Forecast) and issubclass(forecast._VIEW, LocationScaleView)):
            raise TypeError(
                f"{self.KIND} takes a Normal or a Logistic, not {type(forecast).__name__}"
            )
        self.lower, self.upper = _bound(lower, "lower", -math.inf), _bound(upper, "upper", math.inf)
        if not self.lower < self.upper:
            raise ValueError(f"lower must be below upper, but they are {lower} and {upper}")
        self._wrap(forecast)


def _bound(value: object, name: str, default: float) -> float:
    if value is None:
        return default
    if isinstance(value, np.ndarray | xr.DataArray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be one number for all points, not {type(value).__name__}")
    return float(value)


class BoundedView(View):
    """A distribution with a smooth density from `lower` to `upper`, and perhaps masses at them."""

    PIECES: ClassVar[int | None]
    """How many intervals a set of highest density can have, or None for one."""
    lower: float
    upper: float

    @classmethod
    def pieces(cls, members: int) -> int | None:
        return cls.PIECES

    def offset_moments(self) -> tuple[Array, Array]:
        """A place m in the bulk, and E (X − m)^k for k = 1 to 4 along a first axis."""
        raise NotImplementedError

    def smooth_surprise(self, y: Array) -> Array:
        """−log of the density, for y between the bounds, and its limit at them."""
        raise NotImplementedError

    def landmarks(self, cutoff: Array) -> tuple[Array, Array, Array, Array]:
        """Four places in order between the bounds. The smooth surprise rises from the first to the
        second, falls to the third and rises to the fourth. Outside, it exceeds `cutoff`."""
        raise NotImplementedError

    @cached_property
    def moments(self) -> Pair:
        place, (first, second, _, _) = self.offset_moments()
        return place + first, np.sqrt(np.maximum(second - first**2, 0))

    def snapped(self, y: Array) -> Array:
        """y, moved onto a bound that it equals but for rounding, to float32 or in the last bits."""
        for bound in (self.lower, self.upper):
            if 0 < abs(bound) < 1e38:
                near = (y == float(np.float32(bound))) | (abs(y - bound) <= _ROUNDING * abs(bound))
                y = np.where(near, bound, y)
        return y

    def level_set(self, cutoff: Array) -> Pair:
        """An empty set becomes the place where the density peaks."""
        unlimited = cutoff == np.inf
        start, trough, peak, end = self.landmarks(np.where(np.isfinite(cutoff), cutoff, 0))

        def inside(y: Array) -> Array:
            return self.smooth_surprise(y) <= cutoff

        pieces: list[tuple[Array, Array | float, Array | float]] = [
            (inside(start), start, boundary(inside, start, trough)),
            (inside(peak), boundary(inside, peak, trough), boundary(inside, peak, end)),
            *((self.surprise(np.asarray(place)) <= cutoff, place, place) for place in self.atoms),
            (unlimited, self.lower, self.upper),
        ]
        known = ~np.isnan(cutoff + peak * 0)
        found = np.logical_or.reduce(np.broadcast_arrays(*(piece[0] for piece in pieces)))
        pieces.append((~found, peak, peak))
        lows, highs = (
            np.stack([np.where(known & piece[0], piece[k], np.nan) for piece in pieces], axis=-1)
            for k in (1, 2)
        )
        lows, highs = _merged(lows, highs)
        kept = 0 if self.PIECES is None else slice(self.PIECES)
        return lows[..., kept], highs[..., kept]


class BetweenBoundsView(BoundedView):
    """A normal or logistic shape between two bounds. Its mode is mu clipped to those."""

    CLOSED_FORMS = LocationScaleView.CLOSED_FORMS
    COMPILED = True

    def __init__(
        self, context: Context, inner: LocationScaleView, lower: float, upper: float
    ) -> None:
        self.inner, self.lower, self.upper = inner, lower, upper

    @cached_property
    def mode(self) -> Array:
        return np.clip(self.inner.mu, self.lower, self.upper)

    def _standardised(self, distance: Array) -> Array:
        """It is finite. For a point mass it is as large as can be, also at a distance of 0."""
        z = np.minimum(np.abs(distance) / self.inner.scale, _FARTHEST)
        return np.where((self.inner.scale == 0) & (distance == 0), _FARTHEST, z)

    @cached_property
    def _start(self) -> Array:
        """How many scales the mode lies from mu."""
        return self._standardised(self.mode - self.inner.mu)

    def knots(self) -> Array:
        """Those of the part between the bounds, which may be a tiny share of the whole."""
        offsets = self.inner.knot_offsets(self._start[..., None]) * self.inner.scale[..., None]
        return np.clip(self.mode[..., None] + offsets, self.lower, self.upper)[..., None, :]

    def kinks(self) -> Array:
        """The bounds, or the place of a point mass."""
        ends = np.array([self.lower, self.upper])
        return np.where(self.inner.scale[..., None] > 0, ends, self.mode[..., None])

    def log_density(self, y: Array) -> Array:
        y = self.snapped(y)
        outside = ((y < self.lower) | (y > self.upper)) & ~np.isnan(self.mode)
        return np.where(outside, -np.inf, -self.smooth_surprise(y))

    def landmarks(self, cutoff: Array) -> tuple[Array, Array, Array, Array]:
        """There is one peak. Over t scales, both standard surprises rise by over t − 2."""
        reach = self.inner.scale * (np.fmax(cutoff - self.smooth_surprise(self.mode), 0) + 2)
        start = np.maximum(self.mode - reach, self.lower)
        return start, start, self.mode, np.minimum(self.mode + reach, self.upper)


def boundary(holds: Callable[[Array], Array], inner: Array, outer: Array) -> Array:
    """Just beyond where `holds` ends on the way from `inner` to `outer`; `outer` if it does not."""
    for _ in range(_HALVINGS):
        middle = inner + (outer - inner) / 2
        within = holds(middle)
        inner, outer = np.where(within, middle, inner), np.where(within, outer, middle)
    return outer


def _merged(lows: Array, highs: Array) -> Pair:
    """The union of intervals along the last axis, in order and followed by NaN."""
    order = np.argsort(lows, axis=-1)
    lows, highs = np.take_along_axis(lows, order, -1), np.take_along_axis(highs, order, -1)
    reached = np.maximum.accumulate(highs, axis=-1)
    joins = lows[..., 1:] <= reached[..., :-1]
    lows[..., 1:][joins] = reached[..., :-1][joins] = np.nan
    return np.sort(lows, axis=-1), np.sort(reached, axis=-1)


class TruncatedView(BetweenBoundsView):
    """Everything is measured outwards from the mode, which is mu clipped to the bounds, and
    relative to the tail beyond the mode. So nothing underflows, however far off mu lies."""

    PIECES = None

    def _log_tail(self, y: Array | float) -> Array:
        return self.inner.log_tail(self._start, self._standardised(y - self.mode))

    @cached_property
    def _log_cuts(self) -> Pair:
        """The tails that are cut off below and above."""
        return self._log_tail(self.lower), self._log_tail(self.upper)

    @cached_property
    def _sides(self) -> Pair:
        """The masses that are kept below and above the mode."""
        return -np.expm1(self._log_cuts[0]), -np.expm1(self._log_cuts[1])

    def kept_mass(self) -> Array:
        """The probability that the forecast had between the bounds before it was truncated."""
        return self.inner.standard_above(self._start) * (self._sides[0] + self._sides[1])

    def _around(self, y: Array, low: Array) -> Pair:
        """The probabilities to the left and the right of y. `low` marks y left of the mode."""
        (left, right), (cut_left, cut_right) = self._sides, self._log_cuts
        log_tail = self._log_tail(np.clip(y, self.lower, self.upper))
        outer = np.exp(log_tail) * -np.expm1(np.where(low, cut_left, cut_right) - log_tail)
        outer = np.maximum(outer, 0) / (left + right)
        rest = np.minimum((np.where(low, right, left) - np.expm1(log_tail)) / (left + right), 1)
        return np.where(low, outer, rest), np.where(low, rest, outer)

    def cdf(self, y: Array) -> Array:
        return self._around(y, y < self.mode)[0]

    def below(self, y: Array) -> Array:
        return self._around(y, y <= self.mode)[0]

    def above(self, y: Array) -> Array:
        return self._around(y, y < self.mode)[1]

    def quantile(self, level: Array | float) -> Array:
        (left, right), (cut_left, cut_right) = self._sides, self._log_cuts
        low = level * (left + right) <= left
        outer = np.where(low, level, 1 - level) * (left + right)
        log_tail = np.logaddexp(np.log(outer), np.where(low, cut_left, cut_right))
        offset = self.inner.tail_offset(self._start, np.minimum(log_tail, 0)) * self.inner.scale
        x = np.clip(self.mode + np.where(low, -offset, offset), self.lower, self.upper)
        x = np.where(level == 0, self.lower, np.where(level == 1, self.upper, x))
        return np.where(self.inner.scale > 0, x, self.mode + 0 * level) + 0 * self.mode

    def smooth_surprise(self, y: Array) -> Array:
        inner, t = self.inner, self._standardised(y - self.mode)
        log_density = inner.log_hazard(self._start + t) + inner.log_tail(self._start, t)
        log_density = log_density - np.log((self._sides[0] + self._sides[1]) * inner.scale)
        return -with_point_masses(log_density, inner.scale, y - self.mode)

    def offset_moments(self) -> Pair:
        bounded = self.inner.bounded(self.lower, self.upper, truncated=True)
        return self.mode, distributions.moments(bounded)

    def closed_form(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        if call.clips:
            return [np.full((), np.nan)]
        bounded = self.inner.bounded(self.lower, self.upper, truncated=True)
        return [self.inner.compiled_crps(bounded, obs)]


class Truncated(BetweenBounds[Held]):
    """A `Normal` or `Logistic` forecast, given that it lies from `lower` to `upper`.

    The tails beyond the bounds are cut off, and the rest is scaled up to a probability of 1. This
    suits wind speed. The bounds are numbers, and None is no bound. Where the scale is 0, all the
    probability is at mu, or at the bound that is nearest to it.
    """

    KIND = "Truncated"
    _VIEW = TruncatedView


class CensoredView(BetweenBoundsView):
    COMPILED_CHANCES = True
    PIECES = 3

    def __init__(
        self, context: Context, inner: LocationScaleView, lower: float, upper: float
    ) -> None:
        super().__init__(context, inner, lower, upper)
        self.atoms = tuple(filter(math.isfinite, (lower, upper)))

    def chances(self, limits: Sequence[Limit], dtype: DTypeLike = np.float64) -> Array:
        moved = [
            limit._replace(threshold=self._uncensored(limit.threshold, limit.splits_above))
            for limit in map(self._on_atoms, limits)
        ]
        return self.inner.chances(moved, dtype)

    def _uncensored(self, y: Array, splits_above: bool) -> Array:
        """The threshold that parts the values in the same way before they are censored."""
        if splits_above:
            return np.where(y < self.lower, -np.inf, np.where(y >= self.upper, np.inf, y))
        return np.where(y <= self.lower, -np.inf, np.where(y > self.upper, np.inf, y))

    def cdf(self, y: Array) -> Array:
        return self.inner.cdf(self._uncensored(self.snapped(y), True))

    def below(self, y: Array) -> Array:
        return self.inner.below(self._uncensored(self.snapped(y), False))

    def above(self, y: Array) -> Array:
        return self.inner.above(self._uncensored(self.snapped(y), True))

    def quantile(self, level: Array | float) -> Array:
        return np.clip(self.inner.quantile(level), self.lower, self.upper)

    def smooth_surprise(self, y: Array) -> Array:
        return -with_point_masses(self.inner.log_density(y), self.inner.scale, y - self.mode)

    def log_density(self, y: Array) -> Array:
        found, y, inner = super().log_density(y), self.snapped(y), self.inner
        for bound, outward in ((self.lower, -1), (self.upper, 1)):
            if math.isfinite(bound) and (y == bound).any():
                z = outward * (bound - inner.mu) / inner.scale
                far = inner.log_tail(np.zeros(()), np.maximum(z, 0)) - math.log(2)
                mass = np.where(z > 0, far, np.log1p(-inner.standard_above(-z)))
                mass = with_point_masses(mass, inner.scale, bound - self.mode)
                found = np.where(y == bound, mass, found)
        return found

    def offset_moments(self) -> Pair:
        if len(self.atoms) == 2:
            return self._integrated_moments()
        bounded = self.inner.bounded(self.lower, self.upper)
        moments = distributions.moments(bounded)
        is_far = np.abs(self.mode - bounded.mu) > _CLOSED_FORM_SCALES * bounded.scale
        if bounded.standard == "normal" and is_far.any():
            moments = np.where(is_far, self._integrated_moments()[1], moments)
        return self.mode, moments

    def _integrated_moments(self) -> Pair:
        between = TruncatedView(self.inner.context, self.inner, self.lower, self.upper)
        mode, moments = between.offset_moments()
        moments = moments * between.kept_mass()
        for bound, beyond in ((self.lower, self.inner.cdf), (self.upper, self.inner.above)):
            if math.isfinite(bound):
                term = beyond(np.asarray(bound))
                for power in range(4):
                    term = term * (bound - mode)
                    moments[power] += term
        return mode, moments

    def closed_form(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        return [self.inner.censored_crps(call, obs, self.lower, self.upper)]


class Censored(BetweenBounds[Held]):
    """A `Normal` or `Logistic` forecast whose values are clipped to [`lower`, `upper`].

    The tails beyond the bounds become point masses on them, so `Censored(forecast, 0)` gives a dry
    day a probability. The bounds are numbers, and None is no bound. The log score of an observation
    on a bound is −log of that probability.
    """

    KIND = "Censored"
    _VIEW = CensoredView


class SquaredView(BoundedView):
    ROOTED = True
    PIECES = 4

    def __init__(self, context: Context, inner: BetweenBoundsView) -> None:
        self.inner, self.lower, self.upper = inner, inner.lower**2, inner.upper**2
        self.atoms = tuple(place**2 for place in inner.atoms)
        self._base = inner.inner

    def _root(self, y: Array) -> Array:
        """The root with y's sign. That of a bound or a point mass is exact."""
        root = np.copysign(np.sqrt(np.abs(self.snapped(y))), y)
        if self._base._has_masses:
            return np.where(y == self.inner.mode**2, self.inner.mode, root)
        return root

    def cdf(self, y: Array) -> Array:
        return self.inner.cdf(self._root(y))

    def below(self, y: Array) -> Array:
        return self.inner.below(self._root(y))

    def above(self, y: Array) -> Array:
        return self.inner.above(self._root(y))

    def quantile(self, level: Array | float) -> Array:
        return self.inner.quantile(level) ** 2

    def knots(self) -> Array:
        return self.inner.knots() ** 2

    def kinks(self) -> Array:
        return self.inner.kinks() ** 2

    def _log_stretch(self, root: Array) -> Array:
        """The logarithm of the square's derivative, or 0 for a point mass."""
        return np.where((self._base.scale > 0) & (root >= 0), np.log(2 * root), 0)

    def log_density(self, y: Array) -> Array:
        root = self._root(y)
        stretch = np.where(np.isin(self.snapped(y), self.atoms), 0, self._log_stretch(root))
        return self.inner.log_density(root) - stretch

    def smooth_surprise(self, y: Array) -> Array:
        root = self._root(y)
        return self.inner.smooth_surprise(root) + self._log_stretch(root)

    def landmarks(self, cutoff: Array) -> tuple[Array, Array, Array, Array]:
        """In the root u, the surprise's slope is convex below mu, so it has two zeros or none."""
        base, inner = self._base, self.inner

        def slope(u: Array) -> Array:
            return base.standard_slope((u - base.mu) / base.scale) / base.scale + 1 / u

        top = np.maximum(base.mu, 0)
        lowest = boundary(lambda u: slope(u * (1 + 1e-6)) < slope(u), 0 * top, top)
        turns = [boundary(lambda u: slope(u) < 0, lowest, end) for end in (0 * top, top)]
        trough, peak = (
            np.clip(np.where(slope(lowest) < 0, turn, 0), inner.lower, inner.upper)
            for turn in turns
        )
        start = np.where(base.scale > 0, inner.lower, inner.mode)
        trough, peak = np.maximum(trough, start), np.maximum(peak, start)
        near = np.minimum(inner.mode + base.scale, inner.upper)
        end = np.maximum(inner.landmarks(cutoff - self._log_stretch(near))[3], near)
        return start**2, trough**2, peak**2, end**2

    @cached_property
    def moments(self) -> Pair:
        """From X² = m² + 2 m T + T², with T the root's offset from a place m."""
        m, (first, second, third, fourth) = self.inner.offset_moments()
        variance = 4 * m * (m * (second - first**2) + third - first * second) + fourth - second**2
        return m * (m + 2 * first) + second, np.sqrt(np.maximum(variance, 0))


class SquaredCensoredView(SquaredView):
    """The square of a censored forecast, whose CRPS has a closed form."""

    CLOSED_FORMS = CensoredView.CLOSED_FORMS
    COMPILED = COMPILED_CHANCES = True

    def chances(self, limits: Sequence[Limit], dtype: DTypeLike = np.float64) -> Array:
        roots = [self._root(wide(self._on_atoms(limit).threshold)) for limit in limits]
        on_roots = [Limit(limit.comparison, y) for limit, y in zip(limits, roots, strict=True)]
        return self.inner.chances(on_roots, dtype)

    def closed_form(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        return [self._base.censored_crps(call, obs, self.inner.lower, self.inner.upper, power=2)]


class Squared(Wrapper[Held]):
    """The square of a forecast that is never negative: what a fit on square roots predicts.

    `forecast` is `Censored` or `Truncated` with a `lower` of 0 or more. Its parameters and bounds
    are on the scale of the roots. So are their units: "mm^(0.5)" makes a forecast in "mm".
    """

    KIND = "Squared"
    _VIEW = SquaredView

    def __init__(self, forecast: Forecast[Held]) -> None:
        if not isinstance(forecast, BetweenBounds):
            raise TypeError(
                f"Squared takes a forecast that is never negative, not a {type(forecast).__name__}:"
                " wrap a Normal or Logistic in Censored(forecast, 0) or Truncated(forecast, 0)"
            )
        if forecast.lower < 0:
            raise ValueError(
                f"Squared takes a forecast that is never negative, but lower is {forecast.lower}"
            )
        self._wrap(forecast)

    @classmethod
    def _view_around(cls, inner: Blueprint) -> type[View]:
        return SquaredCensoredView if inner.view_type is CensoredView else SquaredView

    def _quantity(self) -> xr.DataArray:
        roots = self.forecast._quantity()
        if (units := units_of(roots)) is None:
            return roots
        whole = re.fullmatch(r"\((.*)\)\^\(?0\.5\)?", units)
        return roots.assign_attrs(units=whole[1] if whole else raised(units, 2))
