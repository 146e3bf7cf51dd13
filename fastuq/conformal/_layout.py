"""Pickles of version 0.1 name this class: see _pickles.py."""


class Layout:
    """The fields of a `FitDomain`."""
