"""Bind the models and observations of one variable, on the cases that the models share."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np
import xarray as xr

from fastuq._labels.arguments import as_data
from fastuq._labels.frame import describe_sizes
from fastuq._labels.matcher import SHARED_CASES, Matcher
from fastuq._labels.quantity_table import refuse_directions
from fastuq._labels.units import check_units
from fastuq._run.bind import MEMBER, BoundForecast, ForecastArrays, bind
from fastuq._run.climatology import PAST_DAY, past_observations
from fastuq._run.inputs import Operand
from fastuq._run.planning import refuse_empty
from fastuq._scores.forecasts import Samples
from fastuq._verify.cases import VerifiedModel
from fastuq._verify.climatology import CLIMATOLOGY
from fastuq._verify.comparison import FittedModel
from fastuq._verify.entries import AS_ISSUED, VariableInputs, title_of
from fastuq._verify.lookup import Lookup
from fastuq._verify.summing import OBS, Climatology


class Matched:
    """The inputs of one variable by key, on the points of `frame`. Nothing is read."""

    def __init__(self, given: VariableInputs) -> None:
        entries = [entry._replace(title=title_of(name)) for name, entry in given.entries.items()]
        for entry in entries:
            refuse_empty(entry.title, entry.quantity.sizes)
            _check_alpha(entries[0], entry)
        self.bound = bind(entries, others=SHARED_CASES)
        self.frame, self.leader = self.bound.frame, entries[self.bound.leader]
        self.bound.broadcasts = not self.frame.coords
        self.inputs: dict[str, Operand] = {}
        self.unshared = 0
        """Cases of another model that have no label among the leader's."""
        self.fitted: list[FittedModel] = []
        self.models = [self._add_model(*each) for each in enumerate(self.bound.forecasts)]
        self.inputs[OBS] = self.bound.observed(given.obs)
        assert self.bound.obs_array is not None
        self.obs, self.lookup = self.bound.obs_array, Lookup(self.bound)
        refuse_directions(self.leader.quantity, self.obs)

    def _add_model(self, number: int, model: BoundForecast) -> VerifiedModel:
        entry, blueprint = model.given, model.given.blueprint
        if model.matcher is not None:
            self._count_unshared(model.matcher, entry.title)
        field = max(entry.arrays.values(), key=lambda array: array.ndim)
        if fitted := FittedModel.of(entry.title, field, model.matcher):
            self.fitted.append(fitted)
        keys = {name: f"{number}.{name}" for name in model.inputs}
        self.inputs |= {keys[name]: array for name, array in model.inputs.items()}
        is_ensemble = blueprint and blueprint.type is Samples and "weights" not in keys
        members = model.whole.sizes.get(entry.own, 1) if is_ensemble else 0
        blueprint = AS_ISSUED if members == 1 else blueprint
        own = () if entry.own is None else (MEMBER,)
        return VerifiedModel(entry.title, blueprint, keys, own, members, entry.fair_is_stated)

    def _count_unshared(self, matcher: Matcher, title: str) -> None:
        gaps, theirs = matcher.apply(xr.Variable((), 0.0)).gaps, matcher.source.sizes
        absent = functools.reduce(operator.or_, gaps, xr.Variable((), False))
        if absent.all():
            raise ValueError(
                f"{title} and {self.leader.title} have no case in common: on "
                f"{describe_sizes(theirs)} and {describe_sizes(self.frame.sizes)}, "
                "they share no start, no lead, no level or no station"
            )
        if len(theirs) == len(self.frame.sizes):
            shared = round(math.prod(self.frame.sizes.values()) * (1 - float(absent.mean())))
            self.unshared = max(self.unshared, math.prod(theirs.values()) - shared)

    def add_threshold(self, key: str, value: object, title: str) -> None:
        """Read a field of thresholds with the forecasts, block by block."""
        field = as_data(self.lookup.field(value, title), title)
        check_units(self.leader.quantity, field, (self.leader.title, title))
        self.inputs[key] = self.bound.extra(field, title)

    def add_climatology(self, levels: tuple[float, ...]) -> Climatology:
        """Read the other years' observations too, as one more ensemble."""
        self.inputs[CLIMATOLOGY], days_a_year = past_observations(self.bound, self.obs)
        keys, members = {"values": CLIMATOLOGY}, self.inputs[CLIMATOLOGY].shape[-1]
        ensemble = VerifiedModel(CLIMATOLOGY, AS_ISSUED, keys, (PAST_DAY,), members, levels=levels)
        return Climatology(ensemble, days_a_year)


def _check_alpha(first: ForecastArrays, entry: ForecastArrays) -> None:
    """Dimensions of levels are matched by label, like leads. A single level must be shared."""
    ours, theirs = (each.arrays.get("alpha") for each in (first, entry))
    if ours is None or theirs is None or (ours.ndim and theirs.ndim):
        return
    if not np.allclose(ours.values, theirs.values, rtol=1e-6):
        raise ValueError(
            f"{first.title} has intervals for alpha {ours.values} and {entry.title} for "
            f"{theirs.values}, whose scores do not compare; verify one level at a time"
        )
