"""Videos, pictures and JSON files beside a log."""

import json
import os

import h5py
import numpy as np
import pytest
import zarr

import rollstore
from tests.cameras import films
from tests.cameras.films import actions, assert_aligned, jpegs, numbers, put, shown_in, video

LENGTHS = {0: 33, 1: 7, 10: 21}


def steps(shown, **more):
    return {"obs": actions(shown) + 0.5, "action": actions(shown), **more}


def put_camera(path, shown, **options):
    """A video, or pictures if the name has a place for their numbers."""
    if "{" not in path.name:
        return put(path, video(shown, **options))
    for i, file in enumerate(jpegs(shown, "PNG" if path.suffix == ".png" else "JPEG")):
        put(path.with_name(path.name.format(i)), file)
    return None


def warnings(summary):
    return " ".join(summary["warnings"])


@pytest.mark.parametrize(
    ("log", "files", "camera"),
    [
        ("ep_N.npz", "ep_N.mp4", "main"),
        ("ep_N.npz", "ep_N_wrist.mp4", "wrist"),
        ("ep_N.pkl", "ep_N/top/{:04}.jpg", "top"),
        ("ep_N.npz", "ep_N/frame_{}.png", "main"),
        ("ep_N.npz", "videos/ep_N/left_arm.mp4", "left_arm"),
        ("N.npz", "videos/top/N.mp4", "top"),
        ("ep_N/log.npz", "ep_N/top.mp4", "top"),
        ("ep_N/log.npz", "ep_N/wrist/{}.jpg", "wrist"),
        ("take N/log.npz", "take N/images0/im_{}.jpg", "images0_im"),
    ],
)
def test_cameras_by_name(work, log, files, camera):
    for n, length in LENGTHS.items():
        work.save(log.replace("N", str(n)), steps(shown_in(n, length)))
        put_camera(work.logs / files.replace("N", str(n)), shown_in(n, length))
    summary = work.ingest()
    assert [source["status"] for source in summary["sources"]] == ["ingested"] * 3
    assert "camera" not in warnings(summary)
    assert_aligned(work.store, LENGTHS.values(), f"camera.{camera}")
    assert not work.ingest()["committed"]
    named = rollstore.ingest(work.logs / log.replace("N", "1"), work.path)
    assert [source["status"] for source in named["sources"]] == ["unchanged"]


@pytest.mark.parametrize("codec", films.CODECS)
def test_one_frame_more_is_the_final_one(work, codec):
    put_camera(work.logs / "log.mp4", range(41), codec=codec)
    work.read(steps(range(40)))
    assert_aligned(work.store, [40], "camera.main")
    assert numbers(work.store.read(0, ["next_camera.main"])["next_camera.main"])[-1] == 40


def test_a_folder_with_a_parquet_file(work):
    rows = {key: value.tolist() for key, value in steps(range(9)).items()}
    films.put_table(work.logs / "ep_0/steps.parquet", rows)
    put_camera(work.logs / "ep_0/top.mp4", range(9))
    assert len(work.ingest()["sources"]) == 1
    assert_aligned(work.store, [9], "camera.top")


def test_late_changed_and_mended_files_are_noticed(work):
    for n in (1, 2):
        work.save(f"ep_{n}.npz", steps(shown_in(n, 9)))
    put_camera(work.logs / "ep_1.mp4", shown_in(1, 9))
    work.ingest()
    put_camera(work.logs / "ep_2.mp4", shown_in(2, 8))
    [entry] = work.ingest()["quarantine"]
    assert (entry["check"], entry["field"]) == ("frames", "camera.main")
    assert "8 frames for 9 steps" in entry["found"]
    put_camera(work.logs / "ep_2.mp4", shown_in(3, 9))
    work.ingest()
    put_camera(work.logs / "ep_2.mp4", shown_in(2, 9))
    assert work.ingest()["episodes"]["replaced"] == 1
    assert_aligned(work.store, [9, 9], "camera.main")
    assert not len(work.store.quarantine)
    rollstore.ingest(work.logs / "ep_1.npz", work.path, recipe=work.recipe("cut.max_length = 5"))
    assert_aligned(work.store, [5, 4, 5, 4], "camera.main")


def test_a_rename_makes_a_camera_part_of_the_schema(work):
    for n in (1, 2, 3):
        work.save(f"ep_{n}.npz", steps(shown_in(n, 9)))
    for n in (1, 2):
        put_camera(work.logs / f"ep_{n}_top.mp4", shown_in(n, 9))
    [entry] = work.ingest('fields.rename = { camera = "observation.images" }')["quarantine"]
    assert entry["check"] == "schema"
    assert_aligned(work.store, [9, 9], "observation.images.top")


