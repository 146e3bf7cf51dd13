"""Read a table once, in blocks of rows: its labels as categories, its numbers into a store."""

import csv
import io
import itertools
import re
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TextIO
from unicodedata import normalize

import deflate
import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from fastuq._base.messages import advice
from fastuq._engine.decoding import Decode
from fastuq._engine.threads import resolve_threads
from fastuq._io.reading.lazy_array import InputFile, LazyArray, as_slice, outer
from fastuq._io.tables.columns import TableColumns, classify
from fastuq._io.tables.number_store import NumberStore, StoredBlock
from fastuq._io.tables.table_options import TableError, TableOptions, items, option
from fastuq._io.tables.table_writer import unescaped
from fastuq._labels.quantity_table import is_marker, may_hold_marker

MISSING = (
    "",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "NAN",
    "NaT",
    "NULL",
    "null",
    "None",
)
_BLOCK_CHARACTERS = 1 << 21
_MOST_THREADS = 3
_SEPARATORS = ";\t,|"
_TRUTH_VALUES = {"true": "1", "false": "0"}
_LIKELY_MARKERS = (
    *(-99, -99.99, -999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -32768),
    *(9999, 9999.9, 99999),
)
_LIKE_A_NUMBER = re.compile(r"[-+−<>~(]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?[^\d.,' ]{0,8}")


@dataclass
class TableCells:
    """What a table holds below its header. Blank rows are left out."""

    header_line: int
    number_columns: list[str]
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

    def line(self, row: int) -> int:
        """The line of the file on which a row begins."""
        return self.header_line + 1 + row + int(np.searchsorted(self.other_lines, row, "right"))

    def column(self, name: str) -> np.ndarray:
        """All of a column of numbers, with its markers still in it."""
        position = self.number_columns.index(name)
        return np.concatenate([np.asarray(block)[:, position].copy() for block in self.blocks])


# A command opens one table twice, as the forecast and as the observations, and parses it once.
_in_use: weakref.WeakValueDictionary[tuple[object, ...], TableCells] = weakref.WeakValueDictionary()


@dataclass
class Table:
    """A table's cells, and what its columns mean."""

    columns: TableColumns
    options: TableOptions
    cells: TableCells

    @property
    def text(self) -> dict[str, pd.Categorical]:
        return self.cells.text

    def cell_error(self, name: str, category: int, problem: str) -> TableError:
        """An error about the first cell of a text column that has this category, or -1 for none."""
        column = self.text[name]
        cell = "an empty cell" if category < 0 else repr(column.categories[category])
        row = int(np.argmax(column.codes == category))
        return self.row_error(row, f"has {cell} in {name!r}, {problem}")

    def row_error(self, row: int, problem: str) -> TableError:
        """An error that names a row's line. A first row without numbers may be one of units."""
        if row == 0 and self.cells.faults and np.isnan(np.asarray(self.cells.blocks[0])[0]).all():
            problem += ". If that line gives units, move them to the header, as in 'rain (mm)'"
        return self.columns.error(f"line {self.cells.line(row)} {problem}")


