"""Known episodes in every layout and convention come out right, or after the advice is followed.

`python -m tests.logs.generated.test_generated 100000` makes a long run, and prints the shares.
"""

import pickle
import re
import sys
import tempfile
import tomllib
from collections import Counter, deque
from pathlib import Path

import numpy as np
import pytest

from rollstore.errors import SourceError
from rollstore.logs.containers import recognise
from rollstore.logs.findings import Findings
from rollstore.logs.sidecars.files import Sidecars
from rollstore.recipe import parse_recipe
from rollstore.storage.parts.part import Place
from rollstore.tasks.read import read_source
from tests.logs.generated.conventions import CONVENTIONS, UndecidedError
from tests.logs.generated.worlds import World

CASES_EACH = 20
MOST_ROUNDS = 3  # A user who needs more advice than this has not been helped.
SETTING = re.compile(
    r'\b((?:read|roles|cut)\.\w+)(?: =| to) ("[^"]+"|\w+)(?:[^.]*? or to ("\w+"))?'
)
WHOLE_RECIPE = re.compile(r"a recipe needs (.+?)\.(?: |$)")
RIGHT, WARNED, ADVISED, WRONG = "right", "right, with advice", "right after the advice", "wrong"


def generate(name, seed):
    for attempt in range(1000):
        world = World(np.random.default_rng([seed, attempt, *name.encode()]))
        try:
            return world, CONVENTIONS[name](world, world.episodes())
        except UndecidedError:
            continue
    raise AssertionError(f"No world suits {name}.")


def read(path, settings):
    """Each episode of a log with its ending, or None if it is refused, and all that was said."""
    text = "\n".join(f"{key} = {value}" for key, value in settings)
    recipe, findings, found = parse_recipe(tomllib.loads(text), "The recipe"), Findings(""), []

    def sink(episodes, digests):
        places = []
        for i, (start, length) in enumerate(zip(episodes.starts, episodes.lengths, strict=True)):
            steps = {name: rows[start : start + length] for name, rows in episodes.data.items()}
            final = episodes.final.get("observation")
            places.append(Place("part", len(found), 0, int(length)))
            found.append(steps | {"final": None if final is None else final[i]})
        return places

    try:
        table = read_source(
            path,
            recognise(path),
            Sidecars(path.parent, path.parent),
            recipe,
            sink,
            findings,
            lambda share: None,
        )
    except SourceError as error:
        return None, [str(error)]
    rows = zip(table["position"].to_pylist(), table["ending"].to_pylist(), strict=True)
    return [found[i] | {"ending": ending} for i, ending in rows], list(findings.warnings)


def is_right(found, log):
    if found is None or len(found) != len(log.episodes):
        return False
    return all(map(is_same, found, log.episodes, [log] * len(found)))


def is_same(found, episode, log):
    wanted = {"observation": episode.observations[:-1], "action": episode.actions}
    wanted |= {"reward": episode.rewards}
    if log.finals:
        wanted["final"] = episode.observations[-1]
    if log.causes and found["ending"] not in ([episode.ending] if episode.ending else OPEN):
        return False
    return all(np.array_equal(found.get(name), values) for name, values in wanted.items())


OPEN = ("unfinished", "unknown")


def advice(messages):
    """Each thing that these messages offer: one setting, or several that go together."""
    text = " ".join(messages)
    for lines in WHOLE_RECIPE.findall(text):
        yield dict(line.split(" = ") for line in lines.split(", "))
    for key, *values in SETTING.findall(WHOLE_RECIPE.sub("", text)):
        yield from ({key: value} for value in values if value and value != '"KEY"')


def outcome(log, path):
    """Read a log as a user would who knows what is in it, and tries what the messages offer."""
    path.write_bytes(pickle.dumps(log.tree))
    recipes, tried = deque([((), 0)]), set()
    while recipes:
        settings, rounds = recipes.popleft()
        found, said = read(path, settings)
        offers = list(advice(said))
        if is_right(found, log):
            return ADVISED if settings else WARNED if offers else RIGHT
        for offer in offers:
            more = tuple(sorted((dict(settings) | offer).items()))
            if rounds < MOST_ROUNDS and more not in tried:
                tried.add(more)
                recipes.append((more, rounds + 1))
    return WRONG


@pytest.mark.parametrize("name", CONVENTIONS)
def test_a_log_is_read_rightly_or_gets_advice_that_works(name, tmp_path):
    outcomes = [outcome(generate(name, seed)[1], tmp_path / "log") for seed in range(CASES_EACH)]
    assert [seed for seed, each in enumerate(outcomes) if each == WRONG] == []


@pytest.mark.parametrize("seed", [292, 2617, 2821])
def test_a_blank_row_or_two_do_not_make_agents_into_episodes(seed, tmp_path):
    assert outcome(generate("agents", seed)[1], tmp_path / "log") != WRONG


@pytest.mark.parametrize("seed", [217, 272, 273, 438, 589, 829, 1012, 1029, 1197])
def test_chance_in_a_few_tuples_does_not_hide_their_order(seed, tmp_path):
    assert outcome(generate("list_of_tuples", seed)[1], tmp_path / "log") != WRONG


@pytest.mark.parametrize("name", ["flat_arrays", "list_of_episodes", "vector", "ring"])
def test_ordinary_logs_need_no_recipe(name, tmp_path):
    """Refusing more is no way to pass the test above."""
    outcomes = [outcome(generate(name, seed)[1], tmp_path / "log") for seed in range(CASES_EACH)]
    assert outcomes.count(ADVISED) <= CASES_EACH // 5


def main(cases, names):
    total = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            seeds = range(-(-cases // len(names)))
            found = [outcome(generate(name, seed)[1], Path(folder, "log")) for seed in seeds]
            total.update(found)
            wrong = [seed for seed in seeds if found[seed] == WRONG]
            print(
                f"{name:32}{shares(Counter(found))}", *(["at seeds", *wrong[:8]] if wrong else [])
            )
    print(f"{total.total():<32,}{shares(total)}")
    return total[WRONG] > 0


def shares(counts):
    right = (f"{counts[each] / counts.total():6.1%} {each}" for each in (RIGHT, WARNED, ADVISED))
    return f"{';'.join(right)}; {counts[WRONG]} wrong"


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:] or list(CONVENTIONS)))
