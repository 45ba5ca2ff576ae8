"""Joining the files of a sharded dataset, where episodes continue from one into the next."""

from itertools import pairwise

import numpy as np

from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Joined
from rollstore.logs.compare import rows_differ
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue, flatten
from rollstore.logs.layouts.helpers.roles import Roles, names_steps, roles_of
from rollstore.logs.tree import AGAIN, Shards, Tree
from rollstore.logs.vocabulary import END_FLAGS
from rollstore.recipe import Recipe

FlatLog = dict[str, LogValue]


def join_shards(shards: Shards, recipe: Recipe, findings: Findings) -> list[Tree]:
    """One log for each run of files that episodes span. Other files stay logs of their own."""
    names: list[str] = []
    trees: list[Tree] = []
    after_hole = set()  # The files that follow a broken one, and so continue no other.
    for name, tree in zip(shards.names, shards.trees, strict=True):
        if name in shards.broken:
            _set_aside(name, shards.broken[name], findings)
            after_hole.add(len(trees))
        elif not names_steps(tree, recipe):
            findings.warn(f"Its side file '{name}' holds no steps, and was left out.")
            if shards.writer == "dreamer":  # There it was a link in a chain.
                after_hole.add(len(trees))
        elif any(len(value) for value in tree.values() if hasattr(value, "__len__")):
            names.append(name)
            trees.append(tree)
    if not trees and shards.broken:
        name, why = next(iter(shards.broken.items()))
        raise SourceError(f"Its file '{name}' is truncated or corrupt ({why}). {AGAIN}")
    if not trees:
        return shards.trees[:1]
    files = [flatten(tree) for tree in trees]
    runs = [[0]]
    for i, (before, after) in enumerate(pairwise(files), 1):
        if shards.writer == "dreamer":
            continues = names[i] in shards.continuing
        else:
            continues = _continues(before, after, roles_of(before, recipe))
        if continues and i not in after_hole:
            if _kinds(before) != _kinds(after):
                raise SourceError(
                    f"An episode runs on from '{names[i - 1]}' into '{names[i]}', whose "
                    "columns differ. Write all the files with one schema."
                )
            runs[-1].append(i)
        else:
            runs.append([i])
    return [_join([files[i] for i in run]) if len(run) > 1 else trees[run[0]] for run in runs]


def _set_aside(name: str, why: str, findings: Findings) -> None:
    findings.reject(0, 0, "file", name, expected="a whole file", found=f"a broken one ({why})")
    findings.warn(
        f"Its file '{name}' is truncated or corrupt, and was set aside. Any episode that ran into "
        "it or on from it is incomplete. If the file can be mended, the next run will read it."
    )


def _continues(before: FlatLog, after: FlatLog, roles: Roles) -> bool:
    """Whether the last episode of one file goes on in the next. It takes evidence."""

    def seam(earlier: str, later: str) -> bool | None:
        """Whether one key's last row equals the other's first. None if they cannot be compared."""
        last, first = before.get(earlier), after.get(later)
        if (
            isinstance(last, ARRAYS)
            and isinstance(first, ARRAYS)
            and last.shape[1:] == first.shape[1:]
        ):
            return not rows_differ(last[len(last) - 1 :], first[:1])[0]
        return None

    for key in roles.keys_of(*END_FLAGS, "last"):
        flag = before[key]
        if isinstance(flag, ARRAYS):
            is_set = flag[:][-1].all()
            ended = not is_set if roles.role[key] == "not_done" else is_set
            if ended:
                return False
    starts = after.get(roles.key.get("first", ""))
    if isinstance(starts, ARRAYS):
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


def _kinds(log: FlatLog) -> dict[str, object]:
    return {k: (c.dtype, c.shape[1:]) if isinstance(c, ARRAYS) else None for k, c in log.items()}


def _join(files: list[FlatLog]) -> FlatLog:
    pieces = {key: [c for file in files if isinstance(c := file[key], ARRAYS)] for key in files[0]}
    return {key: Joined(arrays) if arrays else files[0][key] for key, arrays in pieces.items()}
