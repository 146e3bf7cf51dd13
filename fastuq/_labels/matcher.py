"""Put one labelled array on the labels of another. The coordinates alone decide how."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice, warn
from fastuq._labels.agreement import (
    Pairs,
    check_agreement,
    check_kinds_of_level,
    check_valid_time,
    check_windows,
)
from fastuq._labels.dropping import without_members
from fastuq._labels.frame import Frame, Labelled, describe_sizes
from fastuq._labels.gather import Gather, renamed
from fastuq._labels.keys import (
    VALID_TIME,
    Key,
    choose_key,
    is_level,
    is_running_index,
    is_site_name,
    partner_of,
    time_keys,
)
from fastuq._labels.locating import ABSENT, AMBIGUOUS, identical, locate
from fastuq._labels.roles import (
    GEOGRAPHIC_ROLES,
    GRID_ROLES,
    MODEL_NAMES,
    TIME_ROLES,
    VERTICAL_ROLES,
    is_grib_level,
    is_grid_mapping,
    is_station_dim,
    member_dims,
    role,
    role_in,
    with_role,
)
from fastuq._labels.times import time_names
from fastuq._labels.units import duration_text, units_of
from fastuq._labels.unread import as_slice
from fastuq._labels.windows import window_name
from fastuq._labels.wording import assume_advice, at_sites_advice, examples, if_stale

# Labels that say who made the values. Observations and a forecast differ in them as a rule.
_ORIGINS = (*MODEL_NAMES, "source", "dataset", "origin", "system", "expver", "experiment_id")
_GROUND_HEIGHT = re.compile(
    r"elev(ation)?|orog(raphy)?|(station|site|surface)_(altitude|elevation|height)", re.IGNORECASE
)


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
    same_quantity: bool = False
    """The source is of the target's quantity, so their time windows have to agree."""
    partial: bool = False
    """Any labels but a grid's may be lacking, without a warning."""


OBSERVED = Policy(timed=True, gaps=True, observed=True, same_quantity=True)
TRUTH = Policy(timed=True, gaps=True, same_quantity=True)
MODEL = Policy(timed=True, exact=True, same_quantity=True)
PARAMETER = Policy(exact=True, same_quantity=True)
FITTED = Policy(gaps=True, same_quantity=True)
"""For what was fitted at each point: a station that it has not seen gives NaN."""
SHARED_CASES = Policy(timed=True, gaps=True, same_quantity=True, partial=True)
"""For a further model that is compared with the first on the cases that both have."""
PREDICTOR = Policy(timed=True, gaps=True)
"""For another quantity at the valid time."""
LOOKUP = Policy()


