"""One call of a verb on plain arrays: its options, its arrays, and which of those go together."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._base.parameters import Context
from fastuq._engine.kernel_call import Part
from fastuq._scores.rules import UNBOUNDED, Rule

if TYPE_CHECKING:
    from fastuq._scores.compute.view import View
    from fastuq._scores.forecasts import Blueprint

_NAN_POLICIES = ("omit", "propagate", "raise")


class VerbCall(NamedTuple):
    """What is asked of a forecast: one verb under one rule."""

    verb: str
    rule: Rule
    vector: bool
    """Whether the caller named `vector_dims`."""
    nan_policy: str
    threads: int | None
    estimator: str = "pairwise"
    unbiased: bool = False
    field_bounds: Sequence[Array] = ()
    """A lower and an upper field, which stand for the rule's bounds."""

    @property
    def family(self) -> str:
        """The rule's kernel family, such as "crps", whatever wraps it."""
        return self.rule._family

    @property
    def clips(self) -> bool:
        """Whether values are clipped to `bounds` first."""
        return bool(self.field_bounds) or self.rule.bounds != UNBOUNDED

    @property
    def bounds(self) -> tuple[Array | float, Array | float]:
        lower, upper = self.field_bounds or self.rule.bounds
        return lower, upper

    @property
    def joint(self) -> bool:
        """Whether the rule takes the components as one vector."""
        return self.vector and not self.rule.marginal

    @property
    def bma(self) -> bool:
        return self.estimator == "bma"

    @property
    def field_count(self) -> int:
        """A decomposition has three: total, aleatoric and epistemic."""
        return 3 if self.verb == "decompose" else 1


class Distribution(NamedTuple):
    """A forecast's arrays, with the axes (*points, model, member, component)."""

    blueprint: Blueprint
    arrays: tuple[Array, ...]
    """One for each of the blueprint's parameters."""
    weights: Array | None = None
    """The members' weights. They have a component axis of length 1, and need not sum to 1."""

    def map(self, change: Callable[[Array], Array]) -> Distribution:
        """The same forecast with each array changed, the weights last."""
        arrays = tuple(map(change, self.arrays))
        weights = None if self.weights is None else change(self.weights)
        return Distribution(self.blueprint, arrays, weights)

    def view(self, context: Context) -> View:
        """The view, once each array has the member axis last and all others are points."""
        names = [parameter.name for parameter in self.blueprint.parameters]
        arrays = dict(zip(names, self.arrays, strict=True))
        if not self.blueprint.view_type.HAS_MEMBERS:
            arrays = {name: array[..., 0] for name, array in arrays.items()}
        elif self.weights is not None:
            arrays["weights"] = self.weights
        return self.blueprint.view(context, arrays)

    def rows(self, call: VerbCall) -> Part | None:
        """The samples or normal terms from which the C engine answers `call`, if it can."""
        return self.blueprint.view_type.rows(call, self)


class Inputs(NamedTuple):
    """The arrays of one call, or of a block of it. Each has the axes of a `Distribution`'s, with
    length 1 where it lacks one."""

    parts: Sequence[Distribution]
    """A forecast, that and the truth, or the models."""
    obs: Array | None
    weights: Array | None
    """The weights of the models of all parts."""
    gamma: Array | None
    single: bool
    """Whether the result is float32."""
    folds: int = 0
    """How many of the last point axes are further axes of the components, which no single stride
    covers. Results lack them."""
    extras: tuple[Array, ...] = ()
    """Fields of thresholds or levels. For a rule, the two bounds to which values are clipped."""

    @property
    def dtype(self) -> np.dtype[np.floating]:
        """The result's."""
        return np.dtype(np.float32 if self.single else np.float64)


def check_call(call: VerbCall, forecasts: Sequence[tuple[Blueprint, int, int]]) -> None:
    """Raise unless the call has a meaning for forecasts of so many models and members each."""
    rule = call.rule
    if call.verb == "decompose":
        _check_estimator(call, forecasts[0][0], sum([models for _, models, _ in forecasts]))
    if call.nan_policy not in _NAN_POLICIES:
        raise ValueError(f"nan_policy must be one of {_NAN_POLICIES}, not {call.nan_policy!r}")
    if not call.vector and (rule.marginal or rule._needs_vector):
        raise ValueError(f"the {rule.title} needs vector_dims: the dimensions of the components")
    for blueprint, _, members in forecasts:
        if not blueprint.view_type.SAMPLED:
            if not rule._takes_normals:
                raise ValueError(
                    f"the {rule.title} is defined for Samples only: draw samples from the "
                    "forecast, or use 'crps', 'energy', 'gaussian', 'squared_error' or 'log'"
                )
        elif rule._family == "log":
            raise ValueError(
                f"the log rule needs a density, and {blueprint.kind} have none: use 'crps' or "
                f"'gaussian', or {advice('fit a Normal or NormalMixture', 'run fastuq fit')}"
            )
        elif members == 1 and dict(blueprint.settings).get("fair"):
            cure = advice("pass fair=False", "give --no-fair")
            raise ValueError(f"the fair estimator needs two members, and there is one: {cure}")


def _check_estimator(call: VerbCall, first: Blueprint, models: int) -> None:
    if call.estimator not in ("pairwise", "bma"):
        raise ValueError(f"estimator must be 'pairwise' or 'bma', not {call.estimator!r}")
    if not isinstance(call.unbiased, bool | np.bool_):
        raise TypeError(f"unbiased must be True or False, not {call.unbiased!r}")
    if not call.unbiased:
        return
    if first.view_type.SECOND_ORDER:
        raise ValueError(f"a {first.kind} is decomposed exactly: pass unbiased=False")
    if models < 2:
        raise ValueError("unbiased=True needs two models, and there is one")
    if call.bma and call.family == "log":
        raise ValueError(
            "the log rule's BMA has no unbiased form: pass unbiased=False or estimator='pairwise'"
        )


def check_distinct(member: Hashable, model: Hashable, vector_dims: Sequence[Hashable]) -> None:
    """A dimension can hold members, models or components, but only one of them."""
    if model is not None and model == member:
        raise ValueError(
            f"dim={model!r} is the forecast's own member dimension; dim names the models, each of "
            "which has members. One ensemble alone has no epistemic part: see entropy"
        )
    if len(set(vector_dims)) < len(vector_dims) or member in vector_dims or model in vector_dims:
        raise ValueError(
            f"vector_dims={list(vector_dims)} must not repeat a dimension, or include the one "
            "that holds members or models"
        )


def no_joint_form(what: str) -> ValueError:
    """The error for a measure of vectors that only `Marginal` can give."""
    cure = advice("Marginal(rule)", "--marginal")
    return ValueError(
        f"{what} has no closed form: use {cure}, which sums the rule over the components"
    )
