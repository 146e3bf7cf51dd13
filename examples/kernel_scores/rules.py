"""The four scoring rules: as fastuq names them, and as PyTorch losses on a network's outputs."""

import math

import torch
from networks import evidential, normal
from torch import Tensor

import fastuq as fq


def four_rules(gamma: float) -> dict:
    """The paper's rules. One bandwidth serves a whole comparison."""
    rules = {name: name for name in ("log", "squared_error", "energy")}
    return rules | {"gaussian": fq.GaussianKernel(gamma)}


def log_loss(output: Tensor, y: Tensor) -> Tensor:
    mu, sigma = normal(output)
    return sigma.log() + ((y - mu) / sigma) ** 2 / 2


def squared_loss(output: Tensor, y: Tensor) -> Tensor:
    return (y - output[..., 0]) ** 2


def crps_loss(output: Tensor, y: Tensor) -> Tensor:
    mu, sigma = normal(output)
    z = (y - mu) / (sigma * math.sqrt(2))
    return (y - mu) * z.erf() + sigma * (math.sqrt(2) * (-z * z).exp() - 1) / math.sqrt(math.pi)


def gaussian_loss(output: Tensor, y: Tensor, gamma: float) -> Tensor:
    """The Gaussian kernel score, less its constant."""
    mu, sigma = normal(output)
    to_obs, to_self = gamma**2 + 2 * sigma**2, gamma**2 + 4 * sigma**2
    return gamma * (to_self.rsqrt() / 2 - to_obs.rsqrt() * (-((y - mu) ** 2) / to_obs).exp())


def evidential_loss(output: Tensor, y: Tensor, penalty: Tensor) -> Tensor:
    """The Student-t log loss, plus a penalty on evidence that goes with errors."""
    mu, nu, alpha, beta = evidential(output)
    scale = (beta * (1 + nu) / (nu * alpha)).sqrt()
    predictive = torch.distributions.StudentT(2 * alpha, mu, scale, validate_args=False)
    return penalty * (y - mu).abs() * (2 * nu + alpha) - predictive.log_prob(y)
