"""What only a GPU can show. `make check-cuda` runs these."""

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

from rollstore.loaders import Goal, Lanes, Normalizer, ReplayBuffer, SegmentLoader, Uniform
from tests.loaders.reference import PLACEMENTS, assert_same, name_of, take
from tests.support import episodes

FIELDS = ["observation", "action", "terminated", "next_observation", Goal()]
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def keep_busy(cycles=10**8):
    torch.cuda._sleep(cycles)


@pytest.mark.parametrize("placement", [*PLACEMENTS, "auto", {"observation": "mmap"}], ids=str)
@pytest.mark.parametrize("prefetch", [None, 0, 3])
@pytest.mark.parametrize("sampler", [Uniform(), Lanes()], ids=name_of)
def test_batches_on_a_busy_gpu_are_those_of_the_cpu(work, placement, prefetch, sampler):
    work.read(episodes(*range(4, 60, 5)))
    options = {"fields": FIELDS, "sampler": sampler, "placement": placement, "prefetch": prefetch}
    for source in (work.store, [work.store] * 2):
        loader, found = SegmentLoader(source, 4, 8, device="cuda", **options), []
        for _ in range(70):
            keep_busy(10**6)
            found.append(pytree.tree_map(torch.clone, next(loader)))
        assert all(tensor.is_cuda for tensor in pytree.tree_leaves(found))
        expected = take(SegmentLoader(source, 4, 8, **options), 70)
        assert_same([batch.to("cpu") for batch in found], expected)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_batch_never_makes_the_host_wait_for_the_trainer_s_stream(work, placement):
    work.read(episodes(50, 60))
    loader = SegmentLoader(work.store, 4, 8, device="cuda", placement=placement, fields=FIELDS)
    normalizer = Normalizer(work.store)
    [normalizer(batch) for batch in take(loader, 90)]
    torch.cuda.synchronize()
    keep_busy(2 * 10**9)
    for batch in take(loader, 20):
        normalizer(batch)
    assert not torch.cuda.current_stream().query()


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_buffer_that_is_filled_on_another_stream_gives_the_batches_of_one_in_ram(on_gpu):
    buffers = {device: ReplayBuffer(200, ring=True, device=device) for device in ("cuda", "cpu")}
    loaders = {
        device: SegmentLoader(buffer, 1, 32, fields=FIELDS, device=device)
        for device, buffer in buffers.items()
    }
    collecting = torch.cuda.Stream()
    for t in range(40):
        seen = np.arange(16, dtype=np.float32) + 100 * t
        step = {"observation": seen, "next_observation": seen + 100, "action": -seen}
        step["terminated"] = np.arange(16) == t % 16
        buffers["cpu"].add_steps(step)
        with torch.cuda.stream(collecting), torch.inference_mode():
            given = {k: torch.from_numpy(v).cuda() for k, v in step.items()} if on_gpu else step
            keep_busy(10**7)
            buffers["cuda"].add_steps(given)
        assert_same(next(loaders["cuda"]).to("cpu"), next(loaders["cpu"]))


@pytest.mark.parametrize("in_steps", [False, True])
def test_a_buffer_fills_four_fifths_of_the_memory_that_it_may_use(in_steps):
    allowed, frames = 2 << 30, np.ones((16, 1 << 20), np.uint8)
    torch.cuda.empty_cache()
    total, steps = torch.cuda.mem_get_info()[1], allowed * 4 // 5 >> 20
    torch.cuda.set_per_process_memory_fraction((allowed + torch.cuda.memory_reserved()) / total)
    try:
        buffer = ReplayBuffer(steps if in_steps else f"{steps << 20}B", device="cuda")
        for _ in range(steps // 16 + 5):
            buffer.add({"observation": frames})
        assert len(buffer) > steps - 32
        assert buffer[0]["observation"].all()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
