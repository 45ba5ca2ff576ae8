"""What a recipe's settings mean for a store, whose episodes another recipe has shaped already."""

from rollstore.errors import SourceError
from rollstore.recipe import Recipe, recipe_of
from rollstore.storage.catalog.ledger import Ledger
from rollstore.storage.snapshot import Snapshot

# These interpret a log, and cannot be applied to episodes that are stored.
_FOR_LOGS = ("read", "roles", "cut", "trim")


def left_to_apply(recipe: Recipe, snapshot: Snapshot) -> Recipe:
    """The recipe without the settings that all the store's episodes were read with.

    So one recipe serves for some stores and for their merger, and nothing is applied twice.
    """
    readings = {s.path: s.recipe for s in Ledger(snapshot.table("sources")).ingested.values()}
    sources = snapshot.table("episodes")["source"].unique().to_pylist()
    applied = [recipe_of(text) for text in {readings.get(source, "{}") for source in sources}]
    for section in (*_FOR_LOGS, "fields"):
        for key, default in getattr(Recipe(), section):
            value = getattr(getattr(recipe, section), key)
            if value == default or (section, key) == ("cut", "max_length"):
                continue
            if all(getattr(getattr(each, section), key) == value for each in applied):
                recipe = recipe.changed(section, **{key: default})
            elif section in _FOR_LOGS:
                raise SourceError(
                    f"It is a store, and the recipe's {section}.{key} applies only to logs. Move "
                    "that setting to a [[sources]] entry that matches the logs, or ingest this "
                    "store's logs with it."
                )
    return recipe
