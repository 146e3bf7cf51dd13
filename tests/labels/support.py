"""Small labelled examples, and the CRPS measures written straight from their definitions."""

import numpy as np
import pandas as pd
import xarray as xr


def field(seed=0, dtype=np.float64, attrs=None, **coords):
    """Random values. A coordinate given as a number is a dimension of that length, unlabelled."""
    shape = [c if isinstance(c, int) else len(c) for c in coords.values()]
    labels = {name: c for name, c in coords.items() if not isinstance(c, int)}
    values = np.random.default_rng(seed).normal(size=shape).astype(dtype)
    return xr.DataArray(values, dims=list(coords), coords=labels, attrs=attrs)


def days(count, start="2020-01-01", freq="D"):
    return pd.date_range(start, periods=count, freq=freq)


def leads(*values):
    return pd.to_timedelta(values, "D")


def mean_distance(x, y):
    return np.abs(x[..., :, None] - y[..., None, :]).mean(axis=(-2, -1))


def entropy(x):
    """Fair, with the members last."""
    n = x.shape[-1]
    return mean_distance(x, x) * n / (n - 1) / 2


def crps(x, y):
    return mean_distance(x, np.asarray(y)[..., None]) - entropy(x)


def divergence(x, y):
    return mean_distance(x, y) - entropy(x) - entropy(y)


def decomposition(models, weights=None):
    """Aleatoric and epistemic parts of a list of ensembles."""
    weights = [1.0] * len(models) if weights is None else weights
    shares = [w / sum(weights) for w in weights]
    aleatoric = sum(w * entropy(x) for w, x in zip(shares, models, strict=True))
    pairs = [(i, j) for i in range(len(models)) for j in range(len(models)) if i != j]
    epistemic = sum(shares[i] * shares[j] * divergence(models[i], models[j]) for i, j in pairs)
    return aleatoric, epistemic


def energy(x, y):
    """The fair energy score for x as (..., member, component) and y as (..., component)."""
    n = x.shape[-2]
    within = np.linalg.norm(x[..., :, None, :] - x[..., None, :, :], axis=-1).sum(axis=(-2, -1))
    return np.linalg.norm(x - y[..., None, :], axis=-1).mean(axis=-1) - within / (2 * n * (n - 1))


def close(actual, expected, tolerance=1e-11):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
