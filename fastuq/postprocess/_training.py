"""From the columns of some fits to their state, and what to tell the user of a whole state.

The state's arrays have the axes (fits, groups), and then these. Version 0 is the fit itself, and
the others are its refits. Cross-validation puts the fits that leave out each fold side by side, in
the place of their group. `Regression` explains the entries.

    coefficients         (versions, 2, 2 + features)
    floor, range, count  ()
    status               (versions,)
    offsets              (versions, pooled points), only if they are fitted
    seen                 (predictors, 2): the least and the greatest mean, spread and features
    log_shift            (), only with the predictor log(members' mean + log_shift)
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array, stored_entries
from fastuq._base.messages import advice
from fastuq._engine.emos import LEAST_ROWS, FitStatus, Objective, Regression, Training, regress
from fastuq._fitting.features import at_rows
from fastuq._fitting.model import NO_CASES
from fastuq._run.fit_points import State
from fastuq._run.job import Block
from fastuq.postprocess._design import Design
from fastuq.postprocess._prediction import log_size, squared_size

_SPENT_CASES = {"normal": 0.95, "logistic": 0.75}
"""Each coefficient's part of k in `_widen`. With these, 90 % ranges from 20 to 60 cases cover about
90 % of simulated new ones. The logistic's heavier tails do part of that work."""
_AMPLE_CASES = 100
"""With this many cases for each coefficient, a fit is not widened."""
# A fit's refits are stretched if its weights vary less than the first, and void under the second.
_FULL_VARIANCE, _LEAST_VARIANCE = 0.9, 0.01
_LOG_SHIFT = 0.3
"""What is added to the members' mean before its logarithm, as a share of its average."""
_PILED_SHARE = 0.1
"""With more of its observations on a bound, a truncated distribution does not suit a point."""

# The rounds of `_regress_with_offsets`, for the fit and then for its refits.
_MOST_ROUNDS = 30
_REFIT_ROUNDS = 3
# A fit is settled when its shifts move by less than this share of the errors' deviation.
_SETTLED = 0.005


