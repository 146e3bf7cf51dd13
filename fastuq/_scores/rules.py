"""Scoring rules: their parameters, their names, and the engine's kernel family for each."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

RuleName = Literal["crps", "energy", "gaussian", "squared_error", "log"]
Threshold = ArrayLike | str
UNBOUNDED = (-math.inf, math.inf)
_OF_THE_INNER_RULE = (
    *("unit_power", "uses_bandwidth", "bandwidth", "marginal", "given_bounds"),
    *("_exponent", "_family", "_takes_normals", "_needs_vector"),
)


class Rule:
    """Base of the scoring rules. It is not meant to be subclassed outside this package."""

    unit_power: float | None = 0.0
    """Results have the forecast's units to this power; None if that is unknown."""
    uses_bandwidth = False
    bandwidth: ArrayLike | None = None
    """The Gaussian kernel's gamma, or None where the median heuristic is to supply it."""
    marginal = False
    """Whether the rule is summed over the components of a vector."""
    given_bounds: tuple[Threshold, Threshold] | None = None
    """The bounds of a `ThresholdWeighted` as the user gave them: see `place_bounds`."""
    _exponent = 0.0
    _family = ""  # The name under which csrc/kernels registers the rule.
    _takes_normals = True
    _needs_vector = False

    @property
    def name(self) -> str:
        """A short name, fit for attributes and variable names."""
        return self._family

    @property
    def title(self) -> str:
        """The name in running text."""
        return f"{self.name.replace('_', ' ')} score"

    def __repr__(self) -> str:
        """A rule without parameters is shown as the name by which users pass it."""
        return repr(self.name)

    def with_bounds(self, lower: Threshold, upper: Threshold) -> Rule:
        """The rule with these in place of its `given_bounds`."""
        return self

    def parameters(self) -> dict[str, float | str]:
        """The scalar parameters, for a result's attributes."""
        return {}

    @property
    def bounds(self) -> tuple[float, float]:
        """The range to which values are clipped first."""
        return UNBOUNDED

    @property
    def _base(self) -> Rule:
        """The rule inside any wrappers."""
        return self

    def _set(self, **attributes: object) -> None:
        """For a constructor, since rules are frozen."""
        for name, value in attributes.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class Energy(Rule):
    """The energy score, k(x, y) = ‖x − y‖^beta, with 0 < beta < 2.

    For one variable, `beta=1` gives the CRPS.
    """

    beta: float = 1.0
    name = "energy"

    def __post_init__(self) -> None:
        beta = _number(self.beta, "beta")
        self._set(
            beta=beta, unit_power=beta, _exponent=beta, _family="crps" if beta == 1 else "energy"
        )
        if not 0 < beta < 2:
            raise ValueError(
                f"beta must lie strictly between 0 and 2, not {self.beta}; "
                "rule='squared_error' is the limit at 2"
            )

    def parameters(self) -> dict[str, float | str]:
        return {"beta": self.beta}


@dataclass(frozen=True, repr=False)
class _Crps(Rule):
    _family, title, unit_power, _exponent = "crps", "continuous ranked probability score", 1.0, 1.0


class _SquaredError(Rule):
    _family, title, unit_power = "squared_error", "squared error", 2.0


class _Log(Rule):
    _family = "log"


@dataclass(frozen=True, eq=False)
class GaussianKernel(Rule):
    """The Gaussian kernel score, k(x, y) = 1 − exp(−‖x − y‖² / gamma²).

    The kernel is bounded, so one wild value changes the score little.

    `gamma`, in the forecast's units, is a positive number or an array that broadcasts with the
    result: one per point, or a sweep. None takes the median heuristic.
    """

    gamma: ArrayLike | None = None
    _family, title, uses_bandwidth = "gaussian", "Gaussian kernel score", True

    def __post_init__(self) -> None:
        given: object = self.gamma
        self._set(bandwidth=given)
        if type(given) not in (float, int):
            lazy = hasattr(given, "dims") or hasattr(given, "requires_grad")
            if self.gamma is None or lazy or np.ndim(self.gamma) > 0:
                return  # An array may be lazy, or on a GPU. The verbs check its values.
            given = np.asarray(given).item()
        gamma = _number(given, "gamma")
        self._set(gamma=gamma, bandwidth=gamma)
        if not 0 < gamma < math.inf:
            raise ValueError(f"gamma must be positive and finite, not {self.gamma}")


@dataclass(frozen=True)
class Variogram(Rule):
    """The variogram score: k(x, y) = Σ_ij (|x_i − x_j|^p − |y_i − y_j|^p)², over ordered pairs.

    It needs samples and `vector_dims`, and its cost is quadratic in the number of components.
    """

    p: float = 0.5
    _family = "variogram"
    _takes_normals = False
    _needs_vector = True

    def __post_init__(self) -> None:
        p = _number(self.p, "p")
        self._set(p=p, unit_power=2 * p, _exponent=p)
        if not 0 < self.p < math.inf:
            raise ValueError(f"p must be positive and finite, not {self.p}")

    def parameters(self) -> dict[str, float | str]:
        return {"p": self.p}


