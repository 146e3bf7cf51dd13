"""Write a file whole or not at all, by one writer at a time, whatever signal arrives."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import signal
import threading
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path

StrPath = str | os.PathLike[str]

# HDF5 reports a failed write without its cause. With less room than this, the cause is plain.
_NO_ROOM_BYTES = 1 << 20
# Leaves room for a prefix and an ending within the usual limit of 255 bytes.
_LONGEST_STEM = 200


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Python's handlers of Ctrl-C and SIGTERM until the block ends.

    A handler raises its exception between any two instructions of the main thread. Raised while
    a library takes or releases a lock, it leaves the lock held, and the clean-up waits for ever.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: list[int] = []
    handlers = {
        int(number): handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if callable(handler := signal.getsignal(number))
    }
    try:
        with contextlib.ExitStack() as restore:
            for number, handler in handlers.items():
                restore.callback(signal.signal, number, handler)
                signal.signal(number, lambda number, _: arrived.append(number))
            yield
    finally:
        for number in dict.fromkeys(arrived):
            handlers[number](number, None)


@contextlib.contextmanager
def atomic_file(path: StrPath) -> Iterator[Path]:
    """Yield a hidden name beside `path`, and rename it to `path` if the block succeeds.

    The hidden name ends in `.partial`, so no glob for finished files matches what a kill leaves.
    """
    path = Path(path)
    with scratch_file(path) as partial:
        yield partial
        with writing(path):
            sync(partial)
            replace(partial, path)


@contextlib.contextmanager
def scratch_file(beside: Path) -> Iterator[Path]:
    """Yield an unused hidden name, and remove whatever bears it when the block ends."""
    scratch = _hidden_name(beside, f"{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
    finally:
        with uninterrupted():
            remove(scratch)


@contextlib.contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Wrap a call that writes: signals wait for it, and a failure names `path` and the cause."""
    with naming_failures(path), uninterrupted():
        yield


@contextlib.contextmanager
def naming_failures(path: StrPath) -> Iterator[None]:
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


def _hidden_name(path: Path, ending: str) -> Path:
    stem = os.fsencode(path.name)[:_LONGEST_STEM].decode(errors="ignore")
    return path.with_name(f".{stem}.{ending}")


def replace(source: Path, target: Path) -> None:
    """Rename `source` over `target`, whose mode and group it takes. Either may be a folder."""
    if target.exists() and source.is_dir() == target.is_dir():
        with contextlib.suppress(PermissionError):  # Only a group's members may give it a file.
            os.chown(source, -1, target.stat().st_gid)
        with contextlib.suppress(PermissionError):  # Some file systems have no modes.
            shutil.copymode(target, source)
    old = _hidden_name(target, f"{uuid.uuid4().hex[:8]}.replaced")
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
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems have no fsync.
            raise
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only writer of `path`, which need not exist, or raise at once.

    The lock is on a hidden file beside it, since `path` itself gets replaced and HDF5 takes locks
    of its own. The system drops the lock when its holder dies.
    """
    import filelock

    target = path.resolve()
    side = _hidden_name(target if os.access(target.parent, os.W_OK) else path, "lock")
    # The fallback is a lock that outlives a killed holder, and would block other machines for ever.
    lock = filelock.FileLock(side, blocking=False, fallback_to_soft=False)
    try:
        try:
            with uninterrupted():
                lock.acquire()
        except filelock.Timeout:
            raise OSError(
                f"{path}: another fastuq is writing it, and holds the lock {side}; wait for that"
            ) from None
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP):
                raise
            warnings.warn(
                f"{path}: the file system has no locks, so nothing keeps a second writer out",
                RuntimeWarning,
                stacklevel=1,
            )
            side.unlink(missing_ok=True)
        yield
    finally:
        with uninterrupted():
            if lock.is_locked:
                # Removed while it is held: filelock does not count a lock on a removed file.
                side.unlink(missing_ok=True)
                lock.release()


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
