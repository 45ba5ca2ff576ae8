"""Layouts turn a tree into tapes of steps. They know nothing of file formats.

A layout is a module listed in `LAYOUTS`. `NODE` is the type of node that it takes,
`recognises(node, recipe)` gives a reason in words or None, and `read(node, recipe, findings)` gives
the tapes. Most only rearrange the node and hand it to `flat` or `episode_list`.
"""

from dataclasses import replace

from rollstore.errors import SourceError
from rollstore.logs import plugins
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import episode_list, flat, groups, ring, stacked, step_list, vector
from rollstore.logs.layouts.helpers.agent_names import stack_agents
from rollstore.logs.layouts.helpers.columns import unbox
from rollstore.logs.layouts.helpers.dataset_writers import (
    warn_of_missing_chunks,
    with_known_dummy_row,
)
from rollstore.logs.layouts.helpers.dummy_rows import realign
from rollstore.logs.layouts.helpers.flags import warn_of_unnamed_flag
from rollstore.logs.layouts.helpers.locate import NoStepsError, locate, why_no_log
from rollstore.logs.layouts.helpers.meta import shared_meta
from rollstore.logs.layouts.helpers.numbered_episodes import with_numbered_episodes
from rollstore.logs.layouts.helpers.padding import drop_padding
from rollstore.logs.layouts.helpers.rlds_steps import with_rlds_dummy_row
from rollstore.logs.layouts.helpers.scaled_actions import NOTHING_TO_UNSCALE
from rollstore.logs.layouts.helpers.shards import join_shards
from rollstore.logs.layouts.helpers.table_columns import with_column_roles
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.layouts.helpers.torchrl_buffers import stored_steps
from rollstore.logs.layouts.helpers.unnamed import give_names
from rollstore.logs.layouts.helpers.wrappers import way_in
from rollstore.logs.tree import RldsEpisodes, Shards, Tree
from rollstore.recipe import Recipe

# The first that recognises a node reads it.
LAYOUTS = {
    "steps": step_list,
    "episodes": episode_list,
    "vector": vector,
    "ring": ring,
    "groups": groups,
    "stacked": stacked,
    "flat": flat,
}
# Once agents are stacked, the first axis counts steps and the second agents. These would doubt it.
_NOT_FOR_AGENTS = ("steps", "vector", "stacked")


def read_tapes(tree: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    """Find the steps in a tree, and read them with the layout that recognises them."""
    if isinstance(tree, Shards):
        unsaid = Findings(findings.source, absent_roles=findings.absent_roles)
        joined = with_column_roles(dict(enumerate(tree.trees)), recipe, unsaid)
        logs = join_shards(tree, joined, findings)
        warn_of_missing_chunks(tree, findings)
        recipe = with_known_dummy_row(tree, recipe, findings)
        return [tape for log in logs for tape in read_tapes(log, recipe, findings)]
    if (custom := plugins.try_layouts(tree, recipe.read.layout)) is not None:
        name, tree = custom
        findings.decided("read.layout", name, "a plugin recognised it")
        recipe = recipe.changed("read", layout="auto", key=None)
    tree = with_numbered_episodes(tree, recipe)
    recipe = with_column_roles(tree, recipe, findings)
    if recipe.read.key is None and not way_in(unbox(tree), recipe):
        tree, recipe, agents = stack_agents(tree, recipe, findings)
        node, surroundings = locate(tree, recipe, findings)
    else:  # The way in may choose one agent, one of several logs, or the steps in a wrapper.
        node, surroundings = locate(tree, recipe, findings)
        node, recipe, agents = stack_agents(node, recipe, findings)
    if not agents:
        node, recipe = give_names(node, recipe, findings)
    excluded: tuple[str, ...] = _NOT_FOR_AGENTS if agents else ()
    if isinstance(node, RldsEpisodes):
        excluded = tuple(LAYOUTS.keys() - {"episodes"})
    name = _choose(node, recipe, findings, excluded)
    if recipe.read.unscale_actions and name != "vector":
        raise SourceError(NOTHING_TO_UNSCALE)
    meta = shared_meta(surroundings, recipe, findings)
    named = {"agents": agents} if agents else {}
    tapes = []
    for tape in LAYOUTS[name].read(node, recipe, findings):
        if tape.rows:
            tape = replace(tape, layout=name, constants={**meta, **tape.constants, **named})
            warn_of_unnamed_flag(tape, recipe, findings)
            tapes.append(drop_padding(tape, recipe, findings))
    if isinstance(node, RldsEpisodes):
        recipe = with_rlds_dummy_row(tapes, recipe, findings)
    tapes = realign([tape for tape in tapes if tape.rows], recipe, findings)
    if recipe.read.ring_is_full is not None and "ring_is_full" not in findings.settings["read"]:
        raise SourceError("It is no ring that leaves that open. Remove read.ring_is_full.")
    return [tape for tape in tapes if tape.rows]


def _choose(node: Tree, recipe: Recipe, findings: Findings, excluded: tuple[str, ...]) -> str:
    for name, layout in LAYOUTS.items():
        if name in excluded or not isinstance(node, layout.NODE):
            continue
        if recipe.read.layout == "auto":
            reason = layout.recognises(node, recipe)
        else:
            reason = "the recipe says so" if recipe.read.layout == name else None
        if reason:
            findings.decided("read.layout", name, reason)
            return name
    raise NoStepsError(why_no_log(stored_steps(node), recipe))
