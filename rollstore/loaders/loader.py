"""`SegmentLoader`, which serves batches of segments from stores and replay buffers."""

import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, Literal, Self

import torch
from numpy.typing import ArrayLike
from torch.utils.data import IterableDataset, get_worker_info

from rollstore.arguments import one_of, whole_number
from rollstore.errors import TooFewError, UsageError
from rollstore.loaders.batch import Batch
from rollstore.loaders.delivery.pipeline import Pipeline, Settings
from rollstore.loaders.delivery.ranks import SINGLE_PROCESS, RankGroup, given_group, joined_group
from rollstore.loaders.delivery.reader import ReadOptions
from rollstore.loaders.delivery.saved_state import WAITING, load_state, save_state
from rollstore.loaders.delivery.source_list import SourceList, Stores, warn_of_skipped
from rollstore.loaders.delivery.transform import SeededTransform, Transform
from rollstore.loaders.fields.plan import FieldRequests
from rollstore.loaders.gather.placement import Placement
from rollstore.loaders.samplers import Sampler, Uniform
from rollstore.loaders.samplers.base import Adaptive
from rollstore.loaders.samplers.prioritized import set_priorities
from rollstore.loaders.samplers.window import Pad, Window
from rollstore.loaders.sources.resizing import Resize
from rollstore.loaders.tensors import swap_arrays_and_tensors, usable_device


