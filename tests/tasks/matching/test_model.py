"""A store agrees with the model through any order of changes to its logs, its recipe and itself.

For a long run with new random choices, set ROLLSTORE_MODEL_RUNS to a number of histories.
"""

import os
import shutil
from copy import deepcopy
from dataclasses import replace

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import rollstore
from rollstore import upkeep
from rollstore.storage.backends import open_backend
from rollstore.storage.snapshot import Snapshot
from tests.tasks.matching import logs
from tests.tasks.matching.logs import Log
from tests.tasks.matching.model import Model, Recipe, Served

RUNS = int(os.environ.get("ROLLSTORE_MODEL_RUNS", "0"))
WRITTEN = 900 * logs.STEPS_PER_RECORDING  # The first step that a writer adds. No log gets so far.

PICK = st.integers(0, 11)
FILE_EVENTS = [
    *["grow"] * 5,
    *["shrink", "new", "copy", "move", "snapshot", "delete"],
    *["reward", "reward", "extra", "note", "first_index"],
]
EVENTS = st.lists(st.tuples(st.sampled_from(FILE_EVENTS), PICK, PICK), max_size=3)
SETTINGS = ["max_length", "max_length", "cast", "drop", "rename", "bounds", "salt"]


def pick(among, number):
    among = list(among)
    return among[number % len(among)]


def relabel(episode):
    return {"reward": episode["logged.reward"] + logs.DERIVED}


def decode(store, row):
    """Checks that an episode's values belong together, and tells where they came from."""
    values = store.read(row["id"])
    steps = (values["action"][:, 0] - 1).tolist()
    assert steps == list(range(steps[0], steps[0] + row["length"]))
    np.testing.assert_array_equal(values["observation"], logs.observations(steps))
    np.testing.assert_array_equal(values["reward"], logs.rewards(steps, int(values["reward"][0])))
    extra = [values[name] for name in ("extra", "bonus") if name in values]
    for column in extra:
        np.testing.assert_array_equal(column, np.array(steps) + 0.25)
    ends = steps[-1] % logs.STEPS_PER_RECORDING + 1 == logs.length(steps[0])
    assert (row["ending"] == "terminated") == ends == values["terminated"][-1]
    derived, reward = divmod(int(values["reward"][0]), logs.DERIVED)
    assert bool(derived) == bool(row.get("derived.relabel"))
    note, label = row.get("meta.note"), row.get("meta.label")
    return Served(
        row["id"], tuple(steps), row["split"], reward, bool(extra), note, label, bool(derived)
    )


