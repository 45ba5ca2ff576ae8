"""The way to a device, as far as it can be followed without a GPU."""

import io

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

from rollstore.loaders import (
    Goal,
    Normalizer,
    NStep,
    RelativeAction,
    ReplayBuffer,
    SegmentLoader,
    Sweep,
    Uniform,
)
from rollstore.loaders.tensors import torch_dtype
from tests.loaders.devices import Traffic
from tests.loaders.reference import PLACEMENTS, SAMPLERS, assert_same, name_of, take
from tests.support import episodes

FIELDS = ["observation", "action", "terminated", "next_observation", Goal(), NStep(2, 0.5)]


@pytest.fixture
def store(work):
    work.read(episodes(*range(4, 60, 5)))
    return work.store


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name_of)
@pytest.mark.parametrize("stores", [1, 2])
def test_batches_that_were_uploaded_together_are_those_read_singly(store, sampler, stores):
    source = store if stores == 1 or name_of(sampler) in ("Recency", "Mixture") else [store] * 2
    found, expected = (
        take(SegmentLoader(source, 4, 6, fields=FIELDS, sampler=sampler, placement=where), 70)
        for where in ("device", "mmap")
    )
    assert_same(found, expected)
    torch.save(pytree.tree_leaves(found[1]), saved := io.BytesIO())
    assert len(saved.getvalue()) < 8000  # So it shares no memory with the others.


@pytest.mark.parametrize("kind", ["store", "buffer", "list", "whole episodes"])
def test_a_resident_batch_never_waits_and_seldom_uploads(store, kind):
    source = ReplayBuffer.from_store(store, device="meta") if kind == "buffer" else store
    source, length = [store] * 2 if kind == "list" else source, None if " " in kind else 4
    fields = FIELDS[:-1] if kind == "buffer" else FIELDS  # Sums read a buffer's rewards back.
    loader = SegmentLoader(source, length, 16, fields=fields, placement="device", device="meta")
    tensors = len(pytree.tree_leaves(take(loader, 40)[0]))
    with Traffic() as traffic:
        take(loader, 64)
    assert traffic.counts["waits"] == 0
    assert 1 <= traffic.counts["uploads"] <= 64 // 16
    if kind != "list":  # Pieces from several stores are also merged.
        assert traffic.counts["kernels"] == 64 * tensors


def test_a_step_and_a_batch_of_a_device_buffer_take_one_upload_each():
    buffer = ReplayBuffer("1M", device="meta")
    loader = SegmentLoader(buffer, 1, 8, fields=["observation", "next_observation"], device="meta")

    def turn(t):
        seen = np.full(3, t, np.float32)
        buffer.add_step({"observation": seen, "next_observation": seen + 1, "reward": 0.5})
        next(loader)

    turn(0)
    with Traffic() as traffic:
        for t in range(1, 11):
            turn(t)
    assert (traffic.counts["uploads"], traffic.counts["waits"]) == (20, 0)


@pytest.mark.parametrize("offsets", [None, {"observation": [-2, 0]}])
def test_mapped_fields_are_gathered_straight_into_the_memory_that_is_sent(
    store, monkeypatch, offsets
):
    allocated, sent = [], []

    def pinned(shape, dtype, device):
        allocated.append(torch.full(shape, 7, dtype=torch_dtype(dtype)))
        return allocated[-1]

    for module in ("tensors", "delivery.flat_reader"):
        monkeypatch.setattr(f"rollstore.loaders.{module}.host_tensor", pinned)
    monkeypatch.setattr(
        "rollstore.loaders.delivery.transfer.moved", lambda t, _: sent.append(t) or t
    )
    options = {"fields": ["observation", "next_observation"], "offsets": offsets}
    found = next(SegmentLoader(store, 4, 6, device="meta", **options))
    assert sorted(each.data_ptr() for each in sent) == sorted(t.data_ptr() for t in allocated)
    assert found["observation"].data_ptr() == allocated[0 if offsets else 3].data_ptr()
    assert_same(found, next(SegmentLoader(store, 4, 6, **options)))


@pytest.mark.parametrize("placement", [*PLACEMENTS, "buffer"])
def test_a_device_without_float64_gets_float32(work, monkeypatch, placement):
    wide = np.linspace(0, 1, 18).reshape(9, 2)
    work.read([{"observations": wide, "actions": wide[1:], "rewards": wide[1:, 0]}])
    monkeypatch.setattr("rollstore.loaders.tensors.SINGLE_PRECISION_DEVICES", ("meta",))
    fields = ["observation", "reward", RelativeAction(2, "observation"), NStep(2, 0.5)]
    with Traffic() as traffic:
        source, options = work.store, {"placement": placement}
        if placement == "buffer":
            source, options, fields = ReplayBuffer.from_store(source, device="meta"), {}, fields[:3]
        batch = next(SegmentLoader(source, 2, 3, fields=fields, device="meta", **options))
        Normalizer(work.store).to("meta")(batch)
        next(SegmentLoader(work.store, 2, 3)).to("meta")
    assert {each.dtype for each in batch.values()} == {torch.float32}
    assert torch.float64 not in traffic.dtypes


@pytest.mark.parametrize("sampler", [Uniform(), Sweep()], ids=name_of)
def test_what_is_made_in_inference_mode_serves_training_later(store, sampler):
    with torch.inference_mode():
        loader = SegmentLoader(store, 2, 2, placement="device", sampler=sampler)
        normalizer = Normalizer(store)
        normalizer(next(loader))
        normalizer(next(loader).to("meta"))
    batch = next(loader)
    assert not any(each.is_inference() for each in pytree.tree_leaves(batch))
    for device in ("cpu", "meta"):
        values = torch.ones(2, device=device, requires_grad=True)
        normalizer.normalize("observation", values).sum().backward()
        assert values.grad.shape == (2,)


def test_auto_keeps_on_the_device_what_fits_there(work, monkeypatch):
    work.read(episodes(99))
    monkeypatch.setattr("rollstore.loaders.cuda.free_bytes", lambda device: 4 * 1000)
    loader = SegmentLoader(work.store, 2, 2, fields=["observation", "action", "terminated"])
    assert loader.placement == {"action": "device", "observation": "mmap", "terminated": "device"}
