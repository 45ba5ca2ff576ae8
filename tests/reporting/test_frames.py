import base64
import io

import numpy as np
import pytest
from PIL import Image

from rollstore.cameras.shapes import is_image
from rollstore.episode import Field
from rollstore.reporting.frames import picture, thumbnails

RGB = np.random.default_rng(0).integers(0, 256, (32, 40, 3), np.uint8)
GREY, CHW = RGB[..., :1].repeat(3, axis=2), RGB.transpose(2, 0, 1)
LAYOUTS = {
    "HWC": (RGB, RGB, False),
    "CHW": (CHW, RGB, False),
    "float": (RGB / np.float32(255), RGB, False),
    "grey": (RGB[..., 0], GREY, False),
    "RGBA": (np.dstack([RGB, np.full((32, 40), 255, np.uint8)]), RGB, False),
    "stacked grey": (np.stack([*CHW, CHW[0]]), GREY, True),
    "stacked last": (np.dstack([RGB, RGB[..., 0]]), GREY, True),
    "stacked channels": (np.concatenate([~CHW, ~CHW, CHW]), RGB, True),
    "stacked frames": (np.stack([~RGB, RGB]), RGB, True),
}


@pytest.mark.parametrize(("step", "expected", "stacked"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_thumbnail_has_the_frames_pixels(step, expected, stacked):
    field = Field.of(step[None])
    small, of_a_stack = picture(step)
    [url], stretched = thumbnails([small], field)
    image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    assert np.array_equal(image.convert("RGB"), expected)
    assert (is_image(field), of_a_stack, stretched) == (True, stacked, False)


@pytest.mark.parametrize("shape", [(), (100,), (3, 18), (27, 30), (4, 5, 3), (40, 1000)])
def test_other_shapes_are_not_images(shape):
    assert not is_image(Field("float32", shape))
