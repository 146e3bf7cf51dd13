"""What the user passed to a verb, and the part of it for each variable."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, TypeGuard

import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.messages import advice
from fastuq._labels.arguments import (
    ArrayInput,
    WeightsInput,
    is_labelled,
    is_tensor,
)
from fastuq._labels.units import units_of
from fastuq._run.truth import truth_in, variable_of
from fastuq._scores.compute.view import View
from fastuq._scores.forecasts import Forecast, Probabilities

OBS, WEIGHTS, GAMMA = "obs", "weights", "gamma"
"""The keys of the observations, the models' weights and the bandwidth among a verb's arrays."""
LEVELS, PAST = "levels", "climatology"
"""The titles of two kinds of extra array: quantile levels, which have no units and came with the
forecast, and past observations, which become members."""


class Request(NamedTuple):
    """The arguments of one call that hold or name arrays."""

    forecasts: Sequence[Forecast]
    """One forecast, the models of a list, or a forecast and the truth."""
    vector_dims: tuple[Hashable, ...] = ()
    obs: ArrayInput | None = None
    dim: Hashable | None = None
    weights: WeightsInput = None
    gamma: ArrayLike | None = None
    listed: bool = False
    """Whether `forecasts` are the models of a list."""
    extras: Mapping[str, object] = MappingProxyType({})
    """Fields of thresholds, bounds or quantile levels, by what messages call them."""
    engine_reads_obs: bool = False
    """Whether `obs` goes straight to the C engine, which reads float16 as it is."""
    titles: Sequence[str] = ()
    """What a command's messages call each forecast, and then any observations."""
    variable: Hashable = None
    variables: Collection[Hashable] = ()
    """Once arguments have been chosen for one variable: its name, and all the forecast's."""

    def name(self, position: int) -> str:
        """What messages call one of the forecasts."""
        if self.titles:
            return self.titles[position]
        return f"forecast[{position}]" if self.listed else ("the forecast", "truth")[position]

    def fields(self) -> Mapping[str, object]:
        """Any observations and the extras, by key."""
        return self.extras if self.obs is None else {OBS: self.obs, **self.extras}

    def is_labelled(self) -> bool:
        for forecast in self.forecasts:
            if forecast._labelled:
                return True
        if self.extras and any(map(is_labelled, self.extras.values())):
            return True
        return is_labelled(self.obs)

    def quantity(self) -> xr.DataArray | None:
        """For a single variable, the labelled input whose name and units describe the results."""
        found = [forecast._quantity() for forecast in self.forecasts if forecast._labelled]
        found += [self.obs] if isinstance(self.obs, xr.DataArray) else []
        return next((data for data in found if units_of(data)), next(iter(found), None))

    def has_tensors(self) -> bool:
        for forecast in self.forecasts:
            if forecast._tensors:
                return True
        return is_tensor(self.obs)

    def by_variable(self) -> dict[Hashable, Request] | None:
        """A request for each variable, if the forecast holds Datasets."""
        leaders = self.forecasts if self.listed else self.forecasts[:1]
        if not any(forecast._variables for forecast in leaders):
            return None
        dims = self.vector_dims if self.dim is None else (self.dim, *self.vector_dims)
        held = [pair for forecast in leaders for pair in (forecast._variables or {}).items()]
        names = dict.fromkeys(name for name, one in held if one._sizes.keys() >= set(dims))
        if not names:
            raise ValueError(f"no variable has the dimension(s) {list(dims)}")
        return {name: self._for_variable(name, list(dict(held))) for name in names}

    def narrowed(self) -> Request:
        """For a forecast of one array, the request with one variable of each Dataset."""
        first = self.forecasts[0]
        return self._for_variable(first._arrays()[0].name if first._labelled else None, ())

    def _for_variable(self, name: Hashable, variables: Collection[Hashable]) -> Request:
        own = functools.partial(variable_of, name=name, variables=variables)
        return self._replace(
            forecasts=[own(f, title=self.name(i)) for i, f in enumerate(self.forecasts)],
            obs=truth_in(self.obs, name, variables),
            weights=own(self.weights, title=WEIGHTS),
            gamma=own(self.gamma, title=GAMMA),
            variable=name,
            variables=variables,
        )


def sizes_of(forecast: Forecast) -> dict[Hashable, int]:
    """The lengths of a forecast's dimensions or, without labels, of its axes by number."""
    return forecast._sizes if forecast._labelled else dict(enumerate(forecast._shape))


def checked(forecast: object, name: str) -> Forecast:
    """`forecast`, if the verbs can take it."""
    kind = type(forecast).__name__
    if isinstance(forecast, Forecast):
        if forecast._VIEW.cdf is not View.cdf or forecast._VIEW.CLOSED_FORMS:
            return forecast
        if isinstance(forecast, Probabilities):
            raise TypeError(
                f"{name} holds probabilities of events, and no values of the quantity; "
                + advice("pass it to verify, with the metrics", "use verify --metrics")
                + " brier or roc"
            )
        if not hasattr(forecast, "KIND"):
            raise TypeError(f"{name} is a {kind}, which declares no KIND and is no forecast type")
        raise TypeError(
            f"{name} is a {kind}, which has no distribution, and so no score; it is for "
            "fastuq.conformal"
        )
    if _is_model_list(forecast):
        raise TypeError(
            f"{name} is a list of models, which this call does not take; pass each in turn"
        )
    raise TypeError(
        f"{name} must be a forecast type, not {kind}; wrap it, as in Samples(members) or "
        "Normal(mu, sigma)"
    )


def models_request(
    forecast: object, dim: Hashable | None, weights: WeightsInput, vector_dims: tuple[Hashable, ...]
) -> Request:
    """The request for several models: a list, or one forecast with its models along `dim`."""
    if _is_model_list(forecast):
        if dim is not None:
            raise ValueError("each entry of a list is one model, so dim must be left out")
        for position, model in enumerate(forecast):
            if not isinstance(model, Forecast) or model._VIEW.SECOND_ORDER:
                raise TypeError(
                    f"forecast[{position}] must be Samples, Normal or another single distribution, "
                    f"not {type(model).__name__}"
                )
            checked(model, f"forecast[{position}]")
        return Request(forecast, vector_dims, weights=weights, listed=True)
    if isinstance(forecast, list | tuple) and not forecast:
        raise ValueError("forecast is an empty list; pass at least two models")
    forecast = checked(forecast, "forecast")
    if forecast._VIEW.SECOND_ORDER and (dim is not None or weights is not None):
        raise ValueError(f"{forecast.KIND} is already second order: leave out dim and weights")
    if dim is None and weights is not None:
        raise ValueError("weights are for models; name their dimension with dim=")
    return Request((forecast,), vector_dims, dim=dim, weights=weights)


def _is_model_list(value: object) -> TypeGuard[Sequence[Forecast]]:
    return isinstance(value, list | tuple) and any(isinstance(item, Forecast) for item in value)
