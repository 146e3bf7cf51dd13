"""The Zarr output, which is written block by block and can be resumed after a kill.

docs/operations.md gives the format. Progress is known from markers alone: a finished chunk that
is all NaN leaves no file, and looks like one never written.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import xarray as xr
import zarr

from fastuq import _files
from fastuq._archive.fingerprint import Fingerprint, difference
from fastuq._archive.regions import Region, Shape
from fastuq._archive.sinks import Counts, Sink, chunk_sizes, place
from fastuq._core.report import warn

FORMAT = 1
_PROGRESS = ".fastuq-progress"


def staging_name(path: Path) -> Path:
    """Where the successor of an existing store grows, so that the old one lasts until then."""
    return path.with_name(f".{path.name}.next")


def earlier_run(path: Path, now: Fingerprint) -> dict[str, Any] | None:
    """The root attributes of the store to resume, or None if none was begun."""
    working = next((place for place in (staging_name(path), path) if place.exists()), None)
    if working is None:
        return None
    attrs = _attributes(working)
    cure = "--overwrite without --resume starts afresh"
    if "fastuq_store_format" not in attrs:
        raise ValueError(f"{path}: cannot resume, since fastuq did not begin this store; {cure}")
    if attrs["fastuq_store_format"] > FORMAT:
        raise ValueError(
            f"{path}: the store has format {attrs['fastuq_store_format']} and this fastuq knows "
            f"up to {FORMAT}; upgrade fastuq"
        )
    before = json.loads(attrs["fastuq_fingerprint"])
    if change := difference(before, now):
        raise ValueError(f"{path}: cannot resume, since {change}; {cure}")
    if before["version"] != now["version"] and attrs["fastuq_status"] != "complete":
        warn(
            f"{path} was begun by fastuq {before['version']}, whose regions are kept, and "
            f"{now['version']} does the rest; {cure}"
        )
    return attrs


def is_unfinished(path: Path) -> bool:
    return _attributes(path).get("fastuq_status") == "unfinished"


def _attributes(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((path / "zarr.json").read_text())["attributes"])
    except (OSError, ValueError, KeyError):
        return {}


def create(path: Path, template: xr.Dataset, shapes: Mapping[str, Shape]) -> None:
    """Put an empty store, marked unfinished, at `path` or beside the finished one there."""
    template = template.assign_attrs(fastuq_status="unfinished", fastuq_store_format=FORMAT)
    encoding = {
        name: {"chunks": chunk_sizes(template[name], shape)} for name, shape in shapes.items()
    }
    staging = staging_name(path)
    keep_old = os.path.lexists(path) and not is_unfinished(path)
    partial = path.with_name(f".{path.name}.partial")
    with (
        _files.locked(staging, path),
        _files.locked(path, path),
        _files.writing(path),
    ):
        try:
            _files.remove(partial)  # Left by a kill.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Consolidated metadata")
                template.to_zarr(
                    partial, compute=False, zarr_format=3, consolidated=True, encoding=encoding
                )
            (partial / _PROGRESS).mkdir()
            for entry in partial.rglob("*"):
                _files.sync(entry)
            _files.remove(staging)
            _files.replace(partial, staging if keep_old else path)
        finally:
            _files.remove(partial)


@contextlib.contextmanager
def zarr_sink(path: Path) -> Iterator[Sink]:
    """Write into the store that `create` made, and mark it complete if the block succeeds."""
    working = staging_name(path) if staging_name(path).exists() else path
    with _files.locked(working, path):
        try:
            yield _ZarrSink(path, working)
        except BaseException as error:
            error.add_note(f"the same command with --resume finishes {path}")
            raise
        with _files.writing(path):
            _mark_complete(working)
        tidy(path)


def tidy(path: Path) -> None:
    """The steps after a store is marked complete. A kill among them leaves them to do again."""
    working = staging_name(path) if staging_name(path).exists() else path
    with _files.writing(path):
        if (working / _PROGRESS).exists():
            for leftover in list(working.rglob("*.partial")):
                leftover.unlink()
            _files.remove(working / _PROGRESS)
        if working != path:
            _files.replace(working, path)


def _mark_complete(working: Path) -> None:
    root = working / "zarr.json"
    metadata = json.loads(root.read_text())
    metadata["attributes"]["fastuq_status"] = "complete"
    with _files.atomic_file(root) as partial:
        partial.write_text(json.dumps(metadata, indent=2))


class _ZarrSink:
    def __init__(self, path: Path, working: Path) -> None:
        self._path, self._working = path, working
        self._arrays: dict[str, Any] = dict(zarr.open_group(working, mode="r+").arrays())
        (working / _PROGRESS).mkdir(exist_ok=True)

    def finished(self, block: str) -> Counts | None:
        try:
            return dict(json.loads(self._marker(block).read_text()))
        except (FileNotFoundError, ValueError):
            return None

    def write(
        self, block: str, region: Region, fields: Mapping[str, xr.Variable], counts: Counts
    ) -> None:
        with _files.writing(self._path):
            for name, field in fields.items():
                array = self._arrays[name]
                dims = array.metadata.dimension_names or ()
                array[place(dims, region)] = field.transpose(*dims).values
                self._sync_chunks(name, place(dims, region))
            with _files.atomic_file(self._marker(block)) as partial:
                partial.write_text(json.dumps(counts))

    def _marker(self, block: str) -> Path:
        return self._working / _PROGRESS / f"{block}.json"

    def _sync_chunks(self, name: str, where: tuple[slice, ...]) -> None:
        """The data must reach the disk before its marker does, in case the machine goes down."""
        array = self._arrays[name]
        spans = [
            range((part.start or 0) // chunk, -(-(part.stop or size) // chunk))
            for part, chunk, size in zip(where, array.chunks, array.shape, strict=True)
        ]
        for index in itertools.product(*spans):
            file = self._working / name / array.metadata.encode_chunk_key(index)
            if file.exists():
                _files.sync(file)
                _files.sync(file.parent)
