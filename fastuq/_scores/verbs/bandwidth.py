"""The median heuristic for the Gaussian kernel's bandwidth.

This file chooses the input and reads a subsample of bounded size. distances.py takes its median.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np

from fastuq._base.boxes import part_of
from fastuq._labels.arguments import ArrayInput, Dims, WeightsInput, as_dims
from fastuq._run.bind import MEMBER
from fastuq._run.inputs import Input, Operand, is_dask
from fastuq._scores.compute.distribution import Distribution
from fastuq._scores.events import place_bounds
from fastuq._scores.forecasts import Blueprint, Forecast, Normal, Samples
from fastuq._scores.rules import Rule, RuleName, as_rule
from fastuq._scores.verbs import by_axis, by_label
from fastuq._scores.verbs.components import component_shape, flattened
from fastuq._scores.verbs.distances import atoms_of, median_distance, term_count
from fastuq._scores.verbs.request import Inputs, models_request

_MOST_POINTS = 2**14
_MOST_VALUES = 2**19
_MOST_COMPONENTS = 2**12
_FEWEST_POINTS = 4
_ATTEMPTS = 4
_OBSERVED = Blueprint(Samples)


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
    if not request.is_labelled():
        inputs = by_axis.arrange(request)[0]
    elif request.by_variable() is None:
        inputs = by_label.arrange(request)[0]
    else:
        raise TypeError("each variable of a Dataset has its own bandwidth; select one")
    if pooled:
        inputs = inputs._replace(parts=[Distribution(_OBSERVED, inputs.parts[0].arrays[:1])])
    placed, fields = place_bounds(as_rule("gaussian" if rule is None else rule), request.quantity())
    if fields:
        raise ValueError("the rule has a field as a bound; clip the values, and leave the rule out")
    return _estimate(inputs, pooled, placed, seed)


def default_bandwidth(verb: str, inputs: Inputs, rule: Rule) -> float:
    """The bandwidth of a rule given none. A score's may not follow the forecast, to be proper."""
    if any(map(is_dask, inputs.arrays())):
        source = {"score": "obs", "divergence": "truth"}.get(verb, "forecast")
        raise ValueError(
            "the median heuristic would have to compute lazy inputs now; give gamma explicitly, "
            f"as in GaussianKernel(gamma=median_heuristic({source}))"
        )
    return heuristic_bandwidth(verb, inputs, rule)


def heuristic_bandwidth(verb: str, inputs: Inputs, rule: Rule) -> float:
    """The median heuristic on the input that suits the verb. It reads a subsample."""
    if inputs.obs is not None:
        inputs = inputs._replace(parts=[Distribution(_OBSERVED, (inputs.obs,))], obs=None)
    elif verb == "divergence":
        inputs = inputs._replace(parts=inputs.parts[1:])
    return _estimate(inputs, verb == "score", rule, 0)


def pooled_bandwidth(obs: Operand) -> float:
    """The median heuristic on bound observations, each of which is a single number."""
    if isinstance(obs, Input):
        obs = obs.with_axes((*obs.order, "(model)", MEMBER, "(component)"))
    inputs = Inputs([Distribution._make((_OBSERVED, (obs,), None))], None, None, None, 1, False)
    return _estimate(inputs, True, as_rule("gaussian"), 0)


def _estimate(inputs: Inputs, pooled: bool, rule: Rule, seed: int) -> float:
    for attempt in range(_ATTEMPTS):
        sample, share, whole = _subsample(inputs, seed + attempt)
        atoms = atoms_of(sample, marginal=rule.marginal, pooled=pooled)
        distance = median_distance(atoms, rule.bounds, np.random.default_rng(seed))
        if distance is not None:
            return distance if rule.marginal else distance / math.sqrt(share)
        if whole:
            break
    source = "observations" if pooled else "draws at one point"
    raise ValueError(
        f"the median heuristic found no two {source} that differ; give the bandwidth yourself, as "
        "in GaussianKernel(gamma=1.0)"
    )


def _subsample(inputs: Inputs, seed: int) -> tuple[Inputs, float, bool]:
    """A lattice of points and components, the share of components kept, and whether it is all."""
    arrays, core = inputs.arrays(), inputs.core_axes
    points = np.broadcast_shapes(*(array.shape[:-core] for array in arrays))
    components = component_shape(inputs)
    across, kept = _lattice(components, _MOST_COMPONENTS, seed)
    values = kept * sum(term_count(part, core) for part in inputs.parts)
    most = min(_MOST_POINTS, max(_FEWEST_POINTS, _MOST_VALUES // max(values, 1)))
    along, taken = _lattice(points, most, seed)
    region = (*along, slice(None), slice(None), *across)
    sample = _computed(inputs.map(lambda array: part_of(array, region[-array.ndim :])))
    share = kept / max(math.prod(components), 1)
    whole = taken == math.prod(points) and share == 1
    return flattened(sample, keep_order=True, fold=False), share, whole


def _computed(inputs: Inputs) -> Inputs:
    if not any(map(is_dask, inputs.arrays())):
        return inputs
    import dask
    import dask.array as da

    # A slice is a view, which would keep its whole chunk in memory.
    wanted = [da.map_blocks(np.copy, a) if is_dask(a) else a for a in inputs.arrays()]
    supply = iter(dask.compute(*wanted))
    return inputs.map(lambda _: next(supply))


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
