"""The base model of the quantile context: two boosted quantile regressions."""

from pathlib import Path

import numpy as np
from catboost import CatBoostRegressor
from uci import Rows


def fit_quantile(
    train: Rows, level: float, *, rate: float, trees: int, seed: int, cache: Path
) -> CatBoostRegressor:
    """Fit CatBoost with the pinball loss, or read the fit that an earlier run left in `cache`."""
    path = cache / f"{seed}-rate{rate}-trees{trees}-level{level:g}.cbm"
    if path.exists():
        return CatBoostRegressor().load_model(str(path))
    model = CatBoostRegressor(
        loss_function=f"Quantile:alpha={level:g}",
        iterations=trees,
        learning_rate=rate,
        depth=6,
        random_seed=seed,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    ).fit(train.X, train.y)
    cache.mkdir(parents=True, exist_ok=True)
    model.save_model(str(path.with_suffix(".part")))
    path.with_suffix(".part").replace(path)
    return model


def stages(model: CatBoostRegressor, X: np.ndarray) -> np.ndarray:
    """The prediction after 1, 2, ... trees, as (rows, trees). The last is the full model's."""
    counts = model.get_tree_leaf_counts().astype(np.int64)
    leaves = model.calc_leaf_indexes(X, thread_count=1) + (counts.cumsum() - counts)
    scale, bias = model.get_scale_and_bias()
    return bias + scale * model.get_leaf_values()[leaves].cumsum(axis=1)
