"""Each way of saving a camera gives the right frame at each step."""

import io
import json
import struct
import subprocess
import sys

import av
import h5py
import numpy as np
import pytest

import rollstore
from rollstore import upkeep
from tests.cameras import films
from tests.cameras.films import CAMERA, actions, assert_aligned, jpegs, numbers, shown_in, video

LENGTHS = {1: 33, 2: 7, 4: 21}
SHOWN = shown_in(1, 12)


def as_bytes(data):
    return np.frombuffer(data, np.uint8)


def padded(files):
    return np.stack([as_bytes(file.ljust(max(map(len, files)) + 9, b"\0")) for file in files])


def hdf5(work, **arrays):
    with h5py.File(work.logs / "log.h5", "w") as file:
        for key, value in arrays.items():
            file[key] = value
    return work.logs / "log.h5"


@pytest.mark.parametrize("codec", films.CODECS)
@pytest.mark.parametrize("write", [films.lerobot_2, films.lerobot_3])
def test_lerobot_videos(work, write, codec):
    write(work.logs / "set", LENGTHS, codec)
    assert work.ingest()["quarantine"] == []
    assert work.store.fields[CAMERA] == ("uint8", (films.HEIGHT, films.WIDTH, 3))
    assert_aligned(work.store, LENGTHS.values())
    assert upkeep.verify(work.path)["problems"] == []


@pytest.mark.parametrize("codec", films.CODECS)
def test_a_video_gives_the_pixels_of_one_plain_pass_through_it(work, codec):
    data = video(shown_in(1, 64), codec, noise=True)
    [episode] = work.read({"obs": data, "action": np.arange(64)})
    with av.open(io.BytesIO(data)) as container:
        expected = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert np.array_equal(episode["observation"], expected)


def test_lerobot_pictures_inside_parquet(work):
    info = {"features": {CAMERA: {"dtype": "image"}}}
    films.put(work.logs / "meta/info.json", json.dumps(info).encode())
    pictures = [{"bytes": file, "path": "frame.png"} for file in jpegs(shown_in(1, 150), "PNG")]
    films.put_table(work.logs / "data/0.parquet", films.lerobot_rows(1, 150) | {CAMERA: pictures})
    assert "camera" not in " ".join(work.ingest()["warnings"])
    assert np.array_equal(work.store.read(0)[CAMERA], list(map(films.picture, shown_in(1, 150))))
    assert f"{CAMERA}.path" not in work.store.fields


def test_a_faster_video_is_matched_by_time_and_never_ahead(work):
    films.lerobot_2(work.logs, {1: 10})
    shown = [number for step in shown_in(1, 10) for number in (step, 4000, 4001)]
    films.lerobot_video(work.logs, 1).write_bytes(video(shown, rate=3 * films.FPS))
    assert "frames that no step uses" in " ".join(work.ingest()["warnings"])
    assert_aligned(work.store, [10])


@pytest.mark.parametrize(
    ("missing", "pace"), [(0, 1), (4, 1), (9, 1), (9, 0), (9, 1 / 3), (9, 3), (9, np.nan)]
)
def test_times_say_which_frame_is_spare_unless_they_are_wrong(work, missing, pace):
    films.lerobot_2(work.logs, {1: 10})
    rows = {key: np.delete(own, missing, 0) for key, own in films.lerobot_rows(1, 10).items()}
    rows["timestamp"] *= pace
    columns = {key: own.tolist() for key, own in rows.items()}
    films.put_table(work.logs / "data/chunk-000/episode_000001.parquet", columns)
    work.ingest()
    assert_aligned(work.store, [9])


@pytest.mark.parametrize(
    ("change", "kept"),
    [({"delay": 1}, [25, 7, 9]), ({"delay": 30}, [25, 7, 9]), ({"first": 25}, [7, 9])],
)
def test_a_shared_video_whose_times_do_not_start_at_zero(work, change, kept):
    films.lerobot_3(work.logs, {1: 25, 2: 7, 3: 9})
    path = next(work.logs.glob("**/*.mp4"))
    path.write_bytes(films.remuxed(path.read_bytes(), **change))
    work.ingest()
    assert_aligned(work.store, kept)


