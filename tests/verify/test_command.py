"""`fastuq verify` on files, and its reports."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from tests.verify import made
from tests.verify.made import assert_same, mean

MODELS = "--model a=a.nc --model b=b.zarr --obs o.nc"
FORMAT_1, FORMAT_2 = (Path(__file__).parent / f"format{number}" for number in (1, 2))


@pytest.fixture
def crps(fastuq):
    """Writes two models and the observations, and gives the models' fields of scores."""
    models, obs = made.archive()
    models["a"].to_netcdf("a.nc")
    models["b"].rename(member="number", lat="latitude").rename("2t").to_zarr(
        "b.zarr", consolidated=False
    )
    obs.to_netcdf("o.nc")
    return {name: made.crps(x, made.observed(obs, x)) for name, x in models.items()}


def report(path):
    return xr.load_dataset(path, decode_timedelta=True)


def test_regions_seasons_and_skill_in_little_memory(fastuq, crps):
    regions = "--region all --region west:latitude=-30:30,lon=-120:-60,0"
    summary = fastuq(
        f"verify {MODELS} {regions} --by time.season --reference a --memory 400kB -o r.nc"
    )
    inside = (abs(crps["a"].lat) <= 30) & crps["a"].lon.isin([240, 300, 0])
    a, b = (mean(field.where(inside & (field.time.dt.season == "MAM"))) for field in crps.values())
    found = report("r.nc").sel(model="b", region="west", season="MAM")
    assert_same(found.crps, b)
    assert_same(found.crps_skill, 1 - b / a)
    labels = {"model": "b", "region": "west", "season": "MAM", "step": "24h"}
    (row,) = (row for row in summary["results"] if labels.items() <= row.items())
    assert row["crps"] == pytest.approx(float(b[0]))


def test_it_prints_a_table_and_writes_csv(fastuq, crps):
    code, out, _ = fastuq.raw(f"verify {MODELS} --metric crps,rank --reference a -o r.csv")
    paired, period, header, _, *lines = out.splitlines()
    assert code == 0
    assert paired == "paired t2m or 2t with t2m of o.nc, in K"
    assert period == "2020-01-01 to 2020-08-18, 24 dates"
    assert header == "Ensembles are scored as if with endless members (fair)."
    assert lines[0].split() == ["step", "model", "crps", "crps_skill", "members", "count"]
    assert lines[2].split()[:3] == ["24h", "b", f"{float(mean(crps['b'])[0]):#.4g}"]
    rows = pd.read_csv("r.csv")
    np.testing.assert_allclose(rows.crps[rows.model == "a"], mean(crps["a"]))
    np.testing.assert_allclose(rows.filter(like="rank_").sum(axis=1), 1)


def test_files_of_masks_weights_and_thresholds(fastuq, crps):
    field = crps["a"].isel(time=0, step=0, drop=True)
    xr.Dataset({"low": field < 0.3, "high": (field >= 0.3).astype("i1")}).to_netcdf("masks.nc")
    field.rename("w").drop_attrs().to_netcdf("field.nc")
    flags = "--regions masks.nc --weights field.nc --threshold 0 field.nc"
    fastuq(f"verify a.nc --obs o.nc {flags} -o r.nc")
    found = report("r.nc").sel(region="low")
    assert_same(
        found.crps, crps["a"].weighted(field.where(field < 0.3, 0)).mean(["time", "lat", "lon"])
    )
    assert found.threshold.values.tolist() == [">0 K", "w"]


