import mpmath
import numpy as np
import pytest

from fastuq._engine.mixture import mixture_cutoff, mixture_transform

MU, SIGMA, WEIGHTS = [-1.0, 0.5, 4.0], [0.3, 1.0, 0.1], [2.0, 5.0, 1.0]


@mpmath.workdps(60)
def exact_transform(s):
    side = 1 if s < 0.5 else -1
    terms = zip(MU, SIGMA, WEIGHTS, strict=True)
    tail = sum(w * mpmath.ncdf(side * (mpmath.mpf(s) - m) / sd) for m, sd, w in terms) / 8
    start = -mpmath.sqrt(-2 * mpmath.log(tail))
    return side * float(mpmath.findroot(lambda z: mpmath.log(mpmath.ncdf(z) / tail), start))


@pytest.mark.parametrize("s", [-1e4, -40, -35, -9, -1, 0.2, 0.6, 4, 9, 30, 36, 37, 50, 1e3, 1e6])
def test_matches_high_precision_far_into_both_tails(s):
    t = exact_transform(s)
    assert mixture_transform(MU, SIGMA, WEIGHTS, s) == pytest.approx(t, rel=2e-12)
    assert mixture_cutoff(MU, SIGMA, WEIGHTS, t) == pytest.approx(s, rel=1e-9)


@pytest.mark.parametrize("terms", [1, 2, 30])
@pytest.mark.parametrize("offset", [0.0, 101325.0])
def test_a_tie_with_the_threshold_is_covered(terms, offset):
    rng = np.random.default_rng(terms)
    mu, sigma = offset + rng.normal(size=(5000, terms)), np.exp(2 * rng.normal(size=(5000, terms)))
    s = offset + rng.normal(size=5000) * 10 ** rng.uniform(-3, 4, size=5000)
    t = mixture_transform(mu, sigma, None, s)
    cutoff = mixture_cutoff(mu, sigma, None, t)
    assert (cutoff >= s).all()
    np.testing.assert_allclose(mixture_transform(mu, sigma, None, cutoff), t, rtol=1e-5, atol=1e-5)


def test_the_cutoff_passes_a_flat_stretch():
    assert 80 < mixture_cutoff([0, 100], 1.0, None, 0.0) < 100


def test_point_masses():
    assert mixture_cutoff([2.0], [0.0], None, 1.3) == pytest.approx(2)
    found = mixture_cutoff([1.0, 2.0], 0.0, None, [-1.0, 0.0, 1.0])
    np.testing.assert_allclose(found, [1, 2, 2], rtol=1e-14)
    assert (found >= [1, 2, 2]).all()


@pytest.mark.parametrize("function", [mixture_transform, mixture_cutoff])
@pytest.mark.parametrize("terms", [1, 3])
def test_infinite_and_missing_values_pass_through(function, terms):
    values = [-np.inf, np.inf, np.nan]
    np.testing.assert_array_equal(function(MU[:terms], SIGMA[:terms], None, values), values)


@pytest.mark.parametrize("function", [mixture_transform, mixture_cutoff])
def test_missing_terms_are_left_out_and_invalid_ones_give_nan(function):
    mu = [[0, np.nan], [0, 9], [np.nan, np.nan], [0, np.inf], [0, 1], [0, 1]]
    sigma = [[1, 1], [1, 1], [1, 1], [1, 1], [1, -1], [1, 1]]
    weights = [[1, 1], [3, 0], [1, 1], [1, 1], [1, 1], [1, -1]]
    np.testing.assert_allclose(function(mu, sigma, weights, 0.7), [0.7, 0.7] + [np.nan] * 4)
