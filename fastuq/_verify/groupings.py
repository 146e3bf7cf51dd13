"""The labels by which cases are grouped, such as the season of the start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._run.date_parts import named_labels
from fastuq._verify.matching import Matched, is_stated

GroupLabels = str | xr.DataArray | np.ndarray
By = GroupLabels | Sequence[GroupLabels]

_SEASONS = ("DJF", "MAM", "JJA", "SON")


class Grouping(NamedTuple):
    """One dimension of groups in a report."""

    dim: str
    labels: Array
    position: xr.Variable
    """Each case's position among the labels, or −1 where it has none."""
    definition: str


def find_groupings(by: By | None, matched: Matched) -> list[Grouping]:
    """A grouping for each of the user's labels."""
    given = [] if by is None else [by] if isinstance(by, GroupLabels) else list(by)
    return [_grouping(each, matched) for each in given]


def in_order(labels: Array) -> Array:
    """Distinct labels as a report lists them: seasons by the calendar, and all others sorted."""
    if labels.dtype.kind in "OU" and set(labels.tolist()) <= set(_SEASONS):
        return np.array([season for season in _SEASONS if season in labels.tolist()])
    return np.sort(labels)


def _grouping(by: GroupLabels, matched: Matched) -> Grouping:
    if isinstance(by, xr.DataArray | np.ndarray):
        dim = definition = str(getattr(by, "name", None) or "group")
        values = matched.values(by, f"the grouping {dim!r}")
    elif isinstance(by, str):
        definition, (dim, values) = by, named_labels(matched.with_observed_labels(), by, "groups")
    else:
        raise TypeError(f"by must be a label's name or an array, not {type(by).__name__}")
    flat = values.values.ravel()
    known = pd.unique(flat[is_stated(flat)])
    if not known.size:
        raise ValueError(f"the groups {dim!r} are missing everywhere")
    labels = in_order(np.array(known.tolist()) if known.dtype == object else known)
    index = pd.Index(labels).get_indexer(flat).astype(np.int32).reshape(values.shape)
    return Grouping(dim, labels, xr.Variable(values.dims, index), definition)
