"""Samples and normals through the C engine: the precision, the helpers and the counts of a call."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastuq._core import report
from fastuq._core.arrays import Array, Settings, exact_in_float32, stored_entries
from fastuq._core.checks import check_weights
from fastuq._core.rules import Kernel, Rule
from fastuq._engine import jobs
from fastuq._engine.jobs import Outcome, Part, Task

_SINGLE = np.dtype(np.float32)
# Rough costs in ns of one pair of rows at one point: (samples, normals).
_PAIR_NS = {"crps": (0.0, 1.0), "energy": (0.8, 3.0), "gaussian": (0.3, 1.5), "kernel": (3.0, 0.0)}


def point_ns(parts: Sequence[Part], rule: Rule, quadrature: bool = False) -> float:
    """A rough cost of one point, for splitting work and for refusing the hopeless."""
    layout = tuple([(*part.sizes, part.sigma is None) for part in parts])
    return _point_ns(layout, rule._base._family, rule.marginal, quadrature)


@functools.lru_cache(maxsize=64)
def _point_ns(
    layout: tuple[tuple[int, ...], ...], family: str, marginal: bool, quadrature: bool
) -> float:
    rows = sum(models * members for models, members, _, _ in layout)
    samples = sum(models * members for models, members, _, sampled in layout if sampled)
    components = max(sizes[2] for sizes in layout)
    if family == "variogram":
        return rows * components**2 / 2
    if quadrature:
        return 2000.0 * rows**2
    of_samples, of_normals = _PAIR_NS.get(family, (0.0, 0.0))
    if components > 1 and not marginal:
        linear = family == "squared_error" and components < 64
        each = 0.0 if linear else of_samples if family == "kernel" else 0.05 + (rows > samples)
        return components * rows * (1 + each * rows / 2) + (not linear) * rows**2 / 4
    pairs = (samples**2 * of_samples + (rows**2 - samples**2) * of_normals) / 2
    sorting = samples * math.log2(samples + 1) ** 2 / 60 if family == "crps" else 0
    return components * (5 + rows / 2 + pairs + sorting)


def evaluate(
    verb: str,
    parts: Sequence[Part],
    rule: Rule,
    settings: Settings,
    bma: bool = False,
    unbiased: bool = False,
) -> Outcome:
    """Run the engine, taking the component axis as one joint vector."""
    base = rule._base
    family = base._family
    normals = any(part.sigma is not None for part in parts)
    quadrature = family == "log" and verb != "score" and (bma or any(p.sizes[1] > 1 for p in parts))
    single = _single_suffices(parts, rule, settings, normals, unbiased) and not quadrature
    bits = 32 if single else 64
    helpers: dict[str, Any] = {}
    if family == "energy" and normals:
        from fastuq._engine.hypergeometric import energy_fits

        helpers["fits"] = energy_fits(base._exponent, bits)
    elif isinstance(base, Kernel):
        from fastuq._engine.user_kernel import kernel_sum

        compiled = kernel_sum(base.function, settings.vector, parts[0].sizes[2])
        helpers["kernel_sum"] = compiled.address
    elif quadrature:
        from fastuq._engine.log_callback import cross_entropy_function

        helpers["cross_entropy"] = cross_entropy_function().address
    task = Task(
        verb,
        family,
        bits,
        settings.dtype,
        base._exponent,
        rule.bounds,
        settings.gamma if rule.uses_bandwidth else None,
        settings.nan_policy != "omit",
        bma,
        bool(unbiased),
        want_occupied=rule.marginal,
        **helpers,
    )
    return jobs.run(task, parts, point_ns(parts, rule, quadrature), settings.threads)


def _single_suffices(
    parts: Sequence[Part], rule: Rule, settings: Settings, normals: bool, unbiased: bool
) -> bool:
    """Check the weights, and say whether float32 arithmetic meets the documented accuracy."""
    single = settings.dtype == _SINGLE
    for part in parts:
        single &= part.value.dtype == _SINGLE
        single &= part.sigma is None or part.sigma.dtype == _SINGLE
        for weights in (part.weight, part.model_weight):
            if weights is not None:
                largest = check_weights(weights, 3 if weights is part.weight else None)
                # One dominant weight would magnify the rounding of the others' sums.
                single &= 1e-15 < largest < 1e15 and not unbiased
    if not single:
        return False
    base = rule._base
    if base._family in ("kernel", "variogram") or (normals and settings.vector):
        return False
    if base._family == "energy" and normals and not 0.25 <= base._exponent <= 1.75:
        return False  # Near the ends, the entropies cancel most of a divergence.
    if base._family == "gaussian" and settings.gamma is not None and settings.gamma.size:
        single = bool(settings.gamma.min() > 1e-25 and settings.gamma.max() < 1e25)
    if rule is not base:
        single &= all(math.isinf(b) or exact_in_float32(b) for b in rule.bounds)
    return single


def tally(
    verb: str, parts: Sequence[Part], rule: Rule, outcome: Outcome, missing: bool
) -> report.Tally:
    """Count, by argument, what the engine came across; missing values only if `missing`."""
    found = report.Tally(too_few=outcome.too_few, undefined=outcome.undefined)
    density = rule._base._family == "log"
    for name, array in _arguments(verb, parts):
        if missing and outcome.missing:
            found.missing[name] += count(array, np.isnan)
        if outcome.invalid and name.endswith("sigma"):
            found.invalid[name] += count(
                array, lambda s: (s == np.inf) | (s <= 0 if density else s < 0)
            )
        elif outcome.invalid:
            found.invalid[name] += count(array, np.isinf)
    if outcome.invalid and not found.invalid.total():  # Finite values whose sum overflows.
        found.undefined = True
    return found


def _arguments(verb: str, parts: Sequence[Part]) -> Iterator[tuple[str, Array]]:
    for part in parts:
        prefix = "truth." if part.is_truth else ""
        if part.sigma is not None:
            yield f"{prefix}mu", part.value
            yield f"{prefix}sigma", part.sigma
        else:
            yield "obs" if part.is_truth and verb == "score" else f"{prefix}values", part.value


def count(array: Array, test: Callable[[Array], Array]) -> int:
    """How many stored entries pass the test, without a temporary of the array's size."""
    blocks = np.nditer(
        stored_entries(array), ["external_loop", "buffered", "zerosize_ok"], buffersize=1 << 16
    )
    return int(sum(np.count_nonzero(test(np.asarray(block))) for block in blocks))
