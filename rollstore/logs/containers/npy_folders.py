"""A folder with an NPY file for each field of one log, such as `obs.npy` and `actions.npy`."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import numpy as np

from rollstore.episode import Values
from rollstore.errors import SourceError
from rollstore.logs.arrays import Computed
from rollstore.logs.containers import npy
from rollstore.logs.limits import Allowance, over_limit
from rollstore.logs.tree import Tree
from rollstore.logs.vocabulary import TIERS, is_name_of, plain, twin_stem

_SUFFIX = ".npy"
_NUMBER = re.compile(r"[_-]?(\d+)[_-]?")
_LEADING = ("observation", "action")


def fields(names: Iterable[str]) -> dict[str, str]:
    """The key for each NPY file among a folder's names. Empty unless they are fields of one log.

    They are if an observation and an action are among them, after any words that all share.
    Numbered sets, such as `obs_3.npy` and `act_3.npy`, have keys such as `episode_3/obs`.
    """
    files = sorted(n for n in names if n.endswith(_SUFFIX) and n[0] != "." and "/" not in n)
    stems = [name.removesuffix(_SUFFIX) for name in files]
    for keys in (stems, _without_shared_words(stems)):
        if _are_fields(keys):
            return dict(zip(files, keys, strict=True))
    sets: dict[str, dict[str, str]] = {}
    for name, stem in zip(files, stems, strict=True):
        if not (numbers := _NUMBER.findall(stem)):
            return {}
        sets.setdefault(numbers[-1], {})[name] = stem
    found: dict[str, str] = {}
    for number, own in sets.items():
        keys = _without_shared_words([_NUMBER.sub("_", stem).strip("_") for stem in own.values()])
        if not _are_fields(keys) or len(set(keys)) < len(keys):
            return {}
        found |= {name: f"episode_{number}/{key}" for name, key in zip(own, keys, strict=True)}
    return found


def members(folder: Path) -> list[Path]:
    return [folder / name for name in fields(os.listdir(folder))]


@contextmanager
def open_tree(path: Path, allowance: Allowance) -> Iterator[Tree]:
    keys = fields(os.listdir(path))
    if (count := len({key.rpartition("/")[2] for key in keys.values()})) > allowance.limits.fields:
        raise over_limit("fields", f"It has NPY files for {count:,} fields")
    whole: dict[str, Tree] = {}
    for name, place in keys.items():
        try:
            field = _unmapped(path / name, allowance)
        except SourceError as error:
            raise SourceError(f"Its NPY file '{name}' cannot be read. {error}") from error
        group, _, key = place.rpartition("/")
        if _is_whole_log(field):
            allowance.warn(
                f"Its NPY files are the fields of one log, so '{name}', which is a log of its "
                "own, was not read. Move it to another folder."
            )
        else:
            (whole.setdefault(group, {}) if group else whole)[key] = field
    yield whole


def _unmapped(path: Path, allowance: Allowance) -> Tree:
    """A file's content. An array is mapped only while it is read, as a map takes a descriptor."""

    def rows(start: int, stop: int) -> Values:
        with npy.open_tree(path, allowance) as array:
            return np.array(array[start:stop])

    with npy.open_tree(path, allowance) as tree:
        is_mapped = isinstance(tree, np.ndarray) and tree.ndim and tree.dtype.kind in "biufc"
        return Computed(tree.shape, tree.dtype, rows) if is_mapped else tree


def _is_whole_log(node: Tree) -> bool:
    """Whether a file holds a dict of fields, or a list of such dicts."""
    while isinstance(node, np.ndarray) and node.dtype == object and node.size:
        node = node.flat[0]
    return isinstance(node, dict) and _are_fields(list(map(str, node)))


def _are_fields(keys: list[str]) -> bool:
    heads = {plain(key.partition(".")[0]) for key in keys}
    if not all(any(is_name_of(role, head) for head in heads) for role in _LEADING):
        return False
    # Separate logs may be lettered, so `a` and `s` count only where every file has a role.
    return any(heads.intersection(TIERS[role][0]) for role in _LEADING) or all(
        any(is_name_of(role, twin_stem(key) or plain(key)) for role in TIERS) for key in keys
    )


def _without_shared_words(stems: list[str]) -> list[str]:
    """`hopper_obs_v2` and `hopper_act_v2` as `obs` and `act`."""
    words = [re.split("([_.-])", stem) for stem in stems]
    front = "".join(_shared_start(words))
    back = "".join(reversed(_shared_start([each[::-1] for each in words])))
    return [stem.removeprefix(front).removesuffix(back) for stem in stems]


def _shared_start(lists: list[list[str]]) -> list[str]:
    places = zip(*lists, strict=False)
    return [words[0] for words in takewhile(lambda words: len(set(words)) == 1, places)]
