"""Write a file whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

StrPath = str | os.PathLike[str]

# HDF5 reports a failed write without its cause. With less room than this, the cause is plain.
_NO_ROOM_BYTES = 1 << 20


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


@contextlib.contextmanager
def locked(path: Path, output: Path) -> Iterator[None]:
    """Keep a second writer out. The system drops the lock when its holder dies."""
    if os.name == "nt" or not path.exists():
        yield
        return
    import fcntl

    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Any other failure means a file system without locks.
            if error.errno == errno.EWOULDBLOCK:
                raise OSError(f"{output}: another fastuq is writing it; wait for that") from None
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Lock a file that is read and then replaced. HDF5 locks the file itself, hence a side file."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file")
    side = path.with_name(f".{path.name}.lock")
    with writing(path):
        side.touch()
    with locked(side, path):
        try:
            yield
        finally:
            side.unlink(missing_ok=True)
