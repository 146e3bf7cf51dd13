"""Scores of whole fields, and rules weighted by fields of thresholds, against plain loops."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from tests.verify import made
from tests.verify.made import assert_same, mean

REGIONS = {"globe": {}, "north": {"lat": slice(0, 90)}}
KERNELS = {
    "energy": lambda a, b, w: np.sqrt(w @ (a - b) ** 2),
    "gaussian": lambda a, b, w: 1 - np.exp(-(w @ (a - b) ** 2) / 1.5**2),
    "variogram": lambda a, b, w: (
        w @ (abs(a - a[:, None]) ** 0.5 - abs(b - b[:, None]) ** 0.5) ** 2 @ w
    ),
}
RULES = ["energy", fq.GaussianKernel(1.5), "variogram"]


@pytest.fixture(scope="module")
def archive():
    models, obs = made.archive(starts=12, members=(4, 3))
    return models, obs.where((obs.lon > 0) | (obs.time.dt.month > 1))


def field_scores(kernel, x, y):
    """The mean fair score by lead time, in which each field weighs as its observed area does."""
    means = []
    for lead in range(2):
        scores, areas = [], []
        for members, field in zip(x[:, lead], y[:, lead], strict=True):
            seen = field.notnull().values
            weights = np.cos(np.deg2rad(field.lat)).broadcast_like(field).values[seen]
            draws, shares = members.values[:, seen], weights / weights.sum()
            errors = [kernel(draw, field.values[seen], shares) for draw in draws]
            pairs = [kernel(*pair, shares) for pair in itertools.combinations(draws, 2)]
            scores.append(np.mean(errors) - np.mean(pairs or [0]) / 2)
            areas.append(weights.sum())
        means.append(np.average(scores, weights=areas))
    return np.array(means)


def test_each_region_is_one_vector_with_its_area_weights(archive):
    models, obs = archive
    forecasts = {"a": fq.Samples(models["a"].chunk(lat=2)), "b": fq.Samples(models["b"])}
    options = {"regions": REGIONS, "vector_dims": ["lat", "lon"], "reference": "persistence"}
    with pytest.warns(RuntimeWarning, match="persistence lacks them"):
        table = fq.verify(forecasts, obs, [*RULES, "crps"], **options)
    x, y = models["b"], made.observed(obs, models["b"])
    before = obs.sel(time=x.time).expand_dims(step=x.step, member=1, axis=(1, 2))
    y = y.where(before.notnull().all("member"))
    assert_same(table.crps.sel(model="b", region="globe"), mean(made.crps(x, y)))
    for (region, box), (name, kernel) in itertools.product(REGIONS.items(), KERNELS.items()):
        found = table.sel(model="b", region=region)
        own, usual = (field_scores(kernel, each.sel(box), y.sel(box)) for each in (x, before))
        np.testing.assert_allclose(found[name], own, rtol=1e-10)
        np.testing.assert_allclose(found[f"{name}_skill"], 1 - own / usual, rtol=1e-10)
        assert (found[f"{name}_skill_lower"] < found[f"{name}_skill"]).all()


def test_the_command_scores_whole_fields_in_little_memory(fastuq, archive):
    models, obs = archive
    models["a"].to_netcdf("a.nc")
    obs.to_netcdf("o.nc")
    line = "verify a.nc --obs o.nc --metric variogram"
    assert "give --vector-dims lat lon" in fastuq.error(line)
    with pytest.raises(ValueError, match="has no members, which the energy score of whole fields"):
        fq.verify(fq.Normal(obs, 1), obs, vector_dims="lat")
    assert "give them as regions" in fastuq.error(f"{line} --vector-dims lat lon --by lat")
    rows = pd.DataFrame(fastuq(f"{line} --vector-dims lat lon --memory 100kB")["results"])
    expected = field_scores(KERNELS["variogram"], models["a"], made.observed(obs, models["a"]))
    np.testing.assert_allclose(rows.variogram, expected, rtol=1e-10)


def test_the_true_climate_has_no_energy_skill_against_climatology():
    rng, dates = np.random.default_rng(0), pd.date_range("2001", "2005-12-01", freq="MS")
    labels = {"time": dates, "station": range(40), "level": range(3)}
    obs = xr.DataArray(rng.normal(size=(60, 40, 3)), labels)
    draws = xr.DataArray(rng.normal(size=(60, 40, 3, 10)), labels, (*labels, "member"))
    table = fq.verify(
        fq.Samples(draws), obs, "energy", vector_dims="level", reference="climatology"
    )
    assert abs(table.energy_skill) < 0.02


def test_a_rule_may_be_weighted_by_fields_of_thresholds(fastuq):
    models, obs = made.archive()
    x, lower = models["a"], obs.groupby("time.month").mean(keep_attrs=True)
    y, limit = made.observed(obs, x), lower.sel(month=(x.time + x.step).dt.month)
    expected = mean(made.crps(x.clip(limit, 2), y.clip(limit, 2)))
    rule = fq.ThresholdWeighted("crps", lower=lower, upper="2000 mK")
    assert_same(fq.verify(fq.Samples(x), obs, rule).threshold_weighted_crps, expected)

    for name, data in (("a", x), ("o", obs), ("lower", lower)):
        data.to_netcdf(f"{name}.nc")
    flags = "--threshold-lower lower.nc --threshold-upper 2K"
    rows = pd.DataFrame(fastuq(f"verify a.nc --obs o.nc {flags}")["results"])
    np.testing.assert_allclose(rows.threshold_weighted_crps, expected)
