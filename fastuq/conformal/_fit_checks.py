"""Signs in a calibration's own cases that its regions will mislead, and the warnings for them.

A calibrator adds the columns that `FitChecks` names to its scores, and what `counts` gives to its
state. `warn` takes those counts out again, so none is stored.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._fitting.points import Points
from fastuq._run.fit_points import State
from fastuq._run.job import Block
from fastuq._scores.compute.view import FLOOR, View
from fastuq.conformal._bounds import Limits
from fastuq.conformal._scores import Score


@dataclass(frozen=True)
class FitChecks:
    """The checks that apply to one fit."""

    score: Score
    floor: bool = False
    """Whether the score divides by a spread that is at least `FLOOR`."""
    limits: Limits | None = None
    """The bounds that the user gave."""

    @classmethod
    def of(cls, score: Score, points: Points, limits: Limits | None) -> FitChecks:
        floor = score.floored and (score.name != "density" or points.view_type.FLOORED)
        return cls(score, floor, limits)

    @property
    def names(self) -> list[str]:
        applies = {"floor_votes": self.floor, "beyond": self.limits}
        return [name for name, used in applies.items() if used]

    def columns(self, view: View, obs: Array) -> list[Array]:
        """The arrays that `names` names."""
        found = [self.score.floor_votes(view)] if self.floor else []
        return found + ([self.limits.beyond(obs).astype(np.float64)] if self.limits else [])

    def counts(self, block: Block) -> State:
        """What each calibration's columns add up to."""
        counts = {"floored": block["floor_votes"].sum(axis=1) > 0} if self.floor else {}
        return counts | ({"beyond": block["beyond"].sum(axis=1)} if self.limits else {})

    def warn(self, state: State) -> None:
        """Take the entries of `counts` out of the whole state, and warn of what they show."""
        if self.floor and (floored := state.pop("floored")).any():
            messages.warn(
                f"in {floored.sum()} of {floored.size} calibration(s) most spreads are under "
                f"{FLOOR:g}, the floor of the score {self.score.name!r}. Coverage holds, but the "
                "regions will hardly follow the spread: rescale the forecast and the observations, "
                "as from kg m-2 s-1 to mm a day"
            )
        if self.limits and (beyond := int(state.pop("beyond").sum())):
            messages.warn(
                f"{beyond:,} observation(s) lie beyond the bounds {self.limits.bounds}, so no "
                "interval can hold them and coverage will fall short; clip the observations to "
                "the bounds, mask fill values, or widen the bounds"
            )
