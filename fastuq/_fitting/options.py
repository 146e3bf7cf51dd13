"""Checks of the models' options. `also` words what else an option may be."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Literal

import numpy as np

Bounds = tuple[float | None, float | None]
"""A lower and an upper bound, with None for an open side."""
BoundsOption = Sequence[float | None] | Literal["auto"] | None


def is_auto(option: object) -> bool:
    return isinstance(option, str) and option == "auto"


def check_choice(name: str, value: object, choices: Sequence[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def checked_bounds(name: str, bounds: object, also: str = "") -> Bounds | None:
    if bounds is None:
        return None
    given = list(bounds) if np.iterable(bounds) and not isinstance(bounds, str) else []
    if len(given) != 2 or not all(end is None or isinstance(end, numbers.Real) for end in given):
        raise TypeError(f"{name} must be {also}a pair of bounds such as (0, None), not {bounds!r}")
    lower, upper = ends_of((given[0], given[1]))
    if not lower < upper:
        raise ValueError(f"{name} must be (lower, upper) with lower < upper, not {bounds!r}")
    return lower if lower > -math.inf else None, upper if upper < math.inf else None


def ends_of(bounds: Bounds | None) -> tuple[float, float]:
    """The bounds, with an infinity for each open side."""
    lower, upper = bounds or (None, None)
    return -math.inf if lower is None else float(lower), math.inf if upper is None else float(upper)


def checked_flag(name: str, value: object, also: str = "") -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be {also}True or False, not {value!r}")
    return bool(value)


def checked_whole(name: str, value: object, least: int, also: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be {also}a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)
