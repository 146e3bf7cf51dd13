"""The mathematics of a forecast type, on plain arrays: the base of each type's view."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array, check_weights
from fastuq._base.parameters import Context, Parameter
from fastuq._engine.kernel_call import Part
from fastuq._scores.compute.limits import Limit
from fastuq._scores.rules import UNBOUNDED, Rule

FLOOR = 1e-5
"""The least scale that a conformity score divides by, in the forecast's units."""

# Twelve nodes integrate two of the cells between these levels to 1e-12, for normal and logistic
# shapes. The tails beyond them hold 1e-14.
_LOG_ODDS = np.array([1.5, 3.5, 6.5, 10.5, 16, 23, 32])
KNOT_LEVELS = 1 / (1 + np.exp(np.concatenate([_LOG_ODDS[::-1], [0], -_LOG_ODDS])))
STAND_INS = 64

Pair = tuple[Array, Array]
Setting = float | tuple[float, ...]


class VerbCall(NamedTuple):
    """What is asked of a forecast: one verb under one rule."""

    verb: str
    rule: Rule
    family: str
    """The rule's kernel family, such as "crps", whatever wraps it."""
    clips: bool
    """Whether the rule clips values to its bounds first."""
    bounds: tuple[Array | float, Array | float]
    """For a closed form, they may be arrays that broadcast with its observations."""
    joint: bool
    """Whether the rule takes the components as one vector."""
    bma: bool
    unbiased: bool
    vector: bool
    """Whether the caller named `vector_dims`."""

    @classmethod
    def of(
        cls, verb: str, rule: Rule, vector: bool, bma: bool = False, unbiased: bool = False
    ) -> VerbCall:
        bounds, joint = rule.bounds, vector and not rule.marginal
        clips = bounds != UNBOUNDED
        return cls(verb, rule, rule._base._family, clips, bounds, joint, bma, unbiased, vector)


class Settings(NamedTuple):
    """What a verb needs besides its arrays and its rule."""

    dtype: np.dtype[np.floating]
    """The result's dtype. Arithmetic is in float64 if this or any input but a weight is wider
    than float32."""
    vector: bool = False
    """Whether the caller named `vector_dims`."""
    nan_policy: str = "omit"
    threads: int | None = None
    gamma: Array | None = None
    """The rule's bandwidth, with point axes only. It broadcasts like the other arrays."""
    folds: int = 0
    """How many of the last point axes are in truth axes of the components, which no single stride
    covers. Results lack them."""


ClosedForm = Callable[[Any, VerbCall, Array | None, Array | None], Sequence[Array]]
"""(view, call, obs, gamma) to the verb's fields: one, or total, aleatoric and epistemic. Results at
invalid points are discarded. Where a result is NaN at a valid point, quadrature takes over."""


class View:
    """A block of forecasts of one type, as NumPy arrays.

    Conformal calibration, the diagnostics and the verbs never ask which type they have. They get a
    view from `Blueprint.view` and call the functions below. A type writes those that it has, and
    the others raise a TypeError. A distribution needs `moments`, `cdf` and `quantile`; with
    `log_density` it can be measured under every rule.

    A subclass's `__init__` takes the context, and then by name the type's parameters, its options,
    and `weights` if there are any. Members, mixture terms and classes lie on the last axis of
    these arrays. The other axes are points: they broadcast with each other and with the argument of
    each function. Results are float64, and NaN where a parameter is missing or invalid.
    """

    SAMPLED: ClassVar[bool] = False
    """Whether the distribution is a set of values, so that it has no density."""
    SECOND_ORDER: ClassVar[bool] = False
    """Whether it is a distribution over forecasts, which `decompose` takes without models."""
    ROOTED: ClassVar[bool] = False
    """Whether its functions are smooth in √x, and not in x, near 0."""
    CLOSED_FORMS: ClassVar[Mapping[tuple[str, str], ClosedForm]] = {}
    """By verb and kernel family. Each must heed `VerbCall.clips`. The rest is by quadrature."""
    COMPILED: ClassVar[bool] = False
    """Whether the closed forms take whole unchecked arrays, on the context's threads. A result
    is then not finite wherever an input is missing or invalid, and sets the tally's `undefined`."""
    COMPILED_CHANCES: ClassVar[bool] = False
    """Whether `chances` uses the context's threads, and needs little memory besides its result."""

    atoms: tuple[float, ...] = ()
    """The places at which every forecast of the block has a point mass."""
    kind = "forecast"
    """What messages call the forecast. `Blueprint.view` sets it."""

    @classmethod
    def prepared(
        cls, context: Context, parameters: tuple[Parameter, ...], arrays: Mapping[str, Array]
    ) -> dict[str, Array]:
        """The arrays as `__init__` is to get them: in float64, with NaN for invalid values."""
        checked = {p.name: context.checked(p, arrays[p.name]) for p in parameters}
        return {**arrays, **{name: wide(array) for name, array in checked.items()}}

    @classmethod
    def pieces(cls, members: int) -> int | None:
        """The length of the last axis that `level_set` adds, or None if it gives one interval."""
        return None

    @classmethod
    def domain(cls, parameter: Parameter, call: VerbCall) -> Parameter:
        """The parameter, with a narrower range if the verb and rule need one."""
        return parameter

    @classmethod
    def rows(
        cls,
        call: VerbCall,
        arrays: Sequence[Array],
        weights: Array | None,
        settings: Mapping[str, Setting],
    ) -> Part | None:
        """The forecast as samples or normal terms, if the C engine can answer `call` from those."""
        return None

    @classmethod
    def closed_form_ns(cls, call: VerbCall) -> float:
        """A rough cost of one point's closed form."""
        return 10.0 if cls.COMPILED else 100.0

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


class MembersView(View):
    """A view whose last axis holds members or terms. It checks their values itself, since one
    missing member is left out while one invalid member spoils its point."""

    @classmethod
    def prepared(
        cls, context: Context, parameters: tuple[Parameter, ...], arrays: Mapping[str, Array]
    ) -> dict[str, Array]:
        return dict(arrays)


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
