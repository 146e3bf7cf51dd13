"""What an `Emos` decides before it fits: its distribution, predictors, folds and refits."""

from __future__ import annotations

import json
import math
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._engine.emos import Family, Loss, Objective
from fastuq._fitting import groups
from fastuq._fitting.domain import FitDomain
from fastuq._fitting.features import FeatureSet
from fastuq._fitting.model import check_choice
from fastuq._fitting.points import Points
from fastuq._fitting.support import Bounds, Survey, checked_bounds, ends_of
from fastuq._labels.attributes import field_attributes
from fastuq._labels.case_dates import FIT_PERIOD, FITTED_CASES, as_runs, case_dates, in_runs
from fastuq._labels.times import date_keys, holds_dates, time_names
from fastuq._run.fit_points import State
from fastuq._scores.forecasts import Blueprint, Censored, Logistic, Normal, Squared, Truncated

_QUANTILE_99 = {"normal": 2.326, "logistic": 4.595}
_MOST_ROOT_REACH = 1.5

_SHORT_HISTORY = 100
"""With fewer cases than this in the average fit, a further predictor costs more than it gains."""
_SELDOM_ON_BOUND = 0.15

_LEAST_BLOCKS = 3
# The search of `_with_unit_variance`.
_HIGHEST_POWER = 16.0
_HALVINGS = 14


class PredictedFamily(NamedTuple):
    """A family on the data's own scale or on its square root. The bounds are on the data's."""

    family: Family
    lower: float
    upper: float
    truncated: bool
    on_roots: bool

    @classmethod
    def of(
        cls, family: Family, censor: Bounds | None, truncate: Bounds | None, transform: str | None
    ) -> PredictedFamily:
        """From the options of `Emos`, whose bounds have been through `checked_bounds`."""
        check_choice("transform", transform, (None, "sqrt"))
        if censor and truncate:
            raise ValueError(
                "censor and truncate exclude each other: censor where observations can lie on a "
                "bound, as dry days do, and truncate where they cannot"
            )
        lower, upper = ends_of(censor or truncate)
        if transform and (-math.inf < lower < 0 or upper <= 0):
            raise ValueError(
                f"the bounds {censor or truncate} do not suit square roots, which need values "
                "from 0 up"
            )
        lower = max(lower, 0.0) if transform else lower
        return cls(family, lower, upper, truncated=bool(truncate), on_roots=bool(transform))

    @property
    def fitted_bounds(self) -> tuple[float, float]:
        """The bounds on the scale of the fit."""
        if self.on_roots:
            return math.sqrt(self.lower), math.sqrt(self.upper)
        return self.lower, self.upper

    def limit_scale(
        self, scale: Array, location: Array, past: Array, mean: Array, spread: Array
    ) -> None:
        """Limit predicted scales in place. They are exponentials, and can explode for new inputs.

        The limit is the range of the `past` observations, or the raw spread if that is larger.
        A truncated distribution is narrower than its scale, so its limit is higher. There is none
        where two bounds already hold the forecast to twice that extent: cloud cover that is mostly
        0 or 1 needs a scale of many times its range.

        Squaring would turn such a scale into absurd amounts. So on roots, the 99 % quantile also
        stays within reach of the location, or of the lower bound if the location is below that.
        `scale` and `location` have one more axis than the others, for the versions of the fit.
        """
        past, mean, spread = past[..., None], mean[..., None], spread[..., None]
        if not self.on_roots and not (scale > past).any():
            return
        (lower, upper), extent = self.fitted_bounds, np.maximum(past, spread)
        limit = (5 if self.truncated else 1) * extent
        if self.on_roots:
            reach = _MOST_ROOT_REACH * np.maximum(past, mean + 2 * spread)
            reach = reach + np.maximum(lower - location, 0)
            limit = np.minimum(limit, reach / _QUANTILE_99[self.family])
        np.minimum(scale, limit, out=scale, where=upper - lower > 2 * extent)

    @property
    def deviation(self) -> float:
        """The standard deviation at a scale of 1."""
        return 1.0 if self.family == "normal" else math.pi / math.sqrt(3)

    def hedged(self, constant: Array, mean: Array, spread: Array, cases: Array) -> list[Array]:
        """The location and scale where all n past observations were one `constant`.

        The scale is the members' distance from it, over √(n + 2). Where it is a bound, the next
        observation lies off that bound with a chance of 1 / (n + 2), by Laplace's rule.
        """
        (lower, upper), distance = self.fitted_bounds, np.hypot(mean - constant, spread)
        outwards = (constant >= upper) * 1.0 - (constant <= lower)
        scale = distance / self.deviation / np.where(outwards, 2, np.sqrt(cases + 2))
        return [constant + outwards * scale * np.log(cases + 1), scale]

    def objective(self, loss: Loss) -> Objective:
        return Objective(self.family, loss, *self.fitted_bounds, self.truncated)

    def fitted_obs(self, obs: Array) -> Array:
        """Screened observations, finite or NaN, on the scale of the fit."""
        # In float32, a value on a bound such as 0.1 is rounded to one side of it.
        for bound, rounded in [(end, obs.dtype.type(end)) for end in (self.lower, self.upper)]:
            if float(rounded) != bound:
                obs = np.where(obs == rounded, np.float64(bound), obs.astype(np.float64))
        return np.sqrt(obs, dtype=np.float64) if self.on_roots else obs

    def attributes(self, source: xr.DataArray) -> list[dict[str, object]]:
        """Those of the location and of the scale, for a forecast of `source`."""
        power = 0.5 if self.on_roots else 1
        location = field_attributes(source, "location", unit_power=power, on_scale=True)
        # The location stands for the quantity: results are named after it, and checked by it.
        del location["long_name"]
        kept = ["long_name"] if self.on_roots else ["long_name", "standard_name"]
        location |= {key: source.attrs[key] for key in kept if key in source.attrs}
        return [location, field_attributes(source, "scale", unit_power=power)]

    @property
    def blueprint(self) -> Blueprint:
        """The forecast type, whose two parameters are the location and the scale."""
        blueprint = Blueprint(Normal if self.family == "normal" else Logistic)
        lower, upper = self.fitted_bounds
        if (lower, upper) != (-math.inf, math.inf):
            bounded = Truncated if self.truncated else Censored
            blueprint = Blueprint(bounded, (("lower", lower), ("upper", upper)), blueprint)
        return Blueprint(Squared, (), blueprint) if self.on_roots else blueprint


