"""Observed totals as their producers lay them out, against sums of the hourly rain."""

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq._cli import main
from fastuq._labels.preparing.assumptions import assumed
from fastuq._labels.preparing.conversion import converted
from tests.commands.conftest import fastuq  # noqa: F401
from tests.formats.messages import message, written
from tests.pairing.builders import START, bounded, hours, run, same, series

RAIN = np.random.default_rng(0).gamma(2, size=72)
"""Of the hour that begins so many hours after START."""
ACCUMULATED = {"GRIB_stepType": "accum", "units": "mm"}
SIX_HOURS = [(end - 6, end) for end in range(6, 49, 6)]


def totals(ranges):
    return [RAIN[first:last].sum() for first, last in ranges]


def era5(every, land):
    ends = np.arange(every, 49, every)
    begins = (ends - 1) // 24 * 24 if land else ends - 1
    values = totals(zip(begins, ends, strict=True))
    return series(values, "valid_time", ACCUMULATED, valid_time=START + hours(*ends)).rename("tp")


@pytest.mark.filterwarnings("ignore:Variable .* has")
@pytest.mark.parametrize(
    ("every", "window"), [(1, "1h"), (1, "since 00:00"), (6, "since 00:00"), (6, "1h")]
)
def test_era5_in_netcdf_is_refused_until_its_window_is_assumed(fastuq, every, window):  # noqa: F811
    run(totals(SIX_HOURS), SIX_HOURS).to_netcdf("ens.nc")
    era5(every, window != "1h").to_netcdf("era5.nc")
    line = "score ens.nc --obs era5.nc -o crps.nc"
    for flags in ("", " --window 6h"):
        assert "--obs-assume" in fastuq.error(line + flags)
    obs = fq.open_forecast("era5.nc", assume={"window": window})
    if (every, window) == (6, "1h"):
        with pytest.raises(ValueError, match="no sum over 6h can be made"):
            fq.accumulated(obs, "6h")
    else:
        same(fq.score(fq.Samples(fq.open_forecast("ens.nc")), fq.accumulated(obs, "6h")).tp, 0)


