"""Labelled arrays: finding dimensions, matching labels and writing attributes."""
