"""Paired values have to cover the same time window. `windows.py` says how one is held."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import xarray as xr

from fastuq._base.messages import advice, warn
from fastuq._labels.dates import add_months
from fastuq._labels.frame import Frame
from fastuq._labels.pairs import Pairs
from fastuq._labels.time_units import duration_text
from fastuq._labels.times import (
    lead_of,
    lead_seconds,
    seconds_between,
    time_names,
    time_step,
    valid_dates,
)
from fastuq._labels.windows import (
    Window,
    is_loose,
    parsed,
    window_ends,
    window_name,
    window_of,
)
from fastuq._labels.wording import if_stale

_DAY = 86400.0
_SHORTEST_MONTH = 28 * _DAY


def check_windows(pairs: Pairs, *, timed: bool, by_end: bool) -> None:
    """Raise where two stated windows differ. Note totals from the start that meet unstated ones.

    A difference is only noted if one of the windows is loose.
    `timed` says that the pairs have equal valid times, `by_end` that their windows end together.
    """
    ours, theirs = window_of(pairs.source), window_of(pairs.target)
    if ours is None or theirs is None:
        if timed and theirs is not None:
            _warn_of_unstated_window(
                pairs, pairs.target, pairs.source, (pairs.target_name, pairs.name)
            )
        elif timed and ours is not None:
            _warn_of_unstated_window(
                pairs, pairs.source, pairs.target, (pairs.name, pairs.target_name)
            )
        return
    (offered, at), (wanted, their_at) = parsed(ours), parsed(theirs)
    columns = [
        xr.Variable(theirs.dims, their_at),
        _month_lengths(pairs.target, theirs, offered + wanted),
    ]
    rows = np.stack(pairs.labels([xr.Variable(ours.dims, at)], columns), axis=-1)
    for first, second, month_seconds in np.unique(rows, axis=0):
        one, other = offered[int(first)], wanted[int(second)]
        if one is None or other is None:
            continue
        lengths = [(w.months, w.seconds) for w in (one, other)]
        if bool(one.months) != bool(other.months):  # 744h are one month, if that is January.
            lengths = [(0, month_seconds if w.months == 1 else w.seconds) for w in (one, other)]
        ends_apart = timed and not by_end and one.end != other.end
        if one.method != other.method or lengths[0] != lengths[1] or ends_apart:
            shown = (one, other) if ends_apart else (one.extent, other.extent)
            names = dict.fromkeys(map(window_name, (pairs.target, pairs.source)))
            problem = (
                f"the time windows differ: {pairs.target_name} holds a {shown[1]} where "
                f"{pairs.name} holds a {shown[0]}; {_cure(offered, wanted)}, or "
                f"{if_stale(*names)}"
            )
            if not is_loose(ours) and not is_loose(theirs):
                raise ValueError(problem)
            pairs.notes.append(problem)
            return


def reject_window(frame: Frame, name: Hashable, problem: str) -> None:
    """Raise a ValueError about the window coordinate `name`, or only warn if that is loose."""
    problem = f"{problem}, or {if_stale(name)}"
    if not is_loose(frame.coords[name]):
        raise ValueError(problem)
    warn(problem)


def totals_advice(seconds: float | None = None) -> str:
    """How to make totals over one window: of `seconds`, or else of six hours as an example."""
    length = duration_text(seconds or 6 * 3600)
    return advice(f'accumulated(data, "{length}")', f"--window {length}")


def _cure(*sides: list[Window | None]) -> str:
    """Advise the longest window that a side keeps throughout: the other's may add up to it."""
    stated = [[each for each in side if each] for side in sides]
    if len({each.method for side in stated for each in side}) > 1:
        return "compare like with like (--window makes no total from a mean or an extreme)"
    lengths = [{each.seconds for each in side} for side in stated]
    fixed = [side.pop() for side in lengths if len(side) == 1]
    return f"put both over one window, as with {totals_advice(max(fixed, default=None))}"


def _month_lengths(frame: Frame, window: xr.Variable, windows: list[Window | None]) -> xr.Variable:
    """The seconds in the calendar month before each window's end, where that matters, or -1."""
    kinds = {bool(each.months) for each in windows if each}
    valid = valid_dates(frame) if len(kinds) == 2 else None
    if valid is None:
        return xr.Variable((), -1)
    ends = window_ends(valid, window)
    begins = ends.copy(data=add_months(ends.values, np.full(ends.shape, -1), "window"))
    return xr.Variable(ends.dims, np.nan_to_num(seconds_between(begins, ends), nan=-1))


def _warn_of_unstated_window(
    pairs: Pairs, stated: Frame, silent: Frame, names: tuple[str, str]
) -> None:
    """Warn if one side states no window, and the other's varies or exceeds the first's step."""
    window = window_of(stated)
    assert window is not None
    windows, at = parsed(window)
    lengths = np.array([w.seconds + w.months * _SHORTEST_MONTH if w else np.nan for w in windows])
    distinct = np.unique(lengths[lengths > 0])
    if not distinct.size:
        return
    lead = None if time_names(stated).lead is None else lead_of(stated)
    seconds = None if lead is None else lead_seconds(lead)
    from_start = False
    if lead is not None and seconds is not None:
        excess = xr.Variable(window.dims, lengths[at]) - xr.Variable(lead.dims, seconds)
        from_start = not (np.abs(excess.values) > 0).any()
    step = time_step(silent)
    spans = " to ".join(dict.fromkeys(duration_text(distinct[i]) for i in (0, -1)))
    if from_start and (distinct.size > 1 or distinct[0] > (step or _DAY)):
        what = f"totals that run from the start ({spans})"
    elif distinct.size > 1:
        what = f"windows of several lengths ({spans})"
    elif step is not None and distinct[0] > step:
        extent = next(each.extent for each in windows if each and (each.seconds or each.months))
        what = f"a {extent}, longer than the other side's step of {duration_text(step)}"
    else:
        return
    pairs.notes.append(
        f"{names[0]} holds {what}, and {names[1]} states no time window; to put both over one, "
        f"use {totals_advice(step)}"
    )
