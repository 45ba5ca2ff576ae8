import h5py
import numpy as np
import pytest

import rollstore

NAMES = ["agent_0", "agent_1", "agent_2"]
# For each episode, the steps at which each agent starts and stops.
FULL = [[(0, 5)] * 3, [(0, 7)] * 3, [(0, 4)] * 3]
LEAVING = [[(0, 2), (0, 5), (0, 5)], [(0, 7), (0, 3), (0, 1)], [(0, 4), (0, 4), (0, 2)]]
JOINING = [[(0, 2), (2, 5), (3, 4)], [(3, 7), (0, 7), (0, 0)], [(0, 0), (0, 0), (0, 4)]]


def seen(episode, agent, t, size=4):
    return np.float32(100 * episode + 10 * agent + t + np.arange(1, size + 1) / 8)


def play(lives, sizes=(4, 4, 4)):
    """The steps of each episode, as a parallel environment gives them. The second times out."""
    episodes = []
    for e, spans in enumerate(lives):
        length, steps = max(stop for _, stop in spans), []
        for t in range(length):
            now = {NAMES[i]: i for i, (start, stop) in enumerate(spans) if start <= t < stop}
            told = now | {NAMES[i]: i for i, (start, _) in enumerate(spans) if start == t + 1}
            late = e == 1 and t == length - 1
            steps.append(
                {
                    "obs": {a: seen(e, i, t, sizes[i]) for a, i in now.items()},
                    "actions": {a: 1 + (t + i) % 3 for a, i in now.items()},
                    "rewards": {a: (i + 1.5) * (a in now) for a, i in told.items()},
                    "next_obs": {a: seen(e, i, t + 1, sizes[i]) for a, i in told.items()},
                    "terminations": {a: spans[i][1] == t + 1 and not late for a, i in told.items()},
                    "truncations": dict.fromkeys(told, late),
                    "infos": {a: {} for a in told},
                }
            )
        episodes.append(steps)
    return episodes


def flat(episodes):
    return [step for steps in episodes for step in steps]


def agent_first(log):
    names = dict.fromkeys(name for values in log.values() for name in values)
    return {a: {key: values[a] for key, values in log.items() if a in values} for a in names}


def lists(steps):
    return {key: [step[key] for step in steps] for key in steps[0]}


def arrays(steps):
    keys = [key for key in steps[0] if key != "infos"]
    return {k: {a: np.array([s[k][a] for s in steps if a in s[k]]) for a in NAMES} for k in keys}


def tuples(steps):
    return [tuple(step.values()) for step in steps]


BY_STEP = {
    "steps": flat,
    "steps by agent": lambda e: [agent_first(step) for step in flat(e)],
    "wrapped steps": lambda e: {"seed": 1, "data": [agent_first(step) for step in flat(e)]},
    "tuples": lambda e: tuples(flat(e)),
    "lists": lambda e: lists(flat(e)),
    "episodes of steps": list,
    "episodes of steps by agent": lambda e: [list(map(agent_first, steps)) for steps in e],
    "episodes of tuples": lambda e: list(map(tuples, e)),
    "episodes of lists": lambda e: list(map(lists, e)),
    "episodes with steps": lambda e: [{"seed": 3, "steps": steps} for steps in e],
}
BY_AGENT = {
    "arrays": lambda e: arrays(flat(e)),
    "arrays by agent": lambda e: agent_first(arrays(flat(e))),
    "steps of each agent": lambda e: {
        a: [agent_first(step)[a] for step in flat(e) if a in step["obs"]] for a in NAMES
    },
    "episodes of arrays": lambda e: list(map(arrays, e)),
    "episodes of arrays by agent": lambda e: [agent_first(arrays(steps)) for steps in e],
    "groups": lambda e: {f"episode_{i}": agent_first(arrays(s)) for i, s in enumerate(e)},
}
FORMS = BY_STEP | BY_AGENT


def assert_played(work, found, lives):
    assert work.column("meta.agents") == [NAMES] * 3
    assert work.column("ending") == ["terminated", "truncated", "terminated"]
    for e, (stored, spans) in enumerate(zip(found, lives, strict=True)):
        t = np.arange(max(stop for _, stop in spans))
        alive = np.stack([(start <= t) & (t < stop) for start, stop in spans], axis=1)
        assert stored.keys() == {
            *("observation", "action", "reward", "terminated", "truncated", "alive", "agent_done")
        }
        assert np.array_equal(stored["alive"], alive)
        assert np.array_equal(stored["reward"], alive * (np.arange(3) + 1.5))
        assert np.array_equal(stored["action"], alive * (1 + (t[:, None] + np.arange(3)) % 3))
        assert np.array_equal(stored["agent_done"], t[:, None] + 1 == np.array(spans)[:, 1])
        assert work.column("return")[e] == pytest.approx(stored["reward"].mean(axis=1).sum())
        [following] = work.store.read(work.column("id")[e], ["next_observation"]).values()
        for row, agent in np.argwhere(alive):
            assert np.array_equal(stored["observation"][row, agent], seen(e, agent, row))
            assert np.array_equal(following[row, agent], seen(e, agent, row + 1))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("lives", [FULL, LEAVING], ids=["full", "leaving"])
