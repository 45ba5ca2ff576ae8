import pickle

import numpy as np
import pytest
import torch

from rollstore.errors import UsageError
from rollstore.loaders import Epoch, Normalizer, SegmentDataset, SegmentLoader
from tests.cameras import films
from tests.cameras.films import CAMERA, actions, jpegs, numbers, shown_in

pytestmark = pytest.mark.usefixtures("cache")
SMALL = {"observation.images": (24, 60)}


@pytest.fixture(params=["video", "raw and JPEG"])
def store(request, work):
    """Episodes with final frames, in several parts."""
    for episode, length in {1: 33, 2: 7, 3: 21}.items():
        shown = shown_in(episode, length + 1)
        frames = np.stack(list(map(films.picture, shown))) if episode == 2 else jpegs(shown)
        frames = films.video(shown, "h264, open groups") if request.param == "video" else frames
        seen = {"images": {"top": frames}, "state": actions(shown)}
        work.save(f"{episode}.pkl", {"obs": seen, "action": actions(shown[:-1])})
        work.ingest()
    return work.store


def loader(store, **options):
    fields = ["observation", "next_observation", "action"]
    return SegmentLoader(store, 3, 32, fields=fields, **options)


@pytest.mark.parametrize("resize", [None, SMALL])
def test_the_exact_placements_give_identical_batches(store, resize):
    first, *others = (
        next(loader(store, resize=resize, pad="both", placement=where))
        for where in ("mmap", "device", "compressed")
    )
    for name in (CAMERA, f"next_{CAMERA}"):
        assert first[name].shape[2:] == ((24, 60, 3) if resize else (48, 96, 3))
        assert all(torch.equal(first[name], other[name]) for other in others)


@pytest.mark.parametrize("where", ["mmap", "device", "compressed", "jpeg"])
def test_each_step_has_its_own_frame_and_the_next(store, where):
    served = loader(store, resize=SMALL, placement={"observation": where})
    assert served.placement[CAMERA] == where
    for batch in (next(served), next(pickle.loads(pickle.dumps(served)))):
        assert numbers(batch[CAMERA]) == batch["action"][..., 0].tolist()
        assert numbers(batch[f"next_{CAMERA}"]) == (batch["action"][..., 0] + 1).tolist()


def test_sizes_have_a_cache_each_and_outlast_a_refresh(work):
    films.lerobot_2(work.logs / "first", {1: 9})
    work.ingest()
    sizes = [(24, 60), (30, 48)]
    loaders = [loader(work.store, resize={CAMERA: size}, placement="jpeg") for size in sizes]
    films.lerobot_2(work.logs / "second", {2: 90})
    work.ingest()
    for each, size in zip(loaders, sizes, strict=True):
        assert each.refresh()
        batch = next(each)
        assert (batch[CAMERA].shape[2:4], batch["action"].max() > 200) == (size, True)
        assert numbers(batch[CAMERA]) == batch["action"][..., 0].tolist()


def test_a_dataset_resizes_too(store):
    item = pickle.loads(pickle.dumps(SegmentDataset(store, 2, resize=SMALL)))[0]
    assert (item[CAMERA].shape, numbers(item[CAMERA])) == ((2, 24, 60, 3), [100, 101])


def test_depth_is_resized_without_blending(work):
    depth = np.random.default_rng(0).choice(np.uint16([7, 60001]), (4, 16, 16))
    work.read({"obs": [films.encoded(each, "PNG") for each in depth], "action": np.arange(4)})
    batch = next(SegmentLoader(work.store, 2, 4, resize={"observation": (5, 7)}))
    assert np.unique(batch["observation"].numpy()).tolist() == [7, 60001]


def test_statistics_are_of_the_pixels(store):
    frames = np.concatenate([store.read(i)[CAMERA] for i in store.episodes["id"].to_pylist()])
    found = store.statistics(CAMERA, axes=(0, 1))
    assert np.allclose(np.ravel(found.mean), frames.mean((0, 1, 2)))


def test_a_normaliser_measures_images_at_the_size_that_is_served(store):
    for size in ((24, 60), (12, 30)):
        normalizer = Normalizer(store, [CAMERA], resize={CAMERA: size})
        frames = next(SegmentLoader(store, 1, 61, resize={CAMERA: size}, sampler=Epoch()))
        assert normalizer(frames)[CAMERA].mean(0).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"resize": (24, 60)}, "must be a dict"),
        ({"resize": {"observation.image": (24, 60)}}, "no image of a store"),
        ({"resize": {CAMERA: 24}}, "a height and a width"),
        ({"resize": {CAMERA: (0, 5)}}, "Each side"),
        ({"placement": {"action": "jpeg"}}, "for RGB images"),
    ],
)
def test_bad_arguments(work, options, words):
    films.lerobot_2(work.logs, {1: 4})
    work.ingest()
    with pytest.raises(UsageError, match=words):
        loader(work.store, **options)
