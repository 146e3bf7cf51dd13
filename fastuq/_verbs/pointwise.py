"""Apply a function of a forecast's view at every point, with labels, blocks and dask seen to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fastuq._core.arrays import Array
from fastuq._core.parameters import Context
from fastuq._core.report import Tally, deliver
from fastuq._core.view import View
from fastuq._forecasts import Blueprint
from fastuq._labels.frame import Frame
from fastuq._verbs import by_axis, by_label
from fastuq._verbs.components import parameters
from fastuq._verbs.execute import execute
from fastuq._verbs.request import Inputs, Request

ViewFunction = Callable[[View, Array], Sequence[Array]]
"""Takes the view of a block, and the observations in float64 (NaN if the request has none).
Its results broadcast to the block's points. For dask, it must be possible to pickle it."""


class PointFields(NamedTuple):
    """The results of a `ViewFunction` over all points."""

    fields: Sequence[Any]
    """NumPy or dask arrays of `shape`."""
    shape: tuple[int, ...]
    frame: Frame | None
    """Their dimensions and coordinates, if an input had labels."""
    source: xr.DataArray | None
    """The labelled input whose name and units describe them."""
    single: bool
    """Whether the inputs were float32."""


class _OnViews(NamedTuple):
    """A `ViewFunction` as the `PointFunction` that `execute` runs."""

    function: ViewFunction
    blueprint: Blueprint
    threads: int | None
    name: str = "pointwise"
    nan_policy: str = "omit"
    keep_order: bool = False
    scratch_bytes: int = 24

    def __call__(self, inputs: Inputs, in_task: bool = False) -> Sequence[Array]:
        part, blueprint = inputs.parts[0], self.blueprint
        context = Context((self.threads or 1) if in_task else self.threads, Tally())
        arrays = {p.name: a for p, a in zip(blueprint.parameters, parameters(part), strict=True)}
        if (weights := getattr(part, "weights", None)) is not None:
            arrays["weights"] = weights
        members = slice(None) if blueprint.has_members else 0
        obs = np.full((), np.nan) if inputs.obs is None else inputs.obs[..., 0, 0, 0]
        shape = np.broadcast_shapes(*(array.shape[:-3] for array in inputs.arrays()))
        with np.errstate(all="ignore"):
            view = blueprint.view(context, {k: a[..., 0, members, 0] for k, a in arrays.items()})
            fields = self.function(view, context.wide("obs", obs))
        deliver(context.tally, self.nan_policy)
        return [np.array(np.broadcast_to(field, shape)) for field in fields]


def at_each_point(
    function: ViewFunction, request: Request, threads: int | None = None
) -> PointFields:
    """Run `function` for a request of one forecast of one variable, and perhaps observations.

    Invalid parameters and infinite observations become NaN, with a warning.
    """
    frame = source = None
    if request.is_labelled():
        request = request.narrowed()
        inputs, frame = by_label.arrange(request)
        shape, source = tuple(frame.sizes.values()), by_label.subject(request)
    else:
        inputs, shape = by_axis.arrange(request)
    work = _OnViews(function, request.forecasts[0]._blueprint, threads)
    return PointFields(execute(work, inputs, shape), shape, frame, source, inputs.single)
