"""The compiled fit, against SciPy's optimiser on losses that are integrated numerically."""

import functools

import numpy as np
import pytest

from fastuq._engine.emos import FLOOR_SHARE, FitStatus, Objective, Training, regress
from tests.postprocess import oracle

BOUNDS = {
    "open": (-np.inf, np.inf, False),
    "censored": (0.0, np.inf, False),
    "censored twice": (-0.5, 2.0, False),
    "truncated": (0.0, np.inf, True),
    "truncated above": (-np.inf, 1.0, True),
    "truncated twice": (-1.0, 3.0, True),
}
RAIN = Objective("logistic", "crps", 0.0)


def floored_log(s):
    return np.log(np.maximum(s, FLOOR_SHARE * s.mean()))


def simulated(objective, fits, rows, seed=0):
    return oracle.simulate(np.random.default_rng(seed), objective, (fits, rows))


@functools.cache
def solved(objective):
    y, m, s = (array[0] for array in simulated(objective, 1, 131))
    return y, m, s, *oracle.optimum(objective, y, m, floored_log(s))


@pytest.mark.parametrize("bounds", BOUNDS)
@pytest.mark.parametrize("loss", ["crps", "log"])
@pytest.mark.parametrize("family", ["normal", "logistic"])
def test_every_objective_reaches_scipys_optimum(isa, family, loss, bounds):
    objective = Objective(family, loss, *BOUNDS[bounds])
    y, m, s, expected, lowest = solved(objective)
    # Repeating the rows changes no optimum, and puts the lanes across them.
    for repeats in (1, 17):
        fit = regress(objective, Training(*(np.tile(a, (1, repeats)) for a in (y, m, s))))
        assert fit.outcome[0, 0] == FitStatus.CONVERGED
        assert oracle.mean_loss(objective, fit.coefficients, y, m, floored_log(s)) < lowest + 1e-6
        np.testing.assert_allclose(fit.coefficients[0, 0], expected, atol=1e-2)


@functools.cache
def solved_with_features():
    rng = np.random.default_rng(1)
    y, m, s = (array[0] for array in simulated(RAIN, 1, 150))
    features = [m + rng.normal(size=150), rng.normal(size=150), rng.integers(2, size=150)]
    weights = rng.exponential(size=150)
    expected = [oracle.optimum(RAIN, y, m, floored_log(s), features, w)[0] for w in (None, weights)]
    return y, m, s, features, weights, expected


@pytest.mark.parametrize("sites", [1, 15])
def test_features_and_case_weights(isa, sites):
    y, m, s, features, weights, expected = solved_with_features()
    y, m, s, *features = (array.repeat(sites)[None] for array in (y, m, s, *features))
    fit = regress(RAIN, Training(y, m, s, features, sites=sites), weights[None])
    np.testing.assert_allclose(fit.coefficients[0], expected, atol=2e-3)


def test_offsets_are_added_to_the_location(isa):
    y, m, s = simulated(Objective(), 2, 35 * 3)
    offsets = np.array([[[1.0, -2.0, 0.5]], [[0.0, 3.0, 1.0]]])
    shifted = y + np.tile(offsets[:, 0], 35)
    fit = regress(Objective(), Training(shifted, m, s, sites=3), offsets=offsets)
    plain = regress(Objective(), Training(y, m, s))
    np.testing.assert_allclose(fit.coefficients, plain.coefficients, atol=1e-3)
    assert (fit.site_sums["weight"] == 35).all()


@pytest.mark.parametrize("objective", [RAIN, Objective("normal", "log", 0.0, np.inf, True)])
def test_a_fit_depends_on_no_neighbour_layout_or_thread_count(isa, objective):
    y, m, s = simulated(objective, 70, 90)
    y[3], y[5, 2:], m[9], y[20, ::3], s[21, 4] = 0, np.nan, 1e30, np.nan, np.inf
    weights = np.random.default_rng(2).exponential(size=(2, 90))
    whole = regress(objective, Training(y, m, s), weights, threads=1).coefficients
    by_row = Training(*map(np.asfortranarray, (y, m, s)))
    np.testing.assert_array_equal(
        regress(objective, by_row, weights, threads=3).coefficients, whole
    )
    for k in (0, 4, 8, 20, 69):
        alone = regress(objective, Training(y[k : k + 1], m[k : k + 1], s[k : k + 1]), weights)
        np.testing.assert_array_equal(alone.coefficients[0], whole[k])


