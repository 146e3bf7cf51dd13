"""Calibrations as NetCDF files. docs/conformal.md describes the format, which is kept for ever."""

from __future__ import annotations

import json
import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._files import StrPath, atomic_file, writing
from fastuq._fitting.blocks import State
from fastuq._fitting.domain import FitDomain
from fastuq._labels.attributes import dataset_attributes
from fastuq._labels.frame import Frame

FORMAT = 1
_FORMAT_KEY = "fastuq_calibration_format"
_PREFIX = "conformal_"
_PLAIN_FIELDS = ("labelled", "kind", "units", "groups", "classes", "bands", "period")
# A file need not have these.
_OPTIONAL_FIELDS = ("variable", "members", "columns")
_AXES = {
    "threshold": ("group", "tail"),
    "count": ("group",),
    "largest": ("tail",),
}


class Stored(NamedTuple):
    """The content of a file. `extras` holds what only one kind of calibrator has."""

    method: str
    options: dict[str, Any]
    layout: FitDomain
    state: State
    extras: xr.Dataset


def write(parts: Mapping[Any, Stored], path: StrPath) -> None:
    """One calibration, under the key None, or one for each variable, in numbered groups."""
    path = Path(path).expanduser().resolve()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give the name of a file, such as cal.nc")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path}: there is no folder {path.parent}; make it first")
    groups: dict[str | None, xr.Dataset] = {None: xr.Dataset()}
    if None in parts:
        groups[None] = _to_dataset(parts[None])
    else:
        groups[None].attrs["variables"] = json.dumps(list(parts))
        groups |= {f"variable_{i}": _to_dataset(part) for i, part in enumerate(parts.values())}
    groups[None].attrs |= dataset_attributes()
    groups[None].attrs |= {"title": "Conformal calibration", _FORMAT_KEY: np.int32(FORMAT)}
    with atomic_file(path) as partial, writing(path):
        for group, dataset in groups.items():
            encoding = _checksums(dataset)
            dataset.to_netcdf(partial, "a" if group else "w", "NETCDF4", group, "netcdf4", encoding)
        if path.exists():
            partial.chmod(path.stat().st_mode)


def _checksums(dataset: xr.Dataset) -> dict[Any, dict[str, Any]]:
    """Checksums everywhere, and compression for long rows: forests, networks and the ledger."""
    return {
        name: {"fletcher32": True, "zlib": variable.shape[-1] > 1000 or variable.dtype.kind != "f"}
        for name, variable in dataset.variables.items()
        if variable.ndim and variable.size and variable.dtype.kind in "biuf"
    }


def _to_dataset(stored: Stored) -> xr.Dataset:
    layout = stored.layout
    dataset = xr.Dataset(coords=layout.frame.coordinates())
    stacked = [d for d in dataset.dims if isinstance(dataset.indexes.get(d), pd.MultiIndex)]
    dataset = dataset.reset_index(stacked)
    for coord in dataset.variables.values():
        coord.attrs = {k: v for k, v in coord.attrs.items() if _is_plain(v)}
    for name, values in stored.state.items():
        axes = _AXES.get(name) or [f"{name}_{axis}" for axis in range(1, values.ndim)]
        dims = (*layout.own, *(_PREFIX + axis for axis in axes))
        dataset[_PREFIX + name] = dims, values.reshape(layout.shape + values.shape[1:])
    fields = ("dims", "cases", "pool", *_PLAIN_FIELDS, *_OPTIONAL_FIELDS)
    described = {name: getattr(layout, name) for name in fields}
    dataset = dataset.assign(stored.extras.data_vars)
    dataset.attrs = stored.extras.attrs | {
        "method": stored.method,
        "options": json.dumps(stored.options),
        "layout": json.dumps(described | {"sizes": list(layout.frame.sizes.values())}),
        "state": " ".join(stored.state),
    }
    return dataset


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | numbers.Real) and not isinstance(value, bool)


def open_checked(path: StrPath) -> dict[Any, xr.Dataset]:
    """The parts that `write` was given, if the file is a calibration of a format that we read."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"{path}: there is no such calibration file")
    try:
        with _opened(file) as raw:
            version, variables = raw.attrs.get(_FORMAT_KEY), raw.attrs.get("variables")
        if isinstance(version, numbers.Integral) and version == FORMAT:
            if variables is None:
                return {None: _loaded(file)}
            return {n: _loaded(file, f"variable_{i}") for i, n in enumerate(json.loads(variables))}
    except PermissionError:
        raise
    except (OSError, RuntimeError, AttributeError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or no NetCDF file ({error}); restore it from a copy, "
            "or calibrate again"
        ) from error
    if isinstance(version, numbers.Integral) and int(version) > FORMAT:
        raise ValueError(
            f"{path} has calibration format {version}, newer than the {FORMAT} that this fastuq "
            "reads; upgrade fastuq"
        )
    raise ValueError(
        f"{path} is not a fastuq calibration; give a file written by save() or `fastuq calibrate`"
    )


def _opened(file: Path, group: str | None = None) -> xr.Dataset:
    return xr.open_dataset(file.resolve(), engine="netcdf4", group=group, decode_cf=False)


def _loaded(file: Path, group: str | None = None) -> xr.Dataset:
    durations: Any = xr.coders.CFTimedeltaCoder(decode_via_units=False)
    with _opened(file, group) as raw:
        return xr.decode_cf(raw.load(), decode_timedelta=durations).load()


def from_dataset(dataset: xr.Dataset) -> Stored:
    described = json.loads(dataset.attrs["layout"])
    dims, cases, pool = (tuple(described[name]) for name in ("dims", "cases", "pool"))
    sizes = dict(zip([dim for dim in dims if dim not in cases], described["sizes"], strict=True))
    frame = Frame(sizes, dict(dataset.coords.variables), dict(dataset.xindexes))
    fields = {name: described[name] for name in _PLAIN_FIELDS}
    fields |= {name: described.get(name) for name in _OPTIONAL_FIELDS}
    layout = FitDomain(dims, cases, pool, frame, **fields)
    state = {}
    for name in dataset.attrs["state"].split():
        values = dataset[_PREFIX + name].transpose(*layout.own, ...).values
        if values.shape[: len(layout.own)] != layout.shape:
            raise ValueError(f"its {name} does not have the shape {layout.shape}")
        state[name] = values.reshape(layout.size, *values.shape[len(layout.own) :])
    options = json.loads(dataset.attrs["options"])
    return Stored(dataset.attrs["method"], options, layout, state, dataset)
