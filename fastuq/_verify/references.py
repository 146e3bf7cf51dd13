"""The forecasts that a report makes itself, to measure skill against: climatology, persistence."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.messages import advice
from fastuq._labels.arguments import as_data
from fastuq._labels.attributes import fields_of
from fastuq._labels.frame import Frame
from fastuq._labels.preparing.conversion import converted
from fastuq._labels.times import DAY_KEY, YEAR_DAYS, date_keys, valid_dates
from fastuq._labels.units import units_of
from fastuq._run.bind import MEMBER
from fastuq._run.climatology import observed_at_init, past_observations
from fastuq._run.date_parts import DATE_PARTS
from fastuq._scores.events import Events
from fastuq._scores.forecasts import Quantiles
from fastuq._scores.levels import level_dims
from fastuq._verify.cases import AS_ISSUED, VerifiedModel
from fastuq._verify.metrics import Mean
from fastuq._verify.models import Matched
from fastuq._verify.report import CLIMATOLOGY, PERSISTENCE

ClimatologyInput = xr.DataArray | xr.Dataset | slice | None

# The quantile score at these levels is within 0.1 % of the CRPS of a smooth distribution.
_EVEN_LEVELS = tuple(((np.arange(50) + 0.5) / 50).tolist())


class Reference(NamedTuple):
    """A forecast that stands for the reference `model.title` under one or more scores."""

    model: VerifiedModel
    scores: Sequence[Mean]


class Climatology:
    """One variable's climatology. Each part of it joins the inputs when it is first asked for."""

    def __init__(self, given: ClimatologyInput, matched: Matched, events: Events | None) -> None:
        self._matched, self._chances = matched, tuple(events.nominal) if events else ()
        self._years = given if isinstance(given, slice) else slice(None)
        self._stored = _given_fields(given, matched)
        self._series = self._stored.pop("series", None)

    @property
    def description(self) -> str:
        """What the report says of it. The usual one needs no words."""
        if self._stored:
            return f"the given {' and '.join(self._stored)}"
        if self._series is not None:
            return "a separate series of observations"
        first, last = self._years.start or "the first year", self._years.stop or "the last year"
        return "" if self._years == slice(None) else f"the observations from {first} to {last}"

    @cached_property
    def past(self) -> VerifiedModel | None:
        """The observations of other years as an ensemble, unless a mean or quantiles are given."""
        if self._stored:
            return None
        matched, series = self._matched, self._matched.obs
        if self._series is not None:
            series = self._in_forecast_units(self._series, "the climatology")
            matched.bound.describe(series, "the climatology")
        members, days_a_year = past_observations(matched.bound, series, self._years)
        matched.inputs[CLIMATOLOGY] = members
        ensemble = _one_array(CLIMATOLOGY, CLIMATOLOGY)
        return ensemble._replace(
            members=members.shape[-1], days_a_year=days_a_year, stated_chances=self._chances
        )

    def field(self, part: str, purpose: str) -> xr.DataArray:
        """The given "mean" or "quantiles", in the forecast's units."""
        if part not in self._stored:
            flag = advice("climatology=", "--climatology")
            raise ValueError(
                f"the climatology has only its {', '.join(self._stored)}, and lacks the {part} for "
                f"{purpose}; add that, or leave out {flag} to take it from the observations"
            )
        return self._in_forecast_units(self._stored[part], f"the climatology's {part}")

    def _in_forecast_units(self, given: xr.DataArray, title: str) -> xr.DataArray:
        field, units = as_data(self._matched.field(given, title), title), self._matched.units
        return converted(field, units) if units and units_of(field) else field

    @cached_property
    def mean(self) -> VerifiedModel:
        """The forecast whose members' mean is that of the climate."""
        if self.past is not None:
            return self.past
        key, field = "the climatology's mean", self.field("mean", "the metric 'acc'")
        self._matched.inputs[key] = self._matched.bound.extra(field, "the climatology", own=MEMBER)
        return _one_array(CLIMATOLOGY, key)

    @cached_property
    def _quantiles(self) -> VerifiedModel:
        key, stored = "the climatology's quantiles", Quantiles(self.field("quantiles", "skill"))
        # Under their own name, its levels would be matched to those of a forecast of quantiles.
        values = stored.values.drop_vars(stored.dim, errors="ignore").rename({stored.dim: MEMBER})
        self._matched.inputs[key] = self._matched.bound.extra(values, "the climatology", own=MEMBER)
        return _one_array(CLIMATOLOGY, key)._replace(
            blueprint=stored._blueprint, members=0, by_median=True, stated_chances=self._chances
        )

    def references(self, scores: Sequence[Mean], levels: tuple[float, ...]) -> list[Reference]:
        """The forecasts that stand for it. The models are compared at these `levels`, if any."""
        by_form: dict[tuple[bool, tuple[float, ...]], list[Mean]] = {}
        for score in scores:
            is_squared = score.name in ("rmse", "rmse_fair", "squared_error")
            of_mean = "quantiles" not in self._stored or (is_squared and "mean" in self._stored)
            # Its CRPS is that of the curve through its quantiles, which leaves the models' as is.
            of_curve = not (of_mean or levels or score.name in ("brier", "rps", "mae"))
            by_form.setdefault((of_mean, _EVEN_LEVELS if of_curve else levels), []).append(score)
        return [
            Reference((self.mean if of_mean else self._quantiles)._replace(levels=at), own)
            for (of_mean, at), own in by_form.items()
        ]


