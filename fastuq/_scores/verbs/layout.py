"""A verb's arrays by key, in the layout of the core, and the running of a function on them.

by_axis.py or by_label.py give every array the axes (*points, model, member, *components), with
length 1 where it lacks one. For each block of points, `VerbLayout.inputs` then makes the core's
`Inputs`, which have a single axis of components.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array, exact_in_float32
from fastuq._base.messages import collect
from fastuq._base.parameters import Context
from fastuq._engine.threads import resolve_threads
from fastuq._labels.arguments import (
    joint_precision,
    precision,
)
from fastuq._run.job import (
    Block,
    Input,
    Job,
    Operand,
    ResultType,
    copied_bytes,
    is_dask,
    realized,
    settled,
)
from fastuq._run.map_points import map_points
from fastuq._run.planning import is_one_block
from fastuq._scores.compute.call import Distribution, Inputs
from fastuq._scores.forecasts import Blueprint
from fastuq._scores.verbs.request import GAMMA, OBS, WEIGHTS, Request

PointFunction = Callable[[Inputs, int | None], Sequence[Array]]
"""Gives fields from a block's inputs and a thread count, for each point alone. It must pickle."""
_LONG_RUN = 16
_broadcast = functools.lru_cache(maxsize=256)(np.broadcast_shapes)


class ForecastKeys(NamedTuple):
    """The keys of one forecast's arrays, such as "0.mu" and "0.sigma"."""

    blueprint: Blueprint
    parameters: Sequence[str]
    weights: str
    """That of its members' weights, which it need not have."""


class VerbLayout(NamedTuple):
    """What a verb's arrays are. It holds none of them, so tasks can carry it."""

    forecasts: Sequence[ForecastKeys]
    extras: Sequence[str]
    """The keys of any fields of thresholds, bounds or levels."""
    component_axes: int
    single: bool
    """Whether the result is float32."""
    keeps_order: bool = False
    """Whether the order of the components matters. Otherwise they are taken in memory order."""

    @property
    def weights(self) -> list[str]:
        """The keys of all the weights that there may be."""
        return [WEIGHTS, *(forecast.weights for forecast in self.forecasts)]

    def inputs(self, block: Block, *, fold: bool = True) -> Inputs:
        """Views of a block's arrays, with the axes (*points, *folds, model, member, component).

        Component axes that one stride covers become the last axis, and the others become folds.
        Without `fold`, arrays that need folds are copied.
        """
        arrays, folds = block if self._is_filled(block) else self._filled(block), 0
        if self.component_axes > 1:
            arrays, folds = _folded(arrays, self.component_axes, self.keeps_order, fold)
        take, get, parts = arrays.__getitem__, arrays.get, []
        for blueprint, keys, weights in self.forecasts:
            parts.append(Distribution(blueprint, tuple(map(take, keys)), get(weights)))
        extras = tuple(map(take, self.extras))
        return Inputs(parts, get(OBS), get(WEIGHTS), get(GAMMA), self.single, folds, extras)

    def _is_filled(self, block: Block) -> bool:
        """Whether the block is just one array of a forecast and any observations, with the same
        components and no Python number. Most small calls are."""
        first, obs = block[self.forecasts[0].parameters[0]], block.get(OBS)
        if obs is None or len(block) != 2:
            return len(block) == 1
        width = self.component_axes
        return obs.size > 1 and first.size > 1 and obs.shape[-width:] == first.shape[-width:]

    def _filled(self, block: Block) -> Block:
        """Each forecast with one number of models and members, and all with every component."""
        width, single, arrays = self.component_axes, self.single, {}
        components = _broadcast(*[array.shape[-width:] for array in block.values()])
        for _, keys, weights in self.forecasts:
            own = (*keys, weights) if weights in block else keys
            terms = _broadcast(*[block[key].shape[-2 - width : -width] for key in own])
            for key in keys:
                arrays[key] = _stretched(block[key], terms + components, single)
            if weights in block:
                arrays[weights] = _stretched(block[weights], terms + (1,) * width)
        if OBS in block:
            arrays[OBS] = _stretched(block[OBS], components, single)
        for key in (WEIGHTS, GAMMA, *self.extras):
            if (array := block.get(key)) is not None:
                is_constant = array.shape[-width:] == (1,) * width
                arrays[key] = array if is_constant else _stretched(array, components)
        return arrays


@functools.lru_cache(maxsize=256)
def _layout(
    blueprints: tuple[Blueprint, ...], extras: tuple[str, ...], component_axes: int, single: bool
) -> VerbLayout:
    forecasts = [
        ForecastKeys(each, [f"{n}.{p.name}" for p in each.parameters], f"{n}.{WEIGHTS}")
        for n, each in enumerate(blueprints)
    ]
    return VerbLayout(forecasts, extras, component_axes, single)


