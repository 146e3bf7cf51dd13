"""The median distance between two distinct draws, for a sample small enough to copy."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.messages import Tally
from fastuq._base.parameters import Context
from fastuq._scores.compute.distribution import Distribution
from fastuq._scores.compute.view import STAND_INS, View
from fastuq._scores.verbs.request import Inputs

_MOST_PAIRS = 2**18
_MOST_VALUES = 2**23
_BATCH_VALUES = 2**17


class Atoms(NamedTuple):
    """Each point's forecast as a mixture of Student t terms. Axes: (point, term, component).

    A sample has scale 0, and a normal has infinitely many degrees of freedom.
    """

    center: Array
    scale: Array
    freedom: Array
    weight: Array
    """(Point, term). Zero where the term is missing or invalid."""
    once: Array
    """(Term,). True for samples, which must not be paired with themselves."""


def atoms_of(inputs: Inputs, *, marginal: bool, pooled: bool) -> Atoms:
    """The terms of all models. If `pooled`, the points become the terms of one mixture."""
    points = np.broadcast_shapes(*(array.shape[:-3] for array in inputs.arrays()))
    pieces, first = [], 0
    for part in inputs.parts:
        models = part.arrays[0].shape[-3]
        share = 1.0 if inputs.weights is None else inputs.weights[..., first : first + models, :, :]
        pieces.append(_part_atoms(part, points, share, marginal, pooled))
        first += models
    *fields, once = zip(*pieces, strict=True)
    center, scale, freedom, weight = (np.concatenate(field, axis=1) for field in fields)
    return _in_order(Atoms(center, scale, freedom, weight, np.concatenate(once)), pooled)


def median_distance(
    atoms: Atoms, bounds: tuple[float, float], rng: np.random.Generator
) -> float | None:
    """The median, or that of the non-zero distances if it is 0, or None if all are 0."""
    points, terms, components = atoms.center.shape
    if not points:
        return None
    most = min(_MOST_PAIRS, _MOST_VALUES // max(components, 1))
    if atoms.once.all() and points * terms * (terms - 1) // 2 <= most:
        point, first, second, weight = _every_pair(atoms)
    else:
        point, first, second, weight = _random_pairs(atoms, most, rng)
    distance = np.empty(point.size)
    step = max(1, _BATCH_VALUES // max(components, 1))
    for start in range(0, point.size, step):
        at = slice(start, start + step)
        x, y = (np.clip(_draw(atoms, point[at], t[at], rng), *bounds) for t in (first, second))
        distance[at] = np.hypot.reduce(x - y, axis=-1, initial=0.0)
    if not (distance > 0).any():
        return None
    return _median(distance, weight) or _median(distance[distance > 0], weight[distance > 0])


def term_count(part: Distribution, core_axes: int) -> int:
    """How many terms a forecast has at one point, in all its models."""
    models, members = part.arrays[0].shape[-core_axes : 2 - core_axes]
    return int(models * (STAND_INS if _by_quantiles(part) else members))


def _by_quantiles(part: Distribution) -> bool:
    return part.blueprint.view_type.stand_ins is View.stand_ins


def _terms(part: Distribution) -> list[Array]:
    """The centres, scales, degrees of freedom and weights, laid out as the forecast's arrays."""
    with np.errstate(all="ignore"):
        view = part.map(lambda array: array.swapaxes(-1, -2)).view(Context(1, Tally()))
        weights = getattr(view, "weights", None)
        terms = np.broadcast_arrays(*view.stand_ins(), 1.0 if weights is None else weights)
    return [array.swapaxes(-1, -2) for array in terms]


