"""Taking one version of a store through the steps of a log, and keeping what a log cannot say."""

import json
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from rollstore.errors import SourceError
from rollstore.logs.arrays import row_bytes
from rollstore.logs.cutting.field_settings import renamed
from rollstore.logs.cutting.recipe_edits import reshape
from rollstore.logs.cutting.spans import Cut
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import matches_any
from rollstore.logs.limits import over_limit
from rollstore.recipe import Limits, Recipe, SplitSettings
from rollstore.storage.catalog.derivations import done_by_name
from rollstore.storage.catalog.ledger import Ledger
from rollstore.storage.catalog.tables import with_column
from rollstore.storage.recordings.lookup import KnownTakes
from rollstore.storage.snapshot import Snapshot, require_known
from rollstore.tasks.merging.cuts import cuts_of
from rollstore.tasks.merging.settings import left_to_apply
from rollstore.tasks.merging.splits import with_splits
from rollstore.tasks.plan import is_current
from rollstore.tasks.read import Sink, read_cuts
from rollstore.tasks.sources.stores import reading_store
from rollstore.units import counted


def read_store(
    snapshot: Snapshot,
    target: SplitSettings,
    recipe: Recipe,
    sink: Sink,
    findings: Findings,
    on_progress: Callable[[float], None],
) -> pa.Table:
    """The same as `read_source`, for a store. `target` has the fractions and salt of the new one.

    The rows also have their labels, exclusions and splits. Derived values come as if logged.
    """
    if snapshot.is_checkpoint:
        raise SourceError(
            "It holds a replay buffer's checkpoints, whose episodes are parts of longer ones that "
            "change with each version. Write one out with `rollstore export`, and ingest that."
        )
    with reading_store():
        lease = snapshot.lease()
    with lease:
        with reading_store():
            require_known(snapshot.backend, snapshot.manifest)
            recipe = left_to_apply(recipe, snapshot)
            _note_derivations(snapshot, recipe, findings)
            _warn_of_unjoined_pieces(snapshot, findings)
            stored = _in_order(KnownTakes(snapshot, {}).episodes)
            cuts = cuts_of(snapshot, stored)
        _require_within(recipe.limits, cuts)
        findings.rows["read"] = int(stored["length"].to_numpy().sum())
        cuts = [new for cut in cuts for new in _reshaped(cut, recipe, findings)]
        found = read_cuts(cuts, recipe, sink, findings, on_progress)
    starts = stored["source_row"].to_numpy()
    for entry in findings.quarantine:
        episode = stored["id"][int(starts.searchsorted(entry["start"], "right")) - 1]
        entry["found"] += f" in its episode {episode}"
    origins = stored.take(starts.searchsorted(found["source_row"].to_numpy(), "right") - 1)
    kept = {name: origins[name] for name in ("recording", "excluded", "labels")}
    if recipe.fields.drop:
        kept["labels"] = _without_keys(kept["labels"], recipe.fields.drop)
    for name, column in kept.items():
        found = with_column(found, name, column)
    return with_splits(found, origins, recipe.split, target, findings)


def _in_order(episodes: pa.Table) -> pa.Table:
    """The episodes end to end, as in a log. A recording's number is the row at which it begins."""
    rows = episodes.sort_by([("take", "ascending"), ("take_offset", "ascending")])
    lengths = rows["length"].to_numpy()
    starts = np.cumsum(lengths) - lengths
    _, firsts, groups = np.unique(rows["recording"], return_index=True, return_inverse=True)
    rows = with_column(rows, "recording", pa.array(starts[firsts][groups]))
    return with_column(rows, "source_row", pa.array(starts))


def _note_derivations(snapshot: Snapshot, recipe: Recipe, findings: Findings) -> None:
    """Note the derived fields, also those from earlier merges. Refuse any that is incomplete."""
    episodes, derivations = snapshot.table("episodes"), snapshot.manifest.derivations
    done = done_by_name(derivations, episodes["derived"])
    merged = Ledger(snapshot.table("sources")).edits()
    derived = {field: name for _, each in merged for field, name in each.derived.items()}
    given = {each.name: each.fields for each in derivations}
    for name, has_had in done.items():
        fields, waiting = given.get(name, ()), episodes["excluded"].filter(~has_had)
        if waiting.null_count:
            raise SourceError(
                f"The derivation '{name}' has yet to reach "
                f"{counted(waiting.null_count, 'episode')} of it. Run `rollstore derive` on it "
                f"again with --name {name}, and then merge it."
            )
        if fields and len(waiting):
            findings.warn(
                f"The derivation '{name}' passed over {counted(len(waiting), 'excluded episode')}. "
                "To serve any, restore and derive them in that store, and merge it again."
            )
        derived |= dict.fromkeys(fields, name)
    edits = recipe.fields
    findings.derived = {
        renamed(field, edits.rename): name
        for field, name in derived.items()
        if not matches_any(field, edits.drop)
    }


def _warn_of_unjoined_pieces(snapshot: Snapshot, findings: Findings) -> None:
    states = Ledger(snapshot.table("sources")).ingested.values()
    if not all(is_current(state, state.recipe) for state in states):
        findings.warn(
            "Release 0.1.0 did not note which of its episodes are pieces of one under "
            "cut.max_length, so each counts as a recording. To join them, ingest its logs into it "
            "once more before you merge it."
        )


def _require_within(limits: Limits, cuts: list[Cut]) -> None:
    if (count := max((len(cut.fields) for cut in cuts), default=0)) > limits.fields:
        raise over_limit("fields", f"It has {count:,} fields")
    size = sum(len(array) * row_bytes(array) for cut in cuts for array in cut.fields.values())
    if size > limits.decoded_bytes:
        raise over_limit("decoded_bytes", f"It would decode to {size:,} bytes")


def _reshaped(cut: Cut, recipe: Recipe, findings: Findings) -> list[Cut]:
    dropped = [key for key in cut.meta if matches_any(key, recipe.fields.drop)]
    findings.dropped |= dict.fromkeys(dropped, "the recipe drops it")
    meta = {key: values for key, values in cut.meta.items() if key not in dropped}
    return reshape(replace(cut, meta=meta), recipe, findings)


def _without_keys(labels: pa.ChunkedArray, patterns: list[str]) -> pa.Array:
    every = (json.loads(text or "{}") for text in labels.to_pylist())
    kept = ({k: v for k, v in each.items() if not matches_any(k, patterns)} for each in every)
    return pa.array([json.dumps(each) if each else None for each in kept], pa.string())
