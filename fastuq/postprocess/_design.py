"""What an `Emos` decides for one variable before it fits: its distribution and its predictors."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._engine.emos import Family
from fastuq._fitting.domain import FitDomain
from fastuq._fitting.features import FeatureSet
from fastuq._fitting.options import Bounds, checked_bounds
from fastuq._fitting.points import Points
from fastuq._fitting.support import Survey
from fastuq._labels.case_dates import FIT_PERIOD, FITTED_CASES, as_runs, case_dates, in_runs
from fastuq._run.fit_points import State

_SHORT_HISTORY = 100
"""With fewer cases than this in the average fit, a further predictor costs more than it gains."""
_SELDOM_ON_BOUND = 0.15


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
    keys, observed = np.broadcast_arrays(points.laid_out(dates), seen.observed)
    return np.unique(keys[observed])
