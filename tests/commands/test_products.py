"""`predict`: events with units, files of thresholds, and forecasts that have no fit."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

from tests.commands import made

SMALL = "--memory 60kB --threads 1"


def test_chances_and_quantiles_of_raw_members(fastuq, pair):
    x, _ = pair
    fastuq(f"predict f.nc --event >=7degC <279 --quantiles 0.25 --below 281 280 -o p.nc {SMALL}")
    found = made.read("p.nc")
    assert found.threshold.values.tolist() == [">=7 degC", "<279 K"]
    made.assert_close(found.t2m_probability[0], (x >= 280.15).mean("number"))
    made.assert_close(found.t2m_probability[1], (x < 279).mean("number"))
    made.assert_close(
        found.t2m_probability_below.sel(threshold_below=281), (x < 281).mean("number")
    )
    made.assert_close(found.t2m_quantile[0], x.quantile(0.25, "number"))
    assert found.t2m_probability_below.long_name.startswith("probability of lower values")


@pytest.mark.parametrize("models", ["a.nc b.nc", "--model a=a.nc --model b=b.nc"])
def test_models_are_mixed(fastuq, models):
    a, b = made.ensemble(1), made.ensemble(2)
    a.to_netcdf("a.nc"), b.to_netcdf("b.nc")
    fastuq(f"predict {models} --weights 3,1 --above 280 -o p.nc {SMALL}")
    expected = 0.75 * (a > 280).mean("number") + 0.25 * (b > 280).mean("number")
    made.assert_close(made.read("p.nc").t2m_probability_above[0], expected)


def test_a_stored_distribution_is_mixed_with_members(fastuq):
    past, truth, x = made.ensemble(1, 60), made.observations(2, 60), made.ensemble(3, first="2025")
    past.to_netcdf("past.nc"), truth.to_netcdf("o.nc"), x.to_netcdf("x.nc")
    fastuq("fit past.nc --obs o.nc --family normal -o fit.nc")
    fastuq("predict x.nc --fit fit.nc --event 7degC -o n.nc")
    normal = made.read("n.nc")
    tail = normal.t2m_mu.copy(data=stats.norm.sf(280.15, normal.t2m_mu, normal.t2m_sigma))
    made.assert_close(normal.t2m_probability[0], tail)
    fastuq("predict --model n=n.nc --model raw=x.nc --event 7degC -o p.nc")
    made.assert_close(
        made.read("p.nc").t2m_probability[0], (tail + (x > 280.15).mean("number")) / 2
    )


def test_a_file_of_thresholds_by_day_of_the_year(fastuq, pair):
    x, _ = pair
    limits = made.field(5, 366).assign_coords(time=range(1, 367)).rename(time="dayofyear")
    limits.rename("warm").to_netcdf("warm.nc")
    fastuq(f"predict f.nc --event warm.nc 281 -o p.nc {SMALL}")
    found = made.read("p.nc").t2m_probability
    made.assert_close(found[0], (x > limits.sel(dayofyear=x.time.dt.dayofyear)).mean("number"))
    made.assert_close(found[1], (x > 281).mean("number"))


def test_terciles_of_past_observations_and_of_a_stored_climatology(fastuq):
    dates = pd.date_range("2001-07-01", periods=12, freq="YS-JUL")
    x, y = (f(days=12).assign_coords(time=dates) for f in (made.ensemble, made.observations))
    x.to_netcdf("f.nc"), y.to_netcdf("o.nc")
    fastuq("predict f.nc --event terciles --climatology o.nc -o p.nc")
    others = [y.drop_isel(time=n).quantile(1 / 3, "time") for n in range(12)]
    lowest = (x < xr.concat(others, x.time)).mean("number")
    made.assert_close(made.read("p.nc").t2m_probability[0], lowest)
    levels = y.quantile([0.5, 0.9], "time", keep_attrs=True)
    stored = xr.Dataset({"t2m": y.mean("time", keep_attrs=True), "t2m_quantile": levels})
    stored.expand_dims(month=[7]).to_netcdf("c.nc")
    fastuq("predict f.nc --event >p90 --climatology c.nc -o q.nc")
    made.assert_close(made.read("q.nc").t2m_probability[0], (x > levels[1]).mean("number"))


def test_a_file_of_chances_is_a_forecast_for_verify_alone(fastuq, pair):
    x, y = pair
    fastuq("predict f.nc --event >7degC -o p.nc")
    y.to_dataset().assign(other=y + 9).to_netcdf("two.nc")
    fastuq("verify p.nc --obs two.nc --metric brier --weights none -o r.nc")
    expected = (((x > 280.15).mean("number") - (y > 280.15)) ** 2).mean()
    assert_allclose(made.read("r.nc").brier, expected)
    both = "verify --model p=p.nc --model raw=f.nc --obs two.nc --metric brier --event >7degC"
    for flag in ("", "--var t2m"):
        fastuq(f"{both} --weights none --no-fair {flag} -o both.nc --overwrite")
        assert_allclose(made.read("both.nc").brier, expected)
    assert "probabilities" in fastuq.error("score p.nc --obs o.nc -o s.nc")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "say what to write"),
        ("--members --above 280", "--members goes with --fit"),
        ("--above 0", "give its units"),
        ("--above 1mm", "does not suit"),
        ("--event terciles", "--climatology FILE"),
        ("--above 280 --climatology o.nc", "goes with an event"),
        ("--above 280 --weights 2,1", "weights are for models"),
        ("--event frost", "is no file, and no event"),
    ],
)
def test_refusals(fastuq, pair, flags, cause):
    assert cause in fastuq.error(f"predict f.nc {flags} -o p.nc")


def test_a_fit_remembers_what_was_assumed(fastuq):
    rng, dates = np.random.default_rng(0), pd.date_range("2020-01-01", periods=200)
    table = pd.DataFrame(rng.normal(size=(200, 4)), dates, ["obs", "m1", "m2", "m3"])
    table.iloc[[5, 150], 1], table.iloc[7, 0] = np.nan, np.nan
    table.to_csv("clean.csv", index_label="date")
    table.to_csv("marked.csv", index_label="date", na_rep="-77")
    for name, flag in (("clean", ""), ("marked", "--assume missing=-77")):
        fastuq(
            f"fit {name}.csv --obs {name}.csv {flag} --select date=2020-01:2020-04 -o f{name}.nc"
        )
        fastuq(f"predict {name}.csv --fit f{name}.nc --assume long_name=x -o {name}.nc")
    assert_allclose(made.read("marked.nc").m_mu, made.read("clean.nc").m_mu)


def test_a_result_that_is_nan_everywhere_is_an_error(fastuq, pair, tmp_path):
    made.observations(first="2030").to_netcdf("later.nc")
    assert "NaN at all" in fastuq.error("score f.nc --obs later.nc -o s.nc")
    assert not (tmp_path / "s.nc").exists()


def test_a_weighted_score_takes_units_and_files(fastuq, pair):
    x, y = pair
    (limit := made.field(9).isel(time=0, drop=True)).to_netcdf("limit.nc")
    for word, lowest in (("7degC", 280.15), ("limit.nc", limit)):
        fastuq(f"score f.nc --obs o.nc --threshold-lower {word} -o s.nc --overwrite {SMALL}")
        made.assert_close(made.read("s.nc").score, made.score(x.clip(lowest), y.clip(lowest)))
    assert "give its units" in fastuq.error("score f.nc --obs o.nc --threshold-lower 0 -o t.nc")


def test_a_gridded_threshold_is_taken_at_the_sites_too(fastuq, pair):
    x, _ = pair
    (limit := made.field(9).isel(time=0, drop=True)).to_netcdf("limit.nc")
    place = {"lat": 40.0, "lon": 60.0}
    pd.DataFrame({"time": x.time, "station": "a", **place, "obs": 280.0}).to_csv(
        "o.csv", index=False
    )
    fastuq("score f.nc --obs o.csv --at-sites --threshold-lower limit.nc -o s.nc")
    lowest = limit.sel(place)
    expected = made.score(x.sel(place).clip(lowest), np.maximum(280, lowest))
    assert_allclose(made.read("s.nc").score.squeeze(), expected)


@pytest.mark.parametrize("cure", ["--table lead=24h", "--assume step=24h"])
def test_persistence_needs_a_lead_time_which_can_be_stated(fastuq, cure):
    obs = np.random.default_rng(0).normal(size=30)
    dates = pd.date_range("2020", periods=30)
    pd.DataFrame({"valid_time": dates, "fc": 0.0, "obs": obs}).to_csv("t.csv", index=False)
    line = "verify t.csv --obs t.csv --metric mae --reference persistence -o r.nc"
    assert cure in fastuq.error(line)
    fastuq(f"{line} {cure}")
    assert_allclose(made.read("r.nc").mae_persistence, abs(np.diff(obs)).mean())
