"""A Lightning `DataModule`. It needs the extra `lightning`."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch.distributed as distributed

from rollstore.arguments import whole_number
from rollstore.errors import UsageError, suggestion
from rollstore.loaders.batch import Batch
from rollstore.loaders.delivery.ranks import SINGLE_PROCESS, joined_group
from rollstore.loaders.loader import SegmentLoader
from rollstore.loaders.samplers import Epoch, Lanes, Sampler, Sweep
from rollstore.storage.store import Store, open_store
from rollstore.units import counted

try:
    from lightning.pytorch import LightningDataModule
except ImportError as error:
    raise ImportError(
        'This needs Lightning. Install rollstore with the extra "lightning".'
    ) from error

__all__ = ["SegmentDataModule"]

_StoreOrPath = Store | str | os.PathLike[str] | Mapping[str, Any]


class SegmentDataModule(LightningDataModule):
    """Loaders for a store's train, val and test splits, which a checkpoint resumes exactly.

    Args:
        store: A store, a selection, a path or a reference, or a list of these. A resumed run opens
            a path at the version that its checkpoint names.
        sampler: For training. The default is `Epoch()`.
        eval_sampler: For val and test. The default serves each window once, in order, or is the
            training sampler if that is `Lanes` or `Sweep`.
        eval_batch_size: For val and test. The default is `batch_size`.
        epoch_batches: The batches in one of Lightning's epochs. By default they hold about as
            many segments as there are windows.
        options: As for `SegmentLoader`. The default device is the trainer's.
    """

    def __init__(
        self,
        store: _StoreOrPath | Sequence[_StoreOrPath],
        length: int | None,
        batch_size: int,
        *,
        sampler: Sampler | None = None,
        eval_sampler: Sampler | None = None,
        eval_batch_size: int | None = None,
        epoch_batches: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        known = inspect.signature(SegmentLoader).parameters
        if unknown := options.keys() - known:
            name = next(iter(unknown))
            raise UsageError(f"SegmentLoader has no argument '{name}'.{suggestion(name, known)}")
        self._is_list = isinstance(store, list | tuple)
        given: list[Any] = list(store) if isinstance(store, list | tuple) else [store]
        # A reference fixes its version, as an open store does.
        self._given = [open_store(each) if isinstance(each, Mapping) else each for each in given]
        self._open([None] * len(self._given))
        self._sampler = sampler or Epoch()
        in_order = sampler if isinstance(sampler, Lanes | Sweep) else Epoch(shuffle=False)
        self._eval_sampler = eval_sampler or in_order
        if eval_batch_size is not None:
            whole_number("eval_batch_size", eval_batch_size, 1)
        self._eval_batch_size = eval_batch_size or batch_size
        if epoch_batches is not None:
            whole_number("epoch_batches", epoch_batches, 1)
        self._epoch_batches = epoch_batches
        self._length, self._batch_size, self._options = length, batch_size, options
        self._saved: Mapping[str, Any] | None = None
        self.train_loader: SegmentLoader | None = None
        """The training loader, once training has begun. Use it for `update_priorities`."""

    def train_dataloader(self) -> "_Epochs":
        if self.train_loader is None:
            self.train_loader = self._loader("train", self._sampler, self._batch_size)
            if self._saved is not None:
                self.train_loader.load_state_dict(self._saved)
                self._saved = None
        return _Epochs(
            self.train_loader, self._epoch_batches or _batches_per_pass(self.train_loader), self
        )

    def val_dataloader(self) -> "_Evaluation":
        return self._evaluation("val")

    def test_dataloader(self) -> "_Evaluation":
        return self._evaluation("test")

    def state_dict(self) -> dict[str, Any]:
        loader, states = self.train_loader, [self._saved]
        stores: Any = self._stores if loader is None else loader.store
        if loader is not None:
            states = [loader.state_dict()]
            if self._sampler.listens and (group := joined_group()):  # Each rank has its own.
                own, states = states[0], [None] * group.world_size
                distributed.all_gather_object(states, own)
        listed = stores if isinstance(stores, list) else [stores]
        return {"versions": [each.version for each in listed], "loaders": states}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer is None or self.trainer.state.fn == "fit":
            states = state_dict["loaders"]
            rank = (joined_group() or SINGLE_PROCESS).rank
            self._saved, self.train_loader = states[rank % len(states)], None
            self._open(state_dict["versions"])

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self.trainer is None:
            return batch
        if isinstance(batch, _WrappedBatch):
            batch = batch.batch
            batch.update(self.trainer.precision_plugin.convert_input(dict(batch)))
        return self.trainer.lightning_module.on_before_batch_transfer(batch, dataloader_idx)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_sizes" in state:  # Release 0.1.0 pickled it, with these names.
            self._is_list = vars(self).pop("_several")
            self._length, self._batch_size = vars(self).pop("_sizes")
            self._eval_batch_size = self._batch_size

    def _open(self, versions: Sequence[int | None]) -> None:
        self._stores = [
            each if isinstance(each, Store) else open_store(each, version)
            for each, version in zip(self._given, versions, strict=True)
        ]

    def _loader(self, split: str, sampler: Sampler, batch_size: int) -> SegmentLoader:
        episodes = [store.select(split=split) for store in self._stores]
        for store, selected in zip(self._stores, episodes, strict=True):
            if not len(selected):
                remedy = "Add episodes, or give it a larger share under [split] in the recipe."
                if split == "val":
                    remedy += " To train without it, use Trainer(limit_val_batches=0)."
                raise UsageError(
                    f"The {split} split of {store.reference['path']!r} is empty, among the "
                    f"{counted(len(store), 'episode')} given. {remedy}"
                )
        options = dict(self._options)
        if self.trainer is not None:
            options.setdefault("device", self.trainer.strategy.root_device)
        given = episodes if self._is_list else episodes[0]
        return SegmentLoader(given, self._length, batch_size, sampler=sampler, **options)

    def _evaluation(self, split: str) -> "_Evaluation":
        loader = self._loader(split, self._eval_sampler, self._eval_batch_size)
        return _Evaluation(loader, _batches_per_pass(loader), self)


class _WrappedBatch:
    """A wrapper that hides a batch from Lightning's cast to its precision.

    The cast rebuilds mappings from their items alone, and so would lose the masks.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch = batch


