"""Keep the numbers parsed from tables: a few in memory, and the rest in a temporary file."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np

_MEMORY_BYTES = 16 << 20


class NumberStore:
    """Shared by the tables of one call, so that its bound holds however many they are.

    The file has no name, and goes when the last array that reads from it does.
    """

    def __init__(self) -> None:
        self.held = 0
        self.file: IO[bytes] | None = None
        self.lock = threading.Lock()

    def keep(self, block: np.ndarray) -> "np.ndarray | StoredBlock":
        """Something that `np.asarray` turns back into `block`, a float64 matrix."""
        with self.lock:
            if self.held + block.nbytes <= _MEMORY_BYTES:
                self.held += block.nbytes
                return block
            if self.file is None:
                self.file = tempfile.TemporaryFile()  # noqa: SIM115 - closed with this object
                weakref.finalize(self, self.file.close)
            offset = self.file.tell()
            self.file.write(block.tobytes())
            self.file.flush()
            return StoredBlock(self, offset, block.shape)


@dataclass(frozen=True)
class StoredBlock:
    """A matrix in the temporary file. It pickles as its values, since the file has no name."""

    store: NumberStore
    offset: int
    shape: tuple[int, ...]

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        assert self.store.file is not None
        data = os.pread(self.store.file.fileno(), 8 * self.shape[0] * self.shape[1], self.offset)
        return np.frombuffer(data).reshape(self.shape)

    def __reduce__(self) -> tuple[Callable[..., np.ndarray], tuple[np.ndarray]]:
        return np.asarray, (np.asarray(self),)

    def __deepcopy__(self, memo: object) -> "StoredBlock":
        return self
