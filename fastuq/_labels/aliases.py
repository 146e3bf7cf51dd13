"""Find the dimension or coordinate that a user means by one of its other names."""

from __future__ import annotations

from collections.abc import Hashable

from fastuq._labels.frame import Frame, Labelled
from fastuq._labels.roles import names_with_role, role
from fastuq._labels.times import time_names


def resolve_name(data: Labelled, name: Hashable) -> Hashable:
    """What `data` calls `name`: `latitude` for `lat`, `prediction_timedelta` for `step`.

    A name that `data` has stands for itself. So does one that nothing, or more than one thing,
    could be meant by, which leaves the caller to report it as the user typed it.
    """
    if name in data.sizes or name in data.coords or (kind := role(name)) is None:
        return name
    frame = Frame.of(data)
    times = time_names(frame)
    found = names_with_role(frame, kind)
    if kind == "start":
        found = [] if times.start is None else [times.start]
    elif name == "valid_time":
        found = [] if times.valid is None else [times.valid]
    elif kind == "time" and times.start in frame.sizes and times.valid not in frame.sizes:
        found = [times.start]
    dims = [each for each in found if each in frame.sizes]
    options = dims or found
    return options[0] if len(options) == 1 else name
