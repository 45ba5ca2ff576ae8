"""The fast way to read a batch: from one source whose fields all lie in host memory."""

from collections.abc import Mapping, Sequence
from itertools import starmap
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollstore.episode import NEXT, Field, Ints, Values
from rollstore.loaders.batch import Batch, Notes, Places, SingleSteps
from rollstore.loaders.fields.output import Output
from rollstore.loaders.fields.plan import OutputPlan
from rollstore.loaders.fields.reward_sums import Horizon, Sums, computed_dtype
from rollstore.loaders.gather.flat import Record, Rule, Step, Value, fill
from rollstore.loaders.gather.rows import Memory
from rollstore.loaders.sources.base import EpisodeSource
from rollstore.loaders.tensors import host_tensor

_INT64, _BOOL = np.dtype(np.int64), np.dtype(bool)
_COMPUTED_DTYPES = {Value.DISTANCE: _INT64, Value.TIMESTEP: _INT64, Value.IS_FIRST: _BOOL}


class FlatReader:
    """Works out once where each output's values lie, so that a batch takes one compiled call.

    It keeps addresses and not the arrays, so it is valid for as long as its source is.
    """

    def __init__(
        self,
        plan: OutputPlan,
        source: EpisodeSource,
        sums: Mapping[Horizon, Sums],
        length: int,
        notes: Notes,
        device: torch.device,
    ) -> None:
        self._source, self._sums, self._notes, self._device = source, sums, notes, device
        self._kept: list[Values] = []  # Small arrays that the records point to.
        # The dtype of each tensor, and its shape for one segment.
        self._types: list[tuple[np.dtype[Any], tuple[int, ...]]] = [
            (_INT64, ()),
            (_INT64, ()),
            (_BOOL, (length,)),
        ]
        fields, masks = {}, {}  # The place of each among the tensors.
        records: list[Record] = []
        for output in plan.outputs:
            offsets = plan.offsets.get(output.name)
            first, width = (offsets.first, len(offsets.values)) if offsets else (0, length)
            record, field = self._record(output, first, width, has_offsets=bool(offsets))
            if records and record.key:
                last = records[-1]
                record = record._replace(
                    is_drawn=(last.key, last.first, last.width) == (record.key, first, width)
                )
            records.append(record)
            fields[output.name] = len(self._types)
            self._types.append((field.numpy_dtype, (width, *field.shape)))
            if record.own_mask:
                masks[output.name] = len(self._types)
                self._types.append((_BOOL, (width,)))
        per_episode = map(self._address_of, (source.ids, source.lengths, source.origins))
        goal_steps = max(each.width * (each.step > Step.AHEAD) for each in records)
        self._tables = np.array([len(source.ids), length, *per_episode, goal_steps])
        self._records = np.array(records, _INT64)
        self._places = Places((*fields.items(),), (*masks.items(),))
        self._is_single = length == 1 and all(record.width == 1 for record in records)
        self.segment_bytes = sum(dtype.itemsize * prod(shape) for dtype, shape in self._types)
        self._segments, self._on_cpu = 0, device.type == "cpu"
        self._shapes: list[tuple[tuple[int, ...], np.dtype[Any]]] = []

    def gather(self, episode: Ints, start: Ints, serial: int) -> list[Tensor]:
        """The tensors of a batch on the host, each in memory of its own."""
        if len(episode) != self._segments:
            self._segments = len(episode)
            self._shapes = [((len(episode), *shape), dtype) for dtype, shape in self._types]
        if self._on_cpu:
            tensors = list(map(torch.from_numpy, starmap(np.empty, self._shapes)))
        else:
            tensors = [host_tensor(shape, dtype, self._device) for shape, dtype in self._shapes]
        targets = np.fromiter(map(Tensor.data_ptr, tensors), _INT64, len(tensors))
        fill(self._records, self._tables, episode, start, serial, self._notes.edge, targets)
        return tensors

    def batch_of(self, tensors: Sequence[Tensor]) -> Batch:
        """A batch of the tensors that `gather` gave, which its weights may follow."""
        places, tensor_at = self._places, tensors.__getitem__
        extras = places.extras_of(tensor_at)
        if len(tensors) > len(self._types):
            extras.attributes["weight"] = tensors[-1]
        return Batch(places.fields_of(tensor_at), extras, self._notes)

    def read_block(self, episode: Ints, start: Ints, serial: int, size: int) -> list[Batch]:
        """Several batches of this size on the CPU. Each field has one array for them all."""
        block = [np.empty((len(episode) // size, size, *s), dtype) for dtype, s in self._types]
        targets = np.array([array.ctypes.data for array in block])
        fill(self._records, self._tables, episode, start, serial, self._notes.edge, targets)
        if self._is_single:
            squeezed = zip(*block[:2], *(array[:, :, 0] for array in block[2:]), strict=True)
            held = [SingleSteps(self._places, arrays, False) for arrays in squeezed]
            return [Batch(each, each, self._notes) for each in held]
        batches = zip(*block, strict=True)
        with torch.inference_mode(False):  # The later batches may be taken outside that mode.
            return [self.batch_of(list(map(torch.from_numpy, arrays))) for arrays in batches]

    def _record(
        self, output: Output, first: int, width: int, has_offsets: bool
    ) -> tuple[Record, Field]:
        """An output's record, and the type of one of its steps."""
        source, rule = self._source, output.rule
        assert rule is not None
        twinned = output.later and NEXT + str(output.origin) in source.fields
        memory = self._memory(output, rule, twinned)
        finals = memory.finals
        with np.errstate(divide="ignore"):
            log_discount = np.log(np.float64(rule.discount))
        record = Record(
            value=rule.value,
            step=rule.step,
            ahead=rule.ahead,
            first=first,
            width=width,
            row_bytes=memory.values[:1].nbytes,
            rows=len(memory.values),
            values=memory.values.ctypes.data,
            firsts=self._address_of(memory.firsts),
            listed=0 if memory.listed is None else memory.listed.ctypes.data,
            final_values=finals.values.ctypes.data if finals else 0,
            final_firsts=self._address_of(finals.firsts) if finals else 0,
            has_final=self._has_final(output.stored if output.later else ()),
            goal_has_final=self._has_final(rule.goal_fields),
            shift=twinned,
            terminated=self._address_of(source.terminated) if rule.value == Value.DISCOUNT else 0,
            own_mask=has_offsets or rule.step != Step.OWN,
            is_drawn=False,
            key=int(np.uint64(rule.key).view(_INT64)),
            log_discount=int(log_discount.view(_INT64)),
        )
        return record, Field.of(memory.values)

    def _memory(self, output: Output, rule: Rule, twinned: bool) -> Memory:
        """The rows that an output copies. One that is computed has none, of its own dtype."""
        source = self._source
        if output.horizon:
            return self._sums[output.horizon].column.memory
        if output.origin:
            memory = source.columns[NEXT + output.origin if twinned else output.origin].memory
            assert memory is not None
            return memory
        if rule.value != Value.DISCOUNT:
            return Memory(np.empty(0, _COMPUTED_DTYPES[rule.value]), source.lengths)
        powers = np.float64(rule.discount) ** np.arange(min(rule.ahead, source.lengths.max()) + 1)
        self._kept.append(powers.astype(computed_dtype(source.fields["reward"])))
        return Memory(self._kept[-1], source.lengths)

    def _has_final(self, names: Sequence[str]) -> int:
        """The address of whether each episode has all these fields at step T, or 0 if all have."""
        names = [name for name in names if NEXT + name not in self._source.fields]
        return self._address_of(self._source.has_finals(names)) if names else 0

    def _address_of(self, per_episode: Values) -> int:
        self._kept.append(np.ascontiguousarray(per_episode, _INT64))
        return self._kept[-1].ctypes.data