def _part_atoms(
    part: Distribution, points: tuple[int, ...], share: Array | float, marginal: bool, pooled: bool
) -> Atoms:
    given = [*_terms(part), np.asarray(share)]
    shape = (*points, *given[0].shape[-3:])
    arrays = [np.broadcast_to(np.asarray(a, np.float64), shape) for a in given]
    if pooled:
        arrays = [a.reshape(1, 1, int(np.prod(points)), shape[-1]) for a in arrays]
    if marginal:
        arrays = [np.moveaxis(a, -1, 0)[..., None] for a in arrays]
    core = arrays[0].shape[-3:]
    count = int(np.prod(arrays[0].shape[:-3]))
    center, scale, freedom, weight, shares = (a.reshape(count, *core) for a in arrays)

    known = np.isfinite(center) & np.isfinite(scale)
    masked = ~known.any(axis=(1, 2), keepdims=True)
    usable = (known | masked).all(axis=-1) & known.any(axis=-1)
    weight = np.where(usable & (weight[..., 0] > 0), weight[..., 0], 0.0)
    weight = normalised(weight) * np.where(shares[..., 0] > 0, shares[..., 0], 0.0)

    flat = (count, core[0] * core[1])
    center, scale, freedom = (
        np.where(known, a, fill).reshape(*flat, core[2])
        for a, fill in ((center, 0.0), (scale, 0.0), (freedom, np.inf))
    )
    once = np.full(flat[1], part.blueprint.view_type.SAMPLED or _by_quantiles(part))
    return Atoms(center, scale, freedom, weight.reshape(flat), once)


def normalised(weight: Array) -> Array:
    """Weights that sum to 1 along the last axis, or zeros where they cannot."""
    total = weight.sum(axis=-1, keepdims=True)
    return np.divide(
        weight, total, out=np.zeros(weight.shape), where=(total > 0) & (total < np.inf)
    )


def _in_order(atoms: Atoms, pooled: bool) -> Atoms:
    """The points that have a pair, sorted by content so that the order of axes leaves no trace."""
    weight = normalised(atoms.weight)
    choices = ((weight > 0) * np.where(atoms.once, 1, 2)).sum(axis=1)
    fields = [field[choices > 1] for field in (*atoms[:3], weight)]
    axis = 1 if pooled else 0
    others = tuple({0, 1, 2} - {axis})
    center, scale, _, weight = fields
    keys = (weight[..., None] ** 2, scale, np.abs(center), center)
    order = np.lexsort([key.sum(axis=others) for key in keys])
    center, scale, freedom, weight = (field.take(order, axis=axis) for field in fields)
    return Atoms(center, scale, freedom, weight, atoms.once)


def _every_pair(atoms: Atoms) -> tuple[Array, Array, Array, Array]:
    first, second = np.triu_indices(atoms.once.size, 1)
    weight = normalised(atoms.weight[:, first] * atoms.weight[:, second])
    point, pair = np.nonzero(weight)
    return point, first[pair], second[pair], weight[point, pair]


def _random_pairs(
    atoms: Atoms, count: int, rng: np.random.Generator
) -> tuple[Array, Array, Array, Array]:
    points, terms = atoms.weight.shape
    # Each row sums to 1, so row p covers the range from p to p + 1.
    edges = np.cumsum(atoms.weight)
    point = np.arange(count) * points // count
    picks = np.searchsorted(edges, point + rng.random((2, count)), side="right") - point * terms
    first, second = np.clip(picks, 0, terms - 1)
    kept = (first != second) | ~atoms.once[first]
    kept &= (atoms.weight[point, first] > 0) & (atoms.weight[point, second] > 0)
    point = point[kept]
    return point, first[kept], second[kept], 1 / np.bincount(point)[point]


def _draw(atoms: Atoms, point: Array, term: Array, rng: np.random.Generator) -> Array:
    values = atoms.center[point, term]
    if atoms.once.all():
        return np.asarray(values)
    noise, freedom = rng.standard_normal(values.shape), atoms.freedom[point, term]
    heavy = np.isfinite(freedom)
    noise[heavy] = rng.standard_t(freedom[heavy])
    return np.asarray(values + atoms.scale[point, term] * np.clip(noise, -1e100, 1e100))


def _median(values: Array, weight: Array) -> float:
    """The weighted median. Where the weight splits evenly between two values, their mean."""
    order = np.argsort(values, kind="stable")
    below = np.cumsum(weight[order])
    halves = below[-1] / 2 * np.array([1 - 1e-9, 1 + 1e-9])
    return float(values[order[np.searchsorted(below, halves)]].mean())
