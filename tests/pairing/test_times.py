"""When a value is valid, and which quantity it is."""

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq._labels.times import time_names
from tests.pairing.builders import START, errors, hours, same, series

OBS = series(range(5), time=START + hours(0, 6, 12, 18, 24))
START_NAME = {"standard_name": "forecast_reference_time"}


def members(*labels, value=2.0):
    return xr.concat([xr.DataArray(value, each) for each in labels], "member", coords="all")


@pytest.mark.parametrize(
    "forecast",
    [
        members(*[{"time": START, "step": hours(12)[0]}] * 2),
        members(*[{"time": START, "valid_time": START + hours(12)[0]}] * 2),
        members(*({"time": START + h, "step": hours(12)[0] - h} for h in hours(0, 6))),
    ],
)
def test_a_valid_time_that_all_members_share_counts(forecast):
    same(fq.score(fq.Samples(forecast), OBS), 0)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("step", hours(6, 12)),
        ("valid_time", START + hours(6, 12)),
        ("level", [500, 850]),
        ("station", ["a", "b"]),
        ("lat", [10.0, 50.0]),
    ],
)
def test_members_of_different_things_are_refused(name, labels):
    forecast = members(*({"time": START, name: label} for label in labels))
    with pytest.raises(ValueError, match="along 'member'"):
        fq.score(fq.Samples(forecast), OBS)


def test_labels_of_a_network_s_snapshots_are_no_times_or_places():
    snapshots = series([1, 1], "member", step=[100, 200], depth=[4, 8], id=["a", "b"])
    same(fq.score(fq.Samples(snapshots), 1), 0)


def test_members_along_a_dimension_of_unknown_meaning_have_to_be_alike_too():
    for labels in ({"time": START + hours(0, 24)}, {"station": ["a", "b"]}):
        analogues = series([1, 1], "analogue", **labels)
        with pytest.raises(ValueError, match="varies along 'analogue'"):
            fq.score(fq.Samples(analogues, dim="analogue"), 1)
        same(fq.score(fq.Samples(analogues.drop_vars(labels), dim="analogue"), 1), 0)


def test_any_label_that_all_members_share_selects():
    obs = series([9, 2], "level", level=[500, 850])
    same(fq.score(fq.Samples(members({"level": 850}, {"level": 850})), obs), 0)
    with pytest.raises(ValueError, match="lacks 700"):
        fq.score(fq.Samples(members({"level": 700}, {"level": 700})), obs)


def test_times_may_be_pooled_on_purpose_but_not_into_a_start():
    same(fq.score(fq.Samples(OBS[:2], dim="time", fair=False), 0), 0.25)
    leads = series([1, 2], "step", step=hours(6, 12), time=START)
    with pytest.raises(ValueError, match="valid time varies along 'step'"):
        fq.score(fq.Samples(leads, dim="step"), OBS)


def test_a_lead_along_a_stated_time_is_not_added_again():
    time = ("time", START + hours(6, 12), {"standard_name": "time"})
    forecast = series([1, 2], time=time, forecast_period=hours(6, 12))
    same(errors(forecast, OBS), 0)
    with pytest.raises(ValueError, match="standard name 'time'"):
        errors(forecast[0], OBS)


@pytest.mark.parametrize("name", ["fhr", "forecast_hour", "lead_hour", "lead_day", "horizon"])
@pytest.mark.parametrize("scalar", [False, True])
def test_a_bare_number_of_hours_or_days_is_never_ignored(name, scalar):
    forecast = series([1, 2], name, **{name: [6, 12]}, time=START)
    with pytest.raises(ValueError, match=name):
        errors(forecast[0] if scalar else forecast, OBS)


def test_hours_beside_a_stated_start_are_read_and_days_pair_with_days():
    same(errors(series([1, 2], "fhr", fhr=[6, 12], init_time=START), OBS), 0)
    table = xr.DataArray([[1.0, 2], [3, 4]], {"start": START + hours(0, 24), "lead_day": [1, 2]})
    same(errors(table[:, 1:], table[::-1]), 0)


@pytest.mark.parametrize("name", ["time", "forecast_reference_time"])
def test_a_start_that_has_lost_its_lead_is_refused(name):
    forecast = xr.DataArray(0.0, {name: ((), START, START_NAME)})
    with pytest.raises(ValueError, match=r"its start.*no lead"):
        errors(forecast, OBS[0])


def test_a_valid_time_that_is_not_start_plus_lead_is_refused():
    forecast = series(
        [1, 2], "step", step=hours(6, 12), time=START, valid_time=START + hours(6, 12)
    )
    same(errors(forecast, OBS), 0)
    with pytest.raises(ValueError, match="not its start"):
        errors(forecast.assign_coords(step=hours(12, 18)), OBS)


