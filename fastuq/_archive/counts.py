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
    gaps: NotRequired[dict[str, int]]


@dataclass
class Counts:
    """What was met in a region, in a block, or in any sum of those."""

    points: int = 0
    undefined: int = 0
    """Points at which some result is NaN."""
    tally: Tally = field(default_factory=Tally)
    gaps: Counter[str] = field(default_factory=Counter)
    """The sums of `Averaging.gap_digests`."""

    def add(self, other: Counts) -> None:
        self.points += other.points
        self.undefined += other.undefined
        self.tally.add(other.tally)
        self.gaps.update(other.gaps)

    def marker(self) -> Marker:
        return Marker(
            points=self.points,
            undefined=self.undefined,
            missing=self.tally.missing,
            invalid=self.tally.invalid,
            too_few=self.tally.too_few,
            overflow=bool(self.tally.undefined),
            gaps=self.gaps,
        )

    @classmethod
    def from_marker(cls, marker: Marker) -> Counts:
        missing, invalid = Counter(marker["missing"]), Counter(marker["invalid"])
        tally = Tally(missing, invalid, marker["too_few"], marker["overflow"])
        return cls(marker["points"], marker["undefined"], tally, Counter(marker.get("gaps", {})))
