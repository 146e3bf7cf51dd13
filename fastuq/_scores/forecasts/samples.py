"""Ensemble members."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array, check_weights
from fastuq._base.parameters import Context, Parameter
from fastuq._engine.kernel_call import Part
from fastuq._engine.member_statistics import MemberStatistics, Statistic, member_statistics
from fastuq._labels.arguments import LABELLED, Held, WeightsInput
from fastuq._labels.roles import member_dim, member_dims
from fastuq._scores.compute.call import Distribution, VerbCall
from fastuq._scores.compute.limits import Limit
from fastuq._scores.compute.view import (
    FLOOR,
    KNOT_LEVELS,
    Pair,
    member_shares,
    sum_members,
    wide,
)
from fastuq._scores.forecasts.forecast import Forecast
from fastuq._scores.forecasts.normal_mixture import SmoothedView
from fastuq._scores.levels import level_dims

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
    def rows(cls, call: VerbCall, forecast: Distribution) -> Part | None:
        fair = dict(forecast.blueprint.settings).get("fair", True)
        return Part(forecast.arrays[0], None, forecast.weights, None, float(fair))  # type: ignore[arg-type]

    def read_once(
        self,
        wanted: Sequence[Statistic],
        obs: Array | None = None,
        limits: Sequence[Limit] = (),
    ) -> MemberStatistics:
        """`member_statistics` in the members' own precision, for a caller with one `obs`. Later
        functions of this view use them, and do not read the members again if they suffice."""
        self._kept = self._read(wanted, obs, **self._sides(limits))
        return self._kept

    def statistics(self, *wanted: Statistic, obs: Array | None = None) -> MemberStatistics:
        """`member_statistics` of these members, in float64."""
        if all(name in self._kept for name in wanted):
            return self._kept
        return self._read(wanted, obs, precise=True)

    def _read(
        self, wanted: Sequence[Statistic], obs: Array | None = None, **options: object
    ) -> MemberStatistics:
        """The first reading counts the infinite members."""
        options |= {"weights": self.weights, "fair": self.fair}
        options |= {"watch": self.context.watch, "threads": self.context.threads}
        found = member_statistics(self.values, wanted, obs, **options)  # type: ignore[arg-type]
        if not self._counted:
            self.context.tally.invalid["values"] += found.infinite
            self._counted = True
        return found

    @cached_property
    def moments(self) -> Pair:
        found = self.statistics("mean", "spread")
        return found["mean"], found["spread"]

    def expected_error(self) -> Pair:
        found = self.statistics("mean", "variance", "overlap")
        return found["mean"], self.expected_square(found)

    def expected_square(self, found: MemberStatistics) -> Array:
        """For N fair members, the unbiased variance times (N + 1)/N, and NaN for one."""
        overlap, fair = found["overlap"], self.fair
        if self.weights is None and not found.missing and self.values.shape[-1] > 1:
            return found["variance"] * (1 + (2 * fair - 1) / self.values.shape[-1])
        error = found["variance"] * ((1 - fair) * (1 - overlap) + fair * (1 + overlap))
        return np.where(overlap < 1, error, np.nan) if fair else error

    def cdf(self, y: Array) -> Array:
        return self._share(y, downward=True)

    def below(self, y: Array) -> Array:
        return self._share(np.nextafter(y, -np.inf), downward=True)

    def above(self, y: Array) -> Array:
        return self._share(y, downward=False)

    def _share(self, y: Array, downward: bool) -> Array:
        return self._read(["chances"], thresholds=[y], downward=[downward])["chances"][0, ...]

    def chances(self, limits: Sequence[Limit], dtype: DTypeLike = np.float64) -> Array:
        return self._read(["chances"], None, chance_type=dtype, **self._sides(limits))["chances"]

    def _sides(self, limits: Sequence[Limit]) -> dict[str, object]:
        edges = [limit.edge(self.values.dtype) for limit in limits]
        return {"thresholds": edges, "downward": [not limit.upward for limit in limits]}

    def pit(self, y: Array, fair: float | None = None) -> Pair:
        """Fair members count y as one more of them. With `fair=1` that gives y's rank."""
        found = self.statistics("count", "below", "equal", "overlap", obs=y)
        below, count = found["below"], found["count"]
        own = found["overlap"] * (self.fair if fair is None else fair)
        return below / count / (1 + own), ((below + found["equal"]) / count + own) / (1 + own)

    def quantile(self, level: Array | float) -> Array:
        return np.asarray(self.quantiles([level])[0])

    def quantiles(self, levels: Sequence[Array | float]) -> Sequence[Array]:
        """Interpolated linearly between the members, as `numpy.quantile` does."""
        if self.weights is None and all(isinstance(level, float) for level in levels):
            return list(self._read(["quantiles"], levels=levels)["quantiles"])
        from fastuq._engine.quantile_curve import weighted_quantiles

        weights = np.ones(1, np.float32) if self.weights is None else self.weights
        found = weighted_quantiles(self.values, weights, [*map(wide, levels)], self.context.threads)
        return list(found + 0 * self.moments[0])  # An infinite member spoils its point.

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

    def smoothed(self) -> tuple[Array, Array, Array]:
        """A Gaussian kernel estimate with Silverman's bandwidth, 1.06 s n^(−1/5)."""
        present = np.isfinite(self.values) & ~np.isinf(self.values).any(-1, keepdims=True)
        x, shares = wide(np.where(present, self.values, 0)), member_shares(self.weights, present)
        bandwidth = 1.06 * self.moments[1] * sum_members(shares**2) ** 0.2
        return x, np.maximum(bandwidth, FLOOR)[..., None], shares


def are_quantiles(values: object, dim: Hashable) -> bool:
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
    values: Held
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
        if dim is None and self._labelled and isinstance(held := self.values, LABELLED):
            if level_dims(held) and not member_dims(held):
                raise ValueError("values holds quantiles and no members: pass Quantiles(values)")
            dim = member_dim(held)
        elif dim is None and not self._shape:
            raise ValueError("values is a single number; put the members along an axis")
        self._along(-1 if dim is None else dim, weights)
        self._fair_is_stated = fair is not None
        self.fair = fair  # type: ignore[assignment]  # Each variable gets its own default.
        self._split(self.dim)
        if fair is None:
            self.fair = not (self._labelled and are_quantiles(self.values, self.dim))
