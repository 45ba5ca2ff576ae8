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
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.wrappers import is_settings, is_step
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import NotALogError, Tree
from rollstore.logs.vocabulary import (
    SIGNALS,
    STEP_COUNTERS,
    TIERS,
    is_name_of,
    plain,
)
from rollstore.recipe import Recipe
from rollstore.summary import Summary, explain
from rollstore.tasks.sources.source import Source

PASSED_OVER = "It looks like a log, and was not read."
_OF_MODELS_TOO = (".joblib", ".jblb", ".z", ".lz4", ".lzma", ".arrows")
_MOST_WARNINGS = 5
_DEEPEST = 5
_OPENING = 3  # The first elements of a list may be a header and a reset.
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


def is_often_stray(path: str) -> bool:
    return is_text(path) or path.lower().endswith(_OF_MODELS_TOO)


def require_fit(source: Source, conforming: int, findings: Findings) -> None:
    """Raise for a possible stray that has episodes, and none with the store's schema."""
    clashes = [entry for entry in findings.quarantine if entry["check"] == "schema"]
    if clashes and not conforming and source.may_be_stray and is_often_stray(source.path):
        casts = (warning for warning in findings.warnings if "fields.cast" in warning)
        raise SourceError(" ".join([f"{explain(clashes[0])}.", *casts]))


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
        if is_settings(path.name.partition(".")[0], {}, recipe):
            raise stray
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
    is_numbered = isinstance(node, dict) and all(str(key)[-1:].isdecimal() for key in node)
    if is_numbered and _has_steps(list(node.values()), recipe, depth):
        return True
    if isinstance(node, list) and node and depth:
        if listed >= _FEWEST_ROWS and _is_transition(node):
            return True
        return any(_has_steps(each, recipe, depth - 1, len(node)) for each in node[:_OPENING])
    if not isinstance(node, dict) or not depth:
        return False
    rows: dict[str | None, int] = {}
    for key, value in node.items():
        role = _role(str(key), recipe)
        if role == "observation" and isinstance(value, str) and value.isalpha():
            continue  # A setting such as "rgb", or a run's state, such as "finished".
        rows[role] = max(rows.get(role, 0), listed, _rows(value))
    if "action" in rows and ("observation" in rows or recipe.roles.observation is False):
        is_long = rows["action"] >= _FEWEST_ROWS and not _is_lookup_table(node, recipe)
        return is_long or rows.get("reward", 0) > 0
    inner = (
        value
        for key, value in node.items()
        if not (_FIGURES.fullmatch(str(key)) or is_settings(str(key), {}, recipe))
    )
    return any(_has_steps(value, recipe, depth - 1) for value in inner)


def _is_transition(node: list[Tree]) -> bool:
    """Whether a list is like `[state, action, reward, next_state, done]`."""
    sizes = [len(part) for part in node if isinstance(part, list)]
    return is_step(node) and len(set(sizes)) < len(sizes) and bool in map(type, node)


def _is_lookup_table(node: dict[str, Tree], recipe: Recipe) -> bool:
    """Whether it may be a policy or a Q-table: numbered states, and no sign of their order."""
    states = [value for key, value in node.items() if _role(str(key), recipe) == "observation"]
    numbers = all(type(s[0] if isinstance(s, list) and s else s) is int for s in states)
    names = {plain(str(key)) for key in node}
    ordering = (*SIGNALS, "episode_id", "time")
    is_ordered = any(n in STEP_COUNTERS or is_name_of(r, n) for n in names for r in ordering)
    return numbers and len(states) == 1 and not is_ordered and recipe.roles.action is None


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
