"""A forecast as plain arrays on common point axes, and other arguments put on those axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._arguments import (
    Data,
    Labels,
    as_axis,
    as_data,
    as_dim,
    as_dims,
    is_lazy,
    labelled_like,
    pandas_labels,
)
from fastuq._core.arrays import Array
from fastuq._core.parameters import Context
from fastuq._core.view import View
from fastuq._fitting import datasets
from fastuq._forecasts import Band, Forecast
from fastuq._forecasts.base import Blueprint
from fastuq._forecasts.categorical import ClassView
from fastuq._forecasts.point import PointView
from fastuq._labels import matcher
from fastuq._labels.align import align_like, align_obs
from fastuq._labels.attributes import fields_of
from fastuq._labels.description import Description, compare
from fastuq._labels.dropping import without_members
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.quantity_table import QuantityKind, quantity_of, refuse_directions
from fastuq._labels.times import (
    date_keys,
    decoded,
    holds_dates,
    time_names,
    valid_time,
)
from fastuq._labels.units import check_units

Viewer = Callable[[Context, Mapping[str, Array]], View]
"""Makes the view of a forecast from a block of `Points.arrays`."""

_DAYS_BEFORE = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30])
_MONTH_KEYS = 31 * 86400 * 10**6


class Points:
    """`arrays` holds NumPy or dask arrays with one axis for each of `dims`, of length 1 where they
    broadcast. Members, terms, classes or pieces follow on a last axis.

    The axes of unlabelled arrays are named `axis_0` and so on, not counting that last one.
    """

    def __init__(
        self,
        arrays: Mapping[str, Array | xr.DataArray],
        last: Hashable = None,
        frame: Frame | None = None,
    ) -> None:
        """From aligned DataArrays, or plain arrays. `last` is a dimension or an axis number."""
        leader = next(iter(arrays.values()))
        self.labelled = isinstance(leader, xr.DataArray)
        self.source = leader if isinstance(leader, xr.DataArray) else None
        self.last = last
        self.blueprint: Blueprint | None = None
        """The forecast's type, or None for plain values."""
        self.forecast: Forecast | Array | xr.DataArray = leader
        self.pandas: Labels = ()
        self.dtype: type[np.floating] = np.float32 if leader.dtype == np.float32 else np.float64
        if self.source is not None:
            self.whole = frame or Frame.of(self.source)
        else:
            shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
            names = [f"axis_{i}" for i in range(len(shape) - (last is not None))]
            if isinstance(last, int):
                names.insert(last, "last")
                self.last = "last"
            self.whole = Frame(dict(zip(names, shape, strict=True)))
        self.frame = without_members(self.whole, [self.last])
        self.terms = self.whole.sizes.get(self.last, 1)
        self.arrays = {name: self._own(array) for name, array in arrays.items()}

    @classmethod
    def of(cls, forecast: object) -> Points:
        """From a forecast type, or from a plain array as a point forecast."""
        if isinstance(forecast, list | tuple) and any(isinstance(f, Forecast) for f in forecast):
            raise TypeError("forecast is a list of models; combine them, or take each alone")
        if datasets.forecasts(forecast):
            raise TypeError("one variable is expected here, not a Dataset; select it")
        if not isinstance(forecast, Forecast):
            points = cls({"values": as_data(forecast, "forecast")})
            points.pandas = pandas_labels(forecast, (), "forecast")
            return points
        blueprint = forecast._blueprint
        arrays = {p.name: x for p, x in zip(blueprint.parameters, forecast._arrays(), strict=True)}
        if forecast.weights is not None:
            arrays["weights"] = forecast.weights
        points = cls(arrays, forecast.dim, forecast._frame() if forecast._labelled else None)
        points.blueprint, points.source = (
            blueprint,
            forecast._quantity() if points.labelled else None,
        )
        points.forecast, points.dtype = forecast, np.float32 if forecast._single else np.float64
        points.pandas = forecast._pandas
        if isinstance(forecast, Band):
            points._add_band(forecast)
        return points

    @property
    def sizes(self) -> dict[Hashable, int]:
        return self.frame.sizes

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return tuple(self.sizes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    @property
    def kind(self) -> str:
        """The forecast's type, as files name it."""
        return self.blueprint.kind if self.blueprint else "array"

    @property
    def view_type(self) -> type[View]:
        return self.blueprint.view_type if self.blueprint else PointView

    @property
    def has_values(self) -> bool:
        """Whether the forecast is members or single values of the quantity, under "values"."""
        return self.kind in ("array", "Samples")

    def quantity(self, obs: object) -> QuantityKind:
        """The table's row for what the forecast or its observations state. A distribution that is
        censored or truncated at 0 states that bound."""
        sides = [side for side in (obs, self.source) if isinstance(side, xr.DataArray)]
        found = quantity_of({key: value for side in sides for key, value in side.attrs.items()})
        layer = self.blueprint
        while found.lower is None and layer is not None and layer.inner is not None:
            if dict(layer.settings).get("lower") == 0:
                return found._replace(lower=0)
            layer = layer.inner
        return found

    @property
    def has_classes(self) -> bool:
        """Whether the last axis holds classes, and the observations their labels."""
        return issubclass(self.view_type, ClassView)

    def offers(self, function: str) -> bool:
        """Whether the forecast's view has that function, such as "cdf"."""
        return self.blueprint.offers(function) if self.blueprint else function == "moments"

    @property
    def viewer(self) -> Viewer:
        """Makes a view from a block of `arrays`. It holds no data, so tasks can carry it."""
        return functools.partial(_view, self.blueprint, list(self.arrays))

    @property
    def classes(self) -> list:
        """The labels along the last axis, or else its positions."""
        labels = self.whole.coords.get(self.last)
        return list(range(self.terms)) if labels is None else labels.values.tolist()

    def named(self, dims: object, argument: str) -> tuple[Hashable, ...]:
        """The point dimensions that the user means, by name or by axis number."""
        every = tuple(self.whole.sizes)
        found = tuple(
            as_dim(dim, self.whole.sizes, argument)
            if self.labelled
            else every[as_axis(dim, len(every), argument)]
            for dim in as_dims(dims)
        )
        if self.last in found:
            raise ValueError(f"{argument}={dims!r} holds the forecast's members, terms or classes")
        if len(set(found)) < len(found):
            raise ValueError(f"{argument}={dims!r} names a dimension twice")
        return found

    def axes(self, dims: Sequence[Hashable]) -> list[int]:
        return [self.dims.index(dim) for dim in dims]

    def rename(self, dims: Sequence[Hashable]) -> None:
        """Give unlabelled point axes the names that they had in a fit."""
        self.frame = Frame(dict(zip(dims, self.shape, strict=True)))

    def years(self) -> Array | None:
        """Valid time, or else the start, in years of 365 days; None if there are no dates."""
        start = time_names(self.frame).start
        try:
            time = valid_time(self.frame)
        except ValueError:  # A lead without units. The start still tells the season.
            time = None
        time = self.frame.coords.get(start) if time is None else time
        if time is None or not holds_dates(time := decoded(time)):
            return None
        keys = date_keys(time)
        months, within = np.divmod(keys, _MONTH_KEYS)
        years = months // 12 + (_DAYS_BEFORE[months % 12] + 31 * within / _MONTH_KEYS) / 365
        return self.laid_out(xr.Variable(time.dims, np.where(keys < 0, np.nan, years)))

    # Other arguments.

    def observed(self, obs: object) -> Array:
        """The observations on the point axes. Class labels become their positions."""
        if isinstance(obs, xr.Dataset):
            fields, own = fields_of(obs), getattr(self.source, "name", None)
            if len(fields) != 1 and own not in fields:
                raise TypeError(
                    f"obs is a Dataset of {list(fields)} but the forecast is one variable; "
                    "select one"
                )
            obs = fields[own] if own in fields else next(iter(fields.values()))
        self._check_order(obs, "obs")
        if self.has_classes:
            obs = _class_positions(obs, self.classes)
        if not self.labelled:
            return self._broadcast(_bare(as_data(obs, "obs")), "obs", ())
        obs = labelled_like(obs, self.sizes, "obs")
        refuse_directions(obs)
        assert self.source is not None
        compare(Description.of(self.source, "forecast"), Description.of(obs, "obs"))
        return self.laid_out(align_obs(obs, self.frame))

    def numbers(self, value: object, name: str, cases: Sequence[Hashable] = ()) -> Array:
        """`place`, for real numbers."""
        return self.place(as_data(self._indexed(value, name, cases), name), name, cases)

    def place(self, value: object, name: str, cases: Sequence[Hashable] = ()) -> Array:
        """An argument on the point axes. One without labels may hold one value for each case."""
        value = self._indexed(value, name, cases)
        if not (self.labelled and isinstance(value, xr.DataArray)):
            return self._broadcast(_bare(value), name, cases)
        # What lies along the forecast's own starts belongs to the start, not to the valid time.
        start = time_names(self.frame).start
        policy = matcher.LOOKUP if start in value.coords else matcher.PREDICTOR
        return self.laid_out(self._aligned(value, name, self.frame, policy))

    def place_with_last(self, value: object, name: str) -> Array:
        """An argument with one axis besides the points: its own, or the forecast's last."""
        if not (self.labelled and isinstance(value, xr.DataArray)):
            return np.broadcast_to(bare := _bare(value), (*self.shape, bare.shape[-1]))
        own = [dim for dim in value.dims if dim not in self.sizes][:1]
        aligned = align_like(value, self.whole, names=(name, "the forecast"))
        return self.laid_out(aligned, own)

    def add_alike(self, other: Points, name: str) -> None:
        """Add the one array of another forecast with the same last axis, under the key `name`."""
        (values,) = other.arrays.values()
        if other.source is not None:
            renamed = other.source.rename({other.last: self.last})
            self.arrays[name] = self._own(self._aligned(renamed, name, self.whole, matcher.LOOKUP))
        else:
            self._check_shape(other.shape, name)
            self.arrays[name] = values[(None,) * (len(self.shape) - len(other.shape))]

    def labelled_like(self, values: Array) -> Array | xr.DataArray:
        """Values on the point axes, with the forecast's labels if it has any."""
        if not self.labelled:
            return values
        return xr.DataArray(values, self.frame.coordinates(), self.dims).rename(None)

    def laid_out(self, data: xr.DataArray | xr.Variable, last: Sequence[Hashable] = ()) -> Array:
        """The array of aligned data, on the point axes and then `last`."""
        dims = (*self.dims, *last)
        ordered = data.transpose(*(dim for dim in dims if dim in data.dims)).data
        return ordered[(*(slice(None) if dim in data.dims else None for dim in dims), ...)]

    def _check_order(self, value: object, name: str) -> None:
        if not self.labelled:
            self.pandas = pandas_labels(value, self.pandas, name)

    def _indexed(self, value: object, name: str, cases: Sequence[Hashable]) -> object:
        """Beside a labelled forecast, the index of a pandas Series labels the cases."""
        self._check_order(value, name)
        if not (self.labelled and isinstance(value, pd.Series)):
            return value
        dims = [value.index.name] if value.index.name in self.sizes else cases or self.dims
        if isinstance(value.index, pd.RangeIndex) or len(dims) != 1:
            return value
        return xr.DataArray(value.to_numpy(), {dims[0]: value.index.to_numpy()}, dims)

    def _own(self, array: Array | xr.DataArray) -> Array:
        dims = tuple(self.whole.sizes)[len(self.whole.sizes) - array.ndim :]
        named = array if isinstance(array, xr.DataArray) else xr.Variable(dims, array)
        if self.last is None:
            return self.laid_out(named)
        values = self.laid_out(named, [self.last])
        return np.broadcast_to(values, (*values.shape[:-1], self.terms))

    def _add_band(self, band: Band) -> None:
        if band.dim is None:
            self.arrays = {name: array[..., None] for name, array in self.arrays.items()}
        elif band.center is not None:
            check_units(band.lower, band.center.lower, ("the bands", "center"))
            self.arrays["center_lower"] = self.numbers(band.center.lower, "center")
            self.arrays["center_upper"] = self.numbers(band.center.upper, "center")

    def _aligned(
        self, value: xr.DataArray, name: str, frame: Frame, policy: matcher.Policy
    ) -> xr.DataArray:
        aligned = align_like(value, frame, names=(name, "the forecast"), policy=policy)
        extra = {dim: size for dim, size in aligned.sizes.items() if dim not in frame.sizes}
        if any(size != 1 for size in extra.values()):
            raise ValueError(
                f"{name} has the dimension(s) {describe_sizes(extra)}, which the forecast lacks "
                f"among {describe_sizes(self.sizes)}; select or reduce along them"
            )
        return aligned.squeeze(list(extra))

    def _broadcast(self, array: Array, name: str, cases: Sequence[Hashable]) -> Array:
        """By NumPy's rules, unless the shape is that of the cases alone."""
        along = [size if dim in cases else 1 for dim, size in self.sizes.items()]
        of_cases = tuple(size for dim, size in self.sizes.items() if dim in cases)
        plain = (1,) * (len(self.shape) - array.ndim) + array.shape
        if of_cases and array.shape == of_cases:
            if not self.labelled and tuple(along) != plain and self._fits(array.shape):
                raise ValueError(
                    f"{name} has shape {array.shape}, which fits both the cases and the last axes; "
                    f"reshape it to {tuple(along)} or to {plain}"
                )
            return array.reshape(along)
        if self.labelled and array.shape not in ((), self.shape):
            raise ValueError(
                f"{name} has shape {array.shape} and no labels; give a DataArray, or one value for "
                f"each case or each point of {describe_sizes(self.sizes)}"
            )
        self._check_shape(array.shape, name)
        return array.reshape(plain)

    def _fits(self, shape: tuple[int, ...]) -> bool:
        pairs = zip(shape[::-1], self.shape[::-1], strict=False)
        return len(shape) <= len(self.shape) and all(size in (1, full) for size, full in pairs)

    def _check_shape(self, shape: tuple[int, ...], name: str) -> None:
        if not self._fits(shape):
            raise ValueError(
                f"{name} has shape {shape}, which does not broadcast to the forecast's points, "
                f"{self.shape}; give one value for each"
            )


def _view(
    blueprint: Blueprint | None, names: list[str], context: Context, block: Mapping[str, Array]
) -> View:
    if blueprint is None:
        return PointView(context, block["values"])
    return blueprint.view(context, {name: block[name] for name in names})


def by_blocks(function: Callable[[Array], Array], values: Data, dtype: type) -> Array:
    """An elementwise function of a NumPy array or, lazily, of a dask array."""
    return (
        values.map_blocks(function, meta=np.empty(0, dtype))
        if is_lazy(values)
        else function(values)
    )


def _bare(value: Data) -> Array:
    """An array of any dtype without its labels, and with None where it was masked."""
    if isinstance(value, xr.DataArray):
        return value.data
    if np.ma.is_masked(value):
        return np.where(value.mask, np.array(None), value.data)
    return value if is_lazy(value) else np.asarray(value)


def _class_positions(obs: object, classes: list) -> Array | xr.DataArray:
    labels, find = _bare(obs), functools.partial(_positions, classes)
    found = by_blocks(find, labels, np.float64)
    return obs.copy(data=found).drop_attrs(deep=False) if isinstance(obs, xr.DataArray) else found


def _positions(classes: list, labels: Array) -> Array:
    codes, distinct = pd.factorize(labels.ravel())
    places = {label: float(place) for place, label in enumerate(classes)}
    if unknown := [label for label in distinct.tolist() if label not in places]:
        raise ValueError(
            f"obs holds {unknown[0]!r}, which is none of the forecast's classes {classes[:20]}; "
            "give class labels, and NaN where there is no observation"
        )
    table = [*(places[label] for label in distinct.tolist()), np.nan]
    return np.array(table)[codes].reshape(labels.shape)
