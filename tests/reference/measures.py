"""The four verbs at one point, by double loops in mpmath."""

from typing import NamedTuple

import mpmath as mp
import numpy as np

from tests.reference import mixtures


class Term(NamedTuple):
    weight: object
    mu: list
    sigma: list


class Model(NamedTuple):
    """Weighted normal terms. A sample is a term whose sigma is 0."""

    terms: list
    fair: float = 0.0


def normals(mu, sigma, weights=None, fair=0.0):
    """A model from arrays of shape (), (member,) or (member, component), less missing members."""
    mu, sigma = np.broadcast_arrays(np.asarray(mu, float), np.asarray(sigma, float))
    mu, sigma = (a.reshape(len(a) if a.ndim else 1, -1) for a in (mu, sigma))
    weights = np.ones(len(mu)) if weights is None else np.asarray(weights, float)
    kept = (weights > 0) & ~np.isnan(mu + sigma).any(axis=1)
    whole = mp.fsum(weights[kept])
    rows = zip(weights[kept], mu[kept], sigma[kept], strict=True)
    return Model([Term(mp.mpf(w) / whole, _vector(m), _vector(s)) for w, m, s in rows], fair)


def samples(values, weights=None, fair=True):
    return normals(values, 0, weights, float(fair))


def is_defined(model):
    return len(model.terms) >= (2 if model.fair else 1)


def cross(rule, p, q):
    """A(P, Q), the kernel's mean over independent draws."""
    return mp.fsum(a.weight * b.weight * _pair(rule, a, b) for a in p.terms for b in q.terms)


def entropy(rule, p):
    if rule.name == "log":
        return _cross_entropy(p, p)
    plain = cross(rule, p, p) / 2
    if not p.fair:
        return plain
    return p.fair * plain / (1 - mp.fsum(a.weight**2 for a in p.terms)) + (1 - p.fair) * plain


def point_mass(y):
    return normals(np.reshape(y, (1, -1)), 0)


def score(rule, p, y):
    if rule.name == "log":
        y = _vector(np.ravel(y))
        densities = (a.weight * mp.fprod(map(mp.npdf, y, a.mu, a.sigma)) for a in p.terms)
        return -mp.log(mp.fsum(densities))
    return cross(rule, p, point_mass(y)) - entropy(rule, p)


def divergence(rule, p, q):
    if rule.name == "log":
        return _cross_entropy(p, q) - entropy(rule, q)
    return cross(rule, p, q) - entropy(rule, p) - entropy(rule, q)


def decompose(rule, models, weights=None, estimator="pairwise", unbiased=False):
    """(total, aleatoric, epistemic) over the models that are defined."""
    weights = np.ones(len(models)) if weights is None else np.asarray(weights, float)
    kept = [(w, p) for w, p in zip(weights, models, strict=True) if w > 0 and is_defined(p)]
    if not kept:
        return mp.nan, mp.nan, mp.nan
    whole = mp.fsum(w for w, _ in kept)
    kept = [(mp.mpf(w) / whole, p, entropy(rule, p)) for w, p in kept]
    aleatoric = mp.fsum(w * h for w, _, h in kept)
    if len(kept) == 1 < len(models):
        return mp.nan, aleatoric, mp.nan
    if rule.name == "log" and estimator == "bma":
        pooled = Model([a._replace(weight=w * a.weight) for w, p, _ in kept for a in p.terms])
        epistemic = entropy(rule, pooled) - aleatoric
    else:
        epistemic = _pairwise(rule, kept) / (2 if estimator == "bma" else 1)
    if unbiased:
        epistemic /= 1 - mp.fsum(w**2 for w, _, _ in kept)
    return aleatoric + epistemic, aleatoric, epistemic


def _pairwise(rule, kept):
    total = 0
    for i, (v, p, h_p) in enumerate(kept):
        for w, q, h_q in kept[:i]:
            if rule.name == "log":
                total += v * w * (_cross_entropy(p, q) + _cross_entropy(q, p) - h_p - h_q)
            else:
                total += 2 * v * w * (cross(rule, p, q) - h_p - h_q)
    return total


def _pair(rule, a, b):
    if not any(a.sigma) and not any(b.sigma):
        return rule.kernel(a.mu, b.mu)
    delta = [x - y for x, y in zip(a.mu, b.mu, strict=True)]
    return rule.normal(delta, [s**2 + t**2 for s, t in zip(a.sigma, b.sigma, strict=True)])


def _cross_entropy(p, q):
    if len(p.terms) > 1:
        return mixtures.cross_entropy(*([(w, *mu, *s) for w, mu, s in m.terms] for m in (p, q)))
    (a,) = p.terms
    return mp.fsum(
        b.weight * (mp.log(2 * mp.pi * s**2) + (t**2 + (m - n) ** 2) / s**2) / 2
        for b in q.terms
        for m, s, n, t in zip(a.mu, a.sigma, b.mu, b.sigma, strict=True)
    )


def _vector(values):
    return [mp.mpf(float(x)) for x in values]
