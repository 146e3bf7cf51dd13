"""Ensemble members."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array, check_weights
from fastuq._base.parameters import Context, Parameter
from fastuq._engine.kernel_call import Part
from fastuq._engine.member_statistics import MemberStatistics, Statistic, member_statistics
from fastuq._labels.arguments import Data, Held, WeightsInput
from fastuq._labels.roles import member_dim, member_dims
from fastuq._scores.compute.limits import Limit
from fastuq._scores.compute.view import (
    FLOOR,
    KNOT_LEVELS,
    Pair,
    Setting,
    VerbCall,
    member_shares,
    pick,
    sum_members,
    wide,
)
from fastuq._scores.forecasts.forecast import Forecast
from fastuq._scores.forecasts.normal_mixture import SmoothedView
from fastuq._scores.levels import level_dims, level_unit  # noqa: F401

MEMBER_KIND = "member_kind"
"""An attribute that is "quantiles" on members that are not random draws."""


class SamplesView(SmoothedView):
    """The members' empirical distribution. Only `surprise` and `level_set` smooth it."""

    SAMPLED = True
    COMPILED_CHANCES = True

    def __init__(
        self, context: Context, values: Array, weights: Array | None = None, fair: float = 1.0
    ) -> None:
        if weights is not None:
            check_weights(weights)
            values = np.broadcast_to(values, np.broadcast_shapes(values.shape, weights.shape))
        self.context, self.values, self.weights, self.fair = context, values, weights, float(fair)
        self._counted = False
        self._kept = MemberStatistics()

    @classmethod
    def rows(
        cls,
        call: VerbCall,
        arrays: Sequence[Array],
        weights: Array | None,
        settings: Mapping[str, Setting],
    ) -> Part | None:
        return Part(arrays[0], None, weights, None, float(settings.get("fair", True)))  # type: ignore[arg-type]

    def read_once(
        self,
        wanted: Sequence[Statistic],
        obs: Array | None = None,
        thresholds: Sequence[Array | float] = (),
    ) -> MemberStatistics:
        """`member_statistics` in the members' own precision, for a caller with one `obs`. Later
        functions of this view use them, and do not read the members again if they suffice."""
        self._kept = self._read(wanted, obs, thresholds=thresholds)
        return self._kept

    def statistics(self, *wanted: Statistic, obs: Array | None = None) -> MemberStatistics:
        """`member_statistics` of these members, in float64."""
        if all(name in self._kept for name in wanted):
            return self._kept
        return self._read(wanted, obs, precise=True)

    def _read(
        self, wanted: Sequence[Statistic], obs: Array | None = None, **options: Any
    ) -> MemberStatistics:
        """The first reading counts the infinite members."""
        options |= {"weights": self.weights, "fair": self.fair, "threads": self.context.threads}
        found = member_statistics(self.values, wanted, obs, **options)
        if not self._counted:
            self.context.tally.invalid["values"] += found.infinite
            self._counted = True
        return found

    @cached_property
    def moments(self) -> Pair:
        found = self.statistics("mean", "spread")
        return found["mean"], found["spread"]

    def expected_error(self) -> Pair:
        """For N fair members, the unbiased variance times (N + 1)/N, and NaN for one."""
        found = self.statistics("mean", "variance", "overlap")
        overlap, fair = found["overlap"], self.fair
        if self.weights is None and not found.missing and self.values.shape[-1] > 1:
            factor = 1 + (2 * fair - 1) / self.values.shape[-1]
            return found["mean"], found["variance"] * factor
        error = found["variance"] * ((1 - fair) * (1 - overlap) + fair * (1 + overlap))
        return found["mean"], np.where(overlap < 1, error, np.nan) if fair else error

    def cdf(self, y: Array) -> Array:
        return self._share(y, downward=True)

    def below(self, y: Array) -> Array:
        return self._share(np.nextafter(y, -np.inf), downward=True)

    def above(self, y: Array) -> Array:
        return self._share(y, downward=False)

    def _share(self, y: Array, downward: bool) -> Array:
        return self._read(["chances"], thresholds=[y], downward=[downward])["chances"][0, ...]

    def chances(self, limits: Sequence[Limit], dtype: DTypeLike = np.float64) -> Array:
        edges = [limit.edge(self.values.dtype) for limit in limits]
        downward = [not limit.upward for limit in limits]
        found = self._read(["chances"], thresholds=edges, downward=downward, chance_type=dtype)
        return found["chances"]

    def pit(self, y: Array, fair: float | None = None) -> Pair:
        """Fair members count y as one more of them. With `fair=1` that gives y's rank."""
        found = self.statistics("count", "below", "equal", "overlap", obs=y)
        below, count = found["below"], found["count"]
        own = found["overlap"] * (self.fair if fair is None else fair)
        return below / count / (1 + own), ((below + found["equal"]) / count + own) / (1 + own)

    def quantile(self, level: Array | float) -> Array:
        """Interpolated linearly between the members, as `numpy.quantile` does."""
        ordered, middles, last = self._in_order
        target = (1 - level) * middles[..., 0] + level * pick(middles, last)
        return np.where(
            np.isnan(self.moments[0]), np.nan, interpolated(middles, ordered, last, target)
        )

    def quantiles(self, levels: Sequence[float]) -> Sequence[Array]:
        if self.weights is not None:
            return super().quantiles(levels)
        return list(self._read(["quantiles"], levels=levels)["quantiles"])

    def knots(self) -> Array:
        return np.empty((*self.values.shape[:-1], 0, KNOT_LEVELS.size))

    def kinks(self) -> Array:
        return wide(self.values)

    def fair_excess(self) -> Array:
        overlap = self.statistics("overlap")["overlap"]
        return self.fair * np.where(overlap < 1, overlap / (1 - overlap), 0)

    def measurable(self) -> Array:
        return self.statistics("count")["count"] > (self.fair > 0)

    def stand_ins(self) -> tuple[Array, Array, Array]:
        return self.values, np.zeros(()), np.full((), np.inf)

    @cached_property
    def weighted(self) -> Pair:
        """The members, 0 where missing, and their shares."""
        present = np.isfinite(self.values) & ~np.isinf(self.values).any(-1, keepdims=True)
        return wide(np.where(present, self.values, 0)), member_shares(self.weights, present)

    @cached_property
    def _in_order(self) -> tuple[Array, Array, Array]:
        """The sorted members, the middle of each one's share, and the index of the last."""
        x, shares = self.weighted
        x = np.where(shares > 0, x, np.nan)
        order = np.argsort(x, axis=-1, kind="stable")
        ordered, shares = np.take_along_axis(x, order, -1), np.take_along_axis(shares, order, -1)
        last = np.maximum(np.count_nonzero(shares > 0, axis=-1) - 1, 0)
        return ordered, np.cumsum(shares, -1) - shares / 2, last

    def smoothed(self) -> tuple[Array, Array, Array]:
        """A Gaussian kernel estimate with Silverman's bandwidth, 1.06 s n^(−1/5)."""
        x, shares = self.weighted
        bandwidth = 1.06 * self.moments[1] * sum_members(shares**2) ** 0.2
        return x, np.maximum(bandwidth, FLOOR)[..., None], shares


