"""How far one outlying model can move the aleatoric uncertainty."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import cast

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.arguments import (
    Dims,
    WeightsInput,
    as_axis,
    as_dims,
    joint_labels,
    labelled_like,
    pandas_labels,
)
from fastuq._labels.attributes import field_attributes
from fastuq._labels.matcher import TRUTH, align_like
from fastuq._labels.units import check_units
from fastuq._scores.compute.call import VerbCall
from fastuq._scores.forecasts import Forecast
from fastuq._scores.rules import Rule, RuleName, as_rule
from fastuq._scores.verbs.bandwidth import median_heuristic
from fastuq._scores.verbs.measure import labelled_result, plain_fields
from fastuq._scores.verbs.public import NanPolicy
from fastuq._scores.verbs.request import Request, checked, models_request


def outlier_influence(
    forecast: Forecast | Sequence[Forecast],
    outlier: Forecast | None = None,
    dim: Hashable | None = None,
    rule: RuleName | Rule = "crps",
    *,
    weights: WeightsInput = None,
    vector_dims: Dims = None,
    nan_policy: NanPolicy = "omit",
    threads: int | None = None,
) -> xr.DataArray | Array:
    """The influence function of aleatoric uncertainty: H(outlier) − Σ w_m H(P_m).

    Giving the outlier a weight ε changes the aleatoric part by exactly ε times this, in the same
    units. As the outlier's standard deviation σ grows, the influence grows as σ² for the squared
    error, as σ for the CRPS and as log σ for the log rule. For the Gaussian kernel it stays below
    ½ (Bülte et al., arXiv 2510.25599, proposition 5.3).

    Args:
        forecast, dim, weights: The models, as for `decompose`.
        outlier: One more forecast, which broadcasts with the result. By default each of the models
            is taken in turn, along `dim`, or for a list along a first dimension `model`.
        rule: As for `decompose`. "gaussian" takes its bandwidth from `forecast` alone.

    The other arguments, missing values and errors are as for `decompose`.
    """
    rule, dims = as_rule(rule), as_dims(vector_dims)
    request = models_request(forecast, dim, weights, dims)
    if request.by_variable() is not None:
        raise TypeError("diagnostics take one variable at a time; select it from the Dataset")
    if dim is None and not request.listed:
        raise ValueError("name the models' dimension with dim=, or pass a list of forecasts")
    gamma = rule.bandwidth
    if gamma is None and rule.uses_bandwidth:
        gamma = median_heuristic(forecast, dim, vector_dims=dims, weights=weights, rule=rule)
    request = request._replace(gamma=gamma)
    call = VerbCall("decompose", rule, bool(dims), nan_policy, threads)
    others = request.forecasts if outlier is None else [checked(outlier, "outlier")]
    singles = [Request((other,), dims, gamma=gamma) for other in others]
    influence = _labelled if request.is_labelled() else _plain
    return influence(call, request, singles, outlier is None)


def _plain(call: VerbCall, request: Request, singles: list[Request], own: bool) -> Array:
    if singles[0].is_labelled():
        raise TypeError("outlier has labels but forecast has none; give both or neither")
    joint_labels(singles[0].forecasts[0]._pandas, request.forecasts[0]._pandas, "outlier")
    aleatoric = plain_fields(call, request)[1]
    entropies = [plain_fields(call._replace(verb="entropy"), single)[0] for single in singles]
    if not own:
        return entropies[0] - aleatoric
    if request.listed:
        return np.stack([entropy - aleatoric for entropy in entropies])
    forecast = request.forecasts[0]
    ndim = len(forecast._shape)
    gone = {getattr(forecast, "dim", None), *(as_axis(d, ndim, "") for d in request.vector_dims)}
    after = set(range(as_axis(request.dim, ndim, "dim") + 1, ndim)) - gone
    if request.gamma is not None and np.ndim(request.gamma):
        raise ValueError("without labels, an array of gamma needs an explicit outlier")
    return entropies[0] - aleatoric[(..., None, *[slice(None)] * len(after))]


def _labelled(call: VerbCall, request: Request, singles: list[Request], own: bool) -> xr.DataArray:
    aleatoric, source = labelled_result(call, request).aleatoric, request.quantity()
    entropy_of = call._replace(verb="entropy")
    fields = []
    for single in singles:
        if single.is_labelled():
            check_units(source, single.quantity(), ("forecast", "outlier"))
            entropy = cast(xr.DataArray, labelled_result(entropy_of, single))
        elif isinstance(request.gamma, xr.DataArray):
            raise TypeError("with a labelled gamma, build outlier from DataArrays too")
        else:
            pandas_labels(aleatoric, single.forecasts[0]._pandas, "the forecast")
            entropy = labelled_like(plain_fields(entropy_of, single)[0], aleatoric.sizes, "outlier")
        entropy = align_like(entropy, aleatoric, names=("outlier", "the forecast"), policy=TRUTH)
        fields.append((entropy - aleatoric).astype(aleatoric.dtype))
    influence = xr.concat(fields, "model") if own and request.listed else fields[0]
    title = "influence of a model on the aleatoric uncertainty"
    influence.attrs = {
        **aleatoric.attrs,
        **field_attributes(source, title, unit_power=call.rule.unit_power),
    }
    return influence.rename("influence")
