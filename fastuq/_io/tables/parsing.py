"""Read a table once, in blocks of rows: its labels as categories, its numbers into a store."""

import csv
import io
import itertools
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

import deflate
import fsspec
import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from fastuq._io.lazy_array import InputFile
from fastuq._io.tables.columns import classify
from fastuq._io.tables.table import MISSING, NumberStore, Table, TableCells
from fastuq._io.tables.table_options import TableOptions, items, option
from fastuq._io.tables.table_writer import unescaped
from fastuq._labels.locating import plain_label
from fastuq._run.workers import Local

_BLOCK_CHARACTERS = 1 << 21
_MOST_THREADS = 3
_SEPARATORS = ";\t,|"
_TRUTH_VALUES = {"true": "1", "false": "0"}
_LIKE_A_NUMBER = re.compile(r"[-+−<>~(]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?[^\d.,' ]{0,8}")

# A command opens one table twice, as the forecast and as the observations, and parses it once.
_in_use: weakref.WeakValueDictionary[tuple[object, ...], TableCells] = weakref.WeakValueDictionary()


def parse(path: str, options: TableOptions, member_dim: str | None, store: NumberStore) -> Table:
    """Read a file, which may be compressed."""
    table, encoding = Table(path, options), options.get("encoding", "utf-8")
    opening = {"compression": "infer", "encoding": encoding, "newline": ""}
    try:
        with fsspec.filesystem("file").open(path, "rt", **opening) as file:
            separator, titles = _header(table, file)
            classify(table, titles, member_dim)
            values = set(table.values)
            numbers = table.cells.number_columns = [name for name in table.names if name in values]
            syntax = encoding, separator, options.get("decimal"), *items(options, "missing")
            key = InputFile.at(path), _checksum(path), table.header_line, tuple(numbers), *syntax
            if (cells := _in_use.get(key)) is None:
                pool = Local(None)
                blocks = pool.run(_readers(table, file, separator), min(pool.slots, _MOST_THREADS))
                cells = _in_use[key] = _collect(table, blocks, store)
    except UnicodeError as error:
        raise table.error(
            f"its text is not in the encoding {encoding}; save it as UTF-8, or name its "
            f"own, such as cp1252 or utf-16, with {option('encoding', 'cp1252')}"
        ) from error
    table.cells = cells
    return table


def _checksum(path: str) -> int:
    """Tells apart files that were written within one tick of the file system's clock."""
    crc = 0
    with Path(path).open("rb") as file:
        while data := file.read(1 << 18):
            crc = deflate.crc32(data, crc)
    return crc


def _header(table: Table, file: TextIO) -> tuple[str, list[str]]:
    """Read up to the end of the header, and give the separator and the titles of the columns."""
    lines = itertools.islice(enumerate(file, 1), table.options.get("skip_rows", 0), None)
    number, line = next(((n, text) for n, text in lines if text.strip("\ufeff ,;\t\r\n")), (0, ""))
    if not number:
        raise table.error("the table has no header")
    _refuse_nul(table, number, line)
    line = line.lstrip("\ufeff")
    unquoted = re.sub(r'"[^"]*"', "", line)
    separator = table.options.get("separator") or max(_SEPARATORS, key=unquoted.count)
    if separator not in unquoted and "separator" not in table.options:
        raise table.error(
            f"line {number}, {line.strip()[:60]!r}, is no header with commas, semicolons "
            f"or tabs between its columns. {title_advice(number)}; or give the option separator"
        )
    # A title in quotation marks may go on in the next line.
    rest = itertools.chain([line.strip(" \r\n") + "\n"], file)
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True)
    try:
        titles = next(reader)
    except csv.Error as error:
        raise table.error(f"line {number} is no header ({error})") from error
    table.header_line = number + reader.line_num - 1
    return separator, [unescaped(re.sub(r"\s*[\r\n]\s*", " ", each.strip())) for each in titles]


def _refuse_nul(table: Table, first_line: int, text: str) -> None:
    if (at := text.find("\0")) >= 0:
        line = first_line + text.count("\n", 0, at)
        raise table.error(
            f"line {line} holds NUL bytes, so the file is damaged, or needs an option such "
            f"as {option('encoding', 'utf-16-le')}"
        )


def title_advice(header_line: int) -> str:
    """For errors that a title, taken for the header, would cause."""
    skip = option("skip_rows", header_line)
    return f"If the header comes later, skip the lines above it, as with {skip}"


