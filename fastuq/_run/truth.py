"""Which variable of the observations, or of another Dataset, goes with a forecast variable."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeVar, cast

import xarray as xr

from fastuq._base.messages import advice, warn
from fastuq._labels.attributes import fields_of
from fastuq._labels.roles import member_dims

_T = TypeVar("_T")

_OBSERVED_WORDS = ("obs", "observation", "observations", "observed")


def variable_of(given: _T, name: Hashable, title: str, variables: Collection[Hashable] = ()) -> _T:
    """The part of the argument `title` that goes with `name`, one of the forecast's `variables`.

    That is all of it, unless it is a Dataset or a forecast of Datasets. Those go by name, but a
    forecast of one variable takes an only field, whatever it is called.
    """
    parts = (
        fields_of(given) if isinstance(given, xr.Dataset) else getattr(given, "_variables", None)
    )
    return given if parts is None else cast(_T, named_variable(parts, name, title, variables))


def named_variable(
    parts: Mapping[Hashable, _T], name: Hashable, title: str, variables: Collection[Hashable]
) -> _T:
    """`variable_of`, for a mapping by variable."""
    if len(parts) == 1 and len(variables) < 2:
        return next(iter(parts.values()))
    if name not in parts:
        raise ValueError(
            f"{title} has no variable {name!r}, only {list(parts)}; rename or select variables"
        )
    return parts[name]


def shared_variables(models: Sequence[Collection[_T]]) -> list[_T]:
    """The variables that every model has, with a warning if others are thus left out."""
    names = dict.fromkeys(name for each in models for name in each)
    shared = [name for name in names if all(name in each for each in models)]
    if shared and (others := [str(name) for name in names if name not in shared]):
        warn(f"the variable(s) {', '.join(others)} are left out, since one model lacks them")
    return shared


def truth_in(obs: _T, name: Hashable, variables: Collection[Hashable] = ()) -> _T | xr.DataArray:
    """The observations of `name`, one of the forecast's `variables`. See `truth_of`."""
    if isinstance(obs, xr.Dataset):
        fields = fields_of(obs)
        return fields[truth_of([name], fields, "obs", is_alone=len(variables) < 2)]
    if isinstance(obs, xr.DataArray) and obs.name != name and obs.name in variables:
        raise ValueError(
            f"obs is the one variable {obs.name!r}, but the forecast has {list(variables)}; select "
            "that variable, or pass a Dataset of observations"
        )
    return obs


def is_named_observed(name: Hashable) -> bool:
    """Whether a variable is called `obs`, `t2m_obs`, `observed_t2m` or the like."""
    words = str(name).lower().split("_")
    return words[0] in _OBSERVED_WORDS or words[-1] in _OBSERVED_WORDS


def truth_of(
    names: Sequence[Hashable],
    fields: Mapping[Hashable, xr.DataArray],
    where: str,
    *,
    is_alone: bool = False,
    holds_forecast: bool = False,
) -> Hashable:
    """Among the `fields` of `where`, the truth for a forecast that has these `names`, such as t2m.

    It is `t2m_obs` or `obs_t2m`. Otherwise it is `t2m` or plain `obs`, and to have both is an
    error. But a `t2m` that has members, or whose file `holds_forecast`, is a forecast itself.
    Only a forecast variable that `is_alone` takes an `obs`, or an only field, with no `t2m` beside.
    """
    if is_alone and len(fields) == 1 and not (holds_forecast and _has_members(*fields.values())):
        return next(iter(fields))
    pairs = [(str(name).lower(), word) for name in names for word in _OBSERVED_WORDS]
    marked = {"_".join(order) for pair in pairs for order in (pair, pair[::-1])}
    found = [name for name in fields if str(name).lower() in marked]
    namesakes = [name for name in dict.fromkeys(names) if name in fields]
    plain = [name for name in fields if str(name).lower() in _OBSERVED_WORDS]
    if not found and holds_forecast:
        found = plain
    elif not found and (namesakes or is_alone):
        single = [name for name in namesakes if not _has_members(fields[name])]
        found = list(dict.fromkeys([*single, *plain])) or namesakes
    if len(found) == 1:
        return found[0]
    wanted, held = " or ".join(map(repr, names)), ", ".join(map(str, fields))
    problem = f"has no variable {wanted}, only {held}"
    if holds_forecast:
        problem = f"holds the forecast, and no variable named as observations among {held}"
    if found:
        problem = f"has {' and '.join(map(str, found))}, which could each be the truth for {wanted}"
    flags = "name it with --obs-var" + ", once for each forecast variable" * (not is_alone)
    raise ValueError(f"{where} {problem}; {advice('rename or select variables', flags)}")


def _has_members(field: xr.DataArray) -> bool:
    return any(field.sizes[dim] > 1 for dim in member_dims(field))
