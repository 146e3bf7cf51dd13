"""Which points were fitted, on what kind of forecast, and how a new forecast finds them."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._fitting.members import PointWork, is_unusual
from fastuq._fitting.points import Points
from fastuq._fitting.support import Bounds, Screen, Support
from fastuq._labels.arguments import joint_labels
from fastuq._labels.case_dates import case_dates, period_of, refuse_repeats
from fastuq._labels.description import Description, compare
from fastuq._labels.dropping import without_cases
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.matcher import FITTED, Matcher
from fastuq._labels.quantity_table import quantity_of
from fastuq._labels.roles import is_grib_level, is_grid_mapping, role
from fastuq._labels.sphere import last_positions
from fastuq._labels.times import time_names
from fastuq._labels.units import units_of
from fastuq._run.reduce_points import box_results
from fastuq._scores.forecasts.for_conformal import BandView


class FileFormat(NamedTuple):
    """How a family of models is stored and spoken of. All but the words are kept for ever."""

    key: str
    """The file's attribute that holds the version, named `fastuq_<family>_format`."""
    version: int
    """The newest version. Every one from 1 up is read."""
    title: str
    prefix: str
    """What the names of the state's variables and dimensions start with."""
    axes: Mapping[str, tuple[str, ...]]
    """For entries of the state, the names of the axes after the first. Others are numbered."""
    noun: str
    """As in "the calibration is for 50 members"."""
    verb: str
    """As in "calibrate again". It is also the command that writes such a file."""
    participle: str
    """As in "not calibrated yet"."""


MAY_DIFFER = "may_differ"
"""A forecast's attribute that lists what need not be as in the fit: hour, members, name."""
_HOUR_KEY = 3600 * 10**6
# What xarray calls an array that has no name: by its dask token, or by a stand-in from a file.
_NO_NAME = re.compile(r".*-[0-9a-f]{32}|__xarray_dataarray_variable__")

NOT_FITTED = -1
"""In place of the number of a fit, at a station that had no cases."""

Located = Mapping[str, xr.DataArray]
"""The results of `FitDomain.locate`, and the fold of each case, under the keys below."""
FIT_NUMBERS, POOL_PLACES, FOLDS = "fit numbers", "pool places", "folds"


def state_at(values: Array, index: Array, *more: Array | slice) -> Array:
    """`values[index, *more]` of an entry of a state, with NaN (or 0) where it is `NOT_FITTED`."""
    found = values[index, *more] if more or not values.flags.c_contiguous else values.take(index, 0)
    if (absent := index == NOT_FITTED).any():
        absent = absent.reshape(absent.shape + (1,) * (found.ndim - absent.ndim))
        np.copyto(found, np.nan if found.dtype.kind == "f" else 0, where=absent)
    return found


