"""Overlapping regions, split into atoms: the sets of points that lie in exactly the same regions.

Each point is summed once, into its atom, and a region's sum is that of its few atoms. So many
regions cost little more than one.
"""

from __future__ import annotations

import datetime
import difflib
import functools
import operator
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.arrays import Array, Box, part_of
from fastuq._base.messages import advice
from fastuq._io.reading.subset import matching_labels
from fastuq._labels.arguments import resolve_name
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._verify.models import Matched

REGION = "region"
Selection = Mapping[str, object]
"""For each coordinate: a label, a slice of labels with both ends, or a list of those."""
Regions = Mapping[str, Selection | xr.DataArray | ArrayLike | None] | xr.DataArray | xr.Dataset
_Mask = xr.Variable | xr.DataArray
"""On the points already, or still on its own labels."""


# Above this many atoms, a block numbers afresh those that it has, to keep its sums small. A
# batch of more points than any block has does not, since that would copy the atoms.
_FEW_ATOMS, _MOST_BLOCK_POINTS = 2048, 1 << 18
_MOST_SORTED_BYTES = 8 << 20


@dataclass(frozen=True)
class RegionAtoms:
    """The atom of each point, and the regions of each atom."""

    of_point: Array
    """With length 1 on the axes along which no region varies."""
    flags: Array
    """Bytes as (atom, plane), whose bits say in which regions the atom lies."""
    bits: Array
    """For each region, the number of its bit among those."""
    definitions: dict[str, str]
    """For each region's name, a text that is equal for equal regions. Merging compares them."""

    @property
    def size(self) -> int:
        return len(self.flags)

    @property
    def nbytes(self) -> int:
        return self.of_point.nbytes + self.flags.nbytes

    def cut(self, box: Box) -> RegionAtoms:
        """The same for some of the points."""
        of_point = part_of(self.of_point, box)
        if self.size <= _FEW_ATOMS or of_point.size > _MOST_BLOCK_POINTS:
            return replace(self, of_point=of_point)
        present, numbers = np.unique(of_point, return_inverse=True)
        renumbered = numbers.astype(np.int32).reshape(of_point.shape)
        return replace(self, of_point=renumbered, flags=self.flags[present])

    def inside(self, region: int) -> Array:
        """Whether each atom lies in the region of this number."""
        plane, bit = divmod(int(self.bits[region]), 8)
        return self.flags[:, plane] & (1 << bit) > 0

    @functools.cached_property
    def _matrix(self) -> Array:
        return np.unpackbits(self.flags, 1, bitorder="little")[:, self.bits].astype(np.float64)

    def to_regions(self, sums: Array) -> Array:
        """Sums by atom, on the last axis, as sums by region."""
        if not self.definitions:
            return sums
        if np.isfinite(sums).all():
            return (sums.reshape(-1, self.size) @ self._matrix).reshape(*sums.shape[:-1], -1)
        return np.stack([sums.sum(-1, where=inside > 0) for inside in self._matrix.T], axis=-1)


EVERYWHERE = RegionAtoms(np.zeros((), np.int32), np.ones((1, 1), np.uint8), np.zeros(1, int), {})


def find_atoms(
    regions: Regions | None, matched: Matched, over: Collection[Hashable]
) -> RegionAtoms:
    """Lay the regions on the points. Without regions, all points form one atom."""
    if regions is None:
        return EVERYWHERE
    given, planes, bits = _by_name(regions), list[xr.Variable](), list[int]()
    for masks in _batches(given, matched):
        bits += range(8 * len(planes), 8 * len(planes) + len(masks))
        planes.append(_plane(masks, matched, over))
    sizes = {dim: n for dim, n in matched.frame.sizes.items() if any(dim in p.dims for p in planes)}
    flat = [planes.pop(0).set_dims(sizes).values.ravel() for _ in range(len(planes))]
    # Masks change at few points, so only the first point of each unchanged run is looked at.
    changes = np.zeros(flat[0].size, np.bool_)
    changes[0] = True
    for plane in flat:
        changes[1:] |= plane[1:] != plane[:-1]
    starts = np.flatnonzero(changes)
    flags = np.empty((starts.size, len(flat)), np.uint8)
    for column in flags.T:
        column[:] = flat.pop(0)[starts]
    atom: Array = np.arange(starts.size, dtype=np.int32)
    if flags.nbytes <= _MOST_SORTED_BYTES:  # Otherwise each run is an atom of its own.
        distinct, atom = np.unique(flags.view(f"V{flags.shape[1]}").ravel(), return_inverse=True)
        flags = distinct.view(np.uint8).reshape(distinct.size, -1)
    index = np.repeat(atom.astype(np.int32), np.diff(starts, append=changes.size))
    of_point = index.reshape([sizes.get(dim, 1) for dim in matched.frame.sizes])
    definitions = {name: _definition(region) for name, region in given.items()}
    atoms = RegionAtoms(of_point, flags, np.array(bits), definitions)
    for number, name in enumerate(given):
        if not atoms.inside(number).any():
            raise ValueError(f"the region {name!r} is empty: no point of the forecast lies in it")
    return atoms


