"""What the diagnostics need from each forecast and its observation."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fastuq._core.arrays import Array, Draws
from fastuq._core.checks import check_weights
from fastuq._core.report import Tally, deliver
from fastuq._verbs import by_axis, by_label
from fastuq._verbs.distances import normalised, student_terms
from fastuq._verbs.execute import execute
from fastuq._verbs.request import Inputs, Request, checked
from fastuq.diagnostics._cases import Cases


class Mixture(NamedTuple):
    """Forecasts as Student t terms along a last axis. Missing terms have weight 0."""

    error: Array
    """The centre less the observation."""
    scale: Array
    freedom: Array
    weight: Array
    fair: float | None
    """None unless the terms are samples."""


class _Job(NamedTuple):
    function: Callable[[Mixture], Sequence[Array]]
    name: str = "diagnostics"
    nan_policy: str = "omit"
    keep_order: bool = False
    scratch_bytes: int = 24

    def __call__(self, inputs: Inputs, in_task: bool = False) -> Sequence[Array]:
        part, tally = inputs.parts[0], Tally()
        invalid = np.zeros((), bool)
        for name, array in (*zip(part._fields, part, strict=True), ("obs", inputs.obs)):
            if isinstance(array, np.ndarray):
                wrong = _invalid(name, array)
                tally.invalid[name] += int(wrong.sum())
                invalid = invalid | wrong.any(axis=(-3, -2, -1))
        deliver(tally, self.nan_policy)
        with np.errstate(all="ignore"):
            mixture = _mixture(inputs)
            usable = mixture.weight.any(axis=-1) & ~invalid
            return [np.where(usable, field, np.nan) for field in self.function(mixture)]


def at_each_point(
    function: Callable[[Mixture], Sequence[Array]], forecast: Any, obs: Any
) -> tuple[list[xr.Variable], Cases, xr.DataArray | None]:
    """The function's fields, their dimensions, and the array that has their units."""
    if obs is None:
        raise TypeError("obs must be an array of numbers, not None")
    request = Request((checked(forecast, "forecast"),), obs=obs)
    if request.by_variable() is not None:
        raise TypeError("diagnostics take one variable at a time; select it from the Dataset")
    if request.is_labelled():
        request = request.narrowed()
        inputs, frame = by_label.arrange(request)
        cases = Cases(frame, True)
    else:
        inputs, shape = by_axis.arrange(request)
        cases = Cases.numbered(shape)._replace(pandas=request.forecasts[0]._pandas)
    fields = execute(_Job(function), inputs, tuple(cases.frame.sizes.values()))
    return [cases.field(field) for field in fields], cases, by_label.subject(request)


def as_count(value: Any, name: str, least: int = 1) -> int:
    """A whole number from `least` up."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def _invalid(name: str, array: Array) -> Array:
    if name == "weights":
        check_weights(array)
    if name == "sigma":
        return np.asarray(np.isinf(array) | (array < 0))
    return np.asarray(np.isinf(array) | ((array <= 0) & (name in ("nu", "alpha", "beta"))))


def _mixture(inputs: Inputs) -> Mixture:
    part = inputs.parts[0]
    center, scale, freedom = student_terms(part)
    weights = getattr(part, "weights", None)
    error = np.subtract(center, inputs.obs, dtype=np.float64)
    arrays = np.broadcast_arrays(error, scale, freedom, 1.0 if weights is None else weights)
    error, scale, freedom, weight = (array[..., 0, :, 0] for array in arrays)
    known = np.isfinite(error) & np.isfinite(scale)
    weight = normalised(np.where(known, weight, np.float64(0)))
    if isinstance(part, Draws):
        return Mixture(np.where(known, error, 0.0), scale, freedom, weight, part.fair)
    scale = np.where(known, scale, np.float64(0))
    return Mixture(
        np.where(known, error, 0.0), scale, np.where(known, freedom, np.inf), weight, None
    )
