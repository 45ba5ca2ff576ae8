"""A list of episodes: one dict or object for each, or a dict with one list entry for each."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollstore.episode import CORE_ROLES
from rollstore.errors import SourceError
from rollstore.recipe import Recipe
from rollstore.tasks.arrays import ARRAYS, Array, Joined, window
from rollstore.tasks.containers.tree import Opaque, Tree
from rollstore.tasks.findings import Findings
from rollstore.tasks.layouts.columns import EMPTY, Column, flatten, unbox
from rollstore.tasks.layouts.locate import holds_steps
from rollstore.tasks.layouts.lookalikes import refuse_list_lookalikes
from rollstore.tasks.layouts.meta import as_python, fits_catalog
from rollstore.tasks.layouts.roles import END_FLAGS, SIGNALS, Roles, roles_of
from rollstore.tasks.layouts.tape import Tape, require_numbers


@dataclass
class _Piece:
    columns: dict[str, Column]
    origin: int
    rows: int
    steps: dict[str, Array] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)


def recognises(node: Tree, recipe: Recipe) -> bool:
    by_key = isinstance(node, dict) and recipe.read.layout == "episodes"
    return (by_key or isinstance(node, list | tuple)) and holds_steps(node, recipe)


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    elements = _split_by_key(node, recipe, findings) if isinstance(node, dict) else node
    elements = [unbox(element) for element in elements]
    episodes = [flatten(e) if isinstance(e, dict) else {} for e in elements]
    roles = roles_of(tuple(dict.fromkeys(key for e in episodes for key in e)), recipe)
    refuse_list_lookalikes([e for e in episodes if e], roles, recipe)
    require_numbers(episodes, roles)
    _unify_python_numbers(elements, episodes)

    pieces, origin = [], 0
    leads = roles.keys_of("action", "reward", "observation")
    leads = [key for key in leads if any(_rows(e.get(key)) for e in episodes)]
    for columns in episodes:
        rows = next((n for key in leads if (n := _rows(columns.get(key))) is not None), 0)
        if rows:
            pieces.append(_Piece(columns, origin, rows))
        else:
            findings.reject(origin, 0, "steps", None, "at least one step", "none")
        origin += rows
    findings.rows["read"] += origin

    # Roles go first, so that an episode with a wrong length has no say in what the others are.
    keys = dict.fromkeys([*roles.role, *(key for piece in pieces for key in piece.columns)])
    for key in keys:
        pieces = _place(key, pieces, roles, findings)
    alike = defaultdict(list)
    for piece in pieces:
        kinds = ((k, a.dtype, a.shape[1:], len(a) - piece.rows) for k, a in piece.steps.items())
        alike[tuple(kinds)].append(piece)
    return [_join(group, roles) for group in alike.values()]


def _rows(column: Column | None) -> int | None:
    return len(column) if isinstance(column, ARRAYS) else None


def _has_rows(value: Tree) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, ARRAYS) and value.ndim > 0)


def _split_by_key(node: dict[Any, Tree], recipe: Recipe, findings: Findings) -> list[Tree]:
    def leaves(group: dict[Any, Tree], prefix: str) -> dict[str, Tree]:
        found = {}
        for name, value in zip(group, map(unbox, group.values()), strict=True):
            key = f"{prefix}{name}".replace("/", ".")
            found.update(leaves(value, key + ".") if isinstance(value, dict) else {key: value})
        return found

    values = leaves(node, "")
    sized = {k: v for k, v in values.items() if _has_rows(v)}
    leads = roles_of(tuple(sized), recipe).keys_of("action", "observation")
    if not leads:
        raise SourceError("It has no entry for each episode. Remove read.layout from the recipe.")
    count = len(sized[leads[0]])
    for key in [key for key, value in sized.items() if len(value) != count]:
        findings.left_out(key, "it does not have an entry for each episode")
        del values[key]
    return [
        {k: v[i : i + 1][0] if k in sized else v for k, v in values.items()} for i in range(count)
    ]


def _unify_python_numbers(elements: list[Tree], episodes: list[dict[str, Column]]) -> None:
    """Python lists have no dtype: rewards that happen to be all ints are floats like the rest."""
    listed = defaultdict(list)
    for element, columns in zip(elements, episodes, strict=True):
        for key, column in columns.items():
            if isinstance(element.get(key), list | tuple) and isinstance(column, np.ndarray):
                listed[key].append((columns, column))
    for key, found in listed.items():
        dtypes = {column.dtype for _, column in found if len(column)}
        if len(dtypes) > 1 and np.dtype(object) not in dtypes:
            for columns, column in found:
                columns[key] = column.astype(np.result_type(*dtypes))


def _place(key: str, pieces: list[_Piece], roles: Roles, findings: Findings) -> list[_Piece]:
    """Decide over all episodes whether a key is per step. Returns those that it does not spoil."""
    role = roles.role.get(key)
    having = [piece for piece in pieces if key in piece.columns]
    if not _is_per_step(key, role, having):
        for piece in having:
            _place_per_episode(key, role, piece, findings)
        return pieces
    extra = (0,) if role == "reward" or role in SIGNALS else (0, 1)
    sound = []
    for piece in pieces:
        column = piece.columns.get(key)
        if isinstance(column, ARRAYS) and len(column) - piece.rows in extra:
            piece.steps[key] = column
        elif column is not None and role not in (*CORE_ROLES, *SIGNALS) and not _rows(column):
            findings.left_out(key, "in some episodes it is empty or is no array")
        elif column is not None:
            expected = " or ".join(str(piece.rows + n) for n in extra) + " rows"
            findings.reject(piece.origin, piece.rows, "rows", key, expected, _describe(column))
            continue
        sound.append(piece)
    return sound


def _is_per_step(key: str, role: str | None, pieces: list[_Piece]) -> bool:
    counts = [(n, piece.rows) for piece in pieces if (n := _rows(piece.columns[key]))]
    if not counts or role in CORE_ROLES:
        return bool(counts)
    fitting = sum(n - rows in (0, 1) for n, rows in counts)
    # An initial state has one size whatever the episode's length, even if that is its size once.
    fixed_size = len({n for n, _ in counts}) == 1 and fitting < len(counts)
    if role in SIGNALS:
        return not (fixed_size and counts[0][0] == 1)
    return not fixed_size and 2 * fitting >= len(counts)


def _place_per_episode(key: str, role: str | None, piece: _Piece, findings: Findings) -> None:
    column = piece.columns[key]
    if _rows(column) == 0:
        findings.left_out(key, f"it holds {EMPTY.what}")
    elif role in END_FLAGS and not isinstance(column, Opaque | str):
        flag = np.asarray(as_python(column)).reshape(-1)
        piece.steps[key] = np.append(np.full(piece.rows - 1, role == "not_done"), flag[0] != 0)
    elif fits_catalog(key, column, findings):
        piece.meta[key] = as_python(column)


def _describe(column: Column) -> str:
    if isinstance(column, ARRAYS):
        return f"{len(column)} rows"
    return column.what if isinstance(column, Opaque) else "a single value"


def _join(pieces: list[_Piece], roles: Roles) -> Tape:
    steps: dict[str, Array] = {}
    later: dict[str, Array] = {}
    for key, array in pieces[0].steps.items():
        steps[key] = Joined([window(piece.steps[key], 0, piece.rows) for piece in pieces])
        if len(array) > pieces[0].rows:
            later[key] = Joined([window(piece.steps[key], 1, piece.rows + 1) for piece in pieces])
    ends = np.cumsum([piece.rows for piece in pieces])
    meta_keys = dict.fromkeys(key for piece in pieces for key in piece.meta)
    return Tape(
        rows=int(ends[-1]),
        roles=roles,
        steps=steps,
        later=later,
        ends=ends,
        origins=np.array([piece.origin for piece in pieces]),
        per_piece={key: [piece.meta.get(key) for piece in pieces] for key in meta_keys},
    )
