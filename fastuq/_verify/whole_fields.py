"""Scores of whole fields: each region's points form one vector, weighted inside the norm.

Only these see members that are too smooth or too noisy. A vector has the points that count in the
report, with weights that add up to 1, so its energy score is on the scale of the RMSE.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fastuq._base.arrays import Array
from fastuq._scores.field_scores import field_scores
from fastuq._scores.forecasts import Samples
from fastuq._scores.rules import Rule
from fastuq._verify.averaging import ReportCells
from fastuq._verify.cases import BlockInputs, VerifiedModel
from fastuq._verify.metrics import RuleScore
from fastuq._verify.regions import EVERYWHERE


class WholeFields:
    """A block as (vector, component), where the components are the points along `dims`."""

    def __init__(
        self, averaging: ReportCells, dims: Sequence[Hashable], block: BlockInputs, weights: Array
    ) -> None:
        self._dims, self._block, self._atoms = dims, block, averaging.atoms
        self._axes = [axis for axis, dim in enumerate(averaging.sizes) if dim in dims]
        self._weights = self._as_vectors(weights.reshape(block.shape))
        self._atom = self._as_vectors(averaging.atoms.of_point)

    def _as_vectors(self, array: Array) -> Array:
        """(*points, *own) as (vector, component, *own)."""
        shape, own = self._block.shape, array.shape[len(self._block.shape) :]
        last = range(len(shape) - len(self._axes), len(shape))
        moved = np.moveaxis(np.broadcast_to(array, (*shape, *own)), self._axes, last)
        return moved.reshape(-1, math.prod(shape[axis] for axis in self._axes), *own)

    def scores(self, model: VerifiedModel, score: RuleScore) -> Array:
        """Each (region, vector)'s score, times the weight of its points."""
        if model.blueprint is None or model.blueprint.type is not Samples:
            raise ValueError(
                f"{model.title} has no members, which the {score.title} of whole fields needs; "
                "leave that metric out, or draw members with `couple`"
            )
        keys = [*model.keys.values(), *(end for end in score.bounds if isinstance(end, str))]
        arrays = {key: self._as_vectors(self._block.arrays[key]) for key in keys}
        obs = self._as_vectors(self._block.obs)
        found = np.zeros((self._atoms.bits.size, len(obs)))
        for region, scores in enumerate(found):
            weights = self._weights * self._atoms.inside(region)[self._atom]
            used, areas = weights.any(axis=0), weights.sum(axis=1)
            if used.any():
                at = (slice(None), slice(None) if used.all() else used)
                part = {key: array[at] for key, array in arrays.items()}
                own = _scored(model, part, obs[at], weights[at], score.rule_on(part))
                np.multiply(areas, own, out=scores, where=areas > 0)
        return found

    def lacking(self, scores: Iterable[Array]) -> Array:
        """The points of the vectors that some forecast cannot score."""
        shape = [1 if axis in self._axes else n for axis, n in enumerate(self._block.shape)]
        is_lacking = np.isnan(np.concatenate(list(scores))).any(axis=0)
        return np.broadcast_to(is_lacking.reshape(shape), self._block.shape).ravel()

    def table(self, scores: Array, averaging: ReportCells, weights: Array) -> Array:
        """`scores` added up by the cells of `averaging`, for the vectors that still have weight."""
        box = {dim: slice(0, 1 if dim in self._dims else n) for dim, n in averaging.sizes.items()}
        vectors = replace(averaging.cut(box), atoms=EVERYWHERE)
        is_used = weights.reshape(self._block.shape).any(tuple(self._axes)).ravel()
        return np.swapaxes(vectors.table(vectors.cells(is_used * 1.0).total(scores)), 0, -1)[0]


def _scored(
    model: VerifiedModel, arrays: Mapping[str, Array], obs: Array, weights: Array, rule: Rule
) -> Array:
    """Each vector's score. Other years' observations are corrected as in `size_correction`."""
    members, days = arrays[model.keys["values"]], model.days_a_year
    by_member = arrays[model.keys["weights"]][:, 0] if "weights" in model.keys else None
    scored = functools.partial(
        field_scores, obs=obs, weights=weights, rule=rule, fair=model.fair, threads=1
    )
    whole = scored(members, member_weights=by_member)
    if not days:
        return whole
    years = np.array([scored(members[..., at : at + days]) for at in range(0, model.members, days)])
    is_complete = ~(np.isnan(members) & (weights[..., None] > 0)).any(axis=1)
    sizes = is_complete.reshape(len(whole), -1, days).sum(axis=-1).T
    squares = (sizes / sizes.sum(axis=0)) ** 2
    within = squares.sum(axis=0)
    excess = np.nansum(squares * (years - whole), axis=0) / (1 - within)
    return np.where(within < 1, whole - excess, np.nan)
