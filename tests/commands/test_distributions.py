"""Every forecast type reaches the commands: by --distribution, or by what its file states."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import fastuq as fq
from fastuq._scores.forecasts.stored import to_dataset
from tests.commands import made
from tests.commands.made import assert_close, read

SCORE = "score p.nc --obs o.nc -o s.nc --overwrite --memory 8kB"


@pytest.fixture
def parameters(pair):
    loc, scale = made.field(1), (abs(made.field(2) - 280) + 0.5).assign_attrs(units="K")
    xr.Dataset({"loc": loc, "scale": scale}).to_netcdf("p.nc")
    return loc, scale


def logistic_crps(loc, scale, y):
    z = (y - loc) / scale
    return scale * (z - 2 * xr.apply_ufunc(stats.logistic.logcdf, z) - 1)


def truncated_log_score(loc, scale, y):
    return -xr.apply_ufunc(stats.truncnorm.logpdf, y, (270 - loc) / scale, np.inf, loc, scale)


def test_distributions_by_name(fastuq, pair, parameters):
    fastuq(f"{SCORE} --distribution logistic loc scale")
    assert_close(read("s.nc").score, logistic_crps(*parameters, pair[1]), 1e-9)
    fastuq(f"{SCORE} --distribution Truncated_Normal loc scale lower=270 --rule log")
    assert_close(read("s.nc").score, truncated_log_score(*parameters, pair[1]), 1e-9)


@pytest.mark.parametrize("flags", ["", "--var t2m"])
def test_a_file_of_stored_parameters_needs_no_flags(fastuq, pair, parameters, flags):
    stored = to_dataset(fq.Truncated(fq.Normal(*parameters), lower=270), "t2m")
    stored.assign(t2m_members=pair[0]).to_netcdf("p.nc")
    assert fastuq(f"{SCORE} --rule log {flags}")["variables"] == ["score"]
    assert_close(read("s.nc").score, truncated_log_score(*parameters, pair[1]), 1e-9)


@pytest.mark.parametrize(("dim", "whole"), [("quantile", 1), ("percentile", 100)])
def test_quantiles_need_no_flags(fastuq, pair, dim, whole):
    levels = xr.DataArray([0.1, 0.5, 0.7], dims=dim)
    values = (made.field(1) + 4 * levels).assign_coords({dim: whole * levels.values})
    values.rename("t2m").to_netcdf("p.nc")
    gap = pair[1] - values
    widths = xr.DataArray([0.3, 0.3, 0.4], dims=dim)
    assert fastuq(SCORE)["warnings"] == []
    assert_close(read("s.nc").score, 2 * (widths * gap * (levels - (gap < 0))).sum(dim))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("gamma loc scale", "logistic censored-"),
        ("censored loc scale", "logistic"),
        ("logistic loc", "MU SCALE"),
        ("logistic loc spread", "spread --distribution"),
        ("logistic loc scale lower=0", "MU SCALE"),
        ("logistic loc scale dim=lat", "no dim="),
        ("censored-normal loc scale", "lower=X upper=X"),
        ("censored-normal loc scale lower=low", "not a number"),
        ("censored-normal loc scale lower=2 upper=1", "below"),
        ("normal-mixture loc scale", "dim=DIM"),
        ("normal-mixture loc scale dim=net", "net lat"),
        ("normal loc scale --mu loc --sigma scale", "give one"),
    ],
)
def test_a_wrong_distribution_is_refused(fastuq, parameters, flags, words):
    message = fastuq.error(f"{SCORE} --distribution {flags}")
    assert all(word in message for word in words.split()), message


def test_a_bounded_distribution_has_no_anomalies(fastuq, parameters):
    line = (
        "decompose --model a=p.nc --model b=p.nc --distribution censored-normal loc scale lower=0"
    )
    assert "cannot shift" in fastuq.error(f"{line} --anomalies -o u.nc")


def test_info_describes_a_calibration(fastuq, pair):
    fastuq("calibrate f.nc --obs o.nc --alpha 0.25 --pool lon -o c.nc")
    said = " ".join(fastuq.raw("info c.nc")[1].split())
    for words in ("method split", "level 75 %", "period 2024-01-01 to 2024-01-08", "along lon"):
        assert words in said
    about = fastuq("info c.nc f.nc")
    assert sorted(each["files"] for each in about["datasets"]) == [["f.nc"]]
    (model,) = about["models"]
    assert (model["file"], model["options"]["alpha"]) == ("c.nc", 0.25)
