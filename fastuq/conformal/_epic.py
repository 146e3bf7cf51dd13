"""EPICSCORE: calibrate a score after transforming it by its predictive distribution."""

from __future__ import annotations

import json
import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._base.files import StrPath
from fastuq._base.messages import advice
from fastuq._base.parameters import Context
from fastuq._fitting import features as _features
from fastuq._fitting import storage
from fastuq._fitting.model import checked_whole, is_auto
from fastuq._fitting.points import Points, Viewer
from fastuq._fitting.support import BoundsOption
from fastuq._run.fit_points import FitStep, State, fit_points
from fastuq._run.job import Block, Resources
from fastuq._scores.compute.view import View
from fastuq._scores.forecasts import Categorical
from fastuq.conformal import _custom, _models, _ranks
from fastuq.conformal._calibrator import Calibrator
from fastuq.conformal._custom import ModelObject
from fastuq.conformal._scaled import COLUMNS
from fastuq.conformal._scores import BUILT_IN, LabelSet, Score, ScoreName, ScoreObject

ModelName = Literal["linear", "gp", "bart", "mdn"]

_MOST_HELD_OUT = 1000
# Cutoffs are widened by this share on the transformed scale, and by `ROUNDING` on the score's own,
# so that no rounding on the way there and back drops a score that ties with the threshold.
_SLACK = 1e-10


