"""Everything that a buffer is, behind its public face. The caller holds the lock."""

import os
from typing import Any, NamedTuple

import numpy as np
import torch

from rollstore.episode import Ints, Schema, Values, schema_to_json, step_bytes
from rollstore.errors import EpisodeError, UsageError, listing
from rollstore.loaders.replay.capacity import Capacity, Load
from rollstore.loaders.replay.contents import BufferContents
from rollstore.loaders.replay.view import BufferView
from rollstore.steps import Steps, require_same

Env = int | str


class Running(NamedTuple):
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
        self.running: dict[Env, Running] = {}
        self._view: BufferView | None = None

    def view(self) -> BufferView:
        if self._view is None:
            self._view = BufferView(self.contents)
        return self._view

    def add(self, steps: Steps) -> int:
        [steps] = self._admit([steps], None)
        self.insert(episode_id := self.next_id, steps, steps.ending or "unknown")
        return episode_id

    def insert(
        self, episode_id: int, steps: Steps, ending: str, origin: int = 0, came: Ints | None = None
    ) -> None:
        """A new episode, which is known to fit, and whose id is above all the others."""
        self._view, self.next_id = None, episode_id + 1
        self.contents.roll.begin(episode_id, origin)
        try:
            self.contents.append(episode_id, steps, ending, came)
        except BaseException:
            self.contents.close(episode_id)
            raise

    def extend(self, pieces: list[Steps], env: Env) -> list[int]:
        pieces, ids = self._admit(pieces, env), []
        for name, values in self.running[env].expected.items() if env in self.running else ():
            require_same(name, values, pieces[0].data[name][:1])
        self._view = None
        for steps in pieces:
            if env not in self.running:
                self.running[env] = Running(self.next_id, {})
                self.contents.roll.begin(self.next_id, 0)
                self.next_id += 1
            ids.append(episode_id := self.running[env].id)
            for part in self._laps(steps):
                self.contents.append(episode_id, part, part.ending or "unfinished")
            if steps.ending:
                del self.running[env]
            else:
                expected = {name: values.copy() for name, values in steps.final.items()}
                self.running[env] = Running(episode_id, expected)
        return ids

    def end(self, env: Env) -> None:
        if env in self.running:
            self._view = None
            self.contents.close(self.running.pop(env).id)

    def outline(self) -> dict[str, Any]:
        """All that a checkpoint needs besides the episodes."""
        view, roll = self.view(), self.contents.roll
        rows = view.rows(np.arange(len(view.ids) * self.ring))
        opened = [(env, roll[each.id], each.expected) for env, each in self.running.items()]
        return {
            "capacity": list(self.capacity),
            "ring": self.ring,
            "next_id": self.next_id,
            "fields": schema_to_json(self.fields),
            "arrivals": np.diff(self.contents.arrivals[rows], prepend=0),  # These compress well.
            "open": [
                {"env": env, "id": e.id, "origin": e.origin, "length": e.length, "expected": values}
                for env, e, values in opened
            ],
        }

    def require_room(self, steps: int, rows: int, row_bytes: int) -> None:
        if self.capacity.excess(Load(1, steps, rows), row_bytes) > 0:
            raise EpisodeError(
                f"An episode of {steps:,} steps is larger than the buffer's capacity of "
                f"{self.capacity}. Raise the capacity, or use ring=True and add it with `extend`."
            )

    def _admit(self, pieces: list[Steps], env: Env | None) -> list[Steps]:
        """All the checks that need the buffer, so that steps go in whole or not at all."""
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
                length = 1
            elif env in self.running and not number:
                length += self.contents.roll[self.running[env].id].length
            self.require_room(length, length + bool(steps.final), row_bytes)
            if not self.ring:
                self._require_closed(Load(1, length, length + bool(steps.final)), env, row_bytes)
        if not self.fields:
            self.reset(fields)
        return pieces

    def _require_closed(self, own: Load, env: Env | None, row_bytes: int) -> None:
        """Open episodes cannot be evicted, so they have to fit beside the new steps."""
        roll, pool = self.contents.roll, self.contents.pool
        held = Load(roll.episodes + 1, roll.steps + own.steps, pool.used + own.rows)
        if self.capacity.excess(held, row_bytes) <= 0:
            return
        others = roll.load([each.id for key, each in self.running.items() if key != env])
        if self.capacity.excess(Load(*np.add(own, others).tolist()), row_bytes) > 0:
            raise EpisodeError(
                f"The open episodes fill the buffer's capacity of {self.capacity}, and only ended "
                "ones are evicted. Raise the capacity, or use ring=True."
            )

    def _laps(self, steps: Steps) -> list[Steps]:
        """Steps in pieces that each fit, for a fragment that is longer than a ring."""
        load = Load(1, steps.length, steps.length + bool(steps.final))
        size = steps.length - self.capacity.excess(load, self.contents.pool.row_bytes)
        if size >= steps.length:
            return [steps]
        return [
            Steps(
                {name: values[start : start + size] for name, values in steps.data.items()},
                steps.final if start + size >= steps.length else {},
            )
            for start in range(0, steps.length, size)
        ]
