"""A Lightning `DataModule`. It needs the extra `lightning`."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from rollstore.arguments import whole_number
from rollstore.errors import UsageError
from rollstore.loaders.batch import Batch
from rollstore.loaders.loader import SegmentLoader
from rollstore.loaders.samplers import Epoch, Lanes, Sampler, Sweep
from rollstore.storage.store import Store, open_store

try:
    from lightning.pytorch import LightningDataModule
except ImportError as error:
    raise ImportError(
        'This needs Lightning. Install rollstore with the extra "lightning".'
    ) from error

__all__ = ["SegmentDataModule"]


class SegmentDataModule(LightningDataModule):
    """Loaders for a store's train, val and test splits, which a checkpoint resumes exactly.

    Args:
        store: A store or a selection, or the path of a store. A resumed run opens a path at the
            version that its checkpoint names.
        sampler: For training. The default is `Epoch()`.
        eval_sampler: For val and test. The default serves each window once, in order, or is the
            training sampler if that is `Lanes` or `Sweep`.
        epoch_batches: The batches in one of Lightning's epochs. By default they hold about as
            many segments as there are windows.
        options: As for `SegmentLoader`. The default device is the trainer's.
    """

    def __init__(
        self,
        store: Store | str | os.PathLike[str],
        length: int | None,
        batch_size: int,
        *,
        sampler: Sampler | None = None,
        eval_sampler: Sampler | None = None,
        epoch_batches: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._given = store
        self.store = store if isinstance(store, Store) else open_store(store)
        self._sampler = sampler or Epoch()
        in_order = sampler if isinstance(sampler, Lanes | Sweep) else Epoch(shuffle=False)
        self._eval_sampler = eval_sampler or in_order
        if epoch_batches is not None:
            whole_number("epoch_batches", epoch_batches, 1)
        self._epoch_batches, self._sizes, self._options = (
            epoch_batches,
            (length, batch_size),
            options,
        )
        self._saved: Mapping[str, Any] | None = None
        self.train_loader: SegmentLoader | None = None
        """Once training has begun, for `update_priorities`."""

    def train_dataloader(self) -> "_Epochs":
        if self.train_loader is None:
            self.train_loader = self._loader("train", self._sampler)
            if self._saved is not None:
                self.train_loader.load_state_dict(self._saved)
                self._saved = None
        return _Epochs(self.train_loader, self._epoch_batches or _one_pass(self.train_loader))

    def val_dataloader(self) -> "_Evaluation":
        return self._evaluation("val")

    def test_dataloader(self) -> "_Evaluation":
        return self._evaluation("test")

    def state_dict(self) -> dict[str, Any]:
        loader = self.train_loader.state_dict() if self.train_loader else self._saved
        return {"version": self.store.version, "loader": loader}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer is None or self.trainer.state.fn == "fit":
            self._saved, self.train_loader = state_dict["loader"], None
            if not isinstance(self._given, Store):
                self.store = open_store(self._given, state_dict["version"])

    def _loader(self, split: str, sampler: Sampler) -> SegmentLoader:
        if not len(episodes := self.store.select(split=split)):
            raise UsageError(
                f"The {split} split of {self.store!r} is empty. Give it a share under [split] in "
                "the recipe, or leave that stage out, as Trainer(limit_val_batches=0) does."
            )
        options = dict(self._options)
        if self.trainer is not None:
            options.setdefault("device", self.trainer.strategy.root_device)
        return SegmentLoader(episodes, *self._sizes, sampler=sampler, **options)

    def _evaluation(self, split: str) -> "_Evaluation":
        loader = self._loader(split, self._eval_sampler)
        return _Evaluation(loader, _one_pass(loader))


class _Epochs:
    """One stream of batches, cut into epochs of one length.

    Without a length, Lightning reads a batch ahead, which a checkpoint would count as consumed.
    """

    def __init__(self, loader: SegmentLoader, batches: int) -> None:
        self._loader, self._batches = loader, batches

    def __len__(self) -> int:
        return self._batches

    def __iter__(self) -> Iterator[Batch]:
        return (next(self._loader) for _ in range(self._batches))

    def state_dict(self) -> dict[str, Any]:
        """This only tells Lightning that resuming is safe. The module keeps the state, because
        Lightning restores a loader's only from checkpoints that were taken within an epoch."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass


class _Evaluation(_Epochs):
    """The same batches every time, so that the results compare."""

    def __init__(self, loader: SegmentLoader, batches: int) -> None:
        super().__init__(loader, batches)
        self._start = loader.state_dict()

    def __iter__(self) -> Iterator[Batch]:
        self._loader.load_state_dict(self._start)
        return super().__iter__()


def _one_pass(loader: SegmentLoader) -> int:
    stream = loader._current().stream
    windows = int(stream.space.counts.sum())
    return stream.draws.batches(0) or -(-windows // stream.space.batch_size)
