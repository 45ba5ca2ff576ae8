"""A group for each episode, as Minari, robomimic and robosuite write: `episode_0`, `demo_1`."""

import re
from dataclasses import replace
from typing import Any

from rollstore.errors import SourceError
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import episode_list
from rollstore.logs.layouts.helpers.columns import as_text, unbox
from rollstore.logs.layouts.helpers.meta import shared_meta
from rollstore.logs.layouts.helpers.roles import names_steps
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.layouts.helpers.vocabulary import names_episode
from rollstore.logs.tree import Tree, natural_key
from rollstore.recipe import Recipe

NODE = dict
# A prefix and a number. Numbered agents are no episodes.
_NUMBERED = re.compile(r"(?!agent|player|robot|adversary)(\D*?)[_ -]?\d+", re.I)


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


def _groups(node: Tree, recipe: Recipe) -> dict[str, dict[Any, Tree]]:
    """The groups that hold steps, and their namesakes without any, which are then quarantined."""
    children = {as_text(name): unbox(child) for name, child in node.items()}
    dicts = {name: child for name, child in children.items() if isinstance(child, dict)}
    stems = {name.rstrip("0123456789") for name, c in dicts.items() if names_steps(c, recipe)}
    return {name: child for name, child in dicts.items() if name.rstrip("0123456789") in stems}
