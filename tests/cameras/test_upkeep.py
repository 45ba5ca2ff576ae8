"""Whatever is done to a store keeps each frame at its step, and in the bytes that it came in."""

import io
import json
import shutil
from itertools import pairwise

import av
import numpy as np
import pytest
import zarr
from typer.testing import CliRunner

import rollstore
from rollstore import upkeep
from rollstore.cli.app import app
from rollstore.loaders import Normalizer, ReplayBuffer, SegmentLoader
from rollstore.storage.parts.stored_camera import ClipWriter
from rollstore.storage.store import selection_of
from rollstore.upkeep import compaction
from tests.cameras import films
from tests.cameras.films import CAMERA, actions, assert_aligned, jpegs, numbers, shown_in
from tests.support import flip_bit, rows

pytestmark = pytest.mark.usefixtures("cache")
LENGTHS = {1: 33, 2: 7, 3: 21}


def log_of(episode, length, kind="JPEG"):
    """An episode with a final frame."""
    shown = shown_in(episode, length + 1)
    frames = films.video(shown, "h264, open groups") if kind == "video" else jpegs(shown)
    seen = {"images": {"top": frames}, "state": actions(shown)}
    return {"obs": seen, "action": actions(shown[:-1]), "reward": np.ones(length)}


@pytest.fixture(params=["video", "JPEG"])
def filmed(request, work):
    """A part for each episode."""
    for episode, length in LENGTHS.items():
        work.save(f"{episode}.pkl", log_of(episode, length, request.param))
        work.ingest()
    return work


def clips(store, name=CAMERA):
    """The bytes of every step's clip, and of every final frame's."""
    selection = selection_of(store)
    arrays = [*selection.arrays(name), *selection.arrays(name, final=True)]
    return sorted(frame.clip.load() for each in arrays for frame in next(each.scan()))


def assert_whole(work, lengths, camera=CAMERA):
    assert_aligned(work.store, lengths, camera)
    assert upkeep.verify(work.path)["problems"] == []


def test_compact_gc_and_rollback(filmed, monkeypatch):
    monkeypatch.setattr(compaction, "SMALL_BYTES", 90_000)  # Less than any part's pixels.
    before, size = clips(filmed.store), selection_of(filmed.store).snapshot.parts
    assert upkeep.compact(filmed.path)["parts_after"] == 1
    [merged] = selection_of(filmed.store).snapshot.parts.values()
    assert merged.stored_bytes <= sum(part.stored_bytes for part in size.values())
    assert clips(filmed.store) == before
    assert upkeep.diff(filmed.path, 3, 4)["updated"] == []
    upkeep.rollback(filmed.path, 2)
    upkeep.gc(filmed.path, keep=1, grace="0s")
    assert len(list(filmed.path.glob("parts/*"))) == 2
    assert_whole(filmed, [33, 7])


def test_the_commands_describe_a_camera_as_its_pixels(filmed):
    for command in (["info", filmed.path], ["inspect", filmed.logs]):
        text, document = (
            CliRunner().invoke(app, [*map(str, command), *flag]).stdout for flag in ([], ["--json"])
        )
        assert "uint8 (48, 96, 3)" in text
        document = json.loads(document)
        fields = document.get("fields") or document["sources"][0]["fields"]
        assert fields[CAMERA]["shape"] == [48, 96, 3]


def test_verify_notices_a_damaged_clip_and_repair_restores_it(filmed):
    shard = next(filmed.path.glob(f"parts/*/clips/{CAMERA}/c*"))
    flip_bit(shard, 200)
    [problem] = upkeep.verify(filmed.path)["problems"]
    assert problem["object"] == str(shard.relative_to(filmed.path))
    with pytest.raises(rollstore.DamagedStoreError):
        assert_aligned(filmed.store, LENGTHS.values())
    assert len(upkeep.repair(filmed.path)["restored"]) == 1
    assert_whole(filmed, LENGTHS.values())


@pytest.mark.parametrize("shift", [(0, 10**6, 0), (-(10**6), 0, 0), (10**6, 0, 0), (0, 0, 1)])
def test_verify_notices_frame_rows_that_point_elsewhere(work, monkeypatch, shift):
    """As a faulty writer would leave them, with checksums that are right."""
    rows_of = ClipWriter.rows_of
    monkeypatch.setattr(ClipWriter, "rows_of", lambda *given: rows_of(*given) + shift)
    work.save("log.pkl", log_of(1, 5))
    work.ingest()
    [problem] = upkeep.verify(work.path)["problems"]
    assert problem["object"].startswith("parts/")
    with pytest.raises(rollstore.RollstoreError):
        work.store.read(0)


