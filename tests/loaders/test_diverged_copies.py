"""Copies of a store share its id and its version numbers, but not what those come to mean."""

import shutil

import numpy as np
import pytest
import torch

import rollstore
from rollstore import upkeep
from rollstore.loaders import SegmentLoader


def add(path, value):
    with rollstore.writer(path) as writer:
        writer.add({"observation": np.full(9, float(value)), "reward": np.zeros(9)})


def loader_of(path):
    return SegmentLoader(rollstore.open(path), 2, 32)


@pytest.fixture
def copies(tmp_path):
    add(tmp_path / "one", 0)
    shutil.copytree(tmp_path / "one", tmp_path / "other")
    return tmp_path / "one", tmp_path / "other"


@pytest.mark.parametrize("later_commits", [0, 1, 2])
def test_a_state_is_refused_by_a_copy_with_other_episodes(copies, later_commits):
    one, other = copies
    add(one, 1)
    for number in range(later_commits):
        add(other, 2 + number)
    with pytest.raises(rollstore.RollstoreError, match="another copy of this store"):
        loader_of(other).load_state_dict(loader_of(one).state_dict())


def test_a_state_is_refused_by_a_copy_with_other_derived_values(copies):
    for value, path in enumerate(copies):
        upkeep.derive(path, lambda e, value=value: {"reward": e["reward"] + value}, name="shaped")
    with pytest.raises(rollstore.RollstoreError, match="another copy of this store"):
        loader_of(copies[1]).load_state_dict(loader_of(copies[0]).state_dict())


def test_a_state_resumes_in_a_copy_with_the_same_values(copies):
    for number, path in enumerate(copies):
        upkeep.label(path, {0: {"grade": number}})
    first, second = map(loader_of, copies)
    next(first)
    second.load_state_dict(first.state_dict())
    assert torch.equal(next(first).start, next(second).start)


def test_a_state_resumes_after_its_own_store_has_new_values(copies):
    state = (first := loader_of(copies[0])).state_dict()
    upkeep.derive(copies[0], lambda episode: {"reward": episode["reward"] + 1}, name="shaped")
    (second := loader_of(copies[0])).load_state_dict(state)
    assert torch.equal(next(first).start, next(second).start)


@pytest.mark.parametrize("later_commits", [0, 1, 2])
def test_refresh_refuses_a_copy_that_has_taken_the_stores_place(copies, later_commits):
    one, other = copies
    add(one, 1)
    loader = loader_of(one)
    for number in range(later_commits):
        add(other, 2 + number)
    shutil.rmtree(one)
    other.rename(one)
    with pytest.raises(rollstore.RollstoreError, match="A copy of the store has replaced"):
        loader.refresh()
    assert set(next(loader)["observation"].unique().tolist()) == {0, 1}
