"""Make the models comparable: on the cases that they share, and on equal terms."""

from __future__ import annotations

import functools
import hashlib
import math
import operator
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.case_dates import fitted_cases, refuse_fitted_cases
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.matcher import OBSERVED, SHARED_CASES, Matcher
from fastuq._labels.quantity_table import refuse_directions
from fastuq._labels.roles import GEOGRAPHIC_ROLES, TIME_ROLES, is_station_dim, role
from fastuq._labels.times import time_names
from fastuq._labels.units import units_of
from fastuq._run.bind import BoundForecast, ForecastArrays, bind
from fastuq._run.date_parts import DATE_PARTS
from fastuq._run.inputs import Input, Operand
from fastuq._run.planning import refuse_empty
from fastuq._scores.forecasts import Blueprint, Samples
from fastuq._verify.cases import AS_ISSUED, VerifiedModel, has_level
from fastuq._verify.forecasts import VariableInputs, quantity_of, title_of

OBS = "obs"


class Matched:
    """The inputs of one variable by key, on the points of `frame`. Nothing is read."""

    def __init__(self, given: VariableInputs) -> None:
        entries = [entry._replace(title=title_of(name)) for name, entry in given.models.items()]
        for entry in entries:
            refuse_empty(entry.title, quantity_of(entry).sizes)
            _check_alpha(entries[0], entry)
        self.given, self.bound = given, bind(entries, others=SHARED_CASES)
        self.frame, self.quantity = self.bound.frame, quantity_of(entries[self.bound.leader])
        self.bound.broadcasts = not self.frame.coords
        self.inputs: dict[str, Operand] = {}
        self.unshared = 0
        """Cases of another model that have no label among the points."""
        self.models = [self._add_model(*each) for each in enumerate(self.bound.forecasts)]
        self.inputs[OBS] = self.bound.observed(given.obs)
        assert self.bound.obs_array is not None
        self.obs = self.bound.obs_array
        self.units = units_of(self.quantity) or units_of(self.obs)
        self.fingerprints: dict[str, str] = {}
        """For the user's arrays by title, a text that is equal for equal ones."""
        refuse_directions(self.quantity, self.obs)

    def _add_model(self, number: int, model: BoundForecast) -> VerifiedModel:
        entry, blueprint = model.given, model.given.blueprint
        if model.matcher is not None:
            self._count_unshared(model.matcher, entry.title)
        keys = {name: f"{number}.{name}" for name in model.inputs}
        self.inputs |= {keys[name]: array for name, array in model.inputs.items()}
        is_ensemble = blueprint and blueprint.type is Samples and "weights" not in keys
        members = model.whole.sizes.get(entry.own, 1) if is_ensemble else 0
        blueprint = AS_ISSUED if members == 1 else blueprint
        own = entry.own is not None
        found = VerifiedModel(entry.title, blueprint, keys, own, members, entry.fair_is_stated)
        # Members are fair by default unless they are labelled as quantiles.
        has_draws = found.is_ensemble and (bool(found.fair) or entry.fair_is_stated)
        return found._replace(has_draws=has_draws)

    def _count_unshared(self, matcher: Matcher, title: str) -> None:
        gaps, theirs = matcher.apply(xr.Variable((), 0.0)).gaps, matcher.source.sizes
        absent = functools.reduce(operator.or_, gaps, xr.Variable((), False))
        if absent.all():
            raise ValueError(
                f"{title} and {self.bound.title} have no case in common: on "
                f"{describe_sizes(theirs)} and {describe_sizes(self.frame.sizes)}, "
                "they share no init time, no lead time, no vertical level or no station"
            )
        if len(theirs) == len(self.frame.sizes):
            shared = round(math.prod(self.frame.sizes.values()) * (1 - float(absent.mean())))
            self.unshared = max(self.unshared, math.prod(theirs.values()) - shared)

    def refuse_fitted_cases(self, verified: Array) -> None:
        """Raise if a model is a prediction whose fit has seen a date of the `verified` points."""
        for model in self.bound.forecasts:
            entry, matcher = model.given, model.matcher
            field = cast(xr.DataArray, max(entry.arrays.values(), key=np.ndim))
            if (seen := fitted_cases(field)) is None:
                continue
            numbers = seen.copy(data=np.arange(float(seen.size)).reshape(seen.shape))
            placed = self.bound.laid_out(matcher.apply(numbers).take() if matcher else numbers)
            used = seen.copy(data=np.isin(numbers, np.where(verified, placed, np.nan)))
            if used.any():
                dates = {dim: used.any(set(used.dims) - {dim}) for dim in used.dims}
                refuse_fitted_cases(field.isel(dates), entry.title)

    def field(self, value: object, title: str) -> xr.DataArray:
        """One of the user's arrays on its own labels. Its fingerprint is kept, for merging."""
        field = self.bound.as_field(value, title)
        self.fingerprints[title] = _fingerprint(field)
        return field

    def values(self, value: object, title: str) -> xr.Variable:
        """The same in memory, on the dimensions of the points along which it varies."""
        field = self.field(value, title)
        placed = self.bound.extra(field.copy(deep=False, data=field.values), title)
        assert isinstance(placed, Input)
        found = placed.selection.take()
        return xr.Variable(found.dims, found.values)

    def with_observed_labels(self) -> Frame:
        """The points, with what only the observations say of the stations, as their height."""
        theirs, frame = Frame.of(self.obs), Frame.of(self.frame)
        stations = {dim for dim in theirs.sizes if is_station_dim(theirs, dim)}
        known = {
            *TIME_ROLES,
            "window",
            *GEOGRAPHIC_ROLES & set(map(role, frame.coords, frame.coords.values())),
        }
        labels = {
            name: label
            for name, label in theirs.coords.items()
            if stations & set(label.dims) and name not in (*frame.coords, *theirs.sizes)
            if role(name, label) not in known
        }
        if labels:
            matcher = Matcher(self.obs, Frame.of(frame), OBSERVED, (OBS, self.bound.title))
            matcher.run()
        for name, label in labels.items():
            placed = matcher.apply(label.to_base_variable())
            dims = set(matcher.apply(label, masked=False).sizes)
            placed.gaps = [gap for gap in placed.gaps if set(gap.dims) <= dims]
            frame.coords[name] = placed.take()
        return frame


