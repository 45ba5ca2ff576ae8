"""A folder of logs, a store and the model, which go through the same events."""

from copy import deepcopy
from dataclasses import replace

import numpy as np

import rollstore
from rollstore import upkeep
from rollstore.errors import RecipeError
from rollstore.storage.store import selection_of
from tests.tasks.matching import logs
from tests.tasks.matching.model import Model, Served

DERIVED = 1000  # What the derivation adds to a reward.


class History:
    """Each change to the store ends by checking it against the model.

    An episode is named by any of its steps, because ids are the store's own business.
    """

    def __init__(self, work):
        self.work, self.model = work, Model()
        self.files = {}
        self.served = []
        self.versions = {}  # The model and the served episodes at each version that gc has left.
        self._written = 0

    # Changes to the logs

    def save(self, name, log):
        self.files[name] = log
        self.work.save(f"{name}.pkl", log.tree())

    def edit(self, name, **changes):
        self.save(name, replace(self.files[name], **changes))

    def copy(self, name, to, **changes):
        self.save(to, replace(self.files[name], **changes))

    def move(self, name, to):
        self.files[to] = self.files.pop(name)
        (self.work.logs / f"{name}.pkl").rename(self.work.logs / f"{to}.pkl")

    def delete(self, name):
        del self.files[name]
        (self.work.logs / f"{name}.pkl").unlink()

    # Changes to the store

    def ingest(self, mirror=False, **settings):
        """Ingest the folder, with these changes to the recipe."""
        recipe = replace(self.model.recipe, **settings)
        try:
            self._run(recipe, mirror)
        except RecipeError as error:
            # Limit: a cast cannot be undone for the episodes whose logs are gone.
            if recipe.cast >= self.model.recipe.cast or "cannot be read again" not in str(error):
                raise
            self._check(expected=self.served)
            return
        # Limit: a file whose version another had served may need a second run, but not a third.
        if self._run(recipe, mirror)["committed"]:
            assert len(self.files) > 1
            assert not self._run(recipe, mirror)["committed"]
        self.model.ingest(self.files, recipe)
        if mirror:
            self.model.mirror(self.files, self._look())
        self._check()

    def cap(self, most):
        """A writer adds an episode, and its cap retires the oldest."""
        self._written += 1
        steps, before = logs.written(self._written), self.stored()
        has_finals = next(iter(self.files.values())).finals
        with rollstore.writer(self.work.path, max_episodes=most) as writer:
            writer.add(logs.for_writer(steps, has_finals, self.model.recipe.cast))
        after = self.stored()
        assert list(after.values()) == [*before.values(), steps][-most:]
        self.model.write(steps)
        self.model.retire([before[i] for i in before if i not in after], after.values())
        self._check()

    def exclude(self, step):
        upkeep.exclude(self.work.path, [self._id_with(step)])
        self.model.recording_of([step]).excluded = True
        self._check()

    def restore(self, step):
        upkeep.restore(self.work.path, [self._id_with(step)])
        self.model.recording_of([step]).excluded = False
        self._check()

    def label(self, step, value):
        episode = self._id_with(step)
        upkeep.label(self.work.path, {episode: {"label": value}})
        self.model.label(self.stored()[episode], value)
        self._check()

    def derive(self):
        upkeep.derive(self.work.path, _relabel, name="relabel")
        self._check(expected=[replace(episode, derived=True) for episode in self.served])

    def rollback(self, versions):
        version = sorted(self.versions)[-1 - versions]
        upkeep.rollback(self.work.path, version)
        self.model, served = deepcopy(self.versions[version])
        self._check(expected=served)

    def compact(self):
        upkeep.compact(self.work.path)
        self._check(expected=self.served)

    def gc(self):
        upkeep.gc(self.work.path, grace=0)
        self.versions = {}
        self._check(expected=self.served)

    # Looking at the store

    def stored(self):
        """The steps of each episode by its id, with those that are excluded."""
        snapshot, steps = selection_of(self.work.store).snapshot, {}
        for row in snapshot.table("episodes").to_pylist():
            actions = snapshot.part(row["part"]).array("action")
            steps[row["id"]] = logs.steps_of(
                actions.read(row["offset"], row["offset"] + row["length"])
            )
        return steps

    def _id_with(self, step):
        return min(episode for episode, steps in self.stored().items() if step in steps)

    def _run(self, recipe, mirror):
        work, before = self.work, self._count()
        path = work.recipe(recipe.text())
        summary = rollstore.ingest(work.logs, work.path, recipe=path, mirror=mirror, workers=1)
        counts = summary["episodes"]
        assert self._count() == before + counts["added"] - counts["removed"]
        return summary

    def _count(self):
        if not self.work.path.exists():
            return 0
        return len(selection_of(self.work.store).snapshot.table("episodes"))

    def _look(self):
        store = self.work.store
        return [_decode(store.read(row["id"]), row) for row in store.episodes.to_pylist()]

    def _check(self, expected=None):
        self.served = self._look()
        assert expected is None or self.served == expected
        self.model.check(self.served, self.stored().values())
        report = upkeep.verify(self.work.path)
        assert report["problems"] == []
        if all(len(known.splits) <= 1 for known in self.model.recordings):
            assert report["warnings"] == []
        self.versions[report["version"]] = deepcopy((self.model, self.served))


def _relabel(episode):
    return {"reward": episode["logged.reward"] + DERIVED}


def _decode(values, row):
    """Checks that an episode's values belong together, and tells where they came from."""
    steps = logs.steps_of(values["action"])
    assert steps == tuple(range(steps[0], steps[0] + row["length"]))
    assert np.array_equal(values["observation"], logs.observations(steps))
    assert np.array_equal(values["reward"], logs.rewards(steps, int(values["reward"][0])))
    extras = [values[name] for name in ("extra", "bonus") if name in values]
    assert all(np.array_equal(column, logs.extras(steps)) for column in extras)
    assert (row["ending"] == "terminated") == logs.is_last(steps[-1]) == values["terminated"][-1]
    derived, reward = divmod(int(values["reward"][0]), DERIVED)
    assert bool(derived) == bool(row.get("derived.relabel"))
    return Served(
        id=row["id"],
        steps=steps,
        split=row["split"],
        reward=reward,
        extra=bool(extras),
        note=row.get("meta.note"),
        label=row.get("meta.label"),
        derived=bool(derived),
    )
