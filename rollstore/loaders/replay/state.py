"""The state behind a `ReplayBuffer`, and the checks on new steps. The caller holds the lock."""

import os
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import torch

from rollstore.episode import ENDINGS, FLAGS, NEXT, Ints, Schema, Values, schema_to_json
from rollstore.errors import EpisodeError, UsageError, listing
from rollstore.loaders.replay.bookkeeping import NEW, OPEN, PIECE_ENDING, PIECE_FINALS, PIECE_ID
from rollstore.loaders.replay.capacity import Capacity
from rollstore.loaders.replay.contents import BufferContents
from rollstore.loaders.replay.incoming import Incoming, StepForm
from rollstore.loaders.replay.pool import Rows, rows_at
from rollstore.loaders.replay.view import BufferView
from rollstore.steps import Steps, broken_promise

Env = int | str

_TERMINATED, _TRUNCATED = map(ENDINGS.index, FLAGS)


class BufferState:
    def __init__(self, capacity: Capacity, ring: bool, device: torch.device) -> None:
        self.capacity, self.ring, self.device = capacity, ring, device
        self._pid = os.getpid()
        self._piece, self._rows = np.ones((4, 1), np.int64), np.empty(2, np.int64)  # For one step.
        self.reset({}, next_id=0)

    @property
    def fields(self) -> Schema:
        return self.contents.pool.fields

    def reset(self, fields: Schema, next_id: int) -> None:
        self.contents = BufferContents(fields, self.capacity, self.ring, self.device, next_id)
        self.open_episodes: dict[Env, int] = {}  # The id of each environment's.
        self._view: BufferView | None = None
        self._form: StepForm | None = None  # That of the last step that `add_step` had to check.
        # What the last step of an environment said would come next, which spares reading the pool.
        self._promised: dict[Env, dict[str, bytes]] = {}
        # The environments of an `add_steps` that was the last change, and their open episodes.
        self._last_call: tuple[Sequence[Env], Ints] | None = None

    def view(self) -> BufferView:
        if self._view is None:
            self._view = BufferView(self.contents, self.contents.episode_table.entries())
        return self._view

    def add(self, steps: Steps) -> int:
        [steps] = self._fitted([steps])
        pieces = np.array([[NEW], [steps.length], [0], [ENDINGS.index(steps.ending or "unknown")]])
        self._append(pieces, steps.data, steps.final, self.fields or steps.fields, whole=True)
        return int(pieces[PIECE_ID, 0])

    def insert(self, episode_id: int, steps: Steps, ending: str, origin: int = 0) -> None:
        """Add a new episode, which is known to fit, and whose id is above all the others."""
        self.contents.episode_table.begin(episode_id, origin)
        pieces = np.array([[episode_id], [steps.length], [0], [ENDINGS.index(ending)]])
        self._append(pieces, steps.data, steps.final, self.fields, whole=True)

    def extend(self, given: list[Steps], env: Env) -> list[int]:
        """Add consecutive steps of an environment, which are cut where its episodes end."""
        given = self._fitted(given)
        ids = [self.open_episodes.get(env, NEW)] + [NEW] * (len(given) - 1)
        endings = [ENDINGS.index(steps.ending or "unfinished") for steps in given]
        pieces = np.array([ids, [steps.length for steps in given], [0] * len(ids), endings])
        self._require_promised(pieces[PIECE_ID, :1], {n: v[:1] for n, v in given[0].data.items()})
        steps = Steps.joined(given)
        self._append(pieces, steps.data, steps.final, self.fields or steps.fields, whole=False)
        self._note(env, int(pieces[PIECE_ID, -1]), endings[-1])
        return list(pieces[PIECE_ID].tolist())

    def add_known_step(self, step: Mapping[str, Any], env: Env) -> int | None:
        """Add a step that needs no conversion. For any other, give None and change nothing."""
        form, episode_id = self._form, self.open_episodes.get(env, NEW)
        if form is None or not form.fits(step) or self._pid != os.getpid():
            return None
        if episode_id != NEW:
            if (promised := self._promised.get(env)) is None:
                return None
            for name, expected in promised.items():
                if self._bytes_of(name, step[name]) != expected:
                    return None
        ending = _TERMINATED if step.get(FLAGS[0]) else _TRUNCATED if step.get(FLAGS[1]) else OPEN
        piece, contents = self._piece, self.contents
        self._view = self._last_call = None
        piece[PIECE_ID, 0], piece[PIECE_ENDING, 0] = episode_id, ending
        if contents.pool.on_host:
            piece[PIECE_FINALS, 0] = contents.number_of(form.finals)
            contents.append_one(piece, self._rows, step, form.finals)
        else:
            data = {n: np.array([step.get(n, False)], f.dtype) for n, f in self.fields.items()}
            final = {n: np.array([step[NEXT + n]], data[n].dtype) for n in form.finals}
            self._append(piece, data, final, self.fields, whole=False)
        episode_id = int(piece[PIECE_ID, 0])
        self._note(env, episode_id, ending, step)
        return episode_id

    def add_step(self, step: Mapping[str, Any], checked: list[Steps], env: Env) -> int:
        """Add any step, and learn its form for the next."""
        [episode_id] = self.extend(checked, env)
        self._form = StepForm.of(step, self.fields)
        if env in self.open_episodes and self._form.fits(step):
            self._note(env, episode_id, OPEN, step)
        return episode_id

    def add_steps(self, incoming: Incoming, envs: Sequence[Env]) -> Ints:
        [steps], count = self._fitted([incoming.steps]), len(envs)
        data, final = incoming.rows("", steps.data), incoming.rows(NEXT, steps.final)
        pieces = np.ones((4, count), np.int64)
        last_envs, before = self._last_call or ((), None)
        if before is None or last_envs != envs:
            before = np.fromiter(map(self.open_episodes.get, envs, repeat(NEW)), np.int64, count)
        terminated, truncated = (steps.data[flag] for flag in FLAGS)
        pieces[PIECE_ID] = before
        endings = pieces[PIECE_ENDING]
        endings[:], endings[truncated], endings[terminated] = OPEN, _TRUNCATED, _TERMINATED
        self._require_promised(before, data)
        self._append(pieces, data, final, self.fields or steps.fields, whole=False)
        self._promised.clear()
        ids: Ints = pieces[PIECE_ID]
        ended, open_ids = terminated | truncated, ids.copy()
        open_ids[ended] = NEW
        changed = np.flatnonzero(open_ids != before)
        for row, episode_id in zip(changed.tolist(), open_ids[changed].tolist(), strict=True):
            if episode_id == NEW:
                del self.open_episodes[envs[row]]
            else:
                self.open_episodes[envs[row]] = episode_id
        self._last_call = envs, open_ids
        return ids

    def end(self, env: Env) -> None:
        if env in self.open_episodes:
            self._view = self._last_call = None
            self._promised.pop(env, None)
            self.contents.episode_table.end(self.open_episodes.pop(env))

    def checkpoint_state(self) -> dict[str, Any]:
        """All that a checkpoint needs besides the episodes."""
        contents, table, opened = self.contents, self.contents.episode_table, []
        for env, episode_id in self.open_episodes.items():
            entry = table.get(episode_id)
            assert entry is not None
            names, row = sorted(contents.finals[entry.finals]), table.final_row(entry)
            opened.append(
                {
                    "env": env,
                    "id": entry.id,
                    "origin": entry.origin,
                    "length": entry.length,
                    "expected": {name: contents.pool.read(name, row) for name in names},
                }
            )
        return {
            "capacity": list(self.capacity),
            "ring": self.ring,
            "next_id": contents.next_id,
            "fields": schema_to_json(self.fields),
            "arrivals": np.diff(table.arrivals(), prepend=0),  # These compress well.
            "open": opened,
        }

    def _fitted(self, given: list[Steps]) -> list[Steps]:
        """New steps, cast to the buffer's fields. Raises if they have others."""
        if self._pid != os.getpid():
            raise UsageError(
                "This is a forked copy of a buffer, so its process would never see these steps. "
                "Record a vector environment from outside, or collect through rollstore.writer."
            )
        fields = self.fields or given[0].fields
        if given[0].data.keys() != fields.keys():
            raise EpisodeError(
                f"The buffer has the fields {listing(fields, 40)}, and these steps have "
                f"{listing(given[0].fields, 40)}. Give the same fields every time."
            )
        return [steps.fitted(fields) for steps in given]

    def _require_promised(self, ids: Ints, data: Mapping[str, Rows]) -> None:
        """Raise unless each row of `data` has the next values that its episode's last step gave."""
        contents = self.contents
        numbers, rows = contents.episode_table.final_rows(ids)
        for number, names in enumerate(contents.finals[1:], start=1):
            promised = rows * (numbers == number)
            for name in names if promised.any() else ():
                if contents.pool.has_bytes(name, promised, data[name]):
                    continue
                at = np.flatnonzero(promised)
                values = data[name] if len(at) == len(ids) else rows_at(data[name], at)
                if not contents.pool.holds(name, rows[at], values):
                    raise broken_promise(name)

    def _append(
        self,
        pieces: Ints,
        data: Mapping[str, Rows],
        final: Mapping[str, Rows],
        fields: Schema,
        whole: bool,
    ) -> None:
        """Add checked steps. The first ones that go in fix the fields."""
        contents, self._view, self._last_call = self.contents, None, None
        if not self.fields:
            contents = BufferContents(
                fields, self.capacity, self.ring, self.device, contents.next_id
            )
        pieces[PIECE_FINALS] = contents.number_of(frozenset(final))
        try:
            contents.append(pieces, data, final, whole)
        except BaseException:  # An episode that the steps ended may have been evicted by then.
            held = contents.episode_table.get
            self.open_episodes = {env: i for env, i in self.open_episodes.items() if held(i)}
            raise
        self.contents = contents

    def _note(
        self, env: Env, episode_id: int, ending: int, step: Mapping[str, Any] | None = None
    ) -> None:
        """Record where an environment stands after a step, which fits the form if it is given."""
        self._promised.pop(env, None)
        if ending != OPEN:
            self.open_episodes.pop(env, None)
            return
        self.open_episodes[env] = episode_id
        if step is not None and self._form is not None:
            finals = self._form.finals
            self._promised[env] = {name: self._bytes_of(name, step[NEXT + name]) for name in finals}

    def _bytes_of(self, name: str, value: Any) -> bytes:
        is_array = type(value) is np.ndarray
        array: Values = value if is_array else np.asarray(value, self.fields[name].dtype)
        return array.tobytes()