def test_times_that_are_mere_notes_are_not_taken_for_the_start_or_the_valid_time():
    noted = START + hours(1)[0]
    for labels in ({"time": START, "issue_time": noted}, {"init_time": START, "timestamp": noted}):
        same(errors(series([1, 2], "step", step=hours(6, 12), **labels), OBS), 0)
    table = series([1, 2], time=START + hours(6, 12), step=hours(6, 12), issue_time=START)
    same(errors(table, OBS), 0)


def test_observations_may_call_their_time_a_reference_time():
    obs = OBS.assign_coords(time=OBS.time.assign_attrs(START_NAME))
    same(errors(series([1, 2], "step", step=hours(6, 12), time=START), obs), 0)


def test_times_in_a_time_zone_meet_in_utc():
    local = OBS.assign_coords(time=OBS.indexes["time"].tz_localize("UTC").tz_convert("Asia/Tokyo"))
    same(errors(series([1, 2], "step", step=hours(6, 12), time=START), local), 0)
    same(errors(local, local[::-1]), 0)
    same(errors(local, local), 0)


def test_observations_a_little_late_show_by_how_much():
    with pytest.warns(RuntimeWarning, match="00:00:38.*38s later"):
        errors(OBS, OBS.assign_coords(time=OBS.time + np.timedelta64(38, "s")))


@pytest.mark.parametrize(
    ("one", "other", "match"),
    [
        ("Kg/m^2/s", "kg m-2 s-1", True),
        ("kg/(m2 s)", "kg m-2 s-1", True),
        ("kg (m2 s)-1", "KG/M2/S", True),
        ("w/m2", "W m**-2", True),
        ("kg/kg", "1", True),
        ("kg kg**-1", "kg/kg", True),
        ("mol/mol", "kg/kg", False),
        ("m3 m-3", "kg/kg", False),
        ("kg/(m2 s)", "kg m-2 s", False),
    ],
)
def test_spellings_of_units(one, other, match):
    forecast, obs = (OBS.assign_attrs(units=units) for units in (one, other))
    if match:
        same(errors(forecast, obs), 0)
    else:
        with pytest.raises(ValueError, match="convert"):
            errors(forecast, obs)


def test_another_quantity_or_kind_of_level_is_refused():
    def named(name):
        return OBS.assign_attrs(standard_name=name)

    with pytest.raises(ValueError, match=r"air_temperature.*dew_point_temperature"):
        errors(named("air_temperature"), named("dew_point_temperature"))
    same(errors(named("precipitation_amount"), named("lwe_thickness_of_precipitation_amount")), 0)
    with pytest.raises(ValueError, match="kinds of level"):
        errors(OBS.assign_coords(isobaricInhPa=850), OBS.assign_coords(height=2))


def test_a_control_that_is_also_among_the_members_is_not_a_second_model(tmp_path):
    everyone = series([1, 2, 3], "number", number=[0, 1, 2]).rename("t")
    everyone.to_netcdf(tmp_path / "all.nc")
    everyone[0].to_netcdf(tmp_path / "control.nc")
    with pytest.raises(ValueError, match="overlap"):
        fq.open_forecast([tmp_path / "control.nc", tmp_path / "all.nc"])


def test_dates_that_take_no_part_in_the_pairing_are_refused():
    years = np.array(["2020-01-01", "2021-01-01"], "M8[ns]")
    hindcast = series([1, 1], "hdate", hdate=years, time=START, step=hours(6)[0])
    with pytest.raises(ValueError, match=r"'hdate'.*no part"):
        errors(hindcast, OBS)
    with pytest.raises(ValueError, match=r"'when'.*no part"):
        errors(series([1, 2], "case", when=years), series([1, 2], "case", time=years[::-1]))


def test_a_time_of_durations_is_a_lead():
    def run(*valid):
        dates = (("batch", "time"), [START + hours(*valid)])
        return xr.DataArray([[1.0, 2.0]], {"time": hours(6, 12), "datetime": dates}, dates[0])

    same(errors(run(6, 12), run(6, 12)), 0)
    same(errors(run(6, 12).drop_vars("datetime"), run(6, 12)), 0)
    with pytest.warns(RuntimeWarning, match="lacks 2024-01-01T12"):
        same(errors(run(6, 12), run(0, 6)), [1, np.nan])
    same(errors(run(6, 12), OBS), 0)
    assert time_names(run(6, 12)) == ("datetime", None, "time")
    with pytest.raises(ValueError, match="lacks"):
        errors(*(run(6, 12).drop_vars("datetime")[:, at] for at in (slice(None), 0)))


def test_a_time_zone_by_name_is_not_passed_over():
    def obs(zone):
        units = {"units": f"hours since 2024-01-01 01:00 {zone}"}
        return series([0, 1], time=("time", [0, 1], units))

    forecast = series([1], time=START + hours(1))
    same(errors(forecast, obs("+01:00")), 0)
    same(errors(forecast, obs("UTC")), 1)
    with pytest.raises(ValueError, match="CET"):
        errors(forecast, obs("CET"))
