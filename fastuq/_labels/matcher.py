"""Work out, from coordinates alone, how to put one labelled array on the labels of another."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._core.arrays import Array
from fastuq._labels.frame import Frame, Labelled, describe_sizes
from fastuq._labels.gather import Gather, renamed
from fastuq._labels.matching import ABSENT, AMBIGUOUS, as_slice, identical, locate, same_places
from fastuq._labels.roles import GEOGRAPHIC_ROLES, TIME_ROLES, is_station_dim, role, with_role
from fastuq._labels.times import TimeNames, time_names, unread_lead, valid_time, without_members


class Policy(NamedTuple):
    """How strictly a source has to fit its target."""

    timed: bool = False
    """Match by valid time, not start by start and lead by lead."""
    gaps: bool = False
    """A valid time or a station that the source lacks gives NaN, not an error."""
    exact: bool = False
    """The source may not cover more than the target."""
    observed: bool = False
    """Every scalar coordinate counts, but for member and lead, and no dimension may be added."""


OBSERVED = Policy(timed=True, gaps=True, observed=True)
TRUTH = Policy(timed=True, gaps=True)
MODEL = Policy(timed=True, exact=True)
PARAMETER = Policy(exact=True)
LOOKUP = Policy()


class Planner:
    """Matches `source` to `target`. `own` renames dimensions that take no part, such as members.

    After `run`, `added` lists the source's dimensions that the target lacks, and `notes` holds the
    warnings due.
    """

    def __init__(
        self,
        source: Labelled,
        target: Frame,
        policy: Policy,
        names: tuple[str, str],
        own: Mapping[Hashable, Hashable] | None = None,
    ) -> None:
        self.source = without_members(source, own or ())
        self.target, self.policy = target, policy
        self.name, self.target_name = names
        self.added: list[Hashable] = []
        self.notes: list[str] = []
        self._names = dict(own or {})
        self._views: dict[Hashable, Any] = {}
        self._gathers: dict[Hashable, xr.Variable] = {}
        self._gaps: list[xr.Variable] = []
        self._settled: set[Hashable] = set()
        self._by_position: set[Hashable] = set()

    def run(self) -> None:
        """Match every dimension and scalar coordinate, or raise."""
        timed = self.policy.timed and self._match_times()
        for dim in self.source.sizes:
            if dim not in self._settled:
                self._match_dim(dim, timed)
        for name, coord in self.source.coords.items():
            if coord.ndim == 0 and name not in self._settled and self._counts(name, coord, timed):
                partner = self._partner(name)
                if partner is not None and self._is_axis(partner):
                    self._match(name, coord, self.target.coords[partner], partner)
        self._check_places()

    def apply(self, variable: xr.Variable, *, masked: bool = True) -> Gather:
        """Select from an array on some of the source's dimensions. `masked` puts NaN in gaps."""
        views = {dim: at for dim, at in self._views.items() if dim in variable.dims}
        view = renamed(variable.isel(views) if views else variable, self._names)
        gathers = {dim: at for dim, at in self._gathers.items() if dim in view.dims}
        return Gather(view, gathers, self._gaps if masked else [])

    def covered(self) -> set[Hashable]:
        """The dimensions of the target along which the source varies."""
        picks = (*self._gathers.values(), *self._gaps)
        kept = (self._names.get(dim, dim) for dim in self.source.sizes)
        return {*kept, *(dim for at in picks for dim in at.dims)}

    def _match_times(self) -> bool:
        """Match by valid time, if both sides have one."""
        ours = time_names(self.source, observed=self.policy.observed)
        if ours == (None, None, None):
            return False
        theirs = time_names(self.target)
        self._check_lead_is_read(theirs)
        if ours == theirs and self._same_coords(ours):
            self._settle_in_place([self.source.coords[n] for n in ours if n is not None])
            return True
        offered = valid_time(self.source, observed=self.policy.observed)
        if offered is None:
            self._check_starts_alone(ours, theirs)
            return False
        wanted = valid_time(self.target)
        if wanted is None:
            return False
        if offered.ndim > 1 and self._by_start_and_lead(ours, theirs, offered):
            for name, partner in ((ours.start, theirs.start), (ours.lead, theirs.lead)):
                self._match(name, self.source.coords[name], self.target.coords[partner], partner)
        else:
            self._match("valid time", offered, wanted, "valid time", may_lack=True)
        return True

    def _check_lead_is_read(self, theirs: TimeNames) -> None:
        """Or every lead would meet the observation at its start."""
        lead = unread_lead(self.target) if self.policy.observed else None
        if lead is not None and lead not in self.source.sizes and lead not in self.source.coords:
            raise ValueError(
                f"{lead!r} looks like a lead of {self.target_name}, so {theirs.valid!r} may be the "
                "start or the valid time; name the lead 'step' and label it with durations, or "
                "add a valid_time coordinate"
            )

    def _same_coords(self, names: TimeNames) -> bool:
        pairs = [(self.source.coords[n], self.target.coords[n]) for n in names if n is not None]
        return all(a.dims == b.dims and identical(a, b) for a, b in pairs)

    def _settle_in_place(self, coords: list[xr.Variable]) -> None:
        self._settled.update(dim for coord in coords for dim in coord.dims)

    def _by_start_and_lead(self, ours: TimeNames, theirs: TimeNames, offered: xr.Variable) -> bool:
        """A table of starts and leads may hold a valid time twice, so it is matched as a table."""
        if {ours.start, ours.lead} != set(offered.dims) or None in (theirs.start, theirs.lead):
            return False
        if self.source.coords[ours.start].ndim > 1:
            return False
        return not self.policy.observed or np.unique(offered.values).size < offered.size

    def _check_starts_alone(self, ours: TimeNames, theirs: TimeNames) -> None:
        if not self.policy.observed or ours.start is None or theirs.lead is None:
            return
        if self.target.coords[theirs.lead].size > 1:
            raise ValueError(
                f"{self.name} has a start time ({ours.start!r}) and no lead, so it cannot verify "
                f"every {theirs.lead!r}; put it on a 'time' or 'valid_time' dimension"
            )

    def _match_dim(self, dim: Hashable, timed: bool) -> None:
        size = self.source.sizes[dim]
        label = self._label(dim)
        partner = None if label is None else self._partner(label)
        ignored = timed and role(dim, self.source.coords.get(dim)) in TIME_ROLES
        if partner is not None and self._is_axis(partner) and not ignored:
            wanted = self.target.coords[partner]
            may_lack = role(partner, wanted) in ("station", "time") or (
                wanted.ndim == 1 and is_station_dim(self.target, wanted.dims[0])
            )
            self._match(label, self.source.coords[label], wanted, partner, may_lack)
        elif self.target.sizes.get(dim) == size and not ignored:
            self._by_position.add(dim)
        elif dim in self.target.sizes and not (ignored and size == 1):
            raise ValueError(
                f"{dim!r} has length {size} in {self.name} and {self.target.sizes[dim]} in "
                f"{self.target_name}, and no labels to match by; give both a {dim!r} coordinate"
            )
        elif size == 1 and (ignored or self.policy.observed):
            self._views[dim] = 0
        else:
            self.added.append(dim)

    def _label(self, dim: Hashable) -> Hashable | None:
        """The coordinate that identifies the positions along a dimension of the source."""
        along = {role(n, c): n for n, c in self.source.coords.items() if c.dims == (dim,)}
        options = [dim] if dim in self.source.coords else []
        options += [along[kind] for kind in ("station",) if kind in along]
        if len(places := GEOGRAPHIC_ROLES & set(along)) == 1:
            options += [along[kind] for kind in places]
        return next((name for name in options if self._partner(name) is not None), None)

    def _partner(self, name: Hashable) -> Hashable | None:
        """The target's coordinate with the same name, or else the only one with the same role."""
        if name in self.target.coords:
            return name
        kind = role(name, self.source.coords[name])
        if kind is None:
            return None
        found = [n for n in with_role(self.target, kind) if n not in self.source.coords]
        dims = [n for n in found if n in self.target.sizes]
        return found[0] if len(found) == 1 or len(dims) == 1 else None

    def _is_axis(self, name: Hashable) -> bool:
        """False for the latitudes of scattered points: to look those up would be to regrid."""
        coord = self.target.coords[name]
        if role(name, coord) not in GEOGRAPHIC_ROLES or coord.ndim == 0:
            return True
        return coord.ndim == 1 and not is_station_dim(self.target, coord.dims[0])

    def _counts(self, name: Hashable, coord: xr.Variable, timed: bool) -> bool:
        """Whether a scalar coordinate says where the values are, not where they came from."""
        kind = role(name, coord)
        if kind in ("member", "window") or (timed and kind in TIME_ROLES):
            return False
        if kind in GEOGRAPHIC_ROLES and self._names_a_station():
            return False
        if not self.policy.observed:
            return kind is not None
        describes_grid = "grid_mapping_name" in coord.attrs or "crs_wkt" in coord.attrs
        return kind != "lead" and name != "expver" and not describes_grid

    def _names_a_station(self) -> bool:
        return any(self._partner(name) is not None for name in with_role(self.source, "station"))

    def _match(
        self,
        name: Hashable,
        offered: xr.Variable,
        wanted: xr.Variable,
        partner: Hashable,
        may_lack: bool = False,
    ) -> None:
        """Select from the source, along the dimensions of `offered`, the labels `wanted`."""
        self._settled.update((name, *offered.dims))
        if offered.ndim == wanted.ndim <= 1 and identical(offered, wanted):
            self._names.update(zip(offered.dims, wanted.dims, strict=True))
            return
        positions = self._locate(name, offered, wanted, partner)
        absent = positions == ABSENT
        if absent.any():
            self._handle_absent(name, offered, wanted, absent, may_lack)
            # Any value will do under the mask. The first one found keeps the reads together.
            positions = np.where(absent, next(iter(positions[~absent]), 0), positions)
        if self.policy.exact and (unused := offered.size - np.unique(positions).size):
            raise ValueError(
                f"{self.name} has {unused} {name} label(s) that {self.target_name} lacks, and "
                "points are never dropped; select the common labels first, with .sel"
            )
        if offered.ndim:
            along = np.unravel_index(positions, offered.shape)
            for dim, at in zip(offered.dims, along, strict=True):
                self._select(dim, xr.Variable(wanted.dims, at), alone=offered.ndim == 1)

    def _locate(
        self, name: Hashable, offered: xr.Variable, wanted: xr.Variable, partner: Hashable
    ) -> Array:
        try:
            positions = locate(wanted, offered, periodic=role(partner, wanted) == "longitude")
        except TypeError as error:
            raise TypeError(
                f"cannot compare the {name} of {self.name} ({offered.dtype}) with that of "
                f"{self.target_name} ({wanted.dtype}): {error}; convert one of them"
            ) from None
        if (repeated := positions == AMBIGUOUS).any():
            raise ValueError(
                f"{self.name} has the {name} {_examples(wanted.values[repeated])} more than once; "
                "keep one of each, for example with .drop_duplicates"
            )
        return positions

    def _handle_absent(
        self,
        name: Hashable,
        offered: xr.Variable,
        wanted: xr.Variable,
        absent: Array,
        may_lack: bool,
    ) -> None:
        problem = (
            f"{self.name} has nothing for {absent.sum()} of the {absent.size} {name} label(s) of "
            f"{self.target_name}: it lacks {_examples(wanted.values[absent])}"
        )
        if absent.all():
            problem += f" and has {_examples(offered.values.ravel()) or 'none'}"
        if may_lack and self.policy.gaps and offered.size:
            self.notes.append(f"{problem}; the result is NaN there")
            self._gaps.append(xr.Variable(wanted.dims, absent))
            return
        cure = "select the common labels with .sel, or regrid first"
        if name in self.source.coords and offered.ndim == 0:
            cure = f"select the same {name}, or use .drop_vars({name!r}) if it does not matter"
        raise ValueError(f"{problem}. Points are never dropped or interpolated: {cure}")

    def _select(self, dim: Hashable, at: xr.Variable, alone: bool) -> None:
        if at.ndim == 0:
            self._views[dim] = int(at.values)
            return
        taken = {self._names.get(d, d) for d in self.source.sizes if d != dim}
        if alone and at.ndim == 1 and at.dims[0] not in taken and (run := as_slice(at.values)):
            self._views[dim], self._names[dim] = run, at.dims[0]
        else:
            self._names[dim] = f"{dim} (source)"
            self._gathers[self._names[dim]] = at

    def _check_places(self) -> None:
        """Where dimensions are paired by position, latitudes and longitudes have to agree."""
        for kind in GEOGRAPHIC_ROLES if self._by_position else ():
            for name in with_role(self.source, kind):
                ours, partner = self.source.coords[name], self._partner(name)
                if partner is None or not ours.ndim or not set(ours.dims) <= self._by_position:
                    continue
                theirs = self.target.coords[partner]
                if set(ours.dims) == set(theirs.dims) and not same_places(
                    ours.transpose(*theirs.dims), theirs, periodic=kind == "longitude"
                ):
                    raise ValueError(
                        f"{self.name} and {self.target_name} have different {name!r} values on "
                        f"{describe_sizes(theirs.sizes)}; put them on one grid, in one order"
                    )


def _examples(labels: Array) -> str:
    shown: Any = labels[:3]
    if labels.dtype.kind in "mM":
        shown = np.datetime_as_string(shown, "m") if shown.dtype.kind == "M" else pd.Index(shown)
    return ", ".join(map(str, shown)) + (", ..." if labels.size > 3 else "")