@pytest.mark.parametrize("chunks", [None, "auto", {"time": 1, "step": 5}])
def test_era5_in_grib_joins_across_runs(tmp_path, chunks):
    def hour(start, step):
        keys = {"dataDate": 20240101 + start // 24, "dataTime": start % 24 * 100, "paramId": 228228}
        keys |= {"productDefinitionTemplateNumber": 8, "stepType": "accum"}
        return message(RAIN[start + step - 1], **keys, stepRange=f"{step - 1}-{step}")

    messages = (hour(start, step) for start in (6, 18, 30, 42) for step in range(1, 13))
    data = fq.open_forecast(written(tmp_path / "era5.grib", *messages), chunks=chunks)
    daily = fq.accumulated(data, "24h").tp.transpose("time", "step", ...)
    expected = [RAIN[end - 24 : end].sum() if end >= 30 else np.nan for end in range(7, 55)]
    same(daily.values.reshape(48, -1)[:, 0], expected)
    same(daily.isel(time=2, step=5), RAIN[12:36].sum())


def test_runs_that_overlap_or_have_members_are_not_joined():
    ensemble = run([1, 2], [(0, 6), (6, 12)], starts=[0, 12])
    same(fq.accumulated(ensemble, "12h").tp[0], [[np.nan, 3]] * 2)
    overlapping = run([1, 2], [(0, 6), (6, 12)], starts=[0, 6]).isel(member=0)
    same(fq.accumulated(overlapping, "12h").tp, [[np.nan, 3]] * 2)


def test_a_forecast_s_total_does_not_reach_back_into_the_run_before():
    forecast = run([1, 2], [(0, 6), (6, 12)], starts=[0, 12]).isel(member=0)
    same(fq.accumulated(forecast, "12h").tp, [[np.nan, 3]] * 2)
    same(fq.accumulated(forecast, "12h", join_runs=True).tp, [[np.nan, 3], [3, 3]])
    same(fq.accumulated(forecast, "24h").tp, [[np.nan, np.nan], [np.nan, 6]])
    with pytest.raises(ValueError, match="within one run, or give join_runs=True"):
        fq.accumulated(forecast, "24h", join_runs=False)


@pytest.mark.filterwarnings("ignore:Variable .* has")
def test_a_command_joins_the_runs_of_the_observations_alone(fastuq):  # noqa: F811
    run([1, 2], [(0, 6), (6, 12)], starts=[0, 12]).isel(member=0).to_netcdf("short.nc")
    run([1, 2, 1, 2], SIX_HOURS[:4]).to_netcdf("ens.nc")
    fastuq("score ens.nc --obs short.nc --window 12h -o crps.nc")
    same(xr.load_dataarray("crps.nc", decode_timedelta=True), [np.nan, 0, 0, 0])
    assert "within one run" in fastuq.error("verify short.nc --obs short.nc --window 24h")


def test_runs_that_are_listed_by_valid_time_are_joined():
    ends = np.arange(1, 49)
    times = {"valid_time": START + hours(*ends), "step": hours(*((ends - 1) % 12 + 1))}
    era5 = series(RAIN[:48], "valid_time", time=times["valid_time"] - times["step"], **times)
    era5 = assumed(era5, {"window": "1h"})
    with pytest.raises(ValueError, match="join_runs=True"):
        fq.accumulated(era5, "6h")
    same(fq.accumulated(era5, "6h", join_runs=True)[5::6], totals(SIX_HOURS))


@pytest.mark.parametrize("shape", [(700, 8, 50), (2, 8, 40_000), (40_000, 8, 1)])
def test_totals_of_an_array_larger_than_one_block(shape):
    rain = np.random.default_rng(0).integers(0, 9, shape).astype("f4")
    rain[:, 5] = -1  # These totals fall.
    since_start = xr.DataArray(
        rain.cumsum(axis=1) + 1, {"step": hours(*range(6, 49, 6))}, ("a", "step", "b"), "tp"
    )
    with pytest.warns(RuntimeWarning, match=f"^{rain[:, 5].size} total") as caught:
        six_hourly = fq.accumulated(since_start, "6h", since="start")
    assert len(caught) == 1
    np.testing.assert_array_equal(six_hourly[:, 1:], np.where(rain < 0, np.nan, rain)[:, 1:])
    daily = fq.accumulated(since_start.copy(data=rain), "24h", since="previous")
    np.testing.assert_array_equal(daily, since_start.copy(data=rain).rolling(step=4).sum())


def test_cdo_daysum():
    daysum = bounded([5, 7], [(0, 23), (24, 47)], stamp=0.5)
    with pytest.raises(ValueError, match=r"sum over 23h.*'calendar day'"):
        fq.accumulated(daysum, "24h")
    days = fq.accumulated(assumed(daysum, {"window": "calendar day"}), "24h")
    same(fq.score(fq.Samples(run([5, 7], [(0, 24), (24, 48)])), days).tp, 0)


@pytest.mark.filterwarnings("ignore:Variable .* has")
@pytest.mark.parametrize("files", [1, 12])
@pytest.mark.parametrize("flags", ["", "--window-from previous"])
def test_radar_sums_begin_at_their_start_time(fastuq, files, flags):  # noqa: F811
    attrs = {"standard_name": "precipitation_amount", "units": "mm"}
    times = {"start_time": START + hours(*range(12)), "valid_time": START + hours(*range(1, 13))}
    radar = series(RAIN[:12], "valid_time", attrs, **times).rename("tp")
    for number, part in enumerate(radar if files > 1 else [radar]):
        part.to_netcdf(f"radar{number}.nc")
    run(totals(SIX_HOURS[:2]), SIX_HOURS[:2]).to_netcdf("ens.nc")
    line = "score ens.nc --obs radar*.nc -o crps.nc"
    assert "--window" in fastuq.error(line)
    fastuq(f"{line} --window 6h {flags}")
    same(xr.load_dataarray("crps.nc", decode_timedelta=True), 0)


@pytest.mark.filterwarnings("ignore:Variable .* has")
def test_a_command_counts_the_totals_that_fall(fastuq):  # noqa: F811
    run([9, 5, 6], [(0, 6), (0, 12), (0, 18)]).to_netcdf("gfs.nc")
    bounded([9, 0, 1], SIX_HOURS[:3]).to_netcdf("obs.nc")
    code, _, said = fastuq.raw("score gfs.nc --obs obs.nc --window 6h -o crps.nc")
    assert code == 0 and "2 total(s) of precipitation fall" in said
    same(xr.load_dataarray("crps.nc", decode_timedelta=True), [0, np.nan, 0])


def test_many_tenths_are_rounded_once():
    tenths = series(np.zeros(240), time=START + hours(*range(240))) + 0.1
    total = fq.accumulated(tenths.astype("f4"), "240h", since="previous")[-1]
    assert total.dtype == np.float32 and total == 24


@pytest.mark.parametrize("product", ["probability", "quantile 0.9", "ensemble spread"])
def test_only_values_and_their_means_add_up(product):
    data = run([80, 90], SIX_HOURS[:2])
    data.tp.attrs["product"] = product
    same(fq.accumulated(data, "6h").tp[0], [80, 90])
    with pytest.raises(ValueError, match=product):
        fq.accumulated(data, "12h")
    data.tp.attrs["product"] = "ensemble mean"
    same(fq.accumulated(data, "12h").tp[0], [np.nan, 170])


@pytest.mark.parametrize(
    "attrs", [{"long_name": "Total precipitation", "units": "m"}, {"code": 228, "table": 128}]
)
def test_era5_from_grib_to_netcdf_or_cdo_needs_its_window(attrs):
    land = era5(6, land=True).drop_attrs().assign_attrs(attrs)
    with pytest.raises(ValueError, match="since 00:00"):
        fq.accumulated(land, "6h")
    same(fq.accumulated(assumed(land, {"window": "since 00:00"}), "6h"), totals(SIX_HOURS))


@pytest.mark.filterwarnings("ignore:Variable .* has")
@pytest.mark.parametrize(
    ("units", "size"), [("mm/hr", 1), ("mm/day", 24), ("kg m-2 s-1", 1 / 3600), ("0.1 mm/h", 10)]
)
def test_rates_over_a_window_convert_to_its_total_and_back(fastuq, units, size):  # noqa: F811
    rates = bounded(RAIN[:48] * size, [(h, h + 1) for h in range(48)], "mean", stamp=0)
    rates.tp.attrs["units"] = units
    rates.to_netcdf("imerg.nc")
    run(totals(SIX_HOURS), SIX_HOURS).to_netcdf("ens.nc")
    line = "score ens.nc --obs imerg.nc --window 6h -o crps.nc"
    assert "--convert-units" in fastuq.error(line)
    fastuq(f"{line} --convert-units")
    same(xr.load_dataarray("crps.nc", decode_timedelta=True), 0)
    back = converted(fq.accumulated(bounded([12], [(0, 6)]), "6h").tp, units)
    same(back, 2 * size)
    assert back.tp_window.item() == "mean over 6h"
    with pytest.raises(ValueError, match="stated window"):
        converted(rates.tp, "mm")


@pytest.mark.parametrize(
    ("old", "new", "size"), [("m/s", "knots", 3600 / 1852), ("kt", "km/h", 1.852)]
)
def test_a_mean_speed_converts_whether_or_not_its_unit_is_spelt_as_a_rate(old, new, size):
    mean = assumed(series([2], time=START + hours(24)), {"units": old, "window": "mean over 24h"})
    result = converted(mean, new)
    same(result, 2 * size)
    assert result["window"].item() == "mean over 24h"


@pytest.mark.filterwarnings("ignore:Variable .* has")
def test_window_from_says_nothing_of_observed_totals_that_were_made_from_grib(fastuq):  # noqa: F811
    run(totals(SIX_HOURS), SIX_HOURS).to_netcdf("ens.nc")
    era5(6, land=True).drop_attrs().assign_attrs(code=228, table=128).to_netcdf("era5.nc")
    line = "score ens.nc --obs era5.nc --window 6h --window-from previous -o crps.nc"
    assert "since 00:00" in fastuq.error(line)


@pytest.mark.filterwarnings("ignore:Variable .* has")
@pytest.mark.parametrize(("stamp", "cure"), [(0, "mean calendar day"), (24, "mean over 24h")])
def test_daily_rates_become_totals_only_once_their_day_is_stated(fastuq, stamp, cure):  # noqa: F811
    days = [(0, 24), (24, 48), (48, 72)]
    run(totals(days), days).to_netcdf("ens.nc")
    dates = START + hours(0, 24, 48) + hours(stamp)
    series(totals(days), attrs={"units": "mm/day"}, time=dates).rename("tp").to_netcdf("days.nc")
    line = "score ens.nc --obs days.nc --window 24h --convert-units -o crps.nc"
    assert cure in fastuq.error(line)
    assert main([*line.split(), "--obs-assume", f"window={cure}"]) == 0
    same(xr.load_dataarray("crps.nc", decode_timedelta=True), 0)
