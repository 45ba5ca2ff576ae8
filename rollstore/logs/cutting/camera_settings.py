"""What a recipe's `cameras` settings make of a field."""

import numpy as np

from rollstore.cameras.frames import Clip, Frame, as_array, camera_for
from rollstore.cameras.pictures import encode_jpeg, picture_frames
from rollstore.episode import Camera, Values, camera_of, most_specific
from rollstore.logs.arrays import Array, slabs
from rollstore.logs.cameras import camera_array
from rollstore.recipe import CameraSettings


def is_raw_image(array: Array) -> bool:
    return array.dtype == np.uint8 and array.ndim == 4 and array.shape[-1] == 3


def with_camera_settings(name: str, array: Array, settings: CameraSettings) -> Array:
    if (group := most_specific(name, settings.encode)) and is_raw_image(array):
        array = _encoded(array, settings.encode[group])
    if (group := most_specific(name, settings.bgr)) and (camera := camera_of(array)):
        array = _reordered(array, camera.in_order(settings.bgr[group]))
    return array


def _encoded(images: Array, quality: int) -> Array:
    camera = camera_for(*images.shape[1:3])

    def frames(start: int, stop: int) -> Values:
        raw = (image for span in slabs(images, start, stop) for image in images[span])
        return picture_frames((encode_jpeg(image, quality) for image in raw), camera)

    return camera_array(camera, len(images), frames)


def _reordered(array: Array, camera: Camera) -> Array:
    def frames(start: int, stop: int) -> Values:
        given = array[start:stop]
        clips = {frame.clip: Clip(camera, frame.clip.load) for frame in given}
        return as_array((Frame(clips[frame.clip], frame.packet) for frame in given), camera)

    return camera_array(camera, len(array), frames)
