"""Fitted models as NetCDF files. docs/reference/stored-formats.md describes them."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import numbers
import os
import re
import zlib
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.files import StrPath, atomic_file, writing
from fastuq._base.netcdf_lock import input_lock
from fastuq._fitting.domain import FileFormat, FitDomain
from fastuq._fitting.members import MEMBERS
from fastuq._fitting.support import Support
from fastuq._labels.attributes import dataset_attributes
from fastuq._labels.frame import Frame, is_window
from fastuq._run.fit_points import State

# The fields of `FitDomain` that the attribute "layout" holds as they are.
_FIELDS = {f.name for f in dataclasses.fields(FitDomain)}
_FIELDS -= {"file_format", "frame", "usual_members", "located"}
_FORMAT_KEY = re.compile(r"fastuq_\w+_format")
_CHECKSUM_LINE = b"\nfastuq crc32 %08x\n"
# By the first bytes of an HDF5 file, which end with a version: where the file states its length.
_LENGTH_AT = {b"\x89HDF\r\n\x1a\n" + bytes([n]): at for n, at in ((0, 40), (2, 28), (3, 28))}


class StoredModel(NamedTuple):
    """One variable's model, as a file holds it."""

    method: str
    options: dict[str, Any]
    domain: FitDomain
    state: State
    extras: xr.Dataset
    """Variables and attributes that only this method has."""


def write(
    parts: Mapping[Hashable, StoredModel],
    path: StrPath,
    file_format: FileFormat,
    attrs: Mapping[str, str],
) -> None:
    """One model, under the key None, or one for each variable, in numbered groups."""
    path = Path(path).expanduser().resolve()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give the name of a file that ends in .nc")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path}: there is no folder {path.parent}; make it first")
    datasets = [_with_numpy_labels(_to_dataset(part, file_format)) for part in parts.values()]
    root = (
        datasets.pop() if None in parts else xr.Dataset(attrs={"variables": json.dumps([*parts])})
    )
    root.attrs |= dataset_attributes() | dict(attrs)
    root.attrs |= {"title": file_format.title, file_format.key: np.int32(file_format.version)}
    with atomic_file(path) as partial, writing(path):
        with input_lock(), netCDF4.Dataset(partial, "w") as file:
            writer = _LateWriter()
            groups = [file.createGroup(f"variable_{number}") for number in range(len(datasets))]
            for group, dataset in zip([file, *groups], [root, *datasets], strict=True):
                store = xr.backends.NetCDF4DataStore(group, lock=False)
                dataset.dump_to_store(store, encoding=_compression(dataset), writer=writer)
            for values, variable in writer:
                variable[...] = values
        with partial.open("r+b") as written:
            written.write(_checksum(written, partial.stat().st_size))


def _with_numpy_labels(dataset: xr.Dataset) -> xr.Dataset:
    """NetCDF lacks pandas' own types, such as categories, so they become plain labels."""
    for name, coord in dataset.coords.variables.items():
        if isinstance(coord.dtype, pd.api.extensions.ExtensionDtype):
            labels = np.asarray(coord.data)
            if any(isinstance(label, pd.Interval) for label in labels):
                raise TypeError(
                    f"the labels of {name!r} are pandas intervals, which NetCDF cannot hold; make "
                    "them text before the fit"
                )
            dataset = dataset.assign_coords({name: (coord.dims, labels, coord.attrs)})
    return dataset


class _LateWriter(list[tuple[np.ndarray, "netCDF4.Variable"]]):
    """Holds values back while variables are defined. NetCDF goes through the whole file at each
    change from defining to writing."""

    def add(self, source: np.ndarray, target: netCDF4.Variable) -> None:
        self.append((source, target))


def _compression(dataset: xr.Dataset) -> dict[Hashable, dict[str, bool]]:
    """For long rows, such as those of forests, networks and the record of updates."""
    return {
        name: {"zlib": True}
        for name, variable in dataset.data_vars.variables.items()
        if variable.ndim and variable.shape[-1] > 1000 and variable.dtype.kind in "biuf"
    }


def _checksum(file: BinaryIO, length: int) -> bytes:
    """The line that follows a file's NetCDF content, which is its first `length` bytes."""
    file.seek(total := 0)
    while piece := file.read(min(length - file.tell(), 2**20)):
        total = zlib.crc32(piece, total)
    return _CHECKSUM_LINE % total


