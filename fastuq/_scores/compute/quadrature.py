"""The verbs by quadrature, for any forecasts whose views have the functions that a rule needs.

Integrals run over Gauss-Legendre panels that follow every model's `knots` and end at its `kinks`,
so models may lie far apart or differ in scale by any factor. parametric.py calls `evaluate`.

    CRPS           integrals of P(X > x), which all models of a point share panels for
    log            the same with densities, plus a sum over the point masses
    Gaussian       each model becomes weighted nodes, which the C engine takes as samples
    squared error  each model becomes a normal of the same mean and variance, or nodes if clipped
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._engine.distributions import gauss_legendre
from fastuq._engine.kernel_call import Part
from fastuq._scores.compute import compiled
from fastuq._scores.compute.call import Distribution, Inputs, VerbCall
from fastuq._scores.compute.view import Pair, View, wide

_CACHED_VALUES = 2**12
_MOST_NODES = 2**20
_ORDER = 12
# The density of a square has a pole at 0. Panels shrink towards it by these shares of the widest
# range, down to `_GRADED_TO` of the narrowest.
_GRADING, _GRADED_TO = 16.0 ** -np.arange(1, 100), 1e-26
# A panel of `_KERNEL_ORDER` nodes integrates the Gaussian kernel over this many bandwidths.
_KERNEL_ORDER, _KERNEL_WIDTH = 16, 4.0
_MOST_KERNEL_PANELS = 2**12
# Beyond this many bandwidths the kernel is 1. Beyond these knots, a tail holds 3e-5 of a model,
# so the error of coarse panels between two tails is below 1e-10.
_KERNEL_REACH, _BULK = 6.0, [3, -4]


class Batch(Inputs):
    """Some points of a call. Every array has the axes (model, point, member)."""

    @property
    def models(self) -> int:
        return sum(len(part.arrays[0]) for part in self.parts)

    @property
    def points(self) -> int:
        return int(self.parts[0].arrays[0].shape[1])

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Each part's numbers of models and points."""
        return [part.arrays[0].shape[:2] for part in self.parts]

    @property
    def ends(self) -> Array:
        """The range to which values are clipped, as (point, 2)."""
        return np.concatenate(self.extras, axis=-1, dtype=np.float64)[0].copy("C")

    def arrays(self) -> list[Array]:
        found = [array for part in self.parts for array in (*part.arrays, part.weights)]
        found += (self.obs, self.weights, self.gamma, *self.extras)
        return [array for array in found if array is not None]

    def map(self, change: Callable[[Array], Array]) -> Batch:
        parts, extras = [part.map(change) for part in self.parts], tuple(map(change, self.extras))
        obs, weights, gamma = (None if a is None else change(a) for a in self[1:4])
        return Batch(parts, obs, weights, gamma, self.single, self.folds, extras)

    def take(self, points: Array | slice) -> Batch:
        return self.map(lambda array: np.ascontiguousarray(array[:, points]))

    def views(self) -> list[View]:
        """Each part's view, whose points are (model, point). The values have been checked."""
        return [part.view(Context(1, messages.Tally(), trusted=True)) for part in self.parts]

    def joined(self, values: Sequence[Array]) -> Array:
        """One array for each part, which broadcasts to (..., model, point), as one for all."""
        lead = np.broadcast_shapes(*(np.shape(each)[:-2] for each in values))
        full = [np.broadcast_to(a, lead + own) for a, own in zip(values, self.shapes, strict=True)]
        return full[0] if len(full) == 1 else np.concatenate(full, axis=-2)


