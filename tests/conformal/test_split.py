"""Ranks, scores and regions against hand-worked values and independent references."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import fastuq as fq
from fastuq.conformal import Adaptive, EpicScore, Split
from tests.conformal.cases import simulate


def ladder(n, **options):
    """Calibrated on the scores 1..n."""
    scores = np.random.default_rng(n).permutation(n) + 1.0
    return Split(**options).fit(np.zeros(n), scores, dim=0)


@pytest.mark.parametrize(
    ("alpha", "n", "rank"),
    [
        (0.1, 19, 18),
        (0.1, 99, 90),
        (0.1, 9, 9),
        (0.18, 149, 123),
        (0.45, 99, 55),
        (0.18, 14_999, 12_300),
        (np.float32(0.7), 9, 3),
        (1 / 3, 2000, 1335),  # The decimal 0.3333333333333333 is just under a third.
    ],
)
def test_exact_ranks(alpha, n, rank):
    calibrator = ladder(n, alpha=alpha)
    assert calibrator.thresholds == rank
    assert calibrator.predict(100.0) == (100 - rank, 100 + rank)


def test_signed_takes_each_tail_at_half_alpha():
    assert ladder(39, score="signed").predict(0.0) == (2, 38)
    with pytest.warns(RuntimeWarning, match="n >= 19"):
        assert ladder(18, score="signed").predict(0.0) == (-np.inf, np.inf)


def test_too_few_is_decided_for_each_point_after_missing_values():
    obs = np.tile(np.arange(1.0, 20)[:, None], 4)
    obs[9:, 1] = obs[8:, 2] = obs[:, 3] = np.nan
    with pytest.warns(RuntimeWarning, match=r"1 of 4 .*as few as 8.*infinite.*n >= 9"):
        calibrator = Split().fit(np.zeros((19, 4)), obs, dim=0)
    assert_array_equal(calibrator.counts, [19, 9, 8, 0])
    assert_array_equal(calibrator.predict(np.zeros(4)).upper, [18, 9, np.inf, np.nan])


def test_groups_have_their_own_ranks():
    groups = np.array(["wet"] * 19 + ["dry"] * 8 + [None] * 3)
    with pytest.warns(RuntimeWarning, match="n >= 9"):
        calibrator = Split().fit(np.zeros(30), np.arange(1, 31), dim=0, groups=groups)
    with pytest.warns(RuntimeWarning, match="has not seen"):
        upper = calibrator.predict(np.zeros(4), groups=["wet", "dry", "snow", None]).upper
    assert_array_equal(upper, [18, np.inf, np.inf, np.nan])
    with pytest.raises(ValueError, match="with groups"):
        calibrator.predict(np.zeros(4))


def test_pooling_joins_the_scores_of_points():
    obs = np.random.default_rng(0).normal(size=(3, 33, 2))
    calibrator = Split().fit(np.zeros(obs.shape), obs, dim=1, pool=0)
    expected = np.sort(np.abs(obs).reshape(99, 2), axis=0)[89]
    assert_array_equal(calibrator.predict(np.zeros((5, 7, 2))).upper, np.tile(expected, (5, 7, 1)))


def test_an_inverted_band_collapses_to_its_midpoint():
    calibrator = Split("cqr").fit(fq.Band(np.full(9, -0.6), 0.6), np.zeros(9), dim=0)
    assert calibrator.thresholds == -0.6
    assert calibrator.predict(fq.Band(0.0, 1.0)) == (0.5, 0.5)


def test_bounds_clip():
    lower, upper = ladder(19, bounds=(0, None)).predict([5.0, -30.0, np.nan])
    assert_array_equal([lower, upper], [[0, 0, np.nan], [23, 0, np.nan]])


def by_hand(score, forecast):
    """low, high and the two scales, by NumPy."""
    if score == "uacqr_s":
        ends = forecast.lower, forecast.upper
        return *(e.mean(-1) for e in ends), *(e.std(-1, ddof=1) + 1e-5 for e in ends)
    mean, spread = np.nanmean(forecast.values, -1), np.nanstd(forecast.values, -1, ddof=1)
    low, high = np.nanquantile(forecast.values, [0.05, 0.95], axis=-1)
    return {
        "absolute": (mean, mean, 1, 1),
        "normalized": (mean, mean, spread, spread),
        "cqr": (low, high, 1, 1),
        "cqr_r": (low, high, high - low + 1e-5, high - low + 1e-5),
    }[score]


@pytest.mark.parametrize("score", ["absolute", "normalized", "cqr", "cqr_r", "uacqr_s"])
def test_intervals_follow_their_formulas(score):
    forecast, y = simulate(score, (99,), 0)
    if score != "uacqr_s":
        forecast.values[::3, 0] = np.nan
    low, high, below, above = by_hand(score, forecast)
    t = np.sort(np.maximum((low - y) / below, (y - high) / above))[89]
    found = Split(score).fit(forecast, y, dim=0).predict(forecast)
    assert_allclose(found, [low - t * below, high + t * above], rtol=1e-12, atol=1e-12)


def test_uacqr_p_takes_nested_ends():
    lower, upper = np.tile([-1.0, -3, -2], (9, 1)), np.tile([4.0, 2, 3], (9, 1))
    bands, new = fq.Band(lower, upper, 1), fq.Band(lower[0] + 10, upper[0] + 10, 0)
    for worst, expected in [(2, (9, 12)), (-2, (8, 13)), (3.5, (7, 14)), (5, (-np.inf, np.inf))]:
        assert (
            Split("uacqr_p", bounds=None).fit(bands, [0] * 8 + [worst], dim=0).predict(new)
            == expected
        )


def test_a_center_replaces_the_mean_band():
    members = np.tile([-1.0, 0, 1], (9, 1))
    bands = fq.Band(members - 5, 2 * members + 5, 1, center=fq.Band(np.zeros(9), 1.0))
    lower, upper = Split("uacqr_s").fit(bands, np.full(9, 7), dim=0).predict(bands)
    assert_allclose([lower[0], upper[0]], [-3, 7], rtol=1e-5)


def mixture_quantile(level):
    def excess(y):
        return 0.25 * stats.norm.cdf(y, -1, 0.5) + 0.75 * stats.norm.cdf(y, 2, 1) - level

    return optimize.brentq(excess, -9, 9, xtol=1e-13)


@pytest.mark.parametrize(
    ("make", "quantile", "mean", "spread"),
    [
        (lambda o: fq.Normal(o, 2), stats.norm(1, 2).ppf, 1, 2),
        (
            lambda o: fq.NormalInverseGamma(o, 1, 3, 6),
            stats.t(6, 1, 2).ppf,
            1,
            stats.t(6, 1, 2).std(),
        ),
        (
            lambda o: fq.NormalMixture(np.outer(o, [-1, 2]), [0.5, 1], 1, weights=[1, 3]),
            mixture_quantile,
            1.25,
            math.sqrt(0.25 * 1.25 + 0.75 * 5 - 1.25**2),
        ),
        (
            lambda o: fq.Samples(np.outer(o, [5, 99, 0, 1]), weights=[2, 0, 2, 2]),
            lambda level: np.quantile([5, 0, 1], level),
            2,
            math.sqrt(7),
        ),
        (
            lambda o: fq.Samples(np.outer(o, [5, 0, 1]).astype("u1"), fair=False),
            lambda level: np.quantile([5, 0, 1], level),
            2,
            math.sqrt(14 / 3),
        ),
    ],
)
def test_each_forecast_type_gives_its_moments_and_quantiles(make, quantile, mean, spread):
    forecast, y = make(np.ones(9)), np.full(9, 20.0)
    t = Split("normalized").fit(forecast, y, dim=0).thresholds
    assert t == pytest.approx((20 - mean) / spread)
    lower = Split("cqr").fit(forecast, y, dim=0).predict(forecast).lower
    assert_allclose(lower, quantile(0.05) - (20 - quantile(0.95)), rtol=1e-9)


@pytest.mark.parametrize(
    "forecast", [fq.Normal(np.ones(9), 2), fq.NormalInverseGamma(np.ones(9), 1, 3, 6)]
)
def test_a_symmetric_density_gives_one_interval(forecast):
    calibrator = Split("density").fit(forecast, np.full(9, 4.0), dim=0)
    reference = stats.norm(1, 2) if isinstance(forecast, fq.Normal) else stats.t(6, 1, 2)
    assert calibrator.thresholds == pytest.approx(-reference.logpdf(4))
    assert_allclose(calibrator.predict(forecast), np.repeat([[-2], [4]], 9, axis=1))


@pytest.mark.parametrize("kind", ["mixture", "samples"])
def test_density_regions_are_the_level_sets(kind):
    rng = np.random.default_rng(1)
    mu, sigma = rng.normal(size=(59, 6)) + np.repeat([0, 9], 3), rng.uniform(0.05, 1.5, (59, 6))
    obs, forecast = mu[:, 0] + sigma[:, 0] * rng.normal(size=59), fq.NormalMixture(mu, sigma, 1)
    if kind == "samples":
        forecast, sigma = fq.Samples(mu), 1.06 * mu.std(1, ddof=1, keepdims=True) * 6**-0.2

    def density(y):
        return stats.norm.pdf(y[..., None], mu, sigma).mean(-1)

    lower, upper = Split("density", alpha=0.3).fit(forecast, obs, dim=0).predict(forecast)
    level, y = np.sort(density(obs))[17], np.linspace(-25, 25, 2001)[:, None]
    found = ((lower <= y[..., None]) & (y[..., None] <= upper)).any(-1)
    assert_array_equal(found, density(y) >= level)
    assert np.isfinite(lower[:, 1]).any()
    assert np.isnan(lower[:, -1]).any()


def test_density_keeps_eight_pieces_and_never_none():
    mu = np.cumsum([10.0, 10, 3, 10, 10, 10, 4, 10, 10, 10])
    forecast = fq.NormalMixture(np.tile(mu, (9, 1)), 0.1, 1)
    calibrator = Split("density").fit(forecast, np.full(9, 10.2), dim=0)
    lower, upper = calibrator.predict(fq.NormalMixture(mu, 0.1, 0))
    assert_allclose(lower, np.delete(mu, [2, 6]) - 0.2)
    assert_allclose(upper, np.delete(mu, [1, 5]) + 0.2)
    lower, upper = calibrator.predict(fq.NormalMixture([1.0, 3.0] * 5, 50, 0))
    assert_allclose([lower, upper], [[2, *[np.nan] * 7]] * 2)


def test_aps_sums_the_classes_that_are_strictly_more_probable():
    forecast = fq.Categorical(np.tile([0.125, 0.5, 0.25, 0.125], (9, 1)), 1)
    new = fq.Categorical([[0.25, 0.25, 0.25, 0.25], [0.1, 0.1, 0.7, 0.1], [np.nan] * 4], 1)
    assert Split("aps").fit(forecast, [1] * 8 + [3], dim=0).thresholds == 0.75
    sets = Split("aps").fit(forecast, [1] * 8 + [2], dim=0).predict(new)
    assert_array_equal(sets.included, [[1, 1, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0]])
    assert_array_equal(sets.defined, [True, True, False])
    with pytest.raises(ValueError, match="obs holds 4"):
        Split("aps").fit(forecast, [1] * 8 + [4], dim=0)


def test_the_discrete_route_orders_by_the_forecast_and_sums_the_posterior():
    forecast = fq.Categorical(np.tile([0.125, 0.5, 0.25, 0.125], (9, 1)), 1)
    posterior = fq.Categorical([0.25, 0.125, 0.5, 0.125], 0)
    for label, mass in [(1, 0.125), (2, 0.625), (3, 1), (0, 1)]:
        calibrator = EpicScore("aps").fit(forecast, [label] * 9, dim=0, posterior=posterior)
        assert calibrator.thresholds == mass
    with pytest.raises(ValueError, match="with posterior"):
        calibrator.predict(forecast)


@pytest.mark.parametrize("score", ["absolute", "signed"])
def test_thresholds_agree_with_mapie(score):
    regression = pytest.importorskip("mapie.regression")
    from mapie.conformity_scores import AbsoluteConformityScore
    from sklearn.linear_model import LinearRegression

    identity, tails = LinearRegression().fit([[0], [1]], [0, 1]), 1 + (score == "signed")
    rng, compared = np.random.default_rng(2), 0
    for n, alpha in [(n, a) for n in (50, 99, 149, 200, 365) for a in (0.05, 0.1, 0.18, 0.45)]:
        x, y = rng.normal(size=(2, n))
        rival = regression.SplitConformalRegressor(
            identity, 1 - alpha, AbsoluteConformityScore(sym=tails == 1), prefit=True
        )
        theirs = rival.conformalize(x[:, None], y).predict_interval([[0.0]])[1][0, :, 0]
        ours = Split(score, alpha=alpha).fit(x, y, dim=0).predict(0.0)
        if ((n + 1) * Fraction(str(alpha)) / tails).denominator > 1:
            assert_allclose(ours, theirs, rtol=1e-9)
            compared += 1
        else:  # The rank is a whole number before the ceiling, so rounding can move MAPIE's.
            scores = np.sort(np.abs(y - x) if tails == 1 else y - x)
            places = [np.abs(scores - ends[1]).argmin() for ends in (ours, theirs)]
            assert abs(places[0] - places[1]) <= 1
    assert compared >= 13


def test_invalid_values_are_left_out_with_one_warning():
    sigma, y = np.r_[np.ones(20), -1], np.r_[np.arange(1.0, 20), np.inf, 1000]
    with pytest.warns(RuntimeWarning, match="sigma has 1 .*obs has 1 ") as caught:
        calibrator = Split("absolute").fit(fq.Normal(0, sigma), y, dim=0)
    assert (len(caught), calibrator.thresholds) == (1, 18)
    calibrator = Split("cqr").fit(fq.Samples(np.zeros((19, 5))), y[:19], dim=0)
    members = [[0, 0, 0, 0, np.inf], [np.nan] * 5, [1, 1, 1, 1, np.nan]]
    with pytest.warns(RuntimeWarning, match="values has 1 invalid"):
        upper = calibrator.predict(fq.Samples(members)).upper
    assert_array_equal(upper, [np.nan, np.nan, 19])


def test_plain_inputs_of_every_kind():
    y = np.ma.masked_greater(np.r_[1:20, 10**9], 100)
    calibrator = Split().fit(pd.Series(np.zeros(20)), y, dim=-1)
    assert calibrator.predict([[1], [2]]).upper.tolist() == [[19], [20]]
    assert calibrator.predict(np.zeros(3, "f4")).upper.dtype == np.float32
    assert calibrator.predict(np.zeros(0)).upper.shape == (0,)


def test_axis_numbers_count_the_member_axis():
    values = np.random.default_rng(3).normal(size=(4, 19, 3))
    calibrator = Split("absolute").fit(fq.Samples(values, 0), np.zeros((19, 3)), dim=1)
    assert_allclose(calibrator.thresholds, np.sort(np.abs(values.mean(0)), axis=0)[17])
    with pytest.raises(ValueError, match=r"shape \(19, 2\).*\(any, 3\)"):
        calibrator.predict(fq.Samples(values[..., :2], 0))
    with pytest.raises(ValueError, match="members"):
        Split().fit(fq.Samples(values, 0), np.zeros((19, 3)), dim=0)


ZEROS = np.zeros((20, 20))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Split(alpha=90), ValueError, "between 0 and 1"),
        (lambda: Split(alpha=["0.1"]), TypeError, "a number"),
        (lambda: Split(alpha=[0.1, 0.1]), ValueError, "different levels"),
        (lambda: Split(alpha=[]), ValueError, "one or more"),
        (lambda: Split("residual"), ValueError, "choose from auto, absolute"),
        (lambda: Split(len), TypeError, "region"),
        (lambda: Split(bounds=(1, 0)), ValueError, "lower < upper"),
        (lambda: Split(bounds=0), TypeError, "a pair of bounds"),
        (lambda: EpicScore(model="forest"), ValueError, "linear, gp"),
        (lambda: EpicScore(holdout=0), ValueError, "holdout"),
        (lambda: Adaptive(step=0), ValueError, "step"),
        (lambda: Split().predict(ZEROS), ValueError, "call fit first"),
        (lambda: Split("cqr").fit(ZEROS, ZEROS, dim=0), TypeError, "not a plain array"),
        (lambda: Split("uacqr_s").fit(fq.Band(ZEROS, 1), 0, dim=0), ValueError, "ensemble of"),
        (lambda: Split().fit(ZEROS, ZEROS, dim="time"), TypeError, "axis number"),
        (lambda: Split().fit(ZEROS, ZEROS, dim=None), ValueError, "dim must name"),
        (lambda: Split().fit(ZEROS, ZEROS, dim=0, pool=0), ValueError, "both dim and pool"),
        (lambda: Split().fit(ZEROS[0], ZEROS[:, :1], dim=0), ValueError, "does not broadcast"),
        (lambda: Split().fit(ZEROS, ZEROS * np.nan, dim=0), ValueError, "nothing to learn from"),
        (lambda: Split().fit(ZEROS, ZEROS, dim=0, groups=ZEROS[0]), ValueError, "reshape"),
        (lambda: Split().fit(ZEROS, ZEROS, dim=0, features=ZEROS), ValueError, "EpicScore"),
        (lambda: Split().fit(ZEROS, ZEROS, dim=0, threads=0), ValueError, "threads"),
        (lambda: ladder(9).predict(fq.Normal(0, 1)), ValueError, "same kind"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_failed_fit_keeps_the_calibration():
    calibrator = ladder(19)
    with pytest.raises(ValueError, match="nothing to learn from"):
        calibrator.fit(ZEROS, np.nan, dim=0)
    assert calibrator.predict(0.0) == (-18, 18)


@pytest.mark.parametrize("members", [1, 2, 4, 6, 11])
def test_the_layout_of_members_in_memory_changes_nothing(members):
    values = 101325 + np.random.default_rng(4).normal(size=(9, 2, 600, members)).astype("f4")
    values[0, 0, 5, -1:0:-2] = np.nan
    # A threshold of 1 shows the mean and the spread.
    calibrator = Split("normalized").fit(fq.Samples([[-1, 0, 1]] * 9), np.ones(9), dim=0)
    calibrator._domain.members = None  # Any number will do.
    wide = values.astype("f8")
    expected = np.array(calibrator.predict(fq.Samples(values)), "f8")
    assert_allclose(expected.mean(0), np.nanmean(wide, -1), atol=0.01, rtol=0)
    if members > 2:
        assert_allclose((expected[1] - expected[0]) / 2, np.nanstd(wide, -1, ddof=1), atol=0.01)
    exact = np.array(calibrator.predict(fq.Samples(wide)))
    for order in [(3, 0, 1, 2), (0, 3, 1, 2), (2, 1, 3, 0)]:
        stored = np.ascontiguousarray(wide.transpose(order)).transpose(np.argsort(order))
        for part in (np.s_[:], np.s_[::2, 1:, 3:590], np.s_[::-1, :, ::7]):
            found = calibrator.predict(fq.Samples(stored[part]))
            assert_array_equal(found, [end[part] for end in exact])


@pytest.mark.parametrize("infinite", [False, True])
def test_float32_errors_are_ranked_exactly(isa, infinite):
    rng = np.random.default_rng(6)
    forecast = (rng.normal(size=(2, 99, 70)) * 10.0 ** rng.integers(-9, 3, 70)).astype("f4")
    obs = rng.integers(-5, 5, (99, 70)).astype("f4")
    obs[19:, 1] = obs[:, 2] = obs[8:, 3] = np.nan
    errors = np.sort(np.abs(forecast.astype("f8") - obs), axis=1)
    expected = errors[:, 89]
    expected[:, 1:4] = np.c_[errors[:, 17, 1], [np.nan] * 2, [np.inf] * 2]
    obs[50, 1] = np.inf if infinite else np.nan
    for groups in (None, 0):  # Groups take the general path.
        with pytest.warns(RuntimeWarning) as caught:
            calibrator = Split().fit(forecast, obs, dim=1, groups=groups)
        assert len(caught) == 1 + infinite
        assert_array_equal(calibrator.thresholds.reshape(2, 70), expected)
        assert_array_equal(calibrator.counts[1, :4].ravel(), [99, 19, 0, 8])


def test_slabs_of_a_large_grid_keep_their_places():
    obs = np.random.default_rng(5).normal(size=(3, 99, 50, 70))
    thresholds = Split().fit(np.zeros(obs.shape), obs, dim=1).thresholds
    assert_array_equal(thresholds, np.sort(np.abs(obs), axis=1)[:, 89])
