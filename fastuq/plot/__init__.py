"""Pictures of results, drawn with matplotlib. Every function returns its `Figure`.

Maps are drawn on the data's own grid: regular, projected, curvilinear, reduced or stations. Other
dimensions are averaged, and the title says which; select first to see one time or level.
"""

from fastuq.plot._curves import (
    pit_histogram,
    plume,
    rank_histogram,
    retention_curve,
    spread_skill,
)
from fastuq.plot._maps import coverage, field, uncertainty, width

__all__ = [
    "coverage",
    "field",
    "pit_histogram",
    "plume",
    "rank_histogram",
    "retention_curve",
    "spread_skill",
    "uncertainty",
    "width",
]
