"""What the stores of format 2 hold. `python -m tests.formats.format_2 FOLDER` wrote `2`.

That was with release 0.2.0, and the folder must stay as it was written. The cameras' logs are kept
too, because another version of an encoder would give other bytes.
"""

import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import rollstore
from rollstore import upkeep
from tests.cameras import films

PIECES = 'split.val = 0.5\nsplit.salt = "é"\ncut.max_length = 3\n'
CAMERAS = 'cameras.bgr."observation.wrist" = true\ncameras.files.side = "{log}_side.mp4"\n'
FRAMES = 12  # The video has a key frame every 10, so it is stored as two clips.


def log(first, stop):
    """Steps of which every fifth ends an episode. An action is its step's number."""
    steps = np.arange(first, stop)
    columns = {"observations": np.float32(steps)[:, None] / 2, "actions": steps}
    return columns | {"rewards": steps / 4, "terminals": steps % 5 == 4, "timeouts": steps < 0}


def relabel(episode):
    return {"reward": -np.float64(episode["action"]), "first": int(episode["action"][0])}


def value(episode):
    return {"value": np.float32(episode["reward"] + episode["logged.reward"])}


def write_layers(path, logs):
    """Recordings in pieces, with an open one last. Labels come first, and then two layers."""
    (recipe := logs / ".recipe.toml").write_text(PIECES)
    (logs / "run.pkl").write_bytes(pickle.dumps(log(0, 17), 4))
    rollstore.ingest(logs, path, recipe=recipe)
    upkeep.label(path, {0: {"success": True}, 6: {"note": "é"}})
    upkeep.exclude(path, [2], reason="it slipped")
    upkeep.tag(path, "labelled")
    upkeep.derive(path, relabel, name="reward-v1")
    upkeep.derive(path, value, name="value-v1")


def depth(number):
    return np.full((6, 8), 300 * number + 7, np.uint16)


def write_camera_log(folder, number):
    """JPEG with a final frame, JPEG with red and blue swapped, 16-bit PNG, and a video."""
    shown = films.shown_in(number, FRAMES)
    cameras = {
        "top": films.jpegs(films.shown_in(number, FRAMES + 1)),
        "wrist": [films.encoded(films.picture(each)[..., ::-1]) for each in shown],
        "depth": [films.encoded(depth(each), "PNG") for each in shown],
    }
    last = np.arange(FRAMES) == FRAMES - 1
    steps = {"observations": cameras, "actions": films.actions(shown), "terminals": last}
    films.put(folder / f"ep_{number}.pkl", pickle.dumps(steps, 4))
    films.put(folder / f"ep_{number}_side.mp4", films.video(shown, "h264, open groups"))


def write_cameras(folder, scratch):
    (recipe := scratch / "recipe.toml").write_text(CAMERAS)
    for number in range(2):
        write_camera_log(scratch / "logs", number)
    rollstore.ingest(scratch / "logs", folder / "cameras", recipe=recipe)
    shutil.copytree(scratch / "logs", folder / "camera-logs")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_layers(Path(sys.argv[1], "layers"), Path(scratch))
        write_cameras(Path(sys.argv[1]), Path(scratch))
