"""Several models as their mixture: draw a model by its weight, and then a value from it."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._scores.compute.distribution import Distribution
from fastuq._scores.compute.limits import Limit
from fastuq._scores.compute.view import View, member_shares, sum_members
from fastuq._scores.forecasts.normal import NormalView
from fastuq._scores.forecasts.normal_mixture import MixtureView
from fastuq._scores.forecasts.samples import SamplesView
from fastuq._scores.forecasts.wrapper import boundary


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

    def __init__(self, context: Context, views: Sequence[View], weights: Array | None) -> None:
        self.context, self.views, self.weights = context, views, weights

    def _mean(self, values: Sequence[Array]) -> Array:
        each = _by_model(values)
        known = ~np.isnan(each)
        shares = member_shares(self.weights, known)
        return np.minimum(sum_members(shares * np.where(known, each, 0)), 1)

    def chances(self, limits: Sequence[Limit], dtype: DTypeLike = np.float64) -> Array:
        rows = zip(*(view.chances(limits) for view in self.views), strict=True)
        return np.stack([self._mean(row) for row in rows], dtype=dtype)

    def cdf(self, y: Array) -> Array:
        return self._mean([view.cdf(y) for view in self.views])

    def quantiles(self, levels: Sequence[float]) -> Sequence[Array]:
        return (self._as_one() or super()).quantiles(levels)

    def quantile(self, level: Array | float) -> Array:
        """Otherwise than for `_as_one`, by bisection between the models' own quantiles."""
        if view := self._as_one():
            return view.quantile(level)
        # An ensemble's distribution function has steps, which its interpolated quantiles miss.
        ends = [view.quantile(at) for view in self.views for at in _bracket(view, level)]
        each = _by_model(ends)
        if self.weights is not None:
            each = np.where(np.repeat(self.weights, 2, -1) > 0, each, np.nan)
        low, high = np.fmin.reduce(each, -1), np.fmax.reduce(each, -1)
        found = boundary(lambda y: self.cdf(y) < level, low, high)
        return np.where(self.cdf(low) >= level, low, np.where(level == 1, high, found))

    def _as_one(self) -> View | None:
        """Ensembles as one of weighted members, and normals as one normal mixture."""
        normals = [view for view in self.views if isinstance(view, NormalView)]
        if len(normals) == len(self.views):
            mu, sigma = (_by_model([getattr(v, name) for v in normals]) for name in ("mu", "scale"))
            return MixtureView(self.context, mu, sigma, self.weights)
        ensembles = [view for view in self.views if type(view) is SamplesView]
        if len(ensembles) < len(self.views):
            return None
        weights = np.ones(len(ensembles)) if self.weights is None else self.weights
        members, shares = [], []
        for model, view in enumerate(ensembles):
            values, own = view.weighted
            members.append(values)
            shares.append(np.nan_to_num(own) * weights[..., model, None])
        points = np.broadcast_shapes(*(array.shape[:-1] for array in shares))
        values, weights = (
            np.concatenate([np.broadcast_to(a, (*points, a.shape[-1])) for a in arrays], -1)
            for arrays in (members, shares)
        )
        return SamplesView(self.context, values, weights)


def _bracket(view: View, level: Array | float) -> tuple[Array | float, Array | float]:
    return (0.0, 1.0) if type(view) is SamplesView else (level, level)


def _by_model(values: Sequence[Array]) -> Array:
    return np.stack(np.broadcast_arrays(*values), axis=-1)
