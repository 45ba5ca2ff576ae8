"""Streams at different rates, each with time stamps of its own."""

import numpy as np
import pytest

from tests.cameras.films import actions, assert_aligned, jpegs, numbers, put, video

JOINTS = 50 + np.arange(100) / 100
FRAMES = 50.025 + np.arange(30) / 30


def latest(times, ticks):
    return [max(i for i, time in enumerate(times) if time <= tick + 1e-9) for tick in ticks]


def recorded(frames=FRAMES, scale=None):
    joints = JOINTS
    if scale:
        joints, frames = (np.int64(1.7e18) + np.int64(each * scale) for each in (joints, frames))
    return {
        "obs": {"joints": actions(range(100)), "top": jpegs(range(len(frames)))},
        "action": actions(range(100)),
        "reward": np.ones(100),
        "terminated": np.arange(100) == 99,
        "joint_stamps": joints,
        "top_stamps": frames,
    }


@pytest.mark.parametrize("scale", [None, 1e9])
@pytest.mark.parametrize("wrap", [dict, lambda log: [log]])
def test_steps_follow_the_actions_and_never_see_a_later_frame(work, wrap, scale):
    [episode] = work.read(wrap(recorded(scale=scale)))
    assert episode["action"][:, 0].tolist() == list(range(3, 100))
    assert numbers(episode["observation.top"]) == latest(FRAMES, JOINTS[3:])
    assert (episode["top_stamps"] <= episode["joint_stamps"]).all()
    assert work.summary["rows"]["trimmed"] == 3 + 1  # The last frame comes after the last step.
    assert not [name for name in episode if "unmatched" in name]


def test_the_recipe_chooses_the_clock(work):
    [episode] = work.read(recorded(), 'align.clock = "top_stamps"')
    assert numbers(episode["observation.top"]) == list(range(30))
    assert episode["observation.joints"][:, 0].tolist() == latest(JOINTS, FRAMES)
    assert (work.column("return"), work.column("ending")) == ([97], ["terminated"])
    assert (work.summary["rows"]["kept"], work.summary["rows"]["trimmed"]) == (30, 70)


@pytest.mark.parametrize("recipe", [None, 'align.clock = "top_stamps"'])
def test_a_video_beside_the_log_that_has_its_times(work, recipe):
    log = recorded()
    del log["obs"]["top"]
    put(work.logs / "log_top.mp4", video(range(30), rate=25))
    [episode] = work.read(log, recipe)
    assert numbers(episode["camera.top"]) == latest(FRAMES, FRAMES if recipe else JOINTS[3:])


@pytest.mark.parametrize("frames", [np.delete(FRAMES, [9, 10, 11]), FRAMES[:25], FRAMES - 50])
def test_a_stream_with_a_hole_quarantines_its_episode(work, frames):
    work.read([recorded(), recorded(frames) | {"action": -actions(range(100))}])
    [entry] = work.summary["quarantine"]
    assert (entry["start"], entry["field"]) == (100, "top_stamps")
    assert "align.tolerance" in entry["expected"]
    assert work.ingest("align.tolerance = 60")["quarantine"] == []


def test_other_streams_wait_for_the_recipe(work):
    log = {"obs": np.eye(30), "action": actions(range(30)), "timestamp": FRAMES}
    [episode] = work.read(log | {"imu": {"t": JOINTS, "spin": np.arange(100)}})
    assert "imu.spin" not in episode
    assert 'align.clock = "timestamp"' in work.warnings
    work.ingest('align.clock = "timestamp"')
    assert work.store.read(work.column("id")[0])["imu.spin"].tolist() == latest(JOINTS, FRAMES)


@pytest.mark.parametrize(
    ("more", "recipe", "words"),
    [
        ({}, 'align.clock = "top"', "no array of times"),
        ({"terminated": np.arange(100) % 50 == 49}, 'align.clock = "top_stamps"', "several"),
        ({"top_times": FRAMES + 0.01}, None, "could each hold the times"),
    ],
)
def test_refusals(work, more, recipe, words):
    assert words in work.refusal(recorded() | more, recipe)


@pytest.mark.parametrize("key", ["obs", "wrist"])
def test_too_few_frames_inside_a_log(work, key):
    for n, count in enumerate([9, 8]):
        shown = range(10 * n, 10 * n + 9)
        log = {"obs": actions(shown), "action": actions(shown), key: video(shown[:count])}
        work.save(f"{n}.pkl", log)
    [entry] = work.ingest()["quarantine"]
    assert (entry["check"], entry["source"]) == ("frames", "1.pkl")
    assert "8 frames for 9 steps" in entry["found"]
    assert_aligned(work.store, [9], "observation" if key == "obs" else key)


def test_a_final_observation_in_each_episode_is_no_other_rate(work):
    log = {"obs": np.eye(12), "action": np.arange(10), "done": np.arange(10) % 5 == 4}
    episodes = work.read(log | {"obs_time": np.arange(12.0), "action_time": np.arange(10.0)})
    assert episodes[1]["observation"].argmax(1).tolist() == [6, 7, 8, 9, 10]


def test_too_many_frames_without_times_are_left_out(work):
    work.read({"obs": np.eye(5), "action": np.arange(5), "wrist": jpegs(range(9))})
    assert "'wrist' was not stored: it is a camera" in work.warnings
