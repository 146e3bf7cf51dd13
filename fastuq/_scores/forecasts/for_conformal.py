"""Forecasts that only conformal calibration takes: plain arrays, bands and classes."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context, Parameter
from fastuq._engine.member_statistics import member_statistics
from fastuq._labels.arguments import PANDAS, Held, displaced, joint_labels
from fastuq._scores.compute.view import Pair, View, special, sum_members, wide
from fastuq._scores.forecasts.forecast import Forecast


class PointView(View):
    """Single values, with no spread."""

    kind = "plain array"

    def __init__(self, context: Context, values: Array) -> None:
        self.values = context.wide("forecast", values)

    @property
    def moments(self) -> Pair:
        return self.values, np.broadcast_to(0.0, self.values.shape)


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
            joint_labels(center._pandas, self._pandas, "center")
        self.center = center
        self._split(self.dim)


class ClassView(View):
    HAS_MEMBERS = True

    def __init__(
        self, context: Context, probabilities: Array, posterior: Array | None = None
    ) -> None:
        self.probabilities, self._ascending = _normalised(context, "probabilities", probabilities)
        self.masses = None if posterior is None else _normalised(context, "posterior", posterior)[0]

    @cached_property
    def moments(self) -> Pair:
        """Classes have no mean or spread. The top probability and the entropy stand for them."""
        return self._ascending[..., -1], sum_members(special().entr(self._ascending))

    def more_probable(self, probability: Array) -> Array:
        """The total of the probabilities above this one, added up from the largest down."""
        total = 0 * probability
        for column in np.moveaxis(self._ascending, -1, 0)[::-1]:
            total = total + column * (column > probability)
        return total


def _normalised(context: Context, name: str, probabilities: Array) -> Pair:
    """Probabilities that sum to 1, and the same in ascending order."""
    p = wide(context.checked(Parameter(name, least=0), probabilities))
    ascending = np.sort(p, axis=-1)
    total = sum_members(ascending)[..., None]
    total = np.where(context.invalid(name, total == 0), np.nan, total)
    return p / total, ascending / total


class Categorical(Forecast[Held]):
    """Class probabilities along `dim`, for conformal label sets."""

    KIND = "Categorical"
    PARAMETERS = (Parameter("probabilities", least=0),)
    _VIEW = ClassView
    _OPTIONS = ("dim",)
    probabilities: Held

    def __init__(self, probabilities: Held, dim: Hashable) -> None:
        self._hold(probabilities)
        self.dim = self._resolve(dim)
        if isinstance(probabilities, PANDAS):  # Without xarray's labels, classes are positions.
            classes = probabilities.axes[cast(int, self.dim)]
            if displaced(classes, pd.RangeIndex(len(classes))):
                raise ValueError(
                    f"the classes are labelled {classes[:20].tolist()}, but those of a pandas "
                    "object are numbered from 0 by position; pass xr.DataArray(probabilities) to "
                    "go by the labels, or .to_numpy() if the observations are positions"
                )
        self._split(self.dim)
