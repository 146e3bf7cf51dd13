"""score, entropy, divergence and decompose."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, cast, overload

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.arguments import ArrayInput, Dims, PlainInput, WeightsInput, as_dims
from fastuq._scores.compute.call import VerbCall
from fastuq._scores.forecasts import Forecast
from fastuq._scores.rules import Rule, RuleName, as_rule
from fastuq._scores.verbs.anomalies import ATTRIBUTE, centred
from fastuq._scores.verbs.measure import labelled_result, plain_fields
from fastuq._scores.verbs.request import Request, checked, models_request

NanPolicy = Literal["omit", "propagate", "raise"]
Estimator = Literal["pairwise", "bma"]
VerbResult = Array | xr.DataArray | xr.Dataset
"""A verb's result. Where the arguments' types do not tell which, the last overload gives `Any`."""
_Labelled = Forecast[xr.DataArray | xr.Dataset]


class _Options(TypedDict, total=False):
    """The keyword arguments that the verbs share, for their overloads."""

    vector_dims: Dims
    nan_policy: NanPolicy
    threads: int | None


class _ModelOptions(_Options, total=False):
    estimator: Estimator
    weights: WeightsInput
    unbiased: bool
    anomalies: bool | Hashable


class Decomposition(NamedTuple):
    """The result of `decompose` for arrays without labels."""

    total: Array
    aleatoric: Array
    epistemic: Array


@overload
def score(
    forecast: Forecast[xr.Dataset],
    obs: ArrayInput,
    rule: RuleName | Rule = ...,
    **options: Unpack[_Options],
) -> xr.Dataset: ...
@overload
def score(
    forecast: Forecast[xr.DataArray],
    obs: ArrayInput,
    rule: RuleName | Rule = ...,
    **options: Unpack[_Options],
) -> xr.DataArray: ...
@overload
def score(
    forecast: Forecast[PlainInput],
    obs: xr.DataArray,
    rule: RuleName | Rule = ...,
    **options: Unpack[_Options],
) -> xr.DataArray: ...
@overload
def score(
    forecast: Forecast[PlainInput],
    obs: PlainInput,
    rule: RuleName | Rule = ...,
    **options: Unpack[_Options],
) -> Array: ...
@overload
def score(
    forecast: Forecast[object],
    obs: ArrayInput,
    rule: RuleName | Rule = ...,
    **options: Unpack[_Options],
) -> Any: ...
def score(
    forecast: Forecast,
    obs: ArrayInput,
    rule: RuleName | Rule = "crps",
    *,
    vector_dims: Dims = None,
    nan_policy: NanPolicy = "omit",
    threads: int | None = None,
) -> VerbResult:
    """The score S(P, y) at every point. Lower is better.

    For a kernel rule, S(P, y) = E k(X, y) − E k(X, X')/2 with X and X' drawn from P. For the log
    rule it is −log p(y). The CRPS is in the units of the forecast, the squared error in their
    square, and the Gaussian and log scores have none.

    Args:
        forecast: Any forecast type that has a distribution, such as `Samples` or `Normal`.
        obs: The observations. With labels, they are matched to the forecast's valid time and
            coordinates. Without, they broadcast with the forecast less its member axis.
        rule: "crps", "energy", "gaussian", "squared_error", "log" or a rule object. "gaussian"
            takes its bandwidth from the pooled observations.
        vector_dims: The dimension or dimensions that together form one vector.
        nan_policy: "omit" leaves a missing member out at that point, "propagate" gives NaN there,
            and "raise" raises. Invalid values give NaN and a RuntimeWarning, or raise.
        threads: The most threads to use. The default is every usable CPU, or one in a dask task.

    Returns:
        A field: NumPy for NumPy, xarray for xarray, and lazy if an input is. It is float32 if the
        arrays are, and float64 otherwise. PyTorch's tensors give a tensor on their device, which
        can be differentiated. A NaN member then gives NaN, under any `nan_policy`.

    Raises:
        ValueError: Shapes, labels, units or options do not fit, or the rule has no meaning for the
            forecast type.
        TypeError: An argument is of the wrong type.
    """
    if obs is None:
        raise TypeError("obs must be an array of numbers, not None")
    rule, dims = as_rule(rule), as_dims(vector_dims)
    sampled = checked(forecast, "forecast")._VIEW.SAMPLED
    request = Request((forecast,), dims, obs, gamma=rule.bandwidth, engine_reads_obs=sampled)
    return _field(VerbCall("score", rule, bool(dims), nan_policy, threads), request)


@overload
def entropy(
    forecast: Forecast[xr.Dataset], rule: RuleName | Rule = ..., **options: Unpack[_Options]
) -> xr.Dataset: ...
@overload
def entropy(
    forecast: Forecast[xr.DataArray], rule: RuleName | Rule = ..., **options: Unpack[_Options]
) -> xr.DataArray: ...
@overload
def entropy(
    forecast: Forecast[PlainInput], rule: RuleName | Rule = ..., **options: Unpack[_Options]
) -> Array: ...
@overload
def entropy(
    forecast: Forecast[object], rule: RuleName | Rule = ..., **options: Unpack[_Options]
) -> Any: ...
def entropy(
    forecast: Forecast,
    rule: RuleName | Rule = "crps",
    *,
    vector_dims: Dims = None,
    nan_policy: NanPolicy = "omit",
    threads: int | None = None,
) -> VerbResult:
    """The entropy H(P) at every point: the score that the forecast expects of itself.

    For a kernel rule, H(P) = E k(X, X')/2. For "squared_error" that is the variance, and "log"
    gives the differential entropy. "gaussian" takes its bandwidth from the forecast. Arguments,
    units, missing values and errors are as for `score`.
    """
    rule, dims = as_rule(rule), as_dims(vector_dims)
    request = Request((checked(forecast, "forecast"),), dims, gamma=rule.bandwidth)
    return _field(VerbCall("entropy", rule, bool(dims), nan_policy, threads), request)


@overload
def divergence(
    forecast: Forecast[xr.Dataset],
    truth: Forecast[object],
    rule: RuleName | Rule = ...,
    **options: Unpack[_Options],
) -> xr.Dataset: ...
@overload
def divergence(
    forecast: Forecast[xr.DataArray],
    truth: Forecast[object],
    rule: RuleName | Rule = ...,
    **options: Unpack[_Options],
) -> xr.DataArray: ...
@overload
def divergence(
    forecast: Forecast[PlainInput],
    truth: Forecast[PlainInput],
    rule: RuleName | Rule = ...,
    **options: Unpack[_Options],
) -> Array: ...
@overload
def divergence(
    forecast: Forecast[object],
    truth: Forecast[object],
    rule: RuleName | Rule = ...,
    **options: Unpack[_Options],
) -> Any: ...
def divergence(
    forecast: Forecast,
    truth: Forecast,
    rule: RuleName | Rule = "crps",
    *,
    vector_dims: Dims = None,
    nan_policy: NanPolicy = "omit",
    threads: int | None = None,
) -> VerbResult:
    """The divergence D(P, Q) at every point: the score lost by forecasting P when Q is true.

    For a kernel rule, D(P, Q) = E k(X, Y) − H(P) − H(Q), which fair samples can make negative by
    chance. For the log rule it is KL(Q ‖ P). `truth` is a forecast type, matched by label as
    observations are, and "gaussian" takes its bandwidth from it. The other arguments, units,
    missing values and errors are as for `score`.
    """
    rule, dims = as_rule(rule), as_dims(vector_dims)
    pair = (checked(forecast, "forecast"), checked(truth, "truth"))
    request = Request(pair, dims, gamma=rule.bandwidth)
    return _field(VerbCall("divergence", rule, bool(dims), nan_policy, threads), request)


@overload
def decompose(
    forecast: _Labelled | Sequence[_Labelled],
    dim: Hashable | None = ...,
    rule: RuleName | Rule = ...,
    **options: Unpack[_ModelOptions],
) -> xr.Dataset: ...
@overload
def decompose(
    forecast: Forecast[PlainInput] | Sequence[Forecast[PlainInput]],
    dim: Hashable | None = ...,
    rule: RuleName | Rule = ...,
    **options: Unpack[_ModelOptions],
) -> Decomposition: ...
@overload
def decompose(
    forecast: Forecast[object] | Sequence[Forecast[object]],
    dim: Hashable | None = ...,
    rule: RuleName | Rule = ...,
    **options: Unpack[_ModelOptions],
) -> Any: ...
def decompose(
    forecast: Forecast | Sequence[Forecast],
    dim: Hashable | None = None,
    rule: RuleName | Rule = "crps",
    *,
    estimator: Estimator = "pairwise",
    weights: WeightsInput = None,
    unbiased: bool = False,
    anomalies: bool | Hashable = False,
    vector_dims: Dims = None,
    nan_policy: NanPolicy = "omit",
    threads: int | None = None,
) -> xr.Dataset | Decomposition:
    """Total, aleatoric and epistemic uncertainty of several models, at every point.

    For models P_m with weights w_m, aleatoric = Σ w_m H(P_m), epistemic = Σ w_i w_j D(P_i, P_j)
    over i ≠ j, and total is their sum. A model with no value at a point is left out there. If only
    one is left, epistemic and total are NaN.

    Args:
        forecast: A forecast with its models along `dim`; a list of forecasts of any types, one
            for each model; or a `NormalInverseGamma`.
        dim: The dimension of the models, or its axis number in the forecast's own arrays.
        estimator: "pairwise", or "bma" for the entropy of the model average less the aleatoric
            part. For kernel rules that is half the pairwise value.
        weights: The models' weights: one each, or one each at every point.
        unbiased: Treat the models as draws, and divide the epistemic part by 1 − Σ w_m².
        anomalies: True first subtracts each model's own mean over its members and init times, so
            that its bias does not count as epistemic. Where labels do not show which dimension
            holds the init times, give its name or axis number in place of True.

    The other arguments, units and errors are as for `score`.

    Returns:
        `total`, `aleatoric` and `epistemic`: a Dataset for xarray, and a named tuple otherwise. For
        a Dataset input the names are `t2m_total` and so on.
    """
    rule, dims = as_rule(rule), as_dims(vector_dims)
    request = models_request(forecast, dim, weights, dims)._replace(gamma=rule.bandwidth)
    view_type = request.forecasts[0]._VIEW
    if dim is None and not request.listed and not view_type.SECOND_ORDER:
        raise ValueError(_ONE_ENSEMBLE if view_type.SAMPLED else _ONE_DISTRIBUTION)
    call = VerbCall("decompose", rule, bool(dims), nan_policy, threads, estimator, unbiased)
    starts = bool(anomalies) if anomalies is None or isinstance(anomalies, np.bool_) else anomalies
    if starts is not False:
        request = centred(request, starts)
    if not request.is_labelled():
        return Decomposition(*plain_fields(call, request))
    result = cast(xr.Dataset, labelled_result(call, request))
    if starts is not False:
        for field in result.data_vars.variables.values():
            field.attrs.update(ATTRIBUTE)
    return result


_ONE_ENSEMBLE = (
    "one ensemble alone has no epistemic part: entropy(forecast) gives its whole uncertainty. To "
    "decompose, add a second level and name it with dim=: several models (or pass them as a list), "
    "lagged init times (see lagged), or an ensemble of post-processing models"
)
_ONE_DISTRIBUTION = (
    "decompose needs several models: name their dimension with dim=, or pass a list of forecasts. "
    "One distribution alone has no epistemic part, and entropy(forecast) gives its uncertainty"
)


def _field(call: VerbCall, request: Request) -> VerbResult:
    if request.is_labelled():
        return labelled_result(call, request)
    return plain_fields(call, request)[0]
