"""A list of episodes: one dict or object for each, or a list of steps for each."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollstore.episode import CORE_ROLES, camera_of, ranges
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Array, Joined, window
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import EMPTY, LogValue, by_key, unbox, wanted_values
from rollstore.logs.layouts.helpers.meta import as_python, fits_catalog
from rollstore.logs.layouts.helpers.planned_actions import without_untaken_actions
from rollstore.logs.layouts.helpers.roles import Roles, names_steps, roles_of
from rollstore.logs.layouts.helpers.streams import UNMATCHED, align
from rollstore.logs.layouts.helpers.tape import Tape, first_array, require_numbers
from rollstore.logs.limits import over_limit
from rollstore.logs.tree import Opaque, RldsEpisodes, Tree
from rollstore.logs.vocabulary import END_FLAGS, SIGNALS
from rollstore.recipe import Recipe

NODE = (list, tuple)


@dataclass
class _Piece:
    """One episode of the list, as its keys are sorted into `steps` and `meta`."""

    log: dict[str, LogValue]
    origin: int  # Its first row in the source.
    rows: int
    steps: dict[str, Array] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    flags: set[str] = field(default_factory=set)  # The `steps` that it gave as one value.


def recognises(node: Tree, recipe: Recipe) -> str | None:
    for each in node:
        element = _unwrap(each, recipe)
        first = unbox(element[0]) if isinstance(element, list | tuple) and element else element
        if isinstance(first, dict) and names_steps(first, recipe):
            return f"each element has {'arrays' if first is element else 'a list'} of steps"
    return None


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    """A tape for each set of episodes that have the same keys, dtypes and shapes."""
    elements = [_unwrap(element, recipe) for element in node]
    elements = [by_key(e) if isinstance(e, list | tuple) else e for e in elements]
    elements = [element if isinstance(element, dict) else {} for element in elements]
    episodes = [wanted_values(element, recipe, findings) for element in elements]
    examples: dict[str, LogValue] = {}
    for log in reversed(episodes):
        examples |= log
    if len(examples) > recipe.limits.fields:
        raise over_limit("fields", f"Its episodes have {len(examples):,} different keys")
    roles = roles_of(examples, recipe)
    require_numbers(episodes, roles)
    roles.note(findings)
    if recipe.read.layout == "auto" and recipe.read.multi_agent is None:
        _refuse_second_axis(examples, roles)
    _unify_python_numbers(elements, episodes)
    episodes = [without_untaken_actions(log, roles, recipe, findings) for log in episodes]
    episodes = [align(log, roles, recipe, findings) for log in episodes]

    pieces = []
    origin = findings.rows["read"]
    leads = roles.keys_of("action", "reward", "observation")
    leads = [key for key in leads if any(_rows(e.get(key)) for e in episodes)]
    for log in episodes:
        counts = (_rows(log.get(key)) for key in leads)
        rows = next((count for count in counts if count is not None), 0)
        if rows:
            pieces.append(_Piece(log, origin=origin, rows=rows))
        else:
            findings.reject_empty(origin)
        origin += rows
    findings.rows["read"] = origin

    # Roles go first, so that an episode with a wrong length has no say in what the others are.
    keys = dict.fromkeys([*roles.role, *(key for piece in pieces for key in piece.log)])
    for key in keys:
        pieces = _place(key, pieces, roles, findings)
    alike = defaultdict(list)
    for piece in pieces:
        kinds = (
            (k, a.dtype, camera_of(a) or a.shape[1:], len(a) - piece.rows)
            for k, a in piece.steps.items()
        )
        alike[tuple(kinds)].append(piece)
    return [_join(group, roles, isinstance(node, RldsEpisodes)) for group in alike.values()]


def _unwrap(element: Tree, recipe: Recipe) -> Tree:
    """An episode with its steps at the top. RLDS nests them under `steps`."""
    element = unbox(element)
    if not isinstance(element, dict) or "steps" not in element or names_steps(element, recipe):
        return element
    steps = unbox(element["steps"])
    steps = by_key(steps) if isinstance(steps, list | tuple) else steps
    others = {key: value for key, value in element.items() if key != "steps"}
    return others | steps if isinstance(steps, dict) else element


def _rows(value: LogValue | None) -> int | None:
    return len(value) if isinstance(value, ARRAYS) else None


def _refuse_second_axis(log: dict[str, LogValue], roles: Roles) -> None:
    """Refuse episodes whose rewards have a second axis that could count agents or environments."""
    observation = first_array(log, roles, "observation")
    reward = first_array(log, roles, "reward")
    if observation is None or reward is None or "fakes" in roles.key or observation.ndim < 3:
        return
    if reward.shape[1:2] == observation.shape[1:2] != (1,):
        raise SourceError(
            f"Its rewards have the shape {reward.shape}, whose second axis could count agents or "
            "environments. For agents, set read.multi_agent = true in a recipe. For environments, "
            'join the rollouts along their first axis and set read.layout = "vector".'
        )


def _unify_python_numbers(elements: list[Tree], episodes: list[dict[str, LogValue]]) -> None:
    """Give each key that was a Python list one dtype in all episodes.

    Lists have no dtype: one episode's rewards that happen to be ints are floats like the rest.
    """
    listed = defaultdict(list)
    for element, log in zip(elements, episodes, strict=True):
        for key, value in log.items():
            if isinstance(element.get(key), list | tuple) and isinstance(value, np.ndarray):
                listed[key].append((log, value))
    for key, found in listed.items():
        dtypes = {value.dtype for _, value in found if len(value)}
        if len(dtypes) > 1 and np.dtype(object) not in dtypes:
            for log, value in found:
                log[key] = value.astype(np.result_type(*dtypes))


def _place(key: str, pieces: list[_Piece], roles: Roles, findings: Findings) -> list[_Piece]:
    """Put a key in each piece's `steps` or `meta`, and give the pieces that stay sound.

    Whether the key is per step is decided over all the episodes together.
    """
    role = roles.role.get(key)
    having = [piece for piece in pieces if key in piece.log]
    if not _is_per_step(key, role, having):
        for piece in having:
            _place_per_episode(key, role, piece, findings)
        return pieces
    extra = (0,) if role == "reward" or role in SIGNALS else (0, 1)
    sound = []
    for piece in pieces:
        value = piece.log.get(key)
        if isinstance(value, ARRAYS) and len(value) - piece.rows in extra:
            piece.steps[key] = value
        elif value is not None and role not in (*CORE_ROLES, *SIGNALS) and not _rows(value):
            findings.left_out(key, "in some episodes it is empty or is no array")
        elif value is not None:
            expected = " or ".join(str(piece.rows + n) for n in extra) + " rows"
            found = _describe(value)
            findings.reject(piece.origin, piece.rows, "rows", key, expected=expected, found=found)
            continue
        sound.append(piece)
    return sound


def _is_per_step(key: str, role: str | None, pieces: list[_Piece]) -> bool:
    counts = [(n, piece.rows) for piece in pieces if (n := _rows(piece.log[key]))]
    if not counts or role in CORE_ROLES or key.startswith(UNMATCHED):
        return bool(counts)
    fitting = sum(n - rows in (0, 1) for n, rows in counts)
    # An initial state has one size whatever the episode's length, even if that is its size once.
    sizes = {n for n, _ in counts}
    fixed_size = len(sizes) == 1 and fitting < len(counts)
    if role in SIGNALS:
        return not (fixed_size and sizes == {1})
    misfitting = len(counts) - fitting
    return not fixed_size and fitting >= misfitting


def _place_per_episode(key: str, role: str | None, piece: _Piece, findings: Findings) -> None:
    value = piece.log[key]
    if _rows(value) == 0:
        findings.left_out(key, f"it holds {EMPTY.what}")
    elif role in END_FLAGS and not isinstance(value, Opaque | str):
        flag = np.asarray(as_python(value)).reshape(-1)
        goes_on = role == "not_done"  # What the flag holds before the episode's last row.
        piece.steps[key] = np.append(np.full(piece.rows - 1, goes_on), flag[0] != 0)
        piece.flags.add(key)
    elif fits_catalog(key, value, findings):
        piece.meta[key] = as_python(value)


def _describe(value: LogValue) -> str:
    if isinstance(value, ARRAYS):
        return f"{len(value)} rows"
    return value.what if isinstance(value, Opaque) else "a single value"


def _join(pieces: list[_Piece], roles: Roles, whole_pieces: bool) -> Tape:
    steps: dict[str, Array] = {}
    later: dict[str, Array] = {}
    for key, array in pieces[0].steps.items():
        steps[key] = Joined([window(piece.steps[key], 0, piece.rows) for piece in pieces])
        if len(array) > pieces[0].rows:
            later[key] = Joined([window(piece.steps[key], 1, piece.rows + 1) for piece in pieces])
    lengths = np.array([piece.rows for piece in pieces])
    meta_keys = dict.fromkeys(key for piece in pieces for key in piece.meta)
    return Tape(
        rows=int(lengths.sum()),
        roles=roles,
        steps=steps,
        later=later,
        ends=np.cumsum(lengths),
        row_numbers=ranges(np.array([piece.origin for piece in pieces]), lengths),
        whole_pieces=whole_pieces,
        per_piece_flags=frozenset(pieces[0].flags),
        per_piece={key: [piece.meta.get(key) for piece in pieces] for key in meta_keys},
    )
