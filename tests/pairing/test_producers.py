"""Fields with the attributes and labels that their producers write, and which of them may meet."""

import ast
import re

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq._labels.case_dates import period_of
from fastuq._labels.frame import Frame
from tests.pairing.builders import START, bounded, errors, hours, same, series

TIMES = START + hours(24, 48)


def cf(name=None, methods=None, units=None, **coords):
    attrs = {"standard_name": name, "cell_methods": methods, "units": units}
    return series([1, 2], attrs={k: v for k, v in attrs.items() if v}, time=TIMES, **coords)


def grib(name, standard="unknown", kind="surface", level=0.0, units=None, **keys):
    """An analysis as cfgrib opens it."""
    keys = {"shortName": name, "typeOfLevel": kind, "stepType": "instant"} | keys
    field = cf(standard, None, units, number=0, step=hours(0)[0], valid_time=TIMES, **{kind: level})
    field.time.attrs["standard_name"] = "forecast_reference_time"
    return field.assign_attrs({f"GRIB_{key}": value for key, value in keys.items()})


def daily(methods, stamp=1, **attrs):
    data = bounded([1, 2], [(0, 24), (24, 48)], stamp=stamp)
    data.tp.attrs = {"cell_methods": methods, **attrs}
    return fq.assumed(data, {"title": "days"}).tp


def site(**labels):
    return cf(station="10384", **labels)


def stations(identifiers, **labels):
    return series([1, 2], "station", station=identifiers, **labels)


def totals(**times):
    """GRIB totals as cfgrib opens them, with nothing to say since when."""
    return series([1, 2], "valid_time", {"GRIB_stepType": "accum"}, valid_time=TIMES, **times)


def longitudes(values, units):
    return series([1, 2], "lon", lon=("lon", values, {"units": units}))


ECMWF_2T = grib("2t", "air_temperature", "heightAboveGround", 2.0, "K")
GFS_RAIN = grib("tp", units="kg m**-2", stepType="accum")
PRESSURE = ((), 50000.0, {"standard_name": "air_pressure", "units": "Pa"})
HPA = ((), 500.0, {"units": "hPa"})
SYNONYMS = [
    ("precipitation_amount", "lwe_thickness_of_precipitation_amount"),
    ("precipitation_flux", "lwe_precipitation_rate"),
    ("snowfall_amount", "lwe_thickness_of_snowfall_amount"),
    ("surface_snow_amount", "lwe_thickness_of_surface_snow_amount"),
    ("surface_downwelling_shortwave_flux", "surface_downwelling_shortwave_flux_in_air"),
    ("atmosphere_water_vapor_content", "lwe_thickness_of_atmosphere_mass_content_of_water_vapor"),
    ("significant_height_of_wind_and_swell_waves", "sea_surface_wave_significant_height"),
    ("air_pressure_at_sea_level", "mean_sea_level_pressure"),
    ("surface_air_temperature", "air_temperature"),
    ("runoff_flux", "runoff_amount"),
]
GRIB_SYNONYMS = [
    *(("tcwv", "pwat"), ("ci", "siconc"), ("sd", "sdwe"), ("blh", "hpbl")),
    *(("tcc", "avg_tcc"), ("mtpr", "prate"), ("avg_tprate", "prate"), ("msdwswrf", "sdswrf")),
    *(("10fg3", "i10fg"), ("10si", "ws"), ("2sh", "q"), ("avg_2d", "2d"), ("dis24", "dis06")),
]
SPELLINGS = [
    ("m s**-1", "m/s", "meters per second", "metre second-1", "m.s-1", "m/sec", "m s^-1"),
    ("W m**-2", "Wm-2", "W/m^2", "W/m²", "watt/m2", "Watts per square meter"),
    ("kg m**-2 s**-1", "kgm-2s-1", "kg/m^2/s", "Kg/m2/s"),
    ("degC", "degrees Celsius", "deg_C", "Celsius", "°C", "ºC", "degree_Celsius", "Deg C"),
    ("K", "degK", "Kelvin", "degrees_K", "deg K"),
    ("m3 s-1", "m**3 s**-1", "m³/s", "cubic meters per second", "m3s-1"),
    ("(0 - 1)", "1", "Proportion", "fraction", "(0-1)"),
    ("knots", "kt", "kts"),
    ("in", "inches", "inch"),
    ("mm/hr", "mm h-1", "mm/hour", "mmh-1"),
]
ALIKE = {
    "cfgrib and CF stations": (ECMWF_2T, cf("air_temperature", "time: point", "K", height=2.0)),
    "GRIB 2 and ERA5": (ECMWF_2T, grib("2t", units="K")),
    "ERA5 and CMIP": (grib("2t"), cf("air_temperature", "area: mean time: point", height=2.0)),
    "NCEP's level in metres": (ECMWF_2T, cf(level=((), 2.0, {"units": "m", "positive": "up"}))),
    "GRIB and CF pressures": (grib("t", kind="isobaricInhPa", level=HPA), cf(plev=PRESSURE)),
    "ERA5's monthly means": (cf(methods="time: mean"), grib("2t", stepType="avgua")),
    "GRIB rain and a gauge": (fq.assumed(GFS_RAIN, {"window": "24h"}), cf(units="mm")),
    "rates of rain": (cf("precipitation_flux", units="kg m-2 s-1"), cf(units="mm/s")),
    "daily means": (daily("area: time: mean", 0.5), daily("time: mean (interval: 1 hour)", 0)),
    "Iris's mean of instants": (daily("time: point time: mean"), daily("time: mean")),
    "a maximum of short means": (daily("time: maximum"), daily("time: mean time: maximum")),
    "an ensemble's mean": (cf(methods="realization: mean"), cf()),
    "one day's total": (totals(step=hours(24)[0]), cf()),
    "a site's height": (site(elevation=41.0), site(elevation=48.0)),
    "a site's name": (site(station_name="Tempelhof"), site(station_name="BERLIN-TEMPELHOF")),
    "the grid point of a site": (cf(lat=52.5, lon=13.5), site(lat=52.47, lon=13.4)),
    "who made it": (cf(model="IFS", source="ECMWF"), cf(model="ERA5", source="C3S")),
    "identifiers as text": (stations(["03772", "10384"]), stations([3772, 10384])),
    "heights of sites": (stations([7, 9], height=[25, 48]), stations([7, 9], heightAboveGround=2)),
    "pressure at sea level": (grib("pres", kind="meanSea"), grib("msl")),
    "words for a sum": (cf(methods="time: accumulation"), cf(methods="time: sum")),
    "degrees west": (longitudes([255, 256], "degrees_east"), longitudes([105, 104], "degrees_W")),
    "west twice": (longitudes([255, 256], "degrees"), longitudes([-105, -104], "degrees_west")),
    "an axis in radians": (longitudes([0, 180], "degrees"), longitudes([0, np.pi], "radians")),
    **{" ".join(names): tuple(map(cf, names)) for names in SYNONYMS},
    **{" ".join(names): tuple(map(grib, names)) for names in GRIB_SYNONYMS},
    **{each: (cf(units=first), cf(units=each)) for first, *rest in SPELLINGS for each in rest},
}


