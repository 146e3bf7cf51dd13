"""The verbs by quadrature, for any forecasts whose views have the functions that a rule needs.

Integrals run over Gauss-Legendre panels that follow every model's `knots` and end at its `kinks`,
so models may lie far apart or differ in scale by any factor. parametric.py calls `evaluate`.

    CRPS           integrals of P(X > x), which all models of a point share panels for
    log            the same with densities, plus a sum over the point masses
    Gaussian       each model becomes weighted nodes, which the C engine takes as samples
    squared error  each model becomes a normal of the same mean and variance, or nodes if clipped
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._engine.kernel_call import Part
from fastuq._scores.compute import compiled
from fastuq._scores.compute.distribution import Distribution
from fastuq._scores.compute.panels import Panels
from fastuq._scores.compute.view import Settings, VerbCall, View, wide

_CACHED_VALUES = 2**12
_MOST_NODES = 2**20
# A panel of `_KERNEL_ORDER` nodes integrates the Gaussian kernel over this many bandwidths.
_KERNEL_ORDER, _KERNEL_WIDTH = 16, 4.0
_MOST_KERNEL_PANELS = 2**12
# Beyond this many bandwidths the kernel is 1. Beyond these knots, a tail holds 3e-5 of a model,
# so the error of coarse panels between two tails is below 1e-10.
_KERNEL_REACH, _BULK = 6.0, [3, -4]


class Batch(NamedTuple):
    """Some points of a call. Every array has the axes (model, point, member)."""

    parts: Sequence[Distribution]
    obs: Array | None
    gamma: Array | None
    weights: Array | None
    """The weights of the models of all parts."""
    bounds: Array | None = None
    """The range to which values are clipped. The last axis holds its two ends."""

    @property
    def models(self) -> int:
        return sum(len(part.arrays[0]) for part in self.parts)

    @property
    def points(self) -> int:
        return int(self.parts[0].arrays[0].shape[1])

    def arrays(self) -> list[Array]:
        found = [array for part in self.parts for array in (*part.arrays, part.weights)]
        return [array for array in (*found, *self[1:]) if array is not None]

    def map(self, change: Callable[[Array], Array]) -> Batch:
        others = (None if array is None else change(array) for array in self[1:])
        return Batch([part.map(change) for part in self.parts], *others)

    def take(self, points: Array | slice) -> Batch:
        return self.map(lambda array: np.ascontiguousarray(array[:, points]))

    def views(self) -> list[View]:
        """Each part's view, whose points are (model, point). The values have been checked."""
        return [part.view(Context(1, messages.Tally(), trusted=True)) for part in self.parts]


def point_ns(call: VerbCall, models: int) -> float:
    """A rough cost of one point."""
    if call.family == "gaussian":
        return 20_000.0 * models * (1 + models / 4)
    return (200.0 if call.family == "squared_error" and not call.clips else 3000.0) * models


def joined(values: Sequence[Array], batch: Batch) -> Array:
    """One array for each part, which broadcasts to (..., model, point), joined along the models."""
    lead = np.broadcast_shapes(*(np.shape(each)[:-2] for each in values))
    full = [
        np.broadcast_to(each, (*lead, *part.arrays[0].shape[:2]))
        for each, part in zip(values, batch.parts, strict=True)
    ]
    return full[0] if len(full) == 1 else np.concatenate(full, axis=-2)


