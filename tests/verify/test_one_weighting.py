"""Every mean weighs points alike: by area on a grid, equally at stations, and equally if asked."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq import diagnostics
from fastuq._cli import main
from tests.commands import made

LON = np.arange(0, 361, 90.0)
ONCE = xr.DataArray([0.5, 1, 1, 1, 0.5], dims="lon")
LAT = xr.DataArray([-60.0, -20, 20, 60], dims="lat")
PLACES = {
    "globe": ({"lat": LAT - 10, "lon": LON[:-1]}, np.cos(np.deg2rad(LAT - 10))),
    "one circle": ({"lat": 50.0, "lon": LON}, ONCE),
    "stations": ({"lat": ("site", [0.0, 50, 80]), "lon": ("site", [3.0, 9, 1])}, xr.DataArray(1)),
}


@pytest.mark.parametrize("equal", [False, True])
@pytest.mark.parametrize("places", PLACES)
def test_all_means_agree(places, equal, tmp_path, monkeypatch):
    coords, areas = PLACES[places]
    labels = xr.Dataset(coords={"time": pd.date_range("2024-01-01", periods=6), **coords})
    rng, shape = np.random.default_rng(0), tuple(labels.sizes.values())
    y = xr.DataArray(rng.normal(size=shape), labels.coords, tuple(labels.sizes), "t2m")
    x = xr.DataArray(rng.normal(size=(*shape, 4)), labels.coords, (*y.dims, "number"), "t2m")
    forecast, band, score = fq.Samples(x), (x.min("number"), x.max("number")), made.score(x, y)
    asked, flags = ({"weights": None}, ["--mean-weights", "none"]) if equal else ({}, [])

    def check(found, field):
        expected = field.weighted(xr.DataArray(1) if equal else areas).mean()
        np.testing.assert_allclose(found, expected, rtol=1e-10)

    skill = fq.conformal.evaluate(band, y, alpha=0.4, **asked)
    check(skill.coverage, (band[0] <= y) & (y <= band[1]))
    check(diagnostics.rank_histogram(forecast, y, **asked)[0], y < band[0])
    check(diagnostics.pit_histogram(forecast, y, bins=5, **asked)[-1], y > band[1])
    check(diagnostics.spread_skill(forecast, y, **asked).rmse ** 2, (x.mean("number") - y) ** 2)
    check(diagnostics.retention_curve(score, abs(y), **asked).random[0], score)
    report = fq.verify(forecast, y, "crps", **asked)
    check(report.crps, score)
    monkeypatch.chdir(tmp_path)
    x.to_netcdf("f.nc"), y.to_netcdf("o.nc")
    line = ["score", "f.nc", "--obs", "o.nc", "-o", "m.nc", "--mean-over", *y.dims, *flags]
    assert main(line) == 0
    written = xr.load_dataarray("m.nc")
    check(written, score)
    assert skill.coverage.mean_weights == written.mean_weights
