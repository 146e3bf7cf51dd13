"""Ensemble model output statistics: a distributional regression at each point."""

from __future__ import annotations

import functools
from typing import Literal, Self, get_args

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.files import StrPath
from fastuq._base.messages import advice
from fastuq._base.parameters import Context
from fastuq._engine.emos import MOST_FEATURES, Family, FitStatus, Loss
from fastuq._fitting import storage
from fastuq._fitting.domain import FOLDS, FileFormat
from fastuq._fitting.features import YEAR, FeatureSet
from fastuq._fitting.model import (
    Dims,
    Features,
    Forecasts,
    Labels,
    Observations,
    PointModel,
    check_choice,
    checked_flag,
    checked_whole,
)
from fastuq._fitting.points import Points, Viewer
from fastuq._fitting.support import NOISE_SHARE, Bounds, Support, checked_bounds
from fastuq._labels.frame import as_array
from fastuq._run.fit_points import State
from fastuq._run.job import Block, ResultType
from fastuq._scores.forecasts import Forecast
from fastuq._scores.forecasts.stored import joined
from fastuq.postprocess._design import (
    Choice,
    Design,
    PredictedFamily,
    case_order,
    folds_of,
    observed_dates,
    refit_weights,
)
from fastuq.postprocess._prediction import Predictor
from fastuq.postprocess._training import Trainer, check_state