def corrupt(data):
    start = data.index(b"mdat") + 900
    return data[:start] + b"\xff" * 200 + data[start + 200 :]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(video(shown_in(2, 29))), "29 frames for 30 steps"),
        (lambda path: path.unlink(), "no video of its episode 2"),
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "truncated or corrupt"),
        (lambda path: path.write_bytes(corrupt(path.read_bytes())), "do not decode"),
        (lambda path: path.write_text("#EXTM3U\nother.mp4\n"), "no MP4, Matroska or AVI"),
    ],
)
def test_a_bad_video_quarantines_its_episode_until_it_is_mended(work, spoil, words):
    films.lerobot_2(work.logs, {1: 5, 2: 30, 3: 6})
    spoil(films.lerobot_video(work.logs, 2))
    [entry] = work.ingest()["quarantine"]
    assert (entry["check"], entry["field"], entry["start"]) == ("frames", CAMERA, 5)
    assert words in entry["found"]
    assert_aligned(work.store, [5, 6])
    films.lerobot_video(work.logs, 2).write_bytes(video(shown_in(2, 30)))
    work.ingest()
    assert_aligned(work.store, [5, 6, 30])


@pytest.mark.parametrize("codec", ["h264", "av1", "vp9", "mjpeg"])
def test_a_video_with_random_damage_never_crashes_the_reader(work, codec):
    whole, rng = as_bytes(video(SHOWN, codec)), np.random.default_rng(0)
    for number in range(40):
        data = whole.copy()
        data[rng.integers(len(data), size=4)] = rng.integers(256, size=4)
        work.save(f"{number}.pkl", {"obs": data, "action": actions(SHOWN)})
    reasons = [source["reason"] or "" for source in rollstore.inspect(work.logs)["sources"]]
    assert len(reasons) == 40
    assert [reason for reason in reasons if "a bug in rollstore" in reason] == []


def with_first_marker(marker):
    """JPEG files that begin with another segment than JFIF's."""
    return [b"\xff\xd8\xff" + marker + b"\x00\x04ab" + file[20:] for file in jpegs(SHOWN)]


ROWS = {
    "bytes": lambda: jpegs(SHOWN),
    "PNG": lambda: jpegs(SHOWN, "PNG"),
    "Exif first": lambda: with_first_marker(b"\xe1"),
    "tables first": lambda: [b"\xff\xd8" + file[20:] for file in jpegs(SHOWN)],
    "OpenCV's columns": lambda: [as_bytes(file)[:, None] for file in jpegs(SHOWN)],
    "padded": lambda: padded(jpegs(SHOWN)),
    "NumPy's bytes": lambda: np.array(jpegs(SHOWN)),
    "a video": lambda: video(SHOWN),
}


@pytest.mark.parametrize("rows", ROWS)
def test_pictures_in_a_pickle(work, rows):
    work.read({"obs": ROWS[rows](), "action": actions(SHOWN)})
    assert_aligned(work.store, [12], "observation")


def test_a_picture_in_each_step_with_its_next_value(work):
    files = jpegs(range(10))
    steps = [
        {"obs": {"top": files[t]}, "next_obs": {"top": files[t + 1]}, "action": actions([t])[0]}
        | {"reward": 1.0, "done": t == 8}
        for t in range(9)
    ]
    work.read(steps)
    assert_aligned(work.store, [9], "observation.top")
    assert "next_observation.top" not in work.store.fields
    assert numbers(work.store.read(0, ["next_observation"])["next_observation.top"])[-1] == 9


@pytest.mark.parametrize("kind", ["padded", "variable", "strings"])
def test_pictures_in_hdf5(work, kind):
    files = jpegs(SHOWN)
    variable = np.array(list(map(as_bytes, files)), h5py.vlen_dtype(np.uint8))
    rows = {"padded": padded(files), "variable": variable, "strings": np.array(files)}[kind]
    hdf5(work, obs=rows, action=actions(SHOWN))
    work.ingest()
    assert_aligned(work.store, [12], "observation")


def test_aloha_has_red_and_blue_swapped(fresh):
    files = [films.encoded(films.picture(number)[..., ::-1].copy()) for number in SHOWN]
    log = {"observations/images/top": padded(files), "action": actions(SHOWN), "compress": True}
    hdf5(work := fresh(), **log, compress_len=[list(map(len, files))])
    assert "cameras.bgr.observation = false" in " ".join(work.ingest()["warnings"])
    assert_aligned(work.store, [12])
    work.ingest("cameras.bgr.observation = false")
    assert numbers(work.store.read(work.column("id")[0])[CAMERA][..., ::-1]) == SHOWN


