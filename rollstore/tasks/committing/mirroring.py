"""Which episodes go when a store mirrors its sources."""

from dataclasses import replace

import pyarrow.compute as pc

from rollstore.errors import UsageError
from rollstore.storage.catalog import WRITER
from rollstore.storage.snapshot import Snapshot
from rollstore.tasks.committing.bookkeeping import Bookkeeper
from rollstore.tasks.discover import covers, is_gone
from rollstore.tasks.plan import Plan


def orphans(plan: Plan, head: Snapshot, books: Bookkeeper) -> set[int]:
    """The episodes that the run's sources once held, and that no source holds now.

    Only what the run's patterns cover counts as deleted, so another disk may be away.
    """
    ledger, once = books.ledger, set[int]()
    found = {source.location for source in plan.sources}
    covered = covers(plan.request.patterns)
    for location, states in list(ledger.ingested.items()):
        if location in found or covered(location):
            once.update(episode for state in states for episode in state.ids)
            if location not in found and is_gone(location):
                books.note(replace(states[-1], status="deleted", episodes=(), partial=()))
    for *_, state in ledger.ingested.values():
        once.difference_update(state.ids)
    stored = head.table("episodes").select(["id", "source"])
    once.intersection_update(
        stored.filter(pc.not_equal(stored["source"], WRITER))["id"].to_pylist()
    )
    if once and all(source.verdict and source.verdict[0] == "ignored" for source in plan.sources):
        raise UsageError(
            f"No logs were found, so mirroring would remove {len(once):,} episodes. Nothing was "
            "committed. Check that the sources are mounted."
        )
    return once
