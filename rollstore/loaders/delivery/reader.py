"""From addresses to the arrays of a batch, whichever sources the segments lie in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from rollstore.episode import NEXT, Ints
from rollstore.loaders.batch import Batch, Notes
from rollstore.loaders.delivery.source_list import SourceList
from rollstore.loaders.delivery.transfer import TensorOf
from rollstore.loaders.fields.offsets import Offsets
from rollstore.loaders.fields.output import Available
from rollstore.loaders.fields.plan import FieldRequests, OutputPlan
from rollstore.loaders.fields.reward_sums import Horizon, Sums
from rollstore.loaders.fields.span import Segments, Span
from rollstore.loaders.gather.pending_batch import Deferred, Pending, PendingBatch, finish, merge
from rollstore.loaders.gather.placement import Placement, PlacementPolicy
from rollstore.loaders.samplers.population import Population, unjoin_key
from rollstore.loaders.samplers.window import FILLER, Addresses, Window
from rollstore.loaders.sources.base import EpisodeSource


class _Group(NamedTuple):
    """Episodes of one source that are read alike."""

    positions: Ints  # In that source.
    source: EpisodeSource
    sums: dict[Horizon, Sums]


@dataclass(frozen=True)
class Wanted:
    """What each segment holds, and where it is read from and served."""

    window: Window
    seed: int
    fields: FieldRequests | None
    offsets: Mapping[str, ArrayLike] | None
    edge: bool
    placement: Placement
    device: torch.device


class Reader:
    def __init__(self, supply: SourceList, wanted: Wanted, always: Sequence[str] = ()) -> None:
        """This only checks what is wanted. No field is decoded until `follow`."""
        supply.require_episodes()
        available, length = Available(supply.sources()), wanted.window.length
        self.plan = OutputPlan(available, wanted.fields, wanted.offsets, wanted.seed, always)
        self._policy = PlacementPolicy(wanted.placement, wanted.device)
        self._policy.check(available.numeric)
        self._several, self._edge = supply.several, wanted.edge
        self._offsets = None if length is None else Offsets(np.arange(length))
        self._notes = Notes(tuple(self.plan.origins.items()), wanted.edge)
        self._placed: dict[int, tuple[EpisodeSource, list[_Group]]] = {}

    def follow(self, sources: Sequence[EpisodeSource], population: Population) -> None:
        """Read from these sources from now on. Those that have not changed are left as they are."""
        for number, source in enumerate(sources):
            was, groups = self._placed.get(number, (None, []))
            if source is not was:
                self._placed[number] = source, self._place(source, groups)
        self._population = population
        self._groups = [group for _, groups in self._placed.values() for group in groups]
        self._routes = self._route(sources) if len(self._groups) > 1 else None

    @property
    def placement(self) -> dict[str, str]:
        """Of the first source that reads each field."""
        groups = reversed(self._groups)
        return dict(sorted({k: v for g in groups for k, v in g.source.placement.items()}.items()))

    def read(self, addresses: Addresses, serial: Ints, has_filler: bool) -> PendingBatch:
        episode, start, weight = addresses
        population, offsets = self._population, self._offsets
        if offsets is None:
            longest = population.lengths[episode[episode != FILLER]].max(initial=1)
            offsets = Offsets(np.arange(longest))
        if self._routes is None and not has_filler:
            parcel = self._read_group(self._groups[0], episode, start, serial, offsets)
        else:
            parcel = self._read_mixed(episode, start, serial, offsets)

        about = {"episode": population.keys[episode], "start": start + population.origins[episode]}
        if self._several:
            about["source"], about["episode"] = unjoin_key(about["episode"])
        if weight is not None:
            about["weight"] = weight.copy()
        if has_filler:
            for name, values in about.items():
                values[episode == FILLER] = FILLER if name in ("episode", "source") else 0
        parcel.segments.update(about)
        return parcel

    def unpack(self, parcel: PendingBatch, tensor_of: TensorOf) -> Batch:
        """This uses the parcel up."""
        group: dict[str, Any]
        for group in parcel:
            for name, value in group.items():
                group[name] = (
                    finish(value, tensor_of) if type(value) is Deferred else tensor_of(value)
                )
        fields, masks, segments = cast("Sequence[dict[str, torch.Tensor]]", parcel)
        return Batch(fields, masks, self._notes, **segments)

    def _read_group(
        self, group: _Group, episode: Ints, start: Ints, serial: Ints, offsets: Offsets
    ) -> PendingBatch:
        segments = Segments(group.source, group.sums, episode, start, serial, self._edge)
        whole, plan = Span(segments, offsets), self.plan
        columns, rows = group.source.columns, whole.rows
        if plan.plain:
            return PendingBatch(
                {n: columns[n].read(rows) for n in plan.origins}, {}, {"mask": whole.mask}
            )
        spans = {own: Span(segments, own) for own in set(plan.offsets.values())}
        parcel = PendingBatch({}, {}, {"mask": whole.mask})
        for output in plan.outputs:
            own = plan.offsets.get(output.name)
            parcel.fields[output.name], mask = output.read(spans[own] if own else whole)
            if mask is not whole.mask:
                parcel.masks[output.name] = mask
        return parcel

    def _read_mixed(
        self, episode: Ints, start: Ints, serial: Ints, offsets: Offsets
    ) -> PendingBatch:
        """Each group reads its own segments. What none reads is filler, and stays zero."""
        owner, local = np.zeros_like(episode), episode
        if self._routes is not None:
            owner, local = (column[episode] for column in self._routes)
        owner[episode == FILLER] = -1
        places, parcels = [], []
        for number in np.unique(owner[owner >= 0]).tolist() or [0]:
            places.append(at := np.flatnonzero(owner == number))
            group = self._groups[number]
            parcels.append(self._read_group(group, local[at], start[at], serial[at], offsets))

        def merged(pieces: Sequence[dict[str, Pending]]) -> dict[str, Pending]:
            return {n: merge(len(episode), places, [p[n] for p in pieces]) for n in pieces[0]}

        return PendingBatch(*map(merged, zip(*parcels, strict=True)))

    def _place(self, source: EpisodeSource, earlier: list[_Group]) -> list[_Group]:
        if not len(source.ids):
            return []
        needs, groups = self.plan.needs, []

        def twins(each: EpisodeSource) -> set[str]:
            return {name for name in needs.later if NEXT + name in each.fields}

        for positions, part in source.split(needs):
            was = next((group for group in earlier if twins(group.source) == twins(part)), None)
            part.place(needs, self._policy, was.source if was else None)
            sums = was.sums if was else {}
            for horizon in self.plan.horizons:
                if horizon not in sums:
                    sums[horizon] = Sums(horizon, part.fields["reward"])
                sums[horizon].follow(part)
            groups.append(_Group(positions, part, sums))
        return groups

    def _route(self, sources: Sequence[EpisodeSource]) -> tuple[Ints, Ints]:
        """For each episode of the population, its group and its position in that group."""
        owner, local = np.empty((2, len(self._population.keys)), np.int64)
        first, number = 0, 0
        for source, (_, groups) in zip(sources, self._placed.values(), strict=True):
            for group in groups:
                owner[first + group.positions] = number
                local[first + group.positions] = np.arange(len(group.positions))
                number += 1
            first += len(source.ids)
        return owner, local
