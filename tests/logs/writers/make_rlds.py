"""Writes `files/tfds-*` with TensorFlow Datasets, which is too heavy for the test environment.

Install `tensorflow-datasets`, `tensorflow` and `pillow` in an environment of their own, and run:

    python tests/logs/writers/make_rlds.py
"""

import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

LENGTHS = {"train": [4, 6, 3, 5], "val": [3, 4]}  # Rows, of which the last is a dummy.


def picture(pixels, format):
    Image.fromarray(pixels).save(file := io.BytesIO(), format)
    return file.getvalue()


def episode(split, number):
    """An episode as it is given to TFDS, with an array or a list for each field of its steps."""
    rows = LENGTHS[split][number]
    rng = np.random.default_rng([len(split), number])
    last = np.arange(rows) == rows - 1

    def floats(*shape, dtype=np.float32):
        return rng.random((rows, *shape)).astype(dtype)

    def integers(dtype, *shape):
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, (rows, *shape), dtype)

    steps = {
        "observation.state": floats(2, 2),
        "observation.front": [picture(each, "JPEG") for each in integers(np.uint8, 8, 8, 3)],
        "observation.wrist": integers(np.uint8, 4, 6, 3),
        "observation.depth": floats(4, 6, 1),
        "observation.depth_mm": integers(np.uint16, 4, 6, 1),
        "observation.instruction": [f"öffne Tür {number}"] * rows,
        "action.arm": floats(3) * ~last[:, None],
        "action.grip": (rng.integers(1, 4, rows) * ~last).astype(np.int32),
        "reward": floats() * ~last,
        "is_first": np.arange(rows) == 0,
        "is_last": last,
        "is_terminal": last & (number != 1),
        "rgba": integers(np.uint8, 4, 6, 4),
        "jpeg_string": [picture(each, "JPEG") for each in integers(np.uint8, 8, 8, 3)],
        "zipped": floats(2, 3, dtype=np.float64),
        "raw": integers(np.int16, 3),
        "half": floats(dtype=np.float16),
        "wide": floats(2).astype(np.float64),
        "signed": integers(np.int64, 2),
        "unsigned": integers(np.uint64),
        "label": rng.integers(3, size=rows),
        "words": [[f"a{row}", "b"] for row in range(rows)],
        "points": floats(5, 2),
        "zipped_points": floats(3, 2),
        "grid": floats(2, 3),
        "nested": floats(2, 3),
        "uneven": [np.ones(row + 1, np.float32) for row in range(rows)],
        "uneven_sequence": [list(range(row)) for row in range(rows)],
    }
    return steps, {"file_path": f"{split}/{number}", "goal": floats(2)[0], "success": number != 1}


def nested(flat):
    tree = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        (tree.setdefault(group, {}) if group else tree)[name] = value
    return tree


def main():
    import tensorflow_datasets as tfds

    kinds = tfds.features

    def tensor(shape, dtype=np.float32, encoding="none"):
        return kinds.Tensor(shape=shape, dtype=dtype, encoding=encoding)

    step = {
        "observation.state": tensor((2, 2)),
        "observation.front": kinds.Image(shape=(8, 8, 3), encoding_format="jpeg"),
        "observation.wrist": kinds.Image(shape=(None, None, 3), encoding_format="png"),
        "observation.depth": kinds.Image(shape=(4, 6, 1), dtype=np.float32),
        "observation.depth_mm": kinds.Image(shape=(4, 6, 1), dtype=np.uint16),
        "observation.instruction": kinds.Text(),
        "action.arm": tensor((3,)),
        "action.grip": np.int32,
        "reward": kinds.Scalar(dtype=np.float32),
        "is_first": np.bool_,
        "is_last": np.bool_,
        "is_terminal": np.bool_,
        "rgba": kinds.Image(shape=(4, 6, 4)),
        "jpeg_string": np.str_,
        "zipped": tensor((2, 3), np.float64, "zlib"),
        "raw": tensor((3,), np.int16, "bytes"),
        "half": np.float16,
        "wide": tensor((2,), np.float64),
        "signed": tensor((2,), np.int64),
        "unsigned": np.uint64,
        "label": kinds.ClassLabel(num_classes=3),
        "words": tensor((2,), np.str_),
        "points": tensor((None, 2)),
        "zipped_points": tensor((None, 2), encoding="zlib"),
        "grid": tensor((None, None), encoding="zlib"),
        "nested": kinds.Sequence(tensor((3,))),
        "uneven": tensor((None,), encoding="bytes"),
        "uneven_sequence": kinds.Sequence(np.int64),
    }
    meta = {"file_path": kinds.Text(), "goal": tensor((2,), encoding="zlib"), "success": np.bool_}

    def examples(split):
        for number in range(len(LENGTHS[split])):
            steps, values = episode(split, number)
            rows = [nested(dict(zip(steps, row))) for row in zip(*steps.values())]  # noqa: B905
            yield number, {"steps": rows, "episode_metadata": values}

    class Arm(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"steps": kinds.Dataset(nested(step)), "episode_metadata": meta}
            return tfds.core.DatasetInfo(
                builder=self, features=kinds.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, _):
            return {split: examples(split) for split in LENGTHS}

        def _generate_examples(self):
            raise NotImplementedError

    with tempfile.TemporaryDirectory() as folder:
        builder = Arm(data_dir=folder)
        config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
        builder.download_and_prepare(download_config=config)
        target = Path(__file__).with_name("files") / f"tfds-{tfds.__version__}"
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(builder.data_dir, target)


if __name__ == "__main__":
    main()
