"""Pickles of version 0.1 name this class, which held a `FitDomain`'s fields: see _pickles.py."""

from argparse import Namespace

Layout = Namespace
