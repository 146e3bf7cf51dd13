"""The four scoring rules, and the losses on a network's outputs."""

from collections.abc import Callable

import torch
from networks import evidential, normal
from torch import Tensor

import fastuq as fq


def four_rules(gamma: float) -> dict:
    """The paper's rules. One bandwidth serves a whole comparison."""
    rules = {name: name for name in ("log", "squared_error", "energy")}
    return rules | {"gaussian": fq.GaussianKernel(gamma)}


def normal_loss(rule) -> Callable[[Tensor, Tensor], Tensor]:
    """The score of a network that predicts a normal distribution."""
    return lambda output, y: fq.score(fq.Normal(*normal(output)), y, rule)


def evidential_loss(output: Tensor, y: Tensor, penalty: Tensor) -> Tensor:
    """The Student-t log loss, plus a penalty on evidence that goes with errors."""
    mu, nu, alpha, beta = evidential(output)
    scale = (beta * (1 + nu) / (nu * alpha)).sqrt()
    predictive = torch.distributions.StudentT(2 * alpha, mu, scale, validate_args=False)
    return penalty * (y - mu).abs() * (2 * nu + alpha) - predictive.log_prob(y)