class Matcher:
    """Matches `source` to `target`. `own` renames dimensions that take no part, such as members.

    After `run`, `added` lists the source's dimensions that the target lacks, and `notes` holds a
    warning for each kind of label at which the result is NaN.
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
        self._views: dict[Hashable, int | slice] = {}
        self._gathers: dict[Hashable, xr.Variable] = {}
        self._gaps: list[xr.Variable] = []
        self._settled: set[Hashable] = set()
        self._by_position: set[Hashable] = set()
        self._matched: set[Hashable] = set()

    def run(self) -> None:
        """Match every dimension and scalar coordinate, or raise."""
        timed, by_end = self._match_times() if self.policy.timed else (False, False)
        for dim in self.source.sizes:
            if dim not in self._settled:
                self._match_dim(dim, timed)
        for name, coord in self.source.coords.items():
            if (
                coord.ndim == 0
                and name not in self._settled
                and self._is_compared(name, coord, timed)
            ):
                partner = partner_of(name, self.source, self.target)
                if (
                    partner is not None
                    and self._can_look_up(partner)
                    and not self._is_terrain(partner)
                ):
                    self._match(Key.of(self.source, name, self.target, partner))
        if self.policy.observed and self.added:
            return  # The caller refuses that, and it says more than any other difference.
        if self.policy.observed:
            self._check_has_stations()
        pairs = Pairs(
            Frame.of(self.source, self.added),
            self.target,
            self.name,
            self.target_name,
            self.apply,
            self._matched,
            self._by_position,
        )
        check_agreement(pairs)
        if self.policy.same_quantity:
            check_kinds_of_level(pairs)
            check_windows(pairs, timed=timed, by_end=by_end)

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

    def _match_times(self) -> tuple[bool, bool]:
        """Match by time. Returns whether both sides had one, and if it was the windows' end."""
        observed, names = self.policy.observed, (self.name, self.target_name)
        ours = time_names(self.source, observed=observed)
        if ours == (None, None, None):
            return False, False
        theirs = time_names(self.target)
        if observed:
            check_valid_time(self.source, self.target, ours, theirs, names)
        keys, by_end = time_keys(
            self.source, self.target, ours, theirs, observed, self.policy.same_quantity
        )
        for key in keys:
            is_valid_time = key.name == VALID_TIME
            self._match(self._site_by_site(key) if is_valid_time else key, is_valid_time)
        return bool(keys), by_end

    def _site_by_site(self, key: Key) -> Key:
        """For times on (station, report), the key that looks among each station's own reports."""
        sites = [dim for dim in key.offered.dims if is_station_dim(self.source, dim)]
        theirs = [dim for dim in self.target.sizes if is_station_dim(self.target, dim)]
        if (key.offered.ndim, len(sites)) != (2, 1) or set(theirs) & set(key.wanted.dims):
            return key
        dim = sites[0]
        self._match_dim(dim, timed=True)
        if dim in self.added:  # The target has no stations, so the time alone has to tell.
            self.added.remove(dim)
            return key
        numbers = xr.Variable([dim], np.arange(self.source.sizes[dim]))
        rows = self.apply(numbers, masked=False).take()
        # The stations are now gathered together with the reports.
        self._views.pop(dim, None)
        self._gathers.pop(self._names.pop(dim, None), None)
        offered = key.offered.transpose(dim, ...)
        wanted = key.wanted.to_base_variable().set_dims({**rows.sizes, **key.wanted.sizes})
        positions = np.empty(wanted.shape, np.intp)
        for at, row in np.ndenumerate(rows.values):
            found = self._locate(key._replace(offered=offered[row]))
            positions[at] = np.where(found == ABSENT, ABSENT, row * offered.shape[1] + found)
        return key._replace(offered=offered, wanted=wanted, positions=positions)

    def _match_dim(self, dim: Hashable, timed: bool) -> None:
        size = self.source.sizes[dim]
        ignored = timed and role(dim, self.source.coords.get(dim)) in TIME_ROLES
        key = None if ignored else choose_key(self.source, self.target, dim)
        if key is not None and (key.positions is not None or self._can_look_up(key.partner)):
            kind = role(key.partner, key.wanted)
            lists_sites = key.wanted.ndim == 1 and is_station_dim(self.target, key.wanted.dims[0])
            self._match(
                key, kind == "station" or lists_sites or (kind == "time" and self.policy.timed)
            )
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

    def _check_has_stations(self) -> None:
        """Refuse observations that are one series for all stations."""
        for dim in self.target.sizes.keys() - self.covered() if self.source.sizes else ():
            if self.target.sizes[dim] > 1 and is_station_dim(self.target, dim):
                meant = advice(", or broadcast the observations if that is meant", "")
                raise ValueError(
                    f"{self.name} does not vary along {dim!r}, so every site of "
                    f"{self.target_name} would meet the same values; choose the observed site "
                    f"with {_select_advice()}{meant}"
                )

    def _can_look_up(self, name: Hashable) -> bool:
        """False for the latitudes of scattered points: to look those up would be to regrid."""
        coord = self.target.coords[name]
        if role(name, coord) not in GEOGRAPHIC_ROLES or coord.ndim == 0:
            return True
        return coord.ndim == 1 and not is_station_dim(self.target, coord.dims[0])

    def _is_terrain(self, name: Hashable) -> bool:
        """Whether a coordinate of the target is the height of each place, and so no level."""
        return role_in(self.target, name) in VERTICAL_ROLES and not is_level(self.target, name)

    def _is_compared(self, name: Hashable, coord: xr.Variable, timed: bool) -> bool:
        """Whether a scalar coordinate says where the values are, not where they came from."""
        kind = role(name, coord)
        if kind in ("member", "window") or (timed and kind in TIME_ROLES):
            return False
        if self._describes_site(name, coord):
            return False
        if not self.policy.observed:
            return kind is not None or (self.policy.same_quantity and is_grib_level(coord))
        # An analysis has a lead of its own, unless that is all the time that it states.
        is_origin = (kind == "lead" and role(name) != "time") or name in _ORIGINS
        return not is_origin and not is_grid_mapping(coord)

    def _describes_site(self, name: Hashable, coord: xr.Variable) -> bool:
        """Whether a label is one that two sources state differently for one named site.

        As in a list of sites, a forecast may have the position and the height of its grid point.
        """
        ours, theirs = (with_role(side, "station") for side in (self.source, self.target))
        shared = [each for each in ours if partner_of(each, self.source, self.target) is not None]
        if role(name, coord) in GEOGRAPHIC_ROLES:
            partner = partner_of(name, self.source, self.target)
            is_point = partner is not None and not self.target.coords[partner].ndim
            return bool(shared) or (is_point and bool(ours or theirs))
        if is_site_name(name, coord) and name in ours:
            return any(not is_site_name(each, self.source.coords[each]) for each in shared)
        return bool(shared) and _GROUND_HEIGHT.fullmatch(str(name)) is not None

    def _match(self, key: Key, may_lack: bool = False) -> None:
        """Select the wanted labels from the source, along the dimensions of the offered ones."""
        name, offered, wanted, _, positions = key
        self._settled.update((name, *offered.dims))
        self._matched.add(name)
        if positions is None:
            in_place = offered.dims == wanted.dims or offered.ndim == wanted.ndim <= 1
            if in_place and identical(offered, wanted):
                self._names.update(zip(offered.dims, wanted.dims, strict=True))
                return
            positions = self._locate(key)
        absent = positions == ABSENT
        if absent.any():
            self._handle_absent(key, absent, may_lack)
            # Any value will do under the mask. The first one found keeps the reads together.
            positions = np.where(absent, next(iter(positions[~absent]), 0), positions)
        if self.policy.exact and (unused := offered.size - np.unique(positions).size):
            raise ValueError(
                f"{self.name} has {unused} {name} label(s) that {self.target_name} lacks, and "
                f"points are never dropped; select the common labels first, with {_select_advice()}"
            )
        if offered.ndim:
            along = np.unravel_index(positions, offered.shape)
            for dim, at in zip(offered.dims, along, strict=True):
                self._select(dim, xr.Variable(wanted.dims, at), alone=offered.ndim == 1)

    def _locate(self, key: Key) -> Array:
        name, offered, wanted, partner, _ = key
        # Identifiers are as often text as numbers, but a running index is none.
        counts = is_running_index(name, offered) or is_running_index(partner, wanted)
        try:
            positions = locate(
                wanted,
                offered,
                periodic=role(partner, wanted) == "longitude",
                digits=role(name, offered) == "station"
                and not (counts and offered.dims == (name,)),
            )
        except TypeError as error:
            raise TypeError(
                f"cannot compare the {name} of {self.name} ({offered.dtype}) with that of "
                f"{self.target_name} ({wanted.dtype}): {error}; convert one of them"
            ) from None
        if (repeated := positions == AMBIGUOUS).any():
            raise ValueError(
                f"{self.name} has the {name} {examples(wanted.values[repeated])} more than once; "
                f"keep one of each{advice(' with .drop_duplicates, or .unstack first', '')}"
            )
        return positions

    def _handle_absent(self, key: Key, absent: Array, may_lack: bool) -> None:
        name, offered, wanted, _, _ = key
        if self.policy.partial and offered.size and role(name, offered) not in GRID_ROLES:
            self._gaps.append(xr.Variable(wanted.dims, absent))
            return
        lacking = wanted.values[absent]
        problem = (
            f"{self.name} has nothing for {absent.sum()} of the {absent.size} {name} label(s) of "
            f"{self.target_name}: it lacks {examples(lacking)}"
        )
        if absent.all():
            problem += f" and has {examples(offered.values.ravel()) or 'none'}"
        if lacking.dtype.kind == offered.values.dtype.kind == "M":
            problem += _nearest_time(lacking[0], offered.values)
        if absent.all() and name == VALID_TIME and self._windows_may_pair(lacking, offered.values):
            problem += (
                ". Without windows on both sides, the stamps have to be equal; for days or months, "
                f"state them, as with {assume_advice(window='mean calendar month')} or "
                "'calendar day'"
            )
        if may_lack and self.policy.gaps and offered.size:
            self.notes.append(f"{problem}; the result is NaN there")
            self._gaps.append(xr.Variable(wanted.dims, absent))
            return
        bare = [n for n, labels in ((name, offered), (key.partner, wanted)) if not units_of(labels)]
        if absent.all() and role(name, offered) == "pressure" and len(bare) == 1:
            raise ValueError(
                f"{problem}; select the same levels or, if they are in other units, state those, "
                f"as with {assume_advice({f'{bare[0]}.units': 'hPa'})}"
            )
        if name in self.source.coords and (offered.ndim == 0 or offered.size == 1 > wanted.ndim):
            is_place = role(name, offered) in GEOGRAPHIC_ROLES
            raise ValueError(
                f"{self.name} is at {name} {examples(offered.values.ravel())}, and lacks "
                f"{examples(lacking)}, the {key.partner} of {self.target_name}; select the same "
                f"{name}, or {if_stale(name)}" + (f"; {at_sites_advice()}" if is_place else "")
            )
        raise ValueError(
            f"{problem}. Points are never dropped or interpolated: select the common labels with "
            f"{_select_advice()}, or regrid first"
        )

    def _windows_may_pair(self, wanted: Array, offered: Array) -> bool:
        """Whether times that never meet may be other stamps for the same windows.

        That is so if one side alone states a window, or if neither does and their periods overlap.
        """
        stated = [window_name(side) is not None for side in (self.source, self.target)]
        if not self.policy.same_quantity or all(stated):
            return False
        if any(stated):
            return True
        if not wanted.dtype.kind == offered.dtype.kind == "M":
            return False
        return bool((offered <= wanted.max()).any() and (offered >= wanted.min()).any())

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


