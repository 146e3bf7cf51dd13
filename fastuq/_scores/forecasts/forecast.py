"""What the forecast types share. They check and label their arrays, and never copy them."""

from __future__ import annotations

import builtins
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, cast, overload

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context, Parameter
from fastuq._labels.arguments import (
    LABELLED,
    CheckedData,
    Held,
    PandasLabels,
    WeightsInput,
    as_axis,
    as_data,
    as_dim,
    broadcast_shape,
    is_labelled,
    is_tensor,
    joint_precision,
    labelled_like,
    needs_kernels,
    pandas_labels,
    precision,
    refuse_crossed,
)
from fastuq._labels.attributes import fields_of
from fastuq._labels.frame import Frame, describe_sizes, joint_frame
from fastuq._labels.matcher import align_like, align_parameters
from fastuq._labels.units import check_units, units_of
from fastuq._run.bind import ForecastArrays
from fastuq._run.truth import variable_of
from fastuq._scores.compute.view import Setting, View, wide

if TYPE_CHECKING:
    from torch import Tensor

_TYPES: dict[str, type[Forecast]] = {}


class Blueprint(NamedTuple):
    """A forecast without its arrays. It is small, hashable and can be pickled.

    Code that cuts forecasts into blocks, or reads them from files, carries this beside the arrays.
    """

    type: type[Forecast]
    settings: tuple[tuple[str, Setting], ...] = ()
    """The names and values of the type's `SETTINGS`."""
    inner: Blueprint | None = None
    """For a type that wraps another forecast, the blueprint of that one."""

    @property
    def kind(self) -> str:
        """The type as files and messages name it: "Normal", or "Censored(Logistic)"."""
        return self.type.KIND if self.inner is None else f"{self.type.KIND}({self.inner.kind})"

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The arrays that the forecast holds, weights aside."""
        return self.type.PARAMETERS if self.inner is None else self.inner.parameters

    @property
    def view_type(self) -> builtins.type[View]:
        return self.type._VIEW if self.inner is None else self.type._view_around(self.inner)

    @property
    def censoring(self) -> tuple[float, float]:
        """The bounds of a censored or truncated forecast. They are infinite for any other."""
        settings = cast(dict[str, float], dict(self.settings) if self.inner else {})
        return settings.get("lower", -math.inf), settings.get("upper", math.inf)

    def offers(self, function: str) -> bool:
        """Whether the view has one of the functions that `View` leaves open, such as "cdf"."""
        return getattr(self.view_type, function) is not getattr(View, function)

    def view(self, context: Context, arrays: Mapping[str, Array]) -> View:
        """The view of a block. `arrays` holds the parameters by name, and any "weights"."""
        view_type, others = self.view_type, dict(arrays)
        given: Sequence[Array | View]
        if self.inner is not None:
            given, others = [self.inner.view(context, arrays)], {}
        elif view_type.HAS_MEMBERS:
            given = [others.pop(parameter.name) for parameter in self.parameters]
        else:
            checked = [context.checked(p, others.pop(p.name)) for p in self.parameters]
            given = checked if view_type.COMPILED else list(map(wide, checked))
        view = view_type(context, *given, **others, **dict(self.settings))  # type: ignore[call-arg]
        view.kind = self.kind
        return view

    def build(
        self, arrays: Sequence[object], dim: Hashable | None = None, weights: object = None
    ) -> Forecast:
        """A forecast like the one described, from one array for each of `parameters`."""
        given: dict[str, object] = dict(self.settings)
        if self.inner is not None:
            arrays = [self.inner.build(arrays, dim, weights)]
        else:
            given |= {k: v for k, v in (("dim", dim), ("weights", weights)) if v is not None}
        return self.type(*arrays, **given)


def forecast_type(kind: str) -> type[Forecast]:
    """The type that declares this `KIND`."""
    if kind not in _TYPES:
        raise ValueError(f"unknown forecast type {kind!r}: the types are {', '.join(_TYPES)}")
    return _TYPES[kind]


def forecast_types() -> list[type[Forecast]]:
    """Every type that has been declared."""
    return list(_TYPES.values())


class Forecast(Generic[Held]):
    """The base of the forecast types. A forecast's arrays are all plain, or all labelled alike.

    A type declares the class attributes below. Its `__init__` takes the parameters in their order,
    hands them to `_hold`, and ends with `_split`. `Logistic` is a short example.
    """

    KIND: ClassVar[str]
    """The type's name in files. It never changes."""
    PARAMETERS: ClassVar[tuple[Parameter, ...]] = ()
    """Its arrays, which become attributes. The first gives results their name and units."""
    _VIEW: ClassVar[type[View]] = View
    """Its mathematics."""
    SETTINGS: ClassVar[tuple[str, ...]] = ()
    """The arguments of `__init__` that are numbers for the whole forecast. The view gets them."""
    _OPTIONS: ClassVar[tuple[str, ...]] = ()
    """Its other arguments, such as `dim` and `weights`."""
    _ARRAYS: ClassVar[tuple[str, ...]]
    """The names of the parameters, filled in from `PARAMETERS`."""

    dim: Any = None
    """The dimension or axis of the members, terms or classes, if the type has one."""
    weights: Held | None = None
    """Their weights."""

    _labelled: bool
    _single: bool | None
    """Whether results are float32: see `precision`."""
    _shape: tuple[int, ...]
    """The shape to which plain arrays broadcast."""
    _sizes: dict[Hashable, int]
    """The dimensions of labelled arrays."""
    _pandas: PandasLabels = ()
    _fair_is_stated = False
    """Whether the user chose an ensemble's estimator."""
    _tensors = False
    """Whether PyTorch's tensors are among plain arrays, which are then held as they were given."""
    _variables: dict[Hashable, Forecast] | None = None
    """For Datasets, a forecast for each variable."""
    _inner: Blueprint | None = None
    """For a type that wraps another forecast, the blueprint of that one."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._ARRAYS = tuple(parameter.name for parameter in cls.PARAMETERS)
        if "KIND" in vars(cls):
            _TYPES[cls.KIND] = cls

    @classmethod
    def _view_around(cls, inner: Blueprint) -> type[View]:
        """For a type that wraps another, its view of that one."""
        return cls._VIEW

    def __repr__(self) -> str:
        shape = describe_sizes(self._sizes) if self._labelled else str(self._shape)
        dtype = getattr(self._held()[0], "dtype", "float64")
        content = dtype if self._variables is None else list(self._variables)
        options = {name: getattr(self, name) for name in (*self._OPTIONS, *self.SETTINGS)}
        shown = [
            f"{name}={value!r}" if name == "dim" or np.isscalar(value) else f"{name}=..."
            for name, value in options.items()
            if value is not None
        ]
        return f"{type(self).__name__}({', '.join([f'{shape} {content}', *shown])})"

    @property
    def _blueprint(self) -> Blueprint:
        if not hasattr(self, "KIND"):
            raise TypeError(f"{type(self).__name__} is no forecast type: it declares no KIND")
        settings = tuple([(name, getattr(self, name)) for name in self.SETTINGS])
        return Blueprint(_TYPES[self.KIND], settings, self._inner)

    def _quantity(self: Forecast) -> xr.DataArray:
        """A labelled array with the name, units and other attributes of what is forecast."""
        arrays = zip(self.PARAMETERS, self._arrays(), strict=True)
        in_units = [data for parameter, data in arrays if parameter.units] or self._arrays()
        return next((data for data in in_units if units_of(data)), in_units[0])

    def _hold(self, *given: object) -> None:
        """Convert, check and store the arrays.

        torch.compile traces this, so tensors, and numbers beside them, stay as they are.
        """
        arrays, shapes, self._single, self._labelled = {}, {}, None, False
        self._tensors = any(map(is_tensor, given)) and not any(map(is_labelled, given))
        for name, value in zip(self._ARRAYS, given, strict=True):
            stays = self._tensors and (is_tensor(value) or type(value) in (float, int))
            data = value if stays else as_data(value, name, halves=self._VIEW.SAMPLED)
            self._single = joint_precision(self._single, precision(value, data))
            self._labelled = self._labelled or is_labelled(data)
            if data is not value:
                self._pandas = pandas_labels(value, self._pandas, name)
            arrays[name] = data
            shapes[name] = () if self._labelled else tuple(getattr(data, "shape", ()))
            setattr(self, name, data)
        if not self._labelled:
            self._shape = _broadcast_shape(shapes)
            return
        self._pandas = ()  # They are matched by label.
        if any(isinstance(data, xr.Dataset) for data in arrays.values()):
            self._variables = {}
            vars(self).update(zip(self._ARRAYS, given, strict=True))
        elif len(arrays) > 1:
            arrays = {**_aligned(self.PARAMETERS, arrays, given)}
            vars(self).update(arrays)
        labelled = [data for data in arrays.values() if isinstance(data, LABELLED)]
        self._sizes = {dim: size for data in labelled for dim, size in data.sizes.items()}

    def _held(self) -> list[Held]:
        """What is held for each of the blueprint's parameters."""
        return [getattr(self, name) for name in self._ARRAYS]

    def _arrays(self) -> list[Held]:
        """The same, with NumPy views for tensors, or a TypeError if such views would not do."""
        if not self._tensors:
            return [getattr(self, name) for name in self._ARRAYS]
        if is_tensor(self.weights):
            as_data(self.weights, "weights")  # Only one that needs the kernels is still a tensor.
        named = zip(self._held(), self._ARRAYS, strict=True)
        return [cast(Held, as_data(held, name, halves=self._VIEW.SAMPLED)) for held, name in named]

    def _named_arrays(self) -> dict[str, Held]:
        """The parameters by name, and any "weights"."""
        named = zip(self._blueprint.parameters, self._arrays(), strict=True)
        arrays = {parameter.name: array for parameter, array in named}
        return arrays if self.weights is None else arrays | {"weights": self.weights}

    def _for_binding(self: Forecast, title: str) -> ForecastArrays:
        """Its arrays as `bind` takes them. `title` is what messages are to call it."""
        blueprint, arrays = self._blueprint, self._named_arrays()
        quantity = self._quantity() if self._labelled else None
        return ForecastArrays(title, blueprint, arrays, self.dim, quantity, self._fair_is_stated)

    def _frame(self: Forecast) -> Frame:
        """The dimensions and coordinates of all the labelled arrays together."""
        return joint_frame(self._arrays())

    def _resolve(self, dim: Hashable) -> Hashable:
        if self._labelled:
            return as_dim(dim, self._sizes, "dim")
        return as_axis(dim, len(self._shape), "dim")

    def _along(self: Forecast, dim: Hashable, weights: WeightsInput) -> None:
        """Store the members' dimension, and weights that broadcast with the arrays. Weights with
        one axis lie along `dim`."""
        self.dim = dim = self._resolve(dim)
        if weights is None or self._variables is not None:
            self.weights = weights
        elif self._labelled:
            self.weights = self._labelled_weights(weights, dim)
        else:
            pandas_labels(weights, self._pandas, "weights")
            if is_tensor(weights) and needs_kernels([weights]):
                self._tensors, self.weights = True, weights_on_axis(weights, self._shape, self.dim)
            else:
                self.weights = weights_on_axis(as_data(weights, "weights"), self._shape, self.dim)

    def _labelled_weights(self, weights: WeightsInput, dim: Hashable) -> xr.DataArray:
        weights = variable_of(weights, self._quantity().name, "weights")
        weights = weights_on_dim(weights, self._sizes, dim)
        return align_like(weights, self._frame(), names=("weights", "the forecast"), may_add=False)

    def _split(self, dim: Hashable | None = None) -> None:
        """For Datasets, make a forecast of each variable that has `dim`."""
        if self._variables is None:
            return
        given = {
            name: getattr(self, name) for name in (*self._ARRAYS, *self._OPTIONS, *self.SETTINGS)
        }
        leader = next(given[n] for n in self._ARRAYS if isinstance(given[n], xr.Dataset))
        names = [n for n, data in fields_of(leader).items() if dim is None or dim in data.dims]
        if not names:
            raise ValueError(f"the Dataset has no variable{f' along {dim!r}' if dim else ''}")
        for name in names:
            picked = {key: variable_of(value, name, key, names) for key, value in given.items()}
            self._variables[name] = _TYPES[self.KIND](**picked)


