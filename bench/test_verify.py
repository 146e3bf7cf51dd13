"""`verify` and the diagnostics, against one `score` of the same members and against scores."""

import functools

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from bench.conftest import figure, verdict
from bench.inputs import close, field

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
