"""Apply the evidential closed forms over arrays: blocks, threads, missing and invalid values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastuq._core import evidential, report
from fastuq._core.arrays import Array, Evidential, Settings
from fastuq._core.compiled import count
from fastuq._core.rules import Rule
from fastuq._engine.threads import run_ranges


def point_ns(rule: Rule) -> float:
    return 20_000.0 if rule.uses_bandwidth else 1000.0


def evaluate(
    verb: str,
    forecast: Evidential,
    obs: Array | None,
    rule: Rule,
    settings: Settings,
    estimator: str,
) -> tuple[list[Array], Array, report.Tally]:
    """The fields with their component axis, where the forecast has any value, and the counts."""
    base = rule._base
    family = "energy" if base._family == "crps" else base._family
    least_alpha = evidential.least_alpha(family, base._exponent, verb, estimator)
    named = {name: array[..., 0, 0, :] for name, array in forecast._asdict().items()}
    if obs is not None:
        named["obs"] = obs
    floors = {"mu": -np.inf, "nu": 0.0, "alpha": least_alpha, "beta": 0.0, "obs": -np.inf}
    found = report.Tally()
    for name, array in named.items():
        found.missing[name] = count(array, np.isnan)
        found.invalid[name] = count(array, lambda a, low=floors[name]: (a <= low) | (a == np.inf))  # type: ignore[misc]

    gamma = np.ones(()) if settings.gamma is None else settings.gamma
    *inputs, gamma = np.broadcast_arrays(*named.values(), gamma[..., None])
    fields = [
        np.full(gamma.size, np.nan, settings.dtype) for _ in range(3 if verb == "decompose" else 1)
    ]
    occupied = np.empty(gamma.size, np.bool_)

    def work(start: int, stop: int) -> None:
        block = [array.flat[start:stop].astype(np.float64) for array in inputs]
        occupied[start:stop] = ~np.isnan(block[:4]).any(axis=0)
        valid = np.all(
            [(a > floors[n]) & (a < np.inf) for n, a in zip(named, block, strict=True)], axis=0
        )
        chosen = [array[valid] for array in block]
        options = {
            "exponent": base._exponent,
            "gamma": gamma.flat[start:stop][valid].astype(np.float64),
        }
        for field, values in zip(
            fields, _apply(verb, chosen, family, estimator, options), strict=True
        ):
            field[start:stop][valid] = values

    run_ranges(work, gamma.size, item_ns=point_ns(rule), threads=settings.threads, multiple=2048)
    return [field.reshape(gamma.shape) for field in fields], occupied.reshape(gamma.shape), found


def _apply(
    verb: str, block: Sequence[Array], family: str, estimator: str, options: dict
) -> list[Array]:
    forecast = Evidential(*block[:4])
    if verb == "score":
        return [evidential.score(forecast, block[4], family, **options)]
    if verb == "entropy":
        return [evidential.entropy(forecast, family, **options)]
    aleatoric, epistemic = evidential.decompose(forecast, family, estimator=estimator, **options)
    return [aleatoric + epistemic, aleatoric, epistemic]
