"""Emos through its public calls."""

import pickle
import re

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq._engine.emos import Objective
from fastuq.postprocess import Emos
from tests.postprocess import histories, oracle
from tests.postprocess.simulation import epistemic_and_lost

RAIN = {"family": "logistic", "censor": (0, None), "transform": "sqrt"}


def fitted(forecast, obs, model=None, **arguments):
    return (model or Emos()).fit(fq.Samples(forecast), obs, dim="time", **arguments)


def median(forecast):
    return fq.quantile(forecast, 0.5)


def test_forecasts_follow_the_documented_formula():
    x, y = histories.rain()
    model = fitted(x, y, Emos(**RAIN))
    m, s = np.sqrt(x).mean("member"), np.sqrt(x).std("member", ddof=1)
    log_s = np.log(np.maximum(s, 0.02 * s.mean("time")))
    columns = (array.values[:, 1] for array in (np.sqrt(y), m, log_s))
    expected, _ = oracle.optimum(Objective("logistic", "crps", 0.0), *columns)
    np.testing.assert_allclose(model.coefficients.sel(station="s1"), expected.ravel(), atol=1e-3)
    a, b, c, d = (model.coefficients.sel(coefficient=name, drop=True) for name in "abcd")
    predicted = model.predict(fq.Samples(x))
    assert isinstance(predicted, fq.Squared)
    roots = predicted.forecast.forecast
    xr.testing.assert_allclose(roots.mu, m * b + a)
    xr.testing.assert_allclose(roots.scale, np.exp(log_s * d + c))
    score = fq.score(predicted, y)
    assert score.attrs["units"] == "mm"
    assert score.mean() < 0.6 * fq.score(fq.Samples(x), y).mean()


@pytest.mark.parametrize("options", [{}, RAIN, {"truncate": (0, None), "offsets": True}])
def test_scaling_the_data_only_scales_the_forecast(options):
    x, y = histories.rain()
    pool = "station" if "offsets" in options else ()
    if "truncate" in options:  # It suits values that do not pile up on the bound.
        x, y = (abs(array - 285) for array in histories.temperature())
    plain, small = (
        fitted(x * factor, y * factor, Emos(**options), pool=pool).predict(fq.Samples(x * factor))
        for factor in (1, 1e-6)
    )
    levels = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(
        fq.quantile(small, levels) * 1e6, fq.quantile(plain, levels), rtol=1e-6, atol=1e-9
    )


def test_plain_lazy_transposed_and_single_precision_inputs_agree():
    x, y = histories.temperature()
    model = fitted(x, y, Emos(refits=3))
    expected = model.predict_refits(fq.Samples(x))
    assert expected.mu.dims == ("refit", "time", "station")

    plain = Emos(refits=3).fit(fq.Samples(x.values), y.values, dim=0)
    np.testing.assert_array_equal(plain.predict_refits(fq.Samples(x.values)).mu, expected.mu)

    chunks = {"time": 70, "station": 3}
    lazy = fitted(x.chunk(chunks), y.chunk(chunks), Emos(refits=3))
    lazy = lazy.predict_refits(fq.Samples(x.chunk(chunks)))
    assert lazy.sigma.chunks
    xr.testing.assert_identical(lazy.sigma.compute(), expected.sigma)

    shuffled = np.random.default_rng(0).permutation(200)
    turned = fitted(x.isel(time=shuffled).T, y, Emos(refits=3)).predict_refits(fq.Samples(x))
    xr.testing.assert_allclose(turned.sigma, expected.sigma, rtol=1e-3)

    single = fitted(x.astype("f4"), y.astype("f4")).predict(fq.Samples(x.astype("f4")))
    assert single.mu.dtype == np.float32
    np.testing.assert_allclose(single.sigma, model.predict(fq.Samples(x)).sigma, rtol=1e-3)


def test_subsets_single_cases_and_pickles():
    x, y = histories.temperature(days=400)
    model = pickle.loads(pickle.dumps(fitted(x, y)))
    whole = model.predict(fq.Samples(x))
    for where in ({"station": [3, 1]}, {"time": 7}, {"time": 7, "station": 2}):
        xr.testing.assert_allclose(model.predict(fq.Samples(x[where])).mu, whole.mu[where])


