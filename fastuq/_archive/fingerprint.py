"""Recognise a job again: its inputs, its options and the version that ran it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fastuq._version import __version__

Fingerprint = dict[str, Any]


def fingerprint(inputs: Iterable[str], options: Mapping[str, Any]) -> Fingerprint:
    """Inputs count by the name, size and modification time of each of their files."""
    digest = hashlib.sha256()
    for path in inputs:
        for entry in _remote_entries(path) if "://" in path else _local_entries(Path(path)):
            digest.update(json.dumps(entry).encode())
    return {
        "version": __version__,
        "inputs": digest.hexdigest(),
        "options": json.loads(json.dumps(options, default=str)),
    }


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
    return None


def _local_entries(path: Path) -> Iterator[tuple[str, int, int]]:
    path = path.resolve()
    if path.is_file():
        yield _entry(path)
    for folder, folders, names in os.walk(path, followlinks=True):
        folders.sort()
        yield from (_entry(Path(folder, name)) for name in sorted(names))


def _entry(file: Path) -> tuple[str, int, int]:
    status = file.stat()
    return str(file), status.st_size, status.st_mtime_ns


def _remote_entries(url: str) -> Iterator[list[str]]:
    import fsspec

    system, root = fsspec.core.url_to_fs(url)
    yield [url]
    stamps = (
        "size",
        "mtime",
        "created",
        "LastModified",
        "last_modified",
        "updated",
        "ETag",
        "etag",
    )
    for name, details in sorted(system.find(root, detail=True).items()):
        yield [name, *(str(details.get(key)) for key in stamps)]
