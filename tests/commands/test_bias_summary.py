"""The mean epistemic part with and without the models' biases, in the summary of `decompose`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.commands import made
from tests.commands.interference import disk_fills, during_write


def expected(models, weights=None, equal=False):
    """The two means, over all pairs of members with xarray."""
    anomalies = [x - x.mean(["number", "time"]) for x in models]
    fields = [made.decomposition(each, weights)["epistemic"] for each in (models, anomalies)]
    areas = np.cos(np.deg2rad(models[0].lat)) ** (not equal)
    return [float(field.weighted(areas).mean()) for field in fields]


def figures(summary):
    (record,) = summary["biases"]
    return [record["with_bias"], record["without_bias"]]


@pytest.fixture
def models(fastuq):
    a = made.ensemble(1, days=30)
    b = (made.ensemble(2, days=30, members=3) + a.lat / 10).assign_attrs(a.attrs).rename("t2m")
    a.to_netcdf("a.nc"), b.sortby("lat").transpose("lon", ...).to_netcdf("b.nc")
    return [a, b]


@pytest.mark.parametrize("flags", ["", "--anomalies", "--mean-over time", "--resume"])
def test_a_small_archive_gives_exact_figures(fastuq, models, flags):
    summary = fastuq(f"decompose a.nc b.nc -o u.zarr {flags}")
    np.testing.assert_allclose(figures(summary), expected(models))
    assert summary["biases"][0]["share_sampled"] == 1


def test_the_line_and_the_options(fastuq, models):
    raw, centred = expected(models, [3, 1], equal=True)
    out = fastuq.raw("decompose a.nc b.nc --weights 3,1 --mean-weights none -o u.nc")[1]
    assert out.splitlines()[1] == (
        f"  mean epistemic: {raw:.3g} K with the models' biases, {centred:.3g} K without"
    )


def test_one_site(fastuq, models):
    summary = fastuq("decompose a.nc b.nc --select lat=40 lon=60 -o u.nc")
    site = [x.sel(lat=[40], lon=[60]) for x in models]
    np.testing.assert_allclose(figures(summary), expected(site))


def test_a_sample_is_gathered_from_many_regions_within_the_memory(fastuq):
    coords = {
        "model": [0, 1],
        "time": pd.date_range("2024-01-01", periods=12),
        "number": range(4),
        "lat": np.linspace(-85, 85, 60),
        "lon": np.arange(0.0, 360, 4),
    }
    rng = np.random.default_rng(0)
    x = xr.DataArray(rng.normal(size=[len(c) for c in coords.values()]), coords, name="t2m")
    x += x.model * (1 + x.lat**2 / 1000 + 2 * xr.DataArray(rng.normal(size=12), dims="time"))
    x.to_netcdf("f.nc", encoding={"t2m": {"chunksizes": (2, 1, 4, 30, 90), "zlib": True}})
    summary = fastuq("decompose f.nc --memory 4MB -o u.nc")
    assert summary["regions_done"] > 4
    assert 0.03 < summary["biases"][0]["share_sampled"] <= 4e6 / 16 / x.nbytes
    truth = expected([x.isel(model=m, drop=True) for m in (0, 1)])
    np.testing.assert_allclose(figures(summary), truth, rtol=0.05)


def test_no_figures_where_none_can_be_had(fastuq, models, monkeypatch):
    line = "decompose a.nc b.nc --threads 1"
    assert "biases" not in fastuq(f"{line} --select time=2024-01-02 -o one-start.nc")
    assert "biases" not in fastuq(f"{line} --memory 16kB -o no-room.nc")
    with monkeypatch.context() as patch:
        during_write(patch, "zarr", disk_fills)
        fastuq.error(f"{line} --memory 16kB -o u.zarr")
    assert "biases" not in fastuq(f"{line} -o u.zarr --resume")


def test_the_real_seasonal_forecasts(fastuq, data_dir):
    files = " ".join(f"{data_dir}/nmme/{name}.PRCP.nc" for name in ("CCSM4", "CanSIPSIC3"))
    summary = fastuq(f"decompose {files} --mean-weights none -o u.nc")
    np.testing.assert_allclose(figures(summary), [84.7, 13.1], atol=0.05)
