"""Slow references for the fits: losses from SciPy's distributions, and SciPy's optimiser."""

import numpy as np
from scipy import optimize, special

NODES, WEIGHTS = np.polynomial.legendre.leggauss(48)
# The logarithm of the CDF and of the density.
FAMILIES = {
    "normal": (special.log_ndtr, lambda z: -(z**2) / 2 - np.log(2 * np.pi) / 2),
    "logistic": (special.log_expit, lambda z: special.log_expit(z) + special.log_expit(-z)),
}


def integral(function, start, stop):
    half = (stop - start)[:, None] / 2
    return (half * function(start[:, None] + half * (1 + NODES))) @ WEIGHTS


def losses(objective, mu, scale, y):
    """Each case's loss. The CRPS is the integral of its definition."""
    log_cdf, log_density = FAMILIES[objective.family]
    z, low, high = ((x - mu) / scale for x in (y, objective.lower, objective.upper))
    # Relative to the probability above the lower bound, which may be tiny.
    lift = log_cdf(-low) if objective.truncated else np.zeros_like(z)
    cut = np.exp(log_cdf(-high) - lift) if objective.truncated else np.zeros_like(z)
    if objective.loss == "log":
        inside = np.log(scale) - log_density(z)
        if objective.truncated:
            return inside + lift + np.log1p(-cut)
        return np.where(z <= low, -log_cdf(z), np.where(z >= high, -log_cdf(-z), inside))

    def above(t):
        return (np.exp(log_cdf(-t) - lift[:, None]) - cut[:, None]) / (1 - cut[:, None])

    first = np.maximum(low, np.minimum(z, 0) - 14)
    last = np.minimum(high, np.maximum(z, 0) + 14)
    under = integral(lambda t: (1 - above(t)) ** 2, first, z)
    return scale * (under + integral(lambda t: above(t) ** 2, z, last))


def mean_loss(objective, coefficients, y, m, log_s, features=(), weights=None):
    location, log_scale = np.reshape(coefficients, (2, -1))
    mu = location @ [np.ones_like(y), m, *features]
    scale = np.exp(log_scale @ [np.ones_like(y), log_s, *features])
    return np.average(losses(objective, mu, scale, y), weights=weights)


def optimum(objective, y, m, log_s, features=(), weights=None):
    """The coefficients, as (2, terms), and their mean loss."""
    start = np.zeros((2, 2 + len(features)))
    start[0, 1] = 1
    found = optimize.minimize(
        lambda c: mean_loss(objective, c, y, m, log_s, features, weights),
        start.ravel(),
        method="BFGS",
        options={"gtol": 1e-6},
    )
    return found.x.reshape(2, -1), found.fun


def simulate(rng, objective, shape):
    """Observations, means and spreads from the model, with (a, b, c, d) = (0.3, 0.9, 0.1, 0.5)."""
    m, s = rng.normal(0.5, 1.5, shape), np.exp(rng.normal(0, 0.5, shape))
    mu, scale = 0.3 + 0.9 * m, np.exp(0.1) * np.sqrt(s)
    cdf, inverse = {
        "normal": (special.ndtr, special.ndtri),
        "logistic": (special.expit, special.logit),
    }[objective.family]
    level = rng.uniform(size=shape)
    if objective.truncated:
        top, bottom = (cdf((mu - bound) / scale) for bound in (objective.lower, objective.upper))
        level = bottom + level * (top - bottom)
    return np.clip(mu - scale * inverse(level), objective.lower, objective.upper), m, s
