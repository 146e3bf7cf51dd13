"""Fields of cases. Plain arrays get numbered dimensions, so one code path serves both kinds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._aggregate.areas import Weights, named_weights
from fastuq._arguments import (
    ArrayInput,
    Dims,
    Labels,
    as_axis,
    as_data,
    as_dim,
    as_dims,
    checked_weights,
    labelled_like,
    pandas_labels,
)
from fastuq._core.arrays import Array
from fastuq._labels.align import align_like
from fastuq._labels.frame import Frame, describe_sizes


class Pooling(TypedDict, total=False):
    """The keyword arguments that the diagnostics share, for their overloads."""

    dim: Dims
    weights: Weights
    threads: int | None


class Cases(NamedTuple):
    """The dimensions of some fields, and whether the user gave labels."""

    frame: Frame
    labelled: bool
    pandas: Labels = ()

    @classmethod
    def numbered(cls, shape: Sequence[int]) -> Cases:
        return cls(Frame({f"axis {axis}": length for axis, length in enumerate(shape)}), False)

    def field(self, values: ArrayLike) -> xr.Variable:
        """An array that has the shape of the cases."""
        return xr.Variable(tuple(self.frame.sizes), values)

    def matched(self, value: ArrayInput, name: str) -> xr.Variable:
        """Another argument, aligned with the cases and broadcast over them."""
        sizes = self.frame.sizes
        if not self.labelled:
            pandas_labels(value, self.pandas, name)
            data = as_data(value, name)
            shape = tuple(sizes.values())
            try:
                values = data.data if isinstance(data, xr.DataArray) else data
                return self.field(np.broadcast_to(values, shape))
            except ValueError:
                raise ValueError(
                    f"{name} has shape {data.shape}, which does not broadcast to {shape}"
                ) from None
        data = align_like(labelled_like(value, sizes, name), self.frame, names=(name, "the cases"))
        if extra := [dim for dim in data.dims if dim not in sizes]:
            raise ValueError(
                f"{name} has the dimension(s) {extra}, which are not among {describe_sizes(sizes)}"
            )
        return data.variable.set_dims(sizes)

    def weights(self, weights: Weights, pooled: Sequence[Hashable]) -> tuple[xr.Variable, str]:
        """A weight for each case in a mean over `pooled`, and the words that describe them."""
        if weights is None or isinstance(weights, str):
            values, method = named_weights(weights, self.frame, pooled)
            return values.set_dims(self.frame.sizes), method
        field = self.matched(weights, "weights")
        return field.copy(data=checked_weights(field.data)), "given"

    def pooled(self, dim: Dims) -> list[Hashable]:
        """The dimensions named by `dim`, which are all of them for None."""
        names = list(self.frame.sizes)
        if dim is None or dim is ...:
            return names
        if self.labelled:
            return list(dict.fromkeys(as_dim(d, self.frame.sizes, "dim") for d in as_dims(dim)))
        return list(dict.fromkeys(names[as_axis(d, len(names), "dim")] for d in as_dims(dim)))

    def coordinates(self, pooled: Sequence[Hashable], **added: object) -> xr.Coordinates:
        """The labels of a result."""
        return Frame.of(self.frame, without=pooled).coordinates().assign(added)


def over_cases(
    function: Callable[..., Array],
    fields: Sequence[xr.Variable],
    pooled: Sequence[Hashable],
    added: dict[Hashable, int],
) -> xr.Variable:
    """Apply a function of (row, case) arrays, whose result has a row axis and the axes `added`."""

    def on_block(*blocks: Array) -> Array:
        kept = blocks[0].shape[: blocks[0].ndim - len(pooled)]
        table = (int(np.prod(kept)), int(np.prod(blocks[0].shape[len(kept) :])))
        rows = (np.asarray(block, np.float64).reshape(table) for block in blocks)
        return function(*rows).reshape(*kept, *added.values())

    if any(field.chunks is not None for field in fields):
        import dask.array as da

        whole = {dim: -1 if dim in pooled else "auto" for dim in fields[0].dims}
        leader = next(field for field in fields if field.chunks is not None).chunk(whole)
        fields = [f.copy(data=da.asarray(f.data).rechunk(leader.data.chunks)) for f in fields]
    return xr.apply_ufunc(  # type: ignore[no-any-return]
        on_block,
        *fields,
        input_core_dims=[list(pooled)] * len(fields),
        output_core_dims=[list(added)],
        dask="parallelized",
        output_dtypes=[np.float64],
        dask_gufunc_kwargs={"output_sizes": added},
        keep_attrs=False,
    )


def running_sums(key: Array, values: Sequence[Array], weight: Array, shares: Array) -> Array:
    """Weighted means' running sums: for each row and share of the weight, taken in order of `key`.

    The result is (row, value, share), and at share 1 it is the weighted mean. Cases that tie count
    as their mean, so their order does not matter. Cases with any NaN are left out.
    """
    rows, count = key.shape
    known = ~np.isnan(key) & (weight > 0) & np.isfinite(values).all(axis=0)
    if not count:
        return np.full((rows, len(values), shares.size), np.nan)
    key = np.where(known, key, np.nan)
    order = np.argsort(key, axis=-1)

    def running(terms: Array) -> Array:
        ordered = np.take_along_axis(np.where(known, terms, 0.0), order, axis=-1)
        return np.pad(np.cumsum(ordered, axis=-1), ((0, 0), (1, 0)))

    mass = running(weight)
    total = np.where(mass[:, -1:] > 0, mass[:, -1:], np.nan)
    wanted = shares * total
    low, high = _enclosing_run(np.take_along_axis(key, order, axis=-1), mass, wanted)

    def between(sums: Array) -> tuple[Array, Array]:
        first = np.take_along_axis(sums, low, axis=-1)
        return first, np.take_along_axis(sums, high, axis=-1) - first

    before, span = between(mass)
    part = (wanted - before) / np.where(span > 0, span, 1.0)
    sums = (between(running(np.where(known, value, 0.0) * weight)) for value in values)
    return np.stack([(first + part * step) / total for first, step in sums], axis=1)


def ratio(top: xr.Variable, bottom: xr.Variable) -> xr.Variable:
    """`top / bottom`, with NaN and no warning where `bottom` is 0."""
    return top / bottom.where(bottom != 0)


def _enclosing_run(key: Array, mass: Array, wanted: Array) -> tuple[Array, Array]:
    """The bounds of the run of equal sorted keys in which the running weight reaches `wanted`."""
    count = key.shape[-1]
    low, high = np.zeros(wanted.shape, np.intp), np.full(wanted.shape, count - 1)
    for _ in range(count.bit_length()):  # A binary search in every row at once.
        middle = (low + high) // 2
        short = np.take_along_axis(mass, middle + 1, axis=-1) < wanted
        low, high = np.where(short, middle + 1, low), np.where(short, high, middle)
    changes = np.pad(key[:, 1:] != key[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    edges = np.arange(count + 1)
    starts = np.maximum.accumulate(np.where(changes, edges, 0), axis=-1)
    stops = np.minimum.accumulate(np.where(changes, edges, count)[:, ::-1], axis=-1)[:, ::-1]
    return np.take_along_axis(starts, high, axis=-1), np.take_along_axis(stops, high + 1, axis=-1)
