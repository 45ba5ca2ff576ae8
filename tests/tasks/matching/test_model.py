"""A store agrees with the model through any order of changes to its logs, its recipe and itself.

For a long run with new random choices, set ROLLSTORE_MODEL_RUNS to a number of histories. A failure
prints its calls to `history`, ready to become a test in `test_sequences.py`.
"""

import os
import shutil
from dataclasses import replace

from hypothesis import note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.tasks.matching.history import History
from tests.tasks.matching.logs import FORMS, Log

RUNS = int(os.environ.get("ROLLSTORE_MODEL_RUNS", "0"))

PICK = st.integers(0, 11)
FILE_EVENTS = [
    *["grow"] * 5,  # Which also wraps a ring.
    *["shrink", "new", "copy", "move", "snapshot", "delete"],
    *["reward", "reward", "extra", "note", "first_index"],
]
EVENTS = st.lists(st.tuples(st.sampled_from(FILE_EVENTS), PICK, PICK), max_size=3)
SETTINGS = {
    "max_length": (0, 2, 3),
    "salt": (0, 1, 2),
    **dict.fromkeys(["cast", "drop", "rename", "bounds"], (False, True)),
}


def pick(among, number):
    among = list(among)
    return among[number % len(among)]


class RandomHistory(RuleBasedStateMachine):
    def __init__(self, work):
        super().__init__()
        self.history, self.names = History(work), 0

    def teardown(self):
        shutil.rmtree(self.history.work.folder)

    def do(self, event, *values, **named):
        shown = [*map(repr, values), *(f"{name}={value!r}" for name, value in named.items())]
        note(f"history.{event}({', '.join(shown)})")
        getattr(self.history, event)(*values, **named)

    def new_name(self):
        """Names that sort in no relation to their age."""
        self.names += 1
        return f"{'abcdefg'[self.names * 3 % 7]}{self.names}"

    def change_files(self, events):
        for event, which, amount in events:
            name, log = pick(self.history.files.items(), which)
            steps = 1 + amount % 6
            match event:
                case "grow":
                    self.do("edit", name, stop=log.stop + steps)
                case "shrink":
                    self.do("edit", name, stop=max(log.stop - steps, 2))
                case "new":
                    other = replace(log, form=pick(FORMS, amount), stream=amount % 3, note=0)
                    self.do("save", self.new_name(), other)
                case "copy" | "move":
                    self.do(event, name, self.new_name())
                case "snapshot":
                    self.do("copy", name, self.new_name(), stop=log.stop + steps)
                case "delete" if len(self.history.files) > 1:
                    self.do("delete", name)
                case "extra":
                    self.do("edit", name, extra=not log.extra)
                case "reward" | "first_index" | "note" if event != "note" or log.form == "listed":
                    self.do("edit", name, **{event: (getattr(log, event) + 1 + amount % 2) % 3})

    @initialize(
        form=st.sampled_from(FORMS),
        stop=st.integers(2, 14),
        capacity=st.sampled_from([4, 6, 12]),
        finals=st.booleans(),
        max_length=st.sampled_from([0, 0, 3]),
    )
    def begin(self, form, stop, capacity, finals, max_length):
        self.do("save", self.new_name(), Log(form, stop, capacity, finals=finals))
        self.do("ingest", max_length=max_length)

    @rule(events=EVENTS)
    def ingest(self, events):
        self.change_files(events)
        self.do("ingest")

    @rule(events=EVENTS)
    def mirror(self, events):
        self.change_files(events)
        self.do("ingest", mirror=True)

    @rule(events=EVENTS, setting=st.sampled_from(list(SETTINGS)), which=PICK)
    def change_recipe(self, events, setting, which):
        self.change_files(events)
        now = getattr(self.history.model.recipe, setting)
        self.do("ingest", **{setting: pick((v for v in SETTINGS[setting] if v != now), which)})

    @rule(spare=st.integers(0, 3))
    def cap(self, spare):
        self.do("cap", max(len(self.history.stored()) - spare, 1))

    @rule(which=PICK)
    def exclude(self, which):
        if self.history.served:
            self.do("exclude", pick(self.history.served, which).steps[0])

    @rule(which=PICK)
    def restore(self, which):
        stored = self.history.stored()
        if excluded := sorted(stored.keys() - {each.id for each in self.history.served}):
            self.do("restore", stored[pick(excluded, which)][0])

    @rule(which=PICK, value=st.integers(0, 2))
    def label(self, which, value):
        if self.history.served:
            self.do("label", pick(self.history.served, which).steps[0], value)

    @rule()
    def derive(self):
        if self.history.served:
            self.do("derive")

    @rule(which=PICK)
    def rollback(self, which):
        self.do("rollback", which % len(self.history.versions))

    @rule(events=st.sampled_from([["compact"], ["gc"], ["compact", "gc"]]))
    def tidy(self, events):
        for event in events:
            self.do(event)


def test_the_store_agrees_with_the_model(fresh):
    size = settings(max_examples=RUNS or 12, stateful_step_count=20, derandomize=not RUNS)
    run_state_machine_as_test(lambda: RandomHistory(fresh()), settings=size)
