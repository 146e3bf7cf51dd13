"""Each refusal names a cure, and following it gives a perfect forecast the score 0."""

import ast
import re
import shlex

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq._cli import main
from fastuq._labels.preparing.assumptions import assumed
from fastuq._labels.preparing.conversion import converted
from tests.commands.conftest import fastuq  # noqa: F401
from tests.pairing.builders import START, bounded, ensemble, errors, hours, same, series
from tests.pairing.test_descriptions import projected, utm

OBS = series([1, 2], time=START + hours(6, 12))
RUN = series([1, 2], "step", step=hours(6, 12), time=START)
TOTALS = assumed(RUN.copy(data=[1, 3]), {"window": "since start"})
SIX_HOURLY = assumed(OBS, {"window": "6h"})
SITES = series([1, 2], "station", station=["a", "b"], lat=[50.0, 51], lon=[0.0, 1])
WIND = {"GRIB_shortName": "10u", "GRIB_gridType": "lambert"}
ROTATED = {"pole": ((), 0, {"grid_mapping_name": "rotated_latitude_longitude"})}


def stating(ours, theirs):
    return OBS.assign_attrs(ours), OBS.assign_attrs(theirs)


def differing(key, ours, theirs, **both):
    return stating({key: ours, **both}, {key: theirs, **both})


def along(name, labels, **attrs):
    return series([1, 2], name, **{name: (name, labels, attrs)}, time=START)


# The forecast, the observations, and which of them takes the assumption or loses the label.
NAMED = {
    "units": (*differing("units", "mm", "kg m-2"), 1),
    "dew point": (*differing("standard_name", "air_temperature", "dew_point_temperature"), 1),
    "GRIB dew point": (*differing("GRIB_shortName", "2t", "2d"), 0),
    "names of two kinds": (
        *stating({"GRIB_shortName": "2d"}, {"standard_name": "air_temperature"}),
        0,
    ),
    "sign": (*differing("positive", "up", "down"), 0),
    "extremes": (*differing("cell_methods", "time: maximum", "time: Minimum"), 1),
    "spread": (*stating({"product": "ensemble spread"}, {}), 0),
    "cfgrib's spread": (*differing("GRIB_dataType", "em", "es"), 1),
    "probability": (*stating({"product": "probability"}, {}), 0),
    "cloud top": (*differing("GRIB_typeOfLevel", "surface", "cloudTop"), 1),
    "wind frame": (*differing("GRIB_uvRelativeToGrid", 1, 0, **WIND), 0),
    "CF wind frame": (
        OBS.assign_attrs(standard_name="x_wind").assign_coords(ROTATED),
        OBS.assign_attrs(standard_name="eastward_wind"),
        0,
    ),
    "level as attribute": (*differing("heightAboveGround", 10, 80), 1),
    "kinds of level": (OBS.assign_coords(plev=500), OBS.assign_coords(height=2), 1),
    "level": (OBS.assign_coords(height=1.5), OBS.assign_coords(height=2), 1),
    "layer": (
        *(
            OBS.assign_coords(depth=0).assign_attrs(layer_bounds=f"0 to {bottom} m at 0")
            for bottom in (0.1, 2)
        ),
        0,
    ),
    "far sites": (SITES, SITES.assign_coords(lon=SITES.lon + 170), 1),
    "site names": (
        *(
            series([1, 2], "station", station=[0, 1], station_name=[name, "b"])
            for name in ("Oslo", "OSLO")
        ),
        1,
    ),
    "UTM zones": (projected(crs_wkt=utm(32)), projected(crs_wkt=utm(17)), 1),
    "hour": (along("hour", [6, 12]), OBS, 0),
    "one hour": (along("hour", [6, 12])[1], OBS, 0),
    "hour beside a start": (along("hour", [6, 12]).rename(time="init_time"), OBS, 0),
    "durations": (along("ahead", hours(6, 12)), OBS, 0),
    "tau": (along("tau", [6, 12]), OBS, 0),
    "no lead": (xr.DataArray(2.0, {"init_time": START - hours(12)[0]}), OBS, 0),
    "no start": (RUN.drop_vars("time"), OBS, 0),
    "observed starts": (RUN, OBS.rename(time="init_time"), 1),
    "stale valid time": (RUN.assign_coords(valid_time=("step", START + hours(7, 13))), OBS, 0),
    "start called time": (
        RUN[0].assign_coords(time=((), START, {"standard_name": "time"})),
        OBS,
        0,
    ),
    "other dates": (OBS.expand_dims(hdate=START + hours(-48, -24)), OBS, 0),
    "CET": (
        RUN,
        series([1, 2], time=("time", [7, 13], {"units": "hours since 2024-01-01 CET"})),
        1,
    ),
    "window": (SIX_HOURLY, assumed(OBS, {"window": "3h"}), 1),
    "ERA5": (assumed(OBS, {"window": "1h"}), OBS.assign_attrs(GRIB_stepType="accum"), 1),
    "cfgrib's totals": (RUN[:1].assign_attrs(GRIB_stepType="accum"), OBS, 0),
    "GRIB 1 totals": (RUN[:1].assign_attrs(GRIB_stepType="instant"), SIX_HOURLY, 0),
}


