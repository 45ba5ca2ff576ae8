"""Arrays of shape (steps, environments, ...), as in the buffers of Stable-Baselines3."""

from operator import itemgetter

import numpy as np

from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Array, mapped
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import flat
from rollstore.logs.layouts.helpers import write_pointer
from rollstore.logs.layouts.helpers.columns import as_text, by_key, flatten
from rollstore.logs.layouts.helpers.roles import names_steps, roles_of
from rollstore.logs.layouts.helpers.tape import Tape, lead_array
from rollstore.logs.layouts.helpers.vocabulary import plain
from rollstore.logs.tree import Tree
from rollstore.recipe import Recipe

NODE = (dict, list, tuple)
_COUNTS = ("nenvs", "numenvs")


def recognises(node: Tree, recipe: Recipe) -> str | None:
    if not isinstance(node, dict):
        return None
    keys = [key for key in node if plain(as_text(key)) in _COUNTS]
    if not keys or not names_steps(node, recipe):
        return None
    columns = flatten(node)
    roles, count = roles_of(columns, recipe), columns.get(as_text(keys[0]))
    arrays = [lead_array(columns, roles), *map(columns.get, roles.keys_of("observation", "reward"))]
    fits = isinstance(count, int) and all(getattr(a, "shape", ())[1:2] == (count,) for a in arrays)
    ring = write_pointer.pointer_name(write_pointer.whole_numbers(columns))
    if ring and not fits:
        raise SourceError(
            f"Its arrays have no axis for its {count} environments, as when a rollout buffer has "
            "been flattened for training. Save the buffer before that."
        )
    return f"'{keys[0]}' is the size of its arrays' second axis" if fits else None


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    columns = flatten(node if isinstance(node, dict) else by_key(node))
    roles, numbers = roles_of(columns, recipe), write_pointer.whole_numbers(columns)
    lead = lead_array(columns, roles)
    if lead.ndim < 2:
        raise SourceError("Its arrays have no axis for environments. Correct read.layout.")
    capacity, environments = lead.shape[:2]
    arrays = {
        key: column
        for key, column in columns.items()
        if isinstance(column, ARRAYS)
        and (
            column.shape[:2] in (lead.shape[:2], (capacity + 1, environments)) or key in roles.role
        )
    }
    if odd := [key for key, array in arrays.items() if array.shape[1:2] != (environments,)]:
        raise SourceError(f"'{odd[0]}' has no axis for its {environments} environments. Drop it.")
    if numbers.get("handletimeouttermination") == 0:  # Then it never sets them.
        arrays.pop("timeouts", None)
    rollout = {"dones", "logprobs", "values"} <= arrays.keys() and "first" not in roles.key
    if rollout and recipe.roles.done is None:
        raise SourceError(
            "It has the keys of CleanRL, whose 'dones' marks the first row of an episode. In a "
            'recipe, set roles.first = "dones" if that is so, or else roles.done = "dones".'
        )
    write_pointer.leave_out_bookkeeping((key for key in columns if key not in arrays), findings)
    ring = write_pointer.written_rows(numbers, arrays.values(), capacity)
    if numbers.get("optimizememoryusage") and ring.steps == capacity:
        # The newest step's next observation has replaced the oldest step's observation.
        ring = ring._replace(oldest=(ring.oldest + 1) % capacity, steps=capacity - 1)
    tapes = []
    for environment in range(environments):
        own = {key: _column(array, environment) for key, array in arrays.items()}
        if (ring.oldest, ring.steps) != (0, capacity):
            own = {key: ring.of(array) for key, array in own.items()}
        tapes += flat.read(own, recipe, findings)
    findings.skip_padding((capacity - ring.steps) * environments)
    return tapes


def _column(array: Array, environment: int) -> Array:
    take = itemgetter((slice(None), environment))
    return take(array) if isinstance(array, np.ndarray) else mapped(array, take)
