"""What `calibrate`, `intervals` and `update` share: one forecast, with its groups and features."""

from __future__ import annotations

import argparse
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import netCDF4
import xarray as xr

from fastuq._archive import open_forecast
from fastuq._archive.reading.guard import file_lock
from fastuq._cli import files
from fastuq._cli.parser import UsageError
from fastuq._cli.recipes import Arrays, Recipe
from fastuq._cli.subjects import Subject, find_subjects
from fastuq._files import atomic_file, writing
from fastuq._forecasts import Categorical

_FLAGS = "fastuq_flags"
# A calibration remembers these. Giving any flag of a group replaces that whole group.
_REMEMBERED = (
    ("var", "mu", "sigma", "mixture_dim", "evidential", "band", "band_dim", "class_dim"),
    ("member_weights",),
    ("groups",),
    ("feature",),
    ("posterior",),
)


@dataclass(frozen=True)
class Arguments:
    """Makes the arguments of `fit` and `predict` from a subject's arrays."""

    recipe: Recipe
    features: tuple[str, ...]

    def __call__(self, arrays: Arrays) -> dict[str, Any]:
        given = {"forecast": self.recipe.build(arrays), "groups": arrays.get("groups")}
        if self.features:
            given["features"] = {name: arrays[f"feature.{name}"] for name in self.features}
        if "posterior" in arrays:
            given["posterior"] = Categorical(arrays["posterior"], *self.recipe.own)
        return given


def open_subject(args: argparse.Namespace) -> tuple[Subject, Arguments]:
    subject, *others = find_subjects(args, files.open_together(args), points_too=True)
    if others:
        names = files.listed(each.name for each in (subject, *others))
        raise ValueError(f"{subject.where} holds {names}; choose one with --var")
    extra = open_forecast(args.features, chunks=None) if args.features else None
    if extra is not None and not (args.feature or args.groups):
        args.feature = [str(name) for name in extra.data_vars]
    if args.groups:
        subject.add_lookup("groups", _find(args.groups, "--groups", subject, extra))
    for name in args.feature or ():
        subject.add_lookup(f"feature.{name}", _find(name, "--feature", subject, extra))
    if args.posterior:
        if not args.class_dim:
            raise UsageError("--posterior goes with --class-dim")
        posterior = _find(args.posterior, "--posterior", subject, extra)
        subject.add_lookup("posterior", posterior, subject.own)
    return subject, Arguments(subject.recipes[0], tuple(args.feature or ()))


def _find(name: str, flag: str, subject: Subject, extra: xr.Dataset | None) -> xr.DataArray:
    """A variable or coordinate of the --features files or of the forecast, or a part of a date."""
    places = [subject.source] if extra is None else [extra, subject.source]
    for data in places:
        try:
            return data[name]
        except (KeyError, AttributeError):
            continue
    known = files.listed(dict.fromkeys(key for data in places for key in data.variables))
    raise ValueError(
        f"{flag} {name}: {' and '.join(map(files.source_name, places))} hold only {known}; "
        "--features FILE adds other files"
    )


def remembered(args: argparse.Namespace, observed: str) -> dict[str, str]:
    """The attribute through which later commands know how `calibrate` read its files."""
    flags = {flag: getattr(args, flag) for group in _REMEMBERED for flag in group}
    flags["obs_var"] = observed
    return {_FLAGS: json.dumps({flag: value for flag, value in flags.items() if value})}


def recall(args: argparse.Namespace, attrs: Mapping[str, Any]) -> None:
    """Fill in the flags that were not given from those of the calibration."""
    flags = json.loads(attrs.get(_FLAGS, "{}"))
    for group in _REMEMBERED:
        if not any(getattr(args, flag) for flag in group):
            vars(args).update({flag: flags[flag] for flag in group if flag in flags})


def observed_name(attrs: Mapping[str, Any]) -> str:
    return str(json.loads(attrs.get(_FLAGS, "{}")).get("obs_var", "variable"))


def command_attributes(path: Path) -> dict[str, Any]:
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
