"""What a careful user would write without fastuq. Models or members are on the first axis."""

import math

import numba
import numpy as np
from scipy import special


def pair_sum(ordered):
    """The sum over pairs of |x_i − x_j|, for values sorted along the last axis."""
    n = ordered.shape[-1]
    return ordered @ (2 * np.arange(1, n + 1) - n - 1).astype(ordered.dtype)


def sorted_crps(members, obs, axis):
    ordered = np.array(np.moveaxis(members, axis, -1), order="C")
    ordered -= obs[..., None]
    ordered.sort()
    n = ordered.shape[-1]
    spread = pair_sum(ordered) / (n * (n - 1))
    return np.abs(ordered, out=ordered) @ np.full(n, 1 / n, ordered.dtype) - spread


def sorted_decomposition(samples):
    models, n, points = samples.shape
    ordered = np.array(samples.transpose(2, 0, 1), order="C")
    ordered.sort()
    within = pair_sum(ordered).sum(-1)
    pooled = ordered.reshape(points, -1)
    pooled.sort()
    aleatoric = within / (models * n * (n - 1))
    across = 2 * (pair_sum(pooled) - within) / (models * n) ** 2
    return across - 2 * aleatoric * (models - 1) / models


def hyp1f1_decomposition(mu, sigma, beta):
    variance = sigma[:, None] ** 2 + sigma**2
    shape = special.hyp1f1(-beta / 2, 0.5, -((mu[:, None] - mu) ** 2) / (2 * variance))
    kernel = (2 * variance) ** (beta / 2) * math.gamma((beta + 1) / 2) / math.sqrt(math.pi) * shape
    return kernel.mean((0, 1)) - np.diagonal(kernel).mean(-1)


@numba.njit(fastmath=True)
def erf_loop_decomposition(mu, sigma):
    """Models are on the last axis here, which suits the loop best."""
    points, models = mu.shape
    epistemic = np.empty(points)
    for p in range(points):
        total = 0.0
        for i in range(models):
            for j in range(i):
                s = math.sqrt(sigma[p, i] ** 2 + sigma[p, j] ** 2)
                z = abs(mu[p, i] - mu[p, j]) / s
                mean = z * math.erf(z / math.sqrt(2)) + math.sqrt(2 / math.pi) * math.exp(
                    -z * z / 2
                )
                total += s * mean - (sigma[p, i] + sigma[p, j]) / math.sqrt(math.pi)
        epistemic[p] = 2 * total / models**2
    return epistemic


def gram_energy_score(members, obs):
    centred = members - obs
    gram = (centred @ centred.T).astype(np.float64)
    squares = np.diagonal(gram)
    distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * gram, 0))
    n = len(members)
    return np.sqrt(squares).mean() - distances.sum() / (2 * n * (n - 1))
