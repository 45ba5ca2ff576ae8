"""Giving each episode the values of the JSON files beside its log."""

import json
from collections import defaultdict
from dataclasses import replace
from typing import Any

from rollstore.errors import SourceError
from rollstore.logs.cutting.episode_numbers import Episode, numbered
from rollstore.logs.cutting.spans import Cut
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import flatten, matches_any
from rollstore.logs.layouts.helpers.meta import as_python, fits_catalog
from rollstore.logs.sidecars import names
from rollstore.logs.sidecars.files import Sidecars
from rollstore.recipe import Recipe

_LARGEST_FILE = 16 << 20  # In bytes.
_MOST_KEYS = 256  # Each becomes a column of the catalog, which is read whole.


def add_meta(
    cuts: list[Cut], episodes: list[Episode], files: Sidecars, recipe: Recipe, findings: Findings
) -> list[Cut]:
    """The cuts with those values in `meta`. A file that cannot be used only gets a warning."""
    found: dict[int | None, dict[str, Any]] = defaultdict(dict)
    parsed = {path: named for path in files.files if (named := names.parse(path, files.stem))}
    for path, named in parsed.items():
        if path.lower().endswith(".json"):
            own = found[named.episode if len(episodes) > 1 else None]
            for key, value in _values(path, files, recipe, findings).items():
                if own.setdefault(key, value) != value:
                    findings.warn(
                        f"The JSON files beside it differ in '{key}'. The first was used."
                    )
    shared = found.pop(None, {})
    numbers = (
        numbered(episodes, {each.episode for each in parsed.values()} - {None}) if found else None
    )
    if found and numbers is None:
        findings.warn(
            "The JSON files beside it are not numbered as its episodes, and were left out."
        )
    meta = [dict(cut.meta) for cut in cuts]
    for i, each in enumerate(episodes):
        cut = cuts[each.cut]
        for key, value in (shared | (found.get(numbers[i], {}) if numbers else {})).items():
            if key not in cut.meta:
                meta[each.cut].setdefault(key, [None] * len(cut.starts))[each.place] = value
            elif cut.meta[key][each.place] != value:
                findings.warn(
                    f"It differs in '{key}' from a JSON file beside it. Its own was used."
                )
    return [replace(cut, meta=own) for cut, own in zip(cuts, meta, strict=True)]


def _values(path: str, files: Sidecars, recipe: Recipe, findings: Findings) -> dict[str, Any]:
    try:
        with files.open(path) as file:
            document = json.loads(file.read(_LARGEST_FILE))
        name = path.rpartition("/")[2].rpartition(".")[0].removeprefix(files.stem).strip("_-.")
        values = flatten(document if isinstance(document, dict) else {name or "json": document})
        if len(values) > _MOST_KEYS:
            raise ValueError(f"it has over {_MOST_KEYS} keys")
    except (ValueError, RecursionError, SourceError) as error:
        findings.warn(f"The file '{path}' beside it cannot be read ({error}), and was left out.")
        return {}
    for key in [key for key in values if matches_any(key, recipe.fields.drop)]:
        findings.dropped[key] = "the recipe drops it"
        del values[key]
    return {k: as_python(value) for k, value in values.items() if fits_catalog(k, value, findings)}