def test_merging_copies_the_bytes_with_labels_and_exclusions(filmed, fresh):
    upkeep.label(filmed.path, {0: {"good": True}})
    before = clips(filmed.store)
    upkeep.exclude(filmed.path, [1], reason="blurred")
    (both := fresh()).logs = filmed.path
    rollstore.ingest(filmed.path, both.path, recipe=both.recipe("cameras.encode.observation = 10"))
    assert_whole(both, [33, 21])
    assert both.column("meta.good") == [True, None]
    upkeep.restore(both.path, [1])
    assert clips(both.store) == before
    assert rollstore.ingest(filmed.logs, both.path)["episodes"]["duplicate"] == 3


def test_a_store_with_a_damaged_clip_is_refused_and_the_merge_goes_on(work, fresh):
    work.read(log_of(1, 5))
    flip_bit(next(work.path.glob(f"parts/*/clips/{CAMERA}/c*")), 200)
    (both := fresh()).save("2.pkl", log_of(2, 7))
    summary = rollstore.ingest([work.path, both.logs], both.path)
    assert sorted(each["status"] for each in summary["sources"]) == ["ingested", "refused"]
    assert_whole(both, [7])


def brightness(episode):
    return {"embedding": episode[CAMERA].mean((1, 2)), "last": numbers(episode[f"next_{CAMERA}"])}


def halved(episode):
    return {name: episode[name][:, ::2, ::2] for name in (CAMERA, f"next_{CAMERA}")}


def test_derivations_read_a_camera_and_replace_it(filmed):
    before = clips(filmed.store)
    assert upkeep.derive(filmed.path, brightness, name="embed")["warnings"] == []
    episode = filmed.store.read(1)
    assert np.array_equal(episode["embedding"], episode[CAMERA].mean((1, 2)))
    assert episode["last"].tolist() == list(range(201, 208))
    upkeep.compact(filmed.path)
    assert clips(filmed.store) == before
    upkeep.derive(filmed.path, halved, name="halve")
    upkeep.derive(filmed.path, lambda each: {"seen": numbers(each[f"logged.{CAMERA}"])}, name="n")
    assert filmed.store.fields[CAMERA].shape == (24, 48, 3)
    assert filmed.store.read(1)["seen"].tolist() == shown_in(2, 7)
    assert_whole(filmed, LENGTHS.values())
    batch = next(SegmentLoader(filmed.store, 2, 8))
    assert numbers(batch[CAMERA]) == batch["action"][..., 0].tolist()


def test_a_recipe_edits_episodes_whose_logs_are_gone(filmed):
    before = clips(filmed.store)
    shutil.rmtree(filmed.logs)
    filmed.logs.mkdir()
    with pytest.raises(rollstore.RollstoreError, match="is a camera, which cannot be cast"):
        filmed.ingest('fields.cast.observation = "float32"')
    rename = f'fields.rename."{CAMERA}" = "observation.eye"\n'
    filmed.ingest(rename + (cast := 'fields.cast.action = "float64"\n'))
    assert clips(filmed.store, "observation.eye") == before
    assert_whole(filmed, LENGTHS.values(), "observation.eye")
    filmed.save("4.pkl", log_of(4, 5))
    filmed.ingest()
    assert_whole(filmed, [33, 7, 21, 5], "observation.eye")
    filmed.ingest(cast + 'fields.drop = ["observation.images"]')
    assert [name for name in filmed.store.fields if "obs" in name] == ["observation.state"]


def test_a_rename_keeps_the_order_of_the_colours(work):
    files = [films.encoded(films.picture(number)[..., ::-1].copy()) for number in range(5)]
    recipe = "cameras.bgr.observation = true\n"
    work.read({"obs": {"top": files}, "action": actions(range(5))}, recipe)
    (work.logs / "log.pkl").unlink()
    work.ingest(recipe + 'fields.rename."observation.top" = "observation.eye"')
    assert_whole(work, [5], "observation.eye")


def test_a_copy_is_a_duplicate(filmed):
    shutil.copy(filmed.logs / "1.pkl", filmed.logs / "copy.pkl")
    assert filmed.ingest()["episodes"]["duplicate"] == 1


