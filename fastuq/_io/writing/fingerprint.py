"""Recognise inputs and jobs again: before an output is committed, and when a store is resumed."""

import contextlib
import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NotRequired, TypedDict

from fastuq._io.reading.paths import is_url, storage_options
from fastuq._version import __version__

_ZARR_METADATA = ("zarr.json", ".zmetadata", ".zgroup", ".zattrs")
# What the file systems of fsspec call the things that change with an object.
_STAMPS = ("size", "mtime", "created", "LastModified", "last_modified", "updated", "ETag", "etag")


class Fingerprint(TypedDict):
    """What a resumable store records of its job. The keys are part of the store's format."""

    version: str
    inputs: str
    options: dict[str, object]
    remote: NotRequired[str]
    """A digest of the remote stores' metadata, which is all that an unlistable store shows."""


def fingerprint(inputs: Collection[str], options: Mapping[str, object]) -> Fingerprint:
    """Inputs count by the name, size and modification time of each of their files."""
    found = Fingerprint(
        version=__version__,
        inputs=_digest(json.dumps(entry) for path in inputs for entry in _entries(path)),
        options=json.loads(json.dumps(options, default=str)),
    )
    if urls := list(filter(is_url, inputs)):
        found["remote"] = _digest(repr(state(url)) for url in urls)
    return found


def difference(before: Fingerprint, now: Fingerprint) -> str | None:
    """What changed, in words, or None. A switch that one version lacks counts as off."""
    old, new = before["options"], now["options"]
    changed = [
        f"{name} was {old.get(name)!r} and is {new.get(name)!r}"
        for name in sorted({*old, *new})
        if json.dumps(old.get(name, False)) != json.dumps(new.get(name, False))
    ]
    if changed:
        return f"the options have changed ({', '.join(changed)})"
    if before["inputs"] != now["inputs"]:
        return "the inputs have changed (a file's name, size or modification time)"
    if "remote" in before and before["remote"] != now.get("remote"):
        return "the inputs have changed (a remote store's metadata)"
    return None


def state(path: str) -> str:
    """A digest that changes when an input is written to or replaced, even with its times kept.

    A remote store may hold millions of objects, of which a run reads few, so only the metadata at
    its root counts.
    """
    if is_url(path):
        return _digest(map(repr, _remote_metadata(path)))
    try:
        return _digest(
            repr((name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns))
            for name, s in _local_files(path)
        )
    except FileNotFoundError:
        return "being changed"


def _digest(texts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(text.encode())
    return digest.hexdigest()


def _local_files(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """The file at `path`, or every file of the store there, in a fixed order."""
    root = Path(path).resolve()
    if root.is_file():
        yield str(root), root.stat()
    for folder, folders, names in os.walk(root, followlinks=True):
        folders.sort()
        for name in sorted(names):  # As text, which is several times quicker than a Path.
            file = f"{folder}{os.sep}{name}"
            yield file, os.stat(file)  # noqa: PTH116


def _entries(path: str) -> Iterator[list[object]]:
    """The name and the stamps of each file of an input, as the store's format has them."""
    if not is_url(path):
        yield from ([name, s.st_size, s.st_mtime_ns] for name, s in _local_files(path))
        return
    import fsspec

    system, root = fsspec.core.url_to_fs(path, **storage_options(path))
    yield [path]
    try:
        listing = system.find(root, detail=True)
    except Exception:  # Each file system refuses to list in its own way.
        listing = {}
    for name, details in sorted(listing.items()):
        yield [name, *(str(details.get(key)) for key in _STAMPS)]


def _remote_metadata(url: str) -> Iterator[object]:
    import fsspec

    system, root = fsspec.core.url_to_fs(url, **storage_options(url))
    for name in _ZARR_METADATA:
        # A server that hides its listing answers "forbidden" for what is absent.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            file = f"{root.rstrip('/')}/{name}"
            yield name, system.cat_file(file)
            details = system.info(file)
            yield [str(details.get(key)) for key in _STAMPS]
