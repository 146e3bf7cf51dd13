"""calibrate, intervals and update."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq import conformal
from fastuq._cli import calibrate
from tests.commands import made
from tests.commands.made import assert_close, read

CALIBRATE = "calibrate f.nc --obs o.nc -o c.nc"
INTERVALS = "intervals today.nc --calibration c.nc -o i.nc"


def history(days):
    x, y, today = (
        made.ensemble(days=days),
        made.observations(days=days),
        made.ensemble(7, first="2025-01-01"),
    )
    x.to_netcdf("f.nc"), y.to_netcdf("o.nc"), today.to_netcdf("today.nc")
    return x, y, today


def kth(scores, k, dims=("time",)):
    stacked = scores.stack(case=dims)
    return stacked.reduce(lambda values, axis: np.sort(values, axis).take(k - 1, axis), "case")


def test_the_flags_offer_all_that_the_library_has():
    assert set(calibrate.SCORES) == set(conformal.SCORES)
    assert set(calibrate.MODELS) == set(conformal.MODELS)


def test_few_cases_take_split_conformal(fastuq):
    x, y, today = history(19)
    code, out, _ = fastuq.raw(f"{CALIBRATE} --memory 16kB")
    assert code == 0
    assert "split (epicscore needs 200 cases)" in out
    today.sortby("lat").to_netcdf("today.nc")
    assert fastuq(f"{INTERVALS} --memory 40kB")["regions_done"] > 3
    margin = kth(abs(x.mean("number") - y), 18)
    assert_close(read("i.nc").lower, (today.mean("number") - margin).sortby("lat"))


def test_pooling_groups_and_bounds(fastuq):
    x, y, today = history(60)
    flags = "--method split --pool lon --groups time.month --bounds 277 none --alpha 0.2"
    assert fastuq(f"{CALIBRATE} {flags} --memory 200kB")["calibrations"] == 4
    fastuq(f"{INTERVALS} --memory 40kB")
    margin = kth(abs(x.mean("number") - y)[:31], 150, ("time", "lon"))
    assert_close(read("i.nc").lower, (today.mean("number") - margin).clip(277))


@pytest.mark.parametrize(
    ("flags", "options", "pool"),
    [
        ("", {}, ()),
        ("--score cqr --holdout 0.5 --seed 3", {"score": "cqr", "holdout": 0.5, "seed": 3}, ()),
        ("--score-model gp --pool lat lon", {"model": "gp"}, ("lat", "lon")),
    ],
)
def test_streamed_epicscore_is_the_library_s(fastuq, flags, options, pool):
    x, y, today = history(30 if pool else 220)
    assert fastuq(f"{CALIBRATE} {flags} --memory 300kB")["method"] == "epicscore"
    fastuq(f"{INTERVALS} --memory 100kB")
    whole = conformal.EpicScore(**options).fit(fq.Samples(x), y, dim="time", pool=pool)
    assert_close(read("i.nc").upper, whole.predict(fq.Samples(today)).upper, 1e-8)


def test_features_from_other_files(fastuq):
    x, y, today = history(220)
    past, now = made.field(8, 220, "wind"), made.field(9, name="wind", first="2025-01-01")
    past.sortby("lat").to_netcdf("past.nc"), now.to_netcdf("now.nc")
    fastuq(f"{CALIBRATE} --features past.nc")
    assert "--features" in fastuq.error(INTERVALS)
    fastuq(f"{INTERVALS} --features now.nc --memory 100kB")
    whole = conformal.EpicScore().fit(fq.Samples(x), y, dim="time", features=past.to_dataset())
    expected = whole.predict(fq.Samples(today), features=now.to_dataset())
    assert_close(read("i.nc").upper, expected.upper, 1e-8)


def test_bands_and_point_forecasts(fastuq):
    centre, y = made.field(1, 19), made.observations(days=19)
    xr.Dataset({"q05": centre - 1, "q95": centre + 2}).to_netcdf("f.nc"), y.to_netcdf("o.nc")
    assert fastuq(f"{CALIBRATE} --band q05 q95")["score"] == "cqr"
    fastuq("intervals f.nc --calibration c.nc -o i.zarr")
    margin = kth(np.maximum(centre - 1 - y, y - centre - 2), 18)
    assert_close(read("i.zarr").upper, centre + 2 + margin)
    assert "--var" in fastuq.error(f"{CALIBRATE} --overwrite")
    fastuq(f"{CALIBRATE} --var q95 --overwrite")
    fastuq("intervals f.nc --calibration c.nc -o i.nc")
    assert_close(read("i.nc").upper, centre + 2 + kth(abs(centre + 2 - y), 18))


@pytest.mark.parametrize("kind", ["nc", "zarr"])
def test_label_sets(fastuq, kind):
    odds = np.exp(made.field(1, 40, "p", kind=[1, 2, 3]) - 280).drop_attrs(deep=False)
    p, y = (
        odds / odds.sum("kind"),
        (np.floor(made.observations(days=40)) % 3 + 1).drop_attrs(deep=False),
    )
    p.to_netcdf("f.nc"), y.to_netcdf("o.nc")
    fastuq(f"{CALIBRATE} --class-dim kind --alpha 0.4 --method adaptive")
    fastuq(f"intervals f.nc --calibration c.nc -o i.{kind} --memory 400kB")
    sets = fq.Categorical(p, "kind")
    expected = conformal.Split("aps", alpha=0.4).fit(sets, y, dim="time").predict(sets)
    found = read(f"i.{kind}").included
    assert found.dtype == bool
    assert_close(found, expected.included)
    assert fastuq(f"update c.nc --issued i.{kind} --obs o.nc")["thresholds_moved"] > 0


def test_unions_from_a_mixture(fastuq):
    mu, y = made.field(1, 30, term=[0, 1]), made.observations(days=30)
    xr.Dataset({"m": mu, "s": 0.3}).to_netcdf("f.nc"), y.to_netcdf("o.nc")
    fastuq(f"{CALIBRATE} --mu m --sigma s --mixture-dim term --score density --alpha 0.5")
    fastuq("intervals f.nc --calibration c.nc -o i.nc --memory 400kB")
    mixture = fq.NormalMixture(mu, 0.3, "term")
    expected = conformal.Split("density", alpha=0.5).fit(mixture, y, dim="time").predict(mixture)
    assert_close(read("i.nc").lower, expected.lower, 1e-8)


def test_a_grid_without_labels(fastuq):
    x, y, today = (each.drop_vars(["lat", "lon"]) for each in history(19))
    x.to_netcdf("f.nc"), y.to_netcdf("o.nc"), today.to_netcdf("today.nc")
    fastuq(CALIBRATE)
    assert fastuq(f"{INTERVALS} --memory 100kB")["regions_done"] > 1
    margin = kth(abs(x.mean("number") - y), 18)
    assert_close(read("i.nc").upper, today.mean("number") + margin)


def test_update_counts_each_observation_once(fastuq):
    x, y, today = history(19)
    today[:1].to_netcdf("today.nc")
    fastuq(f"{CALIBRATE} --method adaptive --step 0.5")
    fastuq(INTERVALS)
    far = (today[:1].mean("number") + 100).assign_attrs(units="K")
    far.where(far.lat > 0).to_netcdf("early.nc"), far.to_netcdf("late.nc")
    moved = [
        fastuq(f"update c.nc --issued i.nc --obs {name}.nc")["thresholds_moved"]
        for name in ("early", "early", "late", "late")
    ]
    assert moved == [18, 0, 6, 0]
    scores = abs(x.mean("number") - y)
    expected = kth(scores, 18) + 0.5 * scores.std("time", ddof=1) * 0.9
    assert_close(conformal.load("c.nc").thresholds, expected)
    assert not list(Path().glob(".*"))


def test_refusals(fastuq):
    _, _, today = history(19)
    assert "--memory" in fastuq.error(f"{CALIBRATE} --pool lat lon --memory 20kB")
    assert "--method epicscore" in fastuq.error(f"{CALIBRATE} --method split --seed 1")
    assert "--dim day" in fastuq.error(f"{CALIBRATE} --dim day")
    assert ".nc" in fastuq.error("calibrate f.nc --obs o.nc -o c.zarr")
    fastuq(CALIBRATE)
    fastuq(INTERVALS)
    before = Path("c.nc").read_bytes()
    assert "--overwrite" in fastuq.error(CALIBRATE)
    assert "adaptive" in fastuq.error("update c.nc --issued i.nc --obs o.nc")
    assert "input" in fastuq.error("intervals today.nc --calibration c.nc -o c.nc --overwrite")
    assert Path("c.nc").read_bytes() == before
    assert "o.nc is not" in fastuq.error("intervals today.nc --calibration o.nc -o j.nc")
    today.assign_coords(lat=today.lat + 1).to_netcdf("today.nc")
    assert "lat" in fastuq.error(f"{INTERVALS} --overwrite")


def test_the_operational_cycle(tmp_path):
    root = Path(__file__).parents[2]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = ["sh", root / "examples" / "operational_cycle.sh", tmp_path]
    done = subprocess.run(script, env={**os.environ, "PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("thresholds moved") == 1
    first, second = (read(file) for file in sorted((tmp_path / "issued").glob("*.nc")))
    assert (first.upper > first.lower).all()
    assert not np.allclose(first.upper - first.lower, (second.upper - second.lower).values)
    assert (tmp_path / "intervals.png").read_bytes().startswith(b"\x89PNG")
