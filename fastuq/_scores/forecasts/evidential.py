"""The output of evidential regression."""

from __future__ import annotations

import itertools
from functools import cached_property

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context, Parameter
from fastuq._labels.arguments import Held
from fastuq._scores.compute import evidential_measures
from fastuq._scores.compute.view import Pair, VerbCall, View, wide
from fastuq._scores.forecasts.forecast import Forecast


class EvidentialView(View):
    """The predictive distribution, Student's t with 2 alpha degrees of freedom."""

    SECOND_ORDER = True

    def __init__(self, context: Context, mu: Array, nu: Array, alpha: Array, beta: Array) -> None:
        self.context, self.nu, self.alpha, self.beta = context, nu, alpha, beta
        self.degrees, self.scale = 2 * alpha, np.sqrt(beta * (1 + nu) / (nu * alpha))
        self.mu = np.where(np.isnan(self.scale), np.nan, mu)

    @classmethod
    def domain(cls, parameter: Parameter, call: VerbCall) -> Parameter:
        """The rule's moments must exist."""
        if parameter.name != "alpha":
            return parameter
        exponent, estimator = call.rule._base._exponent, _estimator(call)
        least = evidential_measures.least_alpha(_family(call), exponent, call.verb, estimator)
        return parameter._replace(above=least)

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
        from scipy.special import stdtr

        return stdtr(self.degrees, (y - self.mu) / self.scale)

    def above(self, y: Array) -> Array:
        from scipy.special import stdtr

        return stdtr(self.degrees, (self.mu - y) / self.scale)

    def quantile(self, level: Array | float) -> Array:
        from scipy.special import stdtrit

        tail = np.minimum(level, 1 - level)
        distance = np.where(tail == 0, np.inf, -stdtrit(self.degrees, tail))
        return self.mu + np.sign(level - 0.5) * distance * self.scale

    def band(self, alpha: float) -> Pair:
        from scipy.special import stdtrit

        half = -stdtrit(self.degrees, alpha / 2) * self.scale
        return self.mu - half, self.mu + half

    def log_density(self, y: Array) -> Array:
        from scipy.special import betaln

        width = self.scale * np.sqrt(self.degrees)
        least = np.log(width) + betaln(0.5, self.degrees / 2)
        return -(least + (self.degrees + 1) / 2 * np.log1p(((y - self.mu) / width) ** 2))

    def level_set(self, cutoff: Array) -> Pair:
        excess = np.maximum(cutoff - self.surprise(self.mu), 0)
        half = self.scale * np.sqrt(self.degrees * np.expm1(2 * excess / (self.degrees + 1)))
        return self.mu - half, self.mu + half

    def stand_ins(self) -> tuple[Array, Array, Array]:
        return self.mu[..., None], self.scale[..., None], self.degrees[..., None]

    def _exact(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        """The closed forms of evidential_measures.py, which take valid points only."""
        given = (self.mu, self.nu, self.alpha, self.beta, obs, gamma)
        arrays = np.broadcast_arrays(*(wide(0 if array is None else array) for array in given))
        valid = np.isfinite(arrays).all(axis=0) & (self.nu > 0) & (self.beta > 0)
        valid &= self.alpha > self.domain(Parameter("alpha"), call).above
        *parameters, y, gamma = (array[valid] for array in arrays)
        forecast, family = evidential_measures.Evidential(*parameters), _family(call)
        exponent = call.rule._base._exponent
        if call.verb == "score":
            found = [evidential_measures.score(forecast, y, family, exponent=exponent, gamma=gamma)]
        elif call.verb == "entropy":
            found = [evidential_measures.entropy(forecast, family, exponent=exponent, gamma=gamma)]
        else:
            aleatoric, epistemic = evidential_measures.decompose(
                forecast, family, exponent=exponent, gamma=gamma, estimator=_estimator(call)
            )
            found = [aleatoric + epistemic, aleatoric, epistemic]
        fields = np.full((len(found), *valid.shape), np.nan)
        fields[:, valid] = found
        return list(fields)

    CLOSED_FORMS = dict.fromkeys(
        itertools.product(
            ("score", "entropy", "decompose"),
            ("crps", "energy", "gaussian", "squared_error", "log"),
        ),
        _exact,
    )


def _family(call: VerbCall) -> str:
    return "energy" if call.family == "crps" else call.family


def _estimator(call: VerbCall) -> str:
    return "bma" if call.bma else "pairwise"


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
