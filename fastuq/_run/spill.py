"""A temporary file that is written in one order of boxes and read in another."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.boxes import Box
from fastuq._base.files import writing
from fastuq._run.job import Block, parts


class _Piece(NamedTuple):
    """The part of one array that a written box shares with a tile."""

    name: str
    box: Box
    """Its place in the tile."""
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int


class Spill:
    """Named arrays on common axes, written a box at a time and read back a tile at a time.

    The file has no name in `folder`, so nothing is left of it even if the process is killed.
    A single tile stays in memory.
    """

    def __init__(self, tiles: Sequence[Box], folder: str | None) -> None:
        self._tiles = list(tiles)
        self._pieces: dict[tuple[int, ...], list[_Piece]] = {_corner(tile): [] for tile in tiles}
        self._where = f"{folder or tempfile.gettempdir()}/(a temporary file)"
        self._held: Block = {}
        with writing(self._where):
            self._file = tempfile.TemporaryFile(dir=folder) if tiles[1:] else io.BytesIO()  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def write(self, box: Box, arrays: Mapping[str, Array]) -> None:
        """Store arrays that cover `box`, with length 1 along the axes where they broadcast."""
        if len(self._tiles) == 1:
            for name, values in arrays.items():
                _put(self._held, name, self._tiles[0], box, values)
            return
        for tile in self._tiles:
            shared = tuple(
                slice(max(a.start, b.start), min(a.stop, b.stop))
                for a, b in zip(box, tile, strict=True)
            )
            if any(part.start >= part.stop for part in shared):
                continue
            for name, values in parts(arrays, _within(shared, box)).items():
                place, offset = _within(shared, tile), self._file.tell()
                self._pieces[_corner(tile)].append(
                    _Piece(name, place, values.shape, values.dtype, offset)
                )
                with writing(self._where):
                    self._file.write(np.ascontiguousarray(values).data)
                    self._file.flush()

    def read(self, tile: Box) -> Block:
        """Each array over one of the tiles. All writing comes first."""
        block = dict(self._held)
        for piece in self._pieces[_corner(tile)]:
            values = np.empty(piece.shape, piece.dtype)
            self._file.seek(piece.offset)
            if self._file.readinto(values.data) != values.nbytes:
                raise OSError(f"{self._where} is shorter than what was written to it")
            _put(block, piece.name, tile, piece.box, values)
        return block


def _put(block: Block, name: str, tile: Box, box: Box, values: Array) -> None:
    """Fill a part of one of a tile's arrays, which is made when its first part comes."""
    if name not in block:
        block[name] = np.empty([at.stop - at.start for at in tile], values.dtype)
    block[name][box] = values


def _corner(box: Box) -> tuple[int, ...]:
    return tuple(part.start for part in box)


def _within(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )
