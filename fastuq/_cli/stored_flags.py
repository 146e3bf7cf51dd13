"""What the commands keep in a calibration file: how `calibrate` read its input, and a history."""

from __future__ import annotations

import argparse
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import netCDF4

from fastuq._files import atomic_file, writing
from fastuq._reading.lazy_array import file_lock

_FLAGS = "fastuq_flags"
# A calibration remembers these. Giving any flag of a group replaces that whole group.
_REMEMBERED = (
    ("var", "mu", "sigma", "mixture_dim", "evidential", "band", "band_dim", "class_dim"),
    ("member_weights",),
    ("groups",),
    ("feature",),
    ("posterior",),
)


def as_attribute(args: argparse.Namespace, forecast: str, observed: str) -> dict[str, str]:
    """The flags of `calibrate`, and the names of the variables that it took."""
    flags = {flag: getattr(args, flag) for group in _REMEMBERED for flag in group}
    flags |= {"member_dim": args.member_dim, "forecast_var": forecast, "obs_var": observed}
    return {_FLAGS: json.dumps({flag: value for flag, value in flags.items() if value})}


def flags_in(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """What `as_attribute` stored: nothing, in a calibration that was saved from Python."""
    return json.loads(attrs.get(_FLAGS, "{}"))


def recall(args: argparse.Namespace, flags: Mapping[str, Any]) -> None:
    """Fill in the flags that were not given from those of the calibration."""
    for group in _REMEMBERED:
        if not any(getattr(args, flag) for flag in group):
            vars(args).update({flag: flags[flag] for flag in group if flag in flags})


def attributes(path: Path) -> dict[str, Any]:
    """What the commands added to a calibration file."""
    with file_lock(), netCDF4.Dataset(path) as file:
        return {
            name: file.getncattr(name) for name in (_FLAGS, "history") if name in file.ncattrs()
        }


def save(calibrator: Any, path: Path, attrs: Mapping[str, str]) -> None:
    """Store a calibration with these attributes, in one step."""
    with atomic_file(path) as partial, writing(path), file_lock():
        calibrator.save(partial)
        with netCDF4.Dataset(partial, "a") as file:
            kept = set(file.ncattrs()) - {"history"}
            file.setncatts({name: value for name, value in attrs.items() if name not in kept})
        if path.exists():
            shutil.copymode(path, partial)
