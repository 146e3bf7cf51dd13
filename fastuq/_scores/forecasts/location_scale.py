"""Normal and logistic distributions: a symmetric standard shape, shifted and scaled."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context, Parameter
from fastuq._engine import distributions
from fastuq._engine.kernel_call import Part
from fastuq._labels.arguments import Held
from fastuq._scores.compute.call import Distribution, VerbCall
from fastuq._scores.compute.limits import Limit
from fastuq._scores.compute.view import FLOOR, KNOT_LEVELS, Pair, View, special, wide
from fastuq._scores.forecasts.forecast import Forecast


class LocationScaleView(View):
    """mu + scale × Z. A scale of 0 is a point mass. A subclass gives the functions of Z."""

    CLOSED_FORMS = (("score", "crps"), ("entropy", "crps"))
    COMPILED = COMPILED_CHANCES = True
    STANDARD: ClassVar[Literal["normal", "logistic"]]
    """The C engine's name for Z."""
    DEVIATION: ClassVar[float]
    """The standard deviation of Z."""

    @staticmethod
    def standard_above(z: Array) -> Array:
        """P(Z > z)."""
        raise NotImplementedError

    @staticmethod
    def standard_quantile(level: Array | float) -> Array:
        raise NotImplementedError

    @staticmethod
    def standard_surprise(z: Array) -> Array:
        """−log of the density."""
        raise NotImplementedError

    @staticmethod
    def standard_slope(z: Array) -> Array:
        """The derivative of the surprise."""
        raise NotImplementedError

    @staticmethod
    def standard_reach(rise: Array) -> Array:
        """The z ≥ 0 at which the surprise is greater than at 0 by `rise`."""
        raise NotImplementedError

    @staticmethod
    def log_tail(start: Array, t: Array) -> Array:
        """log P(Z > start + t | Z > start), for start, t ≥ 0, however far out `start` is."""
        raise NotImplementedError

    @staticmethod
    def tail_offset(start: Array, log_tail: Array) -> Array:
        """The t at which `log_tail` has that value."""
        raise NotImplementedError

    @staticmethod
    def log_hazard(z: Array) -> Array:
        """log of the density over P(Z > z), for z ≥ 0."""
        raise NotImplementedError

    @staticmethod
    def knot_offsets(start: Array) -> Array:
        """Offsets from `start`, both ways along a last axis, at which the density has fallen as it
        has at the quantiles `KNOT_LEVELS`."""
        raise NotImplementedError

    def __init__(self, context: Context, mu: Array, scale: Array) -> None:
        self.context, self._given = context, (mu, scale)

    @cached_property
    def scale(self) -> Array:
        return np.abs(wide(self._given[1]))  # A scale of −0 would turn the tails round.

    @cached_property
    def mu(self) -> Array:
        unknown = np.isnan(self.scale)
        return np.where(unknown, np.nan, wide(self._given[0]))

    @cached_property
    def _has_masses(self) -> bool:
        return not self._given[1].all()

    def bounded(self, lower: float, upper: float, truncated: bool = False) -> distributions.Bounded:
        """The forecast between two bounds, as the C engine takes it."""
        return distributions.Bounded(self.STANDARD, *self._given, lower, upper, truncated)

    @property
    def moments(self) -> Pair:
        return self.mu, self.DEVIATION * self.scale

    def _standardised(self, y: Array, at_mass: float) -> Array:
        z = (y - self.mu) / self.scale
        return np.where((self.scale == 0) & (y == self.mu), at_mass, z) if self._has_masses else z

    def cdf(self, y: Array) -> Array:
        return self.standard_above(-self._standardised(y, np.inf))

    def below(self, y: Array) -> Array:
        return self.standard_above(-self._standardised(y, -np.inf))

    def above(self, y: Array) -> Array:
        return self.standard_above(self._standardised(y, np.inf))

    def chances(self, limits: Sequence[Limit], dtype: DTypeLike = np.float64) -> Array:
        if any(limit.threshold.ndim for limit in limits):
            return super().chances(limits, dtype)
        found = distributions.tail_probabilities(
            self.bounded(-math.inf, math.inf),
            [float(limit.threshold) for limit in limits],
            [not limit.upward for limit in limits],
            dtype,
            self.context.threads,
        )
        for number, limit in enumerate(limits if self._has_masses else ()):
            found[number] = self._with_masses(found[number], limit)
        return found

    def _chance(self, limit: Limit) -> Array:
        found = super()._chance(limit)
        return self._with_masses(found, limit) if self._has_masses else found

    def _with_masses(self, chance: Array, limit: Limit) -> Array:
        mu, scale = self._given
        return np.where((scale == 0) & ~np.isnan(chance), limit.holds(mu), chance)

    def quantile(self, level: Array | float) -> Array:
        z = self.standard_quantile(level)
        if self._has_masses:
            z = np.where((self.scale == 0) & np.isinf(z), 0, z)
        return self.mu + z * self.scale

    def band(self, alpha: float) -> Pair:
        half = -self.standard_quantile(alpha / 2) * self.scale
        return self.mu - half, self.mu + half

    def log_density(self, y: Array) -> Array:
        smooth = -self.standard_surprise((y - self.mu) / self.scale) - np.log(self.scale)
        return with_point_masses(smooth, self.scale, y - self.mu) if self._has_masses else smooth

    def surprise(self, y: Array) -> Array:
        scale = np.maximum(self.scale, FLOOR)
        return self.standard_surprise((y - self.mu) / scale) + np.log(scale)

    def level_set(self, cutoff: Array) -> Pair:
        rise = np.maximum(cutoff - self.surprise(self.mu), 0)
        half = np.maximum(self.scale, FLOOR) * self.standard_reach(rise)
        return self.mu - half, self.mu + half

    def compiled_crps(self, bounded: distributions.Bounded, obs: Array | None) -> Array:
        """The closed form, with the note in the context that `COMPILED` promises."""
        field, finite = distributions.crps(bounded, obs, self.context.threads)
        self.context.tally.undefined |= not finite
        return field

    def censored_crps(
        self,
        call: VerbCall,
        obs: Array | None,
        lower: float = -math.inf,
        upper: float = math.inf,
        power: int = 1,
    ) -> Array:
        """The CRPS, or its entropy, when censored to these bounds, raised to the `power` of 1 or 2,
        and clipped to the call's bounds."""
        bounded = self.bounded(lower, upper)._replace(squared=power == 2)
        if not call.clips:
            return self.compiled_crps(bounded, obs)
        obs = None if obs is None else np.clip(wide(obs), *call.bounds)
        low, high = (np.clip(end**power, *call.bounds) ** (1 / power) for end in (lower, upper))
        if not np.ndim(low) and low <= high:
            return self.compiled_crps(bounded._replace(lower=float(low), upper=float(high)), obs)
        # The engine takes one pair of bounds, so each point is shifted and scaled to have those.
        # Where that cannot be done the result is NaN, and quadrature takes over.
        has_low, has_high = not np.isinf(low).all(), not np.isinf(high).all()
        if power == 2:
            origin, unit, ends = 0, np.maximum(low, np.nan if has_high else 1e-30), (1.0, math.inf)
        elif has_low and has_high:
            origin, unit, ends = low, high - low, (0.0, 1.0)
        else:
            origin, unit, ends = (low, 1, (0.0, math.inf)) if has_low else (high, 1, (-math.inf, 0))
        mu, scale = (self.mu - origin) / unit, self.scale / unit
        bounded = bounded._replace(mu=mu, scale=scale, lower=ends[0], upper=ends[1])
        obs = None if obs is None else (obs - origin) / unit**power
        return self.compiled_crps(bounded, obs) * unit**power

    def closed_form(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        return [self.censored_crps(call, obs)]


def with_point_masses(log_density: Array, scale: Array, distance: Array) -> Array:
    """Where the scale is 0, the logarithm of 1 at a `distance` of 0 and of 0 elsewhere."""
    at_mass = np.where(distance == 0, 0.0, -np.inf)
    return np.where((scale == 0) & ~np.isnan(distance), at_mass, log_density)


class NormalView(LocationScaleView):
    STANDARD = "normal"
    DEVIATION = 1.0

    @classmethod
    def rows(cls, call: VerbCall, forecast: Distribution) -> Part | None:
        """The C engine takes normal terms under every rule that does not clip them."""
        mu, sigma = forecast.arrays
        return None if call.clips else Part(mu, sigma, forecast.weights)

    @staticmethod
    def standard_above(z: Array) -> Array:
        return special().ndtr(-z)

    @staticmethod
    def standard_quantile(level: Array | float) -> Array:
        return special().ndtri(level)

    @staticmethod
    def standard_surprise(z: Array) -> Array:
        return 0.5 * z**2 + 0.5 * math.log(2 * math.pi)

    @staticmethod
    def standard_slope(z: Array) -> Array:
        return z

    @staticmethod
    def standard_reach(rise: Array) -> Array:
        return np.sqrt(2 * rise)

    @staticmethod
    def log_hazard(z: Array) -> Array:
        return -np.log(_mills_ratio(z))

    @staticmethod
    def log_tail(start: Array, t: Array) -> Array:
        return np.log(_mills_ratio(start + t) / _mills_ratio(start)) - t * (start + t / 2)

    @staticmethod
    def tail_offset(start: Array, log_tail: Array) -> Array:
        """Far out, the inverse CDF less `start` cancels, and Newton steps restore the digits."""
        t = np.maximum(-special().ndtri_exp(special().log_ndtr(-start) + log_tail) - start, 0)
        if (far := start > 10).any():
            t = np.where(far, -2 * log_tail / (np.sqrt(start**2 - 2 * log_tail) + start), t)
            for _ in range(3):
                step = (NormalView.log_tail(start, t) - log_tail) * _mills_ratio(start + t)
                t = np.where(far, t + step, t)
        return t

    @staticmethod
    def knot_offsets(start: Array) -> Array:
        z = NormalView.standard_quantile(KNOT_LEVELS)
        return np.where(z == 0, 0, z * np.abs(z) / (np.hypot(start, z) + start))

    def surprise(self, y: Array) -> Array:
        """In this very order of operations, so that scores tie with those in saved calibrations."""
        sigma = np.maximum(self.scale, FLOOR)
        return 0.5 * ((y - self.mu) / sigma) ** 2 + np.log(np.sqrt(2 * np.pi) * sigma)

    def stand_ins(self) -> tuple[Array, Array, Array]:
        return self.mu[..., None], self.scale[..., None], np.full((), np.inf)


def _mills_ratio(z: Array) -> Array:
    """P(Z > z) over the density."""
    return math.sqrt(math.pi / 2) * special().erfcx(z / math.sqrt(2))


class Normal(Forecast[Held]):
    """Normal distributions with mean `mu` and standard deviation `sigma`, which broadcast.

    A `sigma` of 0 is a point mass. A negative one gives NaN and a warning when it is used.
    """

    KIND = "Normal"
    PARAMETERS = (Parameter("mu", "quantity"), Parameter("sigma", "difference", least=0))
    _VIEW = NormalView
    mu: Held
    sigma: Held

    def __init__(self, mu: Held | float, sigma: Held | float) -> None:
        self._hold(mu, sigma)
        self._split()


class LogisticView(LocationScaleView):
    STANDARD = "logistic"
    DEVIATION = math.pi / math.sqrt(3)

    @staticmethod
    def standard_above(z: Array) -> Array:
        return 1 / (1 + np.exp(z))

    @staticmethod
    def standard_quantile(level: Array | float) -> Array:
        return np.log(level) - np.log1p(-level)

    @staticmethod
    def standard_surprise(z: Array) -> Array:
        return np.abs(z) + 2 * np.log1p(np.exp(-np.abs(z)))

    @staticmethod
    def standard_slope(z: Array) -> Array:
        return np.tanh(z / 2)

    @staticmethod
    def standard_reach(rise: Array) -> Array:
        return rise + 2 * np.log1p(np.sqrt(-np.expm1(-rise)))

    @staticmethod
    def log_tail(start: Array, t: Array) -> Array:
        return -t - np.log1p(np.expm1(-t) / (1 + np.exp(start)))

    @staticmethod
    def tail_offset(start: Array, log_tail: Array) -> Array:
        return np.log1p(-np.expm1(log_tail) * np.exp(-start)) - log_tail

    @staticmethod
    def log_hazard(z: Array) -> Array:
        return -np.log1p(np.exp(-z))

    @staticmethod
    def knot_offsets(start: Array) -> Array:
        return LogisticView.standard_quantile(KNOT_LEVELS)


class Logistic(Forecast[Held]):
    """Logistic distributions with mean `mu`, whose CDF is 1 / (1 + exp((mu − x) / scale)).

    The two arrays broadcast. The standard deviation is π/√3 times `scale`. A `scale` of 0 is a
    point mass. A negative one gives NaN and a warning when it is used.
    """

    KIND = "Logistic"
    PARAMETERS = (Parameter("mu", "quantity"), Parameter("scale", "difference", least=0))
    _VIEW = LogisticView
    mu: Held
    scale: Held

    def __init__(self, mu: Held | float, scale: Held | float) -> None:
        self._hold(mu, scale)
        self._split()