@dataclass(frozen=True)
class Kernel(Rule):
    """The kernel score of your own symmetric, distance-like `function(x, y)`, for samples.

    It takes two floats, or two 1-D float64 arrays with `vector_dims`, and Numba must be able to
    compile it. k(x, x)/2 and k(y, y)/2 are subtracted, so it need not vanish at x = y. It is
    compiled again if a global or enclosing variable that it reads has changed.
    """

    function: Callable[[Any, Any], float]
    _family, unit_power = "kernel", None
    _takes_normals = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function must be a function k(x, y), not {self.function!r}")

    def parameters(self) -> dict[str, float | str]:
        return {"function": getattr(self.function, "__name__", "function")}


@dataclass(frozen=True, init=False)
class _Wrapper(Rule):
    rule: Rule

    def __init__(self, rule: RuleName | Rule) -> None:
        self._set(rule=as_rule(rule))
        self._set(**{name: getattr(self.rule, name) for name in _OF_THE_INNER_RULE})

    @property
    def bounds(self) -> tuple[float, float]:
        return self.rule.bounds

    @property
    def _base(self) -> Rule:
        return self.rule._base

    def parameters(self) -> dict[str, float | str]:
        return self.rule.parameters()


class Marginal(_Wrapper):
    """The sum of a one-variable rule over the components in `vector_dims`.

    It judges each component alone, and so ignores how they vary together.
    """

    def __init__(self, rule: RuleName | Rule = "crps") -> None:
        super().__init__(rule)
        self._set(marginal=True)
        if self._needs_vector:
            raise ValueError(f"{self._base!r} compares components, so it has no Marginal form")

    @property
    def name(self) -> str:
        return f"marginal_{self.rule.name}"

    @property
    def title(self) -> str:
        return f"marginal {self.rule.title}"

    def with_bounds(self, lower: Threshold, upper: Threshold) -> Rule:
        return Marginal(self.rule.with_bounds(lower, upper))


@dataclass(frozen=True, init=False)
class ThresholdWeighted(_Wrapper):
    """A kernel rule on values clipped to [lower, upper], which weighs that range alone.

    `ThresholdWeighted("crps", lower=20)` is the threshold-weighted CRPS above 20. A bound is a
    number in the forecast's units, text with units such as "10mm", or a field that is matched as
    the thresholds of `probability` are. The score is NaN where a field is, and 0 where the range is
    empty. The kernels for GPUs and gradients take numbers only.
    """

    lower: Threshold
    upper: Threshold

    def __init__(
        self, rule: RuleName | Rule, lower: Threshold = -math.inf, upper: Threshold = math.inf
    ) -> None:
        super().__init__(rule)
        for name, bound in (("lower", lower), ("upper", upper)):
            is_field = hasattr(bound, "dims") or len(getattr(bound, "shape", ())) > 0
            self._set(
                **{name: bound if is_field or isinstance(bound, str) else _number(bound, name)}
            )
        self._set(given_bounds=(self.lower, self.upper))
        if self.rule.given_bounds is not None and not self._has_numbers:
            raise TypeError("give bounds with units, or fields, to a single ThresholdWeighted")
        if self._has_numbers and not self.bounds[0] < self.bounds[1]:
            raise ValueError(f"lower must be below upper, but they are {lower!r} and {upper!r}")
        if self._family == "log":
            raise ValueError("ThresholdWeighted needs a kernel rule such as 'crps', not 'log'")

    @property
    def name(self) -> str:
        return f"threshold_weighted_{self.rule.name}"

    @property
    def title(self) -> str:
        return f"threshold-weighted {self.rule.title}"

    @property
    def _has_numbers(self) -> bool:
        return type(self.lower) is float and type(self.upper) is float

    @property
    def bounds(self) -> tuple[float, float]:
        if not (isinstance(self.lower, float) and isinstance(self.upper, float)):
            raise TypeError("this call takes only plain numbers as the bounds of ThresholdWeighted")
        lower, upper = self.rule.bounds
        return (max(lower, self.lower), min(upper, self.upper))

    def with_bounds(self, lower: Threshold, upper: Threshold) -> Rule:
        return ThresholdWeighted(self.rule, lower, upper)

    def parameters(self) -> dict[str, float | str]:
        bounds = self.bounds if self._has_numbers else (self.lower, self.upper)
        shown = (bound if isinstance(bound, float | str) else "varies" for bound in bounds)
        return self.rule.parameters() | dict(zip(("lower", "upper"), shown, strict=True))


def _number(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


_NAMED: dict[str, Rule] = {
    "crps": _Crps(),
    "energy": Energy(),
    "gaussian": GaussianKernel(),
    "squared_error": _SquaredError(),
    "log": _Log(),
}
RULE_NAMES = tuple(_NAMED)


def as_rule(rule: str | Rule) -> Rule:
    """The rule that a name or a rule object stands for."""
    if isinstance(rule, Rule):
        return rule
    if isinstance(rule, str) and rule in _NAMED:
        return _NAMED[rule]
    names = ", ".join(map(repr, _NAMED))
    if isinstance(rule, str):
        raise ValueError(f"unknown rule {rule!r}: use one of {names}, or a rule object")
    raise TypeError(
        f"rule must be one of {names}, or an object such as Energy(0.5), not {rule!r}; "
        "wrap a function of your own in Kernel(function)"
    )