def _batches(given: Mapping[str, object], matched: Matched) -> Iterator[dict[str, _Mask]]:
    """The masks, read one by one, in batches of at most 8 that have the same labels."""
    selector, batch = _Selector(matched.frame), dict[str, _Mask]()
    for name, region in given.items():
        if region is None or isinstance(region, Mapping):
            mask: _Mask = selector.mask(name, region or {})
        else:
            mask = _given_mask(name, region, matched)
        if batch and not (len(batch) < 8 and _have_same_labels(mask, next(iter(batch.values())))):
            yield batch
            batch = {}
        batch[name] = mask
    yield batch


def _have_same_labels(first: _Mask, second: _Mask) -> bool:
    if (type(first), first.dims, first.shape) != (type(second), second.dims, second.shape):
        return False
    if isinstance(first, xr.Variable) or isinstance(second, xr.Variable):
        return True
    ours, theirs = first.coords.variables, second.coords.variables
    return ours.keys() == theirs.keys() and all(ours[name].equals(theirs[name]) for name in ours)


def _plane(masks: Mapping[str, _Mask], matched: Matched, over: Collection[Hashable]) -> xr.Variable:
    """A batch of masks on the points, as the bits of one byte. They are thus matched only once."""
    first, title = next(iter(masks.values())), f"the region {', '.join(map(repr, masks))}"
    bits = np.zeros(first.shape, np.uint8)
    for bit, mask in enumerate(masks.values()):
        bits |= mask.values.view(np.uint8) * np.uint8(1 << bit)
    plane = first.copy(deep=False, data=bits)
    if isinstance(plane, xr.DataArray):
        plane = matched.values(plane, title)
        if plane.dtype != np.uint8:  # It is NaN at the times that the masks lack.
            plane = plane.fillna(0).astype(np.uint8)
    if plane.dims and not set(plane.dims) & set(over):
        raise ValueError(
            f"{title} varies along {list(plane.dims)}, which are not averaged; add them to "
            f"{advice('over=', '--over')}, or leave out the regions"
        )
    return plane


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


def _given_mask(name: str, region: object, matched: Matched) -> xr.DataArray:
    if isinstance(region, str):
        raise TypeError(f"the region {name!r} is text; write it as {{'lat': slice(35, 75)}}")
    mask = matched.bound.as_field(region, f"the region {name!r}", dated=True)
    if mask.dtype.kind == "b":
        return mask
    values = mask.values
    if ((values != 0) & (values != 1) & (values == values)).any():
        raise ValueError(
            f"the region {name!r} must be a mask of true and false, or 1 and 0; compare it with a "
            f"limit first. For numbered classes of points, use {advice('by=', '--by FILE')}"
        )
    return mask.copy(deep=False, data=values == 1)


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
        if unmet := [item for item, found in matches.items() if not found.any()]:
            raise ValueError(
                f"the region {name!r} names what the forecast lacks: no {labels.name} matches "
                f"{','.join(unmet)}{_nearest(unmet[0], labels)}; correct it, or leave it out"
            )
        inside = np.any(list(matches.values()), axis=0)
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


def _nearest(item: str, labels: xr.DataArray) -> str:
    """Names like the one that was asked for, or else the extent of the labels."""
    known = np.sort(labels.values[labels.notnull().values])
    if known.dtype.kind in "OU" and (like := difflib.get_close_matches(item, map(str, known))):
        return f", though there is {', '.join(like)}"
    return f", among labels from {known[0]} to {known[-1]}" if known.size else ""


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
