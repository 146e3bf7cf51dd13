"""Pictures of results, drawn with matplotlib. Every function returns its `Figure`.

Maps are drawn on the data's own grid: regular, projected, curvilinear, reduced or stations. Models
and thresholds each get a line or a panel. Other dimensions are averaged, and a note says which;
select first to see one time or level.
"""

from fastuq.plot._curves import (
    pit_histogram,
    plume,
    rank_histogram,
    retention_curve,
    spread_skill,
)
from fastuq.plot._maps import coverage, field, probability, uncertainty, width
from fastuq.plot._reports import reliability, scorecard, scores

__all__ = [
    "coverage",
    "field",
    "pit_histogram",
    "plume",
    "probability",
    "rank_histogram",
    "reliability",
    "retention_curve",
    "scorecard",
    "scores",
    "spread_skill",
    "uncertainty",
    "width",
]
