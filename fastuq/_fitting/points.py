"""One forecast, bound for a fitted model: its arrays, its type, and the arguments beside it."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._engine.threads import resolve_threads
from fastuq._fitting.members import MemberCount, PointWork
from fastuq._labels.arguments import (
    PANDAS,
    CheckedArray,
    as_axis,
    as_data,
    as_dim,
    as_dims,
    pandas_labels,
)
from fastuq._labels.attributes import fields_of
from fastuq._labels.frame import Frame
from fastuq._labels.matcher import MODEL
from fastuq._labels.quantity_table import UNKNOWN, QuantityKind, quantity_of, refuse_directions
from fastuq._labels.units import check_units
from fastuq._labels.unread import derived, is_unread, with_values
from fastuq._run.bind import MEMBER, Bound, ForecastArrays, without_labels
from fastuq._run.job import (
    CACHED_POINTS,
    Block,
    Input,
    Job,
    Operand,
    Resources,
    by_blocks,
    realized,
    settled,
)
from fastuq._run.truth import truth_in
from fastuq._scores.compute.view import View
from fastuq._scores.forecasts import Band, Forecast
from fastuq._scores.forecasts.for_conformal import ClassView, PointView
from fastuq._scores.forecasts.forecast import Blueprint

_T = TypeVar("_T")

Viewer = Callable[[Context, Mapping[str, Array]], View]
"""Makes the view of a forecast from a block of `Points.arrays`."""

_MOST_CASES_IN_BLOCK = 100


class Points(Bound):
    """What `bind` gives for a single forecast, with what the models ask about it.

    The arrays that it hands out are NumPy or dask arrays. A command sets `resources`, and those in
    files then stay unread, as `Input`s. It passes these points in place of a forecast, and such
    inputs in place of the other arguments.
    """

    forecast: Forecast | Array | xr.DataArray
    """As the user gave it."""
    dtype: type[np.floating] = np.float64
    resources = Resources()
    is_complete = False
    """Whether `Screen.forecast` has seen all the values, and none is missing."""
    block_screen: Callable[[PointWork, Context, Block], Sequence[Array]] | None = None
    """What `Screen.forecast` has left to be done with the work on each block."""

    @classmethod
    def of(cls, forecast: object, title: str = "the forecast") -> Points:
        """From a forecast type, or from a plain array as a point forecast."""
        if isinstance(forecast, Points):
            return copy.copy(forecast)
        if isinstance(forecast, list | tuple) and any(isinstance(f, Forecast) for f in forecast):
            raise TypeError("forecast is a list of models; combine them, or take each alone")
        if variables_of(forecast):
            raise TypeError("one variable is expected here, not a Dataset; select it")
        if not isinstance(forecast, Forecast):
            values = cast("CheckedArray", as_data(forecast, "forecast"))
            points = cls.of_values(title, None, "values", values, None)
            points.pandas = pandas_labels(forecast, (), "forecast")
            return points
        points = cls.of_forecasts([forecast._for_binding(title)], MODEL, None)
        points.forecast, points.dtype = forecast, np.float32 if forecast._single else np.float64
        points.pandas = forecast._pandas
        return points

    @classmethod
    def of_values(
        cls,
        title: str,
        blueprint: Blueprint | None,
        key: str,
        values: CheckedArray,
        last: Hashable,
    ) -> Points:
        """From one array that is no forecast type. `last` is a dimension or an axis number."""
        quantity = values if isinstance(values, xr.DataArray) else None
        given = ForecastArrays(title, blueprint, {key: values}, last, quantity)
        points = cls.of_forecasts([given], MODEL, None)
        points.forecast = values
        points.dtype = np.float32 if values.dtype == np.float32 else np.float64
        return points

    def on_threads(self, threads: int | None) -> Points:
        """Take the user's `threads` for all the work on these points."""
        if threads is not None:
            self.resources = self.resources._replace(threads=resolve_threads(threads))
        return self

    @property
    def blueprint(self) -> Blueprint | None:
        """The forecast's type, or None for plain values."""
        return self.forecasts[0].given.blueprint

    def setting(self, name: str) -> Any:
        """One of the forecast type's settings, such as "fair" or "levels", or None."""
        return dict(self.blueprint.settings).get(name) if self.blueprint else None

    def default_fair(self, fair: float) -> None:
        """Set an ensemble's `fair`, unless the user stated it."""
        bound = self.forecasts[0]
        if (
            self.blueprint
            and self.setting("fair") not in (None, fair)
            and not bound.given.fair_is_stated
        ):
            blueprint = self.blueprint._replace(settings=(("fair", fair),))
            self.forecasts = [bound._replace(given=bound.given._replace(blueprint=blueprint))]

    @property
    def whole(self) -> Frame:
        """The forecast's labels, members included."""
        return self.forecasts[0].whole

    @property
    def last(self) -> Hashable:
        """The dimension of the members, terms, classes or pieces: the arrays' last axis."""
        return self.forecasts[0].given.member_dim

    @property
    def terms(self) -> int:
        """The length of `last`."""
        return self.whole.sizes.get(self.last, 1)

    def member_count(self) -> MemberCount | None:
        """None for a forecast that has no members, terms or bands to count."""
        if self.blueprint is None or self.last is None or self.has_classes:
            return None
        return MemberCount([each.name for each in self.blueprint.parameters], self.terms)

    def screened(self, work: PointWork) -> PointWork:
        return functools.partial(self.block_screen, work) if self.block_screen else work

    @functools.cached_property
    def arrays(self) -> Block:
        """The forecast's arrays by name."""
        band, arrays = self.forecast if isinstance(self.forecast, Band) else None, {}
        for name, array in self.forecasts[0].inputs.items():
            if self.last is not None and array.shape[-1] != self.terms:
                array = array.then(functools.partial(_with_terms, self.terms), array.dtype)
            elif self.last is None and band is not None:  # One band is an ensemble of one.
                array = array.with_axes((*array.order, MEMBER))
            arrays[name] = self._held(array)
        if band is not None and band.dim is not None and band.center is not None:
            check_units(band.lower, band.center.lower, ("the bands", "center"))
            arrays["center_lower"] = self.own(band.center.lower, "center")
            arrays["center_upper"] = self.own(band.center.upper, "center")
        return arrays

    def _held(self, array: Operand) -> Array:
        """An `Input` stands in for an array wherever the models take one."""
        return realized(array) if self.resources.memory is None else cast("Array", settled(array))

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
        if not (given := as_dims(dims)):
            return ()
        every = self.whole.sizes
        if self.labelled:
            found = tuple(as_dim(dim, every, argument) for dim in given)
        else:
            found = tuple([*every][as_axis(dim, len(every), argument)] for dim in given)
        if self.last in found:
            raise ValueError(f"{argument}={dims!r} holds the forecast's members, terms or classes")
        if len(set(found)) < len(found):
            raise ValueError(f"{argument}={dims!r} names a dimension twice")
        return found

    def rename(self, dims: Sequence[Hashable]) -> None:
        """Give unlabelled point axes the names that they had in a fit."""
        self.frame = Frame(dict(zip(dims, self.shape, strict=True)))

    def labelled_like(self, values: Array) -> Array | xr.DataArray:
        """Values on the point axes, with the forecast's labels if it has any."""
        if not self.labelled:
            return values
        return xr.DataArray(values, self.frame.coordinates(), self.dims).rename(None)

    def table_row(self) -> QuantityKind:
        """The table's row for what the forecast or its observations state. A distribution that is
        censored or truncated at 0 states that bound."""
        sides = [side for side in (self.obs_array, self.quantity) if side is not None]
        attrs = {key: value for side in sides for key, value in side.attrs.items()}
        found = quantity_of(attrs) if attrs else UNKNOWN
        layer = self.blueprint
        while found.lower is None and layer is not None and layer.inner is not None:
            if dict(layer.settings).get("lower") == 0:
                return found._replace(lower=0)
            layer = layer.inner
        return found

    def job(
        self,
        work: Callable[[Context, Block], _T],
        arrays: Mapping[str, Operand],
        *,
        at_once: bool = False,
    ) -> Job[_T]:
        """`work` on these points, in blocks that fit the cache unless it wants all `at_once`."""
        if at_once:
            return Job(work, arrays, self.sizes)
        # A block that holds all the cases of its fits looks each fit's parameters up just once.
        keys = [arrays[key].shape for key in ("index", "group", "fold") if key in arrays]
        cases = frozenset(
            dim for dim, *lengths in zip(self.dims, *keys, strict=True) if {*lengths} == {1}
        )
        is_short = math.prod(self.sizes[dim] for dim in cases) <= _MOST_CASES_IN_BLOCK
        return Job(work, arrays, self.sizes, cases if is_short else frozenset(), CACHED_POINTS)

    # Other arguments.

    def observations(self, obs: object, title: str = "obs") -> Array:
        """The observations on the point axes. Class labels become their positions."""
        if not isinstance(obs, Input):
            obs = self.unread_observations(obs, title)
        return self._held(obs)

    def unread_observations(self, obs: object, title: str) -> Operand:
        if self.has_classes:
            obs = _class_positions(
                truth_in(obs, getattr(self.quantity, "name", None)), self.classes
            )
        placed = self.observed(obs, title)
        refuse_directions(self.obs_array)
        return placed

    def place(
        self, value: object, name: str, cases: Sequence[Hashable] = (), *, is_predictor: bool = True
    ) -> Array:
        """An argument on the point axes. One without labels may hold one value for each case."""
        if not isinstance(value, Input):
            value = self.extra(value, name, cases=cases, is_predictor=is_predictor)
        return self._held(value)

    def numbers(
        self, value: object, name: str, cases: Sequence[Hashable] = (), *, is_predictor: bool = True
    ) -> Array:
        """`place`, for real numbers."""
        if isinstance(value, PANDAS) and self.labelled:
            value = self.as_field(value, name, cases, dated=True)
        elif self.broadcasts:
            self.pandas = pandas_labels(value, self.pandas, name)
        numbers = value if isinstance(value, Input) else as_data(value, name)
        return self.place(numbers, name, cases, is_predictor=is_predictor)

    def own(self, value: object, name: str) -> Array:
        """Numbers that came with the forecast, and so have its times."""
        placed = self.extra(as_data(value, name), name, on_own_labels=True)
        return self._held(placed)

    def own_with_last(self, value: object, name: str) -> Array:
        """`own`, with one axis besides the points: the array's own, or the forecast's last."""
        if not (self.labelled and isinstance(value, xr.DataArray)):
            return np.broadcast_to(bare := without_labels(value), (*self.shape, bare.shape[-1]))
        last = next((dim for dim in value.dims if dim not in self.sizes), None)
        return realized(self.extra(value, name, on_own_labels=True, own=last))

    def arrays_of(self, other: Points, title: str, last: Hashable) -> Block:
        """Another forecast's arrays on these points, with any last axis of its own named `last`.

        If that is this forecast's `last` too, the two are matched by their labels.
        """
        if not other.labelled:
            self.check_shape(other.shape, title)
            added = (None,) * (len(self.shape) - len(other.shape))
            return {name: array[added] for name, array in other.arrays.items()}
        own, placed = None if other.last is None else last, {}
        for name, array in other.forecasts[0].given.arrays.items():
            assert isinstance(array, xr.DataArray)
            renamed = array.rename({other.last: last}) if other.last in array.dims else array
            placed[name] = self._held(self.extra(renamed, title, on_own_labels=True, own=own))
        return placed


