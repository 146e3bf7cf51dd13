"""Quantile tracking: thresholds that follow the misses of the intervals that were issued."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._engine.order_statistics import order_statistics
from fastuq._fitting import storage
from fastuq._fitting.model import Labels, Observations, checked_whole
from fastuq._fitting.points import Points
from fastuq._fitting.support import BoundsOption
from fastuq._labels.times import date_keys, holds_dates
from fastuq._run.fit_points import State
from fastuq._run.job import Block
from fastuq._run.truth import truth_in, variable_of
from fastuq.conformal import _prediction_sets
from fastuq.conformal._calibrator import Calibrator
from fastuq.conformal._prediction_sets import GROUP_NUMBER, Issued, Regions
from fastuq.conformal._scores import ScoreName, ScoreObject

# A score is left out of σ if it lies this many times the 10 to 90 % range outside that range.
_OUTLIER_RANGES = 10

_Key = int | float | str


class Adaptive(Calibrator):
    """Conformal intervals under drift, by quantile tracking.

    `fit` starts each threshold as `Split` does. Each observation then moves it by
    step × σ × (missed − alpha). σ starts as the standard deviation of that calibration's scores,
    gross outliers aside, and follows the errors if their size changes. A score with two tails, such
    as the default, tracks each at alpha/2. Pooled points share one such move for each case.

    With bounded scores, the share of misses over a long run tends to alpha or less, with no
    assumption on the data. That is an average over time, for each calibration and group; it says
    nothing of any one day.

    `window` is the number of latest cases for which the calibrator remembers what it has counted.
    It and `step` may be assigned at any time.
    """

    _METHOD = "adaptive"
    _OPTIONS = (*Calibrator._OPTIONS, "step", "window")
    _TOO_FEW = "their intervals are infinite until updates have brought enough"

    def __init__(
        self,
        score: ScoreName | ScoreObject = "auto",
        *,
        alpha: float | Sequence[float] = 0.1,
        step: float = 0.1,
        bounds: BoundsOption = "auto",
        window: int = 128,
    ) -> None:
        super().__init__(score, alpha, bounds)
        if not isinstance(step, int | float | np.number) or not 0 < step < np.inf:
            raise ValueError(f"step must be a positive number, such as 0.1, not {step!r}")
        self.step, self.window = float(step), checked_whole("window", window, 1)
        self._ledger = Ledger()

    def _change_option(self, name: str, value: object) -> None:
        """Only how updates are made may change, since the fit does not depend on that."""
        if name not in ("step", "window"):
            super()._change_option(name, value)
        options = self._options
        options[name] = value
        checked = getattr(Adaptive(**options), name)
        for part in (self, *self._variables.values()):
            vars(part)[name] = checked

    def update(
        self,
        issued: Issued,
        obs: Observations,
        *,
        case: ArrayLike | None = None,
        groups: Labels | None = None,
    ) -> Self:
        """Move the thresholds by the misses of `issued`, a result of `predict`, and return self.

        Each (case, point) counts once, when its observation is finite. So a repeat changes nothing,
        and a late observation counts when it comes, against the interval that was issued.

        Labelled intervals carry their case labels and groups, also through a file. With NumPy, name
        the cases with `case` (numbers, dates or strings that sort in time), and pass `groups`.
        A case older than the `window` latest is a ValueError. After any error nothing has changed.

        `issued` may hold any number of cases. Beyond a threshold's first ten, each is judged as if
        the earlier ones had already moved its interval, so many at once act as daily updates do.
        Dates within the period of `fit` are skipped. A group that `fit` never saw is not learnt,
        and gives a warning. An observation well beyond the bounds is left out, with a warning.
        """
        if self._variables and (parts := _prediction_sets.by_variable(issued)):
            self._variables = self._variables | {
                name: copy.copy(self._variable(name)).update(
                    part,
                    truth_in(obs, name, self._variables),
                    case=case,
                    groups=variable_of(groups, name, "groups", self._variables),
                )
                for name, part in parts.items()
            }
        else:
            self._update_in_parts([(issued, obs)], case, groups)
        return self

    def _update_in_parts(
        self,
        parts: Iterable[tuple[Issued, Observations]],
        case: ArrayLike | None = None,
        groups: Labels | None = None,
    ) -> int:
        """One update from pairs of intervals and observations, of which one is held at a time.

        Gives the number of dates that were skipped.
        """
        from fastuq.conformal._update import Update  # It imports Numba.

        update = Update(self)
        for issued, obs in parts:
            update.add(issued, obs, case, groups)
        self._state, self._ledger = update.finish()
        return len(update.skipped)

    def _issue(self, regions: Regions, points: Points, groups: Array | None) -> Regions:
        if groups is None or not isinstance(regions, xr.Dataset):
            return regions
        attrs = {"long_name": "place of the group among the calibration's"}
        attrs["groups"] = json.dumps(self._domain.groups)  # A later fit may have other groups.
        numbers = np.broadcast_to(groups, points.shape)
        return regions.assign({GROUP_NUMBER: (points.dims, numbers, attrs)})

    def _begin(self, points: Points, features: object, **more: object) -> Block:
        if len(self._domain.cases) != 1:
            raise ValueError("Adaptive takes one dim, the one that runs in time; pool the others")
        if points.named(more["joint"], "joint"):
            raise ValueError(
                "Adaptive moves each point's threshold alone, so it cannot cover points jointly; "
                f"use {advice('Split or EpicScore', '--method split')}, and calibrate again "
                "from time to time"
            )
        self._ledger = Ledger()
        return super()._begin(points, features, **more)

    def _calibrate_sides(
        self, sides: list[Array], groups: Array | None, threads: int | None
    ) -> State:
        """Adds "largest" for each edge, and "scale", which is σ, for each level if it is listed."""
        state = super()._calibrate_sides(sides, groups, threads)
        grouped, tails = groups is None or groups >= 0, self._score.tails
        sides = [np.where(np.isfinite(s) & grouped, s, np.nan) for s in sides]
        largest = [np.fmax.reduce(side, axis=1, initial=-np.inf) for side in sides]
        scale = np.stack([_robust_sd(side, threads) for side in sides[tails - 1 :: tails]], axis=-1)
        state |= {"scale": scale if self._listed_alphas else scale[:, 0]}
        return state | {"largest": np.stack(largest, axis=-1)}

    def _stored(self) -> storage.StoredModel:
        stored = super()._stored()
        self._ledger.add_to(stored.extras)
        return stored

    def _restore(self, stored: storage.StoredModel) -> None:
        super()._restore(stored)
        self._ledger = Ledger.from_dataset(stored.extras)


def _robust_sd(scores: Array, threads: int | None) -> Array:
    """The standard deviation of each row of scores, without NaN and gross outliers."""
    n = np.arange(scores.shape[1] + 1)
    inner = np.where(n > 3, np.maximum(n // 10, 1), 0)  # The scores beyond each end of the range.
    (low, high), _ = order_statistics(scores, np.stack([inner + 1, n - inner]), threads)
    reach = _OUTLIER_RANGES * (high - low)
    used = (scores >= (low - reach)[:, None]) & (scores <= (high + reach)[:, None])
    kept, count = np.ascontiguousarray(np.where(used, scores, 0)), used.sum(axis=1)
    gaps = np.ascontiguousarray(used * (kept - (kept.sum(axis=1) / count)[:, None]))
    return np.where(low < high, np.sqrt((gaps**2).sum(axis=1) / np.maximum(count - 1, 1)), 0.0)


@dataclass
class Ledger:
    """Which points have been counted for each of the latest cases, as a row of bits.

    Cases are keyed by values that put them in order.
    """

    kind: str = ""
    """What names the cases: "date", "number" or "text"."""
    counted: dict[_Key, Array] = field(default_factory=dict)
    forgotten: _Key | None = None
    """The latest case that has left the window."""

    def admit(self, labels: Array, window: int) -> list[_Key]:
        """The keys under which to record these cases. Refuses cases that are too old."""
        kind, keys = _keys(labels)
        if self.kind not in ("", kind):
            raise ValueError(f"earlier cases were named by {self.kind}, and these are by {kind}")
        for label, key in zip(labels, keys, strict=True):
            if self.forgotten is not None and key <= self.forgotten:
                raise ValueError(
                    f"the case {label} is older than the latest {window} that the calibration "
                    "remembers, so it may have been counted already; leave it out, or calibrate "
                    "with a larger window. Nothing was changed"
                )
        self.kind = kind
        return keys

    def record(self, key: _Key, points: Array, total: int) -> Array:
        """Mark these different points for a case, and tell which were not marked before."""
        marks = np.zeros(total, np.uint8)
        if key in self.counted:
            marks = np.unpackbits(self.counted[key], count=total)
        fresh = marks[points] == 0
        if fresh.any():
            marks[points] = 1
            self.counted[key] = np.packbits(marks)
        return fresh

    def trim(self, window: int) -> None:
        for key in sorted(self.counted)[:-window]:
            del self.counted[key]
            self.forgotten = key

    def add_to(self, dataset: xr.Dataset) -> None:
        if self.counted:
            dataset["counted_case"] = "counted_row", np.array(list(self.counted))
            dataset["counted"] = ("counted_row", "counted_byte"), list(self.counted.values())
            dataset.attrs["case_kind"] = self.kind
        if self.forgotten is not None:
            dataset["forgotten_case"] = self.forgotten

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Ledger:
        if "case_kind" not in dataset.attrs:
            return cls()
        rows = zip(dataset["counted_case"].values.tolist(), dataset["counted"].values, strict=True)
        forgotten = dataset["forgotten_case"].item() if "forgotten_case" in dataset else None
        return cls(dataset.attrs["case_kind"], dict(rows), forgotten)


def _keys(labels: Array) -> tuple[str, list]:
    if holds_dates(variable := xr.Variable("case", labels)):
        return "date", date_keys(variable).tolist()
    if labels.dtype.kind in "iuf":
        return "number", labels.tolist()
    if labels.dtype.kind == "m":
        return "number", (labels / np.timedelta64(1, "s")).tolist()
    return "text", [str(label) for label in labels]