def test_a_first_picture_of_another_size_costs_only_its_own_episode(work):
    put_camera(work.logs / "log/{}.jpg", range(12))
    put(work.logs / "log/0.jpg", films.encoded(np.zeros((8, 8, 3), np.uint8)))
    work.read(steps(range(12), done=np.arange(12) % 6 == 5))
    assert_aligned(work.store, [6], "camera.main")


def test_a_gap_among_numbered_pictures_is_never_closed(work):
    work.save("ep_1.npz", steps(range(9)))
    work.save("ep_2.npz", steps(shown_in(2, 9)))
    put_camera(work.logs / "ep_1/{}.jpg", range(10))
    (work.logs / "ep_1/4.jpg").unlink()
    [entry] = work.ingest()["quarantine"]
    assert entry["found"].endswith("at step 4")


def test_json_becomes_meta(work):
    for n, name in [(1, "ep_1.json"), (2, "ep_2/instruction.json")]:
        work.save("ep_1.npz" if n == 1 else "ep_2/log.npz", steps(shown_in(n, 5)))
        work.save(name, json.dumps({"instruction": f"lift {n}", "scene": {"id": n}}).encode())
    assert len(work.ingest()["sources"]) == 2
    assert work.column("meta.instruction") == ["lift 1", "lift 2"]
    assert work.column("meta.scene.id") == [1, 2]
    work.save("ep_1.json", b'{"instruction": "push"}')
    work.ingest()
    assert sorted(work.column("meta.instruction")) == ["lift 2", "push"]
    work.save("ep_1.json", b"{")
    assert "'ep_1.json' beside it cannot be read" in warnings(work.ingest())


@pytest.mark.parametrize("episodes", [1, 3])
@pytest.mark.parametrize(
    "name", ["buffer_eval.mp4", "agent.mp4", "videos/rl-video-episode-0.mp4", "videos/1000/a.mp4"]
)
def test_strays_beside_a_log_do_no_harm(work, name, episodes):
    work.save("seed_1/buffer.pkl", steps(range(30), done=np.arange(1, 31) % (30 / episodes) == 0))
    work.save("seed_1/config.json", b'{"lr": 0.1}')
    put_camera(work.logs / "seed_1" / name, range(25))
    summary = work.ingest()
    assert (summary["quarantine"], len(work.store)) == ([], episodes)
    assert "cameras.files" in warnings(summary)
    assert not [name for name in work.store.fields if "camera" in name]
    assert "meta.lr" not in work.store.episodes.column_names
    assert "camera" not in warnings(work.ingest('fields.drop = ["camera"]'))


def test_a_video_of_no_log_gets_a_warning(work):
    for n in (1, 2):
        work.save(f"ep_{n}.npz", steps(shown_in(n, 5)))
    put_camera(work.logs / "front.mp4", range(5))
    assert "front.mp4: No log has such a name" in warnings(work.ingest())


def test_a_preview_of_the_logs_own_pictures_is_left_out(work):
    put_camera(work.logs / "log_video.mp4", range(5))
    work.read({"obs": jpegs(range(5)), "action": actions(range(5))})
    assert "'{log}_video.mp4', look like a preview" in work.warnings


def diffusion_policy(folder, lengths, spare=7):
    """Steps at 10 Hz, and videos at 30 Hz that begin with them and run on a little."""
    each = [shown_in(n, length) for n, length in enumerate(lengths)]
    root = zarr.open_group(folder / "replay_buffer.zarr", mode="w", zarr_format=2)
    root["data/action"] = root["data/robot_eef_pose"] = actions(np.concatenate(each))
    root["data/timestamp"] = 1.7e9 + np.concatenate(each) / 10
    root["meta/episode_ends"] = np.cumsum(lengths)
    for n, shown in enumerate(each):
        frames = [number for step in shown for number in (step, 4000, 4001)] + [4002] * spare
        for camera in "01":
            put_camera(folder / f"videos/{n}/{camera}.mp4", frames, rate=30)


def test_diffusion_policys_real_robot_layout(work):
    diffusion_policy(work.logs, [20, 9, 14])
    put(work.logs / "videos/1/meta.json", b'{"task": "push"}')
    summary = work.ingest()
    assert [source["path"] for source in summary["sources"]] == ["replay_buffer.zarr"]
    assert "frames that no step uses" in warnings(summary)
    for camera in ("camera.0", "camera.1"):
        assert_aligned(work.store, [20, 9, 14], camera)
    assert work.column("meta.task") == [None, "push", None]


