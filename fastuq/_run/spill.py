"""A temporary file that is written in one order of boxes and read in another."""

from __future__ import annotations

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
    """

    def __init__(self, tiles: Sequence[Box], folder: str | None) -> None:
        self._tiles = list(tiles)
        self._pieces: dict[tuple[int, ...], list[_Piece]] = {_corner(tile): [] for tile in tiles}
        self._where = f"{folder or tempfile.gettempdir()}/(a temporary file)"
        with writing(self._where):
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def write(self, box: Box, arrays: Mapping[str, Array]) -> None:
        """Store arrays that cover `box`, with length 1 along the axes where they broadcast."""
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
        block: Block = {}
        for piece in self._pieces[_corner(tile)]:
            if piece.name not in block:
                block[piece.name] = np.empty([at.stop - at.start for at in tile], piece.dtype)
            values = np.empty(piece.shape, piece.dtype)
            self._file.seek(piece.offset)
            if self._file.readinto(values.data) != values.nbytes:
                raise OSError(f"{self._where} is shorter than what was written to it")
            block[piece.name][piece.box] = values
        return block


def _corner(box: Box) -> tuple[int, ...]:
    return tuple(part.start for part in box)


def _within(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )
