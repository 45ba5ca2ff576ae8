"""Steps as hand-written loggers leave them in tables and in JSON."""

import json

import pandas as pd
import pytest

import rollstore

EPISODES = [
    [{"obs": [10.0 * e + t, 0.5], "action": t % 2, "reward": t + 1.5} for t in range(length)]
    for e, length in enumerate((4, 3, 5))
]
STEPS = [step | {"done": step is steps[-1]} for steps in EPISODES for step in steps]
COUNTED = [step | {"step": t} for steps in EPISODES for t, step in enumerate(steps)]


def lines(records):
    return "\n".join(map(json.dumps, records)).encode()


def table(rows):
    return pd.DataFrame(rows).to_csv(index=False).encode()


def after_reset(steps):
    yield {"obs": steps[0]["obs"]}
    for step, later in zip(steps, [*steps[1:], {"obs": [-1.0, -1.0]}], strict=True):
        yield step | {"obs": later["obs"], "done": step is steps[-1]}


LOGS = {
    "header.jsonl": lines([{"env": "Maze", "seed": 1}, *STEPS]),
    "events.jsonl": lines(r for steps in EPISODES for r in [*steps, {"event": "episode_end"}]),
    "other_events.jsonl": lines([*STEPS[:2], {"event": "checkpoint"}, *STEPS[2:]]),
    "resets.jsonl": lines(record for steps in EPISODES for record in after_reset(steps)),
    "by_step.json": lines([{str(row): step for row, step in enumerate(STEPS)}]),
    "by_episode.json": lines([{f"episode_{e}": steps for e, steps in enumerate(EPISODES)}]),
    "counter.csv": table(COUNTED),
    "some_flags.csv": table([s | {"done": row == 3} for row, s in enumerate(COUNTED)]),
    "no_finals.jsonl": lines(
        s | {"next_obs": None if s["done"] else [s["obs"][0] + 1, 0.5]} for s in STEPS
    ),
    "long_names.csv": table(STEPS).replace(
        b"obs,action,reward,done", b"current_state,action_taken,reward,game_over"
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_every_form_gives_the_same_episodes(work, name):
    for found, steps in zip(work.read(LOGS[name], name=name), EPISODES, strict=True):
        for field, key in (("observation", "obs"), ("action", "action"), ("reward", "reward")):
            assert found[field].tolist() == [step[key] for step in steps]


def test_other_records_are_warned_of(work):
    work.read(LOGS["header.jsonl"], name="log.jsonl")
    assert "1 of its records have no observation" in work.warnings


@pytest.mark.parametrize(
    ("counts", "recipe"),
    [
        ([s["step"] for s in COUNTED], "roles.first = false"),
        ([row // 2 for row in range(12)], None),
        ([0, 1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0], None),
    ],
)
def test_a_counter_cuts_only_on_evidence(work, counts, recipe):
    rows = [step | {"step": count} for step, count in zip(COUNTED, counts, strict=True)]
    assert len(work.read(table(rows), recipe, name="log.csv")) == 1


@pytest.mark.parametrize(
    ("rows", "advice", "lengths"),
    [
        ([s | {"episode": 0} for s in COUNTED], "roles.episode_id = false", [4, 3, 5]),
        (
            [s | {"agent": name, "reward": len(name)} for s in STEPS for name in ("red", "blue")],
            'roles.env_id = "agent"',
            [4, 3, 5] * 2,
        ),
    ],
)
def test_joined_episodes_get_advice_that_works(work, rows, advice, lengths):
    path = work.save("log.csv", table(rows))
    assert advice in "".join(rollstore.inspect(path)["sources"][0]["warnings"])
    work.ingest(advice)
    assert work.column("length") == lengths


def test_a_column_for_memory_is_part_of_the_observation(work):
    rows = [{"obs_cpu": t + 0.5, "obs_memory": -t, "action": t % 2} for t in range(4)]
    [episode] = work.read(table(rows), name="log.csv")
    assert episode["observation"][3].tolist() == [3.5, -3]


def test_a_previous_observation_gets_advice_that_works(work):
    rows = [s | {"prev_obs": s["obs"], "obs": [s["obs"][0] + 1, 0.5]} for s in STEPS]
    work.read(table(rows), name="log.csv")
    advice = ['roles.observation = "prev_obs"', 'roles.next_observation = "obs"']
    assert " and ".join(advice) in work.warnings
    work.ingest("\n".join(advice))
    assert work.store.read(work.column("id")[0])["observation"][:, 0].tolist() == [0, 1, 2, 3]


def test_a_refusal_offers_the_keys_inside_a_list(work):
    log = {"fps": 30, "frames": [{"joints": [t, 0.5], "target": [t, 1, 2]} for t in range(4)]}
    assert "'joints', 'target'" in work.refusal(log)
