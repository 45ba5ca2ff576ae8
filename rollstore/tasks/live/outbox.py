"""The episodes that a writer has accepted and not yet committed."""

import os
import time

from rollstore.episode import Schema
from rollstore.recipe import Recipe
from rollstore.storage.commit import Change, try_commit
from rollstore.storage.manifest import list_versions, read_manifest
from rollstore.storage.snapshot import Snapshot
from rollstore.tasks.live.admission import Admitted
from rollstore.tasks.live.appending import Cap, Staged, appended, stage


class Outbox:
    """A commit that fails, or is interrupted, can be tried again. Nothing is lost or doubled."""

    def __init__(self, head: Snapshot, recipe: Recipe, cap: Cap) -> None:
        self.backend, self.recipe, self.cap = head.backend, recipe, cap
        self.schema: Schema = head.manifest.schema
        self.version = head.manifest.version
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._waiting: list[Admitted] = []
        self._staged: Staged | None = None
        self._tried: tuple[int, Change] | None = None
        self.steps, self.bytes, self.since, self._pid = 0, 0, 0.0, os.getpid()

    def put(self, admitted: Admitted) -> None:
        self._notice_fork()
        episode = admitted.episode
        self.schema = self.schema or episode.signature.core
        self.since = self.since or time.monotonic()
        self.steps += int(episode.lengths[0])
        self.bytes += sum(values.nbytes for values in episode.data.values())
        self._waiting.append(admitted)

    def commit(self) -> None:
        self._notice_fork()
        while self._waiting:
            if self._staged is None:
                self._staged = stage(self.backend, self._waiting)
            if not self._has_landed():
                self._publish(self._staged)
            done = len(self._staged.episodes)
            self._waiting, self._staged, self._tried = self._waiting[done:], None, None
        self._start_afresh()

    def _publish(self, staged: Staged) -> None:
        while True:  # Each lost race is another writer's commit, so the store as a whole moves on.
            head = Snapshot.head(self.backend)
            change = appended(head, staged, self.schema, self.recipe, self.cap)
            self._tried = head.manifest.version + 1, change
            if (manifest := try_commit(head, change)) is not None:
                self.version = manifest.version
                return

    def _has_landed(self) -> bool:
        """Whether the last try got through after all, and only its reply was lost."""
        if self._tried is None or self._tried[0] not in list_versions(self.backend):
            return False
        version, change = self._tried
        if read_manifest(self.backend, version).commit_id != change.commit_id:
            return False
        self.version = version
        return True

    def _notice_fork(self) -> None:
        """What a forked child finds waiting is its parent's to commit."""
        if self._pid != os.getpid():
            self._start_afresh()
