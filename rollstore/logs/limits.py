"""Limits that stop a small or broken file from taking all the memory or time."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from math import prod

import numpy as np

from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS
from rollstore.logs.holes import Warn
from rollstore.logs.tree import Shards, Tree
from rollstore.recipe import Limits

# However small a file is, it may decode to this much.
ALWAYS_ALLOWED = 64 << 20
# Rough sizes in memory. They only have to make a tree of many small things count as large.
_CONTAINER_BYTES = 64
_SCALAR_BYTES = 8
_SMALL_TUPLE = 16
_SCALARS = frozenset({int, float, bool, type(None)})


@dataclass(frozen=True)
class Allowance:
    """What a container may spend on one source, and where its warnings go."""

    limits: Limits
    stored_bytes: int
    warn: Warn
    careful: bool = False  # Decode everything once before trusting what a header says of it.
    cameras: bool = True  # False if the store takes none.

    @property
    def decoded_bytes(self) -> int:
        """The most bytes that the source may decode to."""
        by_ratio = max(self.stored_bytes * self.limits.expansion, ALWAYS_ALLOWED)
        return min(self.limits.decoded_bytes, by_ratio)

    def check_size(self, size: int) -> None:
        if size > self.decoded_bytes:
            key = "decoded_bytes" if size > self.limits.decoded_bytes else "expansion"
            raise over_limit(
                key, f"Its {self.stored_bytes:,} bytes would decode to {size:,} or more"
            )

    def check_depth(self, depth: int) -> None:
        if depth > self.limits.depth:
            raise over_limit("depth", f"It is nested more than {self.limits.depth} deep")

    def check_tree(self, tree: Tree) -> None:
        """Refuse a tree that is too large or too deep.

        Whatever is referred to twice counts twice, as it will when it is stored.
        """
        size, _ = self._weigh(tree, 0, {})
        self.check_size(size)

    def _weigh(self, node: Tree, depth: int, known: dict[int, tuple[int, int]]) -> tuple[int, int]:
        """The bytes under a node, and how many levels it has."""
        children: Collection[Tree]
        if isinstance(node, np.ndarray) and node.dtype == object:
            children = node.reshape(-1)
        elif isinstance(node, ARRAYS):
            return prod(max(n, 1) for n in node.shape) * max(node.dtype.itemsize, 1), 0
        elif isinstance(node, dict):
            children = node.values()
        elif isinstance(node, list | tuple):
            children = node
        elif isinstance(node, Shards):
            children = node.trees
        elif isinstance(node, str | bytes):
            return len(node), 0
        else:
            return _SCALAR_BYTES, 0
        if id(node) not in known:
            self.check_depth(depth + 1)
            size = _CONTAINER_BYTES + _SCALAR_BYTES * len(children)
            levels = inner = 0
            if set(map(type, children)) == {tuple} and max(map(len, children)) <= _SMALL_TUPLE:
                # A list of single steps is weighed as one, and not with a call for each.
                size += _CONTAINER_BYTES * len(children)
                children, inner = list(chain.from_iterable(children)), 1
                size += _SCALAR_BYTES * len(children)
            for child in children:
                if type(child) is np.ndarray and child.nbytes and not child.dtype.hasobject:
                    size += child.nbytes  # Without a call, as each step of a list has several.
                elif type(child) not in _SCALARS:
                    its_size, its_levels = self._weigh(child, depth + 1 + inner, known)
                    size += its_size
                    levels = max(levels, its_levels)
            known[id(node)] = size, levels + 1 + inner
        size, levels = known[id(node)]
        self.check_depth(depth + levels)
        return size, levels


def over_limit(key: str, what: str) -> SourceError:
    """The error for a source that is past the recipe's `limits.<key>`."""
    return SourceError(
        f"{what}, which is past a limit. If that is right, raise limits.{key} in a recipe."
    )