def test_agents_are_stacked(work, form, lives):
    assert_played(work, work.read(FORMS[form](play(lives))), lives)
    assumed = form in BY_AGENT and lives is LEAVING
    assert ("If any joined late" in work.warnings) == assumed
    assert "was not stored" not in work.warnings


@pytest.mark.parametrize("form", BY_STEP)
def test_agents_join(work, form):
    assert_played(work, work.read(BY_STEP[form](play(JOINING))), JOINING)


def test_files_with_paths_for_keys(fresh):
    log = agent_first(arrays(flat(play(FULL))))
    paths = {f"{a}/{key}": values for a, own in log.items() for key, values in own.items()}
    work = fresh()
    assert_played(work, work.read(paths, name="log.npz"), FULL)
    work = fresh()
    with h5py.File(work.logs / "log.h5", "w") as file:
        file.update(paths)
    work.ingest()
    assert_played(work, list(map(work.store.read, work.column("id"))), FULL)


def test_a_last_step_may_hold_only_the_final_observations(work):
    episodes = play(FULL)
    for steps in episodes:
        finals = [step.pop("next_obs") for step in steps]
        steps.append({"obs": finals[-1]})
    assert_played(work, work.read(episodes), FULL)


def test_tuples_in_an_order_that_the_recipe_gives(fresh):
    log = [(s["actions"], s["obs"], s["rewards"], s["terminations"]) for s in flat(play(FULL[:1]))]
    assert "roles.observation = 0" in fresh().refusal(log)
    recipe = "[roles]\naction = 0\nobservation = 1\nreward = 2\nterminated = 3"
    [found] = fresh().read(log, recipe)
    assert (found["observation"].shape, found["reward"].shape) == ((5, 3, 4), (5, 3))


@pytest.mark.parametrize("held", [True, False])
def test_rows_after_an_agents_end(work, held):
    log = arrays(play(FULL)[0])
    log["terminations"]["agent_1"] = np.array([0, 1, held, held, held], bool)
    [found] = work.read(log)
    assert found["alive"][:, 1].tolist() == [True, True, False, False, False]


def test_the_flag_for_all_agents_decides(work):
    steps = flat(play([[(0, 2), (2, 5), (0, 0)]] * 2))
    for t, step in enumerate(steps):
        step["dones"] = {"agent_0": t % 5 == 1} if t % 5 < 2 else {}
        step["dones"]["__all__"] = t % 5 == 4
        del step["terminations"], step["truncations"]
    found = work.read(steps)
    assert [each["agent_done"].sum(axis=0).tolist() for each in found] == [[1, 1]] * 2
    assert work.column("length") == [5, 5]


def test_a_reset_with_no_flag_carries_nothing_over(work):
    first, second, _ = play(LEAVING)
    found = work.read(first[:4] + second)
    assert work.column("length") == [4, 7]
    [following] = work.store.read(work.column("id")[0], ["next_observation"]).values()
    assert not following[-1, 0].any()
    assert found[1]["alive"][0].all()


@pytest.mark.parametrize("form", ["steps", "tuples", "episodes of steps", "arrays by agent"])
def test_agents_whose_shapes_differ_keep_their_own_fields(work, form):
    found = work.read(FORMS[form](play(LEAVING, sizes=(4, 2, 4))))
    assert work.column("ending") == ["terminated", "truncated", "terminated"]
    assert "observation" not in found[1]
    assert found[1]["action"].shape == (7, 3)
    expected = [seen(1, 1, t, 2) * (t <= 3) for t in range(7)]
    assert np.array_equal(found[1]["observation.agent_1"], expected)


def test_dict_observations_infos_and_a_team_reward(work):
    steps = play(LEAVING)[0]
    for step in steps:
        for key in ("obs", "next_obs"):
            step[key] = {a: {"observation": x, "goal": x[:2]} for a, x in step[key].items()}
        step["infos"] = {a: {"fuel": 0.5} for a in step["obs"]} | {"weather": 2}
        step |= {"rewards": 2.0, "alive": len(step["obs"])}
    [found] = work.read(steps)
    assert found["observation.goal"].shape == (5, 3, 2)
    assert found["logged_alive"].tolist() == [3, 3, 2, 2, 2]
    assert found["infos.weather"].tolist() == [2] * 5
    assert np.array_equal(found["infos.fuel"], found["alive"] / 2)
    assert work.column("return") == [10]


@pytest.mark.parametrize(
    ("action", "reward"),
    [
        (1, 0.5),
        ({"image": 1, "state": 2}, 0.5),
        ({"arm": 1, "hand": 2}, {"arm": 0.5, "hand": 0.25}),
    ],
)
def test_the_parts_of_one_agent_are_no_agents(work, action, reward):
    observations = [{"image": seen(0, 0, t), "state": seen(0, 1, t)} for t in range(6)]
    steps = [{"obs": o, "action": action, "reward": reward, "done": False} for o in observations]
    [found] = work.read(steps)
    assert "alive" not in found
    assert found["observation.image"].shape == (6, 4)


