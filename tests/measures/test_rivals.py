"""Agreement with scoringrules and properscoring."""

import numpy as np
import pytest

import fastuq as fq

RNG = np.random.default_rng(0)
MEMBERS, OBS = RNG.normal(size=(40, 11)), RNG.normal(size=40)
WEIGHTS, SIGMA = RNG.uniform(0.3, 2, (2, 40, 11))
VECTORS, VECTOR_OBS = RNG.normal(size=(40, 11, 3)), RNG.normal(size=(40, 3))


@pytest.fixture(scope="module")
def sr():
    return pytest.importorskip("scoringrules")


def agree(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)


def test_properscoring(isa):
    ps = pytest.importorskip("properscoring")
    gappy = np.where(WEIGHTS < 0.5, np.nan, MEMBERS)
    agree(fq.score(fq.Samples(gappy, fair=False), OBS), ps.crps_ensemble(OBS, gappy))
    weighted = fq.Samples(MEMBERS, weights=WEIGHTS, fair=False)
    agree(fq.score(weighted, OBS), ps.crps_ensemble(OBS, MEMBERS, weights=WEIGHTS))
    normal = MEMBERS[:, 0], SIGMA[:, 0]
    agree(fq.score(fq.Normal(*normal), OBS), ps.crps_gaussian(OBS, *normal))


@pytest.mark.parametrize(("fair", "estimator"), [(True, "fair"), (False, "nrg")])
def test_scoringrules_on_samples(sr, fair, estimator, isa):
    theirs = {"estimator": estimator, "backend": "numpy"}
    scalars, vectors = fq.Samples(MEMBERS, fair=fair), fq.Samples(VECTORS, 1, fair=fair)
    kernel = fq.GaussianKernel(2**0.5)
    agree(fq.score(scalars, OBS), sr.crps_ensemble(OBS, MEMBERS, **theirs))
    agree(fq.score(scalars, OBS, kernel), sr.gksuv_ensemble(OBS, MEMBERS, **theirs))
    agree(
        fq.score(scalars, OBS, fq.ThresholdWeighted("crps", 0.2, 1.5)),
        sr.twcrps_ensemble(OBS, MEMBERS, 0.2, 1.5, **theirs),
    )
    for rule, function in [
        ("energy", sr.es_ensemble),
        (kernel, sr.gksmv_ensemble),
        (fq.Variogram(0.5), sr.vs_ensemble),
    ]:
        ours = fq.score(vectors, VECTOR_OBS, rule, vector_dims=2)
        agree(ours, function(VECTOR_OBS, VECTORS, **theirs))


def test_scoringrules_on_distributions(sr, isa):
    mu, sigma, numpy = MEMBERS[:, 0], SIGMA[:, 0], {"backend": "numpy"}
    weights = WEIGHTS / WEIGHTS.sum(axis=1, keepdims=True)
    nu, alpha, beta = SIGMA[:, 1], 1 + SIGMA[:, 2], SIGMA[:, 3]
    student = 2 * alpha, mu, np.sqrt(beta * (1 + nu) / (nu * alpha))
    for forecast, family, parameters in [
        (fq.Normal(mu, sigma), "normal", (mu, sigma)),
        (
            fq.NormalMixture(MEMBERS, SIGMA, 1, weights=WEIGHTS),
            "mixnorm",
            (MEMBERS, SIGMA, weights),
        ),
        (fq.NormalInverseGamma(mu, nu, alpha, beta), "t", student),
    ]:
        for rule, prefix in [("crps", "crps"), ("log", "logs")]:
            theirs = getattr(sr, f"{prefix}_{family}")(OBS, *parameters, **numpy)
            agree(fq.score(forecast, OBS, rule), theirs)