class Numbers(LazyArray):
    """Some of a table's columns of numbers, as a (rows, columns) matrix, with NaN for `markers`.

    A cell that is no number, or that may or may not be a marker, is an error when it is read.
    """

    def __init__(
        self, table: Table, names: list[str], markers: Sequence[float], *, are_all: bool
    ) -> None:
        """`are_all` says that any number but the `markers` is known to be a real value."""
        self.table, self.cells, self.names, self.markers = table, table.cells, names, markers
        self.doubtful = [] if are_all else [n for n in _LIKELY_MARKERS if n not in markers]
        self.edges = np.cumsum([0, *(block.shape[0] for block in self.cells.blocks)])
        self.columns = np.array([self.cells.number_columns.index(name) for name in names])
        self.shape, self.dtype = (self.cells.length, len(names)), np.dtype(np.float64)

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> list[Decode]:
        for name in filter(self.cells.faults.get, self.names):
            row, cell = self.cells.faults[name]
            raise self.table.row_error(row, f"has {cell!r} in {name!r}, {no_number(cell)}")
        return [partial(self._read_into, wanted[0], self.columns[wanted[1]], out)]

    def _read_into(self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
        owners = np.searchsorted(self.edges, rows, "right") - 1
        for owner in np.flatnonzero(np.bincount(owners)):
            own = as_slice(np.flatnonzero(owners == owner))
            cells = outer([as_slice(rows[own] - self.edges[owner]), as_slice(columns)])
            out[own] = np.asarray(self.cells.blocks[owner])[cells]
        if may_hold_marker(out, self.markers):
            out[is_marker(out, self.markers)] = np.nan
        if may_hold_marker(out, self.doubtful):
            for column in columns[np.isin(out, self.doubtful).any(axis=0)]:
                self._refuse_likely_markers(self.cells.number_columns[column])

    def _refuse_likely_markers(self, name: str) -> None:
        """One above -999 is a real value if the column has both smaller and larger ones."""
        values = self.cells.column(name)
        others = values[~np.isin(values, self.doubtful) & ~is_marker(values, self.markers)]
        for marker in self.doubtful:
            is_real = marker > -999 and (others < marker).any() and (others > marker).any()
            if marker in values and not is_real:
                cure = advice("assume={{'missing': {!r}}}", "--assume missing={}")
                raise self.table.row_error(
                    int(np.argmax(values == marker)),
                    f"has {marker} in {name!r}; say {cure.format(marker)} if that marks a missing "
                    f"value, or {cure.format('none')} if it is real"
                    + advice("", " (for --obs, --obs-assume)"),
                )


def parse(path: str, options: TableOptions, member_dim: str | None, store: NumberStore) -> Table:
    """Read a file, which may be compressed."""
    import fsspec

    encoding = options.get("encoding", "utf-8")
    opening = {"compression": "infer", "encoding": encoding, "newline": ""}
    try:
        with fsspec.filesystem("file").open(path, "rt", **opening) as file:
            header_line, separator, header = _header(file, path, options)
            columns = classify(path, header, options, member_dim)
            values = set(columns.values)
            numbers = [name for name in columns.names if name in values]
            table = Table(columns, options, TableCells(header_line, numbers))
            syntax = encoding, separator, options.get("decimal"), *items(options, "missing")
            key = InputFile.at(path), _checksum(path), header_line, tuple(numbers), *syntax
            if (cells := _in_use.get(key)) is None:
                _collect(table, _blocks(file, separator, table), store)
                cells = _in_use[key] = table.cells
    except UnicodeError as error:
        raise TableError(
            f"{path}: its text is not in the encoding {encoding}; save it as UTF-8, or name its "
            f"own, such as cp1252 or utf-16, with {option('encoding', 'cp1252')}"
        ) from error
    return Table(columns, options, cells)


def _checksum(path: str) -> int:
    """Tells apart files that were written within one tick of the file system's clock."""
    crc = 0
    with Path(path).open("rb") as file:
        while data := file.read(1 << 18):
            crc = deflate.crc32(data, crc)
    return crc


def _header(file: TextIO, path: str, options: TableOptions) -> tuple[int, str, list[str]]:
    """The header's line number, the separator, and the titles of the columns."""
    lines = itertools.islice(enumerate(file, 1), options.get("skip_rows", 0), None)
    number, line = next(((n, text) for n, text in lines if text.strip("\ufeff ,;\t\r\n")), (0, ""))
    if not number:
        raise TableError(f"{path}: the table has no header")
    _refuse_nul(path, number, line)
    line = line.lstrip("\ufeff")
    unquoted = re.sub(r'"[^"]*"', "", line)
    separator = options.get("separator") or max(_SEPARATORS, key=unquoted.count)
    if separator not in unquoted and "separator" not in options:
        raise TableError(
            f"{path}: line {number}, {line.strip()[:60]!r}, is no header with commas, semicolons "
            f"or tabs between its columns. {title_advice(number)}; or give the option separator"
        )
    # A title in quotation marks may go on in the next line.
    rest = itertools.chain([line.strip(" \r\n") + "\n"], file)
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True)
    try:
        titles = next(reader)
    except csv.Error as error:
        raise TableError(f"{path}: line {number} is no header ({error})") from error
    titles = [unescaped(re.sub(r"\s*[\r\n]\s*", " ", title.strip())) for title in titles]
    return number + reader.line_num - 1, separator, titles