@pytest.mark.parametrize("case", NAMED)
def test_the_cure_in_the_message_works(case):
    *sides, cured = NAMED[case]
    with pytest.raises(ValueError) as refusal:
        errors(*sides)
    found = re.search(r"assume=(\{.*?\})|drop_vars\('(\w+)'\)", str(refusal.value))
    if found[1]:
        sides[cured] = assumed(sides[cured], ast.literal_eval(found[1]))
    else:
        sides[cured] = sides[cured].drop_vars(
            re.findall(r"drop_vars\('(\w+)", found.string), errors="ignore"
        )
    same(errors(*sides), 0)


PACKED = OBS.copy(data=np.int16([10, 20])).assign_attrs(scale_factor=0.1)
OTHERS = {
    "accumulated": (TOTALS, OBS, lambda f, o: (fq.accumulated(f, "6h"), fq.accumulated(o, "6h"))),
    "decode_cf": (OBS, PACKED, lambda f, o: (f, xr.decode_cf(o.to_dataset(name="v")).v)),
    "convert": (
        OBS.assign_attrs(units="m"),
        (OBS * 1000).assign_attrs(units="mm"),
        lambda f, o: (f, converted(o, "m")),
    ),
    ".sel": (OBS + 0 * SITES, OBS, lambda f, o: (f.sel(station="a"), o)),
    "broadcast the": (OBS + 0 * SITES, OBS, lambda f, o: (f, o.broadcast_like(f))),
    "drop_duplicates": (RUN, OBS[[0, 1, 1]], lambda f, o: (f, o.drop_duplicates("time"))),
    "rename 'time'": (
        OBS.expand_dims(day=[1, 2]),
        OBS,
        lambda f, o: (f.rename(time="valid_time"), o),
    ),
    "name it 'step'": (
        RUN.drop_vars("step"),
        OBS,
        lambda f, o: (f.assign_coords(step=hours(6, 12)), o),
    ),
    "{'window': 'none'}": (
        *differing("cell_methods", "time: point", "time: maximum"),
        lambda f, o: (f, assumed(o, {"window": "none"})),
    ),
    "select one member": (OBS, OBS.expand_dims(number=2), lambda f, o: (f, o.isel(number=0))),
}


@pytest.mark.parametrize("words", OTHERS)
def test_other_cures(words):
    forecast, obs, cure = OTHERS[words]
    with pytest.raises(ValueError, match=re.escape(words)):
        errors(forecast, obs)
    np.testing.assert_allclose(errors(*cure(forecast, obs)), 0, atol=1e-6)


@pytest.mark.parametrize(
    "sides",
    [
        differing("GRIB_shortName", "msl", "prmsl"),
        differing("GRIB_shortName", "mx2t6", "tmax"),
        differing("standard_name", "Temperature at 2 m", "air_temperature"),
        differing("GRIB_typeOfLevel", "surface", "heightAboveGround"),
        differing("GRIB_uvRelativeToGrid", 1, 0, GRIB_shortName="2t", GRIB_gridType="lambert"),
        differing("GRIB_uvRelativeToGrid", 1, 0, GRIB_shortName="10u", GRIB_gridType="regular_ll"),
        differing("cell_methods", "time: point", "time: mean"),
        differing("product", "3B42", "IMERG"),
        stating({"product": "ensemble mean"}, {}),
        stating({"product": "quantile 0.5"}, {}),
        stating({"GRIB_shortName": "2t"}, {"standard_name": "air_temperature"}),
        (SITES, SITES.assign_coords(lat=SITES.lat + 1.25, lon=SITES.lon + 1.25)),
        tuple(SITES.assign_coords(station_name=("station", [n, "b"])) for n in ("Oslo", "OSLO")),
        (OBS.assign_coords(hour=OBS.time.dt.hour, month=1), OBS),
        (SIX_HOURLY, bounded([1, 2], [(0, 6), (6, 12)], "Sum")),
    ],
)
def test_what_states_nothing_contradictory_needs_no_cure(sides):
    same(errors(*sides), 0)


@pytest.mark.parametrize(
    "sides",
    [
        differing("product", "quantile 0.1", "quantile 0.9"),
        tuple(OBS.expand_dims(quantile=[level]).assign_attrs(units="K") for level in (0.25, 0.75)),
        differing("GRIB_shortName", "mx2t6", "mn2t6"),
        differing("GRIB_shortName", "mx2t6", "2t", GRIB_stepType="instant"),
        differing("probability_of", "tp", "2t", product="probability"),
    ],
)
def test_other_products_and_extremes_are_refused(sides):
    with pytest.raises(ValueError, match="assume="):
        errors(*sides)


