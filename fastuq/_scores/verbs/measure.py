"""One verb under one rule, from the user's request to its finished fields."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.arguments import Data
from fastuq._labels.attributes import dataset_attributes, field_attributes, noting_windows
from fastuq._labels.frame import Frame
from fastuq._labels.quantity_table import refuse_directions
from fastuq._scores.compute import measures
from fastuq._scores.compute.call_checks import check_estimator
from fastuq._scores.compute.view import Settings, VerbCall
from fastuq._scores.events import place_bounds
from fastuq._scores.rules import Kernel, Rule
from fastuq._scores.verbs import by_axis, by_label
from fastuq._scores.verbs.bandwidth import default_bandwidth
from fastuq._scores.verbs.execute import execute
from fastuq._scores.verbs.request import Inputs, Request

PARTS = ("total", "aleatoric", "epistemic")
_CLIPPING_BYTES = 16
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


class Measure(NamedTuple):
    """A verb with its options. It is the `PointFunction` that `execute` runs."""

    name: str
    rule: Rule
    vector: bool
    nan_policy: str
    threads: int | None
    estimator: str = "pairwise"
    unbiased: bool = False
    scratch_bytes: int = 0

    @property
    def keep_order(self) -> bool:
        return self.vector and isinstance(self.rule._base, Kernel)

    def __call__(self, inputs: Inputs, threads: int | None) -> Sequence[Array]:
        settings = Settings(
            _SINGLE if inputs.single else _DOUBLE,
            self.vector,
            self.nan_policy,
            threads,
            None if inputs.gamma is None else inputs.gamma[..., 0, 0, 0],
            inputs.folds,
        )
        bma = self.estimator == "bma"
        call = VerbCall.of(self.name, self.rule, self.vector, bma, bool(self.unbiased))
        if self.name == "decompose":
            check_estimator(self.estimator, self.unbiased, self.rule, _models(inputs))
        obs = None if inputs.obs is None else inputs.obs[..., 0, 0, :]
        weights = None if inputs.weights is None else inputs.weights[..., 0, 0]
        return measures.measure(call, inputs.parts, settings, obs, weights, inputs.extras)

    def placed(self, request: Request) -> tuple[Measure, Request]:
        """Both, once the rule's bounds are in the units of the request's one variable."""
        if self.rule.given_bounds is None:
            return self, request
        rule, fields = place_bounds(self.rule, request.quantity())
        if fields and rule.uses_bandwidth and request.gamma is None:
            raise ValueError("with a field as a bound, give gamma, as in GaussianKernel(2.0)")
        measure = self._replace(rule=rule, scratch_bytes=_CLIPPING_BYTES * bool(fields))
        return measure, request._replace(extras=fields)


def _models(inputs: Inputs) -> int | str:
    """Their number, or the name of a type that is second order by itself."""
    first = inputs.parts[0].blueprint
    if first.view_type.SECOND_ORDER:
        return first.kind
    return sum(part.arrays[0].shape[-3] for part in inputs.parts)


def plain_fields(measure: Measure, request: Request) -> list[Data]:
    """The results for arrays without labels. They are tensors if a forecast or `obs` holds one."""
    if not request.has_tensors():
        return _numpy_fields(measure, request)
    from fastuq._tensors import verbs

    call = verbs.TensorCall(
        measure.name,
        request.forecasts,
        request.obs,
        request.dim,
        request.weights,
        request.vector_dims,
        measure.rule,
        measure.nan_policy,
        measure.threads,
        measure.estimator,
        measure.unbiased,
    )
    return verbs.fields(call, lambda: _numpy_fields(measure, request))


def _numpy_fields(measure: Measure, request: Request) -> list[Array]:
    """One point gives NumPy scalars."""
    if measure.rule.given_bounds:
        measure, request = measure.placed(request)
    inputs, shape = by_axis.arrange(request)
    fields = execute(measure, _completed(measure, inputs), shape)
    return list(fields) if shape else [field[()] for field in fields]


def labelled_result(measure: Measure, request: Request) -> Data:
    """A DataArray, or a Dataset for `decompose` and for a Dataset input."""
    requests = request.by_variable()
    if requests is None:
        fields, frame = _labelled_fields(measure, request.narrowed())
        if measure.name == "decompose":
            return noting_windows(xr.Dataset(fields, frame.coordinates(), dataset_attributes()))
        only = xr.DataArray(fields[measure.name], frame.coordinates(), name=measure.name)
        return noting_windows(only)
    variables: dict[Hashable, xr.DataArray] = {}
    for variable, one in requests.items():
        fields, frame = _labelled_fields(measure, one)
        for name, field in fields.items():
            key = f"{variable}_{name}" if measure.name == "decompose" else variable
            variables[key] = noting_windows(xr.DataArray(field, frame.coordinates()))
    return xr.Dataset(variables, attrs=dataset_attributes())


def _completed(measure: Measure, inputs: Inputs) -> Inputs:
    """Add the median heuristic's bandwidth if the rule lacks one, before points are cut up."""
    if inputs.gamma is not None or not measure.rule.uses_bandwidth:
        return inputs
    gamma = default_bandwidth(measure.name, inputs, measure.rule)
    return inputs._replace(gamma=np.full((1,) * inputs.core_axes, gamma))


def _labelled_fields(measure: Measure, request: Request) -> tuple[dict[str, xr.Variable], Frame]:
    measure, request = measure.placed(request)
    inputs, bound, subject = by_label.arrange(request)
    inputs = _completed(measure, inputs)
    median = inputs.gamma.item() if request.gamma is None and inputs.gamma is not None else None
    described = field_descriptions(measure, request, subject, median)
    results = zip(described.items(), execute(measure, inputs, bound.shape), strict=True)
    fields = {name: xr.Variable(bound.dims, values, attrs) for (name, attrs), values in results}
    return fields, bound.frame


def field_descriptions(
    measure: Measure, request: Request, subject: xr.DataArray | None, median: float | None
) -> dict[str, dict[str, object]]:
    """The names and attributes of a verb's fields. `median` is a bandwidth that was not given."""
    rule = measure.rule
    if not isinstance(rule._base, Kernel):
        refuse_directions(subject, request.obs)
    method, described = _method(measure, request, median), {}
    for name in PARTS if measure.name == "decompose" else (measure.name,):
        what = f"{name} uncertainty" if name in PARTS else name
        attrs = field_attributes(subject, what, unit_power=rule.unit_power)
        attrs["long_name"] += f" ({rule.title})"
        described[name] = attrs | method
    return described


def _method(
    measure: Measure, request: Request, median: float | None
) -> dict[str, float | str | list[float]]:
    """The attributes that say how a field was computed."""
    method: dict[str, float | str | list[float]] = {
        "rule": measure.rule.name,
        **measure.rule.parameters(),
    }
    for name, bound in request.extras.items():
        method[name] = bound if isinstance(bound, float) else "varies"
    if median is not None:
        method.update(gamma=median, gamma_source="median heuristic")
    elif request.gamma is not None:
        is_number = np.ndim(request.gamma) == 0
        method["gamma"] = float(np.asarray(request.gamma)) if is_number else "varies"
    if measure.name == "decompose":
        method.update(estimator=measure.estimator, unbiased=int(measure.unbiased))
    if fair := [float(f.fair) for f in request.forecasts if hasattr(f, "fair")]:
        method["fair"] = fair[0] if len(set(fair)) == 1 else fair
    if request.vector_dims:
        method["vector_dims"] = " ".join(map(str, request.vector_dims))
    return method
