import gymnasium
import numpy as np
import pytest

import rollstore
from rollstore.collecting import writer as writing
from rollstore.gymnasium import record
from tests.cameras import films
from tests.cameras.films import actions, assert_aligned, jpegs, numbers, shown_in
from tests.cameras.test_upkeep import assert_whole, clips

FILES = jpegs(range(4))


def pictures(shown):
    return np.stack(list(map(films.picture, shown)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("given", [list, np.array, lambda files: list(map(bytearray, files))])
def test_files_are_stored_as_they_are_and_raw_frames_can_follow(work, kind, given):
    files = jpegs(range(6), kind)
    with rollstore.writer(work.path) as writer:
        writer.add({"observation": given(files), "action": actions(range(5))})
    assert clips(work.store, "observation") == sorted(files)
    with rollstore.writer(work.path) as writer:
        writer.add({"observation": pictures(shown_in(1, 3)), "action": actions(shown_in(1, 3))})
    assert_whole(work, [5, 3], "observation")


def test_the_first_files_in_a_store_warn_of_its_format(work):
    with rollstore.writer(work.path) as writer:
        writer.add({"observation": pictures([7]), "action": actions([7])})
        writer.flush()
        writer.add({"observation": FILES, "action": actions(range(4))})
        with pytest.warns(UserWarning, match="Cameras have raised the store to format 2"):
            writer.flush()
    assert_whole(work, [1, 4], "observation")


def test_waiting_files_count_towards_a_commit(work, monkeypatch):
    monkeypatch.setattr(writing, "_FLUSH_BYTES", sum(map(len, FILES)))
    with rollstore.writer(work.path) as writer:
        writer.add({"observation": FILES, "action": actions(range(4))})
        assert len(work.store) == 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"observation": [*FILES[:3], FILES[3][:-60]]}, "do not decode.*at step 3.*leave the"),
        ({"observation": [*FILES[:3], b"text"]}, "no JPEG or PNG file"),
        ({"observation": [*FILES[:3], films.encoded(pictures([1])[0, :8])]}, "of one size"),
        ({"observation": [films.encoded(pictures([1])[0, :8])] * 4}, r"kept as uint8 \(48, 96"),
        ({"next_observation": FILES}, "is not the 'observation' of the step after it"),
        (
            {"observation": FILES[:1], "next_observation": pictures([1]), "action": actions([0])},
            "as files, or as pixels",
        ),
    ],
)
def test_bad_files_are_refused(work, changes, words):
    episode = {"observation": FILES, "action": actions(range(4))}
    with rollstore.writer(work.path) as writer:
        writer.add(episode)
        with pytest.raises(rollstore.EpisodeError, match=words):
            writer.add(episode | changes)
    assert len(work.store) == 1


class Webcam(gymnasium.Env):
    action_space = gymnasium.spaces.Box(-9, 9, (2,))

    def __init__(self, space):
        self.observation_space = gymnasium.spaces.Dict({"top": space})

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return {"top": FILES[0]}, {}

    def step(self, action):
        self.time += 1
        return {"top": FILES[self.time]}, 1.0, self.time == 3, False, {}


@pytest.mark.parametrize(
    "space", [gymnasium.spaces.Box(0, 255, (48, 96, 3), np.uint8), gymnasium.Space()], ids=type
)
def test_an_environment_that_gives_files_is_recorded(work, space):
    with rollstore.writer(work.path) as writer:
        env = record(Webcam(space), writer)
        env.reset()
        for action in actions(range(3)):
            env.step(action)
    assert clips(work.store, "observation.top") == sorted(FILES)
    assert_aligned(work.store, [3], "observation.top")
    assert numbers(work.store.read(0, ["next_observation"])["next_observation.top"]) == [1, 2, 3]
