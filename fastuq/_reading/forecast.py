"""`open_forecast`, and what the commands ask of its result."""

import uuid
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from fastuq._reading.join import is_contiguous, join, with_label
from fastuq._reading.lazy_array import close_files
from fastuq._reading.members import mark_members, member_name
from fastuq._reading.merge import merge
from fastuq._reading.paths import Paths, resolve_paths
from fastuq._reading.source import Piece, open_source, split

_CHUNK_BYTES = 64 << 20


def open_forecast(
    paths: Paths | Mapping[str, Paths],
    *,
    var: str | Sequence[str] | None = None,
    member_dim: str | None = None,
    chunks: Any = "auto",
) -> xr.Dataset:
    """Open forecasts or observations as one lazy dataset. Nothing is written anywhere.

    Parameters
    ----------
    paths
        A NetCDF or GRIB file, a Zarr store (local, or an fsspec URL), a glob, or a list of
        these. Files are joined by their labels, whether they are split by time, member or level.
        Files that repeat the same labels are stacked along a new dimension: `member` if they are
        single runs named like members, else `model`. A dict `{name: paths}` states the models.
    var
        The variable or variables to open. By default, all.
    member_dim
        The dimension that holds the members, where it cannot be told. If the files are single
        runs, it names the dimension along which they are stacked.
    chunks
        `"auto"` gives dask arrays whose chunks hold all the members. `None` gives arrays that
        read just what is sliced from them, without dask. Anything else goes to `Dataset.chunk`.

    Returns
    -------
    xarray.Dataset
        Unpacked, with times decoded, and with NaN for missing values and for whatever no file
        holds. The member dimension has the standard name "realization", so `Samples` finds it.

    Raises
    ------
    OSError
        A file is absent, truncated, corrupt or unfinished. Damage inside a compressed field
        shows when that field is read.
    ValueError
        The files are ambiguous or do not fit together. The message says what settles it.
    """
    wanted = None if var is None else [var] if isinstance(var, str) else list(var)
    groups: Mapping[Any, Any] = paths if isinstance(paths, Mapping) else {None: paths}
    try:
        opened = [
            (model, path, part)
            for model, group in groups.items()
            for path in resolve_paths(group)
            for part in open_source(path, wanted)
        ]
    finally:
        close_files()
    names = _variables([(path, part) for _, path, part in opened], wanted)
    joined = {}
    for name in names:
        models: dict[Any, list[Piece]] = {model: [] for model in groups}
        for model, path, part in opened:
            if name in part.data_vars:
                models[model].append(_marked(split(part, name, path), member_dim))
        joined[name] = _marked(_join_models(name, models, member_dim), member_dim)
    data = merge(joined)
    if member_dim is not None and member_dim not in data.dims:
        raise ValueError(
            f"{opened[0][1]} has no dimension {member_dim!r}; "
            f"--member-dim must be one of {', '.join(map(str, data.dims))}"
        )
    data.attrs = _common_attributes([part.attrs for _, _, part in opened])
    data.encoding["sources"] = list(dict.fromkeys(path for _, path, _ in opened))
    data.set_close(close_files)
    return data if chunks is None else _chunked(data, chunks)


def _marked(piece: Piece, member_dim: str | None) -> Piece:
    return replace(piece, array=mark_members(piece.array, member_dim, piece.path))


def _join_models(name: str, models: dict[Any, list[Piece]], member_dim: str | None) -> Piece:
    if None in models:
        return join(models[None], member_dim)
    for model, pieces in models.items():
        if not pieces:
            raise ValueError(f"the model {model!r} has no variable {name!r}; choose one with --var")
    whole = [with_label(join(p, member_dim), "model", str(model)) for model, p in models.items()]
    return join(whole, member_dim)


def _variables(opened: list[tuple[str, xr.Dataset]], wanted: list[str] | None) -> list[str]:
    """The variables to open. Each must be somewhere, and a file that holds none gets a warning."""
    held: dict[str, list[str]] = {}
    for path, part in opened:
        held.setdefault(path, []).extend(map(str, part.data_vars))
    if not held:
        raise ValueError("paths is empty: give at least one file")
    present = list(dict.fromkeys(name for names in held.values() for name in names))
    first = next(iter(held))
    for path, names in held.items():
        if not names:
            raise ValueError(f"{path} holds no fields, only coordinates")
    for name in wanted or ():
        if name not in present:
            raise ValueError(
                f"{first} has no variable {name!r}; --var must be one of {', '.join(present)}"
            )
    if wanted == []:
        raise ValueError("var is empty: name a variable, or pass None for all")
    if wanted and (idle := [path for path, names in held.items() if not set(wanted) & set(names)]):
        warnings.warn(
            f"{len(idle)} of {len(held)} files lack {' and '.join(map(repr, wanted))} and are left "
            f"out, such as {idle[0]}, which holds {', '.join(dict.fromkeys(held[idle[0]]))}",
            stacklevel=3,
        )
    return wanted or present


def _common_attributes(attrs: list[dict[Any, Any]]) -> dict[Any, Any]:
    return {
        key: value
        for key, value in attrs[0].items()
        if all(str(other.get(key)) == str(value) for other in attrs[1:])
    }


def _chunked(data: xr.Dataset, chunks: Any) -> xr.Dataset:
    from dask.array.core import normalize_chunks

    token = uuid.uuid4().hex  # Hashing the readers instead would be slow.
    for name, array in data.data_vars.items():
        sizes = chunks
        if isinstance(chunks, str) and chunks == "auto":
            stored = disk_chunks(array)
            if is_contiguous(array):  # Cut the slowest axes first.
                stored = dict.fromkeys(array.dims[:-2], 1) | dict(list(stored.items())[-2:])
            whole = (member_name(array), "model")
            found = normalize_chunks(
                tuple(-1 if dim in whole else "auto" for dim in array.dims),
                array.shape,
                limit=_CHUNK_BYTES,
                dtype=array.dtype,
                previous_chunks=tuple(max(size, 1) for size in stored.values()),
            )
            sizes = dict(zip(array.dims, found, strict=True))
        elif isinstance(chunks, Mapping):
            if unknown := [dim for dim in chunks if dim not in data.dims]:
                raise ValueError(
                    f"chunks names {unknown}, but the dimensions are {list(data.dims)}"
                )
            sizes = {dim: size for dim, size in chunks.items() if dim in array.dims}
        data[name] = xr.Dataset({name: array.variable}).chunk(sizes, token=token)[name].variable
    return data


def disk_chunks(array: xr.DataArray) -> dict[Hashable, int]:
    """The block that is decoded as a whole, by dimension; the whole array if it is contiguous."""
    stored = array.encoding.get("preferred_chunks", {})
    return {dim: min(stored.get(dim, size), size) for dim, size in array.sizes.items()}


def pick_variable(data: xr.Dataset, flag: str = "--var") -> str:
    """The only variable, or the only one with members. Otherwise the error lists them."""
    names = [str(name) for name in data.data_vars]
    ensembles = [name for name in names if member_name(data[name]) in data[name].dims]
    for candidates in (names, ensembles):
        if len(candidates) == 1:
            return candidates[0]
    source = data.encoding.get("sources", ["the input"])[0]
    raise ValueError(f"{source} holds {', '.join(names)}; choose one with {flag}")