class EpicScore(Calibrator):
    """EPICSCORE intervals (Cabezas, Santos, Ramos and Izbicki, UAI 2025), which adapt to features.

    The cases are split at random. Part 1 fits a Bayesian model F(s | x) of the score s given the
    features x. t is the conformal quantile of F(s | x) on part 2, and the interval is
    {y: score(forecast, y) ≤ F⁻¹(t | x)}. It widens where scores are large, or the model is unsure.

    With exchangeable cases, coverage is at least 1 − alpha whatever the model. As for `Split`, that
    is an average over cases, calibration sets and pooled points. A good model also brings the
    coverage given x close to 1 − alpha.

    `model` is "linear" (one fit for each calibration), "gp", "bart" or "mdn" (for pooled points),
    or an object with `fit(X, s)` and a `predict(X)` that gives a `Normal` or `NormalMixture`.
    `holdout` is the size of part 2, as a number of cases or a share; the default is 30 %, and at
    most 1,000 cases. The default features are the forecast's mean and spread and, where the cases
    span a year, the sine and cosine of the day of year. `seed` fixes the split and the model's fit.

    The `features` of `fit` and `predict` are a `Dataset` of predictors that broadcast with the
    forecast, or a cases-by-features array. A row with a missing feature is left out. Groups share
    the model, and each has its own threshold. The parts are split by case, never by point.

    For classes, `fit` and `predict` may also take a `posterior`: a `Categorical` from a Bayesian
    classifier, which needs the score "aps". No model is then fitted, and every case calibrates. The
    score is the posterior's probability of the classes that the forecast ranks at least as high as
    the observed one. With `own_mass=False` it is that of those ranked higher, and no set is empty.

    `score="auto"` is "signed", or "aps" for a `Categorical`. With the default model, holdout and
    features, and without `joint`, it also gives way to `Split()` at any point or group that has too
    few cases for the model. For a mean outside the range of the past ones, its interval also holds
    the forecast's own range. `bounds` are as for `Split`.
    """

    MIN_CASES = 200
    """With fewer rows than this, `Split` is usually better: a fit gives way to it, or warns."""

    _METHOD = "epicscore"
    _OPTIONS = (*Calibrator._OPTIONS, "model", "holdout", "default_features", "seed", "own_mass")
    _AT_ONCE = True
    _falls_back = False
    """Whether thresholds with too few cases for the model are made as `Split()` makes them."""
    _discrete = False
    """Whether a posterior takes the place of a fitted model."""
    _feature_set = _features.FeatureSet()
    _parts: tuple[Array, ...] = ()
    """During a fit, the cases of parts 1 and 2."""

    def __init__(
        self,
        score: ScoreName | ScoreObject = "auto",
        *,
        model: ModelName | ModelObject = "linear",
        alpha: float | Sequence[float] = 0.1,
        bounds: BoundsOption = "auto",
        holdout: float | None = None,
        default_features: bool = True,
        seed: int = 0,
        own_mass: bool = True,
    ) -> None:
        super().__init__(score, alpha, bounds)
        if not (model in _models.MODELS if isinstance(model, str) else _custom.is_model(model)):
            raise (ValueError if isinstance(model, str) else TypeError)(
                f"model must be one of {', '.join(_models.MODELS)}, or an object with the methods "
                f"fit(X, s) and predict(X), not {model!r}"
            )
        self.model, self.holdout = model, _checked_holdout(holdout)
        self.default_features, self.own_mass = bool(default_features), bool(own_mass)
        self.seed = checked_whole("seed", seed, 0)
        self._adopt(self._score)
        self._most_columns, self._serial = len(self._score_alphas) + 4, model != "linear"

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The columns of the X that the model was fitted on."""
        return self._feature_set.names if self._domain else ()

    def save(self, path: StrPath) -> None:
        """Write what was fitted to a NetCDF file, which `load` reads.

        A model object of your own cannot be stored, and is a `TypeError`: pickle the calibrator.
        """
        if not isinstance(self.model, str):
            raise TypeError(
                "a model object cannot be stored in NetCDF; use a built-in model "
                f"({', '.join(_models.MODELS)}), or keep the calibrator with pickle"
            )
        super().save(path)

    def _predictors(self, points: Points, features: object, posterior: object) -> Block:
        """A posterior joins the forecast's own arrays."""
        given_as = advice("posterior=", "--posterior")
        if self._domain and self._discrete != (posterior is not None):
            was = "with" if self._discrete else "without"
            raise ValueError(f"the calibration was fitted {was} {given_as}, so predict {was} it")
        if posterior is None:
            return self._feature_set.columns(points, self._domain, features)
        if features is not None:
            either = advice("features=", "--feature")
            raise ValueError(
                f"a posterior takes the place of features; drop {either} or {given_as}"
            )
        if self._score.name != "aps":
            needed = advice("score='aps'", "--score aps")
            raise ValueError(f"{given_as} needs class probabilities and {needed}")
        if not isinstance(posterior, Categorical):
            raise TypeError(f"posterior must be a Categorical, not {type(posterior).__name__}")
        other = Points.of(posterior)
        if other.terms != points.terms or other.labelled != points.labelled:
            raise ValueError(
                f"posterior must have the forecast's {points.terms} classes, and labels only if "
                f"the forecast has; it has {other.terms}"
            )
        (masses,) = points.arrays_of(other, "posterior", points.last).values()
        points.arrays = points.arrays | {"posterior": masses}
        return {}

    def _begin(self, points: Points, features: object, **more: object) -> Block:
        domain, self._discrete = self._domain, more["posterior"] is not None
        given = (self.score, self.model, self.holdout, self.default_features)
        is_default = given == ("auto", "linear", None, True) and features is None
        self._falls_back = is_default and not (
            points.has_classes or points.named(more["joint"], "joint")
        )
        if self._discrete:
            self._feature_set = _features.FeatureSet()
            return super()._begin(points, features, **more)
        if not self.own_mass:
            raise ValueError("own_mass=False applies to a posterior; pass posterior=, or drop it")
        if isinstance(self.model, str):
            _models.check_model(self.model, domain.size)
        moments = ["mean"] if points.blueprint is None else ["mean", "spread"]
        defaults = (moments, "auto") if self.default_features else ((), False)
        self._feature_set = _features.FeatureSet.of(points, domain, features, *defaults)
        if not self._feature_set.names:
            raise ValueError(
                f"{advice('default_features=False', '--no-default-features')} leaves no features; "
                + advice("pass features=", "give --feature")
            )
        self._parts = self._split(math.prod(points.sizes[dim] for dim in domain.cases))
        return super()._begin(points, features, **more)

    def _automatic_score(self, points: Points) -> Score:
        return BUILT_IN["signed"]

    def _adopt(self, score: Score) -> None:
        self._score = (
            replace(score, own_mass=self.own_mass) if isinstance(score, LabelSet) else score
        )

    def _split(self, cases: int) -> tuple[Array, Array]:
        """The cases of parts 1 and 2."""
        if self.holdout is None:
            held = min(-(-3 * cases // 10), _MOST_HELD_OUT)
        else:
            held = math.ceil(round(self.holdout * (cases if self.holdout < 1 else 1), 9))
        if held >= cases and not self._falls_back:
            raise ValueError(
                f"a holdout of {held} leaves none of the {cases} case(s) to fit the model on; "
                f"lower {advice('holdout', '--holdout')}, add cases, or use "
                + advice("Split", "--method split")
            )
        return _ranks.split_cases(cases, held, self.seed)

    def _column_names(self) -> list[str]:
        if self._discrete:
            return super()._column_names()
        return [*(f"s{i}" for i in range(len(self._score_alphas))), *self._feature_set.moments]

    def _columns(self, viewer: Viewer, context: Context, block: Block) -> list[Array]:
        if self._discrete:
            return super()._columns(viewer, context, block)
        view = self._view(viewer, context, block)
        if "scores" in block:
            scores = [context.wide("score", block["scores"])]
        else:
            y = context.finite("obs", block["obs"])
            scores = [self._score.values(view, y, alpha) for alpha in self._score_alphas]
        return [*scores, *view.moments[: len(self._feature_set.moments)]]

    def _fit_block(self, block: Block, threads: int | None) -> State:
        """Adds "rows", "seasonal", and a model's arrays for each level that has its own score."""
        if self._discrete:
            return super()._fit_block(block, threads)
        first, second = map(self._domain.rows_of, self._parts)
        missing = np.isnan(block["s0"])
        rows = np.full(len(missing), missing.shape[1])
        if missing.any():
            rows -= missing.sum(axis=1)
        seasonal = self._feature_set.spans_year(block, missing)
        X1, X2 = (self._feature_set.matrix(block, seasonal, part) for part in (first, second))
        state, sides = {"rows": rows, "seasonal": seasonal}, []
        for i in range(len(self._score_alphas)):
            s1, s2 = (_features.stacked([block[f"s{i}"]], at)[..., 0] for at in (first, second))
            fitted = (
                _models.MODELS[self.model].fit(X1, s1, self.seed, threads)
                if isinstance(self.model, str)
                else _custom.Models.fit(self.model, X1, s1)
            )
            z = fitted.transform(X2, s2, threads)
            sides += [-z, z] if self._score.tails == 2 else [z]
            state |= {_prefix(i) + name: values for name, values in fitted.state().items()}
        sides *= len(self._ranking.levels) // len(sides)
        state |= self._ranking.quantiles(
            sides, block["group"][:, second] if "group" in block else None, threads
        )
        state["threshold"][(rows > 0) & ~state["count"].any(axis=1)] = np.inf
        if is_auto(self.score) and "spread" in block:
            means = np.where(missing, np.nan, block["mean"]) if missing.any() else block["mean"]
            state["seen"] = np.stack([end.reduce(means, axis=1) for end in (np.fmin, np.fmax)], 1)
        return self._with_fallback(state, block, threads) if self._falls_back else state

    def _with_fallback(self, state: State, block: Block, threads: int | None) -> State:
        """Adds the state of the score "scaled", and "modelled": 1 for the model's thresholds."""
        needed = [_ranks.cases_needed(level) for level in self._ranking.levels]
        enough = (state["rows"] >= self.MIN_CASES)[:, None, None]
        modelled = enough & (state["count"][..., None] >= needed)
        state |= self._scaled.unlearnt(len(modelled)) | {"modelled": modelled.astype(np.int8)}
        if (some := np.flatnonzero(~modelled.all(axis=(1, 2)))).size:
            rows = {name: block[name][some] for name in ("group", *COLUMNS) if name in block}
            rows.setdefault("spread", np.zeros(rows["mean"].shape))
            plain = self._calibrate_scaled(rows, threads)
            kept = {"threshold": modelled[some], "count": modelled[some].all(axis=2)}
            for name, values in plain.items():
                state[name][some] = np.where(kept.get(name, False), state[name][some], values)
        return state

    def _few_cases(self) -> Array:
        return self._state["modelled"] == 0

    def _finish(self) -> None:
        self._parts = ()
        if self._falls_back and self._state["modelled"][self._state["rows"] > 0].all():
            for name in ("modelled", "learnt", "error_model"):
                del self._state[name]
        super()._finish()
        rows = self._state.get("rows", np.zeros(1))
        if (few := (rows > 0) & (rows < self.MIN_CASES)).any() and not self._falls_back:
            messages.warn(
                f"EpicScore needs a few hundred cases for each calibration, and {few.sum()} of "
                f"{few.size} have fewer than {self.MIN_CASES} (as few as {rows[few].min()}). "
                "Coverage holds, but intervals will be erratic: "
                + advice("use Split, or pool points", "give --method split, or --pool"),
            )

    def _cutoffs(self, view: View, context: Context, block: Block) -> list[Array]:
        thresholds = self._thresholds_at(block)
        if self._discrete:
            return thresholds
        cutoffs = self._model_cutoffs(view, context, block, thresholds)
        if "seen" in self._state:
            cutoffs = self._beyond_the_fit(cutoffs, view, block["index"])
        if "modelled" not in self._state:
            return cutoffs
        modelled = self._state["modelled"][block["index"], np.maximum(block.get("group", 0), 0)]
        plain = self._scaled.cutoffs(self._state, block, view.moments, thresholds)
        return [np.where(modelled[..., edge], cutoffs[edge], own) for edge, own in enumerate(plain)]

    def _beyond_the_fit(self, cutoffs: list[Array], view: View, index: Array) -> list[Array]:
        """The model knows nothing of means outside the range that it has seen. There the interval
        also holds the forecast's own range. That only widens it, so the guarantee stands."""
        (mean, spread), seen = view.moments, self._state["seen"][index]
        outside = (mean < seen[..., 0]) | (mean > seen[..., 1])
        if not outside.any():
            return cutoffs
        own = (self._scaled.multiple(alpha) * spread for alpha in self._alphas for _ in range(2))
        pairs = zip(cutoffs, own, strict=True)
        return [np.where(outside, np.maximum(cutoff, least), cutoff) for cutoff, least in pairs]

    def _model_cutoffs(
        self, view: View, context: Context, block: Block, thresholds: list[Array]
    ) -> list[Array]:
        columns = dict(zip(self._feature_set.moments, view.moments, strict=False))
        columns |= {name: block[name] for name in self._feature_set.given}
        columns |= {f"t{edge}": t for edge, t in enumerate(thresholds)} | {"index": block["index"]}
        shape = np.broadcast_shapes(*(column.shape for column in columns.values()))
        own = [axis for axis, size in enumerate(block["index"].shape) if size > 1]
        rows = [axis for axis in range(len(shape)) if axis not in own]
        if 0 in shape:
            return [np.empty(shape) for _ in thresholds]
        found = fit_points(
            FitStep(self._invert, own, rows, self._serial),
            columns,
            shape,
            Resources(context.threads),
        )
        order = own + rows
        return [
            cutoff.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
            for cutoff in found.values()
        ]

    def _invert(self, block: Block, threads: int | None) -> State:
        """Each edge's threshold, taken back to the score's own scale."""
        index, tails = block["index"][:, 0], self._score.tails
        models = [self._fitted(i, index) for i in range(len(self._score_alphas))]
        X = self._feature_set.matrix(block, self._state["seasonal"][index])
        cutoffs = {}
        for edge in range(len(self._ranking.levels)):
            fitted, t = models[edge // tails % len(models)], block[f"t{edge}"]
            sign = -1.0 if tails == 2 and edge % 2 == 0 else 1.0
            cutoff = sign * fitted.cutoff(X, sign * (t + _SLACK * (1 + np.abs(t))), threads)
            cutoff += _ranks.ROUNDING * np.abs(cutoff)
            if (unbounded := t == np.inf).any():  # Also where the rows were too few for a model.
                cutoff[unbounded & np.isfinite(X).all(-1)] = np.inf
            cutoffs[f"c{edge}"] = cutoff
        return cutoffs

    def _fitted(self, level: int, index: Array) -> _models.Fitted | _custom.Models:
        state = {
            name.removeprefix(_prefix(level)): values[index]
            for name, values in self._state.items()
            if name.startswith(_prefix(level))
        }
        if isinstance(self.model, str):
            return _models.MODELS[self.model](state)
        return _custom.Models(state["objects"])

    def _attributes(self) -> dict[str, str | float]:
        model = self.model if isinstance(self.model, str) else "user"
        return super()._attributes() | {"conformal_model": "discrete" if self._discrete else model}

    def _stored(self) -> storage.StoredModel:
        stored = super()._stored()
        stored.extras.attrs["features"] = json.dumps(self._feature_set._asdict())
        stored.extras.attrs["discrete"] = int(self._discrete)
        return stored

    def _restore(self, stored: storage.StoredModel) -> None:
        super()._restore(stored)
        self._feature_set = _features.FeatureSet(**json.loads(stored.extras.attrs["features"]))
        self._discrete = bool(stored.extras.attrs["discrete"])
        if not self._discrete:
            for level in range(len(self._score_alphas)):
                self._fitted(level, np.arange(len(self._state["seasonal"][:1])))


def _prefix(level: int) -> str:
    """What the names of a level's model start with in the state."""
    return f"model{level or ''}_"


def _checked_holdout(holdout: object) -> float | None:
    if holdout is None:
        return None
    if isinstance(holdout, int | np.integer) and not isinstance(holdout, bool) and holdout >= 1:
        return int(holdout)
    if isinstance(holdout, numbers.Real) and 0 < float(holdout) < 1:
        return float(holdout)
    raise ValueError(
        f"holdout must be a whole number of cases, or a share between 0 and 1, not {holdout!r}"
    )
