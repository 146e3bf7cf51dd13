"""A value's time window is part of what it is."""

import pickle

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq._labels.preparing.assumptions import assumed
from tests.pairing.builders import START, bounded, ensemble, errors, hours, run, same, series

FROM_START = run([2, 4], [(0, 6), (0, 12)])
SIX_HOURLY = bounded([2, 2], [(0, 6), (6, 12)])
BUCKETS = run([3, 6, 3, 6], [(0, 3), (0, 6), (6, 9), (6, 12)])
THREE_HOURLY = bounded([3] * 4, [(0, 3), (3, 6), (6, 9), (9, 12)])


def scored(forecast, obs):
    return fq.score(fq.Samples(forecast), obs)["tp"]


@pytest.mark.parametrize(
    ("forecast", "obs", "window", "both"),
    [(FROM_START, SIX_HOURLY, "6h", "12h.*6h"), (BUCKETS, THREE_HOURLY, "3h", "6h.*3h")],
)
def test_windows_that_differ_are_refused_until_they_are_made_one(forecast, obs, window, both):
    with pytest.raises(ValueError, match=f"{both}.*accumulated"):
        scored(forecast, obs)
    same(scored(fq.accumulated(forecast, window), fq.accumulated(obs, window)), 0)


def test_hourly_sums_against_six_hourly_ones():
    hourly = ensemble(bounded([1] * 12, [(h, h + 1) for h in range(12)]))
    hourly["time_bnds"] = hourly.time_bnds[0]
    with pytest.raises(ValueError, match=r"1h.*6h"):
        scored(hourly.isel(time=[5, 11]), SIX_HOURLY)
    same(scored(fq.accumulated(hourly, "6h").isel(time=[5, 11]), SIX_HOURLY), [4, 4])


def test_a_window_survives_selection_arithmetic_and_renaming():
    rain = fq.accumulated(FROM_START, "12h").tp
    for forecast in (rain.isel(step=1), (rain * 2).drop_attrs(deep=False), rain.rename("rain")):
        with pytest.raises(ValueError, match=r"12h.*6h"):
            fq.score(fq.Samples(forecast), SIX_HOURLY)


def test_each_field_of_a_dataset_has_its_own_window():
    forecast = fq.accumulated(
        FROM_START.assign(t=FROM_START.tp.assign_attrs(cell_methods="step: point")), "6h"
    )
    obs = bounded([2, 4], [(5.9, 6), (11.9, 12)], "mean")
    result = fq.score(fq.Samples(forecast.t), obs)
    same(result, 0)
    assert "tp_window" not in result.coords


def test_totals_from_the_start_against_observations_that_state_nothing():
    obs = SIX_HOURLY.tp.drop_attrs()
    for forecast in (FROM_START, FROM_START.isel(step=1)):
        with pytest.raises(ValueError, match="run from the start"):
            scored(forecast, obs)
    same(scored(FROM_START.isel(step=0), obs), 0)
    same(scored(fq.accumulated(FROM_START, "6h"), obs), 0)


def test_a_window_longer_than_the_step_of_values_that_state_none():
    hourly = series(range(13), time=START + hours(*range(13)))
    with pytest.raises(ValueError, match=r"sum over 6h, longer.*1h"):
        scored(run([2], [(6, 12)]), hourly)


@pytest.mark.parametrize("stamp", [0, 0.5, 1])
def test_windows_meet_wherever_in_them_the_time_is_stamped(stamp):
    days = [(0, 24), (24, 48), (48, 72)]
    same(scored(run([5, 7], days[:2], "mean"), bounded([5, 7, 9], days, "mean", stamp)), 0)


def test_days_that_begin_at_other_hours_and_other_statistics_are_refused():
    forecast = run([5], [(0, 24)], "maximum")
    with pytest.raises(ValueError, match=r"ending \+6h"):
        scored(forecast, bounded([5], [(6, 30)], "maximum", stamp=0.75))
    with pytest.raises(ValueError, match=r"maximum.*minimum"):
        scored(forecast, bounded([5], [(0, 24)], "minimum"))


