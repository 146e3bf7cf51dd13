"""Labels that divide the cases into groups, each fitted alone, as group numbers."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._fitting.domain import FitDomain
from fastuq._fitting.points import Points
from fastuq._run.inputs import by_blocks
from fastuq._run.reduce_points import of_each_box

MISSING, UNSEEN = -1, -2
_MOST_GROUPS = 10_000


def found(
    groups: object, points: Points, cases: Sequence[Hashable]
) -> tuple[list | None, Array | None]:
    """The labels that occur, in order, and each point's place among them."""
    if groups is None:
        return None, None
    if isinstance(groups, str):
        messages.warn(
            f"groups={groups!r} is one label, so all cases form one group; pass a label for each "
            f"case, as in groups=forecast[{groups!r}]"
        )
    labels = points.place(groups, "groups", cases)
    distinct = set().union(*(each for _, each in of_each_box(_distinct, labels, points.resources)))
    if not 0 < len(distinct) <= _MOST_GROUPS:
        raise ValueError(
            f"groups has {len(distinct)} different labels; give a few, each shared by many cases "
            "(bin a continuous quantity first, as with numpy.digitize)"
        )
    names = sorted(distinct, key=lambda label: (isinstance(label, str), label))
    return names, _numbered(labels, names)


def matched(groups: object, domain: FitDomain, points: Points) -> Array | None:
    """Each point's place among the fit's groups, or `MISSING`, or `UNSEEN`."""
    if (groups is None) != (domain.groups is None):
        was = "without" if domain.groups is None else "with"
        groups = advice("groups=", "--groups")
        raise ValueError(f"the {domain.noun} was fitted {was} {groups}, so call this {was} them")
    if domain.groups is None:
        return None
    return _numbered(points.place(groups, "groups", domain.cases), domain.groups)


def renumbered(numbers: Array, names: list, domain: FitDomain) -> Array:
    """Places among another fit's group `names`, as places among this one's."""
    own = _numbers(domain.groups or [], np.array(names, object))
    return np.append(own, [UNSEEN, MISSING])[numbers]  # These two index themselves from the end.


def _numbered(labels: Array, names: list) -> Array:
    return by_blocks(functools.partial(_numbers, names), labels, np.int32)


def _distinct(labels: Array) -> set:
    return set(map(_plain, pd.factorize(labels.ravel())[1]))


def _numbers(names: list, labels: Array) -> Array:
    codes, distinct = pd.factorize(labels.ravel())
    places = {name: place for place, name in enumerate(names)}
    table = [*(places.get(_plain(label), UNSEEN) for label in distinct), MISSING]
    return np.array(table, np.int32)[codes].reshape(labels.shape)


def _plain(label: object) -> int | float | str:
    """A number or a string, which compares equal to itself after a trip through a file."""
    if isinstance(label, np.timedelta64):
        return str(pd.Timedelta(label))
    if isinstance(label, np.datetime64):
        return str(pd.Timestamp(label))
    if isinstance(label, np.floating):
        return float(str(label))
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, int | float | str) else str(label)
