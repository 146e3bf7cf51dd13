"""Gauss-Legendre panels that follow the shapes of distributions, for quadrature.py."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.distributions import gauss_legendre
from fastuq._scores.compute.view import View

_ORDER = 12
_ANY_NUMBER = 2**62
# The density of a square has a pole at 0. Panels shrink towards it by these shares of the widest
# range, down to `_GRADED_TO` of the narrowest.
_GRADING, _GRADED_TO = 16.0 ** -np.arange(1, 100), 1e-26


class Panels:
    """Panels for views whose points are (model, point), with the lengths in `shapes`.

    If `shared`, all the models of a point share their panels, and a row is a point. Otherwise there
    is one view, and each of its models at each point is a row. `steps`, (any, point), are further
    places at which an integrand jumps, and `breaks`, (row, any), are such places inside a range.
    `graded` is for integrands with the logarithm of a density.
    """

    def __init__(
        self,
        views: Sequence[View],
        shapes: Sequence[tuple[int, ...]],
        steps: Array | tuple[()] = (),
        *,
        breaks: Array | None = None,
        shared: bool = True,
        graded: bool = False,
    ) -> None:
        def by_row(array: Array, shape: tuple[int, ...], own_axes: int) -> Array:
            own = array.shape[-own_axes:]
            array = np.broadcast_to(array, (*shape, *own))
            if not shared:
                return array.reshape(math.prod(shape), *own)
            return array.swapaxes(0, 1).reshape(shape[1], shape[0] * own[0], *own[1:])

        pairs = list(zip(views, shapes, strict=True))
        self.rooted = any(view.ROOTED for view in views)
        self.knots = np.concatenate([by_row(v.knots(), shape, 2) for v, shape in pairs], axis=1)
        self.knots = np.ascontiguousarray(self.knots)
        kinks = [by_row(view.kinks(), shape, 1) for view, shape in pairs]
        kinks += [step[:, None] for step in steps]
        inner = np.zeros((len(self.knots), int(self.rooted)))
        inner = inner if breaks is None else np.hstack([breaks, inner])
        if inner.size:
            first = np.fmin.reduce(self.knots[..., 0], axis=1, keepdims=True)
            last = np.fmax.reduce(self.knots[..., -1], axis=1, keepdims=True)
            if graded and self.rooted:
                narrowest = np.fmin.reduce(np.abs(self.knots[..., -1]), axis=1, keepdims=True)
                grading = last * _GRADING
                inner = np.hstack([inner, np.where(grading > _GRADED_TO * narrowest, grading, 0)])
            kinks.append(np.where((first < inner) & (inner < last), inner, np.nan))
        self.order = 2 * _ORDER if graded else _ORDER
        self.kinks = np.ascontiguousarray(np.concatenate(kinks, axis=1), np.float64)

    def counts(self, fine: Array, most: int) -> Array:
        """How many panels each row needs, up to `most` + 1. See `place_panels` for `fine`."""
        return self._place(None, fine, most, 0)[0]

    def each(self, limits: Array | None = None) -> Iterator[tuple[Array, Array]]:
        """Panel by panel, the nodes as (node, 1, row) and weights as (node, row).

        `limits`, (row, 2), end the range. A row that has no panel left gets weights of 0.
        """
        edges = self._edges(limits, np.full((len(self.knots), 3), math.inf))
        for start, stop in itertools.pairwise(edges):
            x, dx = self._rule(start[None], stop[None], self.order)
            yield x[:, None], dx

    def nodes(self, fine: Array, order: int) -> tuple[Array, Array]:
        """The nodes and weights of all panels at once, as (node, row)."""
        edges = self._edges(None, fine)
        x, dx = self._rule(edges[:-1, None], edges[1:, None], order)
        return x.reshape(-1, len(fine)), dx.reshape(-1, len(fine))

    def _place(
        self, limits: Array | None, fine: Array, most: int, room: int
    ) -> tuple[Array, Array]:
        from fastuq._engine.distribution_panels import place_panels

        if limits is None:
            limits = np.tile([-math.inf, math.inf], (len(self.knots), 1))
        edges = np.empty((room, len(self.knots)))
        return place_panels(self.knots, self.kinks, limits, fine, most, edges), edges

    def _edges(self, limits: Array | None, fine: Array) -> Array:
        counts, edges = self._place(limits, fine, _ANY_NUMBER, 32)
        needed = int(counts.max()) + 1
        if needed > len(edges):
            edges = self._place(limits, fine, _ANY_NUMBER, needed)[1]
        return edges[:needed]

    def _rule(self, start: Array, stop: Array, order: int) -> tuple[Array, Array]:
        """If `rooted`, the nodes are evenly placed in ±√|x|, where the integrands are smooth."""
        nodes, weights = (array[:, None] for array in gauss_legendre(order))
        if not self.rooted:
            return start + (stop - start) * nodes, (stop - start) * weights
        start, stop = (np.copysign(np.sqrt(np.abs(edge)), edge) for edge in (start, stop))
        root = start + (stop - start) * nodes
        return root * np.abs(root), 2 * np.abs(root) * (stop - start) * weights
