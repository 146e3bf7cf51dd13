"""The GP against dense algebra and scikit-learn; BART and the MDN against their own libraries."""

import numpy as np
import pytest
from scipy import optimize, stats

from fastuq.conformal._models import bart, gp, mdn
from tests.score_models.conftest import fit_model


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    s = np.sin(2 * x[:, 0]) + 0.3 * np.exp(x[:, 1] / 2) * rng.normal(size=rows)
    return (x - x.mean(0)) / x.std(0), (s - s.mean()) / s.std()


def test_gp_loss_is_the_collapsed_bound_and_its_gradient_is_right():
    x, s = sample(40)
    z, amplitude, noise, lengths = x[:6] + 0.1, 0.7, 0.2, np.array([0.8, 1.9])

    def kernel(a, b):
        return amplitude * np.exp(-0.5 * (((a[:, None] - b) / lengths) ** 2).sum(-1))

    Q = kernel(x, z) @ np.linalg.solve(kernel(z, z) + 1e-6 * amplitude * np.eye(6), kernel(z, x))
    bound = stats.multivariate_normal(cov=Q + noise * np.eye(40)).logpdf(s)
    bound -= np.trace(kernel(x, x) - Q) / (2 * noise)
    prior = -0.5 * (np.log(lengths / np.sqrt(2)) ** 2).sum()
    packed = np.concatenate([np.log([amplitude, noise, *lengths]), z.ravel()])
    loss, gradient = gp.loss_and_gradient(packed, x, s)
    assert loss == pytest.approx(-bound - prior - 20 * np.log(2 * np.pi), rel=1e-10)
    numeric = optimize.approx_fprime(packed, lambda p: gp.loss_and_gradient(p, x, s)[0], 1e-7)
    np.testing.assert_allclose(gradient, numeric, atol=1e-4)


def test_gp_with_as_many_inducing_points_as_rows_is_the_exact_gp():
    exact = pytest.importorskip("sklearn.gaussian_process")
    x, s = sample(gp.INDUCING)
    fitted = fit_model("gp", x[None], s[None])
    state = {name: array[0] for name, array in fitted.state().items()}
    kernel = float(state["amplitude"]) * exact.kernels.RBF(state["lengths"])
    kernel += exact.kernels.WhiteKernel(float(state["noise"]))
    new = np.vstack([sample(30, seed=1)[0], [[50.0, 50.0]]])
    regression = exact.GaussianProcessRegressor(kernel, optimizer=None).fit(x, s)
    mu, sigma = regression.predict(new, return_std=True)
    np.testing.assert_allclose(fitted.cutoff(new[None], 1.0)[0], mu + sigma, atol=0.01)


@pytest.fixture(scope="module")
def sampled():
    pytest.importorskip("stochtree")
    return bart.sample(*sample(150), seed=0)


def test_exported_trees_predict_what_stochtree_does(sampled):
    x = np.vstack([sample(150)[0], 3 * sample(50, seed=1)[0]])  # Training rows lie on the cuts.
    expected = sampled.predict(x)
    mu, sigma, _ = bart.Bart.evaluate(bart.export(sampled), x)
    np.testing.assert_allclose(mu, expected["y_hat"], atol=1e-12)
    np.testing.assert_allclose(sigma**2, expected["variance_forest_predictions"], rtol=1e-12)


@pytest.mark.parametrize(("field", "wrong"), [("roots", 10**8), ("right", 0), ("feature", 2)])
def test_damaged_trees_are_refused(sampled, field, wrong):
    state = bart.export(sampled)
    state[f"mean_{field}"][...] = wrong
    with pytest.raises(ValueError, match="damaged"):
        bart.Bart.evaluate(state, np.zeros((1, 2)))


def test_exported_network_has_the_density_that_pytorch_gives():
    torch = pytest.importorskip("torch")
    from fastuq.conformal._models import mdn_training

    x, s = sample(60)
    before = torch.get_rng_state(), torch.get_num_threads()
    with torch.no_grad():  # A caller's mode must not stop the training.
        network = mdn_training.train(x, s, np.random.default_rng(0))
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.get_num_threads() == before[1]

    state = mdn_training.export(network, np.random.default_rng(1))
    mu, sigma, weights = mdn.MixtureNetwork.evaluate(state, x)
    found = (weights * stats.norm.pdf(s[:, None], mu, sigma)).sum(1) / weights.sum(1)
    masks = torch.tensor(np.stack([state["mask_1"], state["mask_2"]], axis=1)).double()
    with torch.no_grad():
        passes = [network.double().log_density(torch.tensor(x), torch.tensor(s), m) for m in masks]
    expected = torch.stack(passes).exp().mean(0).numpy() / np.sqrt(2 * np.pi)
    np.testing.assert_allclose(found, expected, rtol=1e-9)
