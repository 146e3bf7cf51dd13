"""Pictures of results, drawn with matplotlib, and a report as one HTML page.

Each picture's function returns its `Figure`. Maps are drawn on the data's own grid: regular,
projected, curvilinear, reduced or stations. Models, regions and thresholds each get a line or a
panel. Other dimensions are averaged, and the small print says which; select first to see one time
or vertical level.
"""

from fastuq.plot._diagnostics import pit_histogram, rank_histogram, retention_curve, spread_skill
from fastuq.plot._maps import coverage, field, probability, uncertainty, width
from fastuq.plot._page import page
from fastuq.plot._plume import plume
from fastuq.plot._reports import reliability, roc, scores
from fastuq.plot._scorecard import scorecard

__all__ = [
    "coverage",
    "field",
    "page",
    "pit_histogram",
    "plume",
    "probability",
    "rank_histogram",
    "reliability",
    "retention_curve",
    "roc",
    "scorecard",
    "scores",
    "spread_skill",
    "uncertainty",
    "width",
]