@overload
def weights_on_axis(weights: Tensor, shape: tuple[int, ...], axis: int) -> Tensor: ...
@overload
def weights_on_axis(weights: CheckedData, shape: tuple[int, ...], axis: int) -> Array: ...
def weights_on_axis(weights: Any, shape: tuple[int, ...], axis: int) -> Array | Tensor:
    """An array or tensor of weights, with one axis for each of `shape`."""
    if isinstance(weights, LABELLED):
        if weights.ndim != 1:
            raise TypeError("weights has labels but the forecast has none; pass weights.values")
        weights = weights.data
    given = tuple(weights.shape)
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


def weights_on_dim(
    given: WeightsInput, sizes: Mapping[Hashable, int], dim: Hashable
) -> xr.DataArray:
    """Labelled weights that vary along `dim`."""
    along_dim = isinstance(given, Mapping) or np.ndim(given) == 1  # type: ignore[arg-type]
    weights = labelled_like(given, {dim: sizes[dim]} if along_dim else sizes, "weights")
    if dim not in weights.dims:
        raise ValueError(
            f"weights must vary along {dim!r}, but is on {describe_sizes(weights.sizes)}"
        )
    return weights


def _broadcast_shape(shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    shape: tuple[int, ...] = ()
    for other in shapes.values():
        if shape and other and other != shape:
            shape = broadcast_shape(shapes)
            refuse_crossed(shapes)
            break
        shape = shape or other
    return shape


def _aligned(
    parameters: Sequence[Parameter], converted: Mapping[str, object], given: Sequence[object]
) -> dict[str, xr.DataArray]:
    """Every array as a DataArray, on the labels of the one with most dimensions."""
    labelled = {name: data for name, data in converted.items() if isinstance(data, xr.DataArray)}
    leader = max(labelled, key=lambda name: labelled[name].ndim)
    arrays = {
        name: labelled[name]
        if name in labelled
        else labelled_like(own, labelled[leader].sizes, name)
        for name, own in zip(converted, given, strict=True)
    }
    in_units = [parameter for parameter in parameters if parameter.units]
    for name, units, *_ in in_units[1:]:
        first = in_units[0].name
        check_units(arrays[first], arrays[name], (first, name), difference=units == "difference")
    return align_parameters({leader: arrays[leader], **arrays})
