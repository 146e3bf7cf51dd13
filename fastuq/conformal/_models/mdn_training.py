"""Train the mixture density network. All randomness comes from the generator that is passed in."""

from __future__ import annotations

import copy
import math

import numpy as np
import torch
from torch import nn

from fastuq._base.arrays import Array
from fastuq._run.fit_points import State
from fastuq.conformal._models.base import LEAST_NETWORK_SIGMA

_COMPONENTS = 3
_WIDTH = 64
_KEEP = 0.5
_PASSES = 100
_BATCH = 128
_RATE = 0.005
_VALIDATION_SHARE = 0.2
_VALIDATION_ROWS = 2048  # Rows times passes in one check.
_STEPS_PER_CHECK = 25
_MOST_CHECKS = 160
_PATIENCE = 12


class Network(nn.Module):
    """Twice linear, ReLU, batch normalisation and dropout; then a linear head."""

    def __init__(self, features: int, rng: np.random.Generator) -> None:
        super().__init__()
        sizes = [(features, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, 3 * _COMPONENTS)]
        self.weights = nn.ParameterList(_uniform(rng, n, (n, m)) for n, m in sizes)
        self.biases = nn.ParameterList(_uniform(rng, n, (m,)) for n, m in sizes)
        self.norms = nn.ModuleList(nn.BatchNorm1d(_WIDTH, dtype=torch.float32) for _ in range(2))

    def forward(self, h: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        for i, norm in enumerate(self.norms):
            h = norm(torch.addmm(self.biases[i], h, self.weights[i]).relu()) * (masks[i] / _KEEP)
        return torch.addmm(self.biases[2], h, self.weights[2])

    def log_density(self, x: torch.Tensor, s: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        """Up to a constant."""
        logits, mu, raw = self(x, masks).chunk(3, dim=1)
        sigma = nn.functional.softplus(raw) + LEAST_NETWORK_SIGMA
        terms = logits.log_softmax(1) - sigma.log() - 0.5 * ((s[:, None] - mu) / sigma).square()
        return terms.logsumexp(1)


def train(x: Array, s: Array, rng: np.random.Generator) -> Network:
    """The network whose dropout mixture was likeliest on held-back rows."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Faster on matrices this small, and the same bits on any core count.
    try:
        # The caller's own modes and default device must not reach into the training.
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            torch.device("cpu"),
        ):
            return _descend(_tensor(x), _tensor(s), rng)
    finally:
        torch.set_num_threads(threads)


def _descend(x: torch.Tensor, s: torch.Tensor, rng: np.random.Generator) -> Network:
    held = min(math.ceil(_VALIDATION_SHARE * len(s)), _VALIDATION_ROWS)
    validation, training = np.split(rng.permutation(len(s)), [held])
    passes = max(4, _VALIDATION_ROWS // held)
    repeated = np.tile(validation, passes)
    check = x[repeated], s[repeated], _tensor(_masks(rng, len(repeated)))
    network = Network(x.shape[1], rng)
    optimiser = torch.optim.Adam(network.parameters(), lr=_RATE, fused=True)
    best, best_fit, waited = network, -math.inf, 0
    for _ in range(_MOST_CHECKS):
        network.train()
        for batch in rng.choice(training, (_STEPS_PER_CHECK, _BATCH)):
            optimiser.zero_grad()
            loss = -network.log_density(x[batch], s[batch], _tensor(_masks(rng, _BATCH))).mean()
            loss.backward()
            optimiser.step()
        network.eval()
        with torch.no_grad():
            fit = network.log_density(*check).view(passes, held).logsumexp(0).mean().item()
        waited += 1
        if fit > best_fit:
            best, best_fit, waited = copy.deepcopy(network), fit, 0
        elif waited == _PATIENCE:
            break
        elif waited % (_PATIENCE // 3) == 0:
            optimiser.param_groups[0]["lr"] *= 0.7
    return best


def export(network: Network, rng: np.random.Generator) -> State:
    """The arrays that `MixtureNetwork` evaluates, with dropout masks drawn once and for all."""
    saved = {name: value.double().numpy() for name, value in network.state_dict().items()}
    state = {}
    for i in range(3):
        state[f"weight_{i + 1}"] = saved[f"weights.{i}"]
        state[f"bias_{i + 1}"] = saved[f"biases.{i}"]
    for i, mask in enumerate(_masks(rng, _PASSES)):
        deviation = np.sqrt(saved[f"norms.{i}.running_var"] + network.norms[i].eps)
        gain = saved[f"norms.{i}.weight"] / deviation
        shift = saved[f"norms.{i}.bias"] - gain * saved[f"norms.{i}.running_mean"]
        state[f"gain_{i + 1}"], state[f"shift_{i + 1}"] = gain / _KEEP, shift / _KEEP
        state[f"mask_{i + 1}"] = mask.astype(np.int8)
    return state


def _masks(rng: np.random.Generator, rows: int) -> Array:
    return rng.random((2, rows, _WIDTH), np.float32) < _KEEP


def _uniform(rng: np.random.Generator, inputs: int, shape: tuple[int, ...]) -> nn.Parameter:
    return nn.Parameter(_tensor(rng.uniform(-1, 1, shape) / math.sqrt(inputs)))


def _tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.float32))