@pytest.mark.parametrize("case", ALIKE)
def test_one_quantity_needs_no_flag(case):
    same(errors(*ALIKE[case]), 0)
    same(errors(*ALIKE[case][::-1]), 0)


DIFFERENT = {
    "10 m and 100 m": (grib("10u"), grib("100u")),
    "with one standard name": (grib("10v", "northward_wind"), grib("100v", "northward_wind")),
    "2 m and the ground": (ECMWF_2T, grib("t", "air_temperature")),
    "ERA5's 2 m and 500 hPa": (grib("2t"), cf("air_temperature", plev=PRESSURE)),
    "cloud top and 2 m": (grib("t", kind="cloudTop"), cf("air_temperature", height=2.0)),
    "soil layers": (grib("stl1", "soil_temperature"), grib("stl2", "soil_temperature")),
    "snow on the ground and its depth": (cf("surface_snow_amount"), cf("surface_snow_thickness")),
    "fresh snow and its water": (
        cf("thickness_of_snowfall_amount"),
        cf("lwe_thickness_of_snowfall_amount"),
    ),
    "ERA5's snowfall": (grib("sf"), cf("precipitation_amount")),
    "ERA5's skin": (grib("skt"), cf("air_temperature")),
    "two pressures": (grib("pres", kind="meanSea"), grib("sp")),
    "levels without units": (cf(level=500), cf(plev=PRESSURE)),
    "rain and snow": (cf("precipitation_amount"), cf("snowfall_amount")),
    "CF's spread": (cf(methods="realization: standard_deviation"), cf()),
    "cfgrib's probability": (grib("tp", dataType="ep"), cf()),
    "a mean of maxima": (daily("time: maximum within days time: mean"), daily("time: mean")),
    "a resampled instant": (
        grib("2t")
        .drop_vars("valid_time")
        .drop_vars("step")
        .assign_coords(time=START + hours(0, 24)),
        daily("time: mean", 0.5),
    ),
    "metres of rain": (cf("precipitation_amount", units="kg m-2"), cf(units="m")),
}


