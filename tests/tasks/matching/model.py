"""What a store must hold, worked out from the design's four rules and from step numbers alone.

The model is told what each file holds, and is shown what the store serves. It has no ids, hashes or
ledger. Where the rules leave a choice it keeps both what must be served and what may be.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from tests.tasks.matching.logs import Log

WRITER = "writer"
LONGEST = 7  # The recipe's bound on length, which keeps out the episodes of 9 steps.


@dataclass(frozen=True)
class Recipe:
    max_length: int = 0
    cast: bool = False
    drop: bool = False
    rename: bool = False
    bounds: bool = False
    salt: int = 0

    def text(self):
        lines = {
            f'split.val = 0.5\nsplit.salt = "{self.salt}"': True,
            f"cut.max_length = {self.max_length}": self.max_length,
            'fields.cast.action = "int32"': self.cast,
            'fields.drop = ["extra"]': self.drop,
            'fields.rename.extra = "bonus"': self.rename,
            f"bounds.length.max = {LONGEST}": self.bounds,
        }
        return "\n".join(line for line, wanted in lines.items() if wanted)

    def rejects(self, steps):
        return self.bounds and not self.max_length and len(steps) > LONGEST


@dataclass(frozen=True)
class Served:
    """An episode of the store, as its values show it."""

    id: int
    steps: tuple
    split: str
    reward: int
    extra: bool
    note: int | None
    label: int | None
    derived: bool


@dataclass
class Recording:
    """Steps that overlapping pieces have shown to belong together."""

    steps: set = field(default_factory=set)
    # One split, unless a piece has joined two that had nothing in common.
    splits: set = field(default_factory=set)
    excluded: bool = False
    # The steps of episodes that a writer's cap has retired, and those that must not come back.
    capped: set = field(default_factory=set)
    retired: set = field(default_factory=set)
    # Pairs of a step and a version of the rewards, or None for any, that must be served.
    owed: set = field(default_factory=set)
    # Pairs of a step and a label that it must have.
    labelled: set = field(default_factory=set)
    labels: set = field(default_factory=set)
    # Pairs of a source and a log whose annotations may be served.
    given: set = field(default_factory=set)

    def join(self, other):
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) | value)

    def release(self, steps):
        self.owed = {pair for pair in self.owed if pair[0] not in steps}
        self.labelled = {pair for pair in self.labelled if pair[0] not in steps}


@dataclass
class Model:
    recipe: Recipe = field(default_factory=Recipe)
    recordings: list = field(default_factory=list)
    read: dict = field(default_factory=dict)  # Each file's log when it was last read.

    def find(self, steps):
        return [known for known in self.recordings if known.steps.intersection(steps)]

    def recording_of(self, steps):
        [known] = self.find(steps)
        return known

    def ingest(self, files, moves, recipe):
        """`moves` gives the name that each file had at the last run, if it has been moved since."""
        changed = replace(recipe, salt=0) != replace(self.recipe, salt=0)
        self._change_recipe(recipe)
        for name, old in moves.items():
            if name in files and old not in files and self.read.get(old) == files[name]:
                for known in self.recordings:
                    known.given = {(name if s == old else s, log) for s, log in known.given}
        fresh = {name: log for name, log in files.items() if changed or self.read.get(name) != log}
        pieces = [
            (name, log, set(steps))
            for name, log in fresh.items()
            for steps in log.pieces()
            if not recipe.rejects(steps)
        ]
        for _, _, steps in pieces:
            self._link(steps)
        for steps in (steps for log in fresh.values() for steps in log.pieces()):
            for known in self.find(steps) if recipe.rejects(steps) else ():
                known.release(known.steps)
        for name, log, steps in pieces:
            self._take(name, log, steps)
        self._owe_all(files)
        self.read = dict(files)

    def _change_recipe(self, recipe):
        for known in self.recordings:
            if recipe.salt != self.recipe.salt:
                known.splits = set()
            if recipe.rejects(known.steps):
                known.release(known.steps)
        self.recipe = recipe

    def _link(self, steps):
        joined = Recording()
        for known in self.find(steps):
            self.recordings.remove(known)
            joined.join(known)
        if not steps <= joined.steps:  # It has grown.
            joined.retired = set()
            joined.owed = {(step, None) for step, _ in joined.owed}
        joined.steps |= steps
        self.recordings.append(joined)

    def _take(self, name, log, steps):
        """Rule 4: a source's new annotations take the place of those that it gave before."""
        [known] = self.find(steps)
        old = {earlier.reward for source, earlier in known.given if source == name} - {log.reward}
        known.owed = {(step, None if version in old else version) for step, version in known.owed}
        if steps == known.steps:
            known.given = {pair for pair in known.given if pair[0] != name}
        known.given.add((name, log))

    def _owe_all(self, files):
        for name, log in files.items():
            for steps in log.pieces():
                if not self.recipe.rejects(steps):
                    self._owe(name, log, set(steps))

    def _owe(self, name, log, steps):
        for known in self.find(steps):
            if self.recipe.rejects(known.steps):  # Its pieces go with the longest version.
                continue
            own = {earlier.reward for source, earlier in known.given if source == name}
            # By rule 3, the longest version serves a piece, with its own annotations.
            version = log.reward if steps == known.steps and own == {log.reward} else None
            known.owed |= {(step, version) for step in steps - known.capped}

    def mirror(self, files, served):
        held = {step for log in files.values() for steps in log.pieces() for step in steps}
        for known in self.recordings:
            if any(source == WRITER for source, _ in known.given):
                held |= known.steps
            elif not known.excluded:
                known.release(known.steps - held)
                known.owed = set()
                if len({(log.reward, log.extra) for _, log in known.given}) > 1:
                    known.labelled = set()  # It may have been on a version that goes.
        self._owe_all(files)
        for episode in served:
            [known] = self.find(episode.steps)
            assert known.steps & held, f"no file holds {episode}"

    def write(self, steps):
        log = Log("written", 0, 0)
        self._link(set(steps))
        self._take(WRITER, log, set(steps))
        self._owe(WRITER, log, set(steps))

    def retire(self, gone, staying):
        for steps in gone:
            [known] = self.find(steps)
            known.release(steps)
            known.capped |= set(steps)
            known.retired |= set(steps).difference(*staying)

    def label(self, steps, value):
        [known] = self.find(steps)
        known.labels.add(value)
        known.labelled = {(step, value) for step in steps}

    def check(self, served):
        by_recording = defaultdict(list)
        for episode in served:
            [known] = self.find(episode.steps)
            assert known.steps.issuperset(episode.steps), f"{episode} was never ingested"
            by_recording[id(known)].append(episode)
        for known in self.recordings:
            episodes = by_recording[id(known)]
            if known.excluded:
                assert not episodes, "rule 1: a recording is excluded as a whole"
                continue
            self._check_split(known, episodes)
            self._check_steps(known, episodes)
            self._check_annotations(known, episodes)

    def _check_split(self, known, episodes):
        splits = {episode.split for episode in episodes}
        if not known.splits:
            assert len(splits) <= 1, f"rule 1: a recording has one split: {episodes}"
            known.splits = splits
        assert splits <= known.splits, f"rule 2: a split never moves: {episodes}"

    def _check_steps(self, known, episodes):
        times = Counter((step, e.reward, e.extra) for e in episodes for step in e.steps)
        assert max(times.values(), default=1) == 1, f"rule 3: a step is served once: {episodes}"
        found = {(step, version) for step, reward, _ in times for version in (reward, None)}
        assert known.owed <= found, f"lost: {known.owed - found}, beside {episodes}"
        back = [episode for episode in episodes if known.retired.issuperset(episode.steps)]
        assert not back, f"what a cap retired stays away: {episodes}"

    def _check_annotations(self, known, episodes):
        logs = [log for _, log in known.given]
        for episode in episodes:
            assert episode.reward in {log.reward for log in logs}, f"rule 4: stale {episode}"
            assert episode.extra <= any(log.extra for log in logs), f"rule 4: stale {episode}"
            assert episode.label in {None, *known.labels}, f"a stray label on {episode}"
        found = {(step, episode.label) for episode in episodes for step in episode.steps}
        assert known.labelled <= found, f"a label is lost: {episodes}"
