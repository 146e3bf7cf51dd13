"""What `family="auto"` chooses for one variable, from its bounds and its past observations."""

from __future__ import annotations

from typing import NamedTuple

from fastuq._base.messages import advice
from fastuq._engine.emos import Family
from fastuq._fitting.domain import FitDomain
from fastuq._fitting.support import Bounds, Survey

_SHORT_HISTORY = 100
"""With fewer cases than this in the average fit, a further predictor costs more than it gains."""
_SELDOM_ON_BOUND = 0.15


class Choice(NamedTuple):
    """Options of `Emos`, and one further predictor. The fields are stored by these names."""

    family: Family
    censor: Bounds | None = None
    transform: str | None = None
    log_mean: bool = False
    """Whether both sums also have the logarithm of the members' mean. It lets the errors of wind
    and river flow grow with their size. Where dry days abound, it gains nothing."""

    def __str__(self) -> str:
        """The options as the reader would write them."""
        options = {"family": self.family, "censor": self.censor, "transform": self.transform}
        given = {name: value for name, value in options.items() if value}
        flags = given | {
            "censor": " ".join("none" if x is None else f"{x:g}" for x in self.censor or ())
        }
        return advice(
            ", ".join(f"{name}={value!r}" for name, value in given.items()),
            " ".join(f"--{name} {flags[name]}" for name in given),
        )


def choose(domain: FitDomain, bounds: Bounds | None, seen: Survey, has_values: bool) -> Choice:
    """`has_values` says that the forecast is members or single values, which have square roots."""
    if bounds is None:
        return Choice("normal")
    if bounds[1] is not None or not has_values:
        return Choice("logistic", bounds)
    is_short = seen.values < _SHORT_HISTORY * domain.size * len(domain.groups or [None])
    log_mean = not is_short and seen.not_positive < _SELDOM_ON_BOUND * seen.values
    return Choice("logistic", bounds, "sqrt", log_mean)
