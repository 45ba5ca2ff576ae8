"""What a recipe's settings mean for a store, whose episodes another recipe has shaped already."""

import json

from rollstore.errors import SourceError
from rollstore.recipe import Recipe, parse_recipe
from rollstore.storage.catalog.ledger import Ledger
from rollstore.storage.snapshot import Snapshot

# These interpret or judge a log as it is parsed, and cannot be applied to stored episodes.
_FOR_LOGS = (
    "read.", "roles.", "cut.", "trim.", "limits.depth", "limits.expansion",
    "checks.time_limit", "checks.not_stored", "checks.padding", "checks.missing_flags",
    "checks.missing_final", "checks.absorbing", "checks.no_boundaries",
    "checks.missing_chunks", "checks.missing_episodes", "checks.file",
)  # fmt: skip


def left_to_apply(recipe: Recipe, snapshot: Snapshot) -> Recipe:
    """The recipe without the settings that all the store's episodes were read with.

    So one recipe serves for some stores and for their merger, and nothing is applied twice.
    """
    readings = {s.path: s.recipe for s in Ledger(snapshot.table("sources")).ingested.values()}
    sources = snapshot.table("episodes")["source"].unique().to_pylist()
    applied = [json.loads(text) for text in {readings.get(source, "{}") for source in sources}]
    left = recipe.settings()
    for section in sorted(left.keys() - {"duplicates"}):
        for key, value in list(left[section].items()):
            name = f"{section}.{key}"
            is_applied = all(each.get(section, {}).get(key) == value for each in applied)
            if _is_for_logs(name, value) and not is_applied:
                raise SourceError(
                    f"It is a store, and the recipe's {name} applies only to logs. Move that "
                    "setting to a [[sources]] entry that matches the logs, or ingest this store's "
                    "logs with it."
                )
            by_place = name == "split.group" and value in ("source", "folder")
            if is_applied and (section == "fields" or by_place or _is_for_logs(name, value)):
                del left[section][key]
    return parse_recipe(left, "The recipe")


def _is_for_logs(name: str, value: object) -> bool:
    """A check that only warns of a log, or is off, asks nothing of a store."""
    asks_nothing = name.startswith("checks.") and value != "refuse"
    return name.startswith(_FOR_LOGS) and name != "cut.max_length" and not asks_nothing
