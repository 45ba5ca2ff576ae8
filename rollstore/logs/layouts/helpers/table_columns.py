"""Recognising the columns over which a table spreads its observation or its action.

This only settles the recipe's roles. `joined_keys` joins the columns, whatever the layout.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rollstore.episode import CORE_ROLES
from rollstore.errors import listing
from rollstore.logs.arrays import ARRAYS, is_text
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import as_text, flatten, matches_any, unbox
from rollstore.logs.layouts.helpers.joined_keys import (
    Setting,
    as_setting,
    columns_of,
    parts_of,
    same_numbers,
    warn_of_gaps,
)
from rollstore.logs.layouts.helpers.roles import names_steps
from rollstore.logs.tree import Table, Tree
from rollstore.logs.vocabulary import (
    TIERS,
    is_name_of,
    numbered,
    plain,
    prefix_of,
    twin_stem,
    vector_name,
)
from rollstore.recipe import Recipe

_DEEPEST = 5  # How many levels of dicts and lists are searched for a table.
_MOST_CHILDREN = 32  # Beyond so many, a dict's values are episodes like those before them.
_SAMPLE = 1000  # This many rows are enough to tell whether one column follows another.


def with_column_roles(tree: Tree, recipe: Recipe, findings: Findings) -> Recipe:
    """The recipe with a role for each set of columns that forms one, where no key has that role."""
    tables = list(_dicts(tree, recipe, _DEEPEST))
    named = [table for table in tables if names_steps(table, recipe)]
    for table in named[:1] or tables:
        said = Findings(findings.source, dropped=dict.fromkeys(recipe.fields.drop, ""))
        said.absent_roles = findings.absent_roles
        roles = _column_roles(table, recipe, said)
        for message in said.warnings:
            findings.doubt(message)
        if roles:
            for role, setting in roles.items():
                findings.decided(f"roles.{role}", setting, "its columns form one vector")
            return recipe.changed("roles", **roles)
    return recipe


def _dicts(
    node: Tree, recipe: Recipe, depth: int, in_list: bool = False
) -> Iterator[dict[Any, Tree]]:
    """The dicts that could hold steps. A list's first two stand for all, as one may be a header."""
    node = unbox(node)
    children = node[:2] if isinstance(node, list | tuple) else []
    if isinstance(node, dict):
        # Outside a list, a dict of single values holds settings, such as `action_low`.
        if in_list or any(isinstance(value, (*ARRAYS, list, tuple)) for value in node.values()):
            yield node
        children = [] if names_steps(node, recipe) else list(node.values())[:_MOST_CHILDREN]
    for child in children if depth else []:
        yield from _dicts(child, recipe, depth - 1, not isinstance(node, dict))


def _column_roles(table: dict[Any, Tree], recipe: Recipe, findings: Findings) -> dict[str, Setting]:
    given = {as_text(key).replace("/", "."): value for key, value in table.items()}
    given = {key: value for key, value in given.items() if not matches_any(key, recipe.fields.drop)}
    # Only a `Table` cannot nest. Elsewhere a dot makes a group, whose keys are separate fields.
    keys = [key for key in given if not _is_one_of_several(key, given)]
    names = {plain(key if isinstance(table, Table) else key.partition(".")[0]) for key in keys}
    held = {
        role
        for role in CORE_ROLES
        if getattr(recipe.roles, role) is not None or any(is_name_of(role, n) for n in names)
    }
    skipped = held | findings.absent_roles
    found = {role: _columns(role, given) for role in CORE_ROLES if role not in skipped}
    found = {role: setting for role, setting in found.items() if setting}
    if not found or len(held | found.keys()) < 2:  # Statistics and settings are numbered too.
        return {}
    if isinstance(rewards := found.pop("reward", None), str):
        findings.warn(
            "Its rewards are numbered, so the numbers in its keys may count agents or episodes. "
            f'If they count the parts of one vector, set roles.reward = "{rewards}" in a recipe.'
        )
        return {}
    columns = {
        role: columns_of(setting, given) if isinstance(setting, str) else list(setting)
        for role, setting in found.items()
    }
    values = flatten({key: given[key] for keys in columns.values() for key in keys})
    roles = {}
    for role, keys in columns.items():
        if all(_is_scalar(values.get(key)) for key in keys):
            if _is_vector(role, {key: values[key] for key in keys}, findings):
                roles[role] = found[role]
        elif isinstance(found[role], str):
            return {}  # Numbered arrays belong to agents, episodes or cameras.
    for role, setting in roles.items():
        if isinstance(setting, tuple):
            warn_of_gaps(role, list(setting), findings)
            if not all("." in key for key in setting):
                start = f"{prefix_of(setting[0])}_"
                apart = [k for k in given if k.lower().startswith(start) and k not in setting]
                but = f", but for {listing(apart)}" if apart else ""
                findings.warn(
                    f"The {role} was joined from columns that begin alike{but}. In a recipe, "
                    f"confirm or correct that with {as_setting(role, setting)}."
                )
    if "observation" in roles and recipe.roles.next_observation is None:
        twins = [
            s for s in _stems(given) if is_name_of("observation", twin_stem(vector_name(s)) or "")
        ]
        if len(twins) == 1 and len(parts_of(twins[0], given)) == len(columns["observation"]):
            roles["next_observation"] = twins[0]
    return roles


