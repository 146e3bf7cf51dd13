"""Judge intervals on a UCI test set, with outliers picked from its features alone."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.manifold import TSNE
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import StandardScaler
from uci import Rows

from fastuq import conformal

ALPHA = 0.1


class Judge:
    """Outliers are found twice: in a t-SNE plane as in the paper, and in the scaled features."""

    def __init__(self, test: Rows, cache: Path) -> None:
        if not cache.exists():
            cache.parent.mkdir(parents=True, exist_ok=True)
            np.save(cache.with_suffix(".part.npy"), TSNE(random_state=120).fit_transform(test.X))
            cache.with_suffix(".part.npy").replace(cache)
        self.y = test.y
        self.extremes = extremes(np.load(cache)), extremes(test.X)

    def __call__(self, intervals: Any) -> dict[str, float]:
        plane, features = (
            conformal.evaluate(intervals, self.y, alpha=ALPHA, dim=0, outliers=far, inliers=near)
            for far, near in self.extremes
        )
        names = ["interval_score", "coverage", "width", "width_ratio", "outlier_coverage"]
        metrics = {name: float(getattr(plane, name)) for name in names}
        return metrics | {"feature_width_ratio": float(features.width_ratio)}


def extremes(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the top 5 % by local outlier factor, and of the lowest fifth of the rest."""
    scaled = StandardScaler().fit_transform(X)
    factor = -LocalOutlierFactor(n_neighbors=15).fit(scaled).negative_outlier_factor_
    rank = factor.argsort(kind="stable").argsort()
    ordinary = int(0.95 * len(X))
    return rank >= ordinary, rank < ordinary // 5
