"""What every score model promises to the calibrators."""

import sys

import numpy as np
import pytest

from fastuq.conformal import EpicScore
from fastuq.conformal._models import MODELS, check_model
from tests.score_models.conftest import fit_model


def sample(rng, count, rows):
    X = rng.uniform(size=(count, rows, 2))
    return X, 4 * X[..., 0] + (0.2 + X[..., 1]) * rng.normal(size=(count, rows))


@pytest.fixture(scope="module")
def training():
    """A full calibration, a short one, one without enough rows, and a constant one."""
    X, s = sample(np.random.default_rng(0), 4, 300)
    X[1, 30:, 0], s[2, 2:], s[3] = np.nan, np.nan, 0.1
    return X, s


@pytest.fixture(scope="module")
def fitted(name, training):
    return fit_model(name, *training, seed=1)


@pytest.fixture(scope="module")
def new():
    return sample(np.random.default_rng(1), 4, 300)


def test_learns_the_conditional_quantile(fitted, new):
    X = new[0]
    truth = 4 * X[0, :, 0] + 0.2 + X[0, :, 1]
    assert np.abs(fitted.cutoff(X, 1.0)[0] - truth).mean() < 0.35 * truth.std()


def test_cutoff_inverts_transform_from_above(fitted, new):
    X, s = new
    cutoff = fitted.cutoff(X, fitted.transform(X, s))[[0, 1, 3]]
    assert (cutoff >= s[[0, 1, 3]]).all()
    np.testing.assert_allclose(cutoff, s[[0, 1, 3]], atol=1e-7)


def test_transform_never_saturates(fitted, new):
    s = np.sinh(np.linspace(-20, 20, 60))
    t = fitted.transform(np.repeat(new[0][:, :1], 60, axis=1), s)[0]
    assert np.isfinite(t).all()
    assert (np.diff(t) > 0).all()


def test_too_few_rows_and_missing_features_give_nan(fitted, new):
    X = new[0][:, :3].copy()
    X[:, 0, 0], X[:, 1, 1] = np.nan, np.inf
    expected = np.array([[True, True, False]] * 4)
    expected[2] = True
    np.testing.assert_array_equal(np.isnan(fitted.cutoff(X, 1.0)), expected)
    np.testing.assert_array_equal(np.isnan(fitted.transform(X, 1.0)), expected)


def test_a_constant_score_is_its_own_cutoff(fitted, new):
    X = new[0][:, :5]
    np.testing.assert_allclose(fitted.cutoff(X, fitted.transform(X, 0.1))[3], 0.1, rtol=1e-14)


def test_a_row_ignores_the_rest_of_the_call(fitted, new):
    X, s = new
    t, cutoff = fitted.transform(X, s, threads=3), fitted.cutoff(X, 1.3, threads=3)
    for rows in (slice(0, 1), slice(299, 300), slice(250, 7, -13), slice(0, 0)):
        np.testing.assert_array_equal(fitted.transform(X[:, rows], s[:, rows], 1), t[:, rows])
        np.testing.assert_array_equal(fitted.cutoff(X[:, rows], 1.3, 1), cutoff[:, rows])


def test_a_calibration_ignores_the_others_and_its_missing_rows(name, fitted, training, new):
    X, s = training
    alone = fit_model(name, X[1:2, :30], s[1:2, :30], seed=1)
    np.testing.assert_array_equal(alone.cutoff(new[0][1:2], 1.3), fitted.cutoff(new[0], 1.3)[1:2])


def test_state_is_plain_and_restores_without_the_extras(name, fitted, new, monkeypatch):
    for library in ("torch", "stochtree"):
        monkeypatch.setitem(sys.modules, library, None)
    state, order = fitted.state(), [3, 1, 0]
    assert all(a.dtype.kind in "if" and len(a) == 4 and a.size for a in state.values())
    restored = MODELS[name]({key: array[order] for key, array in state.items()})
    X = new[0][:, :20]
    np.testing.assert_array_equal(restored.cutoff(X[order], 1.3), fitted.cutoff(X, 1.3)[order])


def test_an_incomplete_state_or_other_features_are_refused(name, fitted, new):
    with pytest.raises(ValueError, match=r"lacks .* calibrate again"):
        MODELS[name](dict(list(fitted.state().items())[:-1]))
    with pytest.raises(ValueError, match="same features"):
        fitted.cutoff(new[0][..., :1], 1.0)


@pytest.mark.parametrize("width", [0, 2])
def test_without_a_varying_feature_the_model_is_one_normal(name, width):
    s = np.random.default_rng(2).normal(5, 2, size=(1, 2000))
    X = np.full((1, 2000, width), 0.3)
    found = fit_model(name, X, s).cutoff(X[:, :2], 1.0)
    np.testing.assert_allclose(found, s.mean() + s.std(), atol=0.06)


def test_the_fewest_rows_with_binary_features_and_tied_scores(name):
    X = np.stack([np.arange(12) % 2, np.zeros(12)], axis=1)[None]
    s = (np.arange(12) % 4 == 1)[None].astype(np.float32)
    fitted = fit_model(name, X, s)
    cutoff = fitted.cutoff(X, fitted.transform(X, s))
    assert (cutoff >= s).all()
    np.testing.assert_allclose(cutoff, s, atol=1e-5)


@pytest.mark.parametrize("costly", ["gp", "bart", "mdn"])
def test_costly_models_say_to_pool(costly):
    with pytest.raises(ValueError, match=r"35200; pool"):
        check_model(costly, 160 * 220)


@pytest.mark.parametrize(("extra", "library"), [("bart", "stochtree"), ("mdn", "torch")])
def test_a_missing_extra_gives_the_install_command(extra, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        check_model(extra, 1)


def test_an_unknown_model_lists_the_known():
    with pytest.raises(ValueError, match="linear, gp, bart, mdn"):
        EpicScore(model="forest")


def test_the_network_ignores_the_callers_autocast(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("fastuq.conformal._models.mdn_training._MOST_CHECKS", 1)
    X, s = np.random.default_rng(0).normal(size=(2, 1, 100))
    plain = fit_model("mdn", X[..., None], s).state()
    with torch.autocast("cpu"):
        np.testing.assert_equal(fit_model("mdn", X[..., None], s).state(), plain)