class Trainer(NamedTuple):
    """All that fitting needs besides the data."""

    objective: Objective
    design: Design
    least_years: float
    sites: int
    groups: int
    offsets: bool
    weights: Array | None
    """(refits, cases)"""

    def fit(self, block: Block, threads: int | None) -> State:
        """The state, and three entries that `check_state` takes out, from (fits, rows) columns."""
        states = []
        for group in range(self.groups):
            trainer, rows = self._among(block, "group", np.equal, group)
            for fold in range(len(self.design.folds) or 1):
                own, history = trainer._among(rows, "fold", np.not_equal, fold)
                state = own._fit_rows(history, threads)
                states.append(state | {"needed": _is_needed(rows, fold, state["count"])})
        return {name: np.stack([state[name] for state in states], axis=1) for name in states[0]}

    def _among(self, block: Block, key: str, compare: np.ufunc, to: int) -> tuple[Trainer, Block]:
        """The rows whose number under `key`, if there is one, passes the comparison.

        These are the cases and the sites at which any fit has such a row. The others there are NaN.
        """
        if key not in block:
            return self, block
        inside = compare(stored_entries(block[key]), to)
        inside = np.broadcast_to(inside, (len(inside), block["obs"].shape[1]))
        occurs = inside.any(axis=0).reshape(-1, self.sites)
        cases, sites = np.asarray(occurs.any(axis=1)), np.asarray(occurs.any(axis=0)) | self.offsets
        if not cases.any():
            cases[0] = sites[0] = True
        rows = np.flatnonzero(cases[:, None] & sites)
        own = {name: at_rows(column, rows) for name, column in block.items() if name != key}
        if not (inside := inside[:, rows]).all():
            own["obs"] = np.where(inside, own["obs"], np.nan)
        weights = None if self.weights is None else self.weights[:, cases]
        return self._replace(sites=int(sites.sum()), weights=weights), own

    def _fit_rows(self, block: Block, threads: int | None) -> State:
        design, weights = self.design, self.weights
        spread, features = block.get("spread"), [block[key] for key in design.features.given]
        predictors = [block["mean"], np.zeros((1, 1)) if spread is None else spread, *features]
        used = _used_rows([block["obs"], *predictors])
        state = {
            "seen": np.stack([_range(column, used, len(block["obs"])) for column in predictors], 1)
        }
        if design.has_log_mean:
            sizes = squared_size(*predictors[:2])
            total = sizes.sum(axis=1, where=used)
            state["log_shift"] = (
                _LOG_SHIFT * total / np.maximum(np.broadcast_to(used, sizes.shape).sum(axis=1), 1)
            )
            features.append(log_size(sizes, state["log_shift"][:, None]))
        years = block.get("years")
        data = Training(
            block["obs"], block["mean"], spread, features, years, self.least_years, self.sites
        )
        if self.offsets:
            fit, state["offsets"] = _regress_with_offsets(self.objective, data, weights, threads)
        else:
            fit = regress(self.objective, data, weights, threads=threads)
        state |= {
            "coefficients": fit.coefficients,
            "floor": fit.floor,
            "range": fit.range,
            "count": fit.rows_used,
            "status": fit.outcome,
            "redundant": fit.redundant[:, : len(design.features.given)],
            "piled": self._piled(data.obs),
        }
        if design.choice:
            _widen(fit.coefficients, fit.rows_used, _SPENT_CASES[self.objective.family])
        if weights is not None:
            _stretch_refits(state, fit.weight_variance)
        return state

    def _piled(self, obs: Array) -> Array:
        """Which fits have many observations on a truncation bound."""
        if not self.objective.truncated:
            return np.zeros(len(obs), bool)
        on_bound = (obs == self.objective.lower) | (obs == self.objective.upper)
        return on_bound.sum(axis=1) > _PILED_SHARE * np.isfinite(obs).sum(axis=1)


def _is_needed(rows: Block, fold: int, count: Array) -> Array:
    """Which fits have cases or, in cross-validation, observed cases of their fold to predict."""
    if "fold" not in rows:
        return count > 0
    return np.asarray(((rows["fold"] == fold) & ~np.isnan(rows["obs"])).any(axis=1))


def _used_rows(columns: Sequence[Array]) -> Array:
    """Where no column is NaN, or just True."""
    distinct = [stored_entries(column) for column in columns]
    gaps = [np.isnan(column) for column in distinct if np.isnan(column.sum())]
    return ~functools.reduce(np.logical_or, gaps) if gaps else np.array(True)


def _range(column: Array, used: Array, fits: int) -> Array:
    """(fits, 2): the least and the greatest value in the rows used."""
    values = stored_entries(column) if used.ndim == 0 else np.where(used, column, np.nan)
    ends = np.stack([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)], axis=1)
    return np.broadcast_to(ends, (fits, 2))


def _widen(coefficients: Array, cases: Array, spent: float) -> None:
    """Multiply the scale of a short history by (n + k) / (n − k), in place. Errors on the n cases
    of a fit are smaller than those on new ones, and the more so for each coefficient."""
    used = np.count_nonzero(coefficients[:, 0], axis=(1, 2))
    is_short = (used < cases) & (cases < _AMPLE_CASES * used)
    share = np.where(is_short, spent * used / np.maximum(cases, 1), 0)
    coefficients[:, :, 1, 0] += 2 * np.arctanh(share)[:, None]