def is_stated(labels: Array) -> Array:
    """Which labels are neither missing nor empty text."""
    return pd.notna(labels) & (labels != "" if labels.dtype.kind in "OU" else True)


def _fingerprint(field: xr.DataArray) -> str:
    """A digest of the values and their labels, unless each month's run may have its own.

    A climatology may be larger than memory, so its values count on its first day only.
    """
    names = time_names(field)
    if any(field[name].ndim for name in (names.start, names.valid) if name is not None):
        return "values that vary in time"
    dims = sorted(field.dims, key=str)
    sample = field.variable.isel(dict.fromkeys(DATE_PARTS, slice(1)), missing_dims="ignore")
    labels = (field.coords.variables[dim].values for dim in dims if dim in field.coords)
    digest = hashlib.sha256()
    for values in (sample.transpose(*dims).values, *labels):
        if values.dtype == np.uint8:
            digest.update(values.tobytes())
        elif values.dtype.kind in "fiub":
            # A NaN has many bit patterns. fmin turns each into infinity.
            digest.update(np.fmin(values, np.inf, dtype=np.float32, order="C").tobytes())
        else:
            digest.update("\0".join(map(str, values.flat)).encode())
    return f"values {digest.hexdigest()[:16]}"


def _check_alpha(first: ForecastArrays, entry: ForecastArrays) -> None:
    """Dimensions of levels are matched by label, like leads. A single level must be shared."""
    ours, theirs = (each.arrays.get("alpha") for each in (first, entry))
    if ours is None or theirs is None or (ours.ndim and theirs.ndim):
        return
    if not np.allclose(ours, theirs, rtol=1e-6):
        raise ValueError(
            f"{first.title} has intervals for alpha {np.asarray(ours)} and {entry.title} for "
            f"{np.asarray(theirs)}, whose scores do not compare; verify one level at a time"
        )


def on_equal_terms(
    models: Sequence[VerifiedModel], *, with_climatology: bool
) -> list[VerifiedModel]:
    """The models as they are to be scored.

    The fair estimator scores an ensemble as if it had endless members, which flatters it beside a
    forecast that is scored as issued. So an ensemble whose `fair` was not stated is only as fair
    as the least fair of the models.

    The quantile score at a few levels is not the CRPS. So if some forecasts are `Quantiles`, every
    forecast is reduced to its quantiles at the levels that those share.

    Climatology's absolute error is that of its median, so beside it every model's is.
    """
    models = [model._replace(by_median=with_climatology) for model in models]
    least = Blueprint(Samples, (("fair", min(model.fair for model in models)),))
    models = [
        model._replace(blueprint=least) if model.fair and not model.fair_is_stated else model
        for model in models
    ]
    stated = {model.title: model.own_levels for model in models if model.own_levels}
    if not stated or not (len(models) > 1 or with_climatology):
        return models
    levels = _shared_levels(stated, inner_only=with_climatology or len(stated) < len(models))
    issued = next(model.blueprint for model in models if model.blueprint and model.own_levels)
    bounds = tuple(setting for setting in issued.settings if setting[0] != "levels")
    return [model._replace(levels=levels, tail_bounds=bounds) for model in models]


def _shared_levels(stated: Mapping[str, Sequence[float]], *, inner_only: bool) -> tuple[float, ...]:
    """`inner_only` leaves out 0 and 1, where the quantiles of a distribution may be infinite."""
    first, *others = stated.values()
    shared = [
        level
        for level in sorted(first)
        if all(has_level(each, level) for each in others) and (0 < level < 1 or not inner_only)
    ]
    if not shared:
        held = "; ".join(f"{title} has {list(levels)}" for title, levels in stated.items())
        raise ValueError(
            f"the models share no quantile level between 0 and 1 ({held}), so their scores do not "
            "compare; take them at the same levels with fastuq.quantile, or verify each alone"
        )
    return tuple(shared)
