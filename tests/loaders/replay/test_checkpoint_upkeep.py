"""Checkpoints with several loaders, and beside `compact` and `gc`."""

import numpy as np
import pytest

import rollstore
from rollstore import upkeep
from rollstore.loaders import Prioritized, ReplayBuffer, SegmentLoader
from rollstore.loaders.replay import checkpointing
from tests.loaders.reference import assert_same


def add(buffer, number):
    buffer.add({"observation": 1000 * number + np.arange(10)})


def checkpointed(path, count):
    buffer = ReplayBuffer(1000)
    for number in range(count):
        add(buffer, number)
        buffer.checkpoint(path)
    return buffer


def part_rows(path):
    return sorted(part.rows for part in rollstore.open(path)._snapshot.parts.values())


@pytest.mark.parametrize("named", [False, True])
def test_several_loaders_resume_from_one_checkpoint(tmp_path, named):
    def loaders_of(buffer):
        both = [SegmentLoader(buffer, 2, 8), SegmentLoader(buffer, 3, 4, sampler=Prioritized())]
        return dict(zip(["model", "actor"], both, strict=True)) if named else both

    loaders = loaders_of(buffer := checkpointed(tmp_path, 3))
    keys = list(loaders) if named else [0, 1]
    for key in keys:
        next(loaders[key])
    buffer.checkpoint(tmp_path, loaders)
    resumed = loaders_of(restored := ReplayBuffer.restore(tmp_path))
    for key in keys:
        resumed[key].load_state_dict(restored.loader_state[key])
        assert_same(next(resumed[key]), next(loaders[key]))


@pytest.mark.parametrize("wrong", ["loader", [None], {1: None}])
def test_what_is_no_loader_is_refused(tmp_path, wrong):
    with pytest.raises(rollstore.RollstoreError, match="a list of them or a dict"):
        checkpointed(tmp_path, 1).checkpoint(tmp_path, wrong)


def test_a_compacted_checkpoint_restores_and_the_next_is_still_small(tmp_path):
    buffer = checkpointed(tmp_path, 3)
    buffer.checkpoint(tmp_path, loader := SegmentLoader(buffer, 2, 8))
    assert upkeep.compact(tmp_path)["parts_after"] == 1
    del buffer
    assert upkeep.gc(tmp_path, grace=0)["objects"]
    resumed = SegmentLoader(restored := ReplayBuffer.restore(tmp_path), 2, 8)
    resumed.load_state_dict(restored.loader_state)
    assert_same(next(resumed), next(loader))
    add(restored, 3)
    restored.checkpoint(tmp_path)
    assert part_rows(tmp_path) == [10, 30]


def test_a_compaction_in_the_middle_of_a_checkpoint_does_not_undo_it(tmp_path, monkeypatch):
    buffer, write = checkpointed(tmp_path, 3), checkpointing._write
    monkeypatch.setattr(checkpointing, "_write", lambda *a: upkeep.compact(tmp_path) and write(*a))
    add(buffer, 3)
    assert buffer.checkpoint(tmp_path) == 5
    assert part_rows(tmp_path) == [10, 30]
    assert upkeep.verify(tmp_path)["problems"] == []


def test_a_checkpoint_in_the_middle_of_a_compaction_is_kept(tmp_path, monkeypatch):
    buffer, rewrite = checkpointed(tmp_path, 3), upkeep.compaction._rewrite
    add(buffer, 3)
    monkeypatch.setattr(
        upkeep.compaction, "_rewrite", lambda *a: buffer.checkpoint(tmp_path) and rewrite(*a)
    )
    assert upkeep.compact(tmp_path)["version"] == 5
    assert (part_rows(tmp_path), len(ReplayBuffer.restore(tmp_path))) == ([10, 30], 40)
