"""Layouts turn a tree into tapes of steps. They know nothing of file formats.

A layout is a module with `recognises(node, recipe)` and `read(node, recipe, findings)`, listed
in `_LAYOUTS`. The first that recognises a node reads it.
"""

from dataclasses import replace

from rollstore.errors import SourceError
from rollstore.recipe import Recipe
from rollstore.tasks.containers.tree import Tree
from rollstore.tasks.findings import Findings
from rollstore.tasks.layouts import episode_list, flat
from rollstore.tasks.layouts.locate import locate, why_no_log
from rollstore.tasks.layouts.meta import shared_meta
from rollstore.tasks.layouts.tape import Tape

_LAYOUTS = {"episodes": episode_list, "flat": flat}


def read_tapes(tree: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    node, surroundings = locate(tree, recipe)
    for name, layout in _LAYOUTS.items():
        if recipe.read.layout in ("auto", name) and layout.recognises(node, recipe):
            meta = shared_meta(surroundings, findings)
            tapes = layout.read(node, recipe, findings)
            return [replace(tape, constants={**meta, **tape.constants}) for tape in tapes]
    raise SourceError(why_no_log(node, recipe))
