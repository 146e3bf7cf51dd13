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


def test_the_flags_offer_all_that_the_library_has(fastuq):
    text = " ".join(fastuq.raw("calibrate --help")[1].split())
    assert "uacqr_p, density, aps" in text
    assert "linear, gp, bart, mdn" in text
    assert "uacqr_p" in fastuq.error(f"{CALIBRATE} --score widest")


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


@pytest.mark.parametrize(("model", "library"), [("bart", "stochtree"), ("mdn", "torch")])
def test_the_models_that_need_an_extra(fastuq, monkeypatch, model, library):
    pytest.importorskip(library)
    if model == "mdn":
        monkeypatch.setattr("fastuq.conformal._models.mdn_training._MOST_CHECKS", 2)
    x, y, today = history(9)
    fastuq(f"{CALIBRATE} --score-model {model} --pool lat lon")
    fastuq(f"{INTERVALS} --memory 100kB")
    whole = conformal.EpicScore(model=model).fit(fq.Samples(x), y, dim="time", pool=("lat", "lon"))
    assert_close(read("i.nc").upper, whole.predict(fq.Samples(today)).upper, 1e-8)


def test_the_variable_and_an_unusual_member_dimension_are_remembered(fastuq):
    x, y, today = history(19)
    x.rename(number="run").to_netcdf("f.nc")
    fastuq(f"{CALIBRATE} --member-dim run")
    for names in ({"number": "run"}, {}):
        xr.Dataset({"d2m": today - 5, "t2m": today}).rename(names).to_netcdf("today.nc")
        assert not fastuq(f"{INTERVALS} --overwrite")["warnings"]
        assert_close(read("i.nc").upper, today.mean("number") + kth(abs(x.mean("number") - y), 18))


def test_an_ensemble_of_bands(fastuq):
    x, y = made.field(1, 19, tree=[0, 1, 2]), made.observations(days=19)
    xr.Dataset({"lo": x - 1, "hi": x + 1}).to_netcdf("f.nc"), y.to_netcdf("o.nc")
    fastuq(f"{CALIBRATE} --band lo hi --band-dim tree --score uacqr_s")
    fastuq("intervals f.nc --calibration c.nc -o i.nc --memory 200kB")
    centre, spread = x.mean("tree"), x.std("tree", ddof=1) + 1e-5
    assert_close(read("i.nc").upper, centre + 1 + spread * kth((abs(y - centre) - 1) / spread, 18))


@pytest.mark.parametrize("beside", ["", "--features q.nc"])
def test_a_posterior(fastuq, beside):
    odds = (np.exp(made.field(seed, 19, kind=[1, 2, 3]) - 280) for seed in (1, 2))
    p, q = ((each / each.sum("kind")).drop_attrs(deep=False) for each in odds)
    y = (np.floor(made.observations(days=19)) % 3 + 1).drop_attrs(deep=False)
    xr.Dataset({"p": p} if beside else {"q": q, "p": p}).to_netcdf("f.nc"), y.to_netcdf("o.nc")
    q.rename("q").isel(kind=[2, 0, 1]).to_netcdf("q.nc")
    fastuq(f"{CALIBRATE} --class-dim kind --posterior q --alpha 0.75 {beside}")
    fastuq(f"intervals f.nc --calibration c.nc -o i.nc {beside}")
    mass = q.rename(kind="other").where(p.rename(kind="other") >= p).sum("other")
    expected = mass <= kth(mass.where(mass.kind == y).sum("kind"), 5)
    # The last class has a mass of 1, which ties with a threshold of 1 only up to rounding.
    assert ((read("i.nc").included == expected) | (mass > 1 - 1e-12)).all()
    assert 0.1 < read("i.nc").included.mean() < 0.6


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


def test_issued_files_name_their_groups(fastuq):
    _, _, today = history(60)
    today[:1].assign_coords(time=today.time[:1] + np.timedelta64(31, "D")).to_netcdf("today.nc")
    made.observations(days=1, first="2025-02-01").to_netcdf("new.nc")
    fastuq(f"{CALIBRATE} --method adaptive --groups time.month --select time=2024-02")
    fastuq(INTERVALS)
    fastuq(f"{CALIBRATE} --method adaptive --groups time.month --overwrite")
    fastuq("update c.nc --issued i.nc --obs new.nc")
    assert conformal.load("c.nc").counts[0, 0].values.tolist() == [31, 29 + 1]


def test_refusals(fastuq):
    _, _, today = history(19)
    assert "--memory" in fastuq.error(f"{CALIBRATE} --pool lat lon --memory 20kB")
    assert "--method epicscore" in fastuq.error(f"{CALIBRATE} --method split --seed 1")
    assert "'0,5' is neither" in fastuq.error(f"{CALIBRATE} --bounds 0,5 none")
    assert "lower < upper" in fastuq.error(f"{CALIBRATE} --bounds nan none")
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


def test_a_reader_that_leaves_stops_nothing(fastuq, monkeypatch):
    history(8)  # Too few cases, so there is a warning to print as well.
    for name in ("stdout", "stderr"):
        reader, writer = os.pipe()
        os.close(reader)
        monkeypatch.setattr(sys, name, os.fdopen(writer, "w"))
    assert fastuq.raw(CALIBRATE)[0] == 0
    sys.stdout.close(), sys.stderr.close()
    assert (conformal.load("c.nc").counts == 8).all()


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
