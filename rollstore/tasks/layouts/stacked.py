"""A dict whose values have an entry for each episode: lists of arrays, or a padded block."""

from collections.abc import Mapping

import numpy as np

from rollstore.episode import Bools, Ints
from rollstore.errors import SourceError
from rollstore.recipe import Recipe
from rollstore.tasks.arrays import ARRAYS, Array, Spliced, any_in_row, flat_rows, slabs, unrolled
from rollstore.tasks.compare import rows_differ
from rollstore.tasks.containers.tree import Tree
from rollstore.tasks.findings import Findings
from rollstore.tasks.layouts import episode_list, flat
from rollstore.tasks.layouts.columns import RAGGED, Column, flatten, leaves
from rollstore.tasks.layouts.roles import Roles, names_steps, roles_of
from rollstore.tasks.layouts.tape import Tape, first_array, lead_array, twin_arrays
from rollstore.tasks.layouts.vocabulary import END_FLAGS, MASKS, SIGNALS, VAGUE_MASKS, plain

NODE = dict
Columns = Mapping[str, Column]


def recognises(node: Tree, recipe: Recipe) -> str | None:
    if not names_steps(node, recipe):
        return None
    columns = flatten(node)
    roles = roles_of(columns, recipe)
    if _is_ragged(columns, roles):
        return "its values are lists with an array for each episode"
    if recipe.read.multi_agent or "fakes" in roles.key or (width := _width(columns, roles)) is None:
        return None
    if (found := _lengths(columns, roles, lead_array(columns, roles))) is not None:
        return found[1]
    if reason := _runs_along_second_axis(columns, roles, width):
        return reason
    listed = isinstance(leaves(node).get(roles.keys_of("action", "observation")[0]), list | tuple)
    if listed and not any(first_array(columns, roles, role) is not None for role in SIGNALS):
        return "its values are lists with an array for each episode"
    raise SourceError(
        f"Its arrays have shapes such as {lead_array(columns, roles).shape}, whose first two "
        "axes could be episodes and steps, steps and environments, or steps and agents. In a "
        "recipe, set "
        'read.layout = "stacked", read.layout = "vector" or read.multi_agent = true. If each row '
        'is one step of one agent, set read.layout = "flat".'
    )


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    columns = flatten(node)
    roles = roles_of(columns, recipe)
    if _is_ragged(columns, roles):
        return episode_list.read(_by_episode(node, roles, findings), recipe, findings)
    lead = lead_array(columns, roles)
    if lead.ndim < 2:
        raise SourceError("Its arrays have no axis for episodes. Correct read.layout.")
    count, width = lead.shape[:2]
    lengths, _, marker = _lengths(columns, roles, lead) or (np.full(count, width), "", "")
    log: dict[str, Column] = {}
    for key, column in columns.items():
        if isinstance(column, ARRAYS) and column.shape[:2] in ((count, width), (count, width + 1)):
            starts, extra = np.arange(count) * column.shape[1], column.shape[1] - width
            column = Spliced(unrolled(column), starts, lengths + extra)
        if key != marker or key in dict(recipe.roles).values():
            log[key] = column
    log[roles.key.get("lengths", "episode_lengths")] = lengths
    tapes = flat.read(log, recipe, findings)
    findings.rows.update(dict.fromkeys(["read", "padding"], int(count * width - lengths.sum())))
    return tapes


def _is_ragged(columns: Columns, roles: Roles) -> bool:
    """Actions or rewards, that is. Ragged observations alone are just a ragged field."""
    keys = roles.keys_of("action", "reward") or roles.keys_of("observation")
    return bool(keys) and all(columns[key] is RAGGED for key in keys)


def _by_episode(node: Tree, roles: Roles, findings: Findings) -> list[dict[str, Tree]]:
    values = leaves(node)
    count = len(values[roles.keys_of("action", "reward", "observation")[0]])
    episodes: list[dict[str, Tree]] = [{} for _ in range(count)]
    for key, value in values.items():
        if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
            value = [value] * count
        if len(value) == count:
            for episode, entry in zip(episodes, value[:], strict=True):
                episode[key] = entry
        elif key in roles.role:
            raise SourceError(f"'{key}' has {len(value)} entries for {count} episodes. Correct it.")
        else:
            findings.left_out(key, "it does not have an entry for each episode")
    return episodes


