"""Ensemble model output statistics: a distributional regression at each point."""

from __future__ import annotations

import copy
import functools
import json
from collections.abc import Callable
from typing import Any, Literal, Self, get_args

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.files import StrPath
from fastuq._base.messages import advice
from fastuq._base.parameters import Context
from fastuq._engine.emos import MOST_FEATURES, Family, FitStatus, Loss
from fastuq._engine.threads import resolve_threads
from fastuq._fitting import storage
from fastuq._fitting.domain import FileFormat
from fastuq._fitting.features import _YEAR, FeatureSet
from fastuq._fitting.groups import MISSING
from fastuq._fitting.model import Dims, Features, Forecasts, Labels, Observations, PointModel
from fastuq._fitting.points import Points, Viewer
from fastuq._fitting.support import Bounds, Support, Survey
from fastuq._labels.case_dates import FIT_PERIOD, FITTED_CASES, as_runs, case_dates, in_runs
from fastuq._labels.quantity_table import QuantityKind
from fastuq._run.fit_points import State
from fastuq._run.job import Block, Resources, ResultType
from fastuq._run.map_points import map_points
from fastuq._scores.forecasts import Forecast
from fastuq._scores.forecasts.by_variable import joined
from fastuq.postprocess import _bootstrap, _prediction
from fastuq.postprocess._choice import Choice, choose
from fastuq.postprocess._distribution import PredictedFamily
from fastuq.postprocess._options import (
    check_choice,
    checked_bounds,
    checked_flag,
    checked_whole,
)
from fastuq.postprocess._training import Trainer, check_state

REFIT_DIM = "refit"
_DATES = "fitted_dates"
_OLD_SLACK = 0.002


