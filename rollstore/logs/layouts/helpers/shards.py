"""Joining the files of a sharded dataset, where episodes continue from one into the next."""

from itertools import pairwise

import numpy as np

from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Joined
from rollstore.logs.compare import rows_differ
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue, flatten
from rollstore.logs.layouts.helpers.roles import Roles, names_steps, roles_of
from rollstore.logs.layouts.helpers.vocabulary import END_FLAGS
from rollstore.logs.tree import Shards, Tree
from rollstore.recipe import Recipe

Columns = dict[str, LogValue]


def join_shards(shards: Shards, recipe: Recipe, findings: Findings) -> list[Tree]:
    """One log for each run of files that episodes span. Other files stay logs of their own."""
    files: list[tuple[str, Tree]] = []
    for name, tree in zip(shards.names, shards.trees, strict=True):
        if not names_steps(tree, recipe):
            findings.warn(f"Its side file '{name}' holds no steps, and was left out.")
        elif any(len(value) for value in tree.values() if hasattr(value, "__len__")):
            files.append((name, tree))
    if not files:
        return shards.trees[:1]
    columns = [flatten(tree) for _, tree in files]
    runs = [[0]]
    for i, (before, after) in enumerate(pairwise(columns), 1):
        if _continues(before, after, roles_of(before, recipe)):
            if _kinds(before) != _kinds(after):
                raise SourceError(
                    f"An episode runs on from '{files[i - 1][0]}' into '{files[i][0]}', whose "
                    "columns differ. Write all the files with one schema."
                )
            runs[-1].append(i)
        else:
            runs.append([i])
    return [_join([columns[i] for i in run]) if len(run) > 1 else files[run[0]][1] for run in runs]


def _continues(before: Columns, after: Columns, roles: Roles) -> bool:
    """Whether the last episode of one file goes on in the next. It takes evidence."""

    def seam(earlier: str, later: str) -> bool | None:
        last, first = before.get(earlier), after.get(later)
        if (
            isinstance(last, ARRAYS)
            and isinstance(first, ARRAYS)
            and last.shape[1:] == first.shape[1:]
        ):
            return not rows_differ(last[len(last) - 1 :], first[:1])[0]
        return None

    flags = [(key, before[key]) for key in roles.keys_of(*END_FLAGS, "last")]
    for key, flag in flags:
        if isinstance(flag, ARRAYS) and bool(flag[:][-1].all()) != (roles.role[key] == "not_done"):
            return False
    if isinstance(starts := after.get(roles.key.get("first", "")), ARRAYS):
        return not starts[:1].any()
    twins = [
        seam(twin, key) for twin, key in roles.twins.items() if roles.role.get(key) == "observation"
    ]
    key = roles.key.get("episode_id", "")
    same_id = seam(key, key)
    if same_id is False or False in twins:
        return False
    if twins and all(twins):
        return True
    # Files with one episode each may all number it 0. Then their clocks start again.
    clock = roles.key.get("time", "")
    last, first = before.get(clock), after.get(clock)
    if isinstance(last, ARRAYS) and isinstance(first, ARRAYS) and np.any(first[:1] < last[:][-1]):
        return False
    return bool(same_id)


def _kinds(columns: Columns) -> dict[str, object]:
    return {
        k: (c.dtype, c.shape[1:]) if isinstance(c, ARRAYS) else None for k, c in columns.items()
    }


def _join(files: list[Columns]) -> Columns:
    pieces = {key: [c for file in files if isinstance(c := file[key], ARRAYS)] for key in files[0]}
    return {key: Joined(arrays) if arrays else files[0][key] for key, arrays in pieces.items()}
