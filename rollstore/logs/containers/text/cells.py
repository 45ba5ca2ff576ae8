"""The values that a table's cells spell: numbers, flags, arrays, dicts or text."""

import ast
import json
import re
from contextlib import suppress
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.episode import Bools, Values
from rollstore.errors import SourceError
from rollstore.logs.containers.text.gaps import without_gaps
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Tree

_BLANK = r"|na|n/a|#n/a|<na>|null|none"
_FLAG = r"true|false|yes|no"
_WHOLE = r"[+-]?\d+"
_NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)"
_WITH_COMMA = r"[+-]?\d*,\d+(e[+-]?\d+)?"
_GROUPED = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # A thousand or so in one country, and one in another.
_ARRAY = r"(\w+\.)?(array|tensor|float\d+|u?int\d+|bool_?)\(.*\)|\[.*\]|\(.*\)"
_BARE_ARRAY = rf"{_NUMBER}((\s*[,;|]\s*|\s+){_NUMBER})+"
_THOUSANDS = r"[+-]?\d{1,3}([, ]\d{3})+([.,]\d+)?"
_VALUE = re.compile(
    "|".join([_BLANK, _FLAG, _NUMBER, _WITH_COMMA, r"\[.*\]", r"\{.*\}"]), re.I | re.S
)
# What `repr` puts around values: `array([1, 2], dtype=int8)`, `np.float32(0.5)`, `np.True_`.
_CALL = re.compile(r"[a-z_][\w.]*\(([^()]*)\)")
_NOISE = re.compile(r",\s*(dtype|device|requires_grad)=[^,()]+|np\.(?=True|False)|(?<=e)_")
_TOKEN = re.compile(r"[^\s,\[\]()]+")
_GAP = re.compile(r"(?<=[0\]])\s+(?=[0\[])")
_BRACKETS = str.maketrans("()", "[]")


class TextColumn(NamedTuple):
    name: str
    cells: pa.Array
    lines: list[int]

    def refusal(self, where: Bools, problem: str) -> SourceError:
        row = int(where.argmax())
        return SourceError(
            f"Line {self.lines[row]} of the CSV table has {self.cells[row].as_py()!r:.60} in the "
            f"column '{self.name}', {problem}"
        )


def is_value(cell: str) -> bool:
    """Whether a cell is anything but a word, which could name a column."""
    return bool(_VALUE.fullmatch(cell))


def typed_columns(columns: list[TextColumn], delimiter: str, allowance: Allowance) -> list[Tree]:
    """Each column's values. A blank among numbers, flags or arrays is NaN."""
    return [_typed(each, allowance) for each in _with_decimal_points(columns, delimiter, allowance)]


def as_numbers(text: str) -> Tree:
    """The number or the nested list that some text spells, or else the text."""
    bare = _bare(text)
    with suppress(ValueError, OverflowError):
        numbers = [int(t) if re.fullmatch(_WHOLE, t) else float(t) for t in _TOKEN.findall(bare)]
        if (shape := _shape(_TOKEN.sub("0", bare))) is not None:
            return np.reshape(numbers, shape).tolist()
    return text


def _are(cells: pa.Array, pattern: str) -> Bools:
    found = pc.match_substring_regex(cells, f"(?is)^({pattern})$")
    return np.asarray(found.to_numpy(zero_copy_only=False))


def _with_decimal_points(
    columns: list[TextColumn], delimiter: str, allowance: Allowance
) -> list[TextColumn]:
    """The columns without decimal commas. One number that can be read only so speaks for all."""
    some = (i for i, c in enumerate(columns) if pc.any(pc.match_substring(c.cells, ",")).as_py())
    commas = {i: at for i in some if (at := _are(columns[i].cells, _WITH_COMMA)).any()}
    numeric = "|".join([_BLANK, _NUMBER, _WITH_COMMA])
    commas = {i: at for i, at in commas.items() if _are(columns[i].cells, numeric).mean() > 0.5}
    if not commas:
        return columns
    is_proven = any((at & ~_are(columns[i].cells, _GROUPED)).any() for i, at in commas.items())
    for column in columns:
        doubtful = _are(column.cells, _GROUPED)
        if is_proven:
            doubtful &= ~_are(column.cells, _WITH_COMMA)
        if doubtful.any():
            raise column.refusal(
                doubtful,
                "whose mark could stand for decimals or for thousands. Write numbers like 1234.5.",
            )
    if delimiter == ",":
        allowance.warn(
            f"Quoted cells such as \"1,5\" in the column '{columns[min(commas)].name}' were read "
            "as numbers with a decimal comma. If they are pairs, put brackets around them."
        )
    return [
        c._replace(cells=pc.if_else(commas[i], pc.replace_substring(c.cells, ",", "."), c.cells))
        if i in commas
        else c
        for i, c in enumerate(columns)
    ]


