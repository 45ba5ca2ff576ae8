"""A list of episodes: one dict or object for each, or a list of steps for each."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollstore.episode import CORE_ROLES
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Array, Joined, window
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import EMPTY, LogValue, by_key, unbox, wanted_columns
from rollstore.logs.layouts.helpers.meta import as_python, fits_catalog
from rollstore.logs.layouts.helpers.padding import drop_episode_padding
from rollstore.logs.layouts.helpers.roles import Roles, names_steps, roles_of
from rollstore.logs.layouts.helpers.tape import Tape, first_array, require_numbers
from rollstore.logs.layouts.helpers.vocabulary import END_FLAGS, SIGNALS
from rollstore.logs.limits import over_limit
from rollstore.logs.tree import Opaque, Tree
from rollstore.recipe import Recipe

NODE = (list, tuple)


@dataclass
class _Piece:
    columns: dict[str, LogValue]
    origin: int
    rows: int
    steps: dict[str, Array] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)


def recognises(node: Tree, recipe: Recipe) -> str | None:
    for element in (_unwrap(each, recipe) for each in node):
        first = unbox(element[0]) if isinstance(element, list | tuple) and element else element
        if isinstance(first, dict) and names_steps(first, recipe):
            return f"each element has {'arrays' if first is element else 'a list'} of steps"
    return None


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    elements = [_unwrap(element, recipe) for element in node]
    elements = [by_key(e) if isinstance(e, list | tuple) else e for e in elements]
    elements = [element if isinstance(element, dict) else {} for element in elements]
    episodes = [wanted_columns(element, recipe, findings) for element in elements]
    examples: dict[str, LogValue] = {}
    for columns in reversed(episodes):
        examples |= columns
    if len(examples) > recipe.limits.fields:
        raise over_limit("fields", f"Its episodes have {len(examples):,} different keys")
    roles = roles_of(examples, recipe)
    require_numbers(episodes, roles)
    roles.note(findings)
    if recipe.read.layout == "auto" and recipe.read.multi_agent is None:
        _refuse_second_axis(examples, roles)
    _unify_python_numbers(elements, episodes)

    pieces, origin = [], findings.rows["read"]
    leads = roles.keys_of("action", "reward", "observation")
    leads = [key for key in leads if any(_rows(e.get(key)) for e in episodes)]
    for columns in episodes:
        rows = next((n for key in leads if (n := _rows(columns.get(key))) is not None), 0)
        if real := drop_episode_padding(columns, rows, roles, findings):
            pieces.append(_Piece(columns, origin, real))
        else:
            findings.reject_empty(origin)
        origin += rows
    findings.rows["read"] = origin

    # Roles go first, so that an episode with a wrong length has no say in what the others are.
    keys = dict.fromkeys([*roles.role, *(key for piece in pieces for key in piece.columns)])
    for key in keys:
        pieces = _place(key, pieces, roles, findings)
    alike = defaultdict(list)
    for piece in pieces:
        kinds = ((k, a.dtype, a.shape[1:], len(a) - piece.rows) for k, a in piece.steps.items())
        alike[tuple(kinds)].append(piece)
    return [_join(group, roles) for group in alike.values()]


def _unwrap(element: Tree, recipe: Recipe) -> Tree:
    """RLDS keeps an episode's steps under `steps`, beside its own values."""
    element = unbox(element)
    if not isinstance(element, dict) or "steps" not in element or names_steps(element, recipe):
        return element
    steps = unbox(element["steps"])
    steps = by_key(steps) if isinstance(steps, list | tuple) else steps
    others = {key: value for key, value in element.items() if key != "steps"}
    return others | steps if isinstance(steps, dict) else element


def _rows(column: LogValue | None) -> int | None:
    return len(column) if isinstance(column, ARRAYS) else None


def _refuse_second_axis(columns: dict[str, LogValue], roles: Roles) -> None:
    observation, reward = (first_array(columns, roles, role) for role in ("observation", "reward"))
    if observation is None or reward is None or "fakes" in roles.key or observation.ndim < 3:
        return
    if reward.shape[1:2] == observation.shape[1:2] != (1,):
        raise SourceError(
            f"Its rewards have the shape {reward.shape}, whose second axis could count agents or "
            "environments. For agents, set read.multi_agent = true in a recipe. For environments, "
            'join the rollouts along their first axis and set read.layout = "vector".'
        )


def _unify_python_numbers(elements: list[Tree], episodes: list[dict[str, LogValue]]) -> None:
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


def _describe(column: LogValue) -> str:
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
