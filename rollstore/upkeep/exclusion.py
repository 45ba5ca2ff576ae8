"""Taking episodes out of service, and putting them back. Their data stays in the store."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollstore.arguments import whole_number
from rollstore.errors import UsageError, listing
from rollstore.storage.backends import Location, open_backend
from rollstore.storage.catalog.row_edits import updated
from rollstore.storage.commit import Change, commit
from rollstore.storage.recordings.lookup import KnownTakes
from rollstore.storage.snapshot import Snapshot, writer_lease
from rollstore.upkeep.history import Commit

_LARGEST_ID = 2**63 - 1  # The catalog holds ids as int64.


def exclude(store: Location, ids: Iterable[int], *, reason: str = "") -> Commit:
    """Commit a version that no longer serves these episodes.

    The other versions and pieces of their recordings go with them, also those that arrive later.
    """
    if not isinstance(reason, str):
        raise UsageError(f"reason must be text, not {reason!r}.")
    return _mark(store, ids, reason)


def restore(store: Location, ids: Iterable[int]) -> Commit:
    """Commit a version that serves these episodes again, with the rest of their recordings."""
    return _mark(store, ids, None)


def _mark(store: Location, ids: Iterable[int], reason: str | None) -> Commit:
    """Set the `excluded` column of these episodes' recordings to `reason`. None restores them."""
    if not isinstance(ids, Iterable) or isinstance(ids, str):
        raise UsageError(f"ids must be a list of episode ids, not {ids!r}.")
    newest = Snapshot.open(open_backend(store))
    backend = newest.backend
    numbers = set()
    for each in ids:
        number = min(whole_number("An episode id", each, 0), _LARGEST_ID)
        numbers.add(number)
        if number >= newest.manifest.next_episode_id:
            break  # It is refused below, and `ids` may be a huge range.
    wanted = pa.array(numbers, pa.int64())
    mark = pa.scalar(reason, pa.string())

    def change_of(head: Snapshot) -> Change | None:
        episodes = head.table("episodes")
        unknown = np.setdiff1d(wanted.to_numpy(), episodes["id"].to_numpy())
        if len(unknown):
            raise UsageError(
                f"Version {head.manifest.version} has no episode with the id "
                f"{listing(unknown)}, so nothing was changed. Take ids from `store.episodes`, "
                "and those of excluded episodes from `rollstore quarantine`."
            )
        every = KnownTakes(head, {}).everything().select(["id", "recording", "excluded"])
        named = every["recording"].filter(pc.is_in(every["id"], wanted)).combine_chunks()
        rows = every.filter(pc.is_in(every["recording"], named))
        changes = pa.table({"id": rows["id"], "excluded": pa.repeat(mark, len(rows))})
        if changes["excluded"].equals(rows["excluded"]):
            return None
        edit = dict.fromkeys(["episodes", "retired"], partial(updated, changes=changes))
        return Change.of(head, "restore" if reason is None else "exclude", edit=edit)

    with writer_lease(backend):
        outcome = commit(Snapshot.head(backend), change_of)
    return Commit(version=outcome.version, committed=outcome.committed)