@pytest.mark.parametrize("shown", [None, range(24)])
def test_an_episode_whose_video_is_missing_or_short_is_quarantined(work, shown):
    diffusion_policy(work.logs, [20, 9, 14])
    (path := work.logs / "videos/1/0.mp4").unlink()
    if shown:
        put_camera(path, shown, rate=30)
    [entry] = work.ingest()["quarantine"]
    assert (entry["check"], entry["start"]) == ("frames", 20)
    assert_aligned(work.store, [20, 14], "camera.0")
    if shown:
        assert work.ingest("align.tolerance = 0.05")["quarantine"] == []


@pytest.mark.parametrize(
    ("named", "fits"), [((0, 1, 2), True), ((1, 2, 3), True), ((1, 2), False), ((0, 2, 3), False)]
)
def test_episodes_are_counted_from_where_the_files_prove(work, named, fits):
    for n, name in enumerate(named):
        put_camera(work.logs / f"videos/top/episode_{name}.mp4", shown_in(n, 5))
    work.read([steps(shown_in(n, 5)) for n in range(3)])
    assert ("numbers are not its episodes'" not in work.warnings) == fits
    if fits:
        assert_aligned(work.store, [5] * 3, "camera.top")


def test_groups_go_by_their_own_numbers(work):
    with h5py.File(work.logs / "demos.hdf5", "w") as file:
        for n in (2, 5):
            file.create_group(f"data/demo_{n}").update(steps(shown_in(n, 5)))
            put_camera(work.logs / f"videos/demo_{n}/top.mp4", shown_in(n, 5))
    work.ingest()
    assert_aligned(work.store, [5, 5], "camera.top")


@pytest.mark.parametrize("final", [0, 1])
def test_one_video_for_all_episodes(work, final):
    put_camera(work.logs / "log.mp4", [*shown_in(1, 20 + final), *shown_in(2, 9 + final)])
    work.read([steps(shown_in(1, 20)), steps(shown_in(2, 9))])
    assert_aligned(work.store, [20, 9], "camera.main")


def test_a_longer_video_needs_the_recipe_to_say_that_it_begins_with_the_steps(work):
    put_camera(work.logs / "tapes/log_cam.mp4", range(40))
    log = steps(range(20), timestamp=1.7e9 + np.arange(20) / 10)
    work.read(log, 'cameras.files.top = "tapes/{log}_*.mp4"')
    assert_aligned(work.store, [20], "camera.top")
    (work.logs / "tapes/log_cam.mp4").rename(work.logs / "log.mp4")
    with pytest.raises(rollstore.IngestError, match=r"cameras\.files\.top matches no video"):
        work.ingest()
    assert "no sign of when they begin" in warnings(work.ingest(""))


def test_a_store_without_cameras_leaves_them_out(work):
    work.read(steps(range(5)), name="ep_1.npz")
    put_camera(work.logs / "ep_1.mp4", range(5))
    assert "cameras.read = true" in warnings(work.ingest())
    assert work.column("id") == [0]
    work.ingest("cameras.read = true")
    assert_aligned(work.store, [5], "camera.main")


@pytest.mark.parametrize("folder", ["images", "../shots", "shots"])
def test_rows_that_name_pictures(work, folder):
    place = work.logs / ("data/images" if folder == "images" else "shots")
    put_camera(place / "{}.jpg", range(12))
    log = {"obs": [f"{folder}/{n}.jpg" for n in range(11, -1, -1)], "done": np.arange(12) % 6 == 5}
    (place / "2.jpg").unlink()
    work.save("data/log.pkl", log | {"action": actions(range(11, -1, -1))})
    summary = work.ingest()
    assert "missing" in summary["quarantine"][0]["found"]
    assert_aligned(work.store, [6], "observation")
    assert ("--reread" in warnings(summary)) == (folder != "images")
    put_camera(place / "{}.jpg", range(12))
    work.ingest(reread=folder != "images")
    assert_aligned(work.store, [6, 6], "observation")


@pytest.mark.parametrize("way", ["absolute", "up", "link"])
def test_no_path_leads_out_of_the_folder_that_was_given(work, way):
    put_camera(work.folder / "private/{}.jpg", range(5))
    if way == "link":
        os.symlink(work.folder / "private", work.logs / "images")
    folder = {"absolute": work.folder / "private", "up": "../private", "link": "images"}[way]
    [episode] = work.read(steps(range(5), picture=[f"{folder}/{n}.jpg" for n in range(5)]))
    assert episode["picture"].dtype == object
    assert not [name for name in episode if "camera" in name]
    assert "outside the folder that was given" in work.warnings