def test_each_variable_of_a_dataset_has_its_own_fit():
    (x, y), (u, v) = histories.temperature(), histories.rain(seed=1)
    model = fitted(xr.merge([x, u]), xr.merge([y, v]), Emos("logistic", censor=(0, None), refits=2))
    scores = fq.score(model.predict(fq.Samples(xr.merge([x, u]))), xr.merge([y, v]))
    alone = fitted(u, v, Emos("logistic", censor=(0, None))).predict(fq.Samples(u))
    xr.testing.assert_allclose(scores.tp, fq.score(alone, v))
    parts = fq.decompose(model.predict_refits(fq.Samples(xr.merge([x, u]).isel(time=0))), "refit")
    assert (parts.t2m_epistemic > 0).all()


def test_point_forecasts_and_distributions_as_input():
    x, y = histories.temperature()
    m, s = x.mean("member"), x.std("member", ddof=1)
    normal = Emos().fit(fq.Normal(m, s), y, dim="time")
    xr.testing.assert_allclose(normal.coefficients, fitted(x, y).coefficients, atol=1e-4)
    point = Emos("normal", loss="log").fit(m, y, dim="time")
    slope, intercept = np.polyfit(m[:, 0], y[:, 0], 1)
    sigma = float((y - intercept - slope * m)[:, 0].std())
    np.testing.assert_allclose(
        point.coefficients[0], [intercept, slope, np.log(sigma), 0], atol=1e-3
    )
    one_member = fitted(x[..., :1], y).predict(fq.Samples(x[..., :1]))
    assert np.isfinite(one_member.sigma).all()


def test_the_season_is_used_where_the_cases_span_a_year():
    x, y = histories.temperature(days=730, start="2021-01-01")
    y = y + 3 * np.cos(2 * np.pi * (y.time.dt.dayofyear - 1) / 365)
    y[:600, 0] = np.nan
    cosine = fitted(x, y).coefficients.sel(coefficient="location_day_of_year_cosine")
    assert cosine[0] == 0
    np.testing.assert_allclose(cosine[1:], 3, atol=0.2)
    assert fitted(x[:300], y[:300]).coefficients.sizes["coefficient"] == 4
    assert fitted(x, y, Emos(seasonal=False)).coefficients.sizes["coefficient"] == 4
    assert fitted(x[:300], y[:300], Emos(seasonal=True)).coefficients.sizes["coefficient"] == 8


def test_a_season_that_cannot_be_fitted_costs_no_cases():
    x, y = histories.temperature(days=30)
    yearly = {"time": xr.date_range("1990-01-01", periods=30, freq="YS")}
    monthly = {"time": xr.date_range("1990-01-01", periods=14, freq="MS")}
    for cases, dates in ((30, yearly), (14, monthly)):
        model = fitted(x[:cases].assign_coords(dates), y[:cases].assign_coords(dates))
        assert (model.coefficients[:, 4:] == 0).all()
        plain = fitted(x[:cases], y[:cases]).coefficients
        np.testing.assert_allclose(model.coefficients[:, :4], plain, atol=1e-4)


def test_features_join_both_sums():
    x, y = histories.temperature(days=3000, stations=1)
    rng = np.random.default_rng(1)
    cloud = y.copy(data=rng.uniform(size=y.shape)).drop_attrs()
    y = x.mean("member") + 2 * cloud + np.exp(-cloud) * rng.normal(size=y.shape)
    model = fitted(x, y.assign_attrs(units="K"), Emos(seasonal=False), features={"cloud": cloud})
    found = model.coefficients.sel(coefficient=["location_cloud", "log_scale_cloud"])
    np.testing.assert_allclose(found[0], [2, -1], atol=0.12)
    with pytest.raises(ValueError, match="features must be those of the fit"):
        model.predict(fq.Samples(x))


def test_each_group_is_fitted_alone():
    x, y = histories.temperature(days=300)
    late = x.time.dt.day > 15
    for groups in (late, late ^ (x.station == "s1")):
        model = fitted(x, y, Emos(refits=2), groups=groups)
        alone = fitted(x, y.where(groups))
        xr.testing.assert_allclose(
            model.coefficients.sel(group=True, drop=True), alone.coefficients, atol=1e-3
        )
        xr.testing.assert_allclose(
            model.predict(fq.Samples(x), groups=groups).mu.where(groups),
            alone.predict(fq.Samples(x)).mu.where(groups),
        )
    with pytest.warns(RuntimeWarning, match="has not seen"):
        assert model.predict(fq.Samples(x), groups=late + 5).mu.isnull().all()


