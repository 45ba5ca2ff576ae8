"""Finding the steps in a tree that wraps them, and saying why when there are none."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rollstore.errors import SourceError, listing, suggestion
from rollstore.logs.arrays import ARRAYS
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import episode_list, groups, ring
from rollstore.logs.layouts.helpers import torchrl_buffers
from rollstore.logs.layouts.helpers.columns import (
    CAMERAS_ARE_OFF,
    as_text,
    flatten,
    is_camera,
    leaves,
    unbox,
)
from rollstore.logs.layouts.helpers.numbered_episodes import episode_lengths
from rollstore.logs.layouts.helpers.roles import names_steps
from rollstore.logs.layouts.helpers.step_records import as_groups, as_step_list
from rollstore.logs.layouts.helpers.unnamed import tuples_in
from rollstore.logs.layouts.helpers.wrappers import EACH, children, is_settings, is_step, way_in
from rollstore.logs.tree import Opaque, Tree
from rollstore.logs.vocabulary import is_name_of, plain
from rollstore.recipe import Recipe

_DEEPEST = 4  # How many levels of wrapping are searched for steps.
_DEEPEST_WEIGHTS = 8  # A model nests its layers more deeply.
_MOST_KEYS_SHOWN = 20
_MOST_PATHS_SHOWN = 5
_WEIGHTS = re.compile(r"(.*[._])?(weights?|bias|kernel|w|state_dict)(:0)?", re.I)


class NoStepsError(SourceError):
    """Nothing in a file was taken for steps, so it may well be no log."""


def locate(tree: Tree, recipe: Recipe, findings: Findings) -> tuple[Tree, dict[str, Tree]]:
    """The node that holds the steps, and what else the tree holds."""
    node = _nest(_group_by_suffix(unbox(tree)), recipe)
    path = _find(node, recipe) if recipe.read.key is None else re.split("[./]", recipe.read.key)
    if path:
        findings.decided("read.key", ".".join(path))
    node, around = _follow(node, path, recipe, findings)
    node = as_groups(node, recipe) if isinstance(node, dict) else node
    node = as_step_list(node, recipe, findings)
    if isinstance(node, dict) and not groups.recognises(node, recipe):
        rest = _without_settings(node, recipe)
        if not names_steps(node, recipe) and groups.recognises(rest, recipe):
            around |= {key: value for key, value in node.items() if key not in rest}
            node = rest
    if isinstance(node, dict) and groups.recognises(node, recipe):
        groups.compare_with_metadata(node, around.get("mask"), recipe, findings)
        node = groups.with_splits(node, around.get("mask"))
    if recipe.read.layout not in ("auto", "ring"):
        _warn_of_buffer(node, recipe, findings)
    if path and isinstance(node, dict) and names_steps(node, recipe):
        node = node | _observations_beside(node, around, recipe, findings)
        # Flat arrays may keep their index beside them, as `data/*` and `meta/episode_ends`.
        beside = _children(around.pop("meta")) if isinstance(around.get("meta"), dict) else {}
        loose = [key for key, value in around.items() if not isinstance(value, dict)]
        beside |= {k: around.pop(k) for k in loose if not is_settings("", {k: around[k]}, recipe)}
        around |= {k: beside.pop(k) for k in list(beside) if k in node}
        node = {**beside, **node}
    return node, around


def _follow(
    node: Tree, path: list[str], recipe: Recipe, findings: Findings
) -> tuple[Tree, dict[str, Tree]]:
    """The node that these keys lead to, and what lies beside the way."""
    around: dict[str, Tree] = {}
    for depth, name in enumerate(path):
        _warn_of_buffer(node, recipe, findings)
        if name == EACH and isinstance(node, list | tuple):
            inside = path[depth + 1 :]
            found = [_follow(unbox(element), inside, recipe, findings) for element in node]
            for key in dict.fromkeys(key for _, beside in found for key in beside):
                findings.left_out(key, "it lies beside the steps in each element of a list")
            return [steps for steps, _ in found], around
        parts = children(node)
        if name not in parts:
            if recipe.read.key is None:
                raise SourceError(
                    f"The first elements of its list have their steps under '{name}', and a later "
                    "one does not. Remove or correct it."
                )
            raise SourceError(
                f"The recipe's read.key names '{name}', and there is no such key."
                f"{suggestion(name, parts)} The keys are {listing(parts)}."
            )
        prefix = "" if isinstance(node, dict) else "wrapper_"
        node = unbox(parts.pop(name))
        around |= {prefix + key: value for key, value in parts.items()}
    return node, around


def _without_settings(node: dict[Any, Tree], recipe: Recipe) -> dict[Any, Tree]:
    return {k: v for k, v in node.items() if not is_settings(as_text(k), unbox(v), recipe)}


def _observations_beside(
    node: dict[str, Tree], around: dict[str, Tree], recipe: Recipe, findings: Findings
) -> dict[str, Tree]:
    """For actions alone, take the one group beside them that has cameras, as RoboNet's `env`."""
    if any(is_name_of("observation", plain(as_text(key).partition(".")[0])) for key in node):
        return {}
    groups = {name: flatten(group) for name, group in around.items() if isinstance(group, dict)}
    filming = [name for name, group in groups.items() if any(map(is_camera, group.values()))]
    if len(filming) != 1 or recipe.roles.observation not in (None, "observation"):
        return {}
    if recipe.cameras.read is False:
        findings.left_out(filming[0], CAMERAS_ARE_OFF)
        return {}
    name, group = filming[0], groups[filming[0]]
    del around[name]
    seen = [key for key in group if is_camera(group[key]) or is_name_of("observation", plain(key))]
    return {"observation": {key: group.pop(key) for key in seen}, name: group}


