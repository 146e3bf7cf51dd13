"""The distribution that `Emos` predicts: its options, its transform and its forecast type."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._engine.emos import Family, Loss, Objective
from fastuq._fitting.options import Bounds, check_choice, ends_of
from fastuq._labels.attributes import field_attributes
from fastuq._scores.forecasts import Blueprint, Censored, Logistic, Normal, Squared, Truncated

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
        check_choice("transform", transform, (None, "sqrt"))
        if censor and truncate:
            raise ValueError(
                "censor and truncate exclude each other: censor where observations can lie on a "
                "bound, as dry days do, and truncate where they cannot"
            )
        lower, upper = ends_of(censor or truncate)
        if transform and (-math.inf < lower < 0 or upper <= 0):
            raise ValueError(
                f"the bounds {censor or truncate} do not suit square roots, which need values "
                "from 0 up"
            )
        lower = max(lower, 0.0) if transform else lower
        return cls(family, lower, upper, truncated=bool(truncate), on_roots=bool(transform))

    @property
    def fitted_bounds(self) -> tuple[float, float]:
        """The bounds on the scale of the fit."""
        if self.on_roots:
            return math.sqrt(self.lower), math.sqrt(self.upper)
        return self.lower, self.upper

    def limit_scale(
        self, scale: Array, location: Array, past: Array, mean: Array, spread: Array
    ) -> None:
        """Limit predicted scales in place. They are exponentials, and can explode for new inputs.

        The limit is the range of the `past` observations, or the raw spread if that is larger.
        A truncated distribution is narrower than its scale, so its limit is higher. There is none
        where two bounds already hold the forecast to twice that extent: cloud cover that is mostly
        0 or 1 needs a scale of many times its range.

        Squaring would turn such a scale into absurd amounts. So on roots, the 99 % quantile also
        stays within reach of the location, or of the lower bound if the location is below that.
        `scale` and `location` have one more axis than the others, for the versions of the fit.
        """
        past, mean, spread = past[..., None], mean[..., None], spread[..., None]
        if not self.on_roots and not (scale > past).any():
            return
        (lower, upper), extent = self.fitted_bounds, np.maximum(past, spread)
        limit = (5 if self.truncated else 1) * extent
        if self.on_roots:
            reach = _MOST_ROOT_REACH * np.maximum(past, mean + 2 * spread)
            reach = reach + np.maximum(lower - location, 0)
            limit = np.minimum(limit, reach / _QUANTILE_99[self.family])
        np.minimum(scale, limit, out=scale, where=upper - lower > 2 * extent)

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
        """Screened observations, finite or NaN, on the scale of the fit."""
        # In float32, a value on a bound such as 0.1 is rounded to one side of it.
        for bound, rounded in [(end, obs.dtype.type(end)) for end in (self.lower, self.upper)]:
            if float(rounded) != bound:
                obs = np.where(obs == rounded, np.float64(bound), obs.astype(np.float64))
        return np.sqrt(obs, dtype=np.float64) if self.on_roots else obs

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
