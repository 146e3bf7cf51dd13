"""Ensemble model output statistics: a distributional regression at each point."""

from __future__ import annotations

import copy
import functools
import json
from typing import Literal, Self, get_args

import numpy as np
import xarray as xr

from fastuq._arguments import Data
from fastuq._core.advice import advice
from fastuq._core.arrays import Array
from fastuq._core.parameters import Context
from fastuq._engine.emos import MOST_FEATURES, Family, FitStatus, Loss
from fastuq._engine.threads import resolve_threads
from fastuq._files import StrPath
from fastuq._fitting import storage
from fastuq._fitting.blocks import Block, State, StepOutput, over_points
from fastuq._fitting.features import _YEAR, FeatureSet
from fastuq._fitting.file_format import FileFormat
from fastuq._fitting.model import Dims, Features, Forecasts, Labels, Observations, PointModel
from fastuq._fitting.points import Points, Viewer
from fastuq._forecasts import Forecast
from fastuq.postprocess import _bootstrap, _prediction
from fastuq.postprocess._distribution import PredictedFamily
from fastuq.postprocess._options import (
    Bounds,
    check_choice,
    checked_bounds,
    checked_flag,
    checked_whole,
)
from fastuq.postprocess._training import Trainer, check_state

REFIT_DIM = "refit"


