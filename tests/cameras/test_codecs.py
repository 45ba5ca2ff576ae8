"""Pictures in Zarr's image codecs, and Minari's JPEG observations."""

import json
import shutil
import sys

import gymnasium as gym
import numpy as np
import pytest
import zarr
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from tests.cameras import films
from tests.cameras.films import HEIGHT, WIDTH, actions, assert_aligned, jpegs, numbers, shown_in

SHOWN = shown_in(1, 12)
IMAGES = np.stack(list(map(films.picture, SHOWN)))


def replay_buffer(folder, codec, files, version=2, chunk=1):
    """Diffusion Policy's and UMI's arrangement, with these files as the chunks of its camera."""
    root = zarr.open_group(folder, mode="w", zarr_format=version)
    root["data/action"] = root["data/state"] = actions(SHOWN)
    root["meta/episode_ends"] = np.array([5, 12])
    root.create_array("data/rgb", shape=IMAGES.shape, chunks=(chunk, HEIGHT, WIDTH, 3), dtype="u1")
    path = folder / "data/rgb" / (".zarray" if version == 2 else "zarr.json")
    own = {"compressor": {"id": codec}} if version == 2 else {"codecs": [{"name": codec}]}
    path.write_text(json.dumps(json.loads(path.read_text()) | own))
    for i, file in enumerate(files):
        films.put(path.parent / (f"{i}.0.0.0" if version == 2 else f"c/{i}/0/0/0"), file)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_jpeg_and_png_chunks_are_kept_as_they_are(work, monkeypatch, kind, version):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    replay_buffer(work.folder / "set", f"imagecodecs_{kind}", jpegs(SHOWN, kind), version)
    shutil.make_archive(work.logs / "set.zarr", "zip", work.folder / "set")
    work.ingest()
    assert_aligned(work.store, [5, 7], "rgb")


def test_a_missing_chunk_quarantines_its_episode(work):
    replay_buffer(work.logs / "set", "imagecodecs_jpeg", jpegs(SHOWN)[:-1])
    assert work.ingest()["quarantine"][0]["check"] == "frames"
    assert_aligned(work.store, [5], "rgb")


@pytest.mark.parametrize(("name", "chunk"), [("jpeg2k", 1), ("jpegxl", 1), ("jpegxl", 4)])
def test_other_codecs_are_decoded(work, name, chunk):
    codec = getattr(pytest.importorskip("imagecodecs.numcodecs"), name.capitalize())(level=50)
    files = [codec.encode(IMAGES[i : i + chunk]) for i in range(0, 12, chunk)]
    replay_buffer(work.logs / "set", codec.codec_id, files, chunk=chunk)
    work.ingest()
    assert_aligned(work.store, [5, 7], "rgb")


@pytest.mark.parametrize(
    ("codec", "recipe", "words"),
    [
        ("imagecodecs_jpegxl", None, 'extra "imagecodecs"'),
        ("imagecodecs_jpegxl", "cameras.read = false", "cameras.read = true"),
        ("imagecodecs_numpy", None, "non-standard codec"),
    ],
)
def test_what_cannot_be_decoded_is_left_out(work, monkeypatch, codec, recipe, words):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    replay_buffer(work.logs / "set", codec, [b"x"] * 12)
    assert words in " ".join(work.ingest(recipe)["warnings"])
    assert work.column("length") == [5, 7]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("kind", ["hdf5", "parquet"])
def test_minaris_jpeg_observations(work, kind, nested):
    space = gym.spaces.Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
    storage = MinariStorage.new(
        work.logs / "data",
        observation_space=gym.spaces.Dict(top=space) if nested else space,
        action_space=gym.spaces.Box(-999, 999, (2,)),
        data_format=kind,
    )
    for n, length in enumerate([9, 70, 1]):
        images = np.stack(list(map(films.picture, shown_in(n, length + 1))))
        episode = EpisodeBuffer(
            observations={"top": images} if nested else images,
            actions=actions(shown_in(n, length)),
            rewards=[1.0] * length,
            terminations=list(np.arange(length) == length - 1),
            truncations=[False] * length,
        )
        storage.update_episodes([episode])
    assert work.ingest()["quarantine"] == []
    name = "observation.top" if nested else "observation"
    assert_aligned(work.store, [9, 70, 1], name)
    assert numbers(work.store.read(1, ["next_observation"])[f"next_{name}"])[-1] == 170
