"""Choosing the fields to store from a tape, under their names in the store."""

import numpy as np

from rollstore.episode import ALIVE, Bools
from rollstore.errors import SourceError
from rollstore.logs.arrays import Array, is_text
from rollstore.logs.compare import mismatches
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.final_rows import are_mostly_blank
from rollstore.logs.layouts.helpers.flags import GOES_ON, Flags
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.vocabulary import END_FLAGS, SIGNALS
from rollstore.recipe import Recipe

# When this share of ends runs straight on into the next episode, resets were recorded.
NEARLY_ALL = 0.9


def observation_breaks(tape: Tape, recipe: Recipe) -> Bools | None:
    """The rows whose next observation, as the log has it, is not the next row's observation."""
    pairs = tape.observation_twins()
    if not pairs or recipe.cut.next_observation == "keep":
        return None
    return mismatches(pairs, tape.rows, shift=1)


def choose_fields(
    tape: Tape, flags: Flags, inner: Bools | None, findings: Findings, derived: set[str]
) -> dict[str, Array]:
    """The per-step fields to store, which leaves out the flags and the `derived` keys.

    A flag that is set on `inner` rows, which end no episode, is stored all the same.
    """
    roles = tape.roles
    fields: dict[str, Array] = {}
    if flags.alive is not None:
        fields[ALIVE] = flags.alive
    if GOES_ON in tape.steps:
        derived = derived | {ALIVE, GOES_ON}
    if flags.agent_done is not None:
        fields["agent_done"] = flags.agent_done
    for key, array in tape.steps.items():
        role = roles.role.get(key)
        name = roles.name(key)
        kept = inner is not None and role in END_FLAGS and _is_set(array, inner, role)
        by_name = role in SIGNALS and key != roles.key[role]  # One agent's flag, out of a group.
        if key in derived or (role in SIGNALS and not kept and not by_name):
            continue
        if role == "reward":
            array = _without_unit_axis(array, flags.agents)
        if name in fields:
            name = f"logged_{key}"
        if name in fields:
            raise SourceError(f"Two of its keys would both be stored as '{name}'. Rename '{key}'.")
        if kept:
            findings.warn(f"'{key}' is set inside episodes, so it was kept as the field '{name}'.")
        fields[name] = array
    return fields


def choose_finals(
    tape: Tape, within: Bools, joins: Bools, breaks: Bools | None, findings: Findings
) -> tuple[dict[str, Array], set[str]]:
    """The fields with a value after each episode's last step, and the twins that this replaces.

    `within` marks rows followed by a row of the same episode, and `joins` those followed by the
    first row of another. Each array returned holds the next values of all rows.
    """
    finals = {}
    derived = set()
    twin_of = {id(tape.steps[k]): k for k in tape.roles.twins if k in tape.steps}
    for key, array in tape.steps.items():
        following = tape.following(key)
        if following is None or is_text(following) != is_text(array):
            continue
        twin = twin_of.get(id(following))
        if tape.roles.role.get(key) != "observation":
            differ = mismatches([(following, array)], tape.rows, shift=1)
            if (differ & within).any() or not np.can_cast(following.dtype, array.dtype):
                continue
        elif breaks is None:
            if twin is not None:
                continue
        elif twin is not None and are_mostly_blank(following, ~within):
            findings.warn(
                f"'{twin}' is blank where episodes end, so no final observations were stored.",
                "missing_final",
            )
            derived.add(twin)
            continue
        elif joins.any() and np.mean(~breaks[joins]) >= NEARLY_ALL:
            findings.warn(
                "After each episode's last step it holds the next episode's first observation. "
                "The final observations were treated as missing. If episodes do start where others "
                'end, set cut.next_observation = "final" in a recipe.',
                "missing_final",
            )
            derived.add(twin or "")
            continue
        elif not np.can_cast(following.dtype, array.dtype):
            if not array.dtype.kind == following.dtype.kind == "f":
                continue
            findings.warn(f"The final values in '{twin}' were rounded to {array.dtype.name}.")
        finals[tape.roles.name(key)] = following
        derived.add(twin or "")
    return finals, derived


def _is_set(flag: Array, rows: Bools, role: str) -> bool:
    """Whether a flag marks an end on any of these rows."""
    values = flag[:][rows]
    ended = values == 0 if role == "not_done" else values != 0
    return bool(ended.any())


def _without_unit_axis(reward: Array, agents: int | None) -> Array:
    """A reward without its last axis, if that has size 1 and does not count agents."""
    is_agent_axis = reward.ndim == 2 and agents == 1
    if reward.ndim > 1 and reward.shape[-1] == 1 and not is_agent_axis:
        return reward[:][..., 0]
    return reward
