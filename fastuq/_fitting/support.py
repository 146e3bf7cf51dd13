"""Decide a variable's bounds, once for a fit, from the table of quantities and its past cases."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.scan import scan
from fastuq._labels.quantity_table import QuantityKind, is_marker, markers_between
from fastuq._run.job import Resources
from fastuq._run.reduce_points import of_each_box

Bounds = tuple[float | None, float | None]

_PACKING_SHARE, _NOISE_SHARE = 0.001, 0.03
"""As shares of `Survey.typical`: how far packing moves a 0, and how far any noise does."""
_LEAST_EXPONENT, _EXPONENTS = -1074, 2100
"""Those of float64."""
_SAMPLED_VALUES = 512
_FEW_SHARE, _FEW = 0.01, 2
"""Up to this share of the observations, or this number, may be faults beyond a true bound."""
_LEAST_ZEROS, _ZEROS_PER_FAULT = 2, 20
"""Exact zeros show a bound that nothing states, if they far outnumber the negative values."""
_POINT_MASS_SHARE = 0.05
"""With this share of the observations exactly on it, a bound is as sure as a stated one."""


class Support(NamedTuple):
    """A variable's bounds, and how far beyond them a value still counts as on them.

    The fields are stored in files by these names.
    """

    lower: float | None = None
    upper: float | None = None
    obs_slack: float = 0.0
    forecast_slack: float | None = None
    """None for any distance."""
    source: str | None = None
    """Where the bounds were found: in the "attributes" or the "cases". None for the user's own."""

    @property
    def ends(self) -> tuple[float, float]:
        return (
            -math.inf if self.lower is None else self.lower,
            math.inf if self.upper is None else self.upper,
        )

    @property
    def found(self) -> Bounds | None:
        """The bounds, unless there are none or the user gave them."""
        return (self.lower, self.upper) if self.source else None

    def describe(self) -> str:
        top = "up" if self.upper is None else f"to {self.upper:g}"
        return f"from {self.lower:g} {top} by its {self.source}"


class Survey(NamedTuple):
    """What the observations hold, with markers taken as missing."""

    observed: Array
    """Whether each case has any observation. Axes other than the cases' have length 1."""
    values: int
    zeros: int
    """Those that are exactly 0, or all that are not positive if packing alone explains them."""
    not_positive: int
    lowest: float
    highest: float
    typical: float
    """About the upper quartile of the positive ones, which a few wild values do not move."""

    @classmethod
    def of(
        cls, obs: Array, case_axes: Sequence[int], markers: Sequence[float], resources: Resources
    ) -> Survey:
        """From one pass over NumPy or dask observations."""
        others = tuple(axis for axis in range(obs.ndim) if axis not in case_axes)
        observed = np.zeros([1 if axis in others else n for axis, n in enumerate(obs.shape)], bool)
        found = of_each_box(functools.partial(_survey_box, others, markers), obs, resources)
        for box, (present, _, _) in found:
            cases = tuple(slice(None) if axis in others else at for axis, at in enumerate(box))
            observed[cases] |= present
        rows = np.array([row for _, (_, row, _) in found])
        lowest, highest = float(rows[:, 0].min()), float(rows[:, 1].max())
        values, zeros, not_positive = map(int, rows[:, 2:].sum(axis=0))
        sizes = np.zeros(_EXPONENTS)
        for _, (_, _, (exponents, counts)) in found:
            sizes[exponents - _LEAST_EXPONENT] += counts
        typical = _upper_quartile(sizes)
        zeros = not_positive if lowest >= -_PACKING_SHARE * typical else zeros
        return cls(observed, values, zeros, not_positive, lowest, highest, typical)


def _survey_box(
    others: tuple[int, ...], markers: Sequence[float], obs: Array
) -> tuple[Array, Array, tuple[Array, Array]]:
    """The observed cases, five numbers, and about how many positive values have each exponent."""
    found, kept, observed = scan(obs), obs, np.array(True)
    marked = markers_between(markers, found.lowest, found.highest)
    if found.missing or marked or not math.isfinite(found.highest - found.lowest):
        present = np.isfinite(obs) & ~is_marker(obs, marked) if marked else np.isfinite(obs)
        kept, observed = obs[present], np.asarray(present.any(axis=others, keepdims=True))
        found = scan(kept)
    step = kept.size // _SAMPLED_VALUES | 1
    sample = kept.flat[::step]
    exponents, sizes = np.unique(np.frexp(sample[sample > 0])[1], return_counts=True)
    row = np.array([found.lowest, found.highest, kept.size, found.zeros, found.not_positive])
    return observed, row, (exponents, step * sizes)


def _upper_quartile(sizes: Array) -> float:
    """From counts by exponent, which add up over chunks as a quantile does not."""
    if not (rank := 0.75 * sizes.sum()):
        return 0.0
    at = int(np.searchsorted(reached := np.cumsum(sizes), rank))
    return float(2.0 ** (at + _LEAST_EXPONENT - (reached[at] - rank) / sizes[at]))


def found_support(
    quantity: QuantityKind, seen: Survey, obs: Array, forecast: Array | None, resources: Resources
) -> Support:
    """The bounds that the table gives or the zeros suggest, as far as the data bear them out.

    `forecast` holds the members or the single values, if the forecast has such.
    """
    slack, is_stated = _NOISE_SHARE * seen.typical, quantity.lower is not None
    if quantity.is_unbounded or not (is_stated or seen.zeros >= _LEAST_ZEROS):
        return Support()
    lower, upper = float(quantity.lower or 0), quantity.upper
    is_named = is_stated and not quantity.is_likely
    faults = max(_FEW, _FEW_SHARE * seen.values)
    if not is_named:
        faults = min(faults, max(seen.zeros - _LEAST_ZEROS, 0) // _ZEROS_PER_FAULT)

    def often_beyond(array: Array, low: float, high: float) -> bool:
        count = functools.partial(_count_beyond, quantity.markers, low - slack, high + slack)
        return sum(each for _, each in of_each_box(count, array, resources)) > faults

    if seen.lowest < lower - slack and often_beyond(obs, lower, math.inf):
        return Support()
    if upper is not None and seen.highest > upper + slack and often_beyond(obs, -math.inf, upper):
        upper = None
    source = "attributes" if is_stated else "cases"
    if is_named or seen.zeros >= _POINT_MASS_SHARE * seen.values:
        # Models do give some negative rain, or a humidity of 105 %, and mean the bound by it.
        return Support(lower, upper, slack, max(seen.highest - lower, 0) or None, source)
    if forecast is not None and often_beyond(forecast, lower, math.inf):
        return Support()
    return Support(lower, upper, slack, slack, source)


def given_support(bounds: Bounds, seen: Survey) -> Support:
    """The user's bounds, with the slack that noise needs."""
    slack = _NOISE_SHARE * min(seen.typical, max(seen.highest - seen.lowest, 0))
    return Support(*bounds, slack, slack or None)


def _count_beyond(markers: Sequence[float], low: float, high: float, values: Array) -> int:
    beyond = values[(values < low) | (values > high)]
    return int((np.isfinite(beyond) & ~is_marker(beyond, markers)).sum())
