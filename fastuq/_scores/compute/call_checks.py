"""Which rules, forecasts and options go together, and what to use where they do not."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._scores.compute.distribution import Distribution
from fastuq._scores.compute.quadrature import ROUTES
from fastuq._scores.compute.view import VerbCall
from fastuq._scores.rules import Rule

if TYPE_CHECKING:
    from fastuq._scores.forecasts import Blueprint

_NAN_POLICIES = ("omit", "propagate", "raise")


def check_call(call: VerbCall, forecasts: Sequence[tuple[Blueprint, int]], nan_policy: str) -> None:
    """Raise unless the call has a meaning. Each forecast comes with its number of members."""
    if nan_policy not in _NAN_POLICIES:
        raise ValueError(f"nan_policy must be one of {_NAN_POLICIES}, not {nan_policy!r}")
    rule = call.rule
    if not call.vector and (rule.marginal or rule._base._needs_vector):
        raise ValueError(f"the {rule.title} needs vector_dims: the dimensions of the components")
    for blueprint, members in forecasts:
        if blueprint.view_type.SAMPLED:
            _check_samples(blueprint, members, call)
        elif not rule._base._takes_normals:
            raise ValueError(
                f"the {rule.title} is defined for Samples only: draw samples from the forecast, "
                "or use 'crps', 'energy', 'gaussian', 'squared_error' or 'log'"
            )


def _use_marginal() -> str:
    return f"use {advice('Marginal(rule)', '--marginal')}, which sums the rule over the components"


def _check_samples(blueprint: Blueprint, members: int, call: VerbCall) -> None:
    if call.family == "log":
        raise ValueError(
            f"the log rule needs a density, and {blueprint.kind} have none: use 'crps' or "
            f"'gaussian', or {advice('fit a Normal or NormalMixture', 'run fastuq fit')}"
        )
    if members == 1 and dict(blueprint.settings).get("fair"):
        cure = advice("pass fair=False", "give --no-fair")
        raise ValueError(f"the fair estimator needs two members, and there is one: {cure}")


def check_normal_vectors(call: VerbCall, terms: int) -> None:
    """For a joint rule on normal mixtures of so many terms, which go to the C engine."""
    if call.family in ("crps", "energy"):
        raise ValueError(f"the joint energy score of normals has no closed form: {_use_marginal()}")
    if call.family == "log" and (call.bma or (terms > 1 and call.verb != "score")):
        raise ValueError(
            f"the log rule's entropy of a mixture of vectors has no closed form: {_use_marginal()}"
        )


def check_on_views(call: VerbCall, parts: Sequence[Distribution]) -> None:
    """For a call that the C engine cannot take, so that parametric.py computes it."""
    part = next(part for part in parts if part.rows(call) is None)
    kind, view_type, title = part.blueprint.kind, part.blueprint.view_type, call.rule.title
    closed = len(parts) == 1 and (call.verb, call.family) in view_type.CLOSED_FORMS
    for other in (each.blueprint for each in parts if each.blueprint.view_type.SECOND_ORDER):
        if call.verb == "divergence":
            raise ValueError(
                f"divergence does not take a {other.kind}, which is a distribution over "
                "forecasts: use score, entropy or decompose, or compare Normal forecasts"
            )
        if not closed or call.clips:
            raise ValueError(f"the {title} of a {kind} is not available: draw Samples from it")
    if not closed and call.family not in ROUTES:
        raise ValueError(
            f"the {title} of a {kind} is not available: use 'crps', 'gaussian', 'squared_error' "
            "or 'log', or draw samples from the forecast"
        )
    if call.joint and not _is_sum_over_components(call, parts):
        raise ValueError(f"the joint {title} of a {kind} has no closed form: {_use_marginal()}")


def _is_sum_over_components(call: VerbCall, parts: Sequence[Distribution]) -> bool:
    """Components are independent, unless they share members or a second-order forecast's draw."""
    if any(part.blueprint.has_members for part in parts):
        return False
    shared = parts[0].blueprint.view_type.SECOND_ORDER and call.verb != "decompose"
    return call.family == "squared_error" or (call.family == "log" and not (call.bma or shared))


def check_estimator(estimator: str, unbiased: bool, rule: Rule, models: int | str) -> None:
    """`models` is their number, or the name of a type that is second order by itself."""
    if estimator not in ("pairwise", "bma"):
        raise ValueError(f"estimator must be 'pairwise' or 'bma', not {estimator!r}")
    if not isinstance(unbiased, bool | np.bool_):
        raise TypeError(f"unbiased must be True or False, not {unbiased!r}")
    if not unbiased:
        return
    if isinstance(models, str):
        raise ValueError(f"a {models} is decomposed exactly: pass unbiased=False")
    if models < 2:
        raise ValueError("unbiased=True needs two models, and there is one")
    if estimator == "bma" and rule._base._family == "log":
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


def check_gamma(gamma: Array | None) -> None:
    if gamma is None:
        raise ValueError("the Gaussian kernel needs gamma: pass GaussianKernel(gamma)")
    if gamma.size and not 0 < gamma.min() <= gamma.max() < np.inf:
        raise ValueError("gamma must be positive and finite everywhere")
