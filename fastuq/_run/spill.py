"""A temporary file that is written in one order of boxes and read in another."""

from __future__ import annotations

import contextlib
import pickle
import tempfile
from collections.abc import Generator, Iterable, Sequence

import numpy as np

from fastuq._base.boxes import Box
from fastuq._base.files import writing
from fastuq._run.job import Block, parts


def retiled(
    pieces: Iterable[tuple[Box, Block]], tiles: Sequence[Box], folder: str | None
) -> Generator[Block, None, None]:
    """The arrays on each of the tiles in turn, from boxes of them that cover the same points.

    A box's arrays have length 1 along the axes where they broadcast. A single tile is gathered in
    memory. The file has no name in `folder`, so nothing is left of it even after a kill.
    """
    if len(tiles) == 1:
        yield _joined(pieces, tiles[0])
        return
    where = f"{folder or tempfile.gettempdir()}/(a temporary file)"
    offsets: list[list[int]] = [[] for _ in tiles]
    with contextlib.ExitStack() as stack:
        with writing(where):
            file = stack.enter_context(tempfile.TemporaryFile(dir=folder))
        for box, arrays in pieces:
            for tile, own in zip(tiles, offsets, strict=True):
                pairs = zip(box, tile, strict=True)
                shared = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
                if all(part.start < part.stop for part in shared):
                    own.append(file.tell())
                    with writing(where):
                        pickle.dump((shared, parts(arrays, _within(shared, box))), file, protocol=5)
                        file.flush()

        def read(offset: int) -> tuple[Box, Block]:
            file.seek(offset)
            return pickle.load(file)  # type: ignore[no-any-return]

        for tile, own in zip(tiles, offsets, strict=True):
            yield _joined(map(read, own), tile)


def _joined(pieces: Iterable[tuple[Box, Block]], tile: Box) -> Block:
    block: Block = {}
    for box, arrays in pieces:
        for name, values in arrays.items():
            if name not in block:
                block[name] = np.empty([at.stop - at.start for at in tile], values.dtype)
            block[name][_within(box, tile)] = values
    return block


def _within(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )
