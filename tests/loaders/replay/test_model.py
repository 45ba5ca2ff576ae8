"""A buffer stays equal to a plain list of episodes, whatever is done to it."""

import shutil
import tempfile
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import rollstore
from rollstore.loaders import (
    Epoch,
    Lanes,
    Prioritized,
    ReplayBuffer,
    SegmentLoader,
    Sweep,
    Uniform,
    VisitCount,
)
from rollstore.upkeep import verify
from tests.loaders.reference import assert_same

ROW_BYTES = 8 + 8 + 1 + 1
FIELDS = ["observation", "next_observation", "return_to_go", "timestep"]
ENVS = st.sampled_from([0, 1, "eval"])
ENDINGS = st.sampled_from([None, "terminated", "truncated"])


@dataclass
class Held:
    """Step t of episode e has the observation 1000 e + t, and its time of arrival as its reward."""

    id: int
    env: object  # None once it has ended.
    arrivals: list = field(default_factory=list)
    lost: int = 0
    final: bool = False
    ending: str | None = None

    def observations(self):
        return [1000 * self.id + self.lost + t for t in range(len(self.arrivals))]


class Model:
    def __init__(self, unit, amount, ring):
        self.unit, self.amount, self.ring = unit, amount, ring
        self.episodes, self.ids, self.clock = [], count(), count()

    def size(self, episodes):
        held = [each for each in episodes if each.arrivals]
        steps = sum(len(each.arrivals) for each in held)
        rows = steps + sum(each.final for each in held)
        return {"episodes": len(held), "steps": steps, "rows": rows}[self.unit]

    def open(self, env):
        return next((each for each in self.episodes if each.env == env), None)

    def make_room(self, spared):
        while self.amount and self.size(self.episodes) > self.amount:
            if self.ring:
                oldest = min((e for e in self.episodes if e.arrivals), key=lambda e: e.arrivals[0])
                oldest.arrivals.pop(0)
                oldest.lost += 1
            else:
                closed = (e for e in self.episodes if e.env is None and e is not spared)
                self.episodes.remove(next(closed))
        self.episodes = [each for each in self.episodes if each.arrivals or each.env is not None]


class BufferMachine(RuleBasedStateMachine):
    @initialize(
        kind=st.sampled_from(
            [
                *(("steps", amount, ring) for amount in (6, 15) for ring in (False, True)),
                *(("rows", 12, ring) for ring in (False, True)),
                ("episodes", 2, False),
                ("steps", None, False),
            ]
        ),
        sampler=st.sampled_from([Uniform(), Prioritized(), VisitCount(), Epoch(), Lanes()]),
        tensors=st.booleans(),
    )
    def begin(self, kind, sampler, tensors):
        unit, amount, ring = kind
        self.folder, self.patch = Path(tempfile.mkdtemp()), pytest.MonkeyPatch()
        if tensors:  # What a buffer on a GPU runs.
            self.patch.setattr("rollstore.loaders.replay.pool.NUMPY_DEVICES", ())
        capacity = f"{(amount + 1) * ROW_BYTES}B" if unit == "rows" else amount
        self.buffer = ReplayBuffer(capacity, unit=unit.replace("rows", "steps"), ring=ring)
        self.model, self.sampler = Model(*kind), sampler
        self.loader = self.make_loader(self.buffer)

    def make_loader(self, buffer):
        return SegmentLoader(buffer, 2, 2, fields=FIELDS, pad="after", sampler=self.sampler)

    def teardown(self):
        if hasattr(self, "folder"):
            self.patch.undo()
            shutil.rmtree(self.folder)

    def give(self, env, length, ending, final):
        model = self.model
        old = model.open(env) if env is not None else None
        held = old or Held(-1, env)
        new = [next(model.clock) for _ in range(length)]
        grown = Held(-1, env, held.arrivals + new, final=final)
        others = [e for e in model.episodes if e.env is not None and e is not old]
        needed = [grown, *others] if not model.ring else [grown] * (env is None)
        fits = not model.amount or model.size(needed) <= model.amount
        if fits and not old:
            held.id = next(model.ids)
            model.episodes.append(held)
        seen = 1000 * held.id + held.lost + len(held.arrivals) + np.arange(length)
        steps = {"observation": seen, "reward": np.array(new, float)}
        steps |= {"next_observation": seen + 1} if final else {}
        steps |= {ending: np.arange(length) == length - 1} if ending else {}

        def call():
            return [self.buffer.add(steps)] if env is None else self.buffer.extend(steps, env)

        if not fits:
            with pytest.raises(rollstore.RollstoreError, match="capacity"):
                call()
            return
        assert call() == [held.id]
        held.arrivals, held.final, held.ending = grown.arrivals, final, ending
        held.env = None if ending else env
        model.make_room(spared=held)

    @rule(length=st.integers(1, 7), ending=ENDINGS, final=st.booleans())
    def add(self, length, ending, final):
        self.give(None, length, ending, final)

    @rule(env=ENVS, length=st.integers(1, 7), ending=st.none() | ENDINGS, final=st.booleans())
    def extend(self, env, length, ending, final):
        self.give(env, length, ending, final)

    @rule(env=ENVS)
    def end(self, env):
        self.buffer.end(env)
        if held := self.model.open(env):
            held.env = None
            self.model.make_room(spared=None)

    @precondition(lambda self: len(self.model.episodes) > 1)
    @rule()
    def clear(self):
        self.buffer.clear()
        self.model.episodes = []

    def draw(self, loader):
        batch = next(loader)
        if batch.weight is not None:
            loader.update_priorities(batch.episode, batch.start, batch["return_to_go"][:, 0] + 1)
        return batch

    @precondition(lambda self: self.loader.ready)
    @rule()
    def sample(self):
        self.check(self.draw(self.loader))

    @rule()
    def checkpoint_and_restore(self):
        path, ready = self.folder / "checkpoints", self.loader.ready
        self.buffer.checkpoint(path, self.loader if ready else None)
        assert verify(path)["problems"] == []
        assert rollstore.open(path).episodes["id"].to_pylist() == self.buffer.ids
        before, self.buffer = self.loader, ReplayBuffer.restore(path)
        self.loader = self.make_loader(self.buffer)
        if ready:
            self.loader.load_state_dict(self.buffer.loader_state)
            for _ in range(2):
                assert_same(self.draw(self.loader), self.draw(before))

    @invariant()
    def holds_what_the_list_does(self):
        buffer, held = self.buffer, [each for each in self.model.episodes if each.arrivals]
        arrivals = [arrival for each in held for arrival in each.arrivals]
        assert buffer.ids == [each.id for each in held]
        assert (buffer.num_episodes, buffer.num_steps) == (len(held), len(arrivals))
        assert buffer.nbytes == ROW_BYTES * (len(arrivals) + sum(each.final for each in held))
        if held:
            assert buffer[:]["reward"].tolist() == arrivals
            for batch in SegmentLoader(buffer, None, 9, fields=FIELDS, sampler=Sweep()):
                self.check(batch)
        for each in held:
            found = buffer.read(each.id, ["next_observation", "terminated", "truncated"])
            following = [
                *each.observations()[1:],
                each.observations()[-1] + 1 if each.final else None,
            ]
            assert found["next_observation"].tolist() == following
            for flag in ("terminated", "truncated"):
                assert found[flag].tolist() == [False] * (len(following) - 1) + [
                    each.ending == flag
                ]

    def check(self, batch):
        by_id = {each.id: each for each in self.model.episodes}
        for row, step in batch.mask.nonzero().tolist():
            held, t = by_id[int(batch.episode[row])], int(batch.start[row]) + step
            ahead = held.arrivals[t - held.lost :]
            known = len(ahead) > 1 or held.final
            assert t >= held.lost
            assert [batch[name][row, step] for name in FIELDS] == [
                1000 * held.id + t,
                (1000 * held.id + t + 1) * known,
                sum(ahead),
                t,
            ]


TestBuffer = BufferMachine.TestCase
TestBuffer.settings = settings(max_examples=80, stateful_step_count=30)
