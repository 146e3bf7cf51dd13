"""Pickles of version 0.1 name this class: see _pickles.py."""

from fastuq._fitting.features import FeatureSet

Recipe = FeatureSet
