"""What the scores need to know of each forecast type, on plain arrays.

Members, mixture terms and classes lie on the last axis. The other axes are points, and broadcast.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from fastuq._core import report
from fastuq._core.arrays import Array
from fastuq._core.checks import check_weights
from fastuq._engine import level_sets
from fastuq._engine.mixture import mixture_cutoff
from fastuq._engine.moments import sample_moments

FLOOR = 1e-5
"""The least scale that a score divides by, in the forecast's units."""

Pair = tuple[Array, Array]


@dataclass
class Context:
    """The thread count of one piece of work, and the invalid values that it has met."""

    threads: int | None
    tally: report.Tally

    def invalid(self, name: str, bad: Array) -> Array:
        """Count the entries that `bad` marks, and return it."""
        self.tally.invalid[name] += int(np.count_nonzero(bad))
        return bad

    def finite(self, name: str, values: Array, least: float | None = None) -> Array:
        """The values as floats, with NaN for the infinite ones and those below `least`."""
        values = np.asarray(values)
        if values.dtype != np.float32:
            values = values.astype(np.float64, copy=False)
        bad = np.isinf(values) if least is None else np.isinf(values) | (values < least)
        return np.where(self.invalid(name, bad), np.nan, values) if bad.any() else values

    def wide(self, name: str, values: Array, least: float | None = None) -> Array:
        """`finite`, in float64."""
        return self.finite(name, values, least).astype(np.float64, copy=False)


class View:
    """A block of forecasts."""

    moments: Pair
    """The mean and the standard deviation."""

    def band(self, alpha: float) -> Pair:
        """The alpha/2 and 1 − alpha/2 quantiles."""
        raise NotImplementedError

    def surprise(self, y: Array) -> Array:
        """−log of the density at y."""
        raise NotImplementedError

    def level_set(self, cutoff: Array) -> Pair:
        """The ends of the set on which the surprise is at most `cutoff`."""
        raise NotImplementedError


class PointView(View):
    def __init__(self, context: Context, values: Array) -> None:
        mean = context.wide("forecast", values)
        self.moments = mean, np.broadcast_to(0.0, mean.shape)


class NormalView(View):
    def __init__(self, context: Context, mu: Array, sigma: Array) -> None:
        mu, sigma = context.wide("mu", mu), context.wide("sigma", sigma, least=0)
        self.moments = np.where(np.isnan(sigma), np.nan, mu), sigma

    def band(self, alpha: float) -> Pair:
        mu, sigma = self.moments
        half = -special.ndtri(alpha / 2) * sigma
        return mu - half, mu + half

    def surprise(self, y: Array) -> Array:
        sigma = np.maximum(self.moments[1], FLOOR)
        return 0.5 * ((y - self.moments[0]) / sigma) ** 2 + np.log(np.sqrt(2 * np.pi) * sigma)

    def level_set(self, cutoff: Array) -> Pair:
        mu, sigma = self.moments[0], np.maximum(self.moments[1], FLOOR)
        half = sigma * np.sqrt(2 * np.maximum(cutoff - self.surprise(mu), 0))
        return mu - half, mu + half


class EvidentialView(View):
    """The predictive distribution, Student's t with 2 alpha degrees of freedom."""

    def __init__(self, context: Context, mu: Array, nu: Array, alpha: Array, beta: Array) -> None:
        tiny = float(np.finfo(np.float32).tiny)
        nu, beta = context.wide("nu", nu, tiny), context.wide("beta", beta, tiny)
        alpha = context.wide("alpha", np.asarray(alpha, np.float64), np.nextafter(1.0, 2.0))
        self.degrees, self.scale = 2 * alpha, np.sqrt(beta * (1 + nu) / (nu * alpha))
        self.mu = np.where(np.isnan(self.scale), np.nan, context.wide("mu", mu))
        self.moments = self.mu, self.scale * np.sqrt(alpha / (alpha - 1))

    def band(self, alpha: float) -> Pair:
        half = -special.stdtrit(self.degrees, alpha / 2) * self.scale
        return self.mu - half, self.mu + half

    def surprise(self, y: Array) -> Array:
        width = self.scale * np.sqrt(self.degrees)
        least = np.log(width) + special.betaln(0.5, self.degrees / 2)
        return least + (self.degrees + 1) / 2 * np.log1p(((y - self.mu) / width) ** 2)

    def level_set(self, cutoff: Array) -> Pair:
        excess = np.maximum(cutoff - self.surprise(self.mu), 0)
        half = self.scale * np.sqrt(self.degrees * np.expm1(2 * excess / (self.degrees + 1)))
        return self.mu - half, self.mu + half


