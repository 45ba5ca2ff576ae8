"""Parts are written and read by rollstore's own code, so zarr-python is the independent witness."""

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from rollstore.episode import Episodes, Field
from rollstore.storage.backends import open_backend
from rollstore.storage.parts import zarr_array
from rollstore.storage.parts.part import Part
from rollstore.storage.parts.part_writer import PartWriter
from tests.support import assert_identical

DTYPES = ["bool", "uint8", "int16", "uint64", "float16", "float32", "float64", "complex64"]


def write(folder, *blocks):
    backend = open_backend(folder)
    writer = PartWriter(backend, blocks[0].signature)
    for block in blocks:
        writer.append(block)
    part = Part(backend, writer.close())
    return part, zarr.open_group(folder / "parts" / f"{writer.name}.zarr", mode="r")


@given(
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=5),
    dtype=st.sampled_from(DTYPES),
    shape=st.sampled_from([(), (1,), (3,), (2, 3)]),
    data=st.data(),
)
def test_any_chunking_reads_back_here_and_in_zarr(fresh, monkeypatch, lengths, dtype, shape, data):
    monkeypatch.setattr(zarr_array, "CHUNK_BYTES", data.draw(st.integers(1, 200)))
    monkeypatch.setattr(zarr_array, "IMAGE_CHUNK_ROWS", 2)
    monkeypatch.setattr(zarr_array, "SHARD_BYTES", data.draw(st.integers(100, 900)))
    values = np.random.default_rng(0).integers(0, 99, (sum(lengths), *shape)).astype(dtype)
    pieces = np.split(values, np.cumsum(lengths)[:-1])
    blocks = [Episodes(np.array([len(p)]), {"x": p}, {"x": p[:1]}) for p in pieces]
    part, group = write(fresh().path, *blocks)

    assert_identical(group["data/x"][:], values)
    assert_identical(group["final/x"][:], np.stack([piece[0] for piece in pieces]))
    assert_identical(group["meta/episode_ends"][:], np.cumsum(lengths))
    assert_identical(np.concatenate(list(part.array("x").scan())), values)
    start, stop = sorted(data.draw(st.tuples(*[st.integers(0, len(values))] * 2)))
    assert_identical(part.array("x").read(start, stop), values[start:stop])


@pytest.mark.filterwarnings("error")
def test_text_and_awkward_names_open_in_zarr(tmp_path):
    text = np.array(["", "pick up the 🍎", "a\0b"], object)
    names = ["Q", "q", "zarr.json", "..", "__private", "é", "x" * 400]
    data = {"task": text} | {name: np.full(3, number) for number, name in enumerate(names)}
    part, group = write(tmp_path, Episodes(np.array([3]), data, {}))
    assert group["data/task"][:].tolist() == part.array("task").read(0, 3).tolist() == text.tolist()
    assert len({key.lower() for key in group["data"].array_keys()}) == len(data)
    assert [part.array(name).read(0, 1)[0] for name in names] == list(range(len(names)))


def test_chunks_of_zeros_are_written_too(tmp_path):
    _, group = write(tmp_path, Episodes(np.array([9]), {"x": np.zeros(9)}, {}))
    assert group["data/x"].nchunks_initialized == 1


def test_image_chunks_hold_many_frames():
    assert zarr_array.chunking(Field("uint8", (64, 64, 3)))[0] == 32
    assert zarr_array.chunking(Field("uint8", (480, 640, 3)))[0] > 1


def test_a_part_that_is_large_enough_for_threads_reads_back(work):
    frames = np.random.default_rng(0).integers(0, 256, (700, 64, 64, 3), np.uint8)
    work.read({"obs": frames, "acts": np.arange(700)})
    assert np.array_equal(np.concatenate(list(work.store._selection.blocks("observation"))), frames)
