"""From the columns of some fits to their state, and what to tell the user of a whole state.

The state's arrays have the axes (fits, groups), and then these. Version 0 is the fit itself, and
the others are its refits. `Regression` explains the entries.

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
from fastuq._engine.emos import LEAST_ROWS, FitStatus, Objective, Training, regress
from fastuq._run.fit_points import State
from fastuq._run.job import Block
from fastuq.postprocess._bootstrap import stretch_refits
from fastuq.postprocess._offsets import regress_with_offsets
from fastuq.postprocess._prediction import log_size, squared_size

_SPENT_CASES = {"normal": 0.95, "logistic": 0.75}
"""Each coefficient's part of k in `_widen`. With these, 90 % ranges from 20 to 60 cases cover about
90 % of simulated new ones. The logistic's heavier tails do part of that work."""
_AMPLE_CASES = 100
"""With this many cases for each coefficient, a fit is not widened."""
_LOG_SHIFT = 0.3
"""What is added to the members' mean before its logarithm, as a share of its average."""
_PILED_SHARE = 0.1
"""With more of its observations on a bound, a truncated distribution does not suit a point."""


class Trainer(NamedTuple):
    """All that fitting needs besides the data."""

    objective: Objective
    features: Sequence[str]
    """The keys of the season's and the user's columns."""
    least_years: float
    sites: int
    groups: int
    offsets: bool
    weights: Array | None
    """(refits, cases)"""
    log_mean: bool
    """Whether the logarithm of the members' mean is the last predictor."""
    widens: bool
    """Whether the scale is widened for the uncertainty of the coefficients."""
    folds: int = 0
    """If not 0, each group is fitted that many times, each without the rows of one "fold"."""

    def fit(self, block: Block, threads: int | None) -> State:
        """The state, and two entries that `check_state` takes out, from (fits, rows) columns."""
        histories = [block]
        if self.folds:
            histories = [
                block | {"obs": np.where(block["fold"] == fold, np.nan, block["obs"])}
                for fold in range(self.folds)
            ]
        if "group" in block:
            groups = range(self.groups)
            states = [self._fit_group(each, at, threads) for at in groups for each in histories]
        else:
            states = [self._fit_rows(each, self.weights, threads) for each in histories]
        return {name: np.stack([state[name] for state in states], axis=1) for name in states[0]}

    def _fit_group(self, block: Block, group: int, threads: int | None) -> State:
        inside = block["group"] == group
        cases = inside.any(axis=0).reshape(-1, self.sites).any(axis=1)
        cases[0] |= not cases.any()
        rows = np.flatnonzero(cases.repeat(self.sites))
        own = {name: _at_rows(column, rows) for name, column in block.items()}
        own["obs"] = np.where(_at_rows(inside, rows), own["obs"], np.nan)
        weights = None if self.weights is None else self.weights[:, cases]
        return self._fit_rows(own, weights, threads)

    def _fit_rows(self, block: Block, weights: Array | None, threads: int | None) -> State:
        spread, features = block.get("spread"), [block[key] for key in self.features]
        predictors = [block["mean"], np.zeros((1, 1)) if spread is None else spread, *features]
        used = _used_rows([block["obs"], *predictors])
        state = {
            "seen": np.stack([_range(column, used, len(block["obs"])) for column in predictors], 1)
        }
        if self.log_mean:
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
            fit, state["offsets"] = regress_with_offsets(self.objective, data, weights, threads)
        else:
            fit = regress(self.objective, data, weights, threads=threads)
        state |= {
            "coefficients": fit.coefficients,
            "floor": fit.floor,
            "range": fit.range,
            "count": fit.rows_used,
            "status": fit.outcome,
            "redundant": fit.redundant[:, : len(self.features)],
            "piled": self._piled(data.obs),
        }
        if self.widens:
            _widen(fit.coefficients, fit.rows_used, _SPENT_CASES[self.objective.family])
        if weights is not None:
            stretch_refits(state, fit.weight_variance)
        return state

    def _piled(self, obs: Array) -> Array:
        """Which fits have many observations on a truncation bound."""
        if not self.objective.truncated:
            return np.zeros(len(obs), bool)
        on_bound = (obs == self.objective.lower) | (obs == self.objective.upper)
        return on_bound.sum(axis=1) > _PILED_SHARE * np.isfinite(obs).sum(axis=1)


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


