"""The fields that `fastuq predict` makes of one variable's calibrated forecast."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import xarray as xr

from fastuq._scores.forecasts import Forecast, Samples
from fastuq._scores.forecasts.stored import to_dataset
from fastuq._scores.verbs.probabilities import probability, quantile
from fastuq._scores.verbs.public import decompose
from fastuq.postprocess._coupling import couple
from fastuq.postprocess._emos import REFIT_DIM, Emos

# The float64 temporaries of one point: for each version of its fit, and for each coupled member.
_VERSION_BYTES = 120
_MEMBER_BYTES = 100


@dataclass(frozen=True)
class Products:
    """What to make besides the parameters. Calling it makes them, for any region of a forecast."""

    levels: tuple[float, ...]
    above: tuple[float, ...]
    below: tuple[float, ...]
    uncertainty: bool
    members: bool
    seed: int
    each_refit: bool
    """Give the refits' parameters in place of the fit's."""

    def scratch_bytes(self, model: Emos) -> int:
        """What one point needs, besides the inputs and the fields."""
        versions = 1 + model.refits * (self.uncertainty or self.each_refit)
        members = (model._domain.members or 0) * self.members
        return _VERSION_BYTES * versions + _MEMBER_BYTES * members

    def __call__(
        self,
        model: Emos,
        *,
        name: str,
        forecast: Forecast | xr.DataArray,
        groups: xr.DataArray | None,
        features: Mapping[str, xr.DataArray] | None = None,
        threads: int,
    ) -> xr.Dataset:
        """The fields, whose names start with the variable's `name`."""
        calibrated = stored = model.predict(
            forecast, groups=groups, features=features, threads=threads
        )
        fields = {}
        if self.levels:
            fields["quantile"] = quantile(calibrated, list(self.levels), threads=threads)
        if self.above:
            above = probability(calibrated, above=list(self.above), threads=threads)
            fields["probability_above"] = above
        if self.below:
            below = probability(calibrated, below=list(self.below), threads=threads)
            fields["probability_below"] = below.rename(threshold="threshold_below")
        if self.uncertainty or self.each_refit:
            refits = model.predict_refits(
                forecast, groups=groups, features=features, threads=threads
            )
            stored = refits if self.each_refit else stored
        if self.uncertainty:
            fields |= decompose(refits, REFIT_DIM, estimator="bma", unbiased=True, threads=threads)
        if self.members:
            if not isinstance(forecast, Samples):
                raise ValueError("--members needs a raw ensemble, whose rank order it follows")
            fields["members"] = couple(calibrated, forecast, seed=self.seed, threads=threads).values
        return to_dataset(stored, name).assign({f"{name}_{key}": f for key, f in fields.items()})