class SegmentLoader(IterableDataset[Batch]):
    """Batches of segments. A segment never holds steps of two episodes.

    A `for` loop covers one epoch, which is endless unless the sampler is `Epoch`, `Sweep` or
    `Lanes`. `next(loader)` always gives the next batch, and goes on from one epoch to the next.

    Args:
        store: A store, a selection, a replay buffer, or a list of these.
        length: Steps in a segment. None gives whole episodes, padded to the batch's longest.
        batch_size: Segments in a batch, on each rank.
        seed: Decides everything that is drawn. Give all ranks the same one.
        fields: Names, groups such as "observation", derived fields and `meta.*` values. By default,
            every numeric field that all the episodes have. Text comes as a list, with a str for
            each segment.
        offsets: For some fields, the steps to read instead of `range(length)`, counted from the
            segment's start. Their shape takes the place of the time axis.
        pad: Where a segment may run past its episode: "none", "before", "after", "both", or the
            most steps allowed as `(before, after)`.
        fill: What padding holds: "zeros", or "edge" for the nearest real step.
        pad_fields: Mix stores whose vectors differ in width, or that lack some fields, by padding
            with zeros. `batch.entry_masks` and `batch.masks` say what is real.
        sampler: How segments are chosen. The default is `Uniform()`.
        resize: For some images or groups of them, the height and width to serve them at.
        placement: Where a store's fields are read from: "device", "mmap", "compressed", "auto",
            for images the lossy "jpeg", or a dict of these by field.
        device: Where the tensors of a batch are.
        transform: Called on each batch, on its device. What it returns is served. If it requires
            an argument `generator`, it gets a `torch.Generator` seeded for that batch and rank.
        prefetch: Batches to read ahead in a thread. The default is 2 where that helps, and else 0.
        rank, world_size: By default, those of `torch.distributed`.
    """

    _source_list: SourceList
    _settings: Settings
    _pipeline: Pipeline | None
    _transform: SeededTransform | None

    def __init__(
        self,
        store: Stores,
        length: int | None,
        batch_size: int,
        *,
        seed: int = 0,
        fields: FieldRequests | None = None,
        offsets: Mapping[str, ArrayLike] | None = None,
        pad: Pad = "none",
        fill: Literal["zeros", "edge"] = "zeros",
        pad_fields: bool = False,
        sampler: Sampler | None = None,
        resize: Resize = None,
        placement: Placement = "auto",
        device: str | torch.device = "cpu",
        transform: Transform | None = None,
        prefetch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        source_list, window = SourceList(store, resize), Window.of(length, pad)
        sampler = Uniform() if sampler is None else sampler
        if not isinstance(sampler, Sampler):
            raise UsageError(f"sampler must be a sampler such as Uniform(), not {sampler!r}.")
        if (
            prefetch is not None
            and whole_number("prefetch", prefetch, 0)
            and source_list.has_buffer
        ):
            raise UsageError("A buffer is sampled as it is at each call, so drop prefetch.")
        options = ReadOptions(
            window=window.tiled() if sampler.tiles else window,
            seed=whole_number("seed", seed, 0),
            fields=fields,
            offsets=offsets,
            edge=one_of("fill", fill, ("zeros", "edge")) == "edge",
            pad_fields=pad_fields,
            placement=placement,
            device=usable_device(device),
        )
        settings = Settings(
            options=options,
            batch_size=whole_number("batch_size", batch_size, 1),
            sampler=sampler,
            prefetch=prefetch,
            group=given_group(rank, world_size),
        )
        self._build(source_list, settings, transform)
        if not source_list.has_buffer:
            warn_of_skipped(self._current().stream.space.counts, options.window)

    def __next__(self) -> Batch:
        pipeline, batch = self._pipeline, None
        # With a known rank, only a buffer can have changed since the last batch.
        if pipeline is not None and (self._settings.group or not joined_group()):
            if not self._source_list.has_buffer:
                batch = pipeline.prefetcher.take()
            elif pipeline.live is not None:
                with self._source_list.locked():
                    batch = pipeline.live.take()
        if batch is None:
            with self._source_list.locked():
                batch = self._current().prefetcher.take()
        self._resuming = False
        if self._transform is not None:
            assert self._pipeline is not None
            batch = self._transform(batch, self._settings.options.seed, self._pipeline.stream.place)
        return batch

    def __iter__(self) -> Iterator[Batch]:
        """Iterate over one epoch.

        The rest of an unfinished epoch is skipped, unless its state was just loaded.
        """
        worker = get_worker_info()
        if worker is not None and self._pid != os.getpid():
            return self._in_worker(worker.id, worker.num_workers)
        return self._epoch(0, 1)

    def __len__(self) -> int:
        """The batches in an epoch, for `Epoch` and `Sweep`."""
        with self._source_list.locked():
            length = self._current().stream.draws.length
        if length is None:
            raise TypeError(f"A loader with {self._settings.sampler} has no fixed length.")
        return length

    def __bool__(self) -> bool:
        return True

    @property
    def ready(self) -> bool:
        """Whether a batch can be drawn. Only a buffer can hold too little for that."""
        try:
            with self._source_list.locked():
                live = self._pipeline and self._pipeline.live
                if not (live and live.draw()):
                    self._current()
        except TooFewError:
            return False
        return True

    @property
    def store(self) -> Stores:
        """The store, buffer or list that the loader draws from, as of the last `refresh`."""
        return self._source_list.given

    @property
    def skipped(self) -> int:
        """How many episodes are too short for a segment, and so are never drawn."""
        with self._source_list.locked():
            return int((self._current().stream.space.counts == 0).sum())

    @property
    def placement(self) -> dict[str, str]:
        """Where each field of a store is read from."""
        with self._source_list.locked():
            return self._current().reader.placement

    @property
    def epoch(self) -> int:
        """The epoch of the next batch, counting from 0."""
        return self._pipeline.stream.epoch if self._pipeline else 0

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. If a state of that epoch was just loaded, it is kept."""
        with self._source_list.locked():
            if whole_number("epoch", epoch, 0) != self.epoch or not self._resuming:
                self._current().prefetcher.drain()
                self._current().stream.begin(int(epoch))

    def update_priorities(
        self,
        episode: ArrayLike | torch.Tensor,
        start: ArrayLike | torch.Tensor,
        priority: ArrayLike | torch.Tensor,
        *,
        source: ArrayLike | torch.Tensor | None = None,
    ) -> int:
        """Set the priorities of the windows at these addresses, and give how many were set.

        An address that has no window, such as one that has been evicted, is passed over.
        """
        with self._source_list.locked():
            try:
                draws = self._current().stream.draws
            except TooFewError:
                return 0
            return set_priorities(draws, source, episode, start, priority)

    def refresh(self) -> bool:
        """Make the same selection from each store's newest version. Returns whether one was newer.

        If that fails, the loader stays as it was.
        """
        with self._source_list.locked():
            old, self._source_list = self._source_list, self._source_list.newest()
            try:
                with suppress(TooFewError) if old.has_buffer else nullcontext():  # It may yet fill.
                    self._current()
            except BaseException:
                self._source_list = old
                with suppress(TooFewError):
                    self._current()
                raise
            return self._source_list is not old

    def state_dict(self) -> dict[str, Any]:
        """The loader's position, for `load_state_dict`. Prefetched batches count as unread.

        Under "references" it has the `Store.reference` of each store, and None for a buffer.
        """
        with self._source_list.locked():
            if not self.ready:
                return dict(WAITING)
            pipeline = self._current()
            state = save_state(pipeline.stream, self._settings.sampler, pipeline.sources)
            return {**state, "references": self._source_list.references()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume with exactly the batches that the saved loader would have given next."""
        if isinstance(state, Mapping) and state.keys() == WAITING.keys():
            return
        with self._source_list.locked():
            pipeline = self._current()
            pipeline.prefetcher.drain()
            load_state(state, pipeline.stream, self._settings.sampler, pipeline.sources)
        self._resuming = True

    def close(self) -> None:
        """Stop the prefetch thread, as dropping the loader does. Drawing again starts another."""
        if self._pipeline is not None:
            self._pipeline.prefetcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        settings = self._settings
        size = f"{settings.batch_size} x {settings.options.window.length or 'whole episodes'}"
        return f"<SegmentLoader of {size} by {settings.sampler}, from {self.store}>"

    def __getstate__(self) -> dict[str, Any]:
        # As arrays, because a tensor that is sent to a process has to outlive the sending.
        position = (
            None if self._source_list.has_buffer else swap_arrays_and_tensors(self.state_dict())
        )
        return {
            "store": self.store,
            "resize": self._source_list.resize,
            "settings": self._settings,
            "transform": self._transform and self._transform.function,
            "position": position,
            "resuming": self._resuming,
            "pid": self._pid,
        }

    def __setstate__(self, state: dict[str, Any] | tuple[Any, ...]) -> None:
        if isinstance(state, tuple):
            state = _from_first_release(state)
        source_list = SourceList(state["store"], state.get("resize"))
        self._build(source_list, state["settings"], state["transform"])
        self.load_state_dict(swap_arrays_and_tensors(state["position"]))
        self._resuming, self._pid = state["resuming"], state["pid"]

    def _build(
        self, source_list: SourceList, settings: Settings, transform: Transform | None
    ) -> None:
        self._source_list, self._settings = source_list, settings
        self._transform = None if transform is None else SeededTransform(transform)
        self._pipeline = None
        self._resuming, self._pid = False, os.getpid()
        self._first_batches: dict[int, int] = {}  # Where a worker began each epoch.
        try:
            with source_list.locked():
                self._current()
        except TooFewError:
            if not source_list.has_buffer:  # A buffer may yet fill.
                raise

    def _current(self) -> Pipeline:
        """The pipeline, built if need be and brought up to date. The caller holds the locks."""
        if self._settings.group is None and (group := joined_group()):
            # Launchers such as Lightning's set the group up after the loader was built.
            self._settings = replace(self._settings, group=group)
            if group != SINGLE_PROCESS:
                self._pipeline = None
        if self._pipeline is None:
            self._pipeline = Pipeline(self._source_list, self._settings)
        self._pipeline.follow(self._source_list)
        return self._pipeline

    def _epoch(self, worker: int, workers: int) -> Iterator[Batch]:
        """The batches of an epoch that fall to one worker, which is one in every `workers`."""
        with self._source_list.locked():
            stream = self._current().stream
        if stream.batch and stream.has_epochs and not self._resuming:
            self.set_epoch(stream.epoch + 1)
        epoch, self._resuming = stream.epoch, False
        # A worker that is kept for another loop keeps its turn, wherever the others have got to.
        first = self._first_batches.setdefault(epoch, stream.batch) if workers > 1 else 0
        while not (stream.has_epochs and stream.epoch != epoch):
            if (stream.batch - first) % workers == worker:
                yield next(self)
            else:
                stream.advance()

    def _in_worker(self, worker: int, workers: int) -> Iterator[Batch]:
        """Iterate in a `DataLoader`'s worker. Workers take turns, so the order is unchanged."""
        if self._source_list.has_buffer or isinstance(self._current().stream.draws, Adaptive):
            raise UsageError(
                "A DataLoader's worker has a copy of the loader, so it would miss new steps and "
                "priorities, and its visit counts would die with it. Use num_workers=0."
            )
        if self._settings.options.device.type != "cpu":
            raise UsageError(
                'Workers serve batches on the CPU. Use device="cpu", or num_workers=0.'
            )
        prefetcher = self._current().prefetcher
        prefetcher.close()
        prefetcher.depth = 0
        yield from self._epoch(worker, workers)


def _from_first_release(pickled: tuple[Any, ...]) -> dict[str, Any]:
    """A loader's pickled state in today's form, from the tuple that release 0.1.0 gave."""
    names = ("store", "settings", "transform", "position", "resuming", "pid")
    state = dict(zip(names, pickled, strict=True))
    old = state["settings"]
    group = None if old.group is None else RankGroup(*old.group)
    state["settings"] = Settings(old.wanted, old.batch_size, old.sampler, old.prefetch, group)
    return state
