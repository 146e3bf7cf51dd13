"""How points are averaged: which cell of a report each one adds to, and with what weight."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.frame import Frame
from fastuq._labels.gather import Region
from fastuq._labels.roles import GRID_ROLES, VERTICAL_ROLES, is_station_dim, role
from fastuq._labels.times import time_names
from fastuq._run.cells import Cells
from fastuq._run.date_parts import named_labels
from fastuq._verify.matching import Matched, is_stated
from fastuq._verify.regions import RegionAtoms

LAYER_ROLES = {"lead", *VERTICAL_ROLES}
"""The roles of the labels that tell apart the fields of one init time."""

GroupLabels = str | xr.DataArray | np.ndarray
By = GroupLabels | Sequence[GroupLabels]

_SEASONS = ("DJF", "MAM", "JJA", "SON")


class Grouping(NamedTuple):
    """One dimension of groups in a report."""

    dim: str
    labels: Array
    position: xr.Variable
    """Each case's position among the labels, or −1 where it has none."""
    definition: str


@dataclass(frozen=True)
class ReportCells:
    """The cells of a report, for all the points or for a box of them.

    A cell is one label of each kept dimension, one group of each grouping, and one region.
    """

    sizes: Mapping[Hashable, int]
    kept: tuple[Hashable, ...]
    groupings: tuple[Grouping, ...]
    atoms: RegionAtoms
    areas: xr.Variable

    def cut(self, box: Region) -> ReportCells:
        """The same for the points in `box`."""

        def part(variable: xr.Variable) -> xr.Variable:
            index = tuple(box[dim] for dim in variable.dims)
            return xr.Variable(variable.dims, variable.values[index])

        return ReportCells(
            {dim: box[dim].stop - box[dim].start for dim in self.sizes},
            self.kept,
            tuple(each._replace(position=part(each.position)) for each in self.groupings),
            self.atoms.of_points(part(self.atoms.of_point)),
            part(self.areas),
        )

    def keeping(self, dim: Hashable) -> ReportCells:
        """The same with one more dimension kept, which comes first."""
        return replace(self, kept=(dim, *self.kept))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a table of sums: (*kept, *groups, region)."""
        groups = (each.labels.size for each in self.groupings)
        return (*(self.sizes[dim] for dim in self.kept), *groups, self.atoms.bits.size)

    def laid_out(self, variable: xr.Variable, *own: Hashable) -> Array:
        """The values with an axis for each dimension of the points, then `own`; 1 where absent."""
        order = (*self.sizes, *own)
        values = variable.values.transpose(
            [variable.dims.index(d) for d in order if d in variable.dims]
        )
        return values[tuple(slice(None) if dim in variable.dims else None for dim in order)]

    def flat(self, values: Array) -> Array:
        """Values that broadcast to the points, with one entry for each point."""
        return np.broadcast_to(values, tuple(self.sizes.values())).ravel()

    def weights(self, given: Array | None) -> Array:
        """Each point's weight: `given`, or else its area. It is 0 outside all groups."""
        weights = self.laid_out(self.areas) if given is None else given.astype(np.float64)
        for grouping in self.groupings:
            weights = weights * (self.laid_out(grouping.position) >= 0)
        return self.flat(weights)

    def cells(self, weights: Array) -> Cells:
        """The cells of the points, with atoms in place of regions. `table` undoes that."""
        index: Array = np.zeros((1,) * len(self.sizes), np.intp)
        for dim in self.kept:
            index = index * self.sizes[dim] + self.laid_out(
                xr.Variable(dim, np.arange(self.sizes[dim]))
            )
        for grouping in self.groupings:
            index = index * grouping.labels.size + np.maximum(self.laid_out(grouping.position), 0)
        atoms = self.atoms.size
        size = math.prod(self.shape[:-1]) * atoms
        kind = np.int32 if size < 2**31 else np.intp
        index = (index * atoms).astype(kind) + self.laid_out(self.atoms.of_point)
        return Cells(self.flat(index), size, weights)

    def table(self, sums: Array) -> Array:
        """(..., cell) sums as (..., *kept, *groups, region)."""
        return self.atoms.to_regions(sums.reshape(*sums.shape[:-1], *self.shape[:-1], -1))


def start_name(frame: Frame) -> Hashable | None:
    """The coordinate that tells one forecast run from the next: the init time, or else the time."""
    names = time_names(frame)
    found = (name for name in (names.start, names.valid) if name is not None)
    return next((name for name in found if frame.coords[name].ndim < 2), None)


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


def in_order(labels: Array) -> Array:
    """Distinct labels as a report lists them: seasons by the calendar, and all others sorted."""
    if labels.dtype.kind in "OU" and set(labels.tolist()) <= set(_SEASONS):
        return np.array([season for season in _SEASONS if season in labels.tolist()])
    return np.sort(labels)


def _grouping(by: GroupLabels, matched: Matched) -> Grouping:
    if isinstance(by, xr.DataArray | np.ndarray):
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
    return Grouping(dim, labels, xr.Variable(values.dims, index), definition)
