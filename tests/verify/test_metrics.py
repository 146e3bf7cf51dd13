"""Each metric against its definition, published values and other libraries."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import fastuq as fq
from tests.verify import made
from tests.verify.made import assert_same, mean

EVERY = ["crps", "bias", "mae", "rmse", "spread", "spread_skill", "crps_parts", "brier", "rank"]


@pytest.fixture(scope="module")
def pair():
    models, obs = made.archive()
    return models["a"], obs


@pytest.mark.parametrize("gaps", [False, True])
def test_means_of_an_ensemble(pair, gaps):
    x, obs = pair
    if gaps:
        rng = np.random.default_rng(1)
        x = x.where(x.copy(data=rng.random(x.shape) > 0.2) | (x.member < 2))
        obs = obs.where(rng.random(obs.shape) > 0.1)
    table = fq.verify(fq.Samples(x), obs, [*EVERY, "pit"], thresholds=[0, 1])
    y = made.observed(obs, x)
    count, error = x.notnull().sum("member"), x.mean("member") - y
    variance = (x.var("member", ddof=1) * (count + 1) / count).where(y.notnull())
    limits = xr.DataArray([0.0, 1], {"threshold": [0.0, 1]})
    chance = (x > limits).sum("member") / count
    brier = (chance - (y > limits)) ** 2 - chance * (1 - chance) / (count - 1)
    expected = {
        "crps": mean(made.crps(x, y)),
        "bias": mean(error),
        "mae": mean(abs(error)),
        "rmse": mean(error**2) ** 0.5,
        "spread": mean(variance) ** 0.5,
        "spread_skill": (mean(variance) / mean(error**2)) ** 0.5,
        "brier": mean(brier.where(y.notnull())),
        "count": y.count(["time", "lat", "lon"]),
    }
    for name, values in expected.items():
        assert_same(table[name], values)
    assert_same(table.crps_reliability + table.crps_potential, mean(made.crps(x, y, fair=False)))
    assert_same(table["rank"].sum("rank_bin"), xr.ones_like(table.crps))
    assert_same(table.brier_count.sum("probability_bin"), expected["count"] + 0 * limits)
    assert (table.crps.units, table.spread_skill.units) == ("K", "1")


def test_hersbach_murphy_and_histograms_by_plain_loops():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(300, 4)).round(1), rng.normal(0.3, 1.4, 300).round(1)
    table = fq.verify(fq.Samples(x), y, ["crps_parts", "brier", "rank", "pit"], thresholds=0.5)
    below, above, ranks = np.zeros(5), np.zeros(5), np.zeros(5)
    for members, value in zip(np.sort(x), y, strict=True):
        edges = [min(value, members[0]), *members, max(value, members[-1])]
        for i in range(5):
            below[i] += (np.clip(value, edges[i], edges[i + 1]) - edges[i]) / 300
            above[i] += (edges[i + 1] - np.clip(value, edges[i], edges[i + 1])) / 300
        less, ties = (members < value).sum(), (members == value).sum()
        ranks[less : less + ties + 1] += 1 / (ties + 1) / 300
    length, seen = below + above, above / (below + above)
    seen[0], seen[4] = np.mean(y < x.min(1)), np.mean(y <= x.max(1))
    length[0], length[4] = above[0] / seen[0], below[4] / (1 - seen[4])
    assert table.crps_reliability == pytest.approx(length @ (seen - np.arange(5) / 4) ** 2)
    assert table.crps_potential == pytest.approx(length @ (seen * (1 - seen)))
    np.testing.assert_allclose(table["rank"], ranks)
    np.testing.assert_allclose(table["pit"], np.repeat(ranks, 2) / 2)

    cases = pd.DataFrame({"p": (x > 0.5).mean(1), "event": y > 0.5}).groupby("p").event
    share, rate = cases.size() / 300, np.mean(y > 0.5)
    assert table.brier_reliability == pytest.approx(share @ (cases.mean() - share.index) ** 2)
    assert table.brier_resolution == pytest.approx(share @ (cases.mean() - rate) ** 2)
    assert table.brier_uncertainty == pytest.approx(rate * (1 - rate))
    np.testing.assert_array_equal(table.brier_count, cases.size())
    np.testing.assert_allclose(table.brier_observed, cases.mean())


@pytest.mark.parametrize("members", [1, 2, 3, 8, 13, 51])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_parts_of_the_crps_add_up_for_any_number_of_members(members, dtype):
    rng = np.random.default_rng(members)
    x, y = rng.normal(size=(700, members)).astype(dtype), rng.normal(size=700).astype(dtype)
    x[:50, 1:][rng.random((50, members - 1)) < 0.4], y[-1] = np.nan, np.nan
    groups = np.arange(700) // 300
    table = fq.verify(fq.Samples(x), y, "crps_parts", by=groups)
    x, y = xr.DataArray(x.astype(float), dims=("case", "member")), xr.DataArray(y, dims="case")
    expected = pd.Series(made.crps(x, y, fair=False).values).groupby(groups).mean()
    np.testing.assert_allclose(table.crps_reliability + table.crps_potential, expected, rtol=1e-6)


def test_a_normal_forecast(pair):
    x, obs = pair
    mu, sigma, y = x.mean("member"), x.std("member"), made.observed(obs, x)
    metrics = ["crps", "log", "bias", "spread", "brier", "pit"]
    table = fq.verify(fq.Normal(mu, sigma), obs, metrics, thresholds=0.3)
    z = (y - mu) / sigma
    cdf = z.copy(data=stats.norm.cdf(z))
    crps = sigma * (z * (2 * cdf - 1) + 2 * z.copy(data=stats.norm.pdf(z)) - np.pi**-0.5)
    chance = mu.copy(data=stats.norm.sf(0.3, mu, sigma))
    assert_same(table.crps, mean(crps))
    assert_same(table.log, mean(z**2 / 2 + np.log(sigma * np.sqrt(2 * np.pi))))
    assert_same(table.spread, mean(sigma**2) ** 0.5)
    assert_same(table.brier, mean((chance - (y > 0.3)) ** 2))
    assert_same(table["pit"].isel(pit_bin=0, drop=True), mean(cdf < 0.1))


def test_a_point_forecast_and_weighted_members(pair):
    x, obs = pair
    y, doubled = made.observed(obs, x), x.isel(member=[0, 0, 1, 2]).assign_coords(member=range(4))
    models = {
        "single": x.isel(member=0, drop=True),
        "weighted": fq.Samples(x.isel(member=slice(3)), weights=[2, 1, 1], fair=False),
    }
    table = fq.verify(models, obs)
    assert_same(table.crps[0], mean(abs(x.isel(member=0) - y)))
    assert (table.spread[0] == 0).all()
    assert_same(table.crps[1], mean(made.crps(doubled, y, fair=False)))
    assert_same(table.spread[1], mean(doubled.var("member")) ** 0.5)


def test_thresholds_may_be_fields(pair):
    x, obs = pair
    limits = obs.quantile([0.5, 0.9], "time").isel(lat=slice(None, None, -1))
    table = fq.verify(fq.Samples(x, fair=False), obs, "brier", thresholds=limits)
    limits = limits.rename(quantile="threshold").sortby("lat")
    expected = ((x > limits).mean("member") - (made.observed(obs, x) > limits)) ** 2
    assert_same(table.brier, mean(expected))


def test_uncertainty_across_models():
    models, obs = made.archive()
    a, b = models.values()
    table = fq.verify({"a": fq.Samples(a), "b": fq.Samples(b)}, obs, "uncertainty")
    own = [abs(x - x.rename(member="m")).sum(["member", "m"]) for x in (a, b)]
    own = [own[0] / (2 * 7 * 6), own[1] / (2 * 5 * 4)]
    between = abs(a - b.rename(member="m")).mean(["member", "m"])
    assert_same(table.aleatoric, mean(sum(own) / 2))
    assert_same(table.epistemic, mean((between - sum(own)) / 2))


def test_intervals_have_their_own_default_metrics(pair):
    x, obs = pair
    lower, upper, y = x.min("member"), x.max("member"), made.observed(obs, x)
    table = fq.verify(xr.Dataset({"lower": lower, "upper": upper}, attrs={"alpha": 0.2}), obs)
    beyond = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    assert_same(table.coverage, mean(beyond == 0))
    assert_same(table.width, mean(upper - lower))
    assert_same(table.interval_score, mean(upper - lower + 10 * beyond))


def test_the_gaussian_rule_takes_one_bandwidth(pair):
    x, obs = pair
    y = made.observed(obs, x)
    gamma = fq.median_heuristic(y)

    def kernel(difference):
        return 1 - np.exp(-((difference / gamma) ** 2))

    pairs = kernel(x - x.rename(member="m")).sum(["member", "m"]) / (2 * 7 * 6)
    table = fq.verify(fq.Samples(x.chunk(time=5)), obs, "gaussian")
    assert_same(table.gaussian, mean(kernel(x - y).mean("member") - pairs), rtol=1e-9)


def test_against_scores_and_xskillscore(pair):
    scores, xskillscore = pytest.importorskip("scores"), pytest.importorskip("xskillscore")
    x, obs = pair
    y, dims = made.observed(obs, x), ["time", "lat", "lon"]
    table = fq.verify(fq.Samples(x), obs, EVERY, thresholds=0.5, weights=None)
    theirs = scores.probability.crps_for_ensemble(x, y, "member", method="fair", reduce_dims=dims)
    assert_same(table.crps, theirs)
    assert_same(table.bias, scores.continuous.additive_bias(x.mean("member"), y, reduce_dims=dims))
    assert_same(table.mae, scores.continuous.mae(x.mean("member"), y, reduce_dims=dims))
    assert_same(table.rmse, scores.continuous.rmse(x.mean("member"), y, reduce_dims=dims))
    assert_same(table.brier, xskillscore.brier_score(y > 0.5, x > 0.5, fair=True, dim=dims))
    counts = xskillscore.rank_histogram(y, x, dim=dims)
    np.testing.assert_allclose(table["rank"] * table["count"], counts.transpose("step", ...))


def test_magdeburg(data_dir):
    rows = pd.read_csv(data_dir / "stations" / "Magdeburg.csv")
    members = rows.filter(regex=r"^forc\.\d+$")
    table = fq.verify(fq.Samples(members), rows["obs"], EVERY, thresholds=0)
    expected = {
        "count": 4454,
        "crps": 0.980240,
        "bias": -0.297063,
        "rmse": 1.602896,
        "spread": 0.804708,
        "spread_skill": 0.502034,
        "crps_reliability": 0.136425,
        "crps_potential": 0.851525,
    }
    assert table.brier + table.brier_correction == pytest.approx(0.015198, abs=6e-7)
    assert {name: float(table[name]) for name in expected} == pytest.approx(expected, abs=6e-7)


def test_glofas(data_dir):
    forecast, obs = (
        fq.open_forecast(data_dir / "glofas" / f"*{kind}_G0518.nc").dis24
        for kind in ("reforecast", "reanalysis")
    )
    crps = fq.verify(fq.Samples(forecast), obs).crps.sel(step=pd.to_timedelta([1, 5, 30], "D"))
    np.testing.assert_allclose(crps, [0.021820, 1.484512, 14.882273], atol=1e-6)
