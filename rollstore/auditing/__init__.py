"""Finding the episodes that stand out from the rest of their store."""

from math import prod

import numpy as np

from rollstore.auditing.cameras import audit_camera
from rollstore.auditing.duplicates import Sketches
from rollstore.auditing.findings import SCORE_LABEL, Audit, Finding, by_episode, ranked
from rollstore.auditing.motion import FEWEST_STEPS, audit_signal
from rollstore.auditing.pauses import Rest
from rollstore.auditing.scores import RARE
from rollstore.auditing.signals import Signal
from rollstore.auditing.stretches import Stretches
from rollstore.auditing.totals import audit_totals
from rollstore.cameras.shapes import is_image
from rollstore.episode import Field, under
from rollstore.errors import UsageError
from rollstore.progress import meter
from rollstore.storage.backends import Location
from rollstore.storage.selection import Selection
from rollstore.storage.store import Store, as_store, selection_of
from rollstore.units import counted
from rollstore.upkeep import labelling

__all__ = ["audit"]

_MOST_ENTRIES = 4096  # A wider field is an embedding or a scan, whose entries mean little alone.
_FEWEST_STRETCHES = 3


def audit(store: Store | Location, *, label: bool = False) -> Audit:
    """Rank the episodes of a store or a selection by how far they stand out from the others.

    It changes nothing, unless `label` keeps each episode's highest score as `meta.audit_score`.
    That is 0 for an episode with no finding.
    """
    selection = selection_of(as_store(store))
    snapshot = selection.snapshot
    with snapshot.lease():
        findings, warnings = examine(selection)
    labelled = None
    if label:
        worst = {episode: found[0]["score"] for episode, found in by_episode(findings).items()}
        scores = {each: {SCORE_LABEL: worst.get(each, 0.0)} for each in selection.ids.tolist()}
        labelled = labelling.label(snapshot.backend.location, scores)["version"]
    return Audit(
        store=snapshot.backend.location,
        version=snapshot.manifest.version,
        episodes=len(selection.ids),
        findings=findings,
        warnings=warnings,
        labelled_version=labelled,
    )


def examine(selection: Selection) -> tuple[list[Finding], list[str]]:
    """The findings, worst first, and warnings of what could not be judged."""
    stretches = Stretches.of(selection)
    if len(stretches) < _FEWEST_STRETCHES:
        return [], [f"An audit compares episodes, so it needs at least {_FEWEST_STRETCHES}."]
    warnings = []
    if (short := np.count_nonzero(stretches.lengths < FEWEST_STEPS)) > RARE * len(stretches):
        warnings.append(
            f"The observations and actions of {counted(int(short), 'episode')} were not judged, as "
            f"that takes at least {FEWEST_STEPS} steps."
        )
    fields, sketches = audited_fields(selection, warnings), Sketches(selection)
    cameras = [name for name, field in fields.items() if is_image(field)]
    rest = Rest(selection.lengths, wanted=bool(cameras))
    steps = int(stretches.lengths.sum())
    meter().begin("Auditing", steps * sum(field.row_bytes for field in fields.values()))
    with np.errstate(all="ignore"):  # What overflows, or has no scale, gets the score 0.
        findings = list(audit_totals(selection, warnings))
        for name in fields:
            if name not in cameras:
                findings += audit_signal(Signal(selection, name), stretches, sketches, rest)
        for name in cameras:
            findings += audit_camera(selection, name, stretches, rest.steps(), warnings)
        findings += sketches.findings()
    return ranked(findings), warnings


def audited_fields(selection: Selection, warnings: list[str]) -> dict[str, Field]:
    """The images, and the observations and actions that are real numbers."""
    fields = {}
    for name, field in selection.fields.items():
        is_signal = under(name, "observation") or under(name, "action")
        is_signal = is_signal and field.numpy_dtype.kind in "biuf" and field.row_bytes > 0
        if not is_signal and not is_image(field):
            continue
        if not is_image(field) and prod(field.shape) > _MOST_ENTRIES:
            warnings.append(f"{name} was left out, as it has over {_MOST_ENTRIES:,} entries.")
            continue
        try:
            selection.require_derived(name)
        except UsageError as error:
            warnings.append(f"{name} was left out. {error}")
        else:
            fields[name] = field
    return fields
