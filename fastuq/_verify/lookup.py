"""Put the user's masks, group labels, weights and thresholds on the verified points."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from fastuq._labels.align import plan
from fastuq._labels.frame import Frame, Labelled, describe_sizes
from fastuq._labels.gather import Gather
from fastuq._labels.matcher import LOOKUP, PREDICTOR, Planner, Policy
from fastuq._labels.roles import TIME_ROLES, role
from fastuq._labels.times import time_names

DATE_PARTS = ("year", "season", "quarter", "month", "day", "dayofyear", "dayofweek", "hour")


class Lookup:
    """Matches arrays by label to the points of `frame`, all by one rule for their times."""

    def __init__(self, frame: Frame, obs: xr.DataArray) -> None:
        self.frame, self._obs = frame, obs
        self.fingerprints: dict[str, str] = {}
        """By title, a text that is equal for equal arrays. Merging compares them."""

    def labelled(self, value: object, title: str) -> xr.DataArray:
        """`value` as a DataArray. A plain array takes the last dimensions of a bare frame."""
        if isinstance(value, xr.DataArray):
            # A fixed field, such as a land mask, often comes with the time at which it was written.
            stamps = [
                name
                for name, coord in value.coords.items()
                if coord.size == 1 and role(name, coord) in TIME_ROLES
            ]
            return value.squeeze([dim for dim in value.dims if dim in stamps]).drop_vars(stamps)
        values, sizes = np.asarray(value), self.frame.sizes
        dims = list(sizes)[len(sizes) - values.ndim :]
        if values.ndim and self.frame.coords and values.shape != tuple(sizes.values()):
            raise ValueError(
                f"{title} has shape {values.shape} and no labels, so it cannot be matched to "
                f"{describe_sizes(sizes)}; pass a DataArray"
            )
        if len(dims) != values.ndim:
            raise ValueError(f"{title} has more axes than the points {describe_sizes(sizes)}")
        array = xr.DataArray(values, dims=dims)
        return array.squeeze([dim for dim in dims if array.sizes[dim] == 1])

    def gather(self, field: xr.DataArray, title: str) -> Gather:
        """How to take a `labelled` field at the points. Only one that is fixed in time is read."""
        for part in DATE_PARTS:
            if field.sizes.get(part, 1) > 1 and part not in {*self.frame.sizes, *self.frame.coords}:
                raise ValueError(
                    f"{title} varies by {part}, and needs dates; give it those of the "
                    f"observations, as xarray's field.sel({part}=obs.time.dt.{part}) does"
                )
        self.fingerprints[title] = _fingerprint(field)
        names, policy = time_names(self.frame), PREDICTOR
        renames: dict[Hashable, Hashable] = {}
        if names.lead in field.coords:
            policy = LOOKUP
        elif (own := self._dim_of_starts(field, title)) is not None:
            policy, renames = LOOKUP, {own: names.start}
        field = field.rename(renames)
        return plan_within(field, self.frame, policy, (title, "the forecast")).apply(field.variable)

    def values(self, value: object, title: str) -> xr.Variable:
        """`value` in memory, on the dimensions of the points along which it varies."""
        found = self.gather(self.labelled(value, title).compute(), title).take()
        return xr.Variable(found.dims, found.values)

    def _dim_of_starts(self, field: xr.DataArray, title: str) -> Hashable | None:
        """The field's dimension of dates if they are starts, and None if they are valid times.

        A plain `time` can be either. It is a start if the forecast has the same labels, and a valid
        time if the observations have.
        """
        names, own = time_names(self.frame), time_names(field)
        clock = own.start if own.valid is None else own.valid
        has_leads = names.lead is not None and names.start in self.frame.sizes
        if not has_leads or clock not in field.dims or str(clock).startswith("valid"):
            return None
        if role(clock, field[clock].variable) == "start":
            return clock

        def is_among(coords: Mapping[Hashable, xr.Variable], name: Hashable) -> bool:
            return name in coords and np.array_equal(coords[name].values, field[clock].values)

        is_start = is_among(self.frame.coords, names.start)
        observed = time_names(self._obs, observed=True).valid
        if is_start == is_among(self._obs.coords.variables, observed):
            raise ValueError(
                f"{title} varies along {clock!r}, which could be the start or the valid time; "
                "rename that dimension to init_time or to valid_time"
            )
        return clock if is_start else None


def plan_within(
    data: Labelled,
    frame: Frame,
    policy: Policy,
    names: tuple[str, str],
    own: Mapping[Hashable, Hashable] | None = None,
) -> Planner:
    """Match `data` to `frame`, to which it may add no dimension."""
    matched = plan(data, Frame.of(frame), policy, names, own=own)
    if matched.added:
        raise ValueError(
            f"{names[0]} has the dimension(s) {matched.added}, which {names[1]} lacks among "
            f"{describe_sizes(frame.sizes)}"
        )
    return matched


def _fingerprint(field: xr.DataArray) -> str:
    """A digest of the values and their labels, unless each month's run may have its own."""
    names = time_names(field)
    if any(field[name].ndim for name in (names.start, names.valid) if name is not None):
        return "values that vary in time"
    field = field.transpose(*sorted(field.dims, key=str))
    digest = hashlib.sha256()
    for values in (field.values, *(field[dim].values for dim in field.dims)):
        if values.dtype.kind in "fiub":
            # A NaN has many bit patterns. fmin turns each into infinity.
            digest.update(np.fmin(values, np.inf, dtype=np.float32, order="C").data)
        else:
            digest.update("\0".join(map(str, values.flat)).encode())
    return f"values {digest.hexdigest()[:16]}"
