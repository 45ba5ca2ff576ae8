"""What a function is given, and what it may return."""

import numpy as np
import pytest
import torch

import rollstore
from rollstore import upkeep
from rollstore.loaders import SegmentLoader
from rollstore.storage.parts.stored_array import StoredArray
from tests.support import episode, episodes, flat
from tests.upkeep.derivation.functions import fails_on_two, relabel


def test_an_episode_has_its_fields_next_values_meta_and_id(work):
    work.read([episode(0, 2) | {"task": "push"}, episode(1, 3)])
    seen = []

    def look(episode):
        keys = ["id", "meta.task", "next_observation", "logged.next_observation"]
        seen.append((list(episode), episode.get("nothing"), *(episode[key] for key in keys)))
        episode["action"][:] = 0  # Its own copy, though the next episode shares the chunk.
        return {}

    upkeep.derive(work.path, look, name="look")
    for number, (names, nothing, found, task, *later) in enumerate(seen):
        assert (names, nothing) == (list(work.store.fields), None)
        assert (found, task) == (number, ["push", None][number])
        expected = episode(number, 2 + number)["observations"][1:].tolist()
        assert [each.tolist() for each in later] == [expected] * 2
    assert work.column("derived.look") == [True, True]


def test_only_the_fields_that_are_used_are_read(work, monkeypatch):
    work.read(episodes(*[2] * 64))
    real, paths = StoredArray.read, []
    monkeypatch.setattr(
        StoredArray, "read", lambda self, *rows: paths.append(self.layout.path) or real(self, *rows)
    )
    upkeep.derive(work.path, lambda e: {"first": e["action"][0]}, name="first")
    assert {path.rpartition("/")[2] for path in paths} == {"action"}
    assert len(paths) <= 16


def test_text_tensors_nested_dicts_and_lists_are_kept(work):
    work.read(episodes(2, 1, 3))
    upkeep.exclude(work.path, [1])

    def mixed(episode):
        steps = len(episode["action"])
        return {
            "caption": [f"é{action}" for action in episode["action"]],
            "observation_code": {"z": torch.ones(steps, 2, 3, requires_grad=True).half()},
            "reward": torch.ones(steps, 1),
            "task": "<b>push</b>",
            "score": np.float32(0.5),
            "meta.goal": [1, 2],
            "note": "long" if steps > 2 else None,
        }

    upkeep.derive(work.path, mixed, name="mixed")
    found = work.store.read(2)
    assert found["caption"].tolist() == ["é2001", "é2002", "é2003"]
    assert str(work.store.fields["observation_code.z"]) == "float16 (2, 3)"
    assert str(work.store.fields["reward"]) == "float64 ()"
    meta = work.store.episodes.select(["meta.task", "meta.score", "meta.goal", "meta.note"])
    assert list(meta.to_pylist()[0].values()) == ["<b>push</b>", 0.5, [1, 2], None]
    assert (work.column("meta.note")[1], upkeep.verify(work.path)["problems"]) == ("long", [])


def test_a_derived_value_wins_over_the_log_s(work):
    work.read([episode(0, 2) | {"success": False}])
    upkeep.derive(work.path, lambda e: {"success": not e["meta.success"]}, name="flip")
    assert work.column("meta.success") == [True]


def halved(episode):
    return {name: episode[name] / np.float32(2) for name in ("observation", "next_observation")}


@pytest.mark.parametrize("placement", ["mmap", "device", "compressed"])
def test_a_replaced_field_takes_its_final_values_from_the_function(work, placement):
    work.read(episodes(2), name="finals.pkl")
    work.read(flat(episodes(2, first=1)), name="none.npz")
    upkeep.derive(work.path, halved, name="half")
    first, second = (work.store.read(i, ["next_observation"])["next_observation"] for i in (0, 1))
    assert (first[:, 0].tolist(), second[:, 0].tolist()) == ([0.75, 1.25], [500.75, None])
    loader = SegmentLoader(work.store, 2, 32, fields=["next_observation"], placement=placement)
    batch = next(loader)
    last = batch["next_observation"][:, 1, 0].tolist()
    assert set(zip(batch.episode.tolist(), last, strict=True)) == {(0, 1.25), (1, 0)}


