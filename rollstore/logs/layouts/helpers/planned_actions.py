"""Episodes whose actions were all drawn beforehand, and that ended before the last was taken."""

from rollstore.logs.arrays import ARRAYS, window
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue
from rollstore.logs.layouts.helpers.roles import Roles
from rollstore.logs.layouts.helpers.tape import first_array
from rollstore.recipe import Recipe

ADVICE = (
    "If its actions were planned ahead and the episode ended early, set read.planned_actions = "
    'true in a recipe. Add read.dummy_row = "first" if each observation came after the action in '
    "its row, as in World Models."
)


def steps_taken(log: dict[str, LogValue], roles: Roles) -> int | None:
    """The rows that an episode ran for, if it has more actions than that."""
    action = first_array(log, roles, "action")
    outcomes = (first_array(log, roles, role) for role in ("reward", "observation"))
    rows = next((len(array) for array in outcomes if array is not None), None)
    if action is None or rows is None or len(action) <= rows:
        return None
    # With several episodes end to end, nothing says which actions are whose.
    flags = (first_array(log, roles, role) for role in ("terminated", "terminal", "done"))
    return None if any(f is not None and f[: rows - 1].any() for f in flags) else rows


def without_untaken_actions(
    log: dict[str, LogValue], roles: Roles, recipe: Recipe, findings: Findings
) -> dict[str, LogValue]:
    """The episode with only the actions that were taken, if the recipe says that some were not."""
    if not recipe.read.planned_actions or (rows := steps_taken(log, roles)) is None:
        return log
    planned = {k: a for k in roles.keys_of("action") if isinstance(a := log.get(k), ARRAYS)}
    findings.unused_rows += max(map(len, planned.values())) - rows
    return log | {key: window(array, 0, min(rows, len(array))) for key, array in planned.items()}
