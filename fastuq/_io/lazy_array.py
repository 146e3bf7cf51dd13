"""Arrays that are read on demand, and what makes reading safe: errors with a name."""

from __future__ import annotations

import os
import platform
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from fastuq._engine import decoding
from fastuq._engine.decoding import Decode
from fastuq._labels.unread import Key, UnreadArray, key_positions, single_axes

Attributes = dict[str, object]

MOST_LABELS = 300_000_000
"""The most values in one coordinate. Coordinates are read on opening, and a file can claim any
number of them in a few bytes."""


class Contents(NamedTuple):
    """What a reader finds in a file: a Dataset's parts, without the cost of making one."""

    variables: Mapping[Hashable, xr.Variable]
    coords: Collection[Hashable]
    """The names of those that the file marks as coordinates."""
    attrs: Mapping[str, object]


class UnreadableError(OSError):
    """A file is damaged or unfit to read. The message starts with its name."""


@contextmanager
def naming(path: str, unchanged: Iterable[InputFile] = ()) -> Iterator[None]:
    """Turn whatever a format library raises into one line that names the file.

    It also raises if one of the files that should be `unchanged` is another by the end.
    """
    try:
        try:
            yield
        finally:
            for file in unchanged:
                file.check()
    except (UnreadableError, ImportError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise type(error)(f"{path}: {error.strerror or error}") from error
    except Exception as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        verdict = "cannot be read, so it may be truncated or corrupt"
        if "://" in path:
            verdict = "cannot be fetched or decoded"
        elif isinstance(error, TypeError) or (getattr(error, "errno", None) or 0) > 0:
            # The system's error numbers are positive, and netCDF-C's own are negative.
            verdict = "cannot be read"
        raise UnreadableError(f"{path}: {verdict} ({cause or type(error).__name__})") from error


@dataclass(frozen=True)
class InputFile:
    """A local file as it was when its layout was read. Values come only from that very file."""

    name: str
    """As the user gave it, for messages."""
    path: str
    size: int
    modified: int
    inode: int
    host: str

    @classmethod
    def at(cls, path: str | Path, name: str | None = None) -> InputFile:
        """The file that is at `path` at this moment."""
        found = Path(path).absolute()
        status = found.stat()
        stamp = (status.st_size, status.st_mtime_ns, status.st_ino, platform.node())
        return cls(name or str(path), str(found), *stamp)

    def check(self) -> None:
        """Raise if the file is no longer the one that was opened."""
        status = os.stat(self.path)  # noqa: PTH116 - this runs for every chunk
        # Another machine may number the same file differently.
        is_replaced = status.st_ino != self.inode and platform.node() == self.host
        if is_replaced or (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise UnreadableError(
                f"{self.name} has changed since it was opened; "
                "start again once nothing is writing to it"
            )

    def unchanged(self) -> AbstractContextManager[None]:
        """Wrap a read in this. It raises if the file is another by the end, and names any error."""
        return naming(self.name, [self])

    def read_into(self, buffer: np.ndarray, offset: int) -> None:
        """Fill a contiguous array with the bytes from `offset` on. Call it under `unchanged`."""
        rest, descriptor = buffer.reshape(-1).view(np.uint8).data, os.open(self.path, os.O_RDONLY)
        try:
            while rest:
                if not (count := os.preadv(descriptor, [rest], offset)):
                    raise EOFError(f"it ends before byte {offset + len(rest):,}")
                rest, offset = rest[count:], offset + count
        finally:
            os.close(descriptor)

    def read(self, offset: int, size: int) -> np.ndarray:
        """`size` bytes from `offset` on. Call it under `unchanged`."""
        if offset + size > self.size:
            raise EOFError(f"it ends before byte {offset + size:,}")
        buffer = decoding.empty([size], np.dtype(np.uint8))
        self.read_into(buffer, offset)
        return buffer


class LazyArray(UnreadArray):
    """An array in a file. A subclass sets `shape` and `dtype`, and has `decodes`."""

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> Iterable[Decode]:
        """Calls that together fill `out` with the outer product of the `wanted` positions.

        `wanted` has one vector for each axis, in any order and never empty, and `out` has their
        sizes. It may be a view of a larger result. The calls may run side by side.
        """
        raise NotImplementedError

    def read(self, key: Key) -> np.ndarray:
        """Read the outer product of one index, slice or index array for each axis."""
        wanted = key_positions(key, self.shape)
        out = decoding.empty([index.size for index in wanted], self.dtype)
        if out.size:
            decoding.run(list(self.decodes(wanted, out)), out.nbytes)
        return out.squeeze(single_axes(key))


def as_run(index: np.ndarray) -> slice | np.ndarray:
    """A slice for consecutive indices, which every library reads faster."""
    if index.size == 1 or (index.size and (index[1:] - index[:-1] == 1).all()):
        return slice(int(index[0]), int(index[-1]) + 1)
    return index


def is_box(parts: Iterable[slice | np.ndarray]) -> bool:
    """Whether `as_run` results are all slices, and so take a view of an array."""
    return all(isinstance(part, slice) for part in parts)


def outer(parts: Sequence[slice | np.ndarray]) -> tuple[slice | np.ndarray, ...]:
    """A NumPy key for the outer product of `as_run` results."""
    if sum(isinstance(part, np.ndarray) for part in parts) < 2:
        return tuple(parts)
    return np.ix_(*(np.arange(p.start, p.stop) if isinstance(p, slice) else p for p in parts))
