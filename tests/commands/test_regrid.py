"""--regrid puts every input of a command on the coarsest grid."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from tests.commands import made

DAYS = pd.date_range("2024-01-01", periods=60)


def field(seed, step, **others):
    centres = np.arange(step / 2, 8, step)
    coords = {"time": DAYS, **others, "lat": 40 + centres, "lon": centres}
    values = np.random.default_rng(seed).normal(280, 2, [len(c) for c in coords.values()])
    return xr.DataArray(values, coords, name="t2m", attrs={"units": "K"})


def box_means(fine):
    area = np.cos(np.radians(fine.lat)) * xr.ones_like(fine)
    blocks = {"lat": 2, "lon": 2}
    return ((fine * area).coarsen(blocks).sum() / area.coarsen(blocks).sum()).assign_attrs(
        units="K"
    )


@pytest.fixture
def grids(fastuq):
    held = {
        "f1": field(0, 1, number=range(4)),
        "f2": field(1, 2, number=range(5)),
        "o1": field(2, 1),
        "o2": field(3, 2),
    }
    for name, data in held.items():
        data.to_netcdf(f"{name}.nc")
    return held


@pytest.mark.parametrize(("forecast", "obs"), [("f1", "o2"), ("f2", "o1"), ("f2", "o2")])
def test_the_finer_side_is_averaged(fastuq, grids, forecast, obs):
    summary = fastuq(f"score {forecast}.nc --obs {obs}.nc --regrid -o s.nc --memory 300kB")
    x, y = (box_means(grids[n]) if n.endswith("1") else grids[n] for n in (forecast, obs))
    made.assert_close(made.read("s.nc").score, made.score(x, y))
    assert "regridded (mean)" in summary["paired"][0]["places"]


def test_a_selection_does_not_change_the_cells(fastuq, grids):
    fastuq("score f2.nc --obs o1.nc --regrid --select lat=41,47 -o s.nc")
    expected = made.score(grids["f2"], box_means(grids["o1"])).sel(lat=[41, 47])
    made.assert_close(made.read("s.nc").score, expected)


def test_models_on_two_grids_are_decomposed(fastuq, grids):
    fastuq("decompose f1.nc f2.nc --regrid -o u.nc")
    expected = made.decomposition([box_means(grids["f1"]), grids["f2"]])
    made.assert_close(made.read("u.nc").epistemic, expected["epistemic"])


@pytest.mark.parametrize("again", ["", "--regrid"])
def test_a_fit_remembers_its_grid(fastuq, grids, again):
    box_means(grids["f1"]).rename("t2m").to_netcdf("coarse.nc")
    part = "--select lat=41,47"
    fastuq(f"fit f1.nc --obs o2.nc --regrid {part} -o fit.nc")
    fastuq(f"predict f1.nc --fit fit.nc {again} {part} -o p.nc")
    fastuq(f"fit coarse.nc --obs o2.nc {part} -o plain.nc")
    fastuq(f"predict coarse.nc --fit plain.nc {part} -o expected.nc")
    made.assert_close(made.read("p.nc").t2m_mu, made.read("expected.nc").t2m_mu, 1e-6)


def test_an_update_regrids_the_observations_as_the_calibration_did(fastuq, grids):
    box_means(grids["o1"]).rename("t2m").to_netcdf("coarse.nc")
    for name, obs, flag in (("a", "o1.nc", "--regrid"), ("b", "coarse.nc", "")):
        past = f"--obs {obs} {flag} --select time=2024-01"
        fastuq(f"calibrate f2.nc {past} --method adaptive -o {name}.nc")
        line = f"intervals f2.nc --calibration {name}.nc --select time=2024-02 -o {name}i.nc"
        fastuq(line)
        fastuq(f"update {name}.nc --issued {name}i.nc --obs {obs}")
        fastuq(f"{line} --overwrite")
    made.assert_close(made.read("ai.nc").upper, made.read("bi.nc").upper)


def test_a_distribution_is_not_averaged(fastuq, grids):
    xr.Dataset({"mu": grids["o1"], "sigma": grids["o1"] / 100}).to_netcdf("normal.nc")
    assert "fit --regrid" in fastuq.error("score normal.nc --obs o2.nc --regrid -o s.nc")


def test_the_summary_says_when_finer_observations_are_sampled(fastuq, grids):
    grids["f1"].isel(lat=slice(0, 8, 2), lon=slice(0, 8, 2)).to_netcdf("thin.nc")
    assert "sampling" in fastuq("score thin.nc --obs o1.nc -o s.nc")["paired"][0]["places"]
    assert fastuq("score f1.nc --obs o1.nc -o t.nc")["paired"][0]["places"] is None


def test_a_fit_remembers_the_bounds_of_its_grid(fastuq, grids):
    obs = grids["o2"].to_dataset()
    obs.coords["lat_bnds"] = ("lat", "side"), obs.lat.values[:, None] + [-0.5, 1.5]
    obs.lat.attrs["bounds"] = "lat_bnds"
    obs.to_netcdf("uneven.nc")
    fq.regridded(grids["f1"], fq.open_forecast("uneven.nc")).to_netcdf("coarse.nc")
    for name, flag in (("f1", "--regrid"), ("coarse", "")):
        fastuq(f"fit {name}.nc --obs uneven.nc {flag} -o {name}.fit.nc")
        fastuq(f"predict {name}.nc --fit {name}.fit.nc -o {name}.p.nc")
    made.assert_close(made.read("f1.p.nc").t2m_mu, made.read("coarse.p.nc").t2m_mu, 1e-6)
