"""Overlapping regions, split into atoms: the sets of points that lie in exactly the same regions.

Each point is summed once, into its atom, and a region's sum is that of its few atoms. So many
regions cost little more than one.
"""

from __future__ import annotations

import datetime
import functools
import operator
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.arrays import Array
from fastuq._base.messages import advice, warn
from fastuq._io.reading.subset import matching_labels
from fastuq._labels.aliases import resolve_name
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._verify.lookup import Lookup

REGION = "region"
Selection = Mapping[str, object]
"""For each coordinate: a label, a slice of labels with both ends, or a list of those."""
Regions = Mapping[str, Selection | xr.DataArray | ArrayLike | None] | xr.DataArray | xr.Dataset


class RegionAtoms(NamedTuple):
    """The atom of each point, and the atoms of each region."""

    of_point: xr.Variable
    """On the dimensions along which some region varies."""
    size: int
    """The number of atoms."""
    of_regions: Array
    """The atoms of the first region, then those of the second, and so on."""
    firsts: Array
    """Where each region's atoms begin among those."""
    definitions: dict[str, str]
    """For each region's name, a text that is equal for equal regions. Merging compares them."""

    def to_regions(self, sums: Array) -> Array:
        """Sums by atom, on the last axis, as sums by region."""
        with np.errstate(invalid="ignore"):
            return np.add.reduceat(sums[..., self.of_regions], self.firsts, axis=-1)


def find_atoms(regions: Regions | None, lookup: Lookup, over: Collection[Hashable]) -> RegionAtoms:
    """Lay the regions on the points. Without regions, all points form one atom."""
    if regions is None:
        return RegionAtoms(xr.Variable((), 0), 1, np.zeros(1, int), np.zeros(1, int), {})
    given, frame = _by_name(regions), lookup.frame
    selector, masks = _Selector(frame), []
    for name, region in given.items():
        if region is None or isinstance(region, Mapping):
            masks.append(selector.mask(name, region or {}))
        else:
            masks.append(_given_mask(name, region, lookup))
        _check_mask(name, masks[-1], over)
    sizes = {dim: n for dim, n in frame.sizes.items() if any(dim in mask.dims for mask in masks)}
    flat = [mask.set_dims(sizes).values.ravel() for mask in masks]
    # Masks change at few points, so only the first point of each unchanged run is looked at.
    changes = np.zeros(flat[0].size, bool)
    changes[0] = True
    for mask in flat:
        changes[1:] |= mask[1:] != mask[:-1]
    starts = np.flatnonzero(changes)
    table = np.stack([mask[starts] for mask in flat], axis=1)
    packed = np.packbits(table, axis=1)
    _, firsts, atom = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    index = np.repeat(atom.astype(np.int32), np.diff(starts, append=changes.size))
    in_region, of_regions = np.nonzero(table[firsts].T)
    return RegionAtoms(
        xr.Variable(tuple(sizes), index.reshape(tuple(sizes.values()))),
        firsts.size,
        of_regions,
        np.searchsorted(in_region, np.arange(len(masks))),
        {name: _definition(region) for name, region in given.items()},
    )


def masks_by_name(masks: xr.DataArray) -> dict[str, xr.DataArray]:
    """The masks along the dimension `region`."""
    if REGION not in masks.dims:
        raise ValueError(
            f"the masks have the dimensions {describe_sizes(masks.sizes)}, and none is "
            f"{REGION!r}; for one mask, pass {{name: mask}}"
        )
    names = list(map(str, masks[REGION].values.tolist()))
    if len(set(names)) < len(names):
        raise ValueError(f"two regions have the same name, among {names}")
    return {name: masks.isel({REGION: at}, drop=True) for at, name in enumerate(names)}


def _by_name(regions: Regions) -> Mapping[str, object]:
    if not isinstance(regions, xr.DataArray | Mapping):
        raise TypeError(
            "regions must map names to selections or masks, or be masks along a dimension "
            f"{REGION!r}, not {type(regions).__name__}"
        )
    given = masks_by_name(regions) if isinstance(regions, xr.DataArray) else regions
    if not len(given):
        raise ValueError("regions is empty; leave it out to verify all points together")
    return {str(name): region for name, region in given.items()}


