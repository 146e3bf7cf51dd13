"""How points are averaged: which cell of a report each one adds to, and with what weight."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array, part_of
from fastuq._base.messages import advice
from fastuq._labels.frame import Frame
from fastuq._labels.gather import Region
from fastuq._labels.roles import GRID_ROLES, VERTICAL_ROLES, is_station_dim, role
from fastuq._labels.times import time_names
from fastuq._run.date_parts import named_labels
from fastuq._run.sums import Cells
from fastuq._verify.models import Matched, is_stated
from fastuq._verify.regions import RegionAtoms

LAYER_ROLES = {"lead", *VERTICAL_ROLES}
"""The roles of the labels that tell apart the fields of one init time."""

GroupLabels: TypeAlias = str | xr.DataArray | np.ndarray | pd.Series
By: TypeAlias = GroupLabels | Sequence[GroupLabels]

_SEASONS = ("DJF", "MAM", "JJA", "SON")


class Grouping(NamedTuple):
    """One dimension of groups in a report."""

    dim: str
    labels: Array
    position: Array
    """Each case's position among the labels, or −1 where it has none."""
    definition: str


@dataclass(frozen=True)
class ReportCells:
    """The cells of a report, for all the points or for a box of them.

    A cell is one label of each kept dimension, one group of each grouping, and one region. The
    arrays have an axis for each of `sizes`, of length 1 where they do not vary.
    """

    sizes: Mapping[Hashable, int]
    kept: tuple[Hashable, ...]
    groupings: tuple[Grouping, ...]
    atoms: RegionAtoms
    areas: Array

    def cut(self, region: Region) -> ReportCells:
        """The same for some of the points."""
        box = tuple(region[dim] for dim in self.sizes)
        return ReportCells(
            {dim: region[dim].stop - region[dim].start for dim in self.sizes},
            self.kept,
            tuple(each._replace(position=part_of(each.position, box)) for each in self.groupings),
            self.atoms.cut(box),
            part_of(self.areas, box),
        )

    def keeping(self, dim: Hashable) -> ReportCells:
        """The same with one more dimension kept, which comes first."""
        return replace(self, kept=(dim, *self.kept))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a table of sums: (*kept, *groups, region)."""
        groups = (each.labels.size for each in self.groupings)
        return (*(self.sizes[dim] for dim in self.kept), *groups, self.atoms.bits.size)

    def _flat(self, values: Array) -> Array:
        """Values that broadcast to the points, with one entry for each point."""
        return np.broadcast_to(values, tuple(self.sizes.values())).ravel()

    def weights(self, given: Array | None) -> Array:
        """Each point's weight: `given`, or else its area. It is 0 outside all groups."""
        weights = self.areas if given is None else given.astype(np.float64)
        for grouping in self.groupings:
            weights = weights * (grouping.position >= 0)
        return self._flat(weights)

    def cells(self, weights: Array) -> Cells:
        """The cells of the points, with atoms in place of regions. `table` undoes that."""
        along = dict(zip(self.sizes, np.ix_(*map(np.arange, self.sizes.values())), strict=True))
        index: Array = np.zeros((), np.intp)
        for dim in self.kept:
            index = index * self.sizes[dim] + along[dim]
        for grouping in self.groupings:
            index = index * grouping.labels.size + np.maximum(grouping.position, 0)
        atoms = self.atoms.size
        size = math.prod(self.shape[:-1]) * atoms
        kind = np.int32 if size < 2**31 else np.intp
        index = (index * atoms).astype(kind) + self.atoms.of_point
        return Cells(self._flat(index), size, weights)

    def table(self, sums: Array) -> Array:
        """(..., cell) sums as (..., *kept, *groups, region)."""
        return self.atoms.to_regions(sums.reshape(*sums.shape[:-1], *self.shape[:-1], -1))


def start_name(frame: Frame) -> Hashable | None:
    """The coordinate that tells one forecast run from the next: the init time, or else the time.

    Where runs are strung together into one series, the valid time tells the cases apart.
    """
    valid, start, _ = time_names(frame)
    found = [name for name in (start, valid) if name is not None and frame.coords[name].ndim < 2]
    distinct = (name for name in found if pd.Index(frame.coords[name].values.ravel()).is_unique)
    return next(distinct, next(iter(found), None))


