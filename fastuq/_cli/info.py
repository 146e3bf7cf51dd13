"""`fastuq info`: what is in a file, and what this machine runs."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from fastuq._cli.parser import new_command
from fastuq._version import __version__

if TYPE_CHECKING:
    import xarray as xr

_EXAMPLES = """
    fastuq info
    fastuq info forecast.grib
    fastuq info 'runs/*.nc' --json
"""
_ROLE_NAMES = {"member": "members", "start": "start time", "lead": "lead time"}


def add_parser(subparsers: Any) -> None:
    summary = "show what files hold, and the instruction set and threads in use"
    parser = new_command(subparsers, "info", summary=summary, examples=_EXAMPLES, run=run)
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="shown as one dataset, if they join into one")
    add("--var", action="append", metavar="NAME", help="show this variable only; repeatable")
    add("--member-dim", metavar="NAME", help="the dimension of members, where its name is unusual")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from fastuq._engine import binding
    from fastuq._engine.threads import resolve_threads

    datasets = [_describe(data) for data in _open(args)] if args.files else []
    isa, supported, threads = binding.active_isa(), binding.supported_isas(), resolve_threads()
    print(f"fastuq {__version__}")
    print(f"instruction set: {isa} (this machine has {', '.join(supported)})")
    print(f"threads: {threads}")
    for dataset in datasets:
        _show(dataset)
    machine = {"isa": isa, "supported_isas": list(supported), "threads": threads}
    return {"version": __version__, **machine, "datasets": datasets}


def _open(args: argparse.Namespace) -> list[xr.Dataset]:
    """The files as the other commands would see them, or one by one where they do not join."""
    import warnings

    from fastuq._reading import open_forecast, resolve_paths

    paths = resolve_paths(args.files)
    options = {"var": args.var, "member_dim": args.member_dim, "chunks": None}
    try:
        return [open_forecast(paths, **options)]
    except ValueError as error:
        if len(paths) == 1:
            raise
        datasets = [open_forecast(path, **options) for path in paths]
        warnings.warn(f"the files are shown one by one, since: {error}", stacklevel=1)
        return datasets


def _describe(data: xr.Dataset) -> dict[str, Any]:
    from fastuq._reading.paths import file_format

    files = data.encoding["sources"]
    used = {name for array in data.data_vars.values() for name in array.coords}
    coords = {str(name): _coordinate(data[name]) for name in data.coords if name in used}
    return {
        "files": files,
        "formats": sorted({file_format(path) for path in files}),
        "variables": {str(name): _variable(array) for name, array in data.data_vars.items()},
        "coordinates": coords,
    }


def _variable(array: xr.DataArray) -> dict[str, Any]:
    from fastuq._reading import disk_chunks
    from fastuq._reading.join import is_contiguous
    from fastuq._reading.members import member_name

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


def _coordinate(coord: xr.DataArray) -> dict[str, Any]:
    from fastuq._reading.roles import role

    ends: Any = coord.values.ravel()[[0, -1]] if coord.size else []
    mapping = coord.attrs.get("grid_mapping_name")
    return {
        "role": "projection" if mapping else role(coord.name, coord.variable),
        "dims": list(coord.dims),
        "range": [mapping] if mapping else list(dict.fromkeys(map(_label, ends))),
        "units": coord.attrs.get("units"),
        "calendar": getattr(ends[0], "calendar", None) if coord.size else None,
    }


def _label(value: Any) -> str:
    import numpy as np

    if isinstance(value, np.timedelta64):
        return f"{value / np.timedelta64(1, 'h'):g} h"
    if isinstance(value, np.datetime64) or hasattr(value, "calendar"):
        return str(value)[:16].replace("T", " ").removesuffix(" 00:00")
    return f"{value:.7g}" if isinstance(value, np.floating) else str(value)


def _show(dataset: dict[str, Any]) -> None:
    from fastuq._archive.destination import format_size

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
    for name, role, labels in rows:
        print(f"    {name:{max(len(row[0]) for row in rows)}}  {role:10}  {labels}")


def _row(name: str, about: dict[str, Any]) -> tuple[str, str, str]:
    along = "" if about["dims"] in ([], [name]) else f"({', '.join(about['dims'])})"
    units = None if about["units"] in ("1", "unitless") else about["units"]
    calendar = about["calendar"] and f"({about['calendar']} calendar)"
    labels = " ".join(filter(None, [" to ".join(about["range"]), units, calendar]))
    return name + along, _ROLE_NAMES.get(about["role"], about["role"] or ""), labels