def test_groups_are_agents_only_by_their_names_or_the_recipe(fresh):
    groups = list(agent_first(arrays(play(FULL)[0])).values())
    assert len(fresh().read({f"run_{i}": group for i, group in enumerate(groups)})) == 3
    log = dict(zip(["ann", "bo", "cy"], groups, strict=True))
    assert "read.multi_agent = true" in fresh().refusal(log)
    [found] = fresh().read(log, "read.multi_agent = true")
    assert found["reward"].shape == (5, 3)
    [found] = fresh().read(dict(zip(NAMES, groups, strict=True)), 'read.key = "agent_1"')
    assert found["reward"].tolist() == [2.5] * 5


def test_arrays_of_an_agent_that_joined_late_are_refused(work):
    log = arrays(play([FULL[0], [(0, 7), (3, 7), (0, 7)]])[1])
    assert "Save a dict of agents for each step" in work.refusal(log)


def test_a_store_with_the_agents_apart_goes_on_so(fresh):
    work, episodes = fresh(), play(FULL)
    [found] = work.read(episodes[0], "read.multi_agent = false")
    assert "reward.agent_1" in found
    assert "alive" not in found
    older = fresh()
    with rollstore.writer(older.path) as writer:
        writer.add(found)
    _, added = older.read(episodes[1])
    assert added.keys() == found.keys()


def test_a_store_with_the_agents_as_episodes_is_told_what_to_set(work):
    first, second, _ = (agent_first(arrays(steps)) for steps in play(FULL))
    work.read({f"run_{i}": own for i, own in enumerate(first.values())})
    work.save("more.pkl", {f"piston_{i}": own for i, own in enumerate(second.values())})
    assert "set read.multi_agent = false" in "".join(work.ingest()["warnings"])
    work.ingest("read.multi_agent = false")
    assert work.column("length") == [5] * 3 + [7] * 3


def test_a_pile_of_episodes_at_the_greatest_length_is_a_time_limit(fresh):
    def warnings(lengths):
        last = np.isin(np.arange(sum(lengths)) + 1, np.cumsum(lengths))
        work, values = fresh(), np.random.default_rng(0).random((len(last), 3))
        work.read({"obs": values, "action": values[:, 0], "terminated": last})
        return work.warnings

    assert "cut.time_limit = 20" in warnings([4, 5, 6] * 100 + [20] * 10)
    assert "cut.time_limit" not in warnings([4, 5, 6] * 100 + [18, 19, 20] * 10)


@pytest.mark.parametrize("form", [list, tuples])
def test_agents_in_wrappers(fresh, form):
    episodes = list(map(form, play(LEAVING)))
    for log in ([flat(episodes), 0.5], [[steps, 0.5] for steps in episodes]):
        work = fresh()
        assert_played(work, work.read(log), LEAVING)
        assert not work.summary["quarantine"]


def test_a_list_of_tuples_for_each_agent(work):
    steps = tuples(flat(play(FULL)))
    log = {name: [tuple(item[name] for item in step) for step in steps] for name in NAMES}
    assert_played(work, work.read(log), FULL)


def test_another_agent_shows_the_order_of_tuples_if_the_first_stands_still(work):
    steps = flat(play(FULL))
    for step in steps:
        step["obs"]["agent_0"] = step["next_obs"]["agent_0"] = seen(0, 0, 0)
    found = work.read(tuples(steps))
    assert work.column("ending") == ["terminated", "truncated", "terminated"]
    assert np.array_equal(found[1]["observation"][2, 1], seen(1, 1, 2))


def test_joined_keys_keep_the_axis_of_agents(work):
    log = arrays(flat(play(FULL)))
    for prefix in ("", "next_"):
        whole = log.pop(f"{prefix}obs")
        log[f"{prefix}position"] = {name: rows[:, :3] for name, rows in whole.items()}
        log[f"{prefix}speed"] = {name: rows[:, 3] for name, rows in whole.items()}
    assert_played(work, work.read(log, 'roles.observation = ["position", "speed"]'), FULL)


def test_a_row_for_each_agent_gets_advice_that_works(work):
    steps = flat(play(FULL[:1]))
    keys = ("obs", "actions", "rewards", "terminations")
    work.read([{key: s[key][a] for key in keys} | {"agent": a} for s in steps for a in NAMES])
    assert 'set roles.env_id = "agent"' in work.warnings
    work.ingest('roles.env_id = "agent"')
    assert sorted(work.column("return")) == [7.5, 12.5, 17.5]


def test_a_store_with_the_agents_apart_and_a_team_reward_is_told_what_to_set(fresh):
    logs = [arrays(steps) | {"rewards": np.ones(len(steps))} for steps in play(FULL)]
    [found] = fresh().read(logs[0], "read.multi_agent = false")
    work = fresh()
    with rollstore.writer(work.path) as writer:
        writer.add(found)
    work.read(logs[1])
    assert "set read.multi_agent = false" in work.warnings
    work.ingest("read.multi_agent = false")
    assert work.column("length") == [5, 7]
