"""Tell a time window that still describes its values from one that may be out of date.

xarray leaves coordinates on the result of `.diff` or `.rolling`, so a window that was read from a
file can outlive the values that it was read with. But it drops the `encoding` of whatever it
computes. So `open_forecast` marks its windows as provisional, and leaves a token in the encoding of
each field and of each time. `confirm` lifts the mark as far as the tokens have lasted:

- All are left: the window is firm, and can refuse a call.
- Those of the times are left: it still says where values end, but its length only gives warnings.
- Otherwise it only gives warnings.

Assigning to values in memory leaves every token. So a window also remembers where those values
are, and `window_agreement.may_be_stale` looks at them before it refuses a call.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import xarray as xr

_PROVISIONAL = "provisional"
_ANY_PART = "holds for the values as they were opened"
_LENGTH_ONLY = "its length holds for the values as they were opened"
_LOOSE_BOUNDS = "its length may differ from what the file states"
_TOKEN = "as_opened"
_FIELD = "field_in_memory"


def is_provisional(window: xr.Variable) -> bool:
    """Whether a window coordinate of a `Frame` may be out of date."""
    return _PROVISIONAL in window.attrs


def has_firm_end(window: xr.Variable) -> bool:
    """Whether a window coordinate of a `Frame` can be trusted to say when each value ends."""
    return window.attrs.get(_PROVISIONAL) in (None, _LENGTH_ONLY, _LOOSE_BOUNDS)


def doubt_length(window: xr.Variable) -> None:
    """Mark a new window coordinate as one whose length and method only give warnings."""
    window.attrs[_PROVISIONAL] = _LOOSE_BOUNDS


def watch(data: xr.Dataset, windows: Mapping[Hashable, Hashable], times: list[Hashable]) -> None:
    """Leave the tokens in `data`. `windows` names the window coordinate of each field with one."""
    variables = data.variables
    for field, window in windows.items():
        # One that is provisional already was computed with before it was written to this file.
        if not is_provisional(variables[window]):
            variables[window].attrs = {**variables[window].attrs, _PROVISIONAL: _ANY_PART}
            variables[window].encoding[_TOKEN] = tuple(times)
            variables[field].encoding[_TOKEN] = window
            for name in times:
                variables[name].encoding[_TOKEN] = True


def confirm(coords: dict[Hashable, xr.Variable], fields: Iterable[xr.Variable]) -> None:
    """Replace, in `coords`, each watched window with one that says how far it can be trusted."""
    untouched = {field.encoding.get(_TOKEN) for field in fields if not _is_difference(field)}
    for name, window in list(coords.items()):
        if not is_provisional(window) or _TOKEN not in window.encoding:
            continue
        if all(_TOKEN in coords[n].encoding for n in window.encoding[_TOKEN] if n in coords):
            coords[name] = window.copy(deep=False)
            coords[name].attrs[_PROVISIONAL] = _LENGTH_ONLY
            if name in untouched:
                del coords[name].attrs[_PROVISIONAL]


class _FieldReference:
    """Leads to a field in memory, without keeping its values alive or copying them when pickled."""

    def __init__(self, field: xr.Variable, coords: Mapping[Hashable, xr.Variable]) -> None:
        self.values = weakref.ref(field.data)
        self.dims, self.attrs, self.coords = field.dims, field.attrs, dict(coords)

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


def remember_field(coords: dict[Hashable, xr.Variable], name: Hashable, field: xr.Variable) -> None:
    """Replace the window `name` in `coords` with one that leads to `field`, if it is in memory."""
    if name in coords and coords[name].ndim and isinstance(field._data, np.ndarray):
        reference = _FieldReference(field, {n: c for n, c in coords.items() if n != name})
        coords[name] = coords[name].copy(deep=False)
        coords[name].encoding[_FIELD] = reference


def remembered_field(window: xr.Variable) -> tuple[xr.Variable, dict[Hashable, xr.Variable]] | None:
    """The field in memory that a window coordinate of a `Frame` describes, and its coordinates."""
    reference = window.encoding.get(_FIELD)
    if reference is None or (values := reference.values()) is None:
        return None
    return xr.Variable(reference.dims, values, reference.attrs), reference.coords


def _is_difference(field: xr.Variable) -> bool:
    """Whether a field with a token comes from a lazy subtraction, as its dask graph shows.

    `xr.concat` keeps the encoding of its first part, and people join a first total to differences.
    """
    if _TOKEN not in field.encoding or not field.chunks:
        return False
    layers = getattr(field.data.__dask_graph__(), "layers", ())
    return any(str(layer).startswith("sub") for layer in layers)