def _stretch_refits(state: State, weight_variance: Array) -> None:
    """Give back, in place, the spread that refits lack where a fit's cases cover few blocks.

    That happens at a station with a short record, and in a small group. The refits' variance about
    the fit is proportional to `weight_variance`, the (fits, versions) variance of the weights over
    the fit's own cases, which should be 1. If all those cases share a weight, the refits are NaN.
    """
    status, variance = state["status"], weight_variance[:, 1:].mean(axis=1)
    short = ~np.isin(status[:, 0], (FitStatus.EXACT, FitStatus.TOO_FEW)) & (
        variance < _FULL_VARIANCE
    )
    void = short & (variance < _LEAST_VARIANCE)
    status[void, 1:] = FitStatus.TOO_FEW
    factor = np.where(void, np.nan, variance)[short] ** -0.5
    for name in state.keys() & {"coefficients", "offsets"}:
        fit, refits = state[name][short, :1], state[name][short, 1:]
        state[name][short, 1:] = fit + ((refits - fit).T * factor).T


def check_state(state: State, design: Design) -> None:
    """Make NaN the fits that fell short, with a warning, or raise if those are all of them."""
    count, status, users = state["count"], state["status"], design.features.users
    redundant, piled, needed = (state.pop(name) for name in ("redundant", "piled", "needed"))
    few, pool = status[..., 0] == FitStatus.TOO_FEW, advice("pool=", "--pool")
    if not count.any():
        raise ValueError(NO_CASES)
    cure = (
        f"a fit needs {LEAST_ROWS} cases for each of its coefficients. Add cases, {pool} points, "
        f"or use fewer groups and features{', or smaller folds' if design.folds else ''}"
    )
    by_fold = count.reshape(-1, len(design.folds) or 1)
    for fold in np.flatnonzero(few.reshape(by_fold.shape).all(axis=0)).tolist():
        without = f" without the fold {design.folds[fold]!r}" if design.folds else ""
        most = by_fold[:, fold].max()
        raise ValueError(f"there are too few cases to fit on{without}, {most} at most: {cure}")
    if not (needed & ~few).any():
        raise ValueError(
            "no case can be predicted from the other folds, since each point or group has nearly "
            f"all its cases in one fold; {pool} the points, or choose folds that cut through them"
        )
    if (short := few & needed).any():
        messages.warn(
            f"{short.sum()} of {short.size} fit(s) have too few cases (as few as "
            f"{count[short].min()}), so their forecasts are NaN: {cure}"
        )
    of_users = redundant[~few][:, redundant.shape[-1] - len(users) :]
    for name, dropped in zip(users, of_users.T, strict=True):
        cause = (
            f"the feature {name!r} is constant, or collinear with the forecast's mean or spread, "
            "the season or an earlier feature"
        )
        if dropped.all():
            raise ValueError(f"{cause}; leave it out, or {pool} the points between which it varies")
        if dropped.any():
            messages.warn(
                f"in {dropped.sum()} of {dropped.size} fit(s), which leave it out, {cause}"
            )
    foretold = (status[..., 0] == FitStatus.EXACT) & (state["range"] > 0) & bool(users)
    unsettled = status == FitStatus.NOT_CONVERGED
    censor = advice("censor=", "--censor")
    unusable = {
        "the predictors give each observation exactly, which leaves no spread; leave out any "
        "feature that is made from the observations": foretold,
        f"over {_PILED_SHARE:.0%} of the observations lie on a truncation bound, which has no "
        f"probability; give the bounds to {censor} instead": piled & ~few,
        "the fit did not converge: its scale falls without end where many cases are forecast "
        f"exactly. If those lie on a bound, as dry days do, give it to {censor}; or else use "
        + advice("loss='crps'", "--loss crps"): unsettled[..., 0],
    }
    for cause, fits in unusable.items():
        if (fits | few).all():
            raise ValueError(cause)
        if fits.any():
            state["coefficients"][fits] = np.nan
            messages.warn(f"{fits.sum()} of {fits.size} fit(s) give NaN, since {cause}")
    if (only_refits := unsettled & ~unsettled[..., :1]).any():
        state["coefficients"][only_refits] = np.nan
        messages.warn(f"{only_refits.sum()} refit(s) did not converge, and give NaN")
    if (void := ~few & (status == FitStatus.TOO_FEW).any(axis=-1)).any():
        messages.warn(
            f"the cases of {void.sum()} of {void.size} fit(s) lie within one block, so their "
            f"refits are NaN; add cases, or lower {advice('block=', '--block')}"
        )


