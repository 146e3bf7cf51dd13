"""Apply a function of a forecast's view at every point, with labels, blocks and dask seen to."""

from __future__ import annotations

import functools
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
from fastuq._scores.forecasts.mixed import mixed_view
from fastuq._scores.verbs import by_axis, by_label
from fastuq._scores.verbs.execute import execute
from fastuq._scores.verbs.request import Inputs, Request

ViewFunction = Callable[[View, Array], Sequence[Array]]
"""Takes the view of a block, and the observations in float64 (NaN if the request has none).
Its results broadcast to the block's points. For dask, it must be possible to pickle it."""
BlockFunction = Callable[[View, Inputs, Context], Sequence[Array] | Array]
"""The same, with all of the block's inputs. Its results may be the rows of one array."""


class PointFields(NamedTuple):
    """The results of a function over all points."""

    fields: Sequence[Array]
    """NumPy or dask arrays of the points' shape."""
    bound: Bound
    """Their points."""
    source: xr.DataArray | None
    """The labelled input whose name and units describe them."""
    single: bool
    """Whether the inputs were float32."""


class OnViews(NamedTuple):
    """A `BlockFunction` as the `PointFunction` that `execute` runs. Several models are mixed."""

    function: BlockFunction
    threads: int | None
    scratch_bytes: int
    keep_order: bool = False

    def __call__(self, inputs: Inputs, threads: int | None) -> Sequence[Array]:
        context = Context(threads, Tally())
        shape = np.broadcast_shapes(*(array.shape[:-3] for array in inputs.arrays()))
        with np.errstate(all="ignore"):
            view = mixed_view(context, inputs.parts, inputs.weights)
            fields = self.function(view, inputs, context)
        deliver(context.tally, "omit")
        if isinstance(fields, np.ndarray) and fields.shape[1:] == shape:
            return fields  # type: ignore[return-value]
        return [f if np.shape(f) == shape else np.broadcast_to(f, shape).copy() for f in fields]

    def over(self, request: Request) -> PointFields:
        """Run it for a request of one variable. Invalid parameters give NaN, with a warning."""
        source = None
        if request.is_labelled():
            inputs, bound, source = by_label.arrange(request.narrowed())
        else:
            inputs, shape = by_axis.arrange(request)
            bound = Bound.plain(shape, request.forecasts[0]._pandas)
        return PointFields(execute(self, inputs, bound.shape), bound, source, inputs.single)


def _with_obs(
    function: ViewFunction, engine_only: bool, view: View, inputs: Inputs, context: Context
) -> Sequence[Array]:
    obs = np.full((), np.nan) if inputs.obs is None else inputs.obs[..., 0, 0, 0]
    obs = (context.finite if engine_only else context.wide)("obs", obs)
    return list(map(np.asarray, function(view, obs)))


def at_each_point(
    function: ViewFunction, request: Request, threads: int | None = None, engine_only: bool = False
) -> PointFields:
    """Run `function` for a request of one forecast of one variable, and perhaps observations.

    Infinite observations become NaN, with a warning. `engine_only` is for a function that leaves
    the members to the C engine: blocks are larger, and float32 observations stay so.
    """
    if request.is_labelled():
        request = request.narrowed()
        refuse_directions(request.quantity(), request.obs)
    work = functools.partial(_with_obs, function, engine_only)
    return OnViews(work, threads, 2 if engine_only else 24).over(request)
