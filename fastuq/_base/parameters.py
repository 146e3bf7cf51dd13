"""The parameters that a forecast type declares, and the check of their values."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array


class Parameter(NamedTuple):
    """One array of a forecast type. Valid values are finite, and NaN stands for a missing one."""

    name: str
    units: Literal["quantity", "difference"] | None = None
    """"quantity" for a value of what is forecast, such as a mean, and "difference" for a spread.
    None for anything else, whose units are not looked at."""
    least: float = -math.inf
    """Valid values are at least this."""
    above: float = -math.inf
    """Valid values are greater than this."""

    def invalid(self, values: Array) -> Array:
        """Which values are neither valid nor missing."""
        return (values < self.least) | (values <= self.above) | (values == math.inf)

    def all_valid(self, values: Array) -> bool:
        """Whether no value is invalid or missing. It makes no temporary array."""
        if not values.size:
            return True
        smallest = values.min()
        return bool(smallest >= self.least and smallest > self.above and values.max() < math.inf)

    @property
    def requirement(self) -> str:
        """The valid range in words, for messages."""
        if self.above > -math.inf:
            return "finite and positive" if self.above == 0 else f"finite and above {self.above:g}"
        if self.least == 0:
            return "finite and not negative"
        return f"finite and at least {self.least:g}" if self.least > -math.inf else "finite"


class MemberWatch:
    """Lets some work's first reading of its members serve a model's checks of them as well."""

    def __init__(self, check_range: Callable[[float, float], None] | None = None) -> None:
        self.check_range = check_range
        """Is told the least and the greatest member, and may raise. It is None from then on."""
        self.count: Array | None = None
        """The number of members that are not NaN at each point, once a reading has found it."""


@dataclass
class Context:
    """The thread count of one piece of work, and the invalid values that it has met."""

    threads: int | None
    tally: messages.Tally
    trusted: bool = False
    """Whether the caller deals with invalid values itself, so that `checked` need not look."""
    watch: MemberWatch | None = None

    def invalid(self, name: str, bad: Array) -> Array:
        """Count the entries that `bad` marks, and return it."""
        self.tally.invalid[name] += int(np.count_nonzero(bad))
        return bad

    def checked(self, parameter: Parameter, values: Array) -> Array:
        """The values in float32 or float64, with NaN for the invalid ones, which are counted."""
        values = np.asarray(values)
        if values.dtype != np.float32:
            values = values.astype(np.float64, copy=False)
        if self.trusted or parameter.all_valid(values):
            return values
        if not (bad := parameter.invalid(values)).any():
            return values
        self.tally.requirements[parameter.name] = parameter.requirement
        return np.where(self.invalid(parameter.name, bad), np.nan, values)

    def finite(self, name: str, values: Array) -> Array:
        """`checked`, for values that need only be finite."""
        return self.checked(Parameter(name), values)

    def wide(self, name: str, values: Array) -> Array:
        """`finite`, in float64."""
        return self.finite(name, values).astype(np.float64, copy=False)