def _regress_with_offsets(
    objective: Objective, data: Training, weights: Array | None, threads: int | None
) -> tuple[Regression, Array]:
    """`regress`, and the shifts as (fits, versions, sites). Refits keep the fit's k.

    The shifts are random effects. A site with n cases keeps n / (n + k) of its mean error, where k
    is the variance of errors within sites over the variance between them. An "error" is the Newton
    step that the loss asks of the location, so censored cases count for what they say. Shifts and
    coefficients are improved in turn.
    """
    fits = len(data.obs)
    offsets, inverse_k = np.zeros((fits, 1, data.sites)), np.zeros((fits, 1, 1))
    moving = np.ones((fits, 1, 1), bool)
    fit = regress(objective, data, None, offsets, threads)
    for _ in range(_MOST_ROUNDS):
        sites = _Sites.of(fit)
        within, between = sites.variances(offsets)
        moving &= within > 0
        inverse_k = np.where(moving, np.maximum(between / within, 0), inverse_k)
        step = sites.step(offsets, inverse_k)
        moving &= sites.mean(step**2) > _SETTLED**2 * within
        if not moving.any():
            break
        offsets = np.where(moving, offsets + step, offsets)
        fit = regress(objective, data, None, offsets, threads)

    if weights is not None:
        offsets = offsets.repeat(1 + len(weights), axis=1)
        fit = regress(objective, data, weights, offsets, threads)
        for _ in range(_REFIT_ROUNDS):
            offsets[:, 1:] += _Sites.of(fit).step(offsets, inverse_k)[:, 1:]
            fit = regress(objective, data, weights, offsets, threads)

    # The shifts have taken up this share of the errors' variance on the past cases, and their own
    # noise adds as much on new ones.
    used = np.nan_to_num(sites.mean(inverse_k / (1 + sites.weight * inverse_k)))[..., 0]
    fit.coefficients[:, :, 1, 0] += np.arctanh(used)
    return fit, offsets


class _Sites(NamedTuple):
    """Sums over each site's cases, as (fits, versions, sites). See `fq_emos_site`."""

    weight: Array
    slope: Array
    squared_slope: Array
    curvature: Array

    @classmethod
    def of(cls, fit: Regression) -> _Sites:
        return cls(*(np.ascontiguousarray(fit.site_sums[n]) for n in cls._fields))

    def mean(self, values: Array) -> Array:
        """The mean over all cases of a value that each site has."""
        return _total(self.weight * values) / _total(self.weight)

    @property
    def case_curvature(self) -> Array:
        return _total(self.curvature) / _total(self.weight)

    def variances(self, offsets: Array) -> tuple[Array, Array]:
        """Within sites and between them, by one-way analysis of variance. NaN if unknown."""
        cases, sites = _total(self.weight), _total(self.weight > 0)
        mean_slope = self.slope / np.maximum(self.weight, 1)
        within = _total(self.squared_slope - self.slope * mean_slope) / (cases - sites)
        within /= self.case_curvature**2
        errors = offsets - mean_slope / self.case_curvature
        scatter = cases * self.mean((errors - self.mean(errors)) ** 2)
        between = (scatter - (sites - 1) * within) / (cases - self.mean(self.weight))
        return np.where((sites > 1) & (sites < cases), within, np.nan), between

    def step(self, offsets: Array, inverse_k: Array) -> Array:
        """Newton's step for the loss plus a penalty of k cases' curvature on each shift."""
        typical = self.case_curvature
        # Far from a site's optimum the CRPS is almost straight, and its curvature no guide.
        curvature = np.maximum(self.curvature, self.weight * typical)
        step = -(inverse_k * self.slope + typical * offsets) / (inverse_k * curvature + typical)
        return np.where(typical > 0, step, 0)


def _total(values: Array) -> Array:
    return values.sum(axis=-1, keepdims=True)
