"""Expand paths and patterns into a list of files and stores."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# Wide patterns catch the index files that GRIB tools leave beside their inputs.
_SIDECARS = (".idx", ".index", ".md5", ".sha256")


def is_url(path: str) -> bool:
    """Whether `path` is for fsspec to resolve."""
    return "://" in path


def resolve_paths(paths: Paths | Mapping[str, Paths]) -> list[str]:
    """List the files and stores that `paths` names, each once, patterns in natural order."""
    if isinstance(paths, Mapping):
        return [path for group in paths.values() for path in resolve_paths(group)]
    entries = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(entries, Iterable):
        raise TypeError(f"paths must be a path, a pattern or a list of them, not {paths!r}")
    found: dict[str, str] = {}
    for entry in entries:
        for path in _expand(os.fspath(entry)):
            found.setdefault(path if is_url(path) else os.path.realpath(path), path)
    if not found:
        raise ValueError("paths is empty: give at least one file")
    return list(found.values())


def _expand(entry: str) -> list[str]:
    entry = entry.removeprefix("file://")
    if is_url(entry):
        matches = _expand_url(entry) if "*" in entry else [entry]
    else:
        entry = os.path.expanduser(entry)  # noqa: PTH111 - keeps the spelling that was typed
        if Path(entry).exists():
            return [entry]
        if not re.search(r"[*?\[]", entry):
            raise FileNotFoundError(f"{entry}: no such file")
        matches = glob.glob(entry, recursive=True)  # noqa: PTH207 - the pattern may be absolute
    matches = [match for match in matches if not match.endswith(_SIDECARS)]
    if not matches:
        raise FileNotFoundError(f"{entry}: no file matches this pattern")
    return sorted(matches, key=_natural_order)


def _expand_url(pattern: str) -> list[str]:
    import fsspec

    from fastuq._io.formats.zarr_remote import storage_options

    filesystem, path = fsspec.url_to_fs(pattern, **storage_options(pattern))
    return [filesystem.unstrip_protocol(match) for match in filesystem.glob(path)]


def _natural_order(path: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path))]