def _is_one_of_several(key: str, keys: Iterable[str]) -> bool:
    """Whether the end of a key is a word and no decoration, as in `obs_memory` beside `obs_cpu`."""
    if plain(key) != (prefix := prefix_of(key)):
        return False
    return any(prefix_of(k) == prefix and not k.endswith(key[len(prefix) :]) for k in keys)


def _stems(keys: Iterable[str]) -> set[str]:
    """What comes before the number in each numbered key."""
    return {parts[0] for parts in map(numbered, keys) if parts}


def _columns(role: str, given: dict[str, Tree]) -> Setting:
    """The stem of a role's numbered columns, or else the columns that begin with its name."""
    for tier in TIERS[role]:
        stems = [stem for stem in _stems(given) if plain(vector_name(stem)) in tier]
        if len(stems) == 1 and parts_of(stems[0], given):
            return stems[0]
        keys = [key for key in given if prefix_of(key) in tier]
        if len(keys) > 1 and len(set(map(prefix_of, keys))) == 1:
            return _in_order(keys)
    return ()


def _in_order(keys: list[str]) -> tuple[str, ...]:
    """The keys as the log has them, but with those of one stem in the order of their numbers."""
    parts = {key: numbered(key) or (key, 0) for key in keys}
    stems = list(dict.fromkeys(stem for stem, _ in parts.values()))
    return tuple(sorted(keys, key=lambda key: (stems.index(parts[key][0]), parts[key][1])))


def _is_scalar(value: object) -> bool:
    """Whether a value is a column of single numbers, or one step's number."""
    if isinstance(value, ARRAYS):
        return value.ndim == 1 and not is_text(value)
    return isinstance(value, int | float)


def _is_vector(role: str, columns: dict[str, Any], findings: Findings) -> bool:
    """Whether nothing speaks against joining these columns. Whatever does gets a warning."""
    keys = list(columns)
    if same := same_numbers([key for key in keys if numbered(key)]):
        findings.warn(
            f"{listing(same)} have the same number, so no columns were joined into the {role}. In "
            f"a recipe, leave one out with fields.drop, or list the columns under roles.{role}."
        )
        return False
    if role == "observation" and len(keys) == 2 and _follows(*columns.values()):
        findings.warn(
            f"'{keys[1]}' may hold the next values of '{keys[0]}'. If so, set roles.observation = "
            f'"{keys[0]}" and roles.next_observation = "{keys[1]}" in a recipe; if not, '
            f"{as_setting(role, keys)}."
        )
        return False
    return True


def _follows(first: Any, second: Any) -> bool:
    """Whether most changes in the first column are to what the second held, as for `s0`, `s1`."""
    if not (isinstance(first, ARRAYS) and isinstance(second, ARRAYS) and len(first) == len(second)):
        return False
    now, then = first[:_SAMPLE], second[:_SAMPLE]
    changes = now[1:] != now[:-1]
    return bool(2 * np.sum(changes & (now[1:] == then[:-1])) > changes.sum())
