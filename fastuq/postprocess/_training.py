"""From the columns of some fits to their state, and what to tell the user of a whole state.

The state's arrays have the axes (fits, groups), and then these. Version 0 is the fit itself, and
the others are its refits. `Regression` explains the entries.

    coefficients         (versions, 2, 2 + features)
    floor, range, count  ()
    status               (versions,)
    offsets              (versions, pooled points), only if they are fitted
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastuq._core import report
from fastuq._core.advice import advice
from fastuq._core.arrays import Array
from fastuq._engine.emos import LEAST_ROWS, FitStatus, Objective, Training, regress
from fastuq._fitting.blocks import Block, State
from fastuq.postprocess._offsets import regress_with_offsets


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

    def fit(self, block: Block, threads: int | None) -> State:
        """The state, and an entry "redundant" for `check_state`, from (fits, rows) columns."""
        if "group" in block:
            states = [self._fit_group(block, group, threads) for group in range(self.groups)]
        else:
            states = [self._fit_rows(block, self.weights, threads)]
        return {name: np.stack([state[name] for state in states], axis=1) for name in states[0]}

    def _fit_group(self, block: Block, group: int, threads: int | None) -> State:
        inside = block["group"] == group
        cases = inside.any(axis=0).reshape(-1, self.sites).any(axis=1)
        cases[0] |= not cases.any()
        rows = np.flatnonzero(cases.repeat(self.sites))
        own = {name: _at_rows(column, rows) for name, column in block.items()}
        own["obs"] = np.where(_at_rows(inside, rows), own["obs"], np.nan)
        weights = None if self.weights is None else self.weights[:, cases]
        if weights is not None:
            weights = weights / weights.mean(axis=1, keepdims=True)
        return self._fit_rows(own, weights, threads)

    def _fit_rows(self, block: Block, weights: Array | None, threads: int | None) -> State:
        data = Training(
            block["obs"],
            block["mean"],
            block.get("spread"),
            [block[key] for key in self.features],
            block.get("years"),
            self.least_years,
            self.sites,
        )
        state = {}
        if self.offsets:
            fit, state["offsets"] = regress_with_offsets(self.objective, data, weights, threads)
        else:
            fit = regress(self.objective, data, weights, threads=threads)
        return state | {
            "coefficients": fit.coefficients,
            "floor": fit.floor,
            "range": fit.range,
            "count": fit.rows_used,
            "status": fit.outcome,
            "redundant": fit.redundant,
        }


def _at_rows(column: Array, rows: Array) -> Array:
    """`column[:, rows]`, without copying a column that all fits share."""
    if column.strides[0] == 0:
        return np.broadcast_to(column[0, rows], (len(column), len(rows)))
    return column.T[rows].T


def check_state(state: State, redundant: Array, user_features: Sequence[str]) -> None:
    """Raise if nothing could be fitted, and warn of the fits that fell short."""
    count, status = state["count"], state["status"]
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
        report.warn(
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
            report.warn(f"in {dropped.sum()} of {dropped.size} fit(s), which leave it out, {cause}")
    if (failed := status[..., 0] == FitStatus.NOT_CONVERGED).any():
        report.warn(
            f"{failed.sum()} of {failed.size} fit(s) did not converge, and keep the best "
            "coefficients that were found. If many observations are exactly equal, as on dry "
            f"days, give that value to {advice('censor=', '--censor')}"
        )
