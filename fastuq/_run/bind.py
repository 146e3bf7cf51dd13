"""`bind`: every decision about labels, for every consumer. It reads no values.

The first forecast gives the *points*: its dimensions and coordinates, less those of its members.
Other forecasts, the observations, and extra arrays such as weights are each compared with it and
matched to those points. Each becomes an `Input`, which a runner reads a block at a time.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._labels.areas import named_weights
from fastuq._labels.arguments import (
    PANDAS,
    CheckedArray,
    PandasLabels,
    as_axis,
    as_data,
    as_dim,
    as_dims,
    checked_weights,
    is_lazy,
    labelled_like,
    pandas_labels,
)
from fastuq._labels.case_dates import refuse_repeats
from fastuq._labels.description import Description, compare
from fastuq._labels.dropping import discard_differences, without_members
from fastuq._labels.frame import Frame, Labelled, describe_sizes, joint_frame
from fastuq._labels.gather import Gather, renamed
from fastuq._labels.matcher import (
    LOOKUP,
    MODEL,
    OBSERVED,
    PREDICTOR,
    Matcher,
    Policy,
    added_error,
    match,
)
from fastuq._labels.roles import TIME_ROLES, VALID_TIME_NAMES, role
from fastuq._labels.times import date_keys, time_names, valid_time
from fastuq._run.date_parts import at_valid_times, calendar_dims
from fastuq._run.job import Input, Operand, by_blocks, settled
from fastuq._run.truth import truth_in, variable_of

if TYPE_CHECKING:
    from fastuq._scores.forecasts.forecast import Blueprint

MEMBER = "(member)"
"""What bound inputs call the axis of members, so that it never meets another input's points."""
# The name of that axis in the frame of plain arrays. `couple` hashes it, so it must stay.
_PLAIN_MEMBER = "last"


class ForecastArrays(NamedTuple):
    """One forecast of one variable, as `bind` takes it. Its arrays share their labels, if any."""

    title: str
    """What messages call it."""
    blueprint: Blueprint | None
    """None for values that have no forecast type, such as intervals."""
    arrays: Mapping[str, CheckedArray]
    """By the names of the parameters, with any weights of the members under "weights"."""
    own: Hashable = None
    """The dimension or axis number of its members, terms, classes or pieces."""
    quantity: xr.DataArray | None = None
    """A DataArray with the name and the units of what is forecast. None for plain arrays."""
    fair_is_stated: bool = False
    """Whether the user chose an ensemble's estimator."""

    @property
    def member_dim(self) -> Hashable:
        """What `frame` calls `own`."""
        return self.own if self.own is None or self.quantity is not None else _PLAIN_MEMBER

    def frame(self) -> Frame:
        """Its dimensions, members included. Plain axes are named `axis_0` and so on."""
        if self.quantity is not None:
            return joint_frame(cast("list[xr.DataArray]", list(self.arrays.values())))
        shape = np.broadcast_shapes(*(array.shape for array in self.arrays.values()))
        names = [f"axis_{axis}" for axis in range(len(shape) - (self.own is not None))]
        if isinstance(self.own, int):
            names.insert(self.own, _PLAIN_MEMBER)
        return Frame(dict(zip(names, shape, strict=True)))


class BoundForecast(NamedTuple):
    """A forecast on the points."""

    given: ForecastArrays
    whole: Frame
    """Its own labels, members included."""
    inputs: dict[str, Input]
    """Its arrays on the points' axes, with a last one for any members."""
    matcher: Matcher | None
    """What put it on the points, unless it is on them by itself."""


def bind(
    forecasts: Sequence[ForecastArrays],
    *,
    others: Policy = MODEL,
    like: xr.DataArray | None = None,
) -> Bound:
    """Put forecasts on common points. `Bound.observed` and `Bound.extra` then add other arrays.

    The points are those of the first forecast that has labels, else those of `like`, else the plain
    axes of the first forecast. `others` says how strictly the other forecasts have to fit. If they
    may lack cases, the points are those of the first forecast that has the most dimensions.
    """
    return Bound.of_forecasts(forecasts, others, like)