@pytest.mark.parametrize("case", DIFFERENT)
def test_other_quantities_are_refused_until_the_cure_is_followed(case):
    sides = DIFFERENT[case]
    with pytest.raises(ValueError) as refusal:
        errors(*sides)
    cure = ast.literal_eval(re.search(r"assume=(\{.*?\})", str(refusal.value))[1])
    named = {key.rpartition(".")[0] for key in cure} - {""}
    same(errors(*(fq.assumed(s, cure) if named <= set(s.coords) else s for s in sides)), 0)


@pytest.mark.parametrize(
    ("sides", "words"),
    [
        ((totals(step=hours(48)[0]), cf()), "over what time"),
        ((totals(step=hours(24, 48)), cf()), "since previous"),
        ((cf(lat=40.0, lon=-105.0), site(lat=52.47, lon=13.4)), "far apart"),
        ((site(height=10.0), site(height=2.0)), "height"),
        ((site(), cf(station="10385")), "10385"),
        ((cf(station_name="Oslo"), cf(station_name="Bergen")), "Bergen"),
        ((longitudes([104, 105], "degrees_east"), longitudes([104, 105], "degrees_west")), "lon"),
        ((longitudes([-1, 1], "degrees_east"), longitudes([-1, 1], "degrees_west")), "either sign"),
    ],
)
def test_other_windows_and_places_are_refused(sides, words):
    with pytest.raises(ValueError, match=words):
        errors(*sides)


GRID = xr.DataArray([[1.0, 2], [3, 4]], {"lat": [40.0, 41], "lon": [255.0, 256]})


def test_sites_and_grids_in_degrees_west():
    west = {"units": "degrees_west"}
    sites = series([1, 4], "station", lat=[40.0, 41], lon=("station", [105.0, 104], west))
    for grid in (GRID, GRID.assign_coords(lon=("lon", [105.0, 104], west))):
        same(errors(fq.at_sites(grid, sites), sites), 0)
        same(errors(fq.regridded(grid, GRID), GRID), 0)
    same(errors(sites.assign_coords(lon=("station", [-105.0, -104]))[::-1], sites), 0)


def test_a_wind_along_a_turned_grid_is_still_so_at_sites():
    mapping = ((), 0, {"grid_mapping_name": "lambert_conformal_conic"})
    wind = GRID.assign_coords(crs=mapping).assign_attrs(standard_name="x_wind")
    obs = series([1], "station", {"standard_name": "eastward_wind"}, lat=[40.0], lon=[255.0])
    for forecast in (fq.at_sites(wind, obs), fq.at_sites(wind.to_dataset(name="u"), obs).u):
        with pytest.raises(ValueError, match="along its grid's axis"):
            errors(forecast, obs)


def test_spellings_of_an_epoch():
    def stamped(units):
        return series([1, 2], time=("time", [24, 48], {"units": units}))

    same(errors(cf(), stamped("hours after 2024-01-01")), 0)
    with pytest.raises(ValueError, match="year first"):
        errors(cf(), stamped("hours since 01-01-2024"))
    cured = fq.assumed(stamped("hours since 01-01-2024"), {"time.units": "hours since 2024-01-01"})
    same(errors(cf(), cured), 0)


def test_cases_have_a_period_wherever_their_dates_lie():
    cases = Frame.of(series([1, 2], "case", time=TIMES))
    assert period_of(cases, ["case"]) == "2024-01-02T00:00:00/2024-01-03T00:00:00"


def test_a_single_level_on_its_own_dimension_can_be_dropped():
    forecast, obs = cf(height=1.5), cf().expand_dims(height=[2.0])
    with pytest.raises(ValueError, match=r"drop_vars\('height'\)"):
        errors(forecast, obs)
    same(errors(forecast, obs.drop_vars("height")), 0)


def test_days_that_are_stamped_apart_meet_once_both_state_their_windows():
    forecast, obs = daily("time: mean", 0.5), series([1, 2], time=START + hours(0, 24))
    with pytest.warns(RuntimeWarning, match="'calendar day'"):
        assert errors(forecast, obs).isnull().all()
    same(errors(forecast, fq.assumed(obs, {"window": "mean calendar day"})), 0)


def test_days_that_end_at_other_hours_are_not_sent_to_accumulated():
    with pytest.raises(ValueError, match="no two of them end together"):
        errors(daily("time: sum"), bounded([1, 2], [(9, 33), (33, 57)], stamp=15 / 24))
