"""Read a table once, in blocks of rows: its labels as categories, its numbers into a store."""

import csv
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TextIO

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from fastuq._engine.decoding import Decode
from fastuq._io.reading.lazy_array import LazyArray
from fastuq._io.tables.columns import TableColumns, classify
from fastuq._io.tables.number_store import NumberStore, StoredBlock
from fastuq._io.tables.table_options import TableError, TableOptions, items, option
from fastuq._io.tables.table_writer import unescaped
from fastuq._labels.quantity_table import is_marker, may_hold_marker

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None")
_BLOCK_CELLS = 1 << 18
_SNIFFED_CHARACTERS = 2000
_SENTINELS = (-999, -999.9, -9999, -9999.9, -99999, -32768, 9999, 9999.9)
_LIKE_A_NUMBER = re.compile(r"[-+−<>~(]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?[^\d.,' ]{0,8}")
# A column that no header has. It takes the first cell too many, which pandas might drop unsaid.
_SPARE = "\n"


@dataclass
class Table:
    """A parsed table. Blank rows are left out, and all else is in the order of the file."""

    columns: TableColumns
    options: TableOptions
    header_line: int
    length: int = 0
    """The number of rows."""
    text: dict[str, pd.Categorical] = field(default_factory=dict)
    """The columns that hold labels or other text, stripped. An empty cell is missing."""
    blocks: list[np.ndarray | StoredBlock] = field(default_factory=list)
    """The columns `columns.values`, as a (rows, columns) matrix for each block of rows."""
    faults: dict[str, str] = field(default_factory=dict)
    """For a column of numbers with a cell that is none, the error to give when it is read."""
    blank_rows: list[int] = field(default_factory=list)
    """For each blank row, how many rows come before it."""
    sentinels: dict[str, set[float]] = field(default_factory=dict)
    """For each column of numbers, those of its values that often mark missing ones."""
    has_empty_end: bool = False
    """Whether the last column has a gap, which is also how pandas shows a row that is too short."""

    def line(self, row: int) -> int:
        """The line of the file on which a row stands."""
        return self.header_line + 1 + row + int(np.searchsorted(self.blank_rows, row, "right"))

    def cell_error(self, name: str, category: int, problem: str) -> TableError:
        """An error about the first cell of a text column that has this category, or -1 for none."""
        column = self.text[name]
        row = int(np.argmax(column.codes == category))
        cell = "an empty cell" if category < 0 else repr(column.categories[category])
        return self.columns.error(f"line {self.line(row)} has {cell} in {name!r}, {problem}")