class Bound:
    """The points of a call, and the rules that put further arrays on them.

    Whatever it gives has an axis for each of `dims`, of length 1 where it does not vary.
    """

    def __init__(self, frame: Frame, *, labelled: bool = True, title: str = "the forecast") -> None:
        self.frame, self.labelled, self.title = frame, labelled, title
        self.forecasts: list[BoundForecast] = []
        self.leader = 0
        """The position of the forecast that gave the points."""
        self.obs_array: xr.DataArray | None = None
        """The latest labelled observations, on their own labels."""
        self.quantity: xr.DataArray | None = None
        """The first array that was described."""
        self.pandas: PandasLabels = ()
        """The indexes of plain arguments that came from pandas."""
        self.broadcasts = not labelled
        """Whether arrays without labels broadcast with the points, by NumPy's rules."""
        self.time_meanings: dict[str, str] = {}
        """For each predictor on a plain `time`, by title, whether that is the "start" or
        "valid"."""
        self.follows_fit = False
        """Whether `time_meanings` are those of an earlier fit, and so settled."""
        self._described: list[Description] = []

    @classmethod
    def of_forecasts(
        cls, forecasts: Sequence[ForecastArrays], others: Policy, like: xr.DataArray | None
    ) -> Self:
        """`bind`, for a subclass too."""
        wholes = [forecast.frame() for forecast in forecasts]
        labelled = [n for n, forecast in enumerate(forecasts) if forecast.quantity is not None]
        if others.partial:
            labelled.sort(key=lambda n: -len(wholes[n].sizes.keys() - {forecasts[n].own}))
        first = labelled[0] if labelled else 0 if like is None else None
        if first is None:
            assert like is not None
            bound = cls(Frame.of(like))
        else:
            frame = without_members(wholes[first], [forecasts[first].member_dim])
            bound = cls(frame, labelled=bool(labelled), title=forecasts[first].title)
            bound.describe(forecasts[first].quantity, forecasts[first].title)
            bound.leader = first
        found = [
            bound._forecast(forecast, whole, None if number == first else others)
            for number, (forecast, whole) in enumerate(zip(forecasts, wholes, strict=True))
        ]
        for each in found:  # Later forecasts may have added dimensions.
            order = (*bound.sizes, *[MEMBER] * (each.given.own is not None))
            each.inputs.update(
                {name: array.with_axes(order) for name, array in each.inputs.items()}
            )
        bound.forecasts = found
        return bound

    @classmethod
    def plain(cls, shape: Sequence[int], pandas: PandasLabels = ()) -> Bound:
        """The points of plain arrays of this shape."""
        bound = cls(Frame({f"axis_{axis}": n for axis, n in enumerate(shape)}), labelled=False)
        bound.pandas = pandas
        return bound

    @property
    def sizes(self) -> dict[Hashable, int]:
        return self.frame.sizes

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return tuple(self.frame.sizes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.frame.sizes.values())

    def axes(self, dims: Collection[Hashable]) -> tuple[int, ...]:
        return tuple(map(self.dims.index, dims))

    def laid_out(self, data: xr.DataArray | xr.Variable) -> Array:
        """The values of an array that is on the points' labels already."""
        ordered = data.transpose(*(dim for dim in self.sizes if dim in data.dims)).data
        return ordered[(*(slice(None) if dim in data.dims else None for dim in self.sizes), ...)]

    # Forecasts and observations.

    def describe(self, field: xr.DataArray | None, title: str) -> None:
        """Compare a field of the forecast quantity with all those before it."""
        if field is not None:
            described = Description.of(field, title)
            for earlier in self._described:
                compare(earlier, described)
            self._described = [*self._described, described]
            self.quantity = field if self.quantity is None else self.quantity

    def _forecast(
        self, forecast: ForecastArrays, whole: Frame, policy: Policy | None
    ) -> BoundForecast:
        """`policy` is None for the forecast that gave the points."""
        if forecast.quantity is None:
            return BoundForecast(forecast, whole, self._by_position(forecast, whole), None)
        own, matcher, inputs = {forecast.own: MEMBER}, None, {}
        if policy is not None:
            self.describe(forecast.quantity, forecast.title)
            matcher = self._match(whole, forecast.title, policy, own, may_add=not policy.partial)
            if policy.exact or policy.partial:
                discard_differences(self.frame, matcher.source)
        for name, array in cast("Mapping[str, xr.DataArray]", forecast.arrays).items():
            if matcher is None:
                selection = Gather(renamed(array.variable, own))
            else:
                selection = matcher.apply(array.variable, masked=name not in ("weights", "alpha"))
            inputs[name] = Input(selection, (), array)
        return BoundForecast(forecast, whole, inputs, matcher)

    def _by_position(self, forecast: ForecastArrays, whole: Frame) -> dict[str, Input]:
        """Name the axes of a plain forecast: a single one, or one of exactly the points' shape."""
        points = tuple(n for dim, n in whole.sizes.items() if dim != forecast.member_dim)
        if points and points != self.shape:
            raise ValueError(
                f"{forecast.title} has points of shape {points} and no labels, so it cannot be "
                f"matched to {describe_sizes(self.sizes)}; build it from DataArrays"
            )
        dims = list(self.sizes)[: len(points)]
        if isinstance(forecast.own, int):
            dims.insert(forecast.own, MEMBER)
        named = {n: xr.Variable(dims[len(dims) - a.ndim :], a) for n, a in forecast.arrays.items()}
        return {name: Input(Gather(array), (), array) for name, array in named.items()}

    def observed(self, obs: object, title: str = "obs", *, halves: bool = False) -> Operand:
        """Observations on the points: matched by valid time, with NaN where there are none.

        Of a Dataset, `truth_in` chooses the variable. `halves` is as for `as_data`.
        """
        obs = truth_in(obs, getattr(self.quantity, "name", None))
        if not self.labelled:
            self.pandas = pandas_labels(obs, self.pandas, title)
            values = without_labels(as_data(obs, title))
            member = self.forecasts[self.leader].given.own if self.forecasts else None
            has_one_axis_more = values.ndim == len(self.shape) + 1
            if isinstance(member, int) and has_one_axis_more and values.shape[member] == 1:
                values = values.squeeze(member)
            return self._broadcast(values, title, ())
        if self.broadcasts and not isinstance(obs, xr.DataArray):
            obs = self.as_field(as_data(obs, title), title)
        field = labelled_like(obs, self.sizes, title, halves=halves)
        if isinstance(obs, PANDAS):
            # Dates are valid times, unless they are called init times or lie beside lead times.
            valid, start, lead = time_names(self.frame)
            is_start = lead in field.dims or any(role(axis.name) == "start" for axis in obs.axes)
            if (lead or valid) and start in field.indexes and not is_start:
                field = field.rename({start: "valid_time"})
        return self.matched_obs(field, title)

    def matched_obs(self, obs: xr.DataArray, title: str) -> Input:
        """`observed`, for a DataArray that need not hold numbers."""
        described = self._described
        self.describe(obs, title)
        self._described, self.obs_array = described, obs
        matcher = self._match(obs, title, OBSERVED, {}, may_add=False)
        return Input(matcher.apply(obs.variable), self.dims, obs)

    # Other arrays.

    def extra(
        self,
        value: object,
        title: str,
        *,
        cases: Sequence[Hashable] = (),
        dated: bool = False,
        is_predictor: bool = False,
        on_own_labels: bool = False,
        may_add: bool = False,
        own: Hashable = None,
    ) -> Operand:
        """Weights, groups, thresholds, features or a mask on the points. It need not hold numbers.

        `_timing` says which time of the forecast meets the array's dates. Dimensions such as
        `dayofyear` and `hour` are looked up by the valid time.

        Args:
            cases: The dimensions of the cases. An array without labels may hold one value for each.
            dated: A single date on the array counts. Otherwise it is taken for the time at which a
                fixed field, such as a land mask, was written.
            is_predictor: It is a model's group or feature, and will be given again to predict.
            on_own_labels: The array came with the forecast, and so shares its times.
            may_add: Dimensions that the points lack are added to them.
            own: A dimension that becomes the array's last axis.
        """
        if not self.labelled:
            self.pandas = pandas_labels(value, self.pandas, title)
            return self._broadcast(without_labels(value), title, cases)
        field = self.as_field(value, title, cases, dated=dated or is_predictor or on_own_labels)
        calendar, policy = calendar_dims(field, self.frame), LOOKUP
        if not (on_own_labels or calendar):
            field, policy = self._timing(field, title, may_add, is_predictor)
        last: tuple[Hashable, ...] = () if own is None else (own,)
        frame = self.forecasts[self.leader].whole if own and self.forecasts else self.frame
        if own in frame.sizes:  # The forecast's members or classes, which are matched by label too.
            matcher = match(field, Frame.of(frame), policy, (title, self.title))
        else:
            apart = {dim: dim for dim in (*last, *calendar)}
            matcher = self._match(field, title, policy, apart, may_add=may_add)
        selection = matcher.apply(field.variable)
        if calendar:
            selection = at_valid_times(selection, field, self.frame, title)
        single = {d: 0 for d in matcher.added if d not in self.sizes and field.sizes[d] == 1}
        if single:
            selection = Gather(selection.view.isel(single), selection.gathers, selection.gaps)
        return Input(selection, (*self.dims, *last), field)

    def as_field(
        self, value: object, title: str, cases: Sequence[Hashable] = (), *, dated: bool = False
    ) -> xr.DataArray:
        """An extra array as a DataArray, still on its own labels. See `extra`."""
        value = variable_of(value, getattr(self.quantity, "name", None), title)
        pandas_labels(value, self.pandas, title)
        if isinstance(value, xr.DataArray):
            coords = {} if dated else value.coords.variables
            stamps = [n for n, c in coords.items() if c.size == 1 and role(n, c) in TIME_ROLES]
            if not stamps:
                return value
            return value.squeeze([dim for dim in value.dims if dim in stamps]).drop_vars(stamps)
        if isinstance(value, PANDAS) and not self.broadcasts:
            if isinstance(value, pd.Series) and not isinstance(value.index, pd.RangeIndex):
                name = value.index.name
                dims = [name] if name in (*self.sizes, *VALID_TIME_NAMES) else cases or self.dims
                if len(dims) == 1:
                    return xr.DataArray(value.to_numpy(), {dims[0]: value.index.to_numpy()}, dims)
            if value.ndim == len(self.sizes) > 1 or isinstance(value.index, pd.DatetimeIndex):
                return labelled_like(value, self.sizes, title)
        if isinstance(value, Mapping):
            return labelled_like(value, self.sizes, title)
        values = self._broadcast(without_labels(value), title, cases)
        field = xr.DataArray(values, dims=self.dims, name="")
        return field.squeeze([dim for dim in self.dims if field.sizes[dim] == 1])

    def _timing(
        self, field: xr.DataArray, title: str, may_add: bool, is_predictor: bool
    ) -> tuple[xr.DataArray, Policy]:
        """Whether an array's dates are the forecast's init times or its valid times.

        Beside a lead time, or under a name for init times, they are init times. Under a name for
        valid times they are those. For a plain `time`, see `_is_start`.
        """
        names, own = time_names(self.frame), time_names(field)
        clock = own.start if own.valid is None else own.valid
        if names.lead in field.coords or (own.lead in field.dims and own.valid is None):
            return field, LOOKUP
        if clock is None:
            return field, LOOKUP if may_add else PREDICTOR
        if names.start is None or (names.lead is None and names.valid is None):
            return field, PREDICTOR
        if own.start is not None and own.valid is not None:
            return field, LOOKUP if names.start in field.coords else PREDICTOR
        if clock == names.valid or str(clock).lower() in VALID_TIME_NAMES or field[clock].ndim > 1:
            return field, PREDICTOR
        dates = field.coords.variables[clock]
        if role(clock, dates) != "start" and not self._is_start(clock, dates, title, is_predictor):
            return field, PREDICTOR
        return field if clock == names.start else field.rename({clock: names.start}), LOOKUP

    def _is_start(self, name: Hashable, dates: xr.Variable, title: str, is_predictor: bool) -> bool:
        """A plain `time` is the init time with the forecast's own labels, and the valid time with
        the observations'. With both or neither it is an error.

        A prediction has no observations to tell by. So a predictor's `time` keeps the meaning that
        it had in the fit, and is otherwise the init time if the forecast calls that `time` too.
        """
        obs, start = self.obs_array, time_names(self.frame).start
        is_start = _same_dates(dates, self.frame.coords[start])
        is_valid = obs is not None and _same_dates(
            dates, obs.coords.variables.get(time_names(obs, observed=True).valid)
        )
        if is_predictor:
            undecided = self.follows_fit or is_start == is_valid
            meaning = "start" if (name == start if undecided else is_start) else "valid"
            if self.time_meanings.setdefault(title, meaning) == "start":
                return True
            valid = valid_time(self.frame) if self.follows_fit and is_start else None
            if valid is not None and np.isin(date_keys(valid), date_keys(dates)).mean() <= 0.5:
                raise ValueError(
                    f"{title} went by the valid time in the fit, but is now given at the starts; "
                    f"give it at the valid times or, for the fit too, rename {name!r} to init_time"
                )
            return False
        if is_start == is_valid:
            raise ValueError(
                f"{title} varies along {name!r}, which could be the start or the valid time; "
                f"rename that dimension{advice('', ' in its file')} to init_time or to valid_time"
            )
        return is_start

    def _match(
        self,
        data: Labelled,
        title: str,
        policy: Policy,
        own: Mapping[Hashable, Hashable],
        *,
        may_add: bool,
    ) -> Matcher:
        own = {dim: name for dim, name in own.items() if dim is not None}
        frame = self.frame if may_add or policy.observed else Frame.of(self.frame)
        matcher = match(data, frame, policy, (title, self.title), own=own)
        if not may_add and any(data.sizes[dim] > 1 or policy.partial for dim in matcher.added):
            raise added_error(matcher, self.sizes)
        return matcher

    def _broadcast(self, array: Array, title: str, cases: Sequence[Hashable]) -> Array:
        """An array without labels on the points. It may have the shape of the cases alone."""
        along = [size if dim in cases else 1 for dim, size in self.sizes.items()]
        of_cases = tuple(size for dim, size in self.sizes.items() if dim in cases)
        padded = (1,) * (len(self.shape) - array.ndim) + array.shape
        if of_cases and array.shape == of_cases:
            if self.broadcasts and tuple(along) != padded and self._fits(array.shape):
                raise ValueError(
                    f"{title} has shape {array.shape}, which fits both the cases and the last "
                    f"axes; reshape it to {tuple(along)} or to {padded}"
                )
            return array.reshape(along)
        if not self.broadcasts and array.shape not in ((), self.shape):
            raise ValueError(
                f"{title} has shape {array.shape} and no labels, so it cannot be matched to "
                f"{describe_sizes(self.sizes)}; pass a DataArray, or one value for "
                + "each case or " * bool(cases)
                + "each point"
            )
        self.check_shape(array.shape, title)
        return array.reshape(padded)

    def _fits(self, shape: tuple[int, ...]) -> bool:
        pairs = zip(shape[::-1], self.shape[::-1], strict=False)
        return len(shape) <= len(self.shape) and all(size in (1, full) for size, full in pairs)

    def check_shape(self, shape: tuple[int, ...], title: str) -> None:
        if not self._fits(shape):
            raise ValueError(
                f"{title} has shape {shape}, which does not broadcast to {self.shape}, the shape "
                "of the forecast's points; give one value for each"
            )

    # Means and fits over cases.

    def pooled(self, dim: object, argument: str = "dim") -> tuple[Hashable, ...]:
        """The dimensions over which a mean is asked for, by name or axis number. None means all."""
        if dim is None or dim is ...:
            return self.dims
        if self.labelled:
            found = [as_dim(each, self.sizes, argument) for each in as_dims(dim)]
        else:
            found = [self.dims[as_axis(each, len(self.sizes), argument)] for each in as_dims(dim)]
        return tuple(dict.fromkeys(found))

    def mean_weights(
        self, weights: object, over: Sequence[Hashable], cells: xr.Dataset | None = None
    ) -> tuple[Operand, str]:
        """The weights of a mean over `over`, and the words that describe them.

        `weights` is "area", None or an array. `cells` is the Dataset that may hold the cell bounds.
        Repeated cases are refused, since they would weigh double.
        """
        refuse_repeats(self.frame, over)
        if weights is None or isinstance(weights, str):
            values, method = named_weights(weights, self.frame, over, cells)
            return self.laid_out(values), method
        if self.labelled:
            weights = self.as_field(weights, "weights", over)
        self.pandas = pandas_labels(weights, self.pandas, "weights")
        placed = settled(self.extra(as_data(weights, "weights"), "weights", cases=over))
        return by_blocks(checked_weights, placed, placed.dtype), "given"


def _same_dates(dates: xr.Variable, others: xr.Variable | None) -> bool:
    """Whether two coordinates hold the same labels, in any order."""
    if others is None or dates.size != others.size:
        return False
    first, second = (pd.Index(each.values.ravel()) for each in (dates, others))
    return first.equals(second) or (first.dtype == second.dtype and set(first) == set(second))


def without_labels(value: object) -> Array:
    """An array of any dtype without its labels, and with None where it was masked."""
    if isinstance(value, xr.DataArray):
        return value.data
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        return np.where(value.mask, np.array(None), value.data)
    return cast(Array, value) if is_lazy(value) else np.asarray(value)
