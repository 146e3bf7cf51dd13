"""Archives as their producers lay them out, through commands with several flags at once."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.commands import made

LEADS = pd.to_timedelta([6, 12, 18], "h")
INIT = {"standard_name": "forecast_reference_time"}


def area_mean(scores):
    return scores.weighted(np.cos(np.radians(scores.lat))).mean(["time", "lat", "lon"])


@pytest.fixture
def runs(fastuq):
    """Daily runs that do not overlap, and their scores against o.nc."""
    forecast = made.ensemble(days=3, step=LEADS)
    obs = made.observations(days=12).assign_coords(
        time=pd.date_range("2024", periods=12, freq="6h")
    )
    obs.to_netcdf("o.nc")
    return forecast, made.score(forecast, obs.sel(time=forecast.time + forecast.step, drop=True))


def along_valid_time(run):
    dates = (run.time + run.step).values
    run = run.assign_coords(reftime=run.time.variable.copy()).drop_vars("time")
    run.reftime.attrs.update(INIT)
    return run.rename(step="time").assign_coords(time=dates)


def like_graphcast(run):
    run = run.assign_coords(datetime=(run.time + run.step).variable).drop_vars("time")
    return run.rename(step="time").expand_dims("batch")


@pytest.mark.parametrize("layout", [along_valid_time, like_graphcast])
def test_a_file_for_each_run_is_verified_by_lead_time(fastuq, runs, layout):
    forecast, scores = runs
    for day, run in enumerate(forecast):
        layout(run).to_netcdf(f"run{day}.nc")
    fastuq("verify run*.nc --obs o.nc -o r.nc")
    np.testing.assert_allclose(made.read("r.nc").crps, area_mean(scores))


def test_runs_with_a_batch_dimension_are_lagged(fastuq):
    forecast = made.ensemble(days=2, step=pd.to_timedelta([1, 2], "D"))
    for day, run in enumerate(forecast):
        run = like_graphcast(run)
        run.assign_coords(datetime=run.datetime.variable.set_dims(["batch", "time"])).to_netcdf(
            f"run{day}.nc"
        )
    fastuq("decompose run*.nc --lagged 2 -o u.nc")
    lags = [forecast.isel(time=1 - lag, step=lag, drop=True) for lag in range(2)]
    found = made.read("u.nc").epistemic.isel(time=0, drop=True).squeeze(drop=True)
    made.assert_close(found, made.decomposition(lags)["epistemic"])


def test_one_run_along_valid_times_is_known_by_its_lead_times(fastuq, runs):
    forecast, scores = runs
    for day, first in enumerate((0, 1)):
        along_valid_time(forecast[day, :, first : first + 2]).to_netcdf(f"run{day}.nc")
        fastuq(f"verify run{day}.nc --obs o.nc -o r{day}.nc")
    fastuq("verify --merge r0.nc r1.nc -o r.nc")
    cases = xr.concat(
        [scores[0].isel(step=[0, 1]), scores[1].isel(step=[1, 2])], "time", join="outer"
    )
    np.testing.assert_allclose(made.read("r.nc").crps, area_mean(cases))


def test_runs_that_one_file_strings_together_are_one_series(fastuq, runs):
    forecast, scores = runs
    xr.concat(map(along_valid_time, forecast), "time", coords="all").to_netcdf("f.nc")
    fastuq("verify f.nc --obs o.nc -o r.nc")
    np.testing.assert_allclose(made.read("r.nc").crps, area_mean(scores).mean())


def test_members_named_as_in_decadal_hindcasts(fastuq, pair):
    forecast, obs = pair
    for number in range(5):
        forecast.sel(number=number, drop=True).to_netcdf(f"tas_s2023-r{number + 1}i1p1f1_gn.nc")
    fastuq("score tas_*.nc --obs o.nc -o s.nc")
    made.assert_close(made.read("s.nc").score, made.score(forecast, obs))


def test_models_that_mean_different_things_by_time(fastuq, runs):
    forecast, scores = runs
    forecast.to_netcdf("a.nc")
    other = forecast.assign_coords(valid=forecast.time + forecast.step)
    other.rename(time="forecast_reference_time").rename(valid="time").to_netcdf("b.nc")
    for first, second in ("ab", "ba"):
        models = f"--model {first}={first}.nc --model {second}={second}.nc"
        fastuq(f"score {models} --obs o.nc --mean-over init_time lat lon -o {first}_score.nc")
        np.testing.assert_allclose(made.read(f"{first}_score.nc").score, [area_mean(scores)] * 2)


def test_each_model_is_put_over_the_window_by_what_it_states(fastuq, runs):
    forecast, scores = runs
    rain = forecast.rename("tp").assign_attrs(units="mm", long_name="rain")
    rain.to_netcdf("unstated.nc")
    totals = rain.cumsum("step").assign_attrs(rain.attrs, cell_methods="step: sum").to_dataset()
    totals["step_bnds"] = ("step", "edge"), [[0, 6], [0, 12], [0, 18]]
    hours = "step", [6, 12, 18], {"units": "hours", "bounds": "step_bnds"}
    totals.assign_coords(step=hours).to_netcdf("stated.nc")
    made.read("o.nc").t2m.rename("tp").assign_attrs(rain.attrs).to_netcdf("rain.nc")
    models = "--model a=unstated.nc --model b=stated.nc --window 6h --window-from previous"
    fastuq(f"score {models} --obs rain.nc --mean-over time lat lon -o s.nc")
    np.testing.assert_allclose(made.read("s.nc").score, [area_mean(scores)] * 2)


@pytest.fixture
def stations(pair):
    """Three grid points, whose observations are also in sites.nc."""
    at = {"lat": [40.0, 20.0, 0.0], "lon": [60.0, 120.0, 60.0]}
    at = {name: xr.DataArray(labels, {"station": list("abc")}) for name, labels in at.items()}
    pair[1].sel(at).to_netcdf("sites.nc")
    return at


def test_models_on_other_grids_and_under_other_names_are_scored(fastuq, pair, stations):
    forecast, obs = pair
    other = made.ensemble(seed=1, members=3).isel(lat=slice(1, None), lon=slice(3))
    other.rename("tas").to_netcdf("g.nc")
    fastuq("score --model a=f.nc --model b=g.nc --var t2m=tas --obs sites.nc --at-sites -o s.nc")
    for found, model in zip(made.read("s.nc").score, (forecast, other), strict=True):
        made.assert_close(found, made.score(model, obs).sel(stations))


@pytest.mark.parametrize("flag", ["--regions", "--by"])
def test_gridded_masks_and_classes_are_taken_at_the_stations(fastuq, pair, stations, flag):
    grid = pair[1].isel(time=0, drop=True)
    ((grid.lon < 90) * xr.ones_like(grid)).drop_attrs(deep=False).rename("west").to_netcdf("m.nc")
    fastuq(f"verify f.nc --obs sites.nc --at-sites bilinear {flag} m.nc -o r.nc")
    expected = made.score(*pair).sel(stations).sel(station=["a", "c"]).mean()
    np.testing.assert_allclose(made.read("r.nc").crps[-1], expected)


def test_a_page_with_a_group_that_lacks_some_lead_times(fastuq, runs):
    runs[0].to_netcdf("f.nc")
    fastuq("verify f.nc --obs o.nc --by valid_time.hour --event 280K --metric brier,roc -o r.html")
    assert "Brier" in Path("r.html").read_text()


@pytest.mark.parametrize("prefixes", [[""], ["t2m_", "u_"]])
def test_intervals_are_chosen_by_their_variable(fastuq, pair, prefixes):
    ends = {"lower": pair[0].min("number"), "upper": pair[0].max("number")}
    fields = {prefix + end: field for prefix in prefixes for end, field in ends.items()}
    xr.Dataset(fields).to_netcdf("i.nc")
    fastuq("verify i.nc --obs o.nc --var t2m --metric width -o r.nc")
    np.testing.assert_allclose(made.read("r.nc").width, area_mean(ends["upper"] - ends["lower"]))


def test_predicted_quantiles_meet_the_observations_of_their_variable(fastuq, pair):
    xr.Dataset({"u": pair[1] + 9, "t2m": pair[1]}).to_netcdf("both.nc")
    fastuq("predict f.nc --quantiles 0.25 0.75 -o q.nc")
    assert fastuq("verify q.nc --obs both.nc")["paired"][0]["observed"] == "t2m"
