"""Which variable of the observations is the truth for a forecast variable."""

from __future__ import annotations

from collections.abc import Sequence

import xarray as xr

from fastuq._cli.opening import listed, source_name
from fastuq._labels.roles import member_dims

_OBSERVED_WORDS = ("obs", "observation", "observations", "observed")


def is_named_observed(name: str) -> bool:
    """Whether a variable is called `obs`, `t2m_obs`, `observed_t2m` or the like."""
    words = name.lower().split("_")
    return words[0] in _OBSERVED_WORDS or words[-1] in _OBSERVED_WORDS


def observed_names(data: xr.Dataset, names: Sequence[str], *, holds_forecast: bool) -> list[str]:
    """The observed variable for each forecast variable, whose names are written `t2m=tas`.

    It is `t2m_obs` or `obs_t2m`. Otherwise it is `t2m` or plain `obs`, and to have both is an
    error. But a `t2m` that has members, or whose file `holds_forecast`, is a forecast itself.
    A file's only variable is the truth for the only forecast.
    """
    held = [str(name) for name in data.data_vars]
    if len(held) == len(names) == 1:
        return held
    plain = [name for name in held if name.lower() in _OBSERVED_WORDS]

    def candidates(spellings: Sequence[str]) -> list[str]:
        pairs = [(name.lower(), word) for name in spellings for word in _OBSERVED_WORDS]
        marked = {"_".join(order) for pair in pairs for order in (pair, pair[::-1])}
        if found := [name for name in held if name.lower() in marked]:
            return found
        namesakes = [name for name in spellings if name in held]
        single = [n for n in namesakes if all(data.sizes[d] == 1 for d in member_dims(data[n]))]
        if holds_forecast:
            return plain
        # One `obs` serves several forecast variables only as a column beside theirs.
        shared = plain if namesakes or len(names) == 1 else []
        return list(dict.fromkeys([*single, *shared])) or namesakes

    chosen = []
    for name in names:
        found = candidates(name.split("="))
        if len(found) != 1:
            problem = f"{' and '.join(found)} could each be" if found else "nothing is named as"
            raise ValueError(
                f"{source_name(data)} holds {listed(held)}, of which {problem} the observation of "
                f"{name.replace('=', ' or ')}; name it with --obs-var"
                + f", once for each of {listed(names)}, or choose with --var"
                * (len(names) > 1)
            )
        chosen += found
    return chosen