class Choice(NamedTuple):
    """What "auto" chose: options of `Emos`, and one further predictor. Stored by these names."""

    family: Family
    censor: Bounds | None = None
    transform: str | None = None
    log_mean: bool = False
    """Whether both sums also have the logarithm of the members' mean. It lets the errors of wind
    and river flow grow with their size. Where dry days abound, it gains nothing."""

    @classmethod
    def of(cls, domain: FitDomain, seen: Survey, has_values: bool) -> Choice:
        """`has_values` says that the forecast is members or single values, which have roots."""
        if (bounds := domain.bounds) is None:
            return cls("normal")
        if bounds[1] is not None or not has_values:
            return cls("logistic", bounds)
        is_short = seen.values < _SHORT_HISTORY * domain.size * domain.group_count
        log_mean = not is_short and seen.not_positive < _SELDOM_ON_BOUND * seen.values
        return cls("logistic", bounds, "sqrt", log_mean)

    def __str__(self) -> str:
        """The options as the reader would write them."""
        options = {"family": self.family, "censor": self.censor, "transform": self.transform}
        given = {name: value for name, value in options.items() if value}
        flags = given | {
            "censor": " ".join("none" if x is None else f"{x:g}" for x in self.censor or ())
        }
        return advice(
            ", ".join(f"{name}={value!r}" for name, value in given.items()),
            " ".join(f"--{name} {flags[name]}" for name in given),
        )


class Design(NamedTuple):
    """All that a fitted model knows besides its options, its domain and its state."""

    features: FeatureSet
    choice: Choice | None
    dates: Array | None
    """The `case_dates` that had an observation. None if the cases had no dates, or in format 1."""
    block_length: int | None = None
    """The number of consecutive cases that share a weight in a refit."""
    folds: Sequence[object] = ()
    """In cross-validation, the names of the folds."""

    @property
    def has_log_mean(self) -> bool:
        return self.choice is not None and self.choice.log_mean

    @property
    def predictors(self) -> tuple[str, ...]:
        return (*self.features.names, *(["log_mean"] if self.has_log_mean else []))

    def to_dataset(self) -> xr.Dataset:
        chosen = {"choice": self.choice and self.choice._asdict(), "folds": self.folds}
        fitted = {"features": self.features._asdict(), "block_length": self.block_length, **chosen}
        dates = {} if self.dates is None else {"fitted_dates": ("fitted_dates_case", self.dates)}
        return xr.Dataset(dates, attrs={"fitted": json.dumps(fitted)})

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Design:
        fitted = json.loads(dataset.attrs["fitted"])
        if choice := fitted.get("choice"):
            choice = Choice(**choice | {"censor": checked_bounds("censor", choice["censor"])})
        dates = dataset["fitted_dates"].values if "fitted_dates" in dataset else None
        features = FeatureSet(**fitted["features"])
        return cls(features, choice, dates, fitted["block_length"], fitted.get("folds", ()))

    def check(self, state: State, domain: FitDomain, refits: int, offsets: bool) -> None:
        """Raise unless a file's arrays have the right shapes."""
        fits = domain.size, domain.group_count * (len(self.folds) or 1)
        versions, terms = (*fits, 1 + refits), 2 + len(self.features.given)
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(("floor", "range", "count"), fits)
        shapes |= {"status": versions, "coefficients": (*versions, 2, terms + self.has_log_mean)}
        shapes |= {"offsets": (*versions, domain.pooled)} if offsets else {}
        shapes |= {"log_shift": fits} if self.has_log_mean else {}
        shapes |= {"seen": (*fits, terms, 2)} if "seen" in state else {}
        if {name: values.shape for name, values in state.items()} != shapes:
            raise ValueError("its coefficients do not go with its options")

    def dates_seen(self, domain: FitDomain, points: Points) -> dict[str, str]:
        """The attributes for the fit's period, and for those of a forecast's cases that it saw."""
        if domain.period is None or self.folds:
            return {}
        attrs, own, given = {FIT_PERIOD: domain.period}, domain.frame.coords, points.frame.coords
        shared, dates = (
            [d for d in domain.pool if d in own and d in given],
            case_dates(points.frame),
        )
        if dates is None or not all(np.isin(given[d].values, own[d].values).any() for d in shared):
            return attrs  # A pooled fit has seen nothing of other places.
        keys = np.unique(dates.values)
        seen = in_runs(keys, domain.period) if self.dates is None else np.isin(keys, self.dates)
        return attrs | ({FITTED_CASES: as_runs(keys, seen)} if seen.any() else {})


