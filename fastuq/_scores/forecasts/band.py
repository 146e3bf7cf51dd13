"""Pairs of quantile forecasts."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context, Parameter
from fastuq._engine.member_statistics import member_statistics
from fastuq._labels.arguments import Held
from fastuq._scores.compute.view import Pair, View
from fastuq._scores.forecasts.forecast import Forecast


class BandView(View):
    """The arrays have a last axis even where there is no ensemble of bands."""

    HAS_MEMBERS = True

    def __init__(
        self,
        context: Context,
        lower: Array,
        upper: Array,
        center_lower: Array | None = None,
        center_upper: Array | None = None,
    ) -> None:
        lower, upper = self.members = tuple(np.broadcast_arrays(lower, upper))
        low, low_spread = _over_members(context, "lower", lower)
        high, high_spread = _over_members(context, "upper", upper)
        self.spreads = low_spread, high_spread
        if center_lower is not None and center_upper is not None:
            low = context.wide("center.lower", center_lower)
            high = context.wide("center.upper", center_upper)
        self.center = low, high

    @property
    def moments(self) -> Pair:
        """The middle of the band, and half its width."""
        low, high = self.center
        return (low + high) / 2, np.abs(high - low) / 2

    def band(self, alpha: float) -> Pair:
        return self.center


def _over_members(context: Context, name: str, ends: Array) -> Pair:
    found = member_statistics(ends, ("mean", "spread"), precise=True, threads=context.threads)
    context.tally.invalid[name] += found.infinite
    return found["mean"], found["spread"]


class Band(Forecast[Held]):
    """A lower and an upper quantile forecast, for conformal calibration.

    To give several bands for each case, as from models fitted on resampled data, name their
    dimension as `dim`. `center` is then the band that is calibrated, such as that of a model fitted
    on all the data. By default it is the mean of the bands.
    """

    KIND = "Band"
    PARAMETERS = (Parameter("lower", "quantity"), Parameter("upper", "quantity"))
    _VIEW = BandView
    _OPTIONS = ("dim", "center")
    lower: Held
    upper: Held

    def __init__(
        self,
        lower: Held | float,
        upper: Held | float,
        dim: Hashable | None = None,
        *,
        center: Band | None = None,
    ) -> None:
        self._hold(lower, upper)
        self.dim = None if dim is None else self._resolve(dim)
        if center is not None:
            if not isinstance(center, Band) or center.dim is not None:
                raise TypeError("center must be a Band without dim")
            if dim is None:
                raise ValueError("center goes with an ensemble of bands; name its dim")
        self.center = center
        self._split(self.dim)
