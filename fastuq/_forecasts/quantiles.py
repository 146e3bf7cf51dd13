"""Forecasts of quantiles at given levels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import ClassVar

import numpy as np
import xarray as xr

from fastuq._arguments import ArrayInput, Data, Held, is_labelled
from fastuq._core.arrays import Array
from fastuq._core.parameters import Context, Parameter
from fastuq._core.view import Setting, VerbCall, member_shares, sum_members, wide
from fastuq._engine.kernel_call import Part
from fastuq._forecasts.base import Forecast
from fastuq._forecasts.samples import SamplesView, interpolated, level_dims, level_unit
from fastuq._labels.frame import describe_sizes


def cell_widths(levels: Array) -> Array:
    """For each level, the length of the part of [0, 1] that is nearer to it than to any other."""
    order = np.argsort(levels)
    edges = np.concatenate([[0], (levels[order][1:] + levels[order][:-1]) / 2, [1]])
    return np.diff(edges)[np.argsort(order)]


class QuantilesView(SamplesView):
    """Samples weighted by their levels' cells, except in the CRPS and in `quantile`."""

    def __init__(self, context: Context, values: Array, levels: tuple[float, ...]) -> None:
        self.levels = np.array(levels)
        super().__init__(context, values, cell_widths(self.levels), fair=0.0)

    @classmethod
    def rows(
        cls,
        call: VerbCall,
        arrays: Sequence[Array],
        weights: Array | None,
        settings: Mapping[str, Setting],
    ) -> Part | None:
        if (call.verb, call.family) in cls.CLOSED_FORMS and not call.joint:
            return None
        return Part(arrays[0], weight=cell_widths(np.array(settings["levels"]))[None, :, None])

    def quantile(self, level: Array | float) -> Array:
        """Linear between the levels, and constant beyond them. Crossed quantiles are sorted."""
        known = ~np.isnan(self.values)
        places = np.sort(np.where(known, self.levels, np.nan), axis=-1)
        last = np.maximum(np.count_nonzero(known, axis=-1) - 1, 0)
        found = interpolated(places, np.sort(wide(self.values), axis=-1), last, wide(level))
        return np.where(np.isnan(self.moments[0]), np.nan, found)

    def _pinball(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        assert obs is not None
        values, y = wide(self.values), wide(obs)[..., None]
        if call.clips:
            values, y = np.clip(values, *call.rule.bounds), np.clip(y, *call.rule.bounds)
        known = ~np.isnan(values)
        losses = np.where(known, (y - values) * (self.levels - (y < values)), 0)
        shares = member_shares(self.weights, np.ones(1, np.bool_) if known.all() else known)
        return [2 * sum_members(shares * losses)]

    CLOSED_FORMS: ClassVar = {("score", "crps"): _pinball}


class Quantiles(Forecast[Held]):
    """Quantiles at several levels, as quantile regression and many weather services give them.

    Each level k has a weight w_k: the width of its cell, which reaches halfway to the neighbouring
    levels, or to 0 or 1. The CRPS is 2 Σ w_k × pinball loss, which the true quantiles minimise. For
    everything else the forecast is the plain distribution of the values with those weights.

    Args:
        values: The quantiles. NaN is missing, and the other levels share its weight.
        dim: The dimension of the levels. For labelled arrays the default is that of the coordinate
            named quantile or percentile. For other arrays it is an axis number, by default -1.
        levels: The probabilities, from 0 to 1. By default they come from that coordinate.
    """

    KIND = "Quantiles"
    PARAMETERS = (Parameter("values", "quantity"),)
    _VIEW = QuantilesView
    SETTINGS = ("levels",)
    _OPTIONS = ("dim",)
    values: Data

    def __init__(
        self, values: Held, dim: Hashable | None = None, *, levels: ArrayInput | None = None
    ) -> None:
        self._hold(values)
        if not self._labelled and not self._shape:
            raise ValueError("values is a single number; put the quantiles along an axis")
        if dim is None:
            dim = _level_dim(self.values) if self._labelled else -1
        self.dim = self._resolve(dim)
        if levels is None:
            levels = _stated_levels(self.values, self.dim)
        count = self._sizes[self.dim] if self._labelled else self._shape[self.dim]
        self.levels = _checked_levels(levels, count)
        self._split(self.dim)


def _level_dim(data: xr.DataArray | xr.Dataset) -> Hashable:
    dims = level_dims(data)
    if len(dims) != 1:
        raise ValueError(
            f"the quantiles' dimension is not plain from {describe_sizes(data.sizes)}: name it "
            "with dim=, or call it quantile or percentile"
        )
    return dims.pop()


def _stated_levels(data: Data, dim: Hashable) -> Array:
    coords = data.coords.items() if is_labelled(data) else ()
    found = [coord for name, coord in coords if coord.dims == (dim,) and level_unit(name)]
    if not found:
        raise ValueError(
            "the quantiles' levels are not stated: pass levels=, or give labelled values a "
            "coordinate named quantile (from 0 to 1) or percentile (from 0 to 100)"
        )
    coord = found[0]
    in_percent = coord.attrs.get("units") in ("%", "percent") or level_unit(coord.name) == 100
    levels = _decimal(coord.values)
    if in_percent and coord.size > 1 and levels.max() <= 1 and "units" not in coord.attrs:
        raise ValueError(
            f"{coord.name} is at most 1, so it could hold percentages or fractions; pass levels="
        )
    return levels / (100 if in_percent else 1)


def _decimal(levels: ArrayInput) -> Array:
    """In float64, with the float32 nearest to 0.1 taken as 0.1."""
    levels = np.asarray(levels)
    try:
        return (levels.astype(str) if levels.dtype == np.float32 else levels).astype(np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"levels must be numbers from 0 to 1, not {levels!r}") from None


def _checked_levels(given: ArrayInput, count: int) -> tuple[float, ...]:
    levels = _decimal(given)
    if levels.shape != (count,) or not count:
        raise ValueError(f"levels has shape {levels.shape}, and there are {count} quantiles")
    if not ((levels >= 0) & (levels <= 1)).all() or np.unique(levels).size < count:
        raise ValueError(
            f"levels must be distinct probabilities from 0 to 1, not {levels.tolist()}; divide "
            "percentiles by 100"
        )
    return tuple(levels.tolist())
