"""The episodes that a writer has accepted and not yet committed."""

import os
import time
import warnings
from typing import NamedTuple

from rollstore.collecting.appending import Cap, Staged, appended, stage
from rollstore.collecting.checking import Admitted, checked
from rollstore.episode import Schema
from rollstore.errors import EpisodeError, StoreError
from rollstore.logs.recipe_names import check_names
from rollstore.recipe import Recipe
from rollstore.storage.commit import Change, commit
from rollstore.storage.manifest import list_versions, read_manifest
from rollstore.storage.retention.leases import Lease
from rollstore.storage.snapshot import Snapshot, stored_recipe, writer_lease


class _Attempt(NamedTuple):
    """A commit that was tried, and whose outcome may be unknown."""

    version: int
    commit_id: str


class PendingEpisodes:
    """Episodes that wait for a commit.

    A commit that fails, or is interrupted, can be tried again. Nothing is lost or doubled.
    """

    def __init__(self, head: Snapshot, recipe: Recipe, cap: Cap) -> None:
        self.backend, self.recipe, self.cap = head.backend, recipe, cap
        self.schema: Schema = head.manifest.schema
        self.version = head.manifest.version
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._lease: Lease | None = None
        self._refusals: list[str] = []
        self._waiting: list[Admitted] = []
        self._staged: Staged | None = None
        self._attempt: _Attempt | None = None
        self.steps, self.bytes, self.since, self._pid = 0, 0, 0.0, os.getpid()

    def put(self, admitted: Admitted) -> None:
        self._reset_if_forked()
        episode = admitted.episode
        self.schema = self.schema or episode.signature.core
        self.since = self.since or time.monotonic()
        self.steps += int(episode.lengths[0])
        self.bytes += sum(values.nbytes for values in episode.data.values())
        for name in episode.signature.cameras:
            self.bytes += sum(len(frame.clip.load()) for frame in episode.data[name])
        self._waiting.append(admitted)

    def commit(self) -> None:
        self._reset_if_forked()
        if self._last_attempt_succeeded():
            self._forget_staged()
        notes: list[str] = []
        if self._waiting:
            self._lease = self._lease or writer_lease(self.backend)
            outcome = commit(Snapshot.head(self.backend), self._change)
            if outcome.committed:
                self.version, notes = outcome.version, outcome.warnings
        refusals = self._refusals
        self._start_afresh()
        for note in notes:
            warnings.warn(note, stacklevel=3)
        if refusals:
            raise StoreError(
                f"The store got another recipe, which refuses {len(refusals):,} of the episodes "
                f"that were waiting. The others were committed. The first: {refusals[0]}"
            )

    def _change(self, head: Snapshot) -> Change | None:
        if head.manifest.version and stored_recipe(head) != self.recipe:
            self._adopt(stored_recipe(head))
        if not self._waiting:
            return None
        self._staged = stage(self.backend, self._waiting, self._staged)
        change = appended(head, self._staged, self.schema, self.recipe, self.cap)
        self._attempt = _Attempt(head.manifest.version + 1, change.commit_id)
        return change

    def _forget_staged(self) -> None:
        """Drop the staged episodes, which are committed. Any that came after them still wait."""
        assert self._staged is not None
        self._waiting = self._waiting[len(self._staged.episodes) :]
        self._staged = self._attempt = None

    def _adopt(self, recipe: Recipe) -> None:
        """Switch to the store's new recipe, and check the waiting episodes again.

        Any parts that they were staged in are left to `gc`.
        """
        check_names(recipe)
        passed = []
        for each in self._waiting:
            try:
                passed.append(checked(each.episode, each.meta, recipe))
            except EpisodeError as error:
                self._refusals.append(str(error))
        self.recipe, self._waiting, self._staged, self._attempt = recipe, passed, None, None

    def _last_attempt_succeeded(self) -> bool:
        """Whether the last try got through after all, and only its reply was lost."""
        attempt = self._attempt
        if attempt is None or attempt.version not in list_versions(self.backend):
            return False
        if read_manifest(self.backend, attempt.version).commit_id != attempt.commit_id:
            return False
        self.version = attempt.version
        return True

    def _reset_if_forked(self) -> None:
        """In a forked child, drop the waiting episodes, which the parent will commit."""
        if self._pid != os.getpid():
            self._start_afresh()