def _nearest_time(wanted: np.datetime64, offered: Array) -> str:
    """How far the nearest of the `offered` times is from one that is lacking, as a clause."""
    seconds = (offered - wanted) / np.timedelta64(1, "s")
    if np.isnan(seconds).all():
        return ""
    gap = float(seconds.flat[np.nanargmin(np.abs(seconds))])
    return f" (its nearest is {duration_text(abs(gap))} {'later' if gap > 0 else 'earlier'})"


def _select_advice() -> str:
    return advice(".sel", "--select")


def align_like(
    data: xr.DataArray,
    target: Labelled,
    *,
    own: Collection[Hashable] = (),
    names: tuple[str, str] = ("the array", "the forecast"),
    policy: Policy = LOOKUP,
    may_add: bool = True,
) -> xr.DataArray:
    """`data` on the labels of `target`, coordinate by coordinate. It may cover more.

    A label that `data` lacks is a ValueError. Dimensions that the target lacks are kept if
    `may_add`. Those in `own` are kept and not matched. A scalar coordinate of the target selects.
    """
    frame = Frame.of(target, own)
    kept = [dim for dim in own if dim in data.dims]
    matcher = match(data, frame, policy, names, own={dim: dim for dim in kept})
    if matcher.added and not may_add:
        raise added_error(matcher, Frame.of(target, own).sizes)
    return _labelled(data, matcher.apply(data.variable), frame, kept)


