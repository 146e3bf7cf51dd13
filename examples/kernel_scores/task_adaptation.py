"""Post-process station temperatures; compare rules at ranking errors and at choosing new data."""

from dataclasses import dataclass
from functools import partial

import matplotlib.pyplot as plt
import networks
import numpy as np
import pandas as pd
import torch
from common import DATA, four_rules, report, standardise, start

import fastuq as fq

MODELS = ["CMCG", "ETA", "GASP", "GFS", "JMA", "NGPS", "TCWB", "UKMO"]
TRAINING_DATES = 36
MEMBERS = 10
GAMMAS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0)  # In standard deviations of the target.


@dataclass
class Task:
    """The target is the error of the models' mean, standardised; `scale` is its unit in K."""

    x: torch.Tensor
    y: torch.Tensor
    train: np.ndarray
    test: np.ndarray
    scale: float


def load(quick: bool) -> Task:
    table = pd.read_csv(DATA / "stations" / "srft.csv", na_values={"elevation": -9999})
    forecasts = table[MODELS].to_numpy()
    mean = forecasts.mean(axis=1)
    site = table.latitude, table.longitude, table.elevation.fillna(0), table.elevation.isna()
    x = np.column_stack([mean, forecasts.std(axis=1), forecasts - mean[:, None], *site])
    error = table.observation.to_numpy() - mean
    early = table.date.rank(method="dense") <= TRAINING_DATES
    train, test = np.flatnonzero(early), np.flatnonzero(~early)[:: 6 if quick else 1]
    return Task(standardise(x, train), standardise(error, train), train, test, error[train].std())


def predict(model: networks.Networks, x: torch.Tensor) -> list[fq.Normal]:
    """One forecast, (network, case), for each ensemble among the networks."""
    mu, sigma = (part.split(MEMBERS) for part in networks.normal(model.predict(x)))
    return [fq.Normal(*pair) for pair in zip(mu, sigma, strict=True)]


def retention(task: Task, steps: int, path) -> pd.DataFrame:
    """How much of the gap between random and oracle ranking each uncertainty closes."""
    obs = task.y[task.test].numpy()
    gamma = fq.median_heuristic(task.y[task.train].numpy())
    rules = four_rules(gamma)
    losses = {
        "log": networks.log_loss,
        "squared_error": networks.squared_loss,
        "energy": networks.crps_loss,
        "gaussian": partial(networks.gaussian_loss, gamma=gamma),
    }
    figure, axes = plt.subplots(1, 4, figsize=(16, 3.8), layout="constrained")
    rows = {}
    for ax, (trained, loss) in zip(axes, losses.items(), strict=True):
        model = networks.Networks(MEMBERS, task.x.shape[1])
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


def active_learning(task: Task, gammas, rounds: int, steps: int, rng) -> pd.DataFrame:
    """Test CRPS in K as cases are added: an ensemble for each bandwidth, and one at random."""
    strategies, batch = [*gammas, "random"], 64
    model = networks.Networks(len(strategies) * MEMBERS, task.x.shape[1])
    known = np.tile(rng.choice(task.train, 200, replace=False), (len(strategies), 1))
    history = {}
    for done in range(rounds + 1):
        rows = torch.tensor(known).repeat_interleave(MEMBERS, dim=0)
        model.fit(task.x, task.y, networks.crps_loss, rows, steps, batch, rate=0.003)
        if done % 4 == 0:
            forecasts = predict(model, task.x[task.test])
            mixtures = [fq.NormalMixture(f.mu, f.sigma, 0) for f in forecasts]
            scores = [fq.score(mixture, task.y[task.test]).mean() for mixture in mixtures]
            history[known.shape[1]] = task.scale * np.array(scores)
        offered = rng.choice(task.train, 4000, replace=False)
        chosen = []
        for strategy, forecast, have in zip(
            strategies, predict(model, task.x[offered]), known, strict=True
        ):
            if strategy == "random":
                interest = rng.random(offered.size)
            else:
                interest = fq.decompose(forecast, 0, fq.GaussianKernel(strategy)).epistemic
            new = ~np.isin(offered, have)
            chosen.append(offered[new][np.argsort(interest[new])[-batch:]])
        known = np.hstack([known, chosen])
    return pd.DataFrame(history, index=strategies).T.rename_axis("cases")


def main() -> None:
    args = start(__doc__, steps=3000, quick_steps=150)
    task = load(args.quick)
    table = retention(task, args.steps, args.output / "retention.png")
    title = "Retention: 0 is random ranking and 1 the oracle; columns are the measures"
    report(title, table, args.output / "retention.csv")

    rng = np.random.default_rng(args.seed)
    count, options = (2, (GAMMAS[1::4], 4, 15)) if args.quick else (5, (GAMMAS, 40, 40))
    runs = pd.concat([active_learning(task, *options, rng) for _ in range(count)])
    curves, last = runs.groupby("cases").mean(), runs.loc[runs.index.max()]
    gaps = last.sub(last["random"], axis=0)
    summary = {"first": curves.iloc[0], "mean": curves.mean(), "last": last.mean()}
    summary |= {"last − random": gaps.mean(), "standard error": gaps.sem()}
    title = f"Active learning: test CRPS (K) by bandwidth, over {count} runs"
    report(title, pd.DataFrame(summary).rename_axis("gamma"), args.output / "active-learning.csv")

    figure, ax = plt.subplots(layout="constrained")
    curves.drop(columns="random").add_prefix("γ = ").plot(ax=ax, colormap="viridis")
    curves["random"].plot(ax=ax, color="black", style="--", legend=True, ylabel="test CRPS (K)")
    figure.savefig(args.output / "active-learning.png", dpi=100)


if __name__ == "__main__":
    main()
