"""A `fakes` mask, as MAMBA, MARIE and DIMA write: a row is absorbing if every agent is fake."""

from rollstore.logs.arrays import all_in_row
from rollstore.logs.cutting.absorbing.rows import Absorbing, mark_runs, rows_before, touches
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.evidence import runs
from rollstore.logs.layouts.helpers.flags import Flags
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.recipe import Recipe


def find(tape: Tape, flags: Flags, recipe: Recipe, findings: Findings) -> Absorbing | None:
    """The runs of all-fake rows that lie between episodes. None if the log has no such mask."""
    if flags.fakes is None:
        return None
    starts, stops = runs(all_in_row(flags.fakes))
    if not len(starts):
        if flags.done.any() and not (recipe.cut.done_means or recipe.cut.time_limit):
            findings.warn(
                "No row is fake for all agents, so terminations cannot be told from time limits, "
                "and endings are 'done'. Set cut.time_limit or cut.done_means in a recipe.",
                "time_limit",
            )
        return Absorbing(mark_runs(starts, stops, tape.rows))
    at_end = (
        touches(flags.ended | flags.edges, starts, stops) | (stops == tape.rows) | (starts == 0)
    )
    if not flags.recorded and not flags.edges.any():  # Then only the fakes mark the ends.
        at_end[:] = True
    if not at_end.all():
        findings.warn(
            "Some rows are fake for all agents in the middle of an episode. They were kept, "
            "because removing them would invent a transition.",
            "absorbing",
        )
    rows = mark_runs(starts[at_end], stops[at_end], tape.rows)
    return Absorbing(rows, rows_before(rows) if rows.any() else None)