def test_offsets_are_shrunk_station_means():
    x, y = histories.temperature(days=6, stations=600)
    rng = np.random.default_rng(1)
    m, bias = x.mean("member"), rng.normal(0, 0.5, 600)
    y = y.copy(data=m + bias + rng.normal(size=y.shape))
    y[:, 0], y[2:, 1] = np.nan, np.nan
    model = Emos(loss="log", offsets=True).fit(m, y, dim="time", pool="station")
    a, b, c, _ = model.coefficients.values
    shifts = (model.predict(m).mu - a - b * m)[0]
    error = y - a - b * m
    n, k = error.count("time"), 1 / 0.5**2
    np.testing.assert_allclose(shifts, (error.sum("time") / (n + k)), atol=0.02, rtol=0.1)
    # New errors also hold the part of the bias that the shift has missed.
    assert np.exp(c) == pytest.approx(np.sqrt(1 + 1 / (6 + k)), rel=0.03)
    new = m[:, :2].assign_coords(station=["elsewhere", "s1"])
    np.testing.assert_allclose((model.predict(new).mu - a - b * new)[0], [0, shifts[1]], atol=1e-9)


def test_offsets_under_censoring_find_the_stations_biases():
    x, y = histories.temperature(days=150, stations=40)
    bias = np.linspace(-3, 3, 40)
    y = np.maximum(y + bias, 285).assign_attrs(units="K")
    model = fitted(x, y, Emos(censor=(285, None), offsets=True, refits=4), pool="station")
    same = fq.Samples(x[0, 0].drop_vars("station").broadcast_like(x[0]))
    mu = model.predict(same).forecast.mu
    assert np.std(mu - bias) < 0.2
    assert 0.05 < model.predict_refits(same).forecast.mu.std("refit").mean() < 0.25


def test_models_lose_their_bias_before_they_are_compared():
    x, y = histories.temperature()
    both = xr.concat([x, (x - 5).assign_attrs(units="K")], "model")
    calibrated = fitted(both, y).predict(fq.Samples(both))
    assert fq.decompose(calibrated, "model").epistemic.max() < 1e-6


def test_a_spread_below_all_past_ones_does_not_inflate_the_scale():
    x, _ = histories.temperature(stations=1)
    m, s = x.mean("member"), x.std("member", ddof=1)
    y = m + np.random.default_rng(1).normal(size=m.shape) / s
    model = fitted(x, y.assign_attrs(units="K"))
    _, _, c, d = model.coefficients.values[0]
    assert d < -0.5
    agreeing = fq.Samples(x.copy(data=np.full(x.shape, 285.0)))
    np.testing.assert_allclose(model.predict(agreeing).sigma, np.exp(c) * s.min().item() ** d, 1e-5)


def test_the_scale_is_held_to_the_range_of_the_observations():
    x, y = histories.temperature(stations=1)
    cloud = y.copy(data=np.random.default_rng(1).uniform(size=y.shape)).drop_attrs()
    y = y.copy(data=x.mean("member") + (y - x.mean("member") + 2) * np.exp(6 * cloud))
    model = fitted(x, y, Emos("normal"), features={"cloud": cloud})
    sigma = model.predict(fq.Samples(x), features={"cloud": cloud + 100}).sigma
    np.testing.assert_allclose(sigma, np.ptp(y.values), rtol=1e-6)


def test_between_two_bounds_the_scale_may_exceed_the_range():
    rng = np.random.default_rng(0)
    m = rng.uniform(size=20_000)
    truth = fq.Censored(fq.Normal(20 * m - 10, 5.0), 0, 1)
    cloud = np.clip(rng.normal(20 * m - 10, 5.0), 0, 1)
    forecast = Emos(censor=(0, 1)).fit(m, cloud, dim=0).predict(m)
    np.testing.assert_allclose(
        fq.probability(forecast, above=0.5), fq.probability(truth, above=0.5), atol=0.02
    )


@pytest.mark.filterwarnings("ignore:.*did not converge")
@pytest.mark.parametrize("options", [{}, {"loss": "log"}, {"censor": (0, None)}, RAIN])
def test_awkward_points_are_tame_and_spoil_no_other(options):
    x, y = histories.rain(stations=9)
    options = {"family": "normal"} | options
    clean = fitted(x, y, Emos(refits=2, **options)).coefficients
    past, m = x.copy(), x.mean("member")
    y[:, 0], y[:, 1], y[3:, 2], y[:, 3] = 0, 2.5, np.nan, np.nan
    y[:, 4] = np.where(m[:, 4] > 5, 8, 0)
    past[:, 5] = 0
    past[:, 6], y[:, 6] = 0, 0
    past[9, 6], y[9, 6] = x[9, 6] * 1e-3 + 1e-3, 10
    with pytest.warns(RuntimeWarning, match="1 of 9 fit.s. have too few cases .as few as 3"):
        model = fitted(past, y, Emos(refits=2, **options))
    assert list(model.status[:4]) == ["exact", "exact", "too_few", "too_few"]
    xr.testing.assert_identical(model.coefficients[7:], clean[7:])
    for forecast in (model.predict(fq.Samples(x)), model.predict_refits(fq.Samples(x))):
        high = fq.quantile(forecast, 0.9)
        assert (high.isel(station=0) == 0).all()
        np.testing.assert_allclose(high.isel(station=1), 2.5)
        assert high.isel(station=[2, 3]).isnull().all()
        odd, is_unsettled = high.isel(station=[4, 5, 6]), model.status[4:7] == "not_converged"
        assert not is_unsettled.any() or options.get("loss") == "log"
        assert xr.where(is_unsettled, odd.isnull(), abs(odd) < 10 * x.max()).all()
    assert (fq.score(model.predict(fq.Samples(x)), y)[:, :2] < 1e-12).all()