def test_next_values_that_the_log_keeps_as_a_field_are_replaced_too(work):
    log = flat(episodes(3), twin=True)
    log["next_observations"] += 100
    work.read(log, recipe='[cut]\nnext_observation = "keep"')
    work.read(episodes(2, first=1), name="plain.pkl")
    with pytest.raises(rollstore.RollstoreError, match="Give 'next_observation' too"):
        upkeep.derive(work.path, lambda e: {"observation": e["observation"]}, name="half")
    upkeep.derive(work.path, halved, name="half")
    assert (
        work.store.read(0)["next_observation"].tolist() == (log["next_observations"] / 2).tolist()
    )


def test_reading_a_masked_last_row_warns_because_numpy_can_lose_the_mask(work):
    def distance(episode):
        return {"distance": np.linalg.norm(episode["next_observation"], axis=1)}

    def warnings_of(function, name):
        summary = upkeep.derive(work.path, function, name=name)
        return [each for each in summary["warnings"] if "masked" in each]

    work.read(episodes(2, 3))
    assert not warnings_of(distance, "distance")
    work.read(flat(episodes(4, 5, 6, first=2)))
    (warning,) = warnings_of(distance, "distance")
    assert "'next_observation', which the log lacks for the last step of 3 episodes" in warning
    assert not warnings_of(relabel, "relabel")


def masked(episode):
    return {"next_thing": episode["next_action"]}


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (fails_on_two, r"episode 2.*ZeroDivisionError.* at line \d+ of .*functions.py"),
        (lambda e: {"x": e["acton"]}, "episode 0.*Did you mean 'action'"),
        (lambda e: {"x": np.ones(2)}, r"episode 1.*shape \(2,\), and the episode's length is 4"),
        (lambda e: {"x": np.ones(len(e["action"]) + 1)}, r"episode 0.*rows\[1:\] as 'next_x'"),
        (lambda e: e["action"], "episode 0.*Return a dict"),
        (lambda e: {"x": e["action"] / 1 if e["id"] else e["action"]}, "episode 1.*episode 0 got"),
        (lambda e: {"x": e["action"]} if e["id"] < 2 else {}, "episode 2.*same fields"),
        (lambda e: {"observation": e["observation"]}, "Give 'next_observation' too"),
        (lambda e: {"next_action": e["action"]}, "Give 'action' too"),
        (lambda e: {"x": e["action"], "next_x": e["action"]}, "not exactly 'x' one step later"),
        (lambda e: {"terminated": e["truncated"]}, "keeps its ending"),
        (lambda e: {"action.z": e["action"]}, "beside the field 'action'"),
        (lambda e: {"reward": e["reward"] * np.nan}, "NaN or infinity"),
        (lambda e: {"reward": e["reward"].astype(str)}, "Give real numbers"),
        (lambda e: {"x": object()}, "must hold numbers or text"),
        (lambda e: {"x": 1j}, "a bool, an int64, a float or text"),
        (lambda e: {"x": "\ud800"}, "not valid Unicode"),
        (masked, r"masked values.*\.filled"),
        ("no_such_module:f", "cannot be imported"),
        ("no_such_module.py:f", "not its file: 'no_such_module:f'"),
        ("math:pi", "is not a function"),
        ("relabel.py", "module:function"),
    ],
)
def test_a_bad_function_is_explained_and_leaves_nothing(work, function, words):
    work.read(episodes(2, 4, 3))
    with pytest.raises(rollstore.RollstoreError, match=words):
        upkeep.derive(work.path, function, name="bad")
    assert (work.store.version, len(list(work.path.glob("parts/*")))) == (1, 1)


@pytest.mark.parametrize("earlier", [relabel, lambda episode: {"steps": 1}])
def test_a_function_that_gives_other_fields_needs_a_new_name(work, earlier):
    work.read(episodes(2))
    upkeep.derive(work.path, earlier, name="r")
    work.read(episodes(2, 3))
    with pytest.raises(rollstore.RollstoreError, match=r"episode 1.*needs a new name"):
        upkeep.derive(work.path, lambda e: {"x": e["action"]}, name="r")


def test_a_bad_name_or_store_is_refused(work):
    with pytest.raises(rollstore.RollstoreError, match="There is no store"):
        upkeep.derive(work.path, relabel, name="r")
    work.read(episodes(2))
    for name in ("", "a b", None):
        with pytest.raises(rollstore.RollstoreError, match="A derivation's name"):
            upkeep.derive(work.path, relabel, name=name)
