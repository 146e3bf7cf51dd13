"""The log rule for one-dimensional normal mixtures, each a list of (weight, mu, sigma)."""

import itertools

import mpmath as mp
import numpy as np

NODES, WEIGHTS = (np.longdouble(part) for part in np.polynomial.legendre.leggauss(20))
REACH = 10


def log_density(p, y):
    return mp.log(mp.fsum(w * mp.npdf(y, mu, sigma) for w, mu, sigma in p))


def cross_entropy(p, q):
    """-E_Q log p, term by term of Q, in extended precision on a mesh far finer than it needs."""
    p, q = (np.array([[float(x) for x in term] for term in m], np.longdouble) for m in (p, q))
    total = 0
    for weight, origin, unit in q:
        mu, sigma, peak = (p[:, 1] - origin) / unit, p[:, 2] / unit, np.log(p[:, 0] / p[:, 2])
        edges = _mesh(mu, sigma, peak)
        half = np.diff(edges)[:, None] / 2
        t = edges[:-1, None] + half * (1 + NODES)
        logs = peak - ((t[..., None] - mu) / sigma) ** 2 / 2
        top = logs.max(-1)
        log_p = top + np.log(np.exp(logs - top[..., None]).sum(-1))
        total -= weight * (half * WEIGHTS * np.exp(-t * t / 2) * log_p).sum()
    return mp.mpf(float(total)) / mp.sqrt(2 * mp.pi) + mp.log(2 * mp.pi) / 2


def _mesh(mu, sigma, peak):
    """Even panels, graded towards each narrow term and each point where two terms cross."""
    features = list(zip(mu, sigma, strict=True))
    for i, j in itertools.combinations(range(len(mu)), 2):
        i, j = (i, j) if sigma[i] < sigma[j] else (j, i)
        ratio, gap = sigma[i] / sigma[j], (mu[j] - mu[i]) / sigma[j]
        # The two are equal at mu[i] + z sigma[i], where a z² + 2 b z + c = 0.
        a, b, c = 1 - ratio**2, ratio * gap, -(gap**2) - 2 * (peak[i] - peak[j])
        root = np.sqrt(max(b * b - a * c, 0))
        far = -(b + np.copysign(root, b))
        roots = ([far / a] if a else []) + ([c / far] if far else [])
        features += [(mu[i] + z * sigma[i], sigma[i] / (1 + root)) for z in roots]
    edges = [np.arange(-REACH, REACH + 0.5, 0.5, dtype=np.longdouble)]
    for place, width in features:
        if abs(place) < REACH + 1 and width < 0.5:
            steps = max(width, 1e-15) * np.longdouble(2) ** np.arange(52)
            edges += [place - steps[steps < 1], place + steps[steps < 1]]
    return np.unique(np.clip(np.concatenate(edges), -REACH, REACH))
