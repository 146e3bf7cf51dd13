"""The forecast types: light holders that check and label their arrays, and never copy them."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from fastuq._arguments import (
    LABELLED,
    Data,
    Labels,
    as_axis,
    as_data,
    as_dim,
    is_labelled,
    joint_precision,
    labelled_like,
    pandas_labels,
    precision,
)
from fastuq._labels.align import align_like, align_parameters
from fastuq._labels.attributes import fields_of
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.roles import member_dim
from fastuq._labels.units import check_units


class Forecast:
    """What the forecast types share. Their arrays are all plain, or all labelled and aligned."""

    _ARRAYS: ClassVar[tuple[str, ...]]
    _OPTIONS: ClassVar[tuple[str, ...]] = ()

    _labelled: bool
    _single: bool | None
    """See `precision`."""
    _shape: tuple[int, ...]
    """The shape to which plain arrays broadcast."""
    _sizes: dict[Hashable, int]
    """The dimensions of labelled arrays."""
    _pandas: Labels = ()
    _variables: dict[Hashable, Forecast] | None = None
    """For Datasets, a forecast for each variable."""

    def __repr__(self) -> str:
        first = getattr(self, self._ARRAYS[0])
        shape = describe_sizes(self._sizes) if self._labelled else str(self._shape)
        content = first.dtype if self._variables is None else list(self._variables)
        options = {name: getattr(self, name) for name in self._OPTIONS}
        shown = [
            f"{name}={value!r}" if name in ("dim", "fair") else f"{name}=..."
            for name, value in options.items()
            if value is not None
        ]
        return f"{type(self).__name__}({', '.join([f'{shape} {content}', *shown])})"

    def _hold(self, *given: Any) -> None:
        """Convert, check and store the arrays."""
        arrays, self._single, self._labelled = {}, None, False
        for name, value in zip(self._ARRAYS, given, strict=True):
            arrays[name] = data = as_data(value, name)
            self._single = joint_precision(self._single, precision(value, data))
            self._labelled = self._labelled or is_labelled(data)
            if data is not value:
                self._pandas = pandas_labels(value, self._pandas, name)
        if not self._labelled:
            self._shape = _broadcast_shape(arrays)
        elif any(isinstance(data, xr.Dataset) for data in arrays.values()):
            self._sizes = {d: n for a in arrays.values() for d, n in _sizes_of(a).items()}
            arrays = dict(zip(self._ARRAYS, given, strict=True))
            self._variables = {}
        else:
            arrays = _aligned(arrays, dict(zip(self._ARRAYS, given, strict=True)))
            self._sizes = {d: n for a in arrays.values() for d, n in a.sizes.items()}
        self.__dict__.update(arrays)

    def _arrays(self) -> list[Data]:
        return [getattr(self, name) for name in self._ARRAYS]

    def _frame(self) -> Frame:
        """The dimensions and coordinates of all the labelled arrays together."""
        leader, *others = sorted(self._arrays(), key=lambda data: -data.ndim)
        frame = Frame.of(leader)
        for data in others:
            if added := [dim for dim in data.dims if dim not in frame.sizes]:
                frame.extend(Frame.of(data), added)
        return frame

    def _resolve(self, dim: Any) -> Any:
        if self._labelled:
            return as_dim(dim, self._sizes, "dim")
        return as_axis(dim, len(self._shape), "dim")

    def _weights_along(self, weights: Any, dim: Any) -> Data | None:
        """Weights that broadcast with the arrays. One-dimensional ones lie along `dim`."""
        if weights is None or self._variables is not None:
            return weights
        if not self._labelled:
            pandas_labels(weights, self._pandas, "weights")
            return weights_on_axis(weights, self._shape, dim)
        weights = weights_on_dim(weights, self._sizes, dim)
        weights = align_like(weights, self._frame(), names=("weights", "the forecast"))
        if extra := [d for d in weights.dims if d not in self._sizes]:
            raise ValueError(
                f"weights has the dimension(s) {extra}, which the forecast lacks among "
                f"{describe_sizes(self._sizes)}"
            )
        return weights

    def _split(self, dim: Hashable | None = None) -> None:
        """For Datasets, make a forecast of each variable that has `dim`."""
        if self._variables is None:
            return
        given = {name: getattr(self, name) for name in (*self._ARRAYS, *self._OPTIONS)}
        leader = next(given[n] for n in self._ARRAYS if isinstance(given[n], xr.Dataset))
        names = [n for n, data in fields_of(leader).items() if dim is None or dim in data.dims]
        if not names:
            raise ValueError(f"the Dataset has no variable{f' along {dim!r}' if dim else ''}")
        for name in names:
            picked = {key: variable_of(value, name, key) for key, value in given.items()}
            self._variables[name] = type(self)(**picked)


class Samples(Forecast):
    """Ensemble members, or draws from a predictive distribution.

    Args:
        values: The members. NaN and masked entries are missing.
        dim: The member dimension. For labelled arrays the default is the one dimension named
            number, realization, member, ensemble_member, ensemble, ens or sample, or with the
            standard name realization. For other arrays it is an axis number, by default -1.
        weights: Non-negative weights, one for each member or broadcasting with `values`. They are
            normalised at each point.
        fair: True treats the members as draws, and estimates the measures of their distribution
            without bias. False takes the empirical distribution. A number between blends the two.
    """

    _ARRAYS = ("values",)
    _OPTIONS = ("dim", "weights", "fair")
    values: Data

    def __init__(
        self, values: Any, dim: Any = None, *, weights: Any = None, fair: bool | float = True
    ) -> None:
        if type(fair) is not bool:
            if not isinstance(fair, numbers.Real | np.bool_):
                raise TypeError(f"fair must be True, False or a number between, not {fair!r}")
            if not 0 <= float(fair) <= 1:
                raise ValueError(f"fair must be True, False or a number from 0 to 1, not {fair}")
        self._hold(values)
        if dim is None and self._labelled:
            dim = member_dim(self.values)
        elif dim is None and not self._shape:
            raise ValueError("values is a single number; put the members along an axis")
        self.dim = self._resolve(-1 if dim is None else dim)
        self.weights = self._weights_along(weights, self.dim)
        self.fair = fair
        self._split(self.dim)


class Normal(Forecast):
    """Normal distributions with mean `mu` and standard deviation `sigma`, which broadcast.

    A `sigma` of 0 is a point mass. A negative one gives NaN and a warning when it is used.
    """

    _ARRAYS = ("mu", "sigma")
    mu: Data
    sigma: Data

    def __init__(self, mu: Any, sigma: Any) -> None:
        self._hold(mu, sigma)
        self._split()


class NormalMixture(Forecast):
    """Mixtures of normal distributions, whose terms lie along `dim`.

    This is also the model average of an ensemble of normal forecasts, for scoring it. `weights`
    are as for `Samples`.
    """

    _ARRAYS = ("mu", "sigma")
    _OPTIONS = ("dim", "weights")
    mu: Data
    sigma: Data

    def __init__(self, mu: Any, sigma: Any, dim: Any, *, weights: Any = None) -> None:
        self._hold(mu, sigma)
        self.dim = self._resolve(dim)
        self.weights = self._weights_along(weights, self.dim)
        self._split(self.dim)


class NormalInverseGamma(Forecast):
    """The output of evidential regression: σ² ~ InvGamma(alpha, beta), mean ~ N(mu, σ²/nu).

    It is already a distribution over normal distributions, so `decompose` takes no `dim`.
    """

    _ARRAYS = ("mu", "nu", "alpha", "beta")
    mu: Data
    nu: Data
    alpha: Data
    beta: Data

    def __init__(self, mu: Any, nu: Any, alpha: Any, beta: Any) -> None:
        self._hold(mu, nu, alpha, beta)
        self._split()


class Band(Forecast):
    """A lower and an upper quantile forecast, for conformal calibration.

    `dim` holds an ensemble of bands. `center` is then the band of the full model, by default the
    ensemble's mean.
    """

    _ARRAYS = ("lower", "upper")
    _OPTIONS = ("dim", "center")
    lower: Data
    upper: Data

    def __init__(
        self, lower: Any, upper: Any, dim: Any = None, *, center: Band | None = None
    ) -> None:
        self._hold(lower, upper)
        self.dim = None if dim is None else self._resolve(dim)
        if center is not None:
            if not isinstance(center, Band) or center.dim is not None:
                raise TypeError("center must be a Band without dim")
            if dim is None:
                raise ValueError("center goes with an ensemble of bands; name its dim")
        self.center = center
        self._split(self.dim)


class Categorical(Forecast):
    """Class probabilities along `dim`, for conformal label sets."""

    _ARRAYS = ("probabilities",)
    _OPTIONS = ("dim",)
    probabilities: Data

    def __init__(self, probabilities: Any, dim: Any) -> None:
        self._hold(probabilities)
        self.dim = self._resolve(dim)
        self._split(self.dim)


def variable_of(value: Any, variable: Hashable, name: str) -> Any:
    """The part of an argument that goes with one variable: all of it, unless it holds several."""
    if isinstance(value, Forecast) and value._variables is not None:
        options: Mapping[Hashable, Any] = value._variables
    elif isinstance(value, xr.Dataset):
        options = fields_of(value)
    else:
        return value
    if variable not in options:
        raise ValueError(
            f"{name} has no variable {variable!r}, only {list(options)}; rename or select variables"
        )
    return options[variable]


def weights_on_axis(weights: Any, shape: tuple[int, ...], axis: int) -> Data:
    """Plain weights with one axis for each of `shape`."""
    weights = as_data(weights, "weights")
    if isinstance(weights, LABELLED):
        if weights.ndim != 1:
            raise TypeError("weights has labels but the forecast has none; pass weights.values")
        weights = weights.data
    given = weights.shape
    if len(given) == 1:
        weights = weights[(slice(None), *[None] * (len(shape) - 1 - axis))]
    weights = weights[(*[None] * (len(shape) - weights.ndim), ...)]
    fits = weights.ndim == len(shape) and weights.shape[axis] == shape[axis]
    if not fits or any(n not in (1, full) for n, full in zip(weights.shape, shape, strict=True)):
        raise ValueError(
            f"weights has shape {given}; it needs {shape[axis]} entries, alone or on axis {axis} "
            f"of a shape that broadcasts to {shape}"
        )
    return weights


def weights_on_dim(weights: Any, sizes: Mapping[Hashable, int], dim: Hashable) -> xr.DataArray:
    """Labelled weights that vary along `dim`."""
    along_dim = isinstance(weights, Mapping) or np.ndim(weights) == 1
    weights = labelled_like(weights, {dim: sizes[dim]} if along_dim else sizes, "weights")
    if dim not in weights.dims:
        raise ValueError(
            f"weights must vary along {dim!r}, but is on {describe_sizes(weights.sizes)}"
        )
    return weights


def _sizes_of(data: Data) -> Mapping[Hashable, int]:
    return data.sizes if isinstance(data, LABELLED) else {}


def _broadcast_shape(arrays: dict[str, Data]) -> tuple[int, ...]:
    shapes = {array.shape for array in arrays.values()} - {()}
    if len(shapes) < 2:
        return shapes.pop() if shapes else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"the shapes do not broadcast together: {listed}") from None


def _aligned(arrays: dict[str, Data], given: dict[str, Any]) -> dict[str, Data]:
    """Every array as a DataArray, on the labels of the one with most dimensions."""
    if len(arrays) == 1:
        return arrays
    labelled = [name for name, data in arrays.items() if isinstance(data, xr.DataArray)]
    leader = max(labelled, key=lambda name: arrays[name].ndim)
    for name in arrays.keys() - labelled:
        arrays[name] = labelled_like(given[name], arrays[leader].sizes, name)
    if "sigma" in arrays:
        check_units(arrays["mu"], arrays["sigma"], ("mu", "sigma"), difference=True)
    if "upper" in arrays:
        check_units(arrays["lower"], arrays["upper"], ("lower", "upper"))
    return align_parameters({leader: arrays[leader], **arrays})
