"""What Censored, Truncated and Squared share: each wraps another forecast, and has bounds."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._labels.arguments import Held
from fastuq._scores.compute.view import Pair, View
from fastuq._scores.forecasts.forecast import Forecast
from fastuq._scores.forecasts.location_scale import LocationScaleView

_HALVINGS = 64
_FARTHEST = 1e40
_ROUNDING = 4 * np.finfo(np.float64).eps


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
