"""Pickles of version 0.1 name these classes here: see _pickles.py."""

from fastuq.conformal._prediction_sets import Intervals, LabelSets, Unions

__all__ = ["Intervals", "LabelSets", "Unions"]
