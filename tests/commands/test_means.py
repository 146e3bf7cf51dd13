"""What --mean-over says about the cases behind each mean."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from tests.commands import made
from tests.commands.interference import disk_fills, during_write
from tests.commands.made import assert_close, read

LINE = "score --model a=a.nc --model b=b.nc --obs o.nc --mean-over time lat lon --threads 1"


def save_models(x, first, second):
    x.isel(time=first).to_netcdf("a.nc"), x.isel(time=second).to_netcdf("b.nc")


def area_mean(field):
    return field.weighted(np.cos(np.deg2rad(field.lat))).mean(["time", "lat", "lon"])


@pytest.mark.parametrize(
    ("first", "second", "common", "unshared"),
    [(slice(8), slice(4), slice(4), 96), (slice(6), slice(2, 8), slice(2, 6), 96)],
)
@pytest.mark.parametrize("memory", ["6kB", "1GB"])
def test_models_are_averaged_on_common_cases(fastuq, pair, first, second, common, unshared, memory):
    save_models(pair[0], first, second)
    summary = fastuq(f"{LINE} --memory {memory} -o m.nc")
    found = xr.load_dataarray("m.nc")
    np.testing.assert_allclose(found, [area_mean(made.score(*pair).isel(time=common))] * 2)
    assert list(found["count"]) == [96, 96]
    assert found.mean_cases == "those common to every model"
    assert (summary["points"], summary["undefined"], summary["unshared"]) == (384, 96, unshared)
    assert not any("cases differ" in warning for warning in summary["warnings"])


@pytest.mark.parametrize("labels", [["a", "b"], [1, 2]])
def test_forecasts_that_share_their_observations_are_models_by_any_name(fastuq, labels):
    x, y = made.ensemble(centre=labels), made.observations(centre=labels)
    x[:3, :, 1] = np.nan
    x.to_netcdf("f.nc"), y.to_netcdf("own.nc"), y.isel(centre=0, drop=True).to_netcdf("one.nc")
    fastuq("score f.nc --obs one.nc --mean-over time lat lon -o one-mean.nc")
    expected = made.score(x, y.isel(centre=0, drop=True))[3:]
    assert_close(read("one-mean.nc").score, area_mean(expected))
    fastuq("score f.nc --obs own.nc --mean-over time lat lon -o own-mean.nc")
    assert_close(read("own-mean.nc").score, area_mean(made.score(x, y)))


def test_cases_that_all_models_lack_are_just_left_out(fastuq, pair):
    save_models(pair[0], slice(8), slice(8))
    pair[1].where(pair[1] > 279).to_netcdf("o.nc")
    assert fastuq(f"{LINE} --memory 6kB -o m.zarr")["warnings"] == []
    assert list(read("m.zarr").score["count"]) == [(pair[1] > 279).sum()] * 2


def test_a_resumed_run_knows_the_cases_of_the_first(fastuq, pair, monkeypatch):
    save_models(pair[0], slice(4), slice(8))
    with monkeypatch.context() as patch:
        during_write(patch, "zarr", disk_fills)
        fastuq.error(f"{LINE} --memory 6kB -o m.zarr")
    summary = fastuq(f"{LINE} -o m.zarr --resume")
    assert summary["regions_skipped"] > 0
    assert summary["unshared"] == 96
    np.testing.assert_allclose(read("m.zarr").score, [area_mean(made.score(*pair)[:4])] * 2)


def test_few_means_are_printed(fastuq, pair):
    expected = made.score(*pair).mean(["time", "lon"])
    line = "score f.nc --obs o.nc -o m.nc --overwrite --memory 6kB --mean-over"
    lines = fastuq.raw(f"{line} time lon")[1].splitlines()
    assert lines[2] == f"  score, lat 40: {expected[1].item():.6g} K (mean of 48)"
    means = fastuq(f"{line} time lon")["means"]
    assert [(mean["at"], mean["count"]) for mean in means[:1]] == [({"lat": "60"}, 48)]
    np.testing.assert_allclose([mean["mean"] for mean in means], expected)
    assert "means" not in fastuq(f"{line} lon --rule crps,energy")


def test_each_field_has_its_own_count(fastuq):
    x = made.ensemble(model=[0, 1])
    x[:3, :, 1] = np.nan
    x.to_netcdf("f.nc")
    fastuq("decompose f.nc --mean-over time -o u.nc")
    found = read("u.nc")
    assert list(found.data_vars) == ["total", "aleatoric", "epistemic"]
    assert (found.aleatoric_count == 8).all()
    assert (found.epistemic_count == 5).all()


def format_1_means(fastuq, weights):
    """An unfinished store of means as format 1 first had it: no counts, and no gaps in markers."""
    fastuq("score f.nc --obs o.nc --mean-over lat lon -o m.zarr")
    root = dict(zarr.open_group("m.zarr").attrs)
    root |= {"fastuq_status": "unfinished", "fastuq_regions": '[{"time": 4, "lat": 4, "lon": 6}]'}
    means = xr.DataArray(np.full(8, -1.0), {"time": made.observations().time})
    store = xr.Dataset({"score": means.assign_attrs(mean_weights=weights)}, attrs=root)
    store.to_zarr("m.zarr", mode="w", encoding={"score": {"chunks": (4,)}}, consolidated=False)
    marker = {"points": 96, "undefined": 0, "missing": {}, "invalid": {}, "too_few": 0}
    Path("m.zarr/.fastuq-progress").mkdir()
    Path("m.zarr/.fastuq-progress/0.0.json").write_text(json.dumps(marker | {"overflow": False}))


@pytest.mark.parametrize(("weights", "kept"), [("cosine of latitude", 4), ("equal", 0)])
def test_old_means_resume_unless_they_were_weighed_otherwise(fastuq, pair, weights, kept):
    format_1_means(fastuq, weights)
    summary = fastuq("score f.nc --obs o.nc --mean-over lat lon -o m.zarr --resume")
    assert len(summary["warnings"]) == (0 if kept else 1)
    found = xr.open_zarr("m.zarr", consolidated=False).score
    expected = made.score(*pair).weighted(np.cos(np.deg2rad(pair[0].lat))).mean(["lat", "lon"])
    assert (found[:kept] == -1).all()
    assert_close(found[kept:], expected[kept:])


def test_a_table_of_means_has_every_count(fastuq, pair):
    line = "score f.nc --obs o.nc --mean-over time lat lon --rule gaussian,crps --gamma 1 2.5"
    fastuq(f"{line} -o m.csv")
    (row,) = pd.read_csv("m.csv").to_dict("records")
    assert row["gaussian_score_count_2.5"] == row["crps_score_count"] == 192
    assert row["gaussian_score_1"] > row["gaussian_score_2.5"]
