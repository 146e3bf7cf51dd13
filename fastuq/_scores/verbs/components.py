"""The last step before the core, which `execute` takes for each block of NumPy arrays.

The axes of `vector_dims` become one component axis, and every array of a forecast is broadcast to
the same numbers of models, members and components.
"""

from __future__ import annotations

import math

import numpy as np

from fastuq._base.arrays import Array, exact_in_float32
from fastuq._scores.compute.distribution import Distribution
from fastuq._scores.verbs.request import Inputs

_LONG_RUN = 16


def flattened(inputs: Inputs, *, keep_order: bool = False, fold: bool = True) -> Inputs:
    """Views of the inputs with the axes (*points, *folds, model, member, component).

    Component axes that one stride covers become the last axis, and the others become folds. Unless
    `keep_order`, they are taken in memory order. Without `fold`, arrays that need folds are copied.
    """
    width, obs = inputs.component_axes, inputs.obs
    if width == 1 and _is_ready(inputs):
        return inputs
    components = component_shape(inputs)
    parts = [_filled(part, components, inputs.single) for part in inputs.parts]
    if obs is not None:
        obs = _stretched(obs, (1, 1, *components), inputs.single)
    inputs = inputs._replace(parts=parts, obs=obs)
    if width == 1:
        return inputs
    extras = (_stretched(extra, (1, 1, *components), False) for extra in inputs.extras)
    inputs = inputs._replace(extras=tuple(extras))
    order = list(range(-width, 0))
    if not keep_order:
        order.sort(key=lambda axis: -abs(parts[0].arrays[0].strides[axis]))
    runs = _runs(inputs.arrays(), components, order) if fold else [order]
    lengths = [math.prod(components[axis] for axis in run) for run in runs]
    # The engine reads long vectors a run at a time.
    chosen = -1 if keep_order or lengths[-1] >= _LONG_RUN else lengths.index(max(lengths))
    last = runs.pop(chosen)
    folds = [axis for run in runs for axis in run]

    def folded(array: Array) -> Array:
        points = range(array.ndim - width - 2)
        array = array.transpose(*points, *folds, -width - 2, -width - 1, *last)
        return array.reshape(*array.shape[: -len(last)], math.prod(array.shape[-len(last) :]))

    return inputs.map(folded)._replace(component_axes=1, folds=len(folds))


def component_shape(inputs: Inputs) -> tuple[int, ...]:
    """The lengths of the component axes."""
    width = inputs.component_axes
    shapes = {a.shape[-width:] for part in inputs.parts for a in part.arrays}
    if inputs.obs is not None:
        shapes.add(inputs.obs.shape[-width:])
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _runs(arrays: list[Array], components: tuple[int, ...], order: list[int]) -> list[list[int]]:
    """The axes of `order`, in groups that one stride covers in every array."""
    runs: list[list[int]] = [[]]
    previous = None
    for axis in order:
        if components[axis] > 1:
            if previous is not None and not all(_joins(a, previous, axis) for a in arrays):
                runs.append([])
            previous = axis
        runs[-1].append(axis)
    return runs


def _joins(array: Array, outer: int, inner: int) -> bool:
    """Whether two axes can be reshaped into one without a copy. Those of length 1 always can."""
    length = array.shape[inner]
    return length == 1 or array.strides[outer] == array.strides[inner] * length


def _is_ready(inputs: Inputs) -> bool:
    """Whether no array needs broadcasting or a narrower type, as in most calls."""
    obs = inputs.obs
    if obs is not None and obs.size == 1:
        return False
    components = (inputs.parts[0].arrays[0] if obs is None else obs).shape[-1]
    for part in inputs.parts:
        core = (*part.arrays[0].shape[-3:-1], components)
        if part.weights is not None:
            return False
        for array in part.arrays:
            if array.size == 1 or array.shape[-3:] != core:
                return False
    return True


def _filled(part: Distribution, components: tuple[int, ...], single: bool) -> Distribution:
    start = -2 - len(components)
    own = part.arrays
    weights = part.weights
    shapes = {a.shape[start : start + 2] for a in (own if weights is None else (*own, weights))}
    core = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    arrays = tuple(_stretched(array, core + components, single) for array in own)
    if weights is not None:
        weights = _stretched(weights, core + (1,) * len(components), False)
    return Distribution(part.blueprint, arrays, weights)


def _stretched(array: Array, core: tuple[int, ...], single: bool) -> Array:
    if single and array.size == 1 and array.dtype == np.float64:
        array = _narrowed(array)
    if array.shape[-len(core) :] == core:
        return array
    return np.broadcast_to(array, array.shape[: -len(core)] + core)


def _narrowed(number: Array) -> Array:
    """A Python number in float32 if that is exact. Otherwise the core computes in float64."""
    return number.astype(np.float32) if exact_in_float32(number.item()) else number