def align_parameters(arrays: Mapping[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """The arrays of one forecast, such as mu and sigma, on the same labels."""
    (first, leader), *others = arrays.items()
    frame, aligned = Frame.of(leader), {first: leader}
    for name, data in others:
        selection = match(data, frame, PARAMETER, (name, first)).apply(data.variable)
        unchanged = selection.view is data.variable and not selection.copied_bytes
        aligned[name] = data if unchanged else _labelled(data, selection, frame, ())
    return aligned


def match(
    data: Labelled,
    frame: Frame,
    policy: Policy,
    names: tuple[str, str],
    *,
    own: Mapping[Hashable, Hashable] | None = None,
) -> Matcher:
    """Match `data` to `frame`, which takes on any dimensions that `data` may add."""
    matcher = Matcher(data, frame, policy, names, own)
    matcher.run()
    if matcher.added:
        lacking = {dim for dim, n in frame.sizes.items() if n > 1} - matcher.covered()
        crossed = bool(lacking) and any(data.sizes[dim] > 1 for dim in matcher.added)
        if policy.observed or (crossed and (policy.timed or _is_spatial(matcher))):
            raise added_error(matcher, frame.sizes)
        frame.extend(matcher.source, matcher.added)
    for note in matcher.notes:
        warn(note)
    return matcher


def _is_spatial(matcher: Matcher) -> bool:
    """Whether the source would add places to a target that has other places."""

    def places(frame: Frame, dims: Collection[Hashable]) -> bool:
        kinds = ("latitude", "longitude", "x", "y")
        return any(is_station_dim(frame, d) or role(d, frame.coords.get(d)) in kinds for d in dims)

    others = [dim for dim in matcher.target.sizes if dim not in matcher.source.sizes]
    return places(matcher.source, matcher.added) and places(matcher.target, others)


def added_error(matcher: Matcher, sizes: Mapping[Hashable, int]) -> ValueError:
    """The refusal of the dimensions that the source would add to points of these `sizes`."""
    added, policy = {dim: matcher.source.sizes[dim] for dim in matcher.added}, matcher.policy
    flag = "--obs-select" if policy.observed else "--select"
    means = f"with {flag}, or in the file" if policy.same_quantity else "in its file"
    if set(added) & set(member_dims(matcher.source)) and policy.same_quantity:
        cure = advice(
            "select one member with .isel, or compare two ensembles with divergence",
            f"choose one member {means}",
        )
    elif _is_spatial(matcher):
        cure = at_sites_advice()
    else:
        cure = advice(
            "select or reduce along it, rename it, or broadcast first if every pairing is meant",
            f"choose along it {means}, or rename it there",
        )
    return ValueError(
        f"{matcher.name} has the dimension(s) {describe_sizes(added)}, which "
        f"{matcher.target_name} lacks among {describe_sizes(sizes)}; {cure}"
    )


def _labelled(
    data: xr.DataArray, selection: Gather, frame: Frame, own: Collection[Hashable]
) -> xr.DataArray:
    values = selection.take().to_base_variable()
    result = Frame.of(frame, [dim for dim in frame.sizes if dim not in values.dims])
    result.extend(Frame.of(data), own)
    values.attrs, values.encoding = dict(data.attrs), {}
    if (window := window_name(result)) is not None:  # The target's, and not this array's.
        result.discard(window)
    if "grid_mapping" in data.encoding:
        values.encoding["grid_mapping"] = data.encoding["grid_mapping"]
    labelled = xr.DataArray(values, coords=result.coordinates())
    labelled.name = data.name
    return labelled
