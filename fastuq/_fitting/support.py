"""What values a variable can have: decide its bounds once for a fit, and screen inputs by them.

Two measures make all the rules. *Noise* is a small share of the variable's typical size, and an
observation that lies no farther beyond a bound is on it. *A few* values may lie farther, and are
then missing, as the usual markers are. More than a few show that the bound does not apply.
"""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array, broadcast_box
from fastuq._base.messages import advice
from fastuq._base.parameters import Context, MemberWatch
from fastuq._engine.member_statistics import count_members
from fastuq._engine.order_statistics import Scan, scan
from fastuq._fitting.members import PointWork
from fastuq._fitting.points import Points
from fastuq._labels.quantity_table import is_marker, markers_between
from fastuq._run.job import Block, Resources, by_blocks
from fastuq._run.reduce_points import of_each_box

Bounds = tuple[float | None, float | None]
"""A lower and an upper bound, with None for an open side."""
BoundsOption = Sequence[float | None] | Literal["auto"] | None

NOISE_SHARE = 0.03
_FEW_SHARE = 0.02
_SAMPLED_VALUES = 256


def checked_bounds(name: str, bounds: object, also: str = "") -> Bounds | None:
    if bounds is None:
        return None
    given = list(bounds) if np.iterable(bounds) and not isinstance(bounds, str) else []
    if len(given) != 2 or not all(end is None or isinstance(end, numbers.Real) for end in given):
        raise TypeError(f"{name} must be {also}a pair of bounds such as (0, None), not {bounds!r}")
    lower, upper = ends_of((given[0], given[1]))
    if not lower < upper:
        raise ValueError(f"{name} must be (lower, upper) with lower < upper, not {bounds!r}")
    return lower if lower > -math.inf else None, upper if upper < math.inf else None


def ends_of(bounds: Bounds | None) -> tuple[float, float]:
    """The bounds, with an infinity for each open side."""
    lower, upper = bounds or (None, None)
    return -math.inf if lower is None else float(lower), math.inf if upper is None else float(upper)


class Support(NamedTuple):
    """A variable's bounds, and how far beyond them a value still counts as on them.

    The fields are stored in files by these names.
    """

    lower: float | None = None
    upper: float | None = None
    obs_slack: float = 0.0
    forecast_slack: float | None = None
    """None for any distance."""
    source: str | None = None
    """Where the bounds were found: in the "attributes" or the "cases". None for the user's own."""

    @property
    def ends(self) -> tuple[float, float]:
        return ends_of((self.lower, self.upper))

    def describe(self) -> str:
        top = "up" if self.upper is None else f"to {self.upper:g}"
        return f"from {self.ends[0]:g} {top}" + (f" by its {self.source}" if self.source else "")


