"""`verify` and the diagnostics, against one `score` of the same members and against scores."""

import functools

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from bench.conftest import figure, verdict
from bench.inputs import close, field
from fastuq._cli import main

COLUMNS = ("In memory, 50 members", "ns a point", "To one `score`", "Bar")
STARTS, REGIONS = 16, 34


@functools.cache
def archive():
    """A 0.5° globe, and boxes of 40° × 90° that overlap."""
    grid = {"lat": np.linspace(90, -90, 361), "lon": np.arange(0, 360, 0.5)}
    labels = {"time": pd.date_range("2020", periods=STARTS), **grid}
    members = field(time=STARTS, member=50, lat=361, lon=720).assign_coords(labels)
    obs = field(1, time=STARTS, lat=361, lon=720).assign_coords(labels)
    corners = np.random.default_rng(0).integers((-90, 0), (50, 270), (REGIONS, 2)).tolist()
    regions = {
        f"box {number}": {"lat": slice(south + 40, south), "lon": slice(west, west + 90)}
        for number, (south, west) in enumerate(corners)
    }
    return members, obs, regions


def with_scores(members, obs, regions):
    """The default metrics: each field once, and then a weighted mean over each region."""
    from scores.probability import crps_for_ensemble

    error = members.mean("member") - obs
    fields = {
        "crps": crps_for_ensemble(members, obs, "member", method="fair", preserve_dims="all"),
        "bias": error,
        "rmse": error**2,
        "spread": members.var("member", ddof=1) * 51 / 50,
    }
    boxes = (xr.Dataset(fields).sel(box) for box in regions.values())
    table = xr.concat([box.weighted(np.cos(np.deg2rad(box.lat))).mean() for box in boxes], "region")
    table = table.assign(rmse=table.rmse**0.5, spread=table.spread**0.5)
    return table.assign(spread_skill=table.spread / table.rmse)


def test_verify(alternate, table):
    members, obs, regions = archive()
    forecast = fq.Samples(members)
    ours = functools.partial(fq.verify, forecast, obs, regions=regions, threads=1)
    first = fq.verify(fq.Samples(members[:2]), obs[:2], regions=regions)
    for name, theirs in with_scores(members[:2], obs[:2], regions).items():
        close(1e-3)(first[name], theirs)
    others = {
        "score": functools.partial(fq.score, forecast, obs, threads=1),
        "scores": functools.partial(with_scores, members[:2], obs[:2], regions),
    }
    mine, best = alternate(ours, others, rounds=9)
    ratio, rival = mine / best["score"], best["scores"] * STARTS / 2
    case = f"`verify`, the default metrics over {REGIONS} regions"
    table(COLUMNS, case, figure(1e9 * mine / obs.size), f"{ratio:.2f}×", verdict("3×", ratio <= 3))
    cells = figure(1e9 * rival / obs.size), f"{figure(rival / best['score'])}×"
    table(COLUMNS, "the same with scores and xarray, on two starts", *cells, "")


@pytest.mark.parametrize("name", ["rank_histogram", "pit_histogram", "spread_skill"])
def test_diagnostics(alternate, table, name):
    members, obs, _ = archive()
    forecast = fq.Samples(members)
    ours = functools.partial(getattr(fq.diagnostics, name), forecast, obs, threads=1)
    score = functools.partial(fq.score, forecast, obs, threads=1)
    mine, best = alternate(ours, {"score": score}, rounds=9)
    ratio = mine / best["score"]
    cells = figure(1e9 * mine / obs.size), f"{ratio:.2f}×", verdict("2×", ratio <= 2)
    table(COLUMNS, f"`{name}`", *cells)


SLOW_CALLS = {
    "Brier at 8 thresholds": ({"metrics": "brier", "thresholds": list(range(11, 19))}, 6),
    "`crps_parts`": ({"metrics": "crps_parts"}, 5),
    f"the default metrics over {REGIONS} masks": ({"regions": "masks"}, 3.5),
}


