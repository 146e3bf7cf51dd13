"""The median heuristic for the Gaussian kernel's bandwidth.

It reads a subsample of bounded size, and takes the median distance between two distinct draws.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array, part_of
from fastuq._base.messages import Tally
from fastuq._base.parameters import Context
from fastuq._labels.arguments import ArrayInput, Dims, WeightsInput, as_dims
from fastuq._run.bind import MEMBER
from fastuq._run.job import Block, Input, Operand, is_dask
from fastuq._scores.compute.call import Distribution, Inputs
from fastuq._scores.compute.view import STAND_INS, View
from fastuq._scores.events import place_bounds
from fastuq._scores.forecasts import Blueprint, Forecast, Normal, Samples
from fastuq._scores.rules import Rule, RuleName, as_rule
from fastuq._scores.verbs import by_axis, by_label
from fastuq._scores.verbs.layout import Arranged, ForecastKeys, VerbLayout
from fastuq._scores.verbs.request import OBS, models_request

# The limits of the subsample that is read.
_FEWEST_POINTS, _MOST_POINTS, _MOST_COMPONENTS, _MOST_VALUES = 4, 2**14, 2**12, 2**19
_ATTEMPTS = 4
# The limits of the pairs that are drawn from it, and the values that are drawn at once.
_MOST_PAIRS, _MOST_DRAWN_VALUES, _BATCH_VALUES = 2**18, 2**23, 2**17
_OBSERVED = ForecastKeys(Blueprint(Samples), [OBS], "")


def median_heuristic(
    forecast: Forecast | Sequence[Forecast] | ArrayInput,
    dim: Hashable | None = None,
    *,
    vector_dims: Dims = None,
    weights: WeightsInput = None,
    rule: RuleName | Rule | None = None,
    seed: int = 0,
) -> float:
    """A bandwidth γ for `GaussianKernel`: the median distance between two distinct draws.

    The two draws come from the forecast at one point, and the distances are pooled over points. If
    the median is 0, as with dry days, that of the non-zero distances is taken. Missing and invalid
    values are left out. The result is in the units of the forecast.

    Large inputs are subsampled, in a way that depends on `seed` and not on chunks or axis order.
    Lazy inputs are computed for that subsample only.

    Args:
        forecast: A forecast type or a list of them. A bare array is taken as observations, and
            the two draws are then its values at two different points.
        dim, weights: The models' dimension and weights. Draws come from the models' mixture.
        vector_dims: The dimensions over which the Euclidean distance is taken.
        rule: The rule in which γ will be used. With `ThresholdWeighted` the draws are clipped
            first, and with `Marginal` each component gives its own distances.

    Raises:
        ValueError: No two draws differ.
    """
    items = forecast if isinstance(forecast, list | tuple) else (forecast,)
    pooled = not any(isinstance(item, Forecast) for item in items)
    if pooled and dim is not None:
        raise ValueError("a bare array is pooled as observations; for members, pass Samples(...)")
    request = models_request(
        Normal(forecast, 0.0) if pooled else forecast, dim, weights, as_dims(vector_dims)
    )
    if request.by_variable() is not None:
        raise TypeError("each variable of a Dataset has its own bandwidth; select one")
    arranged = by_label.arrange(request)[0] if request.is_labelled() else by_axis.arrange(request)
    if pooled:
        arranged.arrays[OBS] = next(iter(arranged.arrays.values()))
    placed, fields = place_bounds(as_rule("gaussian" if rule is None else rule), request.quantity())
    if fields:
        raise ValueError("the rule has a field as a bound; clip the values, and leave the rule out")
    return median_bandwidth("score" if pooled else "entropy", arranged, placed, seed)


def pooled_bandwidth(obs: Operand) -> float:
    """The median heuristic on bound observations, each of which is a single number."""
    if isinstance(obs, Input):
        obs = obs.with_axes((*obs.order, "(model)", MEMBER, "(component)"))
    arranged = Arranged(VerbLayout((), (), 1, single=False), {OBS: obs}, obs.shape[:-3])
    return median_bandwidth("score", arranged, as_rule("gaussian"))


def median_bandwidth(verb: str, arranged: Arranged, rule: Rule, seed: int = 0) -> float:
    """The median heuristic on the observations of a score, the truth of a divergence, or else the
    forecast. A score whose bandwidth followed the forecast would not be proper."""
    pooled, forecasts = verb == "score", arranged.layout.forecasts
    forecasts = [_OBSERVED] if pooled else forecasts[1:] if verb == "divergence" else forecasts
    layout = arranged.layout._replace(forecasts=forecasts, extras=(), keeps_order=True)
    keys = {*layout.weights, *(key for forecast in forecasts for key in forecast.parameters)}
    arrays = {key: array for key, array in arranged.arrays.items() if key in keys}
    for attempt in range(_ATTEMPTS):
        sample, share, is_whole = _subsample(layout, arrays, seed + attempt)
        terms = _terms_of(layout.inputs(sample, fold=False), rule.marginal, pooled)
        distance = _median_distance(terms, rule.bounds, np.random.default_rng(seed))
        if distance is not None:
            return distance if rule.marginal else distance / math.sqrt(share)
        if is_whole:
            break
    source = "observations" if pooled else "draws at one point"
    raise ValueError(
        f"the median heuristic found no two {source} that differ; give the bandwidth yourself, as "
        "in GaussianKernel(gamma=1.0)"
    )


def _subsample(
    layout: VerbLayout, arrays: Mapping[str, Operand], seed: int
) -> tuple[Block, float, bool]:
    """A lattice of points and components, the share of components kept, and whether it is all."""
    width, terms = layout.component_axes, 0
    points = np.broadcast_shapes(*(array.shape[: -2 - width] for array in arrays.values()))
    components = np.broadcast_shapes(*(array.shape[-width:] for array in arrays.values()))
    for blueprint, (first, *_), _ in layout.forecasts:
        models, members = arrays[first].shape[-2 - width : -width]
        terms += models * (STAND_INS if _by_quantiles(blueprint) else members)
    across, kept = _lattice(components, _MOST_COMPONENTS, seed)
    most = min(_MOST_POINTS, max(_FEWEST_POINTS, _MOST_VALUES // max(kept * terms, 1)))
    along, taken = _lattice(points, most, seed)
    box = (*along, slice(None), slice(None), *across)
    sample = {key: part_of(array, box[-array.ndim :]) for key, array in arrays.items()}
    if lazy := {key: array for key, array in sample.items() if is_dask(array)}:
        import dask.array as da

        # A slice is a view, which would keep its whole chunk in memory.
        sample |= da.compute({key: da.map_blocks(np.copy, a) for key, a in lazy.items()})[0]
    share = kept / max(math.prod(components), 1)
    return sample, share, taken == math.prod(points) and share == 1


def _lattice(shape: Sequence[int], most: int, seed: int) -> tuple[list[slice], int]:
    """Strided slices that take about `most` entries or fewer, and how many they take.

    Each slice depends on lengths alone, so the order of the axes does not matter. Strides are odd
    and no multiple of 3, or they would keep meeting the same hour of the day or month of the year.
    """
    slices, taken, left = {}, 1, len(shape)
    for length in sorted(set(shape)):
        repeats = list(shape).count(length)
        stride = max(1, math.ceil(length / max((most / max(taken, 1)) ** (1 / left), 1) - 1e-9))
        while math.gcd(stride, 6) > 1:
            stride += 1
        start = int(np.random.default_rng([seed, length]).integers(max(min(stride, length), 1)))
        slices[length] = slice(start, None, stride)
        taken *= len(range(start, length, stride)) ** repeats
        left -= repeats
    return [slices[length] for length in shape], taken


class _Terms(NamedTuple):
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


def _terms_of(inputs: Inputs, marginal: bool, pooled: bool) -> _Terms:
    """The terms of all models. If `pooled`, the points become the terms of one mixture."""
    arrays = [inputs.weights, *(a for part in inputs.parts for a in (*part.arrays, part.weights))]
    points = np.broadcast_shapes(*(array.shape[:-3] for array in arrays if array is not None))
    pieces, first = [], 0
    for part in inputs.parts:
        models = part.arrays[0].shape[-3]
        share = 1.0 if inputs.weights is None else inputs.weights[..., first : first + models, :, :]
        pieces.append(_part_terms(part, points, share, marginal, pooled))
        first += models
    *fields, once = zip(*pieces, strict=True)
    center, scale, freedom, weight = (np.concatenate(field, axis=1) for field in fields)
    return _in_order(_Terms(center, scale, freedom, weight, np.concatenate(once)), pooled)


def _median_distance(
    terms: _Terms, bounds: tuple[float, float], rng: np.random.Generator
) -> float | None:
    """The median, or that of the non-zero distances if it is 0, or None if all are 0."""
    points, count, components = terms.center.shape
    if not points:
        return None
    most = min(_MOST_PAIRS, _MOST_DRAWN_VALUES // max(components, 1))
    if terms.once.all() and points * count * (count - 1) // 2 <= most:
        point, first, second, weight = _every_pair(terms)
    else:
        point, first, second, weight = _random_pairs(terms, most, rng)
    distance = np.empty(point.size)
    step = max(1, _BATCH_VALUES // max(components, 1))
    for start in range(0, point.size, step):
        at = slice(start, start + step)
        x, y = (np.clip(_draw(terms, point[at], t[at], rng), *bounds) for t in (first, second))
        distance[at] = np.hypot.reduce(x - y, axis=-1, initial=0.0)
    if not (distance > 0).any():
        return None
    return _median(distance, weight) or _median(distance[distance > 0], weight[distance > 0])


def _by_quantiles(blueprint: Blueprint) -> bool:
    """Whether some of its quantiles stand in for a forecast, as if they were samples."""
    return blueprint.view_type.stand_ins is View.stand_ins


def _part_terms(
    part: Distribution, points: tuple[int, ...], share: Array | float, marginal: bool, pooled: bool
) -> _Terms:
    """The terms of one forecast, whose models have the weights `share`."""
    with np.errstate(all="ignore"):
        view = part.map(lambda array: array.swapaxes(-1, -2)).view(Context(1, Tally()))
        weights = 1.0 if view.weights is None else view.weights
        terms = np.broadcast_arrays(*view.stand_ins(), weights)
    given = [*(array.swapaxes(-1, -2) for array in terms), np.asarray(share)]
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
    weight = _normalised(weight) * np.where(shares[..., 0] > 0, shares[..., 0], 0.0)

    flat = (count, core[0] * core[1])
    center, scale, freedom = (
        np.where(known, a, fill).reshape(*flat, core[2])
        for a, fill in ((center, 0.0), (scale, 0.0), (freedom, np.inf))
    )
    once = np.full(flat[1], part.blueprint.view_type.SAMPLED or _by_quantiles(part.blueprint))
    return _Terms(center, scale, freedom, weight.reshape(flat), once)


def _normalised(weight: Array) -> Array:
    """Weights that sum to 1 along the last axis, or zeros where they cannot."""
    total = weight.sum(axis=-1, keepdims=True)
    return np.divide(
        weight, total, out=np.zeros(weight.shape), where=(total > 0) & (total < np.inf)
    )


def _in_order(terms: _Terms, pooled: bool) -> _Terms:
    """The points that have a pair, sorted by content so that the order of axes leaves no trace."""
    weight = _normalised(terms.weight)
    choices = ((weight > 0) * np.where(terms.once, 1, 2)).sum(axis=1)
    fields = [field[choices > 1] for field in (*terms[:3], weight)]
    axis = 1 if pooled else 0
    others = tuple({0, 1, 2} - {axis})
    center, scale, _, weight = fields
    keys = (weight[..., None] ** 2, scale, np.abs(center), center)
    order = np.lexsort([key.sum(axis=others) for key in keys])
    center, scale, freedom, weight = (field.take(order, axis=axis) for field in fields)
    return _Terms(center, scale, freedom, weight, terms.once)


def _every_pair(terms: _Terms) -> tuple[Array, Array, Array, Array]:
    first, second = np.triu_indices(terms.once.size, 1)
    weight = _normalised(terms.weight[:, first] * terms.weight[:, second])
    point, pair = np.nonzero(weight)
    return point, first[pair], second[pair], weight[point, pair]


def _random_pairs(
    terms: _Terms, count: int, rng: np.random.Generator
) -> tuple[Array, Array, Array, Array]:
    points, each = terms.weight.shape
    # Each row sums to 1, so row p covers the range from p to p + 1.
    edges = np.cumsum(terms.weight)
    point = np.arange(count) * points // count
    picks = np.searchsorted(edges, point + rng.random((2, count)), side="right") - point * each
    first, second = np.clip(picks, 0, each - 1)
    kept = (first != second) | ~terms.once[first]
    kept &= (terms.weight[point, first] > 0) & (terms.weight[point, second] > 0)
    point = point[kept]
    return point, first[kept], second[kept], 1 / np.bincount(point)[point]


def _draw(terms: _Terms, point: Array, term: Array, rng: np.random.Generator) -> Array:
    values = terms.center[point, term]
    if terms.once.all():
        return np.asarray(values)
    noise, freedom = rng.standard_normal(values.shape), terms.freedom[point, term]
    heavy = np.isfinite(freedom)
    noise[heavy] = rng.standard_t(freedom[heavy])
    return np.asarray(values + terms.scale[point, term] * np.clip(noise, -1e100, 1e100))


def _median(values: Array, weight: Array) -> float:
    """The weighted median. Where the weight splits evenly between two values, their mean."""
    order = np.argsort(values, kind="stable")
    below = np.cumsum(weight[order])
    halves = below[-1] / 2 * np.array([1 - 1e-9, 1 + 1e-9])
    return float(values[order[np.searchsorted(below, halves)]].mean())
