"""The fields that `fastuq predict` makes of one variable's forecast, calibrated or as it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import xarray as xr

from fastuq._scores.events import THRESHOLD, Events
from fastuq._scores.forecasts import Forecast, Samples
from fastuq._scores.forecasts.stored import to_dataset
from fastuq._scores.verbs.probabilities import probability, quantile
from fastuq._scores.verbs.public import decompose
from fastuq.postprocess import Emos, couple
from fastuq.postprocess._emos import REFIT_DIM

# The temporaries of one point: for each version of its fit, for each coupled member, for each
# event, and for the past observations from which levels of the climate are found.
_VERSION_BYTES, _MEMBER_BYTES, _EVENT_BYTES, _CLIMATE_BYTES = 120, 100, 48, 1500


@dataclass(frozen=True)
class Products:
    """What to make of the variable `name`, in any batch. Fields of thresholds stay unread here."""

    name: str
    levels: Sequence[float] = ()
    events: Mapping[str, tuple[Events, str]] = field(default_factory=dict)
    """By the name of a field of probabilities, its events and the name of their dimension."""
    climatology: xr.DataArray | None = None
    uncertainty: bool = False
    members: bool = False
    seed: int = 0
    each_refit: bool = False
    """Give the refits' parameters in place of the fit's."""

    def scratch_bytes(self, model: Emos | None) -> int:
        """What one point needs, besides the inputs and the fields."""
        needed = _EVENT_BYTES * sum(len(events) for events, _ in self.events.values())
        needed += _CLIMATE_BYTES * (self.climatology is not None)
        if model is not None:
            needed += _VERSION_BYTES * (1 + model.refits * (self.uncertainty or self.each_refit))
            needed += _MEMBER_BYTES * (model._domain.members or 0) * self.members
        return needed

    def of_forecast(
        self,
        forecast: Forecast | Sequence[Forecast],
        threads: int | None,
        dim: str | None = None,
        weights: Sequence[float] | None = None,
    ) -> xr.Dataset:
        """Quantiles and probabilities. Models in a list, or along `dim`, are mixed."""
        fields = {}
        if self.levels:
            found = quantile(forecast, list(self.levels), dim=dim, weights=weights, threads=threads)
            fields[f"{self.name}_quantile"] = found
        for key, (events, along) in self.events.items():
            fields[f"{self.name}_{key}"] = probability(  # type: ignore[misc, call-overload]
                forecast,
                event=events,
                climatology=self.climatology,
                dim=dim,
                weights=weights,
                threads=threads,
            ).rename({THRESHOLD: along})
        return xr.Dataset(fields)

    def of_fit(
        self,
        model: Emos,
        *,
        forecast: Forecast | xr.DataArray,
        groups: xr.DataArray | None,
        features: Mapping[str, xr.DataArray] | None = None,
        threads: int,
    ) -> xr.Dataset:
        """The calibrated distribution, and all that is made of it."""
        calibrated = stored = model.predict(
            forecast, groups=groups, features=features, threads=threads
        )
        fields: dict[str, xr.DataArray] = {}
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
        named = {f"{self.name}_{key}": each for key, each in fields.items()}
        return to_dataset(stored, self.name).assign(
            {**self.of_forecast(calibrated, threads), **named}
        )
