"""`open_forecast`, and what the commands ask of its result."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import xarray as xr

from fastuq._base.messages import advice, warn
from fastuq._base.netcdf_lock import close_files
from fastuq._io.formats import ReadOptions
from fastuq._io.formats.grib_names import names_apart
from fastuq._io.paths import Paths, resolve_paths
from fastuq._io.reading.chunking import Chunks, chunked
from fastuq._io.reading.join import join, merge
from fastuq._io.reading.pieces import Piece, mark_members
from fastuq._io.reading.placement import with_label
from fastuq._io.reading.source import FileFields, open_sources
from fastuq._io.tables.table_options import TableOptions, checked_table_options
from fastuq._labels.frame import coarsenable, is_window
from fastuq._labels.preparing.assumptions import Assumptions, assume_attributes, with_assumptions


def open_forecast(
    paths: Paths | Mapping[str, Paths],
    *,
    var: str | Sequence[str] | None = None,
    member_dim: str | None = None,
    table: TableOptions | None = None,
    assume: Assumptions | None = None,
    chunks: Chunks | None = "auto",
) -> xr.Dataset:
    """Open forecasts or observations as one lazy dataset. Nothing is written beside them.

    Parameters
    ----------
    paths
        A NetCDF, GRIB or CSV file, a Zarr store (local, or an fsspec URL), a glob, or a list of
        these. Files are joined by their labels, whether they are split by time, member or level.
        Files that repeat the same labels are stacked along a new dimension: `member` if they are
        single runs named like members (`mem01`, `r1i1p1f1`; `p01`, `p02` and so on), else `model`.
        Names that differ only in other numbers, such as `f024` and `f048`, may be lead times and
        are refused. A dict `{name: paths}` states the models.
    var
        The variable or variables to open. By default, all.
    member_dim
        The dimension that holds the members, where it cannot be told. If the files are single
        runs, it names the dimension along which they are stacked. In a table, it is the column
        that says which member a row is for.
    table
        How to read CSV files, where their columns do not speak for themselves:
        `{"time": "Datum", "members": "GFS:UKMO", "units": "K"}`. The page on file formats
        lists them under "Table options".
    assume
        What the files do not state, or state wrongly: `{"units": "mm", "window": "1h"}`. Attributes
        are set in each file before its times are decoded and the files are joined. `assumed` lists
        the keys.
    chunks
        `"auto"` gives dask arrays whose chunks hold all the members, and whole stored chunks.
        `None` gives arrays that read just what is sliced from them, without dask. A number or a
        dict by dimension goes to `DataArray.chunk`.

    Returns
    -------
    xarray.Dataset
        Unpacked, with times decoded, and with NaN for missing values and for whatever no file
        holds. The member dimension has the standard name "realization", so `Samples` finds it.
        GRIB's percentiles lie along `quantile`, for `Quantiles`, and its probabilities are the
        variable `NAME_probability`, for `Probabilities`.

    Raises
    ------
    OSError
        A file is absent, truncated, corrupt or unfinished. Damage inside a compressed field
        shows when that field is read. A header may claim at most 100,000 values for each byte of
        a NetCDF file, 10¹⁵ in a Zarr array, 10⁹ along a dimension, and 3 × 10⁸ in a coordinate or
        on a GRIB grid.
    ValueError
        The files are ambiguous or do not fit together. The message says what settles it. The
        labels of a table's rows, of ragged station reports (an OSError) or of joined files may
        make 50 million combinations, or up to 10⁹ if one in a hundred is filled.
    """
    data = open_fields(
        paths, var=var, member_dim=member_dim, table=table, assume=assume, chunks=chunks
    )
    windows = {name: coord for name, coord in data.coords.variables.items() if is_window(coord)}
    if windows:
        data.coords.update({name: coarsenable(coord) for name, coord in windows.items()})
    return data


def open_fields(
    paths: Paths | Mapping[str, Paths],
    *,
    var: str | Sequence[str] | None = None,
    member_dim: str | None = None,
    table: TableOptions | None = None,
    assume: Assumptions | None = None,
    chunks: Chunks | None = None,
) -> xr.Dataset:
    """`open_forecast` for the commands: without dask, and with time windows as plain text."""
    wanted = None if var is None else [var] if isinstance(var, str) else list(var)
    if wanted == []:
        raise ValueError("var is empty: name a variable, or pass None for all")
    groups = dict(paths) if isinstance(paths, Mapping) and paths else {None: paths}
    files = [(model, path) for model, group in groups.items() for path in resolve_paths(group)]
    assume = assume or {}
    assume_attributes({}, (), assume)  # A fault in them is not to be blamed on a file.
    options = ReadOptions(wanted, member_dim, _table_options(table, assume), len(files), assume)
    try:
        opened = open_sources([path for _, path in files], options)
    finally:
        close_files()
    sources = [(m, source) for (m, _), each in zip(files, opened, strict=True) for source in each]
    data = _joined(sources, wanted, member_dim)
    if assume:
        data = with_assumptions(data, assume, {n for _, source in sources for n in source.names})
    if chunks is not None:
        data = chunked(data, chunks)
    data.encoding["sources"] = list(dict.fromkeys(path for _, path in files))
    data.set_close(close_files)
    return data


def as_models(
    models: Mapping[str, xr.Dataset], aliases: Mapping[str, str], member_dim: str | None
) -> xr.Dataset:
    """The variables that all these unread datasets have, along a new dimension `model`.

    A variable takes its name in `aliases`, unless its dataset has another of that name.
    """
    sources = [(model, FileFields.of(data, aliases)) for model, data in models.items()]
    shared = [n for n in sources[0][1].fields if all(n in each.fields for _, each in sources)]
    data = _joined(sources, shared or None, member_dim)
    paths = (path for each in models.values() for path in each.encoding["sources"])
    data.encoding["sources"] = list(dict.fromkeys(paths))
    return data


def _joined(
    sources: Sequence[tuple[Hashable, FileFields]], wanted: list[str] | None, member_dim: str | None
) -> xr.Dataset:
    """One dataset of files, each of which comes after its model's name, or None."""
    names = list(dict.fromkeys(model for model, _ in sources))
    joined = {
        name: mark_members(_join_models(name, models, names, member_dim), member_dim)
        for name, models in _pieces(sources, wanted, member_dim).items()
    }
    fields, coords = merge(joined)
    dims = list(dict.fromkeys(dim for field in fields.values() for dim in field.dims))
    if member_dim is not None and member_dim not in dims:
        raise ValueError(
            f"{sources[0][1].path} has no dimension {member_dim!r}; "
            f"{advice('member_dim', '--member-dim')} must be one of {', '.join(map(str, dims))}"
        )
    return xr.Dataset(fields, coords, _common_attributes([source.attrs for _, source in sources]))


