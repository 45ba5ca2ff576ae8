"""The `mmap` placement: fields served from their decoded copies in the cache."""

from functools import partial

import numpy as np
import torch

from rollstore.episode import Values
from rollstore.loaders.gather.host import Table, take_points
from rollstore.loaders.gather.rows import Memory, Rows, Runs
from rollstore.loaders.kernels import copy_runs
from rollstore.loaders.tensors import host_array
from rollstore.storage.cache.contents import Decoded
from rollstore.storage.cache.decoded import Wanted, map_field
from rollstore.storage.cache.folder import Cache
from rollstore.storage.selection import Selection

_CPU = torch.device("cpu")


class FlatColumn:
    """A field whose episodes each lie in one piece of one array. It is read for `device`."""

    def __init__(self, memory: Memory, device: torch.device = _CPU) -> None:
        self.memory, self._device = memory, device
        self._bytes, self._row = memory.values.reshape(-1).view(np.uint8), memory.values[0].nbytes
        finals = memory.finals
        self._finals = finals and Table(partial(finals.values.take, axis=0), finals.firsts)

    def read(self, rows: Rows) -> Values:
        values, firsts = self.memory.values, self.memory.firsts
        steps = rows.mask if isinstance(rows, Runs) else rows.steps
        out = host_array(steps.shape + values.shape[1:], values.dtype, self._device)
        if isinstance(rows, Runs):
            runs = rows.episode, rows.first, rows.lengths, rows.width, rows.edge
            copy_runs(self._bytes, self._row, firsts, *runs, out.reshape(-1).view(np.uint8))
        else:
            # In its default mode, NumPy would gather into a buffer and copy that.
            flat = out.reshape(steps.size, *values.shape[1:])
            take = partial(values.take, axis=0, out=flat, mode="clip")
            take_points(rows, Table(take, firsts), self._finals)
        return out


def mapped_column(
    cache: Cache, selection: Selection, name: str, finals: bool, device: torch.device
) -> FlatColumn:
    def mapped(final: bool) -> Memory:
        parts = selection.part_names(name, final)
        contents = Decoded(selection.fields[name], selection.sizes.get(name))
        values, part_firsts, _ = map_field(
            cache, Wanted(selection.snapshot, name, final, parts, contents)
        )
        return Memory(values, selection.firsts(name, final, part_firsts))

    steps = mapped(final=False)
    return FlatColumn(steps._replace(finals=mapped(final=True)) if finals else steps, device)