def _refuse_nul(path: str, first_line: int, text: str) -> None:
    if (at := text.find("\0")) >= 0:
        line = first_line + text.count("\n", 0, at)
        raise TableError(
            f"{path}: line {line} holds NUL bytes, so the file is damaged, or needs an option such "
            f"as {option('encoding', 'utf-16-le')}"
        )


def title_advice(header_line: int) -> str:
    """For errors that a title, taken for the header, would cause."""
    skip = option("skip_rows", header_line)
    return f"If the header comes later, skip the lines above it, as with {skip}"


def _blocks(file: TextIO, separator: str, table: Table) -> Iterator[pd.DataFrame]:
    """The named columns of some rows at a time. pandas would pad a short row, so we count cells."""
    columns, cells = table.columns, table.cells
    missing = [*MISSING, *items(table.options, "missing")]
    used = {*columns.described, *columns.values}
    width = max((n for n, name in enumerate(columns.names, 1) if name in used), default=1)
    read = partial(
        pd.read_csv,
        sep=separator,
        names=columns.names[:width],
        usecols=range(width),
        index_col=False,
        dtype=dict.fromkeys(columns.described, object),  # "category" may drop leading zeros.
        na_values=dict.fromkeys(columns.values, missing),
        keep_default_na=False,
        decimal=table.options.get("decimal", "."),
        low_memory=False,
    )
    threads = min(resolve_threads(), _MOST_THREADS)
    with ThreadPoolExecutor(threads, "fastuq-table") as pool:
        begun = []
        while text := file.read(_BLOCK_CHARACTERS) + file.readline():
            _refuse_nul(columns.path, cells.line(cells.length), text)
            if rows := _plain_rows(data := text.encode(), separator, len(columns.names)):
                cells.length += rows
            else:
                lines = io.StringIO(text, newline="").readlines()
                data = "".join(_whole_rows(lines, file, separator, width, table)).encode()
            if data:  # Looking out for spaces slows pandas by a quarter.
                begun.append(pool.submit(read, io.BytesIO(data), skipinitialspace=b" " in data))
            if len(begun) >= threads:
                yield begun.pop(0).result()
        yield from (block.result() for block in begun)


def _plain_rows(data: bytes, separator: str, width: int) -> int:
    """The number of lines if each is one row with all its cells and none is blank, or else 0."""
    others = bytes(set(range(256)) - set(f'{separator}"\r\n'.encode()))
    marks = data.translate(None, others)
    marks = marks.replace(b'""', b"") if b'"' in marks else marks
    row = (separator * (width - 1) + ("\r\n" if data.endswith(b"\r\n") else "\n")).encode()
    rows = len(marks) // len(row)
    if separator == " " or not data.endswith(b"\n") or marks != row * rows:
        return 0
    # A blank row begins with a separator, a space or a quotation mark, and most files have none.
    codes, blank = np.frombuffer(data, np.uint8), rf'\n[{re.escape(separator)} "\r]*\n'.encode()
    firsts = data[:1] + codes[1:].compress(codes[:-1] == ord("\n")).tobytes()
    return rows if firsts.isalnum() or not re.search(blank, b"\n" + data) else 0


