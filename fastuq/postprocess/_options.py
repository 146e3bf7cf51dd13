"""Checks of the options of `Emos` and `couple`. `also` words what else an option may be."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence

import numpy as np

from fastuq._fitting.support import Bounds


def check_choice(name: str, value: object, choices: Sequence[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def checked_bounds(name: str, bounds: object) -> Bounds | None:
    """A pair of floats, with None for an open side; or None if both are open."""
    if bounds is None:
        return None
    if not (
        isinstance(bounds, tuple | list | np.ndarray)
        and len(bounds) == 2
        and all(end is None or isinstance(end, numbers.Real) for end in bounds)
    ):
        raise TypeError(f"{name} must be a pair of bounds such as (0, None), not {bounds!r}")
    lower = -math.inf if bounds[0] is None else float(bounds[0])
    upper = math.inf if bounds[1] is None else float(bounds[1])
    if not lower < upper:
        raise ValueError(f"{name} must have its lower bound below its upper, not {bounds!r}")
    ends = (lower if lower > -math.inf else None, upper if upper < math.inf else None)
    return None if ends == (None, None) else ends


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
