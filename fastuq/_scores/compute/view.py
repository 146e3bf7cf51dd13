"""The mathematics of a forecast type, on plain arrays: the base of each type's view."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from types import ModuleType
from typing import ClassVar, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array, check_weights
from fastuq._base.parameters import Parameter
from fastuq._engine.kernel_call import Part
from fastuq._scores.compute.call import Distribution, VerbCall
from fastuq._scores.compute.limits import Limit

FLOOR = 1e-5
"""The least scale that a conformity score divides by, in the forecast's units."""

# Twelve nodes integrate two of the cells between these levels to 1e-12, for normal and logistic
# shapes. The tails beyond them hold 1e-14.
_LOG_ODDS = np.array([1.5, 3.5, 6.5, 10.5, 16, 23, 32])
KNOT_LEVELS = 1 / (1 + np.exp(np.concatenate([_LOG_ODDS[::-1], [0], -_LOG_ODDS])))
STAND_INS = 64

Pair = tuple[Array, Array]
Setting = float | tuple[float, ...]


class View:
    """A block of forecasts of one type, as NumPy arrays.

    Conformal calibration, the diagnostics and the verbs never ask which type they have. They get a
    view from `Blueprint.view` and call the functions below. A type writes those that it has, and
    the others raise a TypeError. A distribution needs `moments`, `cdf` and `quantile`; with
    `log_density` it can be measured under every rule.

    A subclass's `__init__` takes the context and the type's parameters, and then by name its
    settings and any `weights`. The parameters come in float64, with NaN for invalid values. Their
    axes are points: they broadcast with each other and with the argument of each function. Results
    are float64, and NaN where a parameter is missing or invalid.
    """

    HAS_MEMBERS: ClassVar[bool] = False
    """Whether the parameters have a last axis of members, terms or classes. They then come
    unchecked, since a missing member is left out while an invalid one spoils its point."""
    SAMPLED: ClassVar[bool] = False
    """Whether the distribution is a set of values, so that it has no density."""
    SECOND_ORDER: ClassVar[bool] = False
    """Whether it is a distribution over forecasts, which `decompose` takes without models."""
    ROOTED: ClassVar[bool] = False
    """Whether its functions are smooth in √x, and not in x, near 0."""
    CLOSED_FORMS: ClassVar[Collection[tuple[str, str]]] = ()
    """The verbs and kernel families that `closed_form` answers. The rest is by quadrature."""
    COMPILED: ClassVar[bool] = False
    """Whether `closed_form` takes whole unchecked arrays, also of float32, on the context's
    threads. It then sets the tally's `undefined` if any input is missing or invalid."""
    COMPILED_CHANCES: ClassVar[bool] = False
    """Whether `chances` uses the context's threads, and needs little memory besides its result."""

    weights: Array | None = None
    """Those of its members or terms, as given. The median heuristic draws `stand_ins` by them."""
    atoms: tuple[float, ...] = ()
    """The places at which every forecast of the block has a point mass."""
    kind = "forecast"
    """What messages call the forecast. `Blueprint.view` sets it."""

    @classmethod
    def pieces(cls, members: int) -> int | None:
        """The length of the last axis that `level_set` adds, or None if it gives one interval."""
        return None

    @classmethod
    def domain(cls, parameter: Parameter, call: VerbCall) -> Parameter:
        """The parameter, with any narrower range that the verb and rule need. Under the log rule a
        scale must be positive, as a point mass has no density."""
        needs_density = call.family == "log" and parameter.least == 0
        return parameter._replace(above=0) if needs_density else parameter

    @classmethod
    def rows(cls, call: VerbCall, forecast: Distribution) -> Part | None:
        """The forecast as samples or normal terms, if the C engine can answer `call` from those."""
        return None

    @classmethod
    def has_closed_form(cls, call: VerbCall) -> bool:
        return (call.verb, call.family) in cls.CLOSED_FORMS

    @classmethod
    def closed_form_ns(cls, call: VerbCall) -> float:
        """A rough cost of one point's closed form."""
        return 10.0 if cls.COMPILED else 100.0

    def closed_form(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        """The verb's fields, with values clipped if `call.clips`. Results at invalid points are
        discarded. Where one is NaN at a valid point, quadrature takes over."""
        self._lacks("closed form")

    @property
    def moments(self) -> Pair:
        """The mean and the standard deviation."""
        self._lacks("mean")

    def expected_error(self) -> Pair:
        """The mean, and its expected squared error if the forecast is calibrated."""
        mean, spread = self.moments
        return mean, spread**2

    def cdf(self, y: Array) -> Array:
        """P(X ≤ y)."""
        self._lacks("distribution function")

    def below(self, y: Array) -> Array:
        """P(X < y). A type with point masses writes its own."""
        return self.cdf(y)

    def above(self, y: Array) -> Array:
        """P(X > y). A type writes its own to keep small probabilities accurate."""
        return 1 - self.cdf(y)

    def chances(self, limits: Sequence[Limit], dtype: DTypeLike = np.float64) -> Array:
        """The probability of a value within each limit, as (limit, *points)."""
        return np.stack(np.broadcast_arrays(*map(self._chance, limits)), dtype=dtype)

    def _on_atoms(self, limit: Limit) -> Limit:
        for place in self.atoms:
            limit = limit.beside(np.asarray(place))
        return limit

    def _chance(self, limit: Limit) -> Array:
        y = wide(self._on_atoms(limit).threshold)
        if limit.comparison == ">=":  # As a sum, to keep small probabilities accurate.
            return np.minimum(self.above(y) + np.maximum(self.cdf(y) - self.below(y), 0), 1)
        return {">": self.above, "<": self.below, "<=": self.cdf}[limit.comparison](y)

    def pit(self, y: Array) -> Pair:
        """The ends of the range that the probability integral transform of y covers."""
        return self.below(y), self.cdf(y)

    def quantile(self, level: Array | float) -> Array:
        """The least x with P(X ≤ x) ≥ level."""
        self._lacks("quantiles")

    def quantiles(self, levels: Sequence[float]) -> Sequence[Array]:
        """`quantile` at each level."""
        return [self.quantile(level) for level in levels]

    def band(self, alpha: float) -> Pair:
        """The alpha/2 and 1 − alpha/2 quantiles."""
        lower, upper = self.quantiles((alpha / 2, 1 - alpha / 2))
        return lower, upper

    def log_density(self, y: Array) -> Array:
        """The logarithm of the density at y, or of the probability if y has a point mass."""
        self._lacks("density")

    def surprise(self, y: Array) -> Array:
        """The conformity score "density": −`log_density`, unless the type smooths or floors it."""
        return -self.log_density(y)

    def level_set(self, cutoff: Array) -> Pair:
        """The ends of the set on which the surprise is at most `cutoff`. See `pieces`."""
        self._lacks("sets of highest density")

    def knots(self) -> Array:
        """For quadrature: ascending places that trace the shape, as (*points, set, knot). A mixture
        has a set for each term."""
        return self._quantiles_last(KNOT_LEVELS)[..., None, :]

    def kinks(self) -> Array:
        """For quadrature: where the CDF or the density jumps, as (*points, kink); NaN for none."""
        return self._quantiles_last(np.array([0.0, 1.0]))

    def fair_excess(self) -> Array:
        """By what share a kernel entropy exceeds that of the distribution which `cdf` describes."""
        return np.zeros(())

    def measurable(self) -> Array:
        """False where there are values, but too few for an entropy."""
        return np.ones((), np.bool_)

    def stand_ins(self) -> tuple[Array, Array, Array]:
        """For the median heuristic to draw from: the centres, scales and degrees of freedom of
        Student t terms along a last axis. They weigh alike, or as the forecast's members do."""
        centres = self._quantiles_last((np.arange(STAND_INS) + 0.5) / STAND_INS)
        return centres, np.zeros(()), np.full((), np.inf)

    def _quantiles_last(self, levels: Array) -> Array:
        return np.stack(np.broadcast_arrays(*self.quantiles(levels.tolist())), axis=-1)

    def _lacks(self, what: str) -> NoReturn:
        raise TypeError(f"a {self.kind} has no {what}")


def special() -> ModuleType:
    """`scipy.special`, which is too slow to load with the package."""
    from scipy import special

    return special


def wide(values: Array | float) -> Array:
    """The values in float64."""
    return np.asarray(values, np.float64)


def sum_members(terms: Array) -> Array:
    """Sum the last axis in an order that the other axes cannot change."""
    return np.ascontiguousarray(terms).sum(-1)


def member_shares(weights: Array | None, present: Array) -> Array:
    """Weights that sum to 1 over the members present, and NaN where there is none."""
    if weights is not None:
        check_weights(weights)
    kept = np.where(present, 1.0 if weights is None else wide(weights), 0.0)
    return kept / sum_members(kept)[..., None]


def pick(values: Array, index: Array) -> Array:
    """One entry of the last axis at each point. The points of both arrays broadcast."""
    shape = np.broadcast_shapes(values.shape[:-1], np.shape(index))
    where = np.broadcast_to(index, shape).astype(np.intp)[..., None]
    values = np.broadcast_to(values, (*shape, values.shape[-1]))
    return np.take_along_axis(values, where, -1)[..., 0]