def _width(columns: Columns, roles: Roles) -> int | None:
    """The size of a second axis that needs explaining: a reward or flag is one number a step."""
    observation, action = (first_array(columns, roles, r) for r in ("observation", "action"))
    lead = observation if observation is not None else action
    if lead is None or lead.ndim < 2:
        return None
    witnesses = [first_array(columns, roles, role) for role in ("reward", *SIGNALS)]
    witnesses += [c for k, c in columns.items() if plain(k) in MASKS and isinstance(c, ARRAYS)]
    lengths = first_array(columns, roles, "lengths")
    if lengths is not None and lengths.shape == (len(lead),) and lengths.dtype != object:
        if 1 < lengths[:].max() <= lead.shape[1] and lengths[:].sum() > len(lead):
            witnesses.append(action if action is not None else lead)
    elif (
        all(w is None for w in witnesses[1:])
        and not {"ends", "splits", "episode_id"} & roles.key.keys()
    ):
        # Three-channel images beside three-number actions share their second axis by chance.
        channels = (
            lead.ndim == 4 and lead.shape[1] in (3, 4) and action is not None and action.ndim == 2
        )
        if (
            lead is observation
            and lead.ndim > 2
            and not channels
            and (witnesses[0] is None or (action is not None and action.ndim > 2))
        ):
            witnesses.append(action)
    widths = (array.shape[1] for array in witnesses if array is not None and array.ndim > 1)
    return next((width for width in widths if width > 1 and lead.shape[1] - width in (0, 1)), None)


def _lengths(columns: Columns, roles: Roles, lead: Array) -> tuple[Ints, str, str] | None:
    """Each episode's length, the evidence in words, and the key that gave it."""
    count, width = lead.shape[:2]
    given = first_array(columns, roles, "lengths")
    if given is not None and given.shape in ((count,), (count, 1)) and given.dtype != object:
        lengths, key = given[:].reshape(-1), roles.key["lengths"]
        if not ((lengths >= 0) & (lengths <= width) & (lengths % 1 == 0)).all():
            raise SourceError(f"'{key}' is not within the {width} steps of its arrays. Correct it.")
        return lengths.astype(np.int64), f"'{key}' gives the length of each padded episode", key
    steps = np.arange(width)
    for key, column in columns.items():
        if plain(key) in (*MASKS, *VAGUE_MASKS) and (mask := _grid(column, lead)) is not None:
            leading = np.array_equal(mask, steps < mask.sum(axis=1)[:, None])
            if leading and (plain(key) in MASKS or not (_used(lead) & ~mask).any()):
                return mask.sum(axis=1), f"'{key}' marks the real steps of each episode", key
            if plain(key) in MASKS:
                raise SourceError(
                    f"'{key}' has gaps before an episode's last step. Pad at the end."
                )
    if (ended := _ended(columns, roles, lead)) is not None:
        lengths = np.where(ended.any(axis=1), ended.argmax(axis=1) + 1, width)
        beyond = steps >= lengths[:, None]
        seen = first_array(columns, roles, "observation")
        after_final = steps > lengths[:, None]
        blank = seen is None or not (_used(seen)[:, :width] & after_final).any()
        if after_final.any() and blank and not (_used(lead) & beyond).any():
            return lengths, "only zeros follow the first flag of each episode", ""
    return None


def _runs_along_second_axis(columns: Columns, roles: Roles, width: int) -> str | None:
    lead, observation = lead_array(columns, roles), first_array(columns, roles, "observation")
    if observation is not None and observation.shape[:2] == (len(lead), width + 1):
        return "its observations have one more row than its actions, along the second axis"
    for now, then in twin_arrays(columns, roles):
        if now.ndim > 1 and rows_differ(then[:1][0, :-1], now[:1][0, 1:]).mean() <= 0.1:
            return "its next observations follow on along the second axis"
    ended = _ended(columns, roles, lead)
    if ended is not None and ended[:, -1].any() and not ended[:, :-1].any():
        return "its flags are set only at the end of the second axis"
    return None


def _ended(columns: Columns, roles: Roles, lead: Array) -> Bools | None:
    keys = [key for key in roles.keys_of(*END_FLAGS) if roles.role[key] != "not_done"]
    grids = [grid for key in keys if (grid := _grid(columns[key], lead)) is not None]
    return np.logical_or.reduce(grids) if grids else None


def _grid(column: Column, lead: Array) -> Bools | None:
    """A flag of shape (episodes, steps), if this is one."""
    shape = lead.shape[:2]
    if (
        isinstance(column, ARRAYS)
        and column.shape in (shape, (*shape, 1))
        and column.dtype != object
    ):
        return flat_rows(column[:] != 0)
    return None


def _used(block: Array) -> Bools:
    rows = unrolled(block)
    return np.concatenate([any_in_row(rows[span]) for span in slabs(rows)]).reshape(block.shape[:2])
