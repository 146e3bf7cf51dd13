"""Rough times of the kernels, for splitting work and for refusing the hopeless."""

from __future__ import annotations

import math
from collections.abc import Sequence

# Of one pair of rows at one point, in ns: (samples, normals).
_PAIR_NS = {"crps": (0.0, 1.0), "energy": (0.8, 3.0), "gaussian": (0.3, 1.5), "kernel": (2.0, 0.0)}


def point_ns(
    family: str, parts: Sequence[tuple[int, bool]], components: int, *, quadrature: bool
) -> float:
    """One point on one thread. Each part is its number of rows, and whether they are samples."""
    rows = sum(count for count, _ in parts)
    samples = sum(count for count, sampled in parts if sampled)
    if family == "variogram":
        return rows * components**2 / 2
    if quadrature:
        return 2000.0 * rows**2
    of_samples, of_normals = _PAIR_NS.get(family, (0.0, 0.0))
    if components > 1:
        linear = family == "squared_error" and components < 64
        each = 0.0 if linear else of_samples if family == "kernel" else 0.05 + (rows > samples)
        return components * rows * (1 + each * rows / 2) + (not linear) * rows**2 / 4
    pairs = (samples**2 * of_samples + (rows**2 - samples**2) * of_normals) / 2
    if family == "crps":
        return 2 + rows / 5 + pairs + samples * math.log2(samples + 1) ** 2 / 150
    return 5 + rows / 2 + pairs
