"""Arrays of shape (steps, environments, ...), as in the buffers of Stable-Baselines3."""

from dataclasses import replace
from operator import itemgetter

import numpy as np

from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Array, mapped
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import flat
from rollstore.logs.layouts.helpers import write_pointer
from rollstore.logs.layouts.helpers.columns import as_text, by_key, flatten
from rollstore.logs.layouts.helpers.roles import names_steps, roles_of
from rollstore.logs.layouts.helpers.scaled_actions import unscaled
from rollstore.logs.layouts.helpers.tape import Tape, lead_array
from rollstore.logs.tree import Tree
from rollstore.logs.vocabulary import (
    CLEANRL_KEYS,
    ENVIRONMENT_COUNTS,
    RECORDS_TIMEOUTS,
    SHARES_OBSERVATIONS,
    plain,
)
from rollstore.recipe import Recipe

NODE = (dict, list, tuple)


def recognises(node: Tree, recipe: Recipe) -> str | None:
    if not isinstance(node, dict):
        return None
    keys = [key for key in node if plain(as_text(key)) in ENVIRONMENT_COUNTS]
    if not keys or not names_steps(node, recipe):
        return None
    log = flatten(node)
    roles = roles_of(log, recipe)
    count = log.get(as_text(keys[0]))
    arrays = [lead_array(log, roles), *map(log.get, roles.keys_of("observation", "reward"))]
    fits = isinstance(count, int) and all(getattr(a, "shape", ())[1:2] == (count,) for a in arrays)
    ring = write_pointer.pointer_name(write_pointer.whole_numbers(log))
    if ring and not fits:
        raise SourceError(
            f"Its arrays have no axis for its {count} environments, as when a rollout buffer has "
            "been flattened for training. Save the buffer before that."
        )
    return f"'{keys[0]}' is the size of its arrays' second axis" if fits else None


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    """A tape for each environment, with its oldest step first."""
    log = flatten(node if isinstance(node, dict) else by_key(node))
    roles = roles_of(log, recipe)
    numbers = write_pointer.whole_numbers(log)
    lead = lead_array(log, roles)
    if lead.ndim < 2:
        raise SourceError("Its arrays have no axis for environments. Correct read.layout.")
    capacity, environments = lead.shape[:2]
    per_step = ((capacity, environments), (capacity + 1, environments))
    arrays = {
        key: value
        for key, value in log.items()
        if isinstance(value, ARRAYS) and (value.shape[:2] in per_step or key in roles.role)
    }
    if odd := [key for key, array in arrays.items() if array.shape[1:2] != (environments,)]:
        raise SourceError(f"'{odd[0]}' has no axis for its {environments} environments. Drop it.")
    if numbers.get(RECORDS_TIMEOUTS) == 0:  # Then it never sets them.
        arrays.pop("timeouts", None)
    rollout = arrays.keys() >= CLEANRL_KEYS and "first" not in roles.key
    if rollout and recipe.roles.done is None:
        raise SourceError(
            "It has the keys of CleanRL, whose 'dones' marks the first row of an episode. In a "
            'recipe, set roles.first = "dones" if that is so, or else roles.done = "dones".'
        )
    write_pointer.leave_out_bookkeeping((key for key in log if key not in arrays), findings)
    ring = write_pointer.written_rows(log, capacity, recipe, findings)
    if numbers.get(SHARES_OBSERVATIONS) and ring.steps == capacity:
        # The newest step's next observation has replaced the oldest step's observation.
        ring = ring._replace(oldest=(ring.oldest + 1) % capacity, steps=capacity - 1)
    if (ring.oldest, ring.steps) != (0, capacity):
        arrays = {key: ring.of(array) for key, array in arrays.items()}
    for key in roles.keys_of("action"):
        if key in arrays:
            arrays[key] = unscaled(arrays[key], log, recipe, findings)
    wrapped = ring.wrapped and write_pointer.pointer_name(numbers) is not None
    tapes = []
    for environment in range(environments):
        own = {key: _of_environment(array, environment) for key, array in arrays.items()}
        tapes += [replace(tape, wrapped=wrapped) for tape in flat.read(own, recipe, findings)]
    findings.skip_padding((capacity - ring.steps) * environments)
    return tapes


def _of_environment(array: Array, environment: int) -> Array:
    take = itemgetter((slice(None), environment))
    return take(array) if isinstance(array, np.ndarray) else mapped(array, take)
