"""Samples and normals through the C engine: the helpers and the counts of a call."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array, Settings, stored_entries
from fastuq._engine import kernel_call
from fastuq._engine.kernel_call import KernelCall, Outcome, Part
from fastuq._scores.compute.precision import single_suffices
from fastuq._scores.rules import Kernel, Rule


def needs_quadrature(verb: str, parts: Sequence[Part], rule: Rule, bma: bool) -> bool:
    """Whether the call takes the log rule's entropy of a mixture."""
    entropic = rule._base._family == "log" and verb != "score"
    return entropic and (bma or any(part.sizes[1] > 1 for part in parts))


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
    quadrature = needs_quadrature(verb, parts, rule, bma)
    bits = 32 if single_suffices(parts, rule, settings, unbiased) and not quadrature else 64
    fits, kernel, cross_entropy = None, None, None
    if family == "energy" and any(part.sigma is not None for part in parts):
        from fastuq._engine.hypergeometric import energy_fits

        fits = energy_fits(base._exponent, bits)
    elif isinstance(base, Kernel):
        from fastuq._engine.user_kernel import compiled_loop

        compiled = compiled_loop(base.function, settings.vector, _components(parts[0], settings))
        kernel = compiled.address
    elif quadrature:
        from fastuq._engine.log_callback import cross_entropy_function

        cross_entropy = cross_entropy_function().address
    task = KernelCall(
        verb,
        family,
        bits,
        settings.dtype,
        base._exponent,
        rule.bounds,
        settings.folds,
        settings.nan_policy != "omit",
        bma,
        bool(unbiased),
        want_occupied=rule.marginal,
        fits=fits,
        kernel_values=None if settings.vector else kernel,
        kernel_sum=kernel if settings.vector else None,
        cross_entropy=cross_entropy,
    )
    return kernel_call.run(
        task, parts, settings.gamma if rule.uses_bandwidth else None, settings.threads
    )


def _components(part: Part, settings: Settings) -> int:
    return math.prod(part.value.shape[-3 - settings.folds : -3]) * part.sizes[2]


def tally(
    verb: str, parts: Sequence[Part], rule: Rule, outcome: Outcome, missing: bool
) -> messages.Tally:
    """Count, by argument, what the engine came across; missing values only if `missing`."""
    found = messages.Tally(too_few=outcome.too_few, undefined=outcome.undefined)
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
