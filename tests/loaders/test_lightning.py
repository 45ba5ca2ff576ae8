import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import rollstore
from rollstore.loaders import Lanes, Mixture, Normalizer, Prioritized, Uniform
from rollstore.loaders.lightning import SegmentDataModule
from tests.loaders.reference import addresses_of, name_of
from tests.support import episodes

SPLITS = "[split]\ntrain = 0.5\nval = 0.25\ntest = 0.25"


class Model(lightning.LightningModule):
    def __init__(self, store):
        super().__init__()
        torch.manual_seed(0)
        self.scaling, self.net = Normalizer(store), torch.nn.Linear(2, 1)
        self.seen = {"train": [], "val": [], "test": []}

    def training_step(self, batch):
        self.seen["train"].append(addresses_of(batch))
        errors = self.net(self.scaling(batch)["observation"])[..., 0].square() * batch.mask
        if batch.weight is not None:
            loader = self.trainer.datamodule.train_loader
            loader.update_priorities(batch.episode, batch.start, errors.amax(1))
        return errors.mean()

    def validation_step(self, batch):
        self.seen["val"] += addresses_of(batch)

    def test_step(self, batch):
        self.seen["test"] += addresses_of(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options |= {"callbacks": list(callbacks), "enable_checkpointing": bool(callbacks)}
    return lightning.Trainer(accelerator="cpu", max_epochs=3, **quiet, **options)


@pytest.mark.parametrize("sampler", [None, Uniform(), Lanes(), Prioritized()], ids=name_of)
def test_fit_resumes_exactly_from_any_checkpoint_though_the_store_has_grown(work, sampler):
    work.read(episodes(*[4, 7] * 8), SPLITS)
    first, folder = work.store, work.folder / "checkpoints"

    def data():
        return SegmentDataModule(work.path, 2, 6, sampler=sampler, prefetch=2)

    savers = [
        ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1),
        ModelCheckpoint(folder, "{epoch}", save_top_k=-1, every_n_epochs=1),
    ]
    trainer(*savers).fit(whole := Model(first), datamodule=data())
    per_epoch = len(whole.seen["train"]) // 3
    assert per_epoch > 2
    work.read(episodes(*[4, 7] * 12))
    steps = {"epoch=0": per_epoch, **{f"step={n}": n for n in (2, per_epoch, per_epoch + 1)}}
    for name, done in steps.items():
        resumed = Model(None)
        trainer().fit(resumed, datamodule=data(), ckpt_path=folder / f"{name}.ckpt")
        assert resumed.seen["train"] == whole.seen["train"][done:], name
        assert torch.equal(resumed.net.weight, whole.net.weight)


def test_evaluation_serves_each_window_of_its_split_once(work):
    work.read(episodes(*[4] * 16), SPLITS)
    model, data = Model(work.store), SegmentDataModule(work.store, 2, 2)
    runner = trainer(num_sanity_val_steps=1)
    runner.fit(model, datamodule=data)
    runner.test(model, datamodule=data, verbose=False)

    def windows(split):
        ids = work.store.select(split=split).episodes["id"].to_pylist()
        return [(i, start) for i in ids for start in range(3)]

    assert model.seen["val"] == windows("val")[:2] + 3 * windows("val")
    assert model.seen["test"] == windows("test")
    assert sorted(a for batch in model.seen["train"] for a in batch) == sorted(3 * windows("train"))


def test_evaluation_has_a_batch_size_of_its_own(work):
    work.read(episodes(*[4] * 16), SPLITS)
    plain = SegmentDataModule(work.store, 2, 2)
    data = SegmentDataModule(work.store, 2, 2, eval_batch_size=5)
    assert len(next(iter(data.train_dataloader())).episode) == 2
    for stage in ("val_dataloader", "test_dataloader"):
        small, large = (list(map(addresses_of, getattr(each, stage)())) for each in (plain, data))
        assert (len(small[0]), len(large[0])) == (2, 5)
        assert [a for batch in large for a in batch] == [a for batch in small for a in batch]
    with pytest.raises(rollstore.RollstoreError, match="eval_batch_size"):
        SegmentDataModule(work.store, 2, 2, eval_batch_size=0)


def test_an_empty_split_is_explained(work):
    work.read(episodes(4), 'split.fixed = "train"')
    data = SegmentDataModule(work.store, 2, 2)
    with pytest.raises(rollstore.RollstoreError, match=r"The test split .* is empty.* recipe\.$"):
        data.test_dataloader()
    with pytest.raises(rollstore.RollstoreError, match=r"1 episode given.*limit_val_batches=0"):
        data.val_dataloader()


def test_a_mixture_keeps_its_masks_in_another_precision(work):
    work.read(episodes(*[4] * 16), SPLITS)
    seen = []

    class Probe(Model):
        def training_step(self, batch):
            seen.append((batch["observation"].dtype, batch.mask.dtype, batch.source.tolist()))
            self.trainer.should_stop = True

    data = SegmentDataModule([work.path, work.store], 2, 2, sampler=Mixture([0, 1]))
    trainer(precision="bf16-true").fit(Probe(None), datamodule=data)
    assert seen == [(torch.bfloat16, torch.bool, [1, 1])]
    with pytest.raises(rollstore.RollstoreError, match="no argument 'num_workers'"):
        SegmentDataModule(work.store, 2, 2, num_workers=2)


def test_a_state_names_the_version_that_a_refresh_moved_to(work):
    work.read(episodes(*[4] * 16), SPLITS)
    data, resumed = SegmentDataModule(work.path, 2, 2), SegmentDataModule(work.path, 2, 2)
    data.train_dataloader()
    work.read(episodes(*[4] * 24))
    assert data.train_loader.refresh()
    resumed.load_state_dict(data.state_dict())
    assert addresses_of(next(iter(resumed.train_dataloader()))) == addresses_of(
        next(data.train_loader)
    )


def test_text_reaches_the_model_and_a_reference_resumes(work):
    work.read([each | {"note": f"do {n}"} for n, each in enumerate(episodes(*[4] * 16))], SPLITS)
    seen = []

    class Probe(Model):
        def training_step(self, batch):
            seen.append(batch["meta.note"] == [f"do {n}" for n in batch.episode.tolist()])
            self.trainer.should_stop = True

    data = SegmentDataModule(work.store.reference, 2, 2, fields=["observation", "meta.note"])
    data.load_state_dict(data.state_dict())
    trainer(precision="bf16-true").fit(Probe(None), datamodule=data)
    assert seen == [True]
