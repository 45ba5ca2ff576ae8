"""The `device` placement: a field as one tensor on the training device.

The host works out a row for every step of a batch, and the device makes one `index_select`. No
value comes back, so the host never waits. Padding is a row of zeros, and costs nothing more.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from rollstore.episode import Field, Ints, Values, groups_of, ranges
from rollstore.errors import UsageError
from rollstore.loaders.gather.pending_batch import Deferred, indexable
from rollstore.loaders.gather.rows import Points, Rows
from rollstore.loaders.kernels import find
from rollstore.loaders.tensors import dtype_on, narrowed, torch_dtype
from rollstore.progress import meter
from rollstore.storage.selection import Selection
from rollstore.units import show_bytes

# Rows are copied on the device in blocks of this size, which bounds the extra memory.
_COPY_BYTES = 64 << 20


class DeviceLayout:
    """Where each episode lies in a field's tensor.

    Row 0 is zeros. Then come the episodes, each with room for a final value.
    """

    def __init__(self, ids: Ints, lengths: Ints) -> None:
        self.ids, self.sizes = ids, lengths + 1
        self.firsts = np.cumsum(self.sizes) - lengths
        self.rows = 1 + int(self.sizes.sum())

    def __call__(self, points: Points) -> Ints:
        index = self.firsts[points.episode] + points.steps
        index.ravel()[points.blank] = 0
        return np.asarray(index)

    def rows_of(self, episodes: Ints) -> Ints:
        return ranges(self.firsts[episodes], self.sizes[episodes])


class DeviceColumn:
    memory = None

    def __init__(self, values: Tensor, layout: DeviceLayout) -> None:
        self.values, self.layout = values, layout

    def read(self, rows: Rows) -> Deferred:
        return Deferred(self.select, (rows.points().located(self.layout),))

    def select(self, index: Tensor) -> Tensor:
        return select(self.values, index)


def allocate(rows: int, field: Field, device: torch.device) -> Tensor:
    """A tensor for a field, with zeros in row 0. The rest takes no RAM until it is written."""
    dtype = dtype_on(device, torch_dtype(field.dtype))
    try:
        with torch.inference_mode(False):  # Or it could never be written outside that mode.
            values = torch.empty((rows, *field.shape), dtype=dtype, device=device)
    except RuntimeError:
        raise UsageError(
            f"{show_bytes(rows * field.row_bytes)} of {field} do not fit on {device}. Read a store "
            'with placement="mmap", and give a buffer a smaller capacity.'
        ) from None
    indexable(values)[0].zero_()
    return values


def device_column(
    selection: Selection,
    name: str,
    finals: bool,
    layout: DeviceLayout,
    device: torch.device,
    earlier: DeviceColumn | None,
) -> DeviceColumn:
    """Load a field of the selection onto a device. What `earlier` holds is not decoded again."""
    values = allocate(layout.rows, selection.fields[name], device)
    new = np.arange(len(layout.ids))
    if earlier is not None:
        old, kept = find(earlier.layout.ids, layout.ids)
        old, stays = old[kept], new[kept]
        for group in groups_of(layout.sizes[stays] * selection.fields[name].row_bytes, _COPY_BYTES):
            sources = torch.from_numpy(earlier.layout.rows_of(old[group])).to(device)
            _put(values, layout.rows_of(stays[group]), earlier.select(sources))
        new = new[~kept]
    if len(new):
        added, firsts = selection.narrow(new), layout.firsts[new]
        meter().begin(f"Loading '{name}'", int(added.lengths.sum()))
        _fill(values, ranges(firsts, added.lengths), added.blocks(name))
        if finals and (known := added.has_final(name)).any():
            rows, at = added.rows(name, final=True)
            blocks = rows.blocks(at[known], np.ones(known.sum(), np.int64))
            _fill(values, (firsts + added.lengths)[known], blocks)
    return DeviceColumn(values, layout)


def _put(values: Tensor, rows: Ints, block: Tensor) -> None:
    device = values.device
    put(values, torch.from_numpy(rows).to(device), narrowed(block, device).to(device))


def _fill(values: Tensor, rows: Ints, blocks: Iterable[Values]) -> None:
    for block in blocks:
        _put(values, rows[: len(block)], torch.from_numpy(block))
        rows = rows[len(block) :]
        meter().advance(len(block))


def put(values: Tensor, index: Tensor, rows: Tensor) -> None:
    indexable(values).index_copy_(0, index, indexable(rows))


def select(values: Tensor, index: Tensor) -> Tensor:
    rows = indexable(values).index_select(0, index.view(-1))
    rows = rows if rows.dtype == values.dtype else rows.view(values.dtype)
    return rows.view(*index.shape, *values.shape[1:])
