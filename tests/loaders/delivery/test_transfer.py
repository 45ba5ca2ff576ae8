"""The path to a GPU. All but the last tests stand a slow link on the CPU in for CUDA's."""

import threading

import pytest
import torch
from torch.utils import _pytree as pytree

from rollstore.loaders import Goal, Lanes, ReplayBuffer, SegmentLoader, Sweep, Uniform
from rollstore.loaders.delivery.transfer import Staging
from tests.loaders.reference import PLACEMENTS, assert_same, take
from tests.support import episodes

OPTIONS = {"fields": ["observation", "action", "terminated", "next_observation", Goal()]}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


class LateLink:
    """A copy happens at the last moment that a real one could: when something waits for it."""

    def __init__(self):
        self.allocated, self._lock = 0, threading.Lock()

    def allocate(self, size):
        self.allocated += 1
        return torch.empty(size, dtype=torch.uint8)

    def send(self, staged):
        targets = [torch.zeros_like(tensor) for tensor in staged]
        return targets, list(zip(targets, staged, strict=True))

    def wait(self, event):
        with self._lock:
            while event:
                target, source = event.pop()
                target.copy_(source)

    def receive(self, tensors, event):
        self.wait(event)


@pytest.fixture
def link(monkeypatch):
    """With fewer buffers than batches in flight, so that only the events keep them apart."""
    link = LateLink()
    monkeypatch.setattr("rollstore.loaders.delivery.pipeline.sender", lambda *_: Staging(link, 2))
    return link


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize(("length", "sampler"), [(4, Uniform()), (4, Lanes()), (None, Sweep())])
def test_a_buffer_is_reused_only_after_its_copy(work, request, placement, length, sampler):
    work.read(episodes(*range(4, 60, 5)))
    options = {**OPTIONS, "placement": placement, "sampler": sampler}
    expected = take(SegmentLoader(work.store, length, 3, prefetch=0, **options), 50)
    link = request.getfixturevalue("link")
    loader = SegmentLoader(work.store, length, 3, prefetch=5, **options)
    found = []
    for _ in range(50):
        found.append(next(loader))
        for job in list(loader._pipeline.prefetcher._jobs):
            job.result()
    assert_same(found, expected)
    assert 2 <= link.allocated <= 6


def test_auto_keeps_on_the_device_what_fits_there(work, monkeypatch):
    work.read(episodes(99))
    monkeypatch.setattr("rollstore.loaders.cuda.free_bytes", lambda device: 4 * 1000)
    loader = SegmentLoader(work.store, 2, 2, fields=["observation", "action", "terminated"])
    assert loader.placement == {"action": "device", "observation": "mmap", "terminated": "device"}


@needs_cuda
@pytest.mark.parametrize("placement", [*PLACEMENTS, "auto"])
@pytest.mark.parametrize("prefetch", [0, 3])
def test_batches_on_a_busy_gpu_are_those_of_the_cpu(work, placement, prefetch):
    work.read(episodes(*range(4, 60, 5)))
    options = {**OPTIONS, "sampler": Lanes(), "placement": placement, "prefetch": prefetch}
    loader, found = SegmentLoader([work.store] * 2, 4, 8, device="cuda", **options), []
    load = torch.ones(4096, 4096, device="cuda")
    for _ in range(60):
        load @ load
        found.append(pytree.tree_map(torch.clone, next(loader)))
    assert all(tensor.is_cuda for tensor in pytree.tree_leaves(found))
    expected = take(SegmentLoader([work.store] * 2, 4, 8, **options), 60)
    assert_same([batch.to("cpu") for batch in found], expected)


@needs_cuda
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_batch_never_makes_the_host_wait_for_the_trainer_s_stream(work, placement):
    work.read(episodes(50, 60))
    loader = SegmentLoader(work.store, 4, 8, device="cuda", placement=placement, **OPTIONS)
    take(loader, 20)
    torch.cuda._sleep(2 * 10**9)
    take(loader, 20)
    assert not torch.cuda.current_stream().query()


@needs_cuda
def test_a_replay_buffer_on_the_gpu_gives_the_batches_of_one_in_ram(work):
    work.read(episodes(5, 9, 7))
    found, expected = (
        next(SegmentLoader(buffer, 4, 8, pad="both", device=device, **OPTIONS))
        for device in ("cuda", "cpu")
        for buffer in [ReplayBuffer.from_store(work.store, device=device)]
    )
    assert_same(found.to("cpu"), expected)
