"""Apply a function of a forecast's view at every point, with labels, blocks and dask seen to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import Tally, deliver
from fastuq._base.parameters import Context
from fastuq._labels.quantity_table import refuse_directions
from fastuq._run.bind import Bound
from fastuq._scores.compute.view import View
from fastuq._scores.verbs import by_axis, by_label
from fastuq._scores.verbs.execute import execute
from fastuq._scores.verbs.request import Inputs, Request

ViewFunction = Callable[[View, Array], Sequence[Array]]
"""Takes the view of a block, and the observations in float64 (NaN if the request has none).
Its results broadcast to the block's points. For dask, it must be possible to pickle it."""


class PointFields(NamedTuple):
    """The results of a `ViewFunction` over all points."""

    fields: Sequence[Array]
    """NumPy or dask arrays of the points' shape."""
    bound: Bound
    """Their points."""
    source: xr.DataArray | None
    """The labelled input whose name and units describe them."""
    single: bool
    """Whether the inputs were float32."""


class _OnViews(NamedTuple):
    """A `ViewFunction` as the `PointFunction` that `execute` runs."""

    function: ViewFunction
    threads: int | None
    engine_only: bool
    obs_name: str
    keep_order: bool = False

    @property
    def scratch_bytes(self) -> int:
        return 2 if self.engine_only else 24

    def __call__(self, inputs: Inputs, threads: int | None) -> Sequence[Array]:
        context = Context(threads, Tally())
        obs = np.full((), np.nan) if inputs.obs is None else inputs.obs[..., 0, 0, 0]
        shape = np.broadcast_shapes(*(array.shape[:-3] for array in inputs.arrays()))
        with np.errstate(all="ignore"):
            view = inputs.parts[0].map(lambda array: array[..., 0, :, 0]).view(context)
            obs = (context.finite if self.engine_only else context.wide)(self.obs_name, obs)
            fields = list(map(np.asarray, self.function(view, obs)))
        deliver(context.tally, "omit")
        return [f if f.shape == shape else np.broadcast_to(f, shape).copy() for f in fields]


def at_each_point(
    function: ViewFunction, request: Request, threads: int | None = None, engine_only: bool = False
) -> PointFields:
    """Run `function` for a request of one forecast of one variable, and perhaps observations.

    Invalid parameters and infinite observations become NaN, with a warning. `engine_only` is for a
    function that leaves the members to the C engine: blocks are larger, and float32 observations
    stay so.
    """
    source = None
    if request.is_labelled():
        request = request.narrowed()
        inputs, bound, source = by_label.arrange(request)
        if request.obs_name in ("obs", "levels"):
            refuse_directions(source, request.obs)
    else:
        inputs, shape = by_axis.arrange(request)
        bound = Bound.plain(shape, request.forecasts[0]._pandas)
    work = _OnViews(function, threads, engine_only, request.obs_name)
    return PointFields(execute(work, inputs, bound.shape), bound, source, inputs.single)
