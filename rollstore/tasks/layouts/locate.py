"""Finding the steps in a tree that wraps them, and saying why when there are none."""

import re
from collections.abc import Iterator
from typing import Any

from rollstore.errors import SourceError, listing, suggestion
from rollstore.recipe import Recipe
from rollstore.tasks.arrays import ARRAYS
from rollstore.tasks.containers.tree import Opaque, Tree
from rollstore.tasks.layouts.columns import as_text, unbox
from rollstore.tasks.layouts.roles import names_steps

_DEEPEST = 4
_WEIGHTS = re.compile(r"(.*[._])?(weights?|bias|kernel|w|state_dict)", re.I)
_TORCH_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def locate(tree: Tree, recipe: Recipe) -> tuple[Tree, dict[str, Tree]]:
    """The node that holds the steps, and what else the tree holds."""
    node = _nest(unbox(tree), recipe)
    if recipe.read.key is not None:
        path = recipe.read.key.split(".")
    else:
        paths = list(_paths_to_steps(node, recipe, _DEEPEST))
        if len(paths) > 1:
            keys = [".".join(path) for path in paths]
            raise SourceError(
                f"It holds steps under each of {listing(keys, 5)}. Choose one with "
                f'read.key = "{keys[0]}" in a recipe, or save them as a list of episodes.'
            )
        path = paths[0] if paths else []
    around: dict[str, Tree] = {}
    for name in path:
        children = _children(node)
        if name not in children:
            raise SourceError(
                f"The recipe's read.key names '{name}', and there is no such key."
                f"{suggestion(name, children)} The keys are {listing(children)}."
            )
        node = unbox(children.pop(name))
        around.update(children)
    if path and isinstance(node, dict):
        # Flat arrays may keep their index beside them, as `data/*` and `meta/episode_ends`.
        beside = {**_children(around.pop("meta"))} if isinstance(around.get("meta"), dict) else {}
        beside |= {k: around.pop(k) for k in list(around) if not isinstance(around[k], dict)}
        around |= {k: beside.pop(k) for k in list(beside) if k in node}
        node = {**beside, **node}
    return node, around


def holds_steps(node: Tree, recipe: Recipe) -> bool:
    if isinstance(node, list | tuple):
        dicts = (element for element in map(unbox, node) if isinstance(element, dict))
        return any(names_steps(element, recipe) for element in dicts)
    return isinstance(node, dict) and names_steps(node, recipe)


def why_no_log(node: Tree, recipe: Recipe) -> str:
    if holds_steps(node, recipe):
        return f'It does not have the layout "{recipe.read.layout}". Correct the recipe.'
    if isinstance(node, list | tuple) and not node:
        return "It holds an empty list. Check the program that wrote it."
    first = unbox(node[0]) if isinstance(node, list | tuple) else node
    if isinstance(first, int) and first == _TORCH_LEGACY_MAGIC:
        return "It was written by torch.save. Save its arrays as NumPy arrays, in an NPZ."
    if isinstance(first, dict):
        keys = listing(map(as_text, first))
        if any(map(_WEIGHTS.fullmatch, _all_keys(first, 2 * _DEEPEST))):
            return f"It holds model weights, not episodes (its keys are {keys}). Leave it out."
        return (
            f"None of its keys names an observation or an action. They are {keys}. "
            'Name them in a recipe: roles.observation = "KEY" and roles.action = "KEY".'
        )
    if isinstance(node, ARRAYS):
        what = f"one array of shape {node.shape}"
    else:
        what = first.what if isinstance(first, Opaque) else f"{type(first).__name__} values"
    return (
        f"It holds {what}, with no names to tell observations from actions. "
        "Save a dict of named arrays, or a list with one such dict for each episode."
    )


def _nest(node: Tree, recipe: Recipe) -> Tree:
    """An NPZ has no nesting, so its writers put slashes in the keys."""
    if not isinstance(node, dict) or (names_steps(node, recipe) and recipe.read.key is None):
        return node
    nested: dict[str, Any] = {}
    for key, value in _children(node).items():
        head, slash, rest = key.partition("/")
        if slash and head not in node:
            nested.setdefault(head, {})[rest] = value
        else:
            nested[key] = value
    return nested


def _children(node: Tree) -> dict[str, Tree]:
    return {as_text(k): v for k, v in node.items()} if isinstance(node, dict) else {}


def _paths_to_steps(node: Tree, recipe: Recipe, depth: int) -> Iterator[list[str]]:
    if holds_steps(node, recipe):
        yield []
    elif depth:
        for name, child in _children(node).items():
            yield from ([name, *path] for path in _paths_to_steps(unbox(child), recipe, depth - 1))


def _all_keys(node: Tree, depth: int) -> Iterator[str]:
    for name, child in _children(node).items() if depth else ():
        yield name
        yield from _all_keys(child, depth - 1)