def variables_of(forecast: object) -> Mapping[Hashable, Forecast | xr.DataArray]:
    """Each variable's forecast, or nothing if `forecast` is no Dataset and holds none."""
    if isinstance(forecast, xr.Dataset):
        if not (fields := fields_of(forecast)):
            raise ValueError("forecast is a Dataset without variables")
        return dict(fields)
    return dict(forecast._variables or {}) if isinstance(forecast, Forecast) else {}


def _with_terms(terms: int, array: Array) -> Array:
    """The array with its last axis at full length."""
    return np.broadcast_to(array, (*array.shape[:-1], terms))


def _class_positions(obs: object, classes: list) -> Array | xr.DataArray | pd.Series | pd.DataFrame:
    find = functools.partial(_positions, classes)
    if isinstance(obs, xr.DataArray) and is_unread(obs.variable):
        unread = derived(find, [obs.variable], np.dtype(np.float64))
        return with_values(obs, unread, obs.coords).drop_attrs(deep=False)
    found = by_blocks(find, without_labels(obs), np.float64)
    if isinstance(obs, PANDAS):
        return type(obs)(found, *obs.axes)
    return obs.copy(data=found).drop_attrs(deep=False) if isinstance(obs, xr.DataArray) else found  # type: ignore[no-any-return]


def _view(
    blueprint: Blueprint | None, names: list[str], context: Context, block: Mapping[str, Array]
) -> View:
    if blueprint is None:
        return PointView(context, block["values"])
    return blueprint.view(context, {name: block[name] for name in names})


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