def evaluate(call: VerbCall, batch: Batch, present: Array) -> list[Array]:
    """The verb's fields at valid points. `present`, (model, point), marks the models to use."""
    if not batch.extras:
        batch = batch._replace(extras=tuple(np.full((1, batch.points, 1), b) for b in call.bounds))
    if (call.verb, call.family) != ("score", "log"):
        batch = _near_zero(batch)
    weights = present * (1.0 if batch.weights is None else wide(batch.weights[..., 0]))
    shares = weights / _sum_in_order(weights)
    route, step = ROUTES[call.family], max(_CACHED_VALUES // batch.models, 1)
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
    parts = []
    for (blueprint, (mu, scale), _), lower, upper in zip(batch.parts, lowers, uppers, strict=True):
        moved = blueprint._replace(settings=(("lower", lower - origin), ("upper", upper - origin)))
        parts.append(Distribution(moved, (wide(mu) - origin, scale)))
    obs = None if batch.obs is None else wide(batch.obs) - origin
    return batch._replace(
        parts=parts, obs=obs, extras=tuple(wide(b) - origin for b in batch.extras)
    )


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
    for x, dx in _Panels(views, batch.shapes, () if obs is None else obs).each(_ORDER, batch.ends):
        above = batch.joined([view.above(x) for view in views])
        if obs is not None:
            above = np.concatenate([above, x < obs], axis=1)
        add_crps_panel(np.array(above, order="C"), shares, dx, entropies, spread)
    if obs is not None:
        return [4 * spread]
    excess = entropies * batch.joined([view.fair_excess() for view in views])
    pairwise = 2 * spread - 2 * _weighted(shares, (1 - shares) * excess)
    if call.verb != "decompose":
        return [entropies[0] if call.verb == "entropy" else 2 * pairwise]
    return _decomposed(call, shares, entropies + excess, pairwise / 2 if call.bma else pairwise)


def _log(call: VerbCall, batch: Batch, shares: Array) -> list[Array]:
    """With l = log f, H = −∫ f l, and each model adds ∫ f (l − l′) to the epistemic part. l′ is the
    models' mean l, or for BMA the logarithm of their mean f."""
    views = batch.views()
    if batch.obs is not None:
        return [-batch.joined([views[0].log_density(wide(batch.obs[..., 0]))])[0]]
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


def _log_densities(views: Sequence[View], batch: Batch) -> Iterator[Pair]:
    """Log densities as (node, model, point) with the nodes' weights, and then the point masses."""
    for x, dx in _Panels(views, batch.shapes, graded=True).each(2 * _ORDER, batch.ends):
        yield batch.joined([view.log_density(x) for view in views]), dx
    for place in sorted({place for view in views for place in view.atoms}):
        x = np.full((1, 1, batch.points), place)
        logs = [view.log_density(x) if place in view.atoms else x - np.inf for view in views]
        yield batch.joined(logs), np.ones((1, batch.points))


def _through_engine(call: VerbCall, batch: Batch, shares: Array) -> list[Array]:
    """Points go to the engine in groups that need about as many nodes."""
    batch = batch._replace(weights=shares[..., None] if call.verb == "decompose" else None)
    if call.family == "squared_error" and not call.clips:
        return _run_engine(call, batch, None)
    views, needed = batch.views(), np.ones(batch.points, np.int64)
    fine = _fine_range(batch, views)
    for part, view, shape in zip(batch.parts, views, batch.shapes, strict=True):
        if part.map(_engine_axes).rows(call) is None:
            counts = _own_panels(batch, view, shape, fine).counts(_MOST_KERNEL_PANELS)
            needed = np.maximum(needed, counts.reshape(shape).max(axis=0))
    if needed.max() > _MOST_KERNEL_PANELS:
        raise ValueError(
            "gamma is too small for quadrature: at some point the forecasts span over 10,000 times "
            "gamma; use a larger gamma, or 'crps'"
        )
    fields, octaves = np.empty((call.field_count, batch.points)), np.ceil(np.log2(needed))
    for octave in np.unique(octaves):
        group = np.flatnonzero(octaves == octave)
        step = max(_MOST_NODES // (batch.models * _KERNEL_ORDER * 2 ** int(octave)), 1)
        for at in (group[start : start + step] for start in range(0, group.size, step)):
            fields[:, at] = _run_engine(call, batch.take(at), fine[at])
    return list(fields)


def _fine_range(batch: Batch, views: Sequence[View]) -> Array:
    """Where panels must resolve the kernel, as `place_panels` takes it: near the bulk of any
    model, and near the observation."""
    if batch.gamma is None:
        return np.full((batch.points, 3), np.inf)
    places = [] if batch.obs is None else [batch.obs[0]]
    for view, shape in zip(views, batch.shapes, strict=True):
        own = view.kinks()[..., None] if view.SAMPLED else view.knots()[..., _BULK]
        own = np.broadcast_to(own, (*shape, *own.shape[-2:]))
        places.append(own.swapaxes(0, 1).reshape(batch.points, -1))
    every, gamma = np.clip(np.hstack(places), *batch.ends.T[..., None]), wide(batch.gamma[0, :, 0])
    start, stop = np.fmin.reduce(every, axis=1), np.fmax.reduce(every, axis=1)
    reach = _KERNEL_REACH * gamma
    return np.column_stack([start - reach, stop + reach, _KERNEL_WIDTH * gamma])


def _engine_axes(array: Array) -> Array:
    """From (model, point, member) to (point, model, member, component)."""
    return array.transpose(1, 0, 2)[..., None]


def _run_engine(call: VerbCall, batch: Batch, fine: Array | None) -> list[Array]:
    """Parts that the engine does not know become nodes, or normals if `fine` is None."""
    inputs, rows = batch.map(_engine_axes)._replace(single=False, folds=0), []
    for part, view, shape in zip(inputs.parts, batch.views(), batch.shapes, strict=True):
        if (own := part.rows(call)) is not None:
            rows.append(own)
        elif fine is not None:
            rows.append(_as_nodes(view, shape, _own_panels(batch, view, shape, fine)))
        else:
            mean, spread = (np.broadcast_to(each, shape).T for each in view.moments)
            rows.append(Part(mean[..., None, None], spread[..., None, None]))
    if call.clips:
        lower, upper = map(wide, inputs.extras)
        rows = [own._replace(value=np.clip(own.value, lower, upper)) for own in rows]
        if inputs.obs is not None:
            inputs = inputs._replace(obs=np.clip(inputs.obs, lower, upper))
    plain = VerbCall(call.verb, call.rule._base, False, "omit", 1, call.estimator, call.unbiased)
    return compiled.evaluate(plain, rows, inputs).fields


def _own_panels(batch: Batch, view: View, shape: tuple[int, ...], fine: Array) -> _Panels:
    """Panels with a row for each model at each point."""
    breaks, fine = np.tile(batch.ends, (shape[0], 1)), np.tile(fine, (shape[0], 1))
    return _Panels([view], [shape], breaks=breaks, fine=fine, shared=False)


def _as_nodes(view: View, shape: tuple[int, ...], panels: _Panels) -> Part:
    """Each model as weighted samples: its point masses, and the nodes of its density."""
    x, dx = (array.reshape(-1, *shape) for array in panels.nodes(_KERNEL_ORDER))
    kinks = np.sort(panels.kinks.T, axis=0).reshape(-1, *shape)
    distinct = np.isfinite(kinks) & (np.diff(kinks, axis=0, prepend=np.nan) != 0)
    atoms = np.where(distinct, view.cdf(kinks) - view.below(kinks), 0)
    masses = np.concatenate([atoms, np.exp(view.log_density(x)) * dx])
    values = np.where(masses > 0, np.concatenate([kinks, x]), np.nan)
    values, masses = (array.transpose(2, 1, 0)[..., None] for array in (values, masses))
    return Part(values, weight=np.where(masses > 0, masses, 0))


ROUTES = {"crps": _crps, "log": _log, "gaussian": _through_engine, "squared_error": _through_engine}
"""How each kernel family is integrated. parametric.py refuses the others."""


class _Panels:
    """Panels for views whose points are (model, point), with the lengths in `shapes`.

    If `shared`, all the models of a point share their panels, and a row is a point. Otherwise there
    is one view, and each of its models at each point is a row. `steps`, (any, point), are further
    places at which an integrand jumps, and `breaks`, (row, any), are such places inside a range.
    `graded` is for integrands with the logarithm of a density. See `place_panels` for `fine`.
    """

    def __init__(
        self,
        views: Sequence[View],
        shapes: Sequence[tuple[int, ...]],
        steps: Array | tuple[()] = (),
        *,
        breaks: Array | None = None,
        fine: Array | None = None,
        shared: bool = True,
        graded: bool = False,
    ) -> None:
        def by_row(array: Array, shape: tuple[int, ...], own_axes: int) -> Array:
            own = array.shape[-own_axes:]
            array = np.broadcast_to(array, (*shape, *own))
            if not shared:
                return array.reshape(math.prod(shape), *own)
            return array.swapaxes(0, 1).reshape(shape[1], shape[0] * own[0], *own[1:])

        pairs = list(zip(views, shapes, strict=True))
        self.rooted = any(view.ROOTED for view in views)
        self.knots = np.concatenate([by_row(v.knots(), shape, 2) for v, shape in pairs], axis=1)
        self.knots = np.ascontiguousarray(self.knots)
        kinks = [by_row(view.kinks(), shape, 1) for view, shape in pairs]
        kinks += [step[:, None] for step in steps]
        kinks.append(np.zeros((len(self.knots), int(self.rooted))))  # See `_rule`.
        inner = np.zeros((len(self.knots), 0)) if breaks is None else breaks
        if inner.size or (graded and self.rooted):
            first = np.fmin.reduce(self.knots[..., 0], axis=1, keepdims=True)
            last = np.fmax.reduce(self.knots[..., -1], axis=1, keepdims=True)
            if graded and self.rooted:
                narrowest = np.fmin.reduce(np.abs(self.knots[..., -1]), axis=1, keepdims=True)
                grading = last * _GRADING
                inner = np.hstack([inner, np.where(grading > _GRADED_TO * narrowest, grading, 0)])
            kinks.append(np.where((first < inner) & (inner < last), inner, np.nan))
        self.kinks = np.ascontiguousarray(np.concatenate(kinks, axis=1), np.float64)
        self.fine = np.full((len(self.knots), 3), math.inf) if fine is None else fine

    def counts(self, most: int) -> Array:
        """How many panels each row needs, up to `most` + 1."""
        return self._place(None, 0, most)[0]

    def each(self, order: int, limits: Array) -> Iterator[Pair]:
        """Panel by panel, the nodes as (node, 1, row) and weights as (node, row).

        `limits`, (row, 2), end the range. A row that has no panel left gets weights of 0.
        """
        for start, stop in itertools.pairwise(self._edges(limits)):
            x, dx = self._rule(start[None], stop[None], order)
            yield x[:, None], dx

    def nodes(self, order: int) -> Pair:
        """The nodes and weights of all panels at once, as (panel, node, row)."""
        edges = self._edges(None)
        return self._rule(edges[:-1, None], edges[1:, None], order)

    def _place(self, limits: Array | None, room: int, most: int = 2**62) -> Pair:
        from fastuq._engine.distribution_panels import place_panels

        if limits is None:
            limits = np.tile([-math.inf, math.inf], (len(self.knots), 1))
        edges = np.empty((room, len(self.knots)))
        return place_panels(self.knots, self.kinks, limits, self.fine, most, edges), edges

    def _edges(self, limits: Array | None) -> Array:
        counts, edges = self._place(limits, 32)
        needed = int(counts.max()) + 1
        return edges[:needed] if needed <= len(edges) else self._place(limits, needed)[1]

    def _rule(self, start: Array, stop: Array, order: int) -> Pair:
        """If `rooted`, the nodes are evenly placed in ±√|x|, where the integrands are smooth on
        either side of 0."""
        nodes, weights = (array[:, None] for array in gauss_legendre(order))
        if not self.rooted:
            return start + (stop - start) * nodes, (stop - start) * weights
        start, stop = (np.copysign(np.sqrt(np.abs(edge)), edge) for edge in (start, stop))
        root = start + (stop - start) * nodes
        return root * np.abs(root), 2 * np.abs(root) * (stop - start) * weights
