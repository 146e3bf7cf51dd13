"""Uncertainty as a ranking of cases: which to trust, and which to learn from."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.arrays import Array
from fastuq._labels.areas import Weights
from fastuq._labels.arguments import ArrayInput, Dims, as_data, labelled_like, pandas_labels
from fastuq._labels.attributes import dataset_attributes, field_attributes, noting_windows
from fastuq._labels.frame import Frame
from fastuq._run.bind import Bound
from fastuq._run.job import realized
from fastuq.diagnostics._pooling import Pool, as_count, running_sums

_CURVES = {
    "loss": "mean over the most certain cases",
    "oracle": "mean over the best cases",
    "random": "mean over all cases",
}


class RetentionCurve(NamedTuple):
    """The result of `retention_curve` for arrays without labels."""

    retained: Array
    loss: Array
    oracle: Array
    random: Array
    area: Array


def retention_curve(
    loss: ArrayInput,
    uncertainty: ArrayInput,
    *,
    fractions: ArrayLike | None = None,
    dim: Dims = None,
    weights: Weights = "area",
) -> xr.Dataset | RetentionCurve:
    """The mean loss over the most certain cases, as more and more cases are retained.

    A useful uncertainty gives a curve that rises, from near `oracle`, which sorts by the loss
    itself, up to `random`, the mean loss. Cases of equal uncertainty count as their mean, so their
    order does not matter. Cases with a missing uncertainty, or without a finite loss, are left out.

    Args:
        loss: A field such as the result of `score`.
        uncertainty: A field that is matched or broadcast to `loss`.
        fractions: The shares of cases to retain, in (0, 1]. The default is 0.01, 0.02, ..., 1.
        dim: The dimensions to pool, by default all.
        weights: "area", as in `verify`; None for equal weights; or a weight for each case.

    Returns:
        `loss`, `oracle` and `random` along a last dimension `retained`, and `area`, the mean of the
        curve over the fractions, all in the units of `loss`. That is a Dataset for xarray, and a
        named tuple otherwise.
    """
    shares = np.arange(1, 101) / 100 if fractions is None else as_data(fractions, "fractions")
    shares = np.atleast_1d(np.asarray(shares, np.float64))
    if shares.ndim != 1 or not shares.size or not ((shares > 0) & (shares <= 1)).all():
        raise ValueError("fractions must be a list of numbers above 0 and at most 1")
    data, cases = _cases_of(loss, "loss")
    pool = Pool.of(cases, dim, weights)
    losses = cases.laid_out(data) if isinstance(data, xr.DataArray) else data
    fields = [losses, _beside(cases, uncertainty, "uncertainty")]
    work = functools.partial(_curves, shares=shares)
    curves = dict(
        zip(_CURVES, pool.curves(work, fields, 3, ("retained", shares.size)), strict=True)
    )
    curves["area"] = curves["loss"].mean("retained", skipna=False)
    if not isinstance(data, xr.DataArray):
        return RetentionCurve(shares, *(curve.data[()] for curve in curves.values()))
    for name, curve in curves.items():
        curve.attrs = field_attributes(data, _CURVES.get(name, "area under the retention curve"))
        curve.attrs["mean_weights"] = pool.weighting
    retained = ("retained", shares, {"long_name": "share of cases retained", "units": "1"})
    result = xr.Dataset(curves, pool.coordinates(retained=retained), dataset_attributes())
    return noting_windows(result)


def most_uncertain(
    uncertainty: ArrayInput, count: int, *, exclude: ArrayInput | None = None
) -> xr.DataArray | Array | tuple[Array, ...]:
    """The `count` most uncertain cases, most uncertain first: those to label next.

    In active learning, pass the epistemic part, which more data can reduce. Missing cases and those
    where `exclude` is true are never chosen, so there may be fewer than `count`. Of equal cases the
    earlier comes first. A lazy field is computed.

    Returns:
        For a DataArray, its values along a dimension `case`, with the labels of each case, ready
        for `.sel`. A dimension without labels gives positions. For a plain array, an index: an
        array of positions for one axis, and a tuple of them for several.
    """
    count = as_count(count, "count", least=0)
    data, cases = _cases_of(uncertainty, "uncertainty")
    if not data.ndim:
        raise ValueError("uncertainty is a single number; pass a value for each case")
    values = np.asarray(data)
    eligible = ~np.isnan(values)
    if exclude is not None:
        eligible &= np.asarray(_beside(cases, exclude, "exclude")) == 0
    index = np.unravel_index(_largest(values.ravel(), eligible.ravel(), count), values.shape)
    if not isinstance(data, xr.DataArray):
        return index[0] if values.ndim == 1 else index
    positions = {d: np.arange(n) for d, n in data.sizes.items() if d not in data.coords}
    field = data.copy(data=values).assign_coords(positions)
    picks = {d: xr.Variable("case", at) for d, at in zip(data.dims, index, strict=True)}
    return field.isel(picks)


def _cases_of(value: ArrayInput, name: str) -> tuple[xr.DataArray | Array, Bound]:
    data = as_data(value, name)
    if isinstance(data, xr.Dataset):
        raise TypeError(f"{name} is a Dataset; select one of {list(data.data_vars)}")
    if isinstance(data, xr.DataArray):
        return data, Bound(Frame.of(data), title="the cases")
    return data, Bound.plain(data.shape, pandas_labels(value, (), name))


def _beside(cases: Bound, value: ArrayInput, name: str) -> Array:
    """A second field, on the points of the first."""
    if cases.labelled:
        return realized(cases.extra(labelled_like(value, cases.sizes, name), name, dated=True))
    pandas_labels(value, cases.pandas, name)
    return realized(cases.extra(as_data(value, name), name))


def _curves(loss: Array, uncertainty: Array, weight: Array, *, shares: Array) -> Array:
    loss = np.where(np.isnan(uncertainty), np.nan, loss)
    ends = np.append(shares, 1.0)
    ranked, best = (
        running_sums(k, (loss,), weight, ends)[:, 0] / ends for k in (uncertainty, loss)
    )
    mean = np.broadcast_to(ranked[:, -1:], ranked.shape)
    return np.stack([ranked, best, mean], axis=1)[..., :-1]


def _largest(values: Array, eligible: Array, count: int) -> Array:
    positions = np.flatnonzero(eligible)
    keys = -values[positions].astype(np.float64)
    if 0 < count < keys.size:
        near = keys <= np.partition(keys, count - 1)[count - 1]
        positions, keys = positions[near], keys[near]
    return positions[np.argsort(keys, kind="stable")[:count]]
