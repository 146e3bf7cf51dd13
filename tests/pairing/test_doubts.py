"""Inputs that say what they are in an unusual way are paired rightly, or refused."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from tests.commands.conftest import fastuq  # noqa: F401
from tests.pairing.builders import START, errors, hours, same, series

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SITES = xr.Dataset(
    {
        "v": ("n", [1.0, 20.0, 300.0]),
        "lat": ("n", [50.0, 50.2, 50.4]),
        "lon": ("n", [-3.0, -2.9, -2.5]),
        "stid": ("n", [7, 3, 5]),
    }
)


@pytest.mark.parametrize("labels", [["lat", "lon"], ["stid"]])
@pytest.mark.parametrize("through_a_file", [False, True])
def test_places_that_are_stored_as_data_pair_the_sites(tmp_path, labels, through_a_file):
    forecast = SITES[labels].assign(v=SITES.v.expand_dims(member=2))
    obs = SITES[["v", *labels]].isel(n=[2, 0, 1])
    if through_a_file:
        obs.to_netcdf(tmp_path / "obs.nc")
        obs = fq.open_forecast(tmp_path / "obs.nc")
    same(fq.score(fq.Samples(forecast), obs).v, [0, 0, 0])


def test_a_track_and_a_gauge_stay_fields(tmp_path):
    data = SITES.rename(n="time").drop_vars("stid").assign(gauge=("n", [1.5, 2.5]))
    data.to_netcdf(tmp_path / "track.nc")
    assert set(fq.open_forecast(tmp_path / "track.nc")) == {"v", "lat", "lon", "gauge"}


def test_near_sites_in_another_order_are_refused():
    obs = SITES.set_coords(["lat", "lon"]).v.assign_coords(n=range(3))
    at_grid_points = obs.assign_coords(lat=obs.lat + 0.01)
    same(errors(at_grid_points, obs), [0, 0, 0])
    with pytest.raises(ValueError, match="2 of these lie much nearer to another"):
        errors(at_grid_points, obs[[1, 0, 2]].assign_coords(n=range(3)))


def test_identifiers_padded_to_one_width_match():
    forecast = series([1, 2], "station", station=np.array([b"AB  ", b"CDEF"]))
    same(errors(forecast, series([2, 1], "station", station=["CDEF", "AB"])), [0, 0])


@pytest.mark.parametrize(
    ("name", "title"),
    [("fh", ""), ("fxx", ""), ("forecast_time", ""), ("tau", ""), ("hour", "Forecast lead time")],
)
def test_other_words_for_a_lead_are_not_scored_at_the_start(name, title):
    forecast = xr.DataArray([6.0, 12.0], {name: (name, [6, 12], {"long_name": title})}, name)
    obs = series([0, 6, 12], time=START + hours(0, 6, 12))
    with pytest.raises(ValueError, match=r"cannot add the lead.*'units'"):
        errors(forecast.assign_coords(time=START), obs)
    forecast[name].attrs["units"] = "hours"
    same(errors(forecast.assign_coords(time=START), obs), 0)


def test_totals_from_cfgrib_are_refused_against_plain_observations():
    forecast = series([2, 4], "step", {"GRIB_stepType": "accum"}, step=hours(6, 12))
    forecast = forecast.assign_coords(time=START)
    obs = series([2, 2], time=START + hours(6, 12))
    with pytest.raises(ValueError, match="since start"):
        errors(forecast, obs)
    same(errors(fq.accumulated(forecast, "6h", since="start"), obs), [0, 0])


def test_directions_are_known_by_grib_units_and_never_interpolated():
    grid = xr.DataArray([[350.0, 10.0]] * 2, {"lat": [0, 1], "lon": [0, 1]})
    grid.attrs["units"] = "Degree true"
    with pytest.raises(ValueError, match="directions"):
        fq.at_sites(grid, pd.DataFrame({"lat": [0.5], "lon": [0.5]}), "bilinear")
    assert fq.at_sites(grid, pd.DataFrame({"lat": [0.2], "lon": [0.2]}), "nearest") == 350


def test_directions_are_refused_if_only_the_observations_say_so():
    obs = series([5], attrs={"standard_name": "wind_from_direction"})
    with pytest.raises(ValueError, match="directions"):
        errors(series([355]), obs)


def test_a_start_that_counts_twice_in_a_mean_is_refused(fastuq):  # noqa: F811
    obs = series([1, 2], time=START + hours(0, 24)).rename("v")
    obs.to_netcdf("obs.nc")
    obs[[0, 1, 1]].expand_dims(member=2).to_netcdf("ens.nc")
    code, _, err = fastuq.raw("score ens.nc --obs obs.nc --mean-over time -o mean.nc")
    assert code and "2024-01-02T00:00:00, and would count twice" in err


def test_leads_without_a_start_are_refused():
    obs = series([6], time=START + hours(6))[0]
    with pytest.raises(ValueError, match="has no start"):
        errors(series([6, 12], "step", step=hours(6, 12)), obs)


@pytest.mark.parametrize(
    ("name", "ours", "theirs"), [("basin", ["a", "b"], ["b", "c"]), ("rivid", [11, 12], [12, 13])]
)
def test_entries_in_one_order_that_are_named_otherwise_are_refused(tmp_path, name, ours, theirs):
    one, other = (series([1, 2], "i", **{name: labels}).rename("v") for labels in (ours, theirs))
    with pytest.raises(ValueError, match=f"different '{name}' labels"):
        errors(one, other)
    for day, data in enumerate((one, other)):
        data.assign_coords(time=START + hours(24 * day)[0]).to_netcdf(tmp_path / f"{day}.nc")
    with pytest.raises(ValueError, match=f"'{name}' in different orders"):
        fq.open_forecast(tmp_path / "*.nc")


def test_totals_by_valid_time_run_from_their_reference_time():
    totals = series([2, 5, 9], time=START + hours(6, 12, 18))
    with pytest.raises(ValueError, match="no init time"):
        fq.accumulated(totals, "6h", since="start")
    totals = totals.assign_coords(forecast_reference_time=START)
    same(fq.accumulated(totals, "6h", since="start"), [2, 3, 4])
    with pytest.raises(ValueError, match="does not state what time"):
        fq.accumulated(totals, "6h")


@pytest.mark.parametrize(
    ("title", "expected"), [("Total precipitation", [2, 3]), ("Snow depth", [2, 5])]
)
def test_totals_that_are_marked_as_instants(title, expected):
    attrs = {"GRIB_stepType": "instant", "units": "m", "long_name": title}
    field = series([2, 5], "step", attrs, step=hours(6, 12), time=START)
    same(fq.accumulated(field, "6h", since="start"), expected)


@pytest.mark.parametrize("units", ["mm/h", "W m-2", "m3 s-1"])
def test_rates_are_averaged(units):
    rate = series([1, 3], "time", {"units": units}, time=START + hours(6, 12))
    same(fq.accumulated(rate, "12h", since="previous"), [np.nan, 2])


def test_daily_values_are_not_taken_for_six_hourly_ones_in_silence():
    with pytest.raises(ValueError, match=r"'sum calendar day'.*'sum over 24h'"):
        fq.accumulated(series([1, 2], time=START + hours(0, 24)), "6h")


@pytest.mark.parametrize("chunks", [None, 1])
def test_each_station_meets_its_own_reports(chunks):
    times = START + hours(0, 6, 12, 6, 18, 0).reshape(2, 3)
    times[1, 2] = np.datetime64("NaT")
    coords = {"station": ["a", "b"], "time": (("station", "obs"), times)}
    obs = xr.DataArray([[1.0, 2, 3], [20, 40, np.nan]], coords, ("station", "obs"))
    obs = obs if chunks is None else obs.chunk(chunks)
    forecast = xr.DataArray(
        np.zeros((3, 3)), {"station": ["b", "c", "a"], "step": hours(6, 12, 18)}
    )
    forecast = forecast.assign_coords(time=START)
    expected = [[20, np.nan, 40], [np.nan] * 3, [2, 3, np.nan]]
    for stations in (slice(None), 0, [2, 0]):
        for reports in (obs, obs.T):
            with pytest.warns(RuntimeWarning, match="obs has nothing"):
                same(errors(forecast[stations], reports), np.array(expected)[stations])


def test_reports_that_have_lost_their_stations_are_refused():
    forecast = xr.DataArray(np.zeros((2, 2)), {"station": ["a", "b"], "time": START + hours(0, 6)})
    with pytest.raises(ValueError, match="every site of the forecast would meet the same"):
        errors(forecast, series([1, 2], "obs", time=START + hours(0, 6)))


def grib_at(path, kind, level, **keys):
    """Two members of `t` on one level, beside a 2 m temperature."""
    from tests.formats.messages import message, written

    fields = {"paramId": 130, "typeOfLevel": kind, "level": level}, {"paramId": 167}
    ensemble = [{"productDefinitionTemplateNumber": 1, "number": n} for n in (0, 1)]
    members = [{}] if path.stem == "obs" else ensemble
    return written(path, *(message(**m, **field, **keys) for field in fields for m in members))


def test_a_level_counts_although_other_variables_lie_elsewhere(tmp_path, fastuq):  # noqa: F811
    forecast = fq.Samples(fq.open_forecast(grib_at(tmp_path / "f.grib", "isobaricInhPa", 500)).t)
    obs = grib_at(tmp_path / "obs.grib", "isobaricInhPa", 850)
    for opened in (fq.open_forecast(obs), fq.open_forecast(obs, var="t")):
        with pytest.raises(ValueError, match=r"500.*850"):
            fq.score(forecast, opened.t)
    assert "850" in fastuq.error(f"score {tmp_path / 'f.grib'} --obs {obs} -o s.nc")
    plev = {"units": "Pa", "standard_name": "air_pressure"}
    same(fq.score(forecast, xr.DataArray(1.0, {"plev": ((), 50000, plev)})), 0)
    with pytest.raises(ValueError, match=r"500.*85000"):
        fq.score(forecast, xr.DataArray(1.0, {"plev": ((), 85000, plev)}))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (("heightAboveGround", 80), ("heightAboveGround", 30)),
        (("hybrid", 100), ("hybrid", 90)),
        (("isobaricInhPa", 100), ("hybrid", 100)),
        (("theta", 330), ("surface", 0)),
    ],
)
def test_other_levels_of_grib_fields_are_refused(tmp_path, ours, theirs):
    forecast = fq.Samples(fq.open_forecast(grib_at(tmp_path / "f.grib", *ours)).t)
    with pytest.raises(ValueError, match=f"{ours[0]}.*{theirs[0]}"):
        fq.score(forecast, fq.open_forecast(grib_at(tmp_path / "obs.grib", *theirs)).t)
    same(fq.score(forecast, fq.open_forecast(grib_at(tmp_path / "obs.grib", *ours)).t), 0)


def test_files_whose_levels_are_attributes_are_not_joined(tmp_path):
    for step, level in ((6, 500), (12, 850)):
        source = grib_at(tmp_path / f"{step}.grib", "isobaricInhPa", level, step=step)
        fq.open_forecast(source).to_netcdf(tmp_path / f"{step}.nc")
    with pytest.raises(ValueError, match=r"850.*500|500.*850"):
        fq.open_forecast(tmp_path / "*.nc")


@pytest.mark.parametrize(
    ("model", "load"),
    [(fq.conformal.Split, fq.conformal.load), (fq.postprocess.Emos, fq.postprocess.load)],
)
def test_a_saved_model_keeps_a_level_that_is_an_attribute(tmp_path, model, load):
    def at(level):
        values = np.random.default_rng(level).normal(size=(60, 5))
        attrs = {"GRIB_typeOfLevel": "isobaricInhPa", "isobaricInhPa": level}
        return xr.DataArray(values, dims=("time", "member"), attrs=attrs)

    past = at(500)
    model().fit(fq.Samples(past[:, 1:]), past[:, 0], dim="time").save(tmp_path / "model.nc")
    loaded = load(tmp_path / "model.nc")
    loaded.predict(fq.Samples(past[:, :4]))
    with pytest.raises(ValueError, match=r"isobaricInhPa 500.*850"):
        loaded.predict(fq.Samples(at(850)[:, :4]))


def test_numbers_that_were_never_unpacked_are_refused():
    packed = xr.DataArray([100, 200], dims="n", attrs={"scale_factor": 0.01})
    with pytest.raises(ValueError, match="packed"):
        errors(series([1, 2], "n"), packed)
    same(errors(series([1, 2], "n"), packed.copy(data=packed.values / 100)), 0)


def test_the_heights_of_stations_are_no_level():
    forecast = series([1, 2], "station", {"height": 2.0})
    same(errors(forecast, series([1, 2], "station", height=[100.0, 200.0])), 0)
