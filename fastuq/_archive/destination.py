"""Where an output may go."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from fastuq._files import StrPath


def check_destination(path: StrPath, inputs: Iterable[StrPath], overwrite: bool) -> None:
    """Refuse an output that would harm an input or an existing file, or cannot be written."""
    if "://" in str(path):
        raise ValueError(f"{path}: an output must be a local path; copy it there afterwards")
    path = Path(path)
    for source in inputs:
        if _overlaps(path, Path(str(source).removeprefix("file://"))):
            raise ValueError(
                f"{path}: writing there would change the input {source}; choose another output"
            )
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{path} exists; --overwrite replaces it")
    if path.is_dir() and any(path.iterdir()) and not _is_store(path):
        raise FileExistsError(f"{path} is a folder but no Zarr store, so it is never replaced")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path}: there is no folder {path.parent}; make it first")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"{path}: no permission to write in {path.parent}")


def _overlaps(output: Path, source: Path) -> bool:
    """Whether one is the other, under any name, or lies inside it."""
    if not source.exists():
        return False
    if output.exists() and any(map(output.samefile, source.resolve().parents)):
        return True
    return any(
        place.exists() and place.samefile(source) for place in (output, *output.resolve().parents)
    )


def _is_store(folder: Path) -> bool:
    return (folder / "zarr.json").is_file() or (folder / ".zgroup").is_file()


def check_room(path: StrPath, size: int) -> None:
    """Refuse an output of `size` bytes that the disk cannot hold."""
    free = shutil.disk_usage(Path(path).parent).free
    if size > free:
        raise OSError(
            errno.ENOSPC,
            f"no space on the disk: the output needs {format_size(size)} and {format_size(free)} "
            "is free; write elsewhere, or less with --select or --mean-over",
            str(path),
        )


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