@pytest.mark.parametrize("zone", ["0:00", "+0:00", "UTC", "-6:00", "+5:30", "+0100", "1"])
def test_offsets_from_utc_however_short(zone):
    shift = {"-6:00": -6, "+5:30": 5.5, "+0100": 1, "1": 1}.get(zone, 0)
    units = {"units": f"seconds since 2019-04-02 22:00:02 {zone}"}
    expected = np.datetime64("2019-04-02T22:00:02") - hours(shift)
    same(errors(series([1], time=expected), series([1], time=("time", [0], units))), 0)


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("standard_name", ("air_temperature", "dew_point_temperature")),
        ("cell_methods", ("time: maximum", "time: minimum")),
        ("GRIB_typeOfLevel", ("isobaricInhPa", "heightAboveGround")),
        ("GRIB_dataType", ("em", "es")),
        ("units", ("mm", "kg m-2")),
    ],
)
def test_files_that_differ_are_joined_only_by_assumption(tmp_path, key, values):
    for number, value in enumerate(values):
        OBS[[number]].assign_attrs({key: value}).rename("v").to_netcdf(tmp_path / f"{number}.nc")
    with pytest.raises(ValueError) as refusal:
        fq.open_forecast(tmp_path / "*.nc")
    cure = ast.literal_eval(re.search(r"assume=(\{.*?\})", str(refusal.value))[1])
    same(fq.open_forecast(tmp_path / "*.nc", assume=cure).v, [1, 2])


@pytest.mark.parametrize("case", ["CET", "hour", "tau", "no lead", "stale valid time", "window"])
@pytest.mark.filterwarnings("ignore:Variable .* has")
def test_the_flag_in_the_message_works(fastuq, case):  # noqa: F811
    forecast, obs, cured = NAMED[case]
    ensemble(forecast).rename("v").to_netcdf("f.nc")
    obs.rename("v").to_netcdf("o.nc")
    line = "score f.nc --obs o.nc -o crps.nc"
    flags = re.search(r"--assume (.*?) \(for obs", fastuq.error(line))[1]
    assert main([*line.split(), "--obs-assume" if cured else "--assume", *shlex.split(flags)]) == 0
    same(xr.load_dataarray("crps.nc", decode_timedelta=True), 0)


def lag_zero(runs):
    return fq.lagged(runs, 1).squeeze()


def first_run(data):
    return fq.accumulated(data, "6h", since="start")


RUNS = RUN.expand_dims("time")
MONTHS = RUN.assign_coords(step=("step", [0.5, 1.5], {"units": "months"}))
BARE_LEADS = RUN.copy(data=[1, 3]).assign_coords(step=[6, 12])
GRID = xr.DataArray([[1.0, 0], [0, 2]], {"lat": [50.0, 51], "lon": [0.0, 1]})
# The words of the message, the call, the data that it refuses, and the cured data that give 1, 2.
STEPS = {
    "rename it": (lag_zero, RUNS.expand_dims("lag"), RUNS.expand_dims("older")),
    "lead more than once": (
        lag_zero,
        RUNS[:, [0, 1, 1]],
        RUNS[:, [0, 1, 1]].drop_duplicates("step"),
    ),
    "add a valid_time": (
        lambda forecast: errors(forecast, 0 * OBS),
        MONTHS,
        MONTHS.assign_coords(valid_time=("step", OBS.time.values)),
    ),
    "name it with dim=": (
        lambda given: fq.score(fq.Samples(OBS.expand_dims(draw=2), **given), 0),
        {},
        {"dim": "draw"},
    ),
    "another dimension of the data": (
        lambda grid: fq.at_sites(grid, SITES),
        GRID.expand_dims(station=1),
        GRID.expand_dims(station=1).rename(station="source"),
    ),
    "NaN where they are unknown": (
        lambda sites: fq.at_sites(GRID, sites),
        SITES.assign_coords(lat=SITES.lat * 100),
        SITES,
    ),
    "keep one of each": (
        lambda data: fq.accumulated(data, "6h"),
        TOTALS[[0, 1, 1]],
        TOTALS[[0, 1, 1]].drop_duplicates("step"),
    ),
    "'step.units': 'hours'": (first_run, BARE_LEADS, assumed(BARE_LEADS, {"step.units": "hours"})),
    "'window': '6h'": (
        lambda data: fq.accumulated(data, "6h", since="previous"),
        OBS.expand_dims(step=hours(48)),
        assumed(OBS.expand_dims(step=hours(48)), {"window": "6h"}),
    ),
}


@pytest.mark.parametrize("words", STEPS)
def test_cures_of_the_preparing_steps(words):
    call, refused, cured = STEPS[words]
    with pytest.raises(ValueError, match=words):
        call(refused)
    same(call(cured), [1, 2])


def test_plain_arrays_whose_axes_cross():
    values = np.arange(3.0)
    with pytest.raises(ValueError, match=r"squeeze.*broadcast first"):
        fq.Normal(values[:, None], values)
    same(fq.score(fq.Normal(values, 0), values), 0)
    pairs = fq.score(fq.Normal(*np.broadcast_arrays(values[:, None], 0 * values)), values)
    same(pairs, abs(values[:, None] - values))
