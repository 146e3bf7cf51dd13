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
        ("band.nc forecast.nc --obs obs.nc --select lat=50.2 lon=90", "plume"),
        ("forecast.nc --kind plume --select lat=50.2 lon=90", "plume"),
        ("forecast.nc --obs obs.nc", "rank"),
        ("forecast.nc --obs obs.nc --kind pit", "pit"),
        ("forecast.nc --obs obs.nc --kind spread-skill", "spread-skill"),
        ("forecast.nc --obs obs.nc --kind retention", "retention"),
    ],
)
def test_plot_draws_what_suits(fastuq, arguments, kind):
    assert fastuq(f"plot {arguments} -o p.png")["kind"] == kind
    assert plt.imread("p.png")[..., :3].std() > 0.05


@pytest.fixture
def drawn(monkeypatch):
    """The figures that the commands save."""
    figures, close = [], plt.close
    monkeypatch.setattr(plt, "close", lambda figure: figures.append(figure) or close(figure))
    return figures


def test_a_score_has_a_line_for_each_model(fastuq, drawn):
    models = "--model one=forecast.nc --model two=forecast.nc"
    fastuq(f"score {models} --obs obs.nc --mean-over lat lon -o s.nc")
    fastuq("plot s.nc --title $5_and_$6 -o p.png")
    lines, expected = drawn[0].axes[0].lines, xr.load_dataarray("s.nc")
    assert [line.get_label() for line in lines] == ["one", "two"]
    np.testing.assert_allclose(lines[1].get_ydata(), expected.sel(model="two"))


def test_little_memory_gives_the_same_map_and_thins_a_sorted_curve(fastuq, drawn):
    fastuq("plot band.nc --obs obs.nc --memory 20kB -o p.png")
    np.testing.assert_array_equal(drawn[0].axes[0].collections[0].get_array(), 1)
    summary = fastuq("plot forecast.nc --obs obs.nc --kind retention --memory 40kB -o q.png")
    assert "evenly spaced cases among 240" in summary["warnings"][0]


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        ("", "scorecard"),
        ("--var rmse", "scores"),
        ("--kind reliability", "reliability"),
        ("--kind rank", "rank"),
    ],
)
def test_plot_draws_reports(fastuq, flags, kind):
    models = "--model one=forecast.nc --model two=forecast.nc --reference one"
    metrics = "--metric crps,rmse,brier,rank --threshold 280"
    fastuq(f"verify {models} --obs obs.nc {metrics} --region all --region one:lon=90 -o r.nc")
    assert fastuq(f"plot r.nc {flags} -o p.png")["kind"] == kind


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("obs.nc --kind width -o p.png", "no intervals"),
        ("band.nc -o p.html", "needs a .nc report"),
        ("band.nc -o p.xyz", ".png"),
        ("band.nc -o obs.nc", "--overwrite"),
        ("band.nc -o band.nc --overwrite", "input"),
    ],
)
def test_plot_errors(fastuq, tmp_path, arguments, message):
    assert message in fastuq(f"plot {arguments}")
    assert len(list(tmp_path.iterdir())) == 4


VERIFY = "verify --model a=forecast.nc --model b=forecast.nc --obs obs.nc --overwrite -o r.nc"
MANY_REGIONS = " ".join(f"--region r{number}:" for number in range(17))


@pytest.mark.parametrize(
    ("before", "arguments", "message", "cure", "kind"),
    [
        ("", "two.nc", "--var must be one of t, u", "two.nc --var t", "uncertainty"),
        ("", "band.nc --kind coverage", "add --obs", "band.nc --obs obs.nc", "coverage"),
        ("", "band.nc --kind width --obs obs.nc", "leave out --obs", "band.nc", "width"),
        ("", "band.nc --kind plume", "--select", "band.nc --select lat=50.2 lon=90", "plume"),
        ("", "bare.nc --obs obs.nc", "add --alpha", "bare.nc --obs obs.nc --alpha 0.1", "coverage"),
        (VERIFY, "r.nc --obs obs.nc", "leave out --obs", "r.nc", "scores"),
        (VERIFY, "r.nc --kind width", "leave it out", "r.nc", "scores"),
        (
            f"{VERIFY} --metric rank {MANY_REGIONS}",
            "r.nc",
            "--select",
            "r.nc --select region=r1",
            "rank",
        ),
    ],
)
def test_each_cure_works(fastuq, before, arguments, message, cure, kind):
    xr.load_dataset("band.nc").drop_attrs(deep=False).to_netcdf("bare.nc")
    if before:
        fastuq(before)
    assert message in fastuq(f"plot {arguments} -o p.png")
    assert fastuq(f"plot {cure} -o p.png")["kind"] == kind


def test_the_cures_for_a_scorecard_and_a_page(fastuq):
    fastuq(VERIFY)
    assert "verify with --reference" in fastuq("plot r.nc --kind scorecard -o p.png")
    fastuq(f"{VERIFY} --reference a")
    assert fastuq("plot r.nc --kind scorecard -o p.png")["kind"] == "scorecard"
    assert "leave out --kind" in fastuq("plot r.nc --kind scorecard -o p.html")
    assert fastuq("plot r.nc -o p.html")["kind"] == "page"


def test_limits_set_the_colour_scale(fastuq, drawn):
    fastuq("plot obs.nc --limits 200 300 -o p.png")
    assert drawn[0].axes[0].collections[0].get_clim() == (200, 300)


def test_demo(fastuq, tmp_path):
    summary = fastuq("demo")
    assert summary["raw_coverage"] < 0.8
    assert summary["crps"] < summary["raw_crps"]
    assert summary["coverage"] == pytest.approx(61 / 67, abs=0.01)  # Ranks 3 and 64 of 66.
    folder = tmp_path / "fastuq-demo"
    result, intervals, obs = (
        xr.load_dataset(folder / f"{name}.nc")
        for name in ("uncertainty", "intervals", "observations")
    )
    assert "Synthetic" in result.title
    np.testing.assert_allclose(result.total, result.aleatoric + result.epistemic, rtol=1e-5)
    inside = (intervals.lower <= obs.t2m) & (obs.t2m <= intervals.upper)
    inside = inside.weighted(np.cos(np.deg2rad(obs.latitude)))
    assert float(inside.mean()) == pytest.approx(summary["coverage"], abs=1e-6)
    assert plt.imread(folder / "demo.png").shape[1] > 1000

    (folder / "demo.png").write_text("mine")
    assert "demo.png exists" in fastuq("demo")
    assert (folder / "demo.png").read_text() == "mine"