REFIT_DIM = "refit"
_MOST_REFITS, _MOST_REGRESSIONS = 10_000, 10**9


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
        refits: How often to repeat the fit under random weights, for `predict_refits`. At most
            10,000, and 10⁹ over all the points; 20 are usually enough.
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

    _ALWAYS_SURVEYS = _STRICT_BOUNDS = True

    _most_columns = 9  # With the season's, and the engine's own copies of a pooled fit's.
    _folds: int | Labels | None = None
    """Those of a model that is to be cross-validated."""
    _design: Design
    _trainer: Trainer
    """It exists only during a fit."""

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
        given = checked_bounds("censor", censor), checked_bounds("truncate", truncate)
        self.censor, self.truncate = (None if each == (None, None) else each for each in given)
        named: Family = "normal" if family == "auto" else family
        is_automatic = family == "auto" and all(x is None for x in (censor, truncate, transform))
        self.family = "auto" if is_automatic else named
        self._distribution = PredictedFamily.of(named, self.censor, self.truncate, transform)
        check_choice("loss", loss, get_args(Loss))
        self.seasonal = (
            seasonal if seasonal == "auto" else checked_flag("seasonal", seasonal, "'auto', ")
        )
        self.offsets = self._uses_pool_places = checked_flag("offsets", offsets)
        self.refits, self.seed = checked_whole("refits", refits, 0), checked_whole("seed", seed, 0)
        if self.refits == 1:
            raise ValueError("one refit has no spread; refits must be 0, or 2 or more, such as 20")
        if self.refits > _MOST_REFITS:
            raise ValueError(f"refits must be at most {_MOST_REFITS:,}, not {refits:,}; try 20")
        self.block = block if block == "auto" else checked_whole("block", block, 1, "'auto' or ")
        self._finds_bounds, bounds = is_automatic, self.censor or self.truncate
        if bounds or transform:
            option = "censor" if self.censor else "truncate" if self.truncate else "transform"
            lower, upper = bounds or (None, None)
            self._given_bounds = option, (self._distribution.lower if transform else lower, upper)

    def _describe(self) -> str:
        found = np.bincount(self._state["status"][..., 0].ravel(), minlength=len(FitStatus))
        ends = [f"{found[o]} {o.name.lower().replace('_', ' ')}" for o in FitStatus if found[o]]
        lines = [super()._describe(), f"predictors: {', '.join(self._design.predictors)}"]
        if choice := self._design.choice:
            lines.insert(1, f"chosen: {self._distribution.blueprint.kind}, as by {choice}")
        lines.append(f"fits: {', '.join(ends)}; up to {self._state['count'].max()} cases each")
        if self.refits:
            failed = np.count_nonzero(self._state["status"][..., 1:] == FitStatus.NOT_CONVERGED)
            lines.append(
                f"refits: {self.refits}, on blocks of {self._design.block_length}"
                + (f"; {failed} not converged" if failed else "")
            )
        return "\n  ".join(lines)

    def _chosen(self) -> dict[str, object]:
        if (choice := self._design.choice) is None:
            return {}
        kind = self._distribution.blueprint.kind
        return {"distribution": kind, "options": str(choice), **choice._asdict()}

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
        in `pool`. `groups` are labels that broadcast with the forecast, or their name, such as
        "time.season"; each gets its own fit. `features` are further predictors of both the location
        and the log scale: a mapping, a Dataset or a table. Lazy inputs are computed by chunks.

        A case with a missing forecast, observation, feature or group is left out at that point
        only. `status` tells how each fit ended, and a `RuntimeWarning` counts those that fell
        short. Markers such as −9999 are missing values, and noise beyond a bound is on the bound.
        A fit gives NaN if it has too few cases, if it does not converge, if a feature gives its
        observations exactly, or if over 10 % of them lie on a truncation bound. If all fits do,
        that is a `ValueError`. So are observations well beyond a bound that you named, and a
        feature that is collinear everywhere.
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
        case. A missing forecast gives NaN. Other points, another quantity or another forecast type
        is a `ValueError`. So is another hour of the day, a number of members that differs by over
        a fifth, or another variable name (`2t`, `t2m` and `T_2M` are one name), unless the
        forecast's attribute `may_differ` lists "hour", "members" or "name". Members that are NaN do
        not count: a point at which the others fail that rule gives NaN, with a warning.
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
        `folds` is a number of blocks of consecutive cases, a label for each case, or the name of
        such labels, as "time.year". The other arguments are those of `fit`. The distribution is
        chosen once, from all the cases, and the model itself is not changed. A fold without which
        too few cases are left at every point is a `ValueError`. To leave out whole points, as with
        `folds="station"`, `pool` them.
        """
        model = self._cross_validated(folds)
        model.fit(
            forecast, obs, dim=dim, pool=pool, groups=groups, features=features, threads=threads
        )
        return model.predict(forecast, groups=groups, features=features, threads=threads)

    def _cross_validated(self, folds: int | Labels) -> Emos:
        """A model that makes one fit without each fold. It predicts only for its own forecast."""
        options = {name: value for name, value in self._options.items() if name != "refits"}
        model, is_count = Emos(**options), not np.iterable(folds)
        model._folds = checked_whole("folds", folds, 2, "labels, a name or ") if is_count else folds
        return model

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
        further = self._design.predictors[len(self._design.features.moments) :]
        names = [*"abcd", *(f"{to}_{name}" for to in ("location", "log_scale") for name in further)]
        parts = [values[:, :, 0, :2], values[:, :, 1, :2], values[:, :, 0, 2:], values[:, :, 1, 2:]]
        axes = {"group": domain.groups, "coefficient": names}
        return domain.field(np.concatenate(parts, axis=-1), axes)

    @property
    def status(self) -> Array | xr.DataArray:
        """How each fit ended, as text.

        "converged"; "shrunk" by a prior, as few cases were uncensored or distinct; "exact", for
        observations that are constant or linear in the predictors; or, with NaN coefficients,
        "not_converged" or "too_few".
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

    def _begin(self, points: Points, features: object, **more: object) -> Block:
        domain, seen = self._domain, self._survey
        assert seen is not None
        if self.offsets and not domain.pool:
            raise ValueError(
                f"offsets are for pooled points; name a dimension in {advice('pool=', '--pool')}"
            )
        has_spread = points.kind != "array" and domain.members != 1
        moments = ["mean", "spread"] if has_spread else ["mean"]
        design = Design(
            FeatureSet.of(points, domain, features, moments, self.seasonal),
            Choice.of(domain, seen, points.has_values) if self._finds_bounds else None,
            observed_dates(domain, points, seen),
        )
        if len(design.features.given) > (most := MOST_FEATURES - design.has_log_mean):
            raise ValueError(f"Emos takes at most {most} features, with the season's two")
        columns, weights = design.features.columns(points, domain, features), None
        if self.refits:
            order = case_order(points, domain.cases)
            weights, length = refit_weights(order, self.block, self.refits, self.seed)
            design = design._replace(block_length=length)
        if self._folds is not None:
            names, numbers = folds_of(points, domain.cases, self._folds)
            design, domain.located = design._replace(folds=names), {FOLDS: numbers}
            columns["fold"] = points.laid_out(numbers)
        versions = (1 + self.refits) * (len(design.folds) or 1)
        if (count := domain.size * domain.group_count * versions) > _MOST_REGRESSIONS:
            raise ValueError(
                f"the points, groups, refits and folds make {count:,} regressions, and the limit "
                f"is {_MOST_REGRESSIONS:,}; ask for fewer, or fit the points in parts"
            )
        self._adopt(design)
        self._trainer = Trainer(
            self._distribution.objective(self.loss),
            design,
            least_years=YEAR if self.seasonal == "auto" else 0.0,
            sites=domain.pooled,
            groups=domain.group_count,
            offsets=self.offsets,
            weights=weights,
        )
        return columns

    def _adopt(self, design: Design) -> None:
        self._design = design
        if choice := design.choice:
            self._distribution = PredictedFamily.of(
                choice.family, choice.censor, None, choice.transform
            )

    def _column_names(self) -> list[str]:
        return ["obs", *self._design.features.moments]

    def _columns(self, viewer: Viewer, context: Context, block: Block) -> list[Array]:
        obs = self._distribution.fitted_obs(context.finite("obs", block["obs"]))
        predictor = Predictor.of(self._distribution, self._design, self._domain, {})
        return [obs, *predictor.moments(viewer, context, block)]

    def _fit_block(self, block: Block, threads: int | None) -> State:
        return self._trainer.fit(block, threads)

    def _finish(self) -> None:
        del self._trainer
        check_state(self._state, self._design)

    def _stored(self) -> storage.StoredModel:
        stored = super()._stored()
        return stored._replace(extras=self._design.to_dataset().assign(stored.domain.located))

    def _restore(self, stored: storage.StoredModel) -> None:
        super()._restore(stored)
        self._adopt(Design.from_dataset(stored.extras))
        self._design.check(self._state, stored.domain, self.refits, self.offsets)
        if self._design.folds:
            stored.domain.located = {FOLDS: xr.DataArray(stored.extras[FOLDS].variable)}
        if self.transform and stored.domain.support == Support():
            # Format 1 kept no slack for noise. It knows only the range of the observed roots.
            extent = float(np.fmax.reduce(self._state["range"], axis=None, initial=0)) ** 2
            stored.domain.support = Support(forecast_slack=NOISE_SHARE * extent or None)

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
        if each := self._for_each_variable(Emos._predicted, forecast, **given):
            return joined(each)
        domain, points = self._domain, self._points(forecast).on_threads(threads)
        if refitted and REFIT_DIM in points.dims:
            raise ValueError(f"the forecast already has a dimension {REFIT_DIM!r}; rename it")
        if points.kind == "Samples" and points.terms == 1 and self._design.features.moments[1:]:
            raise ValueError(
                "the fit uses the members' spread, and one member has none; pass the whole "
                "ensemble, or fit on single members"
            )
        arrays = self._lookups(points, groups)
        arrays |= self._design.features.columns(points, domain, features)
        if self.offsets:
            arrays["site"] = domain.locate(points, pooled=True, quiet=True)
        if self._design.folds:
            arrays["fold"] = points.laid_out(domain.located[FOLDS])
        predictor = Predictor.of(self._distribution, self._design, domain, self._state)
        work = functools.partial(predictor.parameters, points.viewer, refitted)
        outputs = [ResultType(points.dtype, self.refits if refitted else None)] * 2
        results = self._predict_blocks(work, points, arrays, outputs)
        if refitted:
            results = [np.moveaxis(result, -1, 0) for result in results]
        if points.quantity is None:
            return self._distribution.blueprint.build(results)
        dims = (REFIT_DIM, *points.dims) if refitted else points.dims
        coords = points.frame.coordinates()
        location, scale = self._distribution.attributes(points.quantity)
        location |= self._design.dates_seen(domain, points)
        return self._distribution.blueprint.build(
            [
                as_array(xr.Variable(dims, result, attrs), coords, points.quantity.name)
                for result, attrs in zip(results, (location, scale), strict=True)
            ]
        )

    def _result_attributes(self, forecast: object) -> dict[str, str]:
        return self._design.dates_seen(self._domain, self._points(forecast))


def load(path: StrPath) -> Emos:
    """The `Emos` that `save` or `fastuq fit` wrote. It gives identical forecasts.

    A file holds numbers and text only, and loading it runs no code from it. Raises ValueError for
    a truncated, damaged or foreign file, or one from a newer format.
    """
    stored = storage.read(path, Emos._FORMAT)
    with storage.reading(path, Emos._FORMAT):
        return Emos._restored(stored, lambda model: Emos(**model.options))
