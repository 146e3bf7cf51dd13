"""Fields on another latitude-longitude grid."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._engine.threads import run_ranges
from fastuq._labels.areas import cell_edges, stated_bounds
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.gather import renamed
from fastuq._labels.preparing.grid_search import Terms, interpolation, overlaps
from fastuq._labels.preparing.sites import grid_of, in_place_of_grid
from fastuq._labels.unread import (
    SLAB_BYTES,
    Wanted,
    as_indexers,
    by_slabs,
    computed,
    float_dtype,
    is_unread,
    stored_chunks,
)
from fastuq._labels.windows import Fields
from fastuq._labels.wording import at_sites_advice


def regridded(
    data: Fields, like: xr.DataArray | xr.Dataset, method: Literal["mean", "bilinear"] = "mean"
) -> Fields:
    """Fields on the latitude-longitude grid of `like`, ready to be paired with it.

    Either grid may be regional or uneven, run north or south, and count longitudes from anywhere.
    Cells meet halfway between their centres, unless a Dataset holds their CF bounds. Lazy data
    stays lazy. Regrid members or values: a mean of quantiles is not the quantile of the mean.

    Args:
        data: A DataArray or Dataset with an axis of latitudes and one of longitudes.
        like: Any DataArray or Dataset with two such axes. Its values are not read.
        method: "mean" gives the mean over each cell of `like`, weighted by area on the sphere. It
            suits a coarser grid. A cell is NaN if over half of its area is missing or lies outside
            the data. "bilinear" interpolates to the centres of the cells, as `at_sites` does, and
            gives NaN beside a missing value and outside the data.

    Returns:
        The data with the latitudes and longitudes of `like`, under its names for them. Other
        coordinates along the old grid are dropped. float32 stays so, and all else becomes float64.

    Raises:
        ValueError: A grid is projected, rotated or a list of points; the grids do not overlap; or
            the values are directions.
    """
    if method not in ("mean", "bilinear"):
        raise ValueError(f"method must be 'mean' or 'bilinear', not {method!r}")
    old: list[_Axis] = _axes(data, "the data")
    new: list[_Axis] = _axes(like, "the grid to regrid to")
    if method == "mean":
        rows, columns = (overlaps(a.edges, b.edges, a.kind) for a, b in zip(old, new, strict=True))
        # Rounding the coordinates to float32 must not decide about a cell that is half covered.
        least = 0.5 - sum(2e-7 * abs(axis.edges).max() / np.diff(axis.edges).max() for axis in new)
    else:
        least = 1 - 1e-12
        rows, columns = interpolation(*(axis.centres for axis in (*old, *new)))
    for terms, ours, theirs in zip((rows, columns), old, new, strict=True):
        if not (terms.weights.sum(axis=0) >= least).any():
            raise ValueError(
                f"the grids do not overlap enough to give any value: the data has {ours}, and the "
                f"grid to regrid to {theirs}"
            )
    weights = _Weights(rows, columns, least)
    dims = {ours.dim: theirs.dim for ours, theirs in zip(old, new, strict=True)}
    coords: dict[Hashable, xr.Variable] = {}
    for axis in new:
        coords |= axis.coordinates(like[axis.name].variable, isinstance(data, xr.Dataset))
    grid = Frame.of(xr.Dataset(coords=coords))
    return in_place_of_grid(data, list(dims), grid, partial(weights.apply, dims=dims), method)


def is_finer(data: xr.DataArray | xr.Dataset, other: xr.DataArray | xr.Dataset) -> bool:
    """Whether the usual cell of a forecast's grid is smaller than that of the observations'."""
    ours, theirs = (
        math.prod(float(np.median(np.diff(axis.edges))) for axis in _axes(side, subject))
        for side, subject in ((data, "the forecast"), (other, "the observed field"))
    )
    return ours < 0.999 * theirs


def coarsest_grid(datasets: Iterable[xr.Dataset]) -> xr.Dataset:
    """The axes and cell bounds of the coarsest grid, or of the first among equals.

    Saved models keep it as JSON, so it has none of its file's attributes.
    """
    chosen, *others = datasets
    for other in others:
        chosen = other if is_finer(chosen, other) else chosen
    coords: dict[Hashable, xr.Variable] = {}
    for axis, units in zip(_axes(chosen, "the forecast"), ("north", "east"), strict=True):
        attrs = {"standard_name": axis.kind, "units": f"degrees_{units}"}
        coords |= axis.coordinates(xr.Variable([axis.dim], axis.degrees, attrs), with_bounds=True)
    return xr.Dataset(coords=coords)


class _Axis(NamedTuple):
    """The latitudes or the longitudes of a grid, in degrees."""

    kind: str
    name: Hashable
    dim: Hashable
    degrees: Array
    bounds: Array | None

    @property
    def centres(self) -> Array:
        return self.degrees.astype(np.float64)

    def coordinates(self, labels: xr.Variable, with_bounds: bool) -> dict[Hashable, xr.Variable]:
        """A copy of `labels` under the axis's name and, if it has any, its cell bounds."""
        attrs = {key: value for key, value in labels.attrs.items() if key != "bounds"}
        coords = {self.name: xr.Variable(labels.dims, labels.values, attrs)}
        if with_bounds and self.bounds is not None:
            name = coords[self.name].encoding["bounds"] = f"{self.name}_bounds"
            coords[name] = xr.Variable((self.dim, "cell_edge"), self.bounds)
        return coords

    @property
    def edges(self) -> Array:
        if self.bounds is None and np.unique(self.centres).size < 2:
            raise ValueError(
                f"the single {self.kind} in {self.name!r} has no cell bounds, so the size of its "
                "cells is unknown; regrid before selecting it, or use the method 'bilinear'"
            )
        return cell_edges(self.kind, self.centres, self.bounds)

    def __str__(self) -> str:
        return f"{self.kind}s from {self.centres[0]:g} to {self.centres[-1]:g}"


