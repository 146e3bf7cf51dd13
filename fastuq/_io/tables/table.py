"""A table that is being opened: its columns, its cells, and errors that point at them."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import pandas as pd

from fastuq._io.tables.table_options import TableError, TableOptions, items

_MEMORY_BYTES = 16 << 20

MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT"}
MISSING |= {"NULL", "null", "None"}
ROLE_ATTRIBUTES = {
    "time": {"standard_name": "time"},
    "start": {"standard_name": "forecast_reference_time"},
    "lead": {"standard_name": "forecast_period"},
    "member": {"standard_name": "realization"},
    "station": {"cf_role": "timeseries_id"},
    "latitude": {"standard_name": "latitude", "units": "degrees_north"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east"},
}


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


@dataclass
class TableCells:
    """What a table holds below its header. Blank rows are left out."""

    number_columns: list[str] = field(default_factory=list)
    length: int = 0
    """The number of rows."""
    text: dict[str, pd.Categorical] = field(default_factory=dict)
    """The columns that hold labels or other text, stripped. An empty cell is missing."""
    blocks: list[np.ndarray | StoredBlock] = field(default_factory=list)
    """The `number_columns`, as a (rows, columns) matrix for each block of rows."""
    faults: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For a column of numbers, the row and the text of its first cell that is no number."""
    other_lines: list[int] = field(default_factory=list)
    """For each line on which no row begins, how many rows begin before it."""

    def numbers(self, name: str) -> np.ndarray:
        """All of a column of numbers, with its markers still in it."""
        position = self.number_columns.index(name)
        return np.concatenate([np.asarray(block)[:, position].copy() for block in self.blocks])


@dataclass
class Table:
    """One file's columns by what they hold, and its cells. Names are titles less their units."""

    path: str
    options: TableOptions
    header_line: int = 0
    names: list[str] = field(default_factory=list)
    """Of every column, in order. One that the header leaves blank is called "column 3"."""
    units: dict[str, str] = field(default_factory=dict)
    time: list[str] = field(default_factory=list)
    """The columns that together give the valid time: one, or a date and an hour, and so on."""
    start: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    """By role, the columns of the lead, station, member, latitude and longitude."""
    dims: list[str] = field(default_factory=list)
    """Further dimensions, as the caller named them."""
    possible_dims: list[str] = field(default_factory=list)
    """These are dimensions only if rows would repeat without them."""
    facts: list[str] = field(default_factory=list)
    """Coordinates of the stations, such as their names and elevations."""
    windows: list[str] = field(default_factory=list)
    values: list[str] = field(default_factory=list)
    """All the others. Those that turn out to hold only text become coordinates."""
    ensembles: dict[str, list[str]] = field(default_factory=dict)
    """For each variable whose members are columns, those among `values`."""
    cells: TableCells = field(default_factory=TableCells)

    @property
    def label_columns(self) -> list[str]:
        """All the columns that hold no `values`. They are read as text."""
        own = [*self.time, *self.start, *self.labels.values(), *self.dims, *self.possible_dims]
        return [*own, *self.facts, *self.windows]

    @property
    def text(self) -> dict[str, pd.Categorical]:
        return self.cells.text

    def as_numbers(self, texts: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        """Texts as numbers or NaN, and where a text is neither a number nor a missing value."""
        decimal, missing = self.options.get("decimal", "."), items(self.options, "missing")
        swap = str.maketrans({decimal: ".", ".": decimal, "−": "-"})
        plain = np.array([text.translate(swap) for text in texts], object)
        numbers = pd.to_numeric(plain, errors="coerce").astype(np.float64)
        is_missing = texts.isin([*MISSING, *missing])
        is_missing |= np.isin(numbers, pd.to_numeric(np.array(missing, object), errors="coerce"))
        return np.where(is_missing, np.nan, numbers), np.isnan(numbers) & ~is_missing

    def listed(self) -> str:
        """The first few names, for a message."""
        return ", ".join(map(repr, self.names[:12])) + (", ..." if len(self.names) > 12 else "")

    def line(self, row: int) -> int:
        """The line of the file on which a row begins."""
        others = int(np.searchsorted(self.cells.other_lines, row, "right"))
        return self.header_line + 1 + row + others

    def error(self, problem: str) -> TableError:
        return TableError(f"{self.path}: {problem}")

    def row_error(self, row: int, problem: str) -> TableError:
        """An error that names a row's line. A first row without numbers may be one of units."""
        if row == 0 and self.cells.faults and np.isnan(np.asarray(self.cells.blocks[0])[0]).all():
            problem += ". If that line gives units, move them to the header, as in 'rain (mm)'"
        return self.error(f"line {self.line(row)} {problem}")

    def refuse_rows(self, is_wrong: np.ndarray, problem: str) -> None:
        """Raise for the first row that is wrong, if any is."""
        if is_wrong.any():
            raise self.row_error(int(is_wrong.argmax()), problem)

    def refuse_cells(self, name: str, is_wrong: np.ndarray, problem: str) -> None:
        """Raise for the first cell of a text column whose category is wrong, if any is."""
        if is_wrong.any():
            column, category = self.text[name], int(is_wrong.argmax())
            cell = column.categories[category]
            self.refuse_rows(column.codes == category, f"has {cell!r} in {name!r}, {problem}")
