"""`rollstore.writer`: adding episodes to a store from a running program, in periodic commits."""

# A commit at exit can make PyArrow import pandas, which needs this, and by then it is too late.
import concurrent.futures.thread  # noqa: F401
import threading
import time
import warnings
import weakref
from collections.abc import Mapping
from typing import Any, Self

from rollstore.arguments import PathLike, number, whole_number
from rollstore.collecting.appending import Cap
from rollstore.collecting.checking import admit
from rollstore.collecting.pending import PendingEpisodes
from rollstore.errors import EpisodeError, RecipeError, UsageError
from rollstore.logs.recipe_names import check_names
from rollstore.recipe import load_recipe
from rollstore.storage.backends import open_backend
from rollstore.storage.snapshot import Snapshot, stored_recipe

_FLUSH_BYTES = 256 << 20  # A commit is due when this much is waiting, which bounds memory.


class Writer:
    """Adds episodes to a store. Threads can share one, and any number can share a store."""

    def __init__(self, pending: PendingEpisodes, flush_steps: int, flush_seconds: float) -> None:
        """Use `rollstore.writer`. The constructor is not public."""
        self._pending = pending
        self._flush_steps, self._flush_seconds = flush_steps, flush_seconds
        self._lock = threading.RLock()
        self._warned: set[str] = set()
        self._on_drop = weakref.finalize(self, pending.commit)

    def add(self, episode: Mapping[str, Any]) -> None:
        """Check an episode, and keep a copy of it for the next commit.

        Each field has T rows. The last observation is either one more row, or the last row of
        `next_observation`. Single values, and all under "meta", become columns of the catalog.

        An `EpisodeError` means that nothing has changed. Any other `RollstoreError` means that it
        was taken and a commit failed, which the next one makes up for.
        """
        with self._lock:
            pending = self._pending
            if not self._on_drop.alive:
                raise UsageError("The writer is closed. Open another with rollstore.writer.")
            admitted = admit(episode, pending.schema, pending.recipe)
            if pending.cap.first_kept(admitted.episode.lengths):
                raise EpisodeError(
                    f"An episode of {admitted.episode.lengths[0]:,} steps is larger than the cap "
                    f"of {pending.cap.steps:,} steps. Raise max_steps."
                )
            for warning in set(admitted.warnings) - self._warned:
                warnings.warn(warning, stacklevel=2)
                self._warned.add(warning)
            pending.put(admitted)
            if (
                pending.steps >= self._flush_steps
                or pending.bytes >= _FLUSH_BYTES
                or time.monotonic() - pending.since >= self._flush_seconds
            ):
                pending.commit()

    def flush(self) -> int | None:
        """Commit what was added, and give the version. None if there is no store yet."""
        with self._lock:
            self._pending.commit()
            return self._pending.version or None

    def close(self) -> None:
        """Flush, and take no more. If the commit fails, the writer stays open."""
        with self._lock:
            self.flush()
            self._on_drop.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        pending = self._pending
        return f"<Writer to {pending.backend.location!r}: {pending.steps:,} steps to commit>"


def writer(
    path: PathLike,
    *,
    recipe: PathLike | None = None,
    max_steps: int | None = None,
    max_episodes: int | None = None,
    flush_steps: int = 10_000,
    flush_seconds: float = 30,
) -> Writer:
    """A context manager that adds episodes to the store at `path`, which need not exist yet.

    Args:
        recipe: The path of a TOML file whose checks, bounds and splits a new store gets. A store
            that exists keeps its own.
        max_steps, max_episodes: Each commit retires the store's oldest episodes beyond these.
        flush_steps, flush_seconds: `add` commits once this many steps are waiting, or once the
            first of them has waited this long.
    """
    cap = Cap(
        None if max_steps is None else whole_number("max_steps", max_steps, 1),
        None if max_episodes is None else whole_number("max_episodes", max_episodes, 1),
    )
    flush_steps = whole_number("flush_steps", flush_steps, 1)
    flush_seconds = number("flush_seconds", flush_seconds, 0)
    head = Snapshot.head(open_backend(path))
    settings = stored_recipe(head) if recipe is None else load_recipe(recipe)
    if head.manifest.version and settings != stored_recipe(head):
        raise RecipeError(
            f"The store at {head.backend.location} has another recipe, and a writer cannot apply a "
            "new one to what is stored. Leave out `recipe`, or change it with `rollstore ingest`."
        )
    check_names(settings)
    return Writer(PendingEpisodes(head, settings, cap), flush_steps, flush_seconds)
