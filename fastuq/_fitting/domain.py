"""Which points were calibrated, on what kind of forecast, and how a new forecast finds them."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._arguments import joint_labels
from fastuq._core import report
from fastuq._core.arrays import Array
from fastuq._fitting.points import Points
from fastuq._labels.align import align_like
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.roles import member_dims, role
from fastuq._labels.times import date_keys, holds_dates
from fastuq._labels.units import check_units, units_of

_NAMES = ("the calibration", "the forecast")
_AS_ENSEMBLE = {"array": "Samples(forecast)", "Band": "Band(lower, upper, dim), or --band-dim"}
# What xarray calls an array that has no name: by its dask token, or by a stand-in from a file.
_NO_NAME = re.compile(r".*-[0-9a-f]{32}|__xarray_dataarray_variable__")


@dataclass
class FitDomain:
    """Calibrations are numbered in C order over the `own` dimensions."""

    dims: tuple[Hashable, ...]
    """All the point dimensions of the calibration set."""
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
    members: int | None = None
    """The number of samples, or of a mixture's terms."""
    columns: list[str] | None = None
    """The labels of the calibrations, where they came from a pandas table."""
    _numbers: dict = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, grid: Points, dim: Any, pool: Any, groups: list | None) -> FitDomain:
        cases, pool = grid.named(dim, "dim"), grid.named(pool, "pool")
        if not cases:
            raise ValueError("dim must name the dimension that holds the calibration cases")
        if both := set(cases) & set(pool):
            raise ValueError(f"{both.pop()!r} is in both dim and pool; leave it out of pool")
        if 0 in grid.shape:
            raise ValueError(f"there is nothing to calibrate on in {describe_sizes(grid.sizes)}")
        frame = Frame.of(grid.frame, cases)
        for name, coord in list(frame.coords.items()):
            if coord.ndim == 0 and role(name, coord) in (None, "time", "start", "member"):
                frame.discard(name)
            elif name not in frame.indexes:
                frame.coords[name] = coord.compute().copy()
        layout = cls(grid.dims, cases, pool, frame, grid.labelled, grid.kind, groups=groups)
        layout.units, layout.period = units_of(grid.source), _period(grid.frame, cases)
        layout.classes = grid.classes if grid.kind == "Categorical" else None
        layout.bands = grid.terms if grid.kind == "Band" else None
        layout.variable = name_of(grid.source)
        layout.members = grid.terms if grid.kind in ("Samples", "NormalMixture") else None
        own = [axis for axis in grid.pandas if (len(axis),) == layout.shape]
        layout.columns = list(map(str, own[-1])) if own else None
        members = [d for d in member_dims(frame) if d in layout.own and frame.sizes[d] > 1]
        if members and grid.kind in _AS_ENSEMBLE:
            report.warn(
                f"each member along {members[0]!r} is calibrated alone; for intervals around the "
                f"ensemble, pass {_AS_ENSEMBLE[grid.kind]}"
            )
        return layout

    @property
    def own(self) -> tuple[Hashable, ...]:
        """The dimensions along which each point has its own calibration."""
        return tuple(dim for dim in self.dims if dim not in self.cases + self.pool)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.frame.sizes[dim] for dim in self.own)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def pooled(self) -> int:
        """The number of points in one calibration."""
        return math.prod(self.frame.sizes[dim] for dim in self.pool)

    def field(self, values: Array) -> Any:
        """A copy of (calibrations, groups[, tail]) values for the user."""
        names = [f"conformal_{name}" if name in self.dims else name for name in ("group", "tail")]
        group, tail = names[: self.groups is not None], names[1 : values.ndim - 1]
        values = values.reshape(self.shape + values.shape[2 - len(group) :]).copy()
        if not self.labelled:
            return values[()]
        labels = {names[0]: self.groups, names[1]: ["lower", "upper"]}
        coords = Frame.of(self.frame, self.pool).coordinates()
        result = xr.DataArray(values, coords, (*self.own, *group, *tail))
        return result.assign_coords({dim: labels[dim] for dim in group + tail})

    def check(self, grid: Points, *, issued: bool = False) -> None:
        """Refuse a forecast, or `issued` regions, unlike the calibration's. Name plain axes."""
        if not issued and grid.kind != self.kind:
            raise ValueError(
                f"the calibration is for forecasts of type {self.kind}, not {grid.kind}; pass the "
                "same kind of forecast, or calibrate again"
            )
        if not issued and self.bands not in (None, grid.terms):
            raise ValueError(f"the calibration is for {self.bands} band(s), not {grid.terms}")
        if self.classes is not None and set(self.classes) != set(grid.classes):
            raise ValueError(
                f"the calibration is for the classes {self.classes}, not {grid.classes}"
            )
        check_units(xr.Variable((), 0, {"units": self.units}), grid.source, _NAMES)
        if grid.labelled != self.labelled and self.own:
            was = "labelled" if self.labelled else "unlabelled"
            raise ValueError(
                f"the calibration was fitted on {was} arrays, so its points can only be matched "
                f"to {was} ones"
            )
        if not grid.labelled:
            self._name_axes(grid)
            self._check_columns(grid)
        if not issued:
            self._warn_of_changes(grid)

    def _check_columns(self, grid: Points) -> None:
        if self.columns is not None:
            given = tuple(pd.Index(list(map(str, axis))) for axis in grid.pandas)
            try:
                joint_labels((pd.Index(self.columns),), given, "the calibration")
            except ValueError:
                raise ValueError(
                    "pandas inputs are paired by position, and the calibration has its points in "
                    f"another order: {self.columns[:20]}; use .reindex to put them in that order"
                ) from None

    def _warn_of_changes(self, grid: Points) -> None:
        """These changes may be meant, but the new scores need not be like the calibration's."""
        if self.members not in (None, grid.terms):
            report.warn(
                f"the calibration is for {self.members} member(s), and this forecast has "
                f"{grid.terms}, so coverage may be off; calibrate on ensembles of this size"
            )
        warn_if_renamed(self.variable, grid.source, "variable")

    def in_period(self, dates: Array) -> Array:
        """Which dates lie from the first to the last of the calibration's cases."""
        first, _, last = (self.period or "").partition("/")
        return np.array([first <= _stamp(date) <= last for date in dates], bool)

    def _name_axes(self, grid: Points) -> None:
        options = [self.dims, tuple(self.frame.sizes), self.own]
        dims = next((dims for dims in options if len(dims) == len(grid.shape)), None)
        if dims is None and not self.own:
            return
        if dims is not None:
            grid.rename(dims)
        if dims is None or tuple(grid.sizes[dim] for dim in self.own) != self.shape:
            wanted = [str(self.frame.sizes[dim]) if dim in self.own else "any" for dim in self.dims]
            raise ValueError(
                f"the forecast's points have shape {grid.shape}, but the calibration is for "
                f"({', '.join(wanted)}), or for one case of that"
            )

    def locate(self, grid: Points, *, pooled: bool = False) -> Array:
        """Each point's calibration on the grid's axes or, if `pooled`, its number among all."""
        dims = self.own + self.pool if pooled else self.own
        if dims not in self._numbers:
            shape = [self.frame.sizes[dim] for dim in dims]
            coords = Frame.of(self.frame, [] if pooled else self.pool).coordinates()
            numbers = np.arange(math.prod(shape)).reshape(shape)
            self._numbers[dims] = xr.DataArray(numbers, coords, dims)
        found = align_like(self._numbers[dims], grid.frame, names=_NAMES)
        extra = {dim: size for dim, size in found.sizes.items() if dim not in grid.sizes}
        if any(size > 1 for size in extra.values()):
            raise ValueError(
                f"the calibration differs along {describe_sizes(extra)}, but the forecast, on "
                f"{describe_sizes(grid.sizes)}, does not say where it lies; keep those coordinates"
            )
        if grid.labelled and self.labelled:
            self._check_others(grid, found.dims)
        return grid.laid_out(found.squeeze(list(extra)))

    def _check_others(self, grid: Points, matched: Sequence[Hashable]) -> None:
        """A new dimension may only stand in for a case or pool dimension under another name."""
        shared = self.cases + self.pool
        absent = [dim for dim in shared if dim not in grid.sizes]
        roles = {None, "time", "start", *(role(dim, self.frame.coords.get(dim)) for dim in absent)}
        new = {d: n for d, n in grid.sizes.items() if n > 1 and d not in (*shared, *matched)}
        if len(new) > len(absent) or any(
            role(d, grid.frame.coords.get(d)) not in roles for d in new
        ):
            raise ValueError(
                f"the forecast has the dimension(s) {describe_sizes(new)}, which the calibration "
                f"lacked among {list(self.dims)}; select along them, or calibrate with them"
            )


def _period(frame: Frame, cases: Sequence[Hashable]) -> str | None:
    """The first and the last date of the cases."""
    for coord in (frame.coords[dim] for dim in cases if dim in frame.coords):
        if holds_dates(coord):
            dates = coord.values[np.argsort(date_keys(coord))[[0, -1]]]
            return "/".join(map(_stamp, dates))
    return None


def _stamp(date: Any) -> str:
    return str(date)[:19].replace(" ", "T")


def name_of(array: Any) -> str | None:
    """The name that the user gave to a DataArray or a Series."""
    name = array.name if isinstance(array, xr.DataArray | pd.Series) else None
    return name if isinstance(name, str) and not _NO_NAME.fullmatch(name) else None


def warn_if_renamed(fitted: str | None, array: Any, what: str) -> None:
    if fitted and (name := name_of(array)) not in (None, fitted):
        report.warn(
            f"the calibration is for the {what} {fitted!r}, and this one is {name!r}; calibrate "
            "on it, or rename it if it is the same quantity"
        )
