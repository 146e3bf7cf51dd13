"""The output of evidential regression, and its exact measures.

The variance is InvGamma(alpha, beta) and the mean is N(mu, variance / nu). The predictive is
Student's t with 2 alpha degrees of freedom, whose density goes as (1 + r²)^(-alpha - 1/2) for
r = (y - mu) / width and width² = 2 beta (1 + 1/nu).
"""

from __future__ import annotations

import itertools
import math
from functools import cached_property, lru_cache

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context, Parameter
from fastuq._labels.arguments import Held
from fastuq._scores.compute.call import VerbCall
from fastuq._scores.compute.view import Pair, View, special, wide
from fastuq._scores.forecasts.forecast import Forecast

# From here up, 14 terms of the asymptotic series of a log gamma ratio are exact to rounding.
_SERIES_FROM = 12.0
_SERIES_TERMS = 14
_FAMILIES = ("crps", "energy", "gaussian", "squared_error", "log")


class EvidentialView(View):
    """The predictive distribution, Student's t with 2 alpha degrees of freedom."""

    SECOND_ORDER = True
    CLOSED_FORMS = tuple(itertools.product(("score", "entropy", "decompose"), _FAMILIES))

    def __init__(self, context: Context, mu: Array, nu: Array, alpha: Array, beta: Array) -> None:
        self.context, self.nu, self.alpha, self.beta = context, nu, alpha, beta
        self.degrees, self.scale = 2 * alpha, np.sqrt(beta * (1 + nu) / (nu * alpha))
        self.mu = np.where(np.isnan(self.scale), np.nan, mu)

    @classmethod
    def domain(cls, parameter: Parameter, call: VerbCall) -> Parameter:
        """The rule's moments must exist."""
        is_alpha = parameter.name == "alpha"
        return parameter._replace(above=_least_alpha(call)) if is_alpha else parameter

    @classmethod
    def closed_form_ns(cls, call: VerbCall) -> float:
        return 20_000.0 if call.family == "gaussian" else 1000.0

    @cached_property
    def moments(self) -> Pair:
        """They need a variance, so here an alpha of 1 or less counts as invalid."""
        alpha = self.context.checked(Parameter("alpha", above=1), self.alpha)
        return np.where(np.isnan(alpha), np.nan, self.mu), self.scale * np.sqrt(alpha / (alpha - 1))

    def expected_error(self) -> Pair:
        alpha = np.where(self.alpha > 1, self.alpha, np.nan)
        return np.where(self.alpha > 0.5, self.mu, np.nan), self.scale**2 * alpha / (alpha - 1)

    def cdf(self, y: Array) -> Array:
        return special().stdtr(self.degrees, (y - self.mu) / self.scale)

    def above(self, y: Array) -> Array:
        return special().stdtr(self.degrees, (self.mu - y) / self.scale)

    def quantile(self, level: Array | float) -> Array:
        tail = np.minimum(level, 1 - level)
        distance = np.where(tail == 0, np.inf, -special().stdtrit(self.degrees, tail))
        return self.mu + np.sign(level - 0.5) * distance * self.scale

    def band(self, alpha: float) -> Pair:
        half = -special().stdtrit(self.degrees, alpha / 2) * self.scale
        return self.mu - half, self.mu + half

    def log_density(self, y: Array) -> Array:
        width = self.scale * np.sqrt(self.degrees)
        least = np.log(width) + special().betaln(0.5, self.degrees / 2)
        return -(least + (self.degrees + 1) / 2 * np.log1p(((y - self.mu) / width) ** 2))

    def level_set(self, cutoff: Array) -> Pair:
        excess = np.maximum(cutoff - self.surprise(self.mu), 0)
        half = self.scale * np.sqrt(self.degrees * np.expm1(2 * excess / (self.degrees + 1)))
        return self.mu - half, self.mu + half

    def stand_ins(self) -> tuple[Array, Array, Array]:
        return self.mu[..., None], self.scale[..., None], self.degrees[..., None]

    def closed_form(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        given = (self.mu, self.nu, self.alpha, self.beta, obs, gamma)
        arrays = np.broadcast_arrays(*(wide(0 if array is None else array) for array in given))
        valid = np.isfinite(arrays).all(axis=0) & (self.nu > 0) & (self.beta > 0)
        valid &= self.alpha > _least_alpha(call)
        mu, nu, alpha, beta, y, gamma = (array[valid] for array in arrays)
        fields = np.full((call.field_count, *valid.shape), np.nan)
        if call.verb == "score":
            fields[:, valid] = _score(call, nu, alpha, beta, gamma, np.abs(y - mu))
        else:
            aleatoric, epistemic = _parts(call, nu, alpha, beta, gamma)
            fields[:, valid] = [aleatoric + epistemic, aleatoric, epistemic][: call.field_count]
        return list(fields)


class NormalInverseGamma(Forecast[Held]):
    """The output of evidential regression: σ² ~ InvGamma(alpha, beta), mean ~ N(mu, σ²/nu).

    It is already a distribution over normal distributions, so `decompose` takes no `dim`.
    """

    KIND = "NormalInverseGamma"
    PARAMETERS = (
        Parameter("mu", "quantity"),
        Parameter("nu", above=0),
        Parameter("alpha", above=0),
        Parameter("beta", above=0),
    )
    _VIEW = EvidentialView
    mu: Held
    nu: Held
    alpha: Held
    beta: Held

    def __init__(
        self, mu: Held | float, nu: Held | float, alpha: Held | float, beta: Held | float
    ) -> None:
        self._hold(mu, nu, alpha, beta)
        self._split()


def _is_pairwise(call: VerbCall) -> bool:
    """Otherwise the two parts add up to the entropy of the predictive."""
    return call.verb == "decompose" and not call.bma


def _least_alpha(call: VerbCall) -> float:
    """The alpha at or below which the result does not exist."""
    if call.family in ("crps", "energy"):
        return call.rule._exponent / 2
    if call.family == "squared_error":
        return 0.5 if call.verb == "score" else 1.0
    return 1.0 if call.family == "log" and _is_pairwise(call) else 0.0


def _score(
    call: VerbCall, nu: Array, alpha: Array, beta: Array, gamma: Array, error: Array
) -> Array:
    """The score of the predictive where |y − mu| is `error`. The arrays are 1-D and valid."""
    if call.family == "squared_error":
        return error**2
    width = np.sqrt(2 * beta) * np.sqrt(1 + 1 / nu)
    if call.family == "log":
        peak = np.log(width * np.sqrt(np.pi / alpha)) - _gamma_excess(alpha, 0.5)
        return peak + (alpha + 0.5) * _log1p_square(error / width)
    if call.family == "gaussian":
        from fastuq._engine.variance_quadrature import gaussian_distance

        distance = gaussian_distance(alpha, (width / gamma) ** 2, error / gamma)
    else:
        distance = _energy_distance(alpha, call.rule._exponent / 2, error, width)
    return distance - np.add(*_parts(call, nu, alpha, beta, gamma))


def _parts(call: VerbCall, nu: Array, alpha: Array, beta: Array, gamma: Array) -> Pair:
    """The aleatoric and epistemic parts."""
    if call.family == "log":
        return _log_parts(nu, alpha, beta, _is_pairwise(call))
    if call.family == "squared_error":
        aleatoric = beta / (alpha - 1)
        epistemic = aleatoric / nu
    elif call.family == "gaussian":
        from fastuq._engine.variance_quadrature import gaussian_halves

        aleatoric, total = gaussian_halves(alpha, 2 * (np.sqrt(beta) / gamma) ** 2, 1 + 1 / nu)
        epistemic = np.maximum(total - aleatoric, 0)  # Only rounding can make it negative.
    else:  # With q half the exponent, total / aleatoric is a ratio of gamma functions.
        q = call.rule._exponent / 2
        rest = alpha - q
        aleatoric = 0.5 * _central_moment(rest, q, 2 * np.sqrt(beta))
        log_ratio = q * np.log1p(1 / nu) + (_gamma_excess(2 * rest, q) - _gamma_excess(rest, q))
        epistemic = aleatoric * np.expm1(log_ratio)
    return aleatoric, 2 * epistemic if _is_pairwise(call) else epistemic


def _log_parts(nu: Array, alpha: Array, beta: Array, pairwise: bool) -> Pair:
    digamma = special().digamma(alpha)
    aleatoric = 0.5 * (math.log(2 * math.pi * math.e) + np.log(beta) - digamma)
    if pairwise:
        return aleatoric, 0.5 * (1 + (2 * alpha - 1) / nu) / (alpha - 1)
    # The t's entropy less the aleatoric part, with the terms of order 1 cancelled by hand.
    shape = 0.25 / alpha - _gamma_excess(alpha, 0.5) + (alpha + 0.5) * _half_excess_slope(alpha)
    return aleatoric, 0.5 * np.log1p(1 / nu) + shape + 0.5 * (digamma - np.log(alpha))


def _central_moment(rest: Array, q: float, width: Array) -> Array:
    """E|T|^(2q) for a centred Student t of this width, with alpha = rest + q."""
    normal = math.gamma(q + 0.5) / math.sqrt(math.pi)
    return normal * (width / np.sqrt(rest)) ** (2 * q) * np.exp(-_gamma_excess(rest, q))


def _energy_distance(alpha: Array, q: float, error: Array, width: Array) -> Array:
    """E|T - y|^(2q)."""
    rest, r = alpha - q, error / width
    central = _central_moment(rest, q, width)
    if q == 0.5:
        inside = 1 - 2 * special().stdtr(2 * alpha, -r * np.sqrt(2 * alpha))
        return error * inside + central * np.exp(-rest * _log1p_square(r))
    from fastuq._engine.variance_quadrature import student_moment

    ratio = student_moment(rest, q, r)
    return np.where(np.isinf(ratio), error ** (2 * q), central * ratio)


def _gamma_excess(x: Array, q: float) -> Array:
    """log(Γ(x + q) / (Γ(x) x^q)), which tends to 0 as x grows."""
    result = np.polyval(_excess_series(q), 1 / np.maximum(x, _SERIES_FROM))
    small = x < _SERIES_FROM
    result[small] = (
        special().gammaln(x[small] + q) - special().gammaln(x[small]) - q * np.log(x[small])
    )
    return result


def _half_excess_slope(x: Array) -> Array:
    """The derivative of `_gamma_excess(x, 0.5)`."""
    inverse = 1 / np.maximum(x, _SERIES_FROM)
    series = -(inverse**2) * np.polyval(np.polyder(_excess_series(0.5)), inverse)
    return np.where(
        x < _SERIES_FROM, special().digamma(x + 0.5) - special().digamma(x) - 0.5 / x, series
    )


@lru_cache(maxsize=16)
def _excess_series(q: float) -> Array:
    """Coefficients of powers of 1/x, highest first, from Bernoulli polynomials (DLMF 5.11.8)."""
    from fractions import Fraction

    bernoulli = [Fraction(1)]
    series = [0.0]
    for n in range(2, _SERIES_TERMS + 2):
        bernoulli.append(-sum(math.comb(n, k) * b for k, b in enumerate(bernoulli)) / Fraction(n))
        rise = sum(math.comb(n, k) * b * Fraction(q) ** (n - k) for k, b in enumerate(bernoulli))
        series.append((-1) ** n * float(rise) / (n * (n - 1)))
    return np.array(series[::-1])


def _log1p_square(r: Array) -> Array:
    """log(1 + r²) for r ≥ 0, without overflow."""
    return np.log1p(np.minimum(r, 1e100) ** 2) + 2 * np.log(np.maximum(r / 1e100, 1))
