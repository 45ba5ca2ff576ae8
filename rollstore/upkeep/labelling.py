"""Labels: per-episode values that people give after ingestion, and that win over a log's own."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rollstore.arguments import PathLike, whole_number
from rollstore.errors import UsageError, listing
from rollstore.logs.layouts.helpers.meta import LARGEST_META
from rollstore.steps import leaves
from rollstore.storage.backends import Location, open_backend
from rollstore.storage.catalog.meta_columns import concat, meta_column
from rollstore.storage.catalog.overrides import joined_labels, with_overrides
from rollstore.storage.catalog.row_edits import updated
from rollstore.storage.catalog.tables import META, tuples
from rollstore.storage.commit import Change, commit
from rollstore.storage.snapshot import Snapshot, writer_lease
from rollstore.storage.store import PUBLIC_COLUMNS
from rollstore.upkeep.history import Commit
from rollstore.upkeep.label_files import read_label_file

ByEpisode = dict[int, Any]  # The values of one key, by episode id.

_INT64 = range(-(2**63), 2**63)


def label(store: Location, labels: Mapping[int, Mapping[str, Any]] | PathLike) -> Commit:
    """Commit a version in which some episodes have these values as `meta.<key>`.

    `labels` is a dict such as `{3: {"success": True}}`, or the path of a CSV or JSON file with an
    `id` column. A label wins over the log's value, and None leaves the episode with no value. In a
    file, a blank cell or a null changes nothing.
    """
    backend = Snapshot.open(open_backend(store)).backend
    with writer_lease(backend):
        base = Snapshot.head(backend)
        if isinstance(labels, str | os.PathLike):
            text = [each.name for each in base.table("episodes").schema if each.type == pa.string()]
            labels = read_label_file(Path(labels).expanduser(), text)
        ids, by_key = _checked(labels)
        outcome = commit(base, lambda head: _labelling(head, ids, by_key))
    return Commit(version=outcome.version, committed=outcome.committed)


def _labelling(head: Snapshot, ids: set[int], by_key: dict[str, ByEpisode]) -> Change | None:
    """The change that gives the labels, or None if the episodes have them already."""
    episodes = head.table("episodes")
    had = dict(tuples(episodes, "id", "labels"))
    if unknown := sorted(ids - had.keys()):
        raise UsageError(
            f"Version {head.manifest.version} has no episode with the id {listing(unknown)}, so "
            "nothing was labelled. Take ids from `store.episodes`."
        )
    given: ByEpisode = defaultdict(dict)
    for key, values in by_key.items():
        for episode, value in zip(values, _fitted(META + key, values, episodes), strict=True):
            given[episode][key] = value
    joined = {each: joined_labels([had[each], json.dumps(new)]) for each, new in given.items()}
    changed = {episode: text for episode, text in joined.items() if text != had[episode]}
    if not changed:
        return None
    changes = pa.table({"id": list(changed), "labels": list(changed.values())})

    def edit(rows: pa.Table) -> pa.Table:
        # A column that has no value left would still force its type on the other files' labels.
        names = [META + key for key in by_key if META + key in rows.column_names]
        if empty := [name for name in names if rows[name].null_count == len(rows)]:
            rows = rows.drop_columns(empty)
        labelled = updated(rows, changes)
        return rows if labelled is rows else with_overrides(labelled)

    return Change.of(head, f"label {listing(by_key, 3)}", edit={"episodes": edit})


def _fitted(name: str, by_episode: ByEpisode, episodes: pa.Table) -> list[Any]:
    """Labels in the type of their column. They may change it only from integers to floats.

    A column whose every value they replace can take any type.
    """
    values = list(by_episode.values())
    column = meta_column(values)
    if column.to_pylist() != values:
        raise UsageError(
            f"The labels for '{name}' mix types: there is {_examples(by_episode)}. Make them all "
            "numbers or all text, in lists of one depth if any is a list."
        )
    if name not in episodes.column_names:
        if alike := [each for each in episodes.column_names if each.lower() == name.lower()]:
            raise UsageError(
                f"The label '{name}' differs from the store's '{alike[0]}' only in case. Spell it "
                "like that to replace its values, or choose another key."
            )
        return list(column.to_pylist())
    stored = episodes[name]
    with suppress(pa.ArrowException):
        if (cast := column.cast(stored.type).to_pylist()) == values:
            return list(cast)
    others = stored.filter(pc.invert(pc.is_in(episodes["id"], pa.array(list(by_episode)))))
    others = others.drop_null()
    joined = concat([pa.table({name: others}), pa.table({name: column})])[name]
    if len(others) and (stored.type == pa.bool_() or joined.type == pa.string()):
        raise UsageError(
            f"'{name}' holds values such as {others[0].as_py()!r:.40}, and the labels have "
            f"{_examples(by_episode)}. Give them that type, use another key, or label every "
            "episode that has a value."
        )
    return list(column.to_pylist())


def _examples(by_episode: ByEpisode) -> str:
    """One label of each type, for a message."""
    of_type = {type(value): each for each, value in by_episode.items() if value is not None}
    return " and ".join(f"{by_episode[each]!r:.40} for episode {each}" for each in of_type.values())


def _checked(labels: object) -> tuple[set[int], dict[str, ByEpisode]]:
    """The ids that are named, and the labels by key as plain Python values."""
    if not isinstance(labels, Mapping) or not all(isinstance(v, Mapping) for v in labels.values()):
        raise UsageError(
            'labels must be a dict such as {3: {"success": True}}, or the path of a CSV or JSON '
            f"file. It is {labels!r:.80}."
        )
    ids = set()
    by_key: dict[str, ByEpisode] = defaultdict(dict)
    for given, values in labels.items():
        ids.add(episode := whole_number("An episode id", given, 0))
        for name, value in leaves(values):
            if name in PUBLIC_COLUMNS:
                raise UsageError(
                    f"A label cannot change an episode's '{name}'. Leave that out, or call it "
                    f"'{META}{name}' to keep it as a value of its own."
                )
            key = name.removeprefix(META)
            if not key or not key.isprintable():
                raise UsageError(f"A label's key must be a name such as 'success', not {name!r}.")
            if episode in by_key[key]:
                raise UsageError(f"Episode {episode} has two labels for '{META}{key}'. Keep one.")
            try:
                by_key[key][episode] = None if value is None else _plain(value)
            except ValueError:
                raise UsageError(
                    f"The label '{name}' of episode {episode} is {value!r:.80}. Make it text, a "
                    f"boolean, a finite number of 64 bits or a list of up to {LARGEST_META:,} of "
                    "these, or leave it out."
                ) from None
    return ids, by_key


def _plain(value: Any) -> Any:
    """A value as JSON and the catalog both hold it. Raises `ValueError` if they cannot."""
    if hasattr(value, "tolist"):  # An array or a tensor.
        value = value.tolist()
    if isinstance(value, list | tuple):
        items = list(map(_plain, value))
        if _size(items) <= LARGEST_META:
            return items
    elif isinstance(value, str):
        return value.encode().decode()  # Half of a surrogate pair fails here.
    elif isinstance(value, float) and math.isfinite(value):
        return float(value)
    elif isinstance(value, int) and int(value) in _INT64:
        return value
    raise ValueError(value)


def _size(value: Any) -> int:
    return sum(map(_size, value)) if isinstance(value, list) else 1
