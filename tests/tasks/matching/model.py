"""What a store must hold, worked out from the design's four rules and from step numbers alone.

The model is told what each file holds, and is shown what the store serves. It has no ids, hashes or
ledger. Where the rules leave a choice it keeps both what must be served and what may be.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

from tests.tasks.matching.logs import Log

WRITER, OVERWRITTEN = "a writer", "an overwritten file"
ANY = None  # Any version of the rewards.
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
    splits: set = field(default_factory=set)  # One, but for the limit on joining.
    excluded: bool = False
    given: set = field(default_factory=set)  # (source, log) whose annotations may be served.
    owed: set = field(default_factory=set)  # (step, rewards or ANY) that must be served.
    labels: set = field(default_factory=set)  # Those that its episodes may have.
    labelled: set = field(default_factory=set)  # (step, label) that must be served.
    capped: set = field(default_factory=set)  # The steps that a cap has retired in some version.
    barred: set = field(default_factory=set)  # Those of them that must not come back.
    absent: set = field(default_factory=set)  # The steps whose values have left the store.
    unrecognised: bool = False  # It has met the limit on removed episodes.

    def join(self, other):
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) | value)

    def release(self, steps):
        """These steps need no longer be served."""
        self.owed = {pair for pair in self.owed if pair[0] not in steps}
        self.labelled = {pair for pair in self.labelled if pair[0] not in steps}

    def rewards_from(self, source):
        return {log.reward for name, log in self.given if name == source}

    def take(self, source, log, steps):
        """Rule 4: a source's new annotations replace its old ones, and no other source's."""
        old = self.rewards_from(source) - {log.reward}
        if any(name == source and not other.holds(self.steps) for name, other in self.given):
            old = {other.reward for _, other in self.given}  # Its piece was served by one of these.
        self.owed = {(step, ANY if reward in old else reward) for step, reward in self.owed}
        if any(name != source and other.values != log.values for name, other in self.given):
            self.barred = set()  # Another version is another episode, which no cap has retired.
        if steps == self.steps:
            self.given = {pair for pair in self.given if pair[0] != source}
        self.given.add((source, log))

    def owe(self, source, log, steps):
        """Rule 3: a piece may be served by the longest version, with that one's annotations."""
        is_whole = steps == self.steps and self.rewards_from(source) == {log.reward}
        self.owed |= {(step, log.reward if is_whole else ANY) for step in steps - self.capped}

    def check(self, episodes):
        if self.excluded:
            assert not episodes, "rule 1: a recording is excluded as a whole"
            return
        splits = {episode.split for episode in episodes}
        if not self.splits:
            assert len(splits) <= 1, "rule 1: a recording has one split"
            self.splits = splits
        assert splits <= self.splits, "rule 2: a split never moves"

        times = Counter((step, e.reward, e.extra) for e in episodes for step in e.steps)
        assert set(times.values()) <= {1}, "rule 3: a step is served once"
        found = {(step, version) for step, reward, _ in times for version in (reward, ANY)}
        assert self.owed <= found, "rules 3 and 4: no step or version is lost"

        logs = [log for _, log in self.given]
        for episode in episodes:
            assert episode.reward in {log.reward for log in logs}, "rule 4: old rewards go"
            assert episode.extra <= any(log.extra for log in logs), "rule 4: old fields go"
            assert episode.label in {None, *self.labels}, "a label stays with its recording"
            assert not self.barred.issuperset(episode.steps), "what a cap retired stays away"
        found = {(step, episode.label) for episode in episodes for step in episode.steps}
        assert self.labelled <= found, "a label stays on its steps"

    def check_whole(self, episodes, log, recipe):
        """A file holds all the steps, so the store has them as that file does."""
        theirs = [episode for episode in episodes if episode.reward == log.reward]
        longest = max((len(episode.steps) for episode in theirs), default=0)
        assert recipe.max_length or longest == len(self.steps), "rule 3: the pieces are joined"
        extra = log.extra and not recipe.drop
        assert any(episode.extra for episode in theirs) >= extra, "rule 4: new fields arrive"
        if len(self.given) == 1 and log.form == "listed":
            assert {episode.note for episode in theirs} == {log.note}, "rule 4: values follow"