def interpolated(places: Array, values: Array, last: Array, target: Array) -> Array:
    """`numpy.interp(target, places, values)` at each point, with the entries up to index `last`."""
    below = np.clip(np.count_nonzero(places <= target[..., None], axis=-1) - 1, 0, last)
    above = np.minimum(below + 1, last)
    start, stop = pick(places, below), pick(places, above)
    share = np.maximum(target - start, 0) / np.where(stop > start, stop - start, np.inf)
    low = pick(values, below)
    return low + share * (pick(values, above) - low)


def are_quantiles(values: Data, dim: Hashable) -> bool:
    """Whether the labels say that the members along `dim` are quantiles, and not random draws."""
    if isinstance(values, xr.Dataset):
        fields = [field for field in values.data_vars.values() if dim in field.dims]
        return all(are_quantiles(field, dim) for field in fields)
    if not isinstance(values, xr.DataArray):
        return False
    return values.attrs.get(MEMBER_KIND) == "quantiles" or dim in level_dims(values)


class Samples(Forecast[Held]):
    """Ensemble members, or draws from a predictive distribution.

    Args:
        values: The members. NaN and masked entries are missing.
        dim: The member dimension. For labelled arrays the default is the one dimension named
            number, realization, member, ensemble_member, ensemble, ens or sample, or with the
            standard name realization. For other arrays it is an axis number, by default -1.
        weights: Non-negative weights, one for each member or broadcasting with `values`. They are
            normalised at each point.
        fair: True treats the members as draws, and estimates the measures of their distribution
            without bias. False takes the empirical distribution. A number between blends the two.
            The default is True, but for members that are labelled as quantiles, and in `verify`
            beside a forecast that is no ensemble.
    """

    KIND = "Samples"
    PARAMETERS = (Parameter("values", "quantity"),)
    _VIEW = SamplesView
    SETTINGS = ("fair",)
    _OPTIONS = ("dim", "weights")
    values: Data
    fair: bool | float
    _fair_is_stated: bool

    def __init__(
        self,
        values: Held,
        dim: Hashable | None = None,
        *,
        weights: WeightsInput = None,
        fair: bool | float | None = None,
    ) -> None:
        if fair is not None and type(fair) is not bool:
            if not isinstance(fair, numbers.Real | np.bool_):
                raise TypeError(f"fair must be True, False or a number between, not {fair!r}")
            if not 0 <= float(fair) <= 1:
                raise ValueError(f"fair must be True, False or a number from 0 to 1, not {fair}")
        self._hold(values)
        if dim is None and self._labelled:
            if level_dims(self.values) and not member_dims(self.values):
                raise ValueError("values holds quantiles and no members: pass Quantiles(values)")
            dim = member_dim(self.values)
        elif dim is None and not self._shape:
            raise ValueError("values is a single number; put the members along an axis")
        self.dim = self._resolve(-1 if dim is None else dim)
        self.weights = self._weights_along(weights, self.dim)
        self._fair_is_stated = fair is not None
        self.fair = fair  # type: ignore[assignment]  # Each variable gets its own default.
        self._split(self.dim)
        if fair is None:
            self.fair = not (self._labelled and are_quantiles(self.values, self.dim))
