"""Train temperature forecasters on land only, and see which uncertainty finds the sea."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import land_sea
import matplotlib.pyplot as plt
import networks
import numpy as np
import pandas as pd
import torch
import xarray as xr
from rules import crps_loss, evidential_loss, four_rules
from scipy.stats import mannwhitneyu
from study import report, start

import fastuq as fq

LEAD = 6  # hours
TRAINING, TEST = slice(max(land_sea.LAGS), 21 * 24 - LEAD), slice(22 * 24, -LEAD)
PENALTIES = (0.001, 0.01, 0.1)


def train(
    inputs: list[xr.DataArray], change: xr.DataArray, sea: xr.DataArray, steps: int, quick: bool
) -> Callable[[slice], dict]:
    """Fit the networks on land. The result gives each model's forecast for a slice of hours."""
    hour = xr.DataArray(np.arange(change.sizes["time"]), dims="time")
    seen = (hour >= TRAINING.start) & (hour < TRAINING.stop) & ~sea
    rows = np.flatnonzero(seen.transpose(*change.dims))
    columns = [item.broadcast_like(change).transpose(*change.dims).values for item in inputs]
    x = networks.standardise(np.stack(columns, axis=-1).reshape(change.size, -1), rows)
    y = torch.tensor(change.values.ravel())

    options = {"rows": torch.tensor(rows), "steps": steps, "batch": 128}
    width, penalties = (32, PENALTIES[1:2]) if quick else (64, PENALTIES)
    ensemble = networks.Networks(10, len(inputs), 2, width).fit(x, y, crps_loss, **options)
    loss = partial(evidential_loss, penalty=torch.tensor(penalties)[:, None])
    single = networks.Networks(len(penalties), len(inputs), 4, width).fit(x, y, loss, **options)

    def predict(hours: slice) -> dict:
        like, cases = change[hours], x.reshape(*change.shape, -1)[hours].flatten(end_dim=-2)

        def labelled(values: torch.Tensor) -> xr.DataArray:
            grid = values.numpy().reshape(-1, *like.shape)
            return xr.DataArray(grid, like.coords, ("network", *like.dims), attrs={"units": "K"})

        forecasts = {
            "ensemble": fq.Normal(*map(labelled, networks.normal(ensemble.predict(cases))))
        }
        mu, *others = map(labelled, networks.evidential(single.predict(cases)))
        for i, penalty in enumerate(penalties):
            rest = (parameter[i].drop_attrs() for parameter in others)
            forecasts[f"evidential {penalty}"] = fq.NormalInverseGamma(mu[i], *rest)
        return forecasts

    return predict


def auroc(uncertainty: xr.DataArray, sea: xr.DataArray) -> float:
    """The chance that a sea case is more uncertain than a land case."""
    values, is_sea = (item.values.ravel() for item in xr.broadcast(uncertainty, sea))
    wins = mannwhitneyu(values[is_sea], values[~is_sea]).statistic
    return wins / (is_sea.sum() * (~is_sea).sum())


def draw(results: dict[str, xr.Dataset], land: xr.DataArray, path: Path) -> None:
    figure, axes = plt.subplots(2, 4, figsize=(16, 7), layout="compressed")
    for (top, bottom), (rule, result) in zip(axes.T, results.items(), strict=True):
        fq.plot.field(result.aleatoric, ax=top, title=f"Aleatoric, {rule}")
        title = f"Epistemic, {rule}"
        fq.plot.field(result.epistemic, ax=bottom, title=title, log=True, cmap="magma")
        for ax in (top, bottom):
            ax.contour(land.longitude, land.latitude, land, [0.5], colors="white", linewidths=0.7)
    figure.savefig(path, dpi=80)
    plt.close(figure)


def main() -> None:
    args = start(__doc__, steps=300, quick_steps=200)
    t2m, land = land_sea.load()
    sea = land <= 0.5
    change = (t2m.shift(time=-LEAD) - t2m).assign_attrs(units="K")
    print(f"{int((~sea).sum())} land points of {sea.size}")

    stride = 77 if args.quick else 5  # Coprime with 24, so that every time of day comes up.
    test, seen = (slice(hours.start, hours.stop, stride) for hours in (TEST, TRAINING))
    rows, skill = {}, {}
    for setup, inputs in list(land_sea.predictors(t2m, land).items())[: 1 if args.quick else None]:
        predict = train(inputs, change, sea, args.steps, args.quick)
        forecasts = predict(test)
        ensemble = forecasts["ensemble"]
        crps = fq.score(fq.NormalMixture(ensemble.mu, ensemble.sigma, "network"), change)
        for name, error in ((setup, crps), ("persistence", abs(change.sel(time=crps.time)))):
            skill[name] = {
                "land": float(error.where(~sea).mean()),
                "sea": float(error.where(sea).mean()),
            }
        rules = four_rules(fq.median_heuristic(ensemble, "network"))
        for name, forecast in forecasts.items():
            dim = "network" if name == "ensemble" else None
            results = {key: fq.decompose(forecast, dim, rule) for key, rule in rules.items()}
            for key, result in results.items():
                rows[setup, name, key] = {
                    "epistemic": auroc(result.epistemic, sea),
                    "epistemic map": auroc(result.epistemic.mean("time"), sea),
                    "aleatoric": auroc(result.aleatoric, sea),
                }
            if name == "ensemble" or not args.quick:
                draw(results, land, args.output / f"ood {setup} {name}.png".replace(" ", "-"))
        # In weather that the networks have seen, only the sea is new to them.
        familiar = predict(seen)["ensemble"]
        for key, rule in rules.items():
            epistemic = fq.decompose(familiar, "network", rule).epistemic
            rows[setup, "ensemble", key]["epistemic, training days"] = auroc(epistemic, sea)

    table = pd.DataFrame(rows).T.rename_axis(["inputs", "model", "rule"])
    report("AUROC for sea against land", table, args.output / "ood-auroc.csv")
    report("Test CRPS of the ensemble (K)", pd.DataFrame(skill).T, args.output / "ood-crps.csv")


if __name__ == "__main__":
    main()
