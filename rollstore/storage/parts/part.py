"""A part: an immutable Zarr group of whole episodes that share a signature.

A layer is a part that holds only what a derivation gave. It lies over another part, whose positions
and offsets it shares. This is the one place that knows in which arrays a field lies.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from rollstore.cameras.decoding import pixels
from rollstore.episode import Camera, Episodes, Field, Ints, Signature, Values
from rollstore.storage.backends.base import Backend
from rollstore.storage.backends.checksums import Seal, read_sealed
from rollstore.storage.parts.stored_array import StoredArray
from rollstore.storage.parts.stored_camera import StoredCamera
from rollstore.storage.parts.zarr_array import ZarrArray

EPISODE_ENDS = "meta/episode_ends"
GROUPS = ("data", "final", "meta")


def part_key(name: str) -> str:
    return f"parts/{name}.zarr"


def array_name(field: str, final: bool) -> str:
    """What an inventory calls the array of a field's steps, or of its final values."""
    return f"final/{field}" if final else f"data/{field}"


def clips_name(field: str) -> str:
    """What an inventory calls the array of a camera's bytes."""
    return f"clips/{field}"


@dataclass(frozen=True)
class PartInfo:
    """A part, as the catalog lists it."""

    name: str
    signature: Signature  # What it serves. For a layer, that includes the parts under it.
    episodes: int
    rows: int
    stored_bytes: int
    inventory: Seal
    # Only a layer has these:
    base: str | None = None  # The part under it, which may be a layer too.
    derivation: int = 0  # Its derivation's number in the manifest, from 1.
    own: Signature | None = None  # The arrays that it holds itself.

    def alone(self) -> "PartInfo":
        """The part without any that are under it."""
        return replace(self, signature=self.own, base=None, own=None) if self.own else self

    def laid_over(self, base: str, under: Iterable["PartInfo"], derivation: int) -> "PartInfo":
        """This newly written part as a layer. `under` is `base` and every part below that."""
        layer = replace(self, base=base, derivation=derivation, own=self.signature)
        fields: dict[str, Field] = {}
        finals: set[str] = set()
        for each in sorted([*under, layer], key=lambda each: each.derivation):
            own = each.alone().signature
            fields |= own.fields
            finals = finals.difference(own.fields).union(own.finals)
        return replace(
            layer, signature=Signature(dict(sorted(fields.items())), tuple(sorted(finals)))
        )


def downwards(parts: Mapping[str, PartInfo], name: str) -> Iterator[PartInfo]:
    """A part, and then each one under it. The last has the logged values."""
    yield (info := parts[name])
    if info.base is not None:
        yield from downwards(parts, info.base)


class Place(NamedTuple):
    """Where an episode lies: it is number `position` in its part, and starts at row `offset`."""

    part: str
    position: int
    offset: int
    length: int


class Part:
    """A part that is open for reading. Nothing is fetched until it is needed."""

    def __init__(self, backend: Backend, info: PartInfo, base: "Part | None" = None) -> None:
        """A layer needs its `base`, which `Snapshot.part` gives it."""
        assert info.base == (base.info.name if base else None)
        self.info: PartInfo = info
        self._backend = backend
        self._root = part_key(info.name)
        stack = [*base.stack, Part(backend, info.alone())] if base else []
        self._stack = sorted(stack, key=lambda part: part.info.derivation)

    @property
    def stack(self) -> list["Part"]:
        """The logged part and then its layers, in the order of their derivations.

        Each of these serves only the arrays that it holds itself.
        """
        return self._stack or [self]

    @property
    def logged(self) -> "Part":
        """The part with the values as the log gave them."""
        return self.stack[0]

    def holder(self, field: str) -> "Part":
        """The part of the stack from which a field is served: the last that has it."""
        for layer in reversed(self._stack):
            if field in layer.info.signature.fields:
                return layer
        return self

    def array(self, field: str, final: bool = False) -> StoredArray:
        """A field's steps, or with `final` its value after each episode's last step."""
        return self.holder(field)._arrays[array_name(field, final)]

    def steps(self, field: str, place: Place) -> Values:
        """A field of one episode, with frames decoded."""
        return pixels(self.array(field).read(place.offset, place.offset + place.length))

    def final(self, field: str, place: Place) -> Values | None:
        """One row: a field's value after an episode's last step. None if the log had none."""
        if field not in self.info.signature.finals:
            return None
        return pixels(self.array(field, final=True).read(place.position, place.position + 1))

    def episodes(self, position: int, offset: int, lengths: Ints) -> Episodes:
        """Consecutive episodes, with all their fields as they are stored."""
        signature, stop = self.info.signature, offset + int(lengths.sum())
        data = {name: self.array(name).read(offset, stop) for name in signature.fields}
        final = {
            name: self.array(name, final=True).read(position, position + len(lengths))
            for name in signature.finals
        }
        return Episodes(lengths, data, final, signature.fields)

    def episode_ends(self) -> Ints:
        """The row after each episode's last."""
        return self._arrays[EPISODE_ENDS].read(0, self.info.episodes)

    @cached_property
    def objects(self) -> dict[str, Seal]:
        """Every object that the inventory lists, by its key in the store."""
        listed = self._inventory["objects"]
        return {
            f"{self._root}/{key}": Seal(seal["size"], seal["checksum"])
            for key, seal in listed.items()
        }

    @cached_property
    def _inventory(self) -> dict[str, Any]:
        group = read_sealed(self._backend, f"{self._root}/zarr.json", self.info.inventory)
        return dict(json.loads(group)["attributes"]["rollstore"])

    @cached_property
    def _arrays(self) -> dict[str, StoredArray]:
        arrays = {}
        for name, entry in self._inventory["arrays"].items():
            rows, *shape = entry["shape"]
            layout = ZarrArray(
                path=f"{self._root}/{entry['path']}",
                field=Field(entry["dtype"], tuple(shape)),
                rows=rows,
                chunk_rows=entry["chunk_rows"],
                shard_chunks=entry["shard_chunks"],
            )
            arrays[name] = StoredArray(self._backend, self.info.name, layout, self.objects)
        for field, camera in self.info.alone().signature.fields.items():
            if isinstance(camera, Camera):
                clips = arrays[clips_name(field)]
                for name in arrays.keys() & {array_name(field, False), array_name(field, True)}:
                    layout = arrays[name].layout
                    arrays[name] = StoredCamera(self._backend, layout, self.objects, camera, clips)
        return arrays
