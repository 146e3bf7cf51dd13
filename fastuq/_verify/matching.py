"""Put the models, the observations and the other large inputs on the points of one model."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._arguments import as_data
from fastuq._forecasts import Samples
from fastuq._labels.align import plan
from fastuq._labels.description import Description, compare
from fastuq._labels.dropping import discard_differences, without_members
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.gather import Gather, renamed
from fastuq._labels.matcher import OBSERVED, SHARED_CASES, Planner
from fastuq._labels.quantity_table import refuse_directions
from fastuq._labels.units import check_units
from fastuq._verify.cases import Contestant
from fastuq._verify.climatology import CLIMATOLOGY, PAST_DAY, climatology_frame
from fastuq._verify.entries import AS_ISSUED, Contest, ModelArrays, title_of
from fastuq._verify.fitted import FittedModel
from fastuq._verify.lookup import Lookup, plan_within
from fastuq._verify.summing import OBS, Climatology


class Source(NamedTuple):
    """An input as the user gave it, and how to take it at the verified points. Nothing is read."""

    array: xr.DataArray
    gather: Gather


class Matched:
    """The inputs of one variable on common labels: `sources` by key, on the points of `frame`.

    Those are the points of the `leader`, the first of the models that have the most dimensions.
    """

    def __init__(self, contest: Contest) -> None:
        self.sources: dict[str, Source] = {}
        self.fitted: list[FittedModel] = []
        self.unshared = 0
        """Cases of another model that have no label among the leader's."""
        frames = {name: without_members(e.frame(), [e.own]) for name, e in contest.entries.items()}
        first = max(frames, key=lambda name: len(frames[name].sizes))
        self.leader, self.frame, self._title = (
            contest.entries[first],
            frames[first],
            title_of(first),
        )
        if empty := [dim for dim, size in self.frame.sizes.items() if not size]:
            raise ValueError(f"{self._title} holds no values: its dimension {empty[0]!r} is empty")
        self.models = [
            self._add_model(number, entry, title_of(name), leads=name == first)
            for number, (name, entry) in enumerate(contest.entries.items())
        ]
        self._obs, self.lookup = contest.obs, Lookup(self.frame, contest.obs)
        refuse_directions(self.leader.quantity, self._obs)
        compare(Description.of(self.leader.quantity, self._title), Description.of(self._obs, "obs"))
        matched = plan(self._obs, Frame.of(self.frame), OBSERVED, ("obs", self._title))
        self.sources[OBS] = Source(self._obs, matched.apply(self._obs.variable))

    def _add_model(self, number: int, entry: ModelArrays, title: str, *, leads: bool) -> Contestant:
        whole, blueprint = entry.frame(), entry.blueprint
        # A private name, so that one model's members never meet another's.
        own: dict[Hashable, Hashable] = {entry.own: f"(member {number})"} if entry.own else {}
        if not leads:
            compare(
                Description.of(self.leader.quantity, self._title),
                Description.of(entry.quantity, title),
            )
            self._check_alpha(entry, title)
            matched = self._match_model(whole, own, title)
        field = max(entry.arrays.values(), key=lambda array: array.ndim)
        if fitted := FittedModel.of(title, field, None if leads else matched):
            self.fitted.append(fitted)
        keys = {name: f"{number}.{name}" for name in entry.arrays}
        for name, array in entry.arrays.items():
            if leads:
                gather = Gather(renamed(array.variable, own))
            else:
                gather = matched.apply(array.variable, masked=name not in ("weights", "alpha"))
            self.sources[keys[name]] = Source(array, gather)
        is_ensemble = blueprint and blueprint.type is Samples and "weights" not in keys
        members = whole.sizes.get(entry.own, 1) if is_ensemble else 0
        blueprint = AS_ISSUED if members == 1 else blueprint
        return Contestant(
            title, blueprint, keys, tuple(own.values()), members, entry.fair_is_stated
        )

    def _check_alpha(self, entry: ModelArrays, title: str) -> None:
        """Dimensions of levels are matched by label, like leads. A single level must be shared."""
        ours, theirs = (each.arrays.get("alpha") for each in (self.leader, entry))
        if ours is None or theirs is None or (ours.ndim and theirs.ndim):
            return
        if not np.allclose(ours.values, theirs.values, rtol=1e-6):
            raise ValueError(
                f"{self._title} has intervals for alpha {ours.values} and {title} for "
                f"{theirs.values}, whose scores do not compare; verify one level at a time"
            )

    def _match_model(self, whole: Frame, own: dict[Hashable, Hashable], title: str) -> Planner:
        matched = plan_within(whole, self.frame, SHARED_CASES, (title, self._title), own)
        gaps = matched.apply(xr.Variable((), 0.0)).gaps
        absent = functools.reduce(operator.or_, gaps, xr.Variable((), False))
        if absent.all():
            raise ValueError(
                f"{title} and {self._title} have no case in common: on "
                f"{describe_sizes(matched.source.sizes)} and {describe_sizes(self.frame.sizes)}, "
                "they share no start, no lead, no level or no station"
            )
        if len(matched.source.sizes) == len(self.frame.sizes):
            shared = round(math.prod(self.frame.sizes.values()) * (1 - float(absent.mean())))
            self.unshared = max(self.unshared, math.prod(matched.source.sizes.values()) - shared)
        discard_differences(self.frame, matched.source)
        return matched

    def add_field(self, key: str, value: object, title: str, *, in_units: bool) -> None:
        """Read weights or a threshold with the forecasts, block by block."""
        field = as_data(self.lookup.labelled(value, title), title)
        if in_units:
            check_units(self.leader.quantity, field, (self._title, title))
        self.sources[key] = Source(field, self.lookup.gather(field, title))

    def add_climatology(self, levels: tuple[float, ...]) -> Climatology:
        """Read the other years' observations too, as one more ensemble."""
        frame, days_a_year = climatology_frame(self.frame, self._obs)
        matched = Planner(self._obs, frame, OBSERVED, ("obs", CLIMATOLOGY))
        matched.run()  # Its notes would tell of the padding.
        self.sources[CLIMATOLOGY] = Source(self._obs, matched.apply(self._obs.variable))
        keys, members = {"values": CLIMATOLOGY}, frame.sizes[PAST_DAY]
        ensemble = Contestant(CLIMATOLOGY, AS_ISSUED, keys, (PAST_DAY,), members, levels=levels)
        return Climatology(ensemble, days_a_year)