def test_missing_members_are_left_out_but_one_is_no_ensemble():
    x, y = histories.temperature()
    x[0, 0, 1:], x[1, 0, 2:] = np.nan, np.nan
    model = fitted(x, y)
    assert list(model.counts) == [199, 200, 200, 200]
    found = model.predict(fq.Samples(x.assign_attrs(may_differ="members")))
    assert list(found.mu[:2, 0].isnull()) == [True, False]
    with pytest.raises(ValueError, match="one member has none"):
        model.predict(fq.Samples(x[..., :1]))


def test_single_precision_observations_lie_on_a_bound_that_they_round():
    x, y = histories.rain()
    y = np.maximum(y, 0.7)
    double, single = (
        fitted(x, obs, Emos(censor=(0.7, None), loss="log")) for obs in (y, y.astype("f4"))
    )
    xr.testing.assert_allclose(single.coefficients, double.coefficients, atol=1e-3)


def test_fits_that_do_not_converge_give_nan():
    x, y = histories.temperature()
    kinked, options = np.maximum(x.mean("member"), 287), {"censor": (287, None), "refits": 2}
    with pytest.raises(ValueError, match=r"did not converge.*loss='crps'"):
        fitted(x, kinked, Emos(**options, loss="log"))
    cured = fitted(x, kinked, Emos(**options))
    np.testing.assert_allclose(median(cured.predict(fq.Samples(x))), kinked, atol=0.01)
    kinked[:, 1:] = np.maximum(y[:, 1:], 287)
    with pytest.warns(RuntimeWarning, match="1 of 4 fit.s. give NaN, since the fit did not conv"):
        model = fitted(x, kinked, Emos(**options, loss="log"))
    assert re.search(r"fits: 3 converged, 1 not converged", repr(model))
    missing = median(model.predict(fq.Samples(x))).isnull()
    assert missing[:, 0].all()
    assert not missing[:, 1:].any()


@pytest.mark.parametrize("cases", [40, 365])
def test_the_epistemic_part_is_the_score_that_is_lost(cases):
    (usual, lost), (far, lost_far) = (epistemic_and_lost(cases, shift=z) for z in (0, 4))
    assert 0.7 < usual / lost < 1.4
    assert 0.7 < far / lost_far < 1.4
    assert far > 4 * usual


def test_automatic_blocks_allow_for_correlated_days():
    assert np.divide(*epistemic_and_lost(200, 0.6)) > 0.55
    assert np.divide(*epistemic_and_lost(200, 0.6, block=1)) < 0.5


def test_a_short_record_in_a_long_archive_keeps_its_epistemic_part():
    assert 0.7 < np.divide(*epistemic_and_lost(40, unobserved=2000)) < 1.4


@pytest.mark.parametrize("offsets", [False, True])
def test_refits_are_missing_where_all_cases_share_a_weight(offsets):
    x, y = histories.temperature(days=40, stations=30)
    first = x.time == x.time[0]
    with pytest.warns(RuntimeWarning, match="1 of 2 fit.s. lie within one block"):
        model = fitted(x, y, Emos(refits=3, offsets=offsets), pool="station", groups=first)
    assert model.predict(fq.Samples(x), groups=first).mu.notnull().all()
    assert (model.predict_refits(fq.Samples(x), groups=first).mu.isnull() == first).all()


def test_the_seed_fixes_the_refits():
    x, y = histories.temperature()
    first, again, other = (
        fitted(x, y, Emos(refits=n, seed=seed)).predict_refits(fq.Samples(x[0])).mu
        for n, seed in ((2, 0), (5, 0), (2, 1))
    )
    xr.testing.assert_identical(again[:2], first)
    assert (other != first).all()
