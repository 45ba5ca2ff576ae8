import collections
import re

import numpy as np
import pytest

import rollstore
from tests.support import assert_episodes, episodes, flat, noise

PIECES = episodes(13, 15, 12)
LOG = flat(PIECES, twin=True)
KEYS = {
    "s": "observations",
    "a": "actions",
    "r": "rewards",
    "n": "next_observations",
    "d": "terminated",
}


def tuples(order, log=LOG):
    return list(zip(*(log[KEYS[letter]] for letter in order), strict=True))


@pytest.mark.parametrize("order", ["sarnd", "sanrd", "snard", "sardn", "dsarn", "sarn"])
@pytest.mark.parametrize("container", [list, collections.deque, lambda steps: {"memory": steps}])
def test_continuity_confirms_the_order_of_tuples(work, order, container):
    work.read(container(tuples(order)))
    assert_episodes(work, PIECES)
    assert set(work.column("ending")) <= ({"done"} if "d" in order else {"unknown", "unfinished"})


def test_a_mask_is_the_inverse_of_done_and_a_sparse_reward_is_neither(work):
    log = {**LOG, "terminated": 1.0 - LOG["terminated"], "rewards": 1.0 * LOG["terminated"]}
    work.read([list(step) for step in tuples("sarnd", log)])
    assert (work.column("ending"), work.column("return")) == (["done"] * 3, [1] * 3)


def test_a_list_of_tuples_for_each_episode(work):
    work.read([tuples("sarnd", flat([piece], twin=True)) for piece in PIECES])
    assert_episodes(work, PIECES)


@pytest.mark.parametrize("steps", [tuples("sard"), tuples("srand"), tuples("sarnd")[::2]])
def test_an_order_that_is_not_confirmed_needs_a_recipe(work, steps):
    assert "roles.observation = 0" in work.refusal(steps)


def test_a_recipe_gives_positions(work):
    work.read(tuples("rsda"), "[roles]\nreward = 0\nobservation = 1\nterminated = 2\naction = 3")
    assert_episodes(work, PIECES, finals=False)


def test_a_recipe_gives_columns_and_what_is_left_over_is_kept(fresh):
    table = np.column_stack([LOG[key] for key in ("observations", "actions", "terminated")])
    recipe = '[roles]\nobservation = "[:2]"\ndone = "[-1]"\n'
    first = fresh().read(table, recipe + 'action = "[2]"')[0]
    assert first["action"].tolist() == PIECES[0]["actions"].tolist()
    assert "array" not in first
    assert fresh().read(table, recipe)[0]["array"].shape == (13, 4)
    assert "[4] of 4 columns" in fresh().refusal(table, recipe + 'action = "[4]"')


@pytest.mark.parametrize("nested", [False, True])
def test_dicts(work, nested):
    def dicts(log):
        return [dict(zip(log, step, strict=True)) for step in zip(*log.values(), strict=True)]

    work.read([dicts(flat([piece], twin=True)) for piece in PIECES] if nested else dicts(LOG))
    assert_episodes(work, PIECES)


def test_steps_with_frames_and_an_action_as_wide_as_the_state(work):
    frames = noise(5, 16, 16, 3)
    steps = [
        {
            "obs": {"q": noise(3, seed=t), "rgb": frames[t]},
            "action": noise(3),
            "reward": 0,
            "done": t == 1,
        }
        for t in range(5)
    ]
    found = work.read(steps)
    assert np.array_equal(found[1]["observation.rgb"], frames[2:])
    assert found[1]["reward"].dtype == np.float64


def gymnasium(lengths=(13, 20, 15, 20, 20), limit=20):
    """The columns of a run with a time limit, by letter, and its endings."""
    log = flat(episodes(*lengths), twin=True)
    late = np.repeat(np.equal(lengths, limit), lengths)
    done = log["terminated"].astype(bool)
    columns = {letter: log[key] for letter, key in KEYS.items()}
    columns |= {"t": done & ~late, "u": done & late, "m": 1.0 - (done & ~late)}
    columns |= {"i": [{"lives": 3}] * len(done), "e": [{}] * len(done), "x": noise(len(done))}
    return columns, ["truncated" if length == limit else "terminated" for length in lengths]


def steps_of(columns, order):
    return list(zip(*(columns[letter] for letter in order), strict=True))


def recipes_in(message):
    return [lines.replace(", ", "\n") for lines in re.findall(r"needs (.+?)\.(?:\s|$)", message)]


@pytest.mark.parametrize("dtype", [bool, "f4"])
@pytest.mark.parametrize(
    "order",
    ["sarntu", "sanrtu", "snartu", "sartun", "sarntui", "sarntue", "sarntd", "sarndt", "sarndu"],
)
def test_two_flags_give_the_cause_of_each_ending(work, order, dtype):
    columns, endings = gymnasium()
    work.read(steps_of(columns | {k: columns[k].astype(dtype) for k in "tud"}, order))
    assert (work.column("length"), work.column("ending")) == ([13, 20, 15, 20, 20], endings)
    assert "does not prove" not in work.warnings


@pytest.mark.parametrize("lengths", [(20, 20, 20), (13, 15, 12)])
def test_one_of_two_flags_is_never_set(work, lengths):
    columns, endings = gymnasium(lengths)
    work.read(steps_of(columns, "sarntu"))
    assert work.column("ending") == endings


def test_a_time_limit_that_comes_first_is_found_and_can_be_undone(fresh):
    columns, endings = gymnasium()
    (work := fresh()).read(steps := steps_of(columns, "sarnut"))
    assert work.column("ending") == endings
    (other := fresh()).read(steps, recipes_in(work.warnings)[0])
    assert other.column("ending")[:2] == ["truncated", "terminated"]


