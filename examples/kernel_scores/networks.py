"""Many small networks, trained at once as batched tensors, and their inputs and outputs."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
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


def standardise(values: np.ndarray, train: np.ndarray) -> Tensor:
    """Scale each column by the mean and standard deviation of the training rows."""
    spread = values[train].std(axis=0)
    scaled = (values - values[train].mean(axis=0)) / np.where(spread > 0, spread, 1)
    return torch.tensor(scaled, dtype=torch.float32)


def normal(output: Tensor) -> tuple[Tensor, Tensor]:
    """Two outputs as a mean and a standard deviation."""
    return output[..., 0], softplus(output[..., 1]) + 1e-3


def evidential(output: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Four outputs as the mu, nu, alpha and beta of a normal-inverse-gamma distribution."""
    nu, alpha, beta = (softplus(output[..., 1:]) + 1e-3).unbind(-1)
    return output[..., 0], nu, alpha + 1, beta
