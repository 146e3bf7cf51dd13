"""The base class of every model that is fitted at each point, over past cases."""

from __future__ import annotations

import copy
import dataclasses
import functools
import numbers
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.arrays import Array
from fastuq._base.files import StrPath
from fastuq._base.parameters import Context
from fastuq._fitting import groups as _groups
from fastuq._fitting import storage
from fastuq._fitting.domain import FIT_NUMBERS, POOL_PLACES, FileFormat, FitDomain, Located
from fastuq._fitting.members import MEMBERS, PointWork
from fastuq._fitting.points import Points, Viewer, variables_of
from fastuq._fitting.support import Bounds, Screen, Survey
from fastuq._labels.case_dates import fitted_cases, refuse_fitted_cases
from fastuq._labels.quantity_table import refuse_directions
from fastuq._run.fit_points import Columns, FitStep, State, fit_points
from fastuq._run.job import Block, ResultType
from fastuq._run.map_points import map_points
from fastuq._run.truth import truth_in, variable_of
from fastuq._scores.forecasts import Forecast

_T = TypeVar("_T")

Dims = Hashable | Sequence[Hashable]
"""One dimension or several: names, or axis numbers for unlabelled arrays."""
Forecasts = Forecast | xr.DataArray | xr.Dataset | ArrayLike
"""A forecast type, or plain values as a point forecast."""
Observations = xr.DataArray | xr.Dataset | ArrayLike
Labels = str | xr.DataArray | xr.Dataset | ArrayLike
"""A label for each case or for each case and point, or their name, such as "time.season"."""
Features: TypeAlias = xr.DataArray | xr.Dataset | pd.DataFrame | Mapping[str, ArrayLike] | ArrayLike

NO_CASES = (
    "no case has both a forecast and an observation (and its group and features), so there is "
    "nothing to learn from; check that their times overlap"
)


