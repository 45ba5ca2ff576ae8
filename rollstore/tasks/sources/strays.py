"""Telling a log in text from the metrics and settings that lie in most folders."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from rollstore.episode import CORE_ROLES
from rollstore.errors import SourceError
from rollstore.logs.containers import Container
from rollstore.logs.containers.text import TEXT_SUFFIXES
from rollstore.logs.containers.text.decoding import opening
from rollstore.logs.layouts.helpers.vocabulary import TIERS, is_name_of, plain
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import NotALogError, Tree
from rollstore.recipe import Recipe
from rollstore.summary import Summary

PASSED_OVER = "It looks like a log, and was not read."
_MOST_WARNINGS = 5
_DEEPEST = 5
_FEWEST_ROWS = 4  # A shorter list without rewards may be a shape or a range.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_KEY = re.compile(r"[\w./]+")
# Words that make `action_mean` or `obs/dim` a figure about the steps, and no part of one.
_FIGURES = re.compile(
    r"mean|avg|average|std|var|min|max|sum|total|norm|loss|error|mse|entropy|count|rate|dims?|size"
    r"|shape|space|type|noise|repeat|scale|keys?|names?|low|high"
)


def is_text(path: str) -> bool:
    return path.lower().endswith(TEXT_SUFFIXES)


def passed_over(summary: Summary) -> list[str]:
    """Warnings of the text files that look like logs, and would have been refused if named."""
    reasons = ((source["path"], source["reason"] or "") for source in summary["sources"])
    found = [f"{path}: {why}" for path, why in reasons if why.startswith(PASSED_OVER)]
    if len(found) <= _MOST_WARNINGS:
        return found
    return [*found[:_MOST_WARNINGS], f"In all, {len(found):,} such files were not read."]


def only_on_evidence(container: Container, recipe: Recipe) -> Container:
    """A container that raises `NotALogError` unless the file has observations and actions."""
    stray = NotALogError(
        f"{container.name.upper()} with no steps that have both an observation and an action. If "
        "it is a log, give its own path, or name its keys in a recipe"
    )

    @contextmanager
    def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
        is_open = False
        try:
            with container.open_tree(path, allowance) as tree:
                is_open = True
                if not _has_steps(tree, recipe, _DEEPEST):
                    raise stray
                yield tree
        except SourceError:
            if is_open or _mentions_steps(path, recipe):
                raise
            raise stray from None

    return container._replace(open_tree=open_tree)


def _mentions_steps(path: Path, recipe: Recipe) -> bool:
    """Whether a file that does not parse begins as a log would."""
    with path.open("rb") as file:
        keys = set(_KEY.findall(opening(path, file.read(8))))
    return {"observation", "action"} <= {_role(key, recipe) for key in keys}


def _has_steps(node: Tree, recipe: Recipe, depth: int, listed: int = 0) -> bool:
    """`listed` is the length of the list that the node is in, whose elements may be steps."""
    if isinstance(node, list) and node and depth:  # The first may be a header or a reset.
        return any(_has_steps(each, recipe, depth - 1, len(node)) for each in node[:2])
    if not isinstance(node, dict) or not depth:
        return False
    rows: dict[str | None, int] = {}
    for key, value in node.items():
        role = _role(str(key), recipe)
        rows[role] = max(rows.get(role, 0), listed, _rows(value))
    if "action" in rows and ("observation" in rows or recipe.roles.observation is False):
        return rows["action"] >= _FEWEST_ROWS or rows.get("reward", 0) > 0
    return any(_has_steps(value, recipe, depth - 1) for value in node.values())


def _rows(value: Tree) -> int:
    is_rows = isinstance(value, list | np.ndarray) and np.iterable(value) and len(value)
    return len(value) if is_rows and not isinstance(value[0], str) else 0


def _role(key: str, recipe: Recipe) -> str | None:
    """The role of a key such as `obs`, `obs_3` or `action.x`, or of one that the recipe names."""
    dotted = key.replace("/", ".") + "."
    words = [word.lower() for word in _WORD.findall(key)]
    for role in CORE_ROLES:
        chosen = getattr(recipe.roles, role)
        for name in chosen if isinstance(chosen, list | tuple) else [chosen]:
            named = str(name).replace("/", ".").partition("[")[0] + "."
            if isinstance(name, str) and (named.startswith(dotted) or dotted.startswith(named)):
                return role
    if not words or any(map(_FIGURES.fullmatch, words)):
        return None
    for role in CORE_ROLES:
        begins = words[0] in (name for tier in TIERS[role] for name in tier if len(name) > 1)
        if begins or is_name_of(role, plain(key).rstrip("0123456789")):
            return role
    return None