def test_groups_from_a_file(fastuq, crps):
    field = crps["a"]
    (field.lon // 120).astype(int).drop_attrs().rename("zone_bin").to_netcdf("zones.nc")
    rows = fastuq("verify a.nc --obs o.nc --by zones.nc --over time,step,lat,lon")["results"]
    assert [row["zone_bin"] for row in rows] == [0, 1, 2]
    assert rows[1]["crps"] == pytest.approx(float(mean(field.sel(lon=[120, 180])).mean()))


def test_info_shows_a_reports_results_and_not_its_sums(fastuq, crps):
    fastuq(f"verify {MODELS} --metric bias -o r.nc")
    (about,) = fastuq("info r.nc")["datasets"]
    assert list(about["variables"]) == ["bias", "members", "count"]


def test_merged_files_equal_one_run(fastuq, crps):
    line = f"verify {MODELS} --metric crps,rmse,crps_parts --region north:lat=0:90"
    line += " --by time.season --reference a"
    fastuq(f"{line} -o whole.nc")
    for number, months in enumerate(["2020-01:2020-02", "2020-03", "2020-04:"]):
        fastuq(f"{line} --select time={months} -o part{number}.nc")
    fastuq("verify --merge part2.nc part[01].nc -o merged.nc")
    xr.testing.assert_allclose(report("merged.nc"), report("whole.nc"), rtol=1e-12, atol=1e-13)
    assert "2020-03-01" in fastuq.error("verify --merge whole.nc part1.nc")
    assert "twice" in fastuq.error("verify --merge part1.nc part1.nc")
    assert "no .nc report" in fastuq.error("verify --merge whole.nc o.nc")
    assert "--reference" in fastuq.error("verify --merge whole.nc --reference b")
    assert "--fair" in fastuq.error("verify --merge whole.nc --no-fair")


def test_what_intervals_and_predict_wrote(fastuq, crps):
    y = made.observed(xr.load_dataarray("o.nc"), crps["a"])
    fastuq("calibrate a.nc --obs o.nc --method split --alpha 0.2 -o c.nc")
    fastuq("intervals a.nc --calibration c.nc -o i.nc")
    fastuq("verify i.nc --obs o.nc -o r.nc")
    ends = report("i.nc")
    assert_same(report("r.nc").coverage, mean((ends.lower <= y) & (y <= ends.upper)))

    fastuq("fit a.nc --obs o.nc --select time=:2020-07 -o f.nc")
    fastuq("predict a.nc --fit f.nc --quantiles 0.5 -o p.nc")
    line = "verify --model raw=a.nc --model emos=p.nc --obs o.nc -o r.nc --overwrite"
    for flags in ("", "--var t2m=t2m_quantile", "--memory 300kB"):
        assert "'emos' comes from a fit on 2020-01-01 to" in fastuq.error(f"{line} {flags}")
    fastuq(f"{line} --select time=2020-08:")
    errors = (report("p.nc").t2m_mu - y).sel(time=slice("2020-08", None))
    assert_same(report("r.nc").bias.sel(model="emos"), mean(errors))


def test_on_a_cluster(fastuq, crps):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with distributed.LocalCluster(dashboard_address=None, **options) as cluster:
        fastuq(f"verify {MODELS} --scheduler {cluster.scheduler_address} --memory 200kB -o r.nc")
    assert_same(report("r.nc").crps.sel(model="b"), mean(crps["b"]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--region arctic:lat=80:90", "no lat matches 80:90"),
        ("--region lat=0:10", "NAME:COORDINATE=LABELS"),
        ("--region a: --region a:lat=0", "same name"),
        ("--region europe", "knows no region by name"),
        ("--regions europe", "--region a selection"),
        ("--weights cos", "--weights takes area"),
        ("--threshold warm", "a threshold is a file, or"),
        ("--by season", "write time.season"),
        ("--metric crsp", "unknown metric"),
        ("--metric brier", "--threshold"),
        ("--metric width", "for intervals"),
        ("--over height", "--over height"),
        ("--over time --reference a --memory 100kB", "--confidence none"),
        ("--confidence 0.9", "needs --reference"),
        ("-o r.zarr", ".nc, .html or .csv"),
        ("-o o.nc --overwrite", "input"),
    ],
)
def test_errors(fastuq, crps, flags, message):
    assert message in fastuq.error(f"verify {MODELS} {flags}")


def test_models_of_two_observed_variables_are_not_compared(fastuq, crps):
    obs = xr.load_dataarray("o.nc")
    xr.Dataset({"t2m": obs, "2t": obs + 1}).to_netcdf("two.nc")
    line = "verify --model a=a.nc --model b=b.zarr --obs two.nc"
    assert "t2m and 2t, which could each be the truth" in fastuq.error(line)
    fastuq(f"{line} --obs-var t2m -o r.nc")
    assert_same(report("r.nc").crps.sel(model="b"), mean(crps["b"]))


def test_one_name_for_two_models_is_refused(fastuq, crps):
    xr.load_dataset("a.nc", decode_timedelta=True).to_netcdf("c.nc")
    message = fastuq.error("verify --model x=a.nc --model x=c.nc --obs o.nc")
    assert "'x' itself holds the models a, c" in message


def test_format_1_opens_whole_and_plots(fastuq):
    """The fixtures are of the archive's first twelve starts. They are never made again."""
    stored = report(FORMAT_1 / "report.nc")
    fastuq(f"verify --merge {FORMAT_1 / 'report.nc'} -o again.nc")
    again = report("again.nc")
    for name in (name for name in stored.data_vars if not name.endswith(("_lower", "_upper"))):
        assert_same(again[name], stored[name])
    assert "format 1" in again.comparison
    for kind in ("scores", "scorecard", "reliability"):
        fastuq(f"plot {FORMAT_1 / 'report.nc'} --kind {kind} -o {kind}.png")
        assert Path(f"{kind}.png").exists()


def test_format_1_merges_where_its_sums_mean_the_same(fastuq, crps):
    line = f"verify {MODELS} --region north:lat=0:90 --reference a --select time=2020-04-30:"
    fastuq(f"{line} --metric crps,rmse,spread,crps_parts,rank,pit -o later.nc")
    fastuq(f"verify --merge {FORMAT_1 / 'without_brier.nc'} later.nc -o merged.nc")
    expected = mean(crps["b"].sel(lat=slice(0, 90)))
    assert_same(report("merged.nc").crps.sel(model="b", region="north"), expected)
    assert "members" not in report("merged.nc")

    fastuq(f"{line} --metric crps,rmse,spread,crps_parts,brier,rank,pit --threshold 0 -o brier.nc")
    fastuq(f"verify --merge {FORMAT_1 / 'report.nc'} -o again.nc")
    for old in (FORMAT_1 / "report.nc", "again.nc"):
        message = fastuq.error(f"verify --merge brier.nc {old}")
        assert "Brier score is not the fair one; verify its cases again" in message


def test_format_2_merges(fastuq, crps):
    line = f"verify {MODELS} --metric crps,brier --threshold 0 --reference a"
    fastuq(f"{line} -o whole.nc")
    fastuq(f"{line} --select time=2020-04-30: -o later.nc")
    fastuq(f"verify --merge {FORMAT_2 / 'report.nc'} later.nc -o merged.nc")
    xr.testing.assert_allclose(report("merged.nc"), report("whole.nc"), rtol=1e-12, atol=1e-13)
    with pytest.raises(ValueError, match="upgrade fastuq"):
        fq.merge_reports([report("later.nc").assign_attrs(fastuq_report_format=3)])
