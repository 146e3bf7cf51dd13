"""A mixture density network with Monte Carlo dropout. Only its training needs PyTorch."""

from __future__ import annotations

import numpy as np
from scipy import special

from fastuq._base.arrays import Array
from fastuq._engine.matmul import matmul
from fastuq._run.fit_points import State
from fastuq.conformal._models.base import LEAST_NETWORK_SIGMA, Mixture, Pooled


class MixtureNetwork(Pooled):
    """Every row meets the same dropout masks, and each pass adds its components to the mixture.

    A hidden layer i is `(relu(h @ weight_i + bias_i) * gain_i + shift_i) * mask_i[pass]`, where the
    gain and shift hold the frozen batch normalisation and the dropout scaling. Layer 3 is linear.
    Its thirds are the weights' logits, the means, and softplus⁻¹(sigma − LEAST_NETWORK_SIGMA).
    """

    library = "torch"
    arrays = (
        *(f"{name}_{i}" for i in (1, 2) for name in ("weight", "bias", "gain", "shift", "mask")),
        "weight_3",
        "bias_3",
    )
    most_rows = 50_000
    row_ns = 1e5
    tile_rows = 32

    @staticmethod
    def learn(x: Array, s: Array, rng: np.random.Generator) -> State:
        from fastuq.conformal._models import mdn_training

        return mdn_training.export(mdn_training.train(x, s, rng), rng)

    @staticmethod
    def evaluate(state: State, x: Array) -> Mixture:
        h = x[:, None, :]
        for i in (1, 2):
            h = np.maximum(matmul(h, state[f"weight_{i}"]) + state[f"bias_{i}"], 0.0)
            h = (h * state[f"gain_{i}"] + state[f"shift_{i}"]) * state[f"mask_{i}"]
        logits, mu, raw = np.split(matmul(h, state["weight_3"]) + state["bias_3"], 3, axis=-1)
        sigma = np.logaddexp(0.0, raw) + LEAST_NETWORK_SIGMA
        weights = special.softmax(logits, axis=-1)
        return mu.reshape(len(x), -1), sigma.reshape(len(x), -1), weights.reshape(len(x), -1)
