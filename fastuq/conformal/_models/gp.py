"""A sparse Gaussian process with constant noise, fitted by Titsias's collapsed variational bound.

The kernel is a exp(−½ Σ (x_j − x'_j)² / l_j²). L-BFGS tunes a, the noise variance, the length
scales and the inducing inputs Z; the best distribution of the inducing values is in closed form.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from fastuq._base.arrays import Array
from fastuq._engine.matmul import matmul
from fastuq._run.fit_points import State
from fastuq.conformal._models.base import Mixture, Pooled

INDUCING = 50
_ITERATIONS = 60
_JITTER = 1e-6
_LOG_VARIANCE_BOUNDS = (np.log(1e-4), np.log(1e2))
_LOG_LENGTH_BOUNDS = (np.log(1e-2), np.log(1e3))


class GaussianProcess(Pooled):
    """With k the kernel between x and the rows of `inducing`, divided by `amplitude`:

    mean = k' weights,   variance = amplitude + noise − k' reduction k.
    """

    arrays = ("inducing", "lengths", "amplitude", "noise", "weights", "reduction")
    most_rows = 20_000
    row_ns = 2e3
    tile_rows = 2048

    @staticmethod
    def learn(x: Array, s: Array, rng: np.random.Generator) -> State:
        width = x.shape[1]
        inducing = _spread_out(x, rng)
        start = np.concatenate([np.log([0.5, 0.5]), np.full(width, _log_length(x)), inducing.flat])
        bounds = [_LOG_VARIANCE_BOUNDS] * 2 + [_LOG_LENGTH_BOUNDS] * width
        best = scipy.optimize.minimize(
            loss_and_gradient,
            start,
            args=(x, s),
            jac=True,
            method="L-BFGS-B",
            bounds=bounds + [(None, None)] * inducing.size,
            options={"maxiter": _ITERATIONS},
        )
        amplitude, noise, lengths, inducing = _unpack(best.x, width)
        fit = _condition(x / lengths, s, inducing / lengths, amplitude, noise)
        return {
            "inducing": inducing,
            "lengths": lengths,
            "amplitude": np.array(amplitude),
            "noise": np.array(noise),
            "weights": amplitude * fit.weights,
            "reduction": amplitude**2 * fit.reduction,
        }

    @staticmethod
    def evaluate(state: State, x: Array) -> Mixture:
        k = _correlation(x / state["lengths"], state["inducing"] / state["lengths"])
        explained = np.zeros(len(x))
        for column in (matmul(k, state["reduction"]) * k).T:  # In order: padding changes no bit.
            explained += column
        variance = np.maximum(state["amplitude"] - explained, 0.0) + state["noise"]
        return matmul(k, state["weights"][:, None]), np.sqrt(variance)[:, None], None


class _Posterior(NamedTuple):
    """With Σ = Kzz + Kzx Kxz / noise: weights = Σ⁻¹ Kzx s / noise, reduction = Kzz⁻¹ − Σ⁻¹."""

    kzz: Array
    kzx: Array
    whiten: Array  # L⁻¹, where Kzz = LL'.
    gram: Array  # L⁻¹ Kzx Kxz L⁻ᵀ / noise.
    shrink: Array  # (I + gram)⁻¹.
    weights: Array
    reduction: Array


def _condition(x: Array, s: Array, z: Array, amplitude: float, noise: float) -> _Posterior:
    eye = np.eye(len(z))
    kzz = amplitude * (_correlation(z, z) + _JITTER * eye)
    kzx = amplitude * _correlation(z, x)
    whiten = scipy.linalg.solve_triangular(np.linalg.cholesky(kzz), eye, lower=True)
    white = whiten @ kzx
    gram = white @ white.T / noise
    shrink = np.linalg.inv(eye + gram)
    weights = whiten.T @ (shrink @ (white @ s)) / noise
    return _Posterior(kzz, kzx, whiten, gram, shrink, weights, whiten.T @ (eye - shrink) @ whiten)


def loss_and_gradient(packed: Array, x: Array, s: Array) -> tuple[float, Array]:
    """Minus the bound, less its constant, plus a N(log √features, 1) prior on each log length.

    The bound is log N(s | 0, Q + noise I) − trace(Kxx − Q) / (2 noise), with Q = Kxz Kzz⁻¹ Kzx.
    """
    n, width = x.shape
    amplitude, noise, lengths, inducing = _unpack(packed, width)
    surprise = np.log(lengths) - _log_length(x)
    x, z = x / lengths, inducing / lengths
    fit = _condition(x, s, z, amplitude, noise)
    residual = s - fit.weights @ fit.kzx
    unexplained = n * amplitude / noise - np.trace(fit.gram)
    log_determinant = n * np.log(noise) - np.linalg.slogdet(fit.shrink)[1]
    loss = 0.5 * (log_determinant + s @ residual / noise + unexplained + surprise @ surprise)

    # The bound's derivatives by the logarithm of each entry of Kzx and of Kzz.
    by_zx = fit.kzx * (fit.reduction @ fit.kzx + np.outer(fit.weights, residual)) / noise
    outer = np.outer(fit.weights, fit.weights) + fit.whiten.T @ fit.gram @ fit.whiten
    by_zz = 0.5 * fit.kzz * (fit.reduction - outer)
    by_amplitude = by_zx.sum() + by_zz.sum() - 0.5 * n * amplitude / noise
    by_noise = 0.5 * (residual @ residual / noise + unexplained + len(z) - np.trace(fit.shrink) - n)
    pull = by_zx @ x
    by_z = pull + 2 * by_zz @ z - (by_zx.sum(axis=1) + 2 * by_zz.sum(axis=1))[:, None] * z
    by_lengths = by_zx.sum(axis=0) @ x**2 - (z * (pull + by_z)).sum(axis=0) - surprise
    return loss, -np.concatenate([[by_amplitude, by_noise], by_lengths, (by_z / lengths).flat])


def _unpack(packed: Array, width: int) -> tuple[float, float, Array, Array]:
    positive = np.exp(packed[: 2 + width])
    return positive[0], positive[1], positive[2:], packed[2 + width :].reshape(-1, width)


def _log_length(x: Array) -> float:
    return 0.5 * np.log(np.count_nonzero(x.any(axis=0)))


def _correlation(a: Array, b: Array) -> Array:
    return np.exp(-0.5 * scipy.spatial.distance.cdist(a, b, "sqeuclidean"))


def _spread_out(x: Array, rng: np.random.Generator) -> Array:
    """Distinct rows, each drawn in proportion to its squared distance from those before it."""
    chosen = [x[rng.integers(len(x))]]
    distance = ((x - chosen[0]) ** 2).sum(axis=1)
    while len(chosen) < INDUCING and distance.any():
        chosen.append(x[rng.choice(len(x), p=distance / distance.sum())])
        distance = np.minimum(distance, ((x - chosen[-1]) ** 2).sum(axis=1))
    return np.array(chosen)
