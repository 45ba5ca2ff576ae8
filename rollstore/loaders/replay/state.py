"""The state behind a `ReplayBuffer`, and the checks on new steps. The caller holds the lock."""

import os
from typing import Any, NamedTuple

import numpy as np
import torch

from rollstore.episode import Ints, Schema, Values, schema_to_json, step_bytes
from rollstore.errors import EpisodeError, UsageError, listing
from rollstore.loaders.replay.capacity import Capacity, Usage
from rollstore.loaders.replay.contents import BufferContents, rows_for
from rollstore.loaders.replay.view import BufferView
from rollstore.steps import Steps, require_same

Env = int | str


class OpenEpisode(NamedTuple):
    """An environment's open episode."""

    id: int
    expected: dict[str, Values]  # What its last step said would come next.


class BufferState:
    def __init__(self, capacity: Capacity, ring: bool, device: torch.device) -> None:
        self.capacity, self.ring, self.device = capacity, ring, device
        self.next_id, self._pid = 0, os.getpid()
        self.reset({})

    @property
    def fields(self) -> Schema:
        return self.contents.pool.fields

    def reset(self, fields: Schema) -> None:
        self.contents = BufferContents(fields, self.capacity, self.ring, self.device)
        self.open_episodes: dict[Env, OpenEpisode] = {}
        self._view: BufferView | None = None

    def view(self) -> BufferView:
        if self._view is None:
            self._view = BufferView(self.contents)
        return self._view

    def add(self, steps: Steps) -> int:
        [steps] = self._admit([steps], None)
        episode_id = self.next_id
        self.insert(episode_id, steps, steps.ending or "unknown")
        return episode_id

    def insert(
        self,
        episode_id: int,
        steps: Steps,
        ending: str,
        origin: int = 0,
        arrivals: Ints | None = None,
    ) -> None:
        """Add a new episode, which is known to fit, and whose id is above all the others."""
        self._view, self.next_id = None, episode_id + 1
        self.contents.episode_table.begin(episode_id, origin)
        try:
            self.contents.append(episode_id, steps, ending, arrivals)
        except BaseException:
            self.contents.close(episode_id)
            raise

    def extend(self, pieces: list[Steps], env: Env) -> list[int]:
        pieces, ids = self._admit(pieces, env), []
        if env in self.open_episodes:
            for name, values in self.open_episodes[env].expected.items():
                require_same(name, values, pieces[0].data[name][:1])
        self._view = None
        for steps in pieces:
            if env not in self.open_episodes:
                self.open_episodes[env] = OpenEpisode(self.next_id, {})
                self.contents.episode_table.begin(self.next_id, 0)
                self.next_id += 1
            episode_id = self.open_episodes[env].id
            ids.append(episode_id)
            for part in self._split_to_fit(steps):
                self.contents.append(episode_id, part, part.ending or "unfinished")
            if steps.ending:
                del self.open_episodes[env]
            else:
                expected = {name: values.copy() for name, values in steps.final.items()}
                self.open_episodes[env] = OpenEpisode(episode_id, expected)
        return ids

    def end(self, env: Env) -> None:
        if env in self.open_episodes:
            self._view = None
            self.contents.close(self.open_episodes.pop(env).id)

    def checkpoint_state(self) -> dict[str, Any]:
        """All that a checkpoint needs besides the episodes."""
        view = self.view()
        rows = view.rows(np.arange(len(view.ids))) if self.ring else np.arange(0)
        opened = []
        for env, episode in self.open_episodes.items():
            entry = self.contents.episode_table[episode.id]
            opened.append(
                {
                    "env": env,
                    "id": entry.id,
                    "origin": entry.origin,
                    "length": entry.length,
                    "expected": episode.expected,
                }
            )
        return {
            "capacity": list(self.capacity),
            "ring": self.ring,
            "next_id": self.next_id,
            "fields": schema_to_json(self.fields),
            "arrivals": np.diff(self.contents.arrivals[rows], prepend=0),  # These compress well.
            "open": opened,
        }

    def require_room(self, steps: int, rows: int, row_bytes: int) -> None:
        if self.capacity.excess(Usage(1, steps, rows), row_bytes) > 0:
            raise EpisodeError(
                f"An episode of {steps:,} steps is larger than the buffer's capacity of "
                f"{self.capacity}. Raise the capacity, or use ring=True and add it with `extend`."
            )

    def _admit(self, pieces: list[Steps], env: Env | None) -> list[Steps]:
        """Check new steps against the buffer, and return them fitted to its fields.

        Every check is made here first, so that steps go in whole or not at all.
        """
        if self._pid != os.getpid():
            raise UsageError(
                "This is a forked copy of a buffer, so its process would never see these steps. "
                "Record a vector environment from outside, or collect through rollstore.writer."
            )
        fields = self.fields or pieces[0].fields
        if pieces[0].data.keys() != fields.keys():
            raise EpisodeError(
                f"The buffer has the fields {listing(fields, 40)}, and these steps have "
                f"{listing(pieces[0].fields, 40)}. Give the same fields every time."
            )
        pieces = [steps.fitted(fields) for steps in pieces]
        row_bytes = step_bytes(fields)
        for number, steps in enumerate(pieces):
            length = steps.length
            if self.ring and env is not None:
                length = 1  # A ring overwrites the episode's own start, so one step has to fit.
            elif env in self.open_episodes and number == 0:
                length += self.contents.episode_table[self.open_episodes[env].id].length
            self.require_room(length, rows_for(length, steps), row_bytes)
            if not self.ring:
                self._require_room_beside_open(
                    Usage(1, length, rows_for(length, steps)), env, row_bytes
                )
        if not self.fields:
            self.reset(fields)
        return pieces

    def _require_room_beside_open(self, own: Usage, env: Env | None, row_bytes: int) -> None:
        """Raise unless the new steps fit beside the open episodes, which cannot be evicted."""
        table, pool = self.contents.episode_table, self.contents.pool
        held = Usage(table.episodes + 1, table.steps + own.steps, pool.used + own.rows)
        if self.capacity.excess(held, row_bytes) <= 0:
            return
        others = table.usage([each.id for key, each in self.open_episodes.items() if key != env])
        if self.capacity.excess(Usage(*np.add(own, others).tolist()), row_bytes) > 0:
            raise EpisodeError(
                f"The open episodes fill the buffer's capacity of {self.capacity}, and only ended "
                "ones are evicted. Raise the capacity, or use ring=True."
            )

    def _split_to_fit(self, steps: Steps) -> list[Steps]:
        """Split steps into pieces that each fit. Only a ring is given more than it can hold."""
        usage = Usage(1, steps.length, rows_for(steps.length, steps))
        size = steps.length - self.capacity.excess(usage, self.contents.pool.row_bytes)
        if size >= steps.length:
            return [steps]
        return [
            Steps(
                {name: values[start : start + size] for name, values in steps.data.items()},
                steps.final if start + size >= steps.length else {},
            )
            for start in range(0, steps.length, size)
        ]