def test_calendar_months_meet_on_any_calendar():
    def monthly(calendar, stamp):
        edges = xr.date_range("2023-01-01", periods=4, freq="MS", calendar=calendar).values
        time = edges[:-1] + (edges[1:] - edges[:-1]) * stamp
        return xr.Dataset(
            {
                "tp": ("time", [1.0, 2, 3], {"cell_methods": "area: mean time: mean"}),
                "bnds": (("time", "nv"), np.stack([edges[:-1], edges[1:]], 1)),
            },
            {"time": ("time", time, {"bounds": "bnds"})},
        )

    forecast = monthly("360_day", 1)
    forecast["tp"] = ensemble(forecast.tp)
    same(scored(forecast, monthly("standard", 0)), 0)
    same(scored(run([1], [(0, 744)], "mean"), bounded([1], [(0, 744)], "mean", 0)), 0)
    with pytest.raises(ValueError, match=r"720h.*1 month"):
        scored(run([1], [(24, 744)], "mean"), bounded([1], [(0, 744)], "mean"))


def test_a_seasonal_forecast_meets_its_own_month():
    starts = pd.to_datetime(["2024-01-01", "2024-01-16"])
    forecast = xr.DataArray([[1.0, 2], [2, 3]], {"time": starts, "forecastMonth": [1, 2]})
    same(errors(forecast, series([1, 2, 3], time=pd.date_range(START, periods=3, freq="MS"))), 0)


def test_lagged_totals_need_one_window():
    runs = run([6, 12, 18], [(0, 6), (0, 12), (0, 18)], starts=[0, 6])
    with pytest.raises(ValueError, match=r"sum over 6h.*sum over 12h.*accumulated"):
        fq.lagged(runs, 2)
    lags = fq.lagged(fq.accumulated(runs, "6h").tp, 2).isel(step=[0, 1])
    same(fq.decompose(fq.Samples(lags), dim="lag").epistemic, 0)


def test_members_and_models_share_a_window():
    twelve, six = (fq.accumulated(FROM_START, window).tp[:, 1] for window in ("12h", "6h"))
    with pytest.raises(ValueError, match="windows differ"):
        fq.decompose([fq.Samples(twelve), fq.Samples(six)])
    for dim in ("member", "model"):
        joined = xr.concat([twelve, six], dim, coords="different", compat="equals")
        with pytest.raises(ValueError, match=f"window varies along '{dim}'"):
            fq.decompose(fq.Samples(joined), dim=dim) if dim == "model" else fq.entropy(
                fq.Samples(joined)
            )


@pytest.mark.parametrize("store", ["out.nc", "out.zarr"])
@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")
def test_a_window_is_written_and_read_back(store, tmp_path):
    totals = fq.Samples(fq.accumulated(FROM_START, "6h").tp)
    result = fq.quantile(totals, 0.5).to_dataset(name="tp")
    path = tmp_path / store
    result.to_netcdf(path) if store.endswith("nc") else result.to_zarr(path)
    for opened in (xr.open_dataset(path, decode_timedelta=True), fq.open_forecast(path)):
        with pytest.raises(ValueError, match=r"6h.*3h"):
            errors(opened.tp, THREE_HOURLY)


def test_an_instant_against_a_long_mean_is_refused():
    instant = series([1], time=START + hours(24), attrs={"GRIB_stepType": "instant"})
    with pytest.raises(ValueError, match=r"at an instant.*a mean"):
        errors(instant, bounded([1], [(0, 24)], "mean"))


@pytest.mark.parametrize("lacking", [(0, 1), (0, 0.001), (0, 60), (1, 0), (60, 0)])
def test_bounds_that_leave_out_their_last_instant(lacking):
    days = bounded([1, 2], [(0, 24), (24, 48)], "mean")
    obs = bounded([1, 2], [(0, 24), (24, 48)], "mean", stamp=0)
    obs["time_bnds"] = obs.time_bnds + pd.to_timedelta([lacking[0], -lacking[1]], "s").to_numpy()
    same(scored(days.assign(tp=ensemble(days.tp)), obs), 0)


