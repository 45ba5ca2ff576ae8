"""Running a user's function on a store's episodes, and keeping what it gives as one version.

A run has three steps, which the Prefect flow shares. `plan` finds the episodes that wait.
`computing` calls the function, and writes its fields to scratch parts. `publishing` copies those
into layers over wherever the episodes lie by then, so a lost race never calls the function again.
"""

from rollstore.progress import meter, metering
from rollstore.storage.backends import Location, open_backend
from rollstore.storage.commit import discard_unlisted
from rollstore.storage.snapshot import Snapshot, writer_lease
from rollstore.upkeep.derivation.computing import Computed, compute, scratch_parts
from rollstore.upkeep.derivation.plan import Function, load_function, plan_derivation
from rollstore.upkeep.derivation.publishing import DerivationSummary, publish_derivation


def derive(store: Location, function: Function | str, *, name: str) -> DerivationSummary:
    """Commit a version with what `function` gives for each episode that has not had `name` yet.

    `function` may be given as "module:function". It takes an episode, which maps field names to
    arrays of T rows, and also has `next_<field>`, `logged.<field>`, `meta.<key>` and `id`. It
    returns a dict, in which T rows add or replace a field, and a single value becomes `meta.<key>`.
    If it raises, or gives anything else, the error names the episode and nothing is committed.
    """
    loaded = load_function(function)
    backend = Snapshot.open(open_backend(store)).backend
    with writer_lease(backend), metering(lines=False):
        plan = plan_derivation(backend, name)
        meter().begin("Deriving", plan.episodes)
        results: list[Computed] = []
        try:
            for batch in plan.batches:
                first = results[0].first if results else None
                results.append(compute(batch, loaded, first))
        except BaseException:
            discard_unlisted(plan.base, scratch_parts(results))
            raise
        return publish_derivation(plan, results)