def why_no_log(node: Tree, recipe: Recipe) -> str:
    """The message for a node that no layout recognises: what it holds, and what to do."""
    if recipe.read.layout != "auto":
        return f'It does not have the layout "{recipe.read.layout}". Correct the recipe.'
    if isinstance(node, list | tuple | dict) and not node:
        return "It holds nothing. Check the program that wrote it."
    first = unbox(node[0]) if isinstance(node, list | tuple) else node
    if isinstance(first, dict):
        keys = listing(_keys_to_offer(node), _MOST_KEYS_SHOWN)
        if any(map(_WEIGHTS.fullmatch, _all_keys(first, _DEEPEST_WEIGHTS))):
            return f"It holds model weights, not episodes (its keys are {keys}). Leave it out."
        episodes = 'If the numbers count episodes, set read.layout = "groups". Otherwise name'
        name = episodes if episode_lengths(node) else "Name"
        return (
            f"None of its keys names an observation or an action. They are {keys}. {name} "
            'them in a recipe: roles.observation = "KEY" and roles.action = "KEY". For a '
            'vector that is spread over several keys, give a list: ["KEY", "KEY"].'
        )
    if isinstance(first, ARRAYS) and isinstance(node, tuple):
        return (
            f"It holds {len(node)} arrays with no names. Give their positions in a recipe, as in "
            "roles.observation = 0 and roles.action = 1."
        )
    if isinstance(first, ARRAYS):
        return (
            f"It holds numbers with no names, in the shape {first.shape}. Give their columns in a "
            'recipe, as in roles.observation = "[0:2]" and roles.action = "[2]". If it is one '
            "field of a log in several files, join them with np.savez. A table can instead name "
            "its columns in a first row."
        )
    what = first.what if isinstance(first, Opaque) else f"{type(first).__name__} values"
    return f"It holds {what}, and no steps. Save a dict of named arrays, or a list of such dicts."


def _keys_to_offer(node: Tree) -> list[str]:
    """The keys that a recipe could name. For a list of dicts, those are the keys inside it."""
    node = unbox(node)
    if isinstance(node, list | tuple):  # Its first element may be a header.
        return list(dict.fromkeys(key for each in node[:2] for key in _keys_to_offer(each)))
    found = leaves(node) if isinstance(node, dict) else {}
    return [inner for key, value in found.items() for inner in _keys_to_offer(value) or [key]]


def _warn_of_buffer(node: Tree, recipe: Recipe, findings: Findings) -> None:
    """Warn if the recipe passes over a buffer that says which of its rows are steps."""
    if isinstance(node, dict) and torchrl_buffers.recognises(node, recipe):
        findings.warn(
            "It is a TorchRL buffer, and the recipe has it read without regard to which rows were "
            "written, or in what order. Remove read.key and read.layout from the recipe."
        )


