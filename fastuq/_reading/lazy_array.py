"""What makes reading safe: one lock for the C libraries, few open files, errors with a name."""

import os
import threading
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

# HDF5 holds a chunk cache of 16 MB or more for each variable of each open file.
_MOST_OPEN_FILES = 4

_lock = threading.RLock()
_open_files: dict[int, Any] = {}

Key = tuple[int | slice | np.ndarray, ...]


class UnreadableError(OSError):
    """A file is damaged or unfit to read. The message starts with its name."""


def file_lock() -> AbstractContextManager[Any]:
    """The lock to hold around any call into netCDF-C, HDF5 or ecCodes."""
    return _lock


def close_files() -> None:
    """Close every NetCDF input. Each reopens when it is next read."""
    with _lock:
        while _open_files:
            _open_files.popitem()[1].close()


def _before_fork() -> None:
    """Keep a child from inheriting a half-finished read, or a file position that it shares."""
    _lock.acquire()
    close_files()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def note_use(store: Any) -> None:
    """Close the least recently used files; they reopen on demand. Call it under the lock."""
    _open_files.pop(id(store), None)
    _open_files[id(store)] = store
    while len(_open_files) > _MOST_OPEN_FILES:
        _open_files.pop(next(iter(_open_files))).close()


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Turn whatever a format library raises into one line that names the file."""
    try:
        yield
    except (UnreadableError, ImportError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise type(error)(f"{path}: {error.strerror or error}") from error
    except Exception as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise UnreadableError(
            f"{path}: cannot be read, so it may be truncated or corrupt "
            f"({cause or type(error).__name__})"
        ) from error


class LazyArray(BackendArray):
    """An array that is read on demand, by one index, slice or index array for each axis."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, key: Key) -> np.ndarray:
        """Read the outer product of the indices in `key`."""
        raise NotImplementedError

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self.read)

    def as_variable(self, dims: Any, attrs: Any, encoding: Any) -> xr.Variable:
        """Wrap the array so that xarray slices it without reading."""
        lazy: Any = indexing.LazilyIndexedArray(self)
        return xr.Variable(dims, indexing.CopyOnWriteArray(lazy), attrs, encoding)


class GuardedArray(LazyArray):
    """A variable as stored. `store` is its NetCDF file, or None where no lock is needed."""

    def __init__(
        self,
        variable: xr.Variable,
        path: str,
        store: Any = None,
        clean: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self.variable, self.path, self.store, self.clean = variable, path, store, clean
        self.shape, self.dtype = variable.shape, variable.dtype

    def read(self, key: Key) -> np.ndarray:
        with naming(self.path):
            if self.store is None:
                values = self.variable[key].values
            else:
                with file_lock():
                    note_use(self.store)
                    values = self.variable[key].values
        return values if self.clean is None else self.clean(values)


def positions(key: Key, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Spell a key out as one index array for each axis."""
    return [
        np.arange(*part.indices(size)) if isinstance(part, slice) else np.atleast_1d(part)
        for part, size in zip(key, shape, strict=True)
    ]


def drop_indexed_axes(values: np.ndarray, key: Key) -> np.ndarray:
    """Remove the axes that `key` indexes with a plain integer."""
    return values.squeeze(
        tuple(i for i, part in enumerate(key) if isinstance(part, int | np.integer))
    )


def as_slice(index: np.ndarray) -> slice | np.ndarray:
    """A slice for consecutive indices, which every library reads faster."""
    if index.size and (np.diff(index) == 1).all():
        return slice(int(index[0]), int(index[-1]) + 1)
    return index


def outer(indices: list[np.ndarray]) -> tuple[Any, ...]:
    """A NumPy key for the outer product of `indices`; it gives a view where it can."""
    parts = tuple(as_slice(index) for index in indices)
    return parts if sum(isinstance(p, np.ndarray) for p in parts) < 2 else np.ix_(*indices)


def unindexed(
    variables: Mapping[Any, xr.Variable], coords: Container[Any], attrs: Any
) -> xr.Dataset:
    """A dataset without indexes, since copying them at every step would dominate opening."""
    is_coord = {name: name in coords or v.dims == (name,) for name, v in variables.items()}
    labels = {name: v for name, v in variables.items() if is_coord[name]}
    fields = {name: v for name, v in variables.items() if not is_coord[name]}
    return xr.Dataset(fields, xr.Coordinates(labels, indexes={}), attrs)
