"""Train temperature forecasters on land only, and see which uncertainty finds the sea."""

from functools import partial

import matplotlib.pyplot as plt
import networks
import numpy as np
import pandas as pd
import torch
import xarray as xr
from common import DATA, four_rules, report, standardise, start
from scipy.spatial import KDTree
from scipy.stats import mannwhitneyu

import fastuq as fq

LEAD = 6  # hours
LAGS = (1, 3, 6, 12, 18, 24)
LAST_TRAINING_HOUR, FIRST_TEST_HOUR = 21 * 24, 22 * 24
PENALTIES = (0.001, 0.01, 0.1)


def on_grid(name: str, grid: xr.DataArray) -> xr.DataArray:
    """A static field of a regional model, as the mean of the five cells nearest each point."""
    (field,) = fq.open_forecast(DATA / "land_sea" / f"{name}_*.nc").values()
    lat, lon = xr.broadcast(grid.latitude, grid.longitude)
    squeeze = np.cos(np.radians(float(lat.mean())))
    tree = KDTree(np.column_stack([field.lat.values.ravel(), field.lon.values.ravel() * squeeze]))
    nearest = tree.query(np.stack([lat, lon * squeeze], axis=-1), k=5)[1]
    return xr.DataArray(field.values.ravel()[nearest].mean(axis=-1), lat.coords, lat.dims)


def predictors(t2m: xr.DataArray, land: xr.DataArray) -> dict[str, list[xr.DataArray]]:
    """Two sets of inputs: with the static fields that give the sea away, and without."""
    hour = 2 * np.pi * t2m.time.dt.hour / 24
    history = [t2m, np.sin(hour), np.cos(hour), *(t2m.shift(time=lag) - t2m for lag in LAGS)]
    static = [land, on_grid("HSURF", t2m), t2m.latitude, t2m.longitude]
    return {"all inputs": history + static, "history only": history}


def train(inputs, change, land, steps, quick):
    """Forecasts of the change in temperature for the test hours, by name."""
    hour = xr.DataArray(np.arange(change.sizes["time"]), dims="time")
    seen = (hour >= max(LAGS)) & (hour + LEAD < LAST_TRAINING_HOUR) & (land > 0.5)
    rows = np.flatnonzero(seen.transpose(*change.dims))
    columns = [item.broadcast_like(change).transpose(*change.dims).values for item in inputs]
    x = standardise(np.stack(columns, axis=-1).reshape(change.size, -1), rows)
    y, rows = torch.tensor(change.values.ravel()), torch.tensor(rows)
    # Five hours apart, so that every time of day is tested.
    test = slice(FIRST_TEST_HOUR, -LEAD, 77 if quick else 5)
    like = change[test]
    x_test = x.reshape(*change.shape, -1)[test].flatten(end_dim=-2)

    def labelled(values):
        grid = values.numpy().reshape(-1, *like.shape)
        return xr.DataArray(grid, like.coords, ("network", *like.dims), attrs={"units": "K"})

    options = {"rows": rows, "steps": steps, "batch": 128}
    width = 32 if quick else 64
    ensemble = networks.Networks(10, len(inputs), 2, width).fit(x, y, networks.crps_loss, **options)
    forecasts = {"ensemble": fq.Normal(*map(labelled, networks.normal(ensemble.predict(x_test))))}

    penalties = PENALTIES[1:2] if quick else PENALTIES
    loss = partial(networks.evidential_loss, penalty=torch.tensor(penalties)[:, None])
    single = networks.Networks(len(penalties), len(inputs), 4, width).fit(x, y, loss, **options)
    mu, *others = map(labelled, networks.evidential(single.predict(x_test)))
    for i, penalty in enumerate(penalties):
        rest = (parameter[i].drop_attrs() for parameter in others)
        forecasts[f"evidential {penalty}"] = fq.NormalInverseGamma(mu[i], *rest)
    return forecasts


def auroc(uncertainty: xr.DataArray, sea: xr.DataArray) -> float:
    """The chance that a sea case is more uncertain than a land case."""
    values, is_sea = (item.values.ravel() for item in xr.broadcast(uncertainty, sea))
    wins = mannwhitneyu(values[is_sea], values[~is_sea]).statistic
    return wins / (is_sea.sum() * (~is_sea).sum())


def draw(results: dict[str, xr.Dataset], land: xr.DataArray, path) -> None:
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
    t2m = fq.open_forecast(DATA / "land_sea" / "era5-2mt-2019-03-uk.grib").t2m.load()
    t2m = t2m.reset_coords(drop=True)
    land = on_grid("FR-LAND", t2m)
    sea = land <= 0.5
    change = (t2m.shift(time=-LEAD) - t2m).assign_attrs(units="K")
    print(f"{int((~sea).sum())} land points of {sea.size}")

    rows, skill = {}, {}
    for setup, inputs in list(predictors(t2m, land).items())[: 1 if args.quick else None]:
        forecasts = train(inputs, change, land, args.steps, args.quick)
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

    table = pd.DataFrame(rows).T.rename_axis(["inputs", "model", "rule"])
    report("AUROC for sea against land", table, args.output / "ood-auroc.csv")
    report("Test CRPS of the ensemble (K)", pd.DataFrame(skill).T, args.output / "ood-crps.csv")


if __name__ == "__main__":
    main()
