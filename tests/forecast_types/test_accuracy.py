"""The parametric types against published values, scoringrules and an independent quadrature."""

import functools

import mpmath as mp
import numpy as np
import pytest

import fastuq as fq
from tests.forecast_types.oracle import INF, Law

FAMILIES = ("normal", "logistic")
RAIN = fq.Censored(fq.Logistic(0.3, 1.2), 0)


@pytest.fixture(autouse=True)
def digits():
    with mp.workdps(18):
        yield


def close(found, expected, rtol, atol=0):
    np.testing.assert_allclose(
        np.array(found, float), np.array(expected, float), rtol=rtol, atol=atol
    )


@pytest.mark.parametrize(
    ("forecast", "obs", "expected"),
    [
        (fq.Logistic(0.3, 1.2), 1, 0.5642212131),
        (RAIN, 1, 0.3984821082),
        (RAIN, 0, 0.3165155028),
        (fq.Squared(RAIN), 1, 0.6862893123),
        (fq.Censored(fq.Normal(0.3, 1.2), 0), 1, 0.3597511503),
        (fq.Truncated(fq.Normal(0, 1), -1, 2), 0.5, 0.2372870408),
        (fq.Truncated(fq.Normal(-40, 1), 0), 0.05, 0.0192836924),
    ],
)
def test_worked_values(forecast, obs, expected, isa):
    close(fq.score(forecast, obs), expected, 0, 6e-11)


def test_scoringrules_agrees():
    sr = pytest.importorskip("scoringrules")
    rng = np.random.default_rng(0)
    mu, scale, y = rng.normal(size=37), rng.uniform(0.5, 2, 37), rng.uniform(-0.9, 1.9, 37)
    normal, logistic = fq.Normal(mu, scale), fq.Logistic(mu, scale)
    for forecast, rule, rival, bounds in [
        (logistic, "crps", sr.crps_logistic, ()),
        (logistic, "log", sr.logs_logistic, ()),
        (fq.Censored(logistic, -1, 2), "crps", sr.crps_clogistic, (-1.0, 2.0)),
        (fq.Censored(normal, -1, 2), "crps", sr.crps_cnormal, (-1.0, 2.0)),
        (fq.Truncated(logistic, -1, 2), "crps", sr.crps_tlogistic, (-1.0, 2.0)),
        (fq.Truncated(normal, -1, 2), "crps", sr.crps_tnormal, (-1.0, 2.0)),
        (fq.Truncated(normal, -1, 2), "log", sr.logs_tnormal, (-1.0, 2.0)),
    ]:
        close(fq.score(forecast, y, rule), rival(y, mu, scale, *bounds, backend="numpy"), 1e-9)
    levels = (np.arange(10) + 0.5) / 10
    values = np.sort(rng.normal(size=(37, 10)))
    expected = sr.crps_quantile(y, values, levels, backend="numpy")
    close(fq.score(fq.Quantiles(values, levels=levels), y), expected, 1e-13)


# Each number is exact in float32.
CLOSED = [
    (Law("logistic", 101325, 0.5), 101324.25),
    (Law("logistic", 0.25, 1.5, 0), -2),
    (Law("logistic", -30, 1, 0), 0),
    (Law("logistic", 5, 2, -1, 2), 0.5),
    (Law("logistic", -300, 1, 0, 2, "truncated"), 0.25),
    (Law("normal", -8, 1, 0), 0),
    (Law("normal", 9, 1, -INF, 1), 1 - 2**-20),
    (Law("normal", 0, 1, 0.125, 0.125 + 2**-14), 0.125),
    (Law("normal", -4096, 1, 0, INF, "truncated"), 2**-13),
    (Law("normal", 0, 1, 0.125, 0.375, "truncated"), 0.25),
    (Law("normal", 0, 1, -0.0625, 0.0625, "truncated"), 3),
    (Law("normal", 101325, 1, 101325.5, 101325.5 + 2**-6, "truncated"), 101325.5 + 2**-7),
    (Law("logistic", -(2**20), 1, -(2**20) - 0.25, -(2**20) - 0.125, "truncated"), -(2**20)),
    (Law("logistic", 0.25, 0.5, 0, squared=True), 0),
    (Law("logistic", -20, 1, 0, squared=True), 0),
    (Law("logistic", -3, 0.5, 0, squared=True), 2**-10),
    (Law("logistic", 64, 0.125, 0, squared=True), 4090),
    (Law("logistic", 1, 0.5, 0.5, 2, squared=True), -3),
    (Law("logistic", 5, 1, 0.5, 2, squared=True), 1),
    (Law("logistic", 2, 1, 0, 2, squared=True), 9),
    (Law("normal", -8, 1, 0, squared=True), 0),
    (Law("normal", 1, 0.5, 1, squared=True), 2),
    (Law("normal", 2, 1, 0, 3, squared=True), 1),
    (Law("normal", 1, 8, 1, 1.125, squared=True), 1.25),
]