class _SmoothView(View):
    """A forecast whose density is a normal mixture."""

    context: Context

    def terms(self) -> tuple[Array, Array, Array]:
        raise NotImplementedError

    def surprise(self, y: Array) -> Array:
        return level_sets.surprise(*self.terms(), y, self.context.threads)

    def level_set(self, cutoff: Array) -> Pair:
        return level_sets.level_sets(*self.terms(), cutoff, self.context.threads)


class MixtureView(_SmoothView):
    def __init__(
        self, context: Context, mu: Array, sigma: Array, weights: Array | None = None
    ) -> None:
        mu, sigma = np.broadcast_arrays(np.asarray(mu, np.float64), np.asarray(sigma, np.float64))
        bad = context.invalid("mu", np.isinf(mu))
        bad = bad | context.invalid("sigma", np.isinf(sigma) | (sigma < 0))
        present = ~(np.isnan(mu) | np.isnan(sigma) | bad.any(-1, keepdims=True))
        self.context, self.shares = context, _shares(weights, present)
        self.mu, self.sigma = np.where(present, mu, 0), np.where(present, sigma, 0)
        mean = _sum(self.shares * self.mu)
        second = self.sigma**2 + (self.mu - mean[..., None]) ** 2
        self.moments = mean, np.sqrt(_sum(self.shares * second))

    def terms(self) -> tuple[Array, Array, Array]:
        return self.mu, np.maximum(self.sigma, FLOOR), self.shares

    def band(self, alpha: float) -> Pair:
        terms, z = (self.mu, self.sigma, self.shares), special.ndtri(alpha / 2)
        return mixture_cutoff(*terms, z), mixture_cutoff(*terms, -z)


class SamplesView(_SmoothView):
    def __init__(
        self, context: Context, values: Array, weights: Array | None = None, fair: float = 1.0
    ) -> None:
        self.context, self.values, self.weights = context, values, weights
        if weights is None:
            mean, spread, infinite = sample_moments(values, fair, context.threads)
            context.tally.invalid["values"] += infinite
        else:
            context.invalid("values", np.isinf(values))
            x, shares = self._weighted
            mean, overlap = _sum(shares * x), _sum(shares**2)
            factor = 1 + fair * np.where(overlap < 1, overlap / (1 - overlap), 0)
            spread = np.sqrt(factor * _sum(shares * (x - mean[..., None]) ** 2))
        self.moments = mean, spread

    @cached_property
    def _weighted(self) -> Pair:
        """The members, 0 where missing, and their shares."""
        present = np.isfinite(self.values) & ~np.isinf(self.values).any(-1, keepdims=True)
        x = np.where(present, self.values, 0).astype(np.float64)
        return x, _shares(self.weights, present)

    def terms(self) -> tuple[Array, Array, Array]:
        """A Gaussian kernel estimate with Silverman's bandwidth, 1.06 s n^(−1/5)."""
        x, shares = self._weighted
        bandwidth = 1.06 * self.moments[1] * _sum(shares**2) ** 0.2
        return x, np.maximum(bandwidth, FLOOR)[..., None], shares

    def band(self, alpha: float) -> Pair:
        if self.weights is None:
            ordered = np.sort(self.values, axis=-1)
            last = np.maximum(np.count_nonzero(ordered == ordered, axis=-1) - 1, 0)
            places = [last * level for level in (alpha / 2, 1 - alpha / 2)]
        else:
            ordered, places = _weighted_places(*self._weighted, (alpha / 2, 1 - alpha / 2))
        unknown = np.isnan(self.moments[0])
        lower, upper = (np.where(unknown, np.nan, _interpolate(ordered, at)) for at in places)
        return lower, upper