def evaluate(call: VerbCall, batch: Batch, present: Array) -> list[Array]:
    """The verb's fields at valid points. `present`, (model, point), marks the models to use."""
    route = ROUTES[call.family]
    if batch.bounds is None:
        batch = batch._replace(bounds=np.broadcast_to(call.rule.bounds, (1, batch.points, 2)))
    if (call.verb, call.family) != ("score", "log"):
        batch = _near_zero(batch)
    weights = present * (1.0 if batch.weights is None else wide(batch.weights[..., 0]))
    shares = weights / _sum_in_order(weights)
    step = max(_CACHED_VALUES // batch.models, 1)
    runs = [slice(start, start + step) for start in range(0, batch.points, step)]
    found = [route(call, batch.take(run), np.ascontiguousarray(shares[:, run])) for run in runs]
    return [np.concatenate(field) for field in zip(*found, strict=True)]


def _near_zero(batch: Batch) -> Batch:
    """If all the forecasts lie between bounds on one side of 0, shift the nearest bound to 0.

    No measure changes, and nodes in a narrow range far from 0 keep their digits.
    """
    lowers, uppers = zip(*(part.blueprint.censoring for part in batch.parts), strict=True)
    if not (origin := min(max(0.0, min(lowers)), max(uppers))):
        return batch
    parts = [
        Distribution(
            part.blueprint.shifted(-origin), (wide(part.arrays[0]) - origin, part.arrays[1])
        )
        for part in batch.parts
    ]
    obs, bounds = (None if a is None else wide(a) - origin for a in (batch.obs, batch.bounds))
    return batch._replace(parts=parts, obs=obs, bounds=bounds)


def _ends(batch: Batch) -> Array:
    """The range to which values are clipped, as (point, 2)."""
    assert batch.bounds is not None
    return np.array(batch.bounds[0], np.float64, order="C")


def _sum_in_order(terms: Array) -> Array:
    """Sum the first axis one entry after another, whatever the lengths of the other axes."""
    return np.asarray(sum(terms))


def _weighted(shares: Array, values: Array) -> Array:
    """The mean over the models, which are the axis before the last."""
    return _sum_in_order(np.moveaxis(np.where(shares > 0, shares * values, 0), -2, 0))


def _decomposed(call: VerbCall, shares: Array, entropies: Array, epistemic: Array) -> list[Array]:
    if call.unbiased:
        # 1 − Σ w² as a sum over pairs, which does not cancel when one model dominates.
        epistemic = epistemic / (2 * _sum_in_order(shares[1:] * np.cumsum(shares[:-1], axis=0)))
    aleatoric = _weighted(shares, entropies)
    return [aleatoric + epistemic, aleatoric, epistemic]


def _crps(call: VerbCall, batch: Batch, shares: Array) -> list[Array]:
    """With S = P(X > x), H = ∫ S (1 − S), and the pairwise epistemic part is 2 ∫ Var S over the
    models. A divergence is twice that for two equal shares, and an observation is a step."""
    from fastuq._engine.distribution_panels import add_crps_panel

    views, obs = batch.views(), None if batch.obs is None else wide(batch.obs[..., 0])
    if obs is not None:
        shares = np.full((2, batch.points), 0.5)
    entropies, spread = np.zeros(shares.shape), np.zeros(batch.points)
    shapes = [part.arrays[0].shape[:2] for part in batch.parts]
    panels = Panels(views, shapes, () if obs is None else obs)
    for x, dx in panels.each(_ends(batch)):
        above = joined([view.above(x) for view in views], batch)
        if obs is not None:
            above = np.concatenate([above, x < obs], axis=1)
        add_crps_panel(np.array(above, order="C"), shares, dx, entropies, spread)
    if obs is not None:
        return [4 * spread]
    excess = entropies * joined([view.fair_excess() for view in views], batch)
    pairwise = 2 * spread - 2 * _weighted(shares, (1 - shares) * excess)
    if call.verb != "decompose":
        return [entropies[0] if call.verb == "entropy" else 2 * pairwise]
    return _decomposed(call, shares, entropies + excess, pairwise / 2 if call.bma else pairwise)


def _log(call: VerbCall, batch: Batch, shares: Array) -> list[Array]:
    """With l = log f, H = −∫ f l, and each model adds ∫ f (l − l′) to the epistemic part. l′ is the
    models' mean l, or for BMA the logarithm of their mean f."""
    views = batch.views()
    if batch.obs is not None:
        return [-joined([views[0].log_density(wide(batch.obs[..., 0]))], batch)[0]]
    entropies, distances = np.zeros((2, *shares.shape))
    for logs, dx in _log_densities(views, batch):
        masses = np.exp(logs) * dx[:, None]
        if call.verb == "divergence":
            other = logs[:, 0]
        elif call.bma:
            peak = np.where(shares > 0, logs, -np.inf).max(axis=1)
            other = peak + np.log(_weighted(shares, np.exp(logs - peak[:, None])))
        else:
            other = _weighted(shares, logs)
        entropies -= _sum_in_order(np.where(masses > 0, masses * logs, 0))
        distances += _sum_in_order(np.where(masses > 0, masses * (logs - other[:, None]), 0))
    if call.verb != "decompose":
        return [entropies[0] if call.verb == "entropy" else np.maximum(distances[1], 0)]
    return _decomposed(call, shares, entropies, np.maximum(_weighted(shares, distances), 0))


def _log_densities(views: Sequence[View], batch: Batch) -> Iterator[tuple[Array, Array]]:
    """Log densities as (node, model, point) with the nodes' weights, and then the point masses."""
    panels = Panels(views, [part.arrays[0].shape[:2] for part in batch.parts], graded=True)
    for x, dx in panels.each():
        yield joined([view.log_density(x) for view in views], batch), dx
    for place in sorted({place for view in views for place in view.atoms}):
        x = np.full((1, 1, batch.points), place)
        logs = [view.log_density(x) if place in view.atoms else x - np.inf for view in views]
        yield joined(logs, batch), np.ones((1, batch.points))


def _through_engine(call: VerbCall, batch: Batch, shares: Array) -> list[Array]:
    """Points go to the engine in groups that need about as many nodes."""
    if call.family == "squared_error" and not call.clips:
        return _run_engine(call, batch, shares, None)
    views, needed = batch.views(), np.ones(batch.points, np.int64)
    fine = _fine_range(batch, views)
    for part, view in zip(batch.parts, views, strict=True):
        if _own_rows(call, part) is None:
            panels, by_row = _own_panels(batch, part, view, fine)
            counts = panels.counts(by_row, _MOST_KERNEL_PANELS).reshape(-1, batch.points)
            needed = np.maximum(needed, counts.max(axis=0))
    if needed.max() > _MOST_KERNEL_PANELS:
        raise ValueError(
            "gamma is too small for quadrature: at some point the forecasts span over 10,000 times "
            "gamma; use a larger gamma, or 'crps'"
        )
    fields = np.empty((3 if call.verb == "decompose" else 1, batch.points))
    octaves = np.ceil(np.log2(needed))
    for octave in np.unique(octaves):
        group = np.flatnonzero(octaves == octave)
        step = max(_MOST_NODES // (batch.models * _KERNEL_ORDER * 2 ** int(octave)), 1)
        for at in (group[start : start + step] for start in range(0, group.size, step)):
            fields[:, at] = _run_engine(call, batch.take(at), shares[:, at], fine[at])
    return list(fields)


def _fine_range(batch: Batch, views: Sequence[View]) -> Array:
    """Where panels must resolve the kernel, as `place_panels` takes it: near the bulk of any
    model, and near the observation."""
    if batch.gamma is None:
        return np.full((batch.points, 3), np.inf)
    places = [] if batch.obs is None else [batch.obs[0]]
    for part, view in zip(batch.parts, views, strict=True):
        own = view.kinks()[..., None] if view.SAMPLED else view.knots()[..., _BULK]
        own = np.broadcast_to(own, (*part.arrays[0].shape[:2], *own.shape[-2:]))
        places.append(own.swapaxes(0, 1).reshape(batch.points, -1))
    every, gamma = (
        np.clip(np.hstack(places), *_ends(batch).T[..., None]),
        wide(batch.gamma[0, :, 0]),
    )
    start, stop = np.fmin.reduce(every, axis=1), np.fmax.reduce(every, axis=1)
    reach = _KERNEL_REACH * gamma
    return np.column_stack([start - reach, stop + reach, _KERNEL_WIDTH * gamma])


def _own_rows(call: VerbCall, part: Distribution) -> Part | None:
    return part.map(_engine_axes).rows(call)


def _engine_axes(array: Array) -> Array:
    """From (model, point, member) to (point, model, member, component)."""
    return array.transpose(1, 0, 2)[..., None]


def _run_engine(call: VerbCall, batch: Batch, shares: Array, fine: Array | None) -> list[Array]:
    """Parts that the engine does not know become nodes, or normals if `fine` is None."""
    rows, first = [], 0
    for part, view in zip(batch.parts, batch.views(), strict=True):
        own = _own_rows(call, part)
        if own is None:
            own = _as_normals(part, view) if fine is None else _as_nodes(batch, part, view, fine)
        last = first + len(part.arrays[0])
        if call.verb == "decompose":
            own = own._replace(model_weight=_engine_axes(shares[first:last, :, None]))
        rows.append(own._replace(is_truth=call.verb == "divergence" and first > 0))
        first = last
    if batch.obs is not None:
        rows.append(Part(_engine_axes(batch.obs), is_truth=True))
    if call.clips:
        lower, upper = _ends(batch).T[..., None, None, None]
        rows = [own._replace(value=np.clip(own.value, lower, upper)) for own in rows]
    gamma = None if batch.gamma is None else batch.gamma[0, :, 0]
    settings = Settings(np.dtype(np.float64), threads=1, gamma=gamma)
    rule = call.rule._base
    return compiled.evaluate(call.verb, rows, rule, settings, call.bma, call.unbiased).fields


def _as_normals(part: Distribution, view: View) -> Part:
    shape = part.arrays[0].shape[:2]
    mean, spread = (_engine_axes(np.broadcast_to(each, shape)[..., None]) for each in view.moments)
    return Part(mean, spread)


def _own_panels(batch: Batch, part: Distribution, view: View, fine: Array) -> tuple[Panels, Array]:
    """Panels with a row for each model at each point, and `fine` for those rows."""
    shape = part.arrays[0].shape[:2]
    panels = Panels([view], [shape], breaks=np.tile(_ends(batch), (shape[0], 1)), shared=False)
    return panels, np.tile(fine, (shape[0], 1))


def _as_nodes(batch: Batch, part: Distribution, view: View, fine: Array) -> Part:
    """Each model as weighted samples: its point masses, and the nodes of its density."""
    shape = part.arrays[0].shape[:2]
    panels, by_row = _own_panels(batch, part, view, fine)
    x, dx = (array.reshape(-1, *shape) for array in panels.nodes(by_row, _KERNEL_ORDER))
    kinks = np.sort(panels.kinks.T, axis=0).reshape(-1, *shape)
    distinct = np.isfinite(kinks) & (np.diff(kinks, axis=0, prepend=np.nan) != 0)
    atoms = np.where(distinct, view.cdf(kinks) - view.below(kinks), 0)
    masses = np.concatenate([atoms, np.exp(view.log_density(x)) * dx])
    values = np.where(masses > 0, np.concatenate([kinks, x]), np.nan)
    values, masses = (array.transpose(2, 1, 0)[..., None] for array in (values, masses))
    return Part(values, weight=np.where(masses > 0, masses, 0))


ROUTES = {"crps": _crps, "log": _log, "gaussian": _through_engine, "squared_error": _through_engine}
"""How each kernel family is integrated. call_checks.py refuses the others."""
