"""Apply a function of a forecast's view at every point, with labels, blocks and dask seen to."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import Tally, deliver
from fastuq._base.parameters import Context
from fastuq._run.bind import Bound
from fastuq._scores.compute.call import Inputs
from fastuq._scores.compute.view import View
from fastuq._scores.forecasts.mixed import mixed_view
from fastuq._scores.verbs import by_axis, by_label
from fastuq._scores.verbs.request import Request

BlockFunction = Callable[[View, Inputs, Context], Sequence[Array] | Array]
"""Takes the view of a block, all its inputs and its context, and must pickle. Its results
broadcast to the block's points, and may be the rows of one array."""


class PointFields(NamedTuple):
    """The results of a function over all points."""

    fields: Sequence[Array]
    """NumPy or dask arrays of the points' shape."""
    bound: Bound
    """Their points."""
    source: xr.DataArray | None
    """The labelled input whose name and units describe them."""


def on_views(
    function: BlockFunction, request: Request, threads: int | None, scratch_bytes: int
) -> PointFields:
    """Run `function` for a request of one variable, whose models are mixed if it has several.

    It needs `scratch_bytes` for each input value. Invalid parameters give NaN, with a warning.
    """
    request = request.narrowed()
    if request.is_labelled():
        arranged, bound = by_label.arrange(request)
    else:
        arranged = by_axis.arrange(request)
        bound = Bound.plain(arranged.shape, request.forecasts[0]._pandas)
    fields = arranged.execute(functools.partial(_on_view, function), threads, scratch_bytes)
    if any(field.shape != arranged.shape for field in fields):
        fields = [np.broadcast_to(field, arranged.shape).copy() for field in fields]
    return PointFields(fields, bound, request.quantity())


def _on_view(function: BlockFunction, inputs: Inputs, threads: int | None) -> Sequence[Array]:
    context = Context(threads, Tally())
    with np.errstate(all="ignore"):
        fields = function(mixed_view(context, inputs.parts, inputs.weights), inputs, context)
    deliver(context.tally, "omit")
    return cast(Sequence[Array], fields)


class OnViews(NamedTuple):  # MOVING
    function: BlockFunction
    threads: int | None
    scratch_bytes: int

    def over(self, request: Request) -> PointFields:
        found = on_views(self.function, request, self.threads, self.scratch_bytes)
        return __import__("collections").namedtuple("F", "fields bound source single")(*found, 0)
