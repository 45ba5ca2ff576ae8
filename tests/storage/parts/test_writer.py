"""Whatever writes episodes keeps to the part size, and leaves nothing behind when it fails."""

import itertools

import numpy as np
import pytest

import rollstore
from rollstore import upkeep
from rollstore.loaders import ReplayBuffer
from rollstore.storage.parts import writer
from rollstore.storage.parts.part_writer import PartWriter


def given(number):
    return {"observation": np.full((3, 2), number, "f4"), "terminated": np.arange(3) == 2}


def ingest(work):
    for number in range(3):
        work.save(f"{number}.pkl", [given(number) | {"action": np.ones(3)}])
    return lambda: rollstore.ingest(work.logs, work.path)


def collect(work):
    live = rollstore.writer(work.path)
    for number in range(3):
        live.add(given(number))
    return live.flush


def checkpoint(work):
    buffer = ReplayBuffer()
    for number in range(3):
        buffer.add(given(number))
    return lambda: buffer.checkpoint(work.path)


def compact(work):
    with rollstore.writer(work.path, flush_steps=1) as live:
        for number in range(3):
            live.add(given(number))
    return lambda: upkeep.compact(work.path)


@pytest.fixture(params=[ingest, collect, checkpoint, compact])
def write(request, work, monkeypatch):
    monkeypatch.setattr(writer, "PART_BYTES", 1)
    monkeypatch.setattr("rollstore.loaders.replay.checkpointing._BLOCK_BYTES", 1)
    return request.param(work)


def test_a_full_part_is_closed(work, write):
    write()
    assert [part.episodes for part in work.store._snapshot.parts.values()] == [1, 1, 1]


def test_an_interrupted_write_leaves_no_part(work, write, monkeypatch):
    before, close, calls = set(work.path.glob("parts/*")), PartWriter.close, itertools.count()

    def interrupted(self):
        part = close(self)
        if next(calls) == 1:
            raise KeyboardInterrupt
        return part

    with monkeypatch.context() as patch:
        patch.setattr(PartWriter, "close", interrupted)
        with pytest.raises(KeyboardInterrupt):
            write()
    assert set(work.path.glob("parts/*")) == before
    write()
    assert len(work.store) == 3
