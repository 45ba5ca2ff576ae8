import h5py
import minari
import numpy as np
import pyarrow.parquet as pq
import pytest

import rollstore
from rollstore.cameras import decoding
from rollstore.exporting import FORMATS, column
from tests.cameras import films
from tests.cameras.films import CAMERA, jpegs, numbers, shown_in
from tests.cameras.test_upkeep import LENGTHS, log_of


def stored(work, kind, **more):
    for episode, length in LENGTHS.items():
        log = log_of(episode, length, kind) | {"done": np.arange(length) == length - 1}
        if kind == "mixed" and episode == 3:
            log["obs"]["images"]["top"] = np.stack(list(map(films.picture, shown_in(3, 22))))
        log["obs"] |= {name: make(length + 1) for name, make in more.items()}
        work.save(f"{episode}.pkl", log)
        work.ingest()
    return work.store.select(ids=[0, 2])


@pytest.fixture
def small_blocks(monkeypatch):
    """Of a few frames, so that they end within clips and episodes."""
    monkeypatch.setattr(column.block_rows, "__defaults__", (70_000,))
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", 100_000)


@pytest.mark.parametrize("kind", ["video", "JPEG", "mixed"])
def test_every_export_gives_the_same_pixels_again(work, fresh, small_blocks, kind):
    store, names = stored(work, kind), [CAMERA, f"next_{CAMERA}", "action"]
    for form in FORMATS:
        again = fresh()
        rollstore.export(store, again.logs / "out-v0", format=form)
        again.ingest()
        for ours, theirs in zip([0, 2], again.column("id"), strict=True):
            found = again.store.read(theirs, names)
            assert all(np.array_equal(found[n], v) for n, v in store.read(ours, names).items())


def test_a_video_is_decoded_in_one_pass_for_each_column(work, small_blocks, monkeypatch):
    shown = list(range(90))
    work.read({"obs": films.video(shown, "h264, one key frame"), "action": films.actions(shown)})
    passes, decode = [], decoding._Decoder.decode
    monkeypatch.setattr(decoding._Decoder, "decode", lambda *a: passes.append(1) or decode(*a))
    rollstore.export(work.store, work.folder / "out.npz", format="npz")
    with np.load(work.folder / "out.npz") as exported:
        assert (numbers(exported["observations"]), len(passes)) == (shown, 1)


def test_parquet_and_minari_keep_jpeg_files_as_they_are(work, small_blocks):
    store, files = stored(work, "JPEG"), jpegs(shown_in(3, 22))
    rollstore.export(store, work.folder / "table", format="parquet")
    table = pq.read_table(work.folder / "table")[33:].to_pydict()
    assert (table[CAMERA], table[f"next_{CAMERA}"]) == (files[:-1], files[1:])
    rollstore.export(store, work.folder / "set", format="minari")
    with h5py.File(work.folder / "set/data/main_data.hdf5") as file:
        assert list(map(bytes, file["episode_1/observations/images/top"])) == files
    episode = minari.MinariDataset(work.folder / "set/data")[1]
    assert numbers(episode.observations["images"]["top"]) == shown_in(3, 22)


@pytest.mark.parametrize(
    "other",
    [
        lambda rows: np.full((rows, 32, 32), 7, np.uint8),
        lambda rows: [films.encoded(np.full((32, 32), 7, np.uint8))] * rows,
    ],
    ids=["raw", "grey JPEG"],
)
def test_minari_gets_pixels_unless_it_can_take_every_image_as_a_file(work, other):
    store = stored(work, "JPEG", other=other)
    rollstore.export(store, work.folder / "set", format="minari")
    found, expected = minari.MinariDataset(work.folder / "set/data")[0].observations, store.read(0)
    assert np.array_equal(found["images"]["top"][:-1], expected[CAMERA])
    assert np.array_equal(found["other"][:-1], expected["observation.other"])


def test_files_with_swapped_colours_are_exported_as_pixels(work):
    files = [films.encoded(films.picture(number)[..., ::-1].copy()) for number in range(3)]
    work.read({"obs": files, "action": np.arange(3)}, "cameras.bgr.observation = true")
    rollstore.export(work.store, work.folder / "table", format="parquet")
    assert numbers(pq.read_table(work.folder / "table")["observation"].to_pylist()) == [0, 1, 2]
