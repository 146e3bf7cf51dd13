"""Several models as their mixture: draw a model by its weight, and then a value from it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array, check_weights
from fastuq._base.parameters import Context
from fastuq._scores.compute.distribution import Distribution
from fastuq._scores.compute.limits import Limit
from fastuq._scores.compute.view import View, member_shares, wide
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
        """Models of different types need a bisection between their own quantiles."""
        if view := self._as_one():
            return view.quantile(level)
        # An ensemble's distribution function has steps, which its interpolated quantiles miss.
        ends = [view.quantile(at) for view in self.views for at in _bracket(view, level)]
        each = np.where(np.repeat(self.weights, 2, -1) > 0, _by_model(ends), np.nan)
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
        members, shares = [view.values for view in ensembles], []
        for model, view in enumerate(ensembles):
            if view.weights is None:
                own = 1 / view.statistics("count")["count"][..., None]
            else:
                own = member_shares(view.weights, ~np.isnan(view.values))
            own = np.where(np.isfinite(own), own, 0) * self.weights[..., model, None]
            shares.append(np.broadcast_to(own, (*own.shape[:-1], view.values.shape[-1])))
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
