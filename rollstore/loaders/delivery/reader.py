"""Reading the fields of a batch at its addresses, from one source or several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from rollstore.episode import NEXT, Ints
from rollstore.loaders.batch import Batch, Extras, Notes, entry_mask_key
from rollstore.loaders.delivery.flat_reader import FlatReader
from rollstore.loaders.delivery.source_list import SourceList, warn_of_unshared
from rollstore.loaders.delivery.stream import BatchRequest
from rollstore.loaders.fields.offsets import Offsets
from rollstore.loaders.fields.output import Available
from rollstore.loaders.fields.padding import read_padded
from rollstore.loaders.fields.plan import FieldRequests, OutputPlan
from rollstore.loaders.fields.reward_sums import Horizon, Sums
from rollstore.loaders.fields.span import Segments, Span
from rollstore.loaders.gather.pending_batch import (
    Deferred,
    Pending,
    PendingBatch,
    TensorOf,
    as_lists,
    finish,
    merge,
)
from rollstore.loaders.gather.placement import Placement, PlacementPolicy
from rollstore.loaders.samplers.population import Population, source_and_id
from rollstore.loaders.samplers.window import FILLER, Addresses, Window
from rollstore.loaders.sources.base import EpisodeSource


class _Group(NamedTuple):
    """Episodes of one source that are read alike."""

    positions: Ints  # In that source.
    source: EpisodeSource
    sums: dict[Horizon, Sums]


class _Placed(NamedTuple):
    """A source, and the groups whose fields were placed for it."""

    source: EpisodeSource
    groups: list[_Group]


class _Routes(NamedTuple):
    """For each episode of the population, its group and its position in that group."""

    group: Ints
    position: Ints


@dataclass(frozen=True)
class ReadOptions:
    """What each segment holds, where it is read from, and the device that it is served on."""

    window: Window
    seed: int
    fields: FieldRequests | None
    offsets: Mapping[str, ArrayLike] | None
    edge: bool  # Whether padding repeats the nearest step, rather than being zeros.
    placement: Placement
    device: torch.device
    pad_fields: bool = False


class Reader:
    """Turns addresses into batches: `read` gathers on the host, and `unpack` makes the tensors."""

    def __init__(
        self, source_list: SourceList, options: ReadOptions, always: Sequence[str] = ()
    ) -> None:
        """Check the options. No field is decoded until `follow`."""
        source_list.require_episodes()
        available = Available(source_list.sources(), options.pad_fields)
        length = options.window.length
        # First, because the plan would only say that some episodes lack a field.
        source_list.require_derived(options.fields)
        self.plan = OutputPlan(available, options.fields, options.offsets, options.seed, always)
        if options.fields is None:
            warn_of_unshared(available)
        self._checked: SourceList | None = None
        self.check_derived(source_list)
        self._policy = PlacementPolicy(options.placement, options.device)
        self._policy.check(available.numeric)
        self._is_list, self._edge = source_list.is_list, options.edge
        self._offsets = None if length is None else Offsets(np.arange(length))
        self._notes = Notes(tuple(self.plan.measured_as.items()), options.edge)
        self._placed: dict[int, _Placed] = {}

    def check_derived(self, source_list: SourceList) -> None:
        """Make sure that no field to be read silently mixes derived values with others."""
        if source_list is not self._checked:
            needs = self.plan.needs
            names = sorted({*needs.now, *needs.later, *(["reward"] if self.plan.horizons else [])})
            source_list.require_derived(names)
            source_list.warn_if_derived_unlike(names)
            self._checked = source_list

    def follow(self, sources: Sequence[EpisodeSource], population: Population) -> None:
        """Read from these sources from now on. Those that have not changed are left as they are."""
        for number, source in enumerate(sources):
            old = self._placed.get(number)
            if old is None or old.source is not source:
                self._placed[number] = _Placed(
                    source, self._place(source, old.groups if old else [])
                )
        self._population = population
        self._groups = [group for placed in self._placed.values() for group in placed.groups]
        self._routes = self._route(sources) if len(self._groups) > 1 else None
        vars(self).pop("flat", None)

    @cached_property
    def flat(self) -> FlatReader | None:
        """The faster reader, where there is one. It is planned only if a batch is read."""
        if self._routes is not None or self._is_list:
            return None
        return self.flat_reader(self._groups[0].source, self._groups[0].sums)

    def flat_reader(self, source: EpisodeSource, sums: dict[Horizon, Sums]) -> FlatReader | None:
        in_memory = all(column.memory for column in source.columns.values())
        if self._offsets is None or not (self.plan.has_rules and in_memory):
            return None
        length, device = len(self._offsets.values), self._policy.device
        return FlatReader(self.plan, source, sums, length, self._notes, device)

    def can_join(self, requests: Sequence[BatchRequest]) -> bool:
        """Whether batches can be read as one, in which every array has a row for each segment."""
        one_way = self._routes is None and not any(each.has_filler for each in requests)
        return one_way and self.plan.has_rules and self._offsets is not None

    @property
    def is_resident(self) -> bool:
        return all(group.source.is_resident for group in self._groups)

    @property
    def placement(self) -> dict[str, str]:
        """Each field's placement in the first source that reads it."""
        placement: dict[str, str] = {}
        for group in reversed(self._groups):
            placement.update(group.source.placement)
        return dict(sorted(placement.items()))

    def read(self, addresses: Addresses, serial: Ints, has_filler: bool) -> PendingBatch:
        episode, start, weight = addresses
        population, offsets = self._population, self._offsets
        if offsets is None:
            longest = population.lengths[episode[episode != FILLER]].max(initial=1)
            offsets = Offsets(np.arange(longest))
        if self._routes is None and not has_filler:
            pending = self._read_group(self._groups[0], episode, start, serial, offsets)
        else:
            pending = self._read_mixed(episode, start, serial, offsets)
        for name in self.plan.texts:
            pending.fields[name] = as_lists(pending.fields[name])

        attributes = {
            "episode": population.keys[episode],
            "start": start + population.origins[episode],
        }
        if self._is_list:
            attributes["source"], attributes["episode"] = source_and_id(attributes["episode"])
        if weight is not None:
            attributes["weight"] = weight.copy()
        if has_filler:
            for name, values in attributes.items():
                values[episode == FILLER] = FILLER if name in ("episode", "source") else 0
        pending.segments.update(attributes)
        return pending

    def unpack(self, pending: PendingBatch, tensor_of: TensorOf, shared: bool = False) -> Batch:
        """Finish a batch. If the arrays' tensors are `shared` with others, it gets copies."""

        def finished(group: dict[str, Pending]) -> dict[str, torch.Tensor]:
            return {
                name: finish(value, tensor_of) if type(value) is Deferred else own(value)
                for name, value in group.items()
            }

        for group in self._groups:
            group.source.before_reading()
        own: Any = (lambda array: tensor_of(array).clone()) if shared else tensor_of
        fields, masks, attributes = map(finished, pending)
        return Batch(fields, Extras(masks, attributes), self._notes)

    def _read_group(
        self, group: _Group, episode: Ints, start: Ints, serial: Ints, offsets: Offsets
    ) -> PendingBatch:
        segments = Segments(group.source, group.sums, episode, start, serial, self._edge)
        whole, plan = Span(segments, offsets), self.plan
        spans = {own: Span(segments, own) for own in set(plan.offsets.values())}
        pending = PendingBatch({}, {}, {"mask": whole.mask})
        for output in plan.outputs:
            own = plan.offsets.get(output.name)
            name, span = output.name, spans[own] if own else whole
            if field := plan.padded.get(name):
                (values, mask), real = read_padded(output, field, span, self._policy.device)
                pending.fields[name], pending.masks[name] = values, mask
                if name not in plan.texts:
                    pending.masks[entry_mask_key(name)] = real
                continue
            pending.fields[name], mask = output.read(span)
            if mask is not whole.mask:
                pending.masks[name] = mask
        return pending

    def _read_mixed(
        self, episode: Ints, start: Ints, serial: Ints, offsets: Offsets
    ) -> PendingBatch:
        """Read a batch that has several groups or filler, and merge it. Filler stays zero."""
        owner, local = np.zeros_like(episode), episode
        if self._routes is not None:
            owner, local = self._routes.group[episode], self._routes.position[episode]
        owner[episode == FILLER] = -1
        places, group_batches = [], []
        # A batch of only filler still reads from one group, to learn the shapes and dtypes.
        for number in np.unique(owner[owner >= 0]).tolist() or [0]:
            at = np.flatnonzero(owner == number)
            places.append(at)
            group = self._groups[number]
            group_batches.append(self._read_group(group, local[at], start[at], serial[at], offsets))

        def merged(pieces: Sequence[dict[str, Pending]]) -> dict[str, Pending]:
            return {n: merge(len(episode), places, [p[n] for p in pieces]) for n in pieces[0]}

        return PendingBatch(
            fields=merged([batch.fields for batch in group_batches]),
            masks=merged([batch.masks for batch in group_batches]),
            segments=merged([batch.segments for batch in group_batches]),
        )

    def _place(self, source: EpisodeSource, earlier: list[_Group]) -> list[_Group]:
        """Split a source into groups and place their fields, reusing its earlier groups' work."""
        if not len(source.ids):
            return []
        needs, groups = self.plan.needs.among(source.fields), []
        horizons = self.plan.horizons if "reward" in source.fields else set()

        def twins(each: EpisodeSource) -> set[str]:
            return {name for name in needs.later if NEXT + name in each.fields}

        for positions, part in source.split(needs):
            previous = next(
                (group for group in earlier if twins(group.source) == twins(part)), None
            )
            part.place(needs, self._policy, previous.source if previous else None)
            sums = {}
            if previous and previous.sums and part.keeps_values("reward", previous.source):
                sums = previous.sums
            for horizon in horizons:
                if horizon not in sums:
                    sums[horizon] = Sums(horizon, part.fields["reward"])
                sums[horizon].follow(part)
            groups.append(_Group(positions, part, sums))
        return groups

    def _route(self, sources: Sequence[EpisodeSource]) -> _Routes:
        owner, local = np.empty((2, len(self._population.keys)), np.int64)
        first, number = 0, 0
        for source, placed in zip(sources, self._placed.values(), strict=True):
            for group in placed.groups:
                owner[first + group.positions] = number
                local[first + group.positions] = np.arange(len(group.positions))
                number += 1
            first += len(source.ids)
        return _Routes(owner, local)
