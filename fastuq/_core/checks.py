"""Which rules, forecasts and options go together, and what to use where they do not."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastuq._core.arrays import (
    Array,
    Distribution,
    Draws,
    Evidential,
    Normals,
    Settings,
    stored_entries,
)
from fastuq._core.rules import Rule

_NAN_POLICIES = ("omit", "propagate", "raise")
_USE_MARGINAL = "use Marginal(rule), which sums the rule over the components"


def check_call(
    verb: str, parts: Sequence[Distribution], rule: Rule, settings: Settings, bma: bool
) -> None:
    """Raise unless the call has a meaning."""
    if settings.nan_policy not in _NAN_POLICIES:
        raise ValueError(f"nan_policy must be one of {_NAN_POLICIES}, not {settings.nan_policy!r}")
    base = rule._base
    if not settings.vector and (rule.marginal or base._needs_vector):
        raise ValueError(f"the {rule.title} needs vector_dims: the dimensions of the components")
    if rule.uses_bandwidth:
        _check_gamma(settings.gamma)
    joint = settings.vector and not rule.marginal
    for part in parts:
        if not isinstance(part, Evidential) and part.weights is not None:
            check_weights(part.weights, 3 + settings.folds)
        if isinstance(part, Draws):
            _check_samples(part, base)
            continue
        if not rule._takes_normals:
            raise ValueError(
                f"the {rule.title} is defined for Samples only: draw samples from the forecast, "
                "or use 'crps', 'energy', 'gaussian', 'squared_error' or 'log'"
            )
        if isinstance(part, Evidential):
            _check_evidential(verb, len(parts), base, joint, bma)
        elif joint:
            _check_normal_vectors(verb, part, base, bma)


def _check_samples(part: Draws, base: Rule) -> None:
    if base._family == "log":
        raise ValueError(
            "the log rule needs a density, and Samples have none: use 'crps' or 'gaussian', "
            "or fit a Normal or NormalMixture"
        )
    if part.fair > 0 and part.values.shape[-2] == 1:
        raise ValueError("the fair estimator needs two members, and there is one: pass fair=False")


def _check_normal_vectors(verb: str, part: Normals, base: Rule, bma: bool) -> None:
    if base._family in ("crps", "energy"):
        raise ValueError(f"the joint energy score of normals has no closed form: {_USE_MARGINAL}")
    mixture = any(array is not None and array.shape[-2] > 1 for array in part)
    if base._family == "log" and (bma or (mixture and verb != "score")):
        raise ValueError(
            f"the log rule's entropy of a mixture of vectors has no closed form: {_USE_MARGINAL}"
        )


def _check_evidential(verb: str, count: int, base: Rule, joint: bool, bma: bool) -> None:
    if verb == "divergence":
        raise ValueError(
            "divergence does not take a NormalInverseGamma, which is a distribution over "
            "forecasts: use score, entropy or decompose, or compare Normal forecasts"
        )
    if count > 1:
        raise ValueError("a NormalInverseGamma is already second order: decompose it alone")
    log_sum = base._family == "log" and verb == "decompose" and not bma
    if joint and not (log_sum or base._family == "squared_error"):
        raise ValueError(
            f"the joint {base.title} of a NormalInverseGamma has no closed form: {_USE_MARGINAL}"
        )


def check_estimator(estimator: str, unbiased: bool, rule: Rule, models: int | None) -> None:
    """`models` is None for an evidential forecast."""
    if estimator not in ("pairwise", "bma"):
        raise ValueError(f"estimator must be 'pairwise' or 'bma', not {estimator!r}")
    if not isinstance(unbiased, bool | np.bool_):
        raise TypeError(f"unbiased must be True or False, not {unbiased!r}")
    if not unbiased:
        return
    if models is None:
        raise ValueError("a NormalInverseGamma is decomposed exactly: pass unbiased=False")
    if models < 2:
        raise ValueError("unbiased=True needs two models, and there is one")
    if estimator == "bma" and rule._base._family == "log":
        raise ValueError(
            "the log rule's BMA has no unbiased form: pass unbiased=False or estimator='pairwise'"
        )


def check_weights(weights: Array, inner: int | None = None) -> None:
    """Raise for weights that mean nothing.

    If they vary along their last `inner` axes alone, some must be positive. Weights for each point
    may vanish at some points, and so in a whole chunk.
    """
    weights = stored_entries(weights)
    if weights.size == 0:
        return
    least, largest = float(weights.min()), float(weights.max())
    if not 0 <= least <= largest < np.inf:
        found = least if not least >= 0 else largest
        raise ValueError(f"weights must be finite and not negative, but one is {found}")
    if largest == 0 and inner and all(size == 1 for size in weights.shape[:-inner]):
        raise ValueError("weights must not all be zero")


def _check_gamma(gamma: Array | None) -> None:
    if gamma is None:
        raise ValueError("the Gaussian kernel needs gamma: pass GaussianKernel(gamma)")
    if gamma.size and not 0 < gamma.min() <= gamma.max() < np.inf:
        raise ValueError("gamma must be positive and finite everywhere")