def test_a_flag_that_is_first_set_late_is_still_checked(fresh):
    columns, endings = gymnasium((100,) * 51 + (150, 100), limit=150)
    (work := fresh()).read(steps_of(columns, "sarntu"))
    assert work.column("ending") == endings
    columns["u"] = np.arange(len(columns["u"])) == 5050  # The states go on there.
    assert "does not confirm" in fresh().refusal(steps_of(columns, "sarntu"))


@pytest.mark.parametrize("flag", [1.0, 0.0, 0, True, False])
@pytest.mark.parametrize("part", [np.array, list])
def test_a_flag_that_never_changes_and_parts_of_one_size(work, flag, part):
    states, rewards = noise(31).tolist(), noise(30, seed=1).tolist()
    steps = [[states[t], t % 5, rewards[t], states[t + 1], flag] for t in range(30)]
    [found] = work.read([[part([value]) for value in step] for step in steps])
    assert found["observation"].ravel().tolist() == states[:-1]
    assert found["reward"].ravel().tolist() == pytest.approx(rewards)


def test_a_sparse_reward_beside_a_constant_mask_gets_a_warning(fresh):
    columns, _ = gymnasium((20, 20, 20))
    steps = steps_of(columns | {"r": 1.0 * columns["d"]}, "sarnm")
    (work := fresh()).read(steps)
    assert work.column("return") == [1] * 3
    (other := fresh()).read(steps, recipes_in(work.warnings)[0])
    assert other.column("return") == [20] * 3


@pytest.mark.parametrize("wrap", [list, lambda steps: [steps, 0.5]])
@pytest.mark.parametrize("order", ["sard", "sartu", "srand", "sarntux", "saxrnd", "sarnxd"])
def test_one_of_the_recipes_in_a_refusal_is_all_that_is_needed(fresh, order, wrap):
    columns, _ = gymnasium()
    log, found = wrap(steps_of(columns, order)), []
    for recipe in recipes_in(fresh().refusal(log)):
        read = fresh().read(log, recipe)
        rewards = np.concatenate([episode["reward"] for episode in read])
        found.append(len(read) == 5 and np.array_equal(rewards, columns["r"]))
    assert any(found)


def test_shuffled_tuples_get_a_recipe_that_keeps_their_next_observations(fresh):
    steps = tuples("sarnd")[::2]
    read = fresh().read(steps, recipes_in(fresh().refusal(steps))[0])
    assert sum(len(episode["action"]) for episode in read) == len(steps)


def test_a_role_that_the_recipe_turns_off_is_not_inferred(work):
    assert "reward" not in work.read(tuples("sarnd"), "roles.reward = false")[0]


def dicts_of(log):
    return [dict(zip(log, step, strict=True)) for step in zip(*log.values(), strict=True)]


CONFIG = {"observation": "rgb", "action": {"type": "box", "shape": [2]}, "seed": 3}
FORMS = [lambda log: tuples("sarnd", log), dicts_of, dict]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda steps: [steps, 0.5],
        lambda steps: (0.5, 7, steps),
        lambda steps: (CONFIG, steps),
        lambda steps: {"buffer": [steps, 0.5]},
        lambda steps: [{"buffer": steps}, 0.5],
        lambda steps: {"setup": CONFIG, "run": steps},
        lambda steps: {"env_config": {"observation": [84, 84]}, "run": steps},
        lambda steps: {"observation": "rgb", "run": steps},
    ],
)
def test_steps_in_a_wrapper(work, wrap, form):
    work.read(wrap(form(LOG)))
    assert_episodes(work, PIECES)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("wrap", "beside"),
    [(lambda steps: [steps, 0.5], "wrapper_1"), (lambda steps: {"run": steps, "p": 0.5}, "p")],
)
def test_episodes_in_a_wrapper_each(work, wrap, beside, form):
    work.read([wrap(form(flat([piece], twin=True))) for piece in PIECES])
    assert_episodes(work, PIECES)
    assert f"'{beside}' was not stored" in work.warnings


@pytest.mark.parametrize("form", FORMS[:2])
def test_steps_with_a_priority_each(work, form):
    work.read([(0.5, step) for step in form(LOG)])
    assert_episodes(work, PIECES)


def test_numbered_groups_beside_settings(work):
    groups = {f"episode_{i}": flat([piece], twin=True) for i, piece in enumerate(PIECES)}
    work.read({"config": CONFIG, **groups})
    assert_episodes(work, PIECES)


def test_an_observation_with_a_key_of_that_name_is_no_wrapped_step(work):
    steps = [({"observation": s}, a, {"observation": n}) for s, a, n in tuples("san")]
    assert len(work.read(steps)) == 3


def test_a_key_can_index_lists(fresh):
    log = {"runs": [flat(episodes(4)), [LOG, 0.5]]}
    (work := fresh()).read(log, 'read.key = "runs.1.0"')
    assert_episodes(work, PIECES)
    assert "names '2', and there is no such key" in fresh().refusal(log, 'read.key = "runs.2"')


def test_a_store_that_took_a_sparse_reward_for_the_flag_is_told_how_to_go_on(work):
    def tuples(piece):
        now, ended = piece["observations"], piece["terminated"]
        return [(now[t], a, int(ended[t]), now[t + 1], 1.0) for t, a in enumerate(piece["actions"])]

    first, *others = episodes(20, 30, 25)
    with rollstore.writer(work.path) as writer:
        names = {"observations": "observation", "actions": "action", "rewards": "reward"}
        writer.add({names.get(key, key): values for key, values in first.items()})
    work.read([step for piece in others for step in tuples(piece)])
    [advice] = re.findall(r"a recipe needs (.*)\.", work.warnings)
    work.ingest(advice.replace(", ", "\n"))
    assert work.column("return") == [20, 30, 25]
