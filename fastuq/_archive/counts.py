"""The counts of a streamed run: for each block, as a store's markers keep them, and in total."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from fastuq._core.report import Tally


class Marker(TypedDict):
    """A block's counts in JSON's types. The keys are part of the store's format."""

    points: int
    undefined: int
    missing: dict[str, int]
    invalid: dict[str, int]
    too_few: int
    overflow: bool
    unshared: NotRequired[int]


@dataclass
class Counts:
    """What was met in a region, in a block, or in any sum of those."""

    points: int = 0
    undefined: int = 0
    """Points at which some result is NaN."""
    tally: Tally = field(default_factory=Tally)
    unshared: int = 0
    """Results that a mean leaves out because another model has none there."""

    def add(self, other: Counts) -> None:
        self.points += other.points
        self.undefined += other.undefined
        self.tally.add(other.tally)
        self.unshared += other.unshared

    def marker(self) -> Marker:
        return Marker(
            points=self.points,
            undefined=self.undefined,
            missing=self.tally.missing,
            invalid=self.tally.invalid,
            too_few=self.tally.too_few,
            overflow=bool(self.tally.undefined),
            unshared=self.unshared,
        )

    @classmethod
    def from_marker(cls, marker: Marker) -> Counts:
        missing, invalid = Counter(marker["missing"]), Counter(marker["invalid"])
        tally = Tally(missing, invalid, marker["too_few"], marker["overflow"])
        return cls(marker["points"], marker["undefined"], tally, marker.get("unshared", 0))