class _Epochs:
    """One stream of batches, cut into epochs of one length.

    Without a length, Lightning reads a batch ahead, which a checkpoint would count as consumed.
    """

    def __init__(self, loader: SegmentLoader, batches: int, module: SegmentDataModule) -> None:
        self._loader, self._batches = loader, batches
        self._wraps = module.trainer is not None and module.trainer.precision != "32-true"

    def __len__(self) -> int:
        return self._batches

    def __iter__(self) -> Iterator[Any]:
        for _ in range(self._batches):
            batch = next(self._loader)
            yield _WrappedBatch(batch) if self._wraps and isinstance(batch, Batch) else batch

    def state_dict(self) -> dict[str, Any]:
        """An empty state, which tells Lightning that resuming is safe.

        The module keeps the real one, because Lightning restores a loader's state only from
        checkpoints that were taken within an epoch.
        """
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass


class _Evaluation(_Epochs):
    """An epoch that has the same batches every time, so that results can be compared."""

    def __init__(self, loader: SegmentLoader, batches: int, module: SegmentDataModule) -> None:
        super().__init__(loader, batches, module)
        self._start = loader.state_dict()

    def __iter__(self) -> Iterator[Any]:
        self._loader.load_state_dict(self._start)
        return super().__iter__()


def _batches_per_pass(loader: SegmentLoader) -> int:
    """The batches in the sampler's epoch, or else enough for one segment for each window."""
    stream = loader._current().stream
    windows = int(stream.space.counts.sum())
    return stream.draws.batches(0) or -(-windows // stream.space.batch_size)