def start_dim(frame: Frame, over: Sequence[Hashable]) -> Hashable | None:
    """The dimension of init times. Without dates, the first averaged one that is no place."""
    if (start := start_name(frame)) is None:
        return next((dim for dim in over if not is_place(frame, dim)), None)
    starts = pd.Index(frame.coords[start].values.ravel())
    if starts.has_duplicates:
        raise ValueError(
            f"the forecast holds the init time {starts[starts.duplicated()][0]} more than once, "
            "and its cases would count twice"
            + advice("; keep one of each with .drop_duplicates, or .unstack first", "")
        )
    return next(iter(frame.coords[start].dims), None)


def case_dims(
    frame: Frame, starts: Hashable, kept: Sequence[Hashable]
) -> tuple[tuple[Hashable, ...], ...]:
    """The dimensions of the init times, leads and levels; and that of any stations with names."""
    named = [d for d in frame.sizes if d in frame.indexes and frame.coords[d].to_index().is_unique]
    layers = [dim for dim in named if role(dim, frame.coords[dim]) in LAYER_ROLES]
    times = (starts, *layers, *(dim for dim in kept if not is_place(frame, dim)))
    stations = tuple(dim for dim in named if dim != starts and is_station_dim(frame, dim))
    return (times, stations[:1]) if stations else (times,)


def is_place(frame: Frame, dim: Hashable) -> bool:
    """Whether `dim` runs over a grid or over stations."""
    along = [(name, coord) for name, coord in frame.coords.items() if dim in coord.dims]
    roles = {role(dim, frame.coords.get(dim)), *(role(name, coord) for name, coord in along)}
    return bool(roles & GRID_ROLES) or is_station_dim(frame, dim)


def default_over(frame: Frame) -> list[Hashable]:
    """The init times and the places, and dimensions without a label or a meaning."""
    start = start_name(frame)
    starts: Collection[Hashable] = () if start is None else frame.coords[start].dims

    def is_bare(dim: Hashable) -> bool:
        return role(dim) is None and not any(c.dims == (dim,) for c in frame.coords.values())

    def holds_cases(dim: Hashable) -> bool:
        timed = start is None and role(dim) in ("start", "time")
        return dim in starts or timed or dim in ("case", "point") or is_bare(dim)

    return [dim for dim in frame.sizes if holds_cases(dim) or is_place(frame, dim)]


def find_groupings(by: By | None, matched: Matched) -> list[Grouping]:
    """A grouping for each of the user's labels."""
    given = [] if by is None else [by] if isinstance(by, GroupLabels) else list(by)
    return [_grouping(each, matched) for each in given]


def lead_grouping(matched: Matched) -> list[Grouping]:
    """Runs that are strung together into one series are grouped by lead time, if they state it."""
    frame, (_, start, lead) = matched.frame, time_names(matched.frame)
    if lead is None or start in (None, start_name(frame)) or frame.coords[start].ndim != 1:
        return []
    is_strung = frame.coords[lead].dims == frame.coords[start].dims
    return [_grouping(str(lead), matched)] if is_strung else []


def in_order(labels: Array) -> Array:
    """Distinct labels as a report lists them: seasons by the calendar, and all others sorted."""
    if labels.dtype.kind in "OU" and set(labels.tolist()) <= set(_SEASONS):
        return np.array([season for season in _SEASONS if season in labels.tolist()])
    return np.sort(labels)


def _grouping(by: GroupLabels, matched: Matched) -> Grouping:
    if isinstance(by, xr.DataArray | np.ndarray | pd.Series):
        dim = definition = str(getattr(by, "name", None) or "group")
        values = matched.values(by, f"the grouping {dim!r}")
    elif isinstance(by, str):
        definition, (dim, values) = by, named_labels(matched.with_observed_labels(), by, "groups")
    else:
        raise TypeError(f"by must be a label's name or an array, not {type(by).__name__}")
    flat = values.values.ravel()
    known = pd.unique(flat[is_stated(flat)])
    if not known.size:
        raise ValueError(f"the groups {dim!r} are missing everywhere")
    labels = in_order(np.array(known.tolist()) if known.dtype == object else known)
    index = pd.Index(labels).get_indexer(flat).astype(np.int32).reshape(values.shape)
    position = matched.bound.laid_out(xr.Variable(values.dims, index))
    return Grouping(dim, labels, position, definition)
