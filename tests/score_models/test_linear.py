import numpy as np
import pytest

from fastuq._engine import linear_model
from fastuq.conformal._models import linear
from tests.score_models.conftest import fit_model


def reference(X, s, new):
    """The predictive mean and standard deviation, by plain linear algebra."""

    def design(rows):
        return np.column_stack([np.ones(len(rows)), (rows - X.mean(0)) / X.std(0)])

    A, y = design(X), (s - s.mean()) / s.std()
    scale = np.ones(len(y))
    for _ in range(8):
        covariance = np.linalg.inv((A.T / scale**2) @ A + np.eye(A.shape[1]))
        b = covariance @ A.T @ (y / scale**2)
        g = covariance @ A.T @ (np.sqrt(np.pi / 2) * np.abs(y - A @ b) / scale**2)
        scale = np.maximum(A @ g, 0.05)
    B = design(new)
    variance = np.maximum(B @ g, 0.05) ** 2 + np.diag(B @ covariance @ B.T)
    return s.mean() + s.std() * (B @ b), s.std() * np.sqrt(variance)


def sample(rng, count, rows, width):
    X = rng.uniform(size=(count, rows, width))
    return X, 3 * X[..., 0] + (0.2 + X[..., -1]) * rng.normal(size=(count, rows))


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 7, 9])
@pytest.mark.parametrize("rows", [15, 16, 17, 255, 2741])
def test_matches_plain_linear_algebra(isa, rows, width):
    rng = np.random.default_rng(rows)
    X, s = sample(rng, 3, rows, width)
    X[1, 2, 0], s[1, 5], s[2, -1] = np.nan, np.nan, np.inf
    new = rng.uniform(-1, 2, size=(3, 20, width))
    fitted = fit_model("linear", X, s)
    for c in range(3):
        keep = np.isfinite(X[c].sum(1) + s[c])
        mu, sigma = reference(X[c, keep], s[c, keep], new[c])
        np.testing.assert_allclose(fitted.cutoff(new, 1.5)[c], mu + 1.5 * sigma, atol=1e-8)
        np.testing.assert_allclose(fitted.transform(new, 2.0)[c], (2 - mu) / sigma, atol=1e-8)


def test_recovers_the_true_mean_and_scale_from_a_sample_of_a_long_calibration(monkeypatch):
    monkeypatch.setattr(linear, "_MOST_ROWS", 30_000)
    X, s = sample(np.random.default_rng(0), 2, 50_000, 2)
    s[1] = np.nan
    new = X[:, :50]
    found = fit_model("linear", X, s).cutoff(new, 2.0)
    np.testing.assert_allclose(found[0], 3 * new[0, :, 0] + 2 * (0.2 + new[0, :, 1]), atol=0.06)
    assert np.isnan(found[1]).all()


def test_widens_away_from_the_data():
    rng = np.random.default_rng(1)
    fitted = fit_model("linear", rng.normal(size=(1, 200, 1)), rng.normal(size=(1, 200)))
    x = np.array([-100.0, 0.0, 100.0]).reshape(1, 3, 1)
    left, middle, right = (fitted.cutoff(x, 1.0) - fitted.cutoff(x, -1.0))[0]
    assert min(left, right) > 4 * middle


def test_layout_precision_and_threads_change_no_bit():
    X, s = (a.astype(np.float32) for a in sample(np.random.default_rng(2), 300, 100, 3))
    plain = fit_model("linear", X.astype(float), s.astype(float), threads=1).state()
    X, s = np.asfortranarray(X), np.asfortranarray(s)
    X.flags.writeable = s.flags.writeable = False
    for name, array in fit_model("linear", X, s, threads=3).state().items():
        np.testing.assert_array_equal(array, plain[name])


@pytest.mark.parametrize("rows", [101, 3001])
def test_a_fit_does_not_depend_on_its_neighbours(isa, rows):
    X, s = sample(np.random.default_rng(5), 11, rows, 2)
    s[0], s[4, 2:], s[6, :40], X[7] = np.nan, np.nan, np.nan, 1e300 * X[7]
    together = fit_model("linear", X, s).state()
    assert np.isnan(together["mean"][[0, 4]]).all()
    for c in (1, 6, 10):
        for name, alone in fit_model("linear", X[[c]], s[[c]]).state().items():
            assert np.isfinite(alone).all()
            np.testing.assert_array_equal(together[name][c], alone[0])


def test_arrays_that_c_cannot_take_are_refused():
    state = {name: np.empty(shape) for name, shape in linear_model.shapes(2, 2).items()}
    for scores in (np.ones((2, 4)), np.ones((2, 5), np.float32), np.ones((5, 2)).T):
        with pytest.raises(ValueError, match="scores must be a contiguous float64 array"):
            linear_model.fit(np.ones((2, 1, 5)), scores, state)


def test_units_of_the_features_and_the_score_do_not_matter():
    X, s = sample(np.random.default_rng(3), 2, 200, 2)
    plain = fit_model("linear", X, s).transform(X, s)
    X, s = X * [1e-9, 50] + [0, 101325], 1e6 * s - 7
    np.testing.assert_allclose(fit_model("linear", X, s).transform(X, s), plain, atol=1e-8)


def test_constant_and_repeated_features_do_no_harm():
    X, s = sample(np.random.default_rng(4), 1, 2000, 2)
    plain = fit_model("linear", X, s).transform(X, s)
    wider = np.concatenate([X, np.full_like(X, 0.1)], axis=2)
    fitted = fit_model("linear", wider, s)
    wider[..., 2] = 5.0
    np.testing.assert_allclose(fitted.transform(wider, s), plain, atol=1e-12)
    twice = np.concatenate([X, X], axis=2)
    np.testing.assert_allclose(fit_model("linear", twice, s).transform(twice, s), plain, atol=0.01)
