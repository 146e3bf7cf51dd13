"""The four verbs on plain arrays, in the layout that arrays.py describes.

A call goes to the C engine if all its forecasts are samples or normal terms under its rule, and to
parametric.py otherwise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array, check_weights, stored_entries
from fastuq._engine.kernel_call import Outcome, Part, point_ns
from fastuq._scores.compute import call_checks, compiled, parametric
from fastuq._scores.compute.distribution import Distribution
from fastuq._scores.compute.view import Settings, VerbCall
from fastuq._scores.rules import Rule

if TYPE_CHECKING:
    from fastuq._scores.forecasts import Blueprint


def point_cost_ns(
    verb: str,
    forecasts: Sequence[tuple[Blueprint, tuple[int, int, int]]],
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


def measure(
    call: VerbCall,
    parts: Sequence[Distribution],
    settings: Settings,
    obs: Array | None = None,
    weights: Array | None = None,
    bounds: Sequence[Array] = (),
) -> list[Array]:
    """The verb's field, or the total, aleatoric and epistemic ones.

    `parts` are a forecast, that and the truth, or the models. `obs` has the axes (*points,
    component), and `weights` (*points, all models). `bounds` are a lower and an upper field to
    which values are clipped first. They have the axes of a forecast's arrays.
    """
    if weights is not None:
        models = sum(part.arrays[0].shape[-3] for part in parts)
        if weights.shape[-1:] != (models,):
            raise ValueError(f"weights must have one entry for each of the {models} models")
        check_weights(weights, 1)
    if bounds and all(part.blueprint.view_type.SAMPLED for part in parts):
        parts = [part._replace(arrays=(_clipped(part.arrays[0], *bounds),)) for part in parts]
        obs = None if obs is None else _clipped(obs, *(each[..., 0, 0, :] for each in bounds))
        bounds = ()
    elif bounds:
        call = call._replace(clips=True)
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
        outcome = parametric.evaluate(call, parts, obs, weights, bounds, settings)
        if not settings.vector:
            outcome = outcome._replace(fields=[field[..., 0] for field in outcome.fields])
    if outcome.missing or outcome.invalid or outcome.undefined or outcome.too_few:
        wants_missing = settings.nan_policy == "raise" or messages.collecting()
        messages.deliver(_tally(call, parts, obs, outcome, wants_missing), settings.nan_policy)
    if outcome.occupied is None:
        return outcome.fields
    return _sum_components(outcome.fields, outcome.occupied, settings)


def _clipped(values: Array, lower: Array, upper: Array) -> Array:
    """Infinite values stay, to be found invalid. An absent bound does not widen float32."""
    clipped = values
    for bound, nearer in ((lower, np.maximum), (upper, np.minimum)):
        if bound.size != 1 or not np.isinf(bound).all():
            clipped = nearer(clipped, bound)
    return np.where(infinite, values, clipped) if (infinite := np.isinf(values)).any() else clipped


def _tally(
    call: VerbCall,
    parts: Sequence[Distribution],
    obs: Array | None,
    outcome: Outcome,
    missing: bool,
) -> messages.Tally:
    """Count, by argument, the invalid values that were met, and the missing ones if `missing`."""
    found = messages.Tally(too_few=outcome.too_few, undefined=outcome.undefined)
    for position, parameter, array in parametric.arguments(call, parts, obs):
        name = "truth." * (position > 0 and call.verb == "divergence") + parameter.name
        if missing and outcome.missing:
            found.missing[name] += _count(array, np.isnan)
        if outcome.invalid:
            found.invalid[name] += _count(array, parameter.invalid)
            found.requirements[name] = parameter.requirement
    # Finite values whose sum overflows look invalid to the engine.
    found.undefined |= outcome.invalid and not found.invalid.total()
    return found


def _count(array: Array, test: Callable[[Array], Array]) -> int:
    """How many stored entries pass the test, without a temporary of the array's size."""
    blocks = np.nditer(
        stored_entries(array), ["external_loop", "buffered", "zerosize_ok"], buffersize=1 << 16
    )
    return int(sum(np.count_nonzero(test(np.asarray(block))) for block in blocks))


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
    return compiled.evaluate(verb, parts, rule, inner, call.bma, call.unbiased)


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