def _given_mask(name: str, region: object, lookup: Lookup) -> xr.Variable:
    if isinstance(region, str):
        raise TypeError(f"the region {name!r} is text; write it as {{'lat': slice(35, 75)}}")
    mask = lookup.values(region, f"the region {name!r}")
    if mask.dtype.kind == "b":
        return mask
    values = mask.values
    if ((values != 0) & (values != 1) & (values == values)).any():
        raise ValueError(
            f"the region {name!r} must be a mask of true and false, or 1 and 0; compare it with a "
            f"limit first. For numbered classes of points, use {advice('by=', '--by FILE')}"
        )
    return xr.Variable(mask.dims, values == 1)


def _check_mask(name: str, mask: xr.Variable, over: Collection[Hashable]) -> None:
    if not mask.values.any():
        raise ValueError(f"the region {name!r} is empty: none of the forecast's points lies in it")
    if mask.dims and not set(mask.dims) & set(over):
        raise ValueError(
            f"the region {name!r} varies along {list(mask.dims)}, which are not averaged; add them "
            f"to {advice('over=', '--over')}, or leave out the regions"
        )


class _Selector:
    """Turns selections into masks. Each coordinate's distinct labels are found only once."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._distinct = functools.cache(self._find_distinct)

    def mask(self, name: str, selection: Selection) -> xr.Variable:
        masks = [self._along(name, key, _items(wanted)) for key, wanted in selection.items()]
        return functools.reduce(operator.and_, masks) if masks else xr.Variable((), True)

    def _along(self, name: str, key: str, items: list[str]) -> xr.Variable:
        if (found := self._distinct(key)) is None:
            raise ValueError(
                f"the region {name!r} selects by {key!r}, but the forecast's coordinates are "
                f"{', '.join(map(str, self._frame.coords)) or 'none'}"
            )
        labels, position = found
        try:
            matches = {item: matching_labels(labels, item) for item in items}
        except ValueError as error:
            raise ValueError(f"the region {name!r}, {key}: {error}") from error
        inside = np.any(list(matches.values()), axis=0)
        if not inside.any():
            known = np.sort(labels.values[labels.notnull().values])
            extent = f", among labels from {known[0]} to {known[-1]}" if known.size else ""
            raise ValueError(
                f"the region {name!r} is empty: no {labels.name} matches {','.join(items)}{extent}"
            )
        # No error, since stations come and go, and each month's run names the same ones.
        if unmet := [item for item, found in matches.items() if not found.any()]:
            warn(f"the region {name!r} goes without {key} {', '.join(unmet)}: no label matches")
        return xr.Variable(position.dims, inside[position.values])

    def _find_distinct(self, key: str) -> tuple[xr.DataArray, xr.Variable] | None:
        """A coordinate's labels, and each point's position among them."""
        own = resolve_name(self._frame, key)
        if (coord := self._frame.coords.get(own)) is None:
            return None
        labels, position = coord.values.ravel(), np.arange(coord.size)
        if labels.dtype.kind in "fiu":
            labels, position = np.unique(labels, return_inverse=True)
        return (
            xr.DataArray(labels, name=own, attrs=coord.attrs),
            xr.Variable(coord.dims, position.reshape(coord.shape)),
        )


def _items(wanted: object) -> list[str]:
    """A selection of labels in the words of --select, which thus decides what it means."""
    if isinstance(wanted, tuple) and len(wanted) == 2:
        raise TypeError(
            f"{wanted} could be a range or two labels; write slice{wanted} or {list(wanted)}"
        )
    if isinstance(wanted, slice):
        if wanted.step is not None:
            raise ValueError(f"a region's slice takes no step: {wanted}")
        return [f"{_text(wanted.start)}:{_text(wanted.stop)}"]
    if np.ndim(wanted):  # type: ignore[arg-type]
        return [item for each in np.asarray(wanted, object).flat for item in _items(each)]
    return [_text(wanted)]


def _text(label: object) -> str:
    if isinstance(label, np.timedelta64 | datetime.timedelta):
        return str(pd.Timedelta(label) / pd.Timedelta(hours=1))
    if isinstance(label, datetime.datetime):
        return label.isoformat(timespec="seconds")
    if isinstance(label, np.datetime64):
        return str(label)[:19]
    return "" if label is None else str(label)


def _definition(region: object) -> str:
    if region is None or isinstance(region, Mapping):
        pairs = (region or {}).items()
        return ",".join(f"{key}={','.join(_items(wanted))}" for key, wanted in pairs)
    return "mask"