def _whole_rows(
    lines: list[str], file: TextIO, separator: str, width: int, table: Table
) -> Iterator[str]:
    """The text of each row that is not blank. One that `lines` leave open goes on in the file."""
    columns, cells = table.columns, table.cells
    first, done = cells.line(cells.length), 0
    unclosed = 'a quotation mark is never closed; remove it, or write a ditto mark as """"'

    def source() -> Iterator[str]:
        yield from lines
        for line in file:
            lines.append(line)
            yield line
        raise csv.Error

    reader = csv.reader(source(), delimiter=separator, skipinitialspace=True)
    while done < len(lines):
        try:
            found = next(reader)
        except csv.Error:
            raise columns.error(f"on line {first + done} {unclosed}") from None
        text, taken = "".join(lines[done : reader.line_num]), reader.line_num - done
        count = len(found) - (separator == " " and found[-1:] == [""])
        # Two stray marks enclose at least the separators of one row.
        if taken > 1 and text.count(separator) >= 2 * (width - 1):
            raise columns.error(f"on line {first + done} {unclosed}")
        if is_row := bool("".join(found).strip()):
            if count < width or "".join(found[len(columns.names) :]).strip():
                raise columns.error(
                    f"line {first + done} has {'fewer' if count < width else 'more'} cells than "
                    f"the header, {columns.listed()}. Every row needs a separator for each column, "
                    "and a cell with one in it needs quotation marks. "
                    + title_advice(cells.header_line)
                )
            yield text
        cells.length, done = cells.length + is_row, reader.line_num
        cells.other_lines += [cells.length] * (taken - is_row)


def _collect(table: Table, blocks: Iterator[pd.DataFrame], store: NumberStore) -> None:
    cells, labels = table.cells, table.columns.described
    # A column that is taken for numbers has its text here until it shows a number.
    text: dict[str, list[pd.Categorical]] = {name: [] for name in labels + cells.number_columns}
    for block in blocks:
        for name in labels:
            codes, distinct = pd.factorize(block[name].to_numpy())
            text[name].append(pd.Categorical.from_codes(codes, pd.Index(distinct, object)))
        numbers = np.empty((len(block), len(cells.number_columns)), order="F")
        for position, name in enumerate(cells.number_columns):
            numbers[:, position], words = _numbers(table, block[name], name)
            if words is None:
                text.pop(name, None)
            elif name in text:
                text[name].append(words)
        cells.blocks.append(store.keep(numbers))
    if not cells.length:
        raise table.columns.error("the table has a header but no rows")
    kept = {*labels, *cells.faults}
    cells.text = {
        name: _categories(union_categoricals(text[name])) for name in text if name in kept
    }


def _categories(cells: pd.Series | pd.Categorical) -> pd.Categorical:
    """Cells as text with no spaces around it. The categories are in order of appearance."""
    codes, distinct = pd.factorize(cells)
    texts = [unescaped(normalize("NFC", str(text).strip())) or None for text in distinct.tolist()]
    numbers, categories = pd.factorize(np.array(texts, object))
    return pd.Categorical.from_codes(np.append(numbers, -1)[codes], pd.Index(categories, object))


def _numbers(table: Table, cells: pd.Series, name: str) -> tuple[np.ndarray, pd.Categorical | None]:
    """One block of a column as numbers, and as text too if nothing in it looks like a number."""
    if cells.dtype.kind in "fiub":
        numbers = cells.to_numpy(np.float64)
        return numbers, _categories(cells) if np.isnan(numbers).all() else None
    words = _categories(cells)
    spelt = words.categories.map(lambda text: _TRUTH_VALUES.get(text.lower(), text))
    parsed, is_wrong = as_numbers(spelt, table.options)
    if is_wrong.any():
        earlier = sum(block.shape[0] for block in table.cells.blocks)
        row = earlier + int(np.argmax(words.codes == is_wrong.argmax()))
        table.cells.faults.setdefault(name, (row, words.categories[is_wrong.argmax()]))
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
