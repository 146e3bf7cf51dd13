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
from rules import evidential_loss, four_rules, normal_loss
from scipy.stats import mannwhitneyu
from study import report, start

import fastuq as fq

LEAD = 6  # hours
TRAINING, TEST = slice(max(land_sea.LAGS), 21 * 24 - LEAD), slice(22 * 24, -LEAD)
VALIDATION = slice(16 * 24, TRAINING.stop)
LENGTHS = (30, 100, 300, 1000, 3000)
PENALTIES = (0.001, 0.01, 0.1)
SECOND_ORDER_DIMS = {"ensemble": "network", "emos": "refit"}


def on_land(
    inputs: list[xr.DataArray], change: xr.DataArray, sea: xr.DataArray, hours: slice
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """All cases' inputs and targets, and the rows of those on land during `hours`."""
    hour = xr.DataArray(np.arange(change.sizes["time"]), dims="time")
    seen = (hour >= hours.start) & (hour < hours.stop) & ~sea
    rows = np.flatnonzero(seen.transpose(*change.dims))
    columns = [item.broadcast_like(change).transpose(*change.dims).values for item in inputs]
    x = networks.standardise(np.stack(columns, axis=-1).reshape(change.size, -1), rows)
    return x, torch.tensor(change.values.ravel()), torch.tensor(rows)


def validation_scores(inputs: list[xr.DataArray], change: xr.DataArray, sea: xr.DataArray) -> dict:
    """For each training length, the CRPS on land over the last training days, held out."""
    x, y, rows = on_land(inputs, change, sea, slice(TRAINING.start, VALIDATION.start - LEAD))
    held_out = on_land(inputs, change, sea, VALIDATION)[2][::7]
    scores = {}
    for steps in LENGTHS:
        ensemble = networks.Networks(10, len(inputs), 2, 64).fit(
            x, y, normal_loss("crps"), rows, steps, 128
        )
        mixture = fq.NormalMixture(*networks.normal(ensemble.predict(x[held_out])), 0)
        scores[steps] = float(fq.score(mixture, y[held_out]).mean())
    return scores


def refit_emos(
    inputs: list[xr.DataArray], change: xr.DataArray, sea: xr.DataArray, quick: bool
) -> Callable[[slice], fq.Normal]:
    """One regression for all land points, refitted under block weights, in place of networks."""
    temperature, *others = (item.broadcast_like(change).transpose(*change.dims) for item in inputs)
    features = xr.Dataset(
        {f"input {number}": item.drop_attrs() for number, item in enumerate(others)}
    )
    seen = slice(TRAINING.start, TRAINING.stop, 7 if quick else 1)
    model = fq.postprocess.Emos("normal", refits=10).fit(
        temperature[seen],
        change[seen].where(~sea),
        dim="time",
        pool=sea.dims,
        features=features.isel(time=seen),
    )
    return lambda hours: model.predict_refits(
        temperature[hours], features=features.isel(time=hours)
    )


def train(
    inputs: list[xr.DataArray], change: xr.DataArray, sea: xr.DataArray, steps: int, quick: bool
) -> Callable[[slice], dict]:
    """Fit the models on land. The result gives each one's forecast for a slice of hours."""
    x, y, rows = on_land(inputs, change, sea, TRAINING)
    options = {"rows": rows, "steps": steps, "batch": 128}
    width, penalties = (32, PENALTIES[1:2]) if quick else (64, PENALTIES)
    ensemble = networks.Networks(10, len(inputs), 2, width).fit(
        x, y, normal_loss("crps"), **options
    )
    loss = partial(evidential_loss, penalty=torch.tensor(penalties)[:, None])
    single = networks.Networks(len(penalties), len(inputs), 4, width).fit(x, y, loss, **options)
    refits = refit_emos(inputs, change, sea, quick)

    def predict(hours: slice) -> dict:
        like, cases = change[hours], x.reshape(*change.shape, -1)[hours].flatten(end_dim=-2)

        def labelled(values: torch.Tensor) -> xr.DataArray:
            grid = values.numpy().reshape(-1, *like.shape)
            return xr.DataArray(grid, like.coords, ("network", *like.dims), attrs={"units": "K"})

        forecasts = {
            "ensemble": fq.Normal(*map(labelled, networks.normal(ensemble.predict(cases)))),
            "emos": refits(hours),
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
        fq.plot.field(result.aleatoric, ax=top, title=f"Aleatoric, {rule}", coastlines=False)
        title = f"Epistemic, {rule}"
        fq.plot.field(
            result.epistemic, ax=bottom, title=title, log=True, cmap="magma", coastlines=False
        )
        for ax in (top, bottom):
            ax.contour(land.longitude, land.latitude, land, [0.5], colors="white", linewidths=0.7)
    figure.savefig(path, dpi=80)
    plt.close(figure)


def main() -> None:
    args = start(__doc__, steps=None, quick_steps=200)
    t2m, land = land_sea.load()
    sea = land <= 0.5
    change = (t2m.shift(time=-LEAD) - t2m).assign_attrs(units="K")
    print(f"{int((~sea).sum())} land points of {sea.size}")

    stride = 77 if args.quick else 5  # Coprime with 24, so that every time of day comes up.
    test, seen = (slice(hours.start, hours.stop, stride) for hours in (TEST, TRAINING))
    rows, skill, validation = {}, {}, {}
    for setup, inputs in list(land_sea.predictors(t2m, land).items())[: 1 if args.quick else None]:
        if (steps := args.steps) is None:
            validation[setup] = scores = validation_scores(inputs, change, sea)
            steps = min(scores, key=scores.get)
        print(f"{setup}: {steps} steps")
        predict = train(inputs, change, sea, steps, args.quick)
        forecasts = predict(test)
        ensemble = forecasts["ensemble"]
        crps, emos_crps = (
            fq.score(fq.NormalMixture(forecasts[name].mu, forecasts[name].sigma, dim), change)
            for name, dim in SECOND_ORDER_DIMS.items()
        )
        errors = {setup: crps, f"{setup}, emos": emos_crps, "persistence": abs(change[test])}
        for name, error in errors.items():
            skill[name] = {
                "land": float(error.where(~sea).mean()),
                "sea": float(error.where(sea).mean()),
            }
        rules = four_rules(fq.median_heuristic(ensemble, "network"))
        for name, forecast in forecasts.items():
            dim = SECOND_ORDER_DIMS.get(name)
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
    report("Test CRPS (K)", pd.DataFrame(skill).T, args.output / "ood-crps.csv")
    if validation:
        title = "Validation CRPS on land (K), by training steps"
        report(title, pd.DataFrame(validation).T, args.output / "ood-validation.csv")


if __name__ == "__main__":
    main()
