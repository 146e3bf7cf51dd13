"""The four verbs on plain arrays, in the layout that arrays.py describes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastuq._core import checks, compiled, report
from fastuq._core.arrays import Array, Distribution, Draws, Evidential, Normals, Settings
from fastuq._core.rules import Rule
from fastuq._engine.costs import point_ns
from fastuq._engine.kernel_call import Part


def score(forecast: Distribution, obs: Array, rule: Rule, settings: Settings) -> Array:
    """S(P, y), for `obs` with the axes (*points, component)."""
    checks.check_call("score", [forecast], rule, settings, False)
    if isinstance(forecast, Evidential):
        return _evidential("score", forecast, obs, rule, settings)[0]
    observed = Part(obs[..., None, None, :], is_truth=True)
    return _measure("score", [_part(forecast), observed], rule, settings)[0]


def entropy(forecast: Distribution, rule: Rule, settings: Settings) -> Array:
    """H(P)."""
    checks.check_call("entropy", [forecast], rule, settings, False)
    if isinstance(forecast, Evidential):
        return _evidential("entropy", forecast, None, rule, settings)[0]
    return _measure("entropy", [_part(forecast)], rule, settings)[0]


def divergence(
    forecast: Distribution, truth: Distribution, rule: Rule, settings: Settings
) -> Array:
    """D(P, Q)."""
    checks.check_call("divergence", [forecast, truth], rule, settings, False)
    parts = [_part(forecast), _part(truth)._replace(is_truth=True)]
    return _measure("divergence", parts, rule, settings)[0]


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
    bma = estimator == "bma"
    checks.check_call("decompose", parts, rule, settings, bma)
    if isinstance(parts[0], Evidential):
        checks.check_estimator(estimator, unbiased, rule, None)
        if weights is not None:
            raise ValueError("a NormalInverseGamma has no models to weigh: leave weights out")
        fields = _evidential("decompose", parts[0], None, rule, settings, estimator)
    else:
        models = [_part(part) for part in parts]
        checks.check_estimator(estimator, unbiased, rule, sum(part.sizes[0] for part in models))
        if weights is not None:
            models = _share_out(weights, models)
        fields = _measure("decompose", models, rule, settings, bma, unbiased)
    return fields[0], fields[1], fields[2]


def cost_ns(verb: str, parts: Sequence[Distribution], rule: Rule, bma: bool = False) -> float:
    """A rough cost of one point on one thread."""
    if isinstance(parts[0], Evidential):
        from fastuq._core import evidential_fields

        return evidential_fields.point_ns(rule) * parts[0].mu.shape[-1]
    models = [_part(part) for part in parts]
    rows = [(part.sizes[0] * part.sizes[1], part.sigma is None) for part in models]
    components = max(part.sizes[2] for part in models)
    joint = 1 if rule.marginal else components
    quadrature = compiled.needs_quadrature(verb, models, rule, bma)
    return components / joint * point_ns(rule._base._family, rows, joint, quadrature=quadrature)


def point_cost_ns(
    verb: str, forecasts: Sequence[tuple[Any, tuple[int, int, int]]], rule: Rule, bma: bool = False
) -> float:
    """`cost_ns`, from each forecast's blueprint and its numbers of models, members, components."""
    kinds = {"Samples": (Draws, 1), "NormalInverseGamma": (Evidential, 4)}
    parts = []
    for blueprint, sizes in forecasts:
        kind, arrays = kinds.get(blueprint.kind, (Normals, 2))
        parts.append(kind(*[np.empty((0, *sizes))] * arrays))
    return cost_ns(verb, parts, rule, bma)


def _part(forecast: Distribution) -> Part:
    if isinstance(forecast, Draws):
        return Part(forecast.values, None, forecast.weights, None, float(forecast.fair))
    assert isinstance(forecast, Normals)
    return Part(forecast.mu, forecast.sigma, forecast.weights)


def _share_out(weights: Array, parts: Sequence[Part]) -> list[Part]:
    """Give each part the weights of its models."""
    ends = np.cumsum([part.sizes[0] for part in parts])
    if weights.shape[-1:] != (ends[-1],):
        raise ValueError(f"weights must have one entry for each of the {ends[-1]} models")
    checks.check_weights(weights, 1)
    shares = np.split(weights, ends[:-1], axis=-1)
    return [
        part._replace(model_weight=share[..., None, None])
        for part, share in zip(parts, shares, strict=True)
    ]


def _measure(
    verb: str,
    parts: Sequence[Part],
    rule: Rule,
    settings: Settings,
    bma: bool = False,
    unbiased: bool = False,
) -> list[Array]:
    inner = settings
    if rule.marginal:
        parts = [_components_as_points(part) for part in parts]
        gamma = None if settings.gamma is None else settings.gamma[..., None]
        inner = settings._replace(vector=False, gamma=gamma, folds=0)
    outcome = compiled.evaluate(verb, parts, rule, inner, bma, unbiased)
    if outcome.missing or outcome.invalid or outcome.undefined or outcome.too_few:
        wants_missing = settings.nan_policy == "raise" or report.collecting()
        report.deliver(
            compiled.tally(verb, parts, rule, outcome, wants_missing), settings.nan_policy
        )
    if outcome.occupied is None:
        return outcome.fields
    return _sum_components(outcome.fields, outcome.occupied, settings)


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


def _evidential(
    verb: str,
    forecast: Evidential,
    obs: Array | None,
    rule: Rule,
    settings: Settings,
    estimator: str = "pairwise",
) -> list[Array]:
    from fastuq._core.evidential_fields import evaluate

    fields, occupied, found = evaluate(verb, forecast, obs, rule, settings, estimator)
    report.deliver(found, settings.nan_policy)
    return _sum_components(fields, occupied, settings)
