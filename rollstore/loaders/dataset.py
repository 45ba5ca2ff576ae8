"""`SegmentDataset`, a map-style dataset with one item for each window, for a `DataLoader`."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils import _pytree as pytree
from torch.utils.data import Dataset
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from rollstore.arguments import one_of, whole_number
from rollstore.episode import Ints
from rollstore.errors import BoundsError, UsageError
from rollstore.loaders.batch import Batch, is_text
from rollstore.loaders.delivery.reader import Reader, ReadOptions
from rollstore.loaders.delivery.source_list import SourceList, require_windows, warn_of_skipped
from rollstore.loaders.delivery.stream import first_serial
from rollstore.loaders.delivery.transform import SeededTransform, Transform
from rollstore.loaders.fields.plan import FieldRequests
from rollstore.loaders.gather.placement import Placement
from rollstore.loaders.samplers.population import Population
from rollstore.loaders.samplers.window import Pad, Window
from rollstore.loaders.samplers.window_index import WindowIndex
from rollstore.loaders.sources.resizing import Resize
from rollstore.progress import metering
from rollstore.storage.store import Store


class SegmentDataset(Dataset[Batch]):
    """The allowed windows, in order of episode and start. The arguments are `SegmentLoader`'s.

    An item is a `Batch` without its first axis. A `DataLoader` reads its indices in one gather, and
    yields a whole `Batch` on the CPU.
    """

    _resize: Resize = None  # Release 0.1.0 pickled none.

    def __init__(
        self,
        store: Store | Sequence[Store],
        length: int | None,
        *,
        seed: int = 0,
        fields: FieldRequests | None = None,
        offsets: Mapping[str, ArrayLike] | None = None,
        pad: Pad = "none",
        fill: Literal["zeros", "edge"] = "zeros",
        resize: Resize = None,
        pad_fields: bool = False,
        placement: Placement = "auto",
        transform: Transform | None = None,
    ) -> None:
        source_list, window = SourceList(store, resize), Window.of(length, pad)
        if source_list.has_buffer:
            raise UsageError("A buffer's windows keep changing, so sample it with SegmentLoader.")
        self._store, self._resize, self._transform, self._epoch = store, resize, transform, 0
        self._options = ReadOptions(
            window=window,
            edge=one_of("fill", fill, ("zeros", "edge")) == "edge",
            pad_fields=pad_fields,
            seed=whole_number("seed", seed, 0),
            fields=fields,
            offsets=offsets,
            placement=placement,
            device=torch.device("cpu"),
        )
        self.skipped = warn_of_skipped(self._build(source_list), window)
        """How many episodes are too short for a segment."""

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, which decides goals and a transform's draws, with the seed and index."""
        self._epoch = whole_number("epoch", epoch, 0)

    def __len__(self) -> int:
        return self._index.total

    def __getitem__(self, index: int) -> Batch:
        item: Batch = self.__getitems__([operator.index(index)])[0]
        return item

    def __getitems__(self, indices: Sequence[int]) -> "_Items":
        numbers = np.array(indices, np.int64)
        outside = numbers[(numbers < -len(self)) | (numbers >= len(self))]
        if len(outside):
            raise BoundsError(f"There is no window {outside[0]}: the dataset has {len(self):,}.")
        numbers %= len(self)
        addresses = self._index.addresses(numbers, self._options.window)
        pending = self._reader.read(
            addresses, first_serial(self._epoch) + numbers, has_filler=False
        )
        batch = self._reader.unpack(pending, torch.from_numpy)
        if self._seeded is not None:
            batch = self._seeded(batch, self._options.seed, [self._epoch, *numbers.tolist()])
        return _Items(batch, len(numbers))

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is rebuilt on loading, because memory maps would be pickled by value."""
        built = ("_source_list", "_reader", "_index", "_seeded")
        return {name: value for name, value in vars(self).items() if name not in built}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_wanted" in state:  # Its name in release 0.1.0.
            self._options = vars(self).pop("_wanted")
        self._build(SourceList(self._store, self._resize))

    def _build(self, source_list: SourceList) -> Ints:
        """Build the reader and the index, and return how many windows each episode has."""
        self._source_list = source_list  # Kept because it holds the stores' leases.
        self._seeded = None if self._transform is None else SeededTransform(self._transform)
        self._reader = Reader(source_list, self._options)
        population = Population.of(source_list.sources())
        require_windows(population, self._options.window)
        counts = self._options.window.counts(population.lengths)
        self._index = WindowIndex(counts)
        with metering(lines=False):
            self._reader.follow(source_list.sources(), population)
        return counts


class _Items(Sequence[Batch]):
    """A batch as the list of items that a `collate_fn` expects. The default one unwraps it."""

    def __init__(self, batch: Batch, count: int) -> None:
        self.batch, self._count = batch, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        return pytree.tree_map(operator.itemgetter(index), self.batch, is_leaf=is_text)


def _collate(items: Sequence[Batch], *, collate_fn_map: Any = None) -> Batch:
    if isinstance(items, _Items):
        return items.batch

    def stack(*values: Any) -> Any:
        return (
            list(values) if is_text(values[0]) else collate(values, collate_fn_map=collate_fn_map)
        )

    batch: Batch = pytree.tree_map(stack, *items, is_leaf=is_text)
    return batch


default_collate_fn_map[Batch] = _collate
