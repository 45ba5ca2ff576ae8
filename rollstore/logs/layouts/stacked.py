"""A dict whose values have an entry for each episode: lists of arrays, or a padded block."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rollstore.episode import CORE_ROLES
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Spliced, unrolled
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import episode_list, flat
from rollstore.logs.layouts.helpers.columns import RAGGED, LogValue, flatten, leaves
from rollstore.logs.layouts.helpers.evidence import (
    has_few_states,
    is_blank,
    outcomes,
    passing,
    sample,
)
from rollstore.logs.layouts.helpers.padded_blocks import PaddedBlock
from rollstore.logs.layouts.helpers.padding import find_padding
from rollstore.logs.layouts.helpers.roles import Roles, names_steps, roles_of
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.tree import Tree
from rollstore.recipe import Recipe

NODE = dict
_LISTS = "its values are lists with an array for each episode"
# Lists are also filled a step at a time, with an array over environments in each entry. One with
# over this many entries for each row of an entry is more likely to be that than to hold episodes.
_MOST_EPISODES_PER_STEP = 8
# Where real steps can be blank, so many rows can look like padding along any axis.
_MOST_PADDING_BY_CHANCE = 2


def recognises(node: Tree, recipe: Recipe) -> str | None:
    if not names_steps(node, recipe):
        return None
    log = flatten(node)
    roles = roles_of(log, recipe)
    if _is_ragged(log, roles):
        return _LISTS
    block = PaddedBlock(log, roles)
    if not block.has_second_axis():
        return None
    if (recipe.read.multi_agent or "fakes" in roles.key) and not block.is_padded():
        return None
    if block.lead.ndim > 1 and (lengths := block.lengths()) is not None:
        return lengths.evidence
    if reason := block.evidence_of_episodes() or _evidence_of_padding(node, block, recipe):
        return reason
    outer = leaves(node).get(roles.keys_of("action", "observation", "reward")[0])
    few = block.lead.ndim > 1 and len(block.lead) <= _MOST_EPISODES_PER_STEP * block.lead.shape[1]
    if isinstance(outer, list | tuple) and few and block.is_unflagged():
        return _LISTS
    raise SourceError(
        f"Its arrays have shapes such as {block.lead.shape}, whose first two axes could be "
        "episodes and steps, steps and environments, or steps and agents. In a recipe, set "
        'read.layout = "stacked", read.layout = "vector" or read.multi_agent = true. If each row '
        'is one step of one agent, set read.layout = "flat".'
    )


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    """Read lists as a list of episodes, and a block as flat arrays without its padding."""
    log = flatten(node)
    roles = roles_of(log, recipe)
    if _is_ragged(log, roles):
        return episode_list.read(_by_episode(node, roles, findings), recipe, findings)
    block = PaddedBlock(log, roles)
    if block.lead.ndim < 2:
        raise SourceError("Its arrays have no axis for episodes. Correct read.layout.")
    count, width = block.lead.shape[:2]
    padded = block.lengths()
    lengths = np.full(count, width) if padded is None or padded.values is None else padded.values
    marker = None if padded is None else padded.key
    unpadded: dict[str, LogValue] = {}
    for key, value in log.items():
        if isinstance(value, ARRAYS) and value.shape[:2] in ((count, width), (count, width + 1)):
            starts = np.arange(count) * value.shape[1]
            extra = value.shape[1] - width  # 1 if it has a final value.
            value = Spliced(unrolled(value), starts, lengths + extra)
        if key != marker:
            unpadded[key] = value
    unpadded[roles.key.get("lengths", "episode_lengths")] = lengths
    tapes = flat.read(unpadded, recipe, findings)
    if "lengths" not in roles.key:
        findings.roles.pop("lengths", None)
    findings.skip_padding(int(count * width - lengths.sum()))
    return tapes


def _evidence_of_padding(node: Tree, block: PaddedBlock, recipe: Recipe) -> str | None:
    """Why the rows of a block are episodes, if they prove to end in padding when read as such."""
    if block.lead.ndim < 2:
        return None
    try:
        [tape, *_] = read(node, recipe, Findings(""))
    except SourceError:
        return None
    # The unwritten steps of several environments would blank whole rows of the block, and the
    # flags of several agents would be followed by real steps.
    first = np.arange(tape.rows) % block.lead.shape[1] == 0
    blank = passing(outcomes(tape, *CORE_ROLES), first, is_blank)[first]
    # An episode may start at rest, which its end flag then shows.
    opens_blank = (blank & ~block.flagged_rows()[: len(blank)]).any()
    states = sample(outcomes(tape, "observation"), np.ones_like(first))
    blanks_recur = blank.any() or has_few_states(states)
    for padding in find_padding(replace(tape, layout="stacked"), recipe):
        by_chance = opens_blank or (blanks_recur and padding.rows.sum() <= _MOST_PADDING_BY_CHANCE)
        doubtful = padding.rows[first].any() or (by_chance and padding.mask is None)
        if padding.proven and not doubtful and block.is_unflagged(padding.rows):
            return f"some rows along its second axis {padding.sign}"
    return None


def _is_ragged(log: Mapping[str, LogValue], roles: Roles) -> bool:
    """Whether actions or rewards differ in length. Observations count only if there are neither."""
    keys = roles.keys_of("action", "reward") or roles.keys_of("observation")
    return bool(keys) and all(log[key] is RAGGED for key in keys)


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