class Numbers(LazyArray):
    """Some of a table's columns of numbers, as a (rows, columns) matrix, with NaN for `markers`."""

    def __init__(self, table: Table, names: list[str], markers: Sequence[float]) -> None:
        self.blocks, self.markers = table.blocks, markers
        self.edges = np.cumsum([0, *(block.shape[0] for block in table.blocks)])
        self.columns = np.array([table.columns.values.index(name) for name in names])
        self.fault = next((table.faults[name] for name in names if name in table.faults), None)
        self.shape, self.dtype = (table.length, len(names)), np.dtype(np.float64)

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> list[Decode]:
        if self.fault:
            raise TableError(self.fault)
        return [partial(self._read_into, wanted[0], self.columns[wanted[1]], out)]

    def _read_into(self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
        owners = np.searchsorted(self.edges, rows, "right") - 1
        for owner in np.unique(owners):
            own = owners == owner
            cells = np.ix_(rows[own] - self.edges[owner], columns)
            out[own] = np.asarray(self.blocks[owner])[cells]
        if may_hold_marker(out, self.markers):
            out[is_marker(out, self.markers)] = np.nan


def parse(path: str, options: TableOptions, member_dim: str | None, store: NumberStore) -> Table:
    """Read a file, which may be compressed."""
    import fsspec

    encoding = options.get("encoding", "utf-8")
    opening = {"compression": "infer", "encoding": encoding, "newline": ""}
    try:
        with fsspec.filesystem("file").open(path, "rt", **opening) as file:
            header_line, separator, header = _header(file, path, options)
            table = Table(classify(path, header, options, member_dim), options, header_line)
            _collect(table, _blocks(file, separator, table), store)
            if table.has_empty_end:
                file.seek(0)
                _warn_of_short_rows(file, separator, table)
    except UnicodeError as error:
        raise TableError(
            f"{path}: its text is not in the encoding {encoding}; save it as UTF-8, or name its "
            f"own, such as cp1252 or utf-16, with {option('encoding', 'cp1252')}"
        ) from error
    return table


def _header(file: TextIO, path: str, options: TableOptions) -> tuple[int, str, list[str]]:
    """The header's line number, the separator, and the titles of the columns."""
    lines = itertools.islice(enumerate(file, 1), options.get("skip_rows", 0), None)
    number, line = next(((n, text) for n, text in lines if text.strip("\ufeff \r\n")), (0, ""))
    if not number:
        raise TableError(f"{path}: the table has no header")
    line = line.lstrip("\ufeff")
    try:
        sample = line[:_SNIFFED_CHARACTERS]
        separator = options.get("separator") or csv.Sniffer().sniff(sample, ",;\t|").delimiter
        titles = next(csv.reader([line.strip(" \r\n")], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise TableError(
            f"{path}: line {number}, {line.strip()[:60]!r}, is no header with commas, semicolons "
            f"or tabs between its columns. {title_advice(number)}; or give the option separator"
        ) from error
    return number, separator, [unescaped(title.strip()) for title in titles]


def title_advice(header_line: int) -> str:
    """For errors that a title, taken for the header, would cause."""
    skip = option("skip_rows", header_line)
    return f"If the header comes later, skip the lines above it, as with {skip}"


def _blocks(file: TextIO, separator: str, table: Table) -> Iterator[pd.DataFrame]:
    columns, names = table.columns, [*table.columns.names, _SPARE]
    values, missing = set(columns.values), [*MISSING, *items(table.options, "missing")]
    try:
        with pd.read_csv(
            file,
            sep=separator,
            header=None,
            names=names,
            dtype={name: object for name in names if name not in values},
            na_values={name: missing if name in values else [""] for name in names},
            keep_default_na=False,
            decimal=table.options.get("decimal", "."),
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            chunksize=max(_BLOCK_CELLS // len(names), 1),
        ) as reader:
            for block in reader:
                if not isinstance(block.index, pd.RangeIndex) and len(block):
                    raise _too_many_cells(table, 1)
                if block[_SPARE].notna().any():
                    raise _too_many_cells(table, block[_SPARE].first_valid_index() + 1)
                yield block
    except pd.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            raise _too_many_cells(table, int(found[1])) from error
        if "EOF inside string" in str(error):
            raise columns.error(f"a quotation mark is never closed ({error})") from error
        raise


def _warn_of_short_rows(file: TextIO, separator: str, table: Table) -> None:
    """Some programs leave out empty cells at a row's end. Left out elsewhere, they shift values."""
    lines = itertools.islice(file, table.header_line - 1, None)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    width = max(number for number, title in enumerate(next(rows), 1) if title.strip())
    for row in rows:
        if len(row) < width and "".join(row).strip():
            warnings.warn(
                f"{table.columns.path}: line {table.header_line - 1 + rows.line_num} has "
                f"{len(row)} cells and the header {width}. Such rows are taken to lack their last "
                "cells; if they lack others, their values are in the wrong columns",
                stacklevel=2,
            )
            return


def _too_many_cells(table: Table, number: int) -> TableError:
    return table.columns.error(
        f"line {table.header_line + number} has more cells than the header, "
        f"{table.columns.listed()}. Text or numbers with the separator in them need quotation "
        f"marks. {title_advice(table.header_line)}"
    )


def _collect(table: Table, blocks: Iterator[pd.DataFrame], store: NumberStore) -> None:
    values = table.columns.values
    text: dict[str, list[pd.Categorical]] = {name: [] for name in table.columns.described}
    # Of the columns taken for numbers: their text, until they show a number.
    maybe_text: dict[str, list[pd.Categorical]] = {name: [] for name in values}
    for block in blocks:
        is_blank = block.isna().all(axis=1).to_numpy()
        table.blank_rows += (table.length + np.cumsum(~is_blank)[is_blank]).tolist()
        block = block[~is_blank]
        table.has_empty_end |= bool(block[table.columns.names[-1]].isna().any())
        for name, parts in text.items():
            parts.append(_categories(block[name]))
        numbers = np.empty((len(block), len(values)))
        for position, name in enumerate(values):
            numbers[:, position], words = _numbers(table, block[name], name)
            if words is None:
                maybe_text.pop(name, None)
            elif name in maybe_text:
                maybe_text[name].append(words)
        is_sentinel = np.isin(numbers, _SENTINELS)
        for position in np.flatnonzero(is_sentinel.any(axis=0)).tolist():
            found = numbers[is_sentinel[:, position], position].tolist()
            table.sentinels.setdefault(values[position], set()).update(found)
        table.blocks.append(store.keep(numbers))
        table.length += len(block)
    if not table.length:
        raise table.columns.error("the table has a header but no rows")
    members = {name for each in table.columns.ensembles.values() for name in each}
    text |= {n: parts for n, parts in maybe_text.items() if n in table.faults and n not in members}
    table.text = {name: union_categoricals(parts) for name, parts in text.items()}


def _categories(cells: pd.Series) -> pd.Categorical:
    """Cells as text with no spaces around it. The categories are in order of appearance."""
    codes, distinct = pd.factorize(cells.to_numpy())
    texts = [unescaped(str(text).replace("\0", "").strip()) or None for text in distinct]
    numbers, categories = pd.factorize(np.array(texts, object))
    return pd.Categorical.from_codes(np.append(numbers, -1)[codes], pd.Index(categories, object))


def _numbers(table: Table, cells: pd.Series, name: str) -> tuple[np.ndarray, pd.Categorical | None]:
    """One block of a column as numbers, and as text too if nothing in it looks like a number."""
    if cells.dtype.kind in "fiub":
        numbers = cells.to_numpy(np.float64)
        return numbers, _categories(cells) if np.isnan(numbers).all() else None
    words = _categories(cells)
    parsed, is_wrong = as_numbers(words.categories, table.options)
    if name not in table.faults and is_wrong.any():
        category = int(is_wrong.argmax())
        row = table.length + int(np.argmax(words.codes == category))
        cell = words.categories[category]
        table.faults[name] = (
            f"{table.columns.path}: line {table.line(row)} has {cell!r} in {name!r}, "
            f"{no_number(cell)}"
        )
    is_text = np.isnan(parsed).all() and not any(map(_LIKE_A_NUMBER.fullmatch, words.categories))
    return np.append(parsed, np.nan)[words.codes], words if is_text else None


def as_numbers(texts: pd.Index, options: TableOptions) -> tuple[np.ndarray, np.ndarray]:
    """Texts as numbers or NaN, and where a text is neither a number nor a missing value."""
    decimal, missing = options.get("decimal", "."), items(options, "missing")
    swap = str.maketrans({decimal: ".", ".": decimal, "−": "-"})
    plain = np.array([text.translate(swap) for text in texts], object)
    numbers = pd.to_numeric(plain, errors="coerce").astype(np.float64)
    is_missing = texts.isin([*MISSING, *missing])
    is_missing |= np.isin(numbers, pd.to_numeric(np.array(missing, object), errors="coerce"))
    return np.where(is_missing, np.nan, numbers), np.isnan(numbers) & ~is_missing


def no_number(cell: str) -> str:
    """The end of the message for a cell that should be a number."""
    if re.fullmatch(r"[-+]?\d*,\d+", cell):
        return (
            f"which is no number; if that is a decimal comma, say so with {option('decimal', ',')}"
        )
    if _LIKE_A_NUMBER.fullmatch(cell):
        return "which is no plain number; write it as in -1234.5, with no units or separators"
    return f"which is no number; if it marks a missing value, say so with {option('missing', cell)}"
