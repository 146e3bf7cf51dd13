"""`fastuq info`: what is in a file, and what this machine runs."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from fastuq._base.files import format_size
from fastuq._base.netcdf_lock import file_lock
from fastuq._cli.opening import label_text, open_files
from fastuq._cli.options import Options, Summary
from fastuq._engine import binding
from fastuq._engine.threads import resolve_threads
from fastuq._io.formats import file_format
from fastuq._io.lazy_array import naming
from fastuq._io.paths import resolve_paths
from fastuq._io.reading.chunking import disk_chunks, is_contiguous
from fastuq._io.reading.pieces import member_name
from fastuq._labels.frame import describe_sizes
from fastuq._labels.roles import role
from fastuq._version import __version__

_ROLE_NAMES = {"member": "members", "start": "init time", "lead": "lead time"}
_Facts = dict[str, Any]
"""What --json says of a dataset, a variable or a coordinate."""


def run(args: Options) -> Summary:
    models = {path: _models(path) for path in (resolve_paths(args.files) if args.files else [])}
    fields = [path for path, found in models.items() if not found]
    datasets = [_describe(data) for data in _open(fields, args)] if fields else []
    isa, supported, threads = binding.active_isa(), binding.supported_isas(), resolve_threads()
    print(f"fastuq {__version__}")
    print(f"instruction set: {isa} (this machine has {', '.join(supported)})")
    print(f"threads: {threads}")
    for dataset in datasets:
        _show(dataset)
    fitted = [{"file": path, **model} for path, found in models.items() for model in found]
    for model in fitted:
        _show_model(model)
    machine = {"isa": isa, "supported_isas": list(supported), "threads": threads}
    return {"version": __version__, **machine, "datasets": datasets, "models": fitted}


def _models(path: str) -> list[Summary]:
    """Each variable's model, if the file is a calibration or a fit."""
    from fastuq._fitting.storage import describe

    if file_format(path).name != "NetCDF 4":
        return []
    with naming(path), file_lock():
        return describe(path)


def _show_model(model: Mapping[str, object]) -> None:
    units = f" [{model['units']}]" if model["units"] else ""
    rows = {"method": model["method"]}
    if isinstance(options := model["options"], dict):
        if "alpha" in options:
            alphas = np.atleast_1d(options["alpha"])
            rows["level"] = ", ".join(f"{100 * (1 - a):g} % (alpha {a:g})" for a in alphas)
        stated = {name: v for name, v in options.items() if name != "alpha" and v is not None}
        rows["options"] = ", ".join(f"{name} {value}" for name, value in stated.items())
    if isinstance(chosen := model["chosen"], dict) and chosen:
        rows["chosen"] = ", ".join(f"{name} {value}" for name, value in chosen.items() if value)
    rows["forecast"] = f"{model['forecast']} of {model['variable'] or 'one variable'}{units}"
    ends = str(model["period"] or "").split("/")
    rows["period"] = " to ".join(end[:16].replace("T", " ").removesuffix(" 00:00") for end in ends)
    for row, dims in (("cases", model["cases"]), ("pooled", model["pool"])):
        if isinstance(dims, list) and dims:
            rows[row] = f"along {', '.join(dims)}"
    sizes = model["sizes"]
    rows["points"] = describe_sizes(sizes) if isinstance(sizes, dict) and sizes else "one"
    print(f"\n{model['file']} ({model['title']}, format {model['format']})")
    for row, text in rows.items():
        if text:
            print(f"  {row:9} {text}")


def _open(paths: list[str], args: Options) -> list[xr.Dataset]:
    """The files as the other commands would see them, or one by one where they do not join."""
    opened = functools.partial(
        open_files, table=args.table, assume=args.assume, var=args.var, member_dim=args.member_dim
    )
    try:
        return [opened(paths)]
    except ValueError as error:
        if len(paths) == 1:
            raise
        datasets = [opened([path]) for path in paths]
        warnings.warn(f"the files are shown one by one, since: {error}", stacklevel=1)
        return datasets


def _describe(data: xr.Dataset) -> _Facts:
    from fastuq._verify.report import FORMAT_KEY, results_of

    files = data.encoding["sources"]
    used = {name for array in data.data_vars.values() for name in array.coords}
    coords = {str(name): _coordinate(data[name]) for name in data.coords if name in used}
    shown = results_of(data) if FORMAT_KEY in data.attrs else data
    return {
        "files": files,
        "formats": sorted({file_format(path).name for path in files}),
        "variables": {str(name): _variable(array) for name, array in shown.data_vars.items()},
        "coordinates": coords,
    }


def _variable(array: xr.DataArray) -> _Facts:
    member = member_name(array)
    return {
        "long_name": array.attrs.get("long_name"),
        "units": array.attrs.get("units"),
        "dtype": str(array.dtype),
        "sizes": dict(array.sizes),
        "bytes": array.nbytes,
        "member_dim": member if member in array.dims else None,
        "chunks": None if is_contiguous(array) else disk_chunks(array),
    }


def _coordinate(coord: xr.DataArray) -> _Facts:
    known = coord.values[coord.notnull().values]
    ends = known[[0, -1] if known.size else []]
    if known.size and coord.dims != (coord.name,) and known.dtype.kind in "fiumM":
        ends = np.sort(known)[[0, -1]]  # Stations' latitudes, for one, are in no order.
    mapping = coord.attrs.get("grid_mapping_name")
    return {
        "role": "projection" if mapping else role(coord.name, coord.variable),
        "dims": list(coord.dims),
        "range": [mapping] if mapping else list(dict.fromkeys(map(label_text, ends))),
        "units": coord.attrs.get("units"),
        "calendar": getattr(ends[0], "calendar", None) if known.size else None,
    }


def _show(dataset: _Facts) -> None:
    first, *others = dataset["files"]
    more = f" and {len(others)} more" if others else ""
    print(f"\n{first}{more} ({', '.join(dataset['formats'])})")
    for name, about in dataset["variables"].items():
        units = f" [{about['units']}]" if about["units"] else ""
        sizes = ", ".join(f"{dim}: {size}" for dim, size in about["sizes"].items())
        member, chunks = about["member_dim"], about["chunks"]
        facts = [
            f"{about['sizes'][member]} members along {member}" if member else "no members",
            f"{format_size(about['bytes'])} of {about['dtype']}",
            f"stored in chunks of {' × '.join(map(str, chunks.values()))}"
            if chunks
            else "unchunked",
        ]
        print(f"  {name}{units}  {about['long_name'] or ''}".rstrip())
        print(f"    ({sizes})\n    {'; '.join(facts)}")
    rows = [_row(name, about) for name, about in dataset["coordinates"].items()]
    if rows:
        print("  coordinates")
    for name, meaning, labels in rows:
        print(f"    {name:{max(len(row[0]) for row in rows)}}  {meaning:10}  {labels}")


def _row(name: str, about: _Facts) -> tuple[str, str, str]:
    along = "" if about["dims"] in ([], [name]) else f"({', '.join(map(str, about['dims']))})"
    units = None if about["units"] in ("1", "unitless") else about["units"]
    calendar = about["calendar"] and f"({about['calendar']} calendar)"
    labels = " ".join(filter(None, [" to ".join(about["range"]), units, calendar]))
    return name + along, _ROLE_NAMES.get(about["role"] or "", about["role"] or ""), labels