@pytest.mark.parametrize(
    ("whole", "sampled"),
    [
        ([(0, 24), (24, 48)], [(0, 23), (24, 47)]),
        ([(0, 24), (24, 48)], [(0, 18), (24, 42)]),
        ([(0, 744), (744, 1440)], [(0, 720), (744, 1416)]),
    ],
)
def test_bounds_that_are_the_first_and_last_sample_are_refused_with_a_cure(whole, sampled):
    forecast, obs = bounded([1, 2], whole, "mean"), bounded([1, 2], sampled, "mean", stamp=0.5)
    forecast = forecast.assign(tp=ensemble(forecast.tp))
    span = "calendar day" if whole[0] == (0, 24) else "calendar month"
    with pytest.raises(ValueError, match=span):
        scored(forecast, obs)
    same(scored(forecast, assumed(obs, {"window": span})), 0)


def test_a_daily_total_in_mm_per_day_may_meet_a_mean():
    forecast, obs = (bounded([1], [(0, 24)], method) for method in ("mean", "sum"))
    forecast = forecast.assign(tp=ensemble(forecast.tp))
    with pytest.raises(ValueError, match=r"a mean.*a sum"):
        scored(forecast, obs)
    forecast.tp.attrs["units"], obs.tp.attrs["units"] = "mm d-1", "mm/day"
    same(scored(forecast, obs), 0)


def test_a_mean_of_daily_maxima_is_no_plain_mean():
    months = [(0, 744), (744, 1440)]
    forecast = bounded([1, 2], months, "maximum within days time: mean over days")
    with pytest.raises(ValueError, match=r"a maximum and a mean.*a mean"):
        same(scored(forecast.assign(tp=ensemble(forecast.tp)), bounded([1, 2], months, "mean")), 0)


def test_bounds_that_repeat_the_stamps_are_no_window():
    same(scored(run([1, 2], [(0, 6), (6, 12)]), bounded([1, 2], [(6, 6), (12, 12)])), 0)


def test_the_years_of_a_climatology_are_no_window():
    method = "mean within years time: mean over years"
    normal = bounded([1], [(-8760, 744)], method)
    same(scored(normal.assign(tp=ensemble(normal.tp)), bounded([1], [(0, 744)], "mean")), 0)


def marked_by_version_0_2(data):
    """Its `open_forecast` put this attribute on every window, and `to_netcdf` kept it."""
    data.tp_window.attrs["provisional"] = "holds for the values as they were opened"
    return data


def test_a_window_in_a_file_that_was_saved_under_version_0_2_is_believed(tmp_path):
    FROM_START.to_netcdf(tmp_path / "run.nc")
    marked_by_version_0_2(fq.open_forecast(tmp_path / "run.nc")).to_netcdf(tmp_path / "saved.nc")
    saved = fq.open_forecast(tmp_path / "saved.nc")
    with pytest.raises(ValueError, match=r"12h.*6h"):
        scored(saved, SIX_HOURLY)
    same(scored(fq.accumulated(saved, "6h"), SIX_HOURLY), 0)


def test_a_saved_model_checks_its_window_unless_version_0_2_doubted_it(tmp_path):
    rain, path = series([1, 2, 3], time=START + hours(6, 12, 18)).rename("tp"), tmp_path / "cal.nc"
    past, new = (assumed(rain, {"window": length}) for length in ("12h", "6h"))
    fq.conformal.Split(alpha=0.5).fit(marked_by_version_0_2(past), past + 1, dim="time").save(path)
    with pytest.raises(ValueError, match=r"12h.*6h|6h.*12h"):
        fq.conformal.load(path).predict(new)
    with netCDF4.Dataset(path, "a") as file:
        file["tp_window"].provisional = "its length holds for the values as they were opened"
    same(fq.conformal.load(path).predict(new).upper, [2, 3, 4])


def test_a_pickled_window_of_version_0_2_finds_its_class():
    label = pickle.loads(b"cfastuq._labels.frame\n_WindowLabel\n(Vsum over 6h\ntR.")
    assert label == "sum over 6h"


@pytest.mark.parametrize(
    "state",
    [
        lambda rain: fq.accumulated(rain, "3h"),
        lambda rain: fq.accumulated(rain, "3h", since="previous"),
        lambda rain: assumed(rain, {"window": "3h"}),
    ],
)
def test_resampling_a_series_takes_its_window_away(state):
    rain = state(series([1] * 4, time=START + hours(3, 6, 9, 12)).rename("tp"))
    six_hourly = rain.resample(time="6h", closed="right", label="right").sum()
    same(scored(fq.accumulated(FROM_START, "6h"), six_hourly.to_dataset()), 0)
