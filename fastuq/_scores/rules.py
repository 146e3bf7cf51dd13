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


class Rule:
    """Base of the scoring rules. It is not meant to be subclassed outside this package."""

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

    @property
    def unit_power(self) -> float | None:
        """Results have the forecast's units to this power; None if that is unknown."""
        return 0.0

    @property
    def uses_bandwidth(self) -> bool:
        return False

    @property
    def bandwidth(self) -> ArrayLike | None:
        """The Gaussian kernel's gamma, or None where the median heuristic is to supply it."""
        return None

    @property
    def bounds(self) -> tuple[float, float]:
        """The range to which values are clipped first."""
        return UNBOUNDED

    @property
    def given_bounds(self) -> tuple[Threshold, Threshold] | None:
        """The bounds of a `ThresholdWeighted` as the user gave them: see `place_bounds`."""
        return None

    def with_bounds(self, lower: Threshold, upper: Threshold) -> Rule:
        """The rule with these in place of its `given_bounds`."""
        return self

    @property
    def marginal(self) -> bool:
        """Whether the rule is summed over the components of a vector."""
        return False

    def parameters(self) -> dict[str, float | str]:
        """The scalar parameters, for a result's attributes."""
        return {}

    @property
    def _base(self) -> Rule:
        """The rule inside any wrappers."""
        return self

    @property
    def _exponent(self) -> float:
        return 0.0


@dataclass(frozen=True)
class Energy(Rule):
    """The energy score, k(x, y) = ‖x − y‖^beta, 0 < beta < 2. One variable at 1 is the CRPS."""

    beta: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "beta", _number(self.beta, "beta"))
        if not 0 < self.beta < 2:
            raise ValueError(
                f"beta must lie strictly between 0 and 2, not {self.beta}; "
                "rule='squared_error' is the limit at 2"
            )

    @property
    def _family(self) -> str:  # type: ignore[override]
        return "crps" if self.beta == 1 else "energy"

    @property
    def name(self) -> str:
        return "energy"

    @property
    def unit_power(self) -> float:
        return self.beta

    @property
    def _exponent(self) -> float:
        return self.beta

    def parameters(self) -> dict[str, float | str]:
        return {"beta": self.beta}


class _Crps(Energy):
    @property
    def name(self) -> str:
        return "crps"

    @property
    def title(self) -> str:
        return "continuous ranked probability score"

    def parameters(self) -> dict[str, float | str]:
        return {}

    def __repr__(self) -> str:
        return "'crps'"


@dataclass(frozen=True, eq=False)
class GaussianKernel(Rule):
    """The Gaussian kernel score, k(x, y) = 1 − exp(−‖x − y‖² / gamma²). It is bounded, so robust.

    `gamma`, in the forecast's units, is a positive number or an array that broadcasts with the
    result: one per point, or a sweep. None takes the median heuristic.
    """

    gamma: ArrayLike | None = None
    _family = "gaussian"

    def __post_init__(self) -> None:
        given: object = self.gamma
        if type(given) not in (float, int):
            lazy = hasattr(given, "dims") or hasattr(given, "requires_grad")
            if self.gamma is None or lazy or np.ndim(self.gamma) > 0:
                return  # An array may be lazy, or on a GPU. The verbs check its values.
            given = np.asarray(given).item()
        gamma = _number(given, "gamma")
        object.__setattr__(self, "gamma", gamma)
        if not 0 < gamma < math.inf:
            raise ValueError(f"gamma must be positive and finite, not {self.gamma}")

    @property
    def title(self) -> str:
        return "Gaussian kernel score"

    @property
    def uses_bandwidth(self) -> bool:
        return True

    @property
    def bandwidth(self) -> ArrayLike | None:
        return self.gamma


class _SquaredError(Rule):
    _family = "squared_error"

    @property
    def title(self) -> str:
        return "squared error"

    @property
    def unit_power(self) -> float:
        return 2.0

    def __repr__(self) -> str:
        return "'squared_error'"


class _Log(Rule):
    _family = "log"

    def __repr__(self) -> str:
        return "'log'"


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
        object.__setattr__(self, "p", _number(self.p, "p"))
        if not 0 < self.p < math.inf:
            raise ValueError(f"p must be positive and finite, not {self.p}")

    @property
    def unit_power(self) -> float:
        return 2 * self.p

    @property
    def _exponent(self) -> float:
        return self.p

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
    _family = "kernel"
    _takes_normals = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function must be a function k(x, y), not {self.function!r}")

    @property
    def unit_power(self) -> None:
        return None

    def parameters(self) -> dict[str, float | str]:
        return {"function": getattr(self.function, "__name__", "function")}


@dataclass(frozen=True, init=False)
class _Wrapper(Rule):
    rule: Rule

    def __init__(self, rule: RuleName | Rule) -> None:
        object.__setattr__(self, "rule", as_rule(rule))

    @property
    def unit_power(self) -> float | None:
        return self.rule.unit_power

    @property
    def uses_bandwidth(self) -> bool:
        return self.rule.uses_bandwidth

    @property
    def bandwidth(self) -> ArrayLike | None:
        return self.rule.bandwidth

    @property
    def bounds(self) -> tuple[float, float]:
        return self.rule.bounds

    @property
    def marginal(self) -> bool:
        return self.rule.marginal

    @property
    def _base(self) -> Rule:
        return self.rule._base

    @property
    def _takes_normals(self) -> bool:  # type: ignore[override]
        return self.rule._takes_normals

    def parameters(self) -> dict[str, float | str]:
        return self.rule.parameters()


class Marginal(_Wrapper):
    """The sum of a one-variable rule over the components in `vector_dims`: blind to dependence."""

    def __init__(self, rule: RuleName | Rule = "crps") -> None:
        super().__init__(rule)
        if self._base._needs_vector:
            raise ValueError(f"{self._base!r} compares components, so it has no Marginal form")

    @property
    def name(self) -> str:
        return f"marginal_{self.rule.name}"

    @property
    def title(self) -> str:
        return f"marginal {self.rule.title}"

    @property
    def marginal(self) -> bool:
        return True

    @property
    def given_bounds(self) -> tuple[Threshold, Threshold] | None:
        return self.rule.given_bounds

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
            is_other = isinstance(bound, str) or hasattr(bound, "dims") or getattr(bound, "ndim", 0)
            object.__setattr__(self, name, bound if is_other else _number(bound, name))
        if self.rule.given_bounds is not None and not self._has_numbers:
            raise TypeError("give bounds with units, or fields, to a single ThresholdWeighted")
        if self._has_numbers and not self.bounds[0] < self.bounds[1]:
            raise ValueError(f"lower must be below upper, but they are {lower} and {upper}")
        if self._base._family == "log":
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

    @property
    def given_bounds(self) -> tuple[Threshold, Threshold]:
        return self.lower, self.upper

    def with_bounds(self, lower: Threshold, upper: Threshold) -> Rule:
        return ThresholdWeighted(self.rule, lower, upper)

    def parameters(self) -> dict[str, float | str]:
        bounds = self.bounds if self._has_numbers else self.given_bounds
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
