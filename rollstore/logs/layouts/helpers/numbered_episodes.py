"""Episodes that lie side by side under numbered keys, such as `states_0` and `actions_0`."""

from rollstore.logs.arrays import ARRAYS
from rollstore.logs.layouts.helpers.columns import as_text, unbox
from rollstore.logs.layouts.helpers.roles import names_steps
from rollstore.logs.tree import Tree
from rollstore.logs.vocabulary import is_name_of, numbered, plain
from rollstore.recipe import Recipe


def with_numbered_episodes(tree: Tree, recipe: Recipe) -> Tree:
    """The tree with a group for each number, if the recipe or their lengths show them as episodes.

    Agents, and the parts of a vector, are numbered too, but all have one length.
    """
    node = unbox(tree)
    lengths = episode_lengths(node)
    is_open = recipe.read.layout == "auto" and not recipe.read.multi_agent
    differ = is_open and len(set(lengths.values())) > 1 and not names_steps(node, recipe)
    if not lengths or recipe.read.key is not None or not (differ or recipe.read.layout == "groups"):
        return tree
    grouped: dict[str, Tree] = {}
    for key, value in node.items():
        stem, number = numbered(as_text(key)) or (key, None)
        if number in lengths:
            grouped.setdefault(f"episode_{number}", {})[stem] = value
        else:
            grouped[key] = value
    return grouped


def episode_lengths(node: Tree) -> dict[int, int]:
    """The actions under each number. Empty unless every number has observations to match."""
    if not isinstance(node, dict) or "num_episodes" in node:  # d3rlpy's have rules of their own.
        return {}
    parts = [(part, value) for key, value in node.items() if (part := numbered(as_text(key)))]
    if len({part for part, _ in parts}) < len(parts):  # Of `obs_1` and `obs_01`, one would be lost.
        return {}
    if any(stem == "episode" for (stem, _), _ in parts):  # The groups will have these names.
        return {}

    def rows(role: str) -> dict[int, int]:
        return {
            number: len(value)
            for (stem, number), value in parts
            if is_name_of(role, plain(stem))
            and (isinstance(value, list) or (isinstance(value, ARRAYS) and value.ndim))
        }

    seen, taken = rows("observation"), rows("action")
    match = seen.keys() == taken.keys() and all(seen[n] - taken[n] in (0, 1) for n in taken)
    return taken if match else {}
