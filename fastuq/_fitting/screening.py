"""Take out of a model's inputs what the variable cannot be.

The usual markers are missing values. An observation a little beyond a bound is on that bound. A
value well beyond a bound that the fit found makes its case missing; the model itself deals with
one beyond the user's bounds. What is taken out is counted in a warning.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._engine.scan import scan
from fastuq._fitting.points import Points
from fastuq._fitting.support import Support
from fastuq._labels.arguments import Data, is_lazy
from fastuq._labels.quantity_table import is_marker, markers_between
from fastuq._run.inputs import by_blocks
from fastuq._run.job import Block, Resources
from fastuq._run.reduce_points import of_each_box


class Screen(NamedTuple):
    """The screening of one variable. Arrays that need no change are not copied."""

    support: Support
    markers: tuple[float, ...]
    threads: int | None

    def obs(self, obs: Array) -> Array:
        """NumPy or dask observations."""
        return self._applied(self._mend_obs, *self.support.ends, obs)

    def forecast(self, points: Points) -> Block:
        """`points.arrays`, with those screened that hold values of the quantity."""
        parameters = points.blueprint.parameters if points.blueprint else ()
        names = [each.name for each in parameters if each.units == "quantity"] or ["values"]
        low, high = -math.inf, math.inf
        if self.support.source and (slack := self.support.forecast_slack) is not None:
            low, high = self.support.ends[0] - slack, self.support.ends[1] + slack
        arrays: dict[str, Data] = dict(points.arrays)
        for name in set(names) & set(arrays):
            # A parameter such as the location of a censored forecast may lie anywhere.
            ends = (low, high) if points.has_values else (-math.inf, math.inf)
            has_members = points.last is not None
            if has_members and is_lazy(arrays[name]):
                arrays[name] = _with_whole_members(arrays[name])
            mend = functools.partial(self._mend_forecast, *ends, has_members)
            arrays[name] = self._applied(mend, *ends, arrays[name])
        return arrays

    def _applied(
        self, mend: Callable[[Array, messages.Tally], None], low: float, high: float, array: Array
    ) -> Array:
        """A mended copy, if the array has a marker or a value beyond `low` to `high`."""
        if array.dtype.kind not in "fi" or not array.size:
            return array
        floats = array.dtype if array.dtype.kind == "f" else np.dtype(np.float64)
        if not isinstance(array, np.ndarray):
            each = functools.partial(self._replace(threads=1)._applied, mend, low, high)
            as_floats = operator.methodcaller("astype", floats, copy=False)
            return by_blocks(each, by_blocks(as_floats, array, floats), floats)
        boxes = [each for _, each in of_each_box(scan, array, Resources(self.threads))]
        lowest, highest = min(box.lowest for box in boxes), max(box.highest for box in boxes)
        markers = markers_between(self.markers, lowest, highest)
        marked = is_marker(array, markers) if markers else np.False_
        if not (marked.any() or lowest < low or highest > high):
            return array
        mended, tally = array.astype(floats), messages.Tally()
        if marked.any():
            mended[marked] = np.nan
            tally.left_out[f"value(s) are markers such as {array[marked][0]:g}"] = marked.sum()
        mend(mended, tally)
        messages.deliver(tally, "omit")
        return mended

    def _mend_obs(self, obs: Array, tally: messages.Tally) -> None:
        (lower, upper), slack = self.support.ends, self.support.obs_slack
        near = (obs >= lower - slack) & (obs <= upper + slack)
        np.clip(obs, lower, upper, out=obs, where=near & np.isfinite(obs))
        if self.support.source and (far := ~near & np.isfinite(obs)).any():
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
        return f"lie well outside the variable's range, {self.support.describe()} (if not, {cure})"


def _with_whole_members(array: Data) -> Data:
    """Join the chunks of a dask array's last axis, and cut its points to make up for it."""
    if array.numblocks[-1] == 1:
        return array
    return array.rechunk(dict.fromkeys(range(array.ndim - 1), "auto") | {array.ndim - 1: -1})
