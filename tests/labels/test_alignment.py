"""Observations hold their own labels as values, so a wrong pairing cannot go unseen."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq._labels.matcher import OBSERVED, align_like
from fastuq._labels.units import raised, same_units
from tests.labels.support import close, crps, days, divergence, field, leads


def paired(forecast, obs):
    """The observation that `score` pairs with each point: a forecast of 0 misses by that much."""
    return fq.score(fq.Normal(forecast * 0, 0), obs)


def counting(start=1.0, **coord):
    ((name, labels),) = coord.items()
    return xr.DataArray(start + np.arange(len(labels)), dims=name, coords={name: labels})


def test_observations_broadcast_over_models():
    forecast, obs = field(model=2, member=4, time=days(3)), field(1, time=days(3))
    result = fq.score(fq.Samples(forecast), obs)
    assert result.dims == ("model", "time")
    close(result, crps(forecast.values.transpose(0, 2, 1), obs.values))


def test_observations_with_members():
    forecast = fq.Samples(field(member=[0, 1, 2], x=2))
    assert fq.score(forecast, field(member=["gauge"], x=2)).dims == ("x",)
    with pytest.raises(ValueError, match=r"obs has the dimension.*member: 3.*divergence"):
        fq.score(forecast, field(member=[0, 1, 2], x=2))


@pytest.mark.parametrize(
    ("wanted", "offered", "expected"),
    [
        ({"lat": [0.1, 0.2, 0.5]}, {"lat": np.float32([0.1, 0.2, 0.5])}, [1, 2, 3]),
        ({"lat": np.float32([0.2])}, {"latitude": [0.2]}, [1]),
        ({"lat": [1.0, 2.0, 3.0]}, {"latitude": [4, 3, 2, 1, 0]}, [4, 3, 2]),
        ({"lon": [0, 90, 180, 270]}, {"lon": [-180, -90, 0, 90]}, [3, 4, 1, 2]),
        ({"lon": [-0.1, 0.0, 0.1]}, {"longitude": np.float32([0, 0.1, 359.9])}, [3, 1, 2]),
        ({"lon": [0, 180]}, {"lon": [0, 180, 360]}, [1, 2]),
        ({"lon": [359.97, 359.98]}, {"lon": np.float32([359.97, 359.98, 359.99])}, [1, 2]),
        ({"x": [0.0, 1.0]}, {"x": [0.0009, 1.0009]}, [1, 2]),
        ({"name": ["b", "a"]}, {"name": ["a", "c", "b"]}, [3, 1]),
        ({"level": [850, 500]}, {"isobaricInhPa": [500.0, 850.0]}, [2, 1]),
        ({"time": days(2).as_unit("s")}, {"valid_time": days(3).as_unit("ns")[::-1]}, [3, 2]),
    ],
)
def test_labels_match(wanted, offered, expected):
    result = paired(field(**wanted), counting(**offered))
    close(result, expected)
    xr.testing.assert_identical(result[result.dims[0]], field(**wanted)[result.dims[0]])


@pytest.mark.parametrize(
    ("wanted", "offered", "text"),
    [
        ({"lat": [0.0, 1.0, 2.0]}, {"lat": [0.0, 1.0]}, "lacks 2.0.*never dropped"),
        ({"x": [0.0, 1.0]}, {"x": [0.002, 1.002]}, "nothing for 2 of the 2"),
        ({"x": [0, 270]}, {"x": [0, -90]}, "lacks 270"),
        ({"lat": [0.0, 1.0]}, {"lat": [0.0, 1.0, 1.0]}, "more than once"),
        ({"time": days(2)}, {"time": days(2).repeat(2)}, "more than once"),
        ({"lat": [0.0, 1.0]}, {"depth": [0.0, 1.0]}, "depth: 2.*lacks"),
    ],
)
def test_labels_do_not_match(wanted, offered, text):
    with pytest.raises(ValueError, match=text):
        paired(field(**wanted), counting(**offered))


def test_dimensions_without_labels_match_by_position():
    close(paired(field(x=2), counting(x=[7, 8])), [1, 2])
    with pytest.raises(ValueError, match="length 3 in obs and 2"):
        paired(field(x=2), field(x=3))


def test_reversed_and_wider_observations_are_views():
    obs = field(lat=np.arange(9.0)[::-1], time=days(6))
    aligned = align_like(
        obs, field(lat=[2.0, 4.0, 6.0], time=days(2, "2020-01-03")), policy=OBSERVED
    )
    assert np.shares_memory(aligned.values, obs.values)
    close(aligned, obs.values[[6, 4, 2]][:, 2:4])


def test_coordinates_are_recognised_by_their_attributes():
    forecast, obs = field(Y=[1.0, 2.0], plev=[85000.0]), counting(row=[2.0, 1.0])
    forecast.Y.attrs["standard_name"], obs.row.attrs["units"] = "latitude", "degrees_north"
    forecast.plev.attrs["units"] = "Pa"
    close(paired(forecast, obs.assign_coords(level=((), 850, {"units": "hPa"}))), [[2], [1]])


STARTS, LEADS = days(2), leads(1, 3)
VALID = STARTS.values[:, None] + LEADS.values


def with_attrs(data, name, **attrs):
    data[name].attrs.update(attrs)
    return data


@pytest.mark.parametrize("clock", ["time", "valid_time"])
@pytest.mark.parametrize(
    "forecast",
    [
        field(time=STARTS, step=LEADS),
        field(time=STARTS, prediction_timedelta=LEADS),
        field(init_time=STARTS, lead_time=LEADS),
        with_attrs(field(time=STARTS, forecast_period=[24, 72]), "forecast_period", units="hours"),
        field(a=2, b=2).assign_coords(valid_time=(("a", "b"), VALID)),
        field(forecast_reference_time=STARTS, b=2).assign_coords(
            time=(("forecast_reference_time", "b"), VALID)
        ),
        with_attrs(
            with_attrs(field(S=STARTS, L=LEADS), "S", standard_name="forecast_reference_time"),
            "L",
            standard_name="forecast_period",
        ),
    ],
)
def test_observations_meet_the_valid_time(forecast, clock):
    close(paired(forecast, counting(**{clock: days(9)})), [[2, 4], [3, 5]])


def test_equal_time_labels_are_still_shifted_by_the_lead():
    forecast = field(time=days(3)).assign_coords(step=leads(1)[0])
    with pytest.warns(RuntimeWarning, match=r"1 of the 3 valid time.*2020-01-04"):
        close(paired(forecast, counting(time=days(3))), [2, 3, np.nan])


def test_one_step_files_and_scalar_labels_of_observations():
    forecast = field(time=STARTS, step=LEADS).isel(time=1, step=1)
    obs = counting(time=days(9)).assign_coords(number=0, step=leads(0)[0])
    close(paired(forecast, obs), 5)
    close(paired(forecast.assign_coords(number=7), obs.assign_coords(step=leads(2)[0])), 5)
    with pytest.warns(RuntimeWarning, match="3 of the 4"):
        result = paired(field(time=STARTS, step=LEADS), obs.isel(time=3))
    close(result, [[np.nan, 4], [np.nan, np.nan]])


def test_observations_on_starts_and_leads():
    forecast = field(time=days(3), step=leads(1, 2))
    obs = abs(field(1, time=days(3), step=leads(1, 2)))
    close(paired(forecast, obs), obs)
    close(paired(forecast, obs[::-1, ::-1].rename(time="init_time").T), obs)
    hourly = abs(field(time=days(3, freq="2D"), step=leads(0, 1)))
    close(paired(field(valid_time=days(3, "2020-01-02")), hourly), hourly.values.ravel()[1:4])
    with pytest.raises(ValueError, match=r"start time.*no lead"):
        paired(forecast.rename(time="init_time"), counting(init_time=days(3)))


@pytest.mark.parametrize(("calendar", "expected"), [("360_day", 4), ("noleap", 2), ("standard", 3)])
def test_calendars(calendar, expected):
    dates = xr.date_range("2020-02-28", periods=6, calendar=calendar, use_cftime=True)
    forecast = field(time=dates[:1], step=leads(expected - 1))
    close(paired(forecast, counting(time=dates)), [[expected]])
    close(paired(forecast, counting(time=days(1, "2020-03-01"))), [[1]])


def test_leads_in_months():
    forecast = with_attrs(field(time=days(1, "2020-01-31"), lead=[1, 2]), "lead", units="months")
    close(paired(forecast, counting(time=days(3, "2020-01-31", "ME"))), [[2, 3]])
    raw = {"units": "months since 1960-01-01", "calendar": "360"}
    forecast = with_attrs(field(time=[4.0, 16.0], lead=[2.5]), "lead", units="months")
    obs = with_attrs(counting(time=[18.5, 6.5]), "time", **raw)
    close(paired(with_attrs(forecast, "time", **raw), obs), [[2], [1]])


def test_labels_that_cannot_be_compared():
    with pytest.raises(TypeError, match="text, and the other numbers"):
        paired(field(station=[1, 2]), counting(station=["1", "2"]))
    with pytest.raises(ValueError, match="needs 'units'"):
        paired(field(time=STARTS, step=[1, 2]), counting(time=days(9)))
    with pytest.raises(TypeError, match="only one side holds dates"):
        paired(field(time=STARTS), counting(time=[0, 1]))


def test_scalar_coordinates_select():
    obs = counting(level=[500, 850])
    close(paired(field(x=1).assign_coords(level=850), obs), [2])
    for forecast in (field(x=1).assign_coords(level=850), field(level=[500, 850])):
        with pytest.raises(ValueError, match=r"level.*lacks 850"):
            paired(forecast, obs.sel(level=500))


def test_stations():
    with pytest.warns(RuntimeWarning, match="lacks c"):
        result = paired(field(station=["b", "c", "a"]), counting(station=["a", "b"]).astype(int))
    close(result, [2, np.nan, 1])


def test_a_table_of_cases_picks_time_and_station_together():
    obs = abs(field(time=days(3), station=["a", "b"]))
    cases = field(case=3).assign_coords(
        time=("case", days(3)[[2, 0, 2]]), station=("case", [*"aab"])
    )
    close(paired(cases, obs), obs.values[[2, 0, 2], [0, 0, 1]])


def test_a_grid_against_stations_shows_the_cure():
    grid = abs(field(lat=[0.0, 1.0], lon=[0.0, 1.0]))
    sites = counting(station=["a", "b"]).assign_coords(
        lat=("station", [0.1, 0.9]), lon=("station", [0.8, 0.2])
    )
    for forecast, obs in ((grid, sites), (sites, grid)):
        with pytest.raises(ValueError, match='method="nearest"'):
            paired(forecast, obs)
    close(paired(grid.sel(lat=sites.lat, lon=sites.lon, method="nearest"), sites), [1, 2])


def test_curvilinear_grids_have_to_agree():
    lat = np.array([[50.1, 50.2], [51.1, 51.2]])
    forecast = abs(field(y=2, x=2)).assign_coords(lat=(("y", "x"), lat))
    close(paired(forecast, forecast.assign_coords(lat=forecast.lat.astype("f4")).T), forecast)
    with pytest.raises(ValueError, match="different 'lat' values"):
        paired(forecast, forecast[::-1])


def test_a_multi_index_is_matched_and_kept():
    obs = abs(field(a=[1, 2], b=["u", "v"])).stack(point=["a", "b"])
    result = paired(obs, obs[::-1])
    close(result.unstack(), obs.unstack())


def test_plain_and_pandas_observations():
    forecast = field(time=days(3))
    close(paired(forecast, [1, 2, 3]), [1, 2, 3])
    close(paired(forecast, pd.Series([1, 2, 3, 4], index=days(4)[::-1])), [4, 3, 2])
    with pytest.raises(ValueError, match=r"obs has shape.*no labels"):
        paired(field(x=2, time=days(3)), [1, 2, 3])


def test_units():
    forecast = fq.Samples(field(ens=3, attrs={"units": "K"}))
    close(fq.score(forecast, xr.DataArray(1.0, attrs={"units": "kelvin"})), fq.score(forecast, 1))
    with pytest.raises(ValueError, match=r"'K'.*'degC'"):
        fq.score(forecast, xr.DataArray(1.0, attrs={"units": "degC"}))
    with pytest.raises(ValueError, match=r"forecast\[1\] is in 'degC'"):
        fq.decompose([forecast, fq.Samples(field(ens=3, attrs={"units": "degC"}))])


def test_spellings_of_units():
    groups = [
        ["K", "kelvin", "degK", "degrees_Kelvin"],
        ["degC", "°C", "degrees Celsius", "deg C", "celsius"],
        ["m/s", "m s-1", "m s**-1", "m.s^-1", "meters per second", "m s⁻¹"],
        ["mm/day", "mm d-1"],
        ["kg m-2 s-1", "kg/m2/s", "kg m**-2 s**-1"],
        ["hPa", "millibars"],
        ["1", "(0 - 1)"],
        *([unit] for unit in ("Pa", "m", "mm", "Mm", "%", "ms-1", "10 m")),
    ]
    spelled = [(index, unit) for index, group in enumerate(groups) for unit in group]
    for first, one in spelled:
        for second, other in spelled:
            assert same_units(one, other) == (first == second), (one, other)
    assert [raised(u, 2) for u in ("K", "m/s", "1")] == ["K2", "m2 s-2", "1"]


def test_models_are_matched_to_each_other():
    first = field(0, lat=[0.0, 1.0], lon=[0, 120, 240], ens=3)
    second = field(1, lat=[0.0, 1.0], lon=[0, 120, 240], number=4)
    other = second.assign_coords(lon=[0, 120, -120]).sortby("lon")[::-1].rename(lat="latitude").T
    models = [first.assign_coords(model="a"), other.assign_coords(model="b")]
    result = fq.decompose([fq.Samples(values) for values in models])
    close(result.epistemic, divergence(first.values, second.values) / 2)
    assert "model" not in result.coords
    for unequal in ([first, second[:1]], [first[:1], second]):
        with pytest.raises(ValueError, match="never dropped"):
            fq.decompose([fq.Samples(values) for values in unequal])
    with pytest.raises(ValueError, match="level"):
        fq.decompose([fq.Samples(first.assign_coords(level=level)) for level in (500, 850)])
    with pytest.raises(ValueError, match="lacks among"):
        fq.decompose([fq.Samples(first), fq.Samples(second.rename(lon="other"))])


def test_models_from_different_starts_need_one_valid_time():
    runs = field(time=days(2), step=leads(1, 2), ens=3)
    result = fq.decompose([fq.Samples(runs[0, 1]), fq.Samples(runs[1, 0])])
    close(result.epistemic, divergence(runs.values[0, 1], runs.values[1, 0]) / 2)
    assert list(result.coords) == ["valid_time"]
    assert result.valid_time == np.datetime64("2020-01-03")
    with pytest.raises(ValueError, match="valid time"):
        fq.decompose([fq.Samples(runs[0, 0]), fq.Samples(runs[1, 0])])


def test_the_truth_is_matched_like_observations():
    forecast, truth = field(time=STARTS, step=LEADS, ens=3), field(1, time=days(9), ens=4)
    result = fq.divergence(fq.Samples(forecast), fq.Samples(truth))
    close(result, divergence(forecast.values, truth.values[[[1, 3], [2, 4]]]))
    climate = fq.divergence(fq.Samples(forecast), fq.Samples(truth[:, 0], dim="time"))
    close(climate, divergence(forecast.values, truth.values[:, 0]))


def test_a_stored_table_gives_a_one_step_forecast_its_own_lead():
    table = field(step=LEADS, lat=[2.0, 1.0, 0.0])
    today = field(lat=[0.0, 1.0]).assign_coords(step=LEADS[1], time=STARTS[0])
    close(align_like(table, today), table.values[1, [2, 1]])


def test_a_start_that_lies_along_the_members_still_makes_time_the_valid_time():
    forecast = (field(time=days(2), ens=2) * 0).assign_coords(
        forecast_reference_time=("ens", days(1, "2019-12-31").repeat(2)),
        forecast_period=("time", leads(1, 2)),
    )
    close(fq.score(fq.Samples(forecast), counting(time=days(9))), [1, 2])


@pytest.mark.parametrize("dims", [("i", "j"), ("lat", "lon"), ("year", "site")])
def test_the_levels_of_a_stacked_dimension_are_paired_by_name(dims):
    obs = abs(field(**dict.fromkeys(dims, range(10, 40, 10))))
    expected = obs.stack(point=dims)
    close(paired(expected, obs.stack(point=dims[::-1])), expected.values)


def test_monthly_stamps_that_never_meet_name_the_window_to_state():
    obs = field(time=days(4, freq="MS"))
    forecast = obs.assign_coords(time=obs.time + np.timedelta64(14, "D"))
    with pytest.warns(RuntimeWarning, match="mean calendar month"):
        paired(forecast, obs)
    stated = (fq.assumed(each, {"window": "mean calendar month"}) for each in (forecast, obs))
    close(paired(*stated), abs(obs.values))


def test_a_window_stated_for_an_unnamed_array_outlives_its_attributes():
    obs = field(time=days(4))
    daily, hourly = (fq.assumed(obs, {"window": length}) for length in ("24h", "1h"))
    with pytest.raises(ValueError, match="24h"):
        paired(daily.drop_attrs(deep=False), hourly)
