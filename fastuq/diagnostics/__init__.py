"""Checks on forecasts, and on the uncertainty measured from them."""

from fastuq.diagnostics._calibration import SpreadSkill, pit_histogram, rank_histogram, spread_skill
from fastuq.diagnostics._influence import outlier_influence
from fastuq.diagnostics._ranking import RetentionCurve, most_uncertain, retention_curve

__all__ = [
    "RetentionCurve",
    "SpreadSkill",
    "most_uncertain",
    "outlier_influence",
    "pit_histogram",
    "rank_histogram",
    "retention_curve",
    "spread_skill",
]