class Survey:
    """What a fit's observations hold, from one pass that takes markers as missing, and the bounds
    that they bear out."""

    def __init__(self, obs: Array, points: Points, cases: Sequence[Hashable]) -> None:
        self._obs, self._points, self._quantity = obs, points, points.table_row()
        self._others = tuple(axis for axis, dim in enumerate(points.dims) if dim not in cases)
        survey = functools.partial(_survey_box, self._others, self._quantity.markers)
        self._boxes = of_each_box(survey, obs, points.resources)
        parts = [part for _, part in self._boxes]
        self.lowest, self.highest, _, self.zeros, self.not_positive = _merged(p.scan for p in parts)
        self.values = sum(part.values for part in parts)
        self.has_markers = any(part.has_markers for part in parts)

    def observed(self) -> Array:
        """Whether each case has any observation. Axes other than the cases' have length 1."""
        shape = [1 if axis in self._others else n for axis, n in enumerate(self._obs.shape)]
        observed = np.zeros(shape, bool)
        for box, part in self._boxes:
            observed[broadcast_box(shape, box)] |= part.observed
        return observed

    @functools.cached_property
    def typical(self) -> float:
        """About the upper quartile of the positive values, which a few wild ones do not move."""
        sample = np.concatenate([part.sample for _, part in self._boxes])
        positive = np.sort(sample[sample > 0])
        return float(positive[3 * positive.size // 4]) if positive.size else 0.0

    def found_support(self) -> Support:
        """The bounds that the table gives or the zeros suggest, as far as the data bear them out.

        Two observations of exactly 0 suggest a bound, and so do more than a few within noise of it.
        """
        quantity, points, zeros = self._quantity, self._points, self.zeros
        is_stated, few = quantity.lower is not None, max(2, _FEW_SHARE * self.values)
        if not is_stated and zeros < 2 and self.lowest < -NOISE_SHARE * self.highest:
            return Support()  # The usual case needs no typical size.
        lower, upper, noise = float(quantity.lower or 0), quantity.upper, NOISE_SHARE * self.typical
        if self.lowest >= -noise and self.not_positive > few:
            zeros = self.not_positive
        # A name vouches for a bound. Otherwise only zeros do, and they must outnumber the faults.
        is_named = is_stated and not quantity.is_likely
        faults = few if is_named else _FEW_SHARE * zeros
        if (not is_stated and zeros < 2) or self._obs_beyond(lower - noise, math.inf) > faults:
            return Support()
        if upper is not None and self._obs_beyond(-math.inf, upper + noise) > faults:
            upper = None
        source = "attributes" if is_stated else "cases"
        if is_named or zeros > few:
            # Models do give some negative rain, or a humidity of 105 %, and mean the bound by it.
            return Support(lower, upper, noise, max(self.highest - lower, 0) or None, source)
        if points.has_values and self._beyond(points.arrays["values"], lower - noise) > faults:
            return Support()
        return Support(lower, upper, noise, noise, source)

    def given_support(self, option: str, bounds: Bounds, *, is_strict: bool) -> Support:
        """The bounds that the user's `option` sets. More than a few observations well beyond them
        are an error, and so is a single one if `is_strict`."""
        noise = NOISE_SHARE * min(self.typical, max(self.highest - self.lowest, 0))
        # In float32, a value on a bound such as 0.1 is rounded to one side of it.
        slack = max(noise, *(1e-6 * abs(bound or 0) for bound in bounds))
        (lower, upper), faults = ends_of(bounds), 0 if is_strict else _FEW_SHARE * self.values
        if self._obs_beyond(lower - slack, upper + slack) > faults:
            is_low = self.lowest < lower - slack
            value, bound = (self.lowest, lower) if is_low else (self.highest, upper)
            raise ValueError(
                f"obs holds {value:g}, which is beyond the bound {bound:g} that "
                f"{advice(f'{option}=', f'--{option}')} sets; clip the observations to it, mask a "
                "fill value, or change that option"
            )
        return Support(*bounds, slack, noise or None)

    def lies_within(self, low: float, high: float) -> bool:
        return low <= self.lowest and self.highest <= high

    def _obs_beyond(self, low: float, high: float) -> int:
        return 0 if self.lies_within(low, high) else self._beyond(self._obs, low, high)

    def _beyond(self, array: Array, low: float, high: float = math.inf) -> int:
        """The number of finite values outside `low` to `high` that are no markers."""
        count = functools.partial(_count_in_box, self._quantity.markers, low, high)
        return sum(each for _, each in of_each_box(count, array, self._points.resources))


class _SurveyedBox(NamedTuple):
    observed: Array | bool
    values: int
    scan: Scan
    has_markers: bool
    sample: Array


def _survey_box(others: tuple[int, ...], markers: Sequence[float], obs: Array) -> _SurveyedBox:
    kept = np.ravel(obs, "K")
    found = scan(kept)
    observed: Array | bool = True
    marked = markers_between(markers, found.lowest, found.highest)
    if found.missing or marked or not math.isfinite(found.highest - found.lowest):
        present = np.isfinite(obs) & ~is_marker(obs, marked) if marked else np.isfinite(obs)
        kept, observed = obs[present], np.asarray(present.any(axis=others, keepdims=True))
        found = scan(kept)
    sample = kept[:: kept.size // _SAMPLED_VALUES | 1].copy()
    return _SurveyedBox(observed, kept.size, found, bool(marked), sample)


def _merged(scans: Iterable[Scan]) -> Scan:
    lowest, highest, *counts = zip(*scans, strict=True)
    return Scan(min(lowest), max(highest), *map(sum, counts))


def _count_in_box(markers: Sequence[float], low: float, high: float, values: Array) -> int:
    beyond = values[(values < low) | (values > high)]
    return int((np.isfinite(beyond) & ~is_marker(beyond, markers)).sum())


class _NeedsScreeningError(Exception):
    """Stops the work on a block as soon as the range of its members is seen to be suspect."""


@dataclass
class Screen:
    """Takes out of one variable's inputs what it cannot be, and counts that in a warning.

    Arrays that need no change are not copied.
    """

    support: Support
    markers: tuple[float, ...]
    threads: int | None
    _met_gaps: bool = False
    """Whether an array had a missing value, or may have one since it is not read yet."""

    def obs(self, obs: Array, seen: Survey | None = None) -> Array:
        """NumPy or dask observations. Their survey may show that they need not be looked at."""
        low, high = self.support.ends
        if seen and not seen.has_markers and seen.lies_within(low, high):
            return obs
        return self._applied(self._mend_obs, low, high, obs)

    def forecast(self, points: Points) -> None:
        """Screen those of `points.arrays` that hold values of the quantity. Members are too many
        for a pass of their own, and are screened block by block, by `points.screened`."""
        if points.kind == "Samples":
            points.block_screen = self._on_members
            return
        parameters = points.blueprint.parameters if points.blueprint else ()
        names = [each.name for each in parameters if each.units == "quantity"] or ["values"]
        # A parameter such as the location of a censored forecast may lie anywhere.
        low, high = self._forecast_range if points.has_values else ends_of(None)
        arrays, self._met_gaps = dict(points.arrays), False
        mend = functools.partial(self._mend_forecast, low, high, False)
        for name in arrays.keys() & names:
            arrays[name] = self._applied(mend, low, high, arrays[name])
        points.arrays = arrays
        points.is_complete = not self._met_gaps and len(names) >= len(parameters)

    def _on_members(self, work: PointWork, context: Context, block: Block) -> Sequence[Array]:
        """The work's own reading finds their range. It seldom has to start again, on a copy."""
        watch = MemberWatch(self._check_range)
        trial = Context(context.threads, messages.Tally(), watch=watch)
        try:
            results = work(trial, block)
            if watch.check_range:
                count_members(trial, block["values"])
        except _NeedsScreeningError:
            low, high = self._forecast_range
            mend = functools.partial(self._mend_forecast, low, high, True)
            members = replace(self, threads=1)._applied(mend, low, high, block["values"])
            return work(replace(context, watch=MemberWatch()), block | {"values": members})
        context.tally.add(trial.tally)
        return results

    def _check_range(self, least: float, greatest: float) -> None:
        low, high = self._forecast_range
        if least < low or greatest > high or markers_between(self.markers, least, greatest):
            raise _NeedsScreeningError

    @property
    def _forecast_range(self) -> tuple[float, float]:
        (lower, upper), slack = self.support.ends, self.support.forecast_slack
        if not self.support.source or slack is None:
            return ends_of(None)
        return lower - slack, upper + slack

    def _applied(
        self, mend: Callable[[Array, messages.Tally], None], low: float, high: float, array: Array
    ) -> Array:
        """A mended copy, if the array has a marker or a value beyond `low` to `high`."""
        if array.dtype.kind not in "fiu" or not array.size:
            return array
        floats = array.dtype if array.dtype.kind == "f" else np.dtype(np.float64)
        if not isinstance(array, np.ndarray):
            self._met_gaps = True
            each = functools.partial(replace(self, threads=1)._applied, mend, low, high)
            as_floats = operator.methodcaller("astype", floats, copy=False)
            return by_blocks(each, by_blocks(as_floats, array, floats), floats)
        found = _merged(each for _, each in of_each_box(scan, array, Resources(self.threads)))
        self._met_gaps |= found.missing > 0
        markers = markers_between(self.markers, found.lowest, found.highest)
        marked = is_marker(array, markers) if markers else np.False_
        if low <= found.lowest and found.highest <= high and not (markers and marked.any()):
            return array
        mended, tally, self._met_gaps = array.astype(floats), messages.Tally(), True
        if marked.any():
            mended[marked] = np.nan
            tally.left_out[f"value(s) are markers such as {array[marked][0]:g}"] = int(marked.sum())
        mend(mended, tally)
        messages.deliver(tally, "omit")
        return mended

    def _mend_obs(self, obs: Array, tally: messages.Tally) -> None:
        (lower, upper), slack = self.support.ends, self.support.obs_slack
        near = (obs >= lower - slack) & (obs <= upper + slack)
        np.clip(obs, lower, upper, out=obs, where=near & np.isfinite(obs))
        if (far := ~near & np.isfinite(obs)).any():
            obs[far] = np.nan
            tally.left_out[f"observation(s) {self._are_far}"] = far.sum()

    def _mend_forecast(
        self, low: float, high: float, has_members: bool, values: Array, tally: messages.Tally
    ) -> None:
        far = ((values < low) | (values > high)) & np.isfinite(values)
        if (points := far.any(axis=-1) if has_members else far).any():
            values[points] = np.nan
            tally.left_out[f"forecast(s) {self._are_far}"] = points.sum()

    @property
    def _are_far(self) -> str:
        python = "give Emos a family, or a calibrator bounds=None"
        cure = advice(python, "give fit a --family, or calibrate --bounds none none")
        words = f"lie well outside the variable's range, {self.support.describe()}"
        return f"{words} (if not, {cure})" if self.support.source else words
