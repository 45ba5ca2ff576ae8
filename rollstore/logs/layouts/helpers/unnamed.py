"""Giving names to what a log leaves unnamed: positions in tuples, and columns of an array."""

import re
from collections.abc import Callable
from functools import cache
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np

from rollstore.errors import SourceError, listing
from rollstore.logs.arrays import ARRAYS, mapped
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import flatten, unbox
from rollstore.logs.layouts.helpers.roles import named_keys, names_steps
from rollstore.logs.layouts.helpers.tuple_order import infer_order
from rollstore.logs.tree import Tree
from rollstore.recipe import Recipe

_COLUMNS = re.compile(r"(.+)\[(-?\d+|-?\d*:-?\d*)\]")
LONGEST_TUPLE = 12  # A longer one is a sequence of steps, and not the parts of one step.
_FOLLOW_ON = "the tuples follow on from each other"


def give_names(node: Tree, recipe: Recipe, findings: Findings) -> tuple[Tree, Recipe]:
    """The node with dicts in place of tuples, and the recipe that gives their keys roles."""
    if not named_keys(recipe.roles) and (steps := tuples_in(node)):
        layout = "steps" if _is_tuple(unbox(node[0])) else "episodes"
        order = infer_order(steps, layout, findings)
        order = {role: at for role, at in order.items() if getattr(recipe.roles, role) is None}
        for role, position in order.items():
            findings.decided(f"roles.{role}", position, _FOLLOW_ON)
        recipe = recipe.changed("roles", **order)
        if recipe.read.layout == "auto" and "reward" in order:
            # By their shapes alone, steps whose parts have one size could be episodes.
            findings.decided("read.layout", layout, _FOLLOW_ON)
            recipe = recipe.changed("read", layout=layout)
    keys = list(named_keys(recipe.roles).values())
    if any(key.startswith("item_") for key in keys):
        node = _name_positions(node)
        findings.roles |= {role: value for role, value in recipe.roles if type(value) is int}
    if ranges := [match for match in map(_COLUMNS.fullmatch, keys) if match]:
        node = _each_log(node, recipe, lambda log: _name_columns(log, ranges))
    return node, recipe


def tuples_in(node: Tree) -> list[Any]:
    """The tuples of a list of them, or of a list of such lists. Empty for any other node."""
    if not isinstance(node, list | tuple) or not node:
        return []
    if _are_plain_tuples(node):
        return list(node)
    elements = [unbox(element) for element in node]
    if all(map(_is_tuple, elements)):
        return elements
    inner = [step for e in elements if isinstance(e, list | tuple) for step in map(unbox, e)]
    nested = all(isinstance(e, list | tuple) for e in elements) and all(map(_is_tuple, inner))
    return inner if nested else []


def _are_plain_tuples(node: Tree) -> bool:
    """The usual case of `_is_tuple` for a whole list, with no call for each of a million steps."""
    if set(map(type, node)) != {tuple}:
        return False
    fit = all(2 <= length <= LONGEST_TUPLE for length in set(map(len, node)))
    return fit and dict not in set(map(type, map(itemgetter(0), node)))


def _is_tuple(node: Tree) -> bool:
    """Whether a node is a step or an episode given by position, and not a sequence of those."""
    if not isinstance(node, (list, tuple)) or not 2 <= len(node) <= LONGEST_TUPLE:
        return False
    if isinstance(node, list):
        alike = all(isinstance(item, list | tuple) and len(item) == len(node[0]) for item in node)
        if (alike and len(node[0]) != 1) or all(isinstance(item, tuple) for item in node):
            return False
    return not (isinstance(node[0], dict) and all(isinstance(item, dict) for item in node))


def _name_positions(node: Tree) -> Tree:
    name_of = cache("item_{}".format)  # The steps share their keys, and do not each hold a copy.

    def named(items: Tree) -> dict[str, Tree]:
        return {name_of(position): item for position, item in enumerate(unbox(items))}

    if not tuples_in(node):
        return named(node) if isinstance(node, list | tuple) else node
    if _are_plain_tuples(node):
        names = list(map(name_of, range(LONGEST_TUPLE)))
        return list(map(dict, map(zip, repeat(names), node)))
    elements = map(unbox, node)
    return [named(e) if _is_tuple(e) else [named(step) for step in e] for e in elements]


def _each_log(node: Tree, recipe: Recipe, change: Callable[[dict[Any, Tree]], Tree]) -> Tree:
    """The node with `change` applied to each dict of steps. A bare array gets the key `array`."""
    node = unbox(node)
    if isinstance(node, ARRAYS):
        return change({"array": node})
    if isinstance(node, list | tuple):
        return [_each_log(element, recipe, change) for element in node]
    if isinstance(node, dict) and not names_steps(node, recipe):
        return {
            k: _each_log(v, recipe, change) if isinstance(v, dict) else v for k, v in node.items()
        }
    return change(node) if isinstance(node, dict) else node


def _name_columns(node: dict[Any, Tree], ranges: list[re.Match[str]]) -> Tree:
    """The log with a key for each range of columns that the recipe names, such as `data[0:2]`.

    The whole array is kept as a field too, unless every one of its columns was given a role.
    """
    log = flatten(node)
    unused: dict[str, set[int]] = {}
    for match in ranges:
        key, text = match.groups()
        array = log.get(key)
        if not isinstance(array, ARRAYS):
            raise SourceError(
                f"The recipe takes columns of '{key}', and there is no such array. "
                f"The keys are {listing(log)}."
            )
        width = array.shape[-1]
        bounds = [int(n) if n else None for n in text.split(":")]
        index: Any = slice(*bounds) if len(bounds) > 1 else bounds[0]
        highest = width if len(bounds) > 1 else width - 1
        if any(not -width <= n <= highest for n in bounds if n) or not np.arange(width)[index].size:
            raise SourceError(f"The recipe takes [{text}] of {width} columns. Correct the range.")
        log[match[0]] = _take(array, index)
        unused.setdefault(key, set(range(width))).difference_update(np.arange(width)[index].flat)
    return {key: value for key, value in log.items() if key not in unused or unused[key]}


def _take(array: Any, index: int | slice) -> Any:
    if isinstance(array, np.ndarray) or array.ndim == 1:
        taken = array[:][..., index]
        return taken if taken.ndim else taken[()]
    return mapped(array, lambda rows: rows[..., index])
