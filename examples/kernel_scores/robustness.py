"""Add one network trained on noisy targets to an ensemble, and see how far each measure moves."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import networks
import numpy as np
import pandas as pd
import torch
from rules import four_rules, normal_loss
from study import DATA, report, start

import fastuq as fq

# The target, and other columns that are no features.
DATASETS = {"concrete": ["strength"], "energy": ["Y1", "Y2"], "yacht": ["resistance"]}
NOISE = (0.0, 0.2, 0.5, 1.5, 2.5, 5.0)  # In standard deviations of the target.
SIZES = (5, 25)


def train(name: str, steps: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """Standardised test means and spreads, (network, case), and the target's own scale.

    The ensemble's networks come first, then the noisy ones.
    """
    table = pd.read_csv(DATA / "uci" / f"{name}.csv")
    test, rows = np.split(rng.permutation(len(table)), [len(table) // 10])
    x = networks.standardise(table.drop(columns=DATASETS[name]).to_numpy(float), rows)
    y = networks.standardise(table[DATASETS[name][0]].to_numpy(float), rows)
    noise = torch.tensor([0.0] * max(SIZES) + list(NOISE))
    targets = y + noise[:, None] * torch.randn(len(noise), len(y))
    model = networks.Networks(len(noise), x.shape[1])
    model.fit(x, targets, normal_loss("log"), torch.tensor(rows), steps, rate=0.005)
    mu, sigma = networks.normal(model.predict(x[test]).double())
    return mu.numpy(), sigma.numpy(), table[DATASETS[name][0]].iloc[rows].std(ddof=0)


def changes(mu: np.ndarray, sigma: np.ndarray, scale: float) -> Iterator[dict]:
    """The mean absolute percentage change in aleatoric uncertainty that each outlier causes."""

    def aleatoric(members: list[int], rule: str | fq.GaussianKernel, unit: float) -> np.ndarray:
        return fq.decompose(fq.Normal(unit * mu[members], unit * sigma[members]), 0, rule).aleatoric

    for size in SIZES:
        base = list(range(size))
        # A bandwidth that followed the outlier would hide some of its effect.
        gamma = fq.median_heuristic(fq.Normal(scale * mu[base], scale * sigma[base]), 0)
        measures = {name: (rule, scale) for name, rule in four_rules(gamma).items()}
        # A change of unit shifts an entropy, so its relative change depends on the unit.
        measures["log, standardised"] = ("log", 1.0)
        for name, measure in measures.items():
            before = aleatoric(base, *measure)
            for outlier, noise in enumerate(NOISE, start=max(SIZES)):
                change = 100 * np.abs(aleatoric([*base, outlier], *measure) / before - 1).mean()
                yield {"members": size, "rule": name, "noise": noise, "change": change}


def draw(table: pd.DataFrame, path: Path) -> None:
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), sharey=True, layout="constrained")
    for ax, name in zip(axes, DATASETS, strict=True):
        table.xs((name, max(SIZES))).T.plot(
            ax=ax, logy=True, marker="o", title=name, legend=ax is axes[0]
        )
        ax.set(xlabel="noise on the outlier's targets", ylabel="change in aleatoric part (%)")
    figure.savefig(path, dpi=100)


def main() -> None:
    args = start(__doc__, steps=2000, quick_steps=150)
    rng = np.random.default_rng(args.seed)
    splits = 1 if args.quick else 5
    rows = [
        {"data": name, **row}
        for name in DATASETS
        for _ in range(splits)
        for row in changes(*train(name, args.steps, rng))
    ]
    index = ["data", "members", "rule"]
    table = pd.DataFrame(rows).pivot_table("change", index, "noise", "median").sort_index()
    title = f"Change in aleatoric uncertainty (%), median of {splits} splits"
    report(title, table, args.output / "robustness.csv")
    draw(table, args.output / "robustness.png")


if __name__ == "__main__":
    main()
