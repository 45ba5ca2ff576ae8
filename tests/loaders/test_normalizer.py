import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import rollstore
from rollstore.loaders import Goal, Normalizer, NStep, SegmentLoader, Sweep
from tests.loaders.reference import assert_same, traces_batches
from tests.support import episodes, noise


def everything(store):
    return next(SegmentLoader(store, store.num_steps, 1, sampler=Sweep()))


def test_each_method_scales_as_it_says_and_inverts(work):
    values = noise(1001, 2) * [3, 0.1] + [100, -5]
    work.read({"obs": {"a.b": values, "c": values}, "acts": values.astype("f4")})
    methods = {"observation": "standard", "observation.c": "quantile", "action": "minmax"}
    normalizer, batch = Normalizer(work.store, methods), everything(work.store)
    out = normalizer(batch)
    standard, ranged, robust = (out[n][0] for n in ("observation.a.b", "action", "observation.c"))
    found = [standard.mean(0), standard.std(0, correction=0), *ranged.aminmax(dim=0)]
    found += robust.quantile(torch.tensor([0.01, 0.99]), dim=0)
    np.testing.assert_allclose(torch.stack(found).T, [[0, 1, -1, 1, -1, 1]] * 2, atol=1e-4)
    assert {values.dtype for values in (standard, ranged, robust)} == {torch.float32}
    for name in normalizer.fields:
        np.testing.assert_allclose(normalizer.inverse(out)[name], batch[name], rtol=1e-6)
    np.testing.assert_allclose(normalizer.denormalize("action", ranged), values, rtol=1e-6)


@pytest.mark.parametrize("method", ["standard", "minmax", "quantile"])
def test_a_constant_stays_finite(work, method):
    work.read({"obs": np.full((7, 2), 0.1), "acts": np.arange(7)})
    normalizer = Normalizer(work.store, {"observation": method})
    assert normalizer(everything(work.store))["observation"].abs().max() < 1e-6
    assert normalizer.normalize("observation", torch.tensor([1.1, 0.1])).tolist() == [1, 0]


def test_images_are_scaled_by_channel(work):
    frames = np.zeros((4, 2, 2, 3), np.uint8)
    frames[:, 0] = [255, 100, 0]
    work.read({"obs": frames, "acts": np.arange(4)})
    normalizer = Normalizer(work.store, axes={"observation": (0, 1)})
    out = normalizer(everything(work.store))["observation"]
    assert out[0, 0, :, 0].tolist() == [[1, 1, 0], [-1, -1, 0]]


@pytest.mark.parametrize("fill", ["zeros", "edge"])
def test_derived_fields_are_scaled_alike_and_zero_padding_stays_zero(work, fill):
    work.read(episodes(3, 4))
    normalizer = Normalizer([work.store.select(ids=[0]), work.store.select(ids=[1])])
    fields = ["observation", "next_observation", NStep(2, 0.9), Goal(name="aim"), "action"]
    options = {"fields": fields, "pad": "both", "fill": fill, "offsets": {"observation": [[-1, 0]]}}
    batch = next(SegmentLoader(work.store, 3, 32, **options))
    out = next(SegmentLoader(work.store, 3, 32, transform=normalizer, **options))
    steps = np.array([0, 1, 2, 1000, 1001, 1002, 1003]) + 0.5
    for name in ("observation", "next_observation", "n_step_observation", "aim_observation"):
        expected = (batch[name][..., 0] - steps.mean()) / steps.std()
        expected = expected * batch.masks[name] if fill == "zeros" else expected
        torch.testing.assert_close(out[name][..., 0], expected)
    assert torch.equal(out["action"], batch["action"])


def test_it_is_saved_with_the_model_and_loads_without_the_store(work):
    work.read({"obs": {"arm.q/1": noise(9, 2)}, "acts": noise(9)})
    trained = nn.ModuleDict({"scaling": Normalizer(work.store, ["observation", "action"])})
    torch.save(trained.state_dict(), file := io.BytesIO())
    served = nn.ModuleDict({"scaling": Normalizer()})
    served.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    batch = everything(work.store)
    assert_same(served["scaling"](batch), trained["scaling"](batch))
    assert not torch.equal(served["scaling"](batch)["action"], batch["action"])
    assert served.to("meta")["scaling"](batch.to("meta"))["action"].is_meta


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda store: Normalizer(store, ["actions"]), "Did you mean 'action'"),
        (lambda store: Normalizer(store, {"action": "zscore"}), "'minmax'"),
        (lambda store: Normalizer(store, ["value"]), "not finite"),
        (lambda store: Normalizer(store, {"action": "quantile"}, quantiles=[1]), "two different"),
        (lambda store: Normalizer(store, axes={"observation": [1]}), "axes must be"),
        (lambda store: Normalizer(store).normalize("action", torch.ones(1)), "has no field"),
        (lambda store: Normalizer(store)(torch.ones(1)), "use `normalize`"),
        (lambda store: Normalizer()(everything(store)), "is empty"),
    ],
)
def test_a_mistake_is_explained(work, use, words):
    work.read([{**episodes(2)[0], "value": np.array([1, np.inf])}], "[checks]\nfinite = 'off'")
    with pytest.raises(rollstore.RollstoreError, match=words):
        use(work.store)


