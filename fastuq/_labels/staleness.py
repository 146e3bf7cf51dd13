"""Tell a time window that still describes its values from one that may be out of date.

xarray leaves coordinates on the result of `.diff` or `.rolling`, so a window that was read from a
file can outlive the values that it was read with. But it drops the `encoding` of whatever it
computes. So `open_forecast` calls its windows provisional, and leaves a token in the encoding of
each field and of each time. While the tokens last, the window is firm. A firm window can refuse a
call or move a pairing, and a provisional one only gives warnings.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping

import xarray as xr

_PROVISIONAL = "provisional"
_TOKEN = "as_opened"


def is_provisional(window: xr.Variable) -> bool:
    """Whether a window coordinate of a `Frame` may be out of date."""
    return _PROVISIONAL in window.attrs


def watch(data: xr.Dataset, windows: Mapping[Hashable, Hashable], times: list[Hashable]) -> None:
    """Leave the tokens in `data`. `windows` names the window coordinate of each field with one."""
    variables = data.variables
    for field, window in windows.items():
        # One that is provisional already was written to a file after who knows what.
        if not is_provisional(variables[window]):
            variables[window].attrs = {
                **variables[window].attrs,
                _PROVISIONAL: "holds for the values as they were opened",
            }
            variables[field].encoding[_TOKEN] = (window, *times)
            for name in times:
                variables[name].encoding[_TOKEN] = True


def confirm(coords: dict[Hashable, xr.Variable], fields: Iterable[xr.Variable]) -> None:
    """Make firm, in `coords`, the window of each field that has kept its tokens."""
    for field in fields:
        window, *times = field.encoding.get(_TOKEN, [None])
        if window in coords and all(_TOKEN in coords[n].encoding for n in times if n in coords):
            firm = coords[window] = coords[window].copy(deep=False)
            firm.attrs = {key: value for key, value in firm.attrs.items() if key != _PROVISIONAL}