def _typed(column: TextColumn, allowance: Allowance) -> Tree:
    cells = column.cells
    if (values := _numbers(cells)) is not None:
        # Like a Python list, a table does not say whether its whole numbers are floats.
        return values.tolist() if values.dtype.kind == "i" else values
    blank = _are(cells, _BLANK)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        if (blank | _are(cells, r"\{.*\}")).all():
            return [{} if b else _dict(c) for b, c in zip(blank, cells.to_pylist(), strict=True)]
    if (blank | _are(cells, _BARE_ARRAY)).all() and not (blank | _are(cells, _THOUSANDS)).all():
        listed = pc.replace_substring_regex(cells, r"\s*[,;|]\s*|\s+", ",")
        cells = pc.if_else(blank, cells, pc.replace_substring_regex(listed, "^(.+)$", r"[\1]"))
    # Gymnasium's `reset` gives an observation and an empty dict, and many loops log the pair.
    cells = pc.replace_substring_regex(cells, r"(?s)^\((.*), \{\}\)$", r"\1")
    if (values := _numbers(cells)) is not None:
        return values
    column = column._replace(cells=cells)
    is_bracketed = (blank | _are(cells, _ARRAY)).all()
    if is_bracketed and (arrays := _arrays(column, blank, allowance)) is not None:
        return arrays
    numbers = _are(cells, f"{_NUMBER}|{_FLAG}")
    if numbers.mean() > 0.5 and not (numbers | blank).all():
        raise column.refusal(
            ~(numbers | blank),
            "which otherwise holds numbers. Write a number like 1234.5 there, leave the cell "
            "blank, or delete the line.",
        )
    return np.array(cells.to_pylist(), object)


def _numbers(cells: pa.Array) -> Values | None:
    """The cells as flags, integers or floats. None if any is text, or no integer can hold it."""
    with suppress(pa.ArrowInvalid):  # Most columns are plain floats, and patterns are slow.
        floats = np.asarray(cells.cast(pa.float64()))
        if np.isfinite(floats).all() and (floats % 1).any():
            return floats
    if _are(cells, _WHOLE).all():
        try:
            return np.asarray(pc.utf8_ltrim(cells, "+").cast(pa.int64()))
        except pa.ArrowInvalid:
            return None
    if not _are(cells, f"{_NUMBER}|{_FLAG}|{_BLANK}").all():
        return None
    flags, true = _are(cells, _FLAG), _are(cells, "true|yes")
    if flags.all():
        return true
    others = pc.if_else(flags | _are(cells, _BLANK), pa.scalar("nan", cells.type), cells)
    return np.where(flags, true, np.asarray(others.cast(pa.float64())))


def _dict(cell: str) -> Tree:
    try:
        return json.loads(cell)
    except ValueError:
        return json.loads(json.dumps(ast.literal_eval(cell)))  # As Python prints one.


def _arrays(column: TextColumn, blank: Bools, allowance: Allowance) -> Tree | None:
    """One array, or a list of them if their shapes differ. None if the cells hold other things."""
    texts = [_bare(cell) for cell in column.cells.filter(~blank).to_pylist()]
    shapes = [_shape(_TOKEN.sub("0", text)) for text in texts]
    tokens = [token for text in texts for token in _TOKEN.findall(text)]
    if "..." in tokens:
        raise column.refusal(
            _are(column.cells, r".*\.\.\..*"),
            "where values were left out in printing. Write the log again with `array.tolist()`.",
        )
    values = _numbers(pa.array(tokens, pa.large_string()))
    known = [shape for shape in shapes if shape is not None]
    if values is None or len(known) < len(shapes):
        return None
    if len(set(known)) == 1 and not blank.any():
        return values.reshape(len(known), *known[0])
    pieces = np.split(values, np.cumsum([prod(shape) for shape in known])[:-1])
    arrays = (piece.reshape(shape) for piece, shape in zip(pieces, known, strict=True))
    return without_gaps([None if gap else next(arrays) for gap in blank], allowance)


def _bare(cell: str) -> str:
    return _CALL.sub(r"\1", _NOISE.sub("", cell)).translate(_BRACKETS)


@lru_cache(maxsize=64)
def _shape(zeros: str) -> tuple[int, ...] | None:
    """The shape of an array that is written with 0 for each value. NumPy prints no commas."""
    listed = zeros.replace(",]", "]") if "," in zeros else _GAP.sub(",", zeros)
    try:
        return tuple(np.shape(json.loads(listed)))
    except (ValueError, RecursionError):
        return None
