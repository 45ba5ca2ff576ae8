"""`SegmentLoader`: joins a sampler, a window and the placed fields."""

import warnings
from collections.abc import Sequence
from typing import Literal, Self

import torch

from rollstore.episode import NEXT, TEXT, under
from rollstore.errors import UsageError, listing, suggestion
from rollstore.loaders.arguments import one_of, usable_device, whole_number
from rollstore.loaders.batch import Batch
from rollstore.loaders.mapped import map_fields
from rollstore.loaders.samplers import Sampler, Uniform
from rollstore.loaders.window import Pad, Window
from rollstore.progress import metering
from rollstore.storage.selection import Selection
from rollstore.storage.store import Store, selection_of


class SegmentLoader:
    """An iterator of batches of segments. A segment never holds steps of two episodes.

    Args:
        store: A store, or a selection from one.
        length: Steps in a segment.
        batch_size: Segments in a batch.
        seed: With the number of a batch, this alone decides what is drawn.
        fields: Names, or groups such as "observation". By default, every numeric field that all
            the episodes have.
        pad: Where a segment may run past its episode: "none", "before", "after", "both", or the
            most steps allowed as `(before, after)`.
        fill: What padding holds: "zeros", or "edge" for the nearest real step.
        sampler: How segments are chosen. The default is `Uniform()`.
        placement: Where fields are read from. "auto" chooses "mmap", a decoded cache on disk.
        device: Where the tensors of a batch are.
    """

    def __init__(
        self,
        store: Store,
        length: int,
        batch_size: int,
        *,
        seed: int = 0,
        fields: Sequence[str] | None = None,
        pad: Pad = "none",
        fill: Literal["zeros", "edge"] = "zeros",
        sampler: Sampler | None = None,
        placement: Literal["auto", "mmap"] = "auto",
        device: str | torch.device = "cpu",
    ) -> None:
        if not isinstance(store, Store):
            raise UsageError(f"A loader takes a store, not {store!r}. Use rollstore.open(path).")
        if not isinstance(sampler, Sampler | None):
            raise UsageError(f"sampler must be a sampler such as Uniform(), not {sampler!r}.")
        batch_size, seed = whole_number("batch_size", batch_size, 1), whole_number("seed", seed, 0)
        edge = one_of("fill", fill, ("zeros", "edge")) == "edge"
        one_of("placement", placement, ("auto", "mmap"))
        self._device = usable_device(device)
        self._on_cpu = self._device.type == "cpu"
        self._window = window = Window.of(length, pad)

        selection = selection_of(store)
        self.skipped = _count_skipped(selection, window)
        """How many episodes are too short for a segment, and so are never drawn."""
        self._names = _choose_fields(selection, fields)
        with metering(lines=False):
            self._placed = map_fields(selection, self._names, window.length, edge)
        self._ids, self._lengths = selection.ids, selection.lengths
        self._draw = (sampler or Uniform()).bind(self._lengths, window, batch_size, seed)
        self._step = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        episode, start = addresses = self._draw(self._step)
        self._step += 1
        rows = self._window.rows(addresses, self._lengths)
        arrays = {}
        for fields in self._placed:
            arrays.update(fields.read(addresses, rows))
        tensor = torch.from_numpy
        batch = Batch(
            {name: tensor(arrays[name]) for name in self._names},
            mask=tensor(rows.mask),
            episode=tensor(self._ids[episode]),
            start=tensor(start.copy()),
        )
        return batch if self._on_cpu else batch.to(self._device)


def _count_skipped(selection: Selection, window: Window) -> int:
    lengths = selection.lengths
    if not len(lengths):
        raise UsageError(
            "There are no episodes to draw from. `rollstore info` shows the size of each split; "
            "select another, or ingest more."
        )
    skipped = int((window.counts(lengths) == 0).sum())
    remedy = 'Use a smaller length, or allow more padding, as with pad="after".'
    if skipped == len(lengths):
        raise UsageError(
            f"No episode is long enough for length={window.length}: the longest has "
            f"{lengths.max()} steps. {remedy}"
        )
    if skipped:
        warnings.warn(
            f"{skipped:,} of {len(lengths):,} episodes are too short for length={window.length}, "
            f"and are left out. {remedy}",
            stacklevel=3,
        )
    return skipped


def _choose_fields(selection: Selection, requested: Sequence[str] | None) -> list[str]:
    numeric = [name for name, field in selection.fields.items() if field.dtype != TEXT]
    if requested is None:
        return numeric
    if not isinstance(requested, Sequence) or not requested:
        raise UsageError(f"fields must be None or a list of names, not {requested!r}.")
    known = {name for signature in selection.signatures for name in signature.fields}
    names = []
    for group in map(str, [requested] if isinstance(requested, str) else requested):
        found = sorted(name for name in known if under(name, group))
        if not found and any(under(name, group.removeprefix(NEXT)) for name in known):
            raise UsageError(
                f"'{group}' is derived, and a loader serves stored fields. Draw segments one step "
                "longer and shift them, or use store.read."
            )
        if not found:
            raise UsageError(
                f"There is no field '{group}'.{suggestion(group, numeric)} "
                f"The fields are {listing(numeric, 40)}."
            )
        for name in set(found).difference(numeric):
            why = "is text" if name in selection.fields else "is not the same in every episode"
            raise UsageError(f"'{name}' {why}, so it cannot be batched. Read it with store.read.")
        names += found
    return list(dict.fromkeys(names))