def _readers(table: Table, file: TextIO, separator: str) -> Iterator[Callable[[], pd.DataFrame]]:
    """A call that parses each block of rows. pandas would pad a short row, so we count cells."""
    used = {*table.label_columns, *table.values}
    width = max((n for n, name in enumerate(table.names, 1) if name in used), default=1)
    read = partial(
        pd.read_csv,
        sep=separator,
        names=table.names[:width],
        usecols=range(width),
        index_col=False,
        dtype=dict.fromkeys(table.label_columns, object),  # "category" may drop leading zeros.
        na_values=dict.fromkeys(table.values, (*MISSING, *items(table.options, "missing"))),
        keep_default_na=False,
        decimal=table.options.get("decimal", "."),
        low_memory=False,
    )
    while text := file.read(_BLOCK_CHARACTERS) + file.readline():
        _refuse_nul(table, table.line(table.cells.length), text)
        if rows := _plain_rows(data := text.encode(), separator, len(table.names)):
            table.cells.length += rows
        else:
            data = "".join(_whole_rows(table, text, file, separator, width)).encode()
        if data:  # Looking out for spaces slows pandas by a quarter.
            yield partial(read, io.BytesIO(data), skipinitialspace=b" " in data)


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


def _whole_rows(table: Table, text: str, file: TextIO, separator: str, width: int) -> Iterator[str]:
    """The text of each row that is not blank. One that `text` leaves open goes on in the file."""
    cells, lines, done = table.cells, io.StringIO(text, newline="").readlines(), 0
    unclosed = 'has a quotation mark that is never closed; remove it, or write a ditto mark as """"'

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
            raise table.row_error(cells.length, unclosed) from None
        row, taken = "".join(lines[done : reader.line_num]), reader.line_num - done
        count = len(found) - (separator == " " and found[-1:] == [""])
        # Two stray marks enclose at least the separators of one row.
        if taken > 1 and row.count(separator) >= 2 * (width - 1):
            raise table.row_error(cells.length, unclosed)
        if is_row := bool("".join(found).strip()):
            if count < width or "".join(found[len(table.names) :]).strip():
                raise table.row_error(
                    cells.length,
                    f"has {'fewer' if count < width else 'more'} cells than the header, "
                    f"{table.listed()}. Every row needs a separator for each column, and a cell "
                    f"with one in it needs quotation marks. {title_advice(table.header_line)}",
                )
            yield row
        cells.length, done = cells.length + is_row, reader.line_num
        cells.other_lines += [cells.length] * (taken - is_row)


def _collect(table: Table, blocks: Iterable[pd.DataFrame], store: NumberStore) -> TableCells:
    """Fill the table's cells from its parsed blocks."""
    cells, labels = table.cells, table.label_columns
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
        raise table.error("the table has a header but no rows")
    for name, parts in text.items():
        if name in labels or name in cells.faults:
            cells.text[name] = _categories(union_categoricals(parts))
    return cells


def _categories(cells: pd.Series | pd.Categorical) -> pd.Categorical:
    """Cells as text with no spaces around it. The categories are in order of appearance."""
    codes, distinct = pd.factorize(cells)
    texts = [unescaped(plain_label(str(text))) or None for text in distinct.tolist()]
    numbers, categories = pd.factorize(np.array(texts, object))
    return pd.Categorical.from_codes(np.append(numbers, -1)[codes], pd.Index(categories, object))


def _numbers(table: Table, cells: pd.Series, name: str) -> tuple[np.ndarray, pd.Categorical | None]:
    """One block of a column as numbers, and as text too if nothing in it looks like a number."""
    if cells.dtype.kind in "fiub":
        numbers = cells.to_numpy(np.float64)
        return numbers, _categories(cells) if np.isnan(numbers).all() else None
    words = _categories(cells)
    spelt = words.categories.map(lambda text: _TRUTH_VALUES.get(text.lower(), text))
    parsed, is_wrong = table.as_numbers(spelt)
    if is_wrong.any():
        earlier = sum(block.shape[0] for block in table.cells.blocks)
        row = earlier + int(np.argmax(words.codes == is_wrong.argmax()))
        table.cells.faults.setdefault(name, (row, words.categories[is_wrong.argmax()]))
    is_text = np.isnan(parsed).all() and not any(map(_LIKE_A_NUMBER.fullmatch, words.categories))
    return np.append(parsed, np.nan)[words.codes], words if is_text else None


def no_number(cell: str) -> str:
    """The end of the message for a cell that should be a number."""
    if re.fullmatch(r"[-+]?\d*,\d+", cell):
        return (
            f"which is no number; if that is a decimal comma, say so with {option('decimal', ',')}"
        )
    if _LIKE_A_NUMBER.fullmatch(cell):
        return "which is no plain number; write it as in -1234.5, with no units or separators"
    return f"which is no number; if it marks a missing value, say so with {option('missing', cell)}"
