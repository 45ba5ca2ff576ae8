"""Single steps that are no plain list: among other records, or under numbered keys."""

import re
from itertools import pairwise
from typing import Any

from rollstore.errors import listing
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import groups, step_list
from rollstore.logs.layouts.helpers.columns import as_text, by_key
from rollstore.logs.layouts.helpers.roles import names_steps
from rollstore.logs.tree import Tree, natural_key
from rollstore.logs.vocabulary import is_name_of, names_episode, plain
from rollstore.recipe import Recipe

_STEP_KEY = re.compile(r"((time)?step|frame|t)?[_ -]?\d+", re.I)
_EDGE = re.compile(r"(new)?(episode|ep)?(start|begin|end|reset|done|summary|header|)(episode)?")
_TAGS = ("type", "event", "kind", "recordtype", "eventtype")


def as_groups(node: dict[Any, Tree], recipe: Recipe) -> dict[Any, Tree]:
    """The node with a dict of columns for each list of steps under a key such as `episode_3`."""

    def is_episode(name: str, value: Tree) -> bool:
        is_numbered = name.isdecimal() or (names_episode(name) and name[-1].isdecimal())
        is_listed = isinstance(value, list) and set(map(type, value)) == {dict}
        is_meant = is_numbered or recipe.read.layout == "groups"
        return is_meant and is_listed and names_steps(value[0], recipe)

    if sum(is_episode(as_text(key), value) for key, value in node.items()) < 2:
        return node  # A single one is found as any wrapped list is.
    return {k: by_key(v) if is_episode(as_text(k), v) else v for k, v in node.items()}


def as_step_list(node: Tree, recipe: Recipe, findings: Findings) -> Tree:
    """The node as a list of nothing but steps, if it holds single steps. Otherwise as it is."""
    if isinstance(node, dict) and all(_STEP_KEY.fullmatch(as_text(key)) for key in node):
        records = [node[key] for key in sorted(node, key=lambda key: natural_key(as_text(key)))]
        if recipe.read.layout == "episodes":
            return records
        is_plain = groups.recognises(node, recipe) and all(map(_is_plain, records))
        return records if is_plain and _are_steps(records, recipe) else node
    if not isinstance(node, list) or set(map(type, node)) != {dict}:
        return node
    is_step = {keys: names_steps(keys, recipe) for keys in set(map(tuple, node))}
    if all(is_step.values()):
        return node
    rows = [i for i, record in enumerate(node) if is_step[tuple(record)]]
    steps = [node[i] for i in rows]
    if not steps or not _are_steps(steps, recipe):
        return node
    keys = sorted({as_text(key) for keys in is_step if not is_step[keys] for key in keys})
    findings.warn(
        f"{len(node) - len(steps):,} of its records have no observation or action, and were not "
        f"stored. Their keys are {listing(keys)}.",
        "not_stored",
    )
    starts = [any(map(_marks_edge, node[a + 1 : b])) for a, b in pairwise(rows)]
    names = [plain(as_text(key)) for key in steps[0]]
    if not any(starts) or any(is_name_of(r, n) for r in ("first", "episode_id") for n in names):
        return steps
    return [step | {"episode_start": s} for step, s in zip(steps, [True, *starts], strict=True)]


def _are_steps(records: list[Tree], recipe: Recipe) -> bool:
    layout = recipe.read.layout
    return layout == "steps" or (layout == "auto" and bool(step_list.recognises(records, recipe)))


def _is_plain(record: Tree) -> bool:
    """Whether a record is as JSON has it. Numbered groups of arrays are episodes."""
    return isinstance(record, dict) and not any(hasattr(v, "dtype") for v in record.values())


def _marks_edge(record: dict[Any, Tree]) -> bool:
    """Whether a record is like `{"event": "episode_end"}`."""
    tags = (value for key, value in record.items() if plain(as_text(key)) in _TAGS)
    return any(isinstance(tag, str) and tag and _EDGE.fullmatch(plain(tag)) for tag in tags)
