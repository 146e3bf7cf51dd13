"""Active learning: choose new training cases by epistemic uncertainty, or at random."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from networks import Networks
from rules import normal_loss
from stations import MEMBERS, Task, predict

import fastuq as fq


def run(
    task: Task, gammas: Sequence[float], rounds: int, steps: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Test CRPS in K as cases are added: an ensemble for each strategy.

    For each bandwidth, one takes the most uncertain cases, and one draws cases in proportion to
    their uncertainty, since the top ones may be near-duplicates. The last draws at random.
    """
    strategies = {f"{way} {gamma:g}": gamma for way in ("top", "drawn") for gamma in gammas}
    strategies, batch = strategies | {"random": None}, 64
    model = Networks(len(strategies) * MEMBERS, task.x.shape[1])
    known = np.tile(rng.choice(task.train, 200, replace=False), (len(strategies), 1))
    history = {}
    for done in range(rounds + 1):
        rows = torch.tensor(known).repeat_interleave(MEMBERS, dim=0)
        model.fit(task.x, task.y, normal_loss("crps"), rows, steps, batch, rate=0.003)
        if done % 4 == 0:
            forecasts = predict(model, task.x[task.test])
            mixtures = [fq.NormalMixture(f.mu, f.sigma, 0) for f in forecasts]
            scores = [fq.score(mixture, task.y[task.test]).mean().item() for mixture in mixtures]
            history[known.shape[1]] = task.scale * np.array(scores)
        offered = rng.choice(task.train, 4000, replace=False)
        chosen = []
        for strategy, forecast, have in zip(
            strategies, predict(model, task.x[offered]), known, strict=True
        ):
            if strategy == "random":
                interest = rng.random(offered.size)
            else:
                interest = fq.decompose(
                    forecast, 0, fq.GaussianKernel(strategies[strategy])
                ).epistemic.numpy()
            if strategy.startswith("drawn"):  # The largest of these form a weighted sample.
                interest = interest / rng.exponential(size=offered.size)
            new = ~np.isin(offered, have)
            chosen.append(offered[new][np.argsort(interest[new])[-batch:]])
        known = np.hstack([known, chosen])
    return pd.DataFrame(history, index=list(strategies)).T.rename_axis("cases")


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    """Each strategy's CRPS over several runs, and how far it ends from random choice."""
    curves, last = runs.groupby("cases").mean(), runs.loc[runs.index.max()]
    gaps = last.sub(last["random"], axis=0)
    columns = {"first": curves.iloc[0], "mean": curves.mean(), "last": last.mean()}
    columns |= {"last − random": gaps.mean(), "standard error": gaps.sem()}
    return pd.DataFrame(columns).rename_axis("strategy and gamma")


def draw(runs: pd.DataFrame, path: Path) -> None:
    curves = runs.groupby("cases").mean()
    figure, ax = plt.subplots(layout="constrained")
    curves.drop(columns="random").plot(ax=ax, colormap="viridis")
    curves["random"].plot(ax=ax, color="black", style="--", legend=True, ylabel="test CRPS (K)")
    figure.savefig(path, dpi=100)
