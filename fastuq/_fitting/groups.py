"""Labels that divide the cases into groups, each fitted alone, as group numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._fitting.domain import FitDomain
from fastuq._fitting.points import Points
from fastuq._run.date_parts import named_labels
from fastuq._run.job import by_blocks
from fastuq._run.reduce_points import of_each_box

MISSING, UNSEEN = -1, -2
_MOST_GROUPS = 10_000
_ANY = "(any)"
"""The name of the one group of a model whose labels never differ within a fit."""


def placed(labels: object, title: str, points: Points, cases: Sequence[Hashable]) -> Array:
    """Labels on the point axes. Text names a coordinate, or a part of one as in "time.season"."""
    if isinstance(labels, str):
        return points.laid_out(named_labels(points.frame, labels, title)[1])
    return points.place(labels, title, cases)


def found(labels: Array, title: str, points: Points) -> tuple[list, Array]:
    """The labels that occur, in order, and each point's place among them."""
    distinct = set().union(*(each for _, each in of_each_box(_distinct, labels, points.resources)))
    if not 0 < len(distinct) <= _MOST_GROUPS:
        raise ValueError(
            f"{title} has {len(distinct)} different labels; give a few, each shared by many cases "
            "(bin a continuous quantity first, as with numpy.digitize)"
        )
    names = sorted(distinct, key=lambda label: (isinstance(label, str), label))
    return names, _numbered(labels, names)


def of_new_fit(groups: object, domain: FitDomain, points: Points) -> tuple[list, Array]:
    """`found`, for the groups of a fit. Every fit keeps a place for every group.

    Labels that differ only between fits, as the stations' own names do, divide nothing. They make
    one group, where a place for each would grow with the square of the stations.
    """
    labels = placed(groups, "groups", points, domain.cases)
    varying = {dim for dim, length in zip(points.dims, labels.shape, strict=True) if length > 1}
    if varying and varying <= set(domain.separate):
        return [_ANY], _numbered(labels, [_ANY])
    names, numbers = found(labels, "groups", points)
    if len(names) > (rows := math.prod(points.shape) // domain.size):
        raise ValueError(
            f"groups has {len(names):,} labels, but each {domain.noun} has only {rows:,} cases; "
            f"give labels that the points share, or {advice('pool=', '--pool')} the points"
        )
    return names, numbers


def matched(groups: object, domain: FitDomain, points: Points) -> Array | None:
    """Each point's place among the fit's groups, or `MISSING`, or `UNSEEN`."""
    if (groups is None) != (domain.groups is None):
        was = "without" if domain.groups is None else "with"
        groups = advice("groups=", "--groups")
        raise ValueError(f"the {domain.noun} was fitted {was} {groups}, so call this {was} them")
    if domain.groups is None:
        return None
    if isinstance(groups, str) and (groups in domain.groups or domain.groups == [_ANY]):
        groups = np.array(groups)  # One label for the whole forecast.
    return _numbered(placed(groups, "groups", points, domain.cases), domain.groups)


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
    other = 0 if names == [_ANY] else UNSEEN
    table = [*(places.get(_plain(label), other) for label in distinct), MISSING]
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
