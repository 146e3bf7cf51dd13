"""Where an output may go, and how it gets there whole."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

StrPath = str | os.PathLike[str]

# HDF5 reports a failed write without its cause. With less room than this, the cause is plain.
_NO_ROOM_BYTES = 1 << 20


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


@contextlib.contextmanager
def atomic_file(path: StrPath) -> Iterator[Path]:
    """Yield a hidden name beside `path`, and rename it to `path` if the block succeeds.

    The hidden name ends in `.partial`, so no glob for finished files matches what a kill leaves.
    """
    path = Path(path)
    partial = hidden_name(path, "partial")
    try:
        yield partial
        with writing(path):
            sync(partial)
            replace(partial, path)
    finally:
        remove(partial)


@contextlib.contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Name the output and the cause in any failure to write."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        code, cause = getattr(error, "errno", None), getattr(error, "strerror", None) or str(error)
        with contextlib.suppress(OSError):
            if shutil.disk_usage(Path(path).parent).free < _NO_ROOM_BYTES:
                code, cause = errno.ENOSPC, os.strerror(errno.ENOSPC)
        if "HDF error" in cause:
            cause += " (a full disk, a quota or a limit on file size causes this)"
        raise OSError(code or errno.EIO, f"cannot write: {cause}", str(path)) from error


def hidden_name(path: Path, ending: str) -> Path:
    return path.with_name(f".{path.name[:200]}.{uuid.uuid4().hex[:8]}.{ending}")


def replace(source: Path, target: Path) -> None:
    """Rename `source` over `target`. Either may be a folder."""
    old = hidden_name(target, "replaced")
    if os.path.lexists(target) and (source.is_dir() or target.is_dir()):
        target.rename(old)
    source.replace(target)
    sync(target.parent)
    remove(old)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    if os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems have no fsync.
            raise
    finally:
        os.close(descriptor)