@functools.cache
def exact(law, y):
    return law.crps(y), law.entropy()


@pytest.mark.parametrize(("law", "y"), CLOSED)
@pytest.mark.parametrize(("dtype", "bound"), [(np.float64, 1e-11), (np.float32, 1e-5)])
def test_closed_forms_far_into_the_tails(law, y, dtype, bound, isa):
    forecast = law.forecast(np.full(149, law.mu, dtype), np.full(149, law.scale, dtype))
    found = fq.score(forecast, np.full(149, y, dtype)), fq.entropy(forecast)
    assert found[0].dtype == found[1].dtype == dtype
    close(np.transpose(found), [exact(law, y)] * 149, bound)


@pytest.mark.parametrize("kind", [fq.Normal, fq.Logistic])
@pytest.mark.parametrize("rule", ["crps", "squared_error", fq.GaussianKernel(2**-9), "log"])
def test_a_narrow_range_far_from_zero_is_as_one_near_it(kind, rule):
    def measures(at):
        forecast = fq.Truncated(kind(at - 0.5, 1.0), at, at + 2**-9)
        return fq.score(forecast, at + 2**-11, rule), fq.entropy(forecast, rule)

    close(measures(2.0**27), measures(0.0), 1e-12)


SHAPES = [
    Law("logistic", 0.3, 1.2),
    Law("normal", 0.3, 1.2, 0, 2),
    Law("normal", -2, 1, 0, INF, "truncated"),
    Law("logistic", 0.3, 0.6, 0, squared=True),
    Law("normal", 2, 0.5, 0.5, 3, "truncated", squared=True),
]


@pytest.mark.parametrize("law", SHAPES)
def test_every_rule_of_one_forecast(law):
    forecast, y = law.forecast(), 0.8
    close([fq.score(forecast, y), fq.entropy(forecast)], exact(law, y), 1e-9)
    clipped = fq.ThresholdWeighted("crps", 0.5, 1.5)
    close(fq.score(forecast, 0.1, clipped), law.crps(0.1, (0.5, 1.5)), 1e-9)
    close(fq.score(forecast, y, "log"), -law.log_density(y), 1e-12)
    close(fq.entropy(forecast, "log"), -law.mean_of(law.log_density), 1e-9)
    close(fq.probability(forecast, above=y), law.above(y), 1e-13)
    close(fq.probability(forecast, below=y), law.cdf(y), 1e-13)
    close(law.cdf(float(fq.quantile(forecast, 0.9))), 0.9, 1e-13)
    mean = law.mean_of(lambda x: x)
    close(fq.score(forecast, y, "squared_error"), (mean - y) ** 2, 1e-12)
    close(fq.entropy(forecast, "squared_error"), law.mean_of(lambda x: (x - mean) ** 2), 1e-12)


def mean_kernel(first, second, gamma):
    return first[1] @ -np.expm1(-(((first[0][:, None] - second[0]) / gamma) ** 2)) @ second[1]


@pytest.mark.parametrize("law", SHAPES)
@pytest.mark.parametrize("gamma", [0.3, 30])
def test_the_gaussian_kernel(law, gamma):
    forecast, nodes, rule = law.forecast(), law.nodes(), fq.GaussianKernel(gamma)
    entropy = mean_kernel(nodes, nodes, gamma) / 2
    close(fq.entropy(forecast, rule), entropy, 1e-8)
    for y in (0.8, 9.0):
        distance = mean_kernel(nodes, (np.array([y]), np.ones(1)), gamma)
        close(fq.score(forecast, y, rule), distance - entropy, 1e-8)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (SHAPES[0], Law("normal", 50, 1e-4)),
        (SHAPES[1], SHAPES[3]),
        (SHAPES[3], Law("logistic", 0.3 + 1e-5, 0.6, 0, squared=True)),
    ],
)
def test_divergences_of_models_far_apart_and_nearly_equal(first, second):
    close(fq.divergence(first.forecast(), second.forecast()), first.divergence(second), 1e-8)


