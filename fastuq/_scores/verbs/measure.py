"""From a request to its fields: those of a verb under a rule, or of a function of views."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, cast

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import Tally, deliver
from fastuq._base.parameters import Context
from fastuq._labels.attributes import dataset_attributes, field_attributes, noting_windows
from fastuq._labels.frame import as_array
from fastuq._labels.quantity_table import refuse_directions
from fastuq._run.bind import Bound
from fastuq._run.job import is_dask
from fastuq._scores.compute import measures
from fastuq._scores.compute.call import Inputs, VerbCall
from fastuq._scores.compute.view import View
from fastuq._scores.events import place_bounds
from fastuq._scores.forecasts.mixed import mixed_view
from fastuq._scores.verbs import by_axis, by_label
from fastuq._scores.verbs.bandwidth import median_bandwidth
from fastuq._scores.verbs.layout import Arranged
from fastuq._scores.verbs.request import Request

PARTS = ("total", "aleatoric", "epistemic")
# The temporary memory for each value that is clipped to a field of bounds.
_CLIPPING_BYTES = 16

BlockFunction = Callable[[View, Inputs, Context], Sequence[Array] | Array]
"""Takes the view of a block, all its inputs and its context, and must pickle. Its results
broadcast to the block's points, and may be the rows of one array."""


def plain_fields(call: VerbCall, request: Request) -> list[Array]:
    """The results for arrays without labels. They are tensors if a forecast or `obs` holds one."""
    if not request.has_tensors():
        return _numpy_fields(call, request)
    from fastuq._tensors import verbs

    return verbs.fields(call, request, lambda: _numpy_fields(call, request))  # type: ignore[return-value]


def _numpy_fields(call: VerbCall, request: Request) -> list[Array]:
    """One point gives NumPy scalars."""
    call, request = with_bounds(call, request)
    arranged = by_axis.arrange(request)
    fields, _ = _computed(call, request, arranged)
    return list(fields) if arranged.shape else [field[()] for field in fields]


def labelled_result(call: VerbCall, request: Request) -> xr.DataArray | xr.Dataset:
    """A DataArray, or a Dataset for `decompose` and for a Dataset input."""
    if (requests := request.by_variable()) is None:
        fields, coords = _labelled_fields(call, request.narrowed())
        if call.verb == "decompose":
            return noting_windows(xr.Dataset(fields, coords, dataset_attributes()))
        return noting_windows(as_array(fields[call.verb], coords, call.verb))
    variables: dict[Hashable, xr.DataArray] = {}
    for variable, one in requests.items():
        fields, coords = _labelled_fields(call, one)
        for name, field in fields.items():
            key = f"{variable}_{name}" if call.verb == "decompose" else variable
            variables[key] = noting_windows(as_array(field, coords))
    return xr.Dataset(variables, attrs=dataset_attributes())


def _labelled_fields(
    call: VerbCall, request: Request
) -> tuple[dict[str, xr.Variable], xr.Coordinates]:
    call, request = with_bounds(call, request)
    arranged, bound = by_label.arrange(request)
    if call.family != "kernel":
        refuse_directions(request.quantity(), request.obs)
    results, median = _computed(call, request, arranged)
    described = zip(field_descriptions(call, request, median).items(), results, strict=True)
    fields = {name: xr.Variable(bound.dims, values, attrs) for (name, attrs), values in described}
    return fields, bound.frame.coordinates()


def with_bounds(call: VerbCall, request: Request) -> tuple[VerbCall, Request]:
    """Both, once any bounds of the rule are in the units of the request's one variable."""
    if call.rule.given_bounds is None:
        return call, request
    rule, fields = place_bounds(call.rule, request.quantity(), request.variable, request.variables)
    if fields and rule.uses_bandwidth and request.gamma is None:
        raise ValueError("with a field as a bound, give gamma, as in GaussianKernel(2.0)")
    return call._replace(rule=rule), request._replace(extras=fields)


def _computed(
    call: VerbCall, request: Request, arranged: Arranged
) -> tuple[Sequence[Array], float | None]:
    """The fields, and the median heuristic's bandwidth if the rule lacked one."""
    median = None
    if call.rule.uses_bandwidth and request.gamma is None:
        if any(map(is_dask, arranged.arrays.values())):
            source = {"score": "obs", "divergence": "truth"}.get(call.verb, "forecast")
            raise ValueError(
                "the median heuristic would have to compute lazy inputs now; give gamma "
                f"explicitly, as in GaussianKernel(gamma=median_heuristic({source}))"
            )
        arranged = arranged.with_gamma(median := median_bandwidth(call.verb, arranged, call.rule))
    if call.vector and call.family == "kernel":  # A user's function may tell components apart.
        arranged = arranged._replace(layout=arranged.layout._replace(keeps_order=True))
    scratch_bytes = _CLIPPING_BYTES if request.extras else 0
    return arranged.execute(functools.partial(measured, call), call.threads, scratch_bytes), median


def measured(call: VerbCall, inputs: Inputs, threads: int | None) -> Sequence[Array]:
    """The call's fields for one block."""
    call = call if threads is call.threads else call._replace(threads=threads)
    return measures.measure(call, inputs)


def field_descriptions(
    call: VerbCall, request: Request, median: float | None
) -> dict[str, dict[str, object]]:
    """The names and attributes of a verb's fields. `median` is a bandwidth that was not given."""
    quantity, method, described = request.quantity(), _method(call, request, median), {}
    for name in PARTS if call.verb == "decompose" else (call.verb,):
        what = f"{name} uncertainty" if name in PARTS else name
        attrs = field_attributes(quantity, what, unit_power=call.rule.unit_power)
        attrs["long_name"] = f"{attrs['long_name']} ({call.rule.title})"
        described[name] = attrs | method
    return described


def _method(call: VerbCall, request: Request, median: float | None) -> dict[str, object]:
    """The attributes that say how a field was computed."""
    method: dict[str, object] = {"rule": call.rule.name, **call.rule.parameters()}
    for name, bound in request.extras.items():
        method[name] = bound if isinstance(bound, float) else "varies"
    if median is not None:
        method.update(gamma=median, gamma_source="median heuristic")
    elif request.gamma is not None:
        is_number = np.ndim(request.gamma) == 0
        method["gamma"] = float(np.asarray(request.gamma)) if is_number else "varies"
    if call.verb == "decompose":
        method.update(estimator=call.estimator, unbiased=int(call.unbiased))
    if fair := [float(f.fair) for f in request.forecasts if hasattr(f, "fair")]:
        method["fair"] = fair[0] if len(set(fair)) == 1 else fair
    if request.vector_dims:
        method["vector_dims"] = " ".join(map(str, request.vector_dims))
    return method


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
