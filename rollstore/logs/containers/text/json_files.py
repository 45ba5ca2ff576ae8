"""JSON: one document, or several in a row, as in JSON lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rollstore.errors import SourceError
from rollstore.garbage_collector import collector_paused
from rollstore.logs.containers.text import rllib
from rollstore.logs.containers.text.cells import as_numbers
from rollstore.logs.containers.text.decoding import opening, read_text
from rollstore.logs.containers.text.gaps import without_gaps
from rollstore.logs.limits import Allowance, over_limit
from rollstore.logs.tree import Tree

_OPENING = re.compile(r"""((//|```).*\n)*(\{\s*(["'}]|$)|\[\s*([\[\]{"\d-]|$))""")
# `default=str` writes NumPy's numbers and arrays as strings. Under other keys, "007" stays text.
_NUMERIC_KEY = re.compile(r"(next_?|new_?)?(obs|observation|state|action|reward)s?", re.I)
_QUOTED = re.compile(rf'"{_NUMERIC_KEY.pattern}"\s*:[\s\[]*"', re.I)
_SPACE = re.compile(r"[\s\ufeff]*")


def recognises(path: Path, head: bytes) -> bool:
    return bool(_OPENING.match(opening(path, head)))


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    text = read_text(path, allowance)
    try:
        with collector_paused():
            documents = list(_documents(text))
            if documents and all(map(rllib.is_batch, documents)):
                tree = rllib.join_batches(documents, allowance)
            else:
                tree = _from_pandas(documents[0]) if len(documents) == 1 else documents
                tree = list(map(dotted, tree)) if isinstance(tree, list) else tree
                tree = _unquoted(tree, False) if _QUOTED.search(text) else tree
                tree = _filled(tree, allowance) if "null" in text else tree
    except RecursionError:
        raise over_limit("depth", "The JSON is nested too deeply") from None
    del text, documents
    yield tree


def _documents(text: str) -> Iterator[Tree]:
    decoder, at = json.JSONDecoder(object_pairs_hook=_object), 0
    try:
        while (space := _SPACE.match(text, at)) and space.end() < len(text):
            document, at = decoder.raw_decode(text, space.end())
            yield document
    except json.JSONDecodeError as error:
        is_last = not text[error.pos :].strip().count("\n")
        remedy = "If that line is still being written, run again later. Otherwise mend it."
        remedy = remedy if is_last else "Mend that line."
        if text.startswith(("'", "True", "False", "None"), error.pos):
            remedy = "That is how Python prints values. Write them with json.dumps instead."
        raise SourceError(
            f"It is not valid JSON in line {error.lineno}, column {error.colno}: {error.msg}. "
            + remedy
        ) from None
    except ValueError as error:
        raise SourceError(f"The JSON has a number that is too long ({error}). Mend it.") from None


def _object(pairs: list[tuple[str, Tree]]) -> dict[str, Tree]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise SourceError(f"An object in the JSON has the key {key!r:.60} twice. Keep one.")
    return found


def dotted(row: Tree) -> Tree:
    """A row with keys such as `user/angle` spelled as a recipe and the store spell them."""
    if not isinstance(row, dict) or "/" not in "".join(row):
        return row
    return _object([(key.replace("/", "."), value) for key, value in row.items()])


def _from_pandas(document: Tree) -> Tree:
    """The columns, if `DataFrame.to_json` wrote this by columns, as is its default, or split."""
    if not isinstance(document, dict) or not document:
        return document
    if document.keys() - {"index"} == {"columns", "data"}:
        try:
            columns = map(list, zip(*document["data"], strict=True))
            return _object(list(zip(map(str, document["columns"]), columns, strict=True)))
        except (TypeError, ValueError):
            return document
    first, *others = document.values()
    is_indexed = isinstance(first, dict) and all(map(str.isdecimal, first))
    if not is_indexed or any(not isinstance(c, dict) or list(c) != list(first) for c in others):
        return document
    listed = {name: list(column.values()) for name, column in document.items()}
    # Numbered lists alone could as well be episodes or agents.
    has_scalars = any(c and isinstance(c[0], int | float) for c in listed.values())
    return listed if has_scalars else document


def _unquoted(node: Tree, is_numeric: bool) -> Tree:
    if isinstance(node, dict):
        return {k: _unquoted(v, bool(_NUMERIC_KEY.fullmatch(k))) for k, v in node.items()}
    if isinstance(node, list):
        return [_unquoted(each, is_numeric) for each in node]
    return as_numbers(node) if is_numeric and isinstance(node, str) else node


def _filled(node: Tree, allowance: Allowance) -> Tree:
    """The node with NaN for each null among numbers, which is how most writers spell NaN."""
    if isinstance(node, dict):
        return {key: _filled(value, allowance) for key, value in node.items()}
    if not isinstance(node, list):
        return node
    rows = [_filled(row, allowance) for row in node]
    if not all(isinstance(row, dict) for row in rows):
        return without_gaps(rows, allowance)
    for key in {key for row in rows for key, value in row.items() if value is None}:
        having = [row for row in rows if key in row]
        values = without_gaps([row[key] for row in having], allowance)
        for row, value in zip(having, values, strict=True):
            row[key] = value
    return rows