@pytest.mark.parametrize("case", SLOW_CALLS)
def test_calls_on_8_starts(alternate, table, case):
    members, obs, regions = archive()
    forecast, obs = fq.Samples(members[:8, :25].copy()), obs[:8]
    options, bar = SLOW_CALLS[case]
    if "regions" in options:
        grid = obs[0].drop_vars("time")
        boxes = {name: grid.sel(box).reindex_like(grid).notnull() for name, box in regions.items()}
        options = {"regions": boxes}
    ours = functools.partial(fq.verify, forecast, obs, **options, threads=1)
    found, score = ours(), functools.partial(fq.score, forecast, obs, threads=1)
    weights = np.cos(np.deg2rad(obs.lat))
    if "brier" in found:
        plain = ((forecast.values > 15).mean("member") - (obs > 15)) ** 2
        total = (found.brier + found.brier_correction).sel(threshold=15)
        close(1e-6)(total, plain.weighted(weights).mean())
    elif "crps_potential" in found:
        plain = fq.score(fq.Samples(forecast.values, fair=False), obs)
        close(1e-5)(found.crps_reliability + found.crps_potential, plain.weighted(weights).mean())
    else:
        close(1e-5)(found.crps[0], score().sel(regions["box 0"]).weighted(weights).mean())
    mine, best = alternate(ours, {"score": score}, rounds=9)
    ratio, columns = mine / best["score"], ("`verify` in memory, 25 members", *COLUMNS[1:])
    cells = figure(1e9 * mine / obs.size), f"{ratio:.2f}×", verdict(f"{bar}×", ratio <= bar)
    table(columns, case, *cells)


def write_weatherbench(folder, starts=8):
    """Forecasts, an analysis and a climatology of two variables, laid out as in WeatherBench 2."""
    grid = {"level": [500, 700, 850], "longitude": np.arange(0, 360, 1.5)}
    grid["latitude"] = np.linspace(-90, 90, 121)
    days = pd.date_range("2020", periods=starts + 4)
    leads = pd.to_timedelta([1, 2, 3, 4], "D")

    def write(name, chunks, seed, **labels):
        labels |= grid
        values = field(seed, **{dim: len(each) for dim, each in labels.items()})
        data = xr.Dataset({"geopotential": values, "temperature": values + 250})
        data = data.assign_coords(labels)
        if name == "climatology":
            steps = xr.DataArray(np.float32([-0.86, 0.86]), {"quantile": [1 / 3, 2 / 3]})
            data = data.assign({f"{each}_quantile": steps + data[each] for each in data})
        data.chunk(chunks).to_zarr(folder / f"{name}.zarr", zarr_format=2)

    chunks = {"time": 1, "prediction_timedelta": 1}
    write("forecast", chunks, 0, time=days[:starts], number=range(50), prediction_timedelta=leads)
    write("analysis", {"time": 1}, 1, time=days)
    write("climatology", {"dayofyear": 1}, 2, hour=[0], dayofyear=range(1, days.size + 1))


def test_weatherbench(alternate, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_weatherbench(tmp_path)

    def run(command, flags):
        files = "forecast.zarr --obs analysis.zarr --overwrite --quiet"
        assert main(f"{command} {files} {flags}".split()) == 0

    metrics = "--metric crps,rmse,acc,spread,rps --event terciles --climatology climatology.zarr"
    ours = functools.partial(run, "verify", f"{metrics} -o report.nc")
    score = functools.partial(run, "score", "-o scores.zarr")
    mine, best = alternate(ours, {"score": score}, rounds=3)
    scores = xr.open_zarr(
        "scores.zarr", decode_timedelta=True, consolidated=False
    ).temperature_score
    means = scores.weighted(np.cos(np.deg2rad(scores.latitude))).mean(
        ["time", "longitude", "latitude"]
    )
    close(1e-5)(xr.load_dataset("report.nc", decode_timedelta=True).temperature_crps, means)
    ratio = mine / best["score"]
    columns = ("On a Zarr store like WeatherBench's", "Seconds", "To `fastuq score`", "Bar")
    case = "CRPS, RMSE, ACC, spread and RPS of 2 variables on 3 levels"
    table(columns, case, figure(mine), f"{ratio:.2f}×", verdict("1.5×", ratio <= 1.5))
