"""Labels as they appear in messages, and the cures that several errors name."""

from __future__ import annotations

import shlex
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from fastuq._base.arrays import Array
from fastuq._base.messages import advice


def examples(labels: Array) -> str:
    """The first few of a flat array of labels. A complex number is a latitude and a longitude."""
    first = labels[:3]
    if labels.dtype.kind == "M":
        unit = next((u for u in ("m", "s") if (first == first.astype(f"M8[{u}]")).all()), "auto")
        shown = list(np.datetime_as_string(first, unit))  # type: ignore[call-overload]
    elif labels.dtype.kind == "c":
        shown = [f"({place.real:g}, {place.imag:g})" for place in first]
    else:
        shown = list(pd.Index(first) if labels.dtype.kind == "m" else first)
    return ", ".join(map(str, shown)) + (", ..." if labels.size > 3 else "")


def if_stale(*names: Hashable) -> str:
    """The cure for a label that no longer describes the values. It goes by one of `names`."""
    calls = " or ".join(f".drop_vars({name!r})" for name in names)
    keys = ["window" if str(name).endswith("_window") else str(name) for name in names]
    cure = advice(f"use {calls}", f"give {assume_advice(dict.fromkeys(keys, 'none'))}")
    return f"{cure} if that label is wrong or does not matter"


def assume_advice(keys: Mapping[str, str] | None = None, **more: str) -> str:
    """How to state what the data do not: `assume_advice(window="1h")`."""
    stated = {**(keys or {}), **more}
    flags = " ".join(shlex.quote(f"{key}={value}") for key, value in stated.items())
    return advice(
        f"assume={stated} (in open_forecast, or in fastuq.assumed)",
        f"--assume {flags} (for observations, --obs-assume)",
    )


def at_sites_advice() -> str:
    """The cure for a grid that meets stations."""
    step = advice('at_sites(grid, stations, method="nearest")', "--at-sites")
    return f"to compare a grid with stations, take the grid at the stations with {step}"
