"""What it tells of a dataset's rows that DreamerV3 or LeRobot wrote it.

Both can have the flags `is_first`, `is_last` and `is_terminal`, and mean different things by them.
"""

from rollstore.episode import Bools
from rollstore.logs.arrays import ARRAYS, any_in_row
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import flatten
from rollstore.logs.layouts.helpers.evidence import is_zero, passing
from rollstore.logs.layouts.helpers.roles import roles_of
from rollstore.logs.tree import Shards, Tree
from rollstore.recipe import Recipe


def with_known_dummy_row(shards: Shards, recipe: Recipe, findings: Findings) -> Recipe:
    """The recipe with the `read.dummy_row` that the dataset's writer proves, if it proves one.

    It is decided for all the files at once, because one file's values can be blank by chance.
    """
    if recipe.read.dummy_row != "auto" or shards.writer is None:
        return recipe
    flagged = [tree for tree in shards.trees if _flag(tree, "is_last") is not None]
    if not flagged:
        return recipe
    if shards.writer == "dreamer":
        # Its driver logs the action that follows each observation, and blanks the last one.
        if not all(_ends_blank(tree, recipe, "action") for tree in flagged):
            return recipe
        side, reason = "last_action", "DreamerV3 logs a reward before its row, and an action after"
    else:
        # Ports from RLDS copy each step as a frame. Only some datasets end on a dummy there.
        if all(_ends_blank(tree, recipe, "action", "reward") for tree in flagged):
            return recipe
        side, reason = "none", "each frame of LeRobot's is a step, and the last ones are not blank"
    findings.decided("read.dummy_row", side, reason)
    return recipe.changed("read", dummy_row=side)


def warn_of_missing_chunks(shards: Shards, findings: Findings) -> None:
    """Warn of each of DreamerV3's chains that begins after the start of an episode."""
    if shards.writer != "dreamer":
        return
    for name, tree in zip(shards.names, shards.trees, strict=True):
        first = None if name in shards.continuing else _flag(tree, "is_first")
        if first is not None and not first[:1].all():
            findings.warn(
                f"Its file '{name}' begins within an episode, and the chunk before it is missing, "
                "so that episode is incomplete. Ingest the whole replay folder. If chunks were "
                'removed on purpose, set checks.missing_episodes = "off" in a recipe.',
                "missing_episodes",
            )


def _flag(tree: dict[str, Tree], key: str) -> Bools | None:
    flag = tree.get(key)
    return any_in_row(flag[:]) if isinstance(flag, ARRAYS) and flag.ndim else None


def _ends_blank(tree: dict[str, Tree], recipe: Recipe, *roles: str) -> bool:
    """Whether these roles are blank in every row that `is_last` marks."""
    log, last = flatten(tree), _flag(tree, "is_last")
    if last is None or not last.any():
        return True
    found = (log[key] for key in roles_of(log, recipe).keys_of(*roles))
    arrays = [array for array in found if isinstance(array, ARRAYS) and len(array) == len(last)]
    return bool(passing(arrays, last, is_zero)[last].all())