def test_a_whole_video_beside_the_actions_as_in_robonet(work):
    log = {"env/cam0/frames": as_bytes(video(shown_in(1, 13))), "env/state": np.eye(13)}
    hdf5(work, **log, **{"policy/actions": actions(SHOWN)})
    work.ingest()
    assert_aligned(work.store, [12], "observation.cam0")
    assert numbers(work.store.read(0, ["next_observation"])["next_observation.cam0"])[-1] == 112


def test_depth_keeps_its_sixteen_bits(work):
    depth = np.random.default_rng(0).integers(1 << 16, size=(4, 6, 8), dtype=np.uint16)
    [episode] = work.read(
        {"obs": [films.encoded(each, "PNG") for each in depth], "a": np.arange(4)}
    )
    assert episode["observation"].dtype == np.uint16
    assert np.array_equal(episode["observation"], depth[..., None])


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (lambda file: file[: len(file) - 60], "do not decode"),
        (lambda file: b"", "no JPEG or PNG"),
        (lambda file: films.encoded(np.zeros((8, 8, 3), np.uint8)), "uint8 (8, 8, 3)"),
        (
            lambda file: films.jpegs([0], "PNG")[0][:16] + struct.pack(">II", 60000, 60000) + file,
            "limit",
        ),
    ],
)
@pytest.mark.parametrize("row", [0, 8])
def test_a_bad_picture_quarantines_its_episode(work, bad, words, row):
    files = jpegs(SHOWN)
    files[row] = bad(files[row])
    work.read({"obs": files, "action": actions(SHOWN), "done": np.arange(12) % 6 == 5})
    [entry] = work.summary["quarantine"]
    assert words in entry["found"]
    assert entry["found"].endswith(f"at step {row % 6}")
    assert_aligned(work.store, [6], "observation")


@pytest.mark.parametrize("rows", [list, padded])
def test_a_camera_that_starts_late_costs_only_the_episodes_that_it_missed(work, rows):
    files = rows([b""] * 20 + jpegs(range(20, 60)))
    work.read({"obs": files, "action": actions(range(60)), "done": np.arange(60) % 30 == 29})
    [entry] = work.summary["quarantine"]
    assert entry["found"].endswith("at step 0")
    assert_aligned(work.store, [30], "observation")


def test_a_recipe_cuts_a_video_anywhere(work):
    films.lerobot_2(work.logs, {1: 33}, "h264, open groups")
    work.ingest("cut.max_length = 7")
    assert_aligned(work.store, [7, 7, 7, 7, 5])


def test_raw_frames_can_be_encoded(fresh):
    log = {"obs": np.stack(list(map(films.picture, SHOWN))), "action": actions(SHOWN)}
    [episode] = (work := fresh()).read(log, "cameras.encode.observation = 90")
    assert_aligned(work.store, [12], "observation")
    assert 0 < abs(episode["observation"].astype(int) - log["obs"]).mean() < 5


def test_a_store_without_cameras_goes_on_without_until_the_recipe_adds_them(work):
    films.lerobot_2(work.logs / "first", {1: 5})
    (videos := work.logs / "first/videos").rename(work.folder / "away")
    work.ingest()
    upkeep.label(work.path, {0: {"checked": True}})
    (work.folder / "away").rename(videos)
    films.lerobot_2(work.logs / "second", {2: 6})
    assert "cameras.read = true" in " ".join(work.ingest()["warnings"])
    assert (work.column("length"), CAMERA in work.store.fields) == ([5, 6], False)
    work.ingest("cameras.read = true")
    assert_aligned(work.store, [5, 6])
    assert work.column("meta.checked") == [True, None]


def test_no_codec_is_imported_for_a_log_without_cameras(work):
    work.save("log.pkl", {"obs": np.eye(5), "action": np.arange(5)})
    program = (
        "import sys, rollstore; rollstore.ingest(*sys.argv[1:]);"
        "rollstore.open(sys.argv[2]).read(0); print({'av', 'simplejpeg'} & {*sys.modules})"
    )
    command = [sys.executable, "-c", program, work.logs, work.path]
    assert subprocess.check_output(command, text=True) == "set()\n"
