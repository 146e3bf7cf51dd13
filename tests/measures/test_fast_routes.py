"""The routes that replace loops over pairs, against those loops in extended precision."""

import numpy as np
import pytest

import fastuq as fq

BOUNDS = {np.float32: 1e-5, np.float64: 1e-12}
KERNELS = {"crps": np.abs, "gaussian": lambda d: -np.expm1(-(d**2))}
RULES = {"crps": "crps", "gaussian": fq.GaussianKernel(1.0)}
POINTS = 9
dtypes = pytest.mark.parametrize("dtype", BOUNDS)


def pair_means(x, name, weights=1.0):
    """E k(X_m, X_l) for x (point, model, member), and each model's sum of squared weights."""
    v = np.where(np.isnan(x), 0, weights).astype(np.longdouble)
    v /= v.sum(-1, keepdims=True)
    x = np.nan_to_num(x).astype(np.longdouble)
    means = [
        np.einsum("mi,lj,milj->ml", own, own, KERNELS[name](at[:, :, None, None] - at))
        for own, at in zip(v, x, strict=True)
    ]
    return np.array(means), (v**2).sum(-1)


def decomposition(x, name, weights):
    """The fair aleatoric and epistemic parts."""
    means, squares = pair_means(x, name)
    w = np.divide(weights, np.sum(weights))
    entropy = np.einsum("pmm->pm", means) / (2 * (1 - squares))
    apart = (means - entropy[:, None] - entropy[..., None]) * (1 - np.eye(len(w)))
    return entropy @ w, apart @ w @ w


def check_decomposition(x, name, dtype, weights=None):
    x = x.astype(dtype)
    aleatoric, epistemic = decomposition(x, name, weights or np.ones(x.shape[1]))
    found = fq.decompose(fq.Samples(x), 1, RULES[name], weights=weights)
    assert (abs(found.aleatoric - aleatoric) <= BOUNDS[dtype] * aleatoric).all()
    assert (abs(found.epistemic - epistemic) <= BOUNDS[dtype] * (aleatoric + epistemic)).all()


def check_entropy(x, dtype, weights=None):
    x = x.astype(dtype)
    means, _ = pair_means(x[:, None], "gaussian", 1.0 if weights is None else weights)
    found = fq.entropy(fq.Samples(x, weights=weights, fair=False), RULES["gaussian"])
    np.testing.assert_allclose(found, means[:, 0, 0].astype(float) / 2, rtol=BOUNDS[dtype])


@dtypes
@pytest.mark.parametrize("offset", [0, 1e4])
def test_gaussian_entropy_at_every_ratio_of_spread_to_gamma(dtype, offset, isa):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (POINTS, 70))
    for spread in [1e-12, 1e-5, 0.03, 1, 4, 12, 22, 30, 42, 100]:
        check_entropy((noise + offset) * spread, dtype)


@dtypes
@pytest.mark.parametrize("far", [1, 3, 12, 45])
def test_gaussian_entropy_of_a_tight_bulk_and_a_far_cluster(dtype, far, isa):
    rng = np.random.default_rng(far)
    for reach in (0.01, 3, 15, 22):
        x = 1e-3 * rng.normal(size=(POINTS, 90)) * (np.arange(POINTS) % 2)[:, None]
        x[:, :far] += reach * rng.uniform(0.9, 1, (POINTS, 1)) * (-1) ** far
        check_entropy(x, dtype)


@dtypes
@pytest.mark.parametrize("rest", [1e-3, 1e-8, 1e-14])
def test_gaussian_entropy_with_one_dominant_weight(dtype, rest, isa):
    weights = np.where(np.arange(60) == 7, 1, rest).astype(dtype)
    check_entropy(np.random.default_rng(1).normal(5, 2, (POINTS, 60)), dtype, weights)


@dtypes
def test_equal_members_have_no_gaussian_entropy(dtype, isa):
    levels = np.array([-3.3, 0, 0.7], dtype)
    x = np.broadcast_to(levels[:, None], (POINTS, 3, 50))
    assert not fq.decompose(fq.Samples(x), 1, RULES["gaussian"]).aleatoric.any()


@dtypes
@pytest.mark.parametrize("weights", [None, [1, 1e-6, 3, 0]])
def test_gaussian_decomposition_of_narrow_models_far_apart(dtype, weights, isa):
    rng = np.random.default_rng(2)
    for narrow, apart in [(1, 1), (1e-4, 5), (1e-6, 1e-6), (1, 0)]:
        x = narrow * rng.normal(size=(POINTS, 4, 25)) + apart * rng.normal(size=(POINTS, 4, 1))
        x[rng.random(x.shape) < 0.05] = np.nan
        check_decomposition(x, "gaussian", dtype, weights)


@dtypes
@pytest.mark.parametrize(
    ("members", "counts"),
    [(20, [20, 19, 20]), (18, [18, 3, 11]), (19, [19, 3, 11]), (300, [300, 2]), (4, [4, 3] * 20)],
    ids=["near", "four bits", "five bits", "two models", "many models"],
)
def test_crps_decomposition_with_unequal_counts(dtype, members, counts, isa):
    noise = np.random.default_rng(3).normal(size=(POINTS, len(counts), members))
    outlier = noise.copy()
    outlier[:, 0, 0] = -1e6
    for x in (noise, 1e5 + noise, 1e-12 * noise, np.maximum(noise, 0), noise.round(), outlier):
        x = np.where(np.arange(members) < np.array(counts)[:, None], x, np.nan)
        check_decomposition(x, "crps", dtype)


@dtypes
def test_models_of_any_sizes_are_pooled(dtype, isa):
    rng = np.random.default_rng(5)
    lengths = [(a, b) for a in (1, 15, 17, 64, 65, 255, 257) for b in (2, 63, 64, 100, 513, 2100)]
    for sizes in [*lengths, *(rng.integers(1, 90, count) for count in (3, 4, 7, 12, 30))]:
        models = [rng.normal(rng.normal(), 1, (POINTS, size)).astype(dtype) for size in sizes]
        found = fq.decompose([fq.Samples(x, fair=False) for x in models], estimator="bma").total
        pooled = np.concatenate(models, -1).astype(float)
        weights = np.repeat(1 / (len(sizes) * np.array(sizes)), sizes)
        below = weights[pooled.argsort()].astype(np.longdouble).cumsum(-1)[:, :-1]
        expected = (np.diff(np.sort(pooled)) * below * (1 - below)).sum(-1)
        np.testing.assert_allclose(found, expected.astype(float), rtol=BOUNDS[dtype])


@dtypes
def test_a_model_left_out_adds_nothing_to_the_pool(dtype, isa):
    x = np.random.default_rng(4).normal(size=(POINTS, 4, 12)).astype(dtype)
    expected = decomposition(x[:, :3], "crps", np.ones(3))
    x[:, 3], x[:, 3, 0] = np.nan, 1e9
    with pytest.warns(RuntimeWarning, match="one sample"):
        found = fq.decompose(fq.Samples(x), 1).total
    np.testing.assert_allclose(found, sum(expected).astype(float), rtol=BOUNDS[dtype])