class History(RuleBasedStateMachine):
    def __init__(self, work):
        super().__init__()
        self.work, self.model = work, Model()
        self.files, self.moves, self.named = {}, {}, 0
        self.served, self.versions = [], {}
        self.written = WRITTEN

    def teardown(self):
        shutil.rmtree(self.work.folder)

    # Changes to the logs

    def save(self, log, name=None):
        name = name or self.new_name()
        self.files[name] = log
        self.work.save(name, log.tree())

    def new_name(self):
        """Names that sort in no relation to their age."""
        self.named += 1
        return f"{self.named * 3 % 7}-{self.named}.pkl"

    def change_file(self, event, which, amount):
        name = pick(self.files, which)
        log = self.files[name]
        if event == "grow":
            self.save(replace(log, stop=log.stop + 1 + amount % 6), name)
        elif event == "shrink":
            self.save(replace(log, stop=max(log.stop - 1 - amount % 6, 2)), name)
        elif event == "new":
            self.save(replace(log, form=pick(logs.FORMS, amount), stream=amount % 3))
        elif event == "copy":
            self.save(log)
        elif event == "snapshot":
            self.save(replace(log, stop=log.stop + 1 + amount % 6))
        elif event == "move":
            new = self.new_name()
            (self.work.logs / name).rename(self.work.logs / new)
            self.files[new], self.moves[new] = self.files.pop(name), self.moves.pop(name, name)
        elif event == "delete" and len(self.files) > 1:
            (self.work.logs / name).unlink()
            del self.files[name]
        elif event == "extra":
            self.save(replace(log, extra=not log.extra), name)
        elif event in ("reward", "note", "first_index"):
            self.save(replace(log, **{event: (getattr(log, event) + 1 + amount % 2) % 3}), name)

    # Ingestion

    @initialize(
        form=st.sampled_from(logs.FORMS),
        stop=st.integers(2, 14),
        capacity=st.sampled_from([4, 6, 12]),
        finals=st.booleans(),
        max_length=st.sampled_from([0, 0, 3]),
    )
    def begin(self, form, stop, capacity, finals, max_length):
        self.finals = finals
        self.save(Log(form, 0, stop, capacity, finals))
        self.run([], Recipe(max_length))

    def run(self, events, recipe, mirror=False):
        for event in events:
            self.change_file(*event)
        try:
            self.commit(recipe, mirror)
        except rollstore.RollstoreError as error:
            # A cast cannot be undone for the episodes whose logs are gone.
            if recipe.cast >= self.model.recipe.cast or "cannot be read again" not in str(error):
                raise
            assert self.look() == self.served
            recipe = self.model.recipe
            self.commit(recipe, mirror)
        self.model.ingest(self.files, self.moves, recipe)
        self.moves = {}
        served = self.look()
        if mirror:
            self.model.mirror(self.files, served)
        self.check(served)
        assert not self.commit(recipe, mirror)["committed"]

    def commit(self, recipe, mirror):
        work, before = self.work, len(self.stored()) if self.versions else 0
        path = work.recipe(recipe.text())
        summary = rollstore.ingest(work.logs, work.path, recipe=path, mirror=mirror, workers=1)
        counts = summary["episodes"]
        assert len(self.stored()) == before + counts["added"] - counts["removed"]
        return summary

    @rule(events=EVENTS)
    def ingest(self, events):
        self.run(events, self.model.recipe)

    @rule(events=EVENTS)
    def mirror(self, events):
        self.run(events, self.model.recipe, mirror=True)

    @rule(events=EVENTS, setting=st.sampled_from(SETTINGS), amount=PICK)
    def change_recipe(self, events, setting, amount):
        old = getattr(self.model.recipe, setting)
        others = {"max_length": {0, 2, 3}, "salt": {0, 1, 2}}.get(setting, {False, True}) - {old}
        self.run(events, replace(self.model.recipe, **{setting: pick(sorted(others), amount)}))

    # Changes to the store

    @rule(spare=st.integers(0, 3))
    def cap(self, spare):
        """A writer adds an episode, and its cap retires the oldest."""
        self.written += logs.STEPS_PER_RECORDING
        steps = list(range(self.written, self.written + logs.length(self.written)))[:2]
        episode = {
            "observation": logs.observations([*steps, steps[-1] + 1] if self.finals else steps),
            "action": np.array(steps, "int32" if self.model.recipe.cast else "int64")[:, None] + 1,
            "reward": logs.rewards(steps, 0),
            "terminated": np.array(steps) == self.written + logs.length(self.written) - 1,
        }
        before = self.stored()
        most = max(len(before) - spare, 1)
        with rollstore.writer(self.work.path, max_episodes=most) as writer:
            writer.add(episode)
        after = self.stored()
        assert list(after.values()) == [*before.values(), set(steps)][-most:]
        self.model.write(steps)
        self.model.retire([before[i] for i in before if i not in after], after.values())
        self.check()

    @rule(which=PICK)
    def exclude(self, which):
        if self.served:
            episode = pick(self.served, which)
            upkeep.exclude(self.work.path, [episode.id])
            [known] = self.model.find(episode.steps)
            known.excluded = True
            self.check()

    @rule(which=PICK)
    def restore(self, which):
        stored = self.stored()
        if excluded := sorted(stored.keys() - {episode.id for episode in self.served}):
            upkeep.restore(self.work.path, [pick(excluded, which)])
            [known] = self.model.find(stored[pick(excluded, which)])
            known.excluded = False
            self.check()

    @rule(which=PICK, value=st.integers(0, 2))
    def label(self, which, value):
        if self.served:
            episode = pick(self.served, which)
            upkeep.label(self.work.path, {episode.id: {"label": value}})
            self.model.label(episode, value)
            self.check()

    @rule()
    def derive(self):
        if self.served:
            upkeep.derive(self.work.path, relabel, name="relabel")
            served = self.look()
            assert served == [replace(episode, derived=True) for episode in self.served]
            self.check(served)

    @rule(which=PICK)
    def rollback(self, which):
        version = pick(reversed(self.versions), which)
        upkeep.rollback(self.work.path, version)
        self.model, self.served = deepcopy(self.versions[version])
        assert self.look() == self.served
        self.check(self.served)

    @rule(collect=st.booleans())
    def compact(self, collect):
        upkeep.compact(self.work.path)
        if collect:
            upkeep.gc(self.work.path, grace=0)
            self.versions = {}
        assert self.look() == self.served
        self.check(self.served)

    # What holds after each of them

    def look(self):
        store = self.work.store
        return [decode(store, row) for row in store.episodes.to_pylist()]

    def stored(self):
        """The steps of each episode by its id, with those that are excluded."""
        snapshot, steps = Snapshot.open(open_backend(self.work.path)), {}
        for row in snapshot.table("episodes").to_pylist():
            actions = snapshot.part(row["part"]).array("action")
            values = actions.read(row["offset"], row["offset"] + row["length"])
            steps[row["id"]] = set((values[:, 0] - 1).tolist())
        return steps

    def check(self, served=None):
        served = self.look() if served is None else served
        self.model.check(served)
        report = upkeep.verify(self.work.path)
        assert report["problems"] == []
        if all(len(known.splits) <= 1 for known in self.model.recordings):
            assert report["warnings"] == []
        self.served = served
        self.versions[report["version"]] = deepcopy((self.model, served))


def test_the_store_agrees_with_the_model(fresh):
    size = settings(max_examples=RUNS or 20, stateful_step_count=20, derandomize=not RUNS)
    run_state_machine_as_test(lambda: History(fresh()), settings=size)