@pytest.mark.parametrize("rows", [100, 2101])
def test_a_missing_value_drops_its_whole_row(isa, rows):
    y, m, s = simulated(RAIN, 1, rows)
    kept = regress(RAIN, Training(y[:, 3:], m[:, 3:], s[:, 3:]))
    y[0, :3], m[0, :3], s[0, :3] = [np.nan, 1e36, 1], [1e36, np.inf, 1], [1, 1e36, np.nan]
    fit = regress(RAIN, Training(y, m, s))
    assert fit.rows_used[0] == rows - 3
    np.testing.assert_allclose(fit.coefficients, kept.coefficients, atol=1e-4)


@pytest.mark.parametrize("factor", [1e-6, 1e-100, 1e100])
def test_units_only_scale_the_coefficients(isa, factor):
    y, m, s = simulated(RAIN, 20, 80)
    (a, b), (c, d) = regress(RAIN, Training(y, m, s)).coefficients[:, 0].transpose(1, 2, 0)
    scaled = regress(RAIN, Training(y * factor, m * factor, s * factor)).coefficients[:, 0]
    expected = [[a * factor, b], [c + (1 - d) * np.log(factor), d]]
    np.testing.assert_allclose(scaled.transpose(1, 2, 0), expected, rtol=1e-9)


@pytest.mark.parametrize("family", ["normal", "logistic"])
@pytest.mark.parametrize("loss", ["crps", "log"])
def test_truncation_far_in_the_tail_fits_exponential_data(isa, family, loss):
    rng, objective = np.random.default_rng(3), Objective(family, loss, 0.0, np.inf, True)
    y, m, s = rng.exponential(size=(1, 300)), rng.normal(size=(1, 300)), np.ones((1, 300))
    fit = regress(objective, Training(y, m, s))
    # The best exponential distribution is the limit as the location goes to minus infinity.
    mean = y.mean()
    limit = 1 + np.log(mean) if loss == "log" else np.mean(y + mean * (2 * np.exp(-y / mean) - 1.5))
    assert fit.outcome[0, 0] == FitStatus.CONVERGED
    assert oracle.mean_loss(objective, fit.coefficients, y[0], m[0], 0 * s[0]) < 1.003 * limit


def test_a_gross_outlier_hardly_moves_a_fit_by_the_crps(isa):
    y, m, s = simulated(Objective(), 16, 365)
    clean = regress(Objective(), Training(y, m, s))
    y[:, 7] = -9999
    fit = regress(Objective(), Training(y, m, s))
    assert (fit.outcome == FitStatus.CONVERGED).all()
    np.testing.assert_allclose(fit.coefficients, clean.coefficients, atol=0.06)


@pytest.mark.parametrize("loss", ["crps", "log"])
def test_scales_that_span_orders_of_magnitude(isa, loss):
    rng, objective = np.random.default_rng(4), Objective("normal", loss)
    m = np.exp(rng.normal(0, 2.5, (64, 365)))
    y, s = m * rng.normal(1, 0.1, m.shape), m * 0.05 * np.exp(rng.normal(0, 0.2, m.shape))
    fit = regress(objective, Training(y, m, s))
    assert (fit.outcome == FitStatus.CONVERGED).all()
    for k in range(len(y)):
        log_s = floored_log(s[k])
        found, true = (
            oracle.mean_loss(objective, coefficients, y[k], m[k], log_s)
            for coefficients in (fit.coefficients[k], [0, 1, np.log(2), 1])
        )
        assert found < true