def _at_rows(column: Array, rows: Array) -> Array:
    """`column[:, rows]`, without copying a column that all fits share."""
    if column.strides[0] == 0:
        return np.broadcast_to(column[0, rows], (len(column), len(rows)))
    return column.T[rows].T


def check_state(state: State, user_features: Sequence[str]) -> None:
    """Raise if nothing could be fitted, and warn of the fits that fell short."""
    count, status = state["count"], state["status"]
    redundant, piled = state.pop("redundant"), state.pop("piled")
    few = status[..., 0] == FitStatus.TOO_FEW
    if not count.any():
        raise ValueError(
            "no case has both a forecast and an observation (and its group and features), so "
            "there is nothing to fit on; check that their times overlap"
        )
    cure = (
        f"a fit needs {LEAST_ROWS} cases for each of its coefficients. Add cases, "
        f"{advice('pool=', '--pool')} points, or use fewer groups and features"
    )
    if few.all():
        raise ValueError(f"there are too few cases to fit on, {count.max()} at most: {cure}")
    if (short := few & (count > 0)).any():
        messages.warn(
            f"{short.sum()} of {short.size} fit(s) have too few cases (as few as "
            f"{count[short].min()}), so their forecasts are NaN: {cure}"
        )
    of_users = redundant[~few][:, redundant.shape[-1] - len(user_features) :]
    for name, dropped in zip(user_features, of_users.T, strict=True):
        cause = (
            f"the feature {name!r} is constant, or collinear with the forecast's mean or spread, "
            "the season or an earlier feature"
        )
        if dropped.all():
            raise ValueError(
                f"{cause}; leave it out, or {advice('pool=', '--pool')} the points between which "
                "it varies"
            )
        if dropped.any():
            messages.warn(
                f"in {dropped.sum()} of {dropped.size} fit(s), which leave it out, {cause}"
            )
    foretold = (status[..., 0] == FitStatus.EXACT) & (state["range"] > 0)
    if user_features and foretold.any():
        messages.warn(
            f"in {foretold.sum()} of {foretold.size} fit(s), the predictors give each observation "
            "exactly, so the forecasts will have no spread; check that no feature is made from "
            "the observations"
        )
    if (piled := piled & ~few).any():
        messages.warn(
            f"in {piled.sum()} of {piled.size} fit(s), over {_PILED_SHARE:.0%} of the observations "
            "lie on a truncation bound, which has no probability, so the coefficients may be "
            f"arbitrary; give the bounds to {advice('censor=', '--censor')} instead"
        )
    if (void := ~few & (status == FitStatus.TOO_FEW).any(axis=-1)).any():
        messages.warn(
            f"the cases of {void.sum()} of {void.size} fit(s) lie within one block, so their "
            f"refits are NaN; add cases, or lower {advice('block=', '--block')}"
        )
    _warn_if_not_converged(status == FitStatus.NOT_CONVERGED)


def _warn_if_not_converged(failed: Array) -> None:
    counts = [
        f"{part.sum()} of {part.size} {noun}(s)"
        for noun, part in (("fit", failed[..., 0]), ("refit", failed[..., 1:]))
        if part.any()
    ]
    if counts:
        messages.warn(
            f"{' and '.join(counts)} did not converge, and keep the best coefficients that were "
            "found. That happens where many cases are forecast exactly. If those are dry days, "
            f"or others on a bound, {advice('censor=', '--censor')} should name it"
        )
