"""The last step before the core: one component axis, and full lengths on the core axes."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from fastuq._core.arrays import Array, Distribution, Draws, Evidential, Normals, exact_in_float32
from fastuq._verbs.request import Inputs


def flattened(inputs: Inputs, *, keep_order: bool = False) -> Inputs:
    """The inputs with the axes (*points, model, member, component).

    Unless `keep_order`, the component axes are merged in memory order, which spares a copy.
    """
    width, obs = inputs.component_axes, inputs.obs
    if width == 1 and _is_ready(inputs):
        return inputs
    components = component_shape(inputs)
    parts = [_filled(part, components, inputs.single) for part in inputs.parts]
    if obs is not None:
        obs = _stretched(obs, (1, 1, *components), inputs.single)
    inputs = Inputs(parts, obs, inputs.weights, inputs.gamma, width, inputs.single)
    if width == 1:
        return inputs
    order = range(-width, 0) if keep_order else _memory_order(parts[0][0], width)

    def merged(array: Array) -> Array:
        array = array.transpose(*range(array.ndim - width), *order)
        return array.reshape(*array.shape[:-width], math.prod(array.shape[-width:]))

    return inputs.map(merged)._replace(component_axes=1)


def component_shape(inputs: Inputs) -> tuple[int, ...]:
    """The lengths of the component axes."""
    width = inputs.component_axes
    shapes = {a.shape[-width:] for part in inputs.parts for a in parameters(part)}
    if inputs.obs is not None:
        shapes.add(inputs.obs.shape[-width:])
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def parameters(part: Distribution) -> tuple[Any, ...]:
    """The arrays of a forecast, weights aside."""
    return part[:1] if type(part) is Draws else part[:2] if type(part) is Normals else part


def merges_freely(array: Array, width: int, *, keep_order: bool) -> bool:
    """Whether the component axes of an array can become one without a copy."""
    order = range(-width, 0) if keep_order else _memory_order(array, width)
    axes = [axis for axis in order if array.shape[axis] > 1]
    return all(
        array.strides[outer] == array.strides[inner] * array.shape[inner]
        for outer, inner in itertools.pairwise(axes)
    )


def _is_ready(inputs: Inputs) -> bool:
    """Whether there is nothing to stretch or narrow, as in most calls."""
    obs = inputs.obs
    if obs is not None and obs.size == 1:
        return False
    components = (inputs.parts[0][0] if obs is None else obs).shape[-1]
    for part in inputs.parts:
        core = (*part[0].shape[-3:-1], components)
        if getattr(part, "weights", None) is not None:
            return False
        for array in parameters(part):
            if array.size == 1 or array.shape[-3:] != core:
                return False
    return True


def _memory_order(array: Array, width: int) -> list[int]:
    return sorted(range(-width, 0), key=lambda axis: -abs(array.strides[axis]))


def _filled(part: Distribution, components: tuple[int, ...], single: bool) -> Distribution:
    start = -2 - len(components)
    own = parameters(part)
    weights = None if isinstance(part, Evidential) else part.weights
    shapes = {a.shape[start : start + 2] for a in (own if weights is None else (*own, weights))}
    core = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    arrays = [_stretched(array, core + components, single) for array in own]
    if isinstance(part, Evidential):
        return Evidential(*arrays)
    if weights is not None:
        weights = _stretched(weights, core + (1,) * len(components), False)
    if isinstance(part, Draws):
        return Draws(arrays[0], weights, part.fair)
    return Normals(arrays[0], arrays[1], weights)


def _stretched(array: Array, core: tuple[int, ...], single: bool) -> Array:
    if single and array.size == 1 and array.dtype == np.float64:
        array = _narrowed(array)
    if array.shape[-len(core) :] == core:
        return array
    return np.broadcast_to(array, array.shape[: -len(core)] + core)


def _narrowed(number: Array) -> Array:
    """A Python number in float32 if that is exact. Otherwise the core computes in float64."""
    return number.astype(np.float32) if exact_in_float32(number.item()) else number