@dataclass
class FitDomain:
    """What a fitted model knows of its past forecasts, but for their values.

    Each point along the `separate` dimensions has its own fit. The fits are numbered in C order
    over those dimensions. The fields from `dims` to `support` are stored by these names.
    """

    file_format: FileFormat
    """The model's family, whose words the messages use."""
    dims: tuple[Hashable, ...]
    """All the point dimensions of the past forecasts."""
    cases: tuple[Hashable, ...]
    pool: tuple[Hashable, ...]
    frame: Frame
    """The sizes and labels of all but the cases."""
    labelled: bool
    kind: str
    units: str | None = None
    groups: list | None = None
    classes: list | None = None
    bands: int | None = None
    period: str | None = None
    variable: str | None = None
    observed: str | None = None
    """The name of the observations, if it was not the forecast's."""
    members: int | None = None
    """The number of samples, or of a mixture's terms."""
    columns: list[str] | None = None
    """The labels of the fits, where they came from a pandas table."""
    quantity: dict[str, str | float] | None = None
    """The attributes that say what was forecast, such as its standard name or its level."""
    times: dict[str, str] | None = None
    """Whether a plain `time` of the groups, and of each feature, was the "start" or "valid"."""
    levels: list[float] | None = None
    """Those of `Quantiles`."""
    fair: float | None = None
    """How an ensemble was taken. Files that lack it took every ensemble as draws by default."""
    hours: dict[str, list[int]] | None = None
    """The hours of the day of the cases' "init" times, or else of their "valid" ones. None if no
    hour recurs, since so short a record shows no schedule."""
    counts_members: bool = False
    """Whether the fit noted the gaps in its ensembles. Files that lack this may have had any, so
    no point is held to a size."""
    support: Support = Support()  # noqa: RUF009 - a tuple
    usual_members: Array | None = field(default=None, repr=False, compare=False)
    """Each fit's and group's fewest and most members: see members.py. None if the past ensembles
    were complete as a rule."""
    located: Located = field(default_factory=dict, repr=False, compare=False)
    """For a batch of a forecast that was matched as a whole."""

    @classmethod
    def of(cls, points: Points, dim: object, pool: object, file_format: FileFormat) -> FitDomain:
        """For a new fit, from the user's `dim` and `pool`."""
        cases, pool = points.named(dim, "dim"), points.named(pool, "pool")
        if not cases:
            raise ValueError("dim must name the dimension that holds the past cases")
        if both := set(cases) & set(pool):
            raise ValueError(f"{both.pop()!r} is in both dim and pool; leave it out of pool")
        if 0 in points.shape:
            raise ValueError(
                f"there is nothing to {file_format.verb} on in {describe_sizes(points.sizes)}"
            )
        frame = Frame.of(points.frame, cases)
        domain = cls(file_format, points.dims, cases, pool, frame, points.labelled, points.kind)
        domain.classes = points.classes if points.has_classes else None
        domain.bands = points.terms if issubclass(points.view_type, BandView) else None
        domain.members = points.terms if points.last is not None and points.offers("cdf") else None
        domain.counts_members = True
        domain.levels = sorted(points.setting("levels") or ()) or None
        domain.fair = None if (fair := points.setting("fair")) is None else float(fair)
        own = [axis for axis in points.pandas if (len(axis),) == domain.shape]
        domain.columns = list(map(str, own[-1])) if own else None
        if points.quantity is not None:
            domain._keep_labels(points.frame, points.quantity)
        if (observed := name_of(points.obs_array)) != domain.variable:
            domain.observed = observed
        return domain

    def _keep_labels(self, labels: Frame, quantity: xr.DataArray) -> None:
        """Note what the labels of the past forecasts say of where, when and what they were."""
        refuse_repeats(labels, self.cases)
        self.frame = frame = without_cases(labels, self.cases)
        # Stations may state their positions with each case. A grid, or cases from all over, do not.
        positions = last_positions(labels, self.cases)
        is_grid = not positions.keys().isdisjoint(self.dims)
        if not is_grid and any(each.ndim and each.notnull().any() for each in positions.values()):
            frame.coords.update(positions)
        for name, coord in list(frame.coords.items()):
            if _is_incidental(name, coord):
                frame.discard(name)
            elif name not in frame.indexes:
                frame.coords[name] = coord.compute().copy()
        self.variable, self.units = name_of(quantity), units_of(quantity)
        self.quantity = Description.of(quantity, "").compared_attributes() or None
        self.period = period_of(labels, self.cases)
        if (dates := case_dates(labels)) is not None:
            hours = _hours_of_day(dates)
            if len(hours) < len(np.unique(dates.values)):
                self.hours = {_kind_of_time(labels): hours}

    @property
    def noun(self) -> str:
        return self.file_format.noun

    @property
    def bounds(self) -> Bounds | None:
        """The variable's own bounds, if the model looked for them and found any."""
        return (self.support.lower, self.support.upper) if self.support.source else None

    def screen(self, threads: int | None) -> Screen:
        """For new forecasts and observations."""
        quantity = quantity_of({"units": self.units, **(self.quantity or {})})
        return Screen(self.support, quantity.markers, threads)

    @property
    def separate(self) -> tuple[Hashable, ...]:
        """The dimensions along which each point has its own fit."""
        return tuple(dim for dim in self.dims if dim not in self.cases + self.pool)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.frame.sizes[dim] for dim in self.separate)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def pooled(self) -> int:
        """The number of points in one fit."""
        return math.prod(self.frame.sizes[dim] for dim in self.pool)

    @property
    def group_count(self) -> int:
        """The length of the state's axis of groups, which is 1 if there are none."""
        return len(self.groups or [None])

    def rows_of(self, cases: Array) -> Array:
        """The numbers of the rows that belong to these cases, in any one fit."""
        return (cases[:, None] * self.pooled + np.arange(self.pooled)).ravel()

    def describe(self) -> str:
        """One line on what was fitted, for a repr."""
        units = f" [{self.units}]" if self.units else ""
        words = [" of ".join(filter(None, [self.kind, self.variable])) + units]
        words.append(self.support.describe() if self.bounds else "")
        words.append((self.period or "").replace("T00:00:00", "").replace("/", " to "))
        for dims, verb in ((self.separate, "at each of"), (self.pool, "pooled over")):
            if dims:
                words.append(f"{verb} {describe_sizes({d: self.frame.sizes[d] for d in dims})}")
        words.append(f"in {len(self.groups)} groups" if self.groups else "")
        return ", ".join(filter(None, words))

    def field(self, values: Array, axes: Mapping[str, Sequence | None]) -> Array | xr.DataArray:
        """A copy of (fits, *axes) values on the separate dimensions, labelled if the forecast was.

        `axes` gives each further axis its name and labels. One whose labels are None must have
        length 1, and is dropped.
        """
        prefix = self.file_format.prefix
        kept = {
            prefix + name if name in self.dims else name: list(labels)
            for name, labels in axes.items()
            if labels is not None
        }
        values = values.reshape((*self.shape, *map(len, kept.values()))).copy()
        if not self.labelled:
            return values[()]
        coords = Frame.of(self.frame, self.pool).coordinates()
        return xr.DataArray(values, coords, (*self.separate, *kept)).assign_coords(kept)

    def check_forecast(self, points: Points) -> None:
        """Refuse a forecast of another type than the fit's, and do `check_points`.

        An ensemble whose `fair` was not stated is from now on taken as the fit took it.
        """
        noun, verb = self.noun, self.file_format.verb
        if points.kind != self.kind:
            raise ValueError(
                f"the {noun} is for forecasts of type {self.kind}, not {points.kind}; pass the "
                f"same kind of forecast, or {verb} again"
            )
        if self.bands not in (None, points.terms):
            raise ValueError(
                f"the {noun} is for {self.bands} band(s), not {points.terms}; pass as many, or "
                f"{verb} again"
            )
        own, new = self.levels, sorted(points.setting("levels") or ())
        if own and new and (len(own) != len(new) or not np.allclose(own, new, rtol=0, atol=1e-4)):
            raise ValueError(
                f"the {noun} is for quantiles at the levels {own}, not {new}; select those levels, "
                f"or {verb} again"
            )
        points.default_fair(1.0 if self.fair is None else self.fair)
        self.check_points(points)
        if FIT_NUMBERS not in self.located:  # A batch has been checked with its whole forecast.
            self._check_cases(points)

    def _check_cases(self, points: Points) -> None:
        """Refuse a forecast whose errors need not be like the fit's, unless the user allows it."""
        attrs = getattr(points.quantity, "attrs", {})
        found, size = {}, self.members
        if size and (unusual := self._unusual_size(points, size)):
            found["members"] = f"{size} member(s), and this forecast has {unusual}"
        # Readers name GRIB parameters differently. `check_quantity` has compared the parameters.
        is_identified = "GRIB_shortName" in attrs and "GRIB_shortName" in (self.quantity or ())
        name = name_of(points.quantity)
        if self.variable and name and _spelt(name) != _spelt(self.variable) and not is_identified:
            found["name"] = f"the variable {self.variable!r}, and this one is {name!r}"
        hours = self.hours and self.hours.get(kind := _kind_of_time(points.frame))
        if hours and (dates := case_dates(points.frame)) is not None:
            # An hour's leeway allows for summer time, and for reports that come a little off time.
            near = {(hour + step) % 24 for hour in hours for step in (-1, 0, 1)}
            if new := sorted({*_hours_of_day(dates)} - near):
                own, given = (", ".join(f"{h:02}:00" for h in each) for each in (hours, new))
                found["hour"] = f"{kind} times at {own}, and this forecast has them at {given}"
        if found and (refused := [found[key] for key in found if key not in _allowed(points)]):
            cure = self._cure(points, ",".join(found))
            if not points.labelled and size and points.terms > size:
                cure += f", or select {size} members"
            raise ValueError(f"the {self.noun} is for {', and for '.join(refused)}; {cure}")

    def _unusual_size(self, points: Points, size: int) -> int | None:
        """The forecast's number of members, if that is too small or too large at every point."""
        usual, terms, count = self.usual_members, points.terms, points.member_count()
        # Past ensembles that had gaps may serve a smaller one too.
        fewest = size if usual is None or terms == size else np.nanmin(usual)
        if not is_unusual(terms, fewest, size):
            return None
        if terms < size or count is None or "members" in _allowed(points):
            return terms
        # The surplus may be padding, which only the values can tell.
        sizes = box_results(points.job(count.smallest, points.arrays), points.resources)
        smallest = min((each for _, each in sizes), default=math.inf)
        return int(min(smallest, terms)) if is_unusual(smallest, 0, size) else None

    def _cure(self, points: Points, keys: str) -> str:
        """For a forecast that differs from the past ones in these keys of `MAY_DIFFER`."""
        python = f"assign_attrs({MAY_DIFFER}={keys!r}) on its DataArray"
        allow = advice(python, f"--assume {MAY_DIFFER}={keys}")
        alike = f" or, if their errors are alike, say so with {allow}" if points.labelled else ""
        return f"{self.file_format.verb} separately on forecasts like this one{alike}"

    def checking_members(self, points: Points, work: PointWork) -> PointWork:
        """`work`, which predicts a block, with the rule on members applied at each point."""
        count, usual = points.member_count(), self.usual_members
        if count is None or (points.is_complete and usual is None):
            return work
        size = self.members or self.bands
        if not self.counts_members or size is None or "members" in _allowed(points):
            return work
        cure = self._cure(points, "members")
        return functools.partial(count.checked, work, size if usual is None else usual, cure)

    def check_points(self, points: Points) -> None:
        """Refuse values of another quantity than the fit's. Plain axes get the fit's names."""
        points.time_meanings, points.follows_fit = dict(self.times or {}), True
        if self.classes is not None and set(self.classes) != set(points.classes):
            raise ValueError(
                f"the {self.noun} is for the classes {self.classes}, not {points.classes}"
            )
        self.check_quantity(points.quantity, "the forecast")
        if points.labelled != self.labelled and self.separate:
            was = "labelled" if self.labelled else "unlabelled"
            raise ValueError(
                f"the {self.noun} was fitted on {was} arrays, so its points can only be matched "
                f"to {was} ones"
            )
        if not points.labelled:
            self._name_axes(points)
            self._check_columns(points)

    def check_quantity(self, field: xr.DataArray | None, name: str) -> None:
        """Refuse another quantity than the fit's, by the table of differences."""
        if field is not None:
            attrs: dict[Hashable, object] = {"units": self.units}
            attrs.update(self.quantity or {})
            fitted = Description(f"the {self.noun}", attrs, self.frame)
            compare(fitted, Description.of(field, name), "saved")

    def _check_columns(self, points: Points) -> None:
        if self.columns is not None:
            given = tuple(pd.Index(list(map(str, axis))) for axis in points.pandas)
            try:
                joint_labels((pd.Index(self.columns),), given, self.noun)
            except ValueError:
                raise ValueError(
                    f"pandas inputs are paired by position, and the {self.noun} has its points in "
                    f"another order: {self.columns[:20]}; use .reindex to put them in that order"
                ) from None

    def _name_axes(self, points: Points) -> None:
        options = [self.dims, tuple(self.frame.sizes), self.separate]
        dims = next((dims for dims in options if len(dims) == len(points.shape)), None)
        if dims is None and not self.separate:
            return
        if dims is not None:
            points.rename(dims)
        if dims is None or tuple(points.sizes[dim] for dim in self.separate) != self.shape:
            wanted = [
                str(self.frame.sizes[dim]) if dim in self.separate else "any" for dim in self.dims
            ]
            raise ValueError(
                f"the forecast's points have shape {points.shape}, but the {self.noun} is for "
                f"({', '.join(wanted)}), or for one case of that"
            )

    def locate(self, points: Points, *, pooled: bool = False, quiet: bool = False) -> Array:
        """The number of each point's fit, on the axes of `points`.

        If `pooled`, it is that number × `self.pooled` + the point's place in the pool. A station
        that had no cases gets `NOT_FITTED`, with a warning unless `quiet`. Any other point, level
        or time window that was not fitted is a ValueError.
        """
        if (key := POOL_PLACES if pooled else FIT_NUMBERS) in self.located:
            return points.laid_out(self.located[key])
        dims = self.separate + self.pool if pooled else self.separate
        sizes = {dim: self.frame.sizes[dim] for dim in dims}
        numbers = np.arange(math.prod(sizes.values()))
        if not points.labelled and not pooled:  # `_name_axes` has matched plain axes already.
            return numbers.reshape([sizes.get(dim, 1) for dim in points.dims])
        frame = without_cases(self.frame, () if pooled else self.pool)
        names = f"the {self.noun}", "the forecast"
        matcher = Matcher(frame, Frame.of(points.frame), FITTED, names)
        matcher.run()
        for note in () if quiet else matcher.notes:
            messages.warn(note)
        found = matcher.apply(xr.Variable(dims, numbers.reshape(list(sizes.values())))).take()
        found = found.fillna(NOT_FITTED).astype(np.intp) if found.dtype.kind == "f" else found
        extra = {dim: size for dim, size in found.sizes.items() if dim not in points.sizes}
        if any(size > 1 for size in extra.values()):
            raise ValueError(
                f"the {self.noun} differs along {describe_sizes(extra)}, but the forecast, on "
                f"{describe_sizes(points.sizes)}, does not say where it lies; "
                "keep those coordinates"
            )
        if points.labelled and self.labelled:
            self._check_others(points, found.dims)
        return points.laid_out(found.squeeze(list(extra)))

    def _check_others(self, points: Points, matched: Sequence[Hashable]) -> None:
        """A new dimension may only stand in for a case or pool dimension under another name."""
        shared = self.cases + self.pool
        absent = [dim for dim in shared if dim not in points.sizes]
        roles = {None, "time", "start", *(role(dim, self.frame.coords.get(dim)) for dim in absent)}
        new = {d: n for d, n in points.sizes.items() if n > 1 and d not in (*shared, *matched)}
        if len(new) > len(absent) or any(
            role(d, points.frame.coords.get(d)) not in roles for d in new
        ):
            raise ValueError(
                f"the forecast has the dimension(s) {describe_sizes(new)}, which the {self.noun} "
                f"lacked among {list(self.dims)}; select along them, or "
                f"{self.file_format.verb} with them"
            )


