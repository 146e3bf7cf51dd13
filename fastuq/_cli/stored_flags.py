"""What the commands keep in a fitted model's file: how they read the input, and a history."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from fastuq._base.files import writing
from fastuq._base.netcdf_lock import close_files
from fastuq._cli.options import Options
from fastuq._fitting.model import PointModel
from fastuq._io.formats.netcdf import file_attributes
from fastuq._io.writing.destination import Destination

_Options = TypeVar("_Options", bound=Options)

_FLAGS = "fastuq_flags"
# A file remembers these. Giving any flag of a group replaces that whole group.
_REMEMBERED = (
    (
        *("var", "mu", "sigma", "mixture_dim", "evidential", "distribution"),
        *("band", "band_dim", "class_dim"),
    ),
    ("member_weights",),
    ("groups",),
    ("feature",),
    ("posterior",),
    ("table",),
    ("window",),
    ("window_from",),
    ("at_sites", "regrid"),
    ("grid",),
    ("obs_table",),
    ("convert_units",),
)
# These are remembered too, and what is given is added to them, key by key.
_ADDED_TO = ("assume", "obs_assume")


def as_attribute(
    args: Options, observed: Mapping[str, str], *, obs_hold_forecast: bool
) -> dict[str, str]:
    """The flags of a fit, and the name of the `observed` variable for each forecast variable."""
    flags = {flag: getattr(args, flag) for group in _REMEMBERED for flag in group}
    flags |= {flag: getattr(args, flag) for flag in (*_ADDED_TO, "member_dim")}
    if obs_hold_forecast:
        # Later observations may come in a table of their own, without the members.
        table = [entry for entry in args.table or () if not entry.startswith("members=")]
        flags |= {
            "obs_table": args.obs_table or table,
            "obs_assume": args.obs_assume or args.assume,
        }
    if len(observed) == 1:
        ((flags["forecast_var"], flags["obs_var"]),) = observed.items()
    else:
        flags["obs_vars"] = dict(observed)
    return {_FLAGS: json.dumps({flag: value for flag, value in flags.items() if value})}


def flags_in(attrs: Mapping[str, str], model: PointModel) -> dict[str, object]:
    """What `as_attribute` stored. A model that was saved from Python knows only its names."""
    if _FLAGS in attrs:
        return json.loads(attrs[_FLAGS])
    if parts := model.variables:
        return {"obs_vars": {name: part._domain.observed for name, part in parts.items()}}
    return {"forecast_var": model._domain.variable, "obs_var": model._domain.observed}


def observed_names(flags: Mapping[str, Any], variables: Sequence[Hashable]) -> list[str]:
    """What the fit's observations were called, if that is known. [None] means its only variable."""
    names = flags.get("obs_vars") or {None: flags.get("obs_var")}
    return [names[each] for each in variables] if all(map(names.get, variables)) else []


def recall(args: _Options, flags: Mapping[str, Any]) -> _Options:
    """The options, with those of the fit in place of the flags that were not given."""
    absent = (group for group in _REMEMBERED if not any(getattr(args, flag) for flag in group))
    recalled = {flag: flags[flag] for group in absent for flag in group if flag in flags}
    for flag in flags.keys() & _ADDED_TO:
        recalled[flag] = [*flags[flag], *(getattr(args, flag) or ())]
    return args.replace(**recalled)


def attributes(path: Path) -> dict[str, str]:
    """What the commands added to a fitted model's file."""
    stated = file_attributes(str(path))
    return {name: str(stated[name]) for name in (_FLAGS, "history") if name in stated}


def save(model: PointModel, destination: Destination, attrs: Mapping[str, str]) -> None:
    """Store a fitted model with these attributes, in one step."""
    close_files()  # NetCDF holds memory for each variable of each open file.
    with destination.replacing() as partial, writing(destination.path):
        model._save(partial, attrs)
