"""Reading labels from a CSV or a JSON file. What could be read in two ways is refused."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from rollstore.errors import SourceError, UsageError, listing
from rollstore.logs.containers.text.decoding import decode
from rollstore.logs.containers.text.tables import delimiter_of, rows_of
from rollstore.storage.catalog.tables import META

Row = dict[str, Any]

# No zero leads in these, because "007" is a code whose zeros would be lost.
_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,18})")
_FLOAT = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*|(?=e))|\.[0-9]+)(e[+-]?[0-9]+)?", re.I)
# As a spreadsheet shows numbers: 1,234 has two readings, and so has 50%.
_FORMATTED = re.compile(r"[+-]?[$€£]?[0-9.]+(,[0-9.,]+|(,[0-9]+)? ?[%€])|[+-]?[$€£][0-9.]+")
_BOOLEANS = {"true": True, "false": False}
_UNNAMED = re.compile(r"(Unnamed: [0-9]+)?")  # How pandas writes its index, and reads it back.
_IF_TEXT = "If they are text, give them as strings in a JSON file."
_JSON_FORM = (
    'Write a list such as [{"id": 3, "success": true}], as pandas does with orient="records".'
)


def read_label_file(path: Path, text_columns: Collection[str]) -> dict[int, Row]:
    """The labels by episode id, without blank cells and nulls.

    `text_columns` are the store's `meta.*` columns that hold text, which a CSV's cells stay too.
    """
    try:
        if path.suffix.lower() == ".csv":
            return _by_id(_csv_rows(path, text_columns))
        if path.suffix.lower() == ".json":
            return _by_id(_json_rows(path))
        raise UsageError("Its name must end in .csv or .json. Save it as one of those.")
    except OSError as error:
        problem = f"{error.strerror}. Check the path."
    except UnicodeDecodeError:
        problem = "It is not UTF-8. Save it as that."
    except (ValueError, RecursionError) as error:
        problem = f"It is not valid JSON: {error}. {_JSON_FORM}"
    except (SourceError, UsageError) as error:
        problem = str(error)
    raise UsageError(f"No labels were taken from {path}. {problem}")


def _by_id(rows: Iterable[Row]) -> dict[int, Row]:
    labels: dict[int, Row] = {}
    for row in rows:
        given = row.get("id")
        episode: Any = _parsed(given) if isinstance(given, str) else given
        if type(episode) not in (int, float) or episode % 1:
            raise UsageError(
                f"The row {row!r:.120} needs an 'id' that is a plain whole number, such as 7. "
                "Take ids from `store.episodes`."
            )
        if episode in labels:
            raise UsageError(f"It has the id {given} twice. Give each episode one row.")
        labels[int(episode)] = {key: value for key, value in row.items() if key != "id"}
    if not any(labels.values()):
        raise UsageError("It has no values. Give each label a column beside 'id'.")
    return labels


def _json_rows(path: Path) -> list[Row]:
    def without_nulls(pairs: list[tuple[str, Any]]) -> Row:
        _refuse_repeats(key for key, _ in pairs)
        return {key: value for key, value in pairs if value is not None}

    rows = json.loads(path.read_bytes(), object_pairs_hook=without_nulls)
    if isinstance(rows, dict) and all(
        key.isdecimal() and isinstance(row, dict) and "id" not in row for key, row in rows.items()
    ):
        return [{"id": key, **row} for key, row in rows.items()]
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise UsageError(f"It does not hold an object for each episode. {_JSON_FORM}")
    return rows


def _csv_rows(path: Path, text_columns: Collection[str]) -> list[Row]:
    text = decode(path.read_bytes())
    numbered = rows_of(text, delimiter_of(text.lstrip().partition("\n")[0]))
    lines = {line: [cell.strip() for cell in cells] for line, cells in numbered}
    header = lines.pop(min(lines)) if lines else []
    if "id" not in header:
        raise UsageError(
            f"Its first row must name the columns, and one must be 'id'. It names "
            f"{listing(header)}."
        )
    _refuse_repeats(filter(None, header))
    for line, cells in lines.items():
        if len(cells) != len(header):
            raise UsageError(
                f"The header has {len(header)} cells, and line {line} has {len(cells)}. Give it "
                "one for each column, with quotes around any that holds a comma."
            )

    rows: dict[int, Row] = {line: {} for line in lines}
    for position, name in enumerate(header):
        column = {line: cells[position] for line, cells in lines.items() if cells[position]}
        if column and _UNNAMED.fullmatch(name):
            raise UsageError(
                f"Column {position + 1} has values and no name. Name it or delete it. pandas "
                "leaves it out with index=False."
            )
        stays_text = name == "id" or META + name.removeprefix(META) in text_columns
        for line, value in (column if stays_text else _typed(name, column)).items():
            rows[line][name] = value
    return list(rows.values())


def _typed(name: str, cells: dict[int, str]) -> dict[int, Any]:
    """A column's values by line: all booleans, all numbers or all text."""
    if cells and all(map(_FORMATTED.fullmatch, cells.values())):
        raise UsageError(
            f"The column '{name}' has formatted numbers, such as {cells[min(cells)]!r:.40}. Write "
            f"them like 1234.5. {_IF_TEXT}"
        )
    values = {line: _parsed(cell) for line, cell in cells.items()}
    line_of_type = {float if type(v) is int else type(v): line for line, v in values.items()}
    if len(line_of_type) <= 1:
        return values
    if all(cell.isdecimal() for cell in cells.values()):  # Codes, such as 007 beside 120.
        return cells
    found = " and ".join(f"{cells[line]!r:.40} in line {line}" for line in line_of_type.values())
    raise UsageError(
        f"The column '{name}' mixes types: it has {found}. Write them alike, and leave a cell "
        f"blank if there is no value. {_IF_TEXT}"
    )


def _parsed(cell: str) -> Any:
    if _INTEGER.fullmatch(cell):
        return int(cell)
    return float(cell) if _FLOAT.fullmatch(cell) else _BOOLEANS.get(cell.lower(), cell)


def _refuse_repeats(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"It has {listing(repeated)} twice. Keep one.")
