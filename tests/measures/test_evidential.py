"""Normal-inverse-gamma forecasts, from the edge of their domain to the normal limit."""

import itertools

import mpmath as mp
import numpy as np
import pytest

import fastuq as fq
from tests.reference import evidential as reference
from tests.reference import rules

RULES = {
    "crps": (rules.Energy(1), "crps"),
    "energy 0.1": (rules.Energy(0.1), fq.Energy(0.1)),
    "energy 1.9": (rules.Energy(1.9), fq.Energy(1.9)),
    "narrow gaussian": (rules.Gaussian(0.01), fq.GaussianKernel(0.01)),
    "gaussian": (rules.Gaussian(1.5), fq.GaussianKernel(1.5)),
    "wide gaussian": (rules.Gaussian(1e4), fq.GaussianKernel(1e4)),
    "squared_error": (rules.SquaredError(), "squared_error"),
    "log": (rules.Log(), "log"),
}


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("fields", [(1, 0.3, 1.6, 2), (-2, 5, 3, 0.01), (0, 1e6, 400, 900)])
def test_matches_integration_over_the_variances(name, fields):
    rule, own = RULES[name]
    p, tolerance = fq.NormalInverseGamma(*fields), 1e-8 if rule.name == "gaussian" else 1e-12
    for estimator in ("pairwise", "bma"):
        total, *parts = reference.decompose(rule, *fields, estimator)
        found = fq.decompose(p, rule=own, estimator=estimator)[1:]
        assert np.ravel(found) == pytest.approx(parts, abs=tolerance * abs(total))
    assert fq.entropy(p, own) == pytest.approx(total, tolerance, 0)
    for y in (0.7, 40.0):
        expected = reference.score(rule, *fields, y)
        found = fq.score(p, y, own)
        assert found == pytest.approx(expected, abs=tolerance * (abs(expected) + abs(total)))


@pytest.mark.parametrize("alpha", [0.1, 0.5, 1.0])
def test_the_gaussian_kernel_needs_no_moments(alpha):
    rule, own = RULES["gaussian"]
    p = fq.NormalInverseGamma(0, 2, alpha, 0.5)
    expected = reference.entropy(rule, 0, 2, alpha, 0.5)
    assert fq.entropy(p, own) == pytest.approx(expected, 1e-8)


@pytest.mark.parametrize("exponent", [0.01, 0.5, 1.0, 1.99])
def test_energy_from_the_least_alpha_to_the_normal_limit(exponent):
    q = mp.mpf(exponent) / 2
    for excess, nu in itertools.product([1e-6, 0.3, 1 - float(q), 11, 13, 1e3, 1e9], [0.5, 1e9]):
        p = fq.NormalInverseGamma(0, nu, exponent / 2 + excess, 3)
        a = mp.mpf(float(p.alpha))
        width = mp.sqrt(6 * (1 + 1 / mp.mpf(nu)))
        normal = width ** (2 * q) * mp.gamma(q + 0.5) / mp.sqrt(mp.pi)
        total = normal / 2 / mp.rf(2 * a - q, q) * mp.beta(a - q, a - q) / mp.beta(a, a)
        aleatoric = normal / 2 * (2 / (1 + 1 / mp.mpf(nu))) ** q / mp.rf(a - q, q)
        found = fq.decompose(p, rule=fq.Energy(exponent), estimator="bma")[1:]
        assert found[0] == pytest.approx(float(aleatoric), 1e-12, 0)
        assert found[1] == pytest.approx(float(total - aleatoric), 1e-10, 0)
        for z in (0, 1e-3, 1, 1.9, 2.1, 9, 11, 1e3, 1e8) if excess < 100 else (0, 1, 9, 11, 1e8):
            y = float(z * width / mp.sqrt(max(a, 1)))
            ratio = mp.hyp2f1(-q, a - q, 0.5, -((y / width) ** 2))
            distance = normal / mp.rf(a - q, q) * ratio
            found = fq.score(p, y, fq.Energy(exponent))
            assert found == pytest.approx(float(distance - total), abs=1e-12 * float(distance))


@pytest.mark.parametrize("alpha", [1e-3, 0.5, 11.9, 12.1, 1e4, 1e12])
def test_log_entropy_at_any_alpha(alpha):
    a = mp.mpf(alpha)
    expected = (a + 0.5) * (mp.digamma(a + 0.5) - mp.digamma(a)) + mp.log(3 * mp.beta(a, 0.5))
    found = fq.entropy(fq.NormalInverseGamma(0, 2, alpha, 3), "log")
    assert found == pytest.approx(float(expected), rel=1e-12, abs=1e-12)
