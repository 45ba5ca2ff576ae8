"""A repeated terminal row: the last observation comes again, with the flag still set."""

import numpy as np

from rollstore.episode import Bools, Values
from rollstore.logs.compare import mismatches
from rollstore.logs.cutting.absorbing.rows import Absorbing, all_zero
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers import evidence
from rollstore.logs.layouts.helpers.evidence import (
    following,
    is_filler,
    is_repeat,
    is_zero,
    passing,
    preceding,
)
from rollstore.logs.layouts.helpers.flags import Flags
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.recipe import Recipe


def find(tape: Tape, flags: Flags, recipe: Recipe, findings: Findings) -> Absorbing | None:
    """The rows that repeat an episode's last state. None if there are none, or if in doubt."""
    ended = flags.ended
    after_end = ended & following(ended & ~flags.edges)
    if not tape.arrays("observation") or not after_end.any():
        return None
    if recipe.cut.absorbing == "repeat":
        return Absorbing(after_end)
    rows = _repeats(tape, after_end)
    success = _advice_on_success(flags)
    if rows.any() and _is_proven(tape, flags, rows, after_end):
        findings.warn(
            "Some rows repeat an episode's last state with its flag still set, and were dropped as "
            f'absorbing. To confirm that, set cut.absorbing = "repeat" in a recipe. If they are '
            f'real steps, set cut.absorbing = "none".{success}'
        )
        return Absorbing(rows)
    if rows.any():
        # This setting takes every flagged row after an end, and so suits only if all are repeats.
        drop = 'cut.absorbing to "repeat"' if rows[after_end].all() else 'read.padding to "filler"'
        findings.doubt(
            "Some rows are flagged straight after an episode's end, and may be repeats of its last "
            f"state. They were kept. Set {drop} in a recipe to drop them, or cut.absorbing to "
            f'"none".{success}',
            "absorbing",
        )
    elif success and not ended.all() and not _begin_anew(tape, after_end):
        findings.doubt(
            "Some rows are flagged straight after an episode's end, and were kept as episodes of "
            'one step. If they are filler, set cut.absorbing = "repeat" in a recipe; if not, '
            f'cut.absorbing = "none".{success}',
            "absorbing",
        )
    return None


def _advice_on_success(flags: Flags) -> str:
    """Within a list's episodes a flag that stays set is a field already. In flat arrays it cuts."""
    if flags.edges.any():
        return ""
    return " If the flag marks success, set roles.terminated = false or roles.done = false."


def _begin_anew(tape: Tape, rows: Bools) -> bool:
    """Whether the next observations show that each of these rows comes after a reset."""
    twins = tape.observation_twins()
    return bool(twins) and bool(mismatches(twins, tape.rows, shift=1)[preceding(rows)].all())


def _repeats(tape: Tape, after_end: Bools) -> Bools:
    """Those of these rows in which nothing happens: no new state, action or other value."""
    others = [*tape.arrays("action", "reward").values(), *evidence.other_fields(tape)]
    idle = passing(others, after_end, is_filler)
    observations = tape.arrays("observation").values()
    if twins := tape.observation_twins():
        # It may be a copy of the last row, or a loop in the state that the last row led to.
        copies = passing(observations, idle, is_repeat)
        loops = idle & ~mismatches(twins, tape.rows, shift=0)
        return passing((then for then, _ in twins), copies | loops, is_repeat)
    rows = passing(observations, idle, is_repeat)
    # The first repeat may show the state that the last real step led to. The next one confirms it.
    unrewarded = passing(tape.arrays("reward").values(), idle, is_zero)
    return np.asarray(rows | (unrewarded & preceding(rows) & ~following(rows)))


def _is_proven(tape: Tape, flags: Flags, rows: Bools, after_end: Bools) -> bool:
    """Whether the repeats can be neither a rest on the goal, nor episodes of one step."""
    if tape.whole_pieces or flags.ended.all() or not all_zero(tape, "reward", rows):
        return False
    if flags.edges.any() and not rows[after_end].all():
        return False  # Some rows move on with the flag set, so it marks success.
    if not tape.arrays("reward") and not tape.observation_twins():
        return False
    observations = tape.arrays("observation").values()
    if evidence.has_few_states(evidence.sample(observations, ~rows)):
        return False
    starts = np.roll(flags.ended, 1) & ~flags.ended
    repeated, initial = (_states(evidence.sample(observations, each)) for each in (rows, starts))
    return repeated.isdisjoint(initial)


def _states(sample: list[Values]) -> set[bytes]:
    return {b"".join(row.tobytes() for row in rows) for rows in zip(*sample, strict=True)}
