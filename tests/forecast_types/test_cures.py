"""Each cure that an error of the verbs names is followed, and gives the right result."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import fastuq as fq

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(3, 4)), RNG.normal(size=3)
MODELS = RNG.normal(size=(2, 3, 4))
LABELLED = xr.DataArray(X, {"x": [1, 2, 3]}, ("x", "member"), "t")
OBS = xr.DataArray(Y, {"x": [1, 2, 3]}, name="t")
SAMPLES, NORMAL, LOGISTIC = fq.Samples(X), fq.Normal(Y, 2.0), fq.Logistic(Y, 2.0)
GAUSSIAN = fq.GaussianKernel(2.0)


def kernel_score(x, y, kernel=np.abs, fair=1):
    count = x.shape[-1]
    pairs = kernel(x[..., None] - x[..., None, :]).sum((-1, -2))
    return kernel(x - y[..., None]).mean(-1) - pairs / (2 * count * (count - fair))


def gaussian(distance):
    return 1 - np.exp(-((distance / 2) ** 2))


def entropy(x):
    return np.abs(x[..., None] - x[..., None, :]).sum((-1, -2)) / 24


def aleatoric(*models, **options):
    return fq.decompose(*models, **options).aleatoric


def along(name, levels, **attrs):
    return xr.DataArray([1.0, 3.0], {name: (name, levels, attrs)})


CRPS = kernel_score(X, Y)
NORMAL_AT_ITS_MEAN = 2 * (np.sqrt(2) - 1) / np.sqrt(np.pi)
# The call, a part of its error, the call as cured, and what that must give.
CURES = [
    (lambda: fq.score(X, Y), r"Samples\(members\)", lambda: fq.score(fq.Samples(X), Y), CRPS),
    (lambda: fq.score([SAMPLES], Y), "each in turn", lambda: fq.score(SAMPLES, Y), CRPS),
    (
        lambda: fq.score(fq.Samples(X[:, :1]), Y),
        "pass fair=False",
        lambda: fq.score(fq.Samples(X[:, :1], fair=False), Y),
        abs(X[:, 0] - Y),
    ),
    (
        lambda: fq.score(SAMPLES, Y, "log"),
        "use 'crps' or 'gaussian'",
        lambda: fq.score(SAMPLES, Y, GAUSSIAN),
        kernel_score(X, Y, gaussian),
    ),
    (
        lambda: fq.score(fq.Samples(X.T, 0), Y[:, None]),
        "drop the last axis",
        lambda: fq.score(fq.Samples(X.T, 0), Y),
        CRPS,
    ),
    (
        lambda: fq.score(fq.Samples(X.T), Y),
        "check dim",
        lambda: fq.score(fq.Samples(X.T, dim=0), Y),
        CRPS,
    ),
    (
        lambda: fq.score(SAMPLES, Y, fq.Marginal()),
        "needs vector_dims",
        lambda: fq.score(SAMPLES, Y, fq.Marginal(), vector_dims=0),
        CRPS.sum(),
    ),
    (
        lambda: fq.score(NORMAL, Y, "energy", vector_dims=0),
        r"use Marginal\(rule\)",
        lambda: fq.score(NORMAL, Y, fq.Marginal("energy"), vector_dims=0),
        3 * NORMAL_AT_ITS_MEAN,
    ),
    (
        lambda: fq.score(LOGISTIC, Y, fq.Energy(0.5)),
        "use 'crps', 'gaussian', 'squared_error' or 'log'",
        lambda: fq.score(LOGISTIC, Y, "log"),
        -stats.logistic.logpdf(0, scale=2),
    ),
    (
        lambda: fq.Energy(2),
        "rule='squared_error'",
        lambda: fq.score(fq.Samples(X, fair=False), Y, "squared_error"),
        (X.mean(-1) - Y) ** 2,
    ),
    (
        lambda: fq.score(SAMPLES, Y, lambda x, y: abs(x - y)),
        r"Kernel\(function\)",
        lambda: fq.score(SAMPLES, Y, fq.Kernel(lambda x, y: abs(x - y))),
        CRPS,
    ),
    (
        lambda: fq.score(fq.Samples(LABELLED.chunk()), OBS.chunk(), "gaussian"),
        "give gamma explicitly",
        lambda: fq.score(fq.Samples(LABELLED.chunk()), OBS.chunk(), GAUSSIAN),
        kernel_score(X, Y, gaussian),
    ),
    (
        lambda: fq.score(SAMPLES, Y, fq.ThresholdWeighted("gaussian", Y - 99)),
        "give gamma",
        lambda: fq.score(SAMPLES, Y, fq.ThresholdWeighted(GAUSSIAN, Y - 99)),
        kernel_score(X, Y, gaussian),
    ),
    (
        lambda: fq.score(SAMPLES, np.zeros(3), "gaussian"),
        "give the bandwidth yourself",
        lambda: fq.score(SAMPLES, np.zeros(3), GAUSSIAN),
        kernel_score(X, np.zeros(3), gaussian),
    ),
    (
        lambda: fq.decompose(SAMPLES),
        r"entropy\(forecast\) gives",
        lambda: fq.entropy(SAMPLES),
        entropy(X),
    ),
    (
        lambda: fq.decompose(fq.Samples(MODELS), weights=[1, 3]),
        "name their dimension with dim=",
        lambda: aleatoric(fq.Samples(MODELS), 0, weights=[1, 3]),
        np.average(entropy(MODELS), 0, [1, 3]),
    ),
    (
        lambda: fq.decompose([*map(fq.Samples, MODELS)], 0),
        "dim must be left out",
        lambda: aleatoric([*map(fq.Samples, MODELS)]),
        entropy(MODELS).mean(0),
    ),
    (
        lambda: fq.decompose(fq.Samples(MODELS), 0, anomalies=True),
        "axis number as anomalies=",
        lambda: aleatoric(fq.Samples(MODELS), 0, anomalies=1),
        entropy(MODELS).mean(0),
    ),
    (
        lambda: fq.decompose(fq.NormalInverseGamma(0, 1, 3, 4), unbiased=True),
        "pass unbiased=False",
        lambda: aleatoric(fq.NormalInverseGamma(0, 1, 3, 4), rule="squared_error"),
        2,
    ),
    (
        lambda: fq.score(fq.Samples(xr.Dataset({"t": LABELLED, "u": LABELLED})), OBS),
        "select that variable",
        lambda: fq.score(fq.Samples(LABELLED), OBS),
        CRPS,
    ),
    (
        lambda: fq.score(fq.Samples(pd.DataFrame(X, [*"abc"])), pd.Series(Y[::-1], [*"cba"])),
        r"use \.reindex",
        lambda: fq.score(
            fq.Samples(pd.DataFrame(X, [*"abc"])), pd.Series(Y[::-1], [*"cba"]).reindex([*"abc"])
        ),
        CRPS,
    ),
    (
        lambda: fq.quantile(SAMPLES, 50),
        "divide percentiles by 100",
        lambda: fq.quantile(SAMPLES, 0.5),
        np.median(X, -1),
    ),
    (
        lambda: fq.probability(fq.Samples(LABELLED), above=Y),
        "pass a list or a DataArray",
        lambda: fq.probability(fq.Samples(LABELLED), above=OBS),
        (Y[:, None] < X).mean(-1),
    ),
    (
        lambda: fq.probability(SAMPLES, above=[-1, 0], below=[1, 2]),
        "give one as a single threshold",
        lambda: fq.probability(SAMPLES, above=[-1, 0], below=1),
        [((low < X) & (X < 1)).mean(-1) for low in (-1, 0)],
    ),
    (
        lambda: fq.Samples(along("quantile", [0.25, 0.75])),
        r"pass Quantiles\(values\)",
        lambda: fq.quantile(fq.Quantiles(along("quantile", [0.25, 0.75])), 0.5),
        2,
    ),
    (
        lambda: fq.Quantiles(along("percentile", [0.25, 0.75])),
        "pass levels=",
        lambda: fq.quantile(fq.Quantiles(along("percentile", [0, 1]), levels=[0.25, 0.75]), 0.5),
        2,
    ),
    (
        lambda: fq.Squared(NORMAL),
        r"Censored\(forecast, 0\)",
        lambda: fq.probability(fq.Squared(fq.Censored(NORMAL, 0)), above=4),
        stats.norm.sf(2, Y, 2),
    ),
    (
        lambda: fq.score(SAMPLES, Y, "CRSP"),
        "use one of .*crps",
        lambda: fq.score(SAMPLES, Y, "crps"),
        CRPS,
    ),
    (
        lambda: fq.Samples(2.0),
        "along an axis",
        lambda: fq.score(fq.Samples([2.0], fair=False), 5),
        3,
    ),
    (
        lambda: fq.Quantiles(2.0, levels=[0.5]),
        "along an axis",
        lambda: fq.quantile(fq.Quantiles([1, 3], levels=[0.25, 0.75]), 0.5),
        2,
    ),
    (
        lambda: fq.Quantiles(LABELLED, levels=[0.2, 0.4, 0.6, 0.8]),
        "name it with dim=",
        lambda: fq.quantile(fq.Quantiles(LABELLED, "member", levels=[0.2, 0.4, 0.6, 0.8]), 0.5),
        np.median(X, -1),
    ),
    (
        lambda: fq.Samples(X, weights=LABELLED**0),
        r"pass weights\.values",
        lambda: fq.score(fq.Samples(X, weights=(LABELLED**0).values), Y),
        CRPS,
    ),
    (
        lambda: fq.decompose([]),
        "at least two models",
        lambda: aleatoric([SAMPLES, SAMPLES]),
        entropy(X),
    ),
    (
        lambda: fq.decompose(fq.Samples(LABELLED), "member"),
        "see entropy",
        lambda: fq.entropy(fq.Samples(LABELLED)),
        entropy(X),
    ),
    (
        lambda: fq.decompose([fq.Samples(LABELLED)] * 2, weights={"a": 1, "b": 3}),
        "give weights as a list",
        lambda: aleatoric([fq.Samples(LABELLED)] * 2, weights=[1, 3]),
        entropy(X),
    ),
    (
        lambda: fq.decompose([NORMAL] * 2, rule="log", estimator="bma", unbiased=True),
        "estimator='pairwise'",
        lambda: aleatoric([NORMAL] * 2, rule="log", estimator="pairwise", unbiased=True),
        stats.norm.entropy(0, 2),
    ),
    (
        lambda: fq.decompose(fq.NormalInverseGamma(Y, 1, 3, 4), 0),
        "leave out dim",
        lambda: aleatoric(fq.NormalInverseGamma(Y, 1, 3, 4), rule="squared_error"),
        2,
    ),
    (
        lambda: fq.divergence(fq.NormalInverseGamma(Y, 1, 3, 4), NORMAL),
        "compare Normal forecasts",
        lambda: fq.divergence(fq.Normal(Y + 3, 2.0), NORMAL, "log"),
        9 / 8,
    ),
    (
        lambda: fq.score(NORMAL, Y, fq.Kernel(lambda x, y: abs(x - y))),
        "or use 'crps'",
        lambda: fq.score(NORMAL, Y, "crps"),
        NORMAL_AT_ITS_MEAN,
    ),
    (
        lambda: fq.median_heuristic(np.array([[1.0, 3.0]]), 1),
        r"pass Samples",
        lambda: fq.median_heuristic(fq.Samples(np.array([[1.0, 3.0]]))),
        2,
    ),
    (
        lambda: fq.median_heuristic(fq.Samples(along("member", [0, 1]).to_dataset(name="t"))),
        "select one",
        lambda: fq.median_heuristic(fq.Samples(along("member", [0, 1]))),
        2,
    ),
    (
        lambda: fq.median_heuristic(
            fq.Samples([[1.0, 3.0]]), rule=fq.ThresholdWeighted("gaussian", np.array([2.0]))
        ),
        "clip the values",
        lambda: fq.median_heuristic(fq.Samples(np.clip([[1.0, 3.0]], 2, None))),
        1,
    ),
    (
        lambda: fq.score(fq.Samples(LABELLED), OBS, fq.GaussianKernel([2.0, 2.0, 2.0])),
        "pass a DataArray",
        lambda: fq.score(fq.Samples(LABELLED), OBS, fq.GaussianKernel(2 * OBS**0)),
        kernel_score(X, Y, gaussian),
    ),
    (
        lambda: fq.probability(fq.Samples(LABELLED), above=[OBS.to_dataset()]),
        "select its variables",
        lambda: fq.probability(fq.Samples(LABELLED), above=[OBS]),
        [(Y[:, None] < X).mean(-1)],
    ),
    (
        lambda: fq.probability(fq.Samples(LABELLED.rename(x="threshold")), above=[0]),
        "rename it",
        lambda: fq.probability(fq.Samples(LABELLED), above=[0]),
        [(X > 0).mean(-1)],
    ),
]


@pytest.mark.parametrize(("call", "error", "cured", "expected"), CURES, ids=[c[1] for c in CURES])
def test_the_cure_works(call, error, cured, expected):
    with pytest.raises((TypeError, ValueError), match=error):
        call()
    np.testing.assert_allclose(cured(), expected, 1e-10, 1e-14)
