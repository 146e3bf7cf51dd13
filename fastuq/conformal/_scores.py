"""The built-in conformity scores on plain arrays. A larger score means a worse fit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._fitting.points import Points
from fastuq._scores.compute.view import FLOOR, View, pick
from fastuq._scores.forecasts.for_conformal import BandView, ClassView

ScoreName = Literal[
    "auto",
    "absolute",
    "signed",
    "normalized",
    "cqr",
    "cqr_r",
    "uacqr_s",
    "uacqr_p",
    "density",
    "aps",
]

_ROUNDING = 4 * np.finfo(np.float64).eps


class ScoreObject(Protocol):
    """The user's own score. It gets the forecast as it was passed, and arrays on its points."""

    # `Any`, so that a user may annotate these with the one type that the object is meant for.
    def score(self, forecast: Any, obs: Any, /) -> object: ...
    def region(self, forecast: Any, cutoff: Any, /) -> object: ...


class _Need(NamedTuple):
    """What a score asks of a forecast, in words and as a test."""

    words: str
    is_met: Callable[[Points], bool]
    flags: str = ""
    """The words for a command's user, where they differ."""


_NEEDS = {
    "mean": _Need("a forecast of numbers", lambda p: p.offers("moments") and not p.has_classes),
    "spread": _Need("a distribution, such as Samples or Normal", lambda p: p.offers("cdf")),
    "band": _Need("a distribution or a Band", lambda p: p.offers("quantile") or p.offers("band")),
    "bands": _Need(
        "an ensemble of bands, Band(lower, upper, dim)",
        lambda p: issubclass(p.view_type, BandView),
        "an ensemble of bands (--band with --band-dim)",
    ),
    "density": _Need(
        "a distribution with sets of highest density", lambda p: p.offers("level_set")
    ),
    "classes": _Need("a Categorical", lambda p: p.has_classes, "class probabilities (--class-dim)"),
}


@dataclass(frozen=True)
class Score:
    """A score and the region {y: score ≤ cutoff} that goes with it."""

    name: str
    tails: int = 1
    least: float = -np.inf
    """No score is smaller."""
    in_units: bool = False
    """Whether the score has the forecast's units."""
    needs: str = "mean"
    """What it asks of a forecast, as a key of `_NEEDS`."""
    uses_alpha: bool = False
    """Whether the score itself depends on the level, through the forecast's quantiles."""

    def check(self, points: Points) -> None:
        """Raise unless this score applies to that forecast."""
        need = _NEEDS[self.needs]
        words = advice(need.words, need.flags or need.words)
        if not need.is_met(points):
            given = points.kind if points.blueprint else "a plain array"
            raise TypeError(f"score {self.name!r} needs {words}, not {given}")
        if self.needs == "bands" and points.terms < 2:
            raise ValueError(f"score {self.name!r} needs {words}")

    def values(self, view: View, y: Array, alpha: float) -> Array:
        """The score at each point."""
        raise NotImplementedError

    def sides(self, view: View, y: Array, alpha: float) -> list[Array]:
        """One score for each tail, rounded so that the region at that cutoff does hold y."""
        return [self.values(view, y, alpha)]

    def region(self, view: View, cutoffs: Sequence[Array], alpha: float) -> tuple[Array, ...]:
        """(lower, upper), or (included, defined), from one cutoff for each tail."""
        raise NotImplementedError


class Margin(Score):
    """max((low − y)/below, (y − high)/above), with the region [low − c below, high + c above]."""

    def edges(self, view: View, alpha: float) -> tuple[Array, Array, Array | None, Array | None]:
        """low, high, below and above. A scale of None is 1."""
        if self.name in ("absolute", "signed", "scaled", "normalized"):
            mean, spread = view.moments
            scale = np.maximum(spread, FLOOR) if self.name == "normalized" else None
            return mean, mean, scale, scale
        low, high = view.band(alpha)
        if self.name == "uacqr_s":
            below, above = _bands(view).spreads
            return low, high, below + FLOOR, above + FLOOR
        scale = np.maximum(high - low, 0) + FLOOR if self.name == "cqr_r" else None
        return low, high, scale, scale

    def values(self, view: View, y: Array, alpha: float) -> Array:
        low, high, below, above = self.edges(view, alpha)
        if self.tails == 2:
            return y - high
        return np.maximum(_over(low - y, below), _over(y - high, above))

    def sides(self, view: View, y: Array, alpha: float) -> list[Array]:
        low, high, below, above = self.edges(view, alpha)
        under, over = _over(low - y, below), _over(y - high, above)
        if self.tails == 1:
            under = over = np.maximum(under, over)
        # Tied scores, as from rounded observations or dry days, would all be missed together.
        too_high, too_low = low - _times(under, below) > y, high + _times(over, above) < y
        if self.tails == 1:
            return [_raised(over, too_high | too_low)]
        return [_raised(under, too_high), _raised(over, too_low)]

    def region(self, view: View, cutoffs: Sequence[Array], alpha: float) -> tuple[Array, ...]:
        low, high, below, above = self.edges(view, alpha)
        lower, upper = low - _times(cutoffs[0], below), high + _times(cutoffs[-1], above)
        return collapsed(lower, upper)


def _raised(scores: Array, where: Array) -> Array:
    """The scores, raised in place by a few roundings at some points."""
    if where.any():
        scores += where * (_ROUNDING * np.abs(scores))
    return scores


def _bands(view: View) -> BandView:
    assert isinstance(view, BandView)
    return view


def _over(values: Array, scale: Array | None) -> Array:
    return values if scale is None else values / scale


def _times(values: Array, scale: Array | None) -> Array:
    return values if scale is None else values * scale


