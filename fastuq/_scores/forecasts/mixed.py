"""Several models as their mixture: draw a model by its weight, and then a value from it."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array, check_weights
from fastuq._base.parameters import Context
from fastuq._scores.compute.call import Distribution
from fastuq._scores.compute.limits import Limit
from fastuq._scores.compute.view import Pair, View, member_shares, pick, wide
from fastuq._scores.forecasts.bounded import boundary
from fastuq._scores.forecasts.location_scale import NormalView
from fastuq._scores.forecasts.normal_mixture import MixtureView
from fastuq._scores.forecasts.samples import SamplesView


def mixed_view(context: Context, parts: Sequence[Distribution], weights: Array | None) -> View:
    """The view of the models of `parts` together, which is the model's own if there is but one."""
    views = [
        part.map(functools.partial(_of_model, model)).view(context)
        for part in parts
        for model in range(max(array.shape[-3] for array in part.arrays))
    ]
    if len(views) == 1:
        return views[0]
    return MixedView(context, views, None if weights is None else weights[..., 0, 0])


def _of_model(model: int, array: Array) -> Array:
    return array[..., min(model, array.shape[-3] - 1), :, 0]


class MixedView(View):
    """A model that is missing at a point is left out there, and the others share its weight."""

    weights: Array

    def __init__(self, context: Context, views: Sequence[View], weights: Array | None) -> None:
        self.context, self.views = context, views
        self.weights = np.ones(len(views)) if weights is None else wide(weights)
        check_weights(self.weights, 1)

    def _mean(self, values: Iterable[Array]) -> Array:
        total = weight = np.zeros(())
        for model, own in enumerate(values):
            share = self.weights[..., model]
            if (missing := np.isnan(own)).any():
                own, share = np.where(missing, 0, own), np.where(missing, 0, share)
            total, weight = total + share * own, weight + share
        return np.asarray(total / weight)

    def chances(self, limits: Sequence[Limit], dtype: DTypeLike = np.float64) -> Array:
        return self._mean(view.chances(limits) for view in self.views).astype(dtype, copy=False)

    def cdf(self, y: Array) -> Array:
        return self._mean(view.cdf(y) for view in self.views)

    def quantiles(self, levels: Sequence[float]) -> Sequence[Array]:
        view = self._as_one()
        return view.quantiles(levels) if view else super().quantiles(levels)

    def quantile(self, level: Array | float) -> Array:
        if view := self._as_one():
            return view.quantile(level)
        is_ensemble = np.array([type(view) is SamplesView for view in self.views])
        if is_ensemble.any():
            return self._beside_members(self._only(is_ensemble), self._only(~is_ensemble), level)
        each = _by_model([view.quantile(level) for view in self.views])
        each = np.where(self.weights > 0, each, np.nan)
        if len(self.views) == 1:
            return each[..., 0]
        # Distributions of different types need a bisection between their own quantiles.
        low, high = np.fmin.reduce(each, -1), np.fmax.reduce(each, -1)
        found = boundary(lambda y: self.cdf(y) < level, low, high)
        return np.where(self.cdf(low) >= level, low, np.where(level == 1, high, found))

    def _only(self, chosen: Array) -> MixedView:
        """Some of the models, whose weights may all be 0."""
        part = copy.copy(self)
        part.views, part.weights = list(compress(self.views, chosen)), self.weights[..., chosen]
        return part

    def _beside_members(self, steps: MixedView, rest: MixedView, level: Array | float) -> Array:
        """The quantile is the first member at which the level is reached, unless the other models
        reach it after the member before, where the ensembles' part is constant."""
        own, others = steps._present_weights(), rest._present_weights().sum(-1)
        members, weights = steps._members(own)
        members, own = np.sort(np.where(weights > 0, members, np.nan), axis=-1), own.sum(-1)
        first, last = np.zeros((), np.intp), np.count_nonzero(members == members, axis=-1)
        members = np.concatenate([members, np.full_like(members[..., :1], np.nan)], -1)
        for _ in range(int(last.max(initial=0)).bit_length()):
            middle = (first + last) // 2
            is_short = (self.cdf(wide(pick(members, middle))) < level) & (first < last)
            first, last = np.where(is_short, middle + 1, first), np.where(is_short, last, middle)
        before = np.where(first > 0, wide(pick(members, first - 1)), -np.inf)
        left = (level * (own + others) - np.where(own > 0, own * steps.cdf(before), 0)) / others
        between = np.where(left <= 1, rest.quantile(np.clip(np.nan_to_num(left), 0, 1)), np.nan)
        found = np.fmin(np.where(between < before, before, between), pick(members, first))
        if np.any(level == 1):  # Rounding lets a distribution function reach 1 too soon.
            top = np.fmax(np.fmax.reduce(members, -1), rest.quantile(1.0))
            found = np.where(level == 1, top, found)
        return found

    def _present_weights(self) -> Array:
        """The models' weights, with 0 where one is missing."""
        missing = _by_model([np.isnan(view.cdf(np.zeros(()))) for view in self.views])
        return np.where(missing, 0, self.weights) if missing.any() else self.weights

    def _members(self, weights: Array) -> Pair:
        """The members of all the ensembles and their weights, given those of the models."""
        ensembles = [view for view in self.views if isinstance(view, SamplesView)]
        shares = [_member_weights(view) * weights[..., k, None] for k, view in enumerate(ensembles)]
        return _joined([view.values for view in ensembles]), _joined(shares)

    def _as_one(self) -> View | None:
        """Ensembles as one of weighted members, and normals as one normal mixture."""
        normals = [view for view in self.views if isinstance(view, NormalView)]
        if len(normals) == len(self.views) > 1:
            mu, sigma = (_by_model([getattr(v, name) for v in normals]) for name in ("mu", "scale"))
            return MixtureView(self.context, mu, sigma, self.weights)
        if all(type(view) is SamplesView for view in self.views):
            return SamplesView(self.context, *self._members(self.weights))
        return None


def _member_weights(view: SamplesView) -> Array:
    """Each member's share of its ensemble. A whole ensemble has one row for all points."""
    size = view.values.shape[-1]
    if view.weights is not None:
        shares = member_shares(view.weights, ~np.isnan(view.values))
    else:
        found = view.statistics("count")
        shares = 1 / (found["count"][..., None] if found.missing else np.full(1, size))
    return np.broadcast_to(np.where(np.isfinite(shares), shares, 0), (*shares.shape[:-1], size))


def _joined(arrays: Sequence[Array]) -> Array:
    """Along the last axis. The other axes broadcast."""
    points = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    return np.concatenate([np.broadcast_to(a, (*points, a.shape[-1])) for a in arrays], -1)


def _by_model(values: Sequence[Array]) -> Array:
    return np.stack(np.broadcast_arrays(*values), axis=-1)
