"""A group for each episode, as Minari, robomimic and robosuite write: `episode_0`, `demo_1`."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS
from rollstore.logs.findings import Findings
from rollstore.logs.holes import compare_episodes, compare_total
from rollstore.logs.layouts import episode_list
from rollstore.logs.layouts.helpers.columns import as_text, flatten, unbox
from rollstore.logs.layouts.helpers.meta import shared_meta
from rollstore.logs.layouts.helpers.roles import names_steps
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.tree import Tree, natural_key
from rollstore.logs.vocabulary import names_episode
from rollstore.recipe import Recipe

NODE = dict
# A prefix and a number. Numbered agents are no episodes.
_NUMBERED = re.compile(r"(?!agent|player|robot|adversary)(\D*?)[_ -]?\d+", re.I)
# The keys under which Minari, d3rlpy, robomimic and LIBERO count what they wrote.
_EPISODE_COUNTS = ("total_episodes", "num_episodes", "num_demos")
_STEP_COUNTS = ("total_steps", "num_samples")
_MASKS = ("train", "valid", "val", "test")  # Other masks, such as `20_percent`, are no splits.


def recognises(node: Tree, recipe: Recipe) -> str | None:
    if names_steps(node, recipe):
        return None
    names = list(_groups(node, recipe))
    prefixes = {match[1] if match else None for match in map(_NUMBERED.fullmatch, names)}
    numbered = len(prefixes) == 1 and None not in prefixes
    return f"it has numbered groups, such as '{names[0]}'" if numbered else None


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    groups = _groups(node, recipe)
    if not groups:
        raise SourceError("It has no group that holds steps. Correct read.layout in the recipe.")
    meta = shared_meta(
        {k: v for k, v in node.items() if as_text(k) not in groups}, recipe, findings
    )
    names = sorted(groups, key=natural_key)
    episodes = [{"group": name, **groups[name]} for name in names]
    # A group named as an episode is one, though robomimic sets `dones` in it at each success.
    whole = all(map(names_episode, names))
    tapes = episode_list.read(episodes, recipe, findings)
    return [replace(tape, constants=meta, whole_pieces=whole) for tape in tapes]


def compare_with_metadata(node: Tree, masks: Tree, recipe: Recipe, findings: Findings) -> None:
    """Warn of episodes and steps that a log of groups lists or counts, and lacks.

    `masks` are robomimic's lists of group names, such as `mask/train`.
    """
    groups = _groups(node, recipe)
    found = {name: _steps(group) for name, group in groups.items()}
    lists = flatten(masks).values() if isinstance(masks, dict) else ()
    texts = (each for each in lists if isinstance(each, np.ndarray) and each.dtype == object)
    names = (name for each in texts for name in each.flat if _NUMBERED.fullmatch(name))
    listed: dict[str, int | None] = dict.fromkeys(names)
    listed |= {name: _count(group, _STEP_COUNTS) for name, group in groups.items() if found[name]}
    if compare_episodes(listed, found, "metadata", findings.warn):
        return
    episodes, steps = _count(node, _EPISODE_COUNTS), _count(node, _STEP_COUNTS)
    if any("num_samples" in group for group in groups.values()):
        steps = _count(node, ("total",))  # Elsewhere so plain a name could count anything.
    lacks_episodes = compare_total(episodes, len(found), "episodes", "metadata", findings.warn)
    if not lacks_episodes and any(found.values()):
        compare_total(steps, sum(found.values()), "steps", "metadata", findings.warn)


def with_splits(node: Tree, masks: Tree) -> Tree:
    """The groups, each with the `split` whose list names it, as robomimic's `mask/train` does."""
    lists = flatten(masks) if isinstance(masks, dict) else {}
    splits: dict[str, list[str]] = defaultdict(list)
    for split in _MASKS:
        if isinstance(names := lists.get(split), np.ndarray):
            for name in dict.fromkeys(names.flat):
                splits[name].append(split)
    return {
        name: {"split": "+".join(splits[name]), **group}
        if name in splits and isinstance(group, dict)
        else group
        for name, group in node.items()
    }


def _count(node: Tree, keys: tuple[str, ...]) -> int | None:
    """The whole number under the first of these keys that has one."""
    values = (node.get(key) for key in keys)
    scalars = (v[()] if isinstance(v, np.ndarray) and not v.ndim else v for v in values)
    return next((int(each) for each in scalars if isinstance(each, int | np.integer)), None)


def _steps(group: dict[Any, Tree]) -> int:
    """The steps of a group from one of those writers, or 0 if it has none of their arrays."""
    arrays = (group.get(key) for key in ("actions", "rewards"))
    return next((len(each) for each in arrays if isinstance(each, ARRAYS) and each.ndim), 0)


def _groups(node: Tree, recipe: Recipe) -> dict[str, dict[Any, Tree]]:
    """The groups that hold steps, and their namesakes without any, which are then quarantined."""
    children = {as_text(name): unbox(child) for name, child in node.items()}
    dicts = {name: child for name, child in children.items() if isinstance(child, dict)}
    stems = {name.rstrip("0123456789") for name, c in dicts.items() if names_steps(c, recipe)}
    return {name: child for name, child in dicts.items() if name.rstrip("0123456789") in stems}