def _table_options(table: TableOptions | None, assume: Assumptions) -> TableOptions:
    """A table's reader must know the assumed units and missing values before it reads."""
    known = {key: assume[key] for key in ("units", "missing") if assume.get(key) is not None}
    options = {**known, **(table or {})}
    if table and "missing" in table.keys() & known.keys():
        options["missing"] = [*np.array(known["missing"]).flat, *np.array(table["missing"]).flat]
    return checked_table_options(options)


def _pieces(
    sources: Sequence[tuple[Hashable, FileFields]], wanted: list[str] | None, member_dim: str | None
) -> dict[str, dict[Hashable, list[Piece]]]:
    """The pieces of each variable to open, by model: None, unless the caller named models."""
    fields = [(model, source, key) for model, source in sources for key in source.fields]
    names = names_apart([(key, {**s.attrs, **s.fields[key].attrs}) for _, s, key in fields])
    held: dict[str, list[str]] = {source.path: [] for _, source in sources}
    for (_, source, _), name in zip(fields, names, strict=True):
        held[source.path].append(name)
    _check_variables(held, wanted)
    found: dict[str, dict[Hashable, list[Piece]]] = {name: {} for name in wanted or names}
    for (model, source, key), name in zip(fields, names, strict=True):
        if name in found:
            piece = mark_members(source.piece(key, name), member_dim)
            found[name].setdefault(model, []).append(piece)
    return found


def _check_variables(held: Mapping[str, list[str]], wanted: list[str] | None) -> None:
    """Each wanted variable must be in some file, and a file that holds none gets a warning."""
    for path, names in held.items():
        if not names:
            raise ValueError(f"{path} holds no fields, only coordinates")
    present = dict.fromkeys(name for names in held.values() for name in names)
    for name in wanted or ():
        if name not in present:
            raise ValueError(
                f"{next(iter(held))} has no variable {name!r}; "
                f"{advice('var', '--var')} must be one of "
                f"{', '.join(present)}"
            )
    if wanted and (idle := [path for path, names in held.items() if set(wanted).isdisjoint(names)]):
        warn(
            f"{len(idle)} of {len(held)} files lack {' and '.join(map(repr, wanted))} and are left "
            f"out, such as {idle[0]}, which holds {', '.join(dict.fromkeys(held[idle[0]]))}",
            UserWarning,
        )


def _join_models(
    name: str,
    pieces: Mapping[Hashable, list[Piece]],
    models: Sequence[Hashable],
    member_dim: str | None,
) -> Piece:
    if None in pieces:
        return join(pieces[None], member_dim)
    for model in models:
        if model not in pieces:
            raise ValueError(
                f"the model {model!r} has no variable {name!r}; "
                f"choose one with {advice('var=', '--var')}"
            )
    whole = [with_label(join(pieces[m], member_dim), "model", str(m)) for m in models]
    return join(whole, member_dim)


def _common_attributes(attrs: list[Mapping[str, object]]) -> dict[str, object]:
    return {
        key: value
        for key, value in attrs[0].items()
        if all(str(other.get(key)) == str(value) for other in attrs[1:])
    }