def _refuse_damage(path: StrPath) -> None:
    """Raise if the checksum is wrong. Older files have none, and a program that edits drops it.

    The line is known by its place and its size, since damage may have replaced its text.
    """
    with Path(path).open("rb") as file:
        head = file.read(48)
        if at := _LENGTH_AT.get(head[:9]):
            length = int.from_bytes(head[at : at + 8], "little")
            has_line = 0 < file.seek(0, os.SEEK_END) - length <= len(_CHECKSUM_LINE % 0)
            if has_line and _checksum(file, length) != file.read():
                raise OSError("its checksum is wrong")


def _to_dataset(stored: StoredModel, file_format: FileFormat) -> xr.Dataset:
    domain, prefix = stored.domain, file_format.prefix
    dataset = xr.Dataset(coords=domain.frame.coordinates())
    stacked = [d for d in dataset.dims if isinstance(dataset.indexes.get(d), pd.MultiIndex)]
    dataset = dataset.reset_index(stacked)
    for coord in dataset.variables.values():
        coord.attrs = {k: v for k, v in coord.attrs.items() if _is_plain(v)}
    for name, values in stored.state.items():
        axes = file_format.axes.get(name) or [f"{name}_{axis}" for axis in range(1, values.ndim)]
        dims = (*domain.separate, *(prefix + axis for axis in axes[: values.ndim - 1]))
        dataset[prefix + name] = dims, values.reshape(domain.shape + values.shape[1:])
    if (usual := domain.usual_members) is not None:
        dims = (*domain.separate, prefix + "members_group", prefix + "members_end")
        dataset[prefix + MEMBERS] = dims, usual.reshape(domain.shape + usual.shape[1:])
    described = {name: getattr(domain, name) for name in sorted(_FIELDS)}
    described["support"] = domain.support._asdict()
    dataset = dataset.assign(stored.extras.data_vars)
    dataset.attrs = stored.extras.attrs | {
        "method": stored.method,
        "options": json.dumps(stored.options),
        "layout": json.dumps(described | {"sizes": list(domain.frame.sizes.values())}),
        "state": " ".join(stored.state),
    }
    return dataset


def _is_plain(value: object) -> bool:
    """Whether NetCDF can hold an attribute: text, or numbers such as a projection's parallels."""
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1):
        return len(value) > 0 and all(isinstance(v, numbers.Real) for v in value)
    return isinstance(value, str | numbers.Real) and not isinstance(value, bool)


def read(path: StrPath, file_format: FileFormat) -> dict[Hashable, StoredModel]:
    """The parts that `write` was given, if the file is of this format and of a version we read."""
    file, noun = Path(path).expanduser(), file_format.noun
    if not file.is_file():
        raise FileNotFoundError(f"{path}: there is no such {noun} file")
    try:
        _refuse_damage(file)  # First, since HDF5 can hang on a damaged file.
        with input_lock(), netCDF4.Dataset(file) as root:
            _check_version(vars(root).get(file_format.key), path, file_format)
            loaded = dict(_loaded_groups(root))
    except PermissionError:
        raise
    except (OSError, RuntimeError, AttributeError, IndexError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or no NetCDF file ({error}); restore it from a copy, "
            f"or {file_format.verb} again"
        ) from error
    with reading(path, file_format):
        return {name: _from_dataset(dataset, file_format) for name, dataset in loaded.items()}


def _check_version(version: object, path: StrPath, file_format: FileFormat) -> None:
    if not isinstance(version, numbers.Integral) or version < 1:
        raise ValueError(
            f"{path} is not a fastuq {file_format.noun}; give a file written by save() or "
            f"`fastuq {file_format.verb}`"
        )
    if int(version) > file_format.version:
        raise ValueError(
            f"{path} has {file_format.noun} format {version}, newer than the {file_format.version} "
            "that this fastuq reads; upgrade fastuq"
        )


@contextlib.contextmanager
def reading(path: StrPath, file_format: FileFormat) -> Iterator[None]:
    """Turn an error in making sense of a file's content into one that names the file."""
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is an incomplete or altered {file_format.noun} ({type(error).__name__}: "
            f"{error}); restore it from a copy, or {file_format.verb} again"
        ) from error


def as_plain(stored: StoredModel, file_format: FileFormat) -> dict[str, Any]:
    """What a file would hold of one model, in Python's and NumPy's own types.

    Pickles hold this, so its keys are a stored format. The options and the state are kept as they
    are, so they may hold the user's own objects.
    """
    dataset = _to_dataset(stored._replace(options={}, state={}), file_format)

    def plain(variables: Mapping[Hashable, xr.Variable]) -> dict[Hashable, object]:
        return {
            name: (v.dims, v.values.astype(str) if is_window(v) else v.values, dict(v.attrs))
            for name, v in variables.items()
        }

    return {
        "attrs": dict(dataset.attrs),
        "coords": plain(dataset.coords.variables),
        "variables": plain(dataset.data_vars.variables),
        "options": stored.options,
        "state": stored.state,
    }


