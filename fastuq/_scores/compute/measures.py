"""The four verbs on plain arrays, in the layout that arrays.py describes.

A call goes to the C engine if all its forecasts are samples or normal terms under its rule, and to
parametric.py otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array, Settings, check_weights
from fastuq._engine.costs import point_ns
from fastuq._engine.kernel_call import Outcome, Part
from fastuq._scores.compute import call_checks, compiled, parametric
from fastuq._scores.compute.distribution import Described, Distribution
from fastuq._scores.compute.view import VerbCall
from fastuq._scores.rules import Rule


def score(forecast: Distribution, obs: Array, rule: Rule, settings: Settings) -> Array:
    """S(P, y), for `obs` with the axes (*points, component)."""
    return _measure(VerbCall.of("score", rule, settings.vector), [forecast], settings, obs)[0]


def entropy(forecast: Distribution, rule: Rule, settings: Settings) -> Array:
    """H(P)."""
    return _measure(VerbCall.of("entropy", rule, settings.vector), [forecast], settings)[0]


def divergence(
    forecast: Distribution, truth: Distribution, rule: Rule, settings: Settings
) -> Array:
    """D(P, Q)."""
    call = VerbCall.of("divergence", rule, settings.vector)
    return _measure(call, [forecast, truth], settings)[0]


def decompose(
    parts: Sequence[Distribution],
    rule: Rule,
    settings: Settings,
    *,
    weights: Array | None = None,
    estimator: str = "pairwise",
    unbiased: bool = False,
) -> tuple[Array, Array, Array]:
    """Total, aleatoric and epistemic uncertainty. `weights` has the axes (*points, all models)."""
    first, models = parts[0].blueprint, sum(part.arrays[0].shape[-3] for part in parts)
    second_order = first.view_type.SECOND_ORDER
    call_checks.check_estimator(estimator, unbiased, rule, first.kind if second_order else models)
    if weights is not None:
        if weights.shape[-1:] != (models,):
            raise ValueError(f"weights must have one entry for each of the {models} models")
        check_weights(weights, 1)
    call = VerbCall.of("decompose", rule, settings.vector, estimator == "bma", bool(unbiased))
    total, aleatoric, epistemic = _measure(call, parts, settings, weights=weights)
    return total, aleatoric, epistemic


def point_cost_ns(
    verb: str,
    forecasts: Sequence[tuple[Described, tuple[int, int, int]]],
    rule: Rule,
    bma: bool = False,
) -> float:
    """A rough cost of one point on one thread, from each forecast's blueprint and its numbers of
    models, members and components."""
    components = max(sizes[2] for _, sizes in forecasts)
    call = VerbCall.of(verb, rule, components > 1, bma)
    found = [
        Distribution(blueprint, (np.empty((0, *sizes)),) * len(blueprint.parameters)).rows(call)
        for blueprint, sizes in forecasts
    ]
    parts = [part for part in found if part is not None]
    if len(parts) < len(found):
        views = [(blueprint.view_type, sizes[0]) for blueprint, sizes in forecasts]
        return components * parametric.point_ns(call, views)
    rows = [(part.sizes[0] * part.sizes[1], part.sigma is None) for part in parts]
    joint = 1 if rule.marginal else components
    quadrature = compiled.needs_quadrature(verb, parts, rule, bma)
    return components / joint * point_ns(call.family, rows, joint, quadrature=quadrature)


def _measure(
    call: VerbCall,
    parts: Sequence[Distribution],
    settings: Settings,
    obs: Array | None = None,
    weights: Array | None = None,
) -> list[Array]:
    described = [(part.blueprint, part.arrays[0].shape[-2]) for part in parts]
    call_checks.check_call(call, described, settings.nan_policy)
    if call.rule.uses_bandwidth:
        call_checks.check_gamma(settings.gamma)
    for part in parts:
        if part.weights is not None:
            check_weights(part.weights, 3 + settings.folds)
    rows = [own for part in parts if (own := part.rows(call)) is not None]
    if len(rows) == len(parts):
        outcome = _in_engine(call, rows, settings, obs, weights)
    else:
        call_checks.check_on_views(call, parts)
        outcome = parametric.evaluate(call, parts, obs, weights, settings)
        if _is_troubled(outcome):
            messages.deliver(parametric.tally(call, parts, obs, outcome), settings.nan_policy)
        if not settings.vector:
            return [field[..., 0] for field in outcome.fields]
    if outcome.occupied is None:
        return outcome.fields
    return _sum_components(outcome.fields, outcome.occupied, settings)


def _is_troubled(outcome: Outcome) -> bool:
    return bool(outcome.missing or outcome.invalid or outcome.undefined or outcome.too_few)


def _in_engine(
    call: VerbCall, parts: list[Part], settings: Settings, obs: Array | None, weights: Array | None
) -> Outcome:
    verb, rule = call.verb, call.rule
    if call.joint:
        for part in (part for part in parts if part.sigma is not None):
            call_checks.check_normal_vectors(call, part.sizes[1])
    if obs is not None:
        parts.append(Part(obs[..., None, None, :], is_truth=True))
    elif verb == "divergence":
        parts[1] = parts[1]._replace(is_truth=True)
    elif weights is not None:
        parts = _share_out(weights, parts)
    inner = settings
    if rule.marginal:
        parts = [_components_as_points(part) for part in parts]
        gamma = None if settings.gamma is None else settings.gamma[..., None]
        inner = settings._replace(vector=False, gamma=gamma, folds=0)
    outcome = compiled.evaluate(verb, parts, rule, inner, call.bma, call.unbiased)
    if _is_troubled(outcome):
        wants_missing = settings.nan_policy == "raise" or messages.collecting()
        messages.deliver(
            compiled.tally(verb, parts, rule, outcome, wants_missing), settings.nan_policy
        )
    return outcome


def _share_out(weights: Array, parts: Sequence[Part]) -> list[Part]:
    """Give each part the weights of its models."""
    ends = np.cumsum([part.sizes[0] for part in parts])
    shares = np.split(weights, ends[:-1], axis=-1)
    return [
        part._replace(model_weight=share[..., None, None])
        for part, share in zip(parts, shares, strict=True)
    ]


def _components_as_points(part: Part) -> Part:
    value, sigma, weight, model_weight = (
        None if array is None else np.moveaxis(array, -1, -3)[..., None] for array in part[:4]
    )
    assert value is not None
    return Part(value, sigma, weight, model_weight, part.fair, part.is_truth)


def _sum_components(fields: Sequence[Array], occupied: Array, settings: Settings) -> list[Array]:
    """Sum over the components, leaving out those where the forecast has no value."""
    axes = tuple(range(-1 - settings.folds, 0))
    counted = occupied if settings.nan_policy == "omit" else True
    sums = (field.sum(axes, np.float64, where=counted) for field in fields)
    return [np.where(occupied.any(axes), total, np.nan).astype(settings.dtype) for total in sums]
