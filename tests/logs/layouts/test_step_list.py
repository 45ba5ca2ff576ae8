import collections

import numpy as np
import pytest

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
