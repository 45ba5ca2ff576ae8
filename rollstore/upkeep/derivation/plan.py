"""What a run of a derivation has to do: its function, and the waiting episodes in batches."""

import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rollstore.episode import groups_of
from rollstore.errors import UsageError
from rollstore.storage.backends.base import Backend
from rollstore.storage.catalog.tables import META
from rollstore.storage.manifest import Derivation, new_id
from rollstore.storage.parts.part import Place
from rollstore.storage.selection import Selection
from rollstore.storage.snapshot import Snapshot

Function = Callable[[Mapping[str, Any]], Mapping[str, Any]]

# A run is cut into about this many batches, so that it keeps several workers busy however slow its
# function is. A large run gets more, so that a batch that is lost with its worker costs little.
_BATCHES = 16
_MOST_BATCH_STEPS = 1 << 18


@dataclass(frozen=True)
class EpisodeBatch:
    """The episodes that one task computes."""

    base: Snapshot
    name: str
    rows: pa.Table  # Their ids, digests, places and `meta.*` values, in the order of their places.


@dataclass(frozen=True)
class DerivationPlan:
    base: Snapshot
    name: str
    batches: list[EpisodeBatch]

    @property
    def episodes(self) -> int:
        return sum(len(batch.rows) for batch in self.batches)


def plan_derivation(backend: Backend, name: str) -> DerivationPlan:
    """Find the episodes that wait. Excluded ones do not, until they are restored."""
    require_name(name)
    base = Snapshot.head(backend)
    served = Selection.served(base)
    if name in served.derived:
        served = served.narrow(np.flatnonzero(~served.derived[name]))
    meta = [column for column in base.table("episodes").column_names if column.startswith(META)]
    rows = pa.table({key: served.column(key) for key in ("id", "digest", *Place._fields, *meta)})
    order = np.lexsort((served.ints("position"), served.parts.indices))
    size = min(int(served.lengths.sum()) // _BATCHES + 1, _MOST_BATCH_STEPS)
    tables = (rows.take(order[group]) for group in groups_of(served.lengths[order], size))
    return DerivationPlan(base, name, [EpisodeBatch(base, name, table) for table in tables])


def require_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise UsageError(
            "A derivation's name is up to 100 letters, digits, dots, - and _, and starts with a "
            f"letter or a digit, as 'value-v1' does. It cannot be {name!r:.120}."
        )


def load_function(function: object) -> Function:
    """The function itself, or the one that "module:function" names."""
    loaded = function
    if isinstance(function, str) and re.fullmatch(r"[\w.]+:[\w.]+", function):
        try:
            loaded = pkgutil.resolve_name(function)
        except Exception as error:
            remedy = (
                "Check the name, and install its module or put its folder on PYTHONPATH, for "
                "every worker too."
            )
            if ".py:" in function:
                remedy = f"Name the module and not its file: '{function.replace('.py:', ':')}'."
            raise UsageError(f"'{function}' cannot be imported: {error!r}. {remedy}") from error
    if not callable(loaded):
        raise UsageError(
            f'{function!r:.80} is not a function. Give one, or its name as "module:function".'
        )
    return loaded


def earlier_than(snapshot: Snapshot, name: str) -> list[Derivation]:
    """The derivations that come before this one. A new one comes after all the others."""
    listed = snapshot.manifest.derivations
    names = [each.name for each in listed]
    return list(listed[: names.index(name)] if name in names else listed)


def derivations_with(snapshot: Snapshot, new: Derivation) -> tuple[Derivation, ...]:
    """Every derivation of a version in order, and then `new` unless its name is among them."""
    listed = {each.name: each for each in snapshot.manifest.derivations}
    known = {
        name: listed.get(name) or Derivation(name, new_id(), {})
        for name in Selection(snapshot).derived
    }
    known.setdefault(new.name, new)
    return tuple(known.values())
