"""One verb under one rule, from the user's request to its finished fields."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array, Settings
from fastuq._labels.arguments import Data
from fastuq._labels.attributes import dataset_attributes, field_attributes, noting_windows
from fastuq._labels.frame import Frame
from fastuq._labels.quantity_table import refuse_directions
from fastuq._scores.compute import measures
from fastuq._scores.rules import Kernel, Rule
from fastuq._scores.verbs import by_axis, by_label
from fastuq._scores.verbs.bandwidth import default_bandwidth
from fastuq._scores.verbs.execute import execute
from fastuq._scores.verbs.request import Inputs, Request

PARTS = ("total", "aleatoric", "epistemic")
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
        parts, rule = inputs.parts, self.rule
        if inputs.obs is not None:
            return (measures.score(parts[0], inputs.obs[..., 0, 0, :], rule, settings),)
        if self.name == "entropy":
            return (measures.entropy(parts[0], rule, settings),)
        if self.name == "divergence":
            return (measures.divergence(parts[0], parts[1], rule, settings),)
        weights = None if inputs.weights is None else inputs.weights[..., 0, 0]
        return measures.decompose(
            parts, rule, settings, weights=weights, estimator=self.estimator, unbiased=self.unbiased
        )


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
    if median is not None:
        method.update(gamma=median, gamma_source="median heuristic")
    elif request.gamma is not None:
        method["gamma"] = float(request.gamma) if np.ndim(request.gamma) == 0 else "varies"
    if measure.name == "decompose":
        method.update(estimator=measure.estimator, unbiased=int(measure.unbiased))
    if fair := [float(f.fair) for f in request.forecasts if hasattr(f, "fair")]:
        method["fair"] = fair[0] if len(set(fair)) == 1 else fair
    if request.vector_dims:
        method["vector_dims"] = " ".join(map(str, request.vector_dims))
    return method
