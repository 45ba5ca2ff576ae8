"""CSV and its like: a header, and then a row for each step."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.errors import SourceError, listing
from rollstore.garbage_collector import collector_paused
from rollstore.logs.containers.text.cells import TextColumn, is_value, typed_columns
from rollstore.logs.containers.text.decoding import opening, read_text
from rollstore.logs.limits import Allowance, over_limit
from rollstore.logs.tree import Table, Tree

Row = tuple[int, list[str]]  # The number of its last line, and its cells.

_DELIMITERS = ",;\t|"
_DELIMITER = re.compile(f"[{_DELIMITERS}]")
# Protocol 0 is text too. Its first line is a few opcodes, or the name of a module.
_OLD_PICKLE = re.compile(rf"\(+[dl]p\d+\r?\n|\(*[ci][\w.]+\n[\w.]+\n|\([^{_DELIMITERS} ]*\n")
_SPACED = re.compile(r"^ *([-+.\deE]+ +)+[-+.\deE]+ *\r?$", re.M)  # As np.savetxt writes a row.
_OPENS_ARRAY = re.compile(r"[\w.]*[\[({]")
_UNNAMED = re.compile(r"(Unnamed: \d+)?")  # How pandas writes its index, and reads it back.
_TOP_ROWS = 50  # The header is among these.
_SAMPLE_CHARACTERS = 1 << 14
_BATCH_CELLS = 1 << 18  # Only this many are Python strings at a time.
_LONGEST_CELL = 2**31 - 1


def recognises(path: Path, head: bytes) -> bool:
    text = opening(path, head)
    return bool(_DELIMITER.search(text) or _SPACED.search(text)) and not _OLD_PICKLE.match(text)


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    text = read_text(path, allowance).removeprefix("# ")  # As np.savetxt writes a header.
    delimiter = delimiter_of(text)
    rows = rows_of(text, delimiter)
    if re.search(r"[\[({]", text):
        rows = ((line, _with_whole_arrays(cells, delimiter)) for line, cells in rows)
    names, rows = _split_header(rows, allowance)
    del text
    if len(names) > allowance.limits.fields:
        raise over_limit("fields", f"The CSV table has {len(names):,} columns")
    with collector_paused():
        columns = _columns(names, rows)
    values = typed_columns(columns, delimiter, allowance)
    if any(names):
        yield _by_name(names, values)
    elif all(np.isscalar(column[0]) and not isinstance(column[0], str) for column in values):
        yield np.column_stack(values)
    else:
        raise SourceError("The CSV table has no header. Name its columns in a first row.")


def delimiter_of(text: str) -> str:
    sample = text[:_SAMPLE_CHARACTERS]
    if _SPACED.search(sample) and not _DELIMITER.search(sample):
        return " "
    dialect = clevercsv.Detector().detect(
        sample, delimiters=list(_DELIMITERS), method="consistency"
    )
    return (dialect and dialect.delimiter) or ","


def rows_of(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not blank."""
    csv.field_size_limit(_LONGEST_CELL)
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    del text  # Only the bytes stay in memory. A StringIO would take four for each character.
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    except csv.Error as error:
        raise SourceError(
            f"It is not valid CSV in line {reader.line_num}: {error}. Check its quotes."
        ) from None


def _with_whole_arrays(cells: list[str], delimiter: str) -> list[str]:
    """The cells, with each array in one. An f-string puts no quotes around `[1, 2]`."""
    whole: list[list[str]] = []
    depth = 0
    for cell in cells:
        if not depth:
            whole.append([])
        whole[-1].append(cell)
        if depth or _OPENS_ARRAY.match(cell):
            depth += sum(map(cell.count, "[({")) - sum(map(cell.count, "])}"))
    return cells if depth else list(map(delimiter.join, whole))


def _split_header(rows: Iterator[Row], allowance: Allowance) -> tuple[list[str], Iterator[Row]]:
    """The names and the rows below them. The header is the first row with the most words."""
    top = list(islice(rows, _TOP_ROWS))
    filled = [[cell for cell in map(str.strip, cells) if cell] for _, cells in top]
    words = [sum(not is_value(cell) for cell in cells) for cells in filled]
    if not top:
        return [], rows
    is_numbered = filled[0] == list(map(str, range(len(filled[0]))))  # As pandas names columns.
    # Rows of values may each have some text too, such as the name of a picture.
    are_alike = len(set(words)) == 1 and words[0] < len(filled[0]) and len(top) > 1
    if (are_alike or not any(words)) and not is_numbered:
        return [""] * len(top[0][1]), chain(top, rows)
    at = words.index(max(words))
    line, cells = top[at]
    if any(len(above) >= len(filled[at]) for above in filled[:at]):
        raise SourceError(
            f"Line {line} of the CSV table looks like its header, and has full rows above it. "
            "Name the columns in the first row, and delete any rows that are not steps."
        )
    names = [cell.strip() for cell in cells]
    names[0] = names[0].removeprefix("#").strip()
    below = chain(top[at + 1 :], rows)
    return names, below if is_numbered else _without_header(below, cells, allowance)


def _without_header(rows: Iterator[Row], header: list[str], allowance: Allowance) -> Iterator[Row]:
    """A table that is appended to often gets its header each time."""
    for row in rows:
        if row[1] == header:
            allowance.warn("Its header is repeated. Those lines were left out, and end no episode.")
        else:
            yield row


def _columns(names: list[str], rows: Iterator[Row]) -> list[TextColumn]:
    width = len(names)
    needed = max((i + 1 for i, name in enumerate(names) if name), default=width)
    lines: list[int] = []
    chunks: list[list[pa.Array]] = [[] for _ in names]
    while batch := list(islice(rows, _BATCH_CELLS // max(width, 1) + 1)):
        for line, cells in batch:
            if len(cells) < needed or any(map(str.strip, cells[width:])):
                raise SourceError(
                    f"The CSV table has {needed} columns, and line {line} has {len(cells)}. Give "
                    "that line a cell for each, with quotes around any that holds the separator, "
                    "or delete it."
                )
            cells += [""] * (width - len(cells))
            lines.append(line)
        flat = list(chain.from_iterable(cells[:width] for _, cells in batch))
        trimmed = pc.utf8_trim_whitespace(pa.array(flat, pa.large_string()))
        for i, own in enumerate(chunks):
            own.append(trimmed.take(np.arange(i, len(flat), width)))
    if not lines:
        raise SourceError("The CSV table has no rows below its header. Check what wrote it.")
    return [
        TextColumn(name or f"number {i + 1}", pa.concat_arrays(chunks.pop(0)), lines)
        for i, name in enumerate(names)
    ]


def _by_name(names: list[str], values: list[Tree]) -> dict[str, Tree]:
    """The columns, but for those without a name that are blank or only count the rows."""
    columns = []
    for i, (name, column) in enumerate(zip(names, values, strict=True)):
        if not _UNNAMED.fullmatch(name):
            columns.append((name, column))
        elif not _says_nothing(column):
            columns.append((f"column_{i + 1}_unnamed", column))
    if repeated := [name for name, count in Counter(n for n, _ in columns).items() if count > 1]:
        raise SourceError(f"The CSV table has {listing(repeated)} twice. Rename or delete one.")
    return Table(columns)


def _says_nothing(column: Tree) -> bool:
    if isinstance(column, np.ndarray):
        return column.dtype.kind == "f" and bool(np.isnan(column).all())
    return type(column[0]) is int and bool((np.diff(column) == 1).all())
