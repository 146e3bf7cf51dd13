"""Ensemble copula coupling: calibrated members in the rank order of a raw ensemble."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._engine.threads import resolve_threads
from fastuq._fitting.model import checked_whole
from fastuq._fitting.points import Points
from fastuq._labels.arguments import joint_labels, pandas_labels
from fastuq._labels.attributes import field_attributes
from fastuq._run.job import Block, Job, ResultType
from fastuq._run.map_points import map_points
from fastuq._run.truth import variable_of
from fastuq._scores.compute.view import View
from fastuq._scores.forecasts import Blueprint, Forecast, Samples
from fastuq._scores.forecasts.bounded import CensoredView, SquaredView
from fastuq._scores.forecasts.location_scale import LocationScaleView
from fastuq._scores.forecasts.samples import MEMBER_KIND

_BLOCK_VALUES = 400_000  # Of members, so that a block's copies stay in the cache.


def couple(
    forecast: Forecast, raw: Samples, *, seed: int = 0, threads: int | None = None
) -> Samples:
    """Members that have the distribution of `forecast`, and the rank order of `raw`'s members.

    At each point the k-th smallest of M raw members becomes the forecast's quantile at
    (k − ½) / M. Fields and trajectories thus keep the raw ensemble's patterns, which independent
    draws would lose. A missing member stays missing, and M counts the others.

    Ties among raw members, as on dry days, are broken at random. The outcome depends only on
    `seed` and on the labels of the point and the member, so chunks and slices do not change it.

    The result has `raw`'s dimensions and is lazy if an input is. Its members are quantiles and not
    draws, so it has `fair=False`.
    """
    if not isinstance(raw, Samples):
        raise TypeError(f"raw must be the ensemble, as Samples(values), not {type(raw).__name__}")
    if not isinstance(forecast, Forecast) or forecast._VIEW.quantile is View.quantile:
        raise TypeError(
            "forecast must be a distribution, such as what Emos.predict gives, not "
            f"{type(forecast).__name__}"
        )
    if raw.weights is not None:
        raise ValueError("coupling needs members of equal weight; pass raw without weights")
    seed = checked_whole("seed", seed, 0) % 2**64
    resolve_threads(threads)
    if parts := forecast._variables:
        members = {
            name: _members(part, variable_of(raw, name, "raw", parts), seed, threads)
            for name, part in parts.items()
        }
        return Samples(xr.Dataset(members), raw.dim, fair=False)
    raw = variable_of(raw, forecast._quantity().name if forecast._labelled else None, "raw")
    return Samples(_members(forecast, raw, seed, threads), raw.dim, fair=False)


def _members(
    forecast: Forecast, raw: Samples, seed: int, threads: int | None
) -> Array | xr.DataArray:
    """One variable's coupled members, laid out like the raw ones."""
    points = Points.of(raw)
    if forecast._labelled and not points.labelled:
        raise TypeError("forecast has labels but raw has none; pass the ensemble as a DataArray")
    pandas_labels(points.frame, joint_labels(forecast._pandas, raw._pandas, "forecast"), "raw")
    keys = {dim: _label_keys(points, dim) for dim in points.whole.sizes}
    member_keys = keys.pop(points.last)
    parameters = points.arrays_of(Points.of(forecast), "the calibrated forecast", "(its terms)")
    arrays = {"raw": points.arrays["values"], **parameters}
    arrays |= {f"key {k}": points.laid_out(xr.Variable([d], keys[d])) for k, d in enumerate(keys)}
    for name, coord in points.frame.coords.items():
        if coord.ndim == 0:  # A date or a place counts the same as a dimension and when selected.
            member_keys = member_keys + _hashed(name, coord.values.reshape(1))
    dtype = np.float32 if forecast._single else np.float64
    work = functools.partial(
        _couple_block, forecast._blueprint, list(parameters), member_keys, np.uint64(seed), dtype
    )
    job = Job(work, arrays, points.sizes, block_points=max(_BLOCK_VALUES // points.terms, 1))
    (members,) = map_points(job, [ResultType(dtype, points.terms)], threads)
    members = np.moveaxis(members, -1, list(points.whole.sizes).index(points.last))
    if not points.labelled:
        return members
    source = forecast._quantity() if forecast._labelled else raw.values
    attrs = field_attributes(source, "calibrated members", on_scale=True)
    attrs[MEMBER_KIND] = "quantiles"
    coupled = xr.DataArray(members, raw.values.coords, raw.values.dims, attrs=attrs)
    coupled.name = source.name
    return coupled


def _label_keys(points: Points, dim: Hashable) -> Array:
    """A random-looking number for each label of a dimension, or else for each position."""
    labels = points.whole.coords.get(dim)
    return _hashed(dim, np.arange(points.whole.sizes[dim]) if labels is None else labels.values)


def _hashed(name: Hashable, labels: Array) -> Array:
    texts = np.array([f"{name}={label}" for label in labels.tolist()], object)
    return pd.util.hash_array(texts, categorize=False)


def _couple_block(
    blueprint: Blueprint,
    parameters: Sequence[str],
    member_keys: Array,
    seed: np.uint64,
    dtype: type,
    context: Context,
    block: Block,
) -> Sequence[Array]:
    from fastuq._engine.coupling import Keys, Transform, by_rank  # Numba is slow to import.

    raw = context.finite("raw", block["raw"])
    point_keys = sum((block[name] for name in block if name.startswith("key ")), np.zeros((), "u8"))
    keys = Keys(point_keys, member_keys, seed)
    # An axis for the levels follows the points, and comes before the forecast's own members.
    own = {name: np.expand_dims(block[name], raw.ndim - 1) for name in parameters}
    view = blueprint.view(context, own)
    unsquared = view.inner if isinstance(view, SquaredView) else view
    base, bounds = unsquared, (-np.inf, np.inf)
    if isinstance(unsquared, CensoredView):
        base, bounds = unsquared.inner, (float(unsquared.lower), float(unsquared.upper))
    if isinstance(base, LocationScaleView):  # The kernel makes such quantiles itself.
        then = Transform(base.mu[..., 0], base.scale[..., 0], *bounds, view is not unsquared)
        return [by_rank(raw, keys, base.standard_quantile, then, dtype)]
    missing = np.isnan(levels := by_rank(raw, keys, np.asarray, Transform(), np.float64))
    return [np.where(missing, np.nan, view.quantile(np.where(missing, 0.5, levels)))]