def collapsed(lower: Array, upper: Array) -> tuple[Array, Array]:
    """An inverted interval becomes its midpoint, and one unknown end makes both unknown."""
    proper = lower <= upper
    if proper.all():
        return lower, upper
    middle = (lower + upper) / 2
    return np.where(proper, lower, middle), np.where(proper, upper, middle)


class Nested(Score):
    """UACQR-P: how many of an ensemble's bands, narrowest ends first, leave y out."""

    def values(self, view: View, y: Array, alpha: float) -> Array:
        view = _bands(view)
        lower, upper = view.members
        rank = np.maximum((lower > y[..., None]).sum(-1), (upper < y[..., None]).sum(-1))
        return np.where(np.isnan(y + view.spreads[0] + view.spreads[1]), np.nan, rank)

    def region(self, view: View, cutoffs: Sequence[Array], alpha: float) -> tuple[Array, ...]:
        view = _bands(view)
        unknown = np.isnan(cutoffs[0] + view.spreads[0] + view.spreads[1])
        rank = np.where(unknown, 0, np.maximum(np.floor(cutoffs[0]), 0))
        ends = []
        for sign, members in zip((-1.0, 1.0), view.members, strict=True):
            ordered = np.sort(sign * members.astype(np.float64), axis=-1)
            end = pick(ordered, np.minimum(rank, ordered.shape[-1] - 1))
            end = np.where((rank >= ordered.shape[-1]) | np.isnan(end), np.inf, end)
            ends.append(np.where(unknown, np.nan, sign * end))
        return collapsed(*ends)


class Density(Score):
    """−log f(y), which gives the sets of highest density."""

    def values(self, view: View, y: Array, alpha: float) -> Array:
        return view.surprise(y)

    def region(self, view: View, cutoffs: Sequence[Array], alpha: float) -> tuple[Array, ...]:
        # The margin keeps tied scores inside, whatever the logarithms round to.
        margin = np.where(np.isfinite(cutoffs[0]), 1e-13 * (1 + np.abs(cutoffs[0])), 0)
        return view.level_set(cutoffs[0] + margin)


@dataclass(frozen=True)
class LabelSet(Score):
    """APS: the probability of the classes that are strictly more probable than y.

    With a posterior, the score is its mass on those classes and, if `own_mass` is set, on the
    classes exactly as probable as y too.
    """

    own_mass: bool = True

    def values(self, view: View, y: Array, alpha: float) -> Array:
        assert isinstance(view, ClassView)
        known = ~np.isnan(y)
        index = np.where(known, y, 0)
        if view.masses is None:  # The same bits, without scoring every class.
            return np.where(known, view.more_probable(pick(view.probabilities, index)), np.nan)
        return np.where(known, pick(_class_scores(view, self.own_mass), index), np.nan)

    def region(self, view: View, cutoffs: Sequence[Array], alpha: float) -> tuple[Array, ...]:
        scores = _class_scores(view, self.own_mass)
        return scores <= cutoffs[0][..., None], ~np.isnan(scores[..., 0] + cutoffs[0])


def _class_scores(view: View, own_mass: bool) -> Array:
    assert isinstance(view, ClassView)
    own = view.probabilities
    p, masses = np.broadcast_arrays(own, own if view.masses is None else view.masses)
    order = np.lexsort((masses, -p), axis=-1)
    p, total = np.take_along_axis(p, order, -1), np.take_along_axis(masses, order, -1).cumsum(-1)
    differs, edge = p[..., 1:] != p[..., :-1], np.ones_like(p[..., :1], bool)
    if view.masses is None or not own_mass:  # Tied classes share the mass before the first of them.
        before = np.where(differs, total[..., :-1], 0)
        ranked = np.maximum.accumulate(np.concatenate([0.0 * edge, before], -1), -1)
    else:  # Tied classes share the mass up to the last of them.
        through = np.where(np.concatenate([differs, edge], -1), total, np.inf)
        ranked = np.minimum.accumulate(through[..., ::-1], -1)[..., ::-1]
    scores = np.empty(p.shape)
    np.put_along_axis(scores, order, ranked, -1)
    return np.where(np.isnan(total[..., -1:] + p[..., -1:]), np.nan, scores)


BUILT_IN = {
    score.name: score
    for score in (
        Margin("absolute", least=0, in_units=True),
        Margin("signed", tails=2, in_units=True),
        Margin("normalized", least=0, needs="spread"),
        Margin("cqr", in_units=True, needs="band", uses_alpha=True),
        Margin("cqr_r", needs="band", uses_alpha=True),
        Margin("uacqr_s", needs="bands"),
        Nested("uacqr_p", least=0, needs="bands"),
        Density("density", needs="density"),
        LabelSet("aps", least=0, needs="classes"),
    )
}
SCALED = Margin("scaled", tails=2, in_units=True)
"""The signed error, with cutoffs that _scaled.py makes for each case. Only "auto" chooses it."""
USERS = Score("user")
"""Stands for a score object of the user's, which works on whole forecasts and not on views."""


def resolve_score(score: object) -> Score:
    """The built-in score of that name, or `USERS` for an object with the two methods.

    "auto" is `SCALED` until a fit has seen the forecast.
    """
    if isinstance(score, str):
        if score == "auto":
            return SCALED
        if score not in BUILT_IN:
            raise ValueError(f"score {score!r} is unknown; choose from auto, {', '.join(BUILT_IN)}")
        return BUILT_IN[score]
    if all(callable(getattr(score, method, None)) for method in ("score", "region")):
        return USERS
    raise TypeError(
        f"score must be one of auto, {', '.join(BUILT_IN)}, or an object with the methods "
        f"score(forecast, obs) and region(forecast, cutoff), not {score!r}"
    )
