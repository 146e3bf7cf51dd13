"""Normal-inverse-gamma measures, by integrating the normal formulas over the variances."""

import mpmath as mp
import numpy as np
from scipy import stats


def variances(alpha, beta, power):
    """Nodes and weights for InvGamma(alpha, beta), for integrands that grow as variance^power."""
    width = min(1, alpha**-0.5)
    t = np.arange(-10 * width - 34 / (alpha - power), 10 * width, width / 4)
    weights = np.exp(alpha * (t - np.expm1(t)))
    return beta / alpha * np.exp(-t), weights / weights.sum()


def decompose(rule, mu, nu, alpha, beta, estimator="pairwise"):
    """(total, aleatoric, epistemic)."""
    v, w = variances(alpha, beta, rule.growth if estimator == "pairwise" else rule.bma_growth)
    if rule.name == "log":
        aleatoric = w @ np.log(2 * np.pi * np.e * v) / 2
        if estimator == "bma":
            total = _student(nu, alpha, beta).entropy()
            return total, aleatoric, total - aleatoric
        # The logs of the variance ratio cancel between (i, j) and (j, i).
        epistemic = w @ ((v[:, None] + (v[:, None] + v) / nu) / v - 1) @ w / 2
    else:
        aleatoric = w @ _centred(rule, 2 * v) / 2
        cross = w @ _centred(rule, (1 + 1 / nu) * (v[:, None] + v)) @ w
        epistemic = (cross - 2 * aleatoric) / (2 if estimator == "bma" else 1)
    return aleatoric + epistemic, aleatoric, epistemic


def entropy(rule, mu, nu, alpha, beta):
    return decompose(rule, mu, nu, alpha, beta, "bma")[0]


def score(rule, mu, nu, alpha, beta, y):
    if rule.name == "log":
        return -_student(nu, alpha, beta).logpdf(y - mu)
    v, w = variances(alpha, beta * (1 + 1 / nu), rule.growth)
    distance = mp.fdot(w, [rule.normal([mp.mpf(y - mu)], [mp.mpf(each)]) for each in v])
    return float(distance) - entropy(rule, mu, nu, alpha, beta)


def _student(nu, alpha, beta):
    return stats.t(2 * alpha, scale=np.sqrt(beta * (1 + nu) / (nu * alpha)))


def _centred(rule, v):
    """The kernel's mean for a difference that is N(0, v)."""
    if rule.name == "gaussian":
        return -np.expm1(-np.log1p(2 * v / float(rule.gamma) ** 2) / 2)
    return float(rule.normal([0], [1])) * v**rule.growth
