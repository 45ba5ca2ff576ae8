"""Several keys that are one field: those that a recipe lists, and numbered ones such as `obs_0`."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from rollstore.episode import Values, under
from rollstore.errors import SourceError, listing
from rollstore.logs.arrays import ARRAYS, Array, Computed, is_text
from rollstore.logs.findings import Findings
from rollstore.logs.tree import Opaque
from rollstore.logs.vocabulary import is_name_of, numbered, plain, without_next
from rollstore.recipe import JOINABLE, Recipe, RoleSettings

Setting = str | tuple[str, ...]


def joinable(chosen: RoleSettings) -> dict[str, Setting]:
    """The recipe's settings that may stand for several keys, by role."""
    settings = {role: getattr(chosen, role) for role in JOINABLE}
    return {role: value for role, value in settings.items() if isinstance(value, str | tuple)}


def listed(setting: Setting) -> list[str]:
    """The names in a setting, spelled as the keys of a flattened log are."""
    return [name.replace("/", ".") for name in ([setting] if isinstance(setting, str) else setting)]


def joined_name(setting: Setting) -> str:
    """The key of the joined field. That of a list has no dot, so that it lies in no group."""
    if isinstance(setting, str):
        return setting.replace("/", ".")
    return "+".join(re.sub(r"\W", "_", name) for name in setting)


def columns_of(name: str, keys: Collection[str]) -> list[str]:
    """The keys that a name stands for: itself, those of its group, or its numbered columns."""
    if found := [key for key in keys if under(key, name)]:
        return found
    numbers = {key: parts[1] for key in keys if (parts := numbered(key)) and parts[0] == name}
    return sorted(numbers, key=numbers.__getitem__)


def parts_of(setting: Setting, keys: Collection[str]) -> list[str]:
    """The keys that a setting has yet to join. Empty if it needs no joining, or lacks a key."""
    if any(under(key, joined_name(setting)) for key in keys):
        return []
    found = [columns_of(name, keys) for name in listed(setting)]
    return [key for columns in found for key in columns] if all(found) else []


def as_setting(role: str, keys: Iterable[str]) -> str:
    """The line of a recipe that joins these keys."""
    quoted = ", ".join(f'"{key}"' for key in keys)
    return f"roles.{role} = [{quoted}]"


def same_numbers(columns: list[str]) -> list[str]:
    """The first two of some numbered columns in order that have one number, if any do."""
    pairs = ([a, b] for a, b in pairwise(columns))
    return next((pair for pair in pairs if numbered(pair[0]) == numbered(pair[1])), [])


def warn_of_gaps(role: str, columns: list[str], findings: Findings) -> None:
    """Warn if numbered columns do not count up from 0 or 1. The recipe may have dropped some."""
    present = set(filter(None, map(numbered, [*columns, *findings.dropped])))
    for key in columns:
        stem, number = numbered(key) or ("", 0)
        if number > 1 and (stem, number - 1) not in present:
            findings.warn(
                f"No column with the number {number - 1} comes before '{key}', and the {role} was "
                f"joined without it. If none is missing, list its columns under roles.{role} in a "
                "recipe."
            )
            return


def join_keys(log: dict[str, Any], recipe: Recipe, findings: Findings) -> dict[str, Any]:
    """A flattened log with one key in place of each role's several, and likewise for twins."""
    chosen = recipe.roles
    joined: dict[str, Any] = {}
    used: set[str] = set()
    for role, setting in joinable(chosen).items():
        if not (parts := parts_of(setting, log)):
            continue
        for name in listed(setting):
            if not any(under(key, name) for key in log):
                _check_numbers(role, columns_of(name, log), findings)
        name = joined_name(setting)
        by_agent = _has_agent_axis(log, recipe)
        joined[name] = _side_by_side({key: log[key] for key in parts}, by_agent)
        used.update(parts)
        if role == "observation" and chosen.next_observation is not None:
            continue
        if twins := _twins(parts, log):
            joined[f"next_{name}"] = _side_by_side({key: log[key] for key in twins}, by_agent)
            used.update(twins)
            if role == "observation":
                spelled_out = _shortest_setting(twins, log)
                findings.decided("roles.next_observation", spelled_out)
                findings.roles.setdefault("next_observation", joined_name(spelled_out))
    return {key: value for key, value in log.items() if key not in used} | joined


def _check_numbers(role: str, columns: list[str], findings: Findings) -> None:
    if same := same_numbers(columns):
        raise SourceError(
            f"{listing(same)} have the same number. In a recipe, leave one out with fields.drop, "
            f"or list the columns in their order under roles.{role}."
        )
    warn_of_gaps(role, columns, findings)


def _twins(parts: list[str], log: Mapping[str, Any]) -> list[str]:
    """The key with the next values of each of these keys. Empty unless they all have one."""
    twin_of = {base: key for key in log if key not in parts and (base := without_next(key))}
    twins = [twin_of.get(without_next(f"next_{key}") or "", "") for key in parts]
    return twins if all(twins) else []


def _shortest_setting(columns: list[str], keys: Collection[str]) -> Setting:
    stem, _ = numbered(columns[0]) or ("", 0)
    return stem if parts_of(stem, keys) == columns else tuple(columns)


def _has_agent_axis(log: Mapping[str, Any], recipe: Recipe) -> bool:
    if recipe.read.multi_agent is not None:
        return recipe.read.multi_agent
    return any(is_name_of("fakes", plain(k)) and getattr(v, "ndim", 0) > 2 for k, v in log.items())


def _side_by_side(columns: Mapping[str, Any], by_agent: bool) -> Array | Opaque:
    """All the columns' values as a vector for each row or agent, in a dtype that holds them all."""
    for key, value in columns.items():
        if isinstance(value, Opaque):
            return Opaque(f"{value.what} in '{key}'")
        if not isinstance(value, ARRAYS) or is_text(value):
            return Opaque(f"text, pictures or a single value in '{key}'")
    (first, lead), *others = columns.items()
    agents = lead.shape[1:2] if by_agent else ()
    for key, array in others:
        if len(array) != len(lead):
            return Opaque(f"{len(lead):,} rows in '{first}' and {len(array):,} in '{key}'")
        if by_agent and array.shape[1:2] != agents:
            return Opaque(f"values for different numbers of agents in '{first}' and '{key}'")
    dtype = np.result_type(*(array.dtype for array in columns.values()))

    widths = {key: prod(array.shape[1 + len(agents) :]) for key, array in columns.items()}

    def rows(start: int, stop: int) -> Values:
        parts = {key: _exactly(key, array[start:stop], dtype) for key, array in columns.items()}
        return np.concatenate([v.reshape(len(v), *agents, widths[k]) for k, v in parts.items()], -1)

    return Computed((len(lead), *agents, sum(widths.values())), dtype, rows)


def _exactly(key: str, values: Values, dtype: np.dtype[Any]) -> Values:
    """The rows in another dtype. Only 64-bit integers beside floats can fail to fit."""
    cast = values.astype(dtype, copy=False)
    if values.dtype.kind in "iu" and dtype.kind not in "iu":
        with np.errstate(invalid="ignore"):
            changed = values[cast.real.astype(values.dtype) != values]
        if changed.size:
            raise SourceError(
                f"'{key}' holds {changed[0]}, which would change as {dtype} beside the keys that "
                "it is joined to. In a recipe, list the role's keys without it."
            )
    return cast
