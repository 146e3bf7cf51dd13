"""The quadrature behind the log rule for mixtures."""

import mpmath as mp
import numpy as np
import pytest

from fastuq._engine.log_quadrature import cross_entropy
from tests.reference import mixtures

# The spread of the means, and of the sigmas and the weights in decades.
SHAPES = {
    "overlapping": (1, 0.1, 0.3),
    "touching": (4, 0.3, 0.5),
    "separate": (30, 0.3, 0.5),
    "far apart": (1e6, 1, 1),
    "unlike widths": (1, 1.5, 1),
    "spikes": (1, 6, 1),
    "faint terms": (8, 0.5, 6),
    "nearly equal": (1e-7, 1e-7, 1),
}


def draw(rng, shape, scale, offset):
    apart, widths, weights = SHAPES[shape]
    mu, sigma, w = rng.normal(size=(3, rng.integers(1, 6)))
    w = 10 ** (weights * w)
    return (offset + apart * mu) * scale, scale * 10 ** (widths * sigma), w / w.sum()


def terms(mu, sigma, w):
    return list(zip(w, mu, sigma, strict=True))


@pytest.mark.parametrize("shape", SHAPES)
def test_cross_entropy_matches_the_reference(shape):
    rng = np.random.default_rng(0)
    for scale, offset in [(1, 0), (1, 1e5), (1e-12, 1e5), (1e12, 0)] * 2:
        p, q = draw(rng, shape, scale, offset), draw(rng, shape, scale, offset)
        for other in (p, q):
            expected = float(mixtures.cross_entropy(terms(*p), terms(*other)))
            assert cross_entropy(*p, *other) == pytest.approx(expected, rel=1e-9, abs=1e-9)


def test_the_reference_matches_mpmath():
    p, q = [(0.3, 0.0, 1.0), (0.7, 4.0, 0.2)], [(0.5, 1.0, 2.0), (0.5, 3.0, 0.5)]
    expected = mp.quad(
        lambda y: -mp.exp(mixtures.log_density(q, y)) * mixtures.log_density(p, y),
        [-20, -5, 0, 2, 3, 3.2, 3.5, 4, 4.7, 5, 5.3, 6, 10, 22],
    )
    assert float(mixtures.cross_entropy(p, q)) == pytest.approx(float(expected), rel=1e-12)


def test_terms_without_weight_are_skipped():
    p = np.array([[1e9, 0.0, 2.0], [1e-9, 1.0, 0.5], [0.0, 0.4, 0.6]])
    kept = terms(*p[:, 1:])
    assert cross_entropy(*p, *p) == pytest.approx(float(mixtures.cross_entropy(kept, kept)), 1e-9)


def test_no_spike_is_too_narrow_to_be_found():
    rng = np.random.default_rng(0)
    for width in np.geomspace(1e-11, 1e-7, 25):
        p = np.array([[0.0, rng.normal()], [1.0, width], [0.9, 0.1]])
        expected = float(mixtures.cross_entropy(terms(*p), terms(*p)))
        assert cross_entropy(*p, *p) == pytest.approx(expected, rel=1e-9, abs=1e-9)