class BandView(View):
    """Quantile forecasts. `members` has a last axis even where there is no ensemble of them."""

    def __init__(
        self,
        context: Context,
        lower: Array,
        upper: Array,
        center_lower: Array | None = None,
        center_upper: Array | None = None,
    ) -> None:
        lower, upper = self.members = tuple(np.broadcast_arrays(lower, upper))
        low, low_spread, infinite = sample_moments(lower, 1.0, context.threads)
        context.tally.invalid["lower"] += infinite
        high, high_spread, infinite = sample_moments(upper, 1.0, context.threads)
        context.tally.invalid["upper"] += infinite
        self.spreads = low_spread, high_spread
        if center_lower is not None and center_upper is not None:
            low = context.wide("center.lower", center_lower)
            high = context.wide("center.upper", center_upper)
        self.center = low, high
        self.moments = (low + high) / 2, np.abs(high - low) / 2

    def band(self, alpha: float) -> Pair:
        return self.center


class ClassView(View):
    """Class probabilities. Their "moments" are the top probability and the entropy."""

    def __init__(
        self, context: Context, probabilities: Array, posterior: Array | None = None
    ) -> None:
        self.probabilities = _normalised(context, "probabilities", probabilities)
        self.masses = None if posterior is None else _normalised(context, "posterior", posterior)
        ordered = np.sort(self.probabilities, axis=-1)
        self.moments = ordered[..., -1], _sum(special.entr(ordered))


def _normalised(context: Context, name: str, probabilities: Array) -> Array:
    p = context.wide(name, probabilities, least=0)
    total = _sum(np.sort(p, axis=-1))[..., None]
    return p / np.where(context.invalid(name, total == 0), np.nan, total)


def _sum(terms: Array) -> Array:
    """Sum the last axis in an order that the other axes cannot change."""
    return np.ascontiguousarray(terms).sum(-1)


def _shares(weights: Array | None, present: Array) -> Array:
    """Weights that sum to 1 over the terms present, and NaN where there is none."""
    if weights is not None:
        check_weights(weights)
    kept = np.where(present, 1.0 if weights is None else weights.astype(np.float64), 0.0)
    return kept / _sum(kept)[..., None]


def _weighted_places(x: Array, shares: Array, levels: tuple[float, ...]) -> tuple[Array, list]:
    """Sorted members, and each level's fractional index among them.

    A member sits at the middle of its share, and the first and last are stretched to 0 and 1.
    With equal shares that is the usual linear interpolation.
    """
    x = np.where(shares > 0, x, np.nan)
    order = np.argsort(x, axis=-1, kind="stable")
    ordered, shares = np.take_along_axis(x, order, -1), np.take_along_axis(shares, order, -1)
    middles = np.cumsum(shares, -1) - shares / 2
    last = np.maximum(np.count_nonzero(shares > 0, axis=-1) - 1, 0)
    places = []
    for level in levels:
        target = (1 - level) * middles[..., 0] + level * pick(middles, last)
        below = np.clip(np.count_nonzero(middles <= target[..., None], axis=-1) - 1, 0, last)
        start, stop = pick(middles, below), pick(middles, np.minimum(below + 1, last))
        places.append(below + np.where(stop > start, (target - start) / (stop - start), 0))
    return ordered, places


def _interpolate(ordered: Array, place: Array) -> Array:
    below = np.floor(place)
    low, high = (pick(ordered, at).astype(np.float64) for at in (below, np.ceil(place)))
    return low + (place - below) * (high - low)


def pick(values: Array, index: Array) -> Array:
    """One entry of the last axis at each point. The points of both arrays broadcast."""
    shape = np.broadcast_shapes(values.shape[:-1], np.shape(index))
    where = np.broadcast_to(index, shape).astype(np.intp)[..., None]
    values = np.broadcast_to(values, (*shape, values.shape[-1]))
    return np.take_along_axis(values, where, -1)[..., 0]