@dataclass
class Model:
    recipe: Recipe = field(default_factory=Recipe)
    recordings: list = field(default_factory=list)
    read: dict = field(default_factory=dict)  # The log of each file at the last run.
    vanished: dict = field(default_factory=dict)  # The same for the files deleted before that.
    too_long: set = field(default_factory=set)  # The steps of pieces that the bounds would reject.

    def recording_of(self, steps):
        [known] = self._overlapping(steps)
        return known

    # Events

    def ingest(self, files, recipe):
        self._follow_moves(files)
        read_all = replace(recipe, salt=0) != replace(self.recipe, salt=0)
        fresh = {name: log for name, log in files.items() if read_all or self.read.get(name) != log}
        self.too_long.update(*(steps for _, _, steps in _pieces(fresh) if len(steps) > LONGEST))
        self._change_recipe(recipe, files)
        pieces = [piece for piece in _pieces(fresh) if not recipe.rejects(piece[2])]
        for _, _, steps in pieces:
            self._link(steps)
        for name, log, steps in pieces:
            self.recording_of(steps).take(name, log, steps)
        self._owe(files)
        self.read = dict(files)

    def mirror(self, files, served):
        self.vanished = {}
        held = set().union(*(steps for _, _, steps in _pieces(files)))
        for known in self.recordings:
            if known.rewards_from(WRITER):
                held |= known.steps
            elif not known.excluded:
                known.release(known.steps - held)
                known.owed = set()
                if len({log.values for _, log in known.given}) > 1:
                    known.labelled = set()  # It may have been on a version that goes.
        self._owe(files)
        for episode in served:
            assert self.recording_of(episode.steps).steps & held, (
                "a mirror has only what files hold"
            )

    def write(self, steps):
        piece = WRITER, Log("flat", len(steps)), set(steps)
        known = self._link(set(steps))
        known.take(*piece)
        known.owe(*piece)

    def retire(self, gone, staying):
        for steps in map(set, gone):
            known = self.recording_of(steps)
            known.release(steps)
            known.capped |= steps
            known.barred |= steps.difference(*staying)

    def label(self, steps, value):
        known = self.recording_of(steps)
        known.labels.add(value)
        known.labelled = {(step, value) for step in steps}

    def check(self, served, stored):
        """`stored` has the steps of every episode in the store, with the excluded ones."""
        for steps in stored:
            assert self.recording_of(steps).steps.issuperset(steps), "no step is made up"
        assert not (self.recipe.drop and any(e.extra for e in served)), "a recipe reaches them all"
        for known in self.recordings:
            known.absent = known.steps.difference(*stored)
            if known.unrecognised:
                continue
            episodes = [episode for episode in served if episode.steps[0] in known.steps]
            known.check(episodes)
            for _, log, steps in _pieces(self.read):
                if steps == known.steps and episodes and known.owed and not known.capped:
                    known.check_whole(episodes, log, self.recipe)

    # The parts of an ingestion

    def _follow_moves(self, files):
        """Limit: a move is known by the file's bytes. A file that it lands on was overwritten."""
        staying = {log for name, log in files.items() if self.read.get(name) == log}
        earlier = self.vanished | self.read
        gone_last = sorted(earlier, key=lambda name: name not in files)
        left = {earlier[name]: name for name in gone_last if earlier[name] not in staying}
        arrived = {name: left[log] for name, log in files.items() if log in left}
        moves = dict.fromkeys(arrived, OVERWRITTEN) | {old: new for new, old in arrived.items()}
        for known in self.recordings:
            known.given = {(moves.get(name, name), log) for name, log in known.given}
        self.vanished = {name: earlier[name] for name in earlier if name not in files | moves}

    def _change_recipe(self, recipe, files):
        held = [steps for _, _, steps in _pieces(files)]
        for known in self.recordings:
            if recipe.salt != self.recipe.salt:
                known.splits = set()
            # Limit: a removed episode is not recognised if it is cast while its log is away.
            if recipe.cast != self.recipe.cast and known.absent and known.steps not in held:
                known.unrecognised = True
        self.recipe = recipe

    def _link(self, steps):
        joined = Recording()
        for known in self._overlapping(steps):
            self.recordings.remove(known)
            joined.join(known)
        # Limit: a removed episode is known by its ends alone, and cannot be joined to a piece.
        if joined.absent and not steps >= joined.steps:
            is_middle = steps.isdisjoint({min(joined.steps), max(joined.steps)})
            needs_joining = joined.absent != joined.steps and not steps <= joined.steps
            joined.unrecognised |= is_middle or needs_joining
        if not steps <= joined.steps:  # It has grown.
            joined.barred = set()
            joined.owed = {(step, ANY) for step, _ in joined.owed}
        joined.steps |= steps
        self.recordings.append(joined)
        return joined

    def _owe(self, files):
        """The store must serve what the files hold."""
        for name, log, steps in _pieces(files):
            if not self.recipe.rejects(steps):
                for known in self._overlapping(steps):
                    known.owe(name, log, steps)
        for known in self.recordings:
            # Limit: the pieces of an episode that is out of bounds may go with it.
            if self.recipe.rejects(known.steps) or (
                known.steps & self.too_long and self.recipe.rejects(self.too_long)
            ):
                known.release(known.steps)

    def _overlapping(self, steps):
        return [known for known in self.recordings if not known.steps.isdisjoint(steps)]


def _pieces(files):
    return [(name, log, set(steps)) for name, log in files.items() for steps in log.pieces()]