def test_the_log_divergence_counts_point_masses():
    model, truth = (Law("logistic", mu, s, 0, squared=True) for mu, s in ((1, 0.3), (0.2, 1)))
    expected = truth.mean_of(lambda x: truth.log_density(x) - model.log_density(x))
    close(fq.divergence(model.forecast(), truth.forecast(), "log"), expected, 1e-9)


def test_small_probabilities_keep_their_digits():
    for law, y in [
        (Law("normal", -100, 1, 0, INF, "truncated"), 1.0),
        (Law("logistic", -200, 1, 0), 0.0),
        (Law("normal", 1, 0.5, 0, squared=True), 100.0),
    ]:
        close(fq.probability(law.forecast(), above=y), law.above(y), 1e-12)
    far = Law("normal", -1e4, 1, 0, INF, "truncated")
    with mp.workdps(40):
        close(far.cdf(float(fq.quantile(far.forecast(), 0.3))), 0.3, 1e-12)
    close(fq.score(fq.Censored(fq.Normal(50, 1), 0), 0, "log"), -mp.log(mp.ncdf(-50)), 1e-14)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("law", SHAPES)
def test_units_only_scale_the_result(law, unit):
    scaled = Law(
        law.family, *(unit * v for v in (law.mu, law.scale, law.lower, law.upper)), law.how
    )
    forecast, size = scaled.forecast(), unit
    if law.squared:
        forecast, size = fq.Squared(forecast), unit**2
    close(fq.score(forecast, 0.8 * size) / size, exact(law, 0.8)[0], 1e-9)


def scattered(points):
    """Means and scales of three models, from nearly equal to far apart and unlike in scale."""
    rng = np.random.default_rng(0)
    apart = 10 ** rng.uniform(-3, 0.7, points)
    return rng.normal(size=(3, points)) * 5 * apart, np.exp(rng.normal(size=(3, points)) * apart)


@pytest.mark.parametrize("rule", ["crps", "log"])
def test_quadrature_of_scattered_models_matches_the_normal_closed_forms(rule):
    normal = fq.Normal(*scattered(2000))
    found, expected = (fq.decompose(f, 0, rule) for f in (fq.Censored(normal), normal))
    size = np.maximum(np.abs(expected.total), rule == "log")
    assert (np.abs(np.subtract(found, expected)) / size).max() < 1e-9


@pytest.mark.parametrize("family", [fq.Normal, fq.Logistic])
@pytest.mark.parametrize(
    "wrapper", [fq.Censored, fq.Truncated, lambda *given: fq.Squared(fq.Censored(*given))]
)
def test_quadrature_of_scattered_models_matches_the_bounded_closed_forms(family, wrapper):
    forecast = wrapper(family(*scattered(2000)), 0, 7)
    parts = fq.decompose(forecast, 0)
    error = np.abs(parts.aleatoric - fq.entropy(forecast).mean(0))
    assert (error <= 1e-9 * parts.total + 1e-15).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_squares_with_point_masses_gaps_and_thresholds(family):
    law = Law(family, 0.3, 0.6, 0, squared=True)
    forecast = law.forecast(np.array([2, -1, np.nan, 0.3, 0.3]), np.array([0, 0, 1, 0.6, 0.6]))
    close(fq.score(forecast, [1, 1, 1, np.nan, 1]), [3, 1, np.nan, np.nan, law.crps(1)], 1e-12)
    for bounds in [(1, INF), (-1, 2), (-INF, 0.5)]:
        rule = fq.ThresholdWeighted("crps", *bounds)
        close(fq.score(law.forecast(), 1.5, rule), law.crps(1.5, bounds), 1e-11)
    assert fq.score(law.forecast(), 1.5, fq.ThresholdWeighted("crps", upper=-1)) == 0


def test_a_square_above_zero_meets_values_below_it():
    """Up to its lower bound the integrand is 1, so moving there takes just that distance off."""
    forecast = fq.Squared(fq.Truncated(fq.Normal(1.0, 0.5), 0.5))
    assert fq.score(forecast, -1.0) == pytest.approx(fq.score(forecast, 0.25) + 1.25, rel=1e-10)
    far, near = (fq.divergence(forecast, fq.Samples([y], fair=False)) for y in (-1.0, 0.25))
    assert far == pytest.approx(near + 1.25, rel=1e-10)


def test_the_median_heuristic_follows_the_weights_of_a_mixture():
    """A term of tiny weight leaves the median distance between two standard normal draws."""
    mixture = fq.NormalMixture([[0.0, 100.0]], 1.0, -1, weights=[999, 1])
    assert fq.median_heuristic(mixture) == pytest.approx(0.954, rel=0.02)
