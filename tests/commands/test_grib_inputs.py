"""What a GRIB file states reaches the commands, which score it rightly or refuse."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from fastuq import open_forecast
from tests.formats.messages import GRID, message, rain, written
from tests.formats.test_grib_products import (
    FIRST_EDITION,
    START,
    from_ecmwf,
    limits,
    rewritten,
    total,
)

HOUR = np.timedelta64(1, "h")
MIDNIGHT = np.datetime64("2024-01-01", "ns")


def observe(name, value, units, hours=12):
    """Write obs.nc, with one value all over the messages' grid."""
    coords = {"time": [MIDNIGHT + hours * HOUR], "lat": [52.0, 51, 50], "lon": np.arange(4.0)}
    values = np.full((1, 3, 4), value, float)
    xr.DataArray(values, coords, name=name, attrs={"units": units}).to_netcdf("obs.nc")


def test_a_chance_of_rain_gets_a_brier_score_and_no_crps(fastuq):
    written(Path("f.grib"), total(70, 9, **limits(1, 0, 1)))
    observe("tp", 2, "kg m-2")
    inputs = "f.grib --obs obs.nc --obs-assume window=6h"
    fastuq(f"verify {inputs} -o v.nc")
    np.testing.assert_allclose(xr.load_dataset("v.nc").brier, 0.3**2, rtol=1e-6)
    assert "probabilit" in fastuq.error(f"score {inputs} -o s.nc")


@pytest.mark.parametrize(("parameter", "cure"), [(131060, ""), (131228, "--assume event=>=1mm")])
def test_ecmwf_s_chances_in_edition_1(fastuq, parameter, cure):
    written(Path("f.grib"), rewritten(from_ecmwf(80, parameter, 1), **START))
    observe("tp", 2, "mm", hours=48)
    line = "verify f.grib --obs obs.nc --obs-assume window=24h -o v.nc"
    assert not cure or "do not state their events" in fastuq.error(line)
    fastuq(f"{line} {cure}")
    np.testing.assert_allclose(xr.load_dataset("v.nc").brier, 0.2**2, rtol=1e-6)


def test_chances_are_not_added_up(fastuq):
    chances = [total(p, 9, steps, **limits(1, 0, 1)) for p, steps in ((80, "0-6"), (90, "6-12"))]
    written(Path("f.grib"), *chances)
    observe("tp", 2, "kg m-2")
    line = "verify f.grib --obs obs.nc --obs-assume window=12h --window 12h"
    assert "probabilit" in fastuq.error(line)


def test_percentiles_need_no_flags(fastuq):
    kind = {"productDefinitionTemplateNumber": 6, "step": 12, **START}
    for value, percent in ((1, 25), (6, 75)):
        written(Path(f"p{percent}.grib"), message(value, **kind, percentileValue=percent))
    observe("t", 3, "K")
    fastuq("score p*.grib --obs obs.nc -o s.nc")
    np.testing.assert_allclose(xr.load_dataset("s.nc").score, 0.25 * 2 + 0.25 * 3)
    assert "quantile" in fastuq.error("score p25.grib --obs p75.grib -o t.nc")


ROTATED = {"sample": "rotated_ll_sfc_grib2", "grid": GRID, "paramId": 165}
UNLIKE = {
    "ensemble spread": [{"sample": FIRST_EDITION, "dataType": kind} for kind in ("em", "es")],
    "uvRelativeToGrid": [ROTATED | {"uvRelativeToGrid": frame} for frame in (1, 0)],
    "cloudTop": [{"typeOfLevel": "surface"}, {"centre": 7, "typeOfFirstFixedSurface": 3}],
}


@pytest.mark.parametrize("cause", UNLIKE)
def test_unlike_fields_are_neither_joined_nor_paired(fastuq, cause):
    for name, keys in zip(("a.grib", "b.grib"), UNLIKE[cause], strict=True):
        written(Path(name), message(**keys))
    if cause == "cloudTop":
        assert list(open_forecast("?.grib")) == ["t_surface", "t_cloudTop"]
    else:
        with pytest.raises(ValueError, match=cause):
            open_forecast("?.grib")
    assert cause in fastuq.error("verify a.grib --obs b.grib")


@pytest.mark.parametrize("with_analyses", [False, True])
def test_era5_s_hourly_totals_make_a_day_across_its_runs(fastuq, with_analyses):
    """Hour h of 1 January gets h mm. The hours come from three runs, as the CDS delivers them."""
    messages = []
    for hour in range(1, 25):
        date, time = [(20231231, 1800), (20240101, 600), (20240101, 1800)][(hour + 5) // 12]
        step = (hour + 5) % 12 + 1
        run = {"dataDate": date, "dataTime": time, "timeRangeIndicator": 4, "P1": step - 1}
        rain = {"marsClass": "ea", "dataType": "fc", "paramId": 228, **run, "P2": step}
        messages.append(message(hour / 1000, FIRST_EDITION, **rain))
        if with_analyses:
            stamp = {"dataDate": 20240101 + hour // 24, "dataTime": hour % 24 * 100}
            messages.append(message(280, FIRST_EDITION, marsClass="ea", paramId=167, **stamp))
    written(Path("era5.grib"), *messages)
    forecast = {"paramId": 228, "dataType": "pf", "step": 24, **START}
    members = [message(0.301, FIRST_EDITION, **forecast, number=n) for n in (1, 2)]
    written(Path("f.grib"), *members)
    fastuq("score f.grib --obs era5.grib --window 24h -o s.nc")
    np.testing.assert_allclose(xr.load_dataset("s.nc").score, 0.001, atol=1e-6)
    if with_analyses:
        warm = forecast | {"paramId": 167}
        written(Path("t.grib"), *(message(282, FIRST_EDITION, **warm, number=n) for n in (1, 2)))
        fastuq("score t.grib --obs era5.grib -o t.nc")
        np.testing.assert_allclose(xr.load_dataset("t.nc").score, 2)


def test_mrms_s_hours_add_up_where_a_radar_sees(fastuq):
    radar = {"centre": 161, "discipline": 209, "parameterCategory": 6, "parameterNumber": 37}
    for hour in range(7, 13):
        values = [-3 if hour == 9 else 1, *[1] * 11]
        written(
            Path(f"mrms{hour}"), message(values, **radar, dataDate=20240101, dataTime=100 * hour)
        )
    written(Path("f.grib"), *(total(8, 11, number=n) for n in (1, 2)))
    fastuq("score f.grib --obs mrms* --window 6h --convert-units -o s.nc")
    np.testing.assert_allclose(xr.load_dataset("s.nc").score.values.ravel(), [np.nan, *[2] * 11])


@pytest.mark.filterwarnings("ignore:.*leave out")
def test_a_run_of_a_reanalysis_goes_on_in_the_next_file(fastuq):
    def hourly(date, hour, steps):
        return [rain(step - 1, step, step, dataDate=date, dataTime=100 * hour) for step in steps]

    whole = range(1, 13)
    written(Path("o12.grib"), *hourly(20231231, 6, whole), *hourly(20231231, 18, whole[:5]))
    written(Path("o01.grib"), *hourly(20231231, 18, whole[5:]), *hourly(20240101, 6, whole[:3]))
    totals = [rain(0, 12, 80, dataDate=20231231, dataTime=1500, number=n) for n in range(2)]
    written(Path("f.grib"), *totals)
    fastuq("score f.grib --obs o*.grib --window 12h -o s.nc")
    np.testing.assert_allclose(xr.load_dataset("s.nc").score, 80 - sum(whole))
    assert open_forecast("o*.grib").valid_time.notnull().all()