def observed_dates(domain: FitDomain, points: Points, seen: Survey) -> Array | None:
    """`Design.dates`, for a new fit."""
    dates = case_dates(points.frame)
    if dates is None or not dates.dims or not set(dates.dims) <= set(domain.cases):
        return None
    keys, observed = np.broadcast_arrays(points.laid_out(dates), seen.observed())
    return np.unique(keys[observed])


def case_order(points: Points, cases: Sequence[Hashable]) -> Array:
    """Each case's place in time, from 0 up. Cases of one date share a place.

    The cases are in C order over their dimensions. Without dates, that order is the answer.
    """
    frame, sizes = points.frame, {dim: points.sizes[dim] for dim in cases}
    times = time_names(frame)
    for name in (times.start, times.valid, *cases):
        coord = frame.coords.get(name)
        if coord is not None and set(coord.dims) <= set(cases) and holds_dates(coord):
            dates, places = np.unique(date_keys(coord.set_dims(sizes)), return_inverse=True)
            if len(dates) >= _LEAST_BLOCKS:
                return places.ravel()
    return np.arange(math.prod(sizes.values()))


def folds_of(points: Points, cases: Sequence[Hashable], folds: object) -> tuple[list, xr.DataArray]:
    """The names of the folds, and each case's place among them or `groups.MISSING`.

    `folds` is a number of blocks of consecutive cases, a label for each case, or their name.
    """
    if isinstance(folds, int):
        order = case_order(points, cases)
        if folds > (places := int(order.max()) + 1):
            raise ValueError(f"{places} cases cannot be cut into {folds} folds; ask for fewer")
        numbers = (order * folds // places).reshape([points.sizes[dim] for dim in cases])
        return list(range(1, folds + 1)), xr.DataArray(numbers, dims=cases)
    names, numbers = groups.found(groups.placed(folds, "folds", points, cases), "folds", points)
    if len(names) < 2:
        raise ValueError(
            f"all the cases are in the fold {names[0]!r}, which leaves nothing to fit on; give "
            "labels that differ, or a number of folds"
        )
    return names, xr.DataArray(np.asarray(numbers), dims=points.dims).squeeze()


def refit_weights(
    order: Array, block: int | Literal["auto"], refits: int, seed: int
) -> tuple[Array, int]:
    """(refits, cases) weights, and the number of places in `order` that share one.

    "auto" is the root of the number of places, which balances the correlation that is lost between
    blocks against the noise of having few. It does not look at the values, since a point's result
    would then depend on the other points. More refits keep the earlier ones.
    """
    places = int(order.max()) + 1
    if block == "auto":
        block = max(1, min(round(math.sqrt(places)), places // _LEAST_BLOCKS))
    elif places // block < _LEAST_BLOCKS:
        raise ValueError(
            f"blocks of {block} cut {places} cases into fewer than {_LEAST_BLOCKS}, which leaves "
            f"nothing to resample; lower {advice('block=', '--block')}, or leave it out"
        )
    blocks = max(places // block, _LEAST_BLOCKS)
    rng, weights = np.random.default_rng(seed), np.empty((refits, len(order)))
    for row in weights:
        # Each refit cuts the circle of cases at other places, so no boundary is special.
        block_of = (order + rng.integers(places)) % places * blocks // places
        row[:] = _with_unit_variance(rng.exponential(size=blocks))[block_of]
    return weights, block


def _with_unit_variance(draws: Array) -> Array:
    """The power of positive draws that has a variance of 1 once its mean is 1.

    The variance of a weighted mean of independent blocks is then unbiased for that of their mean.
    With B plain exponential weights it is (B − 1)/(B + 1) of that, and varies with the seed.
    """
    draws, low, high = draws / draws.max(), 0.0, _HIGHEST_POWER
    for _ in range(_HALVINGS):
        power = (low + high) / 2
        weights = draws**power / np.mean(draws**power)
        low, high = (power, high) if weights.var() < 1 else (low, power)
    return weights
