"""`fit --hindcast`: each case is predicted by a fit that has not seen its fold."""

import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq.postprocess import Emos
from tests.commands import made

DATES = pd.date_range("2021-01-01", periods=90, freq="12D")


@pytest.fixture
def history(fastuq):
    x, y = (f(days=90).assign_coords(time=DATES) for f in (made.ensemble, made.observations))
    y += x.mean("number") - 280
    x.to_netcdf("f.nc"), y.to_netcdf("o.nc")
    return x, y


@pytest.mark.parametrize(
    ("flag", "folds"),
    [("--cross-validate time.year", DATES.year), ("", pd.RangeIndex(90) // 18)],
)
def test_a_hindcast_equals_separate_fits(fastuq, history, flag, folds):
    x, y = history
    options = "--family normal --no-seasonal --memory 400kB"
    fastuq(f"fit f.nc --obs o.nc {options} {flag} --hindcast h.nc")
    expected = [
        Emos("normal", seasonal=False)
        .fit(fq.Samples(x[folds != fold]), y, dim="time")
        .predict(fq.Samples(x[folds == fold]))
        .mu
        for fold in folds.unique()
    ]
    made.assert_close(made.read("h.nc").t2m_mu, xr.concat(expected, "time"), 1e-5)


def test_a_hindcast_can_be_verified_and_calibrated_on(fastuq, history, tmp_path):
    summary = fastuq("fit f.nc --obs o.nc --cross-validate 3 --hindcast h.zarr -o fit.nc")
    assert (summary["output"], summary["hindcast"]["output"]) == ("fit.nc", "h.zarr")
    assert fastuq("verify h.zarr --obs o.nc")["results"]
    assert fastuq("calibrate h.zarr --obs o.nc -o cal.nc")["cases"] == 90
    assert not list(tmp_path.glob(".*"))
    fastuq("predict f.nc --fit fit.nc -o seen.nc")
    assert "has seen" in fastuq.error("calibrate seen.nc --obs o.nc -o c.nc")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--cross-validate -o fit.nc", "goes with --hindcast"),
        ("", "give -o FIT.nc"),
        ("--hindcast o.nc --overwrite", "would change the input"),
        ("--hindcast h.nc --cross-validate 1", "folds"),
        ("--hindcast h.nc --cross-validate year", "write time.year"),
        ("--hindcast h.nc --cross-validate 2 --select time=2021-01:2021-02", "fold"),
    ],
)
def test_refusals(fastuq, history, flags, cause, tmp_path):
    assert cause in fastuq.error(f"fit f.nc --obs o.nc {flags}")
    assert {path.name for path in tmp_path.iterdir()} == {"f.nc", "o.nc"}