def persistence(matched: Matched, scores: Sequence[Mean], levels: tuple[float, ...]) -> Reference:
    """The observation at the init time."""
    matched.inputs[PERSISTENCE] = observed_at_init(matched.bound, matched.obs)
    return Reference(_one_array(PERSISTENCE, PERSISTENCE)._replace(levels=levels), scores)


def _one_array(title: str, key: str) -> VerifiedModel:
    return VerifiedModel(title, AS_ISSUED, {"values": key}, has_own_axis=True, members=1)


def is_series(field: xr.DataArray) -> bool:
    """Whether a climatology is dated observations, and not a mean or quantiles.

    A mean that was looked up at some dates keeps the `dayofyear` or `month` of each.
    """
    dates = valid_dates(Frame.of(field), observed=True)
    is_summary = level_dims(field) or set(DATE_PARTS) & set(field.coords)
    return dates is not None and dates.size > 1 and not is_summary


def _part(field: xr.DataArray) -> str:
    """What a field of a climatology holds: "series", "quantiles" or "mean"."""
    if not is_series(field):
        return "quantiles" if level_dims(field) else "mean"
    dates = valid_dates(Frame.of(field), observed=True)
    assert dates is not None
    days = np.unique(date_keys(dates) // DAY_KEY)
    if np.unique(days % YEAR_DAYS).size == days.size:
        raise ValueError(
            "the climatology has dates, but no day of the year occurs twice among them; give "
            "observations of several years, or a mean along a dimension dayofyear or month"
        )
    return "series"


def _given_fields(given: ClimatologyInput, matched: Matched) -> dict[str, xr.DataArray]:
    """The variable's fields by their `_part`. They are named as `t2m` and `t2m_quantile`.

    The name is the forecast's or the observations'. One forecast takes a lone climatology under
    any name.
    """
    if given is None or isinstance(given, slice):
        return {}
    if not isinstance(given, xr.DataArray | xr.Dataset):
        raise TypeError(
            "climatology must be a DataArray, a Dataset or years such as slice(1991, 2020), not "
            f"{type(given).__name__}"
        )
    by_stem: dict[str, list[xr.DataArray]] = {}
    fields = fields_of(given) if isinstance(given, xr.Dataset) else {given.name: given}
    for name, field in fields.items():
        stem, _, ending = str(name).rpartition("_")
        stem = stem if ending in ("mean", "quantile", "quantiles", "percentile") else str(name)
        by_stem.setdefault(stem, []).append(field)
    names = [str(matched.given.variable), str(matched.obs.name)]
    names += by_stem if len(by_stem) == len(matched.given.variables) == 1 else []
    if (found := next((by_stem[name] for name in names if name in by_stem), None)) is None:
        raise ValueError(
            f"the climatology holds {', '.join(map(str, fields))}, and nothing for {names[0]}; "
            f"call its mean {names[0]}, and its quantiles {names[0]}_quantile"
        )
    parts = {_part(field): field for field in found}
    return dict(sorted(parts.items()))
