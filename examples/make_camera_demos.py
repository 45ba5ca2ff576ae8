"""Simulate demonstrations with a camera and an instruction, as a robot's HDF5 files hold them.

python examples/make_camera_demos.py FOLDER

A wrist camera looks down on three blocks, and the arm moves over the one that it is told to.
"""

import sys
from pathlib import Path

import h5py
import numpy as np
import simplejpeg

COLOURS = {"red": (220, 40, 40), "green": (40, 200, 60), "blue": (50, 80, 230)}
PHRASES = ("go to the {} block", "move over the {} one", "reach for {}")
SIDE, STEPS = 96, 8
GRID = np.stack(np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2), axis=-1)


def photograph(blocks):
    image = np.full((SIDE, SIDE, 3), 110, np.uint8)
    for name, position in blocks.items():
        image[np.abs(GRID - position).max(-1) < 0.12] = COLOURS[name]
    return np.frombuffer(simplejpeg.encode_jpeg(image), np.uint8)


def demonstrate(path, rng):
    blocks = {name: rng.uniform(-0.8, 0.8, 2) for name in COLOURS}
    target, files, actions = rng.choice(list(COLOURS)), np.empty(STEPS, object), []
    for step in range(STEPS):
        files[step] = photograph(blocks)
        actions.append(0.15 * blocks[target] + rng.normal(0, 0.003, 2))
        blocks = {name: position - actions[-1] for name, position in blocks.items()}
    with h5py.File(path, "w") as file:
        file.create_dataset("observations/images/wrist", data=files, dtype=h5py.vlen_dtype("u1"))
        file["action"], file["done"] = np.float32(actions), np.arange(STEPS) == STEPS - 1
        file.attrs["instruction"] = rng.choice(PHRASES).format(target)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for number in range(100):
        demonstrate(folder / f"episode_{number}.hdf5", rng)
    print(f"Wrote 100 demonstrations to {folder}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
