"""The steps before pairing, from producers' files to a score, in one command."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.commands.conftest import fastuq  # noqa: F401
from tests.formats.messages import rain, written
from tests.pairing.builders import bounded, same

GLOBE = {
    "Ni": 72,
    "Nj": 37,
    "latitudeOfFirstGridPointInDegrees": 90,
    "latitudeOfLastGridPointInDegrees": -90,
    "longitudeOfFirstGridPointInDegrees": 0,
    "longitudeOfLastGridPointInDegrees": 355,
    "iDirectionIncrementInDegrees": 5,
    "jDirectionIncrementInDegrees": 5,
}
# Each station, its position, and the row and column of its nearest grid point.
STATIONS = {
    "04030": (64.1, -21.9, 5, 68),
    "03772": (51.5, -0.5, 8, 0),
    "94768": (-33.9, 151.2, 25, 30),
}
RATE = np.arange(37 * 72).reshape(37, 72) / 512
ISSUED = {"dataDate": 20240101, "dataTime": 0}


def ensemble(path, ranges, rate, **keys):
    """Three equal members, in which the rain of hour h is `rate` times (h + 0.5)."""
    messages = (
        rain(first, last, rate * (last**2 - first**2) / 2, number=member, **ISSUED, **keys)
        for first, last in ranges
        for member in range(3)
    )
    written(path, *messages)


def test_a_global_grib_ensemble_against_a_table_of_station_totals(fastuq, tmp_path):  # noqa: F811
    ensemble(tmp_path / "ens.grib", [(0, 6), (0, 12), (0, 18)], RATE, grid=GLOBE, bitsPerValue=24)
    rows = [
        (f"2024-01-01 {end:02}:00", name, lat, lon, RATE[row, column] * 6 * (end - 3))
        for end in (18, 6, 12)
        for name, (lat, lon, row, column) in STATIONS.items()
    ]
    pd.DataFrame(rows, columns=["time", "station", "lat", "lon", "tp"]).to_csv(
        "obs.csv", index=False
    )
    line = "score ens.grib --obs obs.csv -o crps.nc"
    assert "--at-sites" in fastuq.error(line)
    code, _, said = fastuq.raw(f"{line} --at-sites --window 6h --quiet")
    assert (code, said) == (0, "")
    with xr.open_dataarray("crps.nc", decode_timedelta=True) as crps:
        assert sorted(crps.station.values) == sorted(STATIONS)
        assert crps.size == 9
        assert abs(crps.values).max() < 1e-3


@pytest.mark.parametrize(
    ("ranges", "window"), [([(0, 6), (0, 12)], 6), ([(0, 3), (0, 6), (6, 9), (6, 12)], 3)]
)
def test_grib_step_ranges_against_time_bounds(fastuq, tmp_path, ranges, window):  # noqa: F811
    ensemble(tmp_path / "ens.grib", ranges, 1.0)
    ends = np.arange(window, 13, window)
    obs = bounded(window * (ends - window / 2), np.stack([ends - window, ends], 1))
    obs.to_netcdf("obs.nc", encoding={"time": {"units": "hours since 2024-01-01"}})
    line = "score ens.grib --obs obs.nc -o crps.nc"
    assert f"--window {window}h" in fastuq.error(line)
    fastuq(f"{line} --window {window}h")
    with xr.open_dataarray("crps.nc", decode_timedelta=True) as crps:
        same(crps, 0)