class PointModel:
    """A model with its own parameters at each point, such as a calibrator or a regression.

    This class matches labels, cuts the work into blocks, runs dask, fits each variable of a
    Dataset, and saves and loads. A *fit* below is one set of parameters: there is one for each
    point, or for each pool of points. Its *rows* are its cases times its pooled points, in that
    order, so that row r belongs to case `r // domain.pooled`.

    A subclass sets `_FORMAT`, `_METHOD` and `_OPTIONS`, and its public `fit` calls `_fit`, which
    then calls these methods on a copy of the model:

    1. `_points` checks the forecast's type.
       The variable's bounds are then decided, and the inputs screened: see support.py.
    2. `_begin` gives the columns that need no forecast values, such as features.
    3. `_columns` reduces a block of forecasts and observations to a few numbers for each point
       and case, named by `_column_names`. Only these are kept of the members.
    4. `_fit_block` takes all those columns as (fits, rows) arrays, and gives the state.
    5. `_finish` sees the whole `_state`, and warns or raises.

    Its `predict` first tries `_for_each_variable`. For one variable it takes `_lookups`, and runs
    a function of a block through `_predict_blocks`, which keeps dask arrays lazy.
    """

    _FORMAT: ClassVar[FileFormat]
    _METHOD: ClassVar[str]
    """The class's name in files and attributes."""
    _OPTIONS: ClassVar[tuple[str, ...]]
    """The constructor's arguments. Each is also an attribute, and is stored as JSON."""
    fit: Callable[..., Self]
    """The subclass's public method, which takes keywords of its own."""

    _ALWAYS_SURVEYS: ClassVar[bool] = False
    """Whether `_begin` needs `_survey`. That takes one more pass over the observations."""
    _STRICT_BOUNDS: ClassVar[bool] = False
    """Whether a single observation well beyond `_given_bounds` is an error, or is left out."""
    _AT_ONCE: ClassVar[bool] = False
    """Whether predicting wants all the points of a call in one block."""

    # A subclass's constructor may set these.
    _finds_bounds = False
    """Whether to find the variable's bounds, which `_begin` then has in `_domain.bounds`."""
    _given_bounds: tuple[str, Bounds] | None = None
    """The option by which the user set bounds, and those."""
    _most_columns = 3
    """A bound on the number of `_column_names`, by which a command plans before it fits."""
    _serial = False
    """Whether all fits must go to `_fit_block` in one call, and so be in memory together."""
    _uses_pool_places = False
    """Whether predicting calls `locate(points, pooled=True)`, for something at each place."""

    _joint: tuple[Hashable, ...] = ()
    """Separate dimensions along which `_fit_block` gets all the fits, varying fastest."""
    _survey: Survey | None = None
    """It exists only until `_begin` has run."""
    _is_working_copy = False
    """Whether this is a copy that tasks carry while it fits or predicts. It is pickled as it is."""

    def __init__(self) -> None:
        self._fitted_domain: FitDomain | None = None
        # Replaced, never changed in place: lazy results keep the state that they were made with.
        self._state: State = {}
        self._variables: dict[Hashable, Self] = {}

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._OPTIONS and name in vars(self):
            self._change_option(name, value)
        else:
            object.__setattr__(self, name, value)

    def _change_option(self, name: str, value: object) -> None:
        raise AttributeError(f"{name} is fixed; make a new {type(self).__name__} and fit it")

    def __copy__(self) -> Self:
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    def _working_copy(self) -> Self:
        copied = self.__copy__()
        copied._is_working_copy = True
        return copied

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        parts = [self] if self._fitted_domain else self._variables.values()
        lines = [f"  fitted on {part._describe()}" for part in parts]
        return "\n".join([f"{type(self).__name__}({options})", *lines])

    @property
    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._OPTIONS}

    def _describe(self) -> str:
        """What one variable's model was fitted on, for the repr."""
        return self._domain.describe()

    def _chosen(self) -> dict[str, object]:
        """What one variable's fit decided for itself, for a command's summary."""
        return {}

    @property
    def variables(self) -> dict[Hashable, Self]:
        """After a fit on a Dataset, each variable's own model."""
        return dict(self._variables)

    @property
    def dims(self) -> tuple[Hashable, ...]:
        """The dimensions that held the cases."""
        return self._domain.cases

    @property
    def pool(self) -> tuple[Hashable, ...]:
        """The dimensions whose points were fitted together."""
        return self._domain.pool

    @property
    def counts(self) -> Array | xr.DataArray:
        """The number of cases behind each point's parameters, by group, after missing values."""
        return self._domain.field(self._state["count"], {"group": self._domain.groups})

    def save(self, path: StrPath) -> None:
        """Write what was fitted to a NetCDF file, which `load` reads.

        An existing file is replaced in one step, or left as it was if writing fails. The file ends
        with a checksum, by which `load` refuses a damaged one.
        """
        self._save(path, {})

    # What a subclass provides.

    def _points(self, forecast: object) -> Points:
        """One variable's forecast as plain arrays. Raise here for a type that does not suit."""
        return Points.of(forecast)

    def _begin(self, points: Points, features: object, **more: object) -> Block:
        """Start a fit, once `_domain` is set. Gives arrays that broadcast over the points' axes."""
        return {}

    def _observed(self, points: Points, obs: Array) -> Block:
        """What `_columns` gets besides the forecast's own arrays, from the screened `obs`."""
        return {"obs": obs}

    def _column_names(self) -> list[str]:
        raise NotImplementedError

    def _columns(self, viewer: Viewer, context: Context, block: Block) -> list[Array]:
        """One array on the block's point axes for each of `_column_names`.

        `block` holds a box of `Points.arrays` and of `_observed`. `viewer(context, block)` gives
        the forecast's moments, quantiles and density there.
        """
        raise NotImplementedError

    def _fit_block(self, block: Block, threads: int | None) -> State:
        """The state of some fits, each from its own rows alone, with the fits on the first axis.

        `block` holds (fits, rows) views, with any strides, of the arrays of `_begin` and
        `_columns`. With groups, "group" holds each row's group number, or `groups.MISSING`.
        """
        raise NotImplementedError

    def _finish(self) -> None:
        """Check the whole state of a new fit. An error leaves the user's object as it was."""

    def _stored(self) -> storage.StoredModel:
        """What `save` writes. A subclass may add `extras`, and take them back in `_restore`."""
        return storage.StoredModel(
            self._METHOD, self._options, self._domain, self._state, xr.Dataset()
        )

    def _restore(self, stored: storage.StoredModel) -> None:
        """Take a file's state. A KeyError, TypeError or ValueError marks the file as altered."""
        self._fitted_domain, self._state = stored.domain, stored.state

    # Fitting.

    def _fit(self, forecast: object, obs: object, **arguments: Any) -> Self:
        """Fit, and return self. `arguments` are the keywords of `fit`."""
        if parts := variables_of(forecast):
            own = {name: copy.copy(self) for name in parts}
            for name, part in parts.items():
                observed = truth_in(obs, name, parts)
                own[name]._fit(part, observed, **_of_variable(name, parts, arguments))
            return self._hold_variables(own)
        draft = self._working_copy()
        draft._fit_variable(forecast, obs, **arguments)
        vars(self).update(vars(draft), _is_working_copy=False, _variables={})
        return self

    def _fit_variable(
        self,
        forecast: object,
        obs: object,
        *,
        dim: Dims,
        pool: Dims,
        groups: object,
        features: object,
        threads: int | None,
        **more: object,
    ) -> None:
        """`more` holds other keywords of `fit`, which `_begin` must take."""
        points, self._variables = self._points(forecast).on_threads(threads), {}
        refuse_directions(points.quantity)
        observed, arrays = points.observations(obs), {}
        domain = self._fitted_domain = FitDomain.of(points, dim, pool, self._FORMAT)
        if groups is not None:
            domain.groups, arrays["group"] = _groups.of_new_fit(groups, domain, points)
        if not points.has_classes:
            observed = self._screen(points, observed)
        arrays |= self._begin(points, features, **more)
        self._survey, domain.times = None, dict(points.time_meanings) or None
        work = functools.partial(self._columns, points.viewer)
        columns = Columns(work, self._column_names(), kept=list(arrays))
        inputs = points.arrays | self._observed(points, observed) | arrays
        separate, rows = points.axes(domain.separate), points.axes(domain.cases + domain.pool)
        step = FitStep(self._fit_block, separate, rows, self._serial, points.axes(self._joint))
        if not points.is_complete and (count := points.member_count()):
            step, columns = count.beside_fit(step, columns, domain.group_count)
        columns = columns._replace(work=points.screened(columns.work))
        self._state = self._run_fit(step, inputs, columns, points)
        if (usual := self._state.pop(MEMBERS, None)) is not None and (usual < points.terms).any():
            domain.usual_members = usual
        self._finish()

    def _screen(self, points: Points, obs: Array) -> Array:
        """Decide the bounds, screen the forecast's arrays by them, and give the screened `obs`."""
        domain, quantity, fitted = self._domain, points.table_row(), fitted_cases(points.quantity)
        markers, finds = quantity.markers, self._finds_bounds and not quantity.is_unbounded
        if self._ALWAYS_SURVEYS or finds or self._given_bounds or fitted is not None:
            self._survey = seen = Survey(obs, points, domain.cases)
            # The errors of a prediction on the cases of its own fit are too small to learn from.
            if fitted is not None and (points.laid_out(fitted) & seen.observed()).any():
                refuse_fitted_cases(points.quantity, "the forecast")
            if self._given_bounds:
                strict = self._STRICT_BOUNDS
                domain.support = seen.given_support(*self._given_bounds, is_strict=strict)
            elif finds:
                domain.support = seen.found_support()
        screen = Screen(domain.support, markers, points.resources.threads)
        obs = screen.obs(obs, self._survey)
        screen.forecast(points)
        return obs

    def _run_fit(self, step: FitStep, inputs: Block, columns: Columns, points: Points) -> State:
        """The state of all fits."""
        return fit_points(step, inputs, points.shape, points.resources, columns)

    def _hold_variables(self, fitted: Mapping[Hashable, Self]) -> Self:
        """Become the model of a Dataset, whose variables have these fitted models."""
        self._variables, self._fitted_domain, self._state = dict(fitted), None, {}
        return self

    # Predicting.

    def _for_each_variable(
        self, method: Callable[..., _T], forecast: object, **arguments: object
    ) -> dict[Hashable, _T]:
        """The result of `method` for each variable of a Dataset, and nothing for one variable."""
        parts = variables_of(forecast) if self._variables else {}
        return {
            name: method(
                self._variable(name), part, **_of_variable(name, self._variables, arguments)
            )
            for name, part in parts.items()
        }

    def _lookups(self, points: Points, groups: object) -> Block:
        """Check a new forecast, and give its arrays with the numbers that find its parameters.

        "index" is each point's fit, for `state_at`. With groups, "group" is its group
        number, `groups.MISSING` or `groups.UNSEEN`.
        """
        domain = self._domain
        domain.check_forecast(points)
        domain.screen(points.resources.threads).forecast(points)
        arrays = points.arrays | {"index": domain.locate(points)}
        numbers = _groups.matched(groups, domain, points)
        return arrays if numbers is None else arrays | {"group": numbers}

    def _predict_blocks(
        self, work: PointWork, points: Points, arrays: Block, outputs: Sequence[ResultType]
    ) -> Sequence[Array]:
        """The `outputs` of `work` at all points, NaN for an ensemble of an unusual size."""
        work = points.screened(self._domain.checking_members(points, work))
        job = points.job(work, arrays, at_once=self._AT_ONCE)
        return map_points(job, outputs, points.resources.threads)

    def _locate(self, forecast: object) -> Located:
        """Match a labelled forecast's points once, for `_at`. No values are read."""
        domain, points = self._domain, self._points(forecast)
        domain.check_forecast(points)
        found = dict(domain.located)
        for pooled in {False, self._uses_pool_places}:
            numbers = domain.locate(points, pooled=pooled, quiet=pooled)
            key = POOL_PLACES if pooled else FIT_NUMBERS
            found[key] = xr.DataArray(numbers, dims=points.dims).squeeze()
        return found

    def _result_attributes(self, forecast: object) -> dict[str, str]:
        """Attributes of a prediction that depend on all the forecast's labels."""
        return {}

    def _at(self, located: Located) -> Self:
        """A copy that predicts for one batch of a forecast, given that batch of `_locate`.

        Matching each batch's labels anew would take time in proportion to all the points.
        """
        pinned = copy.copy(self)
        pinned._fitted_domain = dataclasses.replace(self._domain, located=located)
        return pinned

    @property
    def _domain(self) -> FitDomain:
        """The points of one variable's fit. Raises if there is none."""
        noun = self._FORMAT.noun
        if self._variables:
            raise ValueError(
                f"there is a {noun} for each of the variables {list(self._variables)}; pass "
                f"a Dataset, or take one {noun} with .variables[name]"
            )
        if self._fitted_domain is None:
            raise ValueError(
                f"this {type(self).__name__} is not {self._FORMAT.participle} yet; call fit first"
            )
        return self._fitted_domain

    def _variable(self, name: Hashable) -> Self:
        if name not in self._variables:
            raise ValueError(
                f"{name!r} was not {self._FORMAT.participle}; select from {list(self._variables)}"
            )
        return self._variables[name]

    # Files.

    def _save(self, path: StrPath, attrs: Mapping[str, str]) -> None:
        """`save`, with further attributes for the file: a command's flags and history."""
        stored = {name: part._stored() for name, part in self._variables.items()}
        storage.write(stored or {None: self._stored()}, path, self._FORMAT, attrs)

    @classmethod
    def _restored(
        cls,
        stored: Mapping[Hashable, storage.StoredModel],
        build: Callable[[storage.StoredModel], Self],
    ) -> Self:
        """The model that `storage.read` found. `build` makes an unfitted one from its options."""
        parts = {name: build(each) for name, each in stored.items()}
        for name, part in parts.items():
            part._restore(stored[name])
        if None in parts:
            return parts[None]
        return copy.copy(next(iter(parts.values())))._hold_variables(parts)


def _of_variable(
    variable: Hashable, variables: Collection[Hashable], arguments: Mapping[str, object]
) -> dict[str, object]:
    """One variable's arguments. All variables share the features, which are a Dataset anyway."""
    return {
        name: value if name == "features" else variable_of(value, variable, name, variables)
        for name, value in arguments.items()
    }


# Checks of the constructors' arguments. `also` words what else one may be.


def is_auto(option: object) -> bool:
    return isinstance(option, str) and option == "auto"


def check_choice(name: str, value: object, choices: Sequence[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def checked_flag(name: str, value: object, also: str = "") -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be {also}True or False, not {value!r}")
    return bool(value)


def checked_whole(name: str, value: object, least: int, also: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be {also}a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)
