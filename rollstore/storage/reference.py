"""References: plain JSON values that name a selection of one version, and open it again."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import xxhash

from rollstore.errors import StoreError, UsageError
from rollstore.storage.backends import open_backend
from rollstore.storage.conditions import Choice
from rollstore.storage.manifest import is_in_history, list_versions
from rollstore.storage.selection import Selection
from rollstore.storage.snapshot import Snapshot

_FORMAT = 1
_TYPES = {"path": str, "store": str, "version": int, "commit": str, "select": list, "checksum": str}
_IF_MOVED = 'If that store has moved, open {**reference, "path": its_path}.'
_REMEDY = "Give what `store.reference` returned, with nothing changed but its path."


def make_reference(selection: Selection, choices: Sequence[Choice]) -> dict[str, Any]:
    """The calls of `select` if JSON can hold them, and otherwise a bit for each episode."""
    manifest = selection.snapshot.manifest
    calls = list(map(_as_json, choices))
    if None in calls:
        calls = [{"rows": base64.b64encode(selection.packed()).decode()}]
    return {
        "format": _FORMAT,
        "path": selection.snapshot.backend.location,
        "store": manifest.store_id,
        "version": manifest.version,
        "commit": manifest.commit_id,
        "select": calls,
        "checksum": _checksum(selection),
    }


def open_reference(reference: Mapping[str, Any]) -> tuple[Selection, tuple[Choice, ...]]:
    """The selection that a reference names, and the choices that make it."""
    if isinstance(reference.get("format"), int) and reference["format"] > _FORMAT:
        raise UsageError("This reference is from a newer rollstore. Upgrade rollstore.")
    path = reference.get("path")
    reference = {**reference, "path": path and str(path)}
    for key, kind in _TYPES.items():
        if not isinstance(reference.get(key), kind):
            raise UsageError(f"This is not a reference: it has no valid '{key}'. {_REMEDY}")
    snapshot = _version_of(reference)
    selection = Selection.served(snapshot)
    altered = UsageError(
        f"This reference does not give the episodes that it was made of. {_REMEDY}"
    )
    try:
        choices = tuple(_from_json(call, snapshot) for call in reference["select"])
        for choice in choices:
            selection = selection.narrow(choice.rows(selection, lambda: snapshot.table("episodes")))
    except (AttributeError, IndexError, TypeError, ValueError, zlib.error):
        raise altered from None
    if _checksum(selection) != reference["checksum"]:
        raise altered
    return selection, choices


def _version_of(reference: Mapping[str, Any]) -> Snapshot:
    backend, version = open_backend(reference["path"]), reference["version"]
    if not list_versions(backend):
        raise StoreError(f"The store of this reference is not at {backend.location}. {_IF_MOVED}")
    if Snapshot.open(backend).manifest.store_id != reference["store"]:
        raise StoreError(
            f"{backend.location} holds another store than the one of this reference. {_IF_MOVED}"
        )
    if not is_in_history(backend, version, reference["commit"]):
        raise StoreError(
            f"{backend.location} is a copy of the store of this reference, made before its "
            f"version {version}. Find the store that has that version. {_IF_MOVED}"
        )
    return Snapshot.open(backend, version)


def _as_json(choice: Choice) -> dict[str, Any] | None:
    """The arguments of one call of `select`. None if JSON cannot hold them exactly."""
    if choice.among is not None or choice.where is not None:
        return None
    call: dict[str, Any] = {} if choice.split is None else {"split": str(choice.split)}
    if choice.fraction is None:
        return call
    if not isinstance(choice.fraction, float):
        return None
    return {**call, "fraction": float(choice.fraction), "seed": int(choice.seed)}


def _from_json(call: Mapping[str, Any], snapshot: Snapshot) -> Choice:
    among = Selection.unpacked(snapshot, base64.b64decode(call["rows"])) if "rows" in call else None
    return Choice(call.get("split"), among, None, call.get("fraction"), call.get("seed", 0))


def _checksum(selection: Selection) -> str:
    return xxhash.xxh3_128_hexdigest(selection.ids.astype("<i8").tobytes())