class Arranged(NamedTuple):
    """A request's arrays, unread, and the shape of their points."""

    layout: VerbLayout
    arrays: dict[str, Operand]
    shape: tuple[int, ...]

    @classmethod
    def of(
        cls,
        request: Request,
        forecasts: Sequence[Iterable[Operand]],
        others: Mapping[str, Operand],
        shape: tuple[int, ...],
    ) -> Arranged:
        """From each forecast's arrays with any weights last, and the other arrays by key."""
        width, single, blueprints = len(request.vector_dims) or 1, None, []
        for forecast in request.forecasts:
            blueprints.append(forecast._blueprint)
            single = joint_precision(single, forecast._single)
        for key, given in request.fields().items():
            single = joint_precision(single, precision(given, others[key]))
        layout = _layout(tuple(blueprints), tuple(request.extras), width, bool(single))
        arrays: dict[str, Operand] = {}
        for number, (_, keys, weights) in enumerate(layout.forecasts):
            arrays.update(zip((*keys, weights), forecasts[number], strict=False))
        arrays.update(others)
        for key in arrays.keys() & layout.weights if request.vector_dims else ():
            if arrays[key].shape[-width:] != (1,) * width:
                raise ValueError(
                    "weights must not vary along vector_dims: one weight is for a whole vector"
                )
        return cls(layout, arrays, shape)

    def with_gamma(self, gamma: float) -> Arranged:
        """With one bandwidth for all points."""
        ndim = len(self.shape) + 2 + self.layout.component_axes
        return self._replace(arrays=self.arrays | {GAMMA: np.full((1,) * ndim, gamma)})

    def execute(
        self, function: PointFunction, threads: int | None, scratch_bytes: int = 0
    ) -> Sequence[Array]:
        """The function's fields at all the points. They are dask arrays if any input is.

        `scratch_bytes` is the temporary memory that it needs for each input value. Small calls are
        made often, so one that would be a single block skips the runner.
        """
        layout, arrays, points = self.layout, self.arrays, len(self.shape)
        if not scratch_bytes and set(map(type, arrays.values())) == {np.ndarray}:
            return function(layout.inputs(arrays), threads)  # type: ignore[arg-type]
        is_lazy = any(map(is_dask, arrays.values()))
        copied = sum(copied_bytes(array) + scratch_bytes * array.size for array in arrays.values())
        if is_one_block(copied) and not is_lazy:
            return function(layout.inputs({key: realized(a) for key, a in arrays.items()}), threads)
        ndim = points + 2 + layout.component_axes
        arrays = {
            key: array if isinstance(array, Input) else array[(None,) * (ndim - array.ndim)]
            for key, array in arrays.items()
        }
        values = sum(math.prod(array.shape[points:]) for array in arrays.values())
        work = functools.partial(_on_block, function, layout)
        job = Job(work, arrays, dict(enumerate(self.shape)), scratch_bytes=scratch_bytes * values)
        results = None
        if is_lazy:
            resolve_threads(1 if threads is None else threads)
            results = [ResultType(field.dtype) for field in self.rehearse(function)]
        return map_points(job, results, threads)

    def rehearse(self, function: PointFunction) -> Sequence[Array]:
        """Run the function on no points, to raise its errors now and learn its results' types."""
        with collect():
            return function(self.on_no_points(), 1)

    def on_no_points(self) -> Inputs:
        """The inputs with a first axis of length 0, but for weights and bandwidths in memory.

        Those keep their values, so that they get checked.
        """
        core, block = 2 + self.layout.component_axes, {}
        for key, array in self.arrays.items():
            shape = (0, *[1] * len(self.shape), *array.shape[-core:])
            is_option = key in (GAMMA, *self.layout.weights) and not is_dask(array)
            if is_option and isinstance(values := settled(array), np.ndarray):
                block[key] = values[None]
            else:
                block[key] = np.empty(shape, array.dtype)
        return self.layout.inputs(block, fold=False)


def _on_block(
    function: PointFunction, layout: VerbLayout, context: Context, block: Block
) -> Sequence[Array]:
    return function(layout.inputs(block), context.threads)


def _stretched(array: Array, last: tuple[int, ...], single: bool = False) -> Array:
    """The array with these last axes. With `single`, a Python number becomes float32 if that is
    exact, and otherwise the core computes in float64."""
    if single and array.size == 1 and array.dtype == np.float64 and exact_in_float32(array.item()):
        array = array.astype(np.float32)
    if array.shape[-len(last) :] == last:
        return array
    return np.broadcast_to(array, array.shape[: -len(last)] + last)


def _folded(arrays: Block, width: int, keeps_order: bool, fold: bool) -> tuple[Block, int]:
    """The arrays with `width` component axes as folds and a last axis, and the number of folds."""
    first, order = next(iter(arrays.values())), list(range(-width, 0))
    if not keeps_order:
        order.sort(key=lambda axis: -abs(first.strides[axis]))
    runs: list[list[int]] = [[]]  # The axes of `order`, in groups that one stride covers.
    previous = None
    for axis in order:
        if fold and first.shape[axis] > 1:
            if previous is not None and not all(_joins(a, previous, axis) for a in arrays.values()):
                runs.append([])
            previous = axis
        runs[-1].append(axis)
    lengths = [math.prod(first.shape[axis] for axis in run) for run in runs]
    # The engine reads long vectors a run at a time.
    last = runs.pop(-1 if keeps_order or lengths[-1] >= _LONG_RUN else lengths.index(max(lengths)))
    folds = [axis for run in runs for axis in run]

    def folded(array: Array) -> Array:
        points = range(array.ndim - width - 2)
        array = array.transpose(*points, *folds, -width - 2, -width - 1, *last)
        return array.reshape(*array.shape[: -len(last)], math.prod(array.shape[-len(last) :]))

    return {key: folded(array) for key, array in arrays.items()}, len(folds)


def _joins(array: Array, outer: int, inner: int) -> bool:
    """Whether two axes can be reshaped into one without a copy. Those of length 1 always can."""
    length = array.shape[inner]
    return length == 1 or array.strides[outer] == array.strides[inner] * length