def test_a_model_s_precision_does_not_round_its_statistics(work):
    work.read({"obs": np.float32([10000, 10001, 10002]), "acts": np.arange(3)})
    normalizer, batch = Normalizer(work.store), everything(work.store)
    expected = normalizer(batch)
    assert_same(normalizer.bfloat16()(batch), expected)
    compiled = torch.compile(normalizer.normalize, fullgraph=True, backend="eager")
    assert torch.equal(compiled("observation", batch["observation"]), expected["observation"])


def test_a_log_s_own_next_values_are_scaled_with_their_field(work):
    log = {"obs": [0.0, 2.0], "next_obs": [5.0, 7.0], "acts": [0, 1], "terminals": [0, 1]}
    work.read(log, '[cut]\nnext_observation = "keep"')
    assert Normalizer(work.store)(everything(work.store))["next_observation"].tolist() == [[4, 6]]


@pytest.mark.parametrize("method", ["standard", "minmax", "quantile"])
@pytest.mark.parametrize(
    ("offset", "unit"), [(5_400_000.2, 0.001), (1e12 + 0.3, 0.5), (1_700_000_001, 1)]
)
def test_a_large_offset_changes_nothing(work, method, offset, unit):
    near = np.random.default_rng(0).integers(0, 100, (200, 2)) * unit
    work.read({"obs": near + offset, "acts": near})
    normalizer = Normalizer(work.store, {"observation": method, "action": method})
    batch = everything(work.store)
    out = normalizer(batch)
    torch.testing.assert_close(out["observation"], out["action"], atol=1e-4, rtol=0)
    back = normalizer.inverse(out)["observation"]
    torch.testing.assert_close(back, batch["observation"].double(), atol=unit / 100, rtol=0)

    work.read({"obs": near, "acts": near}, name="near.pkl")
    built = Normalizer(work.store.select(ids=[1]), ["observation", "action"])
    for other in (Normalizer(), built):
        other.load_state_dict(normalizer.state_dict())
        assert_same(other.float()(batch), out)


@pytest.mark.parametrize("fill", ["zeros", "edge"])
def test_one_pass_on_the_host_gives_the_bits_of_torch_and_leaves_it_its_gradients(work, fill):
    work.read(episodes(3, 700))
    normalizer = Normalizer(work.store)
    batch = next(SegmentLoader(work.store, 301, 7, pad="both", fill=fill))
    fast = normalizer(batch)["observation"]
    batch["observation"].requires_grad_()
    slow = normalizer(batch)["observation"]
    assert torch.equal(fast, slow)
    assert slow.requires_grad

    def scaled(values):
        changed = batch.copy()
        changed["observation"] = values
        return normalizer(changed)["observation"]

    values = batch["observation"].detach()
    assert torch.equal(torch.vmap(scaled)(values[None])[0], fast)
    assert torch.equal(make_fx(scaled)(values + 1)(values), fast)
    assert torch.equal(torch.compile(scaled, backend="eager")(values), fast)


@traces_batches
@pytest.mark.parametrize("length", [1, 2])
def test_a_step_that_takes_a_batch_compiles_once_and_whole(work, length):
    work.read(episodes(9, 30))
    normalizer, graphs = Normalizer(work.store), []

    def step(batch):
        return normalizer(batch.squeeze())["observation"].sum() + batch.mask.sum()

    torch.compiler.reset()
    compiled = torch.compile(step, backend=lambda g, _: graphs.append(g) or g, fullgraph=True)
    ours, theirs = (SegmentLoader(work.store, length, 4) for _ in range(2))
    for _ in range(5):
        assert torch.equal(compiled(next(ours)), step(next(theirs)))
    assert len(graphs) == 1
