"""The last step of a derivation: one version, built on whichever is the newest by then."""

import json
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from rollstore.errors import StoreError, listing
from rollstore.storage.catalog.derivations import giver
from rollstore.storage.catalog.overrides import with_overrides
from rollstore.storage.catalog.row_edits import updated
from rollstore.storage.catalog.tables import TABLES, places_of, tuples
from rollstore.storage.commit import Change, commit
from rollstore.storage.manifest import Derivation, new_id
from rollstore.storage.parts.part import PartInfo, Place
from rollstore.storage.selection import Selection
from rollstore.storage.snapshot import Snapshot
from rollstore.units import counted
from rollstore.upkeep.derivation.computing import Computed, Given, Result, scratch_parts
from rollstore.upkeep.derivation.layers import LayerWriter
from rollstore.upkeep.derivation.plan import DerivationPlan, derivations_with, earlier_than

_CHANGED = pa.schema(map(TABLES["episodes"].field, ("id", "part", "return", "derived")))


class DerivationSummary(TypedDict):
    """The result of `derive`."""

    version: int  # The newest.
    committed: bool
    name: str
    episodes: int  # Those that this run derived.
    waiting: int  # Those that came or changed while it ran.
    warnings: list[str]


class _Waiting(NamedTuple):
    """An episode that has a result, and that the newest version still has without it."""

    result: Result
    place: Place
    reward_sum: float | None
    derived: dict[str, object]


def publish_derivation(plan: DerivationPlan, batches: Sequence[Computed]) -> DerivationSummary:
    """Commit the results for the episodes that still wait for them, if any do."""
    writer = LayerWriter(plan.base.backend, scratch_parts(batches))
    batches = sorted(batches, key=lambda batch: batch.results[0].id)
    waiting: list[_Waiting] = []

    def change_of(head: Snapshot) -> Change | None:
        waiting[:] = _still_waiting(head, plan.name, batches)
        return _change(plan, head, batches, waiting, writer) if waiting else None

    outcome = commit(plan.base, change_of, writer.written)
    served = Selection.served(outcome.after)
    done = int(served.derived[plan.name].sum()) if plan.name in served.derived else 0
    return DerivationSummary(
        version=outcome.version,
        committed=outcome.committed,
        name=plan.name,
        episodes=len(waiting),
        waiting=len(served.ids) - done,
        warnings=[*outcome.warnings, *_mask_warnings([each.result for each in waiting])],
    )


def describe_derivation(summary: DerivationSummary) -> str:
    name, version = summary["name"], summary["version"]
    lines = [f"Nothing to derive for '{name}'. The store stays at version {version}."]
    if summary["committed"]:
        episodes = counted(summary["episodes"], "episode")
        lines = [f"Committed version {version}, with '{name}' derived for {episodes}."]
    if summary["waiting"]:
        lines.append(f"Run it again for {counted(summary['waiting'], 'episode')} that came since.")
    return "\n".join([*lines, *(f"Warning: {each}" for each in summary["warnings"])])


def _mask_warnings(results: Sequence[Result]) -> list[str]:
    """A mask that a function has lost leaves no trace in its output, so any use gets a warning."""
    masked = [result.masked_keys for result in results if result.masked_keys]
    if not masked:
        return []
    keys = sorted({key for each in masked for key in each})
    return [
        f"The function read {listing(keys)}, which the log lacks for the last step of "
        f"{counted(len(masked), 'episode')}. That row is masked, but np.linalg.norm, "
        "np.concatenate and torch see zeros there. Unless the function allows for this, as with "
        ".filled(value), mend it and derive under a new name."
    ]


def _still_waiting(head: Snapshot, name: str, batches: Sequence[Computed]) -> list[_Waiting]:
    results = {result.id: result for batch in batches for result in batch.results}
    rows = head.table("episodes")
    rows = rows.filter(pc.is_in(rows["id"], pa.array(list(results), pa.int64())))
    columns = tuples(rows, "id", "digest", "return", "derived")
    waiting = []
    for place, (episode, digest, reward_sum, text) in zip(places_of(rows), columns, strict=True):
        derived = json.loads(text or "{}")
        if name not in derived and digest == results[episode].digest:
            waiting.append(_Waiting(results[episode], place, reward_sum, derived))
    return waiting


def _change(
    plan: DerivationPlan,
    head: Snapshot,
    batches: Sequence[Computed],
    waiting: list[_Waiting],
    writer: LayerWriter,
) -> Change:
    name, first = plan.name, batches[0].first
    _refuse_if_inputs_changed(plan, head, {field for batch in batches for field in batch.used})
    new = Derivation(name, new_id(), first.fields)
    derivations = derivations_with(head, new)
    names = [each.name for each in derivations]
    number = names.index(name) + 1
    if (known := derivations[number - 1]) is not new:
        first = Given(known.fields, "the episodes of earlier runs")
    for batch in batches:
        first.require_same(name, batch.results[0].id, batch.first.fields)

    layers = writer.lay(head, number, ((each.place, each.result) for each in waiting))
    rows = []
    for result, place, reward_sum, derived in waiting:
        # A later derivation may have got to this episode first, and its rewards still win.
        if result.reward_sum is not None and _reward_giver(head, place) < number:
            reward_sum = result.reward_sum
        derived = {**derived, name: result.meta}
        rows.append(
            {
                "id": result.id,
                "part": layers[result.id].name if layers else place.part,
                "return": reward_sum,
                "derived": json.dumps({each: derived[each] for each in names if each in derived}),
            }
        )
    changes = pa.Table.from_pylist(rows, _CHANGED)

    def edit(table: pa.Table) -> pa.Table:
        edited = updated(table, changes)
        return table if edited is table else with_overrides(edited)

    parts: dict[str, PartInfo] = {layer.name: layer for layer in layers.values()}
    return Change.of(
        head,
        f"derive {name}",
        edit={"episodes": edit},
        parts=list(parts.values()),
        derivations=derivations if any(each.fields for each in derivations) else (),
    )


def _reward_giver(head: Snapshot, place: Place) -> int:
    part = head.part(place.part)
    return part.holder("reward").info.derivation if "reward" in part.info.signature.fields else 0


def _refuse_if_inputs_changed(plan: DerivationPlan, head: Snapshot, used: set[str]) -> None:
    """Refuse results that were worked out from values which the store has since replaced."""

    def source(snapshot: Snapshot, field: str) -> str | None:
        earlier = earlier_than(snapshot, plan.name)
        number = giver(earlier, field)
        return earlier[number - 1].id if number else None

    for field in sorted(used):
        if source(plan.base, field) != source(head, field):
            raise StoreError(
                f"Another run changed '{field}' while the derivation '{plan.name}' was reading it. "
                "Nothing was committed. Run it again."
            )
