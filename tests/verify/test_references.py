"""Persistence, a stored climatology, a base period, and the metrics that need them."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import fastuq as fq
from tests.verify import made
from tests.verify.made import assert_same, mean


@pytest.fixture(scope="module")
def archive():
    models, obs = made.archive()
    return models, obs, made.observed(obs, models["a"])


def stored(levels=(1 / 3, 2 / 3)):
    """A climatology as WeatherBench 2 lays it out: a normal distribution around a random mean."""
    labels = {"hour": [0, 12], "dayofyear": range(1, 367)}
    labels |= {"longitude": made.LONGITUDES, "latitude": made.LATITUDES[::-1]}
    usual = xr.DataArray(np.random.default_rng(1).normal(0, 0.3, (2, 366, 6, 5)), labels)
    steps = xr.DataArray(stats.norm.ppf(levels), {"quantile": list(levels)})
    return xr.Dataset({"t2m": usual, "t2m_quantile": steps + usual})


def at_valid_times(field, forecast):
    days = (forecast.time + forecast.step).dt.dayofyear
    return field.rename(latitude="lat", longitude="lon").sortby("lat").sel(hour=0, dayofyear=days)


def test_several_references_with_persistence(archive):
    models, obs, y = archive
    forecasts = {name: fq.Samples(x) for name, x in models.items()}
    options = {"metrics": ["crps", "rmse", "brier"], "thresholds": [0.5]}
    table = fq.verify(forecasts, obs, reference=["persistence", "a"], **options)
    before = obs.sel(time=models["a"].time)
    assert_same(table.crps_persistence, mean(abs(before - y)))
    assert_same(table.rmse_persistence, mean((before - y) ** 2) ** 0.5)
    assert_same(table.brier_persistence[:, 0], mean((before > 0.5) != (y > 0.5)))
    skill = 1 - mean(made.crps(models["b"], y)) / mean(abs(before - y))
    assert_same(table.crps_skill.sel(model="b", reference="persistence"), skill)
    for name in table.reference.values:
        alone = fq.verify(forecasts, obs, reference=name, **options)
        assert_same(table.brier_skill_lower.sel(reference=name), alone.brier_skill_lower)


def test_persistence_from_observations_by_init_and_lead_time(archive):
    series = archive[1][:12]
    x = archive[0]["a"][:10].assign_coords(
        time=series.time[:10].values, step=made.LEADS - made.LEADS[0]
    )
    table = fq.verify(fq.Samples(x), made.observed(series, x), reference="persistence")
    assert_same(table.crps_persistence, mean(abs(series[:10] - made.observed(series, x))))


def test_a_case_without_persistence_is_left_out_for_all(archive):
    models, obs, _ = archive
    with pytest.warns(RuntimeWarning, match="60 case.* since persistence lacks them"):
        table = fq.verify(fq.Samples(models["a"]), obs[1:], reference="persistence")
    assert (table["count"] == 23 * 30).all()


def test_a_stored_climatology_gives_acc_terciles_and_skill(fastuq, archive):
    models, obs, y = archive
    x, climate = models["a"], stored()
    metrics = ["crps", "rmse", "acc", "rps"]
    options = {"thresholds": "terciles", "climatology": climate, "reference": "climatology"}
    table = fq.verify(fq.Samples(x, fair=False), obs, metrics, **options)
    usual, edges = (at_valid_times(field, x) for field in climate.values())
    forecast, observed = x.mean("member") - usual, y - usual
    acc = mean(forecast * observed) / np.sqrt(mean(forecast**2) * mean(observed**2))
    assert_same(table.acc, acc)
    assert_same(table.crps, mean(made.crps(x, y, fair=False)))
    assert_same(table.rmse_climatology, mean(observed**2) ** 0.5)
    below = y < edges
    assert_same(table.rps, mean((((x < edges).mean("member") - below) ** 2).sum("quantile")))
    thirds = mean(((edges["quantile"] - below) ** 2).sum("quantile"))
    assert_same(table.rps_climatology, thirds, rtol=1e-9)

    for name, data in (("a", x), ("o", obs), ("c", climate)):
        data.to_netcdf(f"{name}.nc")
    flags = "--metric acc,rps --event terciles --climatology c.nc --no-fair --memory 2MB"
    rows = pd.DataFrame(fastuq(f"verify a.nc --obs o.nc {flags}")["results"])
    np.testing.assert_allclose(rows[["acc", "rps"]].T, [table.acc, table.rps])


def test_stored_quantiles_stand_for_their_distribution_and_a_mean_for_a_point(archive):
    models, obs, y = archive
    x, climate = models["a"], stored(np.arange(1, 200) / 200)
    usual = at_valid_times(climate.t2m, x)
    z = y - usual
    crps = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5
    table = fq.verify(fq.Samples(x), obs, ["crps", "mae"], climatology=climate.t2m_quantile)
    assert_same(table.crps_climatology, mean(crps), rtol=1e-3)
    assert_same(table.mae_climatology, mean(abs(z)), rtol=1e-9)
    in_millikelvin = (1000 * climate.t2m).assign_attrs(units="mK")
    table = fq.verify(fq.Samples(x), obs, "crps", climatology=in_millikelvin)
    assert_same(table.crps_climatology, mean(abs(z)), rtol=1e-9)
    assert "Climatology is the given mean." in table.comparison


def test_stored_quantiles_keep_their_own_levels_beside_a_forecast_of_quantiles(archive):
    models, obs, y = archive
    forecast = fq.Quantiles(fq.quantile(fq.Samples(models["a"]), [0.3, 0.5, 0.7]))
    for levels in ([0.25, 0.5, 0.75], [0.1, 0.3, 0.5, 0.7, 0.9]):
        climate = stored(levels).t2m_quantile
        table = fq.verify(forecast, obs, "mae", climatology=climate)
        median = at_valid_times(climate.sel(quantile=0.5, drop=True), y)
        assert_same(table.mae_climatology, mean(abs(y - median)), rtol=1e-9)


def test_quantiles_tell_a_chance_only_where_they_differ_or_by_their_level(archive):
    models, obs, y = archive
    x, options = fq.Samples(models["a"]), {"metrics": "brier", "reference": "climatology"}
    lone = stored([0.9]).t2m_quantile
    table = fq.verify(x, obs, thresholds=">p90", climatology=lone, **options)
    happened = y > at_valid_times(lone[0], y)
    assert_same(table.brier_climatology, mean((0.1 - happened) ** 2), rtol=1e-9)

    edges = stored().t2m_quantile
    edges = edges.where(edges.latitude > 0, 0)  # The south is dry on two days in three.
    with pytest.warns(RuntimeWarning, match="since climatology lacks them"):
        table = fq.verify(x, obs, thresholds=">p66.7", climatology=edges, **options)
    scores = (1 / 3 - (y > at_valid_times(edges[1], y))) ** 2
    assert_same(table.brier_climatology, mean(scores.where(y.lat > 0)), rtol=1e-9)


def yearly():
    """Thirty Januaries with a trend, at 20 stations, and a forecast of 8 members."""
    rng, dates = np.random.default_rng(0), pd.date_range("1991", periods=30, freq="YS")
    obs = xr.DataArray(rng.normal(size=(30, 20)), {"time": dates, "station": range(20)})
    obs = obs + 0.1 * (obs.time.dt.year - 1991)
    return obs + xr.DataArray(rng.normal(size=(30, 20, 8)), dims=(*obs.dims, "member")), obs


def test_a_base_period_keeps_later_years_out(fastuq):
    x, obs = yearly()
    metrics, options = ["acc", "rps"], {"thresholds": "terciles", "reference": "climatology"}
    base = slice(1991, 2010)
    table = fq.verify(fq.Samples(x, fair=False), obs, metrics, climatology=base, **options)
    sums = np.zeros(5)
    for year in range(30):
        past = obs.values[[other for other in range(20) if other != year]]
        y, members = obs[year].values, x[year].values
        f, o = members.mean(1) - past.mean(0), y - past.mean(0)
        sums[:3] += f @ o, f @ f, o @ o
        for level, edge in zip((1 / 3, 2 / 3), np.quantile(past, [1 / 3, 2 / 3], 0), strict=True):
            sums[3] += (((members < edge[:, None]).mean(1) - (y < edge)) ** 2).sum()
            sums[4] += ((level - (y < edge)) ** 2).sum()
    assert table.acc == pytest.approx(sums[0] / np.sqrt(sums[1] * sums[2]))
    assert table.rps == pytest.approx(sums[3] / 600)
    assert table.rps_climatology == pytest.approx(sums[4] / 600)

    x.rename("v").to_netcdf("x.nc")
    obs.rename("v").to_netcdf("o.nc")
    line = "verify x.nc --obs o.nc --metric acc --climatology"
    assert fastuq(f"{line} 1991:2010")["results"][0]["acc"] == pytest.approx(float(table.acc))
    assert "among 1950:1960" in fastuq.error(f"{line} 1950:1960")


def test_climatology_is_scored_under_bounds_that_are_fields():
    x, obs = yearly()
    bound = xr.DataArray(np.linspace(0, 2, 20), {"station": range(20)})
    rule, options = fq.ThresholdWeighted("crps", bound), {"reference": "climatology"}
    table = fq.verify(fq.Samples(x), obs, rule, **options)
    clipped = fq.verify(fq.Samples(x.clip(bound)), obs.clip(bound), "crps", **options)
    assert table.threshold_weighted_crps_climatology == pytest.approx(clipped.crps_climatology)


def test_past_observations_of_their_own_serve_as_for_probability(fastuq):
    x, obs = (each.rename("v").assign_attrs(units="mm") for each in yearly())
    x, recent, past = x[20:], obs[20:], (obs[:20] / 1000).assign_attrs(units="m")
    table = fq.verify(
        fq.Samples(x, fair=False), recent, ["acc", "rps"], thresholds="terciles", climatology=past
    )
    f, o = (each - obs[:20].mean("time") for each in (x.mean("member"), recent))
    assert table.acc == pytest.approx((f * o).sum() / np.sqrt((f * f).sum() * (o * o).sum()))
    edges = obs[:20].quantile([1 / 3, 2 / 3], "time")
    rps = (((x < edges).mean("member") - (recent < edges)) ** 2).sum("quantile").mean()
    assert table.rps == pytest.approx(float(rps))

    for name, data in (("x", x), ("o", recent), ("c", past.rename("rain"))):
        data.to_netcdf(f"{name}.nc")
    (row,) = fastuq(
        "verify x.nc --obs o.nc --metric rps --event terciles --climatology c.nc --no-fair"
    )["results"]
    assert row["rps"] == pytest.approx(float(rps))


def test_a_gridded_series_is_taken_at_the_observed_stations(fastuq):
    rng, grid = np.random.default_rng(0), {"lat": [0.0, 1, 2], "lon": [10.0, 11, 12]}
    dates = pd.date_range("1991", periods=30, freq="YS")
    series = xr.DataArray(rng.normal(size=(30, 3, 3)), {"time": dates, **grid}, name="v")
    at = {"lat": ("station", [1.9, 0.2]), "lon": ("station", [10.1, 11.2])}
    at = xr.Dataset(coords={"station": ["a", "b"], **at})
    sited = series.sel(lat=at.lat, lon=at.lon, method="nearest")
    obs = sited[20:].assign_coords(at.coords) + rng.normal(size=(10, 2))
    for name, data in (("x", series[20:]), ("o", obs), ("c", series[:20])):
        data.to_netcdf(f"{name}.nc")
    (row,) = fastuq("verify x.nc --obs o.nc --at-sites --metric acc --climatology c.nc")["results"]
    f, o = (each.values - sited[:20].values.mean(0) for each in (sited[20:], obs))
    assert row["acc"] == pytest.approx((f * o).sum() / np.sqrt((f * f).sum() * (o * o).sum()))


def test_a_mean_with_dates_must_say_that_it_is_one(archive):
    models, obs, _ = archive
    x, usual = fq.Samples(models["a"]), stored().t2m.sel(hour=0, drop=True)
    looked_up = usual.sel(dayofyear=obs.time.dt.dayofyear)
    with pytest.raises(ValueError, match="or a mean along a dimension dayofyear"):
        fq.verify(x, obs, "acc", climatology=looked_up.drop_vars("dayofyear"))
    by_day, by_date = (fq.verify(x, obs, "acc", climatology=c).acc for c in (usual, looked_up))
    assert_same(by_date, by_day)


def test_the_fair_rmse_is_that_of_endless_members(archive):
    models, obs, y = archive
    x = models["a"].where((models["a"].member < 3) | (models["a"].lat < 0))
    table = fq.verify({"x": fq.Samples(x), "mean": x.mean("member")}, obs, ["rmse", "rmse_fair"])
    noise = x.var("member", ddof=1) / x.count("member")
    assert_same(table.rmse_fair[0], mean((x.mean("member") - y) ** 2 - noise) ** 0.5)
    assert_same(table.rmse_fair[1], table.rmse[1])


def without_starts(x):
    return x.isel(step=0, drop=True).assign_coords(time=(x.time + x.step[0]).values)


def with_starts(x):
    return x.isel(step=[0]).rename(time="init_time", step="lead_time")


def renamed(climate):
    return climate.rename(t2m="tas", t2m_quantile="pr_quantile")


@pytest.mark.parametrize(
    ("wrong", "message", "cure"),
    [
        ({"climatology": stored().isel(dayofyear=slice(100))}, "lacks the dayofyear 102", {}),
        ({"climatology": stored()[["t2m_quantile"]]}, "lacks the mean for the metric 'acc'", {}),
        ({"climatology": stored()[["t2m"]]}, "lacks the quantiles for the events", {}),
        ({"climatology": renamed(stored())}, "call its mean t2m, and its quantiles t2m_qu", {}),
        ({"thresholds": None}, "'rps' needs events: give thresholds=", {}),
        ({"metrics": "acc"}, "for the metrics brier, rps, roc and contingency; add one", {}),
        ({"reference": "persistance"}, "choose among 'climatology', 'persistence'", {}),
        ({"shape": without_starts}, "give it the coordinates init_time", {"shape": with_starts}),
    ],
)
def test_each_cure_works(archive, wrong, message, cure):
    models, obs, y = archive
    x = models["a"]
    right = {"metrics": ["acc", "rmse", "rps"], "thresholds": "terciles"}
    right |= {"climatology": stored(), "reference": "persistence"}

    def report(shape=lambda x: x, **options):
        return fq.verify(fq.Samples(shape(x)), obs, **right | options)

    with pytest.raises(ValueError, match=message):
        report(**wrong)
    expected = mean((obs.sel(time=x.time) - y) ** 2)[0] ** 0.5
    assert report(**cure).rmse_persistence[0] == pytest.approx(float(expected))


def test_glofas_against_persistence_and_climatology(data_dir):
    forecast, obs = (
        fq.open_forecast(data_dir / "glofas" / f"*{kind}_G0518.nc").dis24.load()
        for kind in ("reforecast", "reanalysis")
    )
    forecast = forecast[:200]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* left out for every model")
        table = fq.verify(fq.Samples(forecast), obs, reference=["persistence", "climatology"])
    series = pd.Series(obs.values.ravel(), obs.valid_time.values)
    starts, lead = forecast.time.values, forecast.step.values[4]
    error = np.abs(series.reindex(starts).values - series.reindex(starts + lead).values)
    assert table.crps_persistence.sel(step=lead) == pytest.approx(np.nanmean(error), rel=1e-6)
    assert (table.crps_skill.sel(step=lead) > 0).all()


def test_a_cluster_gives_the_same_report(fastuq):
    distributed = pytest.importorskip("distributed")
    for name, data in zip("xo", yearly(), strict=True):
        data.rename("v").to_netcdf(f"{name}.nc")
    line = "verify x.nc --obs o.nc --metric mae,acc,brier,rps,roc --event terciles"
    line += " --reference climatology --region all --region two:station=1,2"
    here = pd.DataFrame(fastuq(line)["results"]).select_dtypes("number")
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with distributed.LocalCluster(dashboard_address=None, **options) as cluster:
        there = fastuq(f"{line} --scheduler {cluster.scheduler_address} --memory 300kB")["results"]
    np.testing.assert_allclose(pd.DataFrame(there)[here.columns], here, rtol=1e-10, atol=1e-13)
