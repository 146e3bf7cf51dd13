"""What the user passed to a verb, and the same arrays in the layout of the core."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol, TypeGuard, cast

import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._labels.arguments import ArrayInput, Data, WeightsInput, is_labelled, is_tensor
from fastuq._labels.attributes import fields_of
from fastuq._labels.units import units_of
from fastuq._scores.compute.distribution import Distribution
from fastuq._scores.compute.view import View
from fastuq._scores.forecasts import Forecast, Probabilities, variable_of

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

    def name(self, position: int) -> str:
        """What messages call one of the forecasts."""
        if self.titles:
            return self.titles[position]
        return f"forecast[{position}]" if self.listed else ("the forecast", "truth")[position]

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
        names = [name for f in leaders for name in f._variables or () if self._has_dims(f, name)]
        if not any(f._variables for f in leaders):
            return None
        if not names:
            raise ValueError(f"no variable has the dimension(s) {list(self._dims())}")
        if len(set(names)) > 1 and isinstance(self.obs, xr.DataArray) and self.obs.name in names:
            raise ValueError(
                f"obs is the one variable {self.obs.name!r}, but the forecast has {names}; select "
                "that variable, or pass a Dataset of observations"
            )
        return {name: self._for_variable(name) for name in names}

    def narrowed(self) -> Request:
        """Beside a DataArray, a Dataset stands for its variable of that name, or its only one."""
        obs, truth = self.obs, self.forecasts[-1]
        if not isinstance(obs, xr.Dataset) and truth._variables is None:
            return self
        options = list(truth._variables or fields_of(cast(xr.Dataset, obs)))
        own = getattr(self.forecasts[0]._arrays()[0], "name", None)
        return self._for_variable(options[0] if len(options) == 1 else own)

    def _dims(self) -> tuple[Hashable, ...]:
        return self.vector_dims if self.dim is None else (self.dim, *self.vector_dims)

    def _has_dims(self, forecast: Forecast, variable: Hashable) -> bool:
        return all(
            dim in variable_of(forecast, variable, "forecast")._sizes for dim in self._dims()
        )

    def _for_variable(self, name: Hashable) -> Request:
        return self._replace(
            forecasts=[variable_of(f, name, self.name(i)) for i, f in enumerate(self.forecasts)],
            obs=variable_of(self.obs, name, "obs"),
            extras={key: variable_of(value, name, key) for key, value in self.extras.items()},
            weights=variable_of(self.weights, name, "weights"),
            gamma=variable_of(self.gamma, name, "gamma"),
        )


class Inputs(NamedTuple):
    """A request's arrays as by_axis.py or by_label.py laid them out, for `execute`.

    Each has the axes (*points, model, member, *components), with length 1 where it lacks one.
    """

    parts: Sequence[Distribution]
    obs: Array | None
    weights: Array | None
    gamma: Array | None
    component_axes: int
    single: bool
    """Whether the result is float32."""
    folds: int = 0
    """How many of the last point axes are further axes of components: see `Settings.folds`."""
    extras: tuple[Array, ...] = ()

    @property
    def core_axes(self) -> int:
        return 2 + self.component_axes

    def arrays(self) -> list[Array]:
        """Every array, in the order in which `map` visits them."""
        found = [array for part in self.parts for array in (*part.arrays, part.weights)]
        found += (self.obs, self.weights, self.gamma, *self.extras)
        return [array for array in found if array is not None]

    def map(self, change: Callable[[Data], Data]) -> Inputs:
        """The same structure, with each array changed."""
        parts = [part.map(change) for part in self.parts]
        obs, weights, gamma = (None if a is None else change(a) for a in self[1:4])
        return Inputs(parts, obs, weights, gamma, *self[4:7], tuple(map(change, self.extras)))


class PointFunction(Protocol):
    """Work that is independent from point to point. It is pickled for dask."""

    @property
    def threads(self) -> int | None: ...
    @property
    def keep_order(self) -> bool:
        """Whether the order of the components matters."""

    @property
    def scratch_bytes(self) -> int:
        """Temporary memory for each input value, beyond a fixed amount."""

    def __call__(self, inputs: Inputs, threads: int | None) -> Sequence[Array]:
        """The result fields for NumPy inputs with one component axis."""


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
