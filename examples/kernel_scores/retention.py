"""Retention curves: does each rule's uncertainty put the largest errors first?"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from networks import Networks
from rules import four_rules, normal_loss
from stations import MEMBERS, Task, predict

import fastuq as fq


def gains(task: Task, steps: int, path: Path) -> pd.DataFrame:
    """How much of the gap between random and oracle ranking each uncertainty closes.

    The curves of total uncertainty are drawn to `path`.
    """
    obs = task.y[task.test].numpy()
    gamma = fq.median_heuristic(task.y[task.train].numpy())
    rules = four_rules(gamma)
    figure, axes = plt.subplots(1, 4, figsize=(16, 3.8), layout="constrained")
    rows = {}
    for ax, trained in zip(axes, rules, strict=True):
        loss = normal_loss(rules[trained])
        model = Networks(MEMBERS, task.x.shape[1])
        model.fit(task.x, task.y, loss, torch.tensor(task.train), steps, batch=128, rate=0.003)
        (forecast,) = predict(model, task.x[task.test])
        errors = fq.score(fq.NormalMixture(forecast.mu, forecast.sigma, 0), obs, rules[trained])
        for measure, rule in rules.items():
            for part, values in fq.decompose(forecast, 0, rule)._asdict().items():
                curve = fq.diagnostics.retention_curve(errors, values)
                gain, most = (np.mean(curve.random - line) for line in (curve.loss, curve.oracle))
                rows.setdefault((part, trained), {})[measure] = gain / most
                if part == "total":
                    fq.plot.retention_curve(curve, ax=ax, label=measure)
        ax.set_title(f"Trained and scored with {trained}", loc="left")
    figure.savefig(path, dpi=90)
    return pd.DataFrame(rows).T.rename_axis(["part", "task loss"]).sort_index()