def _allowed(points: Points) -> list[str]:
    """The words of a forecast's `MAY_DIFFER`."""
    return re.findall(r"\w+", str(getattr(points.quantity, "attrs", {}).get(MAY_DIFFER, "")))


def _spelt(name: str) -> str:
    """A variable's name in one spelling. GRIB puts a height first (2t, 10u), and NetCDF, whose
    names start with a letter, puts it last (t2m, T_2M, u10)."""
    plain = re.sub(r"(?<!\d)_|(?<=\d)m$", "", name.casefold())
    return re.sub(r"^(\d+)(\D+)$", r"\2\1", plain)


def _hours_of_day(dates: xr.Variable) -> list[int]:
    return sorted(set((dates.values[dates.values >= 0] // _HOUR_KEY % 24).tolist()))


def _kind_of_time(frame: Frame) -> str:
    """What its `case_dates` are."""
    return "valid" if time_names(frame).start is None else "init"


def _is_incidental(name: Hashable, coord: xr.Variable) -> bool:
    """Whether a coordinate tells where past forecasts came from, and not what or where they are."""
    unknown = role(name, coord) is None and not is_grid_mapping(coord) and not is_grib_level(coord)
    return coord.ndim == 0 and (unknown or role(name, coord) in ("time", "start", "member"))


def name_of(array: object) -> str | None:
    """The name that the user gave to a DataArray or a Series."""
    name = array.name if isinstance(array, xr.DataArray | pd.Series) else None
    return name if isinstance(name, str) and not _NO_NAME.fullmatch(name) else None
