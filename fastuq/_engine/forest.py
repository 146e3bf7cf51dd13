"""Sums of regression trees, held as flat arrays of nodes in pre-order.

Node i is a leaf worth `value[i]` if `feature[i]` is negative. Otherwise a row goes to node i + 1
if its feature is at most `value[i]`, and to node `right[i]` if not.
"""

from __future__ import annotations

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.jit import jit


def sum_trees(x: Array, roots: Array, feature: Array, value: Array, right: Array) -> Array:
    """For `x` (row, feature) and `roots` (forest, tree), each forest's sum as (row, forest)."""
    out = np.zeros((len(roots), len(x)))
    indices = [np.require(array, np.int32, ["C", "W"]) for array in (roots, feature, right)]
    reals = [np.require(array, np.float64, ["C", "W"]) for array in (x, value)]
    if not _walk(reals[0], indices[0], indices[1], reals[1], indices[2], out):
        raise ValueError("the stored trees are damaged; calibrate again")
    return out.T


@jit
def _walk(
    x: Array,
    roots: Array,
    feature: Array,
    value: Array,
    right: Array,
    out: Array,
) -> bool:
    """False if an index is out of range or leads backwards: the trees may come from a file."""
    nodes = min(len(feature), len(value), len(right))
    for forest in range(roots.shape[0]):
        for root in roots[forest]:
            if not 0 <= root < nodes:
                return False
            for r in range(len(x)):
                node = np.int64(root)
                while feature[node] >= 0:
                    if not (feature[node] < x.shape[1] and node < right[node] < nodes):
                        return False
                    node = node + 1 if x[r, feature[node]] <= value[node] else right[node]
                out[forest, r] += value[node]
    return True
