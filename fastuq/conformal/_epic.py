"""EPICSCORE: calibrate a score after transforming it by its predictive distribution."""

from __future__ import annotations

import json
import math
import numbers
import os
from typing import Any, Self

import numpy as np
import xarray as xr

from fastuq._core import report
from fastuq._core.arrays import Array
from fastuq._fitting import datasets, storage
from fastuq._fitting import features as _features
from fastuq._fitting.blocks import FitStep, State, in_slabs
from fastuq._fitting.points import Points
from fastuq._forecasts.views import Context, View
from fastuq.conformal import _custom, _models
from fastuq.conformal._calibrator import Block, Calibrator, Dims

_MOST_HELD_OUT = 1000
# Cutoffs are widened by these shares, on the transformed scale and then on the score's own, so
# that no rounding on the way there and back drops a score that ties with the threshold.
_SLACK, _ROUNDING = 1e-10, 1e-14


class EpicScore(Calibrator):
    """EPICSCORE regions (Cabezas, Santos, Ramos and Izbicki, UAI 2025), which adapt to features.

    The cases are split at random. Part 1 fits a Bayesian model F(s | x) of the score s given the
    features x. t is the conformal quantile of F(s | x) on part 2, and the region is
    {y: score(forecast, y) ≤ F⁻¹(t | x)}. It widens where scores are large, or the model is unsure.

    With exchangeable cases, coverage is at least 1 − alpha whatever the model. As for `Split`, that
    is an average over cases, calibration sets and pooled points. A good model also brings the
    coverage given x close to 1 − alpha.

    `model` is "linear" (one fit for each calibration), "gp", "bart" or "mdn" (for pooled points),
    or an object with `fit(X, s)` and a `predict(X)` that gives a `Normal` or `NormalMixture`.
    `holdout` is the size of part 2, as a number of cases or a share; the default is 30 %, and at
    most 1,000 cases. The default features are the forecast's mean and spread and, where the cases
    span a year, the sine and cosine of the day of year. `seed` fixes the split and the model's fit.
    """

    MIN_CASES = 200
    """A calibration with fewer rows than this gets a warning: `Split` is then usually better."""

    _METHOD = "epicscore"
    _OPTIONS = (*Calibrator._OPTIONS, "model", "holdout", "default_features", "seed")

    def __init__(
        self,
        score: Any = "signed",
        *,
        model: Any = "linear",
        alpha: float = 0.1,
        bounds: Any = None,
        holdout: float | None = None,
        default_features: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(score, alpha, bounds)
        if not (model in _models.MODELS if isinstance(model, str) else _custom.is_model(model)):
            raise (ValueError if isinstance(model, str) else TypeError)(
                f"model must be one of {', '.join(_models.MODELS)}, or an object with the methods "
                f"fit(X, s) and predict(X), not {model!r}"
            )
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise ValueError(f"seed must be a whole number from 0 up, not {seed!r}")
        self.model, self.holdout = model, _checked_holdout(holdout)
        self.default_features, self.seed = bool(default_features), int(seed)
        self._recipe = _features.FeatureSet()
        self._discrete = False
        self._parts: tuple[Array, ...] = ()

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The columns of the X that the model was fitted on."""
        self._require_fit()
        return self._recipe.names

    def fit(
        self,
        forecast: Any,
        obs: Any,
        *,
        dim: Dims,
        pool: Dims = (),
        groups: Any = None,
        features: Any = None,
        posterior: Any = None,
        threads: int | None = None,
    ) -> Self:
        """Calibrate as `Split.fit` does, and return the calibrator.

        `features` is a `Dataset` of predictors that broadcast with the forecast, or a
        cases-by-features array. A row with a missing feature is left out. Groups share the model,
        and each has its own threshold. The parts are split by case, never by point.

        `posterior`, a `Categorical` from a Bayesian classifier, takes the discrete route with the
        score "aps": no model is fitted, and every case calibrates the posterior's mass on the
        classes that the forecast ranks at least as high as the observed one.
        """
        if datasets.forecasts(forecast):
            shared = {"dim": dim, "pool": pool, "groups": groups, "features": features}
            return self._fit_each(forecast, obs, posterior=posterior, threads=threads, **shared)
        grid = self._grid_with(forecast, posterior)
        return self._fit(grid, obs, dim, pool, groups, features, threads)

    def predict(
        self,
        forecast: Any,
        *,
        groups: Any = None,
        features: Any = None,
        posterior: Any = None,
        threads: int | None = None,
    ) -> Any:
        """The regions, as from `Split.predict`. Pass the same kinds of argument as to `fit`."""
        if self._variables and datasets.forecasts(forecast):
            shared = {"groups": groups, "features": features, "threads": threads}
            return self._predict_each(forecast, posterior=posterior, **shared)
        self._require_fit()
        if self._discrete != (posterior is not None):
            was = "with" if self._discrete else "without"
            raise ValueError(f"the calibration was fitted {was} posterior=, so predict {was} it")
        return self._predict(self._grid_with(forecast, posterior), groups, features, threads)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As `Split.save`. A model object of your own cannot be stored, and is a `TypeError`."""
        if not isinstance(self.model, str):
            raise TypeError(
                "a model object cannot be stored in NetCDF; use a built-in model "
                f"({', '.join(_models.MODELS)}), or keep the calibrator with pickle"
            )
        super().save(path)

    def _grid_with(self, forecast: Any, posterior: Any) -> Points:
        grid = self._grid(forecast)
        if posterior is not None:
            if self._score.name != "aps":
                raise ValueError("posterior= is the discrete route, which needs score='aps'")
            grid.add_posterior(posterior)
        return grid

    @property
    def _serial(self) -> bool:
        return not self._discrete and self.model != "linear"

    def _begin(self, grid: Points, features: Any) -> Block:
        layout = self._layout
        self._discrete = "posterior" in grid.arrays
        if self._discrete:
            self._recipe = _features.FeatureSet()
            return self._features(grid, features)
        if isinstance(self.model, str):
            _models.check_model(self.model, layout.size)
        self._recipe = _features.FeatureSet.of(grid, layout, features, self.default_features)
        self._parts = self._split(math.prod(grid.sizes[dim] for dim in layout.cases))
        return self._features(grid, features)

    def _split(self, cases: int) -> tuple[Array, Array]:
        """The cases of parts 1 and 2."""
        if self.holdout is None:
            held = min(-(-3 * cases // 10), _MOST_HELD_OUT)
        else:
            held = math.ceil(round(self.holdout * (cases if self.holdout < 1 else 1), 9))
        if held >= cases:
            raise ValueError(
                f"a holdout of {held} leaves none of the {cases} case(s) to fit the model on; "
                "lower holdout, add cases, or use Split"
            )
        order = np.random.default_rng(self.seed).permutation(cases)
        return np.sort(order[held:]), np.sort(order[:held])

    def _features(self, grid: Points, features: Any) -> Block:
        if self._discrete and features is not None:
            raise ValueError("the discrete route fits no model; drop features= or posterior=")
        return self._recipe.columns(grid, self._layout, features)

    def _column_names(self) -> list[str]:
        return super()._column_names() if self._discrete else ["s", *self._recipe.moments]

    def _columns(self, view: View, context: Context, block: Block) -> list[Array]:
        if self._discrete:
            return super()._columns(view, context, block)
        if "scores" in block:
            s = context.wide("score", block["scores"])
        else:
            s = self._score.values(view, context.finite("obs", block["obs"]), self.alpha)
        return [s, *view.moments[: len(self._recipe.moments)]]

    def _fit_block(self, block: Block, threads: int | None) -> State:
        if self._discrete:
            return super()._fit_block(block, threads)
        pooled = np.arange(self._layout.pooled)
        first, second = ((part[:, None] * pooled.size + pooled).ravel() for part in self._parts)
        missing, rows = np.isnan(block["s"]), np.full(len(block["s"]), block["s"].shape[1])
        if gaps := missing.any():
            rows -= missing.sum(axis=1)
        seasonal = self._recipe.spans_year(block, missing if gaps else None)
        X, s = self._recipe.table(block, seasonal, first)
        if isinstance(self.model, str):
            fitted: Any = _models.fit_model(self.model, X, s, seed=self.seed, threads=threads)
        else:
            fitted = _custom.Models.fit(self.model, X, s)
        z = fitted.transform(*self._recipe.table(block, seasonal, second), threads)
        groups = block["group"][:, second] if "group" in block else None
        state = self._quantiles([-z, z][-self._score.tails :], groups, threads)
        state["rows"] = rows
        state["threshold"][(rows > 0) & ~state["count"].any(axis=1)] = np.inf
        model = {f"model_{name}": values for name, values in fitted.state().items()}
        return state | model | {"seasonal": seasonal}

    def _finish(self) -> None:
        self._parts = ()
        super()._finish()
        rows = self._state.get("rows", np.zeros(1))
        if (few := (rows > 0) & (rows < self.MIN_CASES)).any():
            report.warn(
                f"EpicScore needs a few hundred cases for each calibration, and {few.sum()} of "
                f"{few.size} have fewer than {self.MIN_CASES} (as few as {rows[few].min()}). "
                "Coverage holds, but intervals will be erratic: use Split, or pool points",
            )

    def _cutoffs(self, view: View, context: Context, block: Block) -> list[Array]:
        thresholds = super()._cutoffs(view, context, block)
        if self._discrete:
            return thresholds
        columns = dict(zip(self._recipe.moments, view.moments, strict=False))
        columns |= {name: block[name] for name in self._recipe.given}
        columns |= {f"t{tail}": t for tail, t in enumerate(thresholds)} | {"index": block["index"]}
        shape = np.broadcast_shapes(*(column.shape for column in columns.values()))
        own = [axis for axis, size in enumerate(block["index"].shape) if size > 1]
        rows = [axis for axis in range(len(shape)) if axis not in own]
        if 0 in shape:
            return [np.empty(shape) for _ in thresholds]
        found = in_slabs(
            FitStep(self._invert, own, rows, self._serial), columns, shape, context.threads
        )
        order = own + rows
        return [
            cutoff.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
            for cutoff in found.values()
        ]

    def _invert(self, block: Block, threads: int | None) -> State:
        """Each tail's threshold, taken back to the score's own scale."""
        index = block["index"][:, 0]
        fitted = self._fitted(index)
        X = self._recipe.matrix(block, self._state["seasonal"][index])
        cutoffs = {}
        for tail, sign in enumerate((-1.0, 1.0)[-self._score.tails :]):
            t = block[f"t{tail}"]
            cutoff = sign * fitted.cutoff(X, sign * (t + _SLACK * (1 + np.abs(t))), threads)
            cutoff += _ROUNDING * np.abs(cutoff)
            if (unbounded := t == np.inf).any():  # Also where the rows were too few for a model.
                cutoff[unbounded & np.isfinite(X).all(-1)] = np.inf
            cutoffs[f"c{tail}"] = cutoff
        return cutoffs

    def _fitted(self, index: Array) -> Any:
        state = {
            name.removeprefix("model_"): values[index]
            for name, values in self._state.items()
            if name.startswith("model_")
        }
        if isinstance(self.model, str):
            return _models.restore_model(self.model, state)
        return _custom.Models(state["objects"])

    def _attributes(self) -> dict[str, Any]:
        model = self.model if isinstance(self.model, str) else "user"
        return super()._attributes() | {"conformal_model": "discrete" if self._discrete else model}

    def _extras(self) -> xr.Dataset:
        recipe = json.dumps(self._recipe._asdict())
        return xr.Dataset(attrs={"features": recipe, "discrete": int(self._discrete)})

    def _restore(self, stored: storage.Stored) -> None:
        super()._restore(stored)
        self._recipe = _features.FeatureSet(**json.loads(stored.extras.attrs["features"]))
        self._discrete = bool(stored.extras.attrs["discrete"])
        if not self._discrete:
            self._fitted(np.arange(len(self._state["seasonal"][:1])))


def _checked_holdout(holdout: Any) -> float | None:
    if holdout is None:
        return None
    if isinstance(holdout, int | np.integer) and not isinstance(holdout, bool) and holdout >= 1:
        return int(holdout)
    if isinstance(holdout, numbers.Real) and 0 < float(holdout) < 1:
        return float(holdout)
    raise ValueError(
        f"holdout must be a whole number of cases, or a share between 0 and 1, not {holdout!r}"
    )
