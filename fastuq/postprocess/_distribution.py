"""The distribution that `Emos` predicts: its options, its transform and its forecast type."""

from __future__ import annotations

import math
from typing import NamedTuple, get_args

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._engine.emos import Family, Loss, Objective
from fastuq._fitting.support import Bounds
from fastuq._labels.attributes import field_attributes
from fastuq._scores.forecasts import Blueprint, Censored, Logistic, Normal, Squared, Truncated
from fastuq.postprocess._options import check_choice

_QUANTILE_99 = {"normal": 2.326, "logistic": 4.595}
_MOST_ROOT_REACH = 1.5


class PredictedFamily(NamedTuple):
    """A family on the data's own scale or on its square root. The bounds are on the data's."""

    family: Family
    lower: float
    upper: float
    truncated: bool
    on_roots: bool

    @classmethod
    def of(
        cls, family: Family, censor: Bounds | None, truncate: Bounds | None, transform: str | None
    ) -> PredictedFamily:
        """From the options of `Emos`, whose bounds have been through `checked_bounds`."""
        check_choice("family", family, get_args(Family))
        check_choice("transform", transform, (None, "sqrt"))
        if censor and truncate:
            raise ValueError(
                "censor and truncate exclude each other: censor where observations can lie on a "
                "bound, as dry days do, and truncate where they cannot"
            )
        lower, upper = censor or truncate or (None, None)
        if transform == "sqrt":
            if (lower is not None and lower < 0) or (upper is not None and upper <= 0):
                raise ValueError(
                    f"the bounds {(lower, upper)} do not suit square roots, which need values "
                    "from 0 up"
                )
            lower = lower or 0.0
        return cls(
            family,
            -math.inf if lower is None else lower,
            math.inf if upper is None else upper,
            truncated=bool(truncate),
            on_roots=transform == "sqrt",
        )

    @property
    def fitted_bounds(self) -> tuple[float, float]:
        """The bounds on the scale of the fit."""
        if self.on_roots:
            return math.sqrt(self.lower), math.sqrt(self.upper)
        return self.lower, self.upper

    def largest_scale(self, location: Array, past: Array, mean: Array, spread: Array) -> Array:
        """The limit of a predicted scale, which is an exponential and can explode for new inputs.

        It is the range of the `past` observations, or the raw forecast's spread if that is larger.
        A truncated distribution is narrower than its scale, so its limit is higher. There is none
        where two bounds already hold the forecast to twice that extent: cloud cover that is mostly
        0 or 1 needs a scale of many times its range.

        Squaring would turn such a scale into absurd amounts. So on roots, the 99 % quantile also
        stays within reach of the location, or of the lower bound if the location is below that.
        """
        (lower, upper), extent = self.fitted_bounds, np.maximum(past, spread)
        limit = (5 if self.truncated else 1) * extent
        if self.on_roots:
            reach = _MOST_ROOT_REACH * np.maximum(past, mean + 2 * spread)
            reach = reach + np.maximum(lower - location, 0)
            limit = np.minimum(limit, reach / _QUANTILE_99[self.family])
        return np.where(upper - lower <= 2 * extent, np.inf, limit)

    @property
    def deviation(self) -> float:
        """The standard deviation at a scale of 1."""
        return 1.0 if self.family == "normal" else math.pi / math.sqrt(3)

    def hedged(self, constant: Array, mean: Array, spread: Array, cases: Array) -> list[Array]:
        """The location and scale where all n past observations were one `constant`.

        The scale is the members' distance from it, over √(n + 2). Where it is a bound, the next
        observation lies off that bound with a chance of 1 / (n + 2), by Laplace's rule.
        """
        (lower, upper), distance = self.fitted_bounds, np.hypot(mean - constant, spread)
        outwards = (constant >= upper) * 1.0 - (constant <= lower)
        scale = distance / self.deviation / np.where(outwards, 2, np.sqrt(cases + 2))
        return [constant + outwards * scale * np.log(cases + 1), scale]

    def objective(self, loss: Loss) -> Objective:
        return Objective(self.family, loss, *self.fitted_bounds, self.truncated)

    def fitted_obs(self, obs: Array) -> Array:
        """Floating-point observations, finite or NaN, on the scale of the fit."""
        # In float32, a value on a bound such as 0.1 is rounded to one side of it.
        stored = np.array([self.lower, self.upper]).astype(obs.dtype)
        if self.lower > -math.inf and (lowest := _extreme(np.fmin, obs)) < stored[0]:
            if self.on_roots and lowest < 0:
                raise negative_roots("obs", lowest)
            raise self._beyond(lowest, "below", self.lower)
        if self.upper < math.inf and (highest := _extreme(np.fmax, obs)) > stored[1]:
            raise self._beyond(highest, "above", self.upper)
        on_bounds = [
            (obs == rounded, bound)
            for rounded, bound in zip(stored, (self.lower, self.upper), strict=True)
            if float(rounded) != bound
        ]
        for where, bound in on_bounds:
            obs = np.where(where, np.float64(bound), obs.astype(np.float64))
        return np.sqrt(obs, dtype=np.float64) if self.on_roots else obs

    def _beyond(self, value: float, side: str, bound: float) -> ValueError:
        option, noun = ("truncate", "truncation") if self.truncated else ("censor", "censoring")
        return ValueError(
            f"obs holds {value:g}, which is {side} the {noun} point {bound:g}; clip the "
            "observations to it, mask a fill value, or change "
            + advice(f"{option}=", f"--{option}")
        )

    def attributes(self, source: xr.DataArray) -> list[dict[str, object]]:
        """Those of the location and of the scale, for a forecast of `source`."""
        power = 0.5 if self.on_roots else 1
        location = field_attributes(source, "location", unit_power=power, on_scale=True)
        # The location stands for the quantity: results are named after it, and checked by it.
        del location["long_name"]
        kept = ["long_name"] if self.on_roots else ["long_name", "standard_name"]
        location |= {key: source.attrs[key] for key in kept if key in source.attrs}
        return [location, field_attributes(source, "scale", unit_power=power)]

    @property
    def blueprint(self) -> Blueprint:
        """The forecast type, whose two parameters are the location and the scale."""
        blueprint = Blueprint(Normal if self.family == "normal" else Logistic)
        lower, upper = self.fitted_bounds
        if (lower, upper) != (-math.inf, math.inf):
            bounded = Truncated if self.truncated else Censored
            blueprint = Blueprint(bounded, (("lower", lower), ("upper", upper)), blueprint)
        return Blueprint(Squared, (), blueprint) if self.on_roots else blueprint


def negative_roots(name: str, lowest: float) -> ValueError:
    return ValueError(
        f"{name} holds negative values, such as {lowest:g}, which have no square root; clip them "
        f"to 0, mask a fill value, or drop {advice('transform=', '--transform')}"
    )


def _extreme(pick: np.ufunc, values: Array) -> float:
    return float(pick.reduce(values, axis=None, initial=np.nan))
