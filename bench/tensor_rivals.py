"""The scores as they are usually written for PyTorch or JAX, with the members on the first axis.

`xp` is torch or jax.numpy. All are the fair scores.
"""

import math

import torch


def crps_by_pairs(x, y, xp=torch):
    spread = xp.abs(x[None] - x[:, None]).sum((0, 1))
    return xp.abs(x - y).mean(0) - spread / (2 * len(x) * (len(x) - 1))


def crps_by_sort(x, y):
    ranks = torch.arange(1 - len(x), len(x), 2, device=x.device)[:, None]
    return (x - y).abs().mean(0) - (ranks * x.sort(0).values).sum(0) / (len(x) * (len(x) - 1))


def by_rows(kernel):
    """A kernel score that holds one member's pairs at a time."""

    def score(x, y):
        spread = sum(kernel(x[k + 1 :] - x[k]).sum(0) for k in range(len(x) - 1))
        return kernel(x - y).mean(0) - spread / (len(x) * (len(x) - 1))

    return score


def gaussian_kernel(difference, xp=torch):
    return 1 - xp.exp(-difference * difference)


def gaussian_by_pairs(x, y, xp=torch):
    spread = gaussian_kernel(x[None] - x[:, None], xp).sum((0, 1))
    return gaussian_kernel(x - y, xp).mean(0) - spread / (2 * len(x) * (len(x) - 1))


def epistemic_of_normals(mu, sigma, xp=torch, erf=torch.erf):
    """Pairwise, under the CRPS."""
    width = xp.sqrt(2 * (sigma[None] ** 2 + sigma[:, None] ** 2))
    z = (mu[None] - mu[:, None]) / width
    distance = width * (z * erf(z) + xp.exp(-z * z) / math.sqrt(math.pi))
    return distance.mean((0, 1)) - sigma.mean(0) * 2 / math.sqrt(math.pi)


def with_gradient(loss):
    """From a function that gives a loss to one that gives its gradient by the first argument."""

    def step(x, *others):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(loss(x, *others), x)[0]

    return step
