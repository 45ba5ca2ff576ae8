"""Telling steps from what is saved along with them, such as a priority or a run's settings."""

import re

import numpy as np

from rollstore.episode import CORE_ROLES
from rollstore.logs.arrays import ARRAYS, is_text
from rollstore.logs.layouts.helpers.columns import as_text, leaves, unbox
from rollstore.logs.layouts.helpers.roles import named_keys, names_steps
from rollstore.logs.layouts.helpers.unnamed import LONGEST_TUPLE
from rollstore.logs.tree import Tree
from rollstore.logs.vocabulary import is_name_of, plain
from rollstore.recipe import Recipe

EACH = "*"  # In `read.key`, it stands for every element of a list.
_LONGEST_WRAPPER = 3  # As `(priority, counter, steps)` is. A longer tuple is likely a step.
_DEEPEST = 3
_SAMPLE = 20  # The first elements of a list show what the others are.
_SETTINGS = re.compile(r"(.*_)?(config|cfg|settings|(hyper|h)?params|args|specs?|spaces)", re.I)


def children(node: Tree) -> dict[str, Tree]:
    """The parts of a dict by their keys, and those of a list by their positions."""
    if isinstance(node, list | tuple):
        return {str(position): part for position, part in enumerate(node)}
    return {as_text(k): v for k, v in node.items()} if isinstance(node, dict) else {}


def is_settings(name: str, node: Tree, recipe: Recipe) -> bool:
    """Whether a dict only describes steps, as `{"observation": "rgb"}` does.

    Lists of numbers could be steps or shapes, so with those the dict's `name` must say so.
    """
    if not isinstance(node, dict):
        return False
    if _SETTINGS.fullmatch(name):
        return True
    named = {re.split(r"[.\[]", key)[0] for key in named_keys(recipe.roles).values()}
    core = {k: v for k, v in children(node).items() if k in named or _has_role(k, *CORE_ROLES)}
    values = (value for key, value in leaves(core).items() if not key.endswith(".shape"))
    return bool(core) and not any(map(_has_rows, values))


def is_step(node: Tree) -> bool:
    """Whether a tuple has parts of several kinds, as a step does and a vector does not."""
    if not isinstance(node, list | tuple) or not 3 <= len(node) <= LONGEST_TUPLE:
        return False
    kinds = set(map(_kind, node))
    return len(kinds) > 1 and str not in kinds and not any(map(_is_sequence_of_steps, node))


def way_in(node: Tree, recipe: Recipe) -> list[str]:
    """The keys that lead to the steps in a wrapper, or in each of a list of wrappers, if it is one.

    A recipe's positions are taken to be those of the outermost tuples, so nothing is unwrapped.
    """
    if not isinstance(node, list | tuple) or any(type(at) is int for _, at in recipe.roles):
        return []
    if (name := _wrapped(node, recipe)) is not None:
        steps = unbox(children(node)[name])
        is_episode = recipe.read.layout == "episodes" and _has_action(_first(steps), recipe)
        return [] if is_episode or is_step(steps) else [name]
    names = {_wrapped(unbox(element), recipe) for element in node[:_SAMPLE]}
    return [EACH, name] if len(names) == 1 and (name := names.pop()) is not None else []


def _wrapped(node: Tree, recipe: Recipe) -> str | None:
    """The one part that holds steps, if the other parts are plain values."""
    if isinstance(node, dict):
        # The layout `episodes` reads RLDS's `steps`, and keeps what is beside them.
        if names_steps(node, recipe) or _has_action(_first(node.get("steps")), recipe):
            return None
    elif not isinstance(node, list | tuple) or not 2 <= len(node) <= _LONGEST_WRAPPER:
        return None
    parts = {name: unbox(part) for name, part in children(node).items()}
    holding = [name for name, part in parts.items() if _holds_steps(part, recipe, _DEEPEST)]
    if len(holding) > 1:
        holding = [name for name in holding if not is_settings(name, parts[name], recipe)]
    others = (part for name, part in parts.items() if name not in holding)
    plain_values = isinstance(node, dict) or all(_is_plain(part, recipe) for part in others)
    return holding[0] if len(holding) == 1 and plain_values else None


def _holds_steps(node: Tree, recipe: Recipe, depth: int) -> bool:
    if _has_action(node, recipe) or is_step(node) or _is_step_of_agents(node, recipe):
        return True
    parts = node[:1] if isinstance(node, list | tuple) else children(node).values()
    return depth > 0 and any(_holds_steps(unbox(part), recipe, depth - 1) for part in parts)


def _is_step_of_agents(node: Tree, recipe: Recipe) -> bool:
    """Whether a tuple begins with three dicts that have the same names, and those are no roles."""
    if not isinstance(node, tuple) or not 3 <= len(node) <= LONGEST_TUPLE:
        return False
    first = node[0]
    alike = all(isinstance(part, dict) and part.keys() == first.keys() for part in node[:3])
    return alike and bool(first) and not names_steps(first, recipe)


def _has_action(node: Tree, recipe: Recipe) -> bool:
    """Whether a dict names steps. An observation may have a key `observation`, but no action."""
    if not isinstance(node, dict) or not names_steps(node, recipe):
        return False
    return any(key == recipe.roles.action or _has_role(key, "action") for key in children(node))


def _has_role(key: str, *roles: str) -> bool:
    return any(is_name_of(role, plain(re.split("[./]", key)[0])) for role in roles)


def _is_plain(node: Tree, recipe: Recipe) -> bool:
    """Whether a value is no episode, nor what is left of a broken one."""
    if isinstance(node, dict):
        return bool(node) and (not names_steps(node, recipe) or is_settings("", node, recipe))
    if isinstance(node, list | tuple):
        return bool(node) and isinstance(node[0], int | float | np.number)
    return isinstance(node, int | float | str | np.generic | np.ndarray)


def _is_sequence_of_steps(node: Tree) -> bool:
    first = _first(node)
    return isinstance(node, list) and isinstance(first, tuple) and len(set(map(_kind, first))) > 1


def _first(node: Tree) -> Tree:
    node = unbox(node)
    return unbox(node[0]) if isinstance(node, list | tuple) and node else node


def _has_rows(value: Tree) -> bool:
    if isinstance(value, ARRAYS):
        return value.ndim > 0 and not is_text(value)
    return isinstance(value, list | tuple) and not all(isinstance(each, str) for each in value)


def _kind(part: Tree) -> object:
    if isinstance(part, ARRAYS):
        return part.shape, part.dtype
    if isinstance(part, list | tuple):
        return "rows"
    return float if type(part) is int else type(part)
