"""Reading and writing tables against pandas, and regridding against xarray."""

import functools

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from bench.conftest import figure, verdict
from bench.inputs import close, field
from fastuq._cli import main
from fastuq._io.tables import parsing
from fastuq._io.tables.table_writer import write_table

COLUMNS = ("Tables", "fastuq, s", "pandas, s", "To pandas", "Bar")


@pytest.mark.parametrize("threads", [1, 2])
def test_verify_on_a_table(alternate, table, tmp_path, monkeypatch, threads):
    monkeypatch.setenv("FASTUQ_NUM_THREADS", str(threads))
    rng = np.random.default_rng(0)
    stations = [f"{number:05}" for number in range(500)]
    labels = {"date": pd.date_range("2022", periods=600), "station": stations}
    rows = pd.MultiIndex.from_product(labels.values(), names=labels).to_frame(index=False)
    rows[["lat", "lon"]] = np.tile(rng.uniform(40, 60, (500, 2)).round(3), (600, 1))
    rows["obs"] = rng.normal(10, 5, len(rows)).round(1)
    members = (rows[["obs"]].to_numpy() + rng.normal(0, 2, (len(rows), 10))).round(2)
    rows[[f"m{number}" for number in range(10)]] = members
    path, report = str(tmp_path / "t.csv"), str(tmp_path / "report.nc")
    rows.to_csv(path, index=False)

    def ours():
        parsing._in_use.clear()  # Each round parses, as each run of the command does.
        assert not main(["verify", path, "--obs", path, "-o", report, "--overwrite"])

    ours()
    close(1e-6)(xr.load_dataset(report).crps, fq.score(fq.Samples(members, 1), rows.obs).mean())
    with pd.option_context("mode.max_threads", threads):  # It reads in parallel from pandas 3.1.
        mine, best = alternate(ours, {"pandas": functools.partial(pd.read_csv, path)}, rounds=7)
    ratio = mine / best["pandas"]
    cells = figure(mine), figure(best["pandas"]), f"{ratio:.2f}×", verdict("3×", ratio <= 3)
    table(
        COLUMNS, f"`fastuq verify` on 300,000 rows, against `read_csv`, {threads} thread(s)", *cells
    )


def test_writing(alternate, table, tmp_path):
    labels = {"time": pd.date_range("2020", periods=1200), "station": np.arange(2000).astype(str)}
    data = field(time=1200, station=2000).assign_coords(labels).to_dataset(name="crps")
    ours = functools.partial(write_table, data, tmp_path / "ours.csv")
    theirs = functools.partial(data.to_dataframe().to_csv, tmp_path / "theirs.csv")
    mine, best = alternate(ours, {"pandas": theirs}, rounds=3)
    assert (tmp_path / "ours.csv").read_bytes() == (tmp_path / "theirs.csv").read_bytes()
    ratio = mine / best["pandas"]
    cells = figure(mine), figure(best["pandas"]), f"{ratio:.2f}×", verdict("0.3×", ratio <= 0.3)
    table(COLUMNS, "Writing 2.4 million rows, against `to_csv`", *cells)


def test_regridding(race):
    grid = {"lat": np.arange(-89.875, 90, 0.25), "lon": np.arange(0.125, 360, 0.25)}
    members = field(member=20, lat=720, lon=1440).assign_coords(grid)
    cosine = np.cos(np.radians(members.lat)).astype("f4").rename("weight")

    def coarsened():
        return (members * cosine).coarsen(lat=4, lon=4).mean() / cosine.coarsen(lat=4).mean()

    ours = functools.partial(fq.regridded, members, coarsened())
    rivals = {"xarray's `coarsen`": (coarsened, 2)}
    race("`regridded`, 0.25° to 1°", members.size, ours, rivals, close(1e-4))
