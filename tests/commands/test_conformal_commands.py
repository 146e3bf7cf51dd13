"""calibrate, intervals and update."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import norm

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


def default_ends(x, y, today, k=18):
    """The default intervals from few cases: one margin around a normal 5 to 95 % range."""
    past, new = (norm.ppf(0.95) * each.std("number", ddof=1) for each in (x, today))
    half = new + kth(abs(x.mean("number") - y) - past, k)
    return today.mean("number") - half.clip(0), today.mean("number") + half.clip(0)


def test_the_flags_offer_all_that_the_library_has(fastuq):
    text = " ".join(fastuq.raw("calibrate --help")[1].split())
    assert "uacqr_p, density, aps" in text
    assert "linear, gp, bart, mdn" in text
    assert "uacqr_p" in fastuq.error(f"{CALIBRATE} --score widest")


def test_few_cases_take_split_conformal(fastuq):
    x, y, today = history(19)
    code, out, _ = fastuq.raw(f"{CALIBRATE} --memory 16kB")
    assert code == 0
    today.sortby("lat").to_netcdf("today.nc")
    assert fastuq(f"{INTERVALS} --memory 40kB")["regions_done"] > 3
    assert "the score scaled (few cases at 24 of 24 thresholds)" in out
    assert_close(read("i.nc").lower, default_ends(x, y, today)[0].sortby("lat"))


@pytest.mark.parametrize(
    ("days", "members", "flags", "method"),
    [
        (220, slice(None), "", "split,"),
        (220, slice(None), "--score cqr", "epicscore (the cases suffice)"),
        (220, 0, "", "epicscore (the cases suffice)"),
        (19, 0, "", "split (epicscore needs 200 cases)"),
    ],
)
def test_the_default_method(fastuq, days, members, flags, method):
    history(days)[0].isel(number=members, drop=True).to_netcdf("f.nc")
    assert f"c.nc: {method}" in fastuq.raw(f"{CALIBRATE} {flags}")[1]


def test_the_summary_tells_of_the_bounds_that_were_found(fastuq):
    x, y = ((each - 280).clip(0).assign_attrs(units="mm") for each in history(70)[:2])
    xr.Dataset({"tp": x, "t": x.assign_attrs(units="K")}).to_netcdf("f.nc")
    xr.Dataset({"tp": y, "t": y.assign_attrs(units="K")}).to_netcdf("o.nc")
    out = fastuq.raw(f"{CALIBRATE} --var tp,t")[1]
    assert "chosen for tp: the score scaled, from 0 up by its attributes\n" in out
    assert "chosen for t: the score scaled, no bounds\n" in out
    for flags, bounds in (("", [0, None]), ("--bounds none none", None)):
        chosen = fastuq(f"{CALIBRATE} --var tp --overwrite {flags}")["chosen"]["tp"]
        assert (chosen["score"], chosen.get("bounds")) == ("scaled", bounds)
        fastuq("intervals f.nc --calibration c.nc -o i.nc --overwrite")
        assert (read("i.nc").lower.min() < 0) == bool(flags)


def test_pooling_groups_and_bounds(fastuq):
    x, y, today = history(60)
    (y := y.clip(277)).to_netcdf("o.nc")
    flags = "--score absolute --pool lon --method split --groups time.month"
    flags += " --bounds 277 none --alpha 0.2"
    assert fastuq(f"{CALIBRATE} {flags} --memory 200kB")["calibrations"] == 4
    fastuq(f"{INTERVALS} --memory 40kB")
    margin = kth(abs(x.mean("number") - y)[:31], 150, ("time", "lon"))
    assert_close(read("i.nc").lower, (today.mean("number") - margin).clip(277))


@pytest.mark.parametrize(
    ("flags", "options", "pool"),
    [
        ("--method epicscore", {}, ()),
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
        assert_close(read("i.nc").upper, default_ends(x, y, today)[1])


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
    assert fastuq(f"{CALIBRATE} --band q05 q95")["score"] == "scaled"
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
    calibrate = f"{CALIBRATE} --class-dim kind --alpha 0.4 --method adaptive"
    fastuq(calibrate)
    fastuq(f"intervals f.nc --calibration c.nc -o i.{kind} --memory 400kB")
    sets = fq.Categorical(p, "kind")
    expected = conformal.Split("aps", alpha=0.4).fit(sets, y, dim="time").predict(sets)
    found = read(f"i.{kind}").included
    assert found.dtype == bool
    assert_close(found, expected.included)
    update = f"update c.nc --issued i.{kind} --obs o.nc"
    assert [fastuq(update)[key] for key in ("thresholds_moved", "dates_skipped")] == [0, 40]
    fastuq(f"{calibrate} --select time=2024-01 --overwrite")
    summary = fastuq(update)
    assert (summary["thresholds_moved"] > 0, summary["dates_skipped"]) == (True, 31)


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
    assert_close(read("i.nc").upper, default_ends(x, y, today)[1])


def test_update_counts_each_observation_once(fastuq):
    x, y, today = history(19)
    today[:1].to_netcdf("today.nc")
    fastuq(f"{CALIBRATE} --method adaptive --score absolute --step 0.5")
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


def test_several_variables(fastuq):
    x, y, today = history(19)
    xr.Dataset({"t2m": x, "d2m": 2 * x, "other": x}).to_netcdf("f.nc")
    xr.Dataset({"tas": y, "tdps": 2 * y}).to_netcdf("o.nc")
    xr.Dataset({"d2m": 2 * today, "t2m": today}).to_netcdf("today.nc")
    flags = "--var t2m --var d2m --obs-var tas,tdps --method adaptive --score absolute"
    assert fastuq(f"{CALIBRATE} {flags}")["calibrations"] == 48
    fastuq(f"{INTERVALS} --memory 100kB")
    upper = today.mean("number") + kth(abs(x.mean("number") - y), 18)
    assert_close(read("i.nc").t2m_upper, upper)
    assert_close(read("i.nc").d2m_upper, 2 * upper)
    xr.Dataset({"tas": upper[:1] + 1, "tdps": upper[:1] * np.nan}).to_netcdf("new.nc")
    assert fastuq("update c.nc --issued i.nc --obs new.nc")["thresholds_moved"] == 24
    assert fastuq(f"{INTERVALS} --var d2m --overwrite")["variables"] == ["d2m_lower", "d2m_upper"]
    xr.Dataset({"tdps": 2 * upper[:1] + 1}).to_netcdf("new.nc")
    assert fastuq("update c.nc --issued i.nc --obs new.nc")["thresholds_moved"] == 24
    fastuq(f"{INTERVALS} --overwrite")
    assert (read("i.nc").d2m_upper > 2 * upper).all()


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--holdout 900", "--method split"),
        ("--no-default-features", "give --feature"),
        ("--score aps", "--class-dim"),
        ("--score uacqr_s", "--band-dim"),
    ],
)
def test_errors_advise_flags(fastuq, flags, advice):
    history(19)
    assert advice in fastuq.error(f"{CALIBRATE} {flags}")


def test_levels_and_joint_sets(fastuq):
    x, y, today = history(40)
    summary = fastuq(f"{CALIBRATE} --alpha 0.5 --alpha 0.2,0.1 --joint longitude --memory 100kB")
    assert summary["alpha"] == [0.5, 0.2, 0.1]
    fastuq(f"{INTERVALS} --memory 100kB")
    whole = conformal.Split(alpha=[0.5, 0.2, 0.1]).fit(fq.Samples(x), y, dim="time", joint="lon")
    assert_close(read("i.nc").upper, whole.predict(fq.Samples(today)).upper)


@pytest.mark.parametrize("flags", ["", "--pool lat lon", "--joint lat lon", "--var t2m,d2m"])
@pytest.mark.parametrize("chunks", [(1, 5, 4, 6), (19, 5, 4, 6)])
def test_the_memory_that_is_advised_suffices(fastuq, flags, chunks):
    x, y = made.ensemble(days=19), made.observations(days=19)
    both = xr.Dataset({"t2m": x, "d2m": x.astype("f4")} if "var" in flags else {"t2m": x})
    both.to_netcdf("f.nc", encoding={name: {"chunksizes": chunks} for name in both})
    xr.Dataset({"t2m": y, "d2m": y}).to_netcdf("o.nc")
    advice = re.search(
        r"give --memory (\S+) (\w+)", fastuq.error(f"{CALIBRATE} {flags} --memory 1kB")
    )
    fastuq(f"{CALIBRATE} {flags} --memory {advice[1]}{advice[2]}")
    assert sorted(path.name for path in Path().iterdir()) == ["c.nc", "f.nc", "o.nc"]


@pytest.mark.parametrize("flags", ["", "--pool lon --groups time.month", "--alpha 0.5,0.1"])
def test_an_update_does_not_depend_on_the_memory(fastuq, flags):
    _, _, today = history(19)
    today.isel(time=slice(None, None, -1)).to_netcdf("today.nc")
    obs = made.observations(first="2025-01-01")
    obs.to_netcdf("new.nc")
    fastuq(f"{CALIBRATE} --method adaptive {flags}")
    fastuq(INTERVALS)
    whole = conformal.load("c.nc").update(read("i.nc"), obs)
    fastuq("update c.nc --issued i.nc --obs new.nc --memory 10kB")
    xr.testing.assert_identical(conformal.load("c.nc").thresholds, whole.thresholds)
    assert "--memory" in fastuq.error("update c.nc --issued i.nc --obs new.nc --memory 100B")


def test_a_calibration_has_one_writer(fastuq, monkeypatch):
    history(19)
    fastuq(f"{CALIBRATE} --method adaptive")
    fastuq(INTERVALS)
    made.observations(first="2025-01-01").to_netcdf("new.nc")
    refusals, update = [], conformal.Adaptive._update_in_parts

    def meanwhile(self, parts):
        command = [sys.executable, "-m", "fastuq", *CALIBRATE.split(), "--overwrite"]
        refusals.append(subprocess.run(command, capture_output=True, text=True).stderr)
        return update(self, parts)

    monkeypatch.setattr(conformal.Adaptive, "_update_in_parts", meanwhile)
    fastuq("update c.nc --issued i.nc --obs new.nc")
    assert "another fastuq is writing it" in refusals[0]
    assert (conformal.load("c.nc").counts == 19 + 8).all()


def test_a_new_station_gives_one_warning(fastuq):
    def listed(data):
        places = data.stack(station=["lat", "lon"]).reset_index("station")
        return places.assign_coords(station=[f"s{number}" for number in range(24)])

    x, y, today = map(listed, history(19))
    x[..., 2:].to_netcdf("f.nc"), y.to_netcdf("o.nc"), today[..., ::-1].to_netcdf("today.nc")
    fastuq(CALIBRATE)
    summary = fastuq(f"{INTERVALS} --memory 20kB")
    assert summary["regions_done"] > 8
    assert ["lacks s1, s0" in warning for warning in summary["warnings"]] == [True]
    upper = default_ends(x, y, today)[1]
    assert_close(read("i.nc").upper, upper.where(upper.station.isin(x.station[2:]))[..., ::-1])


def test_windows_sites_units_and_tables_are_remembered(fastuq):
    """Totals from the start on a grid, in m, against a table of 6 h sums at two sites, in mm."""
    sums = abs(made.ensemble(days=20, step=pd.to_timedelta([6, 12], "h")) - 280) / 1000
    totals = sums.cumsum("step").assign_attrs(units="m").rename("tp")
    totals[:19].to_netcdf("f.nc"), totals[19:].to_netcdf("today.nc")
    sites = xr.Dataset({"lat": ("id", [40, 20]), "lon": ("id", [300, 60])}, {"id": ["07", "11"]})
    mean = sums.mean("number").sel(sites)
    errors = np.arange(1.0, 21)[:, None, None] + xr.zeros_like(mean).transpose("time", ...)
    table = (1000 * mean + errors).to_dataframe("rain").reset_index()
    table = table.assign(when=table.time + table.step, lon=(table.lon + 180) % 360 - 180)
    table[["when", "id", "lat", "lon", "rain"]].to_csv("o.csv", index=False)
    read_as = " ".join(
        f"--obs-table {x}" for x in ("time=when", "station=id", "units=mm", "window=6h")
    )
    flags = f"--window 6h --window-from start --at-sites --convert-units {read_as}"
    fastuq(f"calibrate f.nc --obs o.csv -o c.nc --method adaptive --score absolute {flags}")
    assert not fastuq(INTERVALS)["warnings"]
    np.testing.assert_allclose(read("i.nc").upper, mean[19:] + 0.018)
    assert fastuq("update c.nc --issued i.nc --obs o.csv")["thresholds_moved"] == 4
    np.testing.assert_allclose(
        conformal.load("c.nc").thresholds, 0.018 + 0.1 * 0.9 * np.arange(19).std(ddof=1) / 1000
    )
    assert "sum over 6h" in fastuq.error(f"{INTERVALS} --window 12h --overwrite")


@pytest.mark.parametrize(
    ("name", "flags"), [("Magdeburg", ""), ("rain", ""), ("srft", "--table members=CMCG:UKMO")]
)
def test_real_tables(fastuq, data_dir, name, flags):
    table = data_dir / "stations" / f"{name}.csv"
    fastuq(f"calibrate {table} --obs {table} -o c.nc --method split --score cqr {flags}")
    fastuq(f"intervals {table} --calibration c.nc -o i.nc")
    options = {"table": {"members": "CMCG:UKMO"}} if flags else {}
    obs = fq.open_forecast(str(table), **options)["observation" if flags else "obs"]
    assert 0.9 <= conformal.evaluate(read("i.nc"), obs).coverage < 0.95
