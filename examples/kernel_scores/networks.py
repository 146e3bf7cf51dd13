"""Many small networks, trained at once as batched tensors, and the losses that train them."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import softplus


class Networks:
    """`count` independent perceptrons. Tensors are (network, case, feature)."""

    def __init__(self, count: int, inputs: int, outputs: int = 2, width: int = 32) -> None:
        self.count = count
        self.layers = [
            [_uniform(count, rows, n_out, bound=n_in**-0.5) for rows in (n_in, 1)]
            for n_in, n_out in pairwise([inputs, width, width, outputs])
        ]
        self.optimiser = torch.optim.Adam([p for layer in self.layers for p in layer], fused=True)

    def __call__(self, x: Tensor) -> Tensor:
        for weight, bias in self.layers[:-1]:
            x = torch.baddbmm(bias, x, weight).relu()
        weight, bias = self.layers[-1]
        return torch.baddbmm(bias, x, weight)

    def fit(
        self,
        x: Tensor,
        y: Tensor,
        loss: Callable[[Tensor, Tensor], Tensor],
        rows: Tensor,
        steps: int,
        batch: int = 64,
        rate: float = 0.01,
    ) -> "Networks":
        """Train with Adam and a cosine schedule, each network on minibatches of its own.

        `rows` lists the training cases. It and `y` may have a first axis, to differ by network.
        """
        rows, y = rows.expand(self.count, -1), y.expand(self.count, -1)
        for step in range(steps):
            self.optimiser.param_groups[0]["lr"] = rate * math.cos(math.pi / 2 * step / steps) ** 2
            drawn = rows.gather(1, torch.randint(rows.shape[1], (self.count, batch)))
            self.optimiser.zero_grad()
            loss(self(x[drawn]), y.gather(1, drawn)).mean(dim=1).sum().backward()
            self.optimiser.step()
        return self

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        """Every network's output for the same cases."""
        return torch.cat([self(part.expand(self.count, -1, -1)) for part in x.split(512)], dim=1)


def _uniform(*shape: int, bound: float) -> Tensor:
    return torch.empty(shape).uniform_(-bound, bound).requires_grad_()


def normal(output: Tensor) -> tuple[Tensor, Tensor]:
    """Two outputs as a mean and a standard deviation."""
    return output[..., 0], softplus(output[..., 1]) + 1e-3


def evidential(output: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Four outputs as the mu, nu, alpha and beta of a normal-inverse-gamma distribution."""
    nu, alpha, beta = (softplus(output[..., 1:]) + 1e-3).unbind(-1)
    return output[..., 0], nu, alpha + 1, beta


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
