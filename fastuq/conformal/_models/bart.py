"""Heteroscedastic Bayesian additive regression trees, sampled by stochtree."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.forest import sum_trees
from fastuq._run.fit_points import State
from fastuq.conformal._models.base import Mixture, Pooled

if TYPE_CHECKING:
    from stochtree import BARTModel, ForestContainer

_MEAN_TREES = 50
_VARIANCE_TREES = 20
_WARM_SWEEPS = 5
_DRAWS = 100
_THINNING = 2
_FORESTS = ("mean", "log_variance")
_FIELDS = ("roots", "feature", "value", "right")


class Bart(Pooled):
    """Each posterior draw is one normal term, with a forest for its mean and its log variance.

    The state holds both kinds of forest in the layout of `fastuq._engine.forest`.
    """

    library = "stochtree"
    arrays = tuple(f"{forest}_{field}" for forest in _FORESTS for field in _FIELDS)
    most_rows = 20_000
    row_ns = 7e4
    tile_rows = 256

    @staticmethod
    def learn(x: Array, s: Array, rng: np.random.Generator) -> State:
        return export(sample(x, s, int(rng.integers(2**31 - 1))))

    @staticmethod
    def evaluate(state: State, x: Array) -> Mixture:
        mean, log_variance = (
            sum_trees(x, *(state[f"{forest}_{field}"] for field in _FIELDS)) for forest in _FORESTS
        )
        return mean, np.exp(0.5 * np.ascontiguousarray(log_variance)), None


def sample(x: Array, s: Array, seed: int) -> BARTModel:
    """A sampled `stochtree.BARTModel` whose forests need no further scaling."""
    from stochtree import BARTModel

    model = BARTModel()
    with warnings.catch_warnings():
        # Its advice on features with few distinct values names options that our users lack.
        warnings.filterwarnings("ignore", category=UserWarning, module="stochtree")
        model.sample(
            np.ascontiguousarray(x),
            np.ascontiguousarray(s),
            num_gfr=_WARM_SWEEPS,
            num_mcmc=_DRAWS,
            general_params={
                "random_seed": seed,
                "standardize": False,
                "sample_sigma2_global": False,
                "sigma2_init": 1.0,
                "keep_every": _THINNING,
                "num_threads": 1,
            },
            mean_forest_params={"num_trees": _MEAN_TREES, "sample_sigma2_leaf": False},
            variance_forest_params={"num_trees": _VARIANCE_TREES},
        )
    return model


def export(model: BARTModel) -> State:
    """The model's trees as plain arrays."""
    containers = (model.forest_container_mean, model.forest_container_variance)
    return {
        f"{forest}_{field}": array
        for forest, container in zip(_FORESTS, containers, strict=True)
        for field, array in zip(_FIELDS, _flatten(container), strict=True)
    }


def _flatten(container: ForestContainer) -> tuple[Array, ...]:
    feature: list[int] = []
    value: list[float] = []
    right: list[int] = []

    def add(draw: int, tree: int, node: int) -> int:
        index, where = len(feature), (draw, tree, node)
        right.append(0)
        if container.is_leaf_node(*where):
            feature.append(-1)
            value.append(container.node_leaf_values(*where).item())
        else:
            feature.append(container.node_split_index(*where))
            value.append(container.node_split_threshold(*where))
            add(draw, tree, container.left_child_node(*where))
            right[index] = add(draw, tree, container.right_child_node(*where))
        return index

    trees = range(container.num_trees)
    roots = [[add(draw, tree, 0) for tree in trees] for draw in range(container.num_samples())]
    return (
        np.array(roots, np.int32),
        np.array(feature, np.int32),
        np.array(value),
        np.array(right, np.int32),
    )