class Emos(PointModel):
    """Calibrated distributions from raw forecasts, by a regression at each point.

    The location is a + b·m, and the log of the scale is c + d·log max(s, floor). Here m and s are
    the members' mean and standard deviation (divisor M − 1), after the transform. The floor is
    2 % of the mean of s in the fit, so the data's units do not matter. Far outside the range of
    its past predictors, a fit's correction stops growing and its scale widens.

    Args:
        family: "normal", or "logistic", which has heavier tails. "auto" chooses the family, the
            bounds and the transform for each variable, and widens the scale of a fit that has few
            cases. The repr shows the choice. Naming any of the three turns all that off, and the
            family is then "normal" unless it is named.
        censor: Bounds such as (0, None), on which the tails become point masses: for rain.
        truncate: Bounds at which the tails are cut off: for wind speed.
        transform: "sqrt" fits on square roots, and predicts a `Squared` forecast. Bounds stay in
            the data's units. Without a lower bound, it is 0.
        loss: Minimise the "crps" or the "log" score, on the transformed scale.
        seasonal: Add the sine and cosine of the day of year to both sums. "auto" does so in the
            fits whose cases span a year.
        offsets: With `pool`, give each pooled point its own shift of the location, shrunk by
            n / (n + k) for n cases, with k estimated.
        refits: How often to repeat the fit under random weights, for `predict_refits`.
        block: How many consecutive cases share a weight. "auto" is the root of their number.
        seed: Fixes the weights.
    """

    _FORMAT = FileFormat(
        key="fastuq_emos_format",
        version=2,
        title="Ensemble model output statistics",
        prefix="emos_",
        axes={
            "coefficients": ("group", "version", "sum", "term"),
            "floor": ("group",),
            "range": ("group",),
            "count": ("group",),
            "status": ("group", "version"),
            "offsets": ("group", "version", "pooled"),
            "seen": ("group", "predictor", "end"),
            "log_shift": ("group",),
        },
        noun="fit",
        verb="fit",
        participle="fitted",
    )
    _METHOD = "emos"
    _OPTIONS = (
        "family", "censor", "truncate", "transform", "loss", "seasonal", "offsets", "refits",
        "block", "seed",
    )  # fmt: skip

    _features: FeatureSet
    _trainer: Trainer
    """It exists only during a fit."""
    _choice: Choice | None = None
    """What "auto" chose."""
    _dates: Array | None = None
    """The `case_dates` that had an observation. None if the cases had no dates, or in format 1."""

    def __init__(
        self,
        family: Family | Literal["auto"] = "auto",
        *,
        censor: Bounds | None = None,
        truncate: Bounds | None = None,
        transform: Literal["sqrt"] | None = None,
        loss: Loss = "crps",
        seasonal: bool | Literal["auto"] = "auto",
        offsets: bool = False,
        refits: int = 0,
        block: int | Literal["auto"] = "auto",
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_choice("family", family, ("auto", *get_args(Family)))
        self.transform, self.loss = transform, loss
        self.censor = checked_bounds("censor", censor)
        self.truncate = checked_bounds("truncate", truncate)
        named: Family = "normal" if family == "auto" else family
        is_automatic = family == "auto" and all(x is None for x in (censor, truncate, transform))
        self.family = "auto" if is_automatic else named
        self._distribution = PredictedFamily.of(named, self.censor, self.truncate, transform)
        check_choice("loss", loss, get_args(Loss))
        self.seasonal = (
            seasonal if seasonal == "auto" else checked_flag("seasonal", seasonal, "'auto', ")
        )
        self.offsets = checked_flag("offsets", offsets)
        self.refits, self.seed = checked_whole("refits", refits, 0), checked_whole("seed", seed, 0)
        if self.refits == 1:
            raise ValueError("one refit has no spread; refits must be 0, or 2 or more, such as 20")
        self.block = block if block == "auto" else checked_whole("block", block, 1, "'auto' or ")
        self._block_length: int | None = None

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._OPTIONS and name in vars(self):
            raise AttributeError(f"{name} is fixed; make a new Emos and fit it")
        super().__setattr__(name, value)

    def _describe(self) -> str:
        found = np.bincount(self._state["status"][..., 0].ravel(), minlength=len(FitStatus))
        ends = [f"{found[o]} {o.name.lower().replace('_', ' ')}" for o in FitStatus if found[o]]
        lines = [super()._describe(), f"predictors: {', '.join(self._predictor_names)}"]
        if self._choice:
            lines.insert(1, f"chosen: {self._distribution.blueprint.kind}, as by {self._choice}")
        lines.append(f"fits: {', '.join(ends)}; up to {self._state['count'].max()} cases each")
        if self.refits:
            failed = np.count_nonzero(self._state["status"][..., 1:] == FitStatus.NOT_CONVERGED)
            lines.append(
                f"refits: {self.refits}, on blocks of {self._block_length}"
                + (f"; {failed} not converged" if failed else "")
            )
        return "\n  ".join(lines)

    def _chosen(self) -> dict[str, object]:
        if self._choice is None:
            return {}
        kind = self._distribution.blueprint.kind
        return {"distribution": kind, "options": str(self._choice), **self._choice._asdict()}

    def fit(
        self,
        forecast: Forecasts,
        obs: Observations,
        *,
        dim: Dims,
        pool: Dims = (),
        groups: Labels | None = None,
        features: Features | None = None,
        threads: int | None = None,
    ) -> Self:
        """Fit on past forecasts and their observations, and return the model.

        `forecast` is `Samples`, another distribution, or a plain array as a point forecast, which
        has no spread. `dim` holds the cases. Every other dimension gets its own fit, except those
        in `pool`. `groups` are labels that broadcast with the forecast; each gets its own fit.
        `features` are further predictors of both the location and the log scale: a mapping, a
        Dataset or a table. Lazy inputs are computed, a chunk at a time.

        A case with a missing forecast, observation, feature or group is left out at that point
        only. `status` tells how each fit ended, and a `RuntimeWarning` counts those that fell
        short. Markers such as −9999 are missing values, and noise beyond a bound is on the bound.
        Observations well beyond a bound that you named, too few cases everywhere and a feature
        that is collinear everywhere are a `ValueError`.
        """
        return self._fit(
            forecast, obs, dim=dim, pool=pool, groups=groups, features=features, threads=threads
        )

    def predict(
        self,
        forecast: Forecasts,
        *,
        groups: Labels | None = None,
        features: Features | None = None,
        threads: int | None = None,
    ) -> Forecast:
        """The calibrated distributions for new forecasts, which every verb takes.

        They are `Normal` or `Logistic`, inside `Censored`, `Truncated` and `Squared` as the options
        say, and lazy if the forecast is. Any subset of the fitted labels will do, and a single
        case. A missing forecast gives NaN. Another grid, other units or another forecast type is a
        `ValueError`.
        """
        return self._predicted(forecast, False, groups, features, threads)

    def cross_predict(
        self,
        forecast: Forecasts,
        obs: Observations,
        *,
        dim: Dims,
        folds: int | Labels = 5,
        pool: Dims = (),
        groups: Labels | None = None,
        features: Features | None = None,
        threads: int | None = None,
    ) -> Forecast:
        """Predict each past case from a fit that left out the fold of that case.

        Unlike `predict` on the cases of the fit, the result can be verified and calibrated on.
        `folds` is a number of blocks of consecutive cases, or a label for each case, such as its
        year. The other arguments are those of `fit`. The model itself is not changed.
        """
        options = {name: getattr(self, name) for name in self._OPTIONS if name != "refits"}
        model = _CrossValidated(**options).fit(
            forecast,
            obs,
            dim=dim,
            pool=pool,
            groups=groups,
            features=features,
            threads=threads,
            folds=folds,
        )
        return model.predict(forecast, groups=groups, features=features, threads=threads)

    def predict_refits(
        self,
        forecast: Forecasts,
        *,
        groups: Labels | None = None,
        features: Features | None = None,
        threads: int | None = None,
    ) -> Forecast:
        """`predict` for each refit, along a new first dimension, "refit" (or axis 0).

        The epistemic part of `decompose(..., dim="refit", estimator="bma", unbiased=True)`
        estimates the score that is lost because the coefficients come from a finite history.
        """
        if not self.refits:
            cure = advice("make it with Emos(refits=20)", "fit again with --refits 20")
            raise ValueError(f"this model has no refits; {cure}")
        return self._predicted(forecast, True, groups, features, threads)

    @property
    def coefficients(self) -> Array | xr.DataArray:
        """Each fit's coefficients, along a last dimension, "coefficient".

        They are "a", "b", "c" and "d", then "location_NAME" for each further predictor, then
        "log_scale_NAME". With groups, a dimension "group" comes before it. A predictor that a fit
        leaves out has 0.
        """
        domain, values = self._domain, self._state["coefficients"][:, :, 0]
        further = self._predictor_names[len(self._features.moments) :]
        names = [*"abcd", *(f"{to}_{name}" for to in ("location", "log_scale") for name in further)]
        parts = [values[:, :, 0, :2], values[:, :, 1, :2], values[:, :, 0, 2:], values[:, :, 1, 2:]]
        axes = {"group": domain.groups, "coefficient": names}
        return domain.field(np.concatenate(parts, axis=-1), axes)

    @property
    def counts(self) -> Array | xr.DataArray:
        """The number of cases behind each fit, after missing values."""
        return self._domain.field(self._state["count"], {"group": self._domain.groups})

    @property
    def status(self) -> Array | xr.DataArray:
        """How each fit ended, as text.

        "converged"; "shrunk" by a prior, as few cases were uncensored or distinct; "exact", for
        observations that are constant or linear in the predictors; "not_converged"; or "too_few",
        with NaN.
        """
        domain, names = self._domain, np.array([outcome.name.lower() for outcome in FitStatus])
        return domain.field(names[self._state["status"][..., 0]], {"group": domain.groups})

    # What `PointModel` calls.

    def _points(self, forecast: object) -> Points:
        points = Points.of(forecast)
        if not points.has_values:
            if not points.offers("cdf"):
                raise TypeError(
                    f"Emos needs Samples, a distribution or a point forecast, not {points.kind}"
                )
            if self.transform:
                raise TypeError(
                    f"square roots need Samples or a point forecast, not {points.kind}; drop "
                    f"{advice('transform=', '--transform')}"
                )
        return points

    @property
    def _most_columns(self) -> int:
        return 9  # With the season's, and the engine's own copies of a pooled fit's.

    @property
    def _uses_pool_places(self) -> bool:
        return self.offsets

    @property
    def _finds_bounds(self) -> bool:
        return self.family == "auto"

    @property
    def _given_bounds(self) -> Bounds | None:
        if self.transform:
            return self._distribution.lower, (self.censor or self.truncate or (0, None))[1]
        return self.censor or self.truncate

    def _support(
        self,
        points: Points,
        quantity: QuantityKind,
        obs: Array,
        survey: Callable[[], Survey],
        resources: Resources,
    ) -> Support:
        support, domain = super()._support(points, quantity, obs, survey, resources), self._domain
        if self.family == "auto":
            self._adopt(choose(domain, support.found, survey(), points.has_values))
        dates, self._dates = case_dates(points.frame), None
        if dates is not None and dates.dims and set(dates.dims) <= set(domain.cases):
            keys, observed = np.broadcast_arrays(points.laid_out(dates), survey().observed)
            self._dates = np.unique(keys[observed])
        return support

    def _adopt(self, choice: Choice) -> None:
        self._choice = choice
        self._distribution = PredictedFamily.of(
            choice.family, choice.censor, None, choice.transform
        )

    @property
    def _has_log_mean(self) -> bool:
        return self._choice is not None and self._choice.log_mean

    @property
    def _predictor_names(self) -> tuple[str, ...]:
        return (*self._features.names, *(["log_mean"] if self._has_log_mean else []))

    def _begin(self, points: Points, features: object) -> Block:
        domain = self._domain
        if self.offsets and not domain.pool:
            raise ValueError(
                f"offsets are for pooled points; name a dimension in {advice('pool=', '--pool')}"
            )
        if self.seasonal is True and points.years() is None:
            raise ValueError("seasonal terms need dates, and the forecast has no time coordinate")
        has_spread = points.kind != "array" and domain.members != 1
        moments = ["mean", "spread"] if has_spread else ["mean"]
        self._features = FeatureSet.of(points, domain, features, moments, self.seasonal)
        if len(self._features.given) > (most := MOST_FEATURES - self._has_log_mean):
            raise ValueError(f"Emos takes at most {most} features, with the season's two")
        weights = None
        if self.refits:
            order = _bootstrap.case_order(points, domain.cases)
            self._block_length = _bootstrap.block_length(self.block, int(order.max()) + 1)
            weights = _bootstrap.refit_weights(order, self._block_length, self.refits, self.seed)
        self._trainer = Trainer(
            self._distribution.objective(self.loss),
            self._features.given,
            least_years=_YEAR if self.seasonal == "auto" else 0.0,
            sites=domain.pooled,
            groups=len(domain.groups or [None]),
            offsets=self.offsets,
            weights=weights,
            log_mean=self._has_log_mean,
            widens=self._choice is not None,
        )
        return self._features.columns(points, domain, features)

    def _column_names(self) -> list[str]:
        return ["obs", *self._features.moments]

    def _columns(self, viewer: Viewer, context: Context, block: Block) -> list[Array]:
        obs = self._distribution.fitted_obs(context.finite("obs", block["obs"]))
        return [obs, *self._moments(viewer, context, block)]

    def _moments(self, viewer: Viewer, context: Context, block: Block) -> list[Array]:
        domain, on_roots = self._domain, self._distribution.on_roots
        # Beyond bounds that the fit found, the screening has left only what counts as 0.
        slack = None if domain.bounds else domain.support.forecast_slack
        found = _prediction.moments(domain.kind, on_roots, slack, viewer, context, block)
        return found[: len(self._features.moments)]

    def _fit_block(self, block: Block, threads: int | None) -> State:
        return self._trainer.fit(block, threads)

    def _finish(self) -> None:
        del self._trainer
        check_state(self._state, self._features.users)

    def _stored(self) -> storage.StoredModel:
        stored = super()._stored()
        fitted = {"features": self._features._asdict(), "block_length": self._block_length}
        fitted["choice"] = self._choice and self._choice._asdict()
        extras = xr.Dataset(attrs={"fitted": json.dumps(fitted)})
        if self._dates is not None:
            extras[_DATES] = _DATES + "_case", self._dates
        return stored._replace(extras=extras)

    def _restore(self, stored: storage.StoredModel) -> None:
        super()._restore(stored)
        fitted, domain = json.loads(stored.extras.attrs["fitted"]), stored.domain
        self._features = FeatureSet(**fitted["features"])
        self._block_length = fitted["block_length"]
        self._dates = stored.extras[_DATES].values if _DATES in stored.extras else None
        if self.family == "auto":
            choice = Choice(**fitted["choice"])
            self._adopt(choice._replace(censor=checked_bounds("censor", choice.censor)))
        if self.transform and domain.support == Support():
            # Format 1 kept no slack for noise under the root. `range` is on the scale of the roots.
            largest = np.fmax.reduce(self._state["range"], axis=None, initial=0) ** 2
            domain.support = Support(forecast_slack=_OLD_SLACK * float(largest) or None)
        fits, versions = (domain.size, len(domain.groups or [None])), 1 + self.refits
        terms = 2 + len(self._features.given)
        shapes = {
            "coefficients": (*fits, versions, 2, terms + self._has_log_mean),
            "floor": fits,
            "range": fits,
            "count": fits,
            "status": (*fits, versions),
        }
        shapes |= {"offsets": (*fits, versions, domain.pooled)} if self.offsets else {}
        shapes |= {"log_shift": fits} if self._has_log_mean else {}
        shapes |= {"seen": (*fits, terms, 2)} if "seen" in self._state else {}
        if {name: values.shape for name, values in self._state.items()} != shapes:
            raise ValueError("its coefficients do not go with its options")

    # Predicting.

    def _predicted(
        self,
        forecast: Forecasts,
        refitted: bool,
        groups: Labels | None,
        features: Features | None,
        threads: int | None,
    ) -> Forecast:
        given = {"refitted": refitted, "groups": groups, "features": features, "threads": threads}
        if each := self._for_each_variable("_predicted", forecast, **given):
            return joined(each)
        resolve_threads(threads)
        domain, points = self._domain, self._points(forecast)
        if refitted and REFIT_DIM in points.dims:
            raise ValueError(f"the forecast already has a dimension {REFIT_DIM!r}; rename it")
        if points.kind == "Samples" and points.terms == 1 and "spread" in self._features.moments:
            raise ValueError(
                "the fit uses the members' spread, and one member has none; pass the whole "
                "ensemble, or fit on single members"
            )
        arrays = self._lookups(points, groups, threads) | self._features.columns(
            points, domain, features
        )
        if self.offsets:
            arrays["site"] = domain.locate(points, pooled=True, quiet=True)
        work = functools.partial(copy.copy(self)._predict_block, points.viewer, refitted)
        outputs = [ResultType(points.dtype, self.refits if refitted else None)] * 2
        results = map_points(points.job(work, arrays), outputs, threads)
        if refitted:
            results = [np.moveaxis(result, -1, 0) for result in results]
        if points.source is None:
            return self._distribution.blueprint.build(results)
        dims = (REFIT_DIM, *points.dims) if refitted else points.dims
        coords = points.frame.coordinates()
        location, scale = self._distribution.attributes(points.source)
        location |= self._dates_seen(points)
        return self._distribution.blueprint.build(
            [
                xr.DataArray(result, coords, dims, attrs=attrs).rename(points.source.name)
                for result, attrs in zip(results, (location, scale), strict=True)
            ]
        )

    def _result_attributes(self, forecast: object) -> dict[str, str]:
        return self._dates_seen(self._points(forecast))

    def _dates_seen(self, points: Points) -> dict[str, str]:
        """The fit's period, and which of a forecast's cases the fit has seen."""
        domain, dates = self._domain, case_dates(points.frame)
        if domain.period is None:
            return {}
        attrs, own, given = {FIT_PERIOD: domain.period}, domain.frame.coords, points.frame.coords
        shared = [dim for dim in domain.pool if dim in own and dim in given]
        if dates is None or not all(np.isin(given[d].values, own[d].values).any() for d in shared):
            return attrs  # A pooled fit has seen nothing of other places.
        keys = np.unique(dates.values)
        seen = in_runs(keys, domain.period) if self._dates is None else np.isin(keys, self._dates)
        return attrs | ({FITTED_CASES: as_runs(keys, seen)} if seen.any() else {})

    def _predict_block(
        self, viewer: Viewer, refitted: bool, context: Context, block: Block
    ) -> list[Array]:
        features = [context.finite("features", block[key]) for key in self._features.given]
        versions = slice(1, None) if refitted else slice(1)
        moments = self._moments(viewer, context, block)
        results = _prediction.location_and_scale(
            self._state,
            versions,
            block,
            moments,
            features,
            self._distribution,
            self._choice is not None,
        )
        return results if refitted else [result[..., 0] for result in results]


class _CrossValidated(Emos):
    """One fit for each fold, made without that fold. It predicts only for its own cases."""

    _folds: tuple[int, Array]
    """Their number, and each case's fold on the point axes."""

    def fit(self, forecast: Forecasts, obs: Observations, **arguments: Any) -> Self:
        return self._fit(forecast, obs, **arguments)

    def _begin(self, points: Points, features: object, *, folds: int | Labels = 5) -> Block:
        columns = super()._begin(points, features)
        self._folds = _bootstrap.folds_of(points, self._domain.cases, folds)
        self._trainer = self._trainer._replace(folds=self._folds[0])
        return columns | {"fold": self._folds[1]}

    def _lookups(self, points: Points, groups: object, threads: int | None = None) -> Block:
        """The state has the folds of each group side by side, as if they were groups."""
        arrays, (count, fold) = super()._lookups(points, groups, threads), self._folds
        group = arrays.get("group", np.zeros_like(fold))
        numbers = np.where(fold < 0, MISSING, np.where(group < 0, group, group * count + fold))
        return arrays | {"group": numbers}

    def _dates_seen(self, points: Points) -> dict[str, str]:
        return {}


def load(path: StrPath) -> Emos:
    """The `Emos` that `save` or `fastuq fit` wrote. It gives identical forecasts.

    A file holds numbers and text only, and loading it runs no code from it. Raises ValueError for
    a truncated, damaged or foreign file, or one from a newer format.
    """
    return Emos._load(path, lambda stored: Emos(**stored.options))