def _find(node: Tree, recipe: Recipe) -> list[str]:
    """The keys that lead from the top of a tree to its steps. Several such paths are refused."""

    def named(node: Tree) -> bool:
        if isinstance(node, dict):
            layouts = (groups.recognises, ring.recognises)
            if names_steps(node, recipe) or any(test(node, recipe) for test in layouts):
                return True
            return bool(
                groups.recognises(as_groups(_without_settings(node, recipe), recipe), recipe)
            )
        return isinstance(node, list | tuple) and bool(episode_list.recognises(node, recipe))

    def rows(node: Tree) -> bool:
        return named(node) and not is_settings("", node, recipe)

    def unnamed(node: Tree) -> bool:
        return bool(way_in(node, recipe)) or any(map(is_step, tuples_in(node)[:1]))

    def outside_settings(test: Callable[[Tree], object]) -> list[list[str]]:
        paths = _paths(node, test, _DEEPEST)
        return [path for path in paths if not any(is_settings(key, {}, recipe) for key in path)]

    # The surest signs of steps come first. What only looks like settings is still tried.
    paths = (
        outside_settings(rows)
        or outside_settings(unnamed)
        or list(_paths(node, named, _DEEPEST))
        or list(_paths(node, tuples_in, _DEEPEST))
    )
    if len(paths) > 1 and recipe.read.layout == "groups":
        return paths[0][:-1]
    if len(paths) > 1:
        keys = [".".join(path) for path in paths]
        are_groups = len({tuple(path[:-1]) for path in paths}) == 1 and not tuples_in(
            _follow(node, paths[0], recipe, Findings(""))[0]
        )
        other = ', or set read.layout = "groups" if each is an episode' if are_groups else ""
        raise SourceError(
            f"It holds steps under each of {listing(keys, _MOST_PATHS_SHOWN)}. In a recipe, choose "
            f'one with read.key = "{keys[0]}"{other}.'
        )
    path = paths[0] if paths else []
    for name in path:
        node = unbox(children(node)[name])
    inside = way_in(node, recipe)
    if len(inside) == 1:
        inside += _find(unbox(children(node)[inside[0]]), recipe)
    return path + inside


def _group_by_suffix(node: Tree) -> Tree:
    """The node with a group for each episode, if its keys are numbered as d3rlpy 2 numbers them.

    Those keys are `observations_0`, `actions_0`, `observations_1` and so on. d3rlpy ends an
    episode only at a termination or a timeout, so one that is not `terminated` was truncated.
    """
    if not isinstance(node, dict) or "num_episodes" not in node:
        return node
    if not any(re.fullmatch(r"actions_\d+", key) for key in _children(node)):
        return node
    grouped: dict[str, Any] = {}
    for key, value in _children(node).items():
        if match := re.fullmatch(r"(\D+)_(\d+)(_\d+)?", key):
            name = match[1] + (match[3] or "").replace("_", ".")
            group = grouped.setdefault(f"episode_{match[2]}", {})
            group[name] = value
            if name == "terminated" and "truncated_0" not in node and _is_one_flag(value):
                group["truncated"] = not value
        else:
            grouped[key] = value
    return grouped


def _is_one_flag(value: Tree) -> bool:
    return isinstance(value, int | np.generic | np.ndarray) and not np.ndim(value)


def _nest(node: Tree, recipe: Recipe) -> Tree:
    """The node with keys such as `data/obs` nested. Writers use them because an NPZ is flat."""
    if not isinstance(node, dict) or (names_steps(node, recipe) and recipe.read.key is None):
        return node
    nested: dict[str, Any] = {}
    made = set()
    for key, value in _children(node).items():
        head, slash, rest = key.partition("/")
        if slash and head not in node:
            nested.setdefault(head, {})[rest] = value
            made.add(head)
        else:
            nested[key] = value
    return {key: _nest(value, recipe) if key in made else value for key, value in nested.items()}


def _children(node: Tree) -> dict[str, Tree]:
    return children(node) if isinstance(node, dict) else {}


def _paths(node: Tree, holds_steps: Callable[[Tree], object], depth: int) -> Iterator[list[str]]:
    if holds_steps(node):
        yield []
    elif depth:
        for name, child in _children(node).items():
            yield from ([name, *path] for path in _paths(unbox(child), holds_steps, depth - 1))


def _all_keys(node: Tree, depth: int) -> Iterator[str]:
    if not depth:
        return
    for name, child in _children(node).items():
        yield name
        yield from _all_keys(child, depth - 1)