def _axes(data: xr.DataArray | xr.Dataset, subject: str) -> list[_Axis]:
    grid = grid_of(data, subject)
    sizes = {dim: size for coord in grid.values() for dim, size in coord.sizes.items()}
    if len(sizes) != 2 or any(coord.ndim != 1 for coord in grid.values()):
        raise ValueError(
            f"regridding needs one axis of latitudes and one of longitudes, but {subject} has both "
            f"on {describe_sizes(sizes)}, as stations and projected or reduced grids do; "
            + at_sites_advice()
        )
    axes = []
    for kind, (name, coord) in zip(("latitude", "longitude"), grid.items(), strict=True):
        if np.isnan(coord.values).any():
            raise ValueError(f"{subject} has missing values in its axis {name!r}")
        bounds = stated_bounds(name, coord, data if isinstance(data, xr.Dataset) else None)
        axes.append(_Axis(kind, name, coord.dims[0], coord.values, bounds))
    return axes


class _Weights(NamedTuple):
    """How each row and each column of the new grid is made from those of the old."""

    rows: Terms
    columns: Terms
    least: float

    def apply(self, field: xr.Variable, dims: dict[Hashable, Hashable]) -> xr.Variable:
        """The result, as lazy as `field`. `dims` maps the old grid's two dimensions to the new."""
        if is_unread(field):
            return self._unread(field, dims)
        values = field.transpose(..., *dims).data
        if field.chunks is None:
            means = self.means(values)
        else:
            if values.numblocks[-2:] != (1, 1):
                values = values.rechunk(("auto",) * (values.ndim - 2) + (-1, -1))
            empty = self.means(np.empty((0, *values.shape[-2:]), values.dtype))
            chunks = (*values.chunks[:-2], *empty.shape[1:])
            means = values.map_blocks(self.means, chunks=chunks, meta=empty)
        others = [dim for dim in field.dims if dim not in dims]
        order = (dims.get(dim, dim) for dim in field.dims)
        return xr.Variable((*others, *dims.values()), means).transpose(*order)

    def means(self, values: Array) -> Array:
        """Regrid an array whose last two axes are the old grid's."""
        from fastuq._engine.grid_means import grid_means

        dtype = float_dtype(values.dtype)
        fields = values.reshape(-1, *values.shape[-2:])
        shape = (self.rows.weights.shape[1], self.columns.weights.shape[1])
        out = np.empty((len(fields), *shape), dtype)

        def work(start: int, stop: int) -> None:
            part = np.ascontiguousarray(fields[start:stop], dtype)
            grid_means(part, self.rows[:], self.columns[:], self.least, out[start:stop])

        run_ranges(work, len(fields), item_ns=math.prod(fields.shape[1:]) + math.prod(shape))
        return out.reshape(*values.shape[:-2], *shape)

    def _unread(self, source: xr.Variable, dims: dict[Hashable, Hashable]) -> xr.Variable:
        """The result for a field in a file, with the costs from which the commands plan."""
        field, dtype = renamed(source, dims), float_dtype(source.dtype)
        sizes, stored = dict(field.sizes), stored_chunks(source)
        # What the file decodes at once, in values of the result, and what is read for one of those.
        chunks = {dims.get(dim, dim): stored.get(dim, 1) for dim in source.dims}
        value_bytes = dtype.itemsize * field.encoding.get("overread", 1)
        for dim, terms in zip(dims.values(), (self.rows, self.columns), strict=True):
            sizes[dim], used = terms.weights.shape[1], np.unique(terms.positions).size
            chunks[dim] = min(math.ceil(chunks[dim] * sizes[dim] / used), sizes[dim])
            value_bytes *= used / max(terms.weights.any(axis=0).sum(), 1)
        slab = max(min(SLAB_BYTES, field.nbytes), int(math.prod(chunks.values()) * value_bytes))
        costs = {
            "preferred_chunks": chunks if stored else {},
            "chunk_bytes": max(slab, field.encoding.get("chunk_bytes", 0)),
        }
        compute = partial(self._slab, field, tuple(dims.values()))
        read = partial(by_slabs, compute, dtype=dtype, chunks=chunks, value_bytes=value_bytes)
        return computed(read, sizes, dtype, costs)

    def _slab(self, field: xr.Variable, grid: tuple[Hashable, ...], wanted: Wanted) -> Array:
        """Read the block of the old grid that a part of the new one needs, and regrid that."""
        block, cut = dict(wanted), []
        for dim, terms in zip(grid, (self.rows, self.columns), strict=True):
            at, shares = (table.take(wanted[dim], axis=1) for table in terms)
            block[dim] = np.arange(at.min(), at.max() + 1)
            cut.append(Terms(at - at.min(), shares))
        axes = field.get_axis_num(grid)
        values = np.moveaxis(field.isel(as_indexers(block)).values, axes, (-2, -1))
        return np.moveaxis(_Weights(cut[0], cut[1], self.least).means(values), (-2, -1), axes)