def test_a_log_that_grows_or_loses_its_start_stays_one_recording(work):
    shown = list(range(40))
    log = {"obs": jpegs(shown), "action": actions(shown), "done": np.arange(40) == 39}
    work.read(rows(log, 0, 20))
    upkeep.label(work.path, {0: {"good": True}})
    for start, stop in [(0, 30), (10, 40)]:
        work.read(rows(log, start, stop))
        assert_whole(work, [stop], "observation")
        assert work.column("meta.good") == [True]


def test_a_video_that_is_still_being_recorded_stays_one_recording(work):
    with av.open(io.BytesIO(films.video(range(45), "vp9"))) as whole:
        stream = whole.streams.video[0]
        packets = [packet for packet in whole.demux(stream) if packet.size]
        for count in (20, 45):
            with av.open(so_far := io.BytesIO(), "w", "webm") as file:
                copy = file.add_stream_from_template(stream)
                for packet in packets[:count]:
                    packet.stream = copy
                    file.mux(packet)
            log = {"obs": so_far.getvalue(), "action": actions(range(count))}
            work.read(log | {"done": np.arange(count) == 44})
            assert_whole(work, [count], "observation")


def test_a_lerobot_video_that_gains_an_episode_keeps_the_others(work):
    films.lerobot_3(work.logs, {1: 10, 2: 20}, "mjpeg")
    work.ingest()
    films.lerobot_3(work.logs, {1: 10, 2: 20, 3: 5}, "mjpeg")
    work.ingest()
    assert work.column("id") == [0, 1, 2]
    assert_whole(work, [10, 20, 5])


def test_the_run_that_raises_the_format_warns(work):
    work.read({"obs": np.stack([films.picture(1)] * 3), "action": actions([1] * 3)})
    for episode, warns in [(2, True), (3, False)]:
        log = {"obs": jpegs(shown_in(episode, 3)), "action": actions(shown_in(episode, 3))}
        work.read(log, name=f"{episode}.pkl")
        assert ("raised the store to format 2" in work.warnings) == warns
    upkeep.rollback(work.path, 1)
    assert json.loads(max(work.path.glob("versions/*")).read_text())["format_version"] == 1


def test_a_normaliser_and_a_buffer_get_pixels(filmed):
    buffer = ReplayBuffer.from_store(filmed.store, capacity=100)
    assert numbers(buffer.read(1, ["next_observation"])[f"next_{CAMERA}"]) == list(range(201, 208))
    normalizer = Normalizer(filmed.store, {CAMERA: "quantile"}, axes={CAMERA: (0, 1)})
    small = SegmentLoader(filmed.store, 2, 8, resize={CAMERA: (24, 60)})
    for batch in (next(SegmentLoader(buffer, 2, 8)), next(small)):
        assert numbers(batch[CAMERA]) == batch["action"][..., 0].tolist()
        assert 0.9 < normalizer(batch)[CAMERA].abs().max() < 1.3
    buffer.checkpoint(filmed.folder / "buffer")
    assert_aligned(rollstore.open(filmed.folder / "buffer"), LENGTHS.values())


def test_the_report_shows_a_camera_of_any_shape(filmed, fresh):
    assert "data:image/png" in rollstore.report(filmed.store, filmed.folder / "a.html").read_text()
    panoramas = [films.encoded(np.tile(films.picture(number), (1, 4, 1))) for number in range(4)]
    (wide := fresh()).read({"obs": panoramas, "action": actions(range(4))})
    assert "data:image/png" in rollstore.report(wide.store, wide.folder / "a.html").read_text()


def test_other_tools_read_the_clips_as_the_format_says(work):
    work.read(log_of(1, 12, "video"))
    part = zarr.open_group(next(work.path.glob("parts/*")), mode="r")
    start, stop, packet = part[f"data/{CAMERA}"][11]
    line, _, data = part[f"clips/{CAMERA}"][start:stop].tobytes().partition(b"\n")
    header = json.loads(line)
    decoder = av.CodecContext.create(header["codec"], "r")
    decoder.extradata, shown = bytes.fromhex(header["setup"]), []
    for number, (low, high) in enumerate(pairwise(np.cumsum([0, *header["packets"]]))):
        (each := av.Packet(int(high - low))).update(data[low:high])
        each.pts = number
        shown += decoder.decode(each)
    [frame] = [frame for frame in shown + decoder.decode(None) if frame.pts == packet]
    assert np.array_equal(frame.to_ndarray(format="rgb24"), work.store.read(0)[CAMERA][11])