class Emos(PointModel):
    """Calibrated distributions from raw forecasts, by a regression at each point.

    The location is a + b·m, and the log of the scale is c + d·log max(s, floor). Here m and s are
    the members' mean and standard deviation (divisor M − 1), after the transform. The floor is
    2 % of the mean of s in the fit, so the data's units do not matter.

    Args:
        family: "normal" or "logistic", which has heavier tails.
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
        version=1,
        title="Ensemble model output statistics",
        prefix="emos_",
        axes={
            "coefficients": ("group", "version", "sum", "term"),
            "floor": ("group",),
            "range": ("group",),
            "count": ("group",),
            "status": ("group", "version"),
            "offsets": ("group", "version", "pooled"),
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

    def __init__(
        self,
        family: Family = "normal",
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
        self.family, self.transform, self.loss = family, transform, loss
        self.censor = checked_bounds("censor", censor)
        self.truncate = checked_bounds("truncate", truncate)
        self._distribution = PredictedFamily.of(family, self.censor, self.truncate, transform)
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
        lines = [super()._describe(), f"predictors: {', '.join(self._features.names)}"]
        lines.append(f"fits: {', '.join(ends)}; up to {self._state['count'].max()} cases each")
        if self.refits:
            failed = np.count_nonzero(self._state["status"][..., 1:] == FitStatus.NOT_CONVERGED)
            lines.append(
                f"refits: {self.refits}, on blocks of {self._block_length}"
                + (f"; {failed} not converged" if failed else "")
            )
        return "\n  ".join(lines)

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
        short or seem to hold a fill value. Observations beyond a bound, negative values under the
        square root, too few cases everywhere and a feature that is collinear everywhere are a
        `ValueError`.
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
        return self._distribution.blueprint.build(
            self._parameters(forecast, False, groups, features, threads)
        )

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
        return self._distribution.blueprint.build(
            self._parameters(forecast, True, groups, features, threads)
        )

    @property
    def coefficients(self) -> Array | xr.DataArray:
        """Each fit's coefficients, along a last dimension, "coefficient".

        They are "a", "b", "c" and "d", then "location_NAME" for the season and each feature, then
        "log_scale_NAME". With groups, a dimension "group" comes before it. A predictor that a fit
        leaves out has 0.
        """
        domain, values = self._domain, self._state["coefficients"][:, :, 0]
        further = self._features.names[len(self._features.moments) :]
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
        if points.kind not in _prediction.WITH_VALUES:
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
        return 8  # With the season's, and the engine's own copies of a pooled fit's.

    @property
    def _uses_pool_places(self) -> bool:
        return self.offsets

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
        if len(self._features.given) > MOST_FEATURES:
            raise ValueError(f"Emos takes at most {MOST_FEATURES} features, with the season's two")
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
        )
        return self._features.columns(points, domain, features)

    def _column_names(self) -> list[str]:
        return ["obs", *self._features.moments]

    def _columns(self, viewer: Viewer, context: Context, block: Block) -> list[Array]:
        obs = self._distribution.fitted_obs(context.finite("obs", block["obs"]))
        return [obs, *self._moments(viewer, context, block)]

    def _moments(self, viewer: Viewer, context: Context, block: Block) -> list[Array]:
        on_roots, count = self._distribution.on_roots, len(self._features.moments)
        return _prediction.moments(self._domain.kind, on_roots, viewer, context, block)[:count]

    def _fit_block(self, block: Block, threads: int | None) -> State:
        return self._trainer.fit(block, threads)

    def _finish(self) -> None:
        del self._trainer
        check_state(self._state, self._features.users)

    def _stored(self) -> storage.StoredModel:
        stored = super()._stored()
        fitted = {"features": self._features._asdict(), "block_length": self._block_length}
        return stored._replace(extras=xr.Dataset(attrs={"fitted": json.dumps(fitted)}))

    def _restore(self, stored: storage.StoredModel) -> None:
        super()._restore(stored)
        fitted, domain = json.loads(stored.extras.attrs["fitted"]), stored.domain
        self._features = FeatureSet(**fitted["features"])
        self._block_length = fitted["block_length"]
        fits, versions = (domain.size, len(domain.groups or [None])), 1 + self.refits
        shapes = {
            "coefficients": (*fits, versions, 2, 2 + len(self._features.given)),
            "floor": fits,
            "range": fits,
            "count": fits,
            "status": (*fits, versions),
        } | ({"offsets": (*fits, versions, domain.pooled)} if self.offsets else {})
        if {name: values.shape for name, values in self._state.items()} != shapes:
            raise ValueError("its coefficients do not go with its options")

    # Predicting.

    def _parameters(
        self,
        forecast: Forecasts,
        refitted: bool,
        groups: Labels | None,
        features: Features | None,
        threads: int | None,
    ) -> list[Data]:
        """The location and the scale, as plain arrays, DataArrays or Datasets."""
        given = {"refitted": refitted, "groups": groups, "features": features, "threads": threads}
        if each := self._for_each_variable("_parameters", forecast, **given):
            return [xr.Dataset({name: pair[k] for name, pair in each.items()}) for k in range(2)]
        resolve_threads(threads)
        domain, points = self._domain, self._points(forecast)
        if refitted and REFIT_DIM in points.dims:
            raise ValueError(f"the forecast already has a dimension {REFIT_DIM!r}; rename it")
        if points.kind == "Samples" and points.terms == 1 and "spread" in self._features.moments:
            raise ValueError(
                "the fit uses the members' spread, and one member has none; pass the whole "
                "ensemble, or fit on single members"
            )
        arrays = self._lookups(points, groups) | self._features.columns(points, domain, features)
        if self.offsets:
            arrays["site"] = domain.locate(points, pooled=True, quiet=True)
        work = functools.partial(copy.copy(self)._predict_block, points.viewer, refitted)
        outputs = [StepOutput(points.dtype, self.refits if refitted else None)] * 2
        results = over_points(work, arrays, points.shape, outputs, threads)
        if refitted:
            results = [np.moveaxis(result, -1, 0) for result in results]
        if points.source is None:
            return results
        dims = (REFIT_DIM, *points.dims) if refitted else points.dims
        coords, attributes = (
            points.frame.coordinates(),
            self._distribution.attributes(points.source),
        )
        return [
            xr.DataArray(result, coords, dims, attrs=attrs).rename(points.source.name)
            for result, attrs in zip(results, attributes, strict=True)
        ]

    def _predict_block(
        self, viewer: Viewer, refitted: bool, context: Context, block: Block
    ) -> list[Array]:
        features = [context.finite("features", block[key]) for key in self._features.given]
        versions = slice(1, None) if refitted else slice(1)
        moments = self._moments(viewer, context, block)
        results = _prediction.location_and_scale(
            self._state, versions, block, moments, features, self._distribution
        )
        return results if refitted else [result[..., 0] for result in results]


def load(path: StrPath) -> Emos:
    """The `Emos` that `save` or `fastuq fit` wrote. It gives identical forecasts.

    A file holds numbers and text only, and loading it runs no code from it. Raises ValueError for
    a truncated, damaged or foreign file, or one from a newer format.
    """
    return Emos._load(path, lambda stored: Emos(**stored.options))
