"""`fastuq info`, `plot` and `demo`."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

from fastuq._cli import main
from tests.reading.producers import ensemble


@pytest.fixture
def fastuq(capsys, tmp_path, monkeypatch):
    """Run a command in a folder of small files; gives its summary, or its error line."""
    monkeypatch.chdir(tmp_path)
    members = ensemble(times=20)
    obs = ensemble(1, 20, seed=1).isel(member=0, drop=True)
    parts = ("total", "aleatoric", "epistemic")
    members.to_netcdf("forecast.nc")
    obs.to_netcdf("obs.nc")
    xr.Dataset({"lower": obs - 1, "upper": obs + 1}, attrs={"alpha": 0.1}).to_netcdf("band.nc")
    xr.Dataset({f"{v}_{part}": obs for v in ("t", "u") for part in parts}).to_netcdf("two.nc")

    def run(line):
        code = main([*line.split(), "--json"])
        out, err = capsys.readouterr()
        return err if code else json.loads(out)

    return run


def test_info_without_files(fastuq):
    summary = fastuq("info")
    assert summary["isa"] in summary["supported_isas"]
    assert summary["threads"] >= 1
    assert summary["datasets"] == []


def test_info_describes_a_file(fastuq, capsys):
    (found,) = fastuq("info forecast.nc")["datasets"]
    assert found["variables"]["t2m"]["sizes"] == {"time": 20, "member": 4, "lat": 3, "lon": 4}
    assert found["coordinates"]["time"]["range"] == ["2024-01-01", "2024-01-20"]
    assert main(["info", "forecast.nc"]) == 0
    assert "4 members along member" in capsys.readouterr().out


def test_info_shows_unrelated_files_one_by_one(fastuq):
    assert len(fastuq("info forecast.nc obs.nc")["datasets"]) == 2


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ("two.nc --var u", "uncertainty"),
        ("two.nc --var u_total --log", "map"),
        ("band.nc", "width"),
        ("band.nc --obs obs.nc", "coverage"),
        ("band.nc --obs obs.nc --select lat=50.2 lon=90", "plume"),
        ("forecast.nc --obs obs.nc", "rank"),
        ("forecast.nc --obs obs.nc --kind pit", "pit"),
        ("forecast.nc --obs obs.nc --kind spread-skill", "spread-skill"),
        ("forecast.nc --obs obs.nc --kind retention", "retention"),
    ],
)
def test_plot_draws_what_suits(fastuq, arguments, kind):
    assert fastuq(f"plot {arguments} -o p.png")["kind"] == kind
    assert plt.imread("p.png")[..., :3].std() > 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("two.nc -o p.png", "--var must be one of t, u"),
        ("band.nc --kind coverage -o p.png", "--obs"),
        ("obs.nc --kind width -o p.png", "no intervals"),
        ("band.nc --kind plume -o p.png", "--select"),
        ("band.nc -o p.xyz", ".png"),
        ("band.nc -o obs.nc", "--overwrite"),
        ("band.nc -o band.nc --overwrite", "input"),
    ],
)
def test_plot_errors(fastuq, tmp_path, arguments, message):
    assert message in fastuq(f"plot {arguments}")
    assert len(list(tmp_path.iterdir())) == 4


def test_demo(fastuq, tmp_path):
    summary = fastuq("demo")
    assert summary["raw_coverage"] < 0.8
    assert summary["coverage"] == pytest.approx(0.9, abs=0.01)
    folder = tmp_path / "fastuq-demo"
    result, intervals, obs = (
        xr.load_dataset(folder / f"{name}.nc")
        for name in ("uncertainty", "intervals", "observations")
    )
    assert "Synthetic" in result.title
    np.testing.assert_allclose(result.total, result.aleatoric + result.epistemic, rtol=1e-5)
    inside = (intervals.lower <= obs.t2m) & (obs.t2m <= intervals.upper)
    assert float(inside.mean()) == pytest.approx(summary["coverage"], abs=1e-6)
    assert plt.imread(folder / "demo.png").shape[1] > 1000

    (folder / "demo.png").write_text("mine")
    assert "demo.png exists" in fastuq("demo")
    assert (folder / "demo.png").read_text() == "mine"
