"""Checking an episode that was handed to a writer, as ingestion would."""

import json
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from rollstore.cameras.frames import FrameError
from rollstore.cameras.pictures import picture_camera, picture_frames
from rollstore.episode import (
    CORE_ROLES,
    FLAGS,
    NEXT,
    Episodes,
    Schema,
    Values,
    is_core,
    schema_difference,
    under,
)
from rollstore.errors import EpisodeError, SourceError
from rollstore.logs.checks import validate
from rollstore.logs.checks.base import CheckInput
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.meta import LARGEST_META
from rollstore.logs.vocabulary import TIERS, plain
from rollstore.recipe import Recipe
from rollstore.steps import arrays_of, as_array, leaves, whole_episode
from rollstore.storage.catalog.digests import content_columns, digests
from rollstore.storage.catalog.splits import fixed_splits, split_keys
from rollstore.storage.catalog.tables import META, WRITER
from rollstore.storage.catalog.take_hashes import uncut_hashes


class Admitted(NamedTuple):
    """An episode that has passed its checks, and is ready to be written."""

    episode: Episodes  # In memory of its own.
    meta: dict[str, Any]
    row: dict[str, Any]  # What the catalog will say of it, as far as that is known.
    warnings: list[str]


def admit(raw: object, schema: Schema, recipe: Recipe) -> Admitted:
    """Copy and check an episode. `schema` is empty if it is the first of its store."""
    values, meta = _split_steps_and_meta(raw)
    kept = []
    if recipe.cut.next_observation == "keep":
        kept = [NEXT + name for name, _ in values if under(name, "observation")]
    arrays = arrays_of(((n, _frames_if_files(n, v)) for n, v in values), schema, text=True)
    steps = whole_episode(arrays, kept).fitted(schema)
    data = {name: np.array(rows, order="C") for name, rows in steps.data.items()}
    final = {name: np.array(rows, order="C") for name, rows in steps.final.items()}
    for name, rows in final.items():
        if rows.dtype != data[name].dtype:
            raise EpisodeError(f"Give '{name}' and '{NEXT}{name}' alike: as files, or as pixels.")
    episode = Episodes(np.array([steps.length]), data, final)
    if schema and (difference := schema_difference(schema, episode.signature.core)):
        raise _refusal("schema", *difference)
    if not episode.signature.core:
        raise EpisodeError(
            "The episode has no 'observation', 'action' or 'reward'. Give its fields these names."
        )
    try:
        json.dumps([list(data), meta], ensure_ascii=False).encode()
        return checked(episode, meta, recipe)
    except UnicodeEncodeError as error:
        raise EpisodeError(f"The episode has text that is not valid Unicode: {error}.") from None


def checked(episode: Episodes, meta: dict[str, Any], recipe: Recipe) -> Admitted:
    """Run the recipe's checks on an episode, and make its row for the catalog."""
    data = episode.data
    ending = next((flag for flag in FLAGS if data[flag][-1]), "unknown")
    findings = Findings(WRITER, recipe.checks)
    clocks = (name for tier in TIERS["time"] for name in data if plain(name) in tier)
    clock = next(clocks, None) if recipe.roles.time is None else str(recipe.roles.time)
    hashes, listed = digests(episode), {name: [value] for name, value in meta.items()}
    try:
        validate(CheckInput(episode, np.array([ending]), clock, recipe), episode.starts, findings)
        [key] = split_keys(episode, hashes, recipe.split, WRITER, listed)
    except SourceError as error:
        raise EpisodeError(f"The episode was not added. {error}") from None
    if findings.quarantine:
        entry = findings.quarantine[0]
        raise _refusal(entry["check"], entry["field"], entry["expected"], entry["found"])
    row = {name: value for name, [value] in content_columns(episode, hashes).items()}
    row |= {name: int(value) for name, [value] in uncut_hashes(episode).items()}
    row |= {"take_offset": 0, "take_edges": 0}
    row |= {"ending": ending, "split_key": key, "split": fixed_splits(recipe.split, listed, 1)[0]}
    row |= {"source": WRITER, "source_row": 0, **{META + k: v for k, v in meta.items()}}
    return Admitted(episode, meta, row, [*findings.warnings, *_role_name_warnings(data)])


def _role_name_warnings(names: Iterable[str]) -> Iterator[str]:
    """Warn of names that ingestion would take for a role. A writer keeps names as they are."""
    heads = dict.fromkeys(name.partition(".")[0] for name in names)
    for head, role in product(heads, CORE_ROLES):
        if role not in heads and plain(head) in TIERS[role][0]:
            yield f"'{head}' is stored as a plain field. Call it '{role}' if it is that."


def _split_steps_and_meta(raw: object) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """Separate the values with a row for each step from those that describe the whole episode."""
    steps, meta = [], {}
    for name, value in leaves(raw):
        if under(name, "meta") or not (is_core(name) or name in FLAGS or _has_rows(value)):
            meta[name.removeprefix(META)] = None if value is None else _meta_value(name, value)
        else:
            steps.append((name, value))
    return steps, meta


def _frames_if_files(name: str, rows: Any) -> Any:
    """Rows of bytes as a camera, whose files stay as they are. Other values pass unchanged."""
    if not (_has_rows(rows) and len(rows) and isinstance(rows, list | tuple | np.ndarray)):
        return rows
    if not all(isinstance(row, bytes | bytearray) for row in rows):
        return rows
    files, remedy = list(map(bytes, rows)), "Give a JPEG or PNG file of one size for each step."
    try:
        camera, *others = dict.fromkeys(map(picture_camera, files))
    except FrameError as error:
        raise EpisodeError(f"'{name}' holds {error}. {remedy}") from None
    if others:
        raise EpisodeError(f"'{name}' holds pictures of {camera} and of {others[0]}. {remedy}")
    return picture_frames(files, camera)


def _has_rows(value: Any) -> bool:
    return bool(getattr(value, "ndim", isinstance(value, list | tuple | range)))


def _meta_value(name: str, value: Any) -> Any:
    array: Values = as_array(name, value)
    if array.dtype.kind not in "biufU" or array.size > LARGEST_META:
        raise EpisodeError(
            f"'{name}' describes the whole episode, so it must be text, a number, or up to "
            f"{LARGEST_META:,} of them. Convert it, or leave it out."
        )
    return array.tolist()


def _refusal(check: str, field: str | None, expected: str, found: str) -> EpisodeError:
    subject = f"'{field}'" if field else "It"
    remedies = {"schema": "use another store", "frames": "leave the episode out"}
    remedy = remedies.get(check, f"set checks.{check} in the recipe")
    return EpisodeError(
        f"The episode was not added. {subject} failed the {check} check: expected {expected}, "
        f"found {found}. Correct it, or {remedy}."
    )