def from_plain(plain: Mapping[str, Any], file_format: FileFormat) -> StoredModel:
    """The inverse of `as_plain`."""
    dataset = xr.Dataset(plain["variables"], plain["coords"], plain["attrs"])
    stored = _from_dataset(dataset, file_format)
    return stored._replace(options=dict(plain["options"]), state=dict(plain["state"]))


def describe(path: StrPath) -> list[dict[str, object]]:
    """What a NetCDF file says of each variable's model, of any family. Empty for other files.

    The keys are title, format, method, options (such as alpha), chosen (options that the fit
    decided), variable, units, forecast (its type), period, cases and pool (dimensions), and sizes
    (of all the dimensions but the cases).
    """
    with input_lock(), netCDF4.Dataset(path) as root:
        attrs = vars(root)
        key = next(filter(_FORMAT_KEY.fullmatch, attrs), None)
        if key is None or not {"layout", "variables"} & set(attrs):
            return []
        groups = {name: vars(group) for name, group in _groups(root).items()}
    _refuse_damage(path)
    found = []
    for name, own in groups.items():
        method, options, layout = own["method"], own["options"], json.loads(own["layout"])
        found.append(
            {"title": attrs["title"], "format": int(attrs[key]), "method": method}
            | {"options": json.loads(options), "variable": name or layout.get("variable")}
            | {"forecast": layout["kind"], "sizes": _sizes(layout)}
            | {"chosen": json.loads(own.get("fitted", "{}")).get("choice") or {}}
            | {field: layout[field] for field in ("units", "period", "cases", "pool")}
        )
    return found


def _groups(root: netCDF4.Dataset) -> dict[Hashable, netCDF4.Dataset]:
    """The NetCDF group of each variable's model."""
    if "variables" not in root.ncattrs():
        return {None: root}
    names = json.loads(root.getncattr("variables"))
    return {name: root[f"variable_{number}"] for number, name in enumerate(names)}


def _loaded_groups(root: netCDF4.Dataset) -> Iterator[tuple[Hashable, xr.Dataset]]:
    """Each variable's group, in memory. Those at the same points share one copy of the labels."""
    durations, labels = xr.coders.CFTimedeltaCoder(decode_via_units=False), xr.Dataset().coords
    for name, group in _groups(root).items():
        store = xr.backends.NetCDF4DataStore(group, lock=False)
        dataset = xr.open_dataset(store, decode_timedelta=durations)
        dataset.set_close(None)  # The caller closes the whole file.
        if not dataset.load().coords.identical(labels):
            labels = dataset.coords
        yield name, dataset.assign_coords(labels)


def _sizes(layout: Mapping[str, Any]) -> dict[Hashable, int]:
    dims = [dim for dim in layout["dims"] if dim not in layout["cases"]]
    return dict(zip(dims, layout["sizes"], strict=True))


def drop_doubtful_window(frame: Frame) -> None:
    """Version 0.2 marked a window that may have been stale, and held no forecast to it."""
    for name in [name for name, coord in frame.coords.items() if "provisional" in coord.attrs]:
        frame.discard(name)


def _from_dataset(dataset: xr.Dataset, file_format: FileFormat) -> StoredModel:
    layout = json.loads(dataset.attrs["layout"])
    frame = Frame(_sizes(layout), dict(dataset.coords.variables), dict(dataset.xindexes))
    drop_doubtful_window(frame)
    fields = {name: layout[name] for name in layout.keys() & _FIELDS}
    fields |= {name: tuple(layout[name]) for name in ("dims", "cases", "pool")}
    fields["support"] = Support(**layout.get("support", {}))
    domain = FitDomain(file_format, frame=frame, **fields)
    if (usual := dataset.get(file_format.prefix + MEMBERS)) is not None:
        usual = usual.transpose(*domain.separate, ...)
        domain.usual_members = usual.values.reshape(domain.size, domain.group_count, 2)
    state = {}
    for name in dataset.attrs["state"].split():
        values = dataset[file_format.prefix + name].transpose(*domain.separate, ...).values
        if values.shape[: len(domain.shape)] != domain.shape:
            raise ValueError(f"its {name} does not have the shape {domain.shape}")
        state[name] = values.reshape(domain.size, *values.shape[len(domain.shape) :])
    options = json.loads(dataset.attrs["options"])
    return StoredModel(dataset.attrs["method"], options, domain, state, dataset)
